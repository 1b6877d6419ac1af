"""The residuals of many targets at every strength of a ridge, from fewer products than strengths.

In the coordinates of a `Spectrum`, an alpha predicts `(coordinates * gains) @ slopes`.
Within a band of neighbouring directions the gains form a Cauchy matrix, whose singular values fall
geometrically (Beckermann and Townsend, 2017). So about ten products give any number of alphas.
"""

from collections.abc import Iterator

import numpy as np

PANEL_ROWS = 64
_BAND = 128  # directions; narrower bands have a lower rank, but more products to mix
_TARGETS = 256  # at a time, so that their products stay in cache
_ROUNDING = 1e-14  # a smaller singular value is lost in the rounding of the sums


class Bands:
    """`gains` is (d, alphas), and `slopes` holds the coordinates of X'y as (d, targets)."""

    def __init__(self, gains: np.ndarray, slopes: np.ndarray) -> None:
        self._slopes, self._bases = slopes, []
        mixtures = [np.ones((1, gains.shape[1]))]  # the first part of every residual is y
        for first in range(0, len(gains), _BAND):
            band = slice(first, first + _BAND)
            largest = gains[band].max(axis=1)
            left, singular, right = np.linalg.svd(gains[band] / largest[:, None], False)
            kept = singular > _ROUNDING * singular[0]
            self._bases.append((band, left.T[kept] * largest))
            mixtures.append(-singular[kept, None] * right[kept])
        self._mixture = np.vstack(mixtures).T.copy()

    def residuals(self, coordinates: np.ndarray, y: np.ndarray) -> Iterator[np.ndarray]:
        """The residuals of a panel of rows as (n, targets, alphas), a few targets at a time."""
        n, k = y.shape
        scaled = [(band, coordinates[:, band] * basis[:, None]) for band, basis in self._bases]
        scratch = np.empty(self._mixture.shape[1] * n * min(k, _TARGETS))
        for first in range(0, k, _TARGETS):
            slopes = self._slopes[:, first : first + _TARGETS]
            width, filled = slopes.shape[1], n
            parts = scratch[: self._mixture.shape[1] * n * width].reshape(-1, width)
            parts[:n] = y[:, first : first + width]
            for band, rows in scaled:
                rows = rows.reshape(-1, rows.shape[2])
                np.matmul(rows, slopes[band], out=parts[filled : (filled := filled + len(rows))])
            mixed = self._mixture @ parts.reshape(-1, n, width).swapaxes(0, 1)
            yield mixed.swapaxes(1, 2)
