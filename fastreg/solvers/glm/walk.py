"""Fits along a grid of penalties, each of which starts from the one before it.

Where most columns stay at 0, the fits run on a copy of the few that may not (as with the strong
rules of Tibshirani et al. 2012). One read of X then checks several fits at once: if no other column
overcomes its kink at a fit's dual point, that fit's gap holds for all the columns. A fit that fails
is tried again with the columns that it lacked, and at last on all of them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from fastreg.data.columns import ByColumns
from fastreg.data.memory import fits_in_memory
from fastreg.data.threads import serial_blas
from fastreg.solvers import choose
from fastreg.solvers.glm.fit import GlmRows, Start
from fastreg.solvers.glm.passes import Dual
from fastreg.solvers.losses.rows import quiet
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution

_BATCH = 8  # fits that one read checks
_LIKELY = 0.9  # a column is copied if its slope is beyond this share of what its kink withstands
_MOST_TRIES = 2


def _widened(found: Solution, columns: np.ndarray, n_features: int) -> Solution:
    coef = np.zeros((len(found.coef), n_features))
    coef[:, columns] = found.coef
    return replace(found, coef=coef)


class Walk:
    """Its objectives differ in the strength of their penalty alone."""

    def __init__(self, whole: GlmRows, tol: float, max_iter: int, start: Start | None) -> None:
        self._whole, self._settings, self._start = whole, (tol, max_iter), start
        self._slope: np.ndarray | None = None  # of every column, at the start
        self._failures = 0  # of the next objective

    @serial_blas
    @quiet
    def follow(self, objectives: Sequence[Objective]) -> list[Solution]:
        """The Solution of each objective."""
        solutions: list[Solution] = []
        while ahead := objectives[len(solutions) :][:_BATCH]:
            columns, count = self._screen(ahead) if len(objectives) > 1 else (None, 0)
            if columns is not None:
                solutions += self._checked(columns, ahead[:count])
                continue
            solutions.append(found := self._whole.fit(ahead[0], *self._settings, self._start))
            self._start, self._slope, self._failures = (found.coef, found.intercept), None, 0
        return solutions

    @cached_property
    def _X(self) -> ByColumns:
        return ByColumns(self._whole.rows.source)

    def _screen(self, ahead: Sequence[Objective]) -> tuple[np.ndarray | None, int]:
        """The columns to copy, if that pays, and how many objectives they are likely to serve."""
        whole, rows = self._whole, self._whole.rows
        if not (ahead[0].l1 and self._settings[1]) or self._failures >= _MOST_TRIES:
            return None, 0
        if ahead[0].is_bounded or rows.sample or not rows.null.loss.bounds_gap:
            return None, 0
        if not (most := choose.most_screened_columns(rows.source, rows.n_rows)):
            return None, 0
        problem = whole.problem(ahead[0])
        params = whole.params(problem, self._start)
        wanted = (problem.penalty.support(params) & problem.live).any(axis=0)
        if (support := int(wanted.sum())) > most:
            return None, 0
        if self._slope is None:
            self._slope = problem.at(params).slope
        columns, count = None, 0
        for objective in ahead:
            penalty = whole.problem(objective).penalty
            near = (penalty.violation(0 * params, self._slope / _LIKELY) > 0) | ~penalty.sparse
            wanted |= near.any(axis=0) & problem.live
            if wanted.sum() > most or not fits_in_memory(48.0 * rows.n_rows * wanted.sum()):
                break
            columns, count = np.flatnonzero(wanted[:-1]), count + 1
            most = min(most, max(rows.n_rows // 2, 3 * support))
        # A fit needs a column, even if that stays at 0.
        return np.zeros(1, np.intp) if count and not np.size(columns) else columns, count

    def _fits(
        self, part: GlmRows, columns: np.ndarray, objectives: Sequence[Objective]
    ) -> Iterator[tuple[Solution, Dual]]:
        """Each Solution on these columns and the proof of its gap, until one has none."""
        start = self._start and (self._start[0][:, columns], self._start[1])
        for objective in objectives:
            if objective.factors is not None:
                objective = replace(objective, factors=objective.factors[columns])
            descent = part.descend(
                replace(objective, lower=None, upper=None), *self._settings, start
            )
            found = part.solution(descent, objective, self._settings[0])
            if descent.dual is None or not found.converged or part.needs_shift(descent):
                return
            start = found.coef, found.intercept
            yield found, descent.dual

    def _checked(self, columns: np.ndarray, objectives: Sequence[Objective]) -> list[Solution]:
        """The Solutions on these columns, up to the first that needs another."""
        whole, X = self._whole, self._X
        part = whole.of_columns(columns, X.copied(columns))
        if not (fits := list(self._fits(part, columns, objectives))):
            self._failures = _MOST_TRIES
            return []
        loss, p = part.rows.summed_loss(), X.source.n_features
        duals = np.zeros((len(fits), loss.k, X.n_rows))
        duals[..., X.targets.full_weight() > 0] = [loss.dual_variables(dual) for _, dual in fits]
        slopes = X.slopes(duals.reshape(-1, X.n_rows), whole.rows.centring.mean)
        solutions = []
        for (found, _), objective, slope in zip(
            fits, objectives, np.split(slopes, len(fits)), strict=False
        ):
            problem, found = whole.problem(objective), _widened(found, columns, p)
            self._start, self._slope = (
                (found.coef, found.intercept),
                np.pad(slope, [(0, 0), (0, 1)]),
            )
            violation = problem.penalty.violation(0 * self._slope, self._slope) * problem.live
            if np.delete(violation, columns, axis=1).any():
                self._failures += 1
                break
            solutions.append(found)
            self._failures = 0
        return solutions
