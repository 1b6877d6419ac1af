"""Pivoted Cholesky, which sorts a Gram matrix's columns into strong and weak ones.

On a unit diagonal, a pivot is the share of a column that the columns before it do not explain.
Rounding errors in the matrix grow by about the reciprocal of the smallest pivot.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpstrf

WEAK = 1e-5  # below this pivot, plain doubles would keep fewer than about 11 digits
NOISE = 1e-13  # below this pivot, they cannot tell a column from a dependent one


class Pivoted(NamedTuple):
    order: np.ndarray  # the live columns: the strong ones, the weak ones, then those in the noise
    norms: np.ndarray  # theirs, in that order
    lower: np.ndarray  # (live, above noise); what lies above its diagonal means nothing
    n_strong: int

    @property
    def weak(self) -> np.ndarray:
        return self.order[self.n_strong :]


def pivot(gram: np.ndarray, diagonal: np.ndarray) -> Pivoted:
    """Factorise `gram` with `diagonal` in place of its own. Columns with a zero there drop out."""
    live, norms = diagonal > 0, np.sqrt(diagonal)
    shrink = np.divide(1.0, norms, out=np.zeros(len(norms)), where=live)
    unit = gram * shrink
    unit *= shrink[:, None]
    np.fill_diagonal(unit, live)
    factor, order, rank, _ = dpstrf(unit.T, tol=NOISE, lower=1, overwrite_a=1)
    order -= 1
    lower = factor[:, :rank]
    if not live.all():
        lower, order = lower[live[order]], order[live[order]]
    return Pivoted(order, norms[order], lower, int(np.sum(lower.diagonal() ** 2 >= WEAK)))
