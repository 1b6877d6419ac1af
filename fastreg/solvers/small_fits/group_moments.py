"""GroupMoments: the moments of every group of rows, from one pass in any order.

A block's rows are sorted by group, and each thread adds a share of the groups to their own sums.
A group thus meets its rows one by one in their given order, so its sums are the same to the last
bit on any number of threads, and however the rows are cut into chunks. A cluster instead merges the
moments of its partitions.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from fastreg.data.block import UNWEIGHTED, Block, frozen
from fastreg.data.design.coding import Coding
from fastreg.data.design.levels import UNKNOWN, Levels
from fastreg.data.memory import require_memory
from fastreg.data.source import NO_ROWS, Source
from fastreg.data.threads import count_threads, map_in_order
from fastreg.data.views.groups import rows_by_group
from fastreg.kernels.small_moments import add_groups, merge_groups
from fastreg.kernels.small_solves import new_work
from fastreg.solvers.statistics.column_stats import refuse_magnitude
from fastreg.solvers.statistics.moments import Moments

# Values in a block that is read in place. Each block costs a trip through the sums of its groups.
_BLOCK_SIZE = 2**24


@dataclass(frozen=True, eq=False)
class GroupMoments:
    """`packed` has a packed table of `small_moments` for each of the sorted `labels`."""

    labels: np.ndarray
    packed: np.ndarray  # (groups, cells, 2)
    n_features: int

    @classmethod
    def empty(cls, n_features: int) -> "GroupMoments":
        return cls(np.empty(0), np.zeros((0, n_cells(n_features), 2)), n_features)

    @property
    def weight(self) -> np.ndarray:
        return self.packed[:, -2, 0]

    @property
    def means(self) -> np.ndarray:
        """Each group's mean of each feature."""
        return self.packed[:, -3 - self.n_features : -3, 0]

    @property
    def n_rows(self) -> np.ndarray:
        """The rows that have weight."""
        return self.packed[:, -1, 0].astype(np.int64)

    def of_group(self, number: int) -> Moments:
        q, cells = self.n_features + 1, self.packed[number].T
        cross, (rows, columns) = np.empty((2, q, q)), np.tril_indices(q)
        high, low = cells[:, : len(rows)]
        rounded = high + low
        cross[:, rows, columns] = cross[:, columns, rows] = rounded, low - (rounded - high)
        weight, mean = tuple(cells[:, -2].tolist()), cells[:, len(rows) : -2].copy()
        return Moments(int(cells[0, -1]), self.n_features, weight, mean, cross)

    def moved(self, places: np.ndarray, n_features: int) -> "GroupMoments":
        """The moments with feature j at `places[j]`, among others that are 0 in every row."""
        q, places = n_features + 1, np.append(places, n_features)
        low, high = np.sort(places[np.array(np.tril_indices(len(places)))], axis=0)
        cells = np.r_[high * (high + 1) // 2 + low, q * (q + 1) // 2 + places, -2, -1]
        packed = _zeros(len(self.labels), n_cells(n_features))
        packed[:, cells] = self.packed
        return GroupMoments(self.labels, packed, n_features)

    def holding_first_levels(self, coding: Coding, fit_intercept: bool) -> "GroupMoments":
        """The moments with each group's own first levels held, as by `holding_references`."""
        rows, columns = np.tril_indices(q := self.n_features + 1)
        means, held = self.means, np.zeros((len(self.labels), q), bool)
        for span in [*coding.spans.values()][not fit_intercept :]:
            held[np.arange(len(held)), span.start + (means[:, span] > 0).argmax(axis=1)] = True
        packed = self.packed.copy()
        packed[:, :-2][np.hstack([held[:, rows] | held[:, columns], held])] = 0.0
        return replace(self, packed=packed)

    def added(self, source: Source) -> "GroupMoments":
        """These moments and those of a source that has the extra "group". One pass."""
        if not source.is_distributed:
            return self._continued(source)
        empty = GroupMoments.empty(self.n_features)
        return source.reduce_parts(empty._continued, GroupMoments.merged).merged(self)

    def merged(self, other: "GroupMoments") -> "GroupMoments":
        """The moments of both, which may be in the array of these."""
        levels, packed, groups = _including(Levels(self.labels), self.packed, other.labels)
        work, more = new_work(self.n_features), frozen(other.packed)
        merge_groups(more, groups, packed, work.table, work.table.copy(), work.step)
        return GroupMoments(levels.labels, packed, self.n_features)

    def _continued(self, source: Source) -> "GroupMoments":
        levels, packed = Levels(self.labels), self.packed.copy()
        size = _BLOCK_SIZE if source.long_block_rows > source.block_rows else _BLOCK_SIZE // 8
        block_rows = max(1, int(size / (source.row_size + 4)))
        for block, labels, bounds, order in source.map(_sorted, block_rows):
            levels, packed, groups = _including(levels, packed, labels)
            _add_block(block, order, bounds, groups, packed, source.n_jobs)
        if not len(packed):
            raise ValueError(NO_ROWS)
        return GroupMoments(levels.labels, packed, self.n_features)


def _sorted(block: Block) -> tuple[Block, np.ndarray, np.ndarray, np.ndarray]:
    return block, *rows_by_group(block.extras["group"])


def n_cells(n_features: int) -> int:
    return (n_features + 1) * (n_features + 4) // 2 + 2


def _zeros(n_groups: int, cells: int) -> np.ndarray:
    require_memory(
        3.0 * n_groups * cells * 16,
        f"The moments of {n_groups:,} groups",
        "Use fewer groups or features, or fit some of the groups at a time.",
    )
    return np.zeros((n_groups, cells, 2))


def _including(
    levels: Levels, packed: np.ndarray, labels: np.ndarray
) -> tuple[Levels, np.ndarray, np.ndarray]:
    """The groups and their moments with room for these labels too, and the group of each."""
    if not len(new := labels[(groups := levels.lookup(labels, "groups")[:-1]) == UNKNOWN]):
        return levels, packed, groups
    both = Levels(np.sort(np.concatenate([levels.labels, new]) if len(levels) else new))
    wider = _zeros(len(both), packed.shape[1])
    if len(levels):
        wider[both.labels.searchsorted(levels.labels)] = packed
    return both, wider, both.lookup(labels)[:-1]


def _add_block(
    block: Block,
    order: np.ndarray,
    bounds: np.ndarray,
    groups: np.ndarray,
    packed: np.ndarray,
    n_jobs: int | None,
) -> None:
    storage, p = block.storage, block.X.shape[1]
    X, values = storage.for_kernels(), UNWEIGHTED if storage.is_sparse else storage.values

    def add(share: tuple[int, int]) -> bool:
        work, (first, last) = new_work(p), share
        parts = order, bounds[first : last + 1], groups[first:last]
        return add_groups(X, values, block.y, block.weight, *parts, packed, work.table, work.step)

    n_shares = min(4 * count_threads(n_jobs), 1 + block.n_rows // 2**12)
    edges = bounds.searchsorted(np.linspace(0, block.n_rows, n_shares + 1))
    if not all(list(map_in_order(add, pairwise(edges), n_jobs))):
        block.require_finite()
        sizes = np.append(np.abs(storage.toarray()).max(axis=0), np.abs(block.y).max())
        raise refuse_magnitude(int(sizes.argmax()), p, "large", block.column_names)
