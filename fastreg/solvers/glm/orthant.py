"""L-BFGS within an orthant (Andrew and Gao 2007), for an elastic net on many sparse columns.

Such columns are often nearly orthogonal. A few dozen passes, on all threads, then cost less than
copying the columns for coordinate descent. Where the steps are slow, `proximal` takes over.
"""

import numpy as np

from fastreg.solvers import choose
from fastreg.solvers.glm.certificate import judge_free
from fastreg.solvers.glm.curvature import Diagonal, QuasiNewton
from fastreg.solvers.glm.descent import Descent

_STRETCH = 8  # steps, which count as an iteration
_LEAST_PROGRESS = 8  # the factor by which a stretch must lower the gain of a step
_SETTLED = 1e-3  # the relative gain below which the curvature changes little


def _moving(descent: Descent, l1: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gradient, and the coordinates that lie on no kink or would gain by leaving it."""
    gradient, params = descent.problem.gradient(descent.point)[0], descent.point.params[0]
    return gradient, np.flatnonzero((params != 0) | (np.abs(gradient) > l1))


def _step(descent: Descent, l1: np.ndarray, inverse: QuasiNewton) -> float:
    """What a step, which stops at each kink, was expected to gain. It is 0 if none is found."""
    problem, start = descent.problem, descent.point.params[0]
    gradient, moving = _moving(descent, l1)
    side = np.sign(np.where(start[moving] == 0, -gradient[moving], start[moving]))
    slope, direction = np.zeros((2, 1, len(l1)))
    slope[0, moving] = gradient[moving] + l1[moving] * side
    target = start[moving] - inverse.solve(slope)[0, moving]
    target[target * side * l1[moving] < 0] = 0.0
    direction[0, moving] = target - start[moving]
    if not descent.line_search(direction, fall := -float(np.vdot(slope, direction))):
        return 0.0
    change = problem.gradient(descent.point)[0, moving] - gradient[moving]
    inverse.learn(descent.point.params[0, moving] - start[moving], change, (0, moving))
    return fall


def descend_in_orthants(descent: Descent, l1: np.ndarray) -> bool:
    """Whether such steps have ended the descent. None is taken unless they promise to pay."""
    problem, loss = descent.problem, descent.problem.loss
    if loss.k > 1 or descent.polishes or problem.is_bounded or not problem.penalised:
        return False
    moving = _moving(descent, l1)[1][:-1]
    share = problem.spread[moving].sum() / problem.spread[:-1].sum()
    if not choose.steps_in_orthants(loss.source, len(moving), share):
        return False
    inverse, is_settled = QuasiNewton(Diagonal(problem, None, problem.live)), False
    falls: list[float] = []  # the least so far, at each step
    while descent.n_iter < descent.max_iter // 2 and (fall := _step(descent, l1, inverse)):
        goal = min(descent.tol, 10 * descent.tol_beside_penalty) * descent.scale
        near = fall <= goal and problem.gap(descent.point) <= goal
        descent.n_iter += len(falls) % _STRETCH == 0
        if near and descent.settle(*judge_free(problem, descent.point)):
            return True
        falls.append(min([fall, *falls[-1:]]))
        if len(falls) > _STRETCH and falls[-1] * _LEAST_PROGRESS > falls[-1 - _STRETCH]:
            break
        if not is_settled and (is_settled := fall < _SETTLED * descent.scale):
            inverse = QuasiNewton(Diagonal(problem, descent.point.params, problem.live))
    descent.idle = 0
    return False
