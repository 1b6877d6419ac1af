"""The residuals of many targets at every strength of a ridge, from fewer products than strengths.

In the coordinates of a `Spectrum`, an alpha predicts `(coordinates * gains) @ slopes`.
Within a band of neighbouring directions the gains form a Cauchy matrix, whose singular values fall
geometrically (Beckermann and Townsend, 2017). So about ten products give any number of alphas.
Nearly half of those are so faint that float32, at twice the speed, loses no digit of their sum.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastreg.kernels.leverage import add_banded
from fastreg.kernels.vector.simd import LANES, aligned_zeros, padded
from fastreg.kernels.vector.tiles import STRIPS, in_strips

PANEL_ROWS = 64
_BAND = 96  # directions; narrower bands have a lower rank, but more products to mix
_TARGETS = 240  # at a time, in whole tiles, so that their slopes and residuals stay in cache
_ROUNDING = 1e-14  # a smaller singular value is lost in the rounding of the sums
_FAINT = 1e-7  # and so is the rounding of float32 in the term of a smaller one


class _Terms(NamedTuple):
    """Those of the negated gains, with each direction's gains divided by their largest."""

    firsts: np.ndarray  # (terms,): where the band of each begins
    bases: np.ndarray  # (terms, _BAND)
    mixture: np.ndarray  # (terms, padded alphas)


def _strong_and_faint_terms(gains: np.ndarray) -> tuple[_Terms, _Terms]:
    found = []
    for first in range(0, len(gains), _BAND):
        left, singular, right = np.linalg.svd(gains[first : first + _BAND], full_matrices=False)
        bases = np.pad(left.T, [(0, 0), (0, _BAND - len(left))])
        mixture = np.pad(-singular[:, None] * right, [(0, 0), (0, -right.shape[1] % LANES)])
        found.append((singular / singular[0], np.full(len(singular), first), bases, mixture))
    sizes, *parts = map(np.concatenate, zip(*found, strict=True))
    strong, faint = sizes > _FAINT, (sizes > _ROUNDING) & (sizes <= _FAINT)
    return _Terms(*(own[strong] for own in parts)), _Terms(*(own[faint] for own in parts))


def _in_float32(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row over its largest value, which keeps it in range, and those values."""
    largest = np.abs(rows).max(axis=1, keepdims=True)
    return (rows / np.where(largest > 0, largest, 1.0)).astype(np.float32), largest


class _FaintSums:
    """The faint terms of a panel of rows, as plain matrix products."""

    def __init__(self, terms: _Terms, coordinates: np.ndarray) -> None:
        rows, self._scale = _in_float32(coordinates)
        self._mixture, bases = terms.mixture.T.astype(np.float32), terms.bases.astype(np.float32)
        self._bands = []  # each one's directions, and its rows times each basis in turn
        for first in np.unique(terms.firsts).tolist():
            band = rows[:, (own := slice(first, first + _BAND))]
            scaled = bases[terms.firsts == first, None, : band.shape[1]] * band
            self._bands.append((own, scaled.reshape(-1, band.shape[1])))

    def write(self, slopes: np.ndarray, scale: np.ndarray, out: np.ndarray) -> None:
        """Fill `out` (n, alphas, targets), given `_in_float32` of the targets' slopes."""
        (n, _, k), n_terms, at = out.shape, self._mixture.shape[1], 0
        parts = np.empty((n_terms * n, k), np.float32)
        for own, scaled in self._bands:
            np.matmul(scaled, slopes[:, own].T, out=parts[at : (at := at + len(scaled))])
        mixed = (self._mixture @ parts.reshape(n_terms, n * k)).reshape(-1, n, k)
        np.multiply(mixed.swapaxes(0, 1), (self._scale * scale.T)[:, None], out=out)


class Bands:
    """`gains` is (d, alphas), and `slopes` holds the coordinates of X'y as (d, targets)."""

    def __init__(self, gains: np.ndarray, slopes: np.ndarray) -> None:
        largest, self._n_alphas = gains.max(axis=1, keepdims=True), gains.shape[1]
        self._strong, self._faint = _strong_and_faint_terms(gains / largest)
        self._roots = np.sqrt(largest)  # the coordinates and the slopes each take one
        slopes = slopes * self._roots
        self._strips, self._short_slopes = in_strips(slopes), _in_float32(slopes.T)

    def residuals(self, coordinates: np.ndarray, y: np.ndarray) -> Iterator[np.ndarray]:
        """The residuals of a panel of rows as (n, targets, alphas), a few targets at a time."""
        across = aligned_zeros(coordinates.shape[1], padded(n := len(y)))
        across[:, :n] = coordinates.T * self._roots
        faint, (slopes, scale) = _FaintSums(self._faint, across.T[:n]), self._short_slopes
        scaled = aligned_zeros(*self._strong.bases.shape, LANES)
        parts = aligned_zeros(len(scaled), LANES, STRIPS * LANES)
        for first in range(0, y.shape[1], _TARGETS):
            own = y[:, None, (run := slice(first, first + _TARGETS))]
            out = np.zeros((padded(n), padded(self._n_alphas), padded(k := own.shape[2])))
            faint.write(slopes[run], scale[run], out[:n, :, :k])
            strips = self._strips[first // LANES : run.stop // LANES]
            add_banded(across, strips, *self._strong, scaled, parts, out)
            residuals = out[:n, : self._n_alphas, :k]
            residuals += own
            yield residuals.swapaxes(1, 2)
