"""Lasso, elastic net and non-negative least squares, for one strength or along a path.

It minimises half the weighted squared error plus `l1 @ abs(coef) + l2 @ coef**2 / 2` (Zou and
Hastie 2005), at each alpha from the solution before (Friedman, Hastie and Tibshirani 2010). Tall
data is solved from its Moments, and wide or sparse data by working sets. Under `groups`, norms
take the place of `abs`, and all the targets make one problem.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from fastreg.data.memory import require_memory
from fastreg.data.source import Source
from fastreg.data.threads import serial_blas
from fastreg.kernels.lasso.penalty import PenaltyWeights
from fastreg.messages import warn
from fastreg.solvers import choose
from fastreg.solvers.elastic_net.grouped import follow_groups
from fastreg.solvers.elastic_net.quadratic import (
    MAX_ITER,
    TOLERANCE,
    independent,
    make_penalty,
    relative_gap,
)
from fastreg.solvers.elastic_net.rounding import (
    alpha_in_sight,
    at_start,
    follow_in_sight,
    intercepts,
    refine,
)
from fastreg.solvers.elastic_net.tall import Tall
from fastreg.solvers.elastic_net.wide import Wide
from fastreg.solvers.elastic_net.working_set import Outgrown
from fastreg.solvers.least_squares.fit import fit_least_squares
from fastreg.solvers.objective import Objective
from fastreg.solvers.penalties.group import GroupNorms
from fastreg.solvers.solution import PERFECT_LASSO, Solution, Status, certify
from fastreg.solvers.statistics.measuring import moments_bytes
from fastreg.solvers.statistics.moments import Moments
from fastreg.solvers.takes import PENALTIES, require_taken

METHODS = ("auto", "gram", "working_set")
_FAINT = 2.0**-500  # a power of two, so that moving it from the penalty to alpha is exact


@dataclass(frozen=True, eq=False, kw_only=True)
class Path:
    """A fit for each target and alpha. Arrays are (targets, alphas) unless noted.

    Under `groups`, those that follow `intercept` have one row for all the targets.
    """

    alphas: np.ndarray = field(repr=False)  # (alphas,)
    coef: np.ndarray = field(repr=False)  # (targets, alphas, features)
    intercept: np.ndarray = field(repr=False)
    objectives: np.ndarray = field(repr=False)
    dual_gaps: np.ndarray = field(repr=False)  # objective - optimum
    gaps: np.ndarray = field(repr=False)  # the same, relative to the optimum
    bounded: np.ndarray = field(repr=False)  # whether the gap is a bound, or else an estimate
    tols: np.ndarray = field(repr=False)  # what each relative gap had to meet
    shortfalls: np.ndarray = field(repr=False)  # the status, where it did not
    n_iter: np.ndarray = field(repr=False)
    solver: str
    n_passes: int
    moments: Moments | None = field(default=None, repr=False)  # if the solver formed them

    @property
    def converged(self) -> np.ndarray:
        return self.gaps <= self.tols

    def solution(self, index: int) -> Solution:
        """The Solution of all targets at one alpha, with the status of the worst."""
        gaps, tols = self.gaps[:, index], self.tols[:, index]
        worst = np.where(gaps <= tols, gaps, np.inf).argmax()
        return certify(
            coef=self.coef[:, index].copy(),
            intercept=self.intercept[:, index].copy(),
            solver=self.solver,
            objectives=self.objectives[:, index].copy(),
            gap=float(gaps.max()),
            tol=tols[worst],
            shortfall=Status(self.shortfalls[worst, index]),
            gap_is_bound=bool(self.bounded[:, index].all()),
            n_iter=int(self.n_iter[:, index].max()),
            n_passes=self.n_passes,
        )

    def short(self) -> list[Solution]:
        """The Solutions that did not converge."""
        return [self.solution(a) for a in np.flatnonzero(~self.converged.all(axis=0)).tolist()]


def choose_method(data: Source | Moments, method: str = "auto", n_alphas: int = 1) -> str:
    """Either "gram", which works from Moments, or "working_set"."""
    if method not in METHODS:
        raise ValueError(f"The method must be one of {METHODS}, not {method!r}.")
    if isinstance(data, Moments):
        if method == "working_set":
            raise ValueError("solver='working_set' needs the rows, not Moments. Use solver='auto'.")
        return "gram"
    if method == "auto":
        method = choose.elastic_net_method(data, moments_bytes(data), n_alphas >= choose.LONG_PATH)
    if method == "working_set":
        data.require_host(
            "Descent on working sets, which a wide X or solver='working_set' calls for,",
            "Fit from the p x p Moments, with solver='gram'",
        )
    return method


def _check(data: Source | Moments, objective: Objective) -> None:
    takes = *PENALTIES, "positive", "groups", "device"
    require_taken("Coordinate descent", takes, data, objective, ["squared_error"])
    if not data.n_targets:
        raise ValueError("The data has no y. Give it one to fit to.")
    objective.require_width(data.n_features)


def _check_grid(objective: Objective, n_alphas: int, eps: float) -> None:
    if objective.l1 == 0:
        raise ValueError("No grid of alphas can be derived for `l1_ratio=0`. List `alphas`.")
    if n_alphas < 1 or not 0 < eps < np.inf:
        raise ValueError(f"A grid needs at least 1 alpha and eps above 0, not {n_alphas}, {eps}.")


def _prepare(
    data: Source | Moments, objective: Objective, method: str
) -> tuple[Wide | Tall, PenaltyWeights, float]:
    """The data as a problem, from one pass; the penalty; and the objective's unit."""
    problem: Wide | Tall
    if method == "working_set" and isinstance(data, Source):
        problem = Wide(data, objective)
    else:
        problem = Tall(data, objective)
    l1, l2, unit = objective.strengths(problem.centring.variance, problem.centring.weight)
    return problem, make_penalty(l1, l2, objective.positive), unit


def _grid(
    problem: Wide | Tall, penalty: PenaltyWeights, groups: Any, n_alphas: int, eps: float
) -> np.ndarray:
    targets = range(len(problem.centring.y_mean))
    slopes = np.array([problem.slope_when_empty(t, penalty) for t in targets])
    slopes, penalised = (slopes if penalty.positive else np.abs(slopes)), penalty.l1 > 0
    if groups is None:
        largest = (slopes[:, penalised] / penalty.l1[penalised]).max(initial=0.0)
    else:
        largest = GroupNorms(penalty.l1, penalty.l2, groups).pressure(slopes).max()
    if largest <= (least := np.finfo(np.float64).resolution):
        return np.full(n_alphas, least)
    return np.geomspace(largest, largest * eps, n_alphas)


def _bounded(problem: Wide | Tall, penalty: PenaltyWeights, alphas: np.ndarray) -> np.ndarray:
    """Whether each alpha's gap is a bound. That takes independent unpenalised columns."""
    bounded = np.empty(len(alphas), bool)
    for penalised in {*(alphas > 0).tolist()}:
        free = (problem.centring.live & ((penalty.l1 + penalty.l2) * penalised == 0)).nonzero()[0]
        bounded[(alphas > 0) == penalised] = not len(free) or (
            problem.resolves(len(free)) and independent(problem.gram(free))
        )
    return bounded


def _warn_if_shut_out(problem: Wide | Tall, penalty: PenaltyWeights, least_alpha: float) -> None:
    """A column cannot enter above the alpha at which it would if it were y itself."""
    penalised = (penalty.l1 > 0) & problem.centring.live
    leverage = np.divide(problem.norms, penalty.l1, out=np.zeros(len(penalised)), where=penalised)
    shut_out = penalised & (leverage * np.sqrt(problem.centring.y_squares.max()) < least_alpha)
    if 2 * shut_out.sum() >= penalised.sum() > 0 and problem.centring.y_squares.any():
        warn(
            f"Column {leverage.argmax()} of X is so much larger than {shut_out.sum()} others that "
            "every alpha of the automatic grid keeps them out of the model. Set "
            "`standardize=True`, or list `alphas`."
        )


@serial_blas
def alpha_grid(
    data: Source | Moments, objective: Objective, n_alphas: int = 100, eps: float = 1e-3
) -> np.ndarray:
    """Alphas from the least that zeroes every penalised coefficient, down to `eps` times it."""
    _check(data, objective)
    _check_grid(objective, n_alphas, eps)
    problem, penalty, _ = _prepare(data, objective, choose_method(data))
    alphas = _grid(problem, penalty, objective.groups, n_alphas, eps)
    if alphas[0] > alphas[-1]:  # a grid that was asked to be short is no sign of unequal columns
        _warn_if_shut_out(problem, penalty, alphas[0] * min(eps, 1e-3))
    return alphas


def _each_target(
    problem: Wide | Tall,
    penalty: PenaltyWeights,
    alphas: np.ndarray,
    start: np.ndarray,
    tol: float,
    max_iter: int,
) -> tuple[np.ndarray, ...]:
    """The coefficients, objectives and gaps, whether the gaps are mere rounding, and the rounds."""
    if max_iter:
        traces = [
            follow_in_sight(problem, t, penalty, alphas, w, tol, max_iter)
            for t, w in enumerate(start)
        ]
    else:
        traces = [at_start(problem, t, penalty, alphas, w) for t, w in enumerate(start)]
    coef, values, excess, noise, rounds, _ = map(np.array, zip(*traces, strict=True))
    stationary = excess <= noise
    if max_iter:
        refine(problem, penalty, alphas, coef, values, excess, noise)
    return coef, values, excess, stationary, rounds


def _in_groups(
    problem: Wide | Tall,
    penalty: PenaltyWeights,
    groups: Any,
    alphas: np.ndarray,
    start: np.ndarray,
    tol: float,
    max_iter: int,
) -> tuple[np.ndarray, ...]:
    """As `_each_target`. A fit that may interpolate would crawl, unless stronger ones lead in."""
    follow = partial(follow_groups, problem, GroupNorms(penalty.l1, penalty.l2, groups))
    lead = seen = alpha_in_sight(problem, penalty, alphas[0], problem.centring.y_squares.sum())
    is_wide = isinstance(problem, Wide) and problem.X.n_rows < len(problem.norms)
    if is_wide and (least := seen.max(initial=alphas[0])) and not start.any():
        ladder = _grid(problem, penalty, groups, 1, 1.0) * 0.3 ** np.arange(32)
        if least < ladder[0] / choose.FAR_ALPHA:
            lead = np.append(ladder[ladder > least][1:], seen)
    if len(lead):
        start = follow(lead, start, tol, max_iter, polish=len(lead) == 1)[0][:, -1]
    # Under a hidden penalty, polishing would only drift.
    return follow(alphas, start, tol, max_iter, polish=len(alphas) == 1 and not len(seen))


@serial_blas
def solve_path(
    data: Source | Moments,
    objective: Objective,
    alphas: Any = 100,
    *,
    eps: float = 1e-3,
    method: str = "auto",
    tol: float = TOLERANCE,
    max_iter: int = MAX_ITER,
    start: np.ndarray | None = None,
) -> Path:
    """The fits of `objective` with its penalty times each alpha, each from the one before.

    `alphas` is a sequence, best given in descending order, or the length of an `alpha_grid`.
    `start` is (targets, features). `tol` bounds each relative duality gap.
    """
    _check(data, objective)
    k, p = data.n_targets, data.n_features
    start = np.zeros((k, p)) if start is None else np.asarray(start, np.float64)
    if start.shape != (k, p) or not np.isfinite(start).all():
        raise ValueError(
            f"The starting coefficients must be finite and of shape {(k, p)}, not {start.shape}. "
            "Start from a fit to the same columns and targets, or from none."
        )
    if automatic := isinstance(alphas, Integral):
        _check_grid(objective, n_alphas := int(alphas), eps)
    else:
        n_alphas = np.size(alphas := np.array(alphas, np.float64))
        if alphas.ndim != 1 or not n_alphas or not (np.isfinite(alphas) & (alphas >= 0)).all():
            raise ValueError("alphas must be one or more finite numbers of at least 0.")
    require_memory(16.0 * k * p * n_alphas, f"A path of {n_alphas:,} alphas", "Use fewer alphas.")

    problem, penalty, unit = _prepare(data, objective, choose_method(data, method, n_alphas))
    if isinstance(problem, Wide) and method == "auto":
        source = problem.X.source
        problem.largest_set = choose.largest_working_set(source, moments_bytes(source))
    if automatic:
        alphas = _grid(problem, penalty, objective.groups, n_alphas, eps)
    if float(alphas.max()) * float(max(penalty.l1.max(), penalty.l2.max())) == np.inf:
        raise ValueError("The penalty overflows. Lower `alpha`, or rescale X and the weights.")
    if objective.groups is None:
        try:
            found = _each_target(problem, penalty, alphas, start, tol, max_iter)
        except Outgrown:
            settings: Any = {"method": "gram", "tol": tol, "max_iter": max_iter, "start": start}
            path = solve_path(data, objective, alphas, **settings)
            return replace(path, n_passes=problem.n_passes + path.n_passes)
    else:
        found = _in_groups(problem, penalty, objective.groups, alphas, start, tol, max_iter)
    coef, values, excess, stationary, rounds = found
    intercept, miss = intercepts(problem, coef, values)
    y_squares = problem.centring.y_squares[:, None]
    if len(values) < k:
        miss, y_squares = miss.sum(axis=0), y_squares.sum()
    coarse = miss > excess  # the intercept's rounding is most of the gap
    values, excess = values + miss, excess + miss

    # Where rounding leaves nothing more to prove, a `tol` below the default counts as met, and a
    # nearly perfect fit, whose optimum may be zero, is measured against the objective at zero.
    tols = np.where(stationary, max(tol, TOLERANCE), tol)
    gaps = relative_gap(excess, values)
    perfect = stationary & (rounds < max_iter) & (gaps > tols)
    floor = np.where(perfect, PERFECT_LASSO * y_squares / 2, 0.0)
    return Path(
        alphas=alphas,
        coef=coef,
        intercept=intercept,
        objectives=unit * values,
        dual_gaps=unit * excess,
        gaps=relative_gap(excess, values, floor) if perfect.any() else gaps,
        bounded=_bounded(problem, penalty, alphas) & (~perfect | (values - excess >= floor)),
        tols=tols,
        shortfalls=np.where(perfect | coarse, Status.LIMITED_BY_ROUNDING, Status.OUT_OF_ITERATIONS),
        n_iter=rounds,
        solver=problem.name,
        n_passes=problem.n_passes,
        moments=problem.moments,
    )


def _as_least_squares(
    data: Source | Moments, objective: Objective, method: str, tol: float
) -> Path:
    fit = fit_least_squares(data, objective, "cholesky" if method == "gram" else "auto", tol**2)
    solution = fit.solution
    if solution.status is Status.LIMITED_BY_ROUNDING:
        tol = max(tol, TOLERANCE)

    def each(value: Any) -> np.ndarray:
        return np.full(len(solution.coef), value)[:, None]

    return Path(
        alphas=np.ones(1),
        coef=solution.coef[:, None],
        intercept=each(solution.intercept),
        objectives=each(solution.objectives),
        dual_gaps=each(solution.gap * solution.objectives),
        gaps=each(solution.gap),
        bounded=each(solution.gap_is_bound),
        tols=each(max(tol, solution.gap) if solution.converged else tol),
        shortfalls=each(solution.shortfall),
        n_iter=each(solution.n_iter),
        solver=solution.solver,
        n_passes=solution.n_passes,
        moments=fit.moments,
    )


def fit_elastic_net(
    data: Source | Moments,
    objective: Objective,
    method: str = "auto",
    tol: float = TOLERANCE,
    max_iter: int = MAX_ITER,
    start: np.ndarray | None = None,
) -> Path:
    """The path of one point. Least squares takes over where it does better."""
    _check(data, objective)
    chosen = choose_method(data, method)
    penalised = objective.factors is None or bool(objective.factors.any())
    if not (objective.positive or (penalised and objective.l1)):
        objective = replace(objective, groups=None, group_weights=None)
        # It breaks ties as no penalty or a faint one would. Under a ridge no column would stay out.
        if max_iter or not (penalised and objective.l2):
            return _as_least_squares(data, replace(objective, l1=0.0), chosen, tol)
    alpha = 1.0
    if 0 < objective.l1 + objective.l2 < _FAINT:  # or an `alpha_in_sight` might overflow
        alpha = _FAINT
        objective = replace(objective, l1=objective.l1 / alpha, l2=objective.l2 / alpha)
    return solve_path(
        data, objective, [alpha], method=method, tol=tol, max_iter=max_iter, start=start
    )


def solve_elastic_net(
    data: Source | Moments,
    objective: Objective,
    *,
    method: str = "auto",
    tol: float = TOLERANCE,
    max_iter: int = MAX_ITER,
    start: Solution | np.ndarray | None = None,
) -> Solution:
    """The Solution of a squared error with l1 and l2 penalties, and `positive` if that is set.

    `method` is "gram" (from Moments), "working_set" (wide or sparse data) or "auto". `start` is an
    earlier Solution, or its `coef`.
    """
    start = start.coef if isinstance(start, Solution) else start
    return fit_elastic_net(data, objective, method, tol, max_iter, start).solution(0)
