"""The two storages of a block of rows, and the row operations that hide which one it is.

A kernel that reaches X only through `row_dot`, `row_axpy` and `row_entries` serves both.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types, uint64
from numba.extending import overload

from fastreg.kernels.jit import REORDER, inline, kernel
from fastreg.kernels.vector.simd import LANES, load, multiply_add, prefetch, splat, total


class Csr(NamedTuple):
    """Compressed sparse rows. A row holds a column at most once, in any order."""

    data: np.ndarray  # float32 or float64
    indices: np.ndarray  # uint32, which spares each access a test for a negative index
    indptr: np.ndarray  # int64, from 0
    shape: tuple[int, int]


Rows = np.ndarray | Csr  # dense rows are C-contiguous float32 or float64; all arrays are read-only

INLINED = {"fastmath": REORDER, "forceinline": True, "error_model": "numpy"}

_RUN = 8  # sparse entries between two prefetches: a cache line of values
_AHEAD = 512  # entries


@inline
def _fetch_ahead(X: Csr, k: int) -> None:
    """Scattered reads of a vector keep the processor from fetching the entries in time itself."""
    prefetch(X.data, k + uint64(_AHEAD))
    prefetch(X.indices, k + uint64(_AHEAD))


def row_dot(X: Any, i: int, vector: np.ndarray) -> float:
    """`X[i] @ vector`, inside a kernel."""
    raise NotImplementedError("row_dot runs only inside compiled code")


def row_axpy(X: Any, i: int, factor: float, vector: np.ndarray) -> None:
    """`vector += factor * X[i]`, inside a kernel."""
    raise NotImplementedError("row_axpy runs only inside compiled code")


def row_entries(X: Any, i: int) -> Any:
    """`(columns, values)` of the entries that row i stores, inside a kernel. Zip them."""
    raise NotImplementedError("row_entries runs only inside compiled code")


@overload(row_dot, jit_options=INLINED, strict=False)
def _row_dot(X: Any, i: Any, vector: Any) -> Any:
    def dense(X: Any, i: int, vector: np.ndarray) -> float:
        p = X.shape[1]
        even = odd = splat(0.0)
        j = 0
        while j + 2 * LANES <= p:
            even = multiply_add(load(X, i * p + j), load(vector, j), even)
            odd = multiply_add(load(X, i * p + j + LANES), load(vector, j + LANES), odd)
            j += 2 * LANES
        if j + LANES <= p:
            even = multiply_add(load(X, i * p + j), load(vector, j), even)
            j += LANES
        result = total(even + odd)
        for last in range(LANES - 1):
            if j + last < p:
                result += X[uint64(i), uint64(j + last)] * vector[uint64(j + last)]
        return result

    def sparse(X: Any, i: int, vector: np.ndarray) -> float:
        result, first, last = 0.0, uint64(X.indptr[i]), uint64(X.indptr[i + 1])
        _fetch_ahead(X, first)
        while first + uint64(_RUN) <= last:
            part = 0.0
            for e in range(uint64(_RUN)):
                part += X.data[first + e] * vector[X.indices[first + e]]
            result, first = result + part, first + uint64(_RUN)
            _fetch_ahead(X, first)
        while first < last:
            result += X.data[first] * vector[X.indices[first]]
            first += uint64(1)
        return result

    return dense if isinstance(X, types.Array) else sparse


@overload(row_axpy, jit_options=INLINED, strict=False)
def _row_axpy(X: Any, i: Any, factor: Any, vector: Any) -> Any:
    def dense(X: Any, i: int, factor: float, vector: np.ndarray) -> None:
        for j in range(X.shape[1]):
            vector[j] += factor * X[i, j]

    def sparse(X: Any, i: int, factor: float, vector: np.ndarray) -> None:
        first, last = uint64(X.indptr[i]), uint64(X.indptr[i + 1])
        _fetch_ahead(X, first)
        while first + uint64(_RUN) <= last:
            for e in range(uint64(_RUN)):
                vector[X.indices[first + e]] += factor * X.data[first + e]
            first += uint64(_RUN)
            _fetch_ahead(X, first)
        while first < last:
            vector[X.indices[first]] += factor * X.data[first]
            first += uint64(1)

    return dense if isinstance(X, types.Array) else sparse


@overload(row_entries, jit_options=INLINED, strict=False)
def _row_entries(X: Any, i: Any) -> Any:
    def dense(X: Any, i: int) -> Any:
        return range(X.shape[1]), X[i]

    def sparse(X: Any, i: int) -> Any:
        first, last = X.indptr[i], X.indptr[i + 1]
        return X.indices[first:last], X.data[first:last]

    return dense if isinstance(X, types.Array) else sparse


@kernel
def margins(X: Rows, coef: np.ndarray, intercept: np.ndarray, out: np.ndarray) -> bool:
    """`out[:] = X @ coef.T + intercept`. Returns whether all of it is finite.

    X is (n, p), coef (k, p), intercept (k,) and out (n, k), all C-contiguous.
    """
    poison = 0.0
    for target in range(len(coef)):
        weights = coef[target]
        for i in range(X.shape[0]):
            out[i, target] = margin = row_dot(X, i, weights) + intercept[target]
            poison += margin * 0.0
    return poison == 0.0
