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
    codes: np.ndarray,
    weight: np.ndarray,
    score: np.ndarray,
    X: np.ndarray,
    sums: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Add each row's `weight`, `score` and `score * X` to the `sums` of its code.

    The last is flat, with a vector to spare: a row's last vector adds zeros to the next row.
    """
    (n, p), (weights, scores, scored) = X.shape, sums
    for top in range(0, n, _PATCH):
        rows = range(top, min(top + _PATCH, n))
        for i in rows:
            weights[uint64(codes[uint64(i)])] += weight[uint64(i)]
            scores[uint64(codes[uint64(i)])] += score[uint64(i)]
        for j in range(0, p, LANES):
            for i in rows:
                prefetch(scored, codes[uint64(min(i + _AHEAD, n - 1))] * p + j)
                cell, row = codes[uint64(i)] * p + j, load_first(X, i * p + j, min(p - j, LANES))
                store(scored, cell, multiply_add(splat(score[uint64(i)]), row, load(scored, cell)))
