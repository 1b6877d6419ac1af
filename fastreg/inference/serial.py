"""Sums of scores that are correlated over time, under Bartlett's weights (Newey and West, 1987).

Two scores that lie `d` apart share `lags + 1 - d` of the windows of `lags + 1` rows. So the meat
is the sum of the squares of all windows' sums, over `lags + 1`. That takes no loop over the lags,
and two runs of rows join by the windows that straddle them.
"""

from typing import NamedTuple

import numpy as np


def usual_lags(n_periods: float) -> int:
    """The rule of thumb that statsmodels follows."""
    return int(4 * (n_periods / 100) ** (2 / 9))


def _running(scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The sum of the first so many rows, for each count. A count may lie beyond either end."""
    sums = np.zeros((len(scores) + 1, scores.shape[1]))
    np.cumsum(scores, axis=0, out=sums[1:])
    return sums.take(counts, axis=0, mode="clip")


class Stretch(NamedTuple):
    """Of a run of scores, with zeros before and after it."""

    lags: int
    meat: np.ndarray
    first: np.ndarray  # its first `lags` rows, or all if it has fewer
    last: np.ndarray  # and its last ones, backwards

    @classmethod
    def of(cls, scores: np.ndarray, lags: int) -> "Stretch":
        running = _running(scores, np.arange(-lags, len(scores) + lags + 1))
        windows = running[lags + 1 :] - running[: -lags - 1]
        ends = scores[:lags].copy(), scores[::-1][:lags].copy()
        return cls(lags, windows.T @ windows / (lags + 1), *ends)

    def then(self, later: "Stretch") -> "Stretch":
        """The Stretch of both runs."""
        lags, counts = self.lags, np.arange(1, self.lags + 1)
        across = _running(self.last, counts).T @ _running(later.first, counts[::-1]) / (lags + 1)
        first, last = np.vstack([self.first, later.first]), np.vstack([later.last, self.last])
        return Stretch(lags, self.meat + later.meat + across + across.T, first[:lags], last[:lags])
