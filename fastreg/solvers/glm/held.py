"""HeldColumns: a copy of the columns that the fits to some rows work on, kept from fit to fit."""

from functools import cached_property, reduce
from operator import iadd
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.block import Block, Index, frozen
from fastreg.data.columns import ByColumns
from fastreg.data.source import Source
from fastreg.data.storage.column_major import ColumnMajor
from fastreg.data.storage.sparse import Sparse
from fastreg.data.views.basic import InMemory
from fastreg.kernels.rows import Rows
from fastreg.solvers.elastic_net.column_descent import combine

_MOST_PARTS = 12  # each of which was gathered in a pass
_LEAST_ROWS = 4096  # in a block of copied columns


class Part(NamedTuple):
    numbers: np.ndarray
    columns: Rows  # as rows


class HeldColumns:
    def __init__(self, source: Source, columns: np.ndarray | None = None) -> None:
        """`columns` holds all of the source's columns as rows, if they are at hand."""
        self.source = source
        self.parts = [] if columns is None else [Part(np.arange(len(columns)), columns)]

    @cached_property
    def X(self) -> ByColumns:
        return ByColumns(self.source)

    def keep(self, chosen: np.ndarray, likely: np.ndarray) -> None:
        """Missing columns join those that are kept, unless most of these are no longer wanted."""
        wanted, kept = chosen | likely, np.zeros_like(chosen)
        for part in self.parts:
            kept[part.numbers] = True
        if self.parts and not (chosen & ~kept).any():
            return
        if len(self.parts) >= _MOST_PARTS or kept.sum() > 4 * (kept & wanted).sum():
            self.parts, kept = [], np.zeros_like(kept)
        new = np.flatnonzero(wanted & ~kept)
        self.parts.append(Part(new, self.X.gather(new)))

    def combined(self, numbers: Index, coef: np.ndarray) -> np.ndarray:
        """`X[:, numbers] @ coef`, where each column with a coefficient is kept."""
        spread, n_jobs = np.zeros(self.source.n_features), self.source.n_jobs
        spread[numbers] = coef
        return reduce(iadd, (combine(columns, spread[own], n_jobs) for own, columns in self.parts))

    def copied(self, numbers: np.ndarray) -> "HeldColumns":
        """Those of a new Source: a copy of these dense columns, in the rows that have weight."""
        columns, rows = np.asarray(self.X.gather(numbers)), self.X.targets
        if not rows.weight.all():
            kept = np.flatnonzero(rows.weight)
            columns, rows = frozen(columns.take(kept, axis=1)), rows.select(kept)
        X: Any = ColumnMajor.of_array(columns.T)
        rows, n = rows._replace(X=X, names=None), rows.n_rows
        step = -(-n // max(1, n // _LEAST_ROWS // 2 * 2))
        blocks = [rows.select(slice(first, first + step)) for first in range(0, n, step)]
        return HeldColumns(self._holding(blocks).changed(counters=()), columns)

    def compacted(self, numbers: np.ndarray) -> "HeldColumns":
        """Those of a new Source: a copy of these sparse columns, by rows."""
        source = self.source
        places = np.full(source.n_features, len(numbers), np.uint32)
        places[numbers] = np.arange(len(numbers))

        def moved(block: Block) -> list[Block]:
            X = Sparse(block.storage.for_kernels()).moved(places, len(numbers))
            return [block._replace(X=X, names=None)]

        return HeldColumns(self._holding(source.reduce(moved, iadd, source.long_block_rows)))

    def _holding(self, blocks: list[Block]) -> Source:
        shape = {"n_features": blocks[0].X.shape[1], "row_size": blocks[0].storage.row_size}
        return InMemory(self.source, blocks).changed(feature_names=None, **shape)
