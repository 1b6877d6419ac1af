"""A path of the group lasso or the multi-task lasso: on the Gram matrix, or by working sets.

As in `working_set`, each round solves the problem on some groups, and then reads X once for the gap
of the whole problem and for the groups that come nearest to entering.
"""

from collections.abc import Iterator

import numpy as np

from fastreg.kernels.lasso.penalty import ROUNDING
from fastreg.solvers import choose
from fastreg.solvers.elastic_net.block_descent import Gap, GramBlocks, duality_gap
from fastreg.solvers.elastic_net.column_blocks import ColumnBlocks
from fastreg.solvers.elastic_net.quadratic import independent
from fastreg.solvers.elastic_net.tall import Tall
from fastreg.solvers.elastic_net.wide import Wide
from fastreg.solvers.penalties.group import GroupNorms

Fit = tuple[np.ndarray, Gap, int]  # the coefficients, their gap and the rounds

_LIKELY = 0.9  # a group is a candidate once its slope is this share of what its kink withstands
_FORCING = 0.1  # a set that will change again is solved to this share of the last gap
_NEARLY = 0.02  # a gap below which the next set is likely to be the last
_NEGLIGIBLE = 1e-7  # a share of a penalty
_MOST_IDLE = 4  # columns that are held for each one that is wanted
_STALLS = 3  # rounds that had every group they needed, and still did not lower the gap


def _on_gram(
    problem: Tall,
    penalty: GroupNorms,
    alphas: np.ndarray,
    coef: np.ndarray,
    tol: float,
    most: int,
    polish: bool,
) -> Iterator[Fit]:
    gram, xy, yy = (part[0] for part in problem.products)
    descent = GramBlocks(gram[: xy.shape[1], : xy.shape[1]], penalty, problem.centring.live)
    descent.linear, descent.constant = xy * (problem.centring.y_squares > 0)[:, None], yy.sum() / 2
    for alpha in alphas.tolist():
        coef, gap, rounds = descent.minimise(alpha, coef, tol, most, polish)
        yield coef, gap, rounds


class _WorkingSets:
    def __init__(self, problem: Wide, penalty: GroupNorms, start: np.ndarray, polish: bool) -> None:
        self._problem, self._penalty, self._live = problem, penalty, problem.centring.live
        self._held, self._coef = ColumnBlocks(problem, penalty), start * self._live
        self._polish = polish and problem.X.n_rows * problem.X.source.row_size <= choose.SMALL_LASSO
        # The residuals with which X was last read, and how hard they pressed on each group.
        self._residuals = np.multiply(problem.y, problem.root, order="C")
        self._pressure = penalty.pressure(problem.slopes_at_zero)
        self._reach = penalty.pressure(problem.norms[None])  # per unit of residual, at most

    def _grow(self, alpha: float) -> bool:
        """Whether the set lacked a group that would gain. The likeliest ones have now joined it."""
        X, groups, pressure = self._problem.X, self._penalty.groups, self._pressure
        wanted = self._penalty.support(self._coef)[0] & self._live
        most = choose.most_new_columns(X.source, X.n_rows, int(wanted.sum()))
        if len(self._held.index) > _MOST_IDLE * (wanted.sum() + most):
            self._held = ColumnBlocks(self._problem, self._penalty)
        missing = self._missing()
        lacking = np.bincount(groups, missing & ~wanted, len(pressure))
        near = np.flatnonzero((pressure > _LIKELY * alpha) & (lacking > 0))
        near = near[np.argsort(-pressure[near], kind="stable")]
        lacked = bool(len(near) and pressure[near[0]] > alpha)
        if lacked or (X.source.resident and not X.is_sparse):  # or gathering takes a pass
            wanted |= np.isin(groups, near[: lacking[near].cumsum().searchsorted(most) + 1])
        if (wanted & missing).any():
            self._held.admit(np.flatnonzero(wanted & missing))
        return lacked

    def _missing(self) -> np.ndarray:
        missing = self._live.copy()
        missing[self._held.index] = False
        return missing

    def _read(self, alpha: float, residuals: np.ndarray) -> Gap:
        """The gap of the whole problem. It takes a pass, unless every coefficient is zero."""
        problem, loss = self._problem, float(np.vdot(residuals, residuals)) / 2
        slope = problem.slopes(residuals) if self._coef.any() else problem.slopes_at_zero
        self._residuals, self._pressure = residuals, self._penalty.pressure(slope)
        return duality_gap(self._penalty.scaled(alpha), self._coef, slope, loss, problem.sizes)

    def _rough_round(self, alpha: float, tol: float) -> Gap:
        """The gap after a few sweeps over a set that will change again."""
        held, residuals = self._held, self._residuals.copy()
        coef = np.ascontiguousarray(self._coef[:, held.index])
        held.sweeps(alpha, coef, residuals, tol**2 * np.vdot(residuals, residuals) / 2)
        self._coef[:, held.index] = coef
        return self._read(alpha, held.centred(residuals))

    def _round(self, alpha: float, tol: float, max_iter: int) -> Gap:
        """The gap after solving the problem on the set."""
        held, index = self._held, self._held.index
        if not len(index):
            return self._read(alpha, self._problem.y * self._problem.root)
        task = self._coef[:, index], 0.9 * tol, max_iter, self._polish
        self._coef[:, index], gap, _ = held.minimise(alpha, *task)
        # If the residuals have moved too little to let another group in, X need not be read.
        highest = self._pressure + self._reach * np.linalg.norm(held.last_state - self._residuals)
        is_safe = (highest[self._penalty.groups[self._missing()]] <= alpha).all()
        return gap if is_safe else self._read(alpha, held.last_state)

    def fit(self, alpha: float, tol: float, max_iter: int) -> Fit:
        gap, stalls, rounds = Gap(np.inf, 1.0, 0.0), 0, 0
        is_far = not (self._polish or self._coef.any() or len(self._held.index))
        while rounds < max_iter and stalls < _STALLS:
            is_met = gap.within(tol) or gap.excess <= gap.noise
            if is_met and not self._polish:
                break
            if not (lacked := self._grow(alpha)) and is_met:
                break
            before, rounds = gap.excess, rounds + 1
            if is_far := is_far and lacked and before > _NEARLY * gap.value:
                gap = self._rough_round(alpha, _FORCING * min(1.0, before / gap.value))
            else:
                gap = self._round(alpha, tol, max_iter)
            stalls += not (lacked or gap.excess < 0.9 * before)
        return self._coef.copy(), gap, rounds


def _hidden_share(problem: Wide | Tall, penalty: GroupNorms, alpha: float, gap: Gap) -> float:
    """The share of the objective that slopes which passed for rounding may still gain.

    That takes nearly dependent columns, whose l1 penalty is not far above that rounding.
    """
    rounding = np.sqrt(ROUNDING * gap.noise) * problem.sizes
    is_unguarded = rounding > _NEGLIGIBLE * alpha * penalty.l1
    if not (alpha and (is_unguarded & penalty.sparse).any()):
        return 0.0
    unguarded = np.flatnonzero(is_unguarded)
    if problem.resolves(len(unguarded)) and independent(problem.gram(unguarded)):
        return 0.0
    return min(1.0, 2 * penalty.pressure(rounding[None]).max() / alpha)


def follow_groups(
    problem: Wide | Tall,
    penalty: GroupNorms,
    alphas: np.ndarray,
    start: np.ndarray,
    tol: float,
    max_iter: int,
    polish: bool,
) -> tuple[np.ndarray, ...]:
    """The coefficients, objectives and gaps, whether the gaps are mere rounding, and the rounds.

    The first is (targets, alphas, features), and the others are (1, alphas).
    """
    if not max_iter:
        raise ValueError(
            "`max_iter` must be at least 1 for groups, or for several targets at once."
        )
    if isinstance(problem, Tall):
        fits = _on_gram(problem, penalty, alphas, start, tol, max_iter, polish)
    else:
        sets = _WorkingSets(problem, penalty, start, polish)
        fits = (sets.fit(alpha, tol, max_iter) for alpha in alphas.tolist())
    coefs, gaps, rounds = zip(*fits, strict=True)
    excess, values, noise = np.transpose(gaps)[:, None]
    hidden = [_hidden_share(problem, penalty, *fit) for fit in zip(alphas, gaps, strict=True)]
    is_stationary, excess = excess <= noise, np.maximum(excess, values * hidden)
    is_stationary |= values * hidden == excess
    return np.stack(coefs, axis=1), values, excess, is_stationary, np.array([rounds])
