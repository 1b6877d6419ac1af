"""Paths of a GLM: where their grid starts, and their cross-validation."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from fastreg.data.block import Block
from fastreg.data.folds.cells import EMPTY_FOLD
from fastreg.data.folds.splits import Split
from fastreg.data.source import Source
from fastreg.data.storage import Coefficients
from fastreg.data.views.basic import with_columns
from fastreg.solvers import choose
from fastreg.solvers.cross_validation.driver import Fits, Trials
from fastreg.solvers.cross_validation.means import weighted_means
from fastreg.solvers.cross_validation.rows import cross_validate_rows
from fastreg.solvers.glm import blocks
from fastreg.solvers.glm.fit import MAX_ITER, TOLERANCE, GlmRows
from fastreg.solvers.glm.null import NullModel, null_loss, null_model
from fastreg.solvers.glm.walk import Walk
from fastreg.solvers.losses import Loss
from fastreg.solvers.losses.rows import quiet
from fastreg.solvers.objective import Objective
from fastreg.solvers.penalties.group import GroupNorms
from fastreg.solvers.solution import Solution
from fastreg.solvers.statistics.column_stats import column_stats

_RIDGE_AS_LASSO = 1e-3  # a ridge zeroes nothing, so its grid starts as for this l1_ratio


class GlmPath(GlmRows):
    """Its objectives are `averaged`, and differ in `l1` and `l2` alone."""

    def __init__(self, source: Source, objective: Objective, null: NullModel | None = None) -> None:
        """`null` is given for classes, whose Loss the objective does not name."""
        source = source.counted()
        null = null or null_model(objective.smooth_loss, source, objective.fit_intercept)
        super().__init__(source, null, objective)
        self._objective = objective

    @property
    def is_wide(self) -> bool:
        return self.rows.n_rows < self.rows.source.n_features

    def _l1(self, variance: np.ndarray) -> np.ndarray:
        return replace(self._objective, l1=1.0).strengths(variance, self.rows.null.weight).l1

    @quiet
    def _unpenalised_fit(self) -> np.ndarray:
        """The params of the best model that has only the intercept and the unpenalised columns."""
        rows, objective, p = self.rows, self._objective, self.rows.source.n_features
        params = np.zeros((rows.null.loss.n_margins, p + 1))
        if (free := self._l1(np.ones(p)) == 0).any():
            lower, upper = objective.bounds_for(p)
            nearest = np.clip(0.0, lower, upper)
            lower, upper = np.where(free, lower, nearest), np.where(free, upper, nearest)
            alone = replace(objective, groups=None, group_weights=None)
            held = replace(alone, l1=0.0, l2=0.0, lower=lower, upper=upper)
            return self.descend(held, TOLERANCE, MAX_ITER, None).point.params
        if rows.null.n_classes:
            params[:, -1] = rows.null.intercept
        elif rows.fit_intercept:
            params[0, -1] = null_loss(objective.smooth_loss, rows.source)[0]
        return params

    def largest_alphas(self, l1_ratios: np.ndarray) -> np.ndarray:
        """The least alpha that keeps every penalised coefficient at 0, for each ratio."""
        rows, objective = self.rows, self._objective
        slopes = np.abs(rows.summed_loss().at(self._unpenalised_fit()).slope[:, :-1])
        variance = rows.centring.variance
        slopes *= rows.centring.live & (objective.factors_for(len(variance)) > 0)
        if rows.sample and not objective.standardize and not l1_ratios.all():
            variance = column_stats(rows.source).variance[: len(variance)]  # not the sample's
        per_deviation = slopes / replace(objective, standardize=True).scale(variance)
        l1 = self._l1(variance)
        if objective.groups is None:
            lasso = (slopes[:, l1 > 0] / l1[l1 > 0]).max(initial=0.0)
        else:
            lasso = GroupNorms(l1, 0 * l1, objective.groups).pressure(slopes).max()
        ridge = per_deviation.max() / rows.null.weight / _RIDGE_AS_LASSO
        largest = np.array([lasso / ratio if ratio else ridge for ratio in l1_ratios])
        return np.where(largest > 0, largest, 10.0)

    def at(self, alpha: float, l1_ratio: float) -> Objective:
        return replace(self._objective, l1=alpha * l1_ratio, l2=alpha * (1 - l1_ratio))

    def follow(self, objectives: Sequence[Objective], tol: float, max_iter: int) -> list[Solution]:
        """The Solution of each. Its `history["loss"]` is the objective less the penalty."""
        rows, solutions = self.rows, Walk(self, objectives, tol, max_iter).run()
        for objective, found in zip(objectives, solutions, strict=True):
            penalty = self.problem(objective).penalty.value(np.pad(found.coef, [(0, 0), (0, 1)]))
            found.history["loss"] = found.objectives - objective.unit(rows.null.weight) * penalty
        return solutions


def cross_validate_paths(
    source: Source,
    splits: Iterable[Split],
    rows_of: Callable[[Source], Any],
    paths: Sequence[Sequence[Objective]],
    settings: tuple[float, int],
    score: Callable[[Split, Fits, Source], Any],
    **options: Any,
) -> Trials:
    """As `cross_validate_rows`, where `rows_of` a fold can `follow` each path."""

    def fit(train: Source) -> Fits:
        rows = rows_of(train)
        return Fits.of([found for path in paths for found in rows.follow(path, *settings)])

    # A fit to a few copied columns has little work for a second thread.
    screened = choose.screened_columns(source, source.n_rows or 0) and paths[-1][0].l1
    n_jobs = source.n_jobs if screened and not source.verbose else 1
    return cross_validate_rows(source, splits, fit, score, n_jobs=n_jobs, **options)


def _summed_loss(loss: Loss, model: Coefficients, block: Block) -> Any:
    return blocks.sums(loss, model, block).value


def on_support(solutions: Sequence[Solution], test: Source) -> tuple[list[Coefficients], Source]:
    """The models and the rows, without the columns that no model uses if those are most."""
    used = np.flatnonzero(reduce(np.logical_or, (each.coef.any(axis=0) for each in solutions)))
    is_wide = choose.screened_columns(test, test.n_rows or 0) > 0
    if not (is_wide and 0 < len(used) < test.n_features / 4):
        return [Coefficients(each.coef, each.intercept) for each in solutions], test
    models = [Coefficients(each.coef[:, used], each.intercept) for each in solutions]
    return models, with_columns(test, used)


def mean_losses(loss: Loss, solutions: Sequence[Solution], test: Source) -> np.ndarray:
    """The mean loss of each solution, in one pass. A margin outside the domain gives infinity."""
    models, test = on_support(solutions, test)
    test = choose.uncompiled_if_small(test)
    means = weighted_means(test, partial(_summed_loss, loss), models, EMPTY_FOLD)
    return np.where(np.isnan(means), np.inf, means)
