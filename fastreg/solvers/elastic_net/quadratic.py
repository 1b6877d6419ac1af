"""A quadratic with an elastic-net penalty, given by its Gram matrix. `gram_descent` says how."""

from typing import Any

import numpy as np

from fastreg.data.block import frozen
from fastreg.kernels.lasso.gram_descent import Quadratic, State, Trace, descend
from fastreg.kernels.lasso.penalty import PenaltyWeights
from fastreg.solvers.linalg.pivoting import pivot

TOLERANCE = 1e-6
MAX_ITER = 1000


def make_penalty(l1: np.ndarray, l2: np.ndarray, positive: bool) -> PenaltyWeights:
    return PenaltyWeights(frozen(l1, np.float64), frozen(l2, np.float64), bool(positive))


def make_quadratic(
    gram: np.ndarray, linear: np.ndarray, constant: float, live: np.ndarray | bool = True
) -> Quadratic:
    """The kernels' Quadratic. Columns that are not `live` keep a coefficient of zero."""
    norms = np.where(live, np.sqrt(gram.diagonal()[: len(linear)].clip(0)), 0.0)
    return Quadratic(
        frozen(gram, np.float64), frozen(linear, np.float64), float(constant), frozen(norms)
    )


def new_state(size: int) -> State:
    coef, slope, diagonal, step, spare = np.zeros((5, size))
    members = np.zeros(size + 1, np.int64)
    return State(coef, slope, np.empty((size, size)), members, diagonal, step, spare)


def new_trace(n_alphas: int, size: int) -> Trace:
    objective, gap, noise, work = np.zeros((4, n_alphas))
    rounds = np.zeros(n_alphas, np.int64)
    return Trace(np.zeros((n_alphas, size)), objective, gap, noise, rounds, work)


def feasible(start: np.ndarray, norms: np.ndarray, positive: bool) -> np.ndarray:
    return np.where((norms > 0) & ((start > 0) | (not positive)), start, 0.0)


def independent(gram: np.ndarray) -> bool:
    """Whether slopes at rounding level on these columns prove that they are at their optimum."""
    return not len(gram) or not len(pivot(gram, gram.diagonal().clip(0)).weak)


def relative_gap(gap: Any, objective: Any, floor: Any = 0.0) -> np.ndarray:
    """`gap / optimum` at worst, for an optimum of at least `floor`. NaN gives infinity."""
    lower = np.maximum(objective - gap, floor)
    return np.divide(gap, lower, out=np.where(gap == 0, 0.0, np.inf), where=lower > 0)


def follow(
    problem: Quadratic,
    penalty: PenaltyWeights,
    alphas: np.ndarray,
    start: np.ndarray,
    tol: float,
    max_iter: int,
    state: State | None = None,
) -> Trace:
    """The fit at each alpha, from the one before it. A `state` brings its Cholesky factor."""
    state = state or new_state(len(start))
    state.coef[:] = feasible(start, problem.norms, penalty.positive)
    trace, alphas, done = new_trace(len(alphas), len(start)), frozen(alphas, np.float64), 0
    while done < len(alphas):
        done = descend(problem, penalty, alphas, done, float(tol), int(max_iter), state, trace)
    return trace


def solve_quadratic(
    gram: np.ndarray,
    linear: np.ndarray,
    constant: float,
    l1: np.ndarray,
    l2: np.ndarray,
    *,
    start: np.ndarray | None = None,
    positive: bool = False,
    tol: float = TOLERANCE,
    max_iter: int = MAX_ITER,
) -> np.ndarray:
    """The minimiser of `w @ gram @ w / 2 - linear @ w + constant + l1 @ abs(w) + l2 @ w**2 / 2`.

    `gram` is symmetric and may be singular. `tol` bounds the duality gap relative to that value.
    """
    p = len(linear)
    start = np.zeros(p) if start is None else start
    if gram.shape != (p, p) or not len(l1) == len(l2) == len(start) == p:
        raise ValueError(f"gram must be ({p}, {p}), and l1, l2 and start as long as linear.")
    problem, penalty = make_quadratic(gram, linear, constant), make_penalty(l1, l2, positive)
    return follow(problem, penalty, np.ones(1), start, tol, max_iter).coef[0]
