"""Coordinate descent on gathered columns, at the cost of their non-zeros.

It minimises `sum(weight * (residual - (w - coef) @ columns - b)**2) / 2` plus a penalty on w. The
intercept b is eliminated by algebra. Anderson extrapolation (Bertrand and Massias 2021) speeds the
sweeps up.
"""

from functools import reduce
from operator import iadd

import numpy as np

from fastreg.data.block import frozen
from fastreg.data.columns import in_parts, shifted, spreads
from fastreg.data.storage import Coefficients, storage_of
from fastreg.kernels.lasso.column_sweeps import add_used_columns, sweep_columns
from fastreg.kernels.rows import Rows
from fastreg.solvers.elastic_net.quadratic import feasible, make_penalty, solve_quadratic
from fastreg.solvers.penalties.elastic_net import penalty_value
from fastreg.solvers.statistics.centring import far_from_zero
from fastreg.solvers.statistics.column_stats import resolved_variance

_STEADY = 0.9  # a sweep that gains this share of the one before it repeats its step


def combine(columns: Rows, coef: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
    """`coef @ columns`."""

    def of_part(run: slice, part: Rows) -> np.ndarray:
        add_used_columns(part, frozen(coef[run], np.float64), out := np.zeros(part.shape[1]))
        return out

    return reduce(iadd, in_parts(of_part, columns, n_jobs))


def extrapolated(coefs: np.ndarray, squares: np.ndarray, kinked: np.ndarray) -> np.ndarray:
    """The mixture of the iterates whose steps cancel best."""
    steps = np.diff(coefs, axis=0) * np.sqrt(squares)
    products = steps @ steps.T
    products += 1e-12 * products.trace() * np.eye(len(steps))
    if not products.any():
        return coefs[-1]
    mixture = np.linalg.solve(products / products.trace(), np.ones(len(steps)))
    coef = mixture / mixture.sum() @ coefs[1:]
    # The mixture knows nothing of the kink at zero, so what would cross it stops there.
    coef[kinked & (np.sign(coef) != np.sign(coefs[-1]))] = 0.0
    return coef


class ColumnDescent:
    """`columns` holds X's columns as rows. An empty `weight` stands for ones."""

    def __init__(
        self,
        columns: Rows,
        weight: np.ndarray,
        residual: np.ndarray,
        coef: np.ndarray,
        fit_intercept: bool,
        positive: bool = False,
        n_jobs: int | None = 1,
        known: np.ndarray | None = None,
    ) -> None:
        """`known` holds the columns' `spreads`, which are otherwise measured."""
        self._positive, self._fit_intercept, self._n_jobs = positive, fit_intercept, n_jobs
        full_weight = weight if len(weight) else np.ones(len(residual))
        self._root, self._total = np.sqrt(full_weight), float(full_weight.sum())
        mean, variance, full = spreads(columns, full_weight, n_jobs) if known is None else known
        self._shift = self._mean = np.zeros(len(mean))
        self._squares = self._total * (variance + mean**2)
        if fit_intercept:
            # Algebra would cancel the digits of a column far off centre, so that is shifted.
            self._shift = np.where((full > 0) & far_from_zero(mean, variance, digits=0), mean, 0.0)
            self._mean = mean - self._shift
            self._squares = self._total * resolved_variance(variance, mean)
        self._columns = shifted(columns, self._shift, self._root, n_jobs)
        self._start = np.array(coef, np.float64)
        self.coef = feasible(self._start, self._squares, positive)
        self._residual = residual * self._root
        if (moved := self.coef - self._start).any():
            self._residual -= combine(self._columns, moved)

    def _offset(self, residual: np.ndarray) -> float:
        return float(self._root @ residual) / self._total if self._fit_intercept else 0.0

    def _centred(self, residual: np.ndarray) -> np.ndarray:
        return residual - self._offset(residual) * self._root

    @property
    def intercept(self) -> float:
        """The best b for the present `coef`."""
        return self._offset(self._residual) - float(self._shift @ (self.coef - self._start))

    @property
    def loss(self) -> float:
        return float(np.sum(self._centred(self._residual) ** 2)) / 2

    def slope(self, index: np.ndarray | None = None) -> np.ndarray:
        """Minus the loss's gradient, for every column or for some."""
        columns = self._columns if index is None else self._some(index)
        model = Coefficients(self._centred(self._residual)[None])
        parts = in_parts(lambda _, part: storage_of(part).matvec(model)[0], columns, self._n_jobs)
        return np.concatenate(list(parts))

    def _some(self, index: np.ndarray) -> Rows:
        return storage_of(self._columns).rows(index)

    def advance(self, l1: np.ndarray, l2: np.ndarray, sweeps: int = 5) -> float:
        """About what a sweep still gains, after some sweeps and an extrapolation."""
        penalty = make_penalty(l1, l2, self._positive)
        coefs, gains = [self.coef.copy()], []
        for done in range(sweeps):
            level = self._offset(self._residual) * self._total
            terms = self._mean, self._squares, penalty, self._total, level
            # Most zeros stay zeros, so only the first sweep visits them.
            gains.append(sweep_columns(self._columns, *terms, self.coef, self._residual, not done))
            coefs.append(self.coef.copy())
        if sweeps > 1 and gains[-1] > 0:
            self._extrapolate(np.array(coefs), l1, l2)
        if sweeps > 2 and gains[-1] > _STEADY * gains[-2] and not self._positive:
            self._drift(coefs[-1] - coefs[-2], l1, l2)
        return max(gains[0] / sweeps, gains[-1])

    def _extrapolate(self, coefs: np.ndarray, l1: np.ndarray, l2: np.ndarray) -> None:
        """Take the mixture of the iterates, if its objective is lower."""

        def objective(coef: np.ndarray, residual: np.ndarray) -> float:
            return float(np.sum(self._centred(residual) ** 2)) / 2 + penalty_value(coef, l1, l2)

        coef = extrapolated(coefs, self._squares, (l1 > 0) | self._positive)
        # Mixing the iterates' residuals too would magnify their rounding errors.
        residual = self._residual - combine(self._columns, coef - self.coef, self._n_jobs)
        if objective(coef, residual) < objective(self.coef, self._residual):
            self.coef, self._residual = coef, residual

    def _drift(self, step: np.ndarray, l1: np.ndarray, l2: np.ndarray) -> None:
        """Go on along a sweep's step, which among dependent columns later sweeps only repeat."""
        moved = combine(self._columns, step, self._n_jobs)
        lengths, centred = np.append(0, 2.0 ** np.arange(20)), self._centred(moved)
        values = lengths * (lengths * (centred @ centred) / 2 - centred @ self._residual)
        values += [penalty_value(self.coef + length * step, l1, l2) for length in lengths]
        length = lengths[values.argmin()]
        self.coef, self._residual = self.coef + length * step, self._residual - length * moved

    def gram(self, index: np.ndarray) -> np.ndarray:
        """The centred, weighted Gram matrix of some columns."""
        columns = storage_of(self._some(index))
        gram = columns.matrix() @ columns.matrix().T
        gram = gram.toarray() if columns.is_sparse else gram
        gram -= self._total * np.outer(self._mean[index], self._mean[index])
        return gram

    def finish(
        self,
        index: np.ndarray,
        l1: np.ndarray,
        l2: np.ndarray,
        tol: float,
        max_iter: int,
        gram: np.ndarray | None = None,
    ) -> None:
        """Minimise over some columns at once, through their Gram matrix, which may be given."""
        index = index[live := self._squares[index] > 0]
        if not len(index):
            return
        gram = self.gram(index) if gram is None else gram[np.ix_(live, live)]
        slope, coef = self.slope(index), self.coef[index]
        linear = slope + gram @ coef
        constant = self.loss + coef @ (linear + slope) / 2
        best = solve_quadratic(
            gram,
            linear,
            constant,
            l1[index],
            l2[index],
            start=coef,
            positive=self._positive,
            tol=tol,
            max_iter=max_iter,
        )
        self._residual = self._residual - combine(self._some(index), best - coef)
        self.coef[index] = best
