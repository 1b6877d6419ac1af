"""Descent: where a solver has got to, whether its steps still gain, and their line search."""

import numpy as np

from fastreg.solvers.glm.passes import Dual, GlmPoint
from fastreg.solvers.glm.problem import GlmProblem
from fastreg.solvers.solution import Status

SLOW = 1 / 20  # a step that leaves more than this share of the excess
HANDOVER = 1e-6  # the relative gain at which unproved steps end, while separation still shows

_POLISHED = 1e-24  # the relative excess at which the coefficients have all their digits
_LEAST_TARGET = 1e-13  # relative; a penalty that asks for less is left to `ties`
_ROUNDING = 1e-11  # relative changes in the objective below this say nothing


class Descent:
    """`gap`, `tol` and `target` are relative to `scale`."""

    def __init__(
        self, problem: GlmProblem, start: GlmPoint, tol: float, max_iter: int, polish: bool = False
    ) -> None:
        self.problem, self.tol, self.max_iter = problem, tol, max_iter
        self.target = min(tol, _POLISHED) if polish else tol  # steps go on to it while they gain
        self.needs_proof = problem.loss.stride is None  # the optimum of a sample needs none
        self.solver, self.n_iter, self.shortfall = "newton", 0, Status.STALLED
        self.gap = np.inf
        self.dual: Dual | None = None  # the proof of the gap, if the solver has kept it
        self.estimated = False  # whether the gap is no bound, though the problem allows one
        self.escape: np.ndarray | None = None  # a direction in which the loss never rises
        self.null_space: np.ndarray | None = None
        self.is_regular = False  # whether a Hessian has shown that every direction has curvature
        self.idle = 0  # steps in a row that have gained nothing
        self._least_fall = np.inf  # since the last visible gain
        self.values: list[float] = []
        self.move(start)

    def move(self, point: GlmPoint, fall: float = np.inf) -> None:
        """Go to `point`, by a step that was predicted to lower the objective by `fall`.

        Below the objective's rounding, only a shrinking `fall` shows that the steps still gain.
        """
        value = self.problem.value(point)
        gained = not self.values or self.values[-1] - value > self.noise + 1e-13 * self.scale
        if gained or fall < self._least_fall / 2:
            self.idle, self._least_fall = 0, fall
        else:
            self.idle += 1
        self.values.append(value)
        self.point = point
        self.scale: float = self.problem.scale(point, value)
        self.noise: float = self.problem.value_noise(point)

    def settle(
        self, gap: float, escape: np.ndarray | None = None, dual: Dual | None = None
    ) -> bool:
        """Whether this verdict on the point ends the descent. It is recorded."""
        self.gap, self.escape, self.dual, self.estimated = gap / self.scale, escape, dual, False
        return self.is_over

    def stall(self, excess: float) -> None:
        """Record that no step gains, though a Newton step promises this `excess`."""
        if excess <= 1e-9 * self.scale + self.noise:
            self.shortfall = Status.LIMITED_BY_ROUNDING

    @property
    def tol_beside_penalty(self) -> float:
        """The relative gap that is within `tol` of the penalty too.

        Steps on a diagonal split dependent columns by their sizes. Only the penalty objects.
        """
        if not (self.needs_proof and self.problem.penalised):
            return self.tol
        share = self.problem.penalty.value(self.point.params) / self.scale
        return min(self.tol, max(share * self.tol, _LEAST_TARGET))

    @property
    def separated(self) -> bool:
        return self.escape is not None

    @property
    def is_over(self) -> bool:
        return self.gap <= self.tol or self.separated

    @property
    def polishes(self) -> bool:
        """Whether steps should go on beyond `tol`."""
        return self.target < self.tol and not self.separated

    def line_search(self, direction: np.ndarray, fall: float, extrapolate: bool = False) -> bool:
        """Whether a lower point is found along `direction`, whose slope is `-fall`. It moves there.

        The full step comes first. `extrapolate` doubles it while the objective looks like the tail
        of an exponential, where Newton's steps are too short.
        """
        if not fall > 0:
            return False
        problem, point, length = self.problem, self.point, 1.0
        rounding = self.noise + _ROUNDING * self.scale
        for _ in range(30):
            trial = problem.at(point.params + length * direction)
            change = problem.value(trial) - self.values[-1]
            if length * fall < rounding:  # the slopes still have their digits
                curvature = np.vdot(problem.gradient(trial) - problem.gradient(point), direction)
                if change < rounding and curvature < 1.9 * fall:
                    break
                shorter = fall / curvature
            elif change <= -1e-4 * length * fall:
                break
            else:
                shorter = length * fall / (2 * (change + length * fall))
            length *= min(shorter, 0.5) if shorter > 0.1 else 0.1
        else:
            return False
        while extrapolate and 1 <= length < 8 and not problem.separates(trial):
            if -np.vdot(problem.gradient(trial), direction) < 0.3**length * fall:
                break
            length *= 2
            further = problem.at(point.params + length * direction)
            if not problem.value(further) <= problem.value(trial):
                break
            trial = further
        self.move(trial, fall)
        return True
