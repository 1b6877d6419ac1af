"""The centred moments of one small problem among thousands, a row at a time, in double-double.

A table is (q + 2, 2, width) for the q columns of [x y], where the middle axis holds the high and
the low part, and width is q + 1 padded to whole vectors. Its first q rows are the lower triangle
of the centred cross-products, row q is the mean, and the last row starts with the weight and the
number of rows. Rows join by West's (1979) update, and tables merge by Chan's; none ever leaves.
"""

import numpy as np
from numba import uint64

from fastreg.kernels.jit import strict_inline, strict_kernel
from fastreg.kernels.rows import Rows, row_entries
from fastreg.kernels.twofold import Twofold, add, divide, multiply
from fastreg.kernels.vector.simd import LANES, padded, prefetch, splat
from fastreg.kernels.vector.twofold import (
    accumulate,
    add_pairs,
    load_pair,
    multiply_pairs,
    splat_pair,
    store_pair,
)

BATCH = 8  # rows whose products are summed in registers


def table_shape(q: int) -> tuple[int, int, int]:
    return q + 2, 2, padded(q + 1)


@strict_inline
def entry(table: np.ndarray, row: int, column: int) -> Twofold:
    return table[uint64(row), 0, uint64(column)], table[uint64(row), 1, uint64(column)]


@strict_inline
def put(table: np.ndarray, row: int, column: int, value: Twofold) -> None:
    table[uint64(row), 0, uint64(column)], table[uint64(row), 1, uint64(column)] = value


@strict_inline
def copy_table(table: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(table)):
        for j in range(0, table.shape[2], LANES):
            store_pair(out, row, j, load_pair(table, row, j))


@strict_inline
def _place_row(X: Rows, y: np.ndarray, i: int, step: np.ndarray, slot: int) -> None:
    p, zero = X.shape[1], splat(0.0)
    for j in range(0, p + 1, LANES):
        store_pair(step, slot, j, (zero, zero))
    for j, value in zip(*row_entries(X, i)):
        step[uint64(slot), 0, uint64(j)] = value
    step[slot, 0, p] = y[i, 0]


@strict_inline
def _move_mean(table: np.ndarray, weight: Twofold, step: np.ndarray, slot: int) -> None:
    """Take in `weight` at the point `step[slot]`, which becomes its distance from the old mean.

    The cross-products then lack `outer(step[slot], step[slot + BATCH])`. NaN spreads to the mean.
    """
    q = len(table) - 2
    own = entry(table, q + 1, 0)
    total = add(own, weight)
    share = divide(weight, total) if weight[0] > 0 else (0.0, 0.0)
    put(table, q + 1, 0, total)
    shares, harmonic = splat_pair(share), splat_pair(multiply(own, share))
    for j in range(0, q, LANES):
        mean = load_pair(table, q, j)
        gap = add_pairs(load_pair(step, slot, j), (splat(0.0) - mean[0], splat(0.0) - mean[1]))
        store_pair(table, q, j, add_pairs(mean, multiply_pairs(shares, gap)))
        store_pair(step, slot, j, gap)
        store_pair(step, slot + BATCH, j, multiply_pairs(harmonic, gap))


@strict_inline
def _add_products(table: np.ndarray, step: np.ndarray, n_slots: int) -> None:
    for i in range(len(table) - 2):
        for j in range(0, i + 1, LANES):
            sums = load_pair(table, i, j)
            for slot in range(n_slots):
                factor = splat_pair(entry(step, slot + BATCH, i))
                sums = accumulate(sums, multiply_pairs(factor, load_pair(step, slot, j)))
            store_pair(table, i, j, sums)


@strict_inline
def _count_row(weight: np.ndarray, i: int, table: np.ndarray, step: np.ndarray, slot: int) -> None:
    w = weight[i] if len(weight) else 1.0
    table[len(table) - 1, 0, 1] += w > 0
    _move_mean(table, (w, 0.0), step, slot)


@strict_kernel
def add_row(
    X: Rows, y: np.ndarray, weight: np.ndarray, i: int, table: np.ndarray, step: np.ndarray
) -> None:
    """Add row i to a table. `step` is scratch of (2 * BATCH, 2, width)."""
    _place_row(X, y, i, step, 0)
    _count_row(weight, i, table, step, 0)
    _add_products(table, step, 1)


@strict_kernel
def add_rows(
    X: Rows, y: np.ndarray, weight: np.ndarray, table: np.ndarray, step: np.ndarray
) -> None:
    for i in range(X.shape[0]):
        add_row(X, y, weight, i, table, step)


@strict_kernel
def merge_tables(table: np.ndarray, other: np.ndarray, step: np.ndarray) -> None:
    """`table += other`."""
    q = len(table) - 2
    if other[q + 1, 0, 0] > 0:
        table[q + 1, 0, 1] += other[q + 1, 0, 1]
        for j in range(0, q, LANES):
            store_pair(step, 0, j, load_pair(other, q, j))
        _move_mean(table, entry(other, q + 1, 0), step, 0)
        _add_products(table, step, 1)
        for i in range(q):
            for j in range(0, i + 1, LANES):
                both = accumulate(load_pair(table, i, j), load_pair(other, i, j))
                store_pair(table, i, j, both)


@strict_inline
def unpack(packed: np.ndarray, table: np.ndarray) -> None:
    """A packed table is (cells, 2): the triangle by rows, the mean, the weight and the count."""
    q, cell = len(table) - 2, 0
    for i in range(q + 2):
        for j in range(min(i + 1, q) if i <= q else 2):
            put(table, i, j, (packed[cell, 0], packed[cell, 1]))
            cell += 1


@strict_inline
def pack(table: np.ndarray, packed: np.ndarray) -> None:
    q, cell = len(table) - 2, 0
    for i in range(q + 2):
        for j in range(min(i + 1, q) if i <= q else 2):
            packed[cell, 0], packed[cell, 1] = entry(table, i, j)
            cell += 1


@strict_kernel
def sort_by_group(codes: np.ndarray, ends: np.ndarray, order: np.ndarray) -> None:
    """A stable counting sort. `ends` comes as each group's first place, and leaves as its last."""
    for i in range(len(codes)):
        order[ends[codes[i]]] = i
        ends[codes[i]] += 1


@strict_kernel
def add_groups(
    X: Rows,
    values: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    groups: np.ndarray,
    packed: np.ndarray,
    table: np.ndarray,
    step: np.ndarray,
) -> bool:
    """Add the rows `order[bounds[g]:bounds[g + 1]]` to `packed[groups[g]]`, for each g.

    `values` are those of a dense X, or else empty. Returns whether the means are finite.
    """
    p, poison = X.shape[1], 0.0
    for g in range(len(groups)):
        unpack(packed[groups[g]], table)
        for first in range(bounds[g], bounds[g + 1], BATCH):
            n_slots = min(BATCH, bounds[g + 1] - first)
            for slot in range(n_slots):
                _place_row(X, y, order[first + slot], step, slot)
            for slot in range(n_slots):
                later = order[min(first + slot + BATCH, len(order) - 1)]  # its rows are scattered
                prefetch(y, later)
                prefetch(weight, later)
                if len(values):
                    prefetch(values, later * p)
                    prefetch(values, later * p + p // 2)
                    prefetch(values, later * p + p - 1)
                _count_row(weight, order[first + slot], table, step, slot)
            _add_products(table, step, n_slots)
        pack(table, packed[groups[g]])
        for j in range(p + 1):
            poison += 0.0 * table[p + 1, 0, j] + 0.0 * table[j, 0, j]
    return poison == 0.0


@strict_kernel
def merge_groups(
    more: np.ndarray,
    groups: np.ndarray,
    packed: np.ndarray,
    table: np.ndarray,
    other: np.ndarray,
    step: np.ndarray,
) -> None:
    """`packed[groups] += more`. The other arrays are scratch."""
    for g in range(len(groups)):
        unpack(packed[groups[g]], table)
        unpack(more[g], other)
        merge_tables(table, other, step)
        pack(table, packed[groups[g]])
