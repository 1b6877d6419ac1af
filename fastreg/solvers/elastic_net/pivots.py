"""The elastic net on a few columns, for all alphas at once, with nothing to compile.

With the signs fixed the problem is linear. Block principal pivoting (Júdice and Pires 1994) solves
it, changes every sign that proves wrong, and repeats. Where that does not settle, as among
dependent columns, it gives no answer, and coordinate descent has its turn.
"""

import numpy as np
from scipy.linalg.lapack import dposv

from fastreg.data.block import Index
from fastreg.kernels.lasso.gram_descent import Quadratic, Trace
from fastreg.kernels.lasso.penalty import EPS, ROUNDING, PenaltyWeights
from fastreg.solvers import choose
from fastreg.solvers.elastic_net.quadratic import feasible
from fastreg.solvers.statistics.small_table import identity

_BLOCK_ROUNDS = 8  # then one sign changes at a time, which cannot cycle (Murty 1974)
_MOST_ROUNDS = 50
_LARGEST_GAP = 1e-9  # a larger one shows coefficients that cancel


@np.errstate(all="ignore")
def by_pivots(
    problem: Quadratic,
    penalty: PenaltyWeights,
    alphas: np.ndarray,
    start: np.ndarray,
    tol: float,
    max_iter: int,
) -> Trace | None:
    """What `follow` returns, or None. As in `duality_gap`, a slope is judged to its rounding."""
    (gram, linear, constant, norms), p = problem, len(start)
    if max_iter < _MOST_ROUNDS or not choose.pivots_suit(p, len(alphas)):
        return None
    gram, live = gram[:p, :p], norms > 0
    l1, l2 = alphas[:, None] * penalty.l1, alphas[:, None] * penalty.l2
    entry = np.where(live, l1 + ROUNDING / 4 * (2 * constant) ** 0.5 * norms, np.inf)
    kinked = (l1 > 0) | penalty.positive

    def entering(slope: np.ndarray) -> np.ndarray:
        return np.sign(slope) * ((slope if penalty.positive else np.abs(slope)) > entry)

    first = np.sign(feasible(start, norms, penalty.positive)) if start.any() else entering(linear)
    signs, coef = np.where(kinked, first, 1.0 * live), np.zeros(l1.shape)
    rounds = np.zeros(len(l1), np.int64)
    unsettled: Index = slice(None)
    for done in range(_MOST_ROUNDS):
        held = np.abs(own := signs[unsettled])
        systems = gram * (held[:, None] * held[..., None])
        systems += identity(p) * (l2[unsettled] + (1 - held))[:, None]
        sides = linear * held - l1[unsettled] * own
        _, solved, failed = zip(*map(dposv, systems, sides), strict=True)
        if any(failed):
            return None
        coef[unsettled] = solved
        rounds[unsettled] += 1
        slope = linear - coef.dot(gram)
        wanted = np.where(signs, signs * (kinked * coef * signs >= 0), entering(slope))
        wrong = wanted != signs
        if not np.count_nonzero(wrong):
            break
        unsettled = wrong.any(axis=1) if len(alphas) > 1 else unsettled
        signs = wanted if done < _BLOCK_ROUNDS else np.where(wrong.cumsum(1) == 1, wanted, signs)
    else:
        return None

    loss, sizes = np.maximum(constant - np.vecdot(coef, linear + slope) / 2, 0.0), np.abs(coef)
    terms = np.sqrt(2 * loss) + sizes.dot(norms)
    unmet = np.abs((slope - l2 * coef) * signs - l1 * np.abs(signs))
    gap = np.vecdot(unmet, sizes) + EPS * terms**2
    value = loss + np.vecdot(sizes, l1 + l2 * sizes / 2)
    is_stationary = (unmet <= ROUNDING * terms[:, None] * norms + 4 * EPS * l2 * sizes).all()
    if not (is_stationary and (gap <= min(tol, _LARGEST_GAP) * (value - gap)).all()):
        return None
    return Trace(coef + 0.0, value, gap, ROUNDING * terms**2, rounds, np.zeros(len(l1)))
