"""What the summary of a GLM or a logistic regression needs of its rows, measured as the fit ends.

One pass gives the Fisher information, the deviance and Pearson's statistic. The null model and the
likelihood's constant take passes over y alone. A row of weight 3 stands for three equal rows,
except that a binomial share stands for itself, and its weight for its trials.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from fastreg.data.block import Block
from fastreg.data.device import on_device
from fastreg.data.source import Source
from fastreg.data.storage import Coefficients
from fastreg.data.threads import serial_blas
from fastreg.inference.bread import Bread
from fastreg.inference.covariances import weighted_moments
from fastreg.inference.separation import Separation, most_variance, without_separated
from fastreg.solvers import choose
from fastreg.solvers.glm.null import null_loss
from fastreg.solvers.losses.base import Loss
from fastreg.solvers.losses.families import Binomial, Family, Tweedie
from fastreg.solvers.losses.rows import quiet, weighted, with_offset
from fastreg.solvers.solution import Solution, Status
from fastreg.solvers.statistics.measuring import moments_block_rows
from fastreg.solvers.statistics.moments import Moments

_CANONICAL = Tweedie(0.0, "identity"), Tweedie(1.0, "log"), Binomial("logit")
_GRID = 2049  # points


class Likelihood(NamedTuple):
    """Of the rows that are not separated."""

    fit_intercept: bool
    weight: float
    n_observations: float
    deviance: float
    null_deviance: float
    log_likelihood: float | None  # None where the family's density is not known, or overflows
    dispersion: float = 1.0
    trials: bool = False  # whether the weights are the trials behind shares
    separation: Separation | None = None
    n_separated: float = 0.0  # observations


class _Sums(NamedTuple):
    information: Moments
    weight: float
    n_rows: int  # with weight
    n_shares: int  # of those, the ones whose y lies between 0 and 1
    y: float
    value: float
    pearson: float
    gradient: np.ndarray  # the slopes times [X 1]

    def merged(self, other: "_Sums") -> "_Sums":
        return _Sums(*map(operator.add, self, other))


def is_canonical(loss: Loss) -> bool:
    """Whether the curvature equals its expectation."""
    return not isinstance(loss, Family) or loss in _CANONICAL


def null_deviance_of_classes(totals: np.ndarray) -> float:
    return float(-2 * xlogy(totals, totals / totals.sum()).sum())


@quiet
def _sums(loss: Loss, model: Coefficients, bread: Bread | None, block: Block) -> _Sums:
    """The gradient is taken only if there is a `bread` to judge it."""
    y, margin = block.y[:, 0], with_offset(block.storage.matvec(model), block)
    value, slope, curvature = loss.derivatives(y, margin)
    if isinstance(loss, Family) and not is_canonical(loss):
        curvature = loss.information(margin)
    pearson, gradient, counted = np.zeros_like(y), np.zeros(0), block.full_weight() > 0
    if isinstance(loss, Family) and loss.has_dispersion:
        pearson = np.where(slope != 0, slope**2 / curvature, 0.0)
    if bread is not None:
        score = weighted(slope, block)
        gradient = np.append(
            bread.shifted(block).storage.transpose_matvec(score[None]), score.sum()
        )
    return _Sums(
        weighted_moments(block, weighted(curvature, block)),
        block.total_weight,
        counted.sum(),
        (counted & (y > 0) & (y < 1)).sum(),
        weighted(y, block).sum(),
        weighted(value, block).sum(),
        weighted(pearson, block).sum(),
        gradient,
    )


def _measured(source: Source, loss: Loss, model: Coefficients, bread: Bread | None = None) -> _Sums:
    rows, source = moments_block_rows(source), choose.uncompiled_if_small(source)
    return source.reduce(partial(_sums, loss, model, bread), _Sums.merged, rows)


def _interpolated(function: Callable[[np.ndarray], np.ndarray], y: np.ndarray) -> np.ndarray:
    """A dear function of y > 0 from a spline, if one on half the knots meets the others to 1e-9."""
    from scipy.interpolate import CubicSpline  # slow to import

    if len(y) > 2 * _GRID and y.max() > 1.001 * y.min():
        logs = np.log(y)
        grid = np.linspace(logs.min(), logs.max(), _GRID)
        values = function(np.exp(grid))
        if np.isfinite(values).all():
            missed = CubicSpline(grid[::2], values[::2])(grid) - values
            if np.abs(missed).max() < 1e-9:
                return CubicSpline(grid, values)(logs)
    return function(y)


@quiet
def _saturated(family: Family, dispersion: float, block: Block) -> float:
    """The log-likelihood where each mean is its y. A y that then has no variance is certain."""
    y, weight = block.y[:, 0], block.full_weight()
    counted = (weight > 0) & (family.variance(y) != 0)
    y, weight = y[counted], weight[counted]
    if isinstance(family, Binomial):
        return float(family.log_likelihood(y, y, weight).sum())

    def of_rows(y: np.ndarray) -> np.ndarray:
        return family.log_likelihood(y, y, 1.0, dispersion)

    is_series = isinstance(family, Tweedie) and 1 < family.power < 2  # microseconds for each row
    if is_series and on_device(y):  # which lacks Wright's function
        return np.nan
    return float(weight @ (_interpolated(of_rows, y) if is_series else of_rows(y)))


def _count(source: Source) -> np.ndarray:
    return source.targets().reduce(
        lambda block: np.array([block.total_weight, np.count_nonzero(block.full_weight())])
    )


def _at_limit(
    source: Source, loss: Loss, model: Coefficients, fit_intercept: bool, tol: float
) -> tuple[Source, _Sums, Separation] | None:
    """The rows that are not separated, if there are any and the fit is their optimum."""
    first = _measured(without_separated(source, loss, model, fit_intercept, None), loss, model)
    if not first.information.weight:
        return None
    separation = Separation(first.information, most_variance(first.weight, first.n_rows))
    rest = without_separated(source, loss, model, fit_intercept, separation)
    bread = Bread(first.information, fit_intercept)
    sums = _measured(rest, loss, model, bread)
    step = bread.apply(bread.whitener, sums.gradient[None, :-1], sums.gradient[-1:])
    excess, allowed = np.vdot(step, step) / 2, max(tol, 1e-6) * sums.value
    exact = 1e-9 * sums.information.weight  # a fit of levels alone may leave no loss at all
    return (rest, sums, separation) if sums.weight > 0 and excess <= allowed + exact else None


@serial_blas
@quiet
def measure_likelihood(
    source: Source, loss: Loss, solution: Solution, fit_intercept: bool, tol: float
) -> tuple[Moments, Likelihood] | tuple[None, None]:
    """The information and the rest, if the fit is at a maximum. `loss` is a Family or Logistic."""
    separated = solution.status is Status.SEPARATED
    if not ((solution.converged or separated) and choose.hessian_fits(source.n_features)):
        return None, None
    model, rows, separation = Coefficients(solution.coef, solution.intercept), source, None
    if not separated:
        sums = _measured(source, loss, model)
    elif not source.device and (found := _at_limit(source, loss, model, fit_intercept, tol)):
        rows, sums, separation = found
    else:
        return None, None
    trials = isinstance(loss, Binomial) and sums.n_shares > 0
    n, deviance = sums.n_rows if trials else sums.weight, 2 * sums.value
    dispersion, log_likelihood = 1.0, -sums.value
    if isinstance(loss, Family):
        scale = 1.0
        if loss.has_dispersion:
            freedom = n - Bread(sums.information, fit_intercept).rank
            dispersion = sums.pearson / freedom if freedom > 0 else np.inf
            # As in least squares, the normal family's likelihood is at its maximum over the scale.
            scale = deviance / n if loss == _CANONICAL[0] else dispersion
        log_likelihood = np.inf
        if scale > 0:
            constant = rows.targets().reduce(partial(_saturated, loss, scale))
            log_likelihood = constant - sums.value / scale if np.isfinite(constant) else np.nan
    if isinstance(loss, Family) or "offset" in source.extra_names:
        null_deviance = 2 * null_loss(loss, rows)[1]
    else:
        null_deviance = null_deviance_of_classes(np.array([sums.y, max(sums.weight - sums.y, 0)]))
    return sums.information, Likelihood(
        fit_intercept,
        float(sums.weight),
        float(n),
        deviance,
        float(null_deviance),
        None if np.isnan(log_likelihood) else float(log_likelihood),
        float(dispersion),
        trials,
        separation,
        float(_count(source)[int(trials)] - n) if separated else 0.0,
    )
