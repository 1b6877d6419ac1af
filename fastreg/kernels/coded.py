"""Rows of numbers beside cells. A cell is one combination of the levels of a group of categories.

`cells` has a row for each group, so that every loop runs along memory with one small table at hand.
The cells of all groups are numbered in one run, which `starts` divides.
"""

import numpy as np
from numba import uint64

from fastreg.kernels.jit import inline, kernel, strict_kernel
from fastreg.kernels.rows import Csr

_RUN = 2048  # rows of a vector that stay in the first-level cache
_PATCH = 32  # the side of a square that is read by columns


@inline
def _is_product(given: np.ndarray, table: np.ndarray) -> bool:
    """Whether each of the entries is its code times `table[1]`, as for labels in their order."""
    misses, stride = 0, table[1]
    for code in range(len(table) - 1):
        misses += table[code] != code * stride
    if misses:
        return False
    low = high = given[0]
    for i in range(len(given)):
        low, high = min(low, given[i]), max(high, given[i])
    return low >= 0 and high < len(table) - 1


@kernel
def add_looked_up(given: np.ndarray, table: np.ndarray, out: np.ndarray) -> int:
    """`out += table[given]`, where any code outside the table takes its last entry.

    Returns the largest value added.
    """
    last, largest = uint64(len(table) - 1), np.uint32(0)
    if 2 <= last <= 8 * len(given) and _is_product(given, table):  # which vectorises
        stride = table[1]
        for i in range(len(given)):
            product = np.uint32(np.uint32(given[i]) * stride)
            out[i] += product
            largest = max(largest, product)
    else:
        for i in range(len(given)):
            value = table[min(uint64(given[i]), last)]
            out[i] += value
            largest = max(largest, value)
    return int(largest)


@kernel
def add_counts(codes: np.ndarray, out: np.ndarray) -> None:
    """Count each code. One outside the rows of `out` counts in the last.

    Its 1 or 4 columns take turns, so that a repeated code need not wait for its own last count.
    """
    last, turns = uint64(len(out) - 1), uint64(out.shape[1] - 1)
    for i in range(uint64(len(codes))):
        out[min(uint64(codes[i]), last), i & turns] += 1


@strict_kernel  # so that a row's sum does not depend on its place in the block
def add_cell_terms(cells: np.ndarray, terms: np.ndarray, out: np.ndarray) -> None:
    """`out += terms[cells].sum(axis=0)`."""
    groups, n = cells.shape
    for top in range(0, n, _RUN):
        rows = range(uint64(top), uint64(min(top + _RUN, n)))
        for a in range(0, groups - 1, 2):
            first, second = cells[a], cells[a + 1]
            for i in rows:
                out[i] += terms[first[i]] + terms[second[i]]
        if groups % 2:
            first = cells[groups - 1]
            for i in rows:
                out[i] += terms[first[i]]


@kernel
def add_cell_weights(cells: np.ndarray, weight: np.ndarray, out: np.ndarray) -> None:
    """Add each row's weight to `out[cell]`, for all its cells. An empty `weight` means ones."""
    for i in range(cells.shape[1]):
        w = weight[i] if len(weight) else 1.0
        for a in range(len(cells)):
            out[cells[a, i]] += w


@kernel
def add_cell_pairs(
    cells: np.ndarray, starts: np.ndarray, weight: np.ndarray, out: np.ndarray
) -> None:
    """Add each row's weight to a table for every pair of groups. The tables lie end to end.

    One pair is done at a time, so that its table stays in cache.
    """
    corner = 0
    for a in range(len(cells)):
        for b in range(a):
            later, earlier, width = cells[a], cells[b], starts[b + 1] - starts[b]
            origin = corner - starts[a] * width - starts[b]
            if len(weight):
                for i in range(len(later)):
                    out[uint64(origin + later[i] * width + earlier[i])] += weight[i]
            else:
                for i in range(len(later)):
                    out[uint64(origin + later[i] * width + earlier[i])] += np.uint32(1)
            corner += (starts[a + 1] - starts[a]) * width


@kernel
def spread_pairs(
    pairs: np.ndarray,
    starts: np.ndarray,
    totals: np.ndarray,
    of_cell: Csr,
    owners: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill the zeros of `out` with the lower triangle of `of_cell.T @ C @ of_cell`.

    C is the weight of each two cells. `pairs` holds it between groups, as `add_cell_pairs` does,
    and `totals` its diagonal. `owners` gives the row of each entry of `of_cell`.
    """
    data, indices, indptr, at = of_cell.data, of_cell.indices, of_cell.indptr, 0
    for a in range(len(starts) - 1):
        for b in range(a):
            first, stop = uint64(indptr[starts[b]]), uint64(indptr[starts[b + 1]])
            for later in range(starts[a], starts[a + 1]):
                origin = at - starts[b]
                for s in range(uint64(indptr[later]), uint64(indptr[later + 1])):
                    row, factor = out[indices[s]], data[s]
                    for t in range(first, stop):
                        row[indices[t]] += factor * data[t] * pairs[uint64(origin + owners[t])]
                at += starts[b + 1] - starts[b]
    p = of_cell.shape[1]
    for top in range(0, p, _PATCH):  # rows were quicker to write, on whichever side they fell
        for left in range(0, top + 1, _PATCH):
            for i in range(uint64(top), uint64(min(top + _PATCH, p))):
                for j in range(uint64(left), min(uint64(left + _PATCH), i)):
                    out[i, j] += out[j, i]
    for own in range(len(totals)):
        for s in range(uint64(indptr[own]), uint64(indptr[own + 1])):
            for t in range(uint64(indptr[own]), s + uint64(1)):
                f, g = indices[s], indices[t]
                out[max(f, g), min(f, g)] += totals[own] * data[s] * data[t]


@kernel
def spell_out(
    numbers: np.ndarray,
    numeric: np.ndarray,
    cells: np.ndarray,
    of_cell: Csr,
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
) -> None:
    """Fill the arrays of compressed sparse rows, which have room for every number and level."""
    end = uint64(0)
    for i in range(len(numbers)):
        for j in range(len(numeric)):
            data[end], indices[end] = numbers[i, j], numeric[j]
            end += uint64(1)
        for a in range(len(cells)):
            own = uint64(cells[a, i])
            for s in range(uint64(of_cell.indptr[own]), uint64(of_cell.indptr[own + uint64(1)])):
                data[end], indices[end] = 1.0, of_cell.indices[s]
                end += uint64(1)
        indptr[i + 1] = end
