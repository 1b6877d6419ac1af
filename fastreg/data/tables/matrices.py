"""X as the user holds it, behind one operation: give me these rows, laid out for kernels."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import scipy.sparse as sp

from fastreg.data.device import refuse_foreign
from fastreg.data.storage import Stored
from fastreg.data.storage.base import Index, frozen, readable_dtype
from fastreg.data.storage.column_major import ColumnMajor
from fastreg.data.storage.sparse import from_scipy, make_csr
from fastreg.data.tables.frames import Table, as_table
from fastreg.data.tables.labels import maker_of, reads_as_number
from fastreg.data.tables.table_numbers import TableNumbers
from fastreg.kernels.layout import (
    first_at_or_after,
    has_duplicates,
    interleave,
    strictly_sorted,
)
from fastreg.kernels.rows import Rows

READABLE = np.dtype(np.float64), np.dtype(np.float32)
LARGEST_BY_NUMPY = 2**17  # values by columns; more are worth the kernels that read them in place
ROW_LABELS = re.compile(r"__index_level_\d+__|__null_dask_index__")  # as pandas and Dask store them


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

    def as_table(self) -> Table | None:
        """Its columns one by one, if they may hold labels."""
        return None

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


def refuse_column(column: Any, holds: Any, cells: Any = ()) -> NoReturn:
    """Among `cells`, the first text that is no number is shown."""
    for cell in cells:
        if isinstance(cell, str) and not reads_as_number(cell):
            holds = f"text such as {str(cell)!r}"
            break
    raise ValueError(
        f"Column {column!r} of X holds {holds}, not real numbers. If it is a category, fit with "
        f"categorical=[{column!r}]. Otherwise correct, convert or drop it."
    ) from None


def _lies_by_columns(values: np.ndarray) -> bool:
    in_order = values.strides[0] == values.itemsize and not values.flags.c_contiguous
    return in_order and values.flags.aligned and values.dtype in READABLE


def row_major(values: np.ndarray) -> np.ndarray:
    """The kernel is several times faster than NumPy's transposing copy."""
    if values.size <= LARGEST_BY_NUMPY or not _lies_by_columns(values):
        return frozen(values)
    return ColumnMajor.of_array(values).rows(slice(None))


def copy_columns(columns: Sequence[np.ndarray], out: np.ndarray) -> bool:
    """Write them side by side into a C-ordered `out`. Returns True only if all is finite."""
    assert (
        out.flags.c_contiguous
        and [each.shape for each in columns] == [out.shape[:1]] * out.shape[1]
    )
    columns = [np.ascontiguousarray(column, out.dtype) for column in columns]
    return interleave(np.array([column.ctypes.data for column in columns], np.intp), out)


class DenseMatrix(Matrix):
    """An array or memory map, or anything sliced like one (an HDF5 or Zarr dataset)."""

    def __init__(self, values: Any) -> None:
        self.values, self.shape = values, values.shape
        if isinstance(values, np.ndarray):
            flags = values.flags
            self.by_columns = values.strides[0] == values.itemsize and not flags.c_contiguous
            self.in_place = flags.c_contiguous and flags.aligned and values.dtype in READABLE

    def as_table(self) -> Table:
        return as_table(self.values)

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
        return as_numbers(np.asarray(self.values[:, index]), "X")


class FrameMatrix(Matrix):
    """A pandas DataFrame, or any other behind narwhals. Its columns may differ in type."""

    by_columns = True

    def __init__(self, frame: Any) -> None:
        self._frame, self.shape, self._is_pandas = frame, frame.shape, hasattr(frame, "iloc")
        self.values = frame if self._is_pandas else frame.to_native()
        names = list(frame.columns)
        if all(isinstance(name, str) for name in names):
            self.feature_names = np.array(names, dtype=object)
        self._types = types = list(frame.dtypes) if self._is_pandas else frame.schema.dtypes()
        self._dtype = np.float32 if {str(t).lower() for t in types} == {"float32"} else np.float64
        self._no_numbers = [  # though converting them would not fail
            position
            for position, kind in enumerate(types)
            if getattr(kind, "kind", "") in ("c", "m", "M")
            or (not self._is_pandas and (kind.is_temporal() or kind.is_nested()))
        ]

    def as_table(self) -> Table | None:
        return None if maker_of(self.values) == "numpy" else as_table(self.values)

    def _refuse(self, position: int, rows: Index = slice(0)) -> NoReturn:
        cells = self.values.iloc[rows, position] if self._is_pandas else self._frame[rows, position]
        refuse_column(list(self._frame.columns)[position], self._types[position], cells.to_list())

    def _cells(self, rows: Index, columns: Index | None = None) -> np.ndarray:
        if not self._is_pandas:
            part = self._frame[rows] if columns is None else self._frame[rows, columns]
            return as_numbers(part.to_numpy(), "X")
        part = self.values.iloc[rows] if columns is None else self.values.iloc[rows, columns]
        return np.asarray(part.to_numpy(self._dtype))

    def _read(self, rows: Index, columns: Index | None = None) -> np.ndarray:
        for position in self._no_numbers:
            self._refuse(position)
        try:
            return self._cells(rows, columns)
        except (TypeError, ValueError):
            for position in range(self.shape[1]):
                try:
                    self._cells(rows, slice(position, position + 1))
                except (TypeError, ValueError):
                    self._refuse(position, rows)
            raise

    def cells(self, index: Index) -> np.ndarray:
        return self._read(index)

    @cached_property
    def _numbers(self) -> TableNumbers | None:
        """If it is tall and large, and its dtypes leave nothing to refuse."""
        n, p = self.shape
        if self._is_pandas:
            is_plain = all(isinstance(t, np.dtype) and t.kind in "fiub" for t in self._types)
            is_plain &= np.asarray(self.values.iloc[:2, 0]).flags.c_contiguous  # or it lies by rows
        else:
            is_plain = all(
                t.is_float() or t.is_integer() or str(t) == "Boolean" for t in self._types
            )
        table = self.as_table() if is_plain and n >= p and n * p > LARGEST_BY_NUMPY else None
        return TableNumbers(table, self._dtype) if table else None

    def rows(self, index: Index) -> Rows:
        return self._numbers.rows(index) if self._numbers else row_major(self.cells(index))

    def stored(self, rows: slice) -> Any:
        return self._numbers.stored(rows) if self._numbers else self.rows(rows)

    def columns(self, index: Index) -> np.ndarray:
        return self._read(slice(None), index)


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
    on_disk = hasattr(values, "chunks") and hasattr(values, "dtype")
    return values if on_disk else np.asarray(values)


def as_frame(X: Any) -> Any:
    """X as a pandas or narwhals DataFrame, or None if it is no table."""
    if not hasattr(type(X), "columns"):
        return None
    refuse_foreign(X, "X")
    if hasattr(X, "iloc"):
        return X
    import narwhals as nw

    if hasattr(X, "column_names") and hasattr(X, "__arrow_c_stream__"):
        table = nw.from_arrow(X, backend="pyarrow")
        return table.drop([name for name in table.columns if ROW_LABELS.fullmatch(name)])
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):  # once, since a query may order its rows anew on each run
        return frame.collect()
    return frame if isinstance(frame, nw.DataFrame) else None


def as_matrix(X: Any) -> Matrix:
    if isinstance(X, Matrix):
        return X
    if hasattr(X, "__next__") or callable(X):
        raise TypeError(
            "X is a generator or a function. To fit a stream, pass fastreg.chunks(function), "
            "with a function that returns a new iterator of (X, y) each time it is called."
        )
    values = frame = as_frame(X)
    if frame is None:
        values = X if sp.issparse(X) else as_array(X, "X")
    if len(values.shape) != 2:
        raise ValueError(
            f"X must be a 2D array of (rows, features), not of shape {values.shape}. Reshape your "
            "data: X.reshape(-1, 1) for a single feature, X.reshape(1, -1) for a single row."
        )
    if values.shape[1] == 0:
        raise ValueError(
            f"X has 0 feature(s) (shape={values.shape}) while a minimum of 1 is required."
        )
    if frame is not None:
        return FrameMatrix(values)
    return SparseMatrix(values) if sp.issparse(values) else DenseMatrix(values)
