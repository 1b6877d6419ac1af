"""Singletons: rows that are alone in a level, or become so once other singletons are gone.

Their effects fit them exactly, so they say nothing of the coefficients (Correia, 2015). One pass
finds them all. Each level counts its rows, and keeps the exclusive or of their bits: where one row
is left, those bits are that row, which can then be taken out of its other levels.
"""

from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.kernels.absorb.levels import tally_rows
from fastreg.solvers.absorb.panel import Panel, Rows


class Singletons(NamedTuple):
    block: Block  # their y and weights, beside an X of no columns
    counted: np.ndarray  # (levels,): whether it has other rows


class Census:
    def __init__(self, panel: Panel, n_targets: int) -> None:
        self._spans = panel.spans
        self._table = np.zeros((panel.n_levels + 1, len(panel.spans) + 1 + n_targets), np.int64)

    def add(self, rows: Rows) -> None:
        weight, y = (frozen(values.view(np.int64)) for values in (rows.block.weight, rows.block.y))
        tally_rows(rows.levels, weight, y, 1, self._table)

    def singletons(self, most_weight: float) -> Singletons:
        """The singletons so far. A row of more than `most_weight` stands for several."""
        table, last, found = self._table.copy(), len(self._spans), []
        suspects = [np.arange(span.start, span.stop) for span in self._spans]
        while any(map(len, suspects)):
            for factor in range(last):
                lone = np.unique(suspects[factor][table[suspects[factor], factor] == 1])
                lone = lone[table[lone, last].view(np.float64) <= most_weight]
                found.append(rows := table[lone])
                rows[:, factor] = lone
                levels = frozen(rows[:, :last].astype(np.uint32))
                tally_rows(levels, frozen(rows[:, last]), frozen(rows[:, last + 1 :]), -1, table)
                suspects = [np.append(own, rows[:, j]) for j, own in enumerate(suspects)]
                suspects[factor] = lone[:0]
        values = np.concatenate(found)[:, last:].view(np.float64)
        X, y, weight = map(frozen, (values[:, :0], values[:, 1:], values[:, 0]))
        counted = np.concatenate([table[span, j] > 0 for j, span in enumerate(self._spans)])
        return Singletons(Block(X, y, weight, 0, range(len(y))), counted)
