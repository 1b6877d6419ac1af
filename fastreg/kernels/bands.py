"""Rows of splines. A band is four adjacent entries of a row, and a cubic spline has one."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from fastreg.kernels.jit import kernel, strict_kernel
from fastreg.kernels.rows import Csr
from fastreg.kernels.vector.four import add_four


class Bands(NamedTuple):
    """A matrix whose columns are called slots. Three spare ones come last."""

    firsts: np.ndarray  # (bands, n) uint32: the slot of each band's first entry
    values: np.ndarray  # (bands, n, 4)
    widths: np.ndarray  # (bands,) intp: the entries that count. The others are 0


@strict_kernel
def fill_band(
    x: np.ndarray,
    scale: np.ndarray,
    firsts: np.ndarray,
    values: np.ndarray,
    period: float,
    breaks: np.ndarray,
    origins: np.ndarray,
    polynomials: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """Add to `values` four `polynomials[piece, power]` at each x, times any `scale`.

    The offset of each row's piece is added to `firsts`.
    """
    low, last, n_powers = breaks[0], len(breaks), polynomials.shape[1]
    density = (last - 1) / (breaks[last - 1] - low)
    for i in range(len(x)):
        at = x[i] - period * np.floor((x[i] - low) / period) if period else x[i]
        guess = (at - low) * density + 1  # which is right if the breaks are even
        piece = int64(min(guess, last)) if guess > 0 else 0
        while piece > 0 and at < breaks[uint64(piece - 1)]:
            piece -= 1
        while piece < last and at >= breaks[uint64(piece)]:
            piece += 1
        firsts[i] += offsets[uint64(piece)]
        step, factor = at - origins[uint64(piece)], scale[i] if len(scale) else 1.0
        for power in range(n_powers):
            add_four(values, 4 * i, factor, polynomials, 4 * (piece * n_powers + power))
            factor *= step


@strict_kernel  # so that a row's sum does not depend on its place in the block
def add_band_terms(bands: Bands, coef: np.ndarray, out: np.ndarray) -> None:
    """`out += bands @ coef`."""
    for a in range(len(bands.widths)):
        firsts, values = bands.firsts[a], bands.values[a]
        for i in range(len(firsts)):
            j = int64(firsts[i])
            left = values[i, 0] * coef[j] + values[i, 1] * coef[j + 1]
            out[i] += left + (values[i, 2] * coef[j + 2] + values[i, 3] * coef[j + 3])


@kernel
def add_band_sums(bands: Bands, vector: np.ndarray, out: np.ndarray) -> None:
    """`out += vector @ bands`."""
    n_bands, n = bands.firsts.shape
    for i in range(n):
        for a in range(n_bands):
            add_four(out, bands.firsts[a, i], vector[i], bands.values, 4 * (a * n + i))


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
    (firsts, values, widths), n, n_slots = bands, len(weight), of_slots.shape[1]
    for i in range(n):
        w = weight[i]
        for a in range(len(widths)):
            first, start = int64(firsts[a, i]), 4 * (a * n + i)
            for j in range(numbers.shape[1]):
                add_four(of_numbers, j * n_slots + first, w * numbers[i, j], values, start)
            for group in range(len(cells)):
                add_four(of_cells, cells[group, i] * n_slots + first, w, values, start)
            for b in range(a + 1):
                corner, own = firsts[b, i] * n_slots + first, w if b < a else w / 2
                if widths[b] == 1:
                    add_four(of_slots, corner, own * values[b, i, 0], values, start)
                else:
                    for r in range(4):
                        factor = own * values[b, i, r]
                        add_four(of_slots, corner + r * n_slots, factor, values, start)


@kernel
def spell_out_bands(
    rest: Csr,
    bands: Bands,
    features: np.ndarray,
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
) -> None:
    """Fill the arrays of compressed sparse rows with the `rest`, and each slot's feature."""
    end = 0
    for i in range(rest.shape[0]):
        for s in range(rest.indptr[i], rest.indptr[i + 1]):
            data[end], indices[end] = rest.data[s], rest.indices[s]
            end += 1
        for a in range(len(bands.widths)):
            for r in range(bands.widths[a]):
                feature = features[bands.firsts[a, i] + r]
                if feature < rest.shape[1]:
                    data[end], indices[end] = bands.values[a, i, r], feature
                    end += 1
        indptr[i + 1] = end
