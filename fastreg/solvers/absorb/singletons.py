"""Singletons: rows that are alone in a level, or become so once other singletons are gone.

Their effects fit them exactly, so they say nothing of the coefficients (Correia, 2015). One pass
finds them all. Each level sums the records of its rows: where one row is left, that sum is the row,
which can then be taken out of its other levels.
"""

from typing import Any, NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.data.source import Source
from fastreg.kernels.absorb.census import WORDS, add_records, write_records
from fastreg.kernels.vector.simd import aligned_zeros
from fastreg.solvers.absorb.panel import Panel, Reader, Rows
from fastreg.solvers.statistics.measuring import block_moments
from fastreg.solvers.statistics.moments import Moments


class Singletons(NamedTuple):
    y: np.ndarray
    weight: np.ndarray
    counted: np.ndarray  # (levels,): whether it has other rows


def _blank_records(n: int, n_factors: int, n_targets: int) -> np.ndarray:
    width = -(-(3 + n_factors + 2 * n_targets) // WORDS) * WORDS
    return aligned_zeros(n, width // 2).view(np.uint32)


def _records_of(rows: Rows) -> np.ndarray:
    y, weight = rows.block.y, rows.block.weight
    records = _blank_records(len(y), rows.levels.shape[1], y.shape[1])
    return records[: write_records(rows.levels, weight, y, records, records.view(np.float64))]


class Census:
    def __init__(self, panel: Panel, read: Reader, source: Source) -> None:
        """One pass. `read` gives rows without features, whose `moments` it keeps too."""
        self._spans, self._n_values = panel.spans, 1 + source.n_targets
        self._table = _blank_records(panel.n_levels + 1, len(panel.spans), source.n_targets)

        def measure(block: Block) -> tuple[np.ndarray, Moments]:
            return _records_of(rows := read(block)), block_moments(rows.block)

        self.moments: Any = 0
        for records, moments in source.map(measure, panel.block_rows(source)):
            add_records(records, len(self._spans), 1, self._table)
            self.moments += moments

    def merged(self, other: "Census") -> "Census":
        self._table += other._table
        self.moments += other.moments
        return self

    def _values(self, records: np.ndarray) -> np.ndarray:
        """The weight and y of each."""
        return records.view(np.float64)[:, -self._n_values :]

    def singletons(self, most_weight: float) -> Singletons:
        """The singletons so far. A row of more than `most_weight` stands for several."""
        table, last, found = self._table, len(self._spans), [self._table[:0]]
        suspects = [span.start + np.flatnonzero(table[span, 0] == 1) for span in self._spans]
        while any(map(len, suspects)):
            for factor in range(last):
                lone = table[np.unique(suspects[factor][table[suspects[factor], 0] == 1])]
                found.append(lone := lone[self._values(lone)[:, 0] <= most_weight])
                add_records(lone, last, -1, table)
                suspects = [np.append(own, lone[:, 1 + j]) for j, own in enumerate(suspects)]
                suspects[factor] = suspects[factor][:0]
        counted, records = table[:-1, 0] > 0, np.concatenate(found)
        add_records(records, last, 1, table)  # the table is as it was
        values = self._values(records)
        return Singletons(values[:, 1:], values[:, 0], counted)
