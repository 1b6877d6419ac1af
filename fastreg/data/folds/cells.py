"""Cells: disjoint groups of rows, such that each training and test set is a union of some of them.

A row's cell follows from its position alone, so one pass can serve every fold. A set of rows is
then a short vector, `counts`: how many times it takes each cell, which is nearly always 0 or 1.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial

import numpy as np

from fastreg.data.block import Block
from fastreg.data.device import uploaded
from fastreg.data.source import Source
from fastreg.data.views.basic import Filtered, Spliced, Subset
from fastreg.data.views.labels import Reweighted

EMPTY_FOLD = (
    "A training or test fold has no rows, or every `sample_weight` in it is zero. "
    "Lower `cv`, or shuffle the rows."
)


class Cells(ABC):
    count: int

    @abstractmethod
    def labels(self, start: int, stop: int) -> np.ndarray:
        """The cell of each of these rows."""

    def size(self, counts: np.ndarray) -> int | None:
        """The rows in a set, where that is known without a pass."""
        return None

    def pieces(self, block: Block) -> Iterator[tuple[int, Block]]:
        """Each cell that the block meets, with its rows there."""
        labels = self.labels(block.start, block.start + block.n_rows)
        order = np.argsort(labels, kind="stable")
        for cell, rows in enumerate(np.split(order, np.bincount(labels).cumsum()[:-1])):
            if len(rows):
                yield cell, block.select(rows)

    def positions(self, counts: np.ndarray, start: int, stop: int) -> np.ndarray:
        """The rows of a set that lie from `start` to `stop`, counted from `start`."""
        labels = self.labels(start, stop)
        if counts.max() > 1:
            return np.arange(len(labels)).repeat(counts[labels])
        return np.flatnonzero(counts.astype(bool)[labels])

    def view(self, source: Source, counts: np.ndarray) -> Source:
        """The rows of a set, in the order of the source. It is seekable if the source is."""
        if source.seekable and source.n_rows is not None:
            return Subset(source, uploaded(self.positions(counts, 0, source.n_rows), source.device))
        return Filtered(source, partial(self.positions, counts), self.size(counts))

    def reweighted(self, source: Source, counts: np.ndarray) -> Source:
        """All `resident` rows, with no weight outside the set, for solvers that read by columns."""
        if isinstance(source, Reweighted):
            return source.changed(parent=self.reweighted(source.parent, counts))
        weight = source.targets().read(slice(None)).full_weight()
        weight = weight * counts[self.labels(0, len(weight))]
        if not weight.any():
            raise ValueError(EMPTY_FOLD)
        return source.changed(weight=weight)


class Runs(Cells):
    """Cell c is the rows from `edges[c]` to `edges[c + 1]`. It needs no index array."""

    def __init__(self, edges: np.ndarray) -> None:
        self.edges, self.count = edges, len(edges) - 1

    def labels(self, start: int, stop: int) -> np.ndarray:
        return np.arange(self.count).repeat(np.diff(self.edges.clip(start, stop)))

    def size(self, counts: np.ndarray) -> int:
        return int(counts @ np.diff(self.edges))

    def pieces(self, block: Block) -> Iterator[tuple[int, Block]]:
        edges = (self.edges - block.start).clip(0, block.n_rows)
        for cell in np.flatnonzero(np.diff(edges)).tolist():
            yield cell, block.select(slice(int(edges[cell]), int(edges[cell + 1])))

    def view(self, source: Source, counts: np.ndarray) -> Source:
        if source.device or not source.seekable:
            return super().view(source, counts)
        return Spliced(source, self.edges[:-1].repeat(counts), self.edges[1:].repeat(counts))

    def between(self, start: int, stop: int) -> np.ndarray:
        """The set of the rows from one edge to another."""
        return ((self.edges[:-1] >= start) & (self.edges[1:] <= stop)).astype(np.intp)


class Labelled(Cells):
    """Any assignment at all, at a byte or two for each row."""

    def __init__(self, labels: np.ndarray) -> None:
        self._sizes = np.bincount(labels)
        self.count = len(self._sizes)
        self._labels = labels.astype(np.min_scalar_type(self.count))

    def labels(self, start: int, stop: int) -> np.ndarray:
        return self._labels[start:stop]

    def size(self, counts: np.ndarray) -> int:
        return int(counts @ self._sizes)
