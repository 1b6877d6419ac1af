"""The fullest columns of a sparse X, if some of them nearly explain one another.

A table's numbers and small categories are such columns, beside its thousands of rare levels. Only
the penalty decides how they share their fit, and beside their curvature it is so weak that a step
on one column at a time hardly moves. Nor does a gap within `tol` show it. So a solver that has no
Hessian of all the columns takes these few together.
"""

from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dpotrf

from fastreg.data.block import concatenate
from fastreg.data.source import Source
from fastreg.data.storage import storage_of
from fastreg.data.views.basic import with_columns
from fastreg.data.views.sample import draw_sample
from fastreg.solvers import choose
from fastreg.solvers.statistics.measuring import measure
from fastreg.solvers.statistics.moments import Moments

_SAMPLED = 2048  # rows
_LEAST_ENTRIES = 8  # columns with fewer in the sample agree by chance
_WEAK = 0.05  # an eigenvalue of the correlations
_LOOSE = 300


def is_loosely_held(
    coef: np.ndarray, curvature: np.ndarray, l1: np.ndarray | float, l2: np.ndarray
) -> bool:
    """Whether the penalty hardly shrinks some coefficient. If not, a Tangle needs no look."""
    sizes = np.abs(coef)
    return bool(((curvature - _LOOSE * l2) * sizes > _LOOSE * l1).any())


def _are_tangled(rows: np.ndarray, fit_intercept: bool) -> bool:
    rows = rows - rows[0] * fit_intercept  # which leaves nothing of a constant column
    rows = rows[:, rows.any(axis=0)]
    rows /= np.abs(rows).max(axis=0)
    rows -= rows.mean(axis=0) * fit_intercept
    gram = rows.T @ rows
    return len(gram) > 1 and dpotrf(gram - _WEAK * np.diag(gram.diagonal()))[1] > 0


class Tangle:
    """Nothing is read until it is asked for."""

    def __init__(self, source: Source, n_rows: int, fit_intercept: bool) -> None:
        self._source, self._n_rows, self.fit_intercept = source, n_rows, fit_intercept

    @cached_property
    def columns(self) -> np.ndarray:
        """Their numbers, or none. A sample of the rows decides."""
        size, none = min(self._n_rows, _SAMPLED), np.empty(0, np.intp)
        if not (sample := draw_sample(self._source, self._n_rows, 1, size)):
            return none
        block = concatenate(sample.source.kept)
        X = block.storage.matrix()
        used, counts = np.unique(X.indices[X.data != 0], return_counts=True)
        fullest = np.argsort(-counts, kind="stable")[: min(choose.LARGEST_TANGLE, size // 8)]
        telling = used[np.sort(fullest[counts[fullest] >= _LEAST_ENTRIES])].astype(np.intp)
        if len(telling) < 2:
            return none
        rows = storage_of(block.storage.columns(telling)).toarray()[block.weight > 0]
        is_tangled = _are_tangled(rows.astype(np.float64), self.fit_intercept)
        return used[np.sort(fullest)].astype(np.intp) if is_tangled else none

    @cached_property
    def moments(self) -> Moments:
        """Of those columns alone. It takes a pass, or two if they are nearly dependent."""
        return measure(with_columns(self._source, self.columns))
