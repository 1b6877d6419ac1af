"""Huber regression with a fitted scale, in the convex form of Owen (2007): minimise

    sum(weight * scale * (1 + H(r / scale))) / 2 + sum(l2 * coef**2) / 2,

where H(z) is z**2 up to epsilon and `2 * epsilon * abs(z) - epsilon**2` beyond.

Few rows are solved whole, by an interior-point method. On many, a sample gives the start, and each
pass a damped Newton step to the optimum of `huber_model`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fastreg.data.source import Source
from fastreg.data.storage import Coefficients
from fastreg.data.threads import serial_blas
from fastreg.data.views.basic import InMemory
from fastreg.solvers import choose
from fastreg.solvers.least_squares.normal_equations import factorise
from fastreg.solvers.least_squares.same_margins import FAINT, least_charged
from fastreg.solvers.linalg.pivoting import pivot
from fastreg.solvers.objective import Objective
from fastreg.solvers.robust.certificate import TOLERANCE, Certifier
from fastreg.solvers.robust.held import fit_sample, solve_whole
from fastreg.solvers.robust.huber_model import Frame, HuberModel, HuberSums
from fastreg.solvers.robust.problem import RobustLoss, RobustPoint, RobustProblem, Rows, pose
from fastreg.solvers.robust.quantile import solve_by_working_rows
from fastreg.solvers.solution import Solution, start_from
from fastreg.solvers.statistics.centring import far_from_zero
from fastreg.solvers.statistics.measuring import measure

MAX_ITER = 100
_FIRST_DAMPING, _LEAST_DAMPING = 1e-3, 1e-12
_LEAST_SCALE = 1e-9  # of a usual residual; it adds at most that to the gap
_SHORT_STEP = 3e-7  # its predicted slopes overshoot so little that the bound is likely to do
_DEPENDENT = 1e-9  # a pivot that would leave too few digits
_SAMPLE_ROWS_PER_FEATURE = 15
_FEW_INLIERS = 1e-2  # the scale, as a share of a usual residual
_PATIENCE = 4

Start = tuple[np.ndarray, float, float]


def _first_point(problem: RobustProblem, rows: Rows, start: Start | None) -> RobustPoint:
    """The start. Its scale is wide enough that a good share of the rows are inliers."""
    centring = problem.centring
    if start is None:
        enough_rows = rows.sample.n_rows > _SAMPLE_ROWS_PER_FEATURE * problem.live.sum()
        point = fit_sample(problem, rows).anchor if enough_rows else problem.zero
    else:
        coef = start[0] * problem.live
        level = start[1] + start[0] @ (centring.shift + centring.mean) - problem.origin
        point = RobustPoint(
            coef, float(level - coef @ centring.mean) * problem.fit_intercept, start[2]
        )
    share = 0.5 if start is None else 0.1
    residual = np.quantile(np.abs(problem.residuals(point, rows.sample)), share)
    spread = problem.y_spread or np.sqrt(centring.y_squares[0] / centring.weight)
    return point._replace(scale=float(max(point.scale, residual, 1e-4 * spread)))


def _has_dependent_columns(model: HuberModel, sums: HuberSums) -> bool:
    if not model.frame.has_matrix:
        return False
    ridge = np.append(model.point.scale * model.problem.l2, 0.0)
    gram = np.tril(sums.curvature) + np.tril(sums.curvature, -1).T
    order, _, lower, _ = pivot(gram, (gram.diagonal() + ridge) * model.frame.free)
    return lower.shape[1] < len(order) or lower.diagonal().min(initial=1) ** 2 < _DEPENDENT


def _whitened(model: HuberModel, objective: Objective, source: Source) -> Frame:
    """A pass or two, for directions that the rounding of a Gram matrix would hide."""
    moments, frame = measure(source), model.frame
    factor = factorise(moments, replace(objective, l2=objective.l2 * model.point.scale))
    strong, p = factor.strong_columns, len(frame.centre)

    def about_mean(rows: np.ndarray) -> np.ndarray:
        level = rows @ (frame.centre - moments.mean[:-1]) * objective.fit_intercept
        return np.column_stack([rows, level])

    if objective.fit_intercept:
        strong = np.append(strong, p)
    basis = np.vstack([np.eye(p + 1)[strong], about_mean(factor.weak_directions)])
    basis += about_mean(factor.without_null(basis[:, :p], model.problem.spread))
    return frame._replace(strong=strong, basis=basis)


def _median_fit(certifier: Certifier, scale: float) -> RobustPoint:
    """A few passes. It meets a row of each rare level, which gives Newton's method an inlier."""
    problem = certifier.problem._replace(loss=certifier.problem.loss._replace(fits_scale=False))
    solve_by_working_rows(rough := Certifier(problem, certifier.rows, 1e-4, MAX_ITER))
    return rough.best.point._replace(scale=scale)


def _solved_as_quantile(certifier: Certifier) -> bool:
    """Whether working rows reach the optimum, as they do when nearly every row is an outlier.

    A few heavy rows bring that about. The loss is then all kinks, which Newton's steps overshoot.
    """
    certifier.n_stalls = 0
    solve_by_working_rows(certifier)
    certifier.n_stalls = 0
    return certifier.gap <= certifier.tol


def _newton(certifier: Certifier, objective: Objective, start: Start | None) -> None:
    problem, rows, centring = certifier.problem, certifier.rows, certifier.problem.centring
    centre = np.where(far_from_zero(centring.mean, centring.variance, 0), centring.mean, 0.0)
    frame = Frame(centre, np.append(problem.live, problem.fit_intercept))
    first = best = point = _first_point(problem, rows, start)
    least, damping, setbacks = np.inf, _FIRST_DAMPING, 0
    can_hold = not choose.holds_all_rows(rows.source, rows.n_rows, len(centre), is_smooth=False)
    for n_iter in range(1, certifier.max_iter + 1):
        certifier.n_iter = n_iter
        sums = (model := HuberModel(problem, frame, point, damping)).measure(rows.source)
        if point is first and _has_dependent_columns(model, sums):
            frame = _whitened(model, objective, rows.source)
            sums = (model := HuberModel(problem, frame, point, damping)).measure(rows.source)
        value, rounding = sums.loss + problem.penalty(point), problem.rounding(point)
        is_kinked = can_hold and point.scale < _FEW_INLIERS * first.scale
        if value > least * (1 + 1e-13) + rounding * centring.weight:
            point, least, setbacks = certifier.step_back(best, point), np.inf, setbacks + 1
            if setbacks >= 2 and is_kinked:
                can_hold = False
                if _solved_as_quantile(certifier):
                    return
            elif setbacks == 2 and can_hold:
                point, damping = _median_fit(certifier, point.scale), _FIRST_DAMPING
                continue
            damping = min(1.0, max(100 * damping, _FIRST_DAMPING))
            continue
        usual = max(min(value / centring.weight, first.scale), 1e-12 * first.scale)
        least_scale = _LEAST_SCALE * usual + 64 * rounding
        step = model.step(sums, rows.source, least_scale)
        best, point, least = point, step.end, value
        damping = max(damping / 10, _LEAST_DAMPING)
        vanishes = point.scale <= 2 * least_scale
        if step.length < (0.1 if vanishes else _SHORT_STEP + 8 * rounding / point.scale):
            bound = model.lower_bound(step, rows.source)
            if certifier.accepts(step.limit if vanishes else point, bound):
                return
            if certifier.n_stalls >= _PATIENCE:
                if is_kinked:
                    _solved_as_quantile(certifier)
                return
    certifier.accepts(best)


def _break_ties(certifier: Certifier, objective: Objective) -> None:
    """Move dependent columns to where a faint ridge wants them."""
    problem, rows, point = certifier.problem, certifier.rows, certifier.best.point
    is_faint = problem.l2 * point.scale < FAINT * problem.centring.squares
    if certifier.best.is_exact or not problem.l2.any() or is_faint.sum() < 2:
        return
    model = Coefficients(point.coef[None], np.array([point.level]))
    sample = InMemory(rows.source, [rows.sample]).changed(counters=())
    for coef, level in least_charged(model, objective, rows.source, rows.n_rows, sample):
        change = np.abs(coef[0] - point.coef) @ problem.spread
        if change <= 1e-8 * np.abs(point.coef) @ problem.spread:
            return
        if certifier.adopts(RobustPoint(coef[0], float(level[0]), point.scale)):
            return


@serial_blas
def solve_huber(
    source: Source,
    objective: Objective,
    epsilon: float = 1.35,
    *,
    tol: float = TOLERANCE,
    max_iter: int = MAX_ITER,
    start: Solution | Start | None = None,
) -> tuple[Solution, float]:
    """The minimiser of the `objective` with half of Huber's loss, and its scale.

    `start` is an earlier Solution, or a guess at the coefficients, the intercept and the scale.
    """
    if isinstance(start, Solution):
        start_from(start, (1, source.n_features))  # which checks its shape
        start = start.coef[0], float(start.intercept[0]), 0.0
    if not 1 <= epsilon < np.inf or objective.l1:
        raise ValueError("Huber regression takes a finite epsilon of at least 1, and no l1.")
    problem, rows = pose(source, objective, RobustLoss(-epsilon, epsilon, epsilon > 1))
    certifier = Certifier(problem, rows, tol, max_iter)
    solve: Callable[[Certifier], None]
    if rows.whole or problem.has_constant_y:
        solver, solve = "interior_point", solve_whole
    elif epsilon == 1:  # then a scale of zero is best, which leaves the absolute loss
        solver, solve = "working_rows", solve_by_working_rows
    else:
        solver, solve = "newton", partial(_newton, objective=objective, start=start)
    solve(certifier)
    certifier.prefer_least_penalised(objective, solve)
    _break_ties(certifier, objective)
    point = certifier.best.point
    return certifier.solution(solver), max(point.scale, problem.resolution(point))
