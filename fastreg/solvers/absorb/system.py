"""The effects that fit any column best: solve `D'WD effects = D'W column` for the dummies D.

The largest factor's block is diagonal, so it is eliminated exactly. Conjugate gradients solve for
the rest, on the table of pairs and never on the rows. Scaling by the diagonal serves where levels
mix well. If that proves slow, an approximate factor for each pair of large factors takes over, and
their corrections are added up (additive Schwarz).
"""

from functools import partial
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from fastreg.data.threads import map_in_order
from fastreg.kernels.absorb.levels import spread_effects, subtract_explained
from fastreg.kernels.vector.simd import aligned_zeros
from fastreg.solvers.absorb.laplacian import Laplacian, TwoFactors, reciprocal
from fastreg.solvers.absorb.pairs import Pairs
from fastreg.solvers.linalg.conjugate_gradients import ConjugateGradients
from fastreg.solvers.linalg.twofold import EPS

MOST_STEPS = 10_000
_FEW_LEVELS = 64  # so few cost at most as many more steps, and need no factor
_PART = 2**20  # pairs that are worth a task of their own
_MOST_PARTS = 8


class Outcome(NamedTuple):
    gain: np.ndarray  # by how much the effects lower each column's sum of squares
    n_steps: int
    finished: bool


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", a, b)


class System:
    """Tables have a row for each level, and a padded column for each right-hand side."""

    def __init__(self, pairs: Pairs, weight: np.ndarray, n_rows: int, n_jobs: int | None) -> None:
        """`weight` is that of each level."""
        self._pairs, self._n_jobs = pairs, n_jobs
        self._table = pairs.indptr, pairs.indices, pairs.data
        self._n_first = first = pairs.spans[0].stop
        self._inverse = reciprocal(weight[:first])

        # The equations are singular. A ridge the size of the rounding in each level's sums keeps
        # that rounding from making them indefinite.
        sizes = np.array([span.stop - span.start for span in pairs.spans])
        self._weight = (weight * (1 + EPS * np.repeat(16 + n_rows / sizes, sizes)))[first:, None]
        diagonal = weight.copy()
        subtract_explained(*self._table, self._inverse, diagonal)
        self._scale = reciprocal(np.maximum(diagonal, 1e-3 * weight)[first:])[:, None]
        self._factors: list[tuple[slice, Laplacian]] = []
        self._links: list[tuple[slice, slice, TwoFactors]] = []
        self.factorised = False

        # The parts do not depend on the threads, and so neither does the rounding.
        count = len(pairs.data) // max(_PART, 8 * len(self._weight))
        shares = np.linspace(0, len(pairs.data), min(max(count, 1), _MOST_PARTS) + 1)
        self._parts = list(
            pairwise([0, *pairs.indptr.searchsorted(shares[1:-1]).tolist(), len(weight)])
        )

    def _spread(self, rest: np.ndarray, sums: np.ndarray, first: np.ndarray) -> np.ndarray:
        def of_part(part: tuple[int, int]) -> np.ndarray:
            out = aligned_zeros(*rest.shape)
            spread_effects(*self._table, self._inverse, *part, sums, first, rest, out)
            return out

        return sum(map_in_order(of_part, self._parts, self._n_jobs), self._weight * rest)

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

    def _precondition(self, residual: np.ndarray) -> np.ndarray:
        out = np.multiply(self._scale, residual, out=aligned_zeros(*residual.shape))
        for span, factor in self._factors:
            out[span] += factor.solve(residual[span])
        for earlier, later, both in self._links:
            of_earlier, of_later = both.solve(residual[earlier], residual[later])
            out[earlier] += of_earlier
            out[later] += of_later
        return out

    def solve(self, sums: np.ndarray, enough: np.ndarray, most_steps: int) -> Outcome:
        """Replace the `sums` of each level by its effects.

        A column is done when about `enough` is left to gain. Later columns are only padding.
        """
        q = len(enough)
        sums[:, q:], enough = 0.0, np.append(enough, np.zeros(sums.shape[1] - q))
        own, effects = sums[: self._n_first], aligned_zeros(len(self._weight), sums.shape[1])
        means = aligned_zeros(*own.shape)
        residual = sums[self._n_first :] - self._spread(effects, own, means)
        gain, nothing = _dots(own, means), np.empty((0, sums.shape[1]))
        del means
        times = partial(self._spread, sums=nothing, first=nothing)

        cg = ConjugateGradients(self._precondition, _dots, residual, effects)
        first_norm, active, step = cg.norm, cg.norm > enough, 0
        while active.any() and step < most_steps:
            step += 1
            slow = cg.norm > first_norm * 10.0 ** (2 - step / 2)
            active = cg.advance(times, active)
            if slow[active].any() and not self.factorised:
                self._factorise()
                cg.restart()
            active &= cg.norm > enough
        self._spread(effects, own, own)
        sums[self._n_first :] = effects
        return Outcome((gain + cg.gain + np.abs(cg.norm))[:q], step, not active.any())
