"""Coordinate descent on columns of X, which are held as rows."""

import numpy as np

from fastreg.kernels.jit import kernel
from fastreg.kernels.lasso.penalty import PenaltyWeights, coordinate_minimum
from fastreg.kernels.rows import Rows, row_axpy, row_dot


@kernel
def sweep_columns(
    columns: Rows,
    mean: np.ndarray,
    squares: np.ndarray,
    penalty: PenaltyWeights,
    total_weight: float,
    level: float,
    coef: np.ndarray,
    residual: np.ndarray,
    everywhere: bool,
) -> float:
    """Minimise over each coordinate in turn, or unless `everywhere`, over those that are not zero.

    Returns a lower bound on what the objective fell by.

    `columns` and `residual` carry the roots of the weights, and are not centred: that would fill
    sparse columns. The residual's weighted sum, `level`, supplies what centring would take off.
    """
    gain = 0.0
    for j in range(len(coef)):
        if squares[j] == 0 or not (everywhere or coef[j] != 0):
            continue
        correlation = row_dot(columns, j, residual) - mean[j] * level + squares[j] * coef[j]
        curvature = squares[j] + penalty.l2[j]
        best = coordinate_minimum(correlation, curvature, penalty.l1[j], penalty.positive)
        change = best - coef[j]
        if change != 0:
            row_axpy(columns, j, -change, residual)
            level -= change * mean[j] * total_weight
            gain += curvature * change * change / 2
            coef[j] = best
    return gain


@kernel
def add_used_columns(columns: Rows, coef: np.ndarray, out: np.ndarray) -> None:
    """`out += coef @ columns`, which reads only the columns whose coefficient is not zero."""
    for j in range(len(coef)):
        if coef[j] != 0:
            row_axpy(columns, j, coef[j], out)
