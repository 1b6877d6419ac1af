"""Compressed sparse rows. Every operation costs the non-zeros, beside its result."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastreg.data.storage.base import (
    Coefficients,
    Index,
    Storage,
    frozen,
    padded_directions,
    readable_dtype,
    unpadded_projection,
)
from fastreg.kernels.column_stats import add_weighted_rows, sparse_deviations, sparse_sums
from fastreg.kernels.columns import move_entries
from fastreg.kernels.gram import sparse_gram
from fastreg.kernels.layout import copy_rows
from fastreg.kernels.products import sparse_times, sparse_transposed_times
from fastreg.kernels.rows import Csr
from fastreg.kernels.vector.simd import aligned_zeros, padded


def make_csr(data: Any, indices: np.ndarray, indptr: np.ndarray, n_features: int) -> Csr:
    unsigned = indices.view(np.uint32) if indices.dtype == np.int32 else indices
    return Csr(
        frozen(data, readable_dtype(data.dtype)),
        frozen(unsigned, np.uint32),
        frozen(indptr, np.int64),
        (len(indptr) - 1, int(n_features)),
    )


def from_scipy(matrix: Any) -> Csr:
    return make_csr(matrix.data, matrix.indices, matrix.indptr, matrix.shape[1])


class Sparse(Storage):
    X: Csr
    is_sparse = has_row_kernels = True

    @property
    def values(self) -> np.ndarray:
        return self.X.data

    def locate(self, position: int) -> tuple[int, int]:
        return int(self.X.indptr.searchsorted(position, "right")) - 1, int(self.X.indices[position])

    def matvec(self, model: Coefficients, out: np.ndarray | None = None) -> np.ndarray:
        if len(model.coef) == 1 or not model.reused:
            return super().matvec(model, out)
        out = np.empty((len(model.coef), self.X.shape[0])) if out is None else out
        sparse_times(self.X, model.by_feature, out)
        out += model.intercept[:, None]
        return out

    def transpose_matvec(self, vectors: np.ndarray) -> np.ndarray:
        k, p = len(vectors), self.X.shape[1]
        if k == 1:
            add_weighted_rows(self.X, frozen(vectors[0], np.float64), out := np.zeros(p))
            return out[None]
        by_feature = np.zeros((p, padded(k)))
        sparse_transposed_times(self.X, frozen(vectors, np.float64), by_feature)
        return by_feature.T[:k]

    def sandwich(
        self, y: np.ndarray, weight: np.ndarray, shift: np.ndarray, onto: np.ndarray | None = None
    ) -> np.ndarray:
        width, extra = padded(len(shift) + 1), 0 if onto is None else len(onto)
        directions = None if onto is None else padded_directions(onto, extra)
        out = aligned_zeros(extra or width, width + extra)
        shifted = np.flatnonzero(shift[: self.X.shape[1]])
        sparse_gram(self.X, y, weight, shift, shifted, directions, out)
        return out if onto is None else unpadded_projection(out, onto)

    def deviations(self, shift: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
        n, p = self.X.shape
        if not shift.any():
            sparse_sums(self.X, weight, out := np.zeros((p, 2)))
            return *out.T, np.zeros(p, bool)
        sparse_deviations(self.X, weight, shift, out := np.zeros((p, 4)))
        total, counted = (weight.sum(), np.count_nonzero(weight)) if len(weight) else (n, n)
        full = out[:, 3] == counted
        unstored = np.where(full, 0.0, total - out[:, 2]) * shift
        return out[:, 0] - unstored, out[:, 1] + unstored * shift, full

    def rows(self, index: Index) -> Csr:
        X = self.X
        if isinstance(index, slice):
            start, stop, _ = index.indices(X.shape[0])
            entries = slice(X.indptr[start], X.indptr[stop])
            indptr = X.indptr[start : stop + 1] - entries.start
            return make_csr(X.data[entries], X.indices[entries], indptr, X.shape[1])
        starts, stops = X.indptr[:-1][index], X.indptr[1:][index]
        indptr = np.append(0, np.cumsum(stops - starts))
        data, indices = (np.empty(indptr[-1], part.dtype) for part in X[:2])
        copy_rows(X, starts, stops, data, indices)
        return make_csr(data, indices, indptr, X.shape[1])

    def columns(self, index: np.ndarray) -> Csr:
        return from_scipy(sp.csr_array(self.X[:3], self.X.shape)[:, index])

    def moved(self, places: np.ndarray, width: int) -> Csr:
        """Column j as column `places[j]` of `width`, or dropped if that is `width`."""
        X, places = self.X, frozen(places, np.uint32)
        data, indices = np.empty_like(X.data), np.empty_like(X.indices)
        move_entries(X, places, width, data, indices, (indptr := np.zeros_like(X.indptr))[1:])
        for entries in data, indices:
            entries.resize(indptr[-1], refcheck=False)
        return make_csr(data, indices, indptr, width)

    def shifted(self, shift: np.ndarray) -> Csr:
        return self.X._replace(data=frozen(self.X.data - shift[self.X.indices]))

    def squared(self) -> Csr:
        return self.X._replace(data=frozen(np.square(self.X.data, dtype=np.float64)))

    def matrix(self) -> Any:
        # SciPy would sort a row's entries in place, and these are read-only.
        matrix = sp.csr_array(self.X[:3], self.X.shape)
        return matrix if matrix.has_sorted_indices else matrix.sorted_indices()

    @staticmethod
    def stack(parts: Sequence[Csr]) -> Csr:
        return make_csr(
            np.concatenate([part.data for part in parts]),
            np.concatenate([part.indices for part in parts]),
            np.concatenate([[0], *(np.diff(part.indptr) for part in parts)]).cumsum(),
            parts[0].shape[1],
        )
