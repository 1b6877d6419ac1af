"""The Source over a Matrix and the arrays beside it. It knows nothing of named columns."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from fastreg.data.block import (
    UNWEIGHTED,
    Block,
    Index,
    all_finite,
    column_label,
    frozen,
    refuse_value,
)
from fastreg.data.source import Source
from fastreg.data.tables.columns import Header
from fastreg.data.tables.labels import blanks
from fastreg.data.tables.matrices import READABLE, DenseMatrix, as_array, as_matrix, as_numbers
from fastreg.data.tables.table import NUMBERS, require_one_per_row

Extras = Mapping[str, Any]
NO_EXTRAS: Extras = MappingProxyType({})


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
        self.extra_names = tuple(map(extra_name, extras))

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

    def without_targets(self) -> Self:
        return self.changed(
            y=np.empty((self.n_rows, 0)), n_targets=0, flat_target=False, weight=None
        )

    def of_targets(self, targets: np.ndarray) -> "ArraySource":
        return (
            self
            if self.flat_target
            else self.changed(y=np.asarray(self.y[:])[:, targets], n_targets=len(targets))
        )

    def arrays(self) -> dict[str, Any]:
        """What lies beside X, by its role."""
        own = {"y": self.y if self.n_targets else None, "sample_weight": self.weight}
        return {role: values for role, values in own.items() if values is not None} | self.extras

    def with_roles(self, given: Extras) -> Source:
        for role, name in given.items():
            if isinstance(name, str):
                Header.of(None, self.n_features).find(name, role)
        arrays = {**self.arrays(), **given}
        y, weight = arrays.pop("y", None), arrays.pop("sample_weight", None)
        source = self.changed()
        ArraySource.__init__(source, self.matrix, y, weight, arrays)
        return source.changed(feature_names=self.feature_names)

    def with_missing(self, missing: str) -> Source:
        stored = getattr(self.matrix.values, "data", None) if self.is_sparse else None
        if stored is None or np.isnan(stored.sum()):
            return super().with_missing(missing)
        return self.changed(missing=missing)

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
        encoded = self.encode(y) if self.n_targets else y
        if encoded.dtype.kind == "f" and y.dtype.kind not in "fiub":  # None has become NaN
            require_finite_rows("y", encoded, origin, self._target_names)
        y = frozen(encoded, np.float64 if encoded.dtype == np.float32 else None)
        weight = UNWEIGHTED if self.weight is None else checked_weights(self.weight[index], origin)
        extras = {
            extra_name(name): checked_extra(name, values[index], origin)
            for name, values in self.extras.items()
        }
        if self._as_stored and isinstance(index, slice):
            X = self.matrix.stored(index)
        else:
            X = self.matrix.rows(index)
        return Block(X, y, weight, start, origin, extras, self.feature_names)


def extra_name(role: str) -> str:
    """Its key in a block's extras. An exposure comes as the offset that is its logarithm."""
    return "offset" if role == "exposure" else role


def checked_extra(name: str, values: Any, origin: range | np.ndarray) -> np.ndarray:
    """Finite float64 for one of the NUMBERS. Any other holds labels, none of which is blank."""
    values = np.asarray(values)
    if name in NUMBERS:
        values = frozen(as_numbers(values, name), np.float64)
        require_finite_rows(name, values[:, None], origin)
    if name == "exposure":
        for row in np.flatnonzero(values <= 0)[:1]:
            raise ValueError(
                f"The exposure is {values[row]:g} at row {origin[row]} (counting from 0), but it "
                "must be above 0. Correct it, or leave out that row."
            )
        return frozen(np.log(values))
    if name not in NUMBERS and (blank := blanks(values)).any():
        raise ValueError(
            f"{name} is blank at row {origin[blank.argmax()]} (counting from 0). Drop that row or "
            "give it a label."
        )
    return frozen(values)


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
    if not all_finite(values):
        row, column = np.argwhere(~np.isfinite(values))[0]
        label = column_label(column, names) if values.shape[1] > 1 else None
        refuse_value(name, values[row, column], origin[row], label)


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
