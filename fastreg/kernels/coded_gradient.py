"""The sums of `family_gradient` for numbers that lie by columns, beside the cells of categories.

A run of rows stays in the first-level cache from its margins to its gradient. The next run is
prefetched while the slopes go to their cells, which leaves memory idle.
"""

import numpy as np
from numba import uint64

from fastreg.kernels.families import family_slopes
from fastreg.kernels.jit import allocating_kernel, inline
from fastreg.kernels.layout import Piece, add_column_dots, add_columns
from fastreg.kernels.vector.simd import LINE, prefetch, prefetch_address

_RUN = 256  # rows
_STEP = LINE // 8  # rows of a column in a cache line


@inline
def _add_terms(
    cells: np.ndarray, first: int, rows: int, terms: np.ndarray, out: np.ndarray
) -> None:
    groups = len(cells)
    for a in range(0, groups - 1, 2):
        one, other = cells[a][first:], cells[a + 1][first:]
        for i in range(uint64(rows)):
            out[i] += terms[one[i]] + terms[other[i]]
    if groups % 2:
        one = cells[groups - 1][first:]
        for i in range(uint64(rows)):
            out[i] += terms[one[i]]


@inline
def _add_slopes(
    X: Piece, cells: np.ndarray, first: int, slopes: np.ndarray, out: np.ndarray
) -> None:
    (rows, p), size = X.shape, X.like.itemsize
    for top in range(0, rows, _STEP):
        for j in range(p):
            prefetch_address(X.addresses[j] + (_RUN + top) * size)
        for a in range(len(cells)):
            prefetch(cells, a * cells.shape[1] + first + _RUN + top)
        for i in range(uint64(top), uint64(min(top + _STEP, rows))):
            w, row = slopes[i], uint64(first) + i
            for a in range(uint64(len(cells))):
                out[cells[a, row]] += w


@allocating_kernel
def coded_gradient(
    form: int,
    number: float,
    X: Piece,
    cells: np.ndarray,
    first: int,
    y: np.ndarray,
    weight: np.ndarray,
    offset: np.ndarray,
    coef: np.ndarray,
    terms: np.ndarray,
    out: np.ndarray,
    by_cell: np.ndarray,
) -> tuple[float, float, float]:
    """The sums of `family_slopes`. The gradient joins `out`, and each cell's slopes `by_cell`.

    X begins at row `first` of the others. `coef` ends with the intercept, and each cell has its
    part of the margin in `terms`. `weight` or `offset` may be empty.
    """
    (n, p), run, addresses = X.shape, np.zeros((3, _RUN)), X.addresses.copy()
    slopes = run[0]
    loss = size = pearson = 0.0
    for start in range(first, first + n, _RUN):
        rows = min(_RUN, first + n - start)
        for i in range(uint64(rows)):
            row = uint64(start) + i
            slopes[i] = coef[p] + (offset[row] if len(offset) else 0.0)
            run[1, i], run[2, i] = y[row, 0], weight[row] if len(weight) else 1.0
        for i in range(rows, _RUN):
            run[2, i] = 0.0
        part = Piece(addresses, X.like, (rows, p))
        add_columns(part, coef, slopes)
        _add_terms(cells, start, rows, terms, slopes)
        sums = family_slopes(form, number, run)
        loss, size, pearson = loss + sums[0], size + sums[1], pearson + sums[2]
        add_column_dots(part, slopes, out)
        _add_slopes(part, cells, start, slopes, by_cell)
        for j in range(p):
            addresses[j] += _RUN * X.like.itemsize
    return loss, size, pearson
