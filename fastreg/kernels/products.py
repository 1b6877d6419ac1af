"""Rows times several vectors at once."""

import numpy as np
from numba import uint64

from fastreg.kernels.jit import allocating_kernel, kernel
from fastreg.kernels.rows import Csr
from fastreg.kernels.vector.simd import LANES, LINE, load, multiply_add, prefetch, splat, store
from fastreg.kernels.vector.tiles import STRIPS, add_tile

_DEPTH = 2048  # lines of a tile's strips that stay in the second-level cache
_FETCHED = 32  # values of each row that are prefetched at a time


@kernel
def dense_times(X: np.ndarray, strips: np.ndarray, out: np.ndarray) -> None:
    """`out += X @ matrix`, for a multiple of `LANES` rows and a matrix `in_strips`.

    BLAS would first copy X, which for few vectors takes longer than the products.
    """
    (n, p), width = X.shape, out.shape[1]
    for first in range(0, p, _DEPTH):
        last = min(first + _DEPTH, p)
        for left in range(0, len(strips), STRIPS):
            step = _DEPTH if left else _FETCHED  # only the first trip over X waits for memory
            for top in range(0, n, LANES):
                for start in range(first, last, step):
                    for ahead in range(0, 0 if left else step, LINE // X.itemsize):
                        for row in range(top + LANES, top + 2 * LANES):
                            prefetch(X, row * p + start + ahead)
                    add_tile(
                        len(strips) - left,
                        min(step, last - start),
                        (X, top * p + start, p, 1),
                        (strips, (left * p + start) * LANES, p * LANES, LANES),
                        (out, top * width + left * LANES, LANES, width),
                    )


@allocating_kernel
def sparse_times(X: Csr, columns: np.ndarray, out: np.ndarray) -> None:
    """`out[:, :n] = (X @ columns).T`, for as many rows as `out` has.

    `columns` is (p, a multiple of `LANES`), so that one entry of X meets whole vectors.
    """
    width, lanes = columns.shape[1], np.empty(LANES)
    for i in range(X.shape[0]):
        for first in range(0, width, LANES):
            sums = splat(0.0)
            for e in range(uint64(X.indptr[i]), uint64(X.indptr[i + 1])):
                row = load(columns, np.int64(X.indices[e]) * width + first)
                sums = multiply_add(splat(np.float64(X.data[e])), row, sums)
            store(lanes, 0, sums)
            for lane in range(min(LANES, len(out) - first)):
                out[first + lane, i] = lanes[lane]


@allocating_kernel
def sparse_transposed_times(X: Csr, rows: np.ndarray, out: np.ndarray) -> None:
    """`out += (rows[:, :n] @ X).T`, where `out` is (p, a multiple of `LANES`)."""
    width, lanes = out.shape[1], np.zeros(LANES)
    for i in range(X.shape[0]):
        for first in range(0, width, LANES):
            for lane in range(min(LANES, len(rows) - first)):
                lanes[lane] = rows[first + lane, i]
            factors = load(lanes, 0)
            for e in range(uint64(X.indptr[i]), uint64(X.indptr[i + 1])):
                cell = np.int64(X.indices[e]) * width + first
                value = splat(np.float64(X.data[e]))
                store(out, cell, multiply_add(value, factors, load(out, cell)))
