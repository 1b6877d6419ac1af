"""Two-stage least squares from the Moments of [exogenous, endogenous, instruments, y].

The first stage fits each endogenous column on the exogenous ones and the instruments. The second
fits y on the exogenous columns and those fitted values. Every column of either stage is a
combination of the measured ones, so its Moments follow by algebra, and no row is read again.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastreg.data.design.coding import Coding
from fastreg.data.source import Source
from fastreg.data.threads import serial_blas
from fastreg.solvers import choose
from fastreg.solvers.least_squares.identify import last_of_each
from fastreg.solvers.least_squares.normal_equations import solve_moments
from fastreg.solvers.linalg.factor import Factor, rounding_noise
from fastreg.solvers.linalg.twofold import few_dots, product, widened
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution
from fastreg.solvers.statistics.moments import Moments


class Parts(NamedTuple):
    """How many features are exogenous, and how many endogenous. The rest are instruments."""

    n_exogenous: int
    n_endogenous: int

    @property
    def endogenous(self) -> slice:
        return slice(self.n_exogenous, sum(self))


class Stage(NamedTuple):
    regressors: np.ndarray  # each is a row: a combination of the measured features
    moments: Moments  # of the regressors and the targets
    factor: Factor
    solution: Solution
    residuals: np.ndarray  # for each target: its combination of the measured [X y]


def parts_of(coding: Coding | None) -> Parts:
    """The features of the first two parts of a formula. Without instruments none is endogenous."""
    if coding is None or coding.formula is None:
        return Parts(0, 0)
    columns = coding.formula.of_part("exogenous"), coding.formula.of_part("endogenous")
    return Parts(*(int(coding.sizes[own].sum()) for own in columns))


def parts_to_fit(source: Source) -> Parts:
    """Its `parts_of`, once the mistakes that take no pass to see are ruled out."""
    if (
        (coding := source.coding)
        and coding.formula
        and (own := coding.formula.of_part("endogenous"))
    ):
        if source.n_targets > 1:
            raise ValueError(
                f"Instruments take one y, not {source.n_targets}. Fit a model to each."
            )
        if (most := coding.sizes[coding.formula.of_part("instrument")].sum()) < len(own):
            raise _too_few(most, len(own))
    return parts_of(coding)


def _times_transposed(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`rows @ matrix.T`, for a double-double `matrix`."""
    if rows.size * matrix.shape[1] > choose.FEW_PRODUCTS:
        return product(widened(rows), matrix.transpose(0, 2, 1))
    return few_dots(matrix[:, None], widened(rows)[:, :, None], np.zeros(2))


def combined(moments: Moments, features: np.ndarray, targets: np.ndarray) -> Moments:
    """The Moments of these combinations of [X y], each of which is a row."""
    rows = np.vstack([features, targets])
    mean = _times_transposed(rows, moments.twofold_mean[:, None])[:, :, 0].copy()
    cross = _times_transposed(rows, _times_transposed(rows, moments.twofold_cross))
    changes = {"n_features": len(features), "feature_names": None, "coding": None}
    return replace(moments, twofold_mean=mean, twofold_cross=cross, **changes)  # type: ignore[arg-type]


def _rounding(moments: Moments, centred: bool) -> np.ndarray:
    offset = moments.weight * moments.mean[: moments.n_features] ** 2
    return rounding_noise(moments.centring(centred).squares, offset, moments.refined)


def _factor(moments: Moments, centred: bool, noise: np.ndarray, drops: bool = False) -> Factor:
    """That of the first `len(noise)` features. If it `drops`, of those that no earlier explain."""
    gram, live = moments.gram(centred), moments.centring(centred).squares[: len(noise)] > noise
    factor = Factor(gram, np.zeros(len(noise)), live, noise)
    if drops and factor.rank < live.sum():
        live = np.isin(range(len(live)), last_of_each(factor), invert=True)
        return Factor(gram, np.zeros(len(noise)), live, noise)
    return factor


def _too_few(n_instruments: int, n_endogenous: int) -> ValueError:
    return ValueError(
        f"Too few instruments: {n_instruments} for {n_endogenous} endogenous "
        f"column{'s' * (n_endogenous > 1)}. Add {n_endogenous - n_instruments} or more. One counts "
        "only if it moves them in a way that the exogenous columns, any absorbed effects and the "
        "other instruments do not."
    )


@serial_blas
def two_stages(
    moments: Moments, parts: Parts, centred: bool, noise: np.ndarray | None = None
) -> tuple[Stage, Stage]:
    """Both stages. The second's residuals are those of the endogenous columns themselves.

    `noise` is the part of each feature's sum of squares that may be error, beyond the usual.
    """
    p, n, endogenous = moments.n_features, sum(parts), parts.endogenous
    columns, objective = np.eye(p + 1), Objective(loss_weight=2.0, fit_intercept=centred)
    noise = _rounding(moments, centred) if noise is None else noise

    def stage(rows: np.ndarray, targets: np.ndarray, own: Moments, factor: Factor) -> Stage:
        solution = solve_moments(own, objective, factor, "two stages", 0)
        return Stage(rows[:, :p], own, factor, solution, targets - solution.coef @ rows)

    given = np.delete(columns[:p], endogenous, axis=0)
    own = combined(moments, given, columns[endogenous])
    factor = _factor(own, centred, np.delete(noise, endogenous), drops=True)  # so that F exists
    first = stage(given, columns[endogenous], own, factor)

    fitted = np.vstack([columns[: endogenous.start], first.solution.coef @ given])
    own = combined(moments, fitted, columns[p:])
    if centred:  # the first stage's intercepts give the fitted values the same means
        own = replace(own, twofold_mean=moments.twofold_mean.take([*range(n), p], axis=1))
    factor = _factor(own, centred, noise[:n])
    if factor.rank < (rank := _factor(moments, centred, noise[:n]).rank):
        n_fixed = _factor(moments, centred, noise[: endogenous.start]).rank
        raise _too_few(factor.rank - n_fixed, rank - n_fixed)
    second = stage(fitted, columns[p:], own, factor)

    residuals = columns[p:] - second.solution.coef @ columns[:n]
    squares = combined(moments, columns[:0], residuals).centring(centred).y_squares
    solution = replace(second.solution, objectives=squares.clip(0))
    return first, second._replace(solution=solution, residuals=residuals)


def solve_two_stages(
    moments: Moments, parts: Parts, centred: bool, noise: np.ndarray | None = None
) -> Solution:
    """The Solution on all features, with 0 for each instrument. Its gap is the worse stage's."""
    first, second = two_stages(moments, parts, centred, noise)
    worse = max(first.solution, second.solution, key=lambda solution: solution.gap)
    coef = np.pad(second.solution.coef, [(0, 0), (0, moments.n_features - sum(parts))])
    return replace(second.solution, coef=coef, gap=worse.gap, converged=worse.converged)
