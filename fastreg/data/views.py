"""Sources that read another Source: its blocks changed on the way, or some of its rows."""

import operator
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from fastreg.data.block import Block, Index
from fastreg.data.source import Encoder, Loader, Result, Source

_INHERITED = (
    *("n_rows", "n_features", "n_targets", "row_size", "feature_names"),
    *("is_sparse", "flat_target", "seekable", "n_jobs", "verbose"),
)


class View(Source):
    def __init__(self, parent: Source) -> None:
        self.__dict__.update({name: getattr(parent, name) for name in _INHERITED})
        self.parent = parent

    def configured(self, n_jobs: int | None = None, verbose: bool = False) -> Self:
        parent = self.parent.configured(n_jobs, verbose)
        return self._changed(parent=parent, n_jobs=parent.n_jobs, verbose=parent.verbose)

    def recoded(self, encode: Encoder) -> Self:
        return self._changed(parent=self.parent.recoded(encode))


class Transformed(View):
    """`step` of each block, run where the block is read. It keeps the rows and their order."""

    def __init__(self, parent: Source, step: Callable[[Block], Block]) -> None:
        super().__init__(parent)
        self.step = step

    def read(self, index: Index) -> Block:
        return self.step(self.parent.read(index))

    def loaders(self, block_rows: int) -> Iterator[Loader]:
        for load in self.parent.loaders(block_rows):
            yield lambda load=load: self.step(load())  # type: ignore[misc]

    def reduce(
        self,
        function: Callable[[Block], Result],
        merge: Callable[[Result, Result], Result] = operator.add,
        block_rows: int | None = None,
    ) -> Result:
        step = self.step
        return self.parent.reduce(
            lambda block: function(step(block)), merge, block_rows or self.block_rows
        )


class Subset(View):
    """The given rows of a seekable source. A `range` needs no index array and is read in place."""

    def __init__(self, parent: Source, rows: range | np.ndarray) -> None:
        super().__init__(parent)
        self.rows, self.n_rows = rows, len(rows)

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
        return self.parent.read(chosen)._replace(start=start)
