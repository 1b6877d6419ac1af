"""The binary and softmax log loss of a block, with their gradients.

Only `exp` of negative numbers is taken, and `1 - p` is never a difference, so tiny losses keep
their digits. y holds class numbers. Each kernel also returns the weighted sum of the odds against
each row's own class (Pearson's statistic), which the duality gap uses.
"""

from typing import Any

import numpy as np
from numba import uint64

from fastreg.kernels.jit import allocating_kernel, inline, strict_kernel
from fastreg.kernels.rows import Rows
from fastreg.kernels.unrolled_rows import add_four, four_dots
from fastreg.kernels.vector.elementary import absolute, exp, if_less, log1p
from fastreg.kernels.vector.simd import LANES, load, splat, store, total

RUN = 16  # rows; they are still in L1 when their residuals are known
NARROW = 256  # features; wider rows go four at a time


@inline
def _binary_terms(run: np.ndarray, offset: int) -> Any:
    """The loss and odds of a vector of `run`'s margins, signs and weights. Residuals replace it."""
    zero, one = splat(0.0), splat(1.0)
    sign, weight = load(run, RUN + offset), load(run, 2 * RUN + offset)
    error = load(run, offset) * sign  # positive where the row is misclassified
    odds = exp(zero - absolute(error))
    wrong, right = if_less(zero, error, one, odds), if_less(zero, error, odds, one)
    residual = weight * sign * wrong / (one + odds)
    store(run, offset, residual)
    return weight * (if_less(zero, error, error, zero) + log1p(odds)), weight * wrong / right


@inline
def four_from(first: int, n: int) -> tuple[int, int, int, int]:
    """The numbers of four rows. Beyond the end, the last row stands in."""
    return first, min(first + 1, n - 1), min(first + 2, n - 1), min(first + 3, n - 1)


@allocating_kernel
def binary_gradient(
    X: Rows, y: np.ndarray, weight: np.ndarray, coef: np.ndarray, intercept: float, out: np.ndarray
) -> tuple[float, float]:
    """The loss and the odds. The gradient is added to `out`, whose intercept comes last."""
    n, p = X.shape
    run, length = np.zeros(3 * RUN), RUN if p <= NARROW else 4
    loss = odds = splat(0.0)
    for start in range(0, n, length):
        rows, ahead = min(length, n - start), (start + length) * p
        for i in range(0, rows, 4):
            four_dots(X, four_from(start + i, n), coef, ahead + i * p // 2, run, i)
        for i in range(rows):
            run[i] += intercept
            run[RUN + i] = 1.0 - 2.0 * y[uint64(start + i), 0]
            run[2 * RUN + i] = weight[uint64(start + i)] if len(weight) else 1.0
        for i in range(rows, RUN):
            run[i] = run[2 * RUN + i] = 0.0
        for offset in range(0, rows, LANES):
            terms = _binary_terms(run, offset)
            loss, odds = loss + terms[0], odds + terms[1]
        for i in range(0, rows, 4):
            add_four(X, four_from(start + i, n), run, i, ahead + (length + i) * p // 2, out)
            out[p] += run[i] + run[i + 1] + run[i + 2] + run[i + 3]
    return total(loss), total(odds)


@strict_kernel
def softmax_residuals(table: np.ndarray) -> tuple[float, float]:
    """The loss and the odds. The margins turn into weighted residuals in place.

    `table` has a row of margins for each class, then y, then the weights. Its width is a multiple
    of `LANES`.
    """
    k, n = len(table) - 2, table.shape[1]
    zero, half, one = splat(0.0), splat(0.5), splat(1.0)
    loss = odds = zero
    for i in range(0, n, LANES):
        label, weight = load(table, k * n + i), load(table, (k + 1) * n + i)
        largest = load(table, i)
        for c in range(1, k):
            margin = load(table, c * n + i)
            largest = if_less(largest, margin, margin, largest)
        own = others = behind = zero
        for c in range(k):
            margin, distance = load(table, c * n + i) - largest, absolute(label - splat(float(c)))
            share = exp(margin)
            store(table, c * n + i, share)
            own = if_less(distance, half, share, own)
            behind = if_less(distance, half, margin, behind)
            others = if_less(distance, half, others, others + share)
        loss = loss + weight * (log1p((own - one) + others) - behind)
        odds = odds + weight * others / own
        scale = weight / (own + others)
        for c in range(k):
            distance = absolute(label - splat(float(c)))
            residual = if_less(distance, half, zero - others, load(table, c * n + i))
            store(table, c * n + i, scale * residual)
    return total(loss), total(odds)
