"""Rows of levels, and the table of the weight that each pair of levels shares.

Levels are numbered through all factors in turn. The table is compressed sparse rows: a level lists
the levels of later factors that it meets, each once, in any order.
"""

from typing import Any

import numpy as np
from numba import uint64

from fastreg.kernels.jit import inline, kernel, strict_kernel
from fastreg.kernels.vector.simd import LANES, load, multiply_add, prefetch, splat, store

AHEAD = 16  # rows; their levels come in any order, so the processor cannot guess them
_BITS_OF_ONE = 0x3FF0_0000_0000_0000


@kernel
def number_levels(cells: np.ndarray, first: int, levels: np.ndarray, out: np.ndarray) -> None:
    """`out[:] = levels[cells - first]`."""
    for i in range(len(cells)):
        out[i] = levels[uint64(cells[i] - first)]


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
    """Add each row's `weight * [X - shift, y - shift, 1]` to the `sums` of its levels.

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
            packed[slot, uint64(p + k)] = w


@kernel
def tally_rows(
    levels: np.ndarray, weight: np.ndarray, y: np.ndarray, sign: int, table: np.ndarray
) -> None:
    """Put each row with weight into the `table` of its levels. A `sign` of -1 takes it out.

    A level has a count in its own factor's column, and in the others the exclusive or of its rows'
    other levels, weights and y. `weight` and `y` hold the bits of doubles.
    """
    last = levels.shape[1]
    for i in range(len(levels)):
        _look_ahead(levels, i, table)
        w = weight[i] if len(weight) else _BITS_OF_ONE
        for a in range(last if w > 0 else 0):
            own = table[levels[i, a]]
            count = own[a] + sign
            for b in range(last):
                own[b] ^= np.int64(levels[i, b])
            own[a] = count
            own[uint64(last)] ^= w
            for t in range(y.shape[1]):
                own[uint64(last + 1 + t)] ^= y[i, t]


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


@kernel
def insert_pairs(
    levels: np.ndarray,
    weight: np.ndarray,
    ends: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
) -> None:
    """Add the pairs of these rows to the table, in place. Its arrays have room for them all.

    `ends` is zeroed scratch with an entry for each level. An empty `weight` stands for ones.
    """
    n, last = len(levels), levels.shape[1] - 1
    for i in range(n):
        for a in range(last):
            ends[levels[i, a]] += last - a
    room = n * last * (last + 1) // 2
    for level in range(len(ends) - 1, -1, -1):  # open a gap after each level's entries
        start, stop = indptr[level], indptr[level + 1]
        indptr[level + 1] = stop + room
        room -= ends[level]
        ends[level] = stop + room
        for e in range(stop - 1, start - 1, -1):
            indices[uint64(e + room)], data[uint64(e + room)] = indices[uint64(e)], data[uint64(e)]
    for i in range(n):
        w = weight[i] if len(weight) else 1.0
        for a in range(last):
            prefetch(ends, np.int64(levels[min(i + 2 * AHEAD, n - 1), a]))
            soon = ends[levels[min(i + AHEAD, n - 1), a]]
            prefetch(indices, soon)
            prefetch(data, soon)
            end = ends[levels[i, a]]
            for b in range(a + 1, last + 1):
                indices[uint64(end)], data[uint64(end)] = levels[i, uint64(b)], w
                end += 1
            ends[levels[i, a]] = end

    seen, start, end = ends, 0, 0  # sum the repeats; `seen` is where each level was last written
    for level in range(len(seen)):
        seen[level] = -1
    for level in range(len(seen)):
        first, stop = end, indptr[level + 1]
        for e in range(uint64(start), uint64(stop)):
            other, w = indices[e], data[e]
            if seen[other] >= first:
                data[uint64(seen[other])] += w
            elif w > 0:
                seen[other], indices[uint64(end)], data[uint64(end)] = end, other, w
                end += 1
        start, indptr[level + 1] = stop, end


@kernel
def join_levels(indptr: np.ndarray, indices: np.ndarray, n_first: int, root: np.ndarray) -> None:
    """Label the connected sets of the first two factors, by union-find. `root` is an arange."""
    for level in range(n_first):
        own = -1
        for e in range(indptr[level], indptr[level + 1]):
            other: Any = np.int64(indices[e])
            if other < len(root):
                while root[other] != other:
                    root[other] = root[root[other]]
                    other = root[other]
                if own >= 0:
                    root[min(own, other)] = max(own, other)
                own = max(own, other)
                root[level] = own
    for level in range(len(root) - 1, -1, -1):  # a parent always comes later
        root[level] = root[root[level]]


@kernel
def subtract_explained(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, inverse: np.ndarray, out: np.ndarray
) -> None:
    """Take from each later level's weight what the first factor, of weights `1 / inverse`, fits."""
    for level in range(len(inverse)):
        for e in range(uint64(indptr[level]), uint64(indptr[level + 1])):
            out[indices[e]] -= data[e] * (data[e] * inverse[level])


@kernel
def spread_effects(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    inverse: np.ndarray,
    start: int,
    stop: int,
    sums: np.ndarray,
    first: np.ndarray,
    rest: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to `out` what each later level collects from the effects of the levels that it meets.

    `rest` has the later factors' effects. Those of the first are the best for them and for its
    `sums`, and are written to `first`; both may be empty, for zeros. The table is read from level
    `start` to `stop`.
    """
    n_first, width, last = len(inverse), rest.shape[1], uint64(len(indices) - 1)
    for level in range(start, stop):
        entries = range(uint64(indptr[level]), uint64(indptr[level + 1]))
        for j in range(0, width, LANES):
            met, base = splat(0.0), j - n_first * width
            for e in entries:
                cell = base + np.int64(indices[e]) * width
                soon = base + np.int64(indices[min(e + uint64(4 * AHEAD), last)]) * width
                prefetch(rest, soon)
                prefetch(out, soon)
                met = multiply_add(splat(data[e]), load(rest, cell), met)
            if level >= n_first:
                cell = base + level * width
                store(out, cell, load(out, cell) + met)
                own = load(rest, cell)
            elif len(sums):
                own = (load(sums, level * width + j) - met) * splat(inverse[level])
                store(first, level * width + j, own)
            else:
                own = met * splat(-inverse[level])
            for e in entries:
                cell = base + np.int64(indices[e]) * width
                store(out, cell, multiply_add(splat(data[e]), own, load(out, cell)))
