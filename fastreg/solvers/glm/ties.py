"""Among coefficients that give the same margins, those of least norm, or that a ridge prefers."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from fastreg.solvers.glm.descent import Descent
from fastreg.solvers.glm.passes import GlmPoint
from fastreg.solvers.least_squares.normal_equations import untangled
from fastreg.solvers.least_squares.same_margins import FAINT, least_charged
from fastreg.solvers.linalg.pivoting import to_least_norm
from fastreg.solvers.objective import Objective


def _ridge_is_faint(descent: Descent) -> bool:
    """Whether dependent columns, if there are any, may be far from where the ridge wants them."""
    problem, penalty = descent.problem, descent.problem.penalty
    if descent.is_regular or descent.separated or problem.is_bounded or penalty.kinked.any():
        return False
    if penalty.value(descent.point.params) > 1e6 * max(descent.gap, 1e-16) * descent.scale:
        return False
    curvature = problem.spread * problem.rows.null.curvature.mean()
    share = FAINT * (100 if problem.rows.n_rows < problem.live.sum() else 1)
    return bool(penalty.diagonal.any() and np.sum((penalty.diagonal < share * curvature)[:-1]) > 1)


def _least_charged(descent: Descent, objective: Objective) -> Iterator[np.ndarray]:
    rows, model = descent.problem.rows, descent.problem.loss.model(descent.point.params)
    sample = rows.sample.source if rows.sample else None
    for coef, intercept in least_charged(model, objective, rows.source, rows.n_rows, sample):
        yield np.column_stack([coef, intercept + coef @ rows.centring.mean])


def _least_norm(descent: Descent, objective: Objective) -> Iterator[np.ndarray]:
    problem, params, null = descent.problem, descent.point.params, descent.null_space
    if null is not None and len(null):
        scale = objective.scale(problem.rows.centring.variance)
        metric = problem.for_each_margin(np.append(scale, 0.0)).ravel()
        yield params + to_least_norm(params.ravel(), null, metric).reshape(params.shape)


def _untangled(descent: Descent) -> Iterator[np.ndarray]:
    problem, params = descent.problem, descent.point.params
    penalty, rows = problem.penalty, problem.rows
    if descent.solver == "newton" or penalty.kinked.any() or not penalty.diagonal.any():
        return
    if len(own := problem.tangled(params)):
        coef = untangled(params[:, :-1], rows.tangle, penalty.diagonal)
        off_centre = rows.tangle.moments.mean[: len(own)] - rows.centring.mean[own]
        rise = (coef[:, own] - params[:, own]) @ off_centre * rows.fit_intercept
        yield np.column_stack([coef, params[:, -1] - rise])


def break_ties(descent: Descent, objective: Objective) -> GlmPoint:
    """The point to return. `objective` has the columns that the descent has."""
    is_faint = objective.is_elastic_net and _ridge_is_faint(descent)
    first = (_least_charged if is_faint else _least_norm)(descent, objective)
    for params in chain(first, _untangled(descent)):
        moved = descent.problem.loss.at(params)
        allowed = 1e-10 * descent.scale + descent.noise * is_faint
        if descent.problem.value(moved) <= descent.values[-1] + allowed:
            return moved
    return descent.point
