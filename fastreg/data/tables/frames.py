"""Frame: some rows at hand, read by column. pandas, Polars, Arrow and NumPy differ only here."""

import re
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import Any, Literal, NoReturn, Self

import numpy as np

from fastreg.data.device import is_foreign, on_device, refuse_foreign
from fastreg.data.storage.base import Index, frozen
from fastreg.data.tables.labels import (
    Encoded,
    arrow_codes,
    blanks,
    encode,
    maker_of,
    reads_as_number,
)
from fastreg.data.tables.matrices import DenseMatrix, Matrix, as_matrix, require_table_shape
from fastreg.messages import option

Kind = Literal["float", "integer", "boolean", "decimal", "category", "text", "other"]
NUMERIC = "float", "integer", "boolean", "decimal"

UNTYPED = {b"fastreg": b"untyped"}  # the metadata of an Arrow field whose format has no types
ROW_LABELS = re.compile(r"__index_level_\d+__|__null_dask_index__")  # as pandas and Dask store them
_NUMPY_KINDS: dict[str, Kind] = {"f": "float", "i": "integer", "u": "integer", "b": "boolean"}


class NotNumbers(ValueError):
    """Its arguments are the cause, the remedy, the name of the column, and the text in it."""

    def __str__(self) -> str:
        return f"{self.args[0]} {self.args[1]}"


class Frame:
    """This base has no columns to read: it is a sparse matrix, a lazy view or a device's array."""

    has_columns = False
    is_typed = False  # whether each column has a dtype of its own
    title: object = "X"
    base: "Frame"  # if it adds columns to another

    def __init__(self, values: Any, names: Any = None) -> None:
        self.values, self.shape = values, tuple(values.shape)
        self.positions: range | np.ndarray = range(self.shape[1])  # of its columns in `values`
        self.names = None
        if names is not None and any(isinstance(name, str) for name in names):
            self.names = np.array([str(name) for name in names], object)

    def selected(self, columns: Sequence[int]) -> Self:
        """These columns alone. Nothing is copied."""
        if columns == range(self.shape[1]):
            return self
        part, index = copy(self), np.asarray(columns, np.intp)
        part.shape, part.positions = (self.shape[0], len(index)), np.asarray(self.positions)[index]
        part.names = None if self.names is None else self.names[index]
        vars(part).pop("_types", None)
        return part

    def like(self, base: "Frame", first_row: int) -> "Frame":
        """Other rows of the same table, with any columns that this frame adds to its own."""
        return base

    def name(self, column: int) -> Any:
        return int(self.positions[column]) if self.names is None else self.names[column]

    def kind(self, column: int) -> Kind:
        return "float"

    def cells(self, column: int, rows: Index) -> np.ndarray:
        """These cells in their own type, in place where possible. A blank is NaN or None."""
        raise NotImplementedError

    def labels(self, column: int, rows: Index = slice(None)) -> Encoded:
        return encode(self.cells(column, rows), f"Column {self.name(column)!r} of {self.title}")

    def expect(self, column: int, labels: np.ndarray) -> None:
        """A hint that the column may declare just these labels, as it did in a fit."""

    def times(self, column: int, rows: Index) -> np.ndarray | None:
        """These cells by the clock of their own zone, if their type is that of a time of day."""
        return None

    def numbers(self, column: int, rows: Index) -> np.ndarray:
        """These cells as float64, with NaN for a blank."""
        values = self.cells(column, rows)
        if values.ndim == 1 and values.dtype.kind not in "cmM":
            with suppress(TypeError, ValueError):
                values = (
                    np.where(blanks(values), np.nan, values) if values.dtype == object else values
                )
                return frozen(values, np.float64)
        self._refuse(self.name(column), values)

    def _refuse(self, name: Any, values: np.ndarray) -> NoReturn:
        words = (str(c) for c in values.flat if isinstance(c, str) and not reads_as_number(c))
        holds = "objects" if values.ndim > 1 or values.dtype == object else str(values.dtype)
        if text := next(words, ""):
            holds = f"text such as {text!r}"
        raise NotNumbers(
            f"Column {name!r} of {self.title} holds {holds}, not real numbers.",
            f"If it is a category, fit with {option('categorical', [name])}. Otherwise correct, "
            "convert or drop it.",
            name,
            text,
        )

    def dtype(self) -> type:
        """The type of float that holds all its columns."""
        return np.float64

    def rectangle(self, rows: Index) -> np.ndarray:
        """These rows of all its columns as floats, by rows or by columns."""
        columns = [self.numbers(j, rows) for j in range(self.shape[1])]
        return np.array(columns, self.dtype()).T

    def chunks(self, column: int, most: int) -> list[np.ndarray]:
        """Views of a column of floats, end to end. Empty unless it lies in at `most` so many."""
        return []

    def lies_by_columns(self) -> bool:
        return False


def _kind_of_objects(values: Any) -> Kind:
    """With no rows to look at, they may be text."""
    return "text" if not len(values) or any(isinstance(v, str) for v in values) else "float"


class ArrayFrame(Frame):
    """It may lie on disk, so nothing is kept for each row."""

    has_columns = True

    def kind(self, column: int) -> Kind:
        if (kind := self.values.dtype.kind) == "O":
            return _kind_of_objects(self.cells(column, slice(None)))
        return "text" if kind in "UST" else _NUMPY_KINDS.get(kind, "float")

    def cells(self, column: int, rows: Index) -> np.ndarray:
        return np.asarray(self.values[rows, self.positions[column]])

    def dtype(self) -> type:
        return np.float32 if self.values.dtype == np.float32 else np.float64

    def rectangle(self, rows: Index) -> np.ndarray:
        if self.values.dtype.kind not in _NUMPY_KINDS:
            return super().rectangle(rows)
        return np.asarray(np.take(self.values[rows], self.positions, axis=1), self.dtype())


class _Typed(Frame):
    """Text is hashed once, and its codes are kept: a byte or a few for each row."""

    has_columns = is_typed = True

    def __init__(self, values: Any, names: Sequence[Any], dtypes: Sequence[Any]) -> None:
        super().__init__(values, names)
        self._dtypes, self._encoded = dtypes, dict[int, Encoded]()

    def _column(self, column: int) -> Any:
        raise NotImplementedError

    def _encode(self, column: int) -> Encoded:
        return encode(self._column(column), f"Column {self.name(column)!r} of {self.title}")

    def labels(self, column: int, rows: Index = slice(None)) -> Encoded:
        if (own := self.positions[column]) not in self._encoded:
            self._encoded[own] = self._encode(column)
        whole = self._encoded[own]
        return whole._replace(codes=whole.codes[rows])

    def times(self, column: int, rows: Index) -> np.ndarray | None:
        import narwhals as nw

        series = nw.from_native(self._column(column), series_only=True)
        if series.dtype != nw.Datetime:
            return None
        return np.asarray(series[rows].dt.replace_time_zone(None).to_numpy())

    @cached_property
    def _types(self) -> dict[Any, int]:
        """A column of each type."""
        return {self._dtypes[own]: j for j, own in enumerate(self.positions)}

    def dtype(self) -> type:
        is_narrow = {str(dtype).lower() for dtype in self._types} <= {"float32", "float"}
        return np.float32 if is_narrow else np.float64

    def lies_by_columns(self) -> bool:
        return True

    def _is_numeric(self) -> bool:
        return all(str(t) != "object" and self.kind(j) in NUMERIC for t, j in self._types.items())


class _Pandas(_Typed):
    def __init__(self, frame: Any) -> None:
        super().__init__(frame, list(frame.columns), list(frame.dtypes))
        self._arrays: dict[int, Any] = {}

    def _column(self, column: int) -> Any:
        return self.values.iloc[:, self.positions[column]]

    def expect(self, column: int, labels: np.ndarray) -> None:
        """Comparing many labels of text costs a fraction of reading them anew."""
        own, is_text = self.positions[column], labels.dtype == object
        if len(labels) < 1000 or own in self._encoded or not is_text:
            return
        declared: Any = getattr(self._dtypes[own], "categories", ())
        is_alike = len(declared) == len(labels) and declared.inferred_type == "string"
        if is_alike and declared.equals(type(declared)(labels, declared.dtype)):
            self._encoded[own] = Encoded(self._column(column).array.codes, labels, True)

    def kind(self, column: int) -> Kind:
        dtype = self._dtypes[self.positions[column]]
        if dtype.kind in _NUMPY_KINDS:
            return _NUMPY_KINDS[dtype.kind]
        if hasattr(dtype, "pyarrow_dtype"):
            return arrow_kind(dtype.pyarrow_dtype)
        if dtype == object:  # noqa: E721
            return _kind_of_objects(self._column(column))
        named: dict[str, Kind] = {"category": "category", "str": "text", "string": "text"}
        return named.get(dtype.name, "other")

    def cells(self, column: int, rows: Index) -> np.ndarray:
        if (own := self.positions[column]) not in self._arrays:  # it is slow to find
            series = self._column(column)
            in_numpy = isinstance(series.dtype, np.dtype)
            self._arrays[own] = series.to_numpy() if in_numpy else series.array
        return np.asarray(self._arrays[own][rows])

    def rectangle(self, rows: Index) -> np.ndarray:
        is_a_few = 0 < self.shape[1] <= 32 and not isinstance(self.positions, range)
        if not is_a_few and self._is_numeric():  # picking a few by `iloc` is slow
            part = self.values.iloc[rows]
            with suppress(TypeError, ValueError):  # column by column says why
                own = part if isinstance(self.positions, range) else part.iloc[:, self.positions]
                return np.asarray(own.to_numpy(self.dtype()))
        return super().rectangle(rows)

    def chunks(self, column: int, most: int) -> list[np.ndarray]:
        series = self._column(column)
        in_place = isinstance(series.dtype, np.dtype) and series.dtype.kind == "f"
        return [series.to_numpy()] if in_place else []

    def lies_by_columns(self) -> bool:
        return bool(self.cells(0, slice(2)).flags.c_contiguous)


class _Polars(_Typed):
    def __init__(self, frame: Any) -> None:
        super().__init__(frame, frame.columns, frame.dtypes)

    def _column(self, column: int) -> Any:
        return self.values.to_series(int(self.positions[column]))

    def kind(self, column: int) -> Kind:
        dtype = self._dtypes[self.positions[column]]
        if dtype.is_integer() or dtype.is_float():
            return "integer" if dtype.is_integer() else "float"
        named: dict[str, Kind] = {"Enum": "category", "Categorical": "category", "String": "text"}
        named |= {"Boolean": "boolean", "Decimal": "decimal", "Null": "float"}
        return named.get(type(dtype).__name__, "other")

    def cells(self, column: int, rows: Index) -> np.ndarray:
        return np.asarray(self._column(column)[rows].to_numpy())

    def rectangle(self, rows: Index) -> np.ndarray:
        if not self._is_numeric():
            return super().rectangle(rows)
        own = self.values if isinstance(self.positions, range) else self.values[:, self.positions]
        return np.asarray(own[rows].to_numpy(), self.dtype())

    def chunks(self, column: int, most: int) -> list[np.ndarray]:
        series = self._column(column)
        if not series.dtype.is_float() or series.has_nulls() or series.n_chunks() > most:
            return []
        return [chunk.to_numpy() for chunk in series.get_chunks()]


def arrow_kind(dtype: Any) -> Kind:
    from pyarrow import types

    if types.is_dictionary(dtype):
        return "category"
    if types.is_string(dtype) or types.is_large_string(dtype) or types.is_string_view(dtype):
        return "text"
    if types.is_floating(dtype) or types.is_null(dtype):
        return "float"
    if types.is_decimal(dtype):
        return "decimal"
    return "integer" if types.is_integer(dtype) else "boolean" if dtype == "bool" else "other"


def pandas_categories(schema: Any) -> set[str]:
    """The names of the columns of an Arrow schema that were pandas categories."""
    columns = (schema.pandas_metadata or {}).get("columns", [])
    return {str(each.get("field_name")) for each in columns if each["pandas_type"] == "categorical"}


def arrow_row_labels(schema: Any) -> list[int]:
    """The columns of an Arrow schema that were the index of a pandas or Dask frame."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return [j for j, name in enumerate(schema.names) if name in index or ROW_LABELS.fullmatch(name)]


class ArrowFrame(_Typed):
    def __init__(self, table: Any, categories: set[str] | None = None) -> None:
        """`categories` names the columns whose dictionaries declare their levels."""
        super().__init__(table, table.column_names, table.schema.types)
        self._categories = pandas_categories(table.schema) if categories is None else categories
        # The batches of a pass share these, so that a dictionary that recurs is read once.
        self.dictionaries: dict[int, tuple[Any, Encoded]] = {}

    def _column(self, column: int) -> Any:
        return self.values.column(int(self.positions[column]))

    def kind(self, column: int) -> Kind:
        is_listed = self.values.field(own := int(self.positions[column])).name in self._categories
        return "category" if is_listed else arrow_kind(self._dtypes[own])

    def _encode(self, column: int) -> Encoded:
        import pyarrow as pa

        field = self.values.field(own := int(self.positions[column]))
        if not pa.types.is_dictionary(field.type):
            return super()._encode(column)
        codes, dictionary = arrow_codes(self._column(column))
        last = self.dictionaries.get(own)
        if last is None or not last[0].equals(dictionary):
            declared = field.type.ordered or field.name in self._categories
            places = np.arange(len(dictionary), dtype=np.int32)
            entries = pa.DictionaryArray.from_arrays(places, dictionary, ordered=declared)
            found = encode(entries, f"Column {field.name!r} of {self.title}")
            untyped = found.untyped or field.metadata == UNTYPED
            last = self.dictionaries[own] = dictionary, found._replace(untyped=untyped)
        return Encoded(codes, last[1].labels).through(last[1])

    def cells(self, column: int, rows: Index) -> np.ndarray:
        import pyarrow as pa

        values = self._column(column)
        if pa.types.is_dictionary(values.type):  # NumPy would get a label in place of a null
            return self.labels(column, rows).decoded()
        part = values[rows] if isinstance(rows, slice) else values.take(rows)
        if pa.types.is_decimal(part.type):  # Arrow's own cast may be off in the last digit
            part = part.cast(pa.string()).cast(pa.float64())
        return np.asarray(part.to_numpy(zero_copy_only=False))

    def chunks(self, column: int, most: int) -> list[np.ndarray]:
        from pyarrow import types

        values = self._column(column)
        if not types.is_floating(values.type) or values.null_count or values.num_chunks > most:
            return []
        return [chunk.to_numpy() for chunk in values.chunks]


def as_frame(X: Any) -> Frame:
    """A Frame over a DataFrame of any library, an array or a sparse matrix."""
    if isinstance(X, Matrix) or not hasattr(X.__class__, "columns"):
        if is_foreign(X) or on_device(X):
            require_table_shape(tuple(X.shape))
            return Frame(X)
        if type(matrix := as_matrix(X)) is DenseMatrix:
            return ArrayFrame(matrix.values)
        return Frame(matrix, matrix.feature_names)
    refuse_foreign(X, "X")
    if (frame := _dataframe(X)) is None:
        return ArrayFrame(as_matrix(X).values)
    require_table_shape(frame.shape)
    return frame


def _dataframe(X: Any) -> Frame | None:
    if hasattr(X, "iloc"):
        return _Pandas(X)
    if maker_of(X) == "polars":
        return _Polars(X)
    import narwhals as nw

    if hasattr(X, "__arrow_c_stream__"):
        table = nw.from_arrow(X, backend="pyarrow").to_native()
    elif isinstance(foreign := nw.from_native(X, pass_through=True), nw.DataFrame | nw.LazyFrame):
        table = (foreign.collect() if isinstance(foreign, nw.LazyFrame) else foreign).to_arrow()
    else:
        return None
    kept = [j for j, name in enumerate(table.column_names) if not ROW_LABELS.fullmatch(name)]
    return ArrowFrame(table.select(kept))
