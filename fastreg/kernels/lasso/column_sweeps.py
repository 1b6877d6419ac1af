"""Coordinate descent on columns of X, which are held as rows."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from fastreg.kernels.jit import kernel
from fastreg.kernels.lasso.penalty import PenaltyWeights, coordinate_minimum
from fastreg.kernels.rows import INLINED, Rows, row_axpy, row_dot


def _subtract_then_dot(columns: Any, i: int, factor: float, j: int, residual: np.ndarray) -> float:
    """`residual -= factor * columns[i]`, and then `columns[j] @ residual`."""
    raise NotImplementedError("_subtract_then_dot runs only inside compiled code")


@overload(_subtract_then_dot, jit_options=INLINED, strict=False)
def _choose_subtract_then_dot(columns: Any, i: Any, factor: Any, j: Any, residual: Any) -> Any:
    def dense(columns: Any, i: int, factor: float, j: int, residual: np.ndarray) -> float:
        dot = 0.0
        for row in range(len(residual)):  # the update is done while column j comes from memory
            residual[row] = value = residual[row] - factor * columns[i, row]
            dot += value * columns[j, row]
        return dot

    def sparse(columns: Any, i: int, factor: float, j: int, residual: np.ndarray) -> float:
        row_axpy(columns, i, -factor, residual)
        return row_dot(columns, j, residual)

    return dense if isinstance(columns, types.Array) else sparse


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
    gain, change, last = 0.0, 0.0, 0  # the residual has yet to follow the last change
    for j in range(len(coef)):
        if squares[j] == 0 or not (everywhere or coef[j] != 0):
            continue
        if change != 0:
            dot = _subtract_then_dot(columns, last, change, j, residual)
        else:
            dot = row_dot(columns, j, residual)
        correlation = dot - mean[j] * level + squares[j] * coef[j]
        curvature = squares[j] + penalty.l2[j]
        best = coordinate_minimum(correlation, curvature, penalty.l1[j], penalty.positive)
        change, last, coef[j] = best - coef[j], j, best
        level -= change * mean[j] * total_weight
        gain += curvature * change * change / 2
    if change != 0:
        row_axpy(columns, last, -change, residual)
    return gain


@kernel
def add_used_columns(columns: Rows, coef: np.ndarray, out: np.ndarray) -> None:
    """`out += coef @ columns`, which reads only the columns whose coefficient is not zero."""
    for j in range(len(coef)):
        if coef[j] != 0:
            row_axpy(columns, j, coef[j], out)
