"""Fit a Loss: prepare the rows, find a start, run a solver, and certify the coefficients."""

from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastreg.data.memory import require_memory
from fastreg.data.source import Source
from fastreg.data.threads import serial_blas
from fastreg.data.views.sample import Sample
from fastreg.solvers import choose
from fastreg.solvers.elastic_net.path import solve_elastic_net
from fastreg.solvers.glm.certificate import judge_free, separating_columns
from fastreg.solvers.glm.curvature import MEMORY
from fastreg.solvers.glm.descent import Descent
from fastreg.solvers.glm.held import HeldColumns
from fastreg.solvers.glm.newton import Newton
from fastreg.solvers.glm.null import NullModel, null_model
from fastreg.solvers.glm.passes import GlmPoint
from fastreg.solvers.glm.plateau import Restarts
from fastreg.solvers.glm.prepare import prepare
from fastreg.solvers.glm.problem import GlmProblem
from fastreg.solvers.glm.proximal import ProximalNewton
from fastreg.solvers.glm.small import fit_small
from fastreg.solvers.glm.ties import break_ties
from fastreg.solvers.linalg.conjugate_gradients import ratio
from fastreg.solvers.linalg.intercept import rounded_intercepts
from fastreg.solvers.linalg.twofold import two_sum
from fastreg.solvers.losses.families import FAMILIES
from fastreg.solvers.losses.rows import quiet
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution, Start, Status, certify, start_from
from fastreg.solvers.statistics.centring import far_from_zero
from fastreg.solvers.statistics.tangle import Tangle
from fastreg.solvers.takes import PENALTIES, require_taken

TOLERANCE = 1e-6
MAX_ITER = 100

_THINNING = 8
_FEW_DIGITS = 2  # that centring may lose, where coefficients cancel and lose more
_FINEST = 1e-12  # a smaller tolerance gives way to this gap, where only rounding is left


def _minimise(descent: Descent, sample: Sample | None) -> Descent:
    problem = descent.problem
    solver = ProximalNewton if (problem.penalty.kinked & problem.live).any() else Newton
    solver(descent).run(problem.rows.summed_loss(sample) if sample else None)
    return descent


def _goal(problem: GlmProblem, start: GlmPoint, tol: float) -> float:
    """The relative gap to reach. A fixed one would be ever more standard errors as rows are added.

    An excess of e in log-likelihood leaves each coefficient within `sqrt(2 * e)` standard errors.
    So e must be below `tol / 4` without a penalty, and below `tol / TOLERANCE / 2` with one.
    """
    rows, penalty = problem.rows, problem.penalty
    shrinks = penalty.sparse.any() or penalty.diagonal.any()
    # The objective in units of log-likelihood. With an estimated dispersion, a row has half a unit.
    if rows.null.loss.has_dispersion:
        units = max(rows.n_rows, rows.null.weight) / 2
    else:  # robust errors, too, estimate a scale
        units = max(problem.scale(start, problem.value(start)), 0 if shrinks else rows.n_rows / 2)
    allowed = 1 / TOLERANCE / 2 if shrinks else 1 / 4
    caution = 1 if rows.null.loss.bounds_gap else 10  # damped curvature gives too low an estimate
    return min(tol, max(tol * allowed / units, 1e-18)) / caution


def _null_params(problem: GlmProblem) -> np.ndarray:
    null = problem.for_each_margin(problem.penalty.box.clip(np.zeros(len(problem.live))))
    null[:, -1] = problem.rows.null.intercept
    return null


def _first_point(problem: GlmProblem, sample: Sample | None, guess: np.ndarray | None) -> GlmPoint:
    """The guess, or else the optimum of the sample, unless the null model is better."""
    null = _null_params(problem)
    if guess is None and sample:
        smaller = replace(problem, loss=problem.rows.summed_loss(sample))
        rows = smaller.loss.n_rows
        thinner = sample.thinned(_THINNING) if rows > 25 * _THINNING * null.shape[1] else None
        # The sample's optimum is off by about one unit of loss for each coefficient.
        tol = min(1e-2, 0.02 * null.size / rows)
        start = _first_point(smaller, thinner, None)
        guess = _minimise(Descent(smaller, start, tol, 10), thinner).point.params
    if guess is not None:
        point = problem.at(guess)
        if problem.value(point) < problem.rows.null.value + problem.penalty.value(null):
            return point
    return problem.at(null)


def _rounded_intercept(descent: Descent, point: GlmPoint) -> tuple[np.ndarray, GlmPoint]:
    """The intercept of the user's X, and the point it stands for: a huge mean takes its digits."""
    problem, centring, params = descent.problem, descent.problem.rows.centring, point.params.copy()
    mean = centring.mean + centring.shift
    huge = np.flatnonzero(np.abs(params[:, :-1] * mean).max(axis=0) > 1e6)
    intercept = params[:, -1] - params[:, :-1] @ mean
    common = intercept.mean() if len(params) > 1 else 0.0  # which changes no probability
    if not len(huge):
        return intercept - common, point
    mean[huge], coef = 0.0, params[:, huge]
    level = two_sum(params[:, -1] - params[:, :-1] @ mean, np.full(len(params), -common))
    centre = np.hstack([two_sum(centring.shift[huge], centring.mean[huge]), level])
    enough = 1e-3 * descent.tol * descent.scale / problem.rows.null.curvature
    if problem.penalty.bounded[huge].any():  # no digit of a coefficient on its bound may change
        enough = np.full(len(params), np.inf)
    intercept, miss, _ = rounded_intercepts(coef, centre, centring.variance[huge], enough)
    params[:, huge], params[:, -1] = coef, params[:, -1] + miss
    return intercept, problem.loss.at(params)


def _exact_value(descent: Descent, point: GlmPoint) -> float:
    """The objective. Without an intercept no shift keeps huge terms that cancel from rounding."""
    problem, rows = descent.problem, descent.problem.rows
    if rows.fit_intercept or problem.loss.k > 1 or rows.source.device:
        return problem.value(point)
    huge = np.abs(point.params[0, :-1]) * problem.magnitude[:-1] > 1e3
    if not 1 < huge.sum() <= choose.FEW_FEATURES:
        return problem.value(point)
    return problem.loss.exact_value(point.params, huge) + problem.penalty.value(point.params)


class GlmRows:
    """Rows that are ready for any number of fits, which differ in the penalty's strength."""

    @serial_blas
    def __init__(self, source: Source, null: NullModel, objective: Objective) -> None:
        """`source` counts its passes. Each Solution reports those since the one before it."""
        k, p = null.loss.n_margins, source.n_features
        require_memory(
            8.0 * k * p * (2 * MEMORY + 24),
            f"Fitting {k:,} margins on {p:,} features",
            "Use fewer features or classes, or stochastic gradient descent.",
        )
        self.rows, self._reported_passes = prepare(source, null, objective), 0
        self._prepare_shifted = partial(prepare, source, null, objective, _FEW_DIGITS)
        self._is_shifted, self._n_features = False, p
        self._columns: Any = slice(None)  # those of the user's X that `rows` holds
        self._polish = self.rows.n_rows * self.rows.source.row_size * k <= choose.SMALL_GLM

    def of_columns(self, columns: np.ndarray, held: HeldColumns) -> "GlmRows":
        """The same rows with these columns alone, of which `held` has a copy.

        Objectives, starts and Solutions still have all the columns. They may have no bounds.
        """
        part, centring = copy(self), self.rows.centring
        names = "variance", "mean", "shift", "squares"
        centring = centring._replace(**{name: getattr(centring, name)[columns] for name in names})
        tangle = Tangle(held.source, self.rows.n_rows, self.rows.fit_intercept)
        part.rows = self.rows._replace(
            source=held.source, centring=centring, sample=None, held=held, tangle=tangle
        )
        part._columns, part._reported_passes = columns, 0
        return part

    @cached_property
    def _occupied(self) -> "GlmRows | None":
        """A copy without the empty columns, if that is smaller than a fit's vectors."""
        rows, live = self.rows, np.flatnonzero(self.rows.centring.live)
        if not choose.drops_empty_columns(rows.source, rows.n_rows, len(live)):
            return None
        return self.of_columns(live, rows.held.compacted(live))

    def _own(self, objective: Objective) -> Objective:
        if isinstance(self._columns, slice):
            return objective
        factors, groups = (
            None if each is None else each[self._columns]
            for each in (objective.factors, objective.groups)
        )
        return replace(objective, factors=factors, groups=groups, lower=None, upper=None)

    def problem(self, objective: Objective) -> GlmProblem:
        penalty = self._own(objective).penalty(self.rows.centring.variance, self.rows.null.weight)
        return GlmProblem(self.rows, self.rows.summed_loss(), penalty)

    def params(self, problem: GlmProblem, start: Start | None) -> np.ndarray:
        """`start` as the solvers see it, or else the null model."""
        if start is None:
            return _null_params(problem)
        coef, intercept, centring = start[0][:, self._columns], start[1], self.rows.centring
        params = np.column_stack([coef, intercept + coef @ (centring.shift + centring.mean)])
        if len(params) > 1:
            params -= params.mean(axis=0) * ~problem.penalty.kinked
        return params * problem.live

    def descend(
        self, objective: Objective, tol: float, max_iter: int, start: Start | None
    ) -> Descent:
        rows, problem = self.rows, self.problem(objective)
        guess, k = start and self.params(problem, start), problem.loss.k
        tol /= 1 + tol  # a descent's gap is relative to where it stands, and `tol` to the optimum
        if not problem.live.any() or rows.null.is_optimum:
            descent = Descent(problem, _first_point(problem, None, None), tol, max_iter)
            descent.gap, descent.n_iter = 0.0, 1
            return descent
        if not max_iter:
            point = problem.at(np.zeros((k, len(problem.live))) if guess is None else guess)
            descent = Descent(problem, point, _goal(problem, point, tol), max_iter)
            descent.shortfall = Status.OUT_OF_ITERATIONS
            descent.settle(*judge_free(problem, point))
            return descent
        point = _first_point(problem, rows.sample, guess)
        # Where rounding hides both parts of an elastic net, polishing would only drift.
        polish = self._polish and not (objective.l1 and objective.l2 and self.in_sight(objective))
        descent = Descent(problem, point, _goal(problem, point, tol), max_iter, polish)
        _minimise(descent, rows.sample)
        if not rows.null.loss.bounds_gap:
            restarts = Restarts(descent, partial(_minimise, sample=None))
            descent = restarts.run(_null_params(problem))
        if (descent.gap > max(tol, _FINEST) or descent.separated) and problem.spread.max() > 1e60:
            column = np.arange(self._n_features)[self._columns][problem.spread.argmax()]
            raise ValueError(
                f"Column {column} of X holds values above 1e30, on which the fit "
                "does not converge. Rescale or clip it."
            )
        return descent

    def needs_shift(self, descent: Descent) -> bool:
        """Whether columns far from zero have cost this descent digits that a shift would keep."""
        centring = self.rows.centring
        if self._is_shifted or descent.noise <= 1e-7 * descent.scale:
            return False
        far = far_from_zero(centring.mean, centring.variance, _FEW_DIGITS)
        return bool((far & centring.live).any())

    def in_sight(self, objective: Objective) -> Objective | None:
        """An objective to fit first, if rounding would hide the l1 penalty of this one."""
        null, centring = self.rows.null, self.rows.centring
        size = np.sqrt(2 * abs(null.value) * null.curvature.sum() / null.weight)
        steepest, curvature = np.sqrt(centring.squares) * size, null.curvature.sum() / null.weight
        coef = ratio(steepest, curvature * centring.squares)
        return objective.in_sight(centring.variance, null.weight, steepest, coef)

    def _as_start(self, descent: Descent) -> Start:
        coef, level = descent.point.params[:, :-1], descent.point.params[:, -1]
        return coef, level - coef @ (self.rows.centring.shift + self.rows.centring.mean)

    @serial_blas
    @quiet
    def fit(
        self, objective: Objective, tol: float, max_iter: int, start: Start | None = None
    ) -> Solution:
        if max_iter and objective.l1 and (stronger := self.in_sight(objective)):
            start = self._as_start(self.descend(stronger, tol, max_iter, start))
        is_plain = objective.is_elastic_net and not (objective.is_bounded or self._is_shifted)
        if max_iter and is_plain and (part := self._occupied):
            descent = part.descend(objective, tol, max_iter, start)
            if not part.needs_shift(descent):
                return part.solution(descent, objective, tol)
        descent = self.descend(objective, tol, max_iter, start)
        if self.needs_shift(descent):
            if descent.gap < 1e-3 and not descent.separated:  # or rounding may have led it astray
                start = self._as_start(descent)
            self.rows, self._is_shifted, n_iter = self._prepare_shifted(), True, descent.n_iter
            descent = self.descend(objective, tol, max_iter, start)
            descent.n_iter = max(descent.n_iter, n_iter)
        return self.solution(descent, objective, tol)

    def solution(self, descent: Descent, objective: Objective, tol: float) -> Solution:
        rows, problem = self.rows, descent.problem
        unit = objective.unit(rows.null.weight)
        point = break_ties(descent, self._own(objective))
        intercept, point = _rounded_intercept(descent, point)
        value, shortfall = problem.value(point), descent.shortfall
        gap = descent.gap + max(0.0, value - descent.values[-1]) / descent.scale
        reached = descent.gap <= max(descent.tol, _FINEST)
        if separating := separating_columns(descent):
            shortfall = Status.SEPARATED
            separating = tuple(np.arange(self._n_features)[self._columns][[*separating]].tolist())
        elif reached:  # what is left to miss is the rounding of the intercept
            shortfall = Status.LIMITED_BY_ROUNDING
        value = _exact_value(descent, point)
        earlier, self._reported_passes = self._reported_passes, rows.source.n_passes
        coef = np.zeros((len(point.params), self._n_features))
        coef[:, self._columns] = point.params[:, :-1]
        return certify(
            coef=coef,
            intercept=intercept,
            solver=descent.solver,
            objectives=np.array([unit * value]),
            gap=gap / (1 - descent.gap) if descent.gap < 1 else np.inf,
            tol=max(tol if reached else descent.tol, _FINEST),
            shortfall=shortfall,
            separating=separating,
            gap_is_bound=problem.penalised and rows.null.loss.bounds_gap and not descent.estimated,
            n_iter=descent.n_iter,
            n_passes=self._reported_passes - earlier,
            history={"objective": unit * np.array(descent.values)},
        )


def check_request(source: Source, objective: Objective, tol: float, max_iter: int) -> None:
    objective.factors_for(p := source.n_features)
    objective.bounds_for(p)
    if source.n_targets != 1:
        raise ValueError(f"This solver needs one y for each row, not {source.n_targets}.")
    if not (0 <= tol < np.inf and max_iter >= 0):
        raise ValueError("tol and max_iter must be finite and at least 0.")


def solve_glm(
    source: Source,
    objective: Objective,
    *,
    tol: float = TOLERANCE,
    max_iter: int = MAX_ITER,
    start: Solution | Start | None = None,
) -> Solution:
    """The Solution of an objective with any Loss, or "poisson", "log_loss" or "squared_error".

    A block's `extras["offset"]` joins its margins. `start` is an earlier Solution, or
    `(coef, intercept)`. If no finite optimum exists, the solution is finite and its status is
    "separated". It keeps within `lower`, `upper` and `positive`.
    """
    loss = objective.smooth_loss
    takes = *PENALTIES, "positive", "bounds", "groups", "own_penalty", "offset", "device"
    require_taken("solve_glm", takes, source, objective)
    check_request(source, objective, tol, max_iter)
    start = start_from(start, (1, source.n_features))
    source = source.counted()
    is_plain = max_iter and not (source.device or "offset" in source.extra_names)
    if objective.groups is not None and objective.l1 and is_plain and loss == FAMILIES["normal"]:
        squared = replace(objective, loss="squared_error")  # which tall data answers in one pass
        settings: Any = {"tol": tol, "max_iter": max_iter, "start": start and start[0]}
        return solve_elastic_net(source, squared, **settings)
    null = null_model(loss, source, objective.fit_intercept)
    if start is None and (found := fit_small(source, null, objective, tol, max_iter)):
        return found
    return GlmRows(source, null, objective).fit(objective, tol, max_iter, start)
