"""Newton steps that prove a point optimal, or show that no optimum exists.

A step that cancels the gradient of the unpenalised columns gives a duality gap: see `problem`. It
comes from a Hessian, or from conjugate gradients on Hessian-vector products (Newton-CG; Nocedal and
Wright 2006, chapter 7). If it gains almost nothing and still moves some rows a long way, those rows
are fitted ever better along it: the outcomes are separated.
"""

from typing import NamedTuple

import numpy as np

from fastreg.data.memory import fits_in_memory
from fastreg.solvers import choose
from fastreg.solvers.glm.curvature import Diagonal, Hessian
from fastreg.solvers.glm.descent import Descent
from fastreg.solvers.glm.passes import Dual, GlmPoint
from fastreg.solvers.glm.problem import GlmProblem
from fastreg.solvers.linalg.conjugate_gradients import ConjugateGradients, Reconjugated

MOST_PRODUCTS = 500  # in one solve by conjugate gradients
FORCING = 1e-4  # of the squared residual: what a rough solve leaves

# A direction of relative curvature c hides an excess of e behind a squared residual of c * e. So
# nothing less than this shows an excess of 1e-6 in columns that agree to nine digits.
_SOLVED = 1e-25


class NewtonStep(NamedTuple):
    direction: np.ndarray
    excess: float  # half the squared Newton decrement, or less if the system is not `solved`
    solved: bool = True


class Verdict(NamedTuple):
    gap: float  # objective - optimum, at most
    escape: np.ndarray | None  # the direction of separation
    dual: Dual  # which proves the gap


def _directions_to_keep(problem: GlmProblem) -> int:
    """As many as are small beside the rows that each product reads, and fit in memory."""
    loss, size = problem.loss, problem.loss.k * len(problem.live)
    values = int(np.clip(loss.n_rows * loss.source.row_size / 32, 2**16, 2**22))
    return min(values // size, size, MOST_PRODUCTS) if fits_in_memory(16.0 * values) else 0


def conjugate_gradients(
    problem: GlmProblem,
    point: GlmPoint,
    gradient: np.ndarray,
    chosen: np.ndarray,
    goal: float,
    most_products: float = MOST_PRODUCTS,
    forcing: float = FORCING,
) -> NewtonStep:
    """The Newton step in the `chosen` coordinates. It stays rough if its excess is over `goal`."""
    diagonal, noise = Diagonal(problem, point.params, chosen), problem.noise(point)
    # Under l2 the gap counts what is left of the gradient. Elsewhere nothing may be left.
    nothing = _SOLVED * point.absolute_loss * diagonal.total_curvature * problem.spread
    ridge = problem.penalty.diagonal * ~problem.free
    allowed = np.where(chosen, np.where(ridge > 0, goal * ridge / 2, nothing), np.inf)
    cg = ConjugateGradients(diagonal.solve, np.vdot, -gradient * chosen, np.zeros(gradient.shape))
    # Without a ridge the system may be singular, and a kept direction mere rounding.
    if (ridge * chosen).any() and (memory := _directions_to_keep(problem)):
        cg = Reconjugated(diagonal.solve, cg.residual, memory)
    first_norm, products = cg.norm, 0
    # No step can take away the rounding that all classes have in common.
    while (np.maximum(np.abs(diagonal.pin(cg.residual)) - noise, 0.0) ** 2 / allowed).sum() > 1:
        if products >= most_products or (cg.gain > 2 * goal and cg.norm < forcing * first_norm):
            return NewtonStep(cg.solution, cg.gain / 2, solved=False)
        products += 1
        if not cg.advance(
            lambda v: problem.hessian_times(point.params, v) * chosen, cg.norm > 0, 1e-20
        ):
            break  # only rounding is left, along dependent columns
    return NewtonStep(cg.solution, cg.gain / 2)


def judge(problem: GlmProblem, point: GlmPoint, step: NewtonStep) -> Verdict:
    """What a Newton step on all rows, with the curvature at `point`, shows. It takes a pass."""
    correction = problem.loss.correction(
        *(dual := Dual(point.params, point.params, step.direction))
    )
    endless = correction.leaves_domain and problem.may_separate(step.excess)
    gap = problem.gap(point, correction) if step.solved else np.inf
    return Verdict(gap, step.direction if endless else None, dual)


def newton_step(
    problem: GlmProblem, point: GlmPoint, gradient: np.ndarray, chosen: np.ndarray, goal: float
) -> NewtonStep:
    """The Newton step in the `chosen` coordinates, from a Hessian or by conjugate gradients."""
    size = int(np.broadcast_to(chosen, gradient.shape).sum())
    if not choose.hessian_fits(size) or len(gradient) > choose.MOST_INTERCEPTS:
        return conjugate_gradients(problem, point, gradient, chosen, goal)
    direction = -Hessian(problem, problem.loss, point.params, chosen).solve(gradient)
    return NewtonStep(direction, -float(np.vdot(gradient, direction)) / 2)


def free_step(problem: GlmProblem, point: GlmPoint) -> NewtonStep:
    """The Newton step in the unpenalised columns alone."""
    return newton_step(problem, point, problem.gradient(point), problem.free, np.inf)


def judge_free(problem: GlmProblem, point: GlmPoint) -> Verdict:
    """The gap without a full Hessian. Only unpenalised columns can separate."""
    chosen = problem.free | (problem.stiff & problem.penalised)
    if not chosen.any():
        return Verdict(problem.gap(point), None, Dual(point.params, point.params, 0 * point.params))
    step = newton_step(problem, point, problem.gradient(point), chosen, np.inf)
    return judge(problem, point, step)


def separating_columns(descent: Descent) -> tuple[int, ...]:
    """The columns whose coefficients have no finite optimum, as far as they are known."""
    problem, escape = descent.problem, descent.escape
    # A regular Hessian proves a finite optimum. Other proofs can miss rows that have gone far.
    if escape is None and descent.solver == "newton" and descent.null_space is None:
        return ()
    found = problem.one_sided
    if escape is not None:
        sizes = np.ptp(escape, axis=0) if len(escape) > 1 else np.abs(escape[0])
        moves = (sizes * np.sqrt(problem.spread) * problem.free)[:-1]
        # A Newton step moves each separated row by about 1, and the other rows by almost nothing.
        least = 0.1 * (moves.max() if escape is descent.point.params else problem.rows.n_rows**-0.5)
        found = found | (moves >= min(least, moves.max()))
    return tuple(np.flatnonzero(found).tolist())
