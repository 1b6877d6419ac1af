"""Batch descent under the "auto" learning rate: a Plan's objective, minimised by L-BFGS-B.

With every row in each gradient there is no noise to average away, and successive gradients reveal
the curvature. So the step comes from L-BFGS-B (Byrd, Lu, Nocedal and Zhu 1995), in the centred and
scaled columns. Under an L1 penalty each coefficient is a positive part plus a negative
one, which gives exact zeros.

L-BFGS can stop far from the optimum, so its end is checked by a Newton step, which conjugate
gradients find from differences of the gradient. It would creep among a loss's kinks, so they are
rounded off (Nesterov 2005) over a width that shrinks until it no longer matters.
"""

import math

import numpy as np
from scipy.optimize import Bounds, OptimizeResult, minimize
from scipy.sparse.linalg import LinearOperator, cg

from fastreg.data.memory import require_memory
from fastreg.data.threads import serial_blas
from fastreg.kernels.sgd.state import STEPS, Iterate
from fastreg.solvers import choose
from fastreg.solvers.penalties.box import Box, split_signs
from fastreg.solvers.sgd.history import History
from fastreg.solvers.sgd.steps import Stepper, full_gradient
from fastreg.solvers.solution import Status

RESOLUTION = 1e-9  # the smallest gap to ask for, and the share of the first objective that is zero
_LEAST_CURVATURE = 1e-6  # that a Newton step looks for, relative to the objective


class _BatchProblem:
    """The objective in variables x, of which x[v] adds `unit[v] * x[v]` to weight `owner[v]`."""

    def __init__(self, stepper: Stepper, margin_scale: float, floor: float) -> None:
        self.stepper = stepper
        plan, weights = stepper.plan, stepper.state.weights
        unit = np.tile(np.sqrt(stepper.state.rate) * margin_scale, len(weights))
        penalised = np.tile(np.arange(weights.shape[1]) < weights.shape[1] - 1, len(weights))
        free = np.flatnonzero(unit)
        unbounded = np.full(len(free), np.inf)
        l1 = plan.objective.l1 * penalised[free]
        owner, self.box, slope = split_signs(l1, Box(-unbounded, unbounded))
        self.owner, self.unit = free[owner], unit[free[owner]]
        self.l1 = slope * self.unit
        self.l2 = plan.objective.l2 * penalised
        self.fixed = np.where(unit > 0, 0.0, weights.ravel())
        self.start = self.box.clip(weights.ravel()[self.owner] / self.unit)
        self.halfway = self.start  # x after half of the steps allowed
        # Huber's loss is as hard as a kink if its parabola is narrow, and is exact at that width.
        self.exact_width = plan.epsilon if plan.loss == "huber" else 0.0
        self.loss = math.nan  # the mean loss at the latest evaluation
        self.floor = floor  # an objective that is as good as zero

    def place(self, x: np.ndarray) -> np.ndarray:
        """The flat weights of x, which it also writes into the descent's state."""
        flat = self.fixed + np.bincount(self.owner, self.unit * x, len(self.fixed))
        self.stepper.state.weights[:] = flat.reshape(len(self.stepper.state.weights), -1)
        return flat

    def evaluate(self, x: np.ndarray, smoothing: float) -> tuple[float, np.ndarray]:
        """The objective and its gradient, in one pass."""
        stepper, flat = self.stepper, self.place(x)
        rule = stepper.rule._replace(smoothing=smoothing)
        gradient, summed = full_gradient(rule, stepper.state, stepper.data)
        stepper.require_bounded(summed.mean)
        self.loss = summed.mean
        value = summed.mean + self.l1 @ x + self.l2 @ flat**2 / 2
        self.floor = self.floor or RESOLUTION * value or 1.0
        slopes = (gradient.ravel() / summed.n_rows + self.l2 * flat)[self.owner]
        return value, slopes * self.unit + self.l1

    def record(self, x: np.ndarray, history: History) -> None:
        self.place(x)
        self.stepper.state.scalars[STEPS] += 1
        model, penalty = self.stepper.model()
        history.record(self.loss, model, penalty)
        if len(history.train_losses) == history.plan.max_iter // 2:
            self.halfway = x.copy()
        if self.stepper.path:
            self.stepper.path.append(model[None])


def _ends_early(history: History) -> bool:
    return history.validation is not None and history.is_stalled


def _lbfgs(
    problem: _BatchProblem, history: History, x: np.ndarray, smoothing: float, tol: float
) -> np.ndarray:
    plan, scale = history.plan, 0.0

    def relative(x: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal scale
        value, gradient = problem.evaluate(x, smoothing)
        scale = scale or value + problem.floor
        return value / scale, gradient / scale

    def after_step(intermediate_result: OptimizeResult) -> None:
        problem.record(intermediate_result.x, history)
        if _ends_early(history):
            raise StopIteration

    left = plan.max_iter - len(history.train_losses)
    options = {"gtol": tol / 10, "ftol": tol**2 / 10, "maxiter": left, "maxfun": 50 * left}
    return minimize(
        relative,
        x,
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(*problem.box) if plan.objective.l1 else None,
        callback=after_step,
        options=options | {"maxcor": choose.LBFGS_MEMORY, "maxls": 40},
    ).x


def _newton_step(
    problem: _BatchProblem, x: np.ndarray, smoothing: float, tol: float
) -> tuple[float, float, np.ndarray]:
    """The relative gain that a Newton step promises and that which it makes, and where it leads.

    A step that promises at most `tol` is believed, and not taken.
    """
    value, gradient = problem.evaluate(x, smoothing)
    scale, free = value + problem.floor, problem.box.end(-gradient) != x

    def hessian_times(vector: np.ndarray) -> np.ndarray:
        if not vector.any():
            return vector
        h = 1e-7 / np.linalg.norm(vector)
        change = problem.evaluate(x + h * vector, smoothing)[1] - gradient
        return free * change / (h * scale) + 1e-7 * vector  # damped, for a loss that is flat here

    hessian = LinearOperator((len(x), len(x)), hessian_times, dtype=np.float64)
    downhill, most = -gradient * free / scale, min(2 * free.sum(), choose.MOST_HESSIAN_PRODUCTS)
    harmless = math.sqrt(2 * _LEAST_CURVATURE * tol)  # a slope that could gain at most `tol`
    step = cg(hessian, downhill, rtol=1e-3, atol=harmless, maxiter=max(1, most))[0]
    promised = decrement = abs(downhill @ step) / 2
    if promised <= tol:
        return promised, promised, x
    # Bounds and kinks can make the decrement far too high, so look along the step.
    best, found = value, x
    while decrement > tol / 2:
        trial = problem.box.clip(x + step)
        reached = problem.evaluate(trial, smoothing)[0]
        if reached < best:
            best, found = reached, trial
        elif best < value:
            break
        step, decrement = step / 4, decrement / 4
    return promised, (value - best) / (best + problem.floor), found


def _smoothing_gap(problem: _BatchProblem, x: np.ndarray, smoothing: float) -> float:
    """The relative gap of an x that minimises the smoothed objective.

    The smoothed optimum is convex in the width, so its tangent passes below the true optimum.
    """
    if not smoothing:
        return 0.0
    smooth, nearby, true = (problem.evaluate(x, share * smoothing)[0] for share in (1, 0.99, 0))
    bound = smooth + 100 * (nearby - smooth) * (1 - problem.exact_width / smoothing)
    return max(true - bound, 0.0) / (bound + problem.floor)


def batch_bytes(state: Iterate) -> float:
    return 40.0 * (choose.LBFGS_MEMORY + 10) * len(state.weights) * np.count_nonzero(state.rate)


@serial_blas
def descend_in_batch(
    stepper: Stepper, history: History, margin_scale: float, floor: float = 0.0
) -> tuple[float, Status]:
    """The estimated gap at the end of the descent, and why it stopped.

    A `floor` is an objective as good as zero. It is given for a start that is near the optimum.
    """
    plan = stepper.plan
    require_memory(batch_bytes(stepper.state), "Batch descent", "Set a batch_size.")
    problem, tol = _BatchProblem(stepper, margin_scale, floor), max(plan.tol, RESOLUTION)
    x, gap, promised, status = problem.start, 0.0, 0.0, Status.CONVERGED
    smoothing = 0.0
    if plan.has_kink or plan.loss == "huber":
        smoothing = margin_scale / (10 if floor else 2)
    inner_tol = max(plan.tol, 0.0)
    while len(x):
        if smoothing < 2 * problem.exact_width:
            smoothing = 0.0
        x = _lbfgs(problem, history, x, smoothing, inner_tol)
        if _ends_early(history):
            return math.inf, Status.STOPPED_EARLY
        bias = _smoothing_gap(problem, x, smoothing)
        left = plan.max_iter - len(history.train_losses)
        if bias > tol / 2 and left and smoothing > RESOLUTION * margin_scale:
            smoothing /= 5
            continue
        promised, gain, better = _newton_step(problem, x, smoothing, tol / 10)
        gap = bias + gain
        # A promise that is not kept may be a bound's doing, until L-BFGS too has done all it can.
        if promised <= tol / 10 or (gain <= tol / 10 and inner_tol < 1e-6):
            status = Status.CONVERGED if gap <= tol else Status.STALLED
            break
        if left <= 1:
            break
        if better is not x:
            problem.evaluate(x := better, smoothing)
            problem.record(x, history)
        inner_tol /= 10
    if len(history.train_losses) >= plan.max_iter - 1 and not (gap <= tol and promised <= tol):
        # The later half's gain is what remains if the excess falls as 1 / steps.
        earlier, later = (
            problem.evaluate(at, 0.0)[0] + problem.floor for at in (problem.halfway, x)
        )
        gap, status = max(gap, earlier / later - 1), Status.OUT_OF_ITERATIONS
    if smoothing or not history.train_losses:
        problem.evaluate(x, 0.0)
        if not history.train_losses:
            problem.record(x, history)
        if history.validation is None:
            history.loss = problem.loss
    return gap, status
