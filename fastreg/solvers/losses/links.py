"""Links: how a family's mean follows the margin.

Each method that returns `Derivatives` gives a function of the margin, its slope and its curvature.
"""

from typing import Any

import numpy as np
from scipy.special import erfcx, expit, exprel, log_ndtr, logit, ndtr, ndtri

from fastreg.solvers.losses.base import Derivatives
from fastreg.solvers.losses.probabilities import log_sigmoid


def _logarithm(value: np.ndarray, slope: np.ndarray, curvature: np.ndarray) -> Derivatives:
    return np.log(value), slope / value, curvature / value - (slope / value) ** 2


def _mirrored(parts: Derivatives) -> Derivatives:
    return parts[0], -parts[1], parts[2]


class Link:
    """The identity, which the others override."""

    limits = -np.inf, np.inf  # of the mean, as the margin goes to either infinity

    def margin(self, mean: Any) -> Any:
        return mean

    def mean(self, margin: np.ndarray) -> np.ndarray:
        return margin

    def derivatives(self, margin: np.ndarray) -> Derivatives:
        """The mean, and its first two derivatives in the margin."""
        return margin, np.ones_like(margin), np.zeros_like(margin)

    def log_mean(self, margin: np.ndarray) -> Derivatives:
        return _logarithm(*self.derivatives(margin))

    def log_complement(self, margin: np.ndarray) -> Derivatives:
        """`log(1 - mean)` and its derivatives. Overrides keep digits where the mean is near 1."""
        mean, slope, curvature = self.derivatives(margin)
        return _logarithm(1 - mean, -slope, -curvature)


class _Log(Link):
    limits = 0.0, np.inf

    def margin(self, mean: Any) -> Any:
        return np.log(mean)

    def mean(self, margin: np.ndarray) -> np.ndarray:
        return np.exp(margin)

    def derivatives(self, margin: np.ndarray) -> Derivatives:
        mean = np.exp(margin)
        return mean, mean, mean

    def log_mean(self, margin: np.ndarray) -> Derivatives:
        return super().derivatives(margin)


class _Logit(Link):
    limits = 0.0, 1.0

    def margin(self, mean: Any) -> Any:
        return logit(mean)

    def mean(self, margin: np.ndarray) -> np.ndarray:
        return expit(margin)

    def derivatives(self, margin: np.ndarray) -> Derivatives:
        yes, no = expit(margin), expit(-margin)
        return yes, yes * no, yes * no * (no - yes)

    def log_mean(self, margin: np.ndarray) -> Derivatives:
        no = expit(-margin)
        return log_sigmoid(margin), no, -no * expit(margin)

    def log_complement(self, margin: np.ndarray) -> Derivatives:
        return _mirrored(self.log_mean(-margin))


class _Probit(Link):
    limits = 0.0, 1.0

    def margin(self, mean: Any) -> Any:
        return ndtri(mean)

    def mean(self, margin: np.ndarray) -> np.ndarray:
        return ndtr(margin)

    def derivatives(self, margin: np.ndarray) -> Derivatives:
        density = np.exp(-(margin**2) / 2) / np.sqrt(2 * np.pi)
        return ndtr(margin), density, -margin * density

    def log_mean(self, margin: np.ndarray) -> Derivatives:
        ratio = np.sqrt(2 / np.pi) / erfcx(-margin / np.sqrt(2))  # the density over the mean
        return log_ndtr(margin), ratio, -np.clip(ratio * (ratio + margin), 0, 1)

    def log_complement(self, margin: np.ndarray) -> Derivatives:
        return _mirrored(self.log_mean(-margin))


class _Cloglog(Link):
    """The chance of any event, where events come at the rate `exp(margin)`."""

    limits = 0.0, 1.0

    def _rate(self, margin: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(margin, 300.0))  # an infinite one would give 0 * inf

    def margin(self, mean: Any) -> Any:
        return np.log(-np.log1p(-mean))

    def mean(self, margin: np.ndarray) -> np.ndarray:
        return -np.expm1(-self._rate(margin))

    def derivatives(self, margin: np.ndarray) -> Derivatives:
        slope = (rate := self._rate(margin)) * np.exp(-rate)
        return -np.expm1(-rate), slope, slope * (1 - rate)

    def log_mean(self, margin: np.ndarray) -> Derivatives:
        slope = 1 / exprel(rate := self._rate(margin))
        value = np.where(rate < 1, margin + np.log(exprel(-rate)), np.log1p(-np.exp(-rate)))
        return value, slope, -slope * np.where(rate < 1e-7, rate / 2, rate + slope - 1)

    def log_complement(self, margin: np.ndarray) -> Derivatives:
        value = -self._rate(margin)
        return value, value, value


LINKS = {
    "identity": Link(),
    "log": _Log(),
    "logit": _Logit(),
    "probit": _Probit(),
    "cloglog": _Cloglog(),
}
