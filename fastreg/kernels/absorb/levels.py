"""Rows beside their levels, which are numbered through all factors in turn."""

import numpy as np
from numba import uint64

from fastreg.kernels.jit import inline, kernel, strict_kernel
from fastreg.kernels.vector.simd import LANES, load, prefetch, splat, store

AHEAD = 64  # rows; their levels come in any order, so the processor cannot guess them


@kernel
def number_levels(
    cells: np.ndarray, first: int, levels: np.ndarray, factor: int, out: np.ndarray
) -> None:
    """`out[:, factor] = levels[cells - first]`."""
    for i in range(len(cells)):
        out[i, uint64(factor)] = levels[uint64(cells[i] - first)]


@inline
def _look_ahead(levels: np.ndarray, i: int, table: np.ndarray) -> None:
    for a in range(levels.shape[1]):
        prefetch(table, np.int64(levels[min(i + AHEAD, len(levels) - 1), a]) * table.shape[1])


@kernel
def add_rows(
    X: np.ndarray,
    y: np.ndarray,
    levels: np.ndarray,
    weight: np.ndarray,
    shift: np.ndarray,
    packed: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add each row's `weight * [X - shift, y - shift, 1]`, and `weight > 0`, to its levels' `sums`.

    `packed` is zeroed scratch as wide as `sums`, which holds rows while their levels are fetched.
    """
    p, k, width = X.shape[1], y.shape[1], sums.shape[1]
    for i in range(len(levels) + AHEAD):
        slot = uint64(i) % uint64(AHEAD)
        if i >= AHEAD:
            for j in range(0, width, LANES):
                row = load(packed, np.int64(slot) * width + j)
                for a in range(levels.shape[1]):
                    cell = np.int64(levels[uint64(i - AHEAD), a]) * width + j
                    store(sums, cell, load(sums, cell) + row)
        if i < len(levels):
            _look_ahead(levels, i, sums)
            w = weight[i] if len(weight) else 1.0
            for j in range(p):
                packed[slot, j] = w * (X[i, j] - shift[j])
            for t in range(k):
                packed[slot, uint64(p + t)] = w * (y[i, t] - shift[uint64(p + t)])
            packed[slot, uint64(p + k)], packed[slot, uint64(p + k + 1)] = w, w > 0


@strict_kernel
def subtract_effects(
    X: np.ndarray,
    y: np.ndarray,
    levels: np.ndarray,
    shift: np.ndarray,
    effects: np.ndarray,
    total: np.ndarray,
    out_X: np.ndarray,
    out_y: np.ndarray,
) -> None:
    """Write `[X y] - shift - effects[levels].sum(axis=1)`. `total` is scratch as `packed` is."""
    p, width = X.shape[1], effects.shape[1]
    for start in range(0, len(levels), AHEAD):
        rows = range(start, min(start + AHEAD, len(levels)))
        for i in rows:
            _look_ahead(levels, i, effects)
            for j in range(0, width, LANES):
                row = splat(0.0)
                for a in range(levels.shape[1]):
                    row = row + load(effects, np.int64(levels[uint64(i), a]) * width + j)
                store(total, (i - start) * width + j, row)
        for i in rows:
            row_number, slot = uint64(i), uint64(i - start)
            for j in range(p):
                out_X[row_number, j] = (X[row_number, j] - shift[j]) - total[slot, j]
            for t in range(y.shape[1]):
                column = uint64(p + t)
                out_y[row_number, t] = (y[row_number, t] - shift[column]) - total[slot, column]


@strict_kernel  # so that a row's margin does not depend on its place in the block
def find_margins(
    X: np.ndarray,
    levels: np.ndarray,
    shift: np.ndarray,
    coef: np.ndarray,
    effects: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write `(X - shift) @ coef + effects[levels].sum(axis=1)`."""
    for i in range(len(levels)):
        prefetch(effects, np.int64(levels[uint64(min(i + AHEAD, len(levels) - 1)), 0]))
        of_features = of_levels = 0.0
        for j in range(len(coef)):
            of_features += (X[i, j] - shift[j]) * coef[j]
        for a in range(levels.shape[1]):
            of_levels += effects[levels[i, a]]
        out[i] = of_features + of_levels
