"""Fits along a grid of penalties, each of which starts from the one before it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastreg.data.block import Block
from fastreg.data.folds.cells import EMPTY_FOLD
from fastreg.data.source import Source
from fastreg.data.storage import Coefficients
from fastreg.solvers.cross_validation.means import weighted_means
from fastreg.solvers.glm import blocks
from fastreg.solvers.glm.fit import MAX_ITER, TOLERANCE, GlmRows
from fastreg.solvers.glm.null import null_loss, null_model
from fastreg.solvers.losses import Loss
from fastreg.solvers.losses.rows import quiet
from fastreg.solvers.objective import Objective
from fastreg.solvers.penalties.elastic_net import penalty_value
from fastreg.solvers.solution import Solution
from fastreg.solvers.statistics.column_stats import column_stats

_RIDGE_AS_LASSO = 1e-3  # a ridge zeroes nothing, so its grid starts as for this l1_ratio


class GlmPath(GlmRows):
    """Its objectives are `averaged`, and differ in `l1` and `l2` alone."""

    def __init__(self, source: Source, objective: Objective) -> None:
        source = source.counted()
        null = null_model(objective.smooth_loss, source, objective.fit_intercept)
        super().__init__(source, null, objective)
        self._objective = objective

    @property
    def is_wide(self) -> bool:
        return self.rows.n_rows < self.rows.source.n_features

    @quiet
    def _unpenalised_fit(self) -> np.ndarray:
        """The params of the best model that has only the intercept and the unpenalised columns."""
        rows, objective, p = self.rows, self._objective, self.rows.source.n_features
        params = np.zeros((1, p + 1))
        if (free := objective.factors_for(p) == 0).any():
            lower, upper = objective.bounds_for(p)
            nearest = np.clip(0.0, lower, upper)
            lower, upper = np.where(free, lower, nearest), np.where(free, upper, nearest)
            problem = self._problem(replace(objective, l1=0.0, l2=0.0, lower=lower, upper=upper))
            return self._descend(problem, TOLERANCE, MAX_ITER, None).point.params
        if rows.fit_intercept:
            params[0, -1] = null_loss(objective.smooth_loss, rows.source)[0]
        return params

    def largest_alphas(self, l1_ratios: np.ndarray) -> np.ndarray:
        """The least alpha that keeps every penalised coefficient at 0, for each ratio."""
        rows, objective = self.rows, self._objective
        slopes = np.abs(rows.summed_loss().at(self._unpenalised_fit()).slope[0, :-1])
        slopes *= rows.centring.live & (objective.factors_for(len(slopes)) > 0)
        variance = rows.centring.variance
        if rows.sample and not objective.standardize and not l1_ratios.all():
            variance = column_stats(rows.source).variance[: len(variance)]  # not the sample's
        per_deviation = slopes / replace(objective, standardize=True).scale(variance)
        l1 = replace(objective, l1=1.0).strengths(variance, rows.null.weight).l1
        lasso = (slopes[l1 > 0] / l1[l1 > 0]).max(initial=0.0)
        ridge = per_deviation.max() / rows.null.weight / _RIDGE_AS_LASSO
        largest = np.array([lasso / ratio if ratio else ridge for ratio in l1_ratios])
        return np.where(largest > 0, largest, 10.0)

    def at(self, alpha: float, l1_ratio: float) -> Objective:
        return replace(self._objective, l1=alpha * l1_ratio, l2=alpha * (1 - l1_ratio))

    def follow(
        self, alphas: np.ndarray, l1_ratio: float, tol: float, max_iter: int
    ) -> list[Solution]:
        """The Solution at each alpha. Its `history["loss"]` is the objective less the penalty."""
        rows, solutions, start = self.rows, [], None
        for alpha in alphas:
            objective = self.at(alpha, l1_ratio)
            solutions.append(found := self.fit(objective, tol, max_iter, start))
            l1, l2, unit = objective.strengths(rows.centring.variance, rows.null.weight)
            found.history["loss"] = found.objectives - unit * penalty_value(found.coef, l1, l2)
            start = found.coef, found.intercept
        return solutions


def _summed_loss(loss: Loss, model: Coefficients, block: Block) -> Any:
    return blocks.sums(loss, model, block).value


def mean_losses(loss: Loss, solutions: Sequence[Solution], test: Source) -> np.ndarray:
    """The mean loss of each solution, in one pass. A margin outside the domain gives infinity."""
    models = [Coefficients(solution.coef, solution.intercept) for solution in solutions]
    means = weighted_means(test, partial(_summed_loss, loss), models, EMPTY_FOLD)
    return np.where(np.isnan(means), np.inf, means)
