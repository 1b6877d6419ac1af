"""Rows of splines, computed as they are used. A cubic spline has a band of four entries in a row.

The columns are called slots, and three spare ones come last. Each kernel fills the bands of a few
rows, which stay in the first-level cache, and then works on them.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from fastreg.kernels.jit import inline, kernel, strict_kernel, subroutine
from fastreg.kernels.rows import Csr
from fastreg.kernels.vector.four import add_four, add_outer, dot_four, four_cubics

ROWS = 128  # that are filled at once


class Bands(NamedTuple):
    """Some splines, and their arguments in each of n rows."""

    numbers: np.ndarray  # (any, n): arguments and scales
    starts: np.ndarray  # (any, n) uint32: the first slot of each row's level
    # (bands, 6): the rows of those for x, any scale and any start; first piece, pieces, first slot
    plan: np.ndarray
    grids: np.ndarray  # (bands, 4): low boundary, pieces for each unit of x, any period, if uneven
    pieces: np.ndarray  # (pieces, 3): the least x, the next piece's, and the origin. NaN is no end
    offsets: np.ndarray  # (pieces,) intp: each one's first slot
    cubics: np.ndarray  # (pieces, 4, 4): for each power of `x - origin`, the four coefficients
    firsts: np.ndarray  # (ROWS, bands) intp: room for the slot of each band's first entry
    values: np.ndarray  # (ROWS, bands, 4): and for its entries
    found: np.ndarray  # (ROWS,) int32: room for one band's pieces
    xs: np.ndarray  # (ROWS,): and for its arguments


@subroutine
def _fill(bands: Bands, top: int) -> int:
    """The number of rows from `top` on, whose `firsts` and `values` it has filled."""
    numbers, starts, plan, grids, pieces, offsets, cubics, firsts, values, found, xs = bands
    count, one = min(ROWS, numbers.shape[1] - top), uint64(1)
    rows, first_row = range(uint64(count)), uint64(top)
    for a in range(uint64(len(plan))):
        of_x, of_scale, of_start = uint64(plan[a, 0]), plan[a, 1], plan[a, 2]
        first_piece, last, first_slot = plan[a, 3], plan[a, 4] - 1.0, plan[a, 5]
        low, density, period, is_uneven = grids[a, 0], grids[a, 1], grids[a, 2], grids[a, 3]
        for r in rows:  # a loop of its own, so that it vectorises
            x = numbers[of_x, first_row + r]
            xs[r] = x - period * np.floor((x - low) / period) if period else x
            guess = (xs[r] - low) * density + 1
            found[r] = first_piece + np.int32(min(guess, last) if guess > 0 else 0.0)
        for r in rows if is_uneven else range(uint64(0)):
            piece = uint64(found[r])
            while xs[r] < pieces[piece, 0]:
                piece -= one
            while xs[r] >= pieces[piece, 1]:
                piece += one
            found[r] = piece
        for r in rows:
            piece, i, at = uint64(found[r]), first_row + r, 4 * (int64(r) * len(plan) + int64(a))
            start = starts[uint64(of_start), i] if of_start >= 0 else 0
            scale = numbers[uint64(of_scale), i] if of_scale >= 0 else 1.0
            firsts[r, a] = first_slot + start + offsets[piece]
            four_cubics(values, at, scale, cubics, 16 * int64(piece), xs[r] - pieces[piece, 2])
    return count


@strict_kernel  # so that a row's sum does not depend on its place in the block
def add_band_terms(bands: Bands, coef: np.ndarray, out: np.ndarray) -> None:
    """`out += bands @ coef`."""
    firsts, values, n_bands = bands.firsts, bands.values, len(bands.plan)
    for top in range(0, bands.numbers.shape[1], ROWS):
        for r in range(_fill(bands, top)):
            total = 0.0
            for a in range(n_bands):
                total += dot_four(coef, firsts[r, a], values, 4 * (r * n_bands + a))
            out[top + r] += total


@inline
def _add_row(
    out: np.ndarray, at: int, factor: float, firsts: np.ndarray, values: np.ndarray, row: int
) -> None:
    for a in range(len(firsts)):
        add_four(out, at + firsts[a], factor, values, row + 4 * a)


@kernel
def add_band_sums(bands: Bands, vector: np.ndarray, out: np.ndarray) -> None:
    """Add `vector @ bands` to `out[0]`, and `vector @ bands**2` to any `out[1]`."""
    firsts, values, n_bands = bands.firsts, bands.values, len(bands.plan)
    for top in range(0, bands.numbers.shape[1], ROWS):
        count = _fill(bands, top)
        for power in range(len(out)):
            for k in range(4 * n_bands * count * power):
                values.flat[k] *= values.flat[k]
            for r in range(count):
                at, row = power * out.shape[1], 4 * r * n_bands
                _add_row(out, at, vector[top + r], firsts[r], values, row)


@kernel
def add_band_products(
    bands: Bands,
    weight: np.ndarray,
    numbers: np.ndarray,
    cells: np.ndarray,
    of_slots: np.ndarray,
    of_numbers: np.ndarray,
    of_cells: np.ndarray,
) -> None:
    """Add the weighted products of the bands with themselves, the numbers and the cells.

    Each result has a column for each slot. `of_slots` gets half: add its transpose to it.
    """
    values, n_bands, width = bands.values, len(bands.plan), of_slots.shape[1]
    for top in range(0, len(weight), ROWS):
        for r in range(_fill(bands, top)):
            i, firsts, row = uint64(top + r), bands.firsts[r], 4 * r * n_bands
            w = weight[i]
            for a in range(n_bands):
                first, own = firsts[a], row + 4 * a
                for b in range(a):
                    add_outer(
                        of_slots, firsts[b] * width + first, width, w, values, row + 4 * b, own
                    )
                add_outer(of_slots, first * width + first, width, w / 2, values, own, own)
            for j in range(numbers.shape[1]):
                _add_row(of_numbers, j * width, w * numbers[i, j], firsts, values, row)
            for group in range(len(cells)):
                _add_row(of_cells, cells[group, i] * width, w, firsts, values, row)


@kernel
def spell_out_bands(
    rest: Csr,
    bands: Bands,
    widths: np.ndarray,
    features: np.ndarray,
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
) -> None:
    """Fill the arrays of compressed sparse rows with the `rest`, and each slot's feature.

    Only the first `widths` entries of the bands count.
    """
    firsts, values, end = bands.firsts, bands.values, 0
    for top in range(0, rest.shape[0], ROWS):
        for r in range(_fill(bands, top)):
            for s in range(rest.indptr[top + r], rest.indptr[top + r + 1]):
                data[end], indices[end] = rest.data[s], rest.indices[s]
                end += 1
            for a in range(len(widths)):
                for k in range(widths[a]):
                    feature = features[firsts[r, a] + k]
                    if feature < rest.shape[1]:
                        data[end], indices[end] = values[r, a, k], feature
                        end += 1
            indptr[top + r + 1] = end
