"""Sources that read another Source: in another storage, or some of its rows or columns."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fastreg.data.block import Block, Index
from fastreg.data.device import on_device
from fastreg.data.source import NO_ROWS, Loader, Result, Source, Transformed, View
from fastreg.data.storage.plain import plain


def _as_plain(block: Block) -> Block:
    return block if block.storage.is_sparse else block._replace(X=plain(block.X))


def uncompiled(source: Source) -> Source:
    """The same dense rows, in the storage that compiles nothing."""
    return Transformed(source, _as_plain)


def _of_columns(columns: np.ndarray, block: Block) -> Block:
    return block._replace(X=block.storage.columns(columns), names=None)


def with_columns(source: Source, columns: np.ndarray) -> Source:
    """The same rows with these columns alone, which lose their names."""
    narrow = Transformed(source, partial(_of_columns, columns))
    return narrow.changed(n_features=len(columns), feature_names=None, coding=None)


class InMemory(View):
    """Blocks that are kept as they were read, so that later passes convert nothing."""

    n_rows: int

    def __init__(self, parent: Source, blocks: list[Block]) -> None:
        super().__init__(parent)
        self.kept, self.seekable, self.verbose = blocks, False, False
        self.n_rows = sum(block.n_rows for block in blocks)

    def loaders(self, block_rows: int) -> Iterator[Loader]:
        return (partial(self.kept.__getitem__, b) for b in range(len(self.kept)))

    def reduce(self, function: Callable[[Block], Any], *args: Any, **options: Any) -> Any:
        if len(self.kept) > 1 or self.device:
            return super().reduce(function, *args, **options)
        self.count_pass()  # on a small table, handing out blocks would cost as much as the work
        return function(self.kept[0])


class Subset(View):
    """The given rows of a seekable source. A `range` needs no index array and is read in place."""

    def __init__(self, parent: Source, rows: range | np.ndarray) -> None:
        super().__init__(parent)
        self.rows, self.n_rows = rows, len(rows)

    def targets(self) -> Source:
        return Subset(self.parent.targets(), self.rows)

    def read(self, index: Index) -> Block:
        rows = self.rows
        chosen: Index
        if not isinstance(rows, range):
            chosen = rows[index]
        elif isinstance(index, slice) and rows.step == 1:
            chosen = slice(rows[index].start, rows[index].stop)
        elif isinstance(index, slice):
            chosen = np.arange(rows[index].start, rows[index].stop, rows.step)
        else:
            chosen = rows.start + rows.step * index
        start = index.start or 0 if isinstance(index, slice) else 0
        return _read_rows(self.parent, chosen)._replace(start=start)


class Spliced(View):
    """Runs of rows of a seekable source, end to end. They need no index array."""

    def __init__(self, parent: Source, starts: np.ndarray, stops: np.ndarray) -> None:
        super().__init__(parent)
        self._runs = starts, stops
        self._ends = np.cumsum(stops - starts)
        self._skipped = stops - self._ends
        self.n_rows = int(self._ends[-1])

    def targets(self) -> Source:
        return Spliced(self.parent.targets(), *self._runs)

    def read(self, index: Index) -> Block:
        start = 0
        if isinstance(index, slice):
            start, stop, _ = index.indices(self._ends[-1])
            index = np.arange(start, stop)
        rows = index + self._skipped[self._ends.searchsorted(index, "right")]
        return _read_rows(self.parent, rows)._replace(start=start)


def _read_rows(source: Source, rows: Index) -> Block:
    """As `read`, but in place where the row numbers form a run."""
    if isinstance(rows, slice) or not len(rows) or on_device(rows):
        return source.read(rows)
    first, last = int(rows[0]), int(rows[-1])
    if last - first < 16 * len(rows) and (rows[1:] > rows[:-1]).all():
        if last - first < len(rows):
            return source.read(slice(first, last + 1))
        if source.is_sparse:  # SciPy would scan all of a CSC matrix to pick rows from it
            return source.read(slice(first, last + 1)).select(rows - first)
    return source.read(rows)


def _kept(block: Block, rows: np.ndarray) -> Block:
    """`block.select(rows)` for rows in order, but in place where they form a run."""
    first, last = int(rows[0]), int(rows[-1])
    if last - first + 1 == len(rows) and (rows[1:] > rows[:-1]).all():
        return block.select(slice(first, last + 1))._replace(start=block.start)
    return block.select(rows)


class Filtered(View):
    """Some rows of a source that cannot seek. `keep(start, stop)` picks them from each block.

    A block keeps the `start` that it had in the parent. Blocks that are left empty are skipped.
    """

    def __init__(
        self, parent: Source, keep: Callable[[int, int], np.ndarray], n_rows: int | None = None
    ) -> None:
        super().__init__(parent)
        self.keep, self.n_rows, self.seekable = keep, n_rows, False

    def targets(self) -> Source:
        return Filtered(self.parent.targets(), self.keep, self.n_rows)

    def loaders(self, block_rows: int) -> Iterator[Loader]:
        for load in self.parent.loaders(block_rows):
            block = load()
            if len(rows := self.keep(block.start, block.start + block.n_rows)):
                yield partial(_kept, block, rows)

    def reduce(
        self,
        function: Callable[[Block], Result],
        merge: Callable[[Result, Result], Result] = operator.add,
        block_rows: int | None = None,
    ) -> Result:
        keep = self.keep

        def of_kept(block: Block) -> list[Result]:
            rows = keep(block.start, block.start + block.n_rows)
            return [function(_kept(block, rows))] if len(rows) else []

        def merge_kept(a: list[Result], b: list[Result]) -> list[Result]:
            return [merge(*a, *b)] if a and b else a + b

        for result in self.parent.reduce(of_kept, merge_kept, block_rows or self.block_rows):
            return result
        raise ValueError(NO_ROWS)

    def collect(
        self, function: Callable[[Block], np.ndarray], block_rows: int | None = None
    ) -> np.ndarray:
        """By `reduce`, which the folds of a cross-validation can share."""
        parts = self.reduce(lambda block: [function(block)], operator.iadd, block_rows)
        return np.concatenate(parts)
