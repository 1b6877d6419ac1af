"""The weight that each pair of levels shares: the dummies' Gram matrix, above its diagonal."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from fastreg.data.block import frozen
from fastreg.data.memory import require_memory
from fastreg.data.threads import map_in_order
from fastreg.kernels.absorb.pairs import (
    count_pairs,
    join_levels,
    open_gaps,
    place_pairs,
    sum_repeats,
)

_LEAST_BATCH = 2**23  # pairs
_PART = 2**20  # pairs that are worth a task of their own
_MOST_PARTS = 8

_Run = tuple[np.ndarray, np.ndarray]  # rows of levels, and their weights


class Table(NamedTuple):
    """Compressed sparse rows, one for each level."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray

    def parts(self, least: int = 0) -> list[tuple[int, int]]:
        """Runs of levels with equal shares of the entries. They do not depend on the threads."""
        count = min(max(len(self.data) // max(_PART, least), 1), _MOST_PARTS)
        shares = np.arange(1, count) * len(self.data) // count
        return list(pairwise([0, *self.indptr.searchsorted(shares).tolist(), len(self.indptr) - 1]))


class Pairs:
    """Rows wait until they are worth a sweep over the table, which then grows in place."""

    def __init__(self, spans: list[slice], n_jobs: int | None) -> None:
        self.spans, self._n_jobs = spans, n_jobs
        self.indptr = np.zeros(spans[-1].stop + 1, np.int64)
        self.indices, self.data = np.empty(0, np.uint32), np.empty(0)
        self._waiting: list[_Run] = []
        self._n_waiting = 0  # pairs

    def add(self, levels: np.ndarray, weight: np.ndarray) -> None:
        if len(self.spans) > 1:
            self._waiting.append((levels, weight))
            self._n_waiting += len(levels) * len(self.spans) * (len(self.spans) - 1) // 2
            if self._n_waiting >= max(_LEAST_BATCH, len(self.data) // 8):
                self.settle()

    def settle(self) -> None:
        """Take in the rows that wait."""
        if self._waiting:
            self._insert(self._waiting, self._n_waiting)
        self._n_waiting = 0

    def insert(self, pairs: np.ndarray, weight: np.ndarray) -> None:
        """Take in these pairs of levels at once."""
        self._insert([(frozen(pairs), frozen(weight))], len(pairs))

    def merge(self, other: "Pairs") -> None:
        """Take in a settled table."""
        own = np.arange(len(self.indptr) - 1, dtype=np.uint32).repeat(np.diff(other.indptr))
        self.insert(np.column_stack([own, other.indices]), other.data)

    @property
    def table(self) -> Table:
        return Table(self.indptr, self.indices, self.data)

    def _insert(self, runs: list[_Run], n_pairs: int) -> None:
        """It empties `runs`."""
        weighted = bool(len(self.data)) or any(len(weight) for _, weight in runs)
        room, n_jobs = len(self.data) + n_pairs, self._n_jobs if n_pairs > _PART else 1
        require_memory(12.0 * room, f"{room:,} pairs of absorbed levels", "Absorb fewer factors.")
        if len(self.data):
            self._resize(room)
        else:  # unlike a resized array, a new one gets large pages
            self.indices, self.data = np.empty(room, np.uint32), np.empty(room)
        ends, factors = np.zeros(len(self.indptr) - 1, np.int64), range(runs[0][0].shape[1] - 1)

        def count(factor: int) -> None:
            for levels, _ in runs:
                count_pairs(levels, factor, ends)

        def place(factor: int) -> None:
            for levels, weight in runs:
                weight = frozen(np.ones(len(levels))) if weighted and not len(weight) else weight
                place_pairs(levels, weight, factor, ends, self.indices, self.data)

        list(map_in_order(count, factors, n_jobs))
        open_gaps(ends, self.indptr, self.indices, self.data)
        list(map_in_order(place, factors, n_jobs))
        runs.clear()
        self._close_up(weighted)

    def _close_up(self, weighted: bool) -> None:
        """Sum the repeats within each part, and move the parts together."""
        parts = [
            (self.indptr[a], self.indptr[a + 1 : b + 1]) for a, b in self.table.parts() if a < b
        ]

        def close(part: tuple[int, np.ndarray]) -> tuple[int, np.ndarray]:
            sum_repeats(*part, self.indices, self.data, weighted, np.full(len(self.indptr), -1))
            return part

        end = 0
        for start, stops in map_in_order(close, parts, self._n_jobs):
            for entries in self.indices, self.data:
                entries[end : end + stops[-1] - start] = entries[start : stops[-1]]
            stops -= start - end
            end = stops[-1]
        self._resize(end)

    def _resize(self, size: int) -> None:
        self.indices.resize(size, refcheck=False)
        self.data.resize(size, refcheck=False)

    def between(self, earlier: slice, later: slice) -> sp.csr_array:
        """A copy of the table of two factors."""
        indptr = self.indptr[earlier.start : earlier.stop + 1]
        indices, data = self.indices[indptr[0] : indptr[-1]], self.data[indptr[0] : indptr[-1]]
        kept = np.flatnonzero((indices >= later.start) & (indices < later.stop))
        arrays = data[kept], indices[kept] - later.start, kept.searchsorted(indptr - indptr[0])
        return sp.csr_array(arrays, (len(indptr) - 1, later.stop - later.start))

    def connected_sets(self) -> np.ndarray:
        """For each level of the first two factors, the last level that it is connected to."""
        root = np.arange(self.spans[:2][-1].stop)
        join_levels(self.indptr, self.indices, self.spans[0].stop, root)
        return root
