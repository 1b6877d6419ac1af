"""The step of a proximal Newton method, where too many coordinates move for a Hessian.

Coordinate descent minimises the loss's quadratic model plus an elastic net, on a copy of the chosen
columns and a class at a time.
"""

import numpy as np

from fastreg.data.block import frozen
from fastreg.kernels.lasso.weighted_sweeps import UNMEASURED, sweep_weighted
from fastreg.solvers.elastic_net.column_descent import extrapolated
from fastreg.solvers.glm.held import HeldColumns
from fastreg.solvers.glm.passes import GlmPoint
from fastreg.solvers.glm.problem import GlmProblem
from fastreg.solvers.losses.rows import weighted, with_offset
from fastreg.solvers.penalties.elastic_net import ElasticNet, penalty_value

_SWEEPS = 4  # between two extrapolations
_FORCING = 1e-4


def _least_penalty_shift(params: np.ndarray, l1: np.ndarray, l2: np.ndarray) -> np.ndarray:
    """What to take from every class of a column, which changes no probability.

    The best amount is a median (Li and Osher 2009).
    """
    k = len(params)
    ratio = l1 / np.maximum(l2, 1e-100 * l1 + 1e-300)
    around_mean = params.mean(axis=0) + np.outer(np.arange(-k, k + 1, 2) / k, ratio)
    return np.partition(np.vstack([params, around_mean]), k, axis=0)[k]


class _Margin:
    """The model of one margin. `residual` is minus its weighted slope in each row."""

    def __init__(
        self,
        held: HeldColumns,
        chosen: np.ndarray,
        terms: tuple[np.ndarray, np.ndarray, np.ndarray],
        weight: np.ndarray,
        fit_intercept: bool,
    ) -> None:
        """`terms` holds the coefficient, l1 and l2 of every feature. `weight` is the curvature."""
        self._held, self._weight = held, frozen(weight)
        self._per_weight = fit_intercept / float(weight.sum())
        self._slots = [np.flatnonzero(chosen[part.numbers]) for part in held.parts]
        own = [part.numbers[slots] for part, slots in zip(held.parts, self._slots, strict=True)]
        self.numbers, self._cuts = np.concatenate(own), np.cumsum([*map(len, own)])[:-1]
        self._table = np.full((len(self.numbers), 5), UNMEASURED)
        self._table[:, :3] = np.transpose([values[self.numbers] for values in terms])
        self.coef, self._l1, self._l2, _, self._squares = self._table.T
        self.residual, self.intercept = np.empty(0), 0.0

    def _sweep(self, everywhere: bool) -> float:
        parts = zip(self._held.parts, self._slots, np.split(self._table, self._cuts), strict=True)
        shared, gain = (self._weight, self._per_weight, self.residual, everywhere), 0.0
        for part, slots, table in parts:
            gain += sweep_weighted(part.columns, slots, table, *shared)
        return gain

    def advance(self, sweeps: int) -> tuple[float, float]:
        """What some sweeps and an extrapolation gain at least, and about what one more would."""
        coefs, gains = [self.coef.copy()], []
        for done in range(sweeps):
            gains.append(self._sweep(everywhere=not done))  # most zeros stay zeros
            coefs.append(self.coef.copy())
        gained = sum(gains)
        if sweeps > 1 and gains[-1] > 0:
            gained += self._try(extrapolated(np.array(coefs), self._squares, self._l1 > 0))
        self.intercept += (rise := self.residual.sum() * self._per_weight)
        self.residual -= rise * self._weight
        return gained, max(gains[0] / sweeps, gains[-1])

    def _try(self, coef: np.ndarray) -> float:
        """What a move to `coef` gains. It is made only if that is above 0."""
        moved = self._held.combined(self.numbers, coef - self.coef)
        moved -= (rise := self._weight @ moved * self._per_weight)
        residual, l1, l2 = self.residual - self._weight * moved, self._l1, self._l2
        gain = (self.residual + residual) @ moved / 2
        gain += penalty_value(self.coef, l1, l2) - penalty_value(coef, l1, l2)
        if not gain > 0:
            return 0.0
        self.coef[:], self.residual, self.intercept = coef, residual, self.intercept - rise
        return gain


class OnColumns:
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
            return min(needed, _FORCING**0.5) ** 2
        return float(np.clip(10 * gained, _FORCING, 0.1))  # a long step's model is rough anyway

    def _derivatives(self, raw: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each margin's weighted slope and curvature in each row, and any coupling, as (k, n)."""
        held, loss, targets = self._held, self.problem.loss.of_row, self._held.X.targets
        products = [held.combined(slice(None), row[:-1]) + row[-1] for row in raw]
        margins = with_offset(np.array(products), targets)
        slope, curvature = loss.slope_and_curvature(targets.y[:, 0], margins)
        # A row far on the wrong side has almost no curvature, and would ask for an endless step.
        curvature = np.maximum(curvature, 1e-6 * np.abs(slope) * self._per_margin + 1e-300)
        parts = (np.atleast_2d(weighted(part, targets)) for part in (slope, curvature))
        return *parts, loss.coupling(margins) if len(raw) > 1 else margins

    def step(
        self, point: GlmPoint, chosen: np.ndarray, likely: np.ndarray, most: float, needed: float
    ) -> np.ndarray:
        """The step, from `most` sweeps. `needed` is the share of the gap that meets the tolerance.

        `likely` columns are gathered with the chosen ones, to spare a later pass.
        """
        problem, held, penalty, k = self.problem, self._held, self._penalty, len(chosen)
        used = np.append(chosen[:, :-1].any(axis=0), True)
        held.keep(used[:-1], likely[:-1])
        model = problem.loss.model(point.params)
        raw = np.column_stack([model.coef, model.intercept])
        slope, curvature, shares = self._derivatives(raw)
        margins = [
            _Margin(held, own, (coef, penalty.l1, penalty.l2), weight, problem.rows.fit_intercept)
            for own, coef, weight in zip(chosen, raw, curvature, strict=True)
        ]
        margins[0].residual, moved = -slope[0], np.zeros(slope.shape)
        scale = problem.scale(point, problem.value(point))
        gained, gain, self.sweeps = 0.0, np.inf, 0
        while gain > self._forcing(needed, gained / scale) * gained and self.sweeps < most:
            previous, gain, sweeps = gain, 0.0, 1 if self._is_brisk else _SWEEPS
            for c, margin in enumerate(margins):
                if k > 1:
                    response = shares[c] * (moved[c] - (shares * moved).sum(axis=0))
                    margin.residual = -slope[c] - weighted(response, held.X.targets)
                fell, last = margin.advance(sweeps)
                gained, gain = gained + fell, gain + (last if k == 1 else fell / sweeps)
                if k > 1:
                    change = margin.coef - raw[c, margin.numbers]
                    moved[c] = held.combined(margin.numbers, change) + margin.intercept
            self.sweeps += sweeps
            self._is_brisk &= gain < previous / 3
        step = np.zeros(raw.shape)
        for c, margin in enumerate(margins):
            step[c, margin.numbers] = margin.coef - raw[c, margin.numbers]
            step[c, -1] = margin.intercept + step[c, :-1] @ problem.loss.centre
        if k > 1:
            best = (point.params + step)[:, used]
            best -= _least_penalty_shift(best, penalty.l1[used], penalty.l2[used])
            step[:, used] = best - point.params[:, used]
        return step
