"""The Source over arrays, memory maps, DataFrames and sparse matrices."""

from collections.abc import Mapping
from functools import cached_property
from importlib import import_module
from types import MappingProxyType
from typing import Any

import numpy as np

from fastreg.data.block import UNWEIGHTED, Block, Index, column_label, frozen, refuse_value
from fastreg.data.design.coded_matrix import CodedMatrix
from fastreg.data.design.coding import Coding
from fastreg.data.design.survey import Survey, candidates
from fastreg.data.device import is_foreign, on_device
from fastreg.data.source import Source
from fastreg.data.tables.frames import Table
from fastreg.data.tables.matrices import (
    READABLE,
    DenseMatrix,
    as_array,
    as_frame,
    as_matrix,
    as_numbers,
)

Extras = Mapping[str, Any]
NO_EXTRAS: Extras = MappingProxyType({})
NUMBERS = "sample_weight", "offset"  # of the values that go with a row, those that are no labels


class ArraySource(Source):
    """`matrix`, `y` and `weight` are the user's own; only a block at a time is converted."""

    n_rows: int
    seekable = resident = True
    _as_stored = False
    first_row = 0  # where these rows begin in a longer stream

    def __init__(
        self, X: Any, y: Any = None, sample_weight: Any = None, extras: Extras = NO_EXTRAS
    ) -> None:
        self.matrix = matrix = as_matrix(X)
        self.n_rows, self.n_features = matrix.shape
        self.row_size, self.is_sparse = matrix.row_size, matrix.is_sparse
        self.feature_names = matrix.feature_names
        self.y = np.empty((self.n_rows, 0)) if y is None else self._per_row(y, "y")
        self._target_names = getattr(y, "column_names", getattr(y, "columns", None))
        self.flat_target = len(self.y.shape) == 1
        self.n_targets = 1 if self.flat_target else self.y.shape[1]
        self.weight = (
            None if sample_weight is None else self._per_row(sample_weight, "sample_weight")
        )
        self.extras = {name: self._per_row(values, name) for name, values in extras.items()}
        self.extra_names = tuple(extras)

    def _per_row(self, values: Any, name: str) -> Any:
        if name in NUMBERS and np.isscalar(values):
            return np.broadcast_to(values, self.n_rows)
        values = as_array(values, name)
        require_one_per_row(name, values.shape, self.n_rows)
        return values

    @property
    def long_block_rows(self) -> int:
        """A view costs nothing, while Python restarts from a cold cache after every block."""
        rows = self.block_rows
        if self.coding is not None:  # each column of a block takes calls of its own
            return max(rows, min(2 * rows, self.n_rows // 8))
        in_place = self.matrix.in_place or self._as_stored
        return max(rows, min(4 * rows, self.n_rows // 8)) if in_place else rows

    def targets(self) -> "ArraySource":
        no_columns = DenseMatrix(np.empty((self.n_rows, 0)))
        return self.changed(matrix=no_columns, n_features=0, row_size=1, counters=(), coding=None)

    def of_targets(self, targets: np.ndarray) -> "ArraySource":
        return (
            self if self.flat_target else self.changed(y=self.y[:, targets], n_targets=len(targets))
        )

    def with_extras(self, extras: Extras) -> "ArraySource":
        X, extras = parted(self.matrix.values, extras) if named(extras) else (self.matrix, extras)
        added = ArraySource(X, extras={**self.extras, **extras})
        new = "matrix", "n_features", "row_size", "feature_names", "extras", "extra_names"
        return self.changed(**{name: getattr(added, name) for name in (*new, "table")})

    @cached_property
    def table(self) -> Table | None:
        return self.matrix.as_table()

    def survey(self, categorical: Any) -> Survey | None:
        if categorical is None and isinstance(self.matrix, DenseMatrix):
            return None
        reasons = candidates(self.table, categorical)
        return Survey.of(self.table, reasons, self.first_row) if self.table and reasons else None

    def with_coding(self, coding: Coding) -> Source:
        if self.table is None or self.n_columns != coding.n_columns:
            return super().with_coding(coding)
        return self.coded_as(coding, matrix=CodedMatrix(self.table, coding, self.first_row))

    def as_stored(self) -> Source:
        return self.changed(_as_stored=True) if self.matrix.by_columns else self

    def columns(self, index: Index) -> np.ndarray:
        return self.matrix.columns(index)

    def _place(self, index: Index) -> tuple[int, range | np.ndarray]:
        """The `start` and the `origin` of a block of these rows."""
        if not isinstance(index, slice):
            return self.first_row, index + self.first_row
        origin = range(self.first_row, self.first_row + self.n_rows)[index]
        return origin.start, origin

    def read(self, index: Index) -> Block:
        start, origin = self._place(index)
        y = np.asarray(self.y[index]).reshape(len(origin), self.n_targets)
        if y.dtype.kind == "f":
            require_finite_rows("y", y, origin, self._target_names)
        encoded = self.encode(y)
        if encoded.dtype.kind == "f" and y.dtype.kind not in "fiub":  # None has become NaN
            require_finite_rows("y", encoded, origin, self._target_names)
        y = frozen(encoded, np.float64 if encoded.dtype == np.float32 else None)
        weight = UNWEIGHTED if self.weight is None else checked_weights(self.weight[index], origin)
        extras = {
            name: checked_extra(name, values[index], origin) for name, values in self.extras.items()
        }
        if self._as_stored and isinstance(index, slice):
            X = self.matrix.stored(index)
        else:
            X = self.matrix.rows(index)
        return Block(X, y, weight, start, origin, extras, self.feature_names)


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


def checked_extra(name: str, values: Any, origin: range | np.ndarray) -> np.ndarray:
    """Finite float64 for one of the NUMBERS. Any other holds labels, none of which is blank."""
    values = np.asarray(values)
    if name in NUMBERS:
        values = frozen(as_numbers(values, name), np.float64)
        require_finite_rows(name, values[:, None], origin)
    elif (blank := blanks(values)).any():
        raise ValueError(
            f"{name} is blank at row {origin[blank.argmax()]} (counting from 0). Drop that row or "
            "give it a label."
        )
    return frozen(values)


def blanks(values: np.ndarray) -> np.ndarray:
    """Where there is NaN, NaT, None or pandas' NA."""
    try:
        blank = values != values
    except TypeError:  # only NA refuses to be compared
        return import_module("pandas").isna(values)
    return blank | (values == None) if values.dtype == object else blank  # noqa: E711


def checked_weights(values: Any, origin: range | np.ndarray) -> np.ndarray:
    weight = checked_extra("sample_weight", values, origin)
    if len(weight) and weight.min() < 0:
        raise ValueError(
            f"`sample_weight` is negative at row {origin[weight.argmin()]} (counting from 0). "
            "Use a weight of 0 to leave a row out."
        )
    return weight


def require_finite_rows(
    name: str, values: np.ndarray, origin: range | np.ndarray, names: Any = None
) -> None:
    finite = np.isfinite(values)
    if not finite.all():
        row, column = np.argwhere(~finite)[0]
        label = column_label(column, names) if values.shape[1] > 1 else None
        refuse_value(name, values[row, column], origin[row], label)


def as_source(
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    offset: Any = None,
    extras: Extras = NO_EXTRAS,
) -> Source:
    """A Source over an array, memory map, DataFrame, sparse matrix or Block, or X itself.

    `offset` and each of the `extras`, such as {"cluster": ...}, has a value for each row, or is the
    name of a column of X, which is then no feature. They follow the rows as `Block.extras`.
    """
    if isinstance(X, Block):
        X = array_source(X.storage.matrix(), X.y, X.weight if len(X.weight) else None, X.extras)
    if extras or offset is not None:
        extras = with_offset(extras, offset)
    if isinstance(X, Source):
        if y is not None or sample_weight is not None:
            raise ValueError(
                "A Source carries its own y and weights. Pass it alone, without y or sample_weight."
            )
        if extras and (twice := {*extras} & {*X.extra_names}):
            raise ValueError(f"This Source carries its own {min(twice)}. Pass it only once.")
        if X.coding is not None and named(extras):
            raise ValueError("Name the columns of extras before finding the categories.")
        return X.with_extras(extras) if extras else X
    if extras:
        X, extras = parted(X, extras)
    if is_dask(X):
        from fastreg.data.inputs.dask_source import DaskSource

        return DaskSource(X, y, sample_weight, extras)
    return array_source(X, y, sample_weight, extras)


def array_source(X: Any, y: Any, sample_weight: Any, extras: Extras) -> ArraySource:
    if is_foreign(X) or on_device(X):
        from fastreg.data.inputs.device_source import DeviceSource  # which builds on this module

        return DeviceSource(X, y, sample_weight, extras)
    return ArraySource(X, y, sample_weight, extras)


def with_offset(extras: Extras, offset: Any) -> dict[str, Any]:
    """The offset as one of the extras, without any that are None."""
    for name in {"y", "sample_weight", "offset"} & {*extras}:
        raise ValueError(f"{name} has an argument of its own. Take it out of extras.")
    return {name: v for name, v in {"offset": offset, **extras}.items() if v is not None}


def named(extras: Extras) -> dict[str, str]:
    """Those that are given as the name of a column."""
    return {role: name for role, name in extras.items() if isinstance(name, str)}


def parted(X: Any, extras: Extras) -> tuple[Any, Extras]:
    """X without the columns that `extras` name, and `extras` with those columns for the names."""
    if not (names := named(extras)):
        return X, extras
    frame = as_frame(X)
    for role, name in names.items():
        if frame is None or name not in frame.columns:
            raise ValueError(
                f"X has no column {name!r} for {role}. Name a column of a DataFrame, or give a "
                "value for each row."
            )
    extras = {**extras, **{role: frame[name] for role, name in names.items()}}
    if not hasattr(frame, "iloc"):
        return frame.drop({*names.values()}), extras
    rest = frame.copy(deep=False)  # pandas' `drop` may copy the other columns
    for name in dict.fromkeys(names.values()):
        del rest[name]
    return rest, extras


def is_dask(X: Any) -> bool:
    return type(X).__module__.startswith("dask.")


def is_plain(values: Any, *shape: int) -> bool:
    """Whether this is a small array that needs no conversion, so that a Source would only add cost.

    The first length in `shape` is the most rows; there must be at least one.
    """
    if type(values) is not np.ndarray or values.dtype not in READABLE:
        return False
    found = values.shape
    return len(found) == len(shape) and 0 < found[0] <= shape[0] and found[1:] == shape[1:]


def require_same_columns(expected: np.ndarray | None, found: np.ndarray | None, what: str) -> None:
    """Raise if both sides have column names and they differ. The wording is scikit-learn's."""
    if expected is None or found is None or np.array_equal(expected, found):
        return

    def listed(title: str, names: list[str]) -> str:
        lines = [f"- {name}\n" for name in names[:5]]
        if len(names) > 5:
            lines.append("- ...\n")
        return f"Feature names {title}:\n{''.join(lines)}" if names else ""

    problem = listed("unseen at fit time", sorted({*found} - {*expected}))
    problem += listed("seen at fit time, yet now missing", sorted({*expected} - {*found}))
    if not problem:
        moved = [
            f"{a!r} in place of {b!r}" for a, b in zip(found, expected, strict=False) if a != b
        ]
        problem = "Feature names must be in the same order as they were in fit.\n"
        problem += f"Found {', '.join(moved[:5])}.\n"
    raise ValueError(
        f"The feature names should match those that were passed during fit.\n{problem}"
        f"Give {what} the same columns in the same order."
    )
