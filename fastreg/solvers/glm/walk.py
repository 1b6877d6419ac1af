"""Fits along a grid of penalties, each of which starts from the one before it.

Where most columns stay at 0, the fits run on a copy of the few that may not (as with the strong
rules of Tibshirani et al. 2012). One read of X then checks several fits at once: if no other column
overcomes its kink at a fit's dual point, that fit's gap holds for all the columns. A fit that fails
is tried again with the columns that it lacked, and at last on all of them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np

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


def _near_the_first(objectives: Sequence[Objective]) -> list[Objective]:
    """The leading ones whose l1 penalty is so little weaker that the same columns may serve."""
    strengths = [each.l1 / each.loss_weight for each in objectives[:_BATCH]]
    near = takewhile(lambda strength: strengths[0] / 2 <= strength <= strengths[0], strengths)
    return [*objectives[: len([*near])]]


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
        while batch := _near_the_first(objectives[len(solutions) :]):
            screens = len(objectives) > 1 and self._screens(batch[0])
            if screens and (columns := self._likely(batch[-1])) is not None:
                solutions += self._checked(columns, batch)
                continue
            solutions.append(found := self._whole.fit(batch[0], *self._settings, self._start))
            self._start, self._slope, self._failures = (found.coef, found.intercept), None, 0
        return solutions

    def _screens(self, objective: Objective) -> bool:
        """Whether a fit to some of the columns can be checked, and is still worth trying."""
        rows, max_iter = self._whole.rows, self._settings[1]
        is_plain = rows.null.loss.bounds_gap and not (objective.is_bounded or rows.sample)
        return bool(objective.l1 and max_iter and is_plain and self._failures < _MOST_TRIES)

    def _likely(self, objective: Objective) -> np.ndarray | None:
        """The support and the columns nearest to joining it, if they are few enough to copy."""
        rows, problem = self._whole.rows, self._whole.problem(objective)
        params, penalty = self._whole.params(problem, self._start), problem.penalty
        wanted = (penalty.support(params) & problem.live).any(axis=0)[:-1]
        room = choose.screened_columns(rows.source, rows.n_rows, int(wanted.sum()))
        if not room:
            return None
        if self._slope is None:
            self._slope = problem.at(params).slope
        urgency = penalty.violation(0 * params, self._slope / _LIKELY).max(axis=0)[:-1]
        urgency /= np.sqrt(np.where(problem.live[:-1] & ~wanted, problem.spread[:-1], np.inf))
        room = max(1, min(room, np.count_nonzero(urgency)))  # a fit needs a column
        wanted[np.argpartition(-urgency, room - 1)[:room]] = True
        return np.flatnonzero(wanted)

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
        whole, X = self._whole, self._whole.rows.held.X
        part = whole.of_columns(columns, whole.rows.held.copied(columns))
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
