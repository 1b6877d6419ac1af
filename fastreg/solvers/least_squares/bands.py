"""The residuals of many targets at every strength of a ridge, from fewer products than strengths.

In the coordinates of a `Spectrum`, an alpha predicts `(coordinates * gains) @ slopes`.
Within a band of neighbouring directions the gains form a Cauchy matrix, whose singular values fall
geometrically (Beckermann and Townsend, 2017). So about ten products give any number of alphas.
"""

from collections.abc import Iterator

import numpy as np

from fastreg.kernels.leverage import add_banded
from fastreg.kernels.vector.simd import LANES, aligned_zeros, padded
from fastreg.kernels.vector.tiles import STRIPS, in_strips

PANEL_ROWS = 64
_BAND = 96  # directions; narrower bands have a lower rank, but more products to mix
_TARGETS = 240  # at a time, in whole tiles, so that their slopes and residuals stay in cache
_ROUNDING = 1e-14  # a smaller singular value is lost in the rounding of the sums


class Bands:
    """`gains` is (d, alphas), and `slopes` holds the coordinates of X'y as (d, targets)."""

    def __init__(self, gains: np.ndarray, slopes: np.ndarray) -> None:
        self._slopes, self._n_alphas = in_strips(slopes), gains.shape[1]
        terms = []
        for first in range(0, len(gains), _BAND):
            largest = (band := gains[first : first + _BAND]).max(axis=1)
            left, singular, right = np.linalg.svd(band / largest[:, None], full_matrices=False)
            for r in range(np.count_nonzero(singular > _ROUNDING * singular[0])):
                terms.append((first, left[:, r] * largest, -singular[r] * right[r]))
        self._firsts = np.array([first for first, _, _ in terms], np.intp)
        self._bases = np.zeros((len(terms), _BAND))
        self._mixture = np.zeros((len(terms), padded(self._n_alphas)))
        for r, (_, basis, shares) in enumerate(terms):
            self._bases[r, : len(basis)], self._mixture[r, : len(shares)] = basis, shares

    def residuals(self, coordinates: np.ndarray, y: np.ndarray) -> Iterator[np.ndarray]:
        """The residuals of a panel of rows as (n, targets, alphas), a few targets at a time."""
        n, terms = len(y), (self._firsts, self._bases, self._mixture)
        across = aligned_zeros(coordinates.shape[1], padded(n))
        across[:, :n] = coordinates.T
        scaled = aligned_zeros(*self._bases.shape, LANES)
        parts = aligned_zeros(len(scaled), LANES, STRIPS * LANES)
        for first in range(0, y.shape[1], _TARGETS):
            own = y[:, None, first : first + _TARGETS]
            slopes = self._slopes[first // LANES : (first + _TARGETS) // LANES]
            out = np.zeros((padded(n), padded(self._n_alphas), len(slopes) * LANES))
            (residuals := out[:n, : self._n_alphas, : own.shape[2]])[:] = own
            add_banded(across, slopes, *terms, scaled, parts, out)
            yield residuals.swapaxes(1, 2)
