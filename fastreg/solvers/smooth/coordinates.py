"""Coordinates in which each curve is centred, and each penalty is a ridge.

A curve's penalty is the sum of its coefficients' squared second differences. In the singular
vectors of those differences it is a free line, plus wiggles under a ridge. So a curve and a random
intercept are the same thing to the solver: a group of coordinates that share a strength.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastreg.data.design.coding import Coding
from fastreg.data.storage.spline import Spline

INTERCEPT = -1  # in place of a column


def largest_category(coding: Coding) -> slice:
    """Its features, whose block of any Hessian is diagonal. There may be none."""
    return max(coding.spans.values(), key=lambda span: span.stop - span.start, default=slice(0, 0))


def _shapes(spline: Spline, masses: np.ndarray | None) -> tuple[np.ndarray, int]:
    """The coefficients of each coordinate's curve, and how many of the first are free.

    `masses` is the mean of each B-spline over the rows, or None to leave the curve uncentred.
    """
    k, identity = spline.size, np.eye(spline.size)
    rows = np.vstack([identity, identity[:2]]) if spline.period else identity
    _, sizes, vectors = np.linalg.svd(np.diff(rows, 2, axis=0))
    lines = [] if spline.period else [np.linspace(-1, 1, k)]
    rank = k - 1 - len(lines)
    shapes = np.column_stack([*lines, vectors[:rank].T / sizes[:rank]])
    if masses is None:
        return np.column_stack([np.ones(k), shapes]), k - rank
    return shapes - masses @ shapes / (masses.sum() or 1.0), len(lines)  # B-splines add up to 1


class _Part(NamedTuple):
    """The coordinates of one column, or of one level's curve."""

    column: int
    shapes: Any  # their coefficients, as columns
    is_chosen: np.ndarray
    ridge: np.ndarray
    monotone: int = 0

    def rises(self) -> np.ndarray:
        if not self.monotone:
            return np.zeros((0, len(self.ridge)))
        return self.monotone * np.diff(self.shapes, axis=0)


def _parts(coding: Coding, mean: np.ndarray, ridge: np.ndarray) -> Iterator[_Part]:
    assert coding.formula is not None
    for j, (column, span) in enumerate(zip(coding.formula.columns, coding.columns, strict=True)):
        if column.is_penalised and column.curve and (spline := coding.products[j].spline):
            for masses in mean[span].reshape(-1, spline.size):
                shapes, n_free = _shapes(spline, masses if column.number is None else None)
                is_chosen = np.arange(size := shapes.shape[1]) >= n_free
                yield _Part(j, shapes, is_chosen, np.zeros(size), column.curve.monotone)
        else:
            is_chosen = np.full(size := span.stop - span.start, column.is_random)
            yield _Part(j, sp.identity(size), is_chosen, ridge[span] * ~is_chosen)


def _block_diagonal(blocks: Iterable[Any]) -> sp.csr_array:
    return sp.csr_array(sp.block_diag([*map(sp.coo_array, blocks)]))


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Those of the `basis`, and then one for each level of the largest category."""

    levels: slice  # the features of that category
    basis: sp.csr_array  # the coefficients of the other features, and last the intercept
    columns: np.ndarray  # the formula's column, for each coordinate
    is_chosen: np.ndarray  # whether REML chooses its penalty, for that column
    ridge: np.ndarray  # its penalty otherwise
    rises: sp.csr_array  # differences of a monotone curve's coefficients, which must be at least 0

    @classmethod
    def of(cls, coding: Coding, mean: np.ndarray, ridge: np.ndarray) -> "Coordinates":
        """`mean` and `ridge` are those of the features."""
        levels, parts = largest_category(coding), list(_parts(coding, mean, ridge))
        last = [part for part in parts if coding.columns[part.column] == levels]
        first = [part for part in parts if coding.columns[part.column] != levels]
        first.append(_Part(INTERCEPT, np.eye(1), np.zeros(1, bool), np.zeros(1)))
        return cls(
            levels,
            _block_diagonal(part.shapes for part in first),
            np.concatenate([np.full(len(part.ridge), part.column) for part in first + last]),
            np.concatenate([part.is_chosen for part in first + last]),
            np.concatenate([part.ridge for part in first + last]),
            _block_diagonal(part.rises() for part in first),
        )

    @property
    def size(self) -> int:
        """The coordinates before the levels."""
        return self.basis.shape[1]

    @property
    def is_free(self) -> np.ndarray:
        return ~self.is_chosen & (self.ridge == 0)

    def without(self, dropped: Any) -> "Coordinates":
        """The same with these coordinates of the basis held at 0."""
        kept = np.delete(np.arange(self.size), dropped)
        columns, is_chosen, ridge = (
            np.delete(own, dropped) for own in (self.columns, self.is_chosen, self.ridge)
        )
        return Coordinates(
            self.levels, self.basis[:, kept], columns, is_chosen, ridge, self.rises[:, kept]
        )

    def params(self, point: np.ndarray) -> np.ndarray:
        """The coefficients at a point, and last the intercept. Each column may be a point."""
        rest, at = self.basis @ point[: self.size], self.levels.start
        return np.concatenate([rest[:at], point[self.size :], rest[at:]])

    def slope(self, gradient: np.ndarray) -> np.ndarray:
        """The gradient in these coordinates, from that in the `params`."""
        return np.append(np.delete(gradient, self.levels) @ self.basis, gradient[self.levels])
