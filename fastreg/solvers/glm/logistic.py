"""Logistic and softmax regression: what classes add to `fit`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.data.device import beside
from fastreg.data.source import Source
from fastreg.data.views.labels import Reweighted, class_totals
from fastreg.solvers.glm.fit import MAX_ITER, TOLERANCE, GlmRows, check_request
from fastreg.solvers.glm.null import NullModel, null_model
from fastreg.solvers.glm.small import fit_small
from fastreg.solvers.glm.walk import Walk
from fastreg.solvers.losses.classification import Logistic, Softmax
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution, Start, certify, stack, start_from
from fastreg.solvers.statistics.column_stats import NO_WEIGHT
from fastreg.solvers.takes import PENALTIES, require_taken

_NEVER = -100.0  # the log odds of a class without rows


def _renumber(numbers: np.ndarray, block: Block) -> Block:
    return block._replace(y=frozen(beside(block.y, numbers)[block.y.astype(np.intp)], np.float64))


def null_of_classes(totals: np.ndarray, binary: bool, fit_intercept: bool) -> NullModel:
    weight, n_classes = float(totals.sum()), len(totals)
    shares = totals / weight if fit_intercept else np.full(n_classes, 1 / n_classes)
    logs = np.log(shares)
    value, curvature = -float(totals @ logs), weight * shares * (1 - shares)
    if binary:
        return NullModel(Logistic(), weight, np.diff(logs), value, curvature[1:], n_classes)
    intercept = logs - logs.mean() if fit_intercept else np.zeros(n_classes)
    return NullModel(Softmax(n_classes), weight, intercept, value, curvature, n_classes)


class LogisticRows:
    """As `GlmRows`, where y holds class numbers and `totals` is the weight of each class."""

    def __init__(self, source: Source, totals: np.ndarray, objective: Objective) -> None:
        objective.factors_for(source.n_features)
        if not totals.any():
            raise ValueError(NO_WEIGHT)
        binary, source = len(totals) == 2, source.counted()
        if not binary and "offset" in source.extra_names:
            raise ValueError("An offset has no effect on softmax regression. Leave it out.")
        self.shape = (1 if binary else len(totals), source.n_features)
        # A class without rows would send its intercept to minus infinity. It sits the fit out.
        self._present = present = (totals > 0) | (not objective.fit_intercept)
        if not present.all():
            source = Reweighted(source, partial(_renumber, np.maximum(np.cumsum(present) - 1, 0)))
        self._source, self._objective, self._null = source, objective, None
        self._rows: GlmRows | None = None  # until a fit needs them
        if present.sum() > 1:
            null = null_of_classes(totals[present], binary, objective.fit_intercept)
            if "offset" in source.extra_names:
                null = null_model(null.loss, source, objective.fit_intercept)._replace(n_classes=2)
            self._null = null

    def _of_all_classes(self, found: Solution) -> Solution:
        if self._present.all():
            return found
        coef, intercept = np.zeros(self.shape), np.where(self._present, 0.0, _NEVER)
        if self.shape[0] == 1:
            intercept = np.diff(intercept)
        else:
            coef[self._present], intercept[self._present] = found.coef, found.intercept
        return replace(found, coef=coef, intercept=intercept)

    def follow(
        self, objectives: Sequence[Objective], tol: float, max_iter: int, start: Start | None = None
    ) -> list[Solution]:
        """The Solution of each objective, from the one before it."""
        if self._null is None:
            nothing: Any = {"coef": np.zeros((1, self.shape[1])), "intercept": np.zeros(1)}
            alone = certify(**nothing, solver="newton", objectives=np.zeros(1), gap=0.0, tol=tol)
            return [self._of_all_classes(alone) for _ in objectives]
        is_single = len(objectives) == 1 and start is None and self.shape[0] == 1
        if is_single and (
            small := fit_small(self._source, self._null, objectives[0], tol, max_iter)
        ):
            return [small]
        self._rows = self._rows or GlmRows(self._source, self._null, self._objective)
        kept = self._present[-self.shape[0] :]
        walk = Walk(
            self._rows, objectives, tol, max_iter, start and (start[0][kept], start[1][kept])
        )
        return [self._of_all_classes(found) for found in walk.run()]


class AgainstRest:
    """One binary model for each class. They are fitted in turn, so one sample is held at a time."""

    def __init__(self, source: Source, totals: np.ndarray, objective: Objective) -> None:
        self._source, self._totals = source, totals
        self.shape = (len(totals), source.n_features)

    def follow(
        self, objectives: Sequence[Objective], tol: float, max_iter: int, start: Start | None = None
    ) -> list[Solution]:
        paths = []
        for c in range(len(self._totals)):
            chosen = (np.arange(len(self._totals)) == c).astype(np.intp)
            source = Reweighted(self._source, partial(_renumber, chosen))
            rows = LogisticRows(source, np.bincount(chosen, self._totals), objectives[0])
            own = start and (start[0][c : c + 1], start[1][c : c + 1])
            paths.append(rows.follow(objectives, tol, max_iter, own))
        return [stack(parts) for parts in zip(*paths, strict=True)]


def solve_logistic(
    source: Source,
    objective: Objective,
    n_classes: int = 2,
    *,
    tol: float = TOLERANCE,
    max_iter: int = MAX_ITER,
    start: Solution | Start | None = None,
) -> Solution:
    """The Solution of the "log_loss", where y holds class numbers from 0 to `n_classes - 1`.

    Two classes give one row of `coef`, and more give one each (softmax). The rest is as in
    `solve_glm`.
    """
    if n_classes < 2:
        raise ValueError("Logistic regression takes two classes or more.")
    takes = *PENALTIES, "groups", "own_penalty", "device", *(["offset"] if n_classes == 2 else [])
    require_taken(
        f"Logistic regression of {n_classes} classes", takes, source, objective, ["log_loss"]
    )
    check_request(source, objective, tol, max_iter)
    start = start_from(start, (1 if n_classes == 2 else n_classes, source.n_features))
    source = source.counted()
    rows = LogisticRows(source, class_totals(source, n_classes), objective)
    return replace(rows.follow([objective], tol, max_iter, start)[0], n_passes=source.n_passes)
