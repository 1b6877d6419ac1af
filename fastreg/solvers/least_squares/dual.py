"""Least squares and ridge on wide data: minimise `|y - X coef|^2 + ridge @ coef**2`.

Through the n x n Gram matrix of the rows (Saunders, Gammerman and Vovk, 1998). Let B hold the
columns of X as its rows: centred, weighted, and divided by the root of their penalty. Ridge solves
`(B'B + I) a = y`, minimum-norm least squares `B'B a = y`, and the scaled coefficients are `B a`.
B is a Source like any other, so its Moments give `B'B` at full accuracy. Unpenalised columns are
projected out, like the intercept, and fitted to what remains.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import orth

from fastreg.data import as_source
from fastreg.data.block import UNWEIGHTED, Block, Index, frozen
from fastreg.data.memory import require_memory
from fastreg.data.predictions import predict
from fastreg.data.source import Source, gathered
from fastreg.data.storage.sparse import from_scipy
from fastreg.data.tables.matrices import DenseMatrix
from fastreg.data.threads import map_in_order
from fastreg.kernels.twofold import add_product
from fastreg.solvers import choose
from fastreg.solvers.least_squares.certificate import CentredFit, conclude, relative_gaps
from fastreg.solvers.least_squares.normal_equations import measure_and_factorise
from fastreg.solvers.linalg.factor import Factor, rounding_noise
from fastreg.solvers.linalg.twofold import EPS, product, widened
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution
from fastreg.solvers.statistics.column_stats import centred_view
from fastreg.solvers.statistics.moments import Moments

_MOST_STEPS = 8
_RESOLUTION = 1e-9  # rank ends here, as `B a` cancels twice the digits of B's condition number
_DROWNING = 1e13  # a row of B whose squares are so many times the usual ones


def dual_bytes(source: Source) -> float:
    return 96.0 * (np.inf if source.n_rows is None else source.n_rows) ** 2


class ScaledColumns(Source):
    """B, read a few columns of a resident X at a time. Its passes count as passes over X.

    A sparse X gives sparse rows, which are neither centred nor projected. Only `B'B` is.
    """

    seekable, n_targets = True, 0

    def __init__(self, source: Source, objective: Objective) -> None:
        assert source.n_rows is not None
        n, p = source.n_rows, source.n_features
        self.n_rows, self.n_features = p, n
        self.n_jobs = choose.serial_if_small_gram(source).n_jobs
        self.verbose, self.counters = source.verbose, source.counters
        self._source, light = source, choose.is_light(source)
        self.shifted, centring = centred_view(
            choose.serial_if_light(source), objective.fit_intercept
        )
        self.centring = centring
        rows = source.targets().read(slice(None))
        self.y, self.weight, self._weighted = rows.y, rows.full_weight(), len(rows.weight) > 0
        self._root_weight = np.sqrt(self.weight)

        # A fainter ridge than this acts no differently, and B would overflow.
        seen = objective.in_sight(centring.variance, centring.weight, 1e-50 * centring.squares, 1.0)
        self.ridge = (seen or objective).strengths(centring.variance, centring.weight).l2
        self.penalised = bool(self.ridge.any())
        cost = self.ridge if self.penalised else objective.scale(centring.variance) ** 2
        with np.errstate(divide="ignore", over="ignore"):
            squares = np.divide(centring.squares, cost, out=np.zeros(p), where=centring.live)
        # A column that would drown the others in B'B costs next to nothing, so it goes free too.
        penalised = (squares > 0) & (cost > 0)
        usual = np.sort(squares[penalised])[-min(n, penalised.sum())] if penalised.any() else 0.0
        self.free = np.flatnonzero(squares > _DROWNING * (usual + self.penalised))
        penalised[self.free] = False
        self.scale = np.divide(1.0, np.sqrt(cost), out=np.zeros(p), where=penalised)
        self.squares = np.where(penalised, squares, 0.0)  # of each row of B

        self.is_sparse = source.is_sparse and source.row_size <= choose.SPARSE_DUAL_DENSITY * p
        self.row_size = n * source.row_size / p if self.is_sparse else n

        require_memory(
            24.0 * n * len(self.free), "The unpenalised columns", "Use solver='cg' instead."
        )
        fixed = self.weighted(self.centred(self.free))
        if objective.fit_intercept:
            fixed = np.vstack([self._root_weight, fixed])
        self.basis = orth((fixed / np.abs(fixed).max(axis=1, keepdims=True)).T).T
        self._held: Any = None
        if light:  # a small B is made once
            self._held = self._rows(slice(None))

    def centred(self, index: Index) -> np.ndarray:
        """A copy of these columns of X, as centred rows."""
        shift, mean = self.centring.shift[index, None], self.centring.mean[index, None]
        rows = self._source.columns(index).T  # it keeps its order, as the Gram kernel takes either
        return (rows - shift if shift.any() else rows) - mean

    def weighted(self, rows: np.ndarray) -> np.ndarray:
        return rows * self._root_weight if self._weighted else rows

    def projected(self, rows: np.ndarray) -> np.ndarray:
        return rows - rows @ self.basis.T @ self.basis

    @property
    def target(self) -> np.ndarray:
        """The centred and weighted y, as (k, n)."""
        return self.weighted((self.y - self.centring.y_mean).T)

    def _dense_rows(self, index: slice) -> np.ndarray:
        rows = self.centred(index)
        if self._weighted:
            rows *= self._root_weight
        if (self.scale[index] != 1).any():
            rows *= self.scale[index, None]
        # Centring has dealt with the intercept.
        return self.projected(rows) if len(self.free) else rows

    def _sparse_rows(self, index: slice) -> Any:
        chosen = np.arange(*index.indices(len(self.scale)))
        source = self.shifted.with_settings(counters=(), verbose=False, n_jobs=1)
        block = gathered(source, lambda block: block._replace(X=block.storage.columns(chosen)))
        rows = sp.csr_array(block.storage.matrix().T, dtype=np.float64)
        rows.data *= self._root_weight[rows.indices] * self.scale[index].repeat(
            np.diff(rows.indptr)
        )
        return rows

    def _rows(self, index: slice) -> Any:
        """A run of B, as an array in either order or as a sparse one."""
        if self._held is not None:
            return self._held if index == slice(None) else self._held[index]
        return self._sparse_rows(index) if self.is_sparse else self._dense_rows(index)

    def over_runs(self, function: Callable[[slice, Any], Any], merge: Callable[..., Any]) -> Any:
        """One pass: merge `function` of each run of B's rows, and of those rows."""
        self.count_pass()
        step = self.block_rows
        runs = [slice(start, start + step) for start in range(0, len(self.scale), step)]
        runs = runs if self._held is None else [slice(None)]
        parts = map_in_order(lambda run: function(run, self._rows(run)), runs, self.n_jobs)
        return functools.reduce(merge, parts)

    def read(self, index: Index) -> Block:
        assert isinstance(index, slice)
        rows = self._rows(index)
        return Block(
            X=from_scipy(rows) if self.is_sparse else DenseMatrix(rows).stored(slice(None)),
            y=frozen(np.empty((rows.shape[0], 0))),
            weight=UNWEIGHTED,
            start=index.start,
            origin=range(len(self.scale))[index],
        )

    def gram(self, moments: Moments) -> np.ndarray:
        """`B'B` in double-double. The projected directions are filled, to keep it regular."""
        gram = moments.gram(centred=False)
        filling = gram[0].diagonal().mean() or 1.0
        basis, across = widened(self.basis), widened(self.basis.T)
        if self.is_sparse:
            along = product(basis, gram)
            add_product(-across, along, gram)
            add_product(product(across, product(along, across)), basis, gram)
            add_product(-np.ascontiguousarray(along.transpose(0, 2, 1)), basis, gram)
        add_product(across, widened(filling * self.basis), gram)
        return gram

    def factorise(self, moments: Moments) -> Factor:
        gram, ridge = self.gram(moments), np.full(self.n_features, float(self.penalised))
        squares, offset = gram[0].diagonal(), np.zeros(self.n_features)
        if not self.penalised:
            means = self.centring.shift + self.centring.mean
            offset = self.weight * np.sum((self.scale * means) ** 2)
        noise = rounding_noise(squares, offset, moments.refined) + _RESOLUTION**2 * squares
        return Factor(gram, ridge, squares + ridge > 0, noise, self.n_jobs)

    def best_single_gain(self, residual: np.ndarray) -> np.ndarray:
        """The most that one column can explain of the squares of each row of `residual`."""
        norms = np.sqrt(np.where(self.squares > 0, self.squares, np.inf))

        def of_run(run: slice, rows: Any) -> np.ndarray:
            return np.max((residual @ rows.T / norms[run]) ** 2, axis=1)

        return self.over_runs(of_run, np.maximum)


def _beyond_reach(moments: Moments, factor: Factor) -> np.ndarray:
    """Orthonormal columns that span what X cannot fit, as where equal rows differ in y.

    They are needed only under a faint ridge, where they would add much rounding to `B a`.
    """
    if not factor.well_conditioned:
        squares = moments.gram(centred=False)[0].diagonal()
        noise = rounding_noise(squares, 0 * squares, moments.refined)
        if plain := factor.without_faint_ridge(noise):
            return np.linalg.qr(plain.null.T)[0]
    return np.empty((factor.size, 0))


def solve_dual(
    source: Source, objective: Objective, solve_free: Callable[[Source, Objective], Solution]
) -> tuple[Solution, np.ndarray | None]:
    """The solution and, for plain least squares, a matrix with the singular values of X.

    `source` is resident, and counts its passes.
    """
    columns = ScaledColumns(source, objective)
    centring, penalised, free = columns.centring, columns.penalised, columns.free
    moments, factor = measure_and_factorise(columns, columns.factorise)
    residual = target = columns.projected(columns.target)
    null = _beyond_reach(moments, factor)
    unfitted = target @ null @ null.T
    dual, scaled = unfitted.copy(), np.zeros((len(target), source.n_features))

    def unmet() -> np.ndarray:
        """The residual of the dual equations. Under a ridge its squares are the duality gap."""
        if penalised:
            return residual - dual
        rows = residual * factor.live
        return rows + factor.without_null(rows, np.ones(rows.shape[1]))

    def advance(run: slice, rows: Any) -> np.ndarray:
        scaled[:, run] += step @ rows.T
        return scaled[:, run] @ rows

    previous = np.full(len(target), np.inf)
    for n_iter in range(1, _MOST_STEPS + 1):  # noqa: B007
        step = columns.projected(factor.solve(unmet()))
        step -= step @ null @ null.T
        dual += step
        residual = target - columns.projected(columns.over_runs(advance, np.add))
        excess = np.sum(unmet() ** 2, axis=1)
        gaps = relative_gaps(excess, np.sum(residual**2, axis=1), centring)
        if (factor.well_conditioned and gaps.max() < 1e-10) or (excess >= previous / 4).all():
            break
        previous = excess

    coef, rank = scaled * columns.scale, factor.rank - len(columns.basis)
    if len(free):
        left = columns.y - centring.y_mean - predict(columns.shifted, coef, -coef @ centring.mean)
        rows = columns.centred(free)
        factors = objective.factors_for(source.n_features)[free]
        fitted = solve_free(
            as_source(rows.T, left, columns.weight), replace(objective, factors=factors)
        )
        coef[:, free], rank = fitted.coef, rank + (fitted.rank or 0)
        residual = columns.weighted(left.T - fitted.coef @ rows)
    penalty = columns.ridge * coef * coef
    value = np.sum(residual**2, axis=1) + penalty.sum(axis=1)
    # The dual point takes the free columns as unpenalised, so their penalty is part of the gap.
    excess = np.sum(unmet() ** 2, axis=1) + penalty[:, free].sum(axis=1)
    if penalised:  # so is the rounding of `B a`
        excess += EPS**2 * columns.squares.sum() * np.sum((dual - unfitted) ** 2, axis=1)
    elif factor.rank < factor.size:  # a direction taken as null may belong to small columns
        excess += 1e6 * columns.best_single_gain(columns.projected(residual - unmet()))
    solution = conclude(
        CentredFit(coef, value, np.minimum(excess, value)),
        centring,
        objective,
        solver="dual",
        gap_is_bound=penalised,
        n_iter=n_iter,
        n_passes=source.n_passes,
        rank=None if penalised else rank,
    )
    is_plain = not (penalised or len(free) or objective.standardize)
    return solution, columns.projected(factor.root()) if is_plain else None
