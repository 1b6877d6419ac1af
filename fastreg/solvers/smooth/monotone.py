"""Newton's step for curves that must rise or fall. A spline does if its coefficients do.

The strengths are chosen without these constraints, and so is the covariance, which would otherwise
claim certainty wherever a curve is flat.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from fastreg.solvers.smooth.system import System


class Step(NamedTuple):
    change: np.ndarray
    excess: float  # of the quadratic model at the point, over its least value
    binding: np.ndarray  # the numbers of the rises that it holds at 0


def constrained_step(
    system: System, point: np.ndarray, slope: np.ndarray, rises: sp.csr_array
) -> Step:
    """The best step that keeps `rises @ point >= 0`. `slope` includes the penalty's.

    The constraints' multipliers solve a problem of non-negative least squares.
    """
    from scipy.optimize import nnls

    m, change = rises.shape[1], -system.solve(slope)
    multipliers, reached = np.zeros(rises.shape[0]), rises @ (point + change)[:m]
    if (reached < 0).any():
        normals = system.root @ rises.T
        norms = np.linalg.norm(normals, axis=0)
        goal = np.linalg.lstsq((normals / norms).T, -reached / norms, rcond=None)[0]
        size = np.linalg.norm(goal)
        multipliers = nnls(normals / norms, goal / size, maxiter=100 * len(norms))[0] * size / norms
        slope = slope - np.pad(multipliers @ rises, (0, len(slope) - m))
        change = -system.solve(slope)
    excess = multipliers @ (rises @ point[:m]) - slope @ change / 2
    return Step(change, max(excess, 0.0), np.flatnonzero(multipliers))


def narrowed_root(system: System, rises: sp.csr_array) -> np.ndarray:
    """The system's root, for coordinates that keep these rises at 0."""
    if not rises.shape[0]:
        return system.root
    normals = np.linalg.qr(system.root @ rises.T)[0]
    return system.root - normals @ (normals.T @ system.root)
