"""Solvers for Newton systems, which may be singular and need not be solved exactly."""

from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs
from scipy.sparse.linalg import LinearOperator, cg

Solve = Callable[[np.ndarray], np.ndarray]

_CG_STEPS = 1000


def cholesky_solver(lower: np.ndarray) -> Solve:
    """A solver for a semi-definite lower triangle. Directions lost in rounding get short steps."""
    if not len(lower):
        return np.copy
    norms = np.sqrt(np.where(lower.diagonal() > 0, lower.diagonal(), 1.0))
    unit = lower / norms / norms[:, None]
    for damping in 1e-15, 1e-13, 1e-11, 1e-8:
        np.fill_diagonal(unit, 1 + damping)
        factor, failed = dpotrf(unit, lower=1)
        if not failed:
            break
    return lambda right: dpotrs(factor, right / norms, lower=1)[0] / norms


def cg_solver(times: Solve, diagonal: np.ndarray, tolerance: float) -> Solve:
    """A solver by conjugate gradients, on the matrix scaled by `diagonal`."""
    norms = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    scaled = LinearOperator((len(norms),) * 2, lambda v: times(v / norms) / norms, dtype=float)
    return lambda right: cg(scaled, right / norms, rtol=tolerance, maxiter=_CG_STEPS)[0] / norms
