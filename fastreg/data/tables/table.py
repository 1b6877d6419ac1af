"""Table: a header, and batches of columns that can be read again and again.

A frame, a file, a lazy query and a stream are each a Table. None knows what a model will make of
its columns, so no result depends on which it is.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from fastreg.data.device import Device
from fastreg.data.tables.columns import Column, Header
from fastreg.data.tables.frames import Frame, Kind
from fastreg.data.tables.matrices import as_array

Wanted = Mapping[int, bool]  # the columns to read, and for each whether it is read as labels
NUMBERS = "sample_weight", "offset", "exposure"  # the roles beside X and y that are no labels


class Batch(NamedTuple):
    frame: Frame  # it has a place for each column of the header, but may hold only those wanted
    arrays: Mapping[str, Any] = {}  # what is no column but goes with the rows, such as "y"
    first_row: int = 0  # in the whole table
    file: "Table | None" = None  # the file that holds it, for messages
    row_in_file: int = 0
    progress: float = 0.0  # the share of the table that has been read, if that is known
    is_empty: np.ndarray | None = None  # marks its rows of bare separators, if it has any

    def place(self, column: Column, row: int) -> str:
        """Where a cell is, as its user would look for it."""
        if self.file is None:
            return f"column {column!r} at row {self.first_row + row} (counting from 0)"
        return f"column {column!r}, data row {self.row_in_file + row + 1} of {self.file.title}"


class Request(NamedTuple):
    """What one pass asks of a table."""

    wanted: Wanted
    every: Wanted  # with those that later passes will want
    n_rows: int  # the best length of a batch
    threads: int = 1


class Extension(Protocol):
    """Columns that are computed from those of a table, and numbered after them."""

    @property
    def header(self) -> Header:
        """The table's columns, and then these."""

    def kind(self, column: int) -> Kind: ...

    def wanted(self, wanted: Wanted) -> Wanted:
        """The table's own columns that are needed for these."""

    def frame(self, base: Frame, first_row: int) -> Frame:
        """Some of the table's rows, with all the columns."""


class Table:
    header: Header
    n_rows: int | None = None
    row_labels: Sequence[int] = ()  # columns that are no features unless they are asked for
    row_shapes: Mapping[str, tuple[int, ...]] = {}  # of one row of each of its batches' arrays
    is_typed = True  # if not, a column of numbers may come as text
    is_file = False
    is_ordered = True  # whether each evaluation gives the rows in the same order
    lends = False  # whether a batch's memory may be reused once the next is asked for
    has_columns = True  # as a Frame has; if not, X is whatever the next three say
    row_size: float | None = None
    is_sparse = False
    device: Device | None = None

    @property
    def title(self) -> object:
        return self.header.title

    def kind(self, column: int) -> Kind:
        """What the column holds."""
        raise NotImplementedError

    def batches(self, request: Request) -> Iterator[Batch]:
        """One pass over the rows, in order."""
        raise NotImplementedError

    def spooled(self, at_once: bool) -> Self:
        """The same table. If it is dear to read, a pass keeps it for later ones; see `Spool`."""
        return self

    def expect_more_passes(self) -> None:
        """Tell a spool that the pass about to begin is not the last."""

    def guard(self) -> None:
        """Raise if it is no longer safe to touch its batches, as when a mapped file has changed."""

    def check_choice(self, named: set[str], features: Sequence[int]) -> None:
        """Raise if these names are ambiguous, or if the `features` taken by default are unfit."""

    def advice(self, text: str | None) -> str:
        """What its format suggests for this text among numbers or, for None, a missing column."""
        return ""

    def with_arrays(self, arrays: Mapping[str, Any]) -> "Table":
        """The same table beside these arrays, each with a value for every row."""
        return Beside(self, arrays)

    def extended(self, extension: Extension) -> "Table":
        """The same table with more columns."""
        return _Extended(self, extension)

    def changed(self, **attributes: Any) -> Self:
        other = copy(self)
        vars(other).update(attributes)
        return other


class Held(Table):
    """A frame at hand, which is one batch."""

    def __init__(self, frame: Frame, arrays: Mapping[str, Any]) -> None:
        self.y_names = getattr(y := arrays.get("y"), "column_names", getattr(y, "columns", None))
        arrays = {role: _per_row(role, values, frame.shape[0]) for role, values in arrays.items()}
        self.batch, self.n_rows = Batch(frame, arrays), frame.shape[0]
        self.header = Header.of(frame.names, frame.shape[1], frame.title)
        self.is_typed, self.has_columns = frame.is_typed, frame.has_columns
        self.row_shapes = {role: _row_shape(values) for role, values in arrays.items()}

    def kind(self, column: int) -> Kind:
        return self.batch.frame.kind(column)

    def batches(self, request: Request) -> Iterator[Batch]:
        yield self.batch

    def with_arrays(self, arrays: Mapping[str, Any]) -> Self:
        both = Held(self.batch.frame, {**self.batch.arrays, **arrays})
        return self.changed(
            batch=self.batch._replace(arrays=both.batch.arrays), row_shapes=both.row_shapes
        )

    def extended(self, extension: Extension) -> Self:
        frame = extension.frame(self.batch.frame, self.batch.first_row)
        return self.changed(batch=self.batch._replace(frame=frame), header=extension.header)


def _per_row(role: str, values: Any, n_rows: int) -> Any:
    if role in NUMBERS and np.isscalar(values):
        return values
    values = as_array(values, role)
    require_one_per_row(role, values.shape, n_rows)
    return values


def _row_shape(values: Any) -> tuple[int, ...]:
    return tuple(getattr(values, "shape", ())[1:])


class _Wrapped(Table):
    def __init__(self, table: Table) -> None:
        self._table = table
        for name in _DESCRIPTION:
            setattr(self, name, getattr(table, name))

    def kind(self, column: int) -> Kind:
        return self._table.kind(column)

    def spooled(self, at_once: bool) -> Self:
        return self.changed(_table=self._table.spooled(at_once))

    def expect_more_passes(self) -> None:
        self._table.expect_more_passes()

    def advice(self, text: str | None) -> str:
        return self._table.advice(text)


class _Extended(_Wrapped):
    def __init__(self, table: Table, extension: Extension) -> None:
        super().__init__(table)
        self._extension, self.header = extension, extension.header

    def kind(self, column: int) -> Kind:
        return (self._table if column < len(self._table.header) else self._extension).kind(column)

    def batches(self, request: Request) -> Iterator[Batch]:
        wanted, every = map(self._extension.wanted, request[:2])
        wanted = {j: every[j] for j in wanted}  # a column is read in one way, whoever wants it
        for batch in self._table.batches(request._replace(wanted=wanted, every=every)):
            yield batch._replace(frame=self._extension.frame(batch.frame, batch.first_row))


class Beside(_Wrapped):
    """A table whose rows are paired by position with arrays that the user holds."""

    def __init__(self, table: Table, arrays: Mapping[str, Any]) -> None:
        super().__init__(table)
        self._arrays = {role: as_array(values, role) for role, values in arrays.items()}
        own = {role: _row_shape(values) for role, values in self._arrays.items()}
        self.row_shapes = {**table.row_shapes, **own}
        for role, values in self._arrays.items():
            if values.shape and not table.is_ordered:
                raise ValueError(
                    f"The query X may give its rows in another order each time, so {role} cannot "
                    f"be paired with them. Make {role} a column of the query, and pass its name."
                )
        if table.n_rows is not None:
            self._require_length(table.n_rows)

    def _require_length(self, n_rows: int) -> None:
        for role, values in self._arrays.items():
            if values.shape or role not in NUMBERS:
                require_one_per_row(role, values.shape, n_rows)

    def batches(self, request: Request) -> Iterator[Batch]:
        stop = 0
        for batch in self._table.batches(request):
            stop, arrays = batch.first_row + batch.frame.shape[0], dict(batch.arrays)
            for role, values in self._arrays.items():
                if values.shape and len(values) < stop:
                    raise ValueError(
                        f"X has {stop} rows or more and {role} has shape {values.shape}. Pass one "
                        f"{role} per row."
                    )
                arrays[role] = values[batch.first_row : stop] if values.shape else values.item()
            yield batch._replace(arrays=arrays)
        self._require_length(stop)


_DESCRIPTION = (
    *("header", "n_rows", "row_labels", "is_typed", "is_file", "is_ordered", "lends"),
    *("has_columns", "row_size", "is_sparse", "device", "row_shapes"),
)


def require_one_per_row(name: str, shape: tuple[int, ...], n_rows: int) -> None:
    """Only y may have several columns. The first words of each message are scikit-learn's."""
    if name == "sample_weight" and len(shape) != 1:
        raise ValueError(
            f"Sample weights must be 1D array or scalar, but sample_weight has shape {shape}. Pass "
            "one weight per row."
        )
    if shape[:1] != (n_rows,) or len(shape) > (2 if name == "y" else 1):
        raise ValueError(
            "Found input variables with inconsistent numbers of samples or dimensions: X has "
            f"{n_rows} rows and {name} has shape {shape}. Pass one {name} per row."
        )
