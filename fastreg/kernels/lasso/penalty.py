"""The elastic-net penalty: its coordinate step, and the duality gap of a squared loss under it.

The `loss` is half the squared error, and `slope` is minus its gradient, `X.T @ residual`.
"""

from typing import NamedTuple

import numpy as np

from fastreg.kernels.jit import inline, kernel

EPS = float(np.finfo(np.float64).eps)
ROUNDING = 32 * EPS  # what a long sum may be off by, as a share of its terms' sizes


class PenaltyWeights(NamedTuple):
    """`alpha * (l1 @ abs(coef) + l2 @ coef**2 / 2)`. Its arrays are read-only."""

    l1: np.ndarray
    l2: np.ndarray
    positive: bool  # whether coef must be at least 0


@inline
def coordinate_minimum(correlation: float, curvature: float, l1: float, positive: bool) -> float:
    """The w that minimises `curvature * w**2 / 2 - correlation * w + l1 * abs(w)`."""
    if correlation > l1:
        return (correlation - l1) / curvature
    if correlation < -l1 and not positive:
        return (correlation + l1) / curvature
    return 0.0


@kernel
def duality_gap(
    coef: np.ndarray,
    summed: np.ndarray,
    slope: np.ndarray,
    loss: float,
    norms: np.ndarray,
    penalty: PenaltyWeights,
    alpha: float,
) -> tuple[float, float, float]:
    """An upper bound on objective - optimum, the objective, and the gap that rounding can explain.

    The dual point is the residual times a factor: the largest that the columns without a ridge
    allow, or the largest that all allow, whichever does better. The gap is summed from terms that
    are each at least 0, so nothing cancels. An unpenalised column allows only a slope of 0, which
    is judged to within the slope's rounding error. Columns with a norm of 0 are left out.

    `summed` holds the coefficients whose terms were rounded into `slope`: as a rule, `coef`.
    """
    magnitude = terms = np.sqrt(2 * loss)  # the sizes of the terms of the residual, and of a slope
    objective = loss
    for j in range(len(coef)):
        size = abs(coef[j])
        magnitude += norms[j] * size
        terms += norms[j] * abs(summed[j])
        objective += alpha * size * (penalty.l1[j] + penalty.l2[j] * size / 2)
    needed = strict = 1.0
    for j in range(len(coef)):
        correlation = slope[j] if penalty.positive else abs(slope[j])
        allowed = alpha * penalty.l1[j] + ROUNDING * norms[j] * terms
        if correlation > allowed and norms[j] > 0:
            strict = min(strict, allowed / correlation)
            if alpha * penalty.l2[j] == 0:
                needed = min(needed, allowed / correlation)
    best = objective
    for factor in needed, strict:
        gap = loss * (1 - factor) ** 2
        for j in range(len(coef)):
            l1, l2, size = alpha * penalty.l1[j], alpha * penalty.l2[j], abs(coef[j])
            term = size * (l1 + l2 * size / 2) - factor * slope[j] * coef[j]
            correlation = factor * (slope[j] if penalty.positive else abs(slope[j]))
            if correlation - l1 > 2 * ROUNDING * norms[j] * terms and l2 > 0 and norms[j] > 0:
                term += (correlation - l1) * (correlation - l1) / (2 * l2)
            gap += abs(term)
        best = min(best, gap)
    scale = terms * max(terms, magnitude)
    return best + EPS * scale, objective, ROUNDING * scale
