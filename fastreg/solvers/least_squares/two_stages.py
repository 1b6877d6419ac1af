"""Two-stage least squares from the Moments of [exogenous, endogenous, instruments, y].

The first stage fits each endogenous column on the exogenous ones and the instruments. The second
fits y on the exogenous columns and those fitted values. Every column of either stage is a
combination of the measured ones, so its Moments follow by algebra, and no row is read again.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastreg.data.threads import serial_blas
from fastreg.solvers import choose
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


def noise_of(moments: Moments, centred: bool) -> np.ndarray:
    """The part of each feature's sum of squares that may be rounding."""
    offset = moments.weight * moments.mean[: moments.n_features] ** 2
    return rounding_noise(moments.centring(centred).squares, offset, moments.refined)


def factor_above(moments: Moments, centred: bool, noise: np.ndarray) -> Factor:
    """The factor of the features that vary by more than their `noise`."""
    live = moments.centring(centred).squares > noise
    return Factor(moments.gram(centred), np.zeros(len(noise)), live, noise)


def require_instruments(n_instruments: int, n_endogenous: int, advice: str = "") -> None:
    if n_instruments < n_endogenous:
        raise ValueError(
            f"Too few instruments: {n_instruments} for {n_endogenous} endogenous "
            f"column{'s' * (n_endogenous > 1)}. {advice}Each of those needs one of its own."
        )


@serial_blas
def two_stages(
    moments: Moments, parts: Parts, centred: bool, noise: np.ndarray
) -> tuple[Stage, Stage]:
    """Both stages. The second's residuals are those of the endogenous columns themselves."""
    p, n, endogenous = moments.n_features, sum(parts), parts.endogenous
    columns, objective = np.eye(p + 1), Objective(loss_weight=2.0, fit_intercept=centred)

    def stage(rows: np.ndarray, own: Moments, noise: np.ndarray, targets: np.ndarray) -> Stage:
        factor = factor_above(own, centred, noise)
        solution = solve_moments(own, objective, factor, "cholesky", 0)
        return Stage(rows[:, :p], own, factor, solution, targets - solution.coef @ rows)

    given = np.delete(columns[:p], endogenous, axis=0)
    own = combined(moments, given, columns[endogenous])
    first = stage(given, own, np.delete(noise, endogenous), columns[endogenous])

    fitted = np.vstack([columns[: endogenous.start], first.solution.coef @ given])
    own, actual = (combined(moments, rows, columns[p:]) for rows in (fitted, columns[:n]))
    if centred:  # the first stage's intercepts
        own = replace(own, twofold_mean=actual.twofold_mean)
    second = stage(fitted, own, noise[:n], columns[p:])
    if second.factor.rank < (rank := factor_above(actual, centred, noise[:n]).rank):
        n_fixed = factor_above(own, centred, noise[: endogenous.start]).rank
        advice = (
            "An instrument counts only if it moves them in a way that the exogenous columns, any "
            "absorbed effects and the other instruments do not. "
        )
        require_instruments(second.factor.rank - n_fixed, rank - n_fixed, advice)

    residuals = columns[p:] - second.solution.coef @ columns[:n]
    squares = combined(moments, columns[:0], residuals).centring(centred).y_squares
    worst = max(first.solution, second.solution, key=lambda solution: solution.gap)
    verdict = {"gap": worst.gap, "converged": worst.converged, "solver": "two stages"}
    solution = replace(second.solution, objectives=squares.clip(0), **verdict)  # type: ignore[arg-type]
    return first, second._replace(solution=solution, residuals=residuals)
