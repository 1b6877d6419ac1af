"""CellSums: the Gram matrix of numbers beside categories, while it is still summed by cell.

In this form it has no entry for two levels of one category, and blocks merge without a p x p
matrix. `sandwich` spreads it over the levels once, at the end.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from fastreg.data.storage.base import Codes
from fastreg.data.storage.dense import sandwich_of_pieces
from fastreg.data.storage.grouping import Grouping
from fastreg.data.storage.sparse import from_scipy
from fastreg.kernels.coded import add_cell_pairs, spread_pairs
from fastreg.kernels.vector.simd import aligned_zeros, padded


@dataclass(eq=False)
class CellSums:
    """Weighted sums of `A = [numbers - shift, y - shift, 1]`."""

    grouping: Grouping
    numeric: np.ndarray  # as in Codes
    n_rows: int
    shift: np.ndarray
    dense: np.ndarray  # A' W A
    by_cell: np.ndarray  # the sum of A over each cell's rows
    pairs: np.ndarray  # the weight of each two cells; whole numbers if the rows have no weights

    @classmethod
    def of(cls, X: Codes, y: np.ndarray, weight: np.ndarray, shift: np.ndarray) -> "CellSums":
        starts, m = X.grouping.starts, len(shift) + 1
        pieces = [(slice(None), X.dense)] if isinstance(X.dense, np.ndarray) else X.dense.pieces()
        sums = aligned_zeros(starts[-1], padded(m))
        lower = sandwich_of_pieces(pieces, y, weight, shift, None, (X.cells, sums))
        pairs = np.zeros(np.diff(starts) @ starts[:-1], np.float64 if len(weight) else np.uint32)
        add_cell_pairs(X.cells, starts, weight, pairs)
        dense = np.tril(lower[:m, :m]) + np.tril(lower[:m, :m], -1).T
        return cls(X.grouping, X.numeric, X.shape[0], shift, dense, sums[:, :m], pairs)

    @property
    def weight(self) -> float:
        return float(self.dense[-1, -1])

    def _move(self, shift: np.ndarray) -> None:
        step = np.append(self.shift - shift, 0.0)
        self.dense += self.dense[:, -1:] * step
        self.dense += step[:, None] * self.dense[-1]
        self.by_cell += self.by_cell[:, -1:] * step
        self.shift = shift

    def __iadd__(self, other: "CellSums") -> "CellSums":
        """Both move to their common mean, so that centring will cancel no digits."""
        assert self.grouping.is_like(other.grouping)
        base = self.shift if self.weight >= other.weight else other.shift
        miss = sum(
            part.dense[-1, :-1] + part.weight * (part.shift - base) for part in (self, other)
        )
        mean = base + miss / (self.weight + other.weight or 1.0)
        self._move(mean)
        other._move(mean)
        self.n_rows += other.n_rows
        if self.pairs.dtype != other.pairs.dtype or self.n_rows >= 2**32:
            self.pairs = self.pairs.astype(np.float64, copy=False)
        self.dense += other.dense
        self.by_cell += other.by_cell
        self.pairs += other.pairs
        return self

    @property
    def dense_columns(self) -> np.ndarray:
        """Where the columns of A lie in `[X y 1]`."""
        beyond = np.arange(len(self.dense) - len(self.numeric))
        return np.append(self.numeric, self.grouping.width + beyond)

    def typical_row(self) -> np.ndarray:
        """A shift for `[X y]`: that of the numbers, and 1 for a level that has most weight."""
        is_common = self.by_cell[:, -1] @ self.grouping.one_hot > self.weight / 2
        shift = np.append(is_common, np.zeros(len(self.shift) - len(self.numeric)))
        shift[self.dense_columns[:-1]] = self.shift
        return shift

    def _of_cell(self, shift: np.ndarray) -> sp.csr_array:
        of_levels = shift.copy()
        of_levels[self.dense_columns[:-1]] = 0.0
        return self.grouping.shifted(of_levels[: self.grouping.width])

    def _spread(self, of_cell: sp.csr_array, dense: np.ndarray) -> np.ndarray:
        p, out = of_cell.shape[1], aligned_zeros(*[padded(dense[-1] + 1)] * 2)
        totals = self.by_cell[:, -1].copy()
        owners = np.arange(len(totals)).repeat(np.diff(of_cell.indptr))
        spread_pairs(self.pairs, self.grouping.starts, totals, from_scipy(of_cell), owners, out)
        by_level = of_cell.T @ self.by_cell
        out[:p, dense], out[dense, :p] = by_level, by_level.T
        out[np.ix_(dense, dense)] = self.dense
        return out

    def sandwich(self, shift: np.ndarray) -> np.ndarray:
        """As `Storage.sandwich`, for a `shift` that agrees with its own."""
        return self._spread(self._of_cell(shift), self.dense_columns)

    def parted(self, shift: np.ndarray, rest: np.ndarray) -> tuple[np.ndarray, ...]:
        """The `sandwich` in parts: among the `lone_levels`, from the rest to them, and in the rest.

        The first is a diagonal. Those levels have no shift, and `rest` lists all other columns.
        """
        starts, n = self.grouping.starts, len(shift) + 1 - len(rest)
        of_cell = self._of_cell(shift)[:, rest[rest < self.grouping.width]]
        sizes, dense = np.diff(starts), rest.searchsorted(self.dense_columns)
        corners = np.cumsum(sizes * starts[:-1])  # of each later group's table with the first
        with_first = np.empty((starts[-1] - sizes[0], sizes[0]))
        for corner, start, size in zip(corners, starts[1:] - sizes[0], sizes[1:], strict=False):
            with_first[start : start + size] = self.pairs[corner:][: size * sizes[0]].reshape(
                size, -1
            )
        across = np.empty((len(rest), n))
        across[: of_cell.shape[1]] = (of_cell[sizes[0] :].T @ with_first)[:, :n]
        across[dense] = self.by_cell[:n].T
        return self.by_cell[:n, -1], across, self._spread(of_cell, dense)[: len(rest), : len(rest)]
