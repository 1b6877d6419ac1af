"""A preconditioner that keeps the least norm, and the search for the null space that it avoids.

Conjugate gradients recover a random vector from its product, but for its part in the null space.
So each such probe gives a null direction, and one that is recovered shows that none is left.
Vectors are rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastreg.solvers.linalg.conjugate_gradients import ConjugateGradients, Operator, ratio
from fastreg.solvers.linalg.pivoting import WEAK

_Times = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # `X'X v` and `|X v|^2`

# Squares, for a probe whose entries have a variance of 1 on columns of unit norm.
_INDEPENDENT = 1e-12  # a null direction leaves less of it once in a million times
_SOLVED = 1e-24  # the residual at which a probe ends
_SHARP = 1e-18  # the error of the last probe, which stands for that of the null directions
_FLAT = 1e-20  # the curvature of a direction that is null, and not merely faint
_LEAST_NULL = 1e-6  # of a direction that stands clear of that error


class RowSpace(NamedTuple):
    inverse: Operator  # roughly that of the Gram matrix, whose steps may have any null part
    null: np.ndarray  # orthonormal, in the units of the least norm
    duals: np.ndarray  # `duals @ null.T` is the identity

    def projected(self, steps: np.ndarray) -> np.ndarray:
        return steps - steps @ self.duals.T @ self.null

    def solve(self, rows: np.ndarray) -> np.ndarray:
        return self.projected(self.inverse(rows - rows @ self.null.T @ self.duals))

    def without(self, direction: np.ndarray, norm: np.ndarray) -> "RowSpace":
        direction = self.projected(direction)
        direction /= np.sqrt(np.vdot(direction, norm * direction))
        duals = np.vstack([self.duals, norm * direction])
        return RowSpace(self.inverse, np.vstack([self.null, direction]), duals)


def _missed(
    space: RowSpace,
    products: _Times,
    jacobi: np.ndarray,
    probe: np.ndarray,
    most_steps: int,
    most_null: int,
) -> np.ndarray | None:
    """What steps leave of the probe. None if that is too much, or cannot be told sharply."""
    cg = ConjugateGradients(space.solve, np.vdot, products(probe)[0], 0 * probe)
    goal, faint = (_SHARP, WEAK) if len(space.null) else (_INDEPENDENT, 0.0)
    for _ in range(most_steps):
        if not cg.advance(lambda direction: products(direction)[0], flat=faint):
            return None
        squares = ratio((missed := probe - cg.solution) ** 2, jacobi)
        if (size := squares.sum()) < goal:
            return 0 * missed
        if cg.norm < _INDEPENDENT * size and size > 2 * most_null:  # it is about their number
            return None
        if cg.norm < _SOLVED:  # errors would tie unrelated columns into the least norm
            missed[squares < 100 * _SHARP] = 0.0
            return missed if products(missed)[1] < _FLAT * size else None
    return None


def find_row_space(
    products: _Times, jacobi: np.ndarray, norm: np.ndarray, most_steps: int, most_null: int
) -> RowSpace | None:
    """The complement of the null space in which `coef**2 @ norm` is least.

    `jacobi` is the reciprocal of each column's sum of squares.
    """
    space = RowSpace(jacobi.__mul__, *np.empty((2, 0, len(jacobi))))
    rng = np.random.default_rng(0)
    for _ in range(most_null + 1):
        probe = space.projected(rng.standard_normal((1, len(jacobi))) * np.sqrt(jacobi))
        if (missed := _missed(space, products, jacobi, probe, most_steps, most_null)) is None:
            break
        if not missed.any():
            return space
        if np.vdot(missed, norm * missed) > _LEAST_NULL * (norm * jacobi * (missed != 0)).max():
            space = space.without(missed, norm)
    return None
