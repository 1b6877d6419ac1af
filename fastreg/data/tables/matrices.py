"""X as the user holds it, behind one operation: give me these rows, laid out for kernels."""

from abc import ABC, abstractmethod
from os import PathLike
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastreg.data.device import refuse_foreign
from fastreg.data.storage import Stored
from fastreg.data.storage.base import Index, frozen, readable_dtype
from fastreg.data.storage.column_major import ColumnMajor
from fastreg.data.storage.sparse import from_scipy, make_csr
from fastreg.data.tables.labels import encode, maker_of
from fastreg.kernels.layout import first_at_or_after, has_duplicates, strictly_sorted
from fastreg.kernels.rows import Rows

READABLE = np.dtype(np.float64), np.dtype(np.float32)
LARGEST_BY_NUMPY = 2**17  # values by columns; more are worth the kernels that read them in place
_MANY_ROWS, _STRIP = 2048, 128


class Matrix(ABC):
    """Rows that can be read in any order, and by several threads at once."""

    values: Any  # what the user passed
    shape: tuple[int, int]
    feature_names: np.ndarray | None = None
    is_sparse = False
    by_columns = False  # whether it is dense and stored by columns, so that `rows` must transpose
    in_place = False  # whether kernels can read all of it where it lies

    @property
    def row_size(self) -> float:
        """The values stored in an average row."""
        return self.shape[1]

    @abstractmethod
    def rows(self, index: Index) -> Stored:
        """A view where the layout allows it, otherwise a converted copy of these rows alone."""

    def stored(self, rows: slice) -> Any:
        """As `rows`, but a ColumnMajor where that spares the copy."""
        return self.rows(rows)

    def cells(self, index: Index) -> np.ndarray:
        """Dense rows as floats, in whichever order they are stored."""
        return np.asarray(self.rows(index))

    def columns(self, index: Index) -> np.ndarray:
        """Whole columns as a dense (n, columns) array in any order, not to be written to."""
        step = max(1, 2**20 // self.shape[1])
        runs = (slice(start, start + step) for start in range(0, self.shape[0], step))
        return np.concatenate([np.array(np.asarray(self.rows(run))[:, index]) for run in runs])


def as_numbers(values: np.ndarray, name: str) -> np.ndarray:
    """`values` as float32 or float64, or an error that names what is not a number."""
    if values.dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported in {name}. Pass its real and imaginary parts."
        )
    if values.dtype.kind in "mM":
        raise ValueError(f"{name} holds dates or durations. Convert them to numbers first.")
    try:
        return np.asarray(values, readable_dtype(values.dtype))
    except (TypeError, ValueError) as error:
        remedy = "List columns of text in categorical=" if name == "X" else "Encode text"
        message = f"{name} must hold numbers ({error}). {remedy}, and fill or drop blanks."
        raise type(error)(message) from None


def _lies_by_columns(values: np.ndarray) -> bool:
    in_order = values.strides[0] == values.itemsize and not values.flags.c_contiguous
    return in_order and values.flags.aligned and values.dtype in READABLE


def row_major(values: np.ndarray) -> np.ndarray:
    """The kernel is several times faster than NumPy's transposing copy."""
    if values.size <= LARGEST_BY_NUMPY or not _lies_by_columns(values):
        return frozen(values)
    return ColumnMajor.of_array(values).rows(slice(None))


class DenseMatrix(Matrix):
    """An array or memory map, or anything sliced like one (an HDF5 or Zarr dataset)."""

    def __init__(self, values: Any) -> None:
        self.values, self.shape = values, values.shape
        if isinstance(values, np.ndarray):
            flags = values.flags
            self.by_columns = values.strides[0] == values.itemsize and not flags.c_contiguous
            self.in_place = flags.c_contiguous and flags.aligned and values.dtype in READABLE

    def cells(self, index: Index) -> np.ndarray:
        return as_numbers(np.asarray(self.values[index]), "X")

    @property
    def _in_columns(self) -> ColumnMajor | None:
        values = self.values
        is_large = isinstance(values, np.ndarray) and values.size > LARGEST_BY_NUMPY
        return ColumnMajor.of_array(values) if is_large and _lies_by_columns(values) else None

    def rows(self, index: Index) -> Rows:
        columns = self._in_columns
        return columns.rows(index) if columns else row_major(self.cells(index))

    def stored(self, rows: slice) -> Any:
        columns = self._in_columns
        return columns.run(rows) if columns else self.rows(rows)

    def columns(self, index: Index) -> np.ndarray:
        values = self.values
        if not self.in_place or isinstance(index, slice) or len(values) <= _MANY_ROWS:
            return as_numbers(np.asarray(values[:, index]), "X")
        # NumPy walks down one column at a time, so a strip of rows must stay in the cache.
        out = np.empty((len(values), len(index)), values.dtype, order="F")
        for top in range(0, len(values), _STRIP):
            out[top : top + _STRIP] = np.asarray(values[top : top + _STRIP])[:, index]
        return out


class SparseMatrix(Matrix):
    """A SciPy matrix. `values` is CSR, or CSC with sorted columns; both are read in place."""

    is_sparse = True

    def __init__(self, values: Any) -> None:
        as_numbers(np.empty(0, values.dtype), "X")
        if values.shape[1] >= 2**32:
            raise ValueError(f"X has {values.shape[1]:,} columns; keep fewer than 2**32 of them.")
        if values.format == "coo":
            _require_within(values.row, values.shape[0], "row")
            _require_within(values.col, values.shape[1], "column")
        if values.format not in ("csr", "csc"):
            values = values.tocsr()
        _require_sound(values)
        structure = frozen(values.indices), frozen(values.indptr)
        ordered = strictly_sorted(*structure)
        if values.format == "csc" and not ordered:
            values = values.tocsr()
            structure = frozen(values.indices), frozen(values.indptr)
        self.values, self.shape = values, values.shape
        self.has_duplicates = not ordered and has_duplicates(
            *structure, np.zeros(values.shape[1], np.int64)
        )
        plain = values.indices.dtype == np.int32 and values.dtype in READABLE
        self.in_place = values.format == "csr" and plain and not self.has_duplicates

    @property
    def row_size(self) -> float:
        return max(1.0, self.values.nnz / max(1, self.shape[0]))

    def rows(self, index: Index) -> Rows:
        matrix = self.values
        if not isinstance(index, slice):
            part = matrix[index].tocsr()
        elif matrix.format == "csc":
            part = self._rows_of_columns(*index.indices(self.shape[0])[:2])
        elif self.has_duplicates:
            part = matrix[index].copy()
        else:
            start, stop, _ = index.indices(self.shape[0])
            entries = slice(matrix.indptr[start], matrix.indptr[stop])
            indptr = matrix.indptr[start : stop + 1] - entries.start
            return make_csr(matrix.data[entries], matrix.indices[entries], indptr, self.shape[1])
        if self.has_duplicates:
            part = part.astype(np.float64)
            part.sum_duplicates()
        return from_scipy(part)

    def _rows_of_columns(self, start: int, stop: int) -> Any:
        """SciPy's slice would scan every entry for each block; sorted columns can be bisected."""
        matrix = self.values
        first, last = np.empty((2, self.shape[1]), np.int64)
        for row, found in (start, first), (stop, last):
            first_at_or_after(frozen(matrix.indices), frozen(matrix.indptr), row, found)
        indptr = np.concatenate([[0], np.cumsum(last - first)])
        entries = np.arange(indptr[-1]) + np.repeat(first - indptr[:-1], last - first)
        parts = matrix.data[entries], matrix.indices[entries] - start, indptr
        return sp.csc_array(parts, (stop - start, self.shape[1])).tocsr()

    def columns(self, index: Index) -> np.ndarray:
        return as_numbers(self.values[:, index].toarray(), "X")


def _require_within(indices: np.ndarray, size: int, axis: str) -> None:
    if len(indices) and indices.view(f"u{indices.itemsize}").max() >= size:  # negatives wrap around
        raise ValueError(
            f"Sparse X has a {axis} index out of range: its shape allows 0 to {size - 1}. "
            "Rebuild it with the right shape."
        )


def _require_sound(matrix: Any) -> None:
    by_rows = matrix.format == "csr"
    major, minor = matrix.shape if by_rows else matrix.shape[::-1]
    indptr = matrix.indptr
    if (
        len(indptr) != major + 1
        or indptr[0] != 0
        or indptr[-1] > min(len(matrix.indices), len(matrix.data))
        or (indptr[1:] < indptr[:-1]).any()
    ):
        raise ValueError(
            "Sparse X has an indptr out of range: it must rise from 0 to the number of entries. "
            "Rebuild the matrix."
        )
    _require_within(matrix.indices[: indptr[-1]], minor, "column" if by_rows else "row")


def as_array(values: Any, name: str) -> Any:
    """An array that stays where it is, on disk too. Masked entries are refused, not unmasked."""
    if type(values) is np.ndarray:
        return values
    refuse_foreign(values, name)
    if sp.issparse(values):
        raise TypeError(f"{name} is sparse. Pass {name}.toarray().")
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries. Fill them, or drop their rows.")
    if maker_of(values) == "pyarrow" and hasattr(getattr(values, "type", None), "index_type"):
        return encode(values, name).decoded()  # NumPy would get a label in place of a null
    on_disk = hasattr(values, "chunks") and hasattr(values, "dtype")
    return values if on_disk else np.asarray(values)


def as_matrix(X: Any) -> Matrix:
    """An array or a sparse matrix as a Matrix."""
    if isinstance(X, Matrix):
        return X
    if hasattr(X, "__next__") or callable(X):
        raise TypeError(
            "X is a generator or a function. To fit a stream, pass fastreg.chunks(function), "
            "with a function that returns a new iterator of (X, y) each time it is called."
        )
    if isinstance(X, str | PathLike):
        raise TypeError(f"X is a path. Pass fastreg.read({str(X)!r}).")
    values = X if sp.issparse(X) else as_array(X, "X")
    require_table_shape(values.shape)
    return SparseMatrix(values) if sp.issparse(values) else DenseMatrix(values)


def require_table_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"X must be a 2D array of (rows, features), not of shape {shape}. Reshape your "
            "data: X.reshape(-1, 1) for a single feature, X.reshape(1, -1) for a single row."
        )
    if shape[1] == 0:
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
