"""A table whose columns are read one by one: a DataFrame, an Arrow table or a 2D array."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from fastreg.data.design.coding import column_title
from fastreg.data.storage.base import Index
from fastreg.data.tables.labels import Encoded, encode, maker_of

Kind = Literal["category", "text", "time", "number"]

_RUN = 2**18  # rows of an array that are encoded at once


class Table(ABC):
    names: np.ndarray | None = None
    is_typed = True  # whether each column has a dtype of its own

    def __init__(self, values: Any) -> None:
        self.values, self.shape = values, values.shape

    def title(self, column: int) -> str:
        return column_title(column, self.names)

    @abstractmethod
    def kinds(self) -> list[Kind]:
        """What each column holds."""

    @abstractmethod
    def numbers(self, column: int, rows: Index) -> np.ndarray:
        """These cells as an array, in place where that is possible. A blank is NaN or None."""

    @abstractmethod
    def labels(self, column: int, rows: Index = slice(None)) -> Encoded:
        """These cells as labels."""

    def chunks(self, column: int, most: int) -> list[np.ndarray]:
        """Views of a column of floats, end to end. Empty unless it lies in at `most` so many."""
        return []

    def runs(self) -> Iterator[slice]:
        """All rows, in runs whose labels fit in memory."""
        yield slice(0, self.shape[0])


def _kind_of_objects(values: Any) -> Kind:
    """With no rows to look at, they may be text."""
    return "text" if not len(values) or any(isinstance(v, str) for v in values) else "number"


class _Array(Table):
    """It may lie on disk, so nothing is kept for each row."""

    is_typed = False

    def kinds(self) -> list[Kind]:
        kind, columns = self.values.dtype.kind, range(self.shape[1])
        if kind == "O":
            return [_kind_of_objects(self.values[:, j]) for j in columns]
        return ["text" if kind in "UST" else "number" for _ in columns]

    def numbers(self, column: int, rows: Index) -> np.ndarray:
        return np.asarray(self.values[rows, column])

    def labels(self, column: int, rows: Index = slice(None)) -> Encoded:
        return encode(self.numbers(column, rows), self.title(column))

    def runs(self) -> Iterator[slice]:
        return (slice(start, start + _RUN) for start in range(0, self.shape[0] or 1, _RUN))


class _Frame(Table):
    """Text is hashed once, and its codes are kept: a byte or a few for each row."""

    def __init__(self, frame: Any) -> None:
        super().__init__(frame)
        names = list(frame.column_names if maker_of(frame) == "pyarrow" else frame.columns)
        if all(isinstance(name, str) for name in names):
            self.names = np.array(names, object)
        self._encoded: dict[int, Encoded] = {}

    @abstractmethod
    def _column(self, column: int) -> Any: ...

    def labels(self, column: int, rows: Index = slice(None)) -> Encoded:
        if column not in self._encoded:
            self._encoded[column] = encode(self._column(column), self.title(column))
        whole = self._encoded[column]
        return whole._replace(codes=whole.codes[rows])


class _Pandas(_Frame):
    def __init__(self, frame: Any) -> None:
        super().__init__(frame)
        self._arrays: dict[int, Any] = {}

    def _column(self, column: int) -> Any:
        return self.values.iloc[:, column]

    def kinds(self) -> list[Kind]:
        return [self._kind(j, dtype) for j, dtype in enumerate(self.values.dtypes)]

    def _kind(self, column: int, dtype: Any) -> Kind:
        if dtype.kind in "fiubc":
            return "number"
        if hasattr(dtype, "pyarrow_dtype"):
            return _arrow_kind(dtype.pyarrow_dtype)
        if dtype.name == "category":
            return "category"
        if dtype.kind in "mM":
            return "time"
        is_text = dtype.name in ("str", "string")
        return "text" if is_text else _kind_of_objects(self._column(column))

    def numbers(self, column: int, rows: Index) -> np.ndarray:
        if column not in self._arrays:  # pandas takes longer to find a column than to slice it
            series = self._column(column)
            in_numpy = isinstance(series.dtype, np.dtype)
            self._arrays[column] = series.to_numpy() if in_numpy else series.array
        return np.asarray(self._arrays[column][rows])

    def chunks(self, column: int, most: int) -> list[np.ndarray]:
        series = self._column(column)
        in_place = isinstance(series.dtype, np.dtype) and series.dtype.kind == "f"
        return [series.to_numpy()] if in_place else []


class _Polars(_Frame):
    def _column(self, column: int) -> Any:
        return self.values.to_series(column)

    def kinds(self) -> list[Kind]:
        named: dict[str, Kind] = {"Enum": "category", "Categorical": "category", "String": "text"}
        return [
            "time" if dtype.is_temporal() else named.get(type(dtype).__name__, "number")
            for dtype in self.values.dtypes
        ]

    def numbers(self, column: int, rows: Index) -> np.ndarray:
        return self._column(column)[rows].to_numpy()

    def chunks(self, column: int, most: int) -> list[np.ndarray]:
        series = self._column(column)
        if not series.dtype.is_float() or series.has_nulls() or series.n_chunks() > most:
            return []
        return [chunk.to_numpy() for chunk in series.get_chunks()]


def _arrow_kind(dtype: Any) -> Kind:
    from pyarrow import types

    if types.is_dictionary(dtype):
        return "category"
    if types.is_string(dtype) or types.is_large_string(dtype) or types.is_string_view(dtype):
        return "text"
    return "time" if types.is_temporal(dtype) else "number"


class _Arrow(_Frame):
    def _column(self, column: int) -> Any:
        return self.values.column(column)

    def kinds(self) -> list[Kind]:
        return [_arrow_kind(dtype) for dtype in self.values.schema.types]

    def numbers(self, column: int, rows: Index) -> np.ndarray:
        values = self._column(column)
        part = values[rows] if isinstance(rows, slice) else values.take(rows)
        if _arrow_kind(part.type) == "category":  # NumPy would get a label in place of a null
            part = part.cast(part.type.value_type)
        return part.to_numpy(zero_copy_only=False)

    def chunks(self, column: int, most: int) -> list[np.ndarray]:
        from pyarrow import types

        values = self._column(column)
        if not types.is_floating(values.type) or values.null_count or values.num_chunks > most:
            return []
        return [chunk.to_numpy() for chunk in values.chunks]


_FRAMES: dict[str, type[Table]] = {"pandas": _Pandas, "polars": _Polars, "pyarrow": _Arrow}


def as_table(values: Any) -> Table:
    return _FRAMES.get(maker_of(values), _Array)(values)
