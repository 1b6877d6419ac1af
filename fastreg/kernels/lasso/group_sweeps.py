"""Block coordinate descent: each step minimises over a group of columns, for all targets at once.

In the eigenvectors of a group's Gram matrix, the minimum follows from its own norm, which is the
root of an equation in one variable (Yang and Hastie 2024).
"""

from typing import NamedTuple

import numpy as np

from fastreg.kernels.jit import kernel, subroutine
from fastreg.kernels.lasso.picked_rows import picked_times, subtract_picked
from fastreg.kernels.rows import Csr, Rows, row_axpy, row_dot


class Blocks(NamedTuple):
    """Columns in the order of their groups. All arrays are read-only.

    A group costs `alpha * (radius * norm(shape * coef) + l2 @ coef**2 / 2)`.
    """

    starts: np.ndarray  # of each group, and the end of the last
    radius: np.ndarray  # of each group
    rows: np.ndarray  # of each column in the matrix
    places: np.ndarray  # and in the coefficients
    shape: np.ndarray
    l2: np.ndarray
    mean: np.ndarray  # which is still to be subtracted from the column
    basis: Csr  # a row for each eigenvector, in the units of `shape * coef`
    curvature: np.ndarray  # at least its eigenvalue


@subroutine
def _shrinkage(
    squares: np.ndarray, curvature: np.ndarray, a: int, b: int, ridge: float, radius: float
) -> float:
    """`radius / norm` at the minimum over the eigenvectors from a to b. Infinity if that is 0.

    The norm makes `sum(squares / (curvature * norm + radius)**2)` 1. The inverse root of that sum
    is concave, so Newton's steps rise to it from below.
    """
    length = largest = 0.0
    for i in range(a, b):
        length, largest = length + squares[i], max(largest, curvature[i] + ridge)
    norm = (np.sqrt(length) - radius) / largest
    if not norm > 0:
        return np.inf
    for _ in range(50 if b - a > 1 and radius > 0 else 0):
        total = fall = 0.0
        for i in range(a, b):
            inverse = 1 / ((curvature[i] + ridge) * norm + radius)
            term = squares[i] * inverse * inverse
            total, fall = total + term, fall + term * inverse * (curvature[i] + ridge)
        step = (np.sqrt(total) - 1) * total / fall
        if not step > 1e-15 * norm:
            break
        norm += step
    return radius / norm


@kernel
def sweep_groups(
    matrix: Rows,
    is_gram: bool,
    blocks: Blocks,
    alpha: float,
    total_weight: float,
    coef: np.ndarray,
    state: np.ndarray,
    level: np.ndarray,
    scratch: np.ndarray,
    everywhere: bool,
) -> float:
    """About what it gains to minimise over each group: `everywhere`, or where it is not zero.

    `matrix` is a Gram matrix, and `state` the slopes. Or it holds columns as rows, `state` the
    residuals, and `level` their weighted sums. `coef` and `state` have a row for each target.
    `scratch` is (5, targets, columns).
    """
    starts, _, rows, places, shape, l2, mean, basis, curvature = blocks
    slope, now, turned_slope, turned_now = scratch[0], scratch[1], scratch[2], scratch[3]
    squares, gain = scratch[4, 0], 0.0
    for g in range(len(starts) - 1):
        a, b, radius = starts[g], starts[g + 1], alpha * blocks.radius[g]
        is_used, ridge, length = False, 0.0, 0.0
        for t in range(len(coef)):
            for i in range(a, b):
                now[t, i] = shape[i] * coef[t, places[i]]
                is_used |= now[t, i] != 0
        if not (is_used or everywhere):
            continue
        for i in range(a, b):
            squares[i], ridge = 0.0, max(ridge, alpha * l2[i] / shape[i] / shape[i])
        for t in range(len(coef)):
            if not is_gram:
                picked_times(matrix, rows[a:b], state[t], slope[t, a:b])
            for i in range(a, b):
                found = state[t, rows[i]] if is_gram else slope[t, i] - mean[i] * level[t]
                slope[t, i] = (found - alpha * l2[i] * coef[t, places[i]]) / shape[i]
                length += slope[t, i] * slope[t, i]
        if not is_used and np.sqrt(length) <= radius:
            continue
        for t in range(len(coef)):
            for i in range(a, b):
                turned_slope[t, i] = row_dot(basis, i, slope[t])
                turned_now[t, i] = row_dot(basis, i, now[t])
                pull = turned_slope[t, i] + (curvature[i] + ridge) * turned_now[t, i]
                squares[i] += pull * pull
        shrinkage = _shrinkage(squares, curvature, a, b, ridge, radius)
        stays = shrinkage < np.inf
        for t in range(len(coef)):
            step = slope[t]  # turning the step back, and not the minimum, keeps the last digits
            for i in range(a, b):
                step[i] = 0.0
            for i in range(a, b if stays else a):
                unmet = turned_slope[t, i] - shrinkage * turned_now[t, i]
                move = unmet / (curvature[i] + ridge + shrinkage)
                row_axpy(basis, i, move, step)
                gain += unmet * move / 2
            for i in range(a, b):
                step[i] = step[i] / shape[i] if stays else -coef[t, places[i]]
                level[t] -= step[i] * mean[i] * total_weight
                coef[t, places[i]] += step[i]
            subtract_picked(matrix, rows[a:b], step[a:b], state[t])
    return gain
