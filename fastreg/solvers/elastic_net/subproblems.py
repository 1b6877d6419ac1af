"""Two solvers of the problem restricted to a working set: on its Gram matrix, or on its columns.

Each returns, for every alpha, the coefficients and the centred residual times the weights' roots.
"""

from functools import reduce
from itertools import count, islice, pairwise
from operator import iadd
from typing import NamedTuple

import numpy as np

from fastreg.data.block import frozen
from fastreg.data.columns import ByColumns
from fastreg.data.storage import storage_of
from fastreg.data.threads import map_in_order
from fastreg.kernels.lasso.gram_descent import FREE_WORK, POLISHING_ROUNDS
from fastreg.kernels.lasso.penalty import ROUNDING, PenaltyWeights, duality_gap
from fastreg.solvers import choose
from fastreg.solvers.elastic_net.column_descent import ColumnDescent, combine
from fastreg.solvers.elastic_net.quadratic import (
    follow,
    make_penalty,
    make_quadratic,
    new_state,
    relative_gap,
)
from fastreg.solvers.statistics.tangle import Tangle, is_loosely_held

_FIRST_SWEEPS, _MOST_SWEEPS = 2, 8  # between two extrapolations; hard sets gain from more
_SLACK = 1.1  # a Gram matrix keeps unwanted columns up to this size, as they often come back
_BLAS_GAIN = 12  # multiplications of a dense Gram matrix that take the time of one in a sweep
_TASK = 2**23  # multiplications that are worth a thread
_LEAST_PANEL, _MOST_CUTS = 128, 2


class Task(NamedTuple):
    """One target of one problem, in units of the summed loss."""

    X: ByColumns
    y: np.ndarray  # centred, if there is an intercept
    root: np.ndarray  # of each row's weight
    mean: np.ndarray  # of the columns as X gives them; 0 without an intercept
    spreads: np.ndarray  # as `data.columns.spreads` gives them
    norms: np.ndarray  # of the centred columns; 0 holds a coefficient at zero
    sizes: np.ndarray  # of the uncentred ones, which rounding follows: centring is by algebra
    tangle: Tangle
    at_zero: float
    penalty: PenaltyWeights
    fit_intercept: bool
    max_iter: int
    largest_set: float

    def penalty_of(self, index: np.ndarray, alpha: float = 1.0) -> PenaltyWeights:
        l1, l2, positive = self.penalty
        return make_penalty(alpha * l1[index], alpha * l2[index], positive)

    def gap(
        self,
        index: np.ndarray,
        coef: np.ndarray,
        slope: np.ndarray,
        loss: float,
        alpha: float,
    ) -> tuple[float, float, float]:
        """`duality_gap` on some columns.

        Slopes of unpenalised columns must vanish, which takes a direct solve. Where there are too
        many for that, the gap is an estimate: it counts what a coordinate step would gain on each.
        """
        norms, (l1, l2, positive) = self.norms[index], self.penalty
        penalty = make_penalty(l1[index], l2[index], positive)
        sizes = self.sizes[index]
        gain = 0.0
        free = np.flatnonzero((alpha * (penalty.l1 + penalty.l2) == 0) & (norms > 0))
        if not choose.gram_fits(int(np.count_nonzero(coef[free]))):
            correlation = np.where(positive & (coef[free] == 0), slope[free].clip(0), slope[free])
            gain, sizes[free] = float(np.sum((correlation / norms[free]) ** 2)) / 2, 0.0
        gap, value, noise = duality_gap(
            coef, coef, slope, loss, frozen(sizes), penalty, float(alpha)
        )
        return gap + gain, value, max(noise, 2 * ROUNDING * self.at_zero)


class GramSet:
    """Dense columns and their Gram matrix. Both, and the Cholesky factor, outlive a change of set.

    A new column takes the slot of one that is no longer wanted, so nothing else has to move.
    """

    def __init__(self, task: Task) -> None:
        self._task, self._target = task, task.y * task.root
        self.index = np.empty(0, np.intp)  # the column in each slot
        self._columns, self._gram = np.empty((0, len(task.y))), np.empty((0, 0))
        self._linear, self._state = np.empty(0), new_state(0)

    def _reserve(self, size: int) -> None:
        if size <= len(self._gram):
            return
        used, factored, old = len(self.index), self._state.members[-1], self._state
        room = (3 * size // 2) | 8  # rows a power of two apart would share cache sets
        columns, gram = np.empty((room, len(self._target))), np.empty((room, room))
        columns[:used], gram[:used, :used] = self._columns[:used], self._gram[:used, :used]
        self._columns, self._gram, self._state = columns, gram, (new := new_state(room))
        new.upper[:factored, :factored], new.diagonal[:used] = (
            old.upper[:factored, :factored],
            old.diagonal[:used],
        )
        new.members[:factored], new.members[-1] = old.members[:factored], factored

    def _admit(self, wanted: np.ndarray) -> None:
        task, used = self._task, len(self.index)
        is_held, is_wanted = np.zeros((2, len(task.norms)), bool)
        is_held[self.index] = is_wanted[wanted] = True
        if not len(new := wanted[~is_held[wanted]]):
            return
        idle = np.flatnonzero(~is_wanted[self.index] & (self._state.diagonal[:used] == 0))
        reused = idle[: min(len(new), max(0, used + len(new) - int(_SLACK * len(wanted))))]
        size = used + len(new) - len(reused)
        slots = np.concatenate([reused, np.arange(used, size)])
        self._reserve(size)
        self.index, self._linear = np.resize(self.index, size), np.resize(self._linear, size)
        self.index[slots] = new
        gathered = np.asarray(task.X.gather(new))
        columns = np.empty(gathered.shape) if len(reused) else self._columns[used:size]
        np.subtract(gathered, task.mean[new, None], out=columns)
        if len(task.X.weight):
            columns *= task.root
        self._linear[slots] = columns @ self._target
        self._multiply(columns, slots, used)
        if len(reused):
            self._columns[slots] = columns

    def _multiply(self, columns: np.ndarray, slots: np.ndarray, used: int) -> None:
        """Write the products of new columns with those in the first slots, and with each other."""
        (m, n), gram = columns.shape, self._gram
        step = max(_LEAST_PANEL, _TASK // (m * n) + 1)
        olds = [slice(first, min(first + step, used)) for first in range(0, used, step)]
        # Their own square is cut across the rows, since BLAS then still skips half of it.
        cuts = np.linspace(0, n, min(-(-m * m * n // _TASK), _MOST_CUTS) + 1).astype(int)
        pairs = [(part := columns[:, a:b], part) for a, b in pairwise(cuts)]
        pairs += [(columns, self._columns[old]) for old in olds]
        found = map_in_order(lambda pair: pair[0] @ pair[1].T, pairs, self._task.X.source.n_jobs)
        among = reduce(iadd, islice(found, len(cuts) - 1))
        for old, products in zip(olds, found, strict=True):
            gram[slots, old], gram[old, slots] = products, products.T
        gram[np.ix_(slots, slots)] = among

    def solve(
        self, wanted: np.ndarray, alphas: np.ndarray, start: np.ndarray, tol: float
    ) -> tuple[np.ndarray, np.ndarray]:
        self._admit(wanted)
        task, size, state = self._task, len(self.index), self._state
        problem = make_quadratic(self._gram, self._linear, task.at_zero)
        state = state._replace(coef=state.coef[:size], slope=state.slope[:size])
        penalty = task.penalty_of(self.index)
        coefs = follow(problem, penalty, alphas, start[self.index], tol, task.max_iter, state).coef
        return coefs, self._target - coefs @ self._columns[:size]


class SweptSet:
    """Sparse columns, or too many dense ones for a Gram matrix to pay."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.index = np.empty(0, np.intp)
        self._coef, self._residual = np.empty(0), task.y  # where the last set ended
        self.has_crawled = False
        self.tangled = np.empty(0, np.intp)  # columns that every set should hold from now on

    def solve(
        self,
        wanted: np.ndarray,
        alphas: np.ndarray,
        start: np.ndarray,
        tol: float,
        finishes: bool = True,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where sweeps crawl it `finishes` directly, or else leaves that to a GramSet."""
        task, coef = self._task, start[wanted]
        goes_on = np.array_equal(start[self.index], self._coef)
        goes_on &= np.count_nonzero(coef) == np.count_nonzero(self._coef)
        self.index, columns = wanted, task.X.gather(wanted)
        stored = len(storage_of(columns).values)
        products = stored**2 / len(task.y) / (1 if task.X.is_sparse else _BLAS_GAIN)
        price = len(wanted) ** 3 / 6 + products
        n_jobs, positive = task.X.source.n_jobs, task.penalty.positive
        residual = self._residual if goes_on else task.y - combine(columns, coef, n_jobs)
        settings = task.fit_intercept, positive, n_jobs, task.spreads[:, wanted]
        descent = ColumnDescent(columns, task.X.weight, residual, coef, *settings)
        coefs = np.empty((len(alphas), len(wanted)))
        residuals = np.empty((len(alphas), len(task.y)))
        for t, alpha in enumerate(alphas):
            if self._crawls(descent, alpha, tol, (price - FREE_WORK) / (4 * stored + 1e5)):
                self.has_crawled, (l1, l2, _) = True, task.penalty_of(wanted, alpha)
                if finishes:
                    descent.finish(np.arange(len(wanted)), l1, l2, tol, task.max_iter)
            coefs[t], residuals[t] = descent.coef, task.y - combine(columns, descent.coef, n_jobs)
        self._coef, self._residual = coefs[-1], residuals[-1].copy()
        if task.fit_intercept:
            residuals -= np.average(residuals, axis=1, weights=task.root**2, keepdims=True)
        return coefs, residuals * task.root

    def _untangle(self, descent: ColumnDescent, l1: np.ndarray, l2: np.ndarray) -> None:
        task, self.tangled = self._task, self._task.tangle.columns
        _, here, there = np.intersect1d(self.index, self.tangled, True, return_indices=True)
        if len(here):
            gram = task.tangle.moments.gram(task.fit_intercept)[0][np.ix_(there, there)]
            descent.finish(here, l1, l2, 0.0, POLISHING_ROUNDS, gram)

    def _crawls(self, descent: ColumnDescent, alpha: float, tol: float, patience: float) -> bool:
        """Whether `patience` sweeps leave a gap above `tol`, where a direct solve can follow."""
        task, size = self._task, len(self.index)
        l1, l2, _ = task.penalty_of(self.index, alpha)
        free, promising = np.flatnonzero(l1 + l2 == 0), np.inf
        done, runs, squares = 0, count(_FIRST_SWEEPS), task.norms[self.index] ** 2
        while done < task.max_iter:
            if choose.gram_fits(size) and (
                done >= min(patience, task.max_iter // 2) or len(free) == size
            ):
                return True
            sweeps = min(run := next(runs), _MOST_SWEEPS, task.max_iter - done)
            gain, done = descent.advance(l1, l2, sweeps), done + sweeps
            if choose.gram_fits(len(used := free[descent.coef[free] != 0])):
                descent.finish(used, l1, l2, tol, task.max_iter)
            if task.X.is_sparse and is_loosely_held(descent.coef, squares, l1, l2):
                self._untangle(descent, l1, l2)
            if gain > promising and run % 4:
                continue
            gap, value, noise = task.gap(
                self.index, descent.coef, descent.slope(), descent.loss, alpha
            )
            if relative_gap(gap, value) <= tol or (gap <= noise and not choose.gram_fits(size)):
                return False
            if gap <= noise:  # it can no longer show the sweeps' progress
                patience = 0
            promising = gain * min(1.0, tol * value / gap) ** 1.5  # the gap falls more slowly
        return False
