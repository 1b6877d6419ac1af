"""Panel: a coded table seen as dense features beside the levels of its absorbed factors."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, cast

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.data.design.coding import Coding
from fastreg.data.source import BLOCK_SIZE, Source
from fastreg.data.storage.base import Codes, codes_in
from fastreg.data.storage.grouping import Grouping
from fastreg.kernels.absorb.levels import (
    AHEAD,
    add_rows,
    find_margins,
    number_levels,
    subtract_effects,
)
from fastreg.kernels.vector.simd import LANES, aligned_zeros


def _widened(shift: np.ndarray, table: np.ndarray) -> np.ndarray:
    return frozen(np.append(shift, np.zeros(table.shape[1] - len(shift))))


class Rows(NamedTuple):
    """Tables of levels have a column for each of [X y], the weight and the rows, then padding."""

    block: Block  # its X is dense, and has the features alone
    levels: np.ndarray  # (n, factors) uint32

    @property
    def X(self) -> np.ndarray:
        return cast(np.ndarray, self.block.X)

    def with_targets(self, y: np.ndarray, weight: np.ndarray) -> "Rows":
        return Rows(self.block._replace(y=frozen(y), weight=frozen(weight)), self.levels)

    def less(self, shift: np.ndarray, effects: np.ndarray) -> "Rows":
        """The rows without a `shift` and the `effects` of their levels."""
        flat, y = np.empty(self.X.size + LANES), np.empty(self.block.y.shape)
        rows, scratch = (self.X, self.block.y, self.levels), aligned_zeros(AHEAD, LANES)
        subtract_effects(*rows, _widened(shift, effects), frozen(effects), scratch, flat, y)
        X = flat[:-LANES].reshape(self.X.shape)
        return Rows(self.block._replace(X=frozen(X), y=frozen(y)), self.levels)

    def add_to(self, sums: np.ndarray, shift: np.ndarray) -> None:
        """Add each row, shifted and weighted, to the `sums` of its levels."""
        rows = self.X, self.block.y, self.levels, self.block.weight
        add_rows(*rows, _widened(shift, sums), aligned_zeros(AHEAD, LANES), sums)

    def margins(self, shift: np.ndarray, coef: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """`(X - shift) @ coef`, plus the `effects` of each row's levels."""
        out = np.empty(len(self.levels))
        find_margins(self.X, self.levels, frozen(shift), frozen(coef), frozen(effects), out)
        return out

    def total(self, values: np.ndarray) -> np.ndarray:
        """For each row, the sum of the `values` of its levels."""
        return self.margins(values[:0], values[:0], values)

    def only(self, values: np.ndarray, left_out: np.ndarray | None) -> np.ndarray:
        """A value for each row, or one for all if empty, made 0 in the `marked` levels."""
        if left_out is None:
            return values
        kept = self.total(left_out) == 0
        return frozen(values * kept if len(values) else kept, np.float64)


Reader = Callable[[Block], Rows]  # such as `Panel.part`


def marked(chosen: np.ndarray) -> np.ndarray | None:
    """1 for each level that is not `chosen`, and last for none. None if all are chosen."""
    return None if chosen.all() else np.append(~chosen, 1.0)


def largest_first(coding: Coding, columns: Iterable[int]) -> tuple[int, ...]:
    return tuple(sorted(columns, key=lambda j: (-len(coding.levels[j]), j)))


class Panel:
    """Levels are numbered through the factors in turn. One more number stands for none."""

    def __init__(self, coding: Coding, columns: Sequence[int]) -> None:
        ends = np.cumsum([len(coding.levels[j]) for j in columns]).tolist()
        self.spans = list(map(slice, [0, *ends], ends))  # the levels of each factor
        self.n_levels = ends[-1]
        self._factors = np.array(
            [
                (list(coding.levels).index(j), coding.spans[j].start, span.start, span.stop)
                for j, span in zip(columns, self.spans, strict=True)
            ]
        )
        self._only_numbers = len(columns) == len(coding.levels) and not coding.products

        # Where the levels and the other features lie among the coding's features.
        self.dummies = np.r_[tuple(coding.spans[j] for j in columns)]
        self.features = np.delete(np.arange(coding.n_features), self.dummies)
        self.names = coding.feature_names[self.features]
        self._float32: np.ndarray | None = None
        self._by_cell: tuple[Grouping | None, list[np.ndarray]] = None, []

    def block_rows(self, source: Source) -> int:
        width = len(self.features) + len(self.spans) + source.n_targets
        return max(1, min(source.block_rows, BLOCK_SIZE // width))

    def in_float32(self, source: Source) -> np.ndarray:
        """For each feature, whether its values show the rounding of float32.

        They are judged once, by their values, since a table's columns come in one common dtype.
        Small whole numbers are exact.
        """
        if self._float32 is None:
            fits, whole = source.reduce_parts(self._fits_float32, operator.and_)
            self._float32 = fits & ~whole
        return self._float32

    def _fits_float32(self, source: Source) -> np.ndarray:
        """For each feature, whether float32 holds its values, and if so whether they are whole."""
        fits, whole = found = np.ones((2, len(self.features)), bool)
        for block in source.blocks():
            X = self.part(block).X[block.full_weight() > 0]
            with np.errstate(over="ignore"):
                fits &= (X.astype(np.float32) == X).all(axis=0)
            whole &= ((np.rint(X) == X) & (np.abs(X) <= 2**24)).all(axis=0)
            if not fits.any():
                break
        return found

    def _levels_by_cell(self, grouping: Grouping) -> list[np.ndarray]:
        """For each factor, its level in each cell of its group. Blocks share their grouping."""
        known, tables = self._by_cell
        if known is not grouping:
            tables = []
            for category, first, start, stop in self._factors:
                own = grouping.feature_by_cell(category) + (start - first)
                own[(own < start) | (own >= stop)] = self.n_levels
                tables.append(own.astype(np.uint32))
            self._by_cell = grouping, tables
        return tables

    def levels(self, block: Block) -> np.ndarray:
        codes = codes_in(block.X)
        assert codes is not None
        levels = np.empty((block.n_rows, len(self.spans)), np.uint32)
        _, cells, grouping, _ = codes
        for factor, table in enumerate(self._levels_by_cell(grouping)):
            group = grouping.places[self._factors[factor, 0]][0]
            number_levels(cells[group], grouping.starts[group], table, factor, levels)
        return frozen(levels)

    def without_features(self, block: Block) -> Rows:
        return Rows(block.without_features(), self.levels(block))

    def part(self, block: Block) -> Rows:
        if self._only_numbers and isinstance(block.X, Codes):
            X = block.X.numbers
        else:
            X = frozen(block.storage.matrix()[:, self.features].toarray())
        return Rows(block._replace(X=X, names=self.names), self.levels(block))
