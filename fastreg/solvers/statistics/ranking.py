"""Ranking: sums over the rows in the order of a score, in constant memory.

Rows with equal scores share a cell. While the cells are too many, the scores lose their last bit,
so that neighbours merge. The cells therefore do not depend on how the rows came in blocks.
"""

from dataclasses import dataclass

import numpy as np

MOST_CELLS = 2**17


@dataclass(frozen=True, eq=False)
class Ranking:
    """`a + b` ranks the rows of both."""

    keys: np.ndarray  # rising
    sums: np.ndarray  # (quantities, cells)
    lost_bits: int

    @classmethod
    def of(cls, scores: np.ndarray, *quantities: np.ndarray) -> "Ranking":
        """The sums of these quantities, which like `scores` have a value for each row."""
        bits = np.abs(scores, dtype=np.float64).view(np.int64)  # they rise as the floats do
        return _ranked(np.where(scores < 0, -bits, bits), np.array(quantities, np.float64), 0)

    def __add__(self, other: "Ranking") -> "Ranking":
        lost = max(self.lost_bits, other.lost_bits)
        keys = np.concatenate([each.keys >> (lost - each.lost_bits) for each in (self, other)])
        return _ranked(keys, np.hstack([self.sums, other.sums]), lost)

    def in_bins(self, n_bins: int) -> np.ndarray:
        """The sums in bins that have equal shares of the first quantity. Ties stay together."""
        weight = self.sums[0]
        middles = (weight.cumsum() - weight / 2) / weight.sum()
        bins = np.minimum((middles * n_bins).astype(np.intp), n_bins - 1)
        return np.add.reduceat(self.sums, _starts(bins), axis=1)


def _starts(keys: np.ndarray) -> np.ndarray:
    """Where each run of equal keys starts."""
    return np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))[: len(keys)]


def _ranked(keys: np.ndarray, sums: np.ndarray, lost_bits: int) -> Ranking:
    order = keys.argsort(kind="stable")
    keys = keys[order]
    while len(starts := _starts(keys)) > MOST_CELLS:
        keys, lost_bits = keys >> 1, lost_bits + 1
    return Ranking(keys[starts], np.add.reduceat(sums[:, order], starts, axis=1), lost_bits)


def area_under_roc(ranking: Ranking) -> float:
    """The chance that a positive row outranks a negative one, or NaN if either kind is missing.

    The quantities are the weights of the negative rows and of the positive ones. A tie counts half.
    """
    negative, positive = ranking.sums
    pairs = negative.sum() * positive.sum()
    return float(positive @ (negative.cumsum() - negative / 2) / pairs) if pairs else np.nan
