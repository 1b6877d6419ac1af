"""The effects that fit any column best: solve `D'WD effects = D'W column` for the dummies D.

The largest factor's block is diagonal, so it is eliminated exactly. Conjugate gradients solve for
the rest, and never read the rows. Scaling by the diagonal serves where levels mix well. If that
proves slow, an approximate factor for each pair of large factors takes over, and their corrections
are added up (additive Schwarz). Three factors with hardly more rows than levels can defeat that
too, and then get a dense Cholesky factor if they are small enough.
"""

from contextlib import suppress
from functools import partial
from itertools import combinations
from operator import methodcaller
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from fastreg.data.threads import map_in_order
from fastreg.kernels.vector.simd import LANES, aligned_zeros, padded
from fastreg.solvers.absorb.laplacian import Laplacian, TwoFactors, reciprocal
from fastreg.solvers.absorb.pairs import Pairs
from fastreg.solvers.absorb.schur import Schur
from fastreg.solvers.linalg.conjugate_gradients import ConjugateGradients, Operator
from fastreg.solvers.linalg.twofold import EPS

MOST_STEPS = 10_000
_FEW_LEVELS = 64  # so few cost at most as many more steps, and need no factor
_MOST_DENSE = 4096  # levels after the first factor's
_PANEL = 256


class Outcome(NamedTuple):
    effects: np.ndarray  # a table of the levels, and last of none
    missed: np.ndarray  # for each column, the sums that are left in the later factors' levels
    left: np.ndarray  # about how much is left to gain in each column's sum of squares
    n_steps: int
    finished: bool


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.vecdot(a, b)[:, None]


class _Bundle(ConjugateGradients):
    """Columns that take their steps together. Each is done when about `enough` is left to gain."""

    def __init__(
        self, precondition: Operator, residual: np.ndarray, solution: np.ndarray, enough: np.ndarray
    ) -> None:
        super().__init__(precondition, _dots, residual, solution)
        self._enough, self._first_norm = enough, self.norm
        self.active, self.step = self.norm > enough, 0

    def run(self, times: Operator, stop: float, is_impatient: bool) -> bool:
        """Whether it has left off, before step `stop`, because the steps are too slow."""
        while self.active.any() and self.step < stop:
            self.step += 1
            slow = self.norm > self._first_norm * 10.0 ** (2 - self.step / 2)
            self.active = self.advance(times, self.active)
            if is_impatient and slow[self.active].any():
                return True
            self.active &= self.norm > self._enough
        return False


class System:
    def __init__(self, pairs: Pairs, weight: np.ndarray, n_rows: int, n_jobs: int | None) -> None:
        """`weight` is that of each level."""
        self._pairs, self._n_first, self._n_jobs = pairs, (first := pairs.spans[0].stop), n_jobs

        # The equations are singular. A ridge the size of the rounding in each level's sums keeps
        # that rounding from making them indefinite.
        sizes = np.array([span.stop - span.start for span in pairs.spans])
        ridge = weight * EPS * np.repeat(16 + n_rows / sizes, sizes)
        ridge[:first] = 0.0
        self._schur, self._ridge = Schur(pairs, weight + ridge, n_jobs), ridge[first:]
        self._scale = reciprocal(np.maximum(self._schur.diagonal, 1e-3 * weight[first:]))
        self._factors: list[tuple[slice, Laplacian]] = []
        self._links: list[tuple[slice, slice, TwoFactors]] = []
        self._dense: tuple[np.ndarray, bool] | None = None
        self.factorised, self._weight = False, weight[first:]

    def _factorise(self) -> None:
        pairs, first = self._pairs, self._n_first

        def among_rest(span: slice) -> slice:
            return slice(span.start - first, span.stop - first)

        large = [span for span in pairs.spans if span.stop - span.start > _FEW_LEVELS]
        for earlier, later in combinations(large, 2):
            table = pairs.between(earlier, later)
            if earlier.start:
                self._links.append((among_rest(earlier), among_rest(later), TwoFactors(table)))
            else:
                self._factors.append((among_rest(later), Laplacian(table)))
                self._scale[among_rest(later)] = 0.0
        self.factorised = True

    def _factorise_densely(self) -> None:
        n = len(self._weight)
        matrix = np.diag(np.where(self._weight > 0, 1e-10 * self._weight, 1.0))  # above rounding
        for start in range(0, n, _PANEL):
            panel = matrix[start : start + _PANEL]
            panel += self._schur.times(np.eye(len(panel), n, start))
        with suppress(np.linalg.LinAlgError):
            self._dense = cho_factor(matrix.T, overwrite_a=True, check_finite=False)

    def _precondition(self, residual: np.ndarray) -> np.ndarray:
        if self._dense is not None:
            return cho_solve(self._dense, residual.T, check_finite=False).T
        out = self._scale * residual
        for span, factor in self._factors:
            out[:, span] += factor.solve(residual[:, span])
        for earlier, later, both in self._links:
            of_earlier, of_later = both.solve(residual[:, earlier], residual[:, later])
            out[:, earlier] += of_earlier
            out[:, later] += of_later
        return out

    def solve(self, sums: np.ndarray, enough: np.ndarray, most_steps: int) -> Outcome:
        """The effects of the columns that have this table of `sums`.

        A column is done when about `enough` is left to gain. Later ones are not read.
        """
        q, n_first, enough = len(enough), self._n_first, enough[:, None]
        effects, later = aligned_zeros(len(sums), padded(q)), sums[n_first:-1, :q].T.copy()
        collected, rest = partial(self._schur.collected, sums, effects), np.zeros(later.shape)
        residual, size = later - collected(rest), LANES if self._schur.suits_bundles else q
        bundles = [
            _Bundle(self._precondition, residual[own], rest[own], enough[own])
            for own in (slice(first, first + size) for first in range(0, q, size))
        ]
        dense_step = 100 + len(self._weight) // 8 if len(self._weight) <= _MOST_DENSE else np.inf
        while going := [own for own in bundles if own.active.any() and own.step < most_steps]:
            stop = min(most_steps, dense_step)
            advance = methodcaller("run", self._schur.times, stop, not self.factorised)
            if any([*map_in_order(advance, going, self._n_jobs)]):
                self._factorise()
            elif any(own.step == dense_step for own in going):
                self._factorise_densely()  # which costs about as much as the steps so far
                dense_step = np.inf
            else:
                break
            for own in going:
                own.restart()
        effects[n_first:-1, :q], missed = rest.T, later - collected(rest) + self._ridge * rest
        left = np.abs(_dots(missed, self._precondition(missed)))[:, 0]
        finished = not any(own.active.any() for own in bundles)
        return Outcome(effects, missed, left, max(own.step for own in bundles), finished)
