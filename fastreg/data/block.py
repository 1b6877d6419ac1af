"""A block: some rows of (X, y, weight) in a layout that kernels take, and their extras."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastreg.data.device import beside, on_device
from fastreg.data.storage import Storage, Stored, stack_rows, storage_of
from fastreg.data.storage.base import Index, codes_in, frozen
from fastreg.data.storage.plain import Uncompiled, plain

UNWEIGHTED = frozen(np.empty(0))


def all_finite(values: np.ndarray) -> bool:
    """On a few values, counting takes a third of the time of `all`."""
    return bool(np.count_nonzero(np.isfinite(values)) == values.size)


def pick(numbers: range | np.ndarray, positions: np.ndarray) -> np.ndarray:
    """`numbers[positions]`, without spelling out a range."""
    if isinstance(numbers, range):
        return numbers.start + numbers.step * positions
    return beside(positions, numbers)[positions]


class Block(NamedTuple):
    """Some rows of a Source. All arrays are read-only.

    Parameters
    ----------
    X : array, CSR rows or codes
        It is not scanned: whoever reads it checks that the result is finite.
    y, weight : float64 arrays of shape (n, k) and (n,)
        Both are finite. k is 0 without targets, and `weight` is empty when every weight is 1.
    start : int
        The first row's position in its source.
    origin, names
        Each row's number in the user's data, and the names of the user's columns, for messages.
    extras : mapping
        Further arrays with a value for each row, such as "offset".

    Attributes
    ----------
    n_rows : int
        The rows of this block.
    storage : Storage
        X, with its products. `storage.matrix()` gives an array or a sparse matrix.

    Examples
    --------
    >>> from fastreg.solvers import Block, as_source
    >>> block = next(as_source([[1.0], [2.0]], [3, 4]).blocks())
    >>> isinstance(block, Block), block.y.shape
    (True, (2, 1))
    """

    X: Stored
    y: np.ndarray
    weight: np.ndarray
    start: int
    origin: range | np.ndarray
    extras: Mapping[str, np.ndarray] = {}
    names: np.ndarray | None = None

    @property
    def storage(self) -> Storage:
        return storage_of(self.X)

    @property
    def n_rows(self) -> int:
        return self.X.shape[0]

    @property
    def total_weight(self) -> Any:
        """A float, unless the weights are on a device: then it stays there."""
        if on_device(self.weight):
            return self.weight.sum()
        return float(self.weight.sum()) if len(self.weight) else float(self.n_rows)

    @property
    def n_weighted(self) -> Any:
        """How many rows have weight. Like `total_weight`, it stays on a device."""
        return np.count_nonzero(self.weight) if len(self.weight) else self.n_rows

    def full_weight(self) -> np.ndarray:
        return self.weight if len(self.weight) else frozen(np.ones(self.n_rows, like=self.y))

    def select(self, index: Index) -> "Block":
        """Some rows of this block. A slice is a view; an array holds row numbers."""
        if isinstance(index, slice):
            start, origin = self.start + (index.start or 0), self.origin[index]
        else:
            start, origin = self.start, pick(self.origin, index)
        X, y = self.storage.rows(index), frozen(self.y[index])
        weight = frozen(self.weight[index]) if len(self.weight) else UNWEIGHTED
        extras = {name: frozen(values[index]) for name, values in self.extras.items()}
        return Block(X, y, weight, start, origin, extras, self.names)

    def without_features(self) -> "Block":
        X = beside(self.X, np.empty((self.n_rows, 0)))
        return self._replace(X=plain(X) if type(self.X) is Uncompiled else frozen(X))

    @property
    def column_names(self) -> np.ndarray | None:
        """`names`, unless a view has made other columns."""
        return self.names if self.names is None or len(self.names) == self.X.shape[1] else None

    def require_finite(self) -> None:
        """Raise if X holds NaN or infinity. Call it when a kernel's result is not finite."""
        values = self.storage.values
        finite = np.isfinite(values)
        if not finite.all():
            row, column = self.storage.locate(first := int(finite.argmin()))
            label = column_label(column, names := self.column_names)
            if codes_in(self.X) and names is not None:  # its number would count levels
                label = repr(names[column])
            refuse_value("X", values[first], self.origin[row], label)


def column_label(column: int, names: np.ndarray | None) -> str:
    return str(column) if names is None else f"{column} ({str(names[column])!r})"


def refuse_value(name: str, value: float, row: int, column: int | str | None = None) -> NoReturn:
    place = f"row {row}" if column is None else f"row {row}, column {column}"
    hint = " An exposure must be above 0." if name == "offset" else ""
    raise ValueError(
        f"Input {name} contains {'NaN' if np.isnan(value) else 'infinity'} at {place} "
        f"(counting from 0). Drop that row or fill in the value.{hint}"
    )


def _spelled(block: Block) -> np.ndarray:
    """Its `origin` as an array. NumPy would make an object of each number of a range."""
    own = block.origin
    return np.arange(own.start, own.stop, own.step) if isinstance(own, range) else own


def concatenate(blocks: Sequence[Block]) -> Block:
    """One block that owns a copy of these rows."""
    first, weight = blocks[0], UNWEIGHTED
    if any(len(block.weight) for block in blocks):
        weight = frozen(np.concatenate([block.full_weight() for block in blocks]))
    return first._replace(
        X=stack_rows([block.X for block in blocks]),
        y=frozen(np.concatenate([block.y for block in blocks])),
        weight=weight,
        origin=first.origin if len(blocks) == 1 else np.concatenate([*map(_spelled, blocks)]),
        extras={
            name: frozen(np.concatenate([block.extras[name] for block in blocks]))
            for name in first.extras
        },
    )
