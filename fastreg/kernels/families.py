"""The loss of the common families on a block, with its gradient.

The formulas are those of `solvers.losses.families`. Each kernel returns three weighted sums: the
loss, the absolute slope, and the squared slope over the curvature (Pearson's statistic).
"""

from typing import Any

import numpy as np
from numba import uint64

from fastreg.kernels.jit import allocating_kernel, strict_inline, strict_kernel
from fastreg.kernels.logistic import NARROW, RUN, four_from
from fastreg.kernels.rows import Rows
from fastreg.kernels.unrolled_rows import add_four, four_dots
from fastreg.kernels.vector.elementary import absolute, exp, if_less, log, log1p
from fastreg.kernels.vector.simd import LANES, load, multiply_add, splat, store, total

# The form of a loss. Its `number` is nothing, the power, nothing, and theta.
NORMAL, LOG_TWEEDIE, LOGIT_BINOMIAL, LOG_NEGATIVE_BINOMIAL = range(4)


@strict_inline
def _bend(rate: float, miss: Any, base: Any, grown: Any) -> Any:
    """`(grown - base) / rate - base * miss`, where `grown = base * exp(rate * miss)`."""
    z, series = splat(rate) * miss, splat(1 / 40320)
    for factorial in 5040.0, 720.0, 120.0, 24.0, 6.0, 2.0:
        series = multiply_add(series, z, splat(1 / factorial))
    direct = (grown - base) * splat(1 / rate) - base * miss
    return if_less(absolute(z), splat(0.05), base * miss * z * series, direct)


@strict_inline
def _tweedie(power: float, y: Any, margin: Any) -> Any:
    a, b, zero, one = 2 - power, 1 - power, splat(0.0), splat(1.0)
    log_y = log(if_less(zero, y, y, one))
    rising = exp(splat(a) * margin) if a else one
    falling = if_less(zero, y, y * exp(splat(b) * margin), zero) if b else y
    base = exp(splat(a) * log_y) if a and b else y if a else one
    value = _bend(a, margin - log_y, base, rising) - _bend(b, margin - log_y, base, falling)
    value = if_less(zero, y, value, rising * splat(1 / a))
    return value, rising - falling, splat(a) * rising - splat(b) * falling


@strict_inline
def _poisson(y: Any, trials: Any, chance: Any, log_chance: Any) -> Any:
    zero = splat(0.0)
    miss = log_chance - log(if_less(zero, y, y / trials, splat(1.0)))
    return _bend(1.0, if_less(zero, y, miss, splat(1.0)), y, trials * chance)


@strict_inline
def _trials(yes: Any, no: Any, log_odds: Any) -> Any:
    zero, one, trials = splat(0.0), splat(1.0), yes + no
    odds = exp(zero - absolute(log_odds))  # against the likelier outcome
    likelier, log_likelier = one / (one + odds), zero - log1p(odds)
    success = if_less(log_odds, zero, odds, one) * likelier
    failure = if_less(log_odds, zero, one, odds) * likelier
    value = _poisson(yes, trials, success, log_likelier + if_less(log_odds, zero, log_odds, zero))
    other = _poisson(no, trials, failure, log_likelier - if_less(log_odds, zero, zero, log_odds))
    return value + other, no * success - yes * failure, trials * success * failure


@strict_kernel
def family_slopes(form: int, number: float, table: np.ndarray) -> tuple[float, float, float]:
    """The loss, the absolute slopes and Pearson's statistic.

    The rows of `table` are the margins, y and the weights. The first turns into weighted slopes,
    and the last into weighted curvatures. Its width is a multiple of `LANES`.
    """
    n, zero, one = table.shape[1], splat(0.0), splat(1.0)
    binomial = form == LOGIT_BINOMIAL
    shift = splat(np.log(number) if form == LOG_NEGATIVE_BINOMIAL else 0.0)
    loss = size = pearson = zero
    for i in range(0, n, LANES):
        margin, y, weight = load(table, i), load(table, n + i), load(table, 2 * n + i)
        if form == NORMAL:
            value, slope, curvature = (margin - y) * (margin - y) * splat(0.5), margin - y, one
        elif form == LOG_TWEEDIE:
            value, slope, curvature = _tweedie(number, y, margin)
        else:
            failures = one - y if binomial else splat(1 / number)
            value, slope, curvature = _trials(y, failures, margin + shift)
        # A row without weight counts for nothing, even if its loss is infinite.
        weighted = if_less(zero, weight, weight * slope, zero)
        store(table, i, weighted)
        store(table, 2 * n + i, if_less(zero, weight, weight * curvature, zero))
        loss = loss + if_less(zero, weight, weight * value, zero)
        size = size + absolute(weighted)
        pearson = pearson + if_less(zero, absolute(weighted), weighted * slope / curvature, zero)
    return total(loss), total(size), total(pearson)


@allocating_kernel
def family_gradient(
    form: int,
    number: float,
    X: Rows,
    y: np.ndarray,
    weight: np.ndarray,
    offset: np.ndarray,
    coef: np.ndarray,
    intercept: float,
    out: np.ndarray,
) -> tuple[float, float, float]:
    """The sums of `family_slopes`. The gradient joins `out`. `weight` or `offset` may be empty."""
    n, p = X.shape
    run, length = np.zeros((3, RUN)), RUN if p <= NARROW else 4
    slopes = run[0]
    loss = size = pearson = 0.0
    for start in range(0, n, length):
        rows, ahead = min(length, n - start), (start + length) * p
        for i in range(0, rows, 4):
            four_dots(X, four_from(start + i, n), coef, ahead + i * p // 2, slopes, i)
        for i in range(rows):
            row = uint64(start + i)
            slopes[i] += intercept + (offset[row] if len(offset) else 0.0)
            run[1, i], run[2, i] = y[row, 0], weight[row] if len(weight) else 1.0
        for i in range(rows, RUN):
            run[2, i] = 0.0
        sums = family_slopes(form, number, run)
        loss, size, pearson = loss + sums[0], size + sums[1], pearson + sums[2]
        for i in range(0, rows, 4):
            add_four(X, four_from(start + i, n), slopes, i, ahead + (length + i) * p // 2, out)
            out[p] += slopes[i] + slopes[i + 1] + slopes[i + 2] + slopes[i + 3]
    return loss, size, pearson
