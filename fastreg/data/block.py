"""A block: some rows of (X, y, weight) in the one layout that kernels take."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import scipy.sparse as sp

from fastreg.kernels.layout import copy_rows
from fastreg.kernels.rows import Csr, Rows

Index = slice | np.ndarray  # a run of rows, or their numbers


def frozen(array: Any, dtype: Any = None) -> np.ndarray:
    """A read-only C-contiguous view, copied only if need be. Each other kind compiles anew."""
    view = np.asarray(array, dtype, order="C").view()
    if not view.flags.aligned:
        view = view.copy()
    # `write` goes by position, since a keyword costs a one-row call a microsecond.
    view.setflags(False)  # type: ignore[call-arg]
    return view


def readable_dtype(dtype: np.dtype[Any]) -> type:
    """float32 is read as it is; everything else becomes float64."""
    return np.float32 if dtype == np.float32 else np.float64


def make_csr(data: Any, indices: np.ndarray, indptr: np.ndarray, n_features: int) -> Csr:
    unsigned = indices.view(np.uint32) if indices.dtype == np.int32 else indices
    return Csr(
        frozen(data, readable_dtype(data.dtype)),
        frozen(unsigned, np.uint32),
        frozen(indptr, np.int64),
        (len(indptr) - 1, int(n_features)),
    )


def from_scipy(matrix: Any) -> Csr:
    return make_csr(matrix.data, matrix.indices, matrix.indptr, matrix.shape[1])


def to_scipy(X: Rows) -> Any:
    """The rows as something that NumPy and SciPy can multiply and index."""
    return sp.csr_array((X.data, X.indices, X.indptr), X.shape) if isinstance(X, Csr) else X


def select_rows(X: Rows, index: Index) -> Rows:
    if not isinstance(X, Csr):
        return frozen(X[index])
    if not isinstance(index, slice):
        starts, stops = X.indptr[:-1][index], X.indptr[1:][index]
        indptr = np.append(0, np.cumsum(stops - starts))
        data, indices = (np.empty(indptr[-1], part.dtype) for part in X[:2])
        copy_rows(X, starts, stops, data, indices)
        return make_csr(data, indices, indptr, X.shape[1])
    start, stop, _ = index.indices(X.shape[0])
    entries = slice(X.indptr[start], X.indptr[stop])
    indptr = X.indptr[start : stop + 1] - entries.start
    return make_csr(X.data[entries], X.indices[entries], indptr, X.shape[1])


def pick(numbers: range | np.ndarray, positions: np.ndarray) -> np.ndarray:
    """`numbers[positions]`, without spelling out a range."""
    if isinstance(numbers, range):
        return numbers.start + numbers.step * positions
    return numbers[positions]


UNWEIGHTED = frozen(np.empty(0))


class Block(NamedTuple):
    """All arrays are read-only. y and weight are finite; X is checked by whoever reads it."""

    X: Rows
    y: np.ndarray  # (n, k) float64; k is 0 where the source has no targets
    weight: np.ndarray  # (n,) float64, or empty when every weight is 1
    start: int  # the first row's position in its source
    origin: range | np.ndarray  # each row's number in the user's data, for messages

    @property
    def n_rows(self) -> int:
        return self.X.shape[0]

    @property
    def total_weight(self) -> float:
        return float(self.weight.sum()) if len(self.weight) else float(self.n_rows)

    def full_weight(self) -> np.ndarray:
        return self.weight if len(self.weight) else frozen(np.ones(self.n_rows))

    def select(self, index: Index) -> "Block":
        """Some rows of this block. A slice is a view; an array holds row numbers."""
        if isinstance(index, slice):
            start, origin = self.start + (index.start or 0), self.origin[index]
        else:
            start, origin = self.start, pick(self.origin, index)
        weight = frozen(self.weight[index]) if len(self.weight) else UNWEIGHTED
        return Block(select_rows(self.X, index), frozen(self.y[index]), weight, start, origin)

    def require_finite(self) -> None:
        """Raise if X holds NaN or infinity. Call it when a kernel's result is not finite."""
        values = self.X.data if isinstance(self.X, Csr) else self.X.ravel()
        finite = np.isfinite(values)
        if finite.all():
            return
        first = int(finite.argmin())
        if isinstance(self.X, Csr):
            row, column = int(self.X.indptr.searchsorted(first, "right")) - 1, self.X.indices[first]
        else:
            row, column = divmod(first, self.X.shape[1])
        refuse_value("X", values[first], self.origin[row], column)


def refuse_value(name: str, value: float, row: int, column: int | None = None) -> NoReturn:
    place = f"row {row}" if column is None else f"row {row}, column {column}"
    raise ValueError(
        f"{name} contains {'NaN' if np.isnan(value) else 'infinity'} at {place} (counting from 0). "
        "Drop that row or fill in the value."
    )


def concatenate(blocks: Sequence[Block]) -> Block:
    """One block that owns a copy of these rows. It is sparse if any of them is."""
    parts = [block.X for block in blocks]
    X: Rows
    if any(isinstance(part, Csr) for part in parts):
        stored = [p if isinstance(p, Csr) else from_scipy(sp.csr_array(p)) for p in parts]
        X = make_csr(
            np.concatenate([part.data for part in stored]),
            np.concatenate([part.indices for part in stored]),
            np.concatenate([[0], *(np.diff(part.indptr) for part in stored)]).cumsum(),
            stored[0].shape[1],
        )
    else:
        X = frozen(np.concatenate(parts))  # type: ignore[arg-type]
    weight = UNWEIGHTED
    if any(len(block.weight) for block in blocks):
        weight = frozen(np.concatenate([block.full_weight() for block in blocks]))
    origins = [block.origin for block in blocks]
    origin = origins[0] if len(blocks) == 1 else np.concatenate(origins)
    return Block(X, frozen(np.concatenate([b.y for b in blocks])), weight, blocks[0].start, origin)
