"""From any method's coefficients to a Solution whose gap is that of the numbers returned.

The methods solve a centred problem. What rounding its intercept costs is added to the gap.
"""

from typing import Any, NamedTuple

import numpy as np

from fastreg.solvers.linalg.intercept import rounded_intercepts
from fastreg.solvers.linalg.twofold import EPS, add_to, widened
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import PERFECT_LEAST_SQUARES, Solution, Status, certify
from fastreg.solvers.statistics.centring import Centring

ROUNDING_TOL = 1e-6  # a smaller `tol` gives way to this gap, where only rounding is left
_NEGLIGIBLE = 1e-11  # of the gap


class CentredFit(NamedTuple):
    """For each target, with the best intercept. The sums are of squares, not of half squares."""

    coef: np.ndarray  # (k, p)
    value: np.ndarray  # (k,): the weighted squared residuals plus `ridge @ coef**2`
    excess: np.ndarray  # (k,): `value` less its minimum


def _as_scale(optimum: np.ndarray, centring: Centring) -> np.ndarray:
    """What the gap is relative to. No optimum counts as smaller than the rounding of y."""
    rounding = centring.weight * (EPS * centring.y_mean) ** 2 / ROUNDING_TOL
    return np.maximum(optimum, PERFECT_LEAST_SQUARES * centring.y_squares + rounding)


def relative_gaps(excess: np.ndarray, value: np.ndarray, centring: Centring) -> np.ndarray:
    """`excess / optimum` of each target."""
    optimum = _as_scale(value - excess, centring)
    return np.divide(excess, optimum, out=np.zeros(len(excess)), where=optimum != 0)


def _plain_intercepts(
    coef: np.ndarray, centring: Centring, enough: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """The intercepts in doubles and their rounding, unless its square is more than `enough`."""
    mean = centring.shift + centring.mean
    miss = 4 * EPS * (np.abs(coef).dot(np.abs(mean)) + np.abs(centring.y_mean))
    return (centring.y_mean - coef.dot(mean), miss) if (miss**2 <= enough).all() else None


def conclude(
    fit: CentredFit,
    centring: Centring,
    objective: Objective,
    *,
    centre: np.ndarray | None = None,
    rounded_off: np.ndarray | None = None,
    tol: float = ROUNDING_TOL,
    shortfall: Status = Status.LIMITED_BY_ROUNDING,
    **fields: Any,
) -> Solution:
    """The certified Solution, with its intercepts. `fit` is changed.

    A method that knows more digits passes the double-double `centre` of [X y], and what was
    `rounded_off` its coefficients.
    """
    coef, value, excess = fit
    _, ridge, unit = objective.strengths(centring.variance, centring.weight)
    weight = centring.weight
    enough = _NEGLIGIBLE * _as_scale(value - excess, centring) / weight
    if not objective.fit_intercept:
        intercept = np.zeros(len(coef))
    elif centre is None and (plain := _plain_intercepts(coef, centring, _NEGLIGIBLE * enough)):
        intercept, excess = plain[0], excess + weight * plain[1] ** 2
    else:
        if centre is None:
            centre = widened(np.append(centring.shift, centring.y_mean))
            add_to(centre, np.append(centring.mean, np.zeros(len(coef))))
        variance = (centring.squares + ridge) / weight
        offset = 0.0 if rounded_off is None else -rounded_off @ centre[0, : len(ridge)]
        intercept, miss, moved = rounded_intercepts(coef, centre, variance, enough, offset)
        if moved.any():
            excess = (np.sqrt(excess) + weight**0.5 * moved) ** 2
        value, excess = value + weight * miss**2, excess + weight * miss**2
    return certify(
        coef=coef,
        intercept=intercept,
        objectives=unit * value / 2,
        gap=float(relative_gaps(excess, value, centring).max()),
        tol=tol if shortfall is Status.OUT_OF_ITERATIONS else max(tol, ROUNDING_TOL),
        shortfall=shortfall,
        **fields,
    )
