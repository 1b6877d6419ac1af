"""Fits along a grid of penalties, each of which starts where those before it point.

Where most columns stay at 0, the fits run on a copy of the few that may not (as with the strong
rules of Tibshirani et al. 2012). One read of X then checks several fits at once: if no other column
overcomes its kink at a fit's dual point, that fit's gap holds for all the columns. A fit that fails
is tried again with the columns that it lacked, and at last on all of them.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from fastreg.data.threads import serial_blas
from fastreg.solvers import choose
from fastreg.solvers.glm.fit import GlmRows
from fastreg.solvers.glm.passes import Dual
from fastreg.solvers.losses.rows import quiet
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution, Start

_BATCH = 8  # fits that one read checks
_LIKELY = 0.9  # a column is copied if its slope is beyond this share of what its kink withstands
_MOST_TRIES = 2


class Walk:
    """The `objectives` differ in the strength of their penalty alone."""

    def __init__(
        self,
        whole: GlmRows,
        objectives: Sequence[Objective],
        tol: float,
        max_iter: int,
        start: Start | None = None,
    ) -> None:
        self._whole, self._objectives, self._settings = whole, objectives, (tol, max_iter)
        self._strengths = [(each.l1 + each.l2) / each.loss_weight for each in objectives]
        self._first, self._solutions = start, list[Solution]()
        self._slope: np.ndarray | None = None  # of every column, at the latest fit
        self._failures = 0  # of the next objective

    @serial_blas
    @quiet
    def run(self) -> list[Solution]:
        """The Solution of each objective."""
        while (t := len(self._solutions)) < len(self._objectives):
            if self._screens(t) and (columns := self._likely(batch := self._batch(t))) is not None:
                self._check(columns, batch)
            else:
                fit = self._whole.fit(self._objectives[t], *self._settings, self._start())
                self._solutions.append(fit)
                self._slope, self._failures = None, 0
        return self._solutions

    def _start(self) -> Start | None:
        """The line through the last two fits, as far as the next strength or a change of sign."""
        if not (t := len(self._solutions)):
            return self._first
        last, before = self._solutions[-1], self._solutions[max(0, t - 2)]
        earlier, step = np.diff([self._strengths[max(0, t - back)] for back in (2, 1, 0)])
        if not (0 < step / earlier <= 1.5 and last.converged and before.converged):
            return last.coef, last.intercept
        used = np.flatnonzero(last.coef.any(axis=0) | before.coef.any(axis=0))
        share, coef, centring = step / earlier, last.coef.copy(), self._whole.rows.centring
        line = (1 + share) * coef[:, used] - share * before.coef[:, used]
        coef[:, used] = np.where(line * coef[:, used] > 0, line, 0.0)
        made_up = (line - coef[:, used]) @ (centring.shift[used] + centring.mean[used])
        return coef, (1 + share) * last.intercept - share * before.intercept + made_up

    def _screens(self, t: int) -> bool:
        """Whether a fit to some of the columns can be checked, and is still worth trying."""
        rows, objective, max_iter = self._whole.rows, self._objectives[t], self._settings[1]
        is_plain = rows.null.loss.bounds_gap and not (objective.is_bounded or rows.sample)
        pays = len(self._objectives) > 1 and self._failures < _MOST_TRIES
        is_sparse = objective.is_elastic_net and objective.l1 > 0
        return bool(
            is_sparse and max_iter and is_plain and pays and not self._whole.in_sight(objective)
        )

    def _batch(self, t: int) -> Sequence[Objective]:
        """The objectives from t on whose penalty is so little weaker that one copy may serve."""
        first, *later = self._strengths[t : t + _BATCH]
        near = [first / 2 <= strength <= first for strength in later]
        return self._objectives[t : t + 1 + [*near, False].index(False)]

    def _likely(self, batch: Sequence[Objective]) -> np.ndarray | None:
        """The support and the columns nearest to joining it, if they are few enough to copy."""
        rows, problem = self._whole.rows, self._whole.problem(batch[-1])
        params, penalty = self._whole.params(problem, self._start()), problem.penalty
        wanted = (penalty.support(params) & problem.live).any(axis=0)[:-1]
        if not (room := choose.screened_columns(rows.source, rows.n_rows, int(wanted.sum()))):
            return None
        if self._slope is None:
            self._slope = problem.at(params).slope
        urgency = penalty.violation(0 * params, self._slope / _LIKELY).max(axis=0)[:-1]
        urgency /= np.sqrt(np.where(problem.live[:-1] & ~wanted, problem.spread[:-1], np.inf))
        room = max(1, min(room, int(np.count_nonzero(urgency))))  # a fit needs a column
        wanted[np.argpartition(-urgency, room - 1)[:room]] = True
        return np.flatnonzero(penalty.whole_groups(np.append(wanted, False)[None])[0, :-1])

    def _fit_to(self, part: GlmRows, batch: Sequence[Objective]) -> Iterator[Dual]:
        """The proof of each fit to some columns, until one has none. The fits are recorded."""
        for objective in batch:
            descent = part.descend(objective, *self._settings, self._start())
            found = part.solution(descent, objective, self._settings[0])
            if descent.dual is None or not found.converged or part.needs_shift(descent):
                return
            self._solutions.append(found)
            yield descent.dual

    def _check(self, columns: np.ndarray, batch: Sequence[Objective]) -> None:
        """Fit to these columns, and keep the fits up to the first that needs another."""
        whole, done, X = self._whole, len(self._solutions), self._whole.rows.held.X
        part = whole.of_columns(columns, whole.rows.held.copied(columns))
        loss = part.rows.summed_loss()
        if not (duals := [loss.dual_variables(d) for d in self._fit_to(part, batch)]):
            self._failures = _MOST_TRIES
            return
        vectors = np.zeros((len(duals) * loss.k, X.n_rows))
        vectors[:, X.targets.full_weight() > 0] = np.vstack(duals)
        slopes = np.pad(X.slopes(vectors, whole.rows.centring.mean), [(0, 0), (0, 1)])
        for t, self._slope in enumerate(np.split(slopes, len(duals)), done):
            problem = whole.problem(self._objectives[t])
            violation = problem.penalty.violation(0 * self._slope, self._slope * problem.live)
            if np.delete(violation, columns, axis=1).any():
                self._failures += 1
                del self._solutions[t:]
                return
            self._failures = 0
