"""The table of the weight that each pair of levels shares.

It is compressed sparse rows: a level lists the levels of later factors that it meets, each once, in
any order. More rows join it in place, by a counting sort: `count_pairs`, `open_gaps`, `place_pairs`
and `sum_repeats`. The first column of their `levels` that counts is `factor`.
"""

from typing import Any

import numpy as np
from numba import uint64

from fastreg.kernels.absorb.levels import AHEAD
from fastreg.kernels.jit import kernel
from fastreg.kernels.vector.simd import prefetch


@kernel
def count_pairs(levels: np.ndarray, factor: int, counts: np.ndarray) -> None:
    """Add to the count of each row's level of this factor its pairs with later ones."""
    n, a = len(levels), uint64(factor)
    for i in range(n):
        prefetch(counts, np.int64(levels[uint64(min(i + AHEAD, n - 1)), a]))
        counts[levels[i, a]] += levels.shape[1] - 1 - factor


@kernel
def open_gaps(ends: np.ndarray, indptr: np.ndarray, indices: np.ndarray, data: np.ndarray) -> None:
    """Open a gap after each level's entries. Its size in `ends` turns into its start."""
    room = len(data) - indptr[-1]
    for level in range(len(ends) - 1, -1, -1):
        start, stop = indptr[level], indptr[level + 1]
        indptr[level + 1] = stop + room
        room -= ends[level]
        ends[level] = stop + room
        for e in range(stop - 1, start - 1, -1):
            indices[uint64(e + room)], data[uint64(e + room)] = indices[uint64(e)], data[uint64(e)]


@kernel
def place_pairs(
    levels: np.ndarray,
    weight: np.ndarray,
    factor: int,
    ends: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
) -> None:
    """Write the pairs of this factor into its gaps. Without a `weight`, `data` stays unwritten."""
    n, a = len(levels), uint64(factor)
    for i in range(n):
        prefetch(ends, np.int64(levels[uint64(min(i + 2 * AHEAD, n - 1)), a]))
        soon = ends[levels[uint64(min(i + AHEAD, n - 1)), a]]
        prefetch(indices, soon)
        end = uint64(ends[levels[i, a]])
        ends[levels[i, a]] += levels.shape[1] - 1 - factor
        for b in range(a + uint64(1), uint64(levels.shape[1])):
            indices[end] = levels[i, b]
            if len(weight):
                prefetch(data, soon)
                data[end] = weight[i]
            end += uint64(1)


@kernel
def sum_repeats(
    start: int,
    stops: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    weighted: bool,
    seen: np.ndarray,
) -> None:
    """Sum the repeats of some levels, whose entries close up towards `start`, as their `stops` do.

    Unless `weighted`, each entry counts as 1. `seen` is scratch of -1, one for each of all levels.
    """
    end = start
    for level in range(len(stops)):
        first, stop = end, stops[level]
        for e in range(uint64(start), uint64(stop)):
            other, w = indices[e], data[e] if weighted else 1.0
            if seen[other] >= first:  # where it was last written
                data[uint64(seen[other])] += w
            elif w != 0:
                seen[other], indices[uint64(end)], data[uint64(end)] = end, other, w
                end += 1
        start, stops[level] = stop, end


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
