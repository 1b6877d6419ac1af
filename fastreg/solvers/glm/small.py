"""A convex loss under a ridge, or none, on a small table that is easy: Newton's method in NumPy.

Each step has a Hessian of its own, and they go on to the coefficients' last digits. The duality gap
is that of `problem`. Where the steps do not close in quickly, or the Hessian is nearly singular, it
gives no answer, and the general solvers have their turn.
"""

import numpy as np
from scipy.linalg.lapack import dposv, dpotri

from fastreg.data.source import Source
from fastreg.data.threads import serial_blas
from fastreg.solvers import choose
from fastreg.solvers.glm.null import NullModel
from fastreg.solvers.linalg.pivoting import WEAK
from fastreg.solvers.losses.rows import quiet
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution, certify
from fastreg.solvers.statistics.small_table import small_table

_MOST_TRIALS = 20  # separated rows gain only a factor of e in each
_LAST_STEP = 1e-14  # the relative fall after which one more step leaves only rounding
_NEARLY_PERFECT = 1e-4  # of the null model's loss


def _suits(source: Source, null: NullModel, objective: Objective) -> bool:
    regular = null.loss.bounds_gap and not (null.damped or null.is_optimum)
    smooth = regular and objective.is_elastic_net and not (objective.l1 or objective.is_bounded)
    centres = objective.fit_intercept or not objective.standardize
    if not (smooth and centres and null.loss.n_margins == 1 and choose.is_small_and_narrow(source)):
        return False
    is_held = (source.n_rows or 0) * source.row_size <= choose.SMALL_GLM
    return is_held and choose.hessian_fits(source.n_features + 1)


@serial_blas
@quiet
def fit_small(
    source: Source, null: NullModel, objective: Objective, tol: float, max_iter: int
) -> Solution | None:
    """The Solution from the null model, or None if the problem is not small and easy."""
    if not _suits(source, null, objective):
        return None
    block = source.read(slice(0, source.n_rows))
    if (table := small_table(block._replace(y=block.y[:, :0]), objective.fit_intercept)) is None:
        return None
    p, loss, y, offset = block.X.shape[1], null.loss, block.y[:, 0], block.extras.get("offset")
    size, weight = p + objective.fit_intercept, block.full_weight()
    columns, ridge, params = table.rows[:size], np.zeros(size), np.zeros(size)
    weighted = columns * weight
    ridge[:p] = objective.strengths(table.gram.diagonal()[:p] / null.weight, null.weight).l2
    params[p:], diagonal = null.intercept, np.diag(ridge)
    values: list[float] = []
    fall, step = np.inf, np.zeros(size)
    for _ in range(_MOST_TRIALS):
        margin = params.dot(columns) if offset is None else params.dot(columns) + offset
        losses, slope, curvature = loss.derivatives(y, margin)
        pull = ridge * params
        value = losses.dot(weight) + pull.dot(params) / 2
        if values and not value <= values[-1] * (1 + 1e-13):
            params += (step := step / 2)
            continue
        values.append(value)
        gradient = weighted.dot(slope) + pull
        hessian = (weighted * curvature).dot(columns.T) + diagonal
        factor, step, failed = dposv(hessian, gradient)
        if failed or len(values) > max_iter:
            return None
        if fall <= _LAST_STEP * value:
            break
        fall = step.dot(gradient)
        params -= step
    else:
        return None

    parts, to_boundary = loss.divergence(y, margin, -curvature * (step @ columns))
    regular = (dpotri(factor)[0].diagonal() * hessian.diagonal()).max() < 1 / WEAK
    gap = (parts @ weight + ridge @ step**2 / 2) / value
    is_finite = to_boundary.max() < 1e-6 and value > _NEARLY_PERFECT * null.value > 0
    if not (regular and is_finite and gap <= tol):
        return None
    for _ in values:
        source.count_pass()
    unit, coef = objective.unit(null.weight), params[None, :p]
    return certify(
        coef=coef,
        intercept=params[p:] - coef @ table.shift if size > p else np.zeros(1),
        solver="newton",
        objectives=np.array([unit * value]),
        gap=gap,
        tol=tol,
        gap_is_bound=bool(ridge[:p].all()),
        n_iter=len(values) - 1,
        n_passes=source.n_passes,
        history={"objective": unit * np.array(values)},
    )
