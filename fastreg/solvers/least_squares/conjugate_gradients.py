"""Least squares and ridge without a Gram matrix: minimise `|y - X coef|^2 + ridge @ coef**2`.

By conjugate gradients. Each step is one pass, which multiplies by the centred `X'X` without forming
it. The targets advance side by side. Under a ridge the diagonal is the preconditioner. Without one,
iterates that start from zero stay in the row space and so reach the minimum norm, which a
preconditioner would spoil, unless the whole null space is found first. A faint ridge counts as
none in this. Where one category has most of the columns, eliminating it gives a preconditioner
that is nearly exact, and keeps the minimum norm.

Small steps prove nothing, as a weak direction may yet show. So the gap comes from the gradient g,
recomputed from the rows: `sum(g**2 / ridge)` is a duality gap. An unpenalised column is given the
least curvature that the method can resolve, which makes the sum an estimate. Where the rounding of
g keeps the sum high, the gap is what a further run gains, down to a gradient at rounding level.

A Cholesky factor that is too inaccurate to solve with can be the preconditioner instead. Then a few
steps suffice, and the gap is a multiple of the Newton decrement.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.data.columns import ByColumns
from fastreg.data.source import Source, count_rows
from fastreg.data.views.basic import InMemory
from fastreg.solvers import choose
from fastreg.solvers.least_squares.certificate import (
    ROUNDING_TOL,
    CentredFit,
    conclude,
    relative_gaps,
)
from fastreg.solvers.least_squares.elimination import Elimination, exclusive_columns
from fastreg.solvers.least_squares.normal_equations import untangled
from fastreg.solvers.least_squares.row_space import RowSpace, find_row_space
from fastreg.solvers.linalg.conjugate_gradients import ConjugateGradients, ratio
from fastreg.solvers.linalg.factor import Factor
from fastreg.solvers.linalg.twofold import EPS
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution, Status
from fastreg.solvers.statistics.column_stats import centred_view
from fastreg.solvers.statistics.tangle import Tangle

_RESOLUTION = 1e-14  # the least curvature, as a share of a column's sum of squares
_FAINT = 1e-6  # a ridge, likewise, that is too slow to undo steps out of the row space
_FAINT_IF_TALL = 1e-7  # where those steps lose more by doing without the diagonal
_VISIBLE = 1e-2  # of the largest coefficient, as a bound on the others' errors
_POLISHED = 1e-22  # the gap at which the coefficients have all their digits
_MOST_POLISHING = 1000  # steps
_MOST_ELIMINATED_STEPS = 20
_UNEVEN = 30  # a ratio of sums of squares that slows plain steps


def _light_passes(source: Source) -> Source | ByColumns:
    """What the steps read: columns where rows would have to be gathered, or else the rows."""
    if not (source.resident and source.is_sparse and source.coding is None):
        return source
    if (columns := ByColumns(source)).has_strips:
        return columns
    # Cutting a small matrix into blocks anew would take as long as the products.
    return InMemory(source, [source.read(slice(None))]) if choose.is_light(source) else source


class _Run(NamedTuple):
    step: np.ndarray  # (k, p)
    n_iter: int
    excess: np.ndarray  # (k,), where the run began: what it gained, and what may be left


class _System:
    """The centred normal equations, as passes over the rows."""

    def __init__(self, source: Source, objective: Objective, factor: Factor | None) -> None:
        self.factor = factor
        self.source, self.centring = centred_view(source, objective.fit_intercept)
        self._passes = _light_passes(self.source)
        variance, squares = self.centring.variance, self.centring.squares
        live = self.centring.live.astype(float)
        self.ridge = ridge = objective.strengths(variance, self.centring.weight).l2
        self._jacobi = ratio(live, squares + ridge)
        self._diagonal = self._jacobi if ridge.any() else live / objective.scale(variance) ** 2
        faint = _FAINT if (source.n_rows or np.inf) < live.sum() else _FAINT_IF_TALL
        self.is_faint = ridge.all() and 2 * np.sum(ridge < faint * squares) > live.sum()
        if self.is_faint:
            self._diagonal = live * (ridge.min() / ridge)
        penalised = ridge > EPS**2 * squares
        self._flattest = ratio(live, np.where(penalised, ridge, _RESOLUTION * squares))
        self.has_duality_gap = factor is None and bool(penalised[self.centring.live].all())
        # Beyond this the gradient is rounding error, and steps would wander along the null space.
        self._noise = (1e3 * EPS) ** 2 * (1 + ratio(self.centring.mean**2, variance).max())
        reads = (source.n_rows or np.inf) * source.row_size + 10 * source.n_features
        self._free_steps = min(choose.FREE_CG_READS / reads, _MOST_POLISHING)
        self.least_norm: RowSpace | None = None  # a preconditioner that keeps it

    def eliminate(self, run: range, objective: Objective) -> None:
        found = Elimination(self.source, run, self.centring, self.ridge, objective.fit_intercept)
        scale = objective.scale(self.centring.variance)
        self.least_norm = found.row_space(np.sqrt(self.ridge) if self.ridge.all() else scale)

    def seek_row_space(self, most_steps: int) -> None:
        """Without a ridge, take the diagonal too if the least norm can be kept."""
        live, n_rows = self.centring.live, self.source.n_rows or 0
        spread = (self._diagonal * self.centring.squares)[live]
        if not 0 < len(spread) < n_rows or spread.max() < _UNEVEN * spread.min():
            return
        products, norm = partial(self._loss_at, with_y=False), ratio(live, self._diagonal)
        most_null = choose.most_null_directions(self.source, spread.max() / spread.min())
        found = find_row_space(products, self._jacobi, norm, most_steps, most_null)
        if found and len(found.null):
            self.least_norm = found
        elif found:
            self._diagonal = self._jacobi

    def at(self, coef: np.ndarray, with_y: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Half the gradient, and the value. Without y, the first is `coef @ (X'X + ridge)`."""
        (gradient, squares), shrinkage = self._loss_at(coef, with_y), self.ridge * coef
        return gradient + shrinkage, squares + np.vecdot(coef, shrinkage)

    def _loss_at(self, coef: np.ndarray, with_y: bool) -> tuple[np.ndarray, np.ndarray]:
        mean, p = self.centring.mean, len(self.ridge)
        offset = (self.centring.y_mean if with_y else 0.0) - coef @ mean
        coef = frozen(coef)

        def of_block(block: Block) -> np.ndarray:
            y = block.y if with_y else frozen(block.y[:, :0])
            return block.storage.residual_gradient(y, block.weight, coef, offset)

        if isinstance(X := self._passes, ByColumns):
            residuals = X.margins(coef) + offset[:, None] - (X.y.T if with_y else 0.0)
            weighted = residuals * X.targets.full_weight()
            parts = (
                X.slopes(weighted, np.zeros(p)),
                weighted.sum(axis=1),
                np.vecdot(weighted, residuals),
            )
            sums = np.column_stack(parts)
        else:
            sums = X.reduce(of_block, np.ndarray.__iadd__)
        return sums[:, :p] - sums[:, p, None] * mean, sums[:, p + 1]

    def _precondition(self, gradient: np.ndarray) -> np.ndarray:
        if self.least_norm:
            return self.least_norm.solve(gradient)
        return (
            self.factor.preconditioner.solve(gradient) if self.factor else self._diagonal * gradient
        )

    def excess(self, gradient: np.ndarray) -> np.ndarray:
        if self.factor:  # rounding may have made its weakest curvature this much too large
            return 100 * np.vecdot(gradient, self.factor.preconditioner.solve(gradient))
        with np.errstate(over="ignore"):
            return np.vecdot(gradient, self._flattest * gradient)

    def goal(self, coef: np.ndarray, value: np.ndarray, tol: float) -> float:
        """A gap that is small beside the penalty too, which alone can undo the diagonal's split."""
        if self.factor or self.least_norm or self._diagonal is not self._jacobi:
            return tol
        share = ratio(np.vecdot(coef, self.ridge * coef), value)
        return tol * float(np.clip(1e4 * share[share > 0].min(initial=1.0), 1e-8, 1.0))

    def may_hide_split(self, coef: np.ndarray, excess: np.ndarray) -> bool:
        """Whether the diagonal may still have split sparse columns in a way that shows."""
        took_diagonal = self._diagonal is self._jacobi and self.ridge.any() and not self.factor
        is_coarse = excess > _VISIBLE**2 * (self.ridge * coef**2).max(axis=1)
        return bool(took_diagonal and self.source.is_sparse and is_coarse.any())

    def run(self, gradient: np.ndarray, value: np.ndarray, tol: float, max_iter: int) -> _Run:
        """The run from a point with this gradient and value. `gradient` is changed."""
        cg = ConjugateGradients(
            self._precondition,
            lambda a, b: np.vecdot(a, b)[:, None],
            gradient,
            np.zeros(gradient.shape),
        )
        active, gained, n_iter = cg.norm[:, 0] > 0, cg.gain[:, 0], 0
        while active.any() and n_iter < max_iter:
            cg.advance(lambda direction: self.at(direction, with_y=False)[0], active[:, None])
            gained, n_iter = cg.gain[:, 0], n_iter + 1
            goal = min(tol, _POLISHED) if n_iter < self._free_steps else tol
            active &= relative_gaps(self.excess(gradient), value - gained, self.centring) > goal
            active &= np.vecdot(gradient, self._jacobi * gradient) > self._noise * value
            if self.least_norm:  # the rest of the gradient may lie along what it took for null
                active &= cg.norm[:, 0] > self._noise * value
            active &= gained < (1 + 1e-9) * value  # or else rounding has taken over
        resolved = np.vecdot(gradient, self._jacobi * gradient) / _RESOLUTION
        return _Run(-cg.solution, n_iter, gained + np.minimum(self.excess(gradient), resolved))


def _runs(system: _System, objective: Objective, max_iter: int) -> Iterator[int]:
    """The most steps of each run in turn, once it has its preconditioner.

    Levels that are well connected need none, so plain steps go first, for as long as eliminating
    a category would take.
    """
    source, most, penalised = system.source, max_iter, bool(system.ridge.any())
    if not system.factor and (run := exclusive_columns(source, penalised, source.resident)):
        if source.resident:
            trial = min(choose.cg_steps_before_elimination(source, run, penalised), max_iter // 2)
            if trial >= choose.LEAST_CG_TRIAL:
                yield trial
            run = exclusive_columns(source, penalised)
        if run:
            system.eliminate(run, objective)
        most = _MOST_ELIMINATED_STEPS if system.least_norm else max_iter
    elif (system.is_faint or not penalised) and not system.factor and source.is_sparse:
        system.seek_row_space(min(choose.MOST_RANK_STEPS, max_iter // 4))
        most = choose.MOST_RANK_STEPS if system.least_norm else max_iter
    yield from (most, most)
    system.least_norm = None  # it has taken a faint direction for a null one
    yield from (max_iter, max_iter)


def solve_conjugate(
    source: Source, objective: Objective, tol: float, max_iter: int, factor: Factor | None = None
) -> Solution:
    """The Solution. `source` counts its passes."""
    system = _System(choose.serial_if_light(source), objective, factor)
    coef, n_iter = np.zeros((source.n_targets, source.n_features)), 0
    gradient, value = system.at(coef)
    # A run's own gradient drifts from the true one. If the true one proves nothing, go on from it.
    goal = tol
    for steps in _runs(system, objective, max_iter):
        run = system.run(gradient, value, goal, min(steps, max_iter - n_iter))
        coef, n_iter = coef + run.step, n_iter + run.n_iter
        gradient, value = system.at(coef)
        bound = np.minimum(system.excess(gradient), value)
        excess = np.minimum(bound, run.excess)
        gap = relative_gaps(excess, value, system.centring).max()
        goal = system.goal(coef, value, tol)
        if n_iter >= max_iter or gap <= goal:
            break
    if system.may_hide_split(coef, excess):
        tangle = Tangle(system.source, count_rows(system.source), objective.fit_intercept)
        before, coef = coef, untangled(coef, tangle, system.ridge)
        value = value + (coef**2 - before**2) @ system.ridge
    shortfall = Status.STALLED if gap > max(tol, ROUNDING_TOL) else Status.LIMITED_BY_ROUNDING
    return conclude(
        CentredFit(coef, value, excess),
        system.centring,
        objective,
        tol=tol,
        shortfall=Status.OUT_OF_ITERATIONS if n_iter >= max_iter else shortfall,
        solver="cg",
        gap_is_bound=system.has_duality_gap and bool((excess == bound).all()),
        n_iter=n_iter,
        n_passes=source.n_passes,
    )
