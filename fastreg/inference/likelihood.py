"""What the summary of a GLM or a logistic regression needs of its rows, measured as the fit ends.

One pass gives the Fisher information, the deviance and Pearson's statistic. The null model and the
likelihood's constant take passes over y alone. A binomial share is one observation even where
weights are counts: its weight is its trials.
"""

import operator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf
from scipy.special import xlogy

from fastreg.data.block import Block, frozen
from fastreg.data.source import Source, Transformed
from fastreg.data.storage import Coefficients
from fastreg.data.threads import serial_blas
from fastreg.inference.bread import Bread, weighted_moments
from fastreg.inference.fit import Fit, presumed_unweighted, require_freedom, require_same_weight
from fastreg.inference.separation import (
    Separation,
    most_variance,
    separated_terms,
    without_separated,
)
from fastreg.solvers import choose
from fastreg.solvers.glm.null import null_loss
from fastreg.solvers.linalg.pivoting import WEAK
from fastreg.solvers.losses.base import Loss
from fastreg.solvers.losses.families import Binomial, Family, NegativeBinomial
from fastreg.solvers.losses.likelihoods import dispersion_and_likelihood
from fastreg.solvers.losses.rows import quiet, weighted, with_offset
from fastreg.solvers.solution import Solution, Status
from fastreg.solvers.statistics.measuring import measure, moments_block_rows
from fastreg.solvers.statistics.moments import Moments


class Likelihood(NamedTuple):
    """Of the rows that are not separated, with their weights as counts."""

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
    by_rows: "Likelihood | None" = None  # with weights as precisions; version 0.2 lacks it
    class_weighted: bool = False


class _Measured(NamedTuple):
    information: Moments
    weight: float
    n_rows: int  # with weight
    n_uneven: int  # of those, the ones whose weight is not 1
    n_shares: int  # and the ones whose y lies between 0 and 1
    y: float
    value: float
    pearson: float
    gradient: np.ndarray  # the slopes times [X 1]

    def merged(self, other: "_Measured") -> "_Measured":
        return _Measured(*map(operator.add, self, other))


def null_deviance_of_classes(totals: np.ndarray) -> float:
    return float(-2 * xlogy(totals, totals / totals.sum()).sum())


def _derivatives(loss: Loss, model: Coefficients, block: Block) -> tuple[np.ndarray, ...]:
    """Each row's loss, slope and expected curvature."""
    margin = with_offset(block.storage.matvec(model), block)
    value, slope, curvature = loss.derivatives(block.y[:, 0], margin)
    if isinstance(loss, Family) and not loss.is_canonical:
        curvature = loss.information(margin)
    return value, slope, curvature


@quiet
def _informed(loss: Loss, model: Coefficients, block: Block) -> Block:
    """The rows whose Moments are the information."""
    weight = weighted(_derivatives(loss, model, block)[2], block)
    return block._replace(y=frozen(block.y[:, :0]), weight=frozen(weight))


@quiet
def _sums(
    loss: Loss, model: Coefficients, bread: Bread | None, informs: bool, block: Block
) -> _Measured:
    """The block's sums. The gradient is taken only if there is a `bread` to judge it."""
    y, (value, slope, curvature) = block.y[:, 0], _derivatives(loss, model, block)
    pearson, gradient, counted = np.zeros_like(y), np.zeros(0), block.full_weight() > 0
    if isinstance(loss, Family) and loss.has_dispersion:
        pearson = np.where(slope != 0, slope**2 / curvature, 0.0)
    if bread is not None:
        score = weighted(slope, block)
        gradient = np.append(
            bread.shifted(block).storage.transpose_matvec(score[None]), score.sum()
        )
    return _Measured(
        weighted_moments(
            block if informs else block.without_features(), weighted(curvature, block)
        ),
        block.total_weight,
        counted.sum(),
        (counted & (block.full_weight() != 1)).sum(),
        (counted & (y > 0) & (y < 1)).sum(),
        weighted(y, block).sum(),
        weighted(value, block).sum(),
        weighted(pearson, block).sum(),
        gradient,
    )


def _has_no_weak_direction(moments: Moments) -> bool:
    """Found without a p x p factor: the largest category's matrix has an inverse in closed form."""
    assert moments.coding is not None
    cross, span = moments.cross, max(moments.coding.spans.values(), key=lambda s: s.stop - s.start)
    live = np.flatnonzero(cross.diagonal() > 0)
    is_level = (span.start <= live) & (live < span.stop)
    levels, rest = live[is_level], live[~is_level]
    shares, norms = moments.mean[levels], np.sqrt(cross.diagonal()[rest])
    if not (reference := 1 - shares.sum()) > WEAK * shares.max(initial=0.0):
        return False
    between = cross[np.ix_(levels, rest)] / norms / np.sqrt(moments.weight)
    within = cross[np.ix_(rest, rest)] / np.outer(norms, norms) - between.T / shares @ between
    within -= np.outer(total := between.sum(axis=0), total / reference)
    return not len(rest) or not dpotrf(within - WEAK * np.eye(len(rest)))[1]


def _measured(
    source: Source, loss: Loss, model: Coefficients, bread: Bread | None = None
) -> _Measured:
    rows, source = moments_block_rows(source), choose.uncompiled_if_small(source)
    if not choose.sums_information_by_cell(source):
        return source.reduce(partial(_sums, loss, model, bread, True), _Measured.merged, rows)
    sums = source.reduce(partial(_sums, loss, model, bread, False), _Measured.merged)
    informed = Transformed(source, partial(_informed, loss, model)).changed(n_targets=0)
    found = measure(informed, suffices=_has_no_weak_direction)
    return sums._replace(information=replace(found, refined=True, coding=None, feature_names=None))


def _dispersion_and_likelihood(
    rows: Source, loss: Loss, sums: _Measured, fit_intercept: bool, counts: bool
) -> dict[str, Any]:
    """The dispersion and the log-likelihood, as fields of a Likelihood."""
    if not isinstance(loss, Family):
        return {"dispersion": 1.0, "log_likelihood": -float(sums.value)}
    n = sums.weight if counts else sums.n_rows
    rank = Bread(sums.information, fit_intercept).rank if loss.has_dispersion else 0
    found = dispersion_and_likelihood(rows, loss, n, rank, sums.value, sums.pearson, counts)
    return {"dispersion": found[0], "log_likelihood": found[1]}


def _count(source: Source) -> np.ndarray:
    return source.targets().reduce(
        lambda block: np.array([block.total_weight, np.count_nonzero(block.full_weight())])
    )


def _at_limit(
    source: Source, loss: Loss, model: Coefficients, fit_intercept: bool, tol: float
) -> tuple[Source, _Measured, Separation] | None:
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
    if isinstance(loss, Family) or "offset" in source.extra_names:
        null_deviance = 2 * null_loss(loss, rows)[1]
    else:
        null_deviance = null_deviance_of_classes(np.array([sums.y, max(sums.weight - sums.y, 0)]))
    all_weight, all_rows = _count(source) if separated else (sums.weight, sums.n_rows)
    by_rows = by_weight = Likelihood(
        fit_intercept,
        float(sums.weight),
        float(sums.n_rows),
        2 * sums.value,
        float(null_deviance),
        **_dispersion_and_likelihood(rows, loss, sums, fit_intercept, counts=False),
        trials=bool(isinstance(loss, Binomial) and sums.n_shares > 0),
        separation=separation,
        n_separated=float(all_rows - sums.n_rows),
    )
    if not by_rows.trials:
        n_separated = float(all_weight - sums.weight)
        by_weight = by_rows._replace(n_observations=by_rows.weight, n_separated=n_separated)
    if sums.n_uneven and loss.has_dispersion and not by_rows.trials:
        counted = _dispersion_and_likelihood(rows, loss, sums, fit_intercept, counts=True)
        by_weight = by_weight._replace(**counted)
    return sums.information, by_weight._replace(by_rows=by_rows)


def likelihood_figures(
    loss: Loss,
    deviance: float,
    null: float,
    log_likelihood: float | None,
    rank: float,
    dispersion: float,
) -> dict[str, Any]:
    """The figures of a Summary of a fit by maximum likelihood."""
    rank += isinstance(loss, NegativeBinomial) and loss.estimated
    return {
        "r_squared": 1 - deviance / null if null > 0 else 1.0,
        "log_likelihood": log_likelihood,
        "aic": None if log_likelihood is None else 2 * rank - 2 * log_likelihood,
        "dispersion": dispersion,
        "deviance": deviance,
        "null_deviance": null,
    }


def likelihood_fit(
    information: Moments,
    stored: Likelihood,
    loss: Loss,
    solution: Solution,
    counts: bool,
    rows: Source | None,
) -> Fit:
    """The Fit of a GLM or a logistic regression. `counts` says whether weights are repeats."""
    found, notes, centred = stored, [], stored.fit_intercept
    lacks_count = stored.by_rows is None and not (counts or stored.trials)
    if lacks_count and rows is None:
        notes.append(presumed_unweighted(stored.weight + stored.n_separated, information.n_rows))
    elif lacks_count and rows is not None:
        again = measure_likelihood(rows, loss, solution, centred, tol=np.inf)[1]
        require_same_weight(again.weight if again else 0.0, stored.weight)
        found = again or stored
    if found.by_rows is not None and not counts:
        found = found.by_rows

    bread, separated = Bread(information, centred), []
    if found.dispersion != 1:
        require_freedom(found.n_observations, bread.rank)
    if stored.separation is not None:
        separated = separated_terms(stored.separation, bread, solution.separating, centred)
        notes.append(f"{found.n_separated:,.12g} separated observations are left out.")
        if rows is not None:
            model = Coefficients(solution.coef, solution.intercept)
            rows = without_separated(rows, loss, model, centred, stored.separation)
    return Fit(
        coef=solution.coef[0],
        intercept=solution.intercept[0],
        bread=bread,
        loss=loss,
        expected=not loss.is_canonical,
        dispersion=found.dispersion,
        n_observations=found.n_observations,
        n_parameters=bread.rank,
        rows=rows,
        weight=stored.weight,
        value=stored.deviance / 2,
        lacks_count=lacks_count,
        figures=likelihood_figures(
            loss,
            found.deviance,
            found.null_deviance,
            found.log_likelihood,
            bread.rank,
            found.dispersion,
        ),
        separated=separated,
        notes=tuple(notes),
    )
