"""The Source over an X that lies on a device. Its blocks are DeviceArrays."""

from typing import Any, Self

import numpy as np

from fastreg.data.block import UNWEIGHTED, Block, Index, frozen
from fastreg.data.device import (
    Device,
    DeviceArray,
    at_once,
    beside,
    fetched,
    is_foreign,
    on_device,
    refuse_on_device,
)
from fastreg.data.inputs.arrays import (
    NO_EXTRAS,
    ArraySource,
    Extras,
    checked_extra,
    checked_weights,
    extra_name,
    require_finite_rows,
)
from fastreg.data.source import Source
from fastreg.data.tables.matrices import Matrix, as_numbers, require_table_shape
from fastreg.data.tables.table import NUMBERS, require_one_per_row


def _as_numbers(values: Any, name: str) -> Any:
    return values.astype(as_numbers(np.empty(0, values.dtype), name).dtype, copy=False)


def _require_numbers(roles: Extras) -> None:
    for name in {*roles} - {"y", *NUMBERS}:
        refuse_on_device("ByGroup" if name == "group" else f"Taking {name} labels")


class DeviceMatrix(Matrix):
    def __init__(self, X: Any) -> None:
        self.values, self.shape = X, X.shape

    def rows(self, index: Index) -> Any:
        return frozen(_as_numbers(self.values[index], "X"))


class DeviceSource(ArraySource):
    """y, the weights and the offset may be on the host. Each is checked and uploaded once a fit."""

    device: Device
    resident = False  # whoever reads whole columns does so with kernels

    def __init__(
        self, X: Any, y: Any = None, sample_weight: Any = None, extras: Extras = NO_EXTRAS
    ) -> None:
        X = DeviceArray.of(X)
        self.device = X.device
        self.device.require_float64()
        require_table_shape(tuple(X.shape))
        _require_numbers(extras)
        self._checked: dict[str, Any] = {}
        super().__init__(DeviceMatrix(X), y, sample_weight, extras)

    def _per_row(self, values: Any, name: str) -> Any:
        if not (is_foreign(values) or on_device(values)):
            return super()._per_row(values, name)
        values = DeviceArray.of(values)
        if values.device != self.device:
            raise ValueError(
                f"X is on {self.device}, but {name} is on {values.device}. Put {name} on the "
                "device of X, or on the host."
            )
        require_one_per_row(name, values.shape, self.n_rows)
        return values

    @property
    def long_block_rows(self) -> int:
        return self.block_rows

    def with_settings(self, **settings: Any) -> Self:
        """Each fit calls this, so none sees an earlier one's copy of y."""
        return self.changed(_checked={}, **settings)

    def targets(self) -> "DeviceSource":
        no_columns = DeviceMatrix(self.matrix.values[:, :0])
        return self.changed(matrix=no_columns, n_features=0, row_size=1, counters=())

    def without_targets(self) -> Self:
        return super().without_targets().changed(_checked={})

    def of_targets(self, targets: np.ndarray) -> ArraySource:
        return super().of_targets(targets).changed(_checked={})

    def with_roles(self, given: Extras) -> Source:
        _require_numbers(given)
        return super().with_roles(given).changed(_checked={})

    def find_coding(self, categorical: Any) -> None:
        if categorical is not None and not (isinstance(categorical, str) and categorical == "auto"):
            refuse_on_device("A fit with categorical", "Pass one-hot columns")

    def with_coding(self, coding: Any) -> Source:
        refuse_on_device("A model with categories")

    def _for_the_host(self, values: Any, least: float = -np.inf) -> tuple[np.ndarray, range]:
        """What the host's checks need to see, and those rows: from a device, the first bad one."""
        rows = range(self.first_row, self.first_row + self.n_rows)
        if not on_device(values):
            return np.asarray(values[:]), rows
        bad = (~np.isfinite(values) | (values < least)).reshape(self.n_rows, -1).any(axis=1)
        first = int(np.where(bad.any(), bad.argmax(), self.n_rows))
        return fetched(values[first : first + 1]), rows[first : first + 1]

    def _checked_y(self) -> Any:
        y = self.y if on_device(self.y) else np.asarray(self.y[:])
        y = y.reshape(self.n_rows, self.n_targets)
        if y.dtype.kind == "f":
            require_finite_rows("y", *self._for_the_host(y), self._target_names)
        if self.encode is np.asarray:  # labels, which may be text, are counted where they are
            return y
        if on_device(y):
            return _as_numbers(y, "y") if self.encode is Source.encode else self.encode(y)
        encoded = self.encode(y)
        require_finite_rows("y", *self._for_the_host(encoded), self._target_names)
        return beside(self.matrix.values, encoded)

    def _checked_numbers(self, name: str, values: Any) -> Any:
        values = _as_numbers(values, name) if on_device(values) else values
        if name == "sample_weight":
            checked = checked_weights(*self._for_the_host(values, least=0.0))
        else:
            least = np.finfo(float).tiny if name == "exposure" else -np.inf
            checked = checked_extra(name, *self._for_the_host(values, least))
        if not on_device(values):
            return beside(self.matrix.values, checked)
        return np.log(values.astype(np.float64)) if name == "exposure" else values

    def read(self, index: Index) -> Block:
        """`index` may be on the device too."""
        if not self._checked:
            given = self.extras | ({} if self.weight is None else {"sample_weight": self.weight})
            with at_once():
                numbers = {extra_name(n): self._checked_numbers(n, given[n]) for n in given}
                self._checked.update(numbers, y=self._checked_y())
        start, origin = self._place(index)
        if not isinstance(index, slice):
            y = self._checked["y"]
            index = beside(y, index) if on_device(y) else fetched(index)
        extras = {name: values[index] for name, values in self._checked.items()}
        y = extras.pop("y")
        y = frozen(y, np.float64 if y.dtype == np.float32 else None)
        extras = {name: frozen(values, np.float64) for name, values in extras.items()}
        weight = extras.pop("sample_weight", UNWEIGHTED)
        return Block(self.matrix.rows(index), y, weight, start, origin, extras)


def array_source(X: Any, arrays: Extras) -> ArraySource:
    """The Source of X, on the host or a device, beside "y", "sample_weight" and any extras."""
    extras = dict(arrays)
    y, weight = extras.pop("y", None), extras.pop("sample_weight", None)
    kind = DeviceSource if is_foreign(X) or on_device(X) else ArraySource
    return kind(X, y, weight, extras)
