"""The Gram matrix of a block's augmented rows, `sqrt(weight) * [x - shift, y - shift, 1]`.

The shift lies near the column means, so centring afterwards cancels no digits. The column of ones
yields the sums and the total weight with no further work.

Dense rows are packed, a panel at a time, into strips of `LANES` columns. Each tile of the result is
one strip times up to three others, summed in registers, while the next panel is prefetched.

Given `directions`, the kernels append the rows' projections on them as further columns, and
compute only those columns' products. `fastreg.solvers.statistics.refinement` says what that is for.
"""

from typing import Any

import numpy as np
from numba import types, uint64
from numba.extending import overload

from fastreg.kernels.jit import allocating_kernel, inline, kernel, subroutine
from fastreg.kernels.layout import Piece, cell, prefetch_share
from fastreg.kernels.rows import INLINED, Csr, row_entries
from fastreg.kernels.vector.simd import LANES, load, multiply_add, splat, store
from fastreg.kernels.vector.tiles import STRIPS, add_tile
from fastreg.kernels.vector.transpose import rows_of_columns

_BAND = 192 // LANES  # strips that stay in L2 while the others pass by


def _pack_strips(X: Any, shift: np.ndarray, start: int, rows: int, panel: np.ndarray) -> int:
    """Centre the columns of X that fill whole strips, and return how many those are."""
    raise NotImplementedError("_pack_strips runs only inside compiled code")


@overload(_pack_strips, jit_options=INLINED, strict=False)
def _choose_pack_strips(X: Any, shift: Any, start: Any, rows: Any, panel: Any) -> Any:
    def by_rows(X: Any, shift: np.ndarray, start: int, rows: int, panel: np.ndarray) -> int:
        p, depth, ones = X.shape[1], panel.shape[1], len(shift)
        for i in range(rows):
            root = splat(panel[ones // LANES, i, ones % LANES])
            for s in range(p // LANES):
                centred = load(X, (start + i) * p + s * LANES) - load(shift, s * LANES)
                store(panel, (s * depth + i) * LANES, centred * root)
        return p - p % LANES

    def by_columns(X: Any, shift: np.ndarray, start: int, rows: int, panel: np.ndarray) -> int:
        strips, depth, ones = X.shape[1] // LANES * (rows >= LANES), panel.shape[1], len(shift)
        for s in range(strips):
            centre = load(shift, s * LANES)
            for next_top in range(0, rows, LANES):
                top = min(next_top, rows - LANES)  # the last square may overlap the one before
                square = rows_of_columns(X.addresses, s * LANES, X.like, start + top)
                for r in range(LANES):
                    root = splat(panel[ones // LANES, uint64(top + r), ones % LANES])
                    store(panel, (s * depth + top + r) * LANES, (square[r] - centre) * root)
        return strips * LANES

    return by_rows if isinstance(X, types.Array) else by_columns


@inline
def _pack(
    X: Any,
    y: np.ndarray,
    weight: np.ndarray,
    shift: np.ndarray,
    start: int,
    rows: int,
    panel: np.ndarray,
) -> None:
    p, ones = X.shape[1], len(shift)
    for i in range(rows):
        panel[ones // LANES, i, ones % LANES] = np.sqrt(weight[start + i]) if len(weight) else 1.0
    for j in range(_pack_strips(X, shift, start, rows, panel), ones):
        strip, lane = uint64(j // LANES), uint64(j % LANES)
        for i in range(rows):
            value = cell(X, start + i, j) if j < p else y[uint64(start + i), uint64(j - p)]
            panel[strip, i, lane] = (value - shift[j]) * panel[ones // LANES, i, ones % LANES]


@subroutine
def _project(panel: np.ndarray, rows: int, directions: np.ndarray, first: int) -> None:
    """Fill the strips from `first` on with the packed rows times `directions`."""
    depth, width = panel.shape[1], directions.shape[1]
    for s in range(width // LANES):
        for i in range(0, rows, 4):
            a = b = c = d = splat(0.0)
            for strip in range(first):
                for lane in range(LANES):
                    direction = load(directions, (strip * LANES + lane) * width + s * LANES)
                    a = multiply_add(splat(panel[strip, uint64(i), lane]), direction, a)
                    b = multiply_add(splat(panel[strip, uint64(i + 1), lane]), direction, b)
                    c = multiply_add(splat(panel[strip, uint64(i + 2), lane]), direction, c)
                    d = multiply_add(splat(panel[strip, uint64(i + 3), lane]), direction, d)
            offset = ((first + s) * depth + i) * LANES
            store(panel, offset, a)
            store(panel, offset + LANES, b)
            store(panel, offset + 2 * LANES, c)
            store(panel, offset + 3 * LANES, d)


@subroutine
def _add_by_cell(
    panel: np.ndarray, rows: int, ones: int, cells: np.ndarray, first: int, out: np.ndarray
) -> None:
    """Add each packed row to `out[cell]`. Three strips of it stay in registers for all groups."""
    strips, depth = panel.shape[:2]
    roots = panel[ones // LANES, :, ones % LANES]
    for s in range(0, strips, 3):
        second, third = min(s + 1, strips - 1), min(s + 2, strips - 1)
        for i in range(rows):
            root = splat(roots[i])
            a = root * load(panel, (s * depth + i) * LANES)
            b = root * load(panel, (second * depth + i) * LANES)
            c = root * load(panel, (third * depth + i) * LANES)
            for group in range(len(cells)):
                at = (np.int64(cells[group, uint64(first + i)]) * strips + s) * LANES
                store(out, at, load(out, at) + a)
                if s + 1 < strips:
                    store(out, at + LANES, load(out, at + LANES) + b)
                if s + 2 < strips:
                    store(out, at + 2 * LANES, load(out, at + 2 * LANES) + c)


@kernel
def dense_gram(
    X: np.ndarray | Piece,
    y: np.ndarray,
    weight: np.ndarray,
    shift: np.ndarray,
    directions: np.ndarray | None,
    by_cell: tuple[np.ndarray, int, np.ndarray] | None,
    panel: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the last `len(out)` rows of the Gram matrix's lower triangle to `out`.

    Widths are padded to whole strips: `out` is (rows, strips * LANES), and `panel` is zeroed
    scratch of (strips, a multiple of 4, LANES). `by_cell` holds the cells of a block's categories,
    the first row of X in that block, and each cell's weighted sum of rows, to which it adds.
    """
    n, width = X.shape[0], out.shape[1]
    strips, depth = panel.shape[:2]
    first = strips - len(out) // LANES
    tiles = 0
    for left in range(0, strips, STRIPS):
        tiles += strips - max(left, first)
    share = 1 / tiles
    for start in range(0, n, depth):
        rows = min(depth, n - start)
        _pack(X, y, weight, shift, start, rows, panel)
        if directions is not None:
            _project(panel, rows, directions, first)
        if by_cell is not None:
            _add_by_cell(panel, rows, len(shift), by_cell[0], by_cell[1] + start, by_cell[2])
        tile = 0
        for band in range(0, strips, _BAND):
            for top in range(max(band, first), strips):
                for left in range(band, min(band + _BAND, top + 1), STRIPS):
                    prefetch_share(X, start + depth, depth, tile, share)
                    tile += 1
                    add_tile(
                        top + 1 - left,
                        rows,
                        (panel, top * depth * LANES, 1, LANES),
                        (panel, left * depth * LANES, depth * LANES, LANES),
                        (out, ((top - first) * width + left) * LANES, LANES, width),
                    )


@allocating_kernel
def sparse_gram(
    X: Csr,
    y: np.ndarray,
    weight: np.ndarray,
    shift: np.ndarray,
    shifted: np.ndarray,
    directions: np.ndarray | None,
    out: np.ndarray,
) -> None:
    """As `dense_gram`, at the cost of the non-zeros and of the `shifted` columns.

    Those are the columns of X whose shift is not zero. They are mostly full to begin with.
    """
    p, k = X.shape[1], y.shape[1]
    columns, values = np.empty(p + k + 1, np.uint64), np.empty(p + k + 1)
    full, projection = np.zeros(p), np.zeros(len(out))
    for i in range(X.shape[0]):
        count = 0
        for j, value in zip(*row_entries(X, i)):
            if shift[j] == 0:
                columns[count], values[count] = j, value
                count += 1
            else:
                full[j] = value
        for j in shifted:
            columns[count], values[count] = j, full[j] - shift[j]
            full[j] = 0.0
            count += 1
        for t in range(k + 1):
            columns[count], values[count] = p + t, y[i, t] - shift[p + t] if t < k else 1.0
            count += 1
        w = weight[i] if len(weight) else 1.0
        if directions is None:
            for a in range(count):
                weighted = w * values[a]
                for b in range(a + 1):
                    low, high = min(columns[a], columns[b]), max(columns[a], columns[b])
                    out[high, low] += weighted * values[b]
        else:
            for d in range(len(out)):
                projection[d] = 0.0
                for a in range(count):
                    projection[d] += values[a] * directions[columns[a], d]
                weighted = w * projection[d]
                for a in range(count):
                    out[d, columns[a]] += weighted * values[a]
                for e in range(d + 1):
                    out[d, len(directions) + e] += weighted * projection[e]
