"""Kernels on columns of X held as rows: a strip of a Fortran or CSC matrix, or a gathered set."""

import numpy as np
from numba import uint64

from fastreg.kernels.jit import kernel
from fastreg.kernels.rows import Csr, row_dot


@kernel
def dense_spreads(columns: np.ndarray, weight: np.ndarray, total: float, out: np.ndarray) -> None:
    """Each column's weighted mean into `out[0]`, and its variance into `out[1]`."""
    for j in range(len(columns)):
        shift = row_dot(columns, j, weight) / total
        sums = squares = 0.0
        for i in range(columns.shape[1]):
            deviation = columns[j, i] - shift
            sums += weight[i] * deviation
            squares += weight[i] * deviation * deviation
        out[0, j], out[1, j] = shift + sums / total, squares / total - (sums / total) ** 2


@kernel
def sparse_spreads(columns: Csr, weight: np.ndarray, total: float, out: np.ndarray) -> None:
    """As `dense_spreads`. `out[2]` is 1 where every row with weight stores the column.

    An empty `weight` stands for ones, which spares looking them up.
    """
    counted = 0 if len(weight) else columns.shape[1]
    for w in weight:
        counted += w > 0
    for j in range(columns.shape[0]):
        first, last = uint64(columns.indptr[j]), uint64(columns.indptr[j + 1])
        shift = sums = squares = stored = 0.0
        for k in range(first, last):
            shift += columns.data[k] * (weight[columns.indices[k]] if len(weight) else 1.0)
        shift, count = shift / total, 0
        for k in range(first, last):
            w = weight[columns.indices[k]] if len(weight) else 1.0
            deviation = columns.data[k] - shift
            sums += w * deviation
            squares += w * deviation * deviation
            stored += w
            count += w > 0
        if count < counted:
            sums -= (total - stored) * shift
            squares += (total - stored) * shift * shift
        out[0, j], out[1, j] = shift + sums / total, squares / total - (sums / total) ** 2
        out[2, j] = count == counted


@kernel
def shift_and_scale(columns: Csr, shift: np.ndarray, root: np.ndarray, out: np.ndarray) -> None:
    """The stored entries of each column less its `shift`, times the `root` of their row."""
    for j in range(columns.shape[0]):
        for k in range(uint64(columns.indptr[j]), uint64(columns.indptr[j + 1])):
            out[k] = (columns.data[k] - shift[j]) * root[columns.indices[k]]


@kernel
def move_entries(
    X: Csr, places: np.ndarray, width: int, data: np.ndarray, indices: np.ndarray, ends: np.ndarray
) -> None:
    """Copy each entry of column j into column `places[j]`, unless that is `width` or beyond.

    An unwanted entry is overwritten by the next, which spares a branch. `ends` gets each row's end.
    """
    at = uint64(0)
    for i in range(X.shape[0]):
        for k in range(uint64(X.indptr[i]), uint64(X.indptr[i + 1])):
            indices[at], data[at] = (place := places[X.indices[k]]), X.data[k]
            at += uint64(place < width)
        ends[i] = at


@kernel
def count_entries(X: Csr, counts: np.ndarray) -> None:
    for j in X.indices:
        counts[j] += 1


@kernel
def transpose_entries(
    X: Csr, first_row: int, ends: np.ndarray, rows: np.ndarray, values: np.ndarray
) -> None:
    """Append each entry of column j at `ends[j]`, and advance that. Rows begin at `first_row`."""
    for i in range(X.shape[0]):
        for k in range(uint64(X.indptr[i]), uint64(X.indptr[i + 1])):
            at = uint64(ends[X.indices[k]])
            rows[at], values[at] = first_row + i, X.data[k]
            ends[X.indices[k]] = at + uint64(1)
