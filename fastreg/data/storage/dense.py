"""Dense rows: a C-ordered float32 or float64 array."""

from collections.abc import Iterable, Sequence

import numpy as np

from fastreg.data.storage.base import (
    Coefficients,
    Index,
    Storage,
    frozen,
    padded_directions,
    unpadded_projection,
)
from fastreg.kernels.column_stats import add_weighted_rows, dense_deviations
from fastreg.kernels.gram import dense_gram
from fastreg.kernels.layout import Piece
from fastreg.kernels.vector.simd import LANES, aligned_zeros, padded

MANY_VECTORS = 4  # from here on a matrix product beats a dot product for each


def _panel_rows(width: int) -> int:
    """Shallow strips stay in L1, and deep ones make fewer trips through a large result.

    An odd multiple of 4 keeps the strips from sharing cache sets.
    """
    return int(6 * max(width, 100) ** 0.5) // 8 * 8 + 4


def sandwich_of_pieces(
    pieces: Iterable[tuple[slice, np.ndarray | Piece]],
    y: np.ndarray,
    weight: np.ndarray,
    shift: np.ndarray,
    onto: np.ndarray | None,
    by_cell: tuple[np.ndarray, np.ndarray] | None = None,
) -> np.ndarray:
    """`Storage.sandwich` of an X that comes as runs of rows, each stored by rows or by columns.

    `by_cell` holds the rows' cells, and the sums of each cell's rows, which it fills on the way.
    """
    width, extra = padded(len(shift) + 1), 0 if onto is None else padded(len(onto))
    directions = None if onto is None else padded_directions(onto, extra)
    out = aligned_zeros(extra or width, width + extra)
    panel = aligned_zeros((width + extra) // LANES, _panel_rows(width), LANES)
    for rows, X in pieces:
        own = by_cell and (by_cell[0], rows.start or 0, by_cell[1])
        dense_gram(X, y[rows], weight[rows], shift, directions, own, panel, out)
    return out if onto is None else unpadded_projection(out, onto)


class Dense(Storage):
    X: np.ndarray
    has_row_kernels = True

    @property
    def values(self) -> np.ndarray:
        return self.X.ravel()

    def locate(self, position: int) -> tuple[int, int]:
        return divmod(position, self.X.shape[1])

    def matvec(self, model: Coefficients, out: np.ndarray | None = None) -> np.ndarray:
        n, k = len(self.X), len(model.coef)
        if k < MANY_VECTORS:
            return super().matvec(model, out)
        out = np.empty((k, n)) if out is None else out
        with np.errstate(all="ignore"):
            np.matmul(model.coef, self.X.T, out=out[:, :n])
            out += model.intercept[:, None]
        return out

    def transpose_matvec(self, vectors: np.ndarray) -> np.ndarray:
        if len(vectors) > 1:
            with np.errstate(all="ignore"):
                return vectors[:, : len(self.X)] @ self.X
        out = np.zeros((1, self.X.shape[1]))  # BLAS would first copy a float32 X
        add_weighted_rows(self.X, frozen(vectors[0], np.float64), out[0])
        return out

    def sandwich(
        self, y: np.ndarray, weight: np.ndarray, shift: np.ndarray, onto: np.ndarray | None = None
    ) -> np.ndarray:
        return sandwich_of_pieces([(slice(None), self.X)], y, weight, shift, onto)

    def deviations(self, shift: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
        dense_deviations(self.X, weight, shift, out := np.zeros((2, len(shift))))
        return *out, np.ones(len(shift), bool)

    def rows(self, index: Index) -> np.ndarray:
        return frozen(self.X[index])

    def columns(self, index: np.ndarray) -> np.ndarray:
        return frozen(self.X.take(index, axis=1))

    def shifted(self, shift: np.ndarray) -> np.ndarray:
        return frozen(self.X - shift)

    def squared(self) -> np.ndarray:
        return frozen(np.square(self.X, dtype=np.float64))

    def matrix(self) -> np.ndarray:
        return self.X

    @staticmethod
    def stack(parts: Sequence[np.ndarray]) -> np.ndarray:
        return frozen(np.concatenate(parts))
