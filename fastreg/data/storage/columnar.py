"""Dense X that is stored by columns, as in Fortran order or a DataFrame.

Only a Source that was asked `as_stored` yields it. The Gram matrix, column sums and products with a
few vectors read it in place. For the other operations it is transposed, and is then `Dense`.
"""

from functools import cached_property
from typing import Any

import numpy as np

from fastreg.data.storage.base import Coefficients, Index, frozen
from fastreg.data.storage.column_major import ColumnMajor
from fastreg.data.storage.dense import MANY_VECTORS, Dense, sandwich_of_pieces
from fastreg.kernels.column_stats import column_deviations
from fastreg.kernels.layout import add_column_dots, add_columns


class Columnar(Dense):
    has_row_kernels = False

    def __init__(self, stored: ColumnMajor) -> None:
        self._stored = stored

    @cached_property
    def X(self) -> np.ndarray:  # type: ignore[override]
        return self._stored.rows(slice(None))

    @property
    def row_size(self) -> float:
        return max(1.0, self._stored.shape[1])

    def is_finite(self) -> bool:
        """Zero times any other value is NaN."""
        return not self.transpose_matvec(np.zeros((1, self._stored.shape[0]))).any()

    def matvec(self, model: Coefficients, out: np.ndarray | None = None) -> np.ndarray:
        if len(model.coef) >= MANY_VECTORS:
            return super().matvec(model, out)
        out = np.empty((len(model.coef), self._stored.shape[0])) if out is None else out
        for coef, intercept, margins in zip(model.coef, model.intercept, out, strict=False):
            margins.fill(intercept)
            stored = self._stored
            if model.reused and not coef.all():  # a solver, which has looked for NaN in X
                stored, coef = stored.columns(used := np.flatnonzero(coef)), frozen(coef[used])
            for rows, piece in stored.pieces():
                add_columns(piece, coef, margins[rows])
        return out

    def transpose_matvec(self, vectors: np.ndarray) -> np.ndarray:
        if len(vectors) >= MANY_VECTORS:
            return super().transpose_matvec(vectors)
        out = np.zeros((len(vectors), self._stored.shape[1]))
        for vector, sums in zip(vectors, out, strict=True):
            for rows, piece in self._stored.pieces():
                add_column_dots(piece, frozen(vector[rows], np.float64), sums)
        return out

    def sandwich(
        self, y: np.ndarray, weight: np.ndarray, shift: np.ndarray, onto: np.ndarray | None = None
    ) -> np.ndarray:
        return sandwich_of_pieces(self._stored.pieces(), y, weight, shift, onto)

    def deviations(self, shift: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
        out = np.zeros((2, len(shift)))
        weight = weight if len(weight) else frozen(np.ones(self._stored.shape[0]))
        for rows, piece in self._stored.pieces():
            column_deviations(piece, weight[rows], shift, out)
        return *out, np.ones(len(shift), bool)

    def rows(self, index: Index) -> Any:
        is_run = isinstance(index, slice) and index.step in (None, 1)
        return self._stored.run(index) if is_run else self._stored.rows(index)  # type: ignore[arg-type]

    def columns(self, index: np.ndarray) -> Any:
        return self._stored.columns(index)
