"""The step of a proximal Newton method: minimise the loss's quadratic model plus the penalty.

Both models move only the `chosen` coordinates, a mask shaped like the parameters. `OnHessian`
needs no memory for rows, and is exact however the columns are correlated. `OnColumns` holds a copy
of the chosen columns, and serves sets that are too large for a matrix.
"""

import numpy as np

from fastreg.solvers.elastic_net.column_descent import ColumnDescent, combine
from fastreg.solvers.elastic_net.pivots import by_pivots
from fastreg.solvers.elastic_net.quadratic import (
    MAX_ITER,
    follow,
    make_penalty,
    make_quadratic,
    new_state,
)
from fastreg.solvers.glm.curvature import pin_common_shift
from fastreg.solvers.glm.held import HeldColumns
from fastreg.solvers.glm.inner_solvers import minimise_by_prox, minimise_in_box
from fastreg.solvers.glm.passes import GlmPoint, SummedLoss
from fastreg.solvers.glm.problem import GlmProblem
from fastreg.solvers.losses.rows import weighted, with_offset
from fastreg.solvers.penalties.box import Box
from fastreg.solvers.penalties.elastic_net import ElasticNet, penalty_value

_SWEEPS = 4  # between two extrapolations
_FORCING = 1e-4


class OnHessian:
    def __init__(
        self,
        problem: GlmProblem,
        loss: SummedLoss,
        anchor: np.ndarray,
        chosen: np.ndarray,
        damping: float,
    ) -> None:
        """`damping`, a share of the diagonal, holds back steps along dependent columns."""
        self.problem, self.loss, self.anchor, self.chosen = problem, loss, anchor, chosen
        self._matrix = matrix = loss.hessian(anchor, chosen)
        self.complete = bool(matrix.diagonal().all())  # a sample may miss a rare column
        self._compiled = type(problem.penalty) is ElasticNet  # which adds its own l2
        pin_common_shift(matrix, chosen, problem.live & ~problem.penalty.kinked)
        if self._compiled:
            self._state = new_state(len(matrix))  # whose factor serves every step
        else:
            least = 1e-6 * (problem.rows.null.curvature[:, None] * problem.spread)[chosen]
            matrix.flat[:: len(matrix) + 1] += damping * np.maximum(matrix.diagonal(), least)
            problem.penalty.add_to_hessian(matrix, chosen)

    def is_exact_at(self, point: GlmPoint) -> bool:
        return self.anchor is point.params and self.loss is self.problem.loss

    def step(self, point: GlmPoint, tol: float) -> np.ndarray:
        problem, penalty, chosen = self.problem, self.problem.penalty, self.chosen
        start, target = point.params[chosen], point.params.copy()

        def picked(columns: np.ndarray) -> np.ndarray:
            return np.broadcast_to(columns, chosen.shape)[chosen]

        def prox(values: np.ndarray, length: float) -> np.ndarray:
            target[chosen] = values
            return penalty.prox(target, length)[chosen]

        if not isinstance(penalty, ElasticNet):
            best = minimise_by_prox(self._matrix, start, problem.gradient(point)[chosen], prox)
        elif self._compiled:
            slope, l1, l2 = map(picked, (point.slope, penalty.l1, penalty.l2))
            linear = self._matrix @ start - slope
            constant = point.loss + start @ (linear - slope) / 2
            model, weights = (
                make_quadratic(self._matrix, linear, constant),
                make_penalty(l1, l2, False),
            )
            task = model, weights, np.ones(1), start, tol, MAX_ITER
            best = (by_pivots(*task) or follow(*task, self._state)).coef[0]
        else:
            gradient, noise = problem.gradient(point)[chosen], picked(problem.noise(point))
            box = Box(*map(picked, penalty.box))
            best = minimise_in_box(self._matrix, start, gradient, noise, picked(penalty.l1), box)
        target[chosen] = best
        return (
            penalty.box.step(point.params, target) if problem.is_bounded else target - point.params
        )


def least_penalty_shift(params: np.ndarray, l1: np.ndarray, l2: np.ndarray) -> np.ndarray:
    """What to take from every class of a column, which changes no probability.

    The best amount is a median (Li and Osher 2009).
    """
    k = len(params)
    ratio = l1 / np.maximum(l2, 1e-100 * l1 + 1e-300)
    around_mean = params.mean(axis=0) + np.outer(np.arange(-k, k + 1, 2) / k, ratio)
    return np.partition(np.vstack([params, around_mean]), k, axis=0)[k]


class OnColumns:
    """Coordinate descent, a class at a time."""

    def __init__(self, problem: GlmProblem, penalty: ElasticNet) -> None:
        problem.loss.source.require_host("An l1 fit with too many coefficients for a Hessian")
        self.problem, self._penalty, self._held = problem, penalty, problem.rows.held
        if self._held.source is not problem.loss.source:  # a sample
            self._held = HeldColumns(problem.loss.source)
        null = problem.rows.null
        self._per_margin = min(1.0, np.sqrt(null.curvature.sum() / (abs(null.value) or 1.0)))
        self.sweeps = 0  # in the last step
        self._is_brisk = problem.loss.k == 1  # whether sweeps converge too fast to extrapolate

    def _forcing(self, needed: float, gained: float) -> float:
        """Sweeps end when one gains less than this share of what all have gained."""
        if not self._is_brisk:
            return _FORCING
        if needed > 1e-4:  # this step can be the last. A gap falls as the root of the excess
            return min(needed**2, _FORCING)
        return float(np.clip(gained, _FORCING, 1e-2))  # a long step's model is rough anyway

    def step(
        self,
        point: GlmPoint,
        chosen: np.ndarray,
        likely: np.ndarray,
        most_sweeps: float,
        needed: float,
    ) -> np.ndarray:
        """The step. `likely` columns are gathered with the chosen ones, to spare a later pass.

        `needed` is the share of the present gap that would meet the tolerance.
        """
        problem, k, chosen = self.problem, len(chosen), chosen[:, :-1]
        self._held.keep(np.asarray(chosen.any(axis=0)), likely[:-1])
        if k == 1:
            chosen = self._held.widened(chosen[0])[None]
        numbers, columns = zip(*map(self._held.some, chosen), strict=True)
        n_jobs = problem.loss.source.n_jobs
        model, loss, targets = (
            problem.loss.model(point.params),
            problem.loss.of_row,
            self._held.X.targets,
        )
        raw = np.column_stack([model.coef, model.intercept])
        products = [combine(columns[c], raw[c, numbers[c]], n_jobs) + raw[c, -1] for c in range(k)]
        margins = with_offset(np.array(products), targets)
        slope, curvature = (
            np.atleast_2d(np.nan_to_num(part, posinf=0.0))  # of rows without weight
            for part in loss.derivatives(targets.y[:, 0], margins)[1:]
        )
        shares = loss.coupling(margins) if k > 1 else margins
        # A row far on the wrong side has almost no curvature, and would ask for an endless step.
        curvature = np.maximum(curvature, 1e-6 * np.abs(slope) * self._per_margin + 1e-300)

        moved, shift = np.zeros(slope.shape), np.zeros(k)
        gained, gain, self.sweeps = 0.0, np.inf, 0
        scale = problem.scale(point, problem.value(point))
        while gain > self._forcing(needed, gained / scale) * gained and self.sweeps < most_sweeps:
            previous, gain, sweeps = gain, 0.0, 1 if self._is_brisk else _SWEEPS
            for c in range(k):
                coef, mine = raw[c, :-1], numbers[c]
                if k > 1 or not self.sweeps:
                    response = shares[c] * (moved[c] - (shares * moved).sum(axis=0)) if k > 1 else 0
                    descent = ColumnDescent(
                        columns[c],
                        weighted(curvature[c], targets),
                        -(slope[c] + response) / curvature[c],
                        coef[mine],
                        problem.rows.fit_intercept,
                        n_jobs=n_jobs,
                    )
                    l1, l2 = self._penalty.l1[:-1][mine], self._penalty.l2[:-1][mine]
                    value = descent.loss + penalty_value(descent.coef, l1, l2)
                before, last = value, descent.advance(l1, l2, sweeps)
                value = descent.loss + penalty_value(descent.coef, l1, l2)
                gained += before - value
                gain += last if k == 1 else (before - value) / sweeps
                if k > 1:
                    moved[c] += (
                        combine(columns[c], descent.coef - coef[mine], n_jobs) + descent.intercept
                    )
                shift[c] = descent.intercept + shift[c] * (k > 1)
                coef[mine] = descent.coef
            self.sweeps += sweeps
            self._is_brisk &= gain < previous / 3
        step = raw - point.params
        step[:, -1] = shift + step[:, :-1] @ problem.loss.centre
        if k > 1:
            used = np.append(chosen.any(axis=0), True)
            best = (point.params + step)[:, used]
            best -= least_penalty_shift(best, self._penalty.l1[used], self._penalty.l2[used])
            step[:, used] = best - point.params[:, used]
        return step
