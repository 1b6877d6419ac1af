"""The elastic net for each of many tables of `small_moments`, by `gram_descent`."""

import numpy as np

from fastreg.kernels.jit import strict_kernel
from fastreg.kernels.lasso.gram_descent import Quadratic, State, Trace, descend
from fastreg.kernels.lasso.penalty import ROUNDING, PenaltyWeights
from fastreg.kernels.small_moments import unpack
from fastreg.kernels.small_solves import (
    CONSTANT,
    FATE,
    GAP,
    RIDGE,
    SCALE,
    Terms,
    Work,
    finish,
    prepare,
)

_CLEAR = 1e7  # a penalty must be this far above rounding for the duality gap to rest on it


@strict_kernel
def descend_groups(
    packed: np.ndarray,
    terms: Terms,
    work: Work,
    writable: tuple[np.ndarray, np.ndarray],
    readable: tuple[np.ndarray, np.ndarray],
    tol: float,
    max_rounds: int,
    state: State,
    trace: Trace,
    out: np.ndarray,
) -> None:
    """Fill a result for each group. Its gap is infinite where doubles could prove nothing.

    `writable` is scratch of (p, p) and of (5, p) ones. `readable` holds read-only views of it,
    so that `descend` need not be compiled again.
    """
    p, (gram, vectors) = len(work.null), writable
    shown = readable[1]
    linear, norms, l1, l2, one = shown[0], shown[1], shown[2], shown[3], shown[4, :1]
    for g in range(len(packed)):
        unpack(packed[g], work.table)
        prepare(terms, work)
        weight, columns, total = work.table[p + 2, 0, 0], work.columns, work.gram[p, 0, p]
        strength = terms.l1 * (weight if terms.averaged else 1.0)
        for j in range(p):
            for i in range(p):
                gram[j, i] = work.gram[j, 0, i]
            vectors[0, j] = work.gram[j, 0, p]
            vectors[1, j] = 0.0 if columns[FATE, j] == CONSTANT else np.sqrt(gram[j, j])
            vectors[2, j] = strength * terms.factors[j] * columns[SCALE, j]
            vectors[3, j] = columns[RIDGE, j]
            state.coef[j] = state.diagonal[j] = 0.0
        state.members[-1] = trace.rounds[0] = trace.work[0] = 0
        problem = Quadratic(readable[0], linear, total / 2, norms)
        penalty = PenaltyWeights(l1, l2, terms.positive)
        done = 0
        while not done:
            done = descend(problem, penalty, one, done, tol, max_rounds, state, trace)
        size = np.sqrt(total)
        for j in range(p):
            out[g, j] = state.coef[j]
            size += norms[j] * abs(state.coef[j])
        finish(terms, work, out[g])
        excess = trace.gap[0] + weight * (ROUNDING * out[g, p]) ** 2
        lower = trace.objective[0] - excess
        out[g, p + 1 + GAP] = 0.0 if total == 0 else excess / lower if lower > 0 else np.inf
        for j in range(p):
            rounding = _CLEAR * ROUNDING * norms[j]
            if l1[j] < rounding * size and l2[j] < rounding * norms[j]:
                out[g, p + 1 + GAP] = np.inf
