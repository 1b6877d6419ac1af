"""A Frame's columns of numbers as a Matrix."""

from functools import cached_property
from typing import Any

import numpy as np

from fastreg.data.storage.base import Index, frozen
from fastreg.data.storage.column_major import ColumnMajor
from fastreg.data.tables import matrices
from fastreg.data.tables.frames import ArrayFrame, Frame
from fastreg.data.tables.matrices import DenseMatrix, Matrix, row_major
from fastreg.kernels.rows import Rows

_LEAST_CHUNK = 256  # rows on average; shorter chunks cost more to visit than to join


def matrix_of(frame: Frame) -> Any:
    """The Matrix of all its columns, or its array on a device."""
    columns = frame.positions
    if not len(columns):
        return DenseMatrix(np.empty((frame.shape[0], 0)))
    if not frame.has_columns:
        return frame.values
    if isinstance(frame, ArrayFrame) and isinstance(columns, range):
        return DenseMatrix(frame.values)
    is_array = isinstance(frame, ArrayFrame) and isinstance(frame.values, np.ndarray)
    in_memory = is_array and frame.values.dtype.kind in "fiub"
    if in_memory and (np.diff(columns) == 1).all():
        return DenseMatrix(frame.values[:, columns[0] : columns[-1] + 1])
    return FrameMatrix(frame)


class FrameMatrix(Matrix):
    """Its columns may differ in type."""

    def __init__(self, frame: Frame) -> None:
        self._frame, self.values, self.shape = frame, frame.values, frame.shape
        self.feature_names, self.by_columns = frame.names, frame.is_typed

    def cells(self, index: Index) -> np.ndarray:
        return self._frame.rectangle(index)

    @cached_property
    def _in_place(self) -> "_InPlace | None":
        """If it is tall and large. A block then costs no call for each column."""
        (n, p), frame = self.shape, self._frame
        is_worth_it = n >= p and n * p > matrices.LARGEST_BY_NUMPY and frame.lies_by_columns()
        return _InPlace(frame, frame.dtype()) if is_worth_it else None

    def rows(self, index: Index) -> Rows:
        return self._in_place.rows(index) if self._in_place else row_major(self.cells(index))

    def stored(self, rows: slice) -> Any:
        return self._in_place.stored(rows) if self._in_place else self.rows(rows)

    def columns(self, index: Index) -> np.ndarray:
        if not self.by_columns:
            return super().columns(index)
        return self._frame.selected(np.arange(self.shape[1])[index].tolist()).rectangle(slice(None))


class _InPlace:
    """Columns that lie in `dtype` are read in place. The others are converted a block at a time."""

    def __init__(self, frame: Frame, dtype: Any) -> None:
        (n, p), self._frame, self._dtype = frame.shape, frame, dtype
        found = [frame.chunks(j, 1 + n // _LEAST_CHUNK) for j in range(p)]
        lies = np.array([bool(own) and all(_lies_as(c, dtype) for c in own) for own in found], bool)
        in_place, self._converted = np.flatnonzero(lies), np.flatnonzero(~lies)
        self._order = np.append(in_place, self._converted).argsort()
        self._whole = ColumnMajor.of_chunks([found[j] for j in in_place], n, dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return _InPlace, (self._frame, self._dtype)  # a copy of the frame has other addresses

    def _others(self, index: Index, n_rows: int) -> np.ndarray:
        values = np.empty((len(self._converted), n_rows), self._dtype)
        for own, j in zip(values, self._converted.tolist(), strict=True):
            own[:] = self._frame.numbers(j, index)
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
