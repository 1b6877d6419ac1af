"""Coordinate descent under weights that change too often to be worth a scaled copy of X."""

import numpy as np

from fastreg.kernels.jit import kernel
from fastreg.kernels.lasso.penalty import coordinate_minimum
from fastreg.kernels.rows import Rows, row_dot, row_entries

UNMEASURED = -1.0


@kernel
def sweep_weighted(
    columns: Rows,
    slots: np.ndarray,
    table: np.ndarray,
    weight: np.ndarray,
    per_weight: float,
    residual: np.ndarray,
    everywhere: bool,
) -> float:
    """A lower bound on what the objective fell by, in a sweep as in `sweep_columns`.

    `table` has a row for each of the `slots` of `columns`: its coefficient, l1, l2, weighted sum
    and centred squares, which are found here if UNMEASURED. `residual` carries the weights.
    `per_weight` is 1 over their sum, or 0 without an intercept.
    """
    gain = level = 0.0
    for value in residual:
        level += value
    for s in range(len(slots)):
        j, coef = slots[s], table[s, 0]
        rows, values = row_entries(columns, j)
        if table[s, 4] == UNMEASURED:
            first = second = 0.0
            for i, x in zip(rows, values):
                first += weight[i] * x
                second += weight[i] * x * x
            table[s, 3] = first
            table[s, 4] = max(second - first * per_weight * first, 1e-14 * second)
        sums, squares = table[s, 3], table[s, 4]
        if squares == 0 or not (everywhere or coef != 0):
            continue
        correlation = row_dot(columns, j, residual) - sums * per_weight * level + squares * coef
        curvature = squares + table[s, 2]
        best = coordinate_minimum(correlation, curvature, table[s, 1], False)
        change = best - coef
        if change != 0:
            for i, x in zip(rows, values):
                residual[i] -= change * x * weight[i]
            level -= change * sums
            gain += curvature * change * change / 2
            table[s, 0] = best
    return gain
