"""Knots: the term that learns where a spline's argument lies, whatever the order of the rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastreg.data.block import Index
from fastreg.data.design.terms import Rows, Term
from fastreg.data.formula.columns import Curve
from fastreg.data.histogram import Histogram
from fastreg.data.storage.spline import Spline
from fastreg.data.tables.frames import Frame
from fastreg.data.tables.table import Table, Wanted


class _Extent(NamedTuple):
    least: float
    most: float
    histogram: Histogram

    def __add__(self, other: "_Extent") -> "_Extent":  # type: ignore[override]
        ends = min(self.least, other.least), max(self.most, other.most)
        return _Extent(*ends, self.histogram + other.histogram)


@dataclass(frozen=True, eq=False)
class Knots(Term):
    """Only rows with weight count. `bs` has its knots at their quantiles, and `s` evenly."""

    column: int
    curve: Curve
    spline: Spline | None = None  # it keeps one that it has

    @property
    def wanted(self) -> Wanted:
        return {self.column: False}

    def blanks(self, frame: Frame, rows: Index) -> np.ndarray:
        return np.isnan(frame.numbers(self.column, rows))

    @property
    def _n_quantiles(self) -> int:
        curve = self.curve
        return 0 if curve.function == "s" or curve.knots else curve.size - curve.degree

    def observe(self, rows: Rows) -> _Extent:
        x = rows.frame.numbers(self.column, rows.chosen)
        counted = np.isfinite(x)  # the others are refused or filled when their rows are read
        if (weights := rows.weights and rows.weights()) is not None:
            counted &= weights > 0
        x = x if counted.all() else x[counted]
        histogram = Histogram.of(x if self._n_quantiles and not self.spline else x[:0])
        return _Extent(x.min(initial=np.inf), x.max(initial=-np.inf), histogram)

    def learned(self, observed: _Extent, table: Table) -> "Knots":
        if self.spline is not None:
            return self
        curve, (low, high) = self.curve, self.curve.bounds or observed[:2]
        if not low < high or observed.least > observed.most:
            raise ValueError(
                f"{curve.name} needs two or more values of its column, but the rows have fewer. "
                "Leave it out, or give it `bounds=[low, high]`."
            )
        if curve.function == "s":
            return replace(self, spline=Spline.even(low, high, curve.size, curve.cyclic))
        inner = curve.knots or ()
        if self._n_quantiles:
            shares = np.linspace(0, 1, self._n_quantiles + 2)[1:-1]
            inner = tuple(observed.histogram.quantiles(shares))
        if not (np.diff(knots := [low, *inner, high]) > 0).all():
            raise ValueError(
                f"The knots of {curve.name} must rise from its least value to its largest, but "
                f"they are {', '.join(f'{knot:g}' for knot in knots)}. Lower `df`, or give other "
                "`knots` or `bounds`."
            )
        return replace(self, spline=Spline.clamped(knots, curve.degree))
