"""Rows beside their levels, which are numbered through all factors in turn.

The kernels take a patch of rows and one vector of columns at a time, with the rows in the innermost
loop: a loop over a row's few factors or columns would cost more than its work.
"""

from typing import Any

import numpy as np
from numba import uint64

from fastreg.kernels.jit import inline, kernel, strict_kernel
from fastreg.kernels.vector.masked import load_first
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
def _cell(table: np.ndarray, levels: np.ndarray, i: int, factor: int, j: int) -> int:
    """Where column j of a row's level lies in a table. That of a later row is fetched."""
    width, soon = table.shape[1], min(i + AHEAD, len(levels) - 1)
    prefetch(table, np.int64(levels[uint64(soon), factor]) * width + j)
    return np.int64(levels[uint64(i), factor]) * width + j


@inline
def _shifted(X: np.ndarray, shift: np.ndarray, i: int, j: int) -> Any:
    """A vector of row i of `X - shift`, from column j on. X has zeros beyond its last column."""
    p = X.shape[1]
    if j >= p:
        return splat(0.0) - load(shift, j)
    return load_first(X, i * p + j, min(p - j, LANES)) - load(shift, j)


@kernel
def add_rows(
    X: np.ndarray,
    y: np.ndarray,
    levels: np.ndarray,
    weight: np.ndarray,
    shift: np.ndarray,
    patch: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add each row's `weight * [X - shift, y - shift, 1]`, and `weight > 0`, to its levels' `sums`.

    `shift` is padded with zeros to the width of `sums`. `patch` is scratch of (AHEAD, LANES).
    """
    p, q = X.shape[1], X.shape[1] + y.shape[1]
    for top in range(0, len(levels), AHEAD):
        rows = range(min(AHEAD, len(levels) - top))
        for j in range(0, sums.shape[1], LANES):
            for i in rows:
                store(patch, i * LANES, _shifted(X, shift, top + i, j))
            for column in range(max(p, j), min(q, j + LANES)):
                for i in rows:
                    patch[i, uint64(column - j)] += y[uint64(top + i), uint64(column - p)]
            for column in range(max(q, j), min(q + 2, j + LANES)):
                for i in rows:
                    patch[i, uint64(column - j)] = 1.0
            if len(weight):
                for i in rows:
                    store(patch, i * LANES, load(patch, i * LANES) * splat(weight[uint64(top + i)]))
                if j <= q + 1 < j + LANES:
                    for i in rows:
                        patch[i, uint64(q + 1 - j)] = weight[uint64(top + i)] > 0
            for factor in range(levels.shape[1]):
                for i in rows:
                    cell = _cell(sums, levels, top + i, factor, j)
                    store(sums, cell, load(sums, cell) + load(patch, i * LANES))


@strict_kernel
def subtract_effects(
    X: np.ndarray,
    y: np.ndarray,
    levels: np.ndarray,
    shift: np.ndarray,
    effects: np.ndarray,
    patch: np.ndarray,
    out_X: np.ndarray,
    out_y: np.ndarray,
) -> None:
    """Write `[X y] - shift - effects[levels].sum(axis=1)`. `shift` and `patch` are as above.

    `out_X` is flat, with a vector to spare: a row's last vector spills into the next row, which is
    written later.
    """
    p, q = X.shape[1], X.shape[1] + y.shape[1]
    for top in range(0, len(levels), AHEAD):
        rows = range(min(AHEAD, len(levels) - top))
        for j in range(effects.shape[1] - LANES, -1, -LANES):
            for i in rows:
                store(patch, i * LANES, load(effects, _cell(effects, levels, top + i, 0, j)))
            for factor in range(1, levels.shape[1]):
                for i in rows:
                    own = load(effects, _cell(effects, levels, top + i, factor, j))
                    store(patch, i * LANES, load(patch, i * LANES) + own)
            if j < p:
                for i in rows:
                    row = _shifted(X, shift, top + i, j) - load(patch, i * LANES)
                    store(out_X, (top + i) * p + j, row)
            for column in range(max(p, j), min(q, j + LANES)):
                t, lane, own_shift = uint64(column - p), uint64(column - j), shift[column]
                for i in rows:
                    out_y[uint64(top + i), t] = (y[uint64(top + i), t] - own_shift) - patch[i, lane]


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
