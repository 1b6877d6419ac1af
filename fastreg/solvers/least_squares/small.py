"""Least squares and ridge on a small table that is easy, in a few dozen NumPy calls.

The normal equations are solved in doubles, and corrected once from the rows' own residuals (Björck
1987, the corrected semi-normal equations). Wherever that could lose digits it gives no answer, and
the general route has its turn. So it does on NaN, constant columns and all else that is amiss.
`dot` costs half of what `@` does on so few numbers.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fastreg.data.block import Block
from fastreg.data.source import Source
from fastreg.data.storage.plain import plain
from fastreg.solvers.least_squares.certificate import ROUNDING_TOL
from fastreg.solvers.linalg.twofold import EPS
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution, certify
from fastreg.solvers.statistics.measuring import exact_is_free, first_moments, moments_of_gram
from fastreg.solvers.statistics.moments import Moments
from fastreg.solvers.statistics.small_table import (
    MOST_GROWTH,
    SmallTable,
    easy_inverse,
    identity,
    names_of,
    small_table,
)

_NEARLY_PERFECT = 1e-8  # of y's squares; a fit that leaves less deserves its exact answer


@np.errstate(all="ignore")
def solve_small(
    source: Source, objective: Objective
) -> tuple[Solution, Callable[[], Moments]] | None:
    """The Solution and the way to its Moments, or None if the table is not easy."""
    block, p = source.read(slice(0, source.n_rows)), source.n_features
    if (table := small_table(block, objective.fit_intercept)) is None:
        return None
    _, rows, gram, shift, weight = table
    squares, matrix, ridge = gram.diagonal(), gram[:p, :p], np.zeros(p)
    if objective.l2:
        if objective.standardize and not objective.fit_intercept:
            return None  # it would need the means
        ridge = objective.strengths(squares[:p] / weight, weight).l2
        matrix = matrix + ridge * identity(p)
    if (inverse := easy_inverse(matrix)) is None:
        return None

    X, mean, coef = rows[:p], shift[:p], gram[p:-1, :p].dot(inverse)
    residual, pull = coef.dot(X) - rows[p:-1], ridge * coef
    slope = residual.dot(X.T) + pull
    value = np.vecdot(residual, residual) + np.vecdot(pull, coef)
    coef -= (step := slope.dot(inverse))
    intercept = shift[p:] - coef.dot(mean)
    terms = np.abs(coef).dot(np.abs(mean)).tolist()  # whose rounding the intercept inherits
    gap = 0.0
    for t, own in enumerate(value.tolist()):
        keeps_digits = terms[t] <= MOST_GROWTH * max(abs(intercept[t]), (own / weight) ** 0.5)
        if not (keeps_digits and own > _NEARLY_PERFECT * squares[p + t]):
            return None
        rounding = weight * (4 * EPS * (terms[t] + abs(shift[p + t]))) ** 2
        gap = max(gap, (abs(slope[t].dot(step[t])) + rounding) / own)
    source.count_pass()
    solution = certify(
        coef=coef,
        intercept=intercept,
        solver="cholesky",
        objectives=objective.unit(weight) / 2 * value,
        gap=gap,
        tol=ROUNDING_TOL,
        n_passes=1,
        rank=p,
    )
    return solution, partial(_moments, source, objective, block, table, ridge, inverse, value)


def _moments(
    source: Source,
    objective: Objective,
    block: Block,
    table: SmallTable,
    ridge: np.ndarray,
    inverse: np.ndarray,
    value: np.ndarray,
) -> Moments:
    """The table's own sums, unless `summary` or `partial_fit` would gain by exact ones."""
    exact = exact_is_free(block.n_rows, source.n_features, source.n_targets)
    independent = bool(ridge.dot(inverse.diagonal()) <= 0.5)  # even without the ridge
    noisy = objective.l2 or (table.gram.diagonal()[len(ridge) : -1] <= MOST_GROWTH * value).all()
    names = names_of(source)
    if objective.fit_intercept and (not exact or (independent and noisy)):
        return moments_of_gram(block, table.gram, table.shift, refined=independent, **names)
    return replace(first_moments(block._replace(X=plain(block.X)), exact), **names)
