"""Covariances that hold whatever the variance of y is, from one pass over the rows.

Each is `bread @ meat @ bread`. The meat is the sum of the squares of the observations' scores
(White, 1980; HC1 to HC3 are from MacKinnon and White, 1985), or of the clusters' summed scores
(Liang and Zeger, 1986). Under two clusterings it is the sum of both, less that of their
intersections (Cameron, Gelbach and Miller, 2011).
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.data.threads import serial_blas
from fastreg.data.views.clusters import CLUSTERS
from fastreg.inference import clusters
from fastreg.inference.bread import Bread, weighted_moments
from fastreg.inference.fit import Fit, Scores, require_freedom
from fastreg.solvers.losses.rows import quiet, weighted
from fastreg.solvers.statistics.measuring import moments_block_rows
from fastreg.solvers.statistics.moments import Moments


class Estimate(NamedTuple):
    matrix: np.ndarray  # with any intercept first
    n_observations: float
    n_clusters: tuple[int, ...] = ()


class Covariance(ABC):
    """A meat that is summed over blocks of rows. They are merged in their order."""

    needs_leverage = False  # which only least squares without fixed effects provides
    sums_moments = True  # and so wants long blocks

    @abstractmethod
    def of_block(self, fit: Fit, scores: Scores) -> Any:
        """The block's part of the meat. It may run on any thread, or on another machine."""

    def merge(self, earlier: Any, later: Any) -> Any:
        """The part of two runs of rows that follow each other."""
        return earlier + later

    @abstractmethod
    def finish(self, fit: Fit, influence: np.ndarray, meat: Any) -> Estimate:
        """The covariance. `influence` is how far a score moves each coefficient, as in Bread."""


class Robust(Covariance):
    """HC0 to HC3: each observation is independent, and has a variance of its own."""

    def __init__(self, kind: int) -> None:
        self.kind, self.needs_leverage = kind, kind > 1

    @staticmethod
    def _unit(fit: Fit) -> float:
        """A unit for the squared scores, in which the meat is in range wherever X is."""
        return fit.value if fit.loss is None and fit.value > 0 else fit.weight

    def of_block(self, fit: Fit, scores: Scores) -> Moments:
        observations = np.where(scores.observations > 0, scores.observations, 1.0)
        squares = (scores.slope / observations) * (scores.slope / self._unit(fit))
        if self.needs_leverage:
            weight = scores.block.full_weight() / observations
            slack = np.where(weight > 0, 1 - weight * fit.bread.margin_variances(scores.shifted), 1)
            self._require_slack(slack, scores.block)
            squares /= slack ** (self.kind - 1)
        return weighted_moments(scores.block, squares)

    def _require_slack(self, slack: np.ndarray, block: Block) -> None:
        if slack.min() < 1e-9:
            raise ValueError(
                f"HC{self.kind} divides by 1 - leverage, and row {block.origin[slack.argmin()]} "
                "(counting from 0) has a leverage of 1 or more: it alone decides a coefficient, or "
                "it counts as less than one observation. Use `cov='HC1'`, or drop that row."
            )

    def finish(self, fit: Fit, influence: np.ndarray, meat: Moments) -> Estimate:
        n = fit.n_observations
        correction = n / (n - fit.n_parameters) if self.kind == 1 else 1.0
        return Estimate(correction * self._unit(fit) * fit.bread.gram(influence, meat), n)


class Clustered(Covariance):
    """Rows may be correlated if they share a label of one of the extras `CLUSTERS`."""

    sums_moments = False

    def of_block(self, fit: Fit, scores: Scores) -> list[clusters.Clusters]:
        labels = [scores.block.extras[name] for name in CLUSTERS if name in scores.block.extras]
        X = scores.shifted.storage.matrix()
        return [clusters.summed(labels, scores.observations, scores.slope, X, scores.slope)]

    def merge(self, earlier: Any, later: Any) -> list[clusters.Clusters]:
        return clusters.merged(earlier, later)

    def finish(self, fit: Fit, influence: np.ndarray, meat: Any) -> Estimate:
        finest, between = clusters.joined(meat), partial(_between, fit.bread, influence)
        each, matrix = [finest], between(finest)
        if len(finest.labels) == 2:
            each = [finest.by(0), finest.by(1)]
            matrix = between(each[0]) + between(each[1]) - matrix
        n = fit.n_observations
        correction = (n - 1) / (n - fit.n_parameters + fit.n_nested)
        return Estimate(correction * matrix, n, tuple(len(groups.weight) for groups in each))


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


NAMED: dict[str, Covariance] = {f"HC{kind}": Robust(kind) for kind in range(4)}
NAMED["cluster"] = Clustered()


class _Totals(NamedTuple):
    totals: np.ndarray  # the weight, the loss and the observations
    hessian: list[Moments]  # its positive and its negative part, if the bread is only expected
    meat: Any


@quiet
def _totals(fit: Fit, covariance: Covariance, block: Block) -> _Totals:
    scores, signs = fit.scores(block), (1, -1) if fit.expected else ()
    parts = (weighted(np.maximum(sign * scores.curvature, 0.0), block) for sign in signs)
    return _Totals(
        np.array([block.total_weight, scores.value, scores.observations.sum()]),
        [weighted_moments(block, part) for part in parts],
        covariance.of_block(fit, scores),
    )


def _merged(covariance: Covariance, a: _Totals, b: _Totals) -> _Totals:
    hessian = [ours + theirs for ours, theirs in zip(a.hessian, b.hessian, strict=True)]
    return _Totals(a.totals + b.totals, hessian, covariance.merge(a.meat, b.meat))


@serial_blas
def estimate(fit: Fit, covariance: Covariance | None) -> Estimate:
    """The covariance of the coefficients, from one pass. None is the classical one, from none."""
    bread, rows = fit.bread, fit.rows
    if covariance is None:
        return Estimate(bread.inverse * fit.dispersion, fit.n_observations)
    assert rows is not None
    long_blocks = covariance.sums_moments or fit.expected
    block_rows = moments_block_rows(rows) if long_blocks else rows.block_rows
    # The function may be sent to a cluster, which has no use for the source.
    of_block = partial(_totals, replace(fit, rows=None), covariance)
    sums = rows.reduce(of_block, partial(_merged, covariance), block_rows)
    weight, value, n = sums.totals
    fit.require_own_rows(weight, value)
    require_freedom(n, fit.n_parameters)
    influence = bread.influence
    if fit.expected:
        rising, falling = (bread.gram(bread.whitener, part) for part in sums.hessian)
        influence = bread.combinations @ bread.whitener.T
        influence = influence @ np.linalg.solve(rising - falling, bread.whitener)
    return covariance.finish(replace(fit, n_observations=n), influence, sums.meat)
