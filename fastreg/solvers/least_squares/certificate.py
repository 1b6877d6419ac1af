"""From any method's coefficients to a Solution whose gap is that of the numbers returned.

The methods solve a centred problem, in which the intercept is exact. The intercept that is returned
is a double: beside a column near 1e12 it is rounded by 1e-4, which moves every prediction by that
much. That miss is measured in double-double, made as small as doubles allow, and added to the gap.
"""

from typing import Any, NamedTuple

import numpy as np

from fastreg.kernels.twofold import add_product
from fastreg.solvers import choose
from fastreg.solvers.linalg.twofold import add_to, few_dots, widened
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution, Status, certify
from fastreg.solvers.statistics.centring import Centring
from fastreg.solvers.statistics.column_stats import EPS

ROUNDING_TOL = 1e-6  # a smaller `tol` gives way to this gap, where only rounding is left
_EXACT_FIT = 1e-10  # an optimum below this share of y's sum of squares is measured against that
_NEGLIGIBLE = 1e-11  # of the gap


class CentredFit(NamedTuple):
    """For each target, with the best intercept. The sums are of squares, not of half squares."""

    coef: np.ndarray  # (k, p)
    value: np.ndarray  # (k,): the weighted squared residuals plus `ridge @ coef**2`
    excess: np.ndarray  # (k,): `value` less its minimum


def relative_gaps(excess: np.ndarray, value: np.ndarray, centring: Centring) -> np.ndarray:
    """`excess / optimum` of each target. No optimum counts as smaller than the rounding of y."""
    rounding = centring.weight * (EPS * centring.y_mean) ** 2 / ROUNDING_TOL
    optimum = np.maximum(value - excess, _EXACT_FIT * centring.y_squares + rounding)
    return np.divide(excess, optimum, out=np.zeros(len(excess)), where=optimum != 0)


def exact_intercepts(coef: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """`mean(y) - coef @ mean(X)`, where all three and `centre`, of [X y], are double-double."""
    p = coef.shape[2]
    if coef[0].size <= choose.FEW_PRODUCTS:
        return few_dots(coef, -centre[:, :p], centre[:, p:])
    exact = centre[:, p:, None].copy()
    add_product(coef, -centre[:, :p, None].copy(), exact)
    return exact[:, :, 0]


def nudge(
    coef: float, mean: float, curvature: float, exact: np.ndarray, weight: float, enough: float
) -> tuple[float, float, float]:
    """Move one coefficient by some units in its last place, so that the best intercept is a double.

    Returns the coefficient, the intercept, and how far that is from the best one.
    """
    for count in 0, 2**8, 2**14, 2**20:
        steps = (coef + np.arange(-count, count + 1) * np.spacing(coef)) - coef
        low = exact[1] - steps * mean
        intercepts = exact[0] + low
        misses = (intercepts - exact[0]) - low
        costs = weight * misses**2 + curvature * steps**2
        best = costs.argmin()
        if costs[best] <= enough:
            break
    return coef + steps[best], intercepts[best], misses[best]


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
    """Add the intercepts, and certify. `fit` is changed.

    A method that knows more digits passes the double-double `centre` of [X y], and what was
    `rounded_off` its coefficients.
    """
    coef, value, excess = fit
    _, ridge, unit = objective.strengths(centring.variance, centring.weight)
    if not objective.fit_intercept:
        intercept = np.zeros(len(coef))
    else:
        if centre is None:
            centre = widened(np.append(centring.shift, centring.y_mean))
            add_to(centre, np.append(centring.mean, np.zeros(len(coef))))
        exact = exact_intercepts(widened(coef), centre)
        moved = 0.0 if rounded_off is None else rounded_off @ centre[0, : len(ridge)]
        intercept = exact[0] + (exact[1] - moved)
        miss = (intercept - exact[0]) - exact[1]
        lost = centring.weight * miss**2
        gaps = relative_gaps(lost, value - excess, centring)
        for t in (gaps > _NEGLIGIBLE).nonzero()[0]:
            j = np.abs(coef[t] * centre[0, : len(ridge)]).argmax()
            before, curvature = coef[t, j], centring.squares[j] + ridge[j]
            enough = lost[t] * _NEGLIGIBLE / gaps[t]
            coef[t, j], intercept[t], miss[t] = nudge(
                before, centre[0, j], curvature, exact[:, t], centring.weight, enough
            )
            excess[t] = (excess[t] ** 0.5 + abs(coef[t, j] - before) * curvature**0.5) ** 2
            lost[t] = centring.weight * miss[t] ** 2
        value, excess = value + lost, excess + lost
    return certify(
        coef=coef,
        intercept=intercept,
        objectives=unit * value / 2,
        gap=float(relative_gaps(excess, value, centring).max()),
        tol=tol if shortfall is Status.OUT_OF_ITERATIONS else max(tol, ROUNDING_TOL),
        shortfall=shortfall,
        **fields,
    )
