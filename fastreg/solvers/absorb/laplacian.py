"""An approximate inverse of the normal equations of two factors, however they are connected.

With the sign of one factor's effects turned, those equations are the Laplacian of the graph that
joins levels which meet. Its approximate Cholesky factor is exact on the first factor.
Vectors are rows.
"""

import numpy as np
import scipy.sparse as sp

from fastreg.kernels.absorb.laplacian import Columns, Graph, Star, eliminate, substitute
from fastreg.kernels.vector.simd import aligned_zeros, padded


def reciprocal(values: np.ndarray) -> np.ndarray:
    """1 / x, or 0 where there is none."""
    return np.divide(1.0, values, out=np.zeros(len(values)), where=values > 0)


def level_table(vectors: np.ndarray) -> np.ndarray:
    """Vectors in rows, as the padded columns that kernels take."""
    table = aligned_zeros(vectors.shape[1], padded(len(vectors)))
    table[:, : len(vectors)] = vectors.T
    return table


class Laplacian:
    def __init__(self, table: sp.csr_array) -> None:
        """`table` has the weight that each level of the first factor shares with the second's."""
        n_first, n = table.shape
        # Levels with few neighbours go first, and ties at random: a sweep along a chain of equal
        # ones would pile up the errors of its samples.
        degree = np.bincount(table.indices, minlength=n) + np.random.default_rng(0).random(n)
        self._order = degree.argsort()
        self._rank = self._order.argsort()

        graph, size = _graph(table, n_first + self._rank), n_first + n
        near, edge = np.empty((2, size), np.int64)
        star = Star(np.full(size, -1), near, np.empty(size), np.empty(size), edge)
        factor = Columns(
            np.zeros(n + 1, np.int64), np.empty(0, np.uint32), np.empty(0), np.empty(n)
        )
        done = 0
        while (done := eliminate(graph, done, star, factor)) < size:
            for entries in factor.rows, factor.shares:
                entries.resize(3 * len(entries) // 2 + 4 * n, refcheck=False)
        self._factor = factor

    def solve(self, sums: np.ndarray) -> np.ndarray:
        """The second factor's effects, where the sums of the first factor's levels are 0."""
        values = level_table(sums.take(self._order, axis=1))
        substitute(self._factor, values)
        return values.take(self._rank, axis=0).T[: len(sums)]


class TwoFactors:
    """As `Laplacian`, for any sums, and with the effects of both factors."""

    def __init__(self, table: sp.csr_array) -> None:
        self._table, self._laplacian = table, Laplacian(table)
        self._inverse = reciprocal(table.sum(axis=1))

    def solve(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        of_second = self._laplacian.solve(second - (first * self._inverse) @ self._table)
        return (first - of_second @ self._table.T) * self._inverse, of_second


def _graph(table: sp.csr_array, vertices: np.ndarray) -> Graph:
    """The graph of a table, whose rows come before the `vertices` of its columns."""
    starts, stops = table.indptr[:-1], table.indptr[1:]
    head = np.append(np.where(stops > starts, starts, -1), np.full(len(vertices), -1))
    following = np.arange(1, table.nnz + 1)
    following[stops[stops > starts] - 1] = -1
    return Graph(head, following, vertices[table.indices], table.data.copy())
