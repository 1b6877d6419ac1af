"""Minimise a squared error plus an elastic-net penalty by working sets (Massias et al. 2018).

Each round solves the problem on a few columns, then reads X once for every column's slope. The
slopes give the duality gap of the whole problem, and the next set: the support, and the columns
that break the optimality conditions or come closest to it. Along a path the sequential strong rule
(Tibshirani et al. 2012) screens the columns, and one pass checks several alphas at once.
"""

from functools import partial

import numpy as np

from fastreg.kernels.lasso.gram_descent import POLISHING_ROUNDS, Trace
from fastreg.kernels.lasso.penalty import ROUNDING
from fastreg.solvers import choose
from fastreg.solvers.elastic_net.quadratic import new_trace, relative_gap
from fastreg.solvers.elastic_net.subproblems import GramSet, SweptSet, Task

_BATCH = 8  # alphas that one pass over dense data checks
_SMALL_SUPPORT = 0.025  # of the rows
_MARGIN = 0.1  # a column is a candidate once its slope is within this share of its penalty
_FORCING = 0.3  # a set is solved to this share of the last gap
_NEARLY = 0.15  # a gap below which the next set is likely to be the last
_FULL = 0.9  # of a set; if so much of it stays in the model, many more columns are to come
_STALLS = 3  # rounds that had every column they needed, and still did not lower the gap


class Outgrown(Exception):
    """A set would be larger than its Task allows."""


class Search:
    """The rounds for one target. `slope` is that of `coef`, if it is known."""

    def __init__(
        self, task: Task, alphas: np.ndarray, tol: float, coef: np.ndarray, slope: np.ndarray | None
    ) -> None:
        self._task, self._alphas = task, alphas
        self._tol = 0.4 * tol  # `rounding.refine` may double a gap
        self._on_gram, self._swept = GramSet(task), SweptSet(task)
        self._trace = new_trace(len(alphas), len(coef))
        self._polish = task.X.n_rows * task.X.source.row_size <= choose.SMALL_LASSO
        self._done, self._stalls, self._gap, self._excess = 0, 0, 1.0, np.inf
        self._coef, self._support, self._size = coef, coef != 0, np.inf  # of the last set
        self._seen = alphas[0]  # the alpha at which `_slack` was measured
        self._slack = np.full(len(coef), np.inf) if slope is None else self._slack_at(0, slope)

    def run(self) -> Trace:
        X = self._task.X
        while self._done < len(self._alphas):
            # While the support is small, the slopes move in step, and can be foreseen for longer.
            early = _SMALL_SUPPORT * X.n_rows > np.count_nonzero(self._support)
            width = 1 if X.is_sparse else _BATCH * (1 + early)
            self._round(range(self._done, min(self._done + width, len(self._alphas))))
        return self._trace

    def _slack_at(self, t: int, slope: np.ndarray) -> np.ndarray:
        """What each slope may still grow by before its coefficient leaves zero."""
        l1, _, positive = self._task.penalty
        return self._alphas[t] * l1 - (slope if positive else np.abs(slope))

    def _choose(self, least_alpha: float) -> np.ndarray:
        """The support, and the likeliest of the columns that the strong rule lets through."""
        (l1, _, positive), norms = self._task.penalty, self._task.norms
        kept = self._support | ((l1 == 0) & (not positive))
        kept[self._swept.tangled] = True
        kept &= norms > 0
        margin = max(2 * (self._seen - least_alpha), _MARGIN * self._seen)
        near = np.flatnonzero((self._slack <= margin * l1) & ~kept & (norms > 0))
        X = self._task.X
        most = choose.most_new_columns(X.source, X.n_rows, size := int(np.count_nonzero(kept)))
        if len(self._alphas) > 1 and not X.is_sparse:  # each costs a row of the Gram matrix
            most = max(most // 2, choose.LEAST_NEW_COLUMNS)
        elif size >= _FULL * self._size:
            most = max(most, min(3 * size, X.n_rows - size))
        if len(near) > most:
            near = near[np.argpartition(self._slack[near] / norms[near], most)[:most]]
        kept[near] = True
        return np.flatnonzero(kept)

    def _inner_tolerance(self) -> float:
        """A set that will change again is not worth solving well."""
        final = 0.9 * self._tol
        if self._done or self._polish or self._gap < _NEARLY:
            return final
        return max(final, self._gap * _FORCING)

    def _solve(
        self, wanted: np.ndarray, alphas: np.ndarray, tol: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns that were solved for, their coefficients, and the residuals."""
        X, swept, start = self._task.X, self._swept, self._coef.copy()
        has_gram = partial(choose.set_has_gram, X.source, X.n_rows, len(wanted))
        if not has_gram(len(self._alphas) > 1 or swept.has_crawled):
            coefs, residuals = swept.solve(wanted, alphas, start, tol, finishes=not has_gram(True))
            if not (swept.has_crawled and has_gram(True)):
                return wanted, coefs, residuals
            start[wanted] = coefs[0]
        coefs, residuals = self._on_gram.solve(wanted, alphas, start, tol)
        return self._on_gram.index, coefs, residuals

    def _round(self, batch: range) -> None:
        task, trace, alphas = self._task, self._trace, self._alphas[batch]
        wanted, tol = self._choose(alphas.min()), self._inner_tolerance()
        if (size := len(wanted)) > task.largest_set:
            raise Outgrown
        index, coefs, residuals = self._solve(wanted, alphas, tol)
        self._size = size
        slopes = task.X.slopes(residuals * task.root, task.mean)
        slopes[:, task.norms == 0] = 0.0

        solved = trace.coef[batch.start : batch.stop]
        solved[:] = 0.0
        solved[:, index] = coefs
        slacks = [self._slack_at(t, slope) for t, slope in zip(batch, slopes, strict=True)]
        for t, slope, residual, slack in zip(batch, slopes, residuals, slacks, strict=True):
            if not self._settle(t, slope, float(residual @ residual) / 2, slack, index):
                break
            self._done, self._stalls, self._gap, self._excess = t + 1, 0, 1.0, np.inf

        rest = slice(min(self._done - batch.start, len(batch) - 1), None)
        self._coef, self._support = solved[rest][0].copy(), solved[rest].any(axis=0)
        self._slack, self._seen = np.min(slacks[rest], axis=0), alphas[-1]
        if self._done == batch.stop and len(batch) > 2:
            # Slopes are linear between kinks, so a trend tells which columns are the next to enter.
            self._slack += _BATCH / 4 * (slacks[-1] - slacks[-3])

    def _settle(
        self, t: int, slope: np.ndarray, loss: float, slack: np.ndarray, solved: np.ndarray
    ) -> bool:
        """Whether this round on the columns `solved`, which is recorded, was alpha t's last."""
        task, trace = self._task, self._trace
        own = np.flatnonzero(~(slack >= 0) | (trace.coef[t] != 0))  # no others add to the gap
        gap, value, noise = task.gap(own, trace.coef[t, own], slope[own], loss, self._alphas[t])
        trace.gap[t], trace.objective[t], trace.noise[t] = gap, value, noise
        trace.rounds[t] += 1
        rounding = np.sqrt(ROUNDING * noise) / 4
        inside, anywhere = (slack[j] < -rounding * task.sizes[j] for j in (solved, own))
        complete = np.count_nonzero(inside) == np.count_nonzero(anywhere)
        relative = float(relative_gap(gap, value))
        self._gap = min(1.0, relative)
        self._stalls += complete and gap > 0.9 * self._excess
        self._excess = gap
        if self._stalls >= _STALLS or trace.rounds[t] >= task.max_iter:
            return True
        if complete:
            return relative <= self._tol or gap <= noise
        polishing = self._polish and trace.rounds[t] < POLISHING_ROUNDS
        return relative <= self._tol and not polishing
