"""Ridge on a wide dense array that is easy, in plain doubles and two passes.

As in `dual`, B holds the centred, weighted columns over the roots of their penalty. `ratio` times
that penalty has the scaled coefficients `B a`, where `(B'B + ratio I) a = y`. The duality gap comes
from the rows, so it shows whether doubles were enough. If they were not, or a column is far from
zero, out of range or not finite, there is no answer, and the general route has its turn.
"""

from collections.abc import Callable

import numpy as np

from fastreg.data.memory import fits_in_memory
from fastreg.data.source import Source
from fastreg.data.threads import count_threads, map_in_order
from fastreg.solvers import choose
from fastreg.solvers.least_squares.certificate import CentredFit, conclude
from fastreg.solvers.linalg.pivoting import pivot
from fastreg.solvers.linalg.twofold import EPS
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution
from fastreg.solvers.statistics.centring import Centring, far_from_zero
from fastreg.solvers.statistics.column_stats import HUGE, TINY

_STRIP_SIZE = 2**16  # values, which stay in the second-level cache
_FEW_TARGETS = 32  # for which centring by algebra is the cheaper
_MOST_STEPS = 3
_SOLVED, _LARGEST_GAP = 1e-22, 1e-18
_LARGEST_BLUR = 1e-16  # of the squared coefficients, by rounding
_MOST_TRACE = 1e12  # of `B'B`; beyond it the ridge is lost in the rounding


class EasyDual:
    """`gram` is `B'B`, with the intercept's direction filled. It takes a pass."""

    @np.errstate(all="ignore")
    def __init__(self, source: Source, objective: Objective) -> None:
        self._source, self._objective = choose.serial_if_small_gram(source), objective
        rows, p = source.targets().read(slice(None)), source.n_features
        self.weight, total = rows.full_weight(), np.float64(rows.total_weight)
        self._root, share = np.sqrt(self.weight), self.weight / total * objective.fit_intercept
        self._unit = self._root * objective.fit_intercept / np.sqrt(total)
        self._inverse = inverse = 1 / objective.strengths(np.ones(p), total).l2
        mean, squares = np.empty((2, p + source.n_targets))
        is_even = inverse.min() == inverse.max()

        def centred(values: np.ndarray, columns: slice) -> np.ndarray:
            mean[columns] = share @ values
            values = values - mean[columns]
            if len(rows.weight):
                values *= self._root[:, None]
            squares[columns] = np.einsum("ij,ij->j", values, values)
            return values

        def of_strip(strip: slice, values: np.ndarray) -> np.ndarray:
            values = centred(values, strip)
            if not is_even:
                values *= np.sqrt(inverse[strip])
            return values.dot(values.T)

        self.target = self.projected(centred(rows.y, slice(p, None)).T)
        self.gram = self._summed(of_strip)
        self.gram *= inverse[0] if is_even else 1.0
        self._trace, variance = self.gram.trace(), squares / total
        self.gram += np.outer(self._unit * (self._trace / len(share)), self._unit)
        self.centring = Centring(
            total, variance[:p], mean[:p], np.zeros(p), squares[:p], mean[p:], squares[p:]
        )
        in_range = (squares < HUGE**2) & ((variance > TINY**2) | ((squares == 0) & (mean == 0)))
        in_range &= ~far_from_zero(mean, variance, digits=4)
        self.is_easy = bool(in_range.all() and squares[p:].all() and self._trace < _MOST_TRACE)

    def _summed(self, function: Callable[[slice, np.ndarray], np.ndarray]) -> np.ndarray:
        """One pass: the sum of `function` of each strip of columns."""
        (source := self._source).count_pass()
        n, p = len(self.weight), source.n_features
        count = -(-p // max(_STRIP_SIZE // n, min(2 * n, -(-p // 2))))
        count += count % 2 * (1 < count < p)  # equal shares for pairs of threads

        @np.errstate(all="ignore")
        def of_strip(number: int) -> np.ndarray:
            strip = slice(number * p // count, (number + 1) * p // count)
            return function(strip, np.asarray(source.columns(strip), np.float64))

        parts = map_in_order(of_strip, range(count), source.n_jobs)
        total = next(parts)
        for part in parts:
            total += part
        return total

    def projected(self, rows: np.ndarray) -> np.ndarray:
        return rows - rows.dot(self._unit)[:, None] * self._unit

    @np.errstate(all="ignore")
    def solution(
        self, solve: Callable[[np.ndarray], np.ndarray], ratio: np.ndarray
    ) -> Solution | None:
        """`solve` inverts `gram + ratio I`. There is one ratio, or one for each target."""
        mean, inverse, unmet = self.centring.mean, self._inverse, self.target
        dual, coef = np.zeros(unmet.shape), np.empty((len(unmet), len(mean)))

        def margins(strip: slice, values: np.ndarray) -> np.ndarray:
            if len(coef) > _FEW_TARGETS:
                own = of_rows @ (values := values - mean[strip])
            else:
                own = of_rows @ values - of_rows.sum(axis=1, keepdims=True) * mean[strip]
            return np.multiply(own, inverse[strip], out=coef[:, strip]) @ values.T

        for _ in range(_MOST_STEPS):
            dual += self.projected(solve(unmet))
            of_rows = dual * self._root
            residual = self.target - self.projected(self._summed(margins) * self._root)
            unmet = residual - ratio[:, None] * dual
            excess = np.vecdot(unmet, unmet)
            value = np.vecdot(residual, residual) + ratio * np.vecdot(dual, self.target - residual)
            if (excess <= _SOLVED * value).all():
                break
        # The rounding of `B a` moves the coefficients off those of the dual point.
        sizes = self._trace + self.centring.weight * (mean**2).dot(inverse)
        rounding = EPS**2 * sizes * np.vecdot(dual, dual)
        excess += ratio * rounding
        is_sharp = rounding <= _LARGEST_BLUR * np.vecdot(dual, self.target - residual)
        if not (is_sharp & (excess <= _LARGEST_GAP * value)).all():
            return None
        return conclude(
            CentredFit(coef, value, excess),
            self.centring,
            self._objective,
            solver="dual",
            gap_is_bound=True,
            n_passes=self._source.n_passes,
        )


def easy_dual(source: Source, objective: Objective) -> EasyDual | None:
    """None unless it suits, and the columns are easy."""
    n, threads = source.n_rows or 0, count_threads(source.n_jobs)
    room = 32.0 * n * (2 * n + min(source.n_features, n * threads))  # for the strips in flight
    if not (choose.easy_dual_suits(source, objective) and fits_in_memory(room)):
        return None
    return found if (found := EasyDual(source, objective)).is_easy else None


def solve_easy_dual(source: Source, objective: Objective) -> Solution | None:
    if (found := easy_dual(source, objective)) is None:
        return None
    pivoted = pivot(found.gram, found.gram.diagonal() + 1, source.n_jobs)
    return found.solution(pivoted.leading(pivoted.rank).solve, np.ones(1))
