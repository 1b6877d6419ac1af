"""Interaction: the term of a Product. It is made of other terms, which each learn their own."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastreg.data.block import Index, all_finite, frozen, refuse_value
from fastreg.data.design.knots import Knots
from fastreg.data.design.levels import UNKNOWN
from fastreg.data.design.product import Product
from fastreg.data.design.terms import Category, Numbers, Rows, Term
from fastreg.data.tables.frames import Frame
from fastreg.data.tables.labels import BLANK
from fastreg.data.tables.table import Table, Wanted


class _Each(list[Any]):
    """What each part has seen."""

    def __add__(self, later: Any) -> "_Each":
        return _Each(a + b for a, b in zip(self, later, strict=True))


@dataclass(frozen=True, eq=False)
class Interaction(Term):
    title: str
    factors: tuple[Category, ...]
    number: int | None  # the table's column that multiplies it
    knots: Knots | None
    imputes: bool = False
    product: Product | None = None  # once it has learned
    # For each factor: the labels of the latest rows, and their levels.
    _last: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict, init=False)

    @property
    def _columns(self) -> tuple[int | None, int | None]:
        """Those of the number, and of the spline's x."""
        return self.number, None if self.knots is None else self.knots.column

    @property
    def _numbers(self) -> Numbers:
        return Numbers([column for column in self._columns if column is not None])

    @property
    def _learners(self) -> list[Term]:
        needs_means = self.imputes and self._numbers.columns and not self.product
        return [*self.factors, *filter(None, [self.knots]), *[self._numbers] * bool(needs_means)]

    @property
    def wanted(self) -> Wanted:
        return {**self._numbers.wanted, **{factor.column: True for factor in self.factors}}

    def blanks(self, frame: Frame, rows: Index) -> np.ndarray:
        terms = [*self.factors, *[self._numbers] * bool(self._numbers.columns)]
        return np.asarray(np.any([term.blanks(frame, rows) for term in terms], axis=0))

    def observe(self, rows: Rows) -> _Each:
        return _Each(term.observe(rows) for term in self._learners)

    def learned(self, observed: _Each, table: Table) -> "Interaction | None":
        found: list[Any] = [
            term.learned(own, table) for term, own in zip(self._learners, observed, strict=True)
        ]
        if None in found:
            return None
        n, fills = len(self.factors), self.product and self.product.fills
        if isinstance(last := found[-1], Numbers) and last.means is not None:
            fills = float(last.means[0]), float(last.means[-1])
        levels = tuple(factor.levels for factor in found[:n])
        product = Product(levels, found[n].spline if self.knots else None, fills or None)
        return replace(self, product=product.require_modest(self.title))

    def cells(self, rows: Rows, ignore_unknown: bool) -> np.ndarray | None:
        """Each row's cell, or one past the last if a level is unknown. None without factors."""
        cells, is_unknown = None, False
        for i, factor in enumerate(self.factors):
            assert factor.levels is not None and self.product is not None
            found = factor.labels(rows.frame, rows.chosen)
            known, table = self._last.get(i, (None, found.labels))
            if known is not found.labels:
                table = factor.levels.lookup(found.labels, factor.title, found.untyped)
                self._last[i] = found.labels, (table := table.astype(np.int32))
            levels = table.take(found.codes)
            if levels.min(initial=0) == UNKNOWN:
                is_unknown |= (is_new := levels == UNKNOWN)
                if ignore_unknown:
                    is_new = is_new & (found.codes == BLANK) & (not factor.blank_is_level)
                for row in np.flatnonzero(is_new)[:1]:
                    label = None if found.codes[row] == BLANK else found.labels[found.codes[row]]
                    factor.levels.refuse(factor.title, label, rows.number(row))
            cells = levels if cells is None else cells * len(factor.levels) + levels
        if cells is None or self.product is None:
            return None
        if is_unknown is not False:
            cells[is_unknown] = len(self.product) // self.product.shape[-1]
        return frozen(cells.view(np.uint32))

    def values(self, rows: Rows) -> list[np.ndarray | None]:
        """The number of each row, and the spline's x. Each is finite, or None if there is none."""
        fills = (self.imputes and self.product and self.product.fills) or (np.nan, np.nan)
        return [
            None if column is None else _finite(rows, column, fill)
            for column, fill in zip(self._columns, fills, strict=True)
        ]


def _finite(rows: Rows, column: int, fill: float) -> np.ndarray:
    if not all_finite(values := rows.frame.numbers(column, rows.chosen)):
        values = frozen(np.where(np.isnan(values), fill, values))
        for row in np.flatnonzero(~np.isfinite(values))[:1]:
            refuse_value("X", values[row], rows.number(row), repr(rows.frame.name(column)))
    return values
