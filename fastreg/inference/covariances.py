"""Covariances that hold whatever the variance of y is, from one pass over the rows.

Each is `bread @ meat @ bread`. A row's score is its loss's slope times its x. The meat is the sum
of the squares of the rows' scores (White, 1980; HC1 to HC3 are from MacKinnon and White, 1985), or
of the clusters' summed scores (Liang and Zeger, 1986). Under two clusterings it is the sum of both,
less that of their intersections (Cameron, Gelbach and Miller, 2011).

A row of weight 3 stands for three equal rows.
"""

import math
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.data.source import Source
from fastreg.data.storage import Coefficients
from fastreg.data.threads import serial_blas
from fastreg.data.views.clusters import CLUSTERS
from fastreg.inference import clusters
from fastreg.inference.bread import Bread
from fastreg.solvers.losses.base import Loss
from fastreg.solvers.losses.rows import quiet, weighted
from fastreg.solvers.statistics.column_stats import EPS
from fastreg.solvers.statistics.measuring import block_moments, moments_block_rows
from fastreg.solvers.statistics.moments import Moments

_LEVERAGE_POWERS = {"HC2": 1, "HC3": 2}


class Fit(NamedTuple):
    """The point at which scores are taken, and two sums by which its rows are known again."""

    coef: np.ndarray  # (p,)
    intercept: float | Fraction
    weight: float  # of all the rows
    value: float  # their weighted, summed loss
    loss: Loss | None = None  # None for the squared error, unhalved
    expected: bool = False  # whether the bread is the Hessian's expectation, and so differs from it
    trials: bool = False  # whether a row of weight 3 is one mean of three, in place of three rows

    @property
    def unit(self) -> float:
        """A typical squared residual. In this unit, the meat is in range wherever X is."""
        return self.value / self.weight if self.loss is None and self.value > 0 else 1.0


class Robust(NamedTuple):
    unscaled: np.ndarray  # the covariance, but for any factor that counts the parameters
    cov: str
    n: float  # observations
    weighted: bool  # whether any row counted as several, or as part of one
    n_clusters: tuple[int, ...] = ()

    def covariance(self, n_parameters: float) -> np.ndarray:
        if self.cov not in ("HC1", "cluster"):
            return self.unscaled
        return self.unscaled * (self.n - bool(self.n_clusters)) / (self.n - n_parameters)


class _Sums(NamedTuple):
    totals: np.ndarray  # the weight, the loss, the rows with weight, and those with neither 0 nor 1
    grams: list[Moments]  # the Hessian's positive and negative parts, and the meat, if they are due
    clusters: list[clusters.Clusters]

    def merged(self, other: "_Sums") -> "_Sums":
        grams = [a + b for a, b in zip(self.grams, other.grams, strict=True)]
        parts = self.clusters and clusters.merged(self.clusters, other.clusters)
        return _Sums(self.totals + other.totals, grams, parts)


def exact_dot(a: np.ndarray, b: np.ndarray) -> Fraction:
    both = np.flatnonzero((a != 0) & (b != 0))
    return sum((Fraction(a[j]) * Fraction(b[j]) for j in both), Fraction())


def weighted_moments(block: Block, weight: np.ndarray) -> Moments:
    """Of X alone."""
    return block_moments(block._replace(y=frozen(block.y[:, :0]), weight=frozen(weight)))


def _inflation(bread: Bread, shifted: Block, cov: str) -> np.ndarray:
    """A residual is smaller than its error, and the more so the higher its leverage."""
    slack = np.where(shifted.full_weight() > 0, 1 - bread.margin_variances(shifted), 1.0)
    if slack.min() < 1e-9:
        raise ValueError(
            f"{cov} divides by 1 - leverage, and row {shifted.origin[slack.argmin()]} (counting "
            "from 0) has a leverage of 1 or more: it alone decides a coefficient, or its weight is "
            "below 1. Use `cov='HC1'`, or drop that row."
        )
    return slack ** -_LEVERAGE_POWERS[cov]


@quiet
def _sums(fit: Fit, level: tuple[float, float], bread: Bread, cov: str, block: Block) -> _Sums:
    shifted, y, weight = bread.shifted(block), block.y[:, 0], block.weight
    margin = shifted.storage.matvec(Coefficients(fit.coef[None], [level[1]]))[0]
    if fit.loss is None:
        slope = margin - (y - level[0])
        value, curvature = slope**2, margin
    else:
        margin += level[0] + block.extras.get("offset", 0.0)
        value, slope, curvature = fit.loss.derivatives(y, margin)
    if not np.isfinite(margin.sum()):
        block.require_finite()
    counts = block.n_rows - np.sum(weight == 0), np.sum((weight != 0) & (weight != 1))
    totals = np.array([block.total_weight, weighted(value, block).sum(), *counts])
    score = weighted(slope, block)
    if not np.isfinite(totals).all():
        raise _other_rows("their loss is not finite")

    weights, parts = [], []
    if fit.expected:
        weights = [weighted(np.maximum(sign * curvature, 0.0), block) for sign in (1, -1)]
    if cov == "cluster":
        labels = [block.extras[name] for name in CLUSTERS if name in block.extras]
        X = shifted.storage.matrix()
        parts = [clusters.summed(labels, block.full_weight(), score, X, score)]
    else:
        squares = score**2 if fit.trials else weighted(slope**2 / fit.unit, block)
        weights += [
            squares * _inflation(bread, shifted, cov) if cov in _LEVERAGE_POWERS else squares
        ]
    return _Sums(totals, [weighted_moments(block, each) for each in weights], parts)


def _other_rows(sign: str) -> ValueError:
    return ValueError(
        f"These are not the rows of the fit: {sign}. Pass the X, y, sample_weight and offset that "
        "the model was fitted on."
    )


def _require_same_rows(fit: Fit, bread: Bread, weight: float, value: float) -> None:
    if not math.isclose(weight, fit.weight, rel_tol=1e-9):
        raise _other_rows(f"they count {weight:,.12g} in all, and those counted {fit.weight:,.12g}")
    centring = bread.centring
    explained = fit.coef**2 @ centring.squares
    size = abs(float(fit.intercept)) + np.abs(fit.coef) @ np.abs(centring.mean)
    rounding = (8 * EPS * size) ** 2 * centring.weight  # what that of the margins adds to a loss
    allowed = 1e-8 * value + 1e-12 * explained + rounding + 2 * abs(value) ** 0.5 * rounding**0.5
    if abs(value - fit.value) > allowed + 1e-24 * centring.weight * (fit.loss is not None):
        raise _other_rows(f"their loss is {value:.9g}, and that of the fit was {fit.value:.9g}")


def _between(bread: Bread, influence: np.ndarray, groups: clusters.Clusters) -> np.ndarray:
    """The covariance under one clustering."""
    size, out = len(groups.weight), np.zeros((len(influence), len(influence)))
    if size < 2:
        raise ValueError(
            "All the rows are in one cluster, whose scores sum to zero. Clustered errors need at "
            "least two, and some dozens to be reliable. Use a finer cluster, or `cov='HC1'`."
        )
    for run in bread.panels(influence, size):
        moves = bread.apply(influence, groups.scored[run], groups.score[run])
        out += moves.T @ moves
    return out * size / (size - 1)


@serial_blas
def sandwich(rows: Source, fit: Fit, bread: Bread, cov: str) -> Robust:
    """`cov` is "HC0" to "HC3", or "cluster" for rows that have one or both `CLUSTERS` as extras."""
    level = Fraction(fit.intercept) + exact_dot(bread.shift, fit.coef)  # the margin at the shift
    twofold_level = float(level), float(level - Fraction(float(level)))
    block_rows = (
        rows.block_rows if cov == "cluster" and not fit.expected else moments_block_rows(rows)
    )
    sums = rows.reduce(partial(_sums, fit, twofold_level, bread, cov), _Sums.merged, block_rows)
    weight, value, n_rows, n_weighted = sums.totals
    _require_same_rows(fit, bread, weight, value)
    counts = (n_rows, False) if fit.trials else (weight, bool(n_weighted))

    influence = bread.influence
    if fit.expected:
        rising, falling = (bread.gram(bread.whitener, part) for part in sums.grams[:2])
        influence = bread.combinations @ bread.whitener.T
        influence = influence @ np.linalg.solve(rising - falling, bread.whitener)
    if cov != "cluster":
        return Robust(fit.unit * bread.gram(influence, sums.grams[-1]), cov, *counts)
    finest = clusters.joined(sums.clusters)
    if len(finest.labels) == 1:
        return Robust(_between(bread, influence, finest), cov, *counts, (len(finest.weight),))
    each = finest.by(0), finest.by(1)
    first, second, both = (_between(bread, influence, groups) for groups in (*each, finest))
    return Robust(first + second - both, cov, *counts, tuple(len(groups.weight) for groups in each))
