"""Evaluate points on all the rows, and set the one that is returned against a lower bound."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.solvers.linalg.intercept import rounded_intercepts
from fastreg.solvers.linalg.twofold import plus, widened
from fastreg.solvers.objective import Objective
from fastreg.solvers.robust.problem import RobustPoint, RobustProblem, Rows
from fastreg.solvers.solution import Solution, Status, certify

TOLERANCE = 1e-7
_FINEST_GAP = 1e-10  # beyond this, only rounding is left
_SHARES = 0.4 ** np.arange(1, 13)  # of a step that went too far


class Candidate(NamedTuple):
    value: float
    point: RobustPoint
    intercept: float  # in the user's terms
    noise: float  # the part of `value` that the rounding of the predictions could explain
    is_exact: bool  # whether that rounding is all that is left of most residuals


def _as_doubles(
    problem: RobustProblem, point: RobustPoint, enough: float
) -> tuple[RobustPoint, float]:
    """The point that the intercept stands for once it is rounded, and that intercept.

    Beside a column near 1e12 the rounding moves every prediction by 1e-4, unless a coefficient
    gives way in its last digits. A miss of `enough` does not matter.
    """
    if not problem.fit_intercept:
        return point, 0.0
    shift, coef = problem.centring.shift, point.coef.copy()
    centre = widened(np.append(shift, problem.origin))
    centre = plus(centre, np.append(np.zeros(len(coef)), point.level))
    variance = problem.centring.variance
    intercept, miss, _ = rounded_intercepts(coef[None], centre, variance, np.array([enough**2]))
    return RobustPoint(coef, point.level + float(miss[0]), point.scale), float(intercept[0])


def _loss_and_exact_weight(problem: RobustProblem, point: RobustPoint, block: Block) -> np.ndarray:
    residual, weight = problem.residuals(point, block), block.full_weight()
    exact = np.abs(residual) <= problem.resolution(point)
    return np.array([problem.loss.total(residual, point.scale, weight), weight @ exact])


def _losses_along(
    problem: RobustProblem, start: RobustPoint, end: RobustPoint, block: Block
) -> np.ndarray:
    first, weight = problem.residuals(start, block), block.full_weight()
    change = problem.residuals(end, block) - first
    scales = start.scale + _SHARES * (end.scale - start.scale)
    steps = zip(_SHARES, scales, strict=True)
    return np.array([problem.loss.total(first + t * change, scale, weight) for t, scale in steps])


class Certifier:
    """Keeps the best point and the best lower bound that a method has offered."""

    best: Candidate

    def __init__(self, problem: RobustProblem, rows: Rows, tol: float, max_iter: int) -> None:
        self.problem, self.rows, self.tol, self.max_iter = problem, rows, tol, max_iter
        self.bound, self.gap, self.n_iter = 0.0, np.inf, 1
        self.n_stalls = 0  # offers that did not halve the gap

    @property
    def out_of_iterations(self) -> bool:
        return self.n_iter >= self.max_iter

    def _reduce(self, function: Callable[[Block], Any]) -> Any:
        return function(self.rows.sample) if self.rows.whole else self.rows.source.reduce(function)

    def _evaluate(self, point: RobustPoint) -> Candidate:
        """The point as it would be returned, with its objective."""
        problem, (low, high, fits_scale) = self.problem, self.problem.loss
        weight = problem.centring.weight
        slopes = max(-low, high) * weight
        enough = max(1e-9 * self.bound / slopes, problem.rounding(point))
        point, intercept = _as_doubles(problem, point, enough)
        resolution = problem.resolution(point)
        if fits_scale:
            point = point._replace(scale=max(point.scale, resolution))
        loss, exact = self._reduce(partial(_loss_and_exact_weight, problem, point))
        value = float(loss) + problem.penalty(point)
        return Candidate(value, point, intercept, 2 * slopes * resolution, 2 * exact > weight)

    def _relative(self, value: float) -> float:
        if value <= self.bound:
            return 0.0
        return (value - self.bound) / self.bound if self.bound else np.inf

    def accepts(self, point: RobustPoint, bound: float = 0.0) -> bool:
        """Whether the best point so far is now proved to be within `tol`. One pass."""
        self.bound, before = max(self.bound, bound), self.gap
        candidate = self._evaluate(point)
        if (
            not hasattr(self, "best")
            or candidate.value <= self.best.value + candidate.noise * candidate.is_exact
        ):
            self.best = candidate
        self.gap = self._relative(self.best.value - self.best.noise * self.best.is_exact)
        self.n_stalls += not self.gap < before / 2
        return self.gap <= self.tol

    def adopts(self, point: RobustPoint) -> bool:
        """Whether this point is now the best, being no worse but for rounding. One pass."""
        candidate = self._evaluate(point)
        if is_tied := candidate.value <= self.best.value + max(candidate.noise, self.best.noise):
            self.best = candidate
            self.gap = self._relative(candidate.value - candidate.noise * candidate.is_exact)
        return is_tied

    def prefer_least_penalised(
        self, objective: Objective, solve: Callable[["Certifier"], None]
    ) -> None:
        """Among exact fits that rounding cannot rank, take that of a stronger penalty."""
        if not self.best.is_exact and (self.gap <= self.tol or self.out_of_iterations):
            return
        for margin in 1e4, 1.0:  # the stronger ranks them more sharply, but may not fit exactly
            if not (problem := self.problem.in_sight(objective, margin)):
                return
            solve(stronger := Certifier(problem, self.rows, self.tol, self.max_iter))
            if self.adopts(stronger.best.point):
                self.gap, self.n_iter = max(self.gap, stronger.gap), stronger.n_iter
                return

    def step_back(self, start: RobustPoint, end: RobustPoint) -> RobustPoint:
        """The best of some points on the way to an `end` that is worse. One pass."""
        points = [start.towards(end, share) for share in _SHARES]
        losses = self._reduce(partial(_losses_along, self.problem, start, end))
        return points[int(np.argmin(losses + np.array(list(map(self.problem.penalty, points)))))]

    def solution(self, solver: str) -> Solution:
        best, shortfall = self.best, Status.STALLED
        if self._relative(best.value - best.noise) <= max(self.tol, _FINEST_GAP):
            shortfall = Status.LIMITED_BY_ROUNDING
        elif self.out_of_iterations:
            shortfall = Status.OUT_OF_ITERATIONS
        return certify(
            coef=best.point.coef[None],
            intercept=np.array([best.intercept]),
            solver=solver,
            objectives=np.array([self.problem.unit * best.value]),
            gap=self.gap,
            gap_is_bound=True,
            tol=self.tol,
            shortfall=shortfall,
            n_iter=self.n_iter,
            n_passes=self.rows.source.n_passes,
        )
