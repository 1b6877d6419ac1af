"""A Hessian's inverse through the levels of its largest category, whose own block is diagonal.

    [D  B]
    [B' C]    is solved through the Schur complement  C - B' D^-1 B,

which has only the side of C. Centring would fill D, so the matrix stays about the shift of its own
sums, and vectors move there and back through the intercept, which comes last.
"""

import numpy as np

from fastreg.data.storage.cell_sums import CellSums
from fastreg.solvers.linalg.pivoting import pivot

_LEAST_PIVOT = 1e-10  # of a column's own curvature. Below it, rounding may hide a dependence


class ByLevels:
    def __init__(self, sums: CellSums, centre: np.ndarray, ridge: np.ndarray) -> None:
        """The Hessian is that of `[X - centre, 1]`, plus the diagonal `ridge`."""
        self._levels = levels = sums.grouping.lone_levels
        self._rest = rest = np.delete(np.arange(len(ridge)), levels)
        shift = sums.typical_row()
        shift[levels] = 0.0
        (own, across, lower), self._move = sums.parted(shift, rest), shift - centre
        self._root, diagonal = np.sqrt(own + ridge[levels]), lower.diagonal() + ridge[rest]
        self.is_regular = bool((self._root > 0).all())
        if not self.is_regular:
            return
        self._across = np.divide(across, self._root, out=across)
        np.fill_diagonal(lower, diagonal)
        left = np.where(np.tri(len(rest), dtype=bool), lower, lower.T) - across @ across.T
        pivoted = pivot(left, left.diagonal().clip(0))
        self._factor = pivoted.leading(rank := pivoted.rank)
        pivots = (pivoted.lower.diagonal() * pivoted.norms[:rank]) ** 2
        is_clear = pivots > _LEAST_PIVOT * diagonal[pivoted.order[:rank]]
        self.is_regular = bool(is_clear.sum() == len(rest))

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        out = gradient - np.append(self._move * gradient[-1], 0.0)
        own = out[self._levels] / self._root
        out[self._rest] = rest = self._factor.solve(out[self._rest] - self._across @ own)
        out[self._levels] = (own - rest @ self._across) / self._root
        out[-1] -= self._move @ out[:-1]
        return out
