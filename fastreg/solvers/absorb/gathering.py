"""One pass over a panel: its Moments, and its sums for each level and each pair of levels."""

from copy import deepcopy
from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.data.source import NO_ROWS, Source
from fastreg.kernels.vector.simd import aligned_zeros, padded
from fastreg.solvers.absorb.pairs import Pairs
from fastreg.solvers.absorb.panel import Panel, Reader, Rows
from fastreg.solvers.statistics.measuring import block_moments
from fastreg.solvers.statistics.moments import Moments


class Gathered(NamedTuple):
    moments: Moments
    sums: (
        np.ndarray
    )  # for each level, of the shifted columns, the weight and the rows that have any
    shift: np.ndarray
    pairs: Pairs | None

    def merged(self, other: "Gathered") -> "Gathered":
        """The sums of both, which may be in the tables of these."""
        moments, q = self.moments + other.moments, len(self.shift)
        if not self.moments.weight:  # then its shift may be far off
            return deepcopy(other)._replace(moments=moments)
        self.sums[:, :q] += other.sums[:, q, None] * (other.shift - self.shift)
        self.sums[:] += other.sums
        if self.pairs and other.pairs:
            self.pairs.merge(other.pairs)
        return self._replace(moments=moments)


def _gather_part(
    panel: Panel, read: Reader, shift: np.ndarray | None, with_pairs: bool, source: Source
) -> Gathered:
    """Threads read and measure the blocks, which go into one set of tables in their order."""

    def measure(block: Block) -> tuple[Rows, Moments]:
        rows = read(block)
        if with_pairs and rows.levels.max() == panel.n_levels and rows.block.total_weight:
            raise ValueError("A row has no level of an absorbed column. Pass the table.")
        return rows, block_moments(rows.block)

    pairs, moments, sums = Pairs(panel.spans, source.n_jobs) if with_pairs else None, None, None
    for rows, own in source.map(measure, panel.block_rows(source)):
        moments = own if moments is None else moments + own
        if sums is None:
            sums = aligned_zeros(panel.n_levels + 1, padded(len(own.mean) + 2))
        if own.weight:
            rows.add_to(sums, shift := own.mean if shift is None else shift)
            if pairs:
                pairs.add(rows.levels, rows.block.weight)
    if moments is None or sums is None:
        raise ValueError(NO_ROWS)
    if pairs:
        pairs.settle()
    return Gathered(moments, sums, np.array(moments.mean if shift is None else shift), pairs)


def gather(
    source: Source,
    panel: Panel,
    read: Reader,
    shift: np.ndarray | None = None,
    with_pairs: bool = False,
) -> Gathered:
    """The sums of one pass. The `shift` is by default the mean of the first rows."""
    work = partial(_gather_part, panel, read, shift, with_pairs)
    found = source.reduce_parts(work, Gathered.merged)
    found.moments.centring(True)  # it raises on a total weight of 0, and on magnitudes out of range
    return found
