"""A penalised Hessian, solved by eliminating the largest category, whose block is diagonal."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dpotrf, dtrtri

from fastreg.solvers.smooth.coordinates import INTERCEPT, Coordinates
from fastreg.solvers.smooth.sums import Sums

_LEAST_PIVOT = 1e-11  # on a unit diagonal. Below it, the sums' rounding could hide a dependence
_DENSE = 0.05  # from this share of non-zeros on, BLAS is the quicker
_PANEL_SIZE = 2**20  # values


@dataclass(eq=False)
class Hessian:
    """The three parts of `Sums`, in a fit's Coordinates."""

    gram: np.ndarray
    cross: Any
    diagonal: np.ndarray
    _last: tuple[np.ndarray, np.ndarray] | None = None

    @classmethod
    def of(cls, sums: Sums, coordinates: Coordinates) -> "Hessian":
        basis = coordinates.basis
        cross = sums.cross @ basis
        if sp.issparse(cross) and cross.nnz > _DENSE * np.prod(cross.shape):
            cross = cross.toarray()
        return cls(basis.T @ (sums.gram @ basis), cross, sums.diagonal)

    def _panels(self) -> Iterator[slice]:
        step = 1 + _PANEL_SIZE // max(1, len(self.gram))
        return (slice(top, top + step) for top in range(0, len(self.diagonal), step))

    def through_levels(self, weight: np.ndarray) -> np.ndarray:
        """`cross.T @ diag(weight) @ cross`."""
        if sp.issparse(self.cross):
            return (self.cross.T @ self.cross.multiply(weight[:, None])).toarray()
        panels = (self.cross[run] * np.sqrt(weight[run, None]) for run in self._panels())
        return sum((panel.T @ panel for panel in panels), np.zeros(self.gram.shape))

    def without_levels(self, inverse: np.ndarray) -> np.ndarray:
        """The Schur complement. Unless the levels are random, it serves every strength."""
        if self._last is None or not np.array_equal(self._last[0], inverse):
            self._last = inverse, self.gram - self.through_levels(inverse)
        return self._last[1]

    def squares_by_level(self, root: np.ndarray) -> np.ndarray:
        """The squared norm of each row of `cross @ root.T`."""
        parts = (np.square(self.cross[run] @ root.T).sum(axis=1) for run in self._panels())
        return np.concatenate([np.zeros(0), *parts])


def _reciprocal(values: np.ndarray) -> np.ndarray:
    """0 for a level that has neither rows nor a penalty, which then stays at 0."""
    return np.divide(1.0, values, out=np.zeros(len(values)), where=values > 0)


def dependent(sums: Sums, coordinates: Coordinates, curves: list[int]) -> np.ndarray:
    """The free coordinates that others explain. The intercept and the `curves` have precedence."""
    hessian, is_free, m = Hessian.of(sums, coordinates), coordinates.is_free, coordinates.size
    left = hessian.without_levels(_reciprocal(hessian.diagonal) * is_free[m:])
    sizes = sums.gram.diagonal() @ coordinates.basis.power(2)  # before centring cancelled any
    columns = coordinates.columns[:m]
    order = np.lexsort([~np.isin(columns, curves), columns != INTERCEPT])
    kept = order[(is_free[:m] & (left.diagonal() > _LEAST_PIVOT * sizes))[order]]
    while len(kept):
        norms = np.sqrt(sizes[kept])
        upper, failed = dpotrf(left[np.ix_(kept, kept)] / norms / norms[:, None])
        is_weak = upper.diagonal() ** 2 < _LEAST_PIVOT
        is_weak[failed - 1] |= failed > 0
        if not is_weak.any():
            break
        kept = np.delete(kept, is_weak.argmax())
    return np.setdiff1d(np.flatnonzero(is_free[:m]), kept)


class System:
    """The Hessian plus a diagonal `penalty`."""

    def __init__(self, hessian: Hessian, penalty: np.ndarray) -> None:
        self.hessian, self.penalty, m = hessian, penalty, len(hessian.gram)
        self.of_levels = _reciprocal(hessian.diagonal + penalty[m:])
        own = hessian.gram.diagonal().clip(0) + penalty[:m]
        norms = np.sqrt(np.where(own > 0, own, 1.0))
        unit = hessian.without_levels(self.of_levels) / norms / norms[:, None]
        diagonal = unit.diagonal() + penalty[:m] / norms**2
        for damping in 0.0, 1e-14, 1e-11, 1e-8, 1.0:  # directions lost in rounding get short steps
            np.fill_diagonal(unit, diagonal + damping)
            lower, failed = dpotrf(unit, lower=1)
            if not failed:
                break
        # `root.T @ root` is the inverse's block for the coordinates before the levels.
        self.root = dtrtri(lower, lower=1)[0] / norms if m else unit
        logs = np.log(lower.diagonal() * norms), np.log(self.of_levels[self.of_levels > 0])
        self.log_determinant = 2 * logs[0].sum() - logs[1].sum()

    def solve(self, rows: np.ndarray) -> np.ndarray:
        """The solution for a vector, or for each of some rows."""
        m, cross = len(self.root), self.hessian.cross
        rest = (rows[..., :m] - (rows[..., m:] * self.of_levels) @ cross) @ self.root.T @ self.root
        return np.hstack([rest, (rows[..., m:] - rest @ cross.T) * self.of_levels])

    def variances(self, root: np.ndarray) -> np.ndarray:
        """The diagonal of the inverse, given its `root` or one that constraints have narrowed."""
        spread = self.hessian.squares_by_level(root)
        return np.append(
            np.square(root).sum(axis=0), self.of_levels * (1 + self.of_levels * spread)
        )

    @cached_property
    def whole_root(self) -> np.ndarray:
        """As `root`, for the levels too."""
        beside = -(self.root @ self.hessian.cross.T) * self.of_levels
        own = np.diag(np.sqrt(self.of_levels))
        return np.block([[self.root, beside], [np.zeros(beside.T.shape), own]])

    def traces(self, parts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`tr(V A)` and `tr(V A V B)`, for the inverse V and each two diagonals among `parts`.

        Each part is constant over the levels.
        """
        m, inverse, levels = len(self.root), self.root.T @ self.root, self.of_levels
        own = parts[:, :m]
        first, second = own @ inverse.diagonal(), own @ np.square(inverse) @ own.T
        if (shared := parts[:, m : m + 1].sum(axis=1)).any():
            squared = inverse @ self.hessian.through_levels(levels**2)
            cubed = np.vdot(inverse, self.hessian.through_levels(levels**3))
            between = np.outer(own @ (squared * inverse).sum(axis=1), shared)
            within = levels @ levels + 2 * cubed + np.vdot(squared, squared.T)
            first += shared * (levels.sum() + squared.trace())
            second += between + between.T + within * np.outer(shared, shared)
        return first, second
