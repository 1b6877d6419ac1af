"""The negative binomial's theta, by maximum likelihood at given means.

Newton's steps are taken in its logarithm. Theta is orthogonal to the coefficients, so a few turns
of fitting each reach the maximum over both, and its error does not enter theirs.
"""

import math
from functools import partial

import numpy as np
from scipy.special import digamma

from fastreg.data.block import Block
from fastreg.data.predictions import block_margins
from fastreg.data.source import Source
from fastreg.data.storage import Coefficients
from fastreg.solvers.losses.base import Loss
from fastreg.solvers.losses.families import NegativeBinomial, Tweedie
from fastreg.solvers.losses.rows import quiet, weighted

_SETTLED = 1e-6  # a relative change of theta
_NUDGE = 1e-4  # of its logarithm, for the second derivative
_NEGLIGIBLE = 1e-6  # of the Poisson variance: a theta that adds less is 0
_LONGEST_STEP, _MOST_STEPS = 2.0, 100


def _beyond_log(x: np.ndarray | float) -> np.ndarray:
    """`digamma(x) - log(x)`, from its series where that difference would cancel."""
    series = -1 / (2 * x) - 1 / (12 * x**2) + 1 / (120 * x**4)
    return np.where(x > 100, series, digamma(x) - np.log(x))


def _score(theta: float, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """The slope of each row's log-likelihood in `log(theta)`."""
    failures = 1 / np.float64(theta)
    miss = (y - mean) / (failures + mean)
    return failures * (_beyond_log(failures) - _beyond_log(y + failures) + miss - np.log1p(miss))


@quiet
def _sums(family: Loss, theta: float, model: Coefficients, block: Block) -> np.ndarray:
    y, mean = block.y[:, 0], family.mean(block_margins(block, model.coef, model.intercept)[:, 0])
    parts = _score(theta, y, mean), _score(theta * math.exp(_NUDGE), y, mean), mean, mean**2
    return np.array([weighted(part, block).sum() for part in parts])


def best_family(source: Source, family: Loss, model: Coefficients) -> Loss:
    """The `family` with the best theta for this model. It is Poisson's if that is 0."""
    if not isinstance(family, NegativeBinomial):
        return family
    source.require_host("Estimating theta", "Give it as a number")
    theta, longest, step = family.theta, _LONGEST_STEP, 0.0
    for _ in range(_MOST_STEPS):
        score, nudged, means, squares = source.reduce(partial(_sums, family, theta, model))
        if score <= 0 and theta * squares < _NEGLIGIBLE * means:
            return Tweedie(1.0, family.link)
        if score * step < 0:  # it has overshot
            longest = abs(step) / 2
        curvature = (score - nudged) / _NUDGE
        step = math.copysign(
            min(abs(score) / curvature if curvature > 0 else np.inf, longest), score
        )
        theta *= math.exp(step)
        if step**2 < _SETTLED / 100:  # the next would be about its square
            break
    return NegativeBinomial(theta, family.link, estimated=True)


def is_settled(fitted: Loss, best: Loss) -> bool:
    """Whether a fit under one family leaves no better theta to find."""
    if isinstance(fitted, NegativeBinomial) and isinstance(best, NegativeBinomial):
        return fitted.estimated and math.isclose(fitted.theta, best.theta, rel_tol=_SETTLED)
    return fitted == best
