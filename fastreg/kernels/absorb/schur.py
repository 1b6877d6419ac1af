"""The equations that are left once the first factor is eliminated: their Schur complement.

The table is that of `pairs`, and the first factor's levels have the weights `1 / inverse`. The
later levels, or the rest, are numbered from 0 in every other array.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from fastreg.kernels.absorb.levels import AHEAD
from fastreg.kernels.jit import inline, kernel
from fastreg.kernels.vector.simd import LANES, load, multiply_add, prefetch, splat, store


class Complement(NamedTuple):
    """The rest has `n_many` levels whose entries are listed, and then few with dense columns."""

    diagonal: np.ndarray
    columns: np.ndarray  # padded. Their entries on the diagonal mean nothing
    pairs: np.ndarray  # (room, 2): off the diagonal, each on one side of it. They may repeat
    values: np.ndarray  # (room,)
    n_many: int


@inline
def _list(out: Complement, count: int, a: Any, b: Any, value: float) -> int:
    if count < len(out.values):
        out.pairs[uint64(count), 0], out.pairs[uint64(count), 1] = a, b
        out.values[uint64(count)] = value
    return count + 1


@kernel
def form_complement(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    inverse: np.ndarray,
    few: np.ndarray,
    many: np.ndarray,
    out: Complement,
) -> int:
    """Add the table's part to `out`, and return the pairs listed. Without room, only the diagonal.

    `few` is zeroed scratch, one longer than a row of `columns`. `many` holds a level's entries.
    """
    n_first, width, count = len(inverse), out.columns.shape[1], 0
    last = uint64(len(indices) - 1)
    for level in range(n_first):
        entries, n = range(uint64(indptr[level]), uint64(indptr[level + 1])), 0
        for e in entries:
            other, share = np.int64(indices[e]) - n_first, data[e] * inverse[level]
            prefetch(
                out.columns, (np.int64(indices[min(e + uint64(AHEAD), last)]) - n_first) * width
            )
            out.diagonal[uint64(other)] -= data[e] * share
            few[uint64(width if other < out.n_many else other - out.n_many)] = -share
            many[uint64(n)] = e
            n += int(other < out.n_many)
        if count + n * (n - 1) // 2 > len(out.values):
            count = len(out.values) + 1
            continue
        for j in range(0, width, LANES):
            shares = load(few, j)
            store(few, j, splat(0.0))
            for e in entries:
                cell = (np.int64(indices[e]) - n_first) * width + j
                store(
                    out.columns, cell, multiply_add(splat(data[e]), shares, load(out.columns, cell))
                )
        for i in range(1, n):
            a, share = many[i], data[many[i]] * inverse[level]
            for k in range(i):
                b = many[k]
                count = _list(
                    out, count, indices[a] - n_first, indices[b] - n_first, -share * data[b]
                )
    for level in range(len(out.diagonal)):
        for e in range(uint64(indptr[n_first + level]), uint64(indptr[n_first + level + 1])):
            other = np.int64(indices[e]) - n_first
            if other < out.n_many:
                count = _list(out, count, level, other, data[e])
            else:
                out.columns[level, uint64(other - out.n_many)] += data[e]
                if level >= out.n_many:
                    out.columns[uint64(other), uint64(level - out.n_many)] += data[e]
    return count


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
            base, is_later = j - n_first * width, level >= n_first
            met, own = splat(0.0), load(rest, base + level * width) if is_later else splat(0.0)
            for e in entries:
                cell = base + np.int64(indices[e]) * width
                soon = base + np.int64(indices[min(e + uint64(AHEAD), last)]) * width
                prefetch(rest, soon)
                prefetch(out, soon)
                met = multiply_add(splat(data[e]), load(rest, cell), met)
                if is_later:  # whose own effect is known already
                    store(out, cell, multiply_add(splat(data[e]), own, load(out, cell)))
            if is_later:
                cell = base + level * width
                store(out, cell, load(out, cell) + met)
                continue
            if len(sums):
                own = (load(sums, level * sums.shape[1] + j) - met) * splat(inverse[level])
                store(first, level * width + j, own)
            else:
                own = met * splat(-inverse[level])
            for e in entries:
                cell = base + np.int64(indices[e]) * width
                store(out, cell, multiply_add(splat(data[e]), own, load(out, cell)))


@kernel
def spread_columns(columns: np.ndarray, rest: np.ndarray, out: np.ndarray) -> None:
    """As `spread_effects`, for the last few levels' dense `columns`. Each pair is there once."""
    (n, few), width = columns.shape, rest.shape[1]
    for level in range(n):
        for j in range(0, width, LANES):
            met, own, cell = splat(0.0), load(rest, level * width + j), (n - few) * width + j
            for other in range(few):
                share = splat(columns[level, other])
                met = multiply_add(share, load(rest, cell), met)
                store(out, cell, multiply_add(share, own, load(out, cell)))
                cell += width
            store(out, level * width + j, load(out, level * width + j) + met)
