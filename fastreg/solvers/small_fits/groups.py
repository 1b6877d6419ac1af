"""One least-squares, ridge or elastic-net fit for each group, from its moments.

A kernel solves the groups on all threads, and measures each one's gap. The rare group that it
cannot prove goes to the solver of a single fit, so every result is that of fitting the group alone.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastreg.data.block import frozen
from fastreg.data.threads import map_in_order
from fastreg.kernels.lasso.small_descents import descend_groups
from fastreg.kernels.small_solves import GAP, RANK, RESIDUAL, TOTAL, Terms, new_work, solve_groups
from fastreg.solvers.elastic_net.quadratic import new_state, new_trace
from fastreg.solvers.linalg.twofold import widened
from fastreg.solvers.objective import Objective
from fastreg.solvers.small_fits.group_moments import GroupMoments
from fastreg.solvers.small_fits.terms import terms_of
from fastreg.solvers.solution import Solution, Status
from fastreg.solvers.statistics.moments import Moments

_SHARE = 2**17  # cells of moments in one call of a kernel


class GroupFits(NamedTuple):
    """A row for each group."""

    coef: np.ndarray
    intercept: np.ndarray
    gap: np.ndarray
    status: np.ndarray
    r_squared: np.ndarray
    stderr: np.ndarray | None  # of [coef, intercept], for plain least squares


def _descend(packed: np.ndarray, terms: Terms, tol: float, max_iter: int, out: np.ndarray) -> None:
    p = len(terms.factors)
    gram, vectors = np.ones((p, p)), np.ones((5, p))
    scratch = (gram, vectors), (frozen(gram), frozen(vectors))
    state, trace = new_state(p), new_trace(1, p)
    descend_groups(packed, terms, new_work(p), *scratch, tol, max_iter, state, trace, out)


def _spread(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    out = np.full((len(places), *values.shape[1:]), np.nan, values.dtype)
    out[places] = values
    return out


def fit_groups(
    moments: GroupMoments,
    objective: Objective,
    tol: float,
    max_iter: int,
    solve_alone: Callable[[Moments], Solution],
    n_jobs: int | None,
) -> GroupFits:
    """The fit of each group. One without weight has NaN for every number."""
    if not (has_weight := moments.weight > 0).all():
        kept = replace(
            moments, labels=moments.labels[has_weight], packed=moments.packed[has_weight]
        )
        fits = fit_groups(kept, objective, tol, max_iter, solve_alone, n_jobs)
        return GroupFits._make(None if own is None else _spread(own, has_weight) for own in fits)
    n, p = len(moments.labels), moments.n_features
    terms, packed = terms_of(objective, p), frozen(moments.packed)
    out, variances = np.zeros((n, p + 5)), np.zeros((n, p + 1))
    descends = bool(objective.l1 or objective.positive)

    def solve(share: slice) -> None:
        if descends:
            _descend(packed[share], terms, float(tol), int(max_iter), out[share])
        else:
            solve_groups(packed[share], terms, new_work(p), out[share], variances[share])

    step = max(1, _SHARE // packed.shape[1])
    list(map_in_order(solve, (slice(at, at + step) for at in range(0, n, step)), n_jobs))
    coef, intercept = out[:, :p].copy(), out[:, p].copy()
    gap, residual, total, rank = (out[:, p + 1 + at].copy() for at in (GAP, RESIDUAL, TOTAL, RANK))
    status = np.full(n, Status.CONVERGED.value, object)
    for g in np.flatnonzero(~((gap <= tol) & np.isfinite(out[:, : p + 1]).all(axis=1))):
        solution = solve_alone(own := moments.of_group(int(g)))
        coef[g], intercept[g] = solution.coef[0], solution.intercept[0]
        gap[g], status[g] = solution.gap, solution.status.value
        _, squares = own.products(objective.fit_intercept).residuals(widened(solution.coef))
        residual[g] = max(squares[0, 0], 0.0)  # that of an exact fit may round below 0
    unexplained = np.divide(residual, total, out=(residual > 0) * 1.0, where=total > 0)
    stderr = None
    if not (descends or objective.l2):
        freedom = moments.weight - rank - objective.fit_intercept
        noise = np.divide(residual, freedom, out=np.full(n, np.nan), where=freedom > 1e-9)
        stderr = np.sqrt(variances) * np.where(np.isinf(variances), 1.0, np.sqrt(noise)[:, None])
        stderr[:, p] *= objective.fit_intercept
    return GroupFits(coef, intercept, gap, status, 1 - unexplained, stderr)
