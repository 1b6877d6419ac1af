"""Lead a descent off the plateaus of a loss that is not convex.

Where a loss levels out, a row that a long step has carried far from its y has neither slope nor
curvature, and looks as if it were at its optimum. So a pull draws every row towards its y, and the
descent starts again from where that leads. A strong pull gives a fresh start. A weak one frees the
rows that can move at no cost to the others. A point stands only if that gains nothing.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastreg.solvers.glm.descent import Descent
from fastreg.solvers.losses.base import Pulled
from fastreg.solvers.solution import Status

_MOST_RESTARTS = 5


def leave_plateaus(
    descent: Descent, null: np.ndarray, minimise: Callable[[Descent], Descent]
) -> Descent:
    """The descent, or a lower one that `minimise` finds. It takes a pass if no row is stranded.

    `null` holds the parameters of the null model.
    """
    problem, tol, max_iter = descent.problem, descent.tol, descent.max_iter
    for restart in range(_MOST_RESTARTS):
        if descent.separated or _is_cut_short(descent):
            return descent
        enough = tol * descent.scale + descent.noise
        loss, squared_distance = problem.loss.stranded(descent.point.params)
        if not loss > enough:
            return descent
        if restart:  # the pull on the stranded rows is worth what they could gain
            params, strength = descent.point.params, 2 * loss / squared_distance
        else:
            params, strength = null, problem.rows.null.curvature[0] / problem.rows.null.weight
        pull = Pulled(problem.loss.of_row, strength)
        pulled = replace(problem, loss=replace(problem.loss, of_row=pull))
        detour = minimise(Descent(pulled, pulled.at(params), tol, max_iter))
        start = problem.at(detour.point.params)
        again = minimise(Descent(problem, start, tol, max_iter, descent.target < tol))
        if again.values[-1] < descent.values[-1] - enough:
            again.values[:-1], descent = descent.values, again
        elif restart:
            if not _is_cut_short(detour):
                return descent
            break
    descent.gap, descent.shortfall = np.inf, Status.ON_A_PLATEAU
    return descent


def _is_cut_short(descent: Descent) -> bool:
    return descent.shortfall is Status.OUT_OF_ITERATIONS and not descent.is_over
