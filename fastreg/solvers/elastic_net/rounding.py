"""Keep the duality gap true, and small, where rounding would swamp it.

Nearly dependent columns, such as a start and an end time, get large coefficients whose terms
cancel. The usual dual point is the residual, and its gap is linear in the slopes' errors. The
residual after a Newton step on the support meets the support's conditions, so its gap is quadratic
in them. Taking that step is iterative refinement (Wilkinson 1963).
"""

import numpy as np
from scipy.linalg import pinvh

from fastreg.data.block import frozen
from fastreg.kernels.lasso.gram_descent import Trace
from fastreg.kernels.lasso.penalty import EPS, ROUNDING, PenaltyWeights, duality_gap
from fastreg.solvers import choose
from fastreg.solvers.elastic_net.quadratic import TOLERANCE, feasible, independent, new_trace
from fastreg.solvers.elastic_net.tall import Tall
from fastreg.solvers.elastic_net.wide import Wide
from fastreg.solvers.linalg.conjugate_gradients import ratio
from fastreg.solvers.linalg.intercept import rounded_intercepts
from fastreg.solvers.linalg.pivoting import NOISE, pivot
from fastreg.solvers.linalg.twofold import widened
from fastreg.solvers.penalties.elastic_net import penalty_value, strength_in_sight
from fastreg.solvers.solution import PERFECT_LASSO

_NEGLIGIBLE = 1e-8  # a share of the objective that is not worth more work
_MOST_STEPS = 20
_WEAK = 1e-9  # an eigenvalue, on a unit diagonal, that a Gram matrix in doubles gives too roughly
_MOST_WEAK = 16  # directions to measure anew, at a pass each
_LARGEST_WHITENED = 1024  # columns


def at_start(
    problem: Wide | Tall,
    target: int,
    penalty: PenaltyWeights,
    alphas: np.ndarray,
    start: np.ndarray,
) -> Trace:
    """The trace of a search that takes no step."""
    trace, sizes = new_trace(len(alphas), len(start)), frozen(problem.sizes)
    trace.coef[:] = coef = feasible(start, sizes, penalty.positive)
    slope, loss = problem.evaluate(target, widened(coef))
    for t, alpha in enumerate(alphas):
        found = duality_gap(coef, coef, slope, loss, sizes, penalty, alpha)
        trace.gap[t], trace.objective[t], trace.noise[t] = found
    return trace


def alpha_in_sight(
    problem: Wide | Tall, penalty: PenaltyWeights, alpha: float, y_squares: float
) -> np.ndarray:
    """An alpha to solve for first, if rounding would hide the penalty of this one; or else none."""
    norms, size = problem.norms, y_squares**0.5
    coef = ratio(np.full(len(norms), size), norms)  # if it gave all of y
    pull = (penalty.l1 + penalty.l2 * coef) * (penalty.l1 > 0)
    seen = strength_in_sight(alpha, pull, norms * size)
    return np.array([seen] if seen else [])


def follow_in_sight(
    problem: Wide | Tall,
    target: int,
    penalty: PenaltyWeights,
    alphas: np.ndarray,
    start: np.ndarray,
    tol: float,
    max_iter: int,
) -> Trace:
    """What `follow` returns, by way of any `alpha_in_sight`."""
    seen = alpha_in_sight(problem, penalty, alphas[0], problem.centring.y_squares[target])
    if len(seen):
        first = problem.follow(target, penalty, seen, start, tol, max_iter)
        support = np.flatnonzero(start := first.coef[0])
        if not (problem.resolves(len(support)) and independent(problem.gram(support))):
            if penalty.l2.any() and problem.resolves(len(support)):
                slope = problem.evaluate(target, widened(start))[0]
                start = start + _newton_step(problem, support, slope, 0 * slope)[0]
            trace = at_start(problem, target, penalty, alphas, start)  # steps would only drift
            if (trace.gap <= trace.noise).all():
                return trace._replace(rounds=trace.rounds + first.rounds)
    return problem.follow(target, penalty, alphas, start, tol, max_iter)


def _newton_step(
    problem: Wide | Tall, support: np.ndarray, unmet: np.ndarray, l2: np.ndarray
) -> tuple[np.ndarray, float, float]:
    """The step on the support's independent columns, `|X @ step|**2`, and the condition number."""
    step = np.zeros(len(unmet))
    if not len(support):
        return step, 0.0, 0.0
    gram = problem.gram(support)
    pivoted = pivot(gram, gram.diagonal().clip(0) + l2[support])
    step[support] = pivoted.leading(pivoted.rank).solve(unmet[support])
    distance = abs(float(step[support] @ gram @ step[support]))
    return step, distance, float(np.sum(pivoted.lower.diagonal() ** -2.0))


def _whitened_step(
    problem: Wide | Tall, target: int, support: np.ndarray, unmet: np.ndarray, l2: np.ndarray
) -> tuple[np.ndarray, float, float]:
    """What `_newton_step` gives, with the curvature of weak directions from accurate slopes."""
    hessian = problem.gram(support) + np.diag(l2[support])
    norms, moves = np.sqrt(hessian.diagonal()), np.zeros((2, len(unmet)))
    values, vectors = np.linalg.eigh(hessian / np.outer(norms, norms))
    weak = np.flatnonzero(values < _WEAK)
    if problem.gram_error or not 0 < len(weak) <= _MOST_WEAK:
        return _newton_step(problem, support, unmet, l2)
    basis, whitened = vectors / np.sqrt(values.clip(NOISE)) / norms[:, None], np.eye(len(norms))
    at_zero, loss = problem.evaluate(target, moves)
    for i in weak:
        moves[0, support] = np.sqrt(loss) * basis[:, i]
        curved = at_zero - problem.evaluate(target, moves)[0] + l2 * moves[0]
        whitened[i] = whitened[:, i] = curved[support] @ basis / np.sqrt(loss)
    solved = pinvh(whitened, atol=_WEAK) @ (unmet[support] @ basis)
    moves[1, support] = basis @ solved
    return moves[1], abs(float(solved @ whitened @ solved)), 0.0


def _refined(
    problem: Wide | Tall, target: int, penalty: PenaltyWeights, alpha: float, coef: np.ndarray
) -> tuple[float, float, np.ndarray]:
    """The gap, objective and coefficients of the best of `coef` and the steps from it."""
    l1, l2, sizes = alpha * penalty.l1, alpha * penalty.l2, frozen(problem.sizes)
    best, signs = (np.inf, np.inf, coef), np.sign(coef)
    for done in range(_MOST_STEPS):
        slope, loss = problem.evaluate(target, widened(coef))
        value = loss + penalty_value(coef, l1, l2)
        unmet = slope - l1 * signs - l2 * coef
        support = np.flatnonzero(signs)
        if done and 0 < len(support) <= _LARGEST_WHITENED:
            step, distance, condition = _whitened_step(problem, target, support, unmet, l2)
        else:
            step, distance, condition = _newton_step(problem, support, unmet, l2)
        slope, loss = problem.evaluate(target, np.array([coef, step]))
        # By the triangle inequality. No objective is below zero, so it bounds its own gap.
        gap = distance + 2 * duality_gap(coef, step, slope, loss, sizes, penalty, alpha)[0]
        magnitude = np.sqrt(2 * loss) + sizes @ np.abs(coef)
        blur = problem.gram_error * magnitude
        gap = min(gap + condition * blur**2, value + blur * magnitude)
        if gap < best[0] or value < best[1] - best[0]:
            best = gap, value, coef
        if gap <= _NEGLIGIBLE * value or value <= (ROUNDING * magnitude) ** 2:
            break
        crossing = np.flatnonzero((signs * (coef + step) < 0) & ((l1 > 0) | penalty.positive))
        lengths = -coef[crossing] / step[crossing]
        coef = coef + lengths.min(initial=1.0) * step
        coef[crossing[lengths <= lengths.min(initial=1.0) * (1 + ROUNDING)]] = 0.0
        signs = np.sign(coef)
        if len(crossing):
            continue
        correlation = slope if penalty.positive else np.abs(slope)
        breach = np.divide(
            correlation - l1, sizes, out=np.zeros(len(l1)), where=(sizes > 0) & (coef == 0)
        )
        if breach.max() > ROUNDING * np.sqrt(2 * loss):
            signs[breach.argmax()] = np.sign(slope[breach.argmax()])
        elif done and distance <= _NEGLIGIBLE**1.5 * value:
            break
    return best


def _needs_refining(
    problem: Wide | Tall,
    penalty: PenaltyWeights,
    alphas: np.ndarray,
    values: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """Where the objective has lost digits, or a slope that passed for zero may hide a gain.

    The second takes a column whose l1 penalty is not far above the rounding of its slope.
    """
    lost, live = noise * (EPS / ROUNDING), problem.sizes > 0
    if not (rough := lost > _NEGLIGIBLE**1.5 * values).any():
        return rough
    least_l1 = np.min(penalty.l1[live] / problem.sizes[live], initial=np.finfo(float).max)
    with np.errstate(over="ignore"):
        unguarded = alphas * least_l1 * TOLERANCE < np.sqrt(ROUNDING * noise)
    return rough & (unguarded | (lost > _NEGLIGIBLE * values))


def refine(
    problem: Wide | Tall,
    penalty: PenaltyWeights,
    alphas: np.ndarray,
    coef: np.ndarray,
    values: np.ndarray,
    gaps: np.ndarray,
    noise: np.ndarray,
) -> None:
    """Renew `coef`, `values` and `gaps` in place, wherever their `noise` counts."""
    rough = _needs_refining(problem, penalty, alphas, values, noise)
    for at in zip(*np.nonzero(rough), strict=True):
        support = np.flatnonzero(coef[at])
        if not (problem.resolves(len(support)) or choose.gram_fits(len(support))):
            continue
        if problem.gram_error and not independent(problem.gram(support)):
            problem.refine()
        task = problem, at[0], penalty, alphas[at[1]], coef[at].copy()
        gap, value, found = _refined(*task)
        if gap > TOLERANCE * value and problem.refine():
            gap, value, found = _refined(*task)
        # Moments that cannot be refined may prove no more than the search did.
        if not problem.gram_error or gap < gaps[at] or gaps[at] > TOLERANCE * value:
            gaps[at], values[at], coef[at] = gap, value, found


def intercepts(
    problem: Wide | Tall, coef: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The intercept at each target and alpha, and what rounding it adds to the objective.

    The last digits of `coef` may change.
    """
    (k, n_alphas, p), centring = coef.shape, problem.centring
    mean = problem.twofold_mean
    if coef.size <= choose.FEW_PRODUCTS:  # as a rule, plain doubles lose nothing that counts
        terms = np.abs(coef).dot(np.abs(mean[0, :p])) + np.abs(mean[0, p:, None])
        if (lost := centring.weight * ((p + 2) * EPS * terms) ** 2).max() < 1e-24 * values.min():
            return mean[0, p:, None] - coef.dot(mean[0, :p]), lost
    used = np.flatnonzero(coef.any(axis=(0, 1)))
    centre = np.hstack([mean[:, used], np.repeat(mean[:, p:], n_alphas, axis=1)])
    floor = PERFECT_LASSO * centring.y_squares[:, None]
    enough = _NEGLIGIBLE * np.maximum(values, floor).ravel() / centring.weight
    rows = coef[:, :, used].reshape(k * n_alphas, len(used))
    intercept, miss, moved = rounded_intercepts(rows, centre, centring.variance[used], enough)
    coef[:, :, used] = rows.reshape(k, n_alphas, len(used))
    lost = centring.weight * (miss**2 + moved**2) / 2
    return intercept.reshape(k, n_alphas), lost.reshape(k, n_alphas)
