"""A table's columns of numbers, found once, so that a block costs no call for each column."""

from typing import Any

import numpy as np

from fastreg.data.storage.base import Index, frozen
from fastreg.data.storage.column_major import ColumnMajor
from fastreg.data.tables.frames import Table

_LEAST_CHUNK = 256  # rows on average; shorter chunks cost more to visit than to join


class TableNumbers:
    """Columns that lie in `dtype` are read in place. The others are converted a block at a time."""

    def __init__(self, table: Table, dtype: Any) -> None:
        (n, p), self._table, self._dtype = table.shape, table, dtype
        found = [table.chunks(j, 1 + n // _LEAST_CHUNK) for j in range(p)]
        lies = np.array([bool(own) and all(_lies_as(c, dtype) for c in own) for own in found], bool)
        in_place, self._converted = np.flatnonzero(lies), np.flatnonzero(~lies)
        self._order = np.append(in_place, self._converted).argsort()
        self._whole = ColumnMajor.of_chunks([found[j] for j in in_place], n, dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return TableNumbers, (self._table, self._dtype)  # a copy of the table has other addresses

    def _others(self, index: Index, n_rows: int) -> np.ndarray:
        values = np.empty((len(self._converted), n_rows), self._dtype)
        for own, j in zip(values, self._converted.tolist(), strict=True):
            own[:] = self._table.numbers(j, index)
        return values.T

    def stored(self, rows: slice) -> ColumnMajor:
        X = self._whole.run(rows)
        if not len(self._converted):
            return X
        return X.beside(ColumnMajor.of_array(self._others(rows, X.shape[0]))).columns(self._order)

    def rows(self, index: Index) -> np.ndarray:
        """A copy in C order."""
        if isinstance(index, slice) and index.step in (None, 1):
            return self.stored(index).rows(slice(None))
        taken = self._whole.rows(index)
        if not len(self._converted):
            return taken
        return frozen(np.hstack([taken, self._others(index, len(taken))]).take(self._order, axis=1))


def _lies_as(chunk: np.ndarray, dtype: Any) -> bool:
    return bool(chunk.dtype == dtype and chunk.flags.c_contiguous and chunk.flags.aligned)
