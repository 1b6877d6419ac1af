"""HeldColumns: a copy of the columns that the fits to some rows work on, kept from fit to fit."""

from functools import cached_property
from typing import Any

import numpy as np

from fastreg.data.block import frozen
from fastreg.data.columns import ByColumns
from fastreg.data.source import Source
from fastreg.data.storage import Stored, stack_rows, storage_of
from fastreg.data.storage.column_major import ColumnMajor
from fastreg.data.views.basic import InMemory

_LEAST_ROWS = 4096  # in a block of copied columns


class HeldColumns:
    def __init__(self, source: Source, columns: np.ndarray | None = None) -> None:
        """`columns` holds all of the source's columns as rows, if they are at hand."""
        self.source = source
        self._columns: Stored = np.empty((0, 0)) if columns is None else columns
        self._numbers = np.arange(self._columns.shape[0])

    @cached_property
    def X(self) -> ByColumns:
        return ByColumns(self.source)

    def keep(self, chosen: np.ndarray, likely: np.ndarray) -> None:
        """Missing columns join those that are kept, unless most of these are no longer wanted."""
        if np.count_nonzero(chosen[self._numbers]) == np.count_nonzero(chosen):
            return
        wanted = np.flatnonzero(chosen | likely)
        new = np.setdiff1d(wanted, self._numbers, assume_unique=True)
        if len(new) > len(wanted) / 2 or len(self._numbers) > 2 * len(wanted):
            self._numbers, self._columns = wanted, self.X.gather(wanted)
        else:
            self._numbers = np.append(self._numbers, new)
            self._columns = stack_rows([self._columns, self.X.gather(new)])

    def widened(self, chosen: np.ndarray) -> np.ndarray:
        """All the kept columns, if the `chosen` have most of their entries. That spares a copy."""
        if not self.source.is_sparse or not isinstance(self._columns, tuple):
            return chosen
        sizes = np.diff(self._columns.indptr)
        if 2 * sizes @ chosen[self._numbers] > sizes.sum():
            chosen = np.zeros_like(chosen)
            chosen[self._numbers] = True
        return chosen

    def some(self, chosen: np.ndarray) -> tuple[np.ndarray, Stored]:
        """The numbers of these columns, in the order in which they are kept, and the columns."""
        places = np.flatnonzero(chosen[self._numbers])
        if len(places) == len(self._numbers):
            return self._numbers, self._columns
        return self._numbers[places], storage_of(self._columns).rows(places)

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
        shape = {"n_features": len(numbers), "row_size": len(numbers), "feature_names": None}
        return HeldColumns(InMemory(self.source, blocks).changed(counters=(), **shape), columns)
