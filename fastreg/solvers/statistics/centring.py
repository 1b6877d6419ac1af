"""Centring: the point about which a solver sees the columns. X itself is never centred.

A solver subtracts the means by algebra, from the products that a pass returns. Where that would
cancel too many digits, the column is shifted as it is read, and algebra subtracts only the rest.
"""

from typing import NamedTuple

import numpy as np


def far_from_zero(mean: np.ndarray, variance: np.ndarray, digits: float) -> np.ndarray:
    """Whether centring a column's sum of squares by algebra would lose over `digits` digits."""
    return mean**2 > 10.0**digits * variance


class Centring(NamedTuple):
    """The columns about their means if there is an intercept, and otherwise about zero."""

    weight: float  # of all the rows
    variance: np.ndarray  # (p,), about the mean in either case; 0 for a constant column
    mean: np.ndarray  # (p,), of `X - shift`: what algebra subtracts
    shift: np.ndarray  # (p,): what the source has already subtracted
    squares: np.ndarray  # (p,): the weighted sum of squares of `X - shift - mean`
    y_mean: np.ndarray  # (k,)
    y_squares: np.ndarray  # (k,)

    @classmethod
    def of(
        cls,
        weight: float,
        mean: np.ndarray,
        variance: np.ndarray,
        n_features: int,
        fit_intercept: bool,
    ) -> "Centring":
        """The Centring for these means and variances of [X y]."""
        p = n_features
        if fit_intercept:
            centre, squares = mean, weight * variance
        else:
            centre, squares = np.zeros(len(mean)), weight * (variance + mean**2)
        return cls(
            weight, variance[:p], centre[:p], np.zeros(p), squares[:p], centre[p:], squares[p:]
        )

    @property
    def live(self) -> np.ndarray:
        """The columns that can change the fit. The others keep a coefficient of zero."""
        return self.squares > 0

    def shifted(self, shift: np.ndarray) -> "Centring":
        """The same centre, for a source that subtracts `shift` itself."""
        return self._replace(mean=self.mean - shift, shift=self.shift + shift)
