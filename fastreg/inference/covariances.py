"""Covariances that hold whatever the variance of y is, from one pass over the rows.

Each is `bread @ meat @ bread`. The meat is the sum of the squares of the observations' scores
(White, 1980; HC1 to HC3 are from MacKinnon and White, 1985), or of the clusters' summed scores
(Liang and Zeger, 1986). Under two clusterings it is the sum of both, less that of their
intersections (Cameron, Gelbach and Miller, 2011). Errors for time series add the products of
nearby rows' scores (Newey and West, 1987), or of nearby periods' (Driscoll and Kraay, 1998).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.data.threads import serial_blas
from fastreg.data.views.clusters import CLUSTERS, TIME, order_in_time
from fastreg.inference import clusters
from fastreg.inference.bread import Bread, weighted_moments
from fastreg.inference.fit import Fit, Scores, require_freedom
from fastreg.inference.serial import Stretch, usual_lags
from fastreg.solvers.losses.rows import quiet, weighted
from fastreg.solvers.statistics.measuring import moments_block_rows
from fastreg.solvers.statistics.moments import Moments


class Estimate(NamedTuple):
    matrix: np.ndarray  # with any intercept first
    n_observations: float
    n_clusters: tuple[int, ...] = ()
    lags: int | None = None
    n_periods: int | None = None


class Covariance(ABC):
    """A meat that is summed over blocks of rows. They are merged in their order."""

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
        self.kind = kind

    @staticmethod
    def _unit(fit: Fit) -> float:
        """A unit for the squared scores, in which the meat is in range wherever X is."""
        return fit.value if fit.loss is None and fit.value > 0 else fit.weight

    def of_block(self, fit: Fit, scores: Scores) -> Moments:
        observations = np.where(scores.observations > 0, scores.observations, 1.0)
        squares = (scores.slope / observations) * (scores.slope / self._unit(fit))
        if self.kind > 1:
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
    roles: tuple[str, ...] = CLUSTERS

    def of_block(self, fit: Fit, scores: Scores) -> list[clusters.Clusters]:
        labels = [scores.block.extras[name] for name in self.roles if name in scores.block.extras]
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
        sizes = tuple(len(groups.weight) for groups in each)
        return Estimate(_correction(fit) * matrix, fit.n_observations, sizes)


def _correction(fit: Fit) -> float:
    return (fit.n_observations - 1) / (fit.n_observations - fit.n_parameters + fit.n_nested)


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


class NeweyWest(Covariance):
    """The observations are a time series, in their order, and correlated up to `lags` apart."""

    sums_moments = False

    def __init__(self, lags: int | None) -> None:
        self.lags = lags

    def of_block(self, fit: Fit, scores: Scores) -> Stretch:
        bread, X, slope = fit.bread, scores.shifted.storage.matrix(), scores.slope
        lags, counted = _lags(self.lags, fit.n_observations), scores.observations > 0

        def stretch(run: slice) -> Stretch:
            values = bread.apply(bread.whitener, X[run], np.ones(len(slope[run])))
            values *= slope[run, None]
            return Stretch.of(values if counted.all() else values[counted[run]], lags)

        return reduce(Stretch.then, map(stretch, bread.panels(bread.whitener, len(slope))))

    def merge(self, earlier: Stretch, later: Stretch) -> Stretch:
        return earlier.then(later)

    def finish(self, fit: Fit, influence: np.ndarray, meat: Stretch) -> Estimate:
        n, moves = fit.n_observations, fit.bread.in_whitened(influence)
        return Estimate(n / (n - fit.n_parameters) * moves @ meat.meat @ moves.T, n, (), meat.lags)


class DriscollKraay(Clustered):
    """Rows may be correlated if their labels of the extra `TIME` are up to `lags` periods apart."""

    roles = (TIME,)

    def __init__(self, lags: int | None) -> None:
        self.lags = lags

    def finish(self, fit: Fit, influence: np.ndarray, meat: Any) -> Estimate:
        periods = clusters.joined(meat)
        if (size := len(order := order_in_time(periods.labels[0]))) < 2:
            raise ValueError("All the rows have the same `time`. Use `cov='HC1'`, or clusters.")
        lags, moves = _lags(self.lags, size), partial(fit.bread.apply, influence)
        runs = (order[run] for run in fit.bread.panels(influence, size))
        parts = (Stretch.of(moves(periods.scored[run], periods.score[run]), lags) for run in runs)
        matrix = _correction(fit) * size / (size - 1) * reduce(Stretch.then, parts).meat
        return Estimate(matrix, fit.n_observations, (), lags, size)


def _lags(given: int | None, n_periods: float) -> int:
    if given is not None and given >= n_periods:
        raise ValueError(f"`lags={given}` reaches beyond the {n_periods:,.0f} periods. Use fewer.")
    return usual_lags(n_periods) if given is None else given


def covariance_named(name: str, fit: Fit, lags: int | None = None) -> Covariance | None:
    """The Covariance of one of the `COVARIANCES`. None is the classical one."""
    if name == "HAC":
        return (DriscollKraay if fit.rows and TIME in fit.rows.extra_names else NeweyWest)(lags)
    return {"cluster": Clustered(), **{f"HC{kind}": Robust(kind) for kind in range(4)}}.get(name)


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


def _each_totals(fits: list[Fit], covariance: Covariance, block: Block) -> list[_Totals]:
    return [_totals(fit, covariance, block) for fit in fits]


def _merged(covariance: Covariance, earlier: list[_Totals], later: list[_Totals]) -> list[_Totals]:
    def both(a: _Totals, b: _Totals) -> _Totals:
        hessian = [ours + theirs for ours, theirs in zip(a.hessian, b.hessian, strict=True)]
        return _Totals(a.totals + b.totals, hessian, covariance.merge(a.meat, b.meat))

    return list(map(both, earlier, later))


def _finished(fit: Fit, covariance: Covariance, sums: _Totals, whitened: bool) -> Estimate:
    bread, (weight, value, n) = fit.bread, sums.totals
    fit.require_own_rows(weight, value)
    require_freedom(n, fit.n_parameters)
    influence = bread.whitener if whitened else bread.influence
    if fit.expected:
        rising, falling = (bread.gram(bread.whitener, part) for part in sums.hessian)
        influence = np.linalg.solve(rising - falling, bread.whitener)
        if not whitened:
            influence = bread.combinations @ bread.whitener.T @ influence
    return covariance.finish(replace(fit, n_observations=n), influence, sums.meat)


def _classical(fit: Fit, whitened: bool) -> Estimate:
    inverse = np.eye(fit.bread.rank) if whitened else fit.bread.inverse
    return Estimate(inverse * fit.dispersion, fit.n_observations)


@serial_blas
def estimates(
    fits: Sequence[Fit], covariance: Covariance | None, whitened: bool = False
) -> list[Estimate]:
    """The `estimate` of each of some fits to the same rows, from one pass."""
    if covariance is None:
        return [_classical(fit, whitened) for fit in fits]
    rows = fits[0].rows
    assert rows is not None
    long_blocks = covariance.sums_moments or fits[0].expected
    block_rows = moments_block_rows(rows) if long_blocks else rows.block_rows
    # They may be sent to a cluster, which has no use for the source.
    scorers = [replace(fit.scorer or fit, rows=None) for fit in fits]
    of_block = partial(_each_totals, scorers, covariance)
    sums = rows.reduce(of_block, partial(_merged, covariance), block_rows)
    return [
        _finished(fit, covariance, own, whitened) for fit, own in zip(scorers, sums, strict=True)
    ]


def estimate(fit: Fit, covariance: Covariance | None, whitened: bool = False) -> Estimate:
    """The covariance of the coefficients, from one pass. None is the classical one, from none.

    If `whitened`, they are those of the bread's whitener, in which no variance cancels digits.
    """
    return estimates([fit], covariance, whitened)[0]
