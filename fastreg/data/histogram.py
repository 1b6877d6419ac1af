"""Histogram: the quantiles of any number of values, in bounded memory."""

from typing import NamedTuple

import numpy as np

_MOST_BINS = 2**16


class Histogram(NamedTuple):
    """The count or weight of each value, without as many of its last bits as leave few enough bins.

    That number follows from the set of values alone, so parts may merge in any order.
    """

    bins: np.ndarray  # int64, rising
    counts: np.ndarray
    lost_bits: int = 0

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray | None = None) -> "Histogram":
        keys = _in_order((values + 0.0).view(np.int64))
        if weights is None or (weights == 1).all():
            return cls(*np.unique(keys, return_counts=True)).coarse()
        return cls(keys[order := keys.argsort()], weights[order]).coarse()

    def coarse(self) -> "Histogram":
        """Equal bins as one, without the bits that would keep too many apart."""
        if not len(self.bins):
            return self
        differences, bits = (self.bins[1:] ^ self.bins[:-1]).view(np.uint64), 0
        if len(differences) >= _MOST_BINS:
            bits = int(np.partition(differences, -_MOST_BINS)[-_MOST_BINS]).bit_length()
        firsts = np.flatnonzero(np.r_[1, np.diff(bins := self.bins >> bits)])
        return Histogram(bins[firsts], np.add.reduceat(self.counts, firsts), self.lost_bits + bits)

    def __add__(self, other: "Histogram") -> "Histogram":  # type: ignore[override]
        bits = max(self.lost_bits, other.lost_bits)
        bins = np.concatenate([own.bins >> (bits - own.lost_bits) for own in (self, other)])
        order = bins.argsort(kind="stable")
        return Histogram(bins[order], np.append(self.counts, other.counts)[order], bits).coarse()

    def middles(self) -> np.ndarray:
        """The value in the middle of each bin."""
        return _in_order((self.bins << self.lost_bits) + 2**self.lost_bits // 2).view(np.float64)

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        """As R's and NumPy's by default."""
        values = _in_order(self.bins << self.lost_bits).view(np.float64)
        ranks, ends = shares * (self.counts.sum() - 1), self.counts.cumsum()
        low, high = (values[ends.searchsorted(own(ranks), "right")] for own in (np.floor, np.ceil))
        return np.asarray(low + (high - low) * (ranks % 1))


def _in_order(bits: np.ndarray) -> np.ndarray:
    """The bits of floats as integers that rise as the floats do, or the reverse."""
    return np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits)
