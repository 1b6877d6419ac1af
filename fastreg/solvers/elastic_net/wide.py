"""The elastic net on wide or sparse data: X stays in its Source, read by `working_set`."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from fastreg.data.columns import ByColumns, spreads_and_products_with
from fastreg.data.source import Source
from fastreg.kernels.lasso.gram_descent import Trace
from fastreg.kernels.lasso.penalty import PenaltyWeights
from fastreg.solvers import choose
from fastreg.solvers.elastic_net.column_descent import ColumnDescent, combine
from fastreg.solvers.elastic_net.quadratic import MAX_ITER, TOLERANCE, feasible
from fastreg.solvers.elastic_net.subproblems import SweptSet, Task
from fastreg.solvers.elastic_net.working_set import Outgrown, Search
from fastreg.solvers.linalg.twofold import add_to, widened
from fastreg.solvers.objective import Objective
from fastreg.solvers.statistics.centring import Centring
from fastreg.solvers.statistics.column_stats import (
    HUGE,
    TINY,
    ColumnStats,
    block_stats,
    column_stats,
    resolved_variance,
    without_offsets,
)
from fastreg.solvers.statistics.tangle import Tangle

_LEAD_IN = 0.75 ** np.arange(1, 33)  # of the least alpha that leaves the model empty


def _stats(X: ByColumns, fit_intercept: bool) -> tuple[ColumnStats, np.ndarray | None]:
    """The statistics of the columns, from one pass, which finds NaN in X.

    A pass by strips also gives each column's product with each target.
    """
    if X.has_strips and (total := X.targets.total_weight) > 0:
        of_y, weight = block_stats(X.targets), X.targets.full_weight()
        vectors = (X.y - of_y.mean * fit_intercept).T * weight
        found = X.by_strips(spreads_and_products_with(vectors, weight, X.n_dense_values))
        mean, variance, full = found[:3]
        size = np.abs(mean)
        if ((variance < HUGE**2 / total) & (size < HUGE) & ((size > TINY) | (size == 0))).all():
            slopes = found[3:] - vectors.sum(axis=1, keepdims=True) * mean * fit_intercept
            mean, variance = np.append(mean, of_y.mean), np.append(variance, of_y.variance)
            full, variance = np.append(full > 0, of_y.full), resolved_variance(variance, mean)
            return ColumnStats(X.n_rows, total, mean, variance, full), slopes
    return column_stats(X.source), None  # it names a bad value


class Wide:
    """The problem as the rows of a Source give it."""

    name, moments, gram_error = "working_set", None, 0.0
    largest_set = np.inf  # beyond it, `follow` raises Outgrown

    def __init__(self, source: Source, objective: Objective) -> None:
        self.X = X = ByColumns(choose.serial_if_light(source))
        self.fit_intercept, p = objective.fit_intercept, source.n_features
        weight, (stats, slopes) = X.targets.full_weight(), _stats(X, objective.fit_intercept)
        view, shift = without_offsets(X.source, stats, digits=4)
        # A far mean is rounded coarsely, and the variance with it, so both are measured again.
        if shift.any() and objective.fit_intercept:
            X.source, X.shift = view, shift
            stats, slopes = _stats(X, objective.fit_intercept)
        elif shift.any() and objective.standardize:
            stats = stats._replace(variance=column_stats(view).variance)
        self.centring = centring = Centring.of(
            stats.weight, stats.mean, stats.variance, p, objective.fit_intercept
        )
        self._tangle = Tangle(X.source, X.n_rows, objective.fit_intercept)
        self._spreads = np.array([stats.mean, stats.variance, stats.full])[:, :p]
        self.norms, self.root = np.sqrt(centring.squares), np.sqrt(weight)
        self.y = np.where(centring.y_squares > 0, X.y - centring.y_mean, 0.0).T
        self._mean, left = centring.mean, np.zeros(len(self.y))
        if objective.fit_intercept:  # what the rounding of y's mean has left in it
            left = self.y @ weight / centring.weight
            self.y -= left[:, None]
        parts = np.append(X.shift, centring.y_mean), np.append(centring.mean, left)
        self.twofold_mean = widened(parts[0])
        add_to(self.twofold_mean, parts[1])
        uncentred = self.norms + np.abs(self._mean) * np.sqrt(centring.weight)
        self.sizes = np.where(centring.live, uncentred, 0.0)
        if slopes is not None:
            self.slopes_at_zero = slopes * centring.live * (centring.y_squares[:, None] > 0)

    @property
    def n_passes(self) -> int:
        return self.X.source.n_passes

    def slopes(self, residuals: np.ndarray) -> np.ndarray:
        return np.where(self.centring.live, self.X.slopes(residuals * self.root, self._mean), 0.0)

    @cached_property
    def slopes_at_zero(self) -> np.ndarray:
        return self.slopes(self.y * self.root)

    def _task(self, target: int, penalty: PenaltyWeights, max_iter: int) -> Task:
        data = (
            self.X,
            self.y[target],
            self.root,
            self._mean,
            self._spreads,
            self.norms,
            self.sizes,
        )
        at_zero = float(self.centring.y_squares[target]) / 2
        settings = self.fit_intercept, max_iter, self.largest_set
        return Task(*data, self._tangle, at_zero, penalty, *settings)

    def slope_when_empty(self, target: int, penalty: PenaltyWeights) -> np.ndarray:
        """`X.T @ residual` of the fit that uses the unpenalised columns alone."""
        free = np.flatnonzero((penalty.l1 == 0) & (self.norms > 0))
        if not len(free):
            return self.slopes_at_zero[target]
        inner = SweptSet(self._task(target, penalty, MAX_ITER))
        _, residuals = inner.solve(free, np.zeros(1), np.zeros(len(self.norms)), TOLERANCE)
        return self.slopes(residuals)[0]

    def evaluate(self, target: int, coef: np.ndarray) -> tuple[np.ndarray, float]:
        """`X.T @ residual` and the loss, for the sum of the two rows of `coef`."""
        support = np.flatnonzero(coef.any(axis=0))
        columns, residual = self.X.gather(support), self.y[target]
        for part in coef:
            residual = residual - (combine(columns, part[support]) - self._mean @ part)
        if self.fit_intercept:
            residual -= np.average(residual, weights=self.root**2)
        residual *= self.root
        return self.slopes(residual[None])[0], float(residual @ residual) / 2

    def refine(self) -> bool:
        """False: the rows are as accurate as they can be."""
        return False

    def resolves(self, n_columns: int) -> bool:
        return n_columns <= self.X.n_rows and choose.gram_fits(n_columns)

    def gram(self, index: np.ndarray) -> np.ndarray:
        columns, nothing = self.X.gather(index), np.zeros(len(index))
        held = ColumnDescent(columns, self.X.weight, self.root, nothing, self.fit_intercept)
        return held.gram(np.arange(len(index)))

    def follow(
        self,
        target: int,
        penalty: PenaltyWeights,
        alphas: np.ndarray,
        start: np.ndarray,
        tol: float,
        max_iter: int,
    ) -> Trace:
        """The solutions, in units of the summed loss. `rounds` counts working sets."""
        task = self._task(target, penalty, max_iter)
        coef = feasible(start, self.norms, penalty.positive)
        slope = None if coef.any() else self.slopes_at_zero[target]
        lead = np.empty(0) if slope is None else self._lead_in(slope, penalty, alphas[0])
        if not len(lead):
            return Search(task, alphas, tol, coef, slope).run()
        with suppress(Outgrown):
            modest = task._replace(largest_set=choose.OVERFULL_SET * self.X.n_rows)
            return Search(modest, alphas, tol, coef, slope).run()
        trace = Search(task, np.append(lead, alphas), tol, coef, slope).run()
        return Trace(*(part[len(lead) :] for part in trace))

    def _lead_in(self, slope: np.ndarray, penalty: PenaltyWeights, alpha: float) -> np.ndarray:
        """The alphas to pass through, if a set gets overfull.

        Straight from zero, a lasso that nearly interpolates admits more columns than there are
        rows, and must shed them one at a time.
        """
        if penalty.l2.any() or not (kinked := penalty.l1 > 0).any():
            return np.empty(0)
        with np.errstate(over="ignore"):
            largest = float(np.max(np.abs(slope[kinked]) / penalty.l1[kinked]))
        if not choose.leads_in(self.X.source, self.X.n_rows, alpha, largest):
            return np.empty(0)
        return _LEAD_IN[largest * _LEAD_IN > alpha] * largest
