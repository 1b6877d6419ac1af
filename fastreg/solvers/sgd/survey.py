"""What a descent learns beforehand: the columns' statistics, and whether y is sorted."""

from typing import NamedTuple

from fastreg.data.block import Block
from fastreg.data.source import Source
from fastreg.solvers.statistics.column_stats import (
    ColumnStats,
    block_stats,
    resolved_variance,
    stats_block_rows,
)


class Overview(NamedTuple):
    """What one pass shows. `stats.n_rows` counts the rows that have weight."""

    stats: ColumnStats
    within: float  # the weighted squares of y about the mean of its own block
    n_blocks: int

    def merged(self, other: "Overview") -> "Overview":
        stats = self.stats.merged(other.stats)
        return Overview(stats, self.within + other.within, self.n_blocks + other.n_blocks)

    @property
    def is_sorted(self) -> bool:
        """Whether y differs between blocks by clearly more than chance."""
        total = self.stats.variance[-1] * self.stats.weight
        return bool(self.within < total * (0.98 - 2 * self.n_blocks / self.stats.n_rows))


def _stats_of(block: Block) -> ColumnStats:
    return block_stats(block)._replace(n_rows=block.n_weighted)


def _overview_of(block: Block) -> Overview:
    stats = _stats_of(block)
    return Overview(stats, stats.variance[-1] * stats.weight, 1)


def survey(source: Source) -> Overview:
    """The overview from one pass, which also finds NaN and infinity."""
    rows = stats_block_rows(source) if source.seekable else None
    found = source.reduce(_overview_of, Overview.merged, rows)
    variance = resolved_variance(found.stats.variance, found.stats.mean)
    stats = found.stats._replace(n_rows=int(found.stats.n_rows), variance=variance)
    return found._replace(stats=stats)


def with_rows(stats: ColumnStats | None, data: Source | Block) -> ColumnStats:
    """The statistics so far, and those of some more rows."""
    more = _stats_of(data) if isinstance(data, Block) else survey(data).stats
    return more if stats is None else stats.merged(more)
