"""Minimisers for where the compiled elastic net does not apply. None of them proves anything.

Two take a quadratic model, and no pass: an active-set method with projected searches (Moré and
Toraldo 1991) under bounds, and FISTA (Beck and Teboulle 2009) for any Penalty. Where the model's
matrix would be too large, L-BFGS-B (Byrd, Lu, Nocedal and Zhu 1995) runs on the rows.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from fastreg.solvers.glm.descent import HANDOVER, Descent
from fastreg.solvers.glm.passes import GlmPoint
from fastreg.solvers.penalties.box import Box, Face, split_signs
from fastreg.solvers.penalties.elastic_net import ElasticNet

_MOST_STEPS = 10_000  # of FISTA
_MOST_PASSES = 1000  # of L-BFGS-B


def _newton_direction(matrix: np.ndarray, slope: np.ndarray, moving: np.ndarray) -> np.ndarray:
    direction = np.zeros(len(slope))
    if moving.any():
        factor, failed = dpotrf(matrix[np.ix_(moving, moving)].T, overwrite_a=1)
        if not failed:
            direction[moving] = -dpotrs(factor, slope[moving])[0]
    return direction


def minimise_in_box(
    matrix: np.ndarray,
    start: np.ndarray,
    gradient: np.ndarray,
    noise: np.ndarray,
    l1: np.ndarray,
    box: Box,
) -> np.ndarray:
    """The minimiser of `l1 @ abs(w)` plus a strictly convex quadratic, with `gradient` at `start`.

    Coordinates enter only where the others are at their minimum, so no face is visited twice.
    """
    params, settled = start, True
    for turn in range(100 + 5 * len(start)):
        face = Face.of(params, gradient, noise, l1, box)
        if turn and settled and not face.entering.any():
            break
        moving = face.inside | (face.entering & settled)
        direction = _newton_direction(matrix, face.slope, moving)
        while (blocked := face.blocked(params, direction)).any():
            moving &= ~blocked
            direction = _newton_direction(matrix, face.slope, moving)
        if turn and settled and not (moving & face.entering).any():
            break
        for target in face.piece.along(params, direction):
            change = matrix @ (step := target - params)
            if step @ (0.99 * face.slope + change / 2) < 0:
                break
        settled = bool((target == params + direction).all())
        params, gradient = target, gradient + change
    return params


def minimise_by_prox(
    matrix: np.ndarray,
    start: np.ndarray,
    gradient: np.ndarray,
    prox: Callable[[np.ndarray, float], np.ndarray],
) -> np.ndarray:
    """The minimiser of such a quadratic plus the penalty whose proximal map is `prox`."""
    length, params, ahead, run = 1 / np.abs(matrix).sum(axis=1).max(), start, start, 0
    for _ in range(_MOST_STEPS):
        found = prox(ahead - length * (gradient + matrix @ (ahead - start)), length)
        if np.abs(found - ahead).max() <= 1e-8 * np.abs(found - start).max():
            break
        run = 0 if (ahead - found) @ (found - params) > 0 else run + 1  # restart on overshooting
        params, ahead = found, found + run / (run + 3) * (found - params)
    return found


def minimise_by_lbfgsb(descent: Descent, penalty: ElasticNet) -> GlmPoint:
    """The point at which a step gains far less than `tol`. Its units give a unit diagonal."""
    from scipy.optimize import Bounds, minimize  # slow to import

    problem, start, scale = descent.problem, descent.point, descent.scale
    owner, parts, signed_l1 = split_signs(l1 := penalty.l1, penalty.box)
    diagonal = problem.rows.null.curvature[0] * problem.spread + penalty.l2
    unit = np.sqrt(scale / np.where(diagonal > 0, diagonal, 1.0))[owner]
    unit = 2.0 ** np.round(np.log2(unit / 16))  # so that a bound is met exactly
    best = start

    def value_and_gradient(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        point = problem.at(np.bincount(owner, scaled * unit)[None])
        value = problem.value(point)
        if not value < 1e3 * scale:  # its line search steps back only from finite values
            return 1e3, np.zeros(len(scaled))
        if value < problem.value(best):
            best = point
        value += signed_l1 @ (scaled * unit) - l1 @ np.abs(point.params[0])
        return value / scale, (problem.gradient(point)[0, owner] + signed_l1) * unit / scale

    minimize(
        value_and_gradient,
        parts.clip(start.params[0, owner]) / unit,
        method="L-BFGS-B",
        jac=True,
        bounds=Bounds(parts.lower / unit, parts.upper / unit),
        options={"ftol": 1e-4 * max(descent.tol, HANDOVER), "gtol": 0.0, "maxfun": _MOST_PASSES},
    )
    return best
