"""The training and test set of each split: views of the rows, or Moments.

For squared-error models on tall data, one pass measures the Moments of each cell. Every set is
then a sum of cells, never a difference, which would lose digits.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from fastreg.data.block import Block
from fastreg.data.design.coding import Coding
from fastreg.data.folds.cells import EMPTY_FOLD, Cells, Runs
from fastreg.data.folds.splits import Split
from fastreg.data.memory import fits_in_memory
from fastreg.data.source import Source
from fastreg.data.threads import count_threads
from fastreg.solvers import choose
from fastreg.solvers.least_squares.normal_equations import factorise
from fastreg.solvers.objective import Objective
from fastreg.solvers.statistics.column_stats import NO_WEIGHT
from fastreg.solvers.statistics.measuring import (
    FirstRead,
    block_moments,
    exact_is_free,
    first_moments,
    measure,
    moments_block_rows,
    moments_bytes,
    moments_size,
    polynomial_read,
)
from fastreg.solvers.statistics.moments import Moments

Data = TypeVar("Data", bound=Source | Moments)


def _of_piece(refine_later: bool, coding: Coding | None, piece: Block) -> Moments:
    if refine_later and not exact_is_free(piece.n_rows, piece.X.shape[1], piece.y.shape[1]):
        return first_moments(piece, exact=False)
    return block_moments(piece, coding=coding)


def _of_pieces(
    cells: Cells, of_piece: Callable[[Block], Moments], block: Block
) -> dict[int, Moments]:
    return {cell: of_piece(piece) for cell, piece in cells.pieces(block)}


def _merge_pieces(total: dict[int, Moments], part: dict[int, Moments]) -> dict[int, Moments]:
    for cell, moments in part.items():
        total[cell] = total[cell] + moments if cell in total else moments
    return total


class CellMoments:
    """The Moments of any set of cells. Partial sums are kept in a binary tree, and so shared."""

    def __init__(self, source: Source, cells: Cells) -> None:
        self.source, self.cells = source, cells
        # Rows that can be read again are refined later, and only if a fit needs it.
        of_piece = partial(_of_piece, source.seekable, source.coding)
        rows = choose.uncompiled_if_small(source)
        first = polynomial_read(source) or FirstRead(rows, of_piece, moments_block_rows(source))
        block_rows = first.block_rows
        if not isinstance(cells, Runs):  # every block is shared out among the cells
            block_rows *= min(cells.count, 3)
        of_block = partial(_of_pieces, cells, first.of_block)
        self._leaves = first.source.reduce(of_block, _merge_pieces, block_rows)
        self._sums: dict[tuple[int, int], Moments | None] = {}

    @staticmethod
    def fit_in_memory(source: Source, cells: Cells) -> bool:
        in_flight = 0 if isinstance(cells, Runs) else 2 * count_threads(source.n_jobs) + 1
        each = moments_size(source)
        return fits_in_memory(moments_bytes(source) + each * cells.count * (2 + in_flight))

    def total(self, counts: np.ndarray) -> Moments:
        moments, source = self._sum(counts.tolist(), 0), self.source
        if moments is None:
            raise ValueError(EMPTY_FOLD)
        names, flat = source.feature_names, source.flat_target
        return replace(moments, feature_names=names, flat_target=flat, coding=source.coding)

    def _sum(self, counts: list[int], first: int) -> Moments | None:
        """The Moments of the cells from `first` on, if they hold any rows."""
        span, whole = (first, len(counts)), set(counts) == {1}
        if whole and span in self._sums:
            return self._sums[span]
        if not any(counts):
            return None
        if half := len(counts) // 2:
            parts = [self._sum(counts[:half], first), self._sum(counts[half:], first + half)]
        else:
            parts = [self._leaves.get(first)] * counts[0]
        found = [part for part in parts if part is not None]
        total = sum(found[1:], found[0]) if found else None
        if whole:
            self._sums[span] = total
        return total

    def refine(self, counts: np.ndarray) -> None:
        """Read the unrefined ones among these cells again."""
        unrefined = [
            cell for cell, leaf in self._leaves.items() if counts[cell] and not leaf.refined
        ]
        for cell in unrefined:
            alone = (np.arange(self.cells.count) == cell).astype(np.intp)
            refined = measure(self.cells.view(self.source, alone))
            self._leaves[cell] = replace(refined, coding=None, feature_names=None)  # as the others
            self._sums.clear()


class Fold(NamedTuple, Generic[Data]):
    train: Data
    test: Data
    split: Split


def fold_of_rows(source: Source, split: Split) -> Fold[Source]:
    train, test = split.views(source)
    if train.n_rows == 0 or test.n_rows == 0:
        raise ValueError(EMPTY_FOLD)
    return Fold(train, test, split)


class SquaredErrorFolds:
    """The data of each split, to be iterated once, and `whole`, which holds all the rows.

    They are Moments if `tall` asks for that and memory allows. Moments are refined where a
    least-squares fit with the penalty of `weakest` would need it.
    """

    def __init__(
        self, source: Source, splits: Iterator[Split], tall: bool, weakest: Objective | None = None
    ) -> None:
        first = next(splits)
        self.source, self._splits, self._weakest = source, chain([first], splits), weakest
        self._moments: CellMoments | None = None
        self.whole: Source | Moments = source
        if tall and CellMoments.fit_in_memory(source, first.cells):
            everything = np.ones(first.cells.count, np.intp)
            self.whole = self._training_moments(Split(first.cells, everything, everything))
            if self.whole.weight == 0:
                raise ValueError(NO_WEIGHT)

    @property
    def n_jobs(self) -> int | None:
        """The threads for whole folds. A stream has one reader at a time, and threads within."""
        return self.source.n_jobs if self._moments is not None or self.source.seekable else 1

    def _training_moments(self, split: Split) -> Moments:
        if self._moments is None or self._moments.cells is not split.cells:
            self._moments = CellMoments(self.source, split.cells)
        moments = self._moments.total(split.train)
        if self._weakest is None or moments.refined or moments.weight == 0:
            return moments
        if factorise(moments, self._weakest).well_conditioned:
            return moments
        self._moments.refine(split.train + split.test)
        return self._moments.total(split.train)

    def __iter__(self) -> Iterator[Fold]:
        return map(self._of_rows if self._moments is None else self._of_moments, self._splits)

    def _of_moments(self, split: Split) -> Fold:
        train = self._training_moments(split)
        assert self._moments is not None
        test = self._moments.total(split.test)
        if train.weight == 0 or test.weight == 0:
            raise ValueError(EMPTY_FOLD)
        return Fold(train, test, split)

    def _of_rows(self, split: Split) -> Fold:
        fold = fold_of_rows(self.source, split)
        if self.source.resident:
            return fold._replace(train=split.cells.reweighted(self.source, split.train))
        return fold
