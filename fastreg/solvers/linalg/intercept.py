"""Intercepts that are as exact as a double allows.

A solver fits centred columns, where the intercept is exact. The one that is returned is a double:
beside a column near 1e12 it is rounded by 1e-4, which moves every prediction by that much. So that
column's coefficient gives way in its last digits, until the best intercept is nearly a double.
"""

from typing import NamedTuple

import numpy as np

from fastreg.kernels.twofold import add_product
from fastreg.solvers import choose
from fastreg.solvers.linalg.twofold import few_dots, widened


class Rounded(NamedTuple):
    """An entry for each row of coefficients."""

    intercept: np.ndarray
    miss: np.ndarray  # the intercept less the best one
    moved: np.ndarray  # the root mean square by which the coefficient has moved the predictions


def exact_intercepts(coef: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """`mean(y) - coef @ mean(X)`, where all three and `centre`, of [X y], are double-double."""
    p = coef.shape[2]
    if coef[0].size <= choose.FEW_PRODUCTS:
        return few_dots(coef, -centre[:, :p], centre[:, p:])
    exact = centre[:, p:, None].copy()
    add_product(coef, -centre[:, :p, None].copy(), exact)
    return exact[:, :, 0]


def rounded_intercepts(
    coef: np.ndarray,
    centre: np.ndarray,
    variance: np.ndarray,
    enough: np.ndarray,
    offset: np.ndarray | float = 0.0,
) -> Rounded:
    """The intercept for each row of `coef`, which is changed where `miss**2` exceeds `enough`.

    `centre` is as in `exact_intercepts`. An `offset` joins each intercept that is good enough.
    """
    high, low = exact_intercepts(widened(coef), centre)
    intercept, mean = high + (low + offset), centre[0, : coef.shape[1]]
    found = Rounded(intercept, (intercept - high) - low, np.zeros(len(coef)))
    for t in np.flatnonzero(found.miss**2 > enough):
        if not (offsets := np.abs(coef[t] * mean)).any():
            continue
        j = offsets.argmax()
        for count in 0, 2**8, 2**14, 2**20:  # units in the last place
            steps = (coef[t, j] + np.arange(-count, count + 1) * np.spacing(coef[t, j])) - coef[
                t, j
            ]
            lows = low[t] - steps * mean[j]
            misses = ((high[t] + lows) - high[t]) - lows
            costs = misses**2 + variance[j] * steps**2
            if costs[best := costs.argmin()] <= enough[t]:
                break
        coef[t, j] += steps[best]
        intercept[t], found.miss[t] = high[t] + lows[best], misses[best]
        found.moved[t] = abs(steps[best]) * variance[j] ** 0.5
    return found
