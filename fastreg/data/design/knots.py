"""Knots: the term that learns where a spline's argument lies, whatever the order of the rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastreg.data.block import Index
from fastreg.data.design.terms import Rows, Term
from fastreg.data.formula.columns import Curve
from fastreg.data.storage.spline import Spline
from fastreg.data.tables.frames import Frame
from fastreg.data.tables.table import Table, Wanted

_MOST_BINS = 2**16


class _Histogram(NamedTuple):
    """The count of each value, without as many of its last bits as leave few enough bins.

    That number follows from the set of values alone, so parts may merge in any order.
    """

    bins: np.ndarray  # int64, rising
    counts: np.ndarray
    lost_bits: int = 0

    @classmethod
    def of(cls, values: np.ndarray) -> "_Histogram":
        return cls(
            *np.unique(_in_order((values + 0.0).view(np.int64)), return_counts=True)
        ).coarse()

    def coarse(self) -> "_Histogram":
        """Equal bins as one, without the bits that would keep too many apart."""
        if not len(self.bins):
            return self
        differences, bits = (self.bins[1:] ^ self.bins[:-1]).view(np.uint64), 0
        if len(differences) >= _MOST_BINS:
            bits = int(np.partition(differences, -_MOST_BINS)[-_MOST_BINS]).bit_length()
        firsts = np.flatnonzero(np.r_[1, np.diff(bins := self.bins >> bits)])
        return _Histogram(bins[firsts], np.add.reduceat(self.counts, firsts), self.lost_bits + bits)

    def __add__(self, other: "_Histogram") -> "_Histogram":  # type: ignore[override]
        bits = max(self.lost_bits, other.lost_bits)
        bins = np.concatenate([own.bins >> (bits - own.lost_bits) for own in (self, other)])
        order = bins.argsort(kind="stable")
        return _Histogram(bins[order], np.append(self.counts, other.counts)[order], bits).coarse()

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        """As R's and NumPy's by default."""
        values = _in_order(self.bins << self.lost_bits).view(np.float64)
        ranks, ends = shares * (self.counts.sum() - 1), self.counts.cumsum()
        low, high = (values[ends.searchsorted(own(ranks), "right")] for own in (np.floor, np.ceil))
        return np.asarray(low + (high - low) * (ranks % 1))


def _in_order(bits: np.ndarray) -> np.ndarray:
    """The bits of floats as integers that rise as the floats do, or the reverse."""
    return np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits)


class _Extent(NamedTuple):
    least: float
    most: float
    histogram: _Histogram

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
        histogram = _Histogram.of(x if self._n_quantiles and not self.spline else x[:0])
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
