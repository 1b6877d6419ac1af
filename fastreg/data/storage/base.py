"""Storage: the operations that solvers may ask of a block's X. The names follow tabmat's."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.device import DeviceArray, refuse_on_device
from fastreg.data.storage.grouping import Grouping
from fastreg.data.storage.spline import Spline
from fastreg.kernels.column_stats import residual_gradient
from fastreg.kernels.rows import Rows, margins
from fastreg.kernels.vector.simd import padded

Index = slice | np.ndarray  # a run of rows, or their numbers


class Codes(NamedTuple):
    """An (n, p) matrix. Every column is either numeric, or a level of one category."""

    dense: Any  # the numeric columns: C-ordered rows, or a ColumnMajor
    cells: np.ndarray  # (groups, n) uint16, or uint32 if that is too narrow
    grouping: Grouping
    numeric: np.ndarray  # (d,) intp, rising: the columns that `dense` fills

    @property
    def shape(self) -> tuple[int, int]:
        return self.cells.shape[1], self.grouping.width

    @property
    def numbers(self) -> np.ndarray:
        """`dense` as C-ordered rows."""
        return self.dense if isinstance(self.dense, np.ndarray) else self.dense.rows(slice(None))

    def features_of(self, category: int) -> np.ndarray:
        """For each row, the column that holds this category's 1, or p if none does."""
        return self.grouping.features_of(category, self.cells)

    def __reduce__(self) -> tuple[Any, ...]:
        return Codes, (self.numbers, *self[1:])  # addresses mean nothing in a copy


class Run(NamedTuple):
    """A spline or a number, for each level of some categories. Its arrays have a value a row."""

    level: np.ndarray | None  # uint32: the row of `features`. None stands for zeros
    x: np.ndarray | None  # the spline's argument
    scale: np.ndarray | None  # which multiplies the spline, or is the one value if there is none
    spline: Spline | None
    features: np.ndarray  # (levels, the spline's size or 1) intp: columns of X, or p for none

    def levels(self) -> np.ndarray:
        values = self.scale if self.x is None else self.x
        return np.zeros_like(values, np.uint32) if self.level is None else self.level


class Curves(NamedTuple):
    """An (n, p) matrix. The runs fill the columns that the codes leave empty."""

    codes: Codes
    runs: tuple[Run, ...]

    @property
    def shape(self) -> tuple[int, int]:
        return self.codes.shape


Stored = Rows | Codes | Curves  # any X of a block


def codes_in(X: Stored) -> Codes | None:
    """The numbers and categories of an X that has categories or curves."""
    if isinstance(X, Curves):
        return X.codes
    return X if isinstance(X, Codes) else None


def with_codes(X: Stored, codes: Codes) -> Codes | Curves:
    """X with other `codes_in` it."""
    return X._replace(codes=codes) if isinstance(X, Curves) else codes


def frozen(array: Any, dtype: Any = None) -> np.ndarray:
    """A read-only C-contiguous view, copied only if need be. Each other kind compiles anew."""
    if type(array) is DeviceArray:  # in any order
        return array.astype(dtype or array.dtype, copy=False)[...]
    view = np.asarray(array, dtype, order="C").view()
    if not view.flags.aligned:
        view = view.copy()
    # `write` goes by position, since a keyword costs a one-row call a microsecond.
    view.setflags(False)  # type: ignore[call-arg]
    return view


def readable_dtype(dtype: np.dtype[Any]) -> type:
    """float32 is read as it is; everything else becomes float64."""
    return np.float32 if dtype == np.float32 else np.float64


class Coefficients:
    """k linear functions of a row: `coef` (k, p) and `intercept` (k,), which is 0 by default.

    `reused` says that they will meet many blocks, so that a second layout pays for itself.
    """

    def __init__(self, coef: np.ndarray, intercept: Any = None, reused: bool = False) -> None:
        self.coef, self.reused = frozen(coef, np.float64), reused
        self.intercept = frozen(np.zeros(len(coef)) if intercept is None else intercept, np.float64)

    @cached_property
    def by_feature(self) -> np.ndarray:
        """`coef.T`, padded to whole vectors."""
        k, p = self.coef.shape
        columns = np.zeros((p, padded(k)))
        columns[:, :k] = self.coef.T
        return columns


class Storage(ABC):
    """X is (n, p). Results are float64, and hold NaN if X does. An empty `weight` means ones."""

    is_sparse = False  # whether a row costs far less than p
    is_plain = False  # whether it runs on array code alone, so that no kernel should be called
    has_row_kernels = False  # whether kernels/rows.py takes X, and so the fused kernels do

    def __init__(self, X: Any) -> None:
        self.X = X

    @property
    @abstractmethod
    def values(self) -> np.ndarray:
        """The stored values, as a vector."""

    def is_finite(self) -> bool:
        return bool(np.isfinite(self.values).all())

    @property
    def row_size(self) -> float:
        """The values stored in an average row, and at least 1."""
        return max(1.0, len(self.values) / max(1, self.X.shape[0]))

    @abstractmethod
    def locate(self, position: int) -> tuple[int, int]:
        """The row and column of `values[position]`."""

    def matvec(self, model: Coefficients, out: np.ndarray | None = None) -> np.ndarray:
        """`coef @ X.T + intercept` as (k, n). A given `out` is C-ordered, and may be wider."""
        n, coef = self.X.shape[0], model.coef
        out = np.empty((len(coef), n)) if out is None else out
        for t in range(len(coef)):
            margins(self.X, coef[t : t + 1], model.intercept[t : t + 1], out[t, :n, None])
        return out

    @abstractmethod
    def transpose_matvec(self, vectors: np.ndarray) -> np.ndarray:
        """`vectors[:, :n] @ X` as (k, p)."""

    def residual_gradient(
        self, y: np.ndarray, weight: np.ndarray, coef: np.ndarray, offset: np.ndarray
    ) -> np.ndarray:
        """`(weight * r) @ [X 1 r]` for each `r = X @ coef[t] + offset[t] - y[:, t]`, as rows.

        A y with no columns stands for zeros.
        """
        out = np.zeros((len(coef), self.X.shape[1] + 2))
        residual_gradient(self.X, y, weight, coef, offset, out)
        return out

    @abstractmethod
    def sandwich(
        self, y: np.ndarray, weight: np.ndarray, shift: np.ndarray, onto: np.ndarray | None = None
    ) -> np.ndarray:
        """The lower triangle of `A' W A`, where `A = [X y 1] - [shift 0]`. It may be padded.

        With d directions `onto` as rows, and `Z = A @ onto.T`: `Z' W [A Z]`, unpadded.
        """

    @abstractmethod
    def deviations(self, shift: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
        """Weighted column sums of `X - shift` and its square, and which columns have no gaps.

        A column may be reported to have gaps wherever all of `shift` is zero.
        """

    @abstractmethod
    def rows(self, index: Index) -> Any:
        """`X[index]`, of the same type as X: a view of a run, or a copy."""

    @abstractmethod
    def columns(self, index: np.ndarray) -> Stored:
        """`X[:, index]`."""

    @abstractmethod
    def shifted(self, shift: np.ndarray) -> Stored:
        """`X - shift`, where `shift` is zero for each column that has gaps."""

    @abstractmethod
    def squared(self) -> Stored:
        """`X ** 2`."""

    def for_kernels(self) -> Rows:
        """X as the kernels over any `Rows` take it: itself, or else a sparse copy."""
        if type(self.X) is DeviceArray:
            refuse_on_device("This method, which needs compiled kernels,")
        return self.X

    @abstractmethod
    def matrix(self) -> Any:
        """X as a NumPy array or a SciPy sparse array, for work that no kernel does."""

    def toarray(self) -> np.ndarray:
        return self.matrix().toarray() if self.is_sparse else self.matrix()

    @staticmethod
    @abstractmethod
    def stack(parts: Sequence[Any]) -> Stored:
        """A copy of several X of this storage, end to end."""


def padded_directions(onto: np.ndarray, width: int) -> np.ndarray:
    """`onto.T` as the Gram kernels take it, with `width` columns."""
    filled = np.zeros((padded(onto.shape[1]), width))
    filled[: onto.shape[1], : len(onto)] = onto.T
    return filled


def unpadded_projection(out: np.ndarray, onto: np.ndarray) -> np.ndarray:
    d, q = onto.shape
    return np.hstack([out[:d, :q], out[:d, padded(q) : padded(q) + d]])
