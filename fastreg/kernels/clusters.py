"""The sums of dense rows' scores within each cluster."""

import numpy as np
from numba import uint64

from fastreg.kernels.jit import kernel
from fastreg.kernels.vector.masked import load_first
from fastreg.kernels.vector.simd import LANES, load, multiply_add, prefetch, splat, store

_PATCH = 256  # rows, which stay in cache while each vector of their columns takes its turn
_AHEAD = 32


@kernel
def add_scores(
    codes: np.ndarray, weight: np.ndarray, score: np.ndarray, X: np.ndarray, sums: np.ndarray
) -> None:
    """Add each row's `[score * X, score, weight]` to the row of `sums` that its code names."""
    (n, p), width = X.shape, sums.shape[1]
    for top in range(0, n, _PATCH):
        rows = range(top, min(top + _PATCH, n))
        for j in range(0, p, LANES):
            for i in rows:
                prefetch(sums, codes[uint64(min(i + _AHEAD, n - 1))] * width + j)
                cell, row = (
                    codes[uint64(i)] * width + j,
                    load_first(X, i * p + j, min(p - j, LANES)),
                )
                store(sums, cell, multiply_add(splat(score[uint64(i)]), row, load(sums, cell)))
        for i in rows:
            sums[uint64(codes[uint64(i)]), uint64(p)] += score[uint64(i)]
            sums[uint64(codes[uint64(i)]), uint64(p + 1)] += weight[uint64(i)]
