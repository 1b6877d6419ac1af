"""Minimise a squared error plus the norms of groups, on a Gram matrix or on gathered columns.

A group spans all the targets, so this fits the group lasso and the multi-task lasso alike. Sweeps
over the groups, which are extrapolated as in `column_descent`, find those that are not zero. Once
they have cost as much as Newton's method on those groups would, that takes its turn.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from fastreg.data.block import frozen
from fastreg.kernels.lasso.gram_descent import EXACT, FREE_WORK
from fastreg.kernels.lasso.group_sweeps import Blocks, sweep_groups
from fastreg.kernels.lasso.penalty import EPS, ROUNDING
from fastreg.solvers import choose
from fastreg.solvers.elastic_net.column_descent import extrapolated
from fastreg.solvers.elastic_net.group_bases import blocks_of
from fastreg.solvers.elastic_net.group_newton import minimise_on_support
from fastreg.solvers.penalties.group import GroupNorms

_SWEEPS = 5  # between two extrapolations
_ROUND_WORK = 5e5  # multiplications that take as long as a round's Python
_UNCOMPILED_ROUNDS = 12
_STALLS = 3  # rounds whose gap was mere rounding


class Gap(NamedTuple):
    excess: float  # a bound on objective - optimum
    value: float  # the objective
    noise: float  # the gap that rounding alone can explain

    def within(self, tol: float) -> bool:
        return self.excess <= tol * (self.value - self.excess)


def duality_gap(
    penalty: GroupNorms, coef: np.ndarray, slope: np.ndarray, loss: float, sizes: np.ndarray
) -> Gap:
    """As `kernels.lasso.penalty.duality_gap`: the dual point is a multiple of the residual."""
    terms = np.sqrt(2 * loss) + np.linalg.norm(np.abs(coef) @ sizes)
    value, noise = loss + penalty.value(coef), ROUNDING * terms * sizes
    excess = value
    if (np.abs(slope) <= noise)[:, penalty.free].all():
        share = penalty.feasible_share(slope, coef, noise)
        excess = min(value, loss * (1 - share) ** 2 + penalty.conjugate(share * slope, coef, noise))
    return Gap(excess + EPS * terms**2, value, ROUNDING * terms**2)


class BlockDescent(ABC):
    """`coef` has a row for each target. The `state` of a coef is what a sweep keeps up to date."""

    penalty: GroupNorms  # at alpha = 1
    norms: np.ndarray  # of the centred columns; 0 holds a coefficient at zero
    sizes: np.ndarray  # of the columns as they are summed, which rounding follows
    column_work: float  # the multiplications in a step on one coefficient
    gram_work = 0.0  # and in an entry of the Gram matrix
    last_state: np.ndarray  # where `minimise` ended

    @abstractmethod
    def state(self, coef: np.ndarray) -> tuple[np.ndarray, float]:
        """The state, computed anew, and the loss."""

    @abstractmethod
    def slope(self, state: np.ndarray) -> np.ndarray:
        """Minus the loss's gradient."""

    @abstractmethod
    def gram(self, index: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def sweeper(self, alpha: float, coef: np.ndarray, state: np.ndarray) -> Callable[[bool], float]:
        """A function that sweeps, in place: everywhere, or over the groups that are not zero."""

    def sweeps(
        self, alpha: float, coef: np.ndarray, state: np.ndarray, enough: float
    ) -> list[np.ndarray]:
        """The iterates of a few sweeps in place, which end once one gains less than `enough`.

        A relative gap is about the root of a relative gain.
        """
        sweep, iterates = self.sweeper(alpha, coef, state), [coef.copy()]
        for done in range(_SWEEPS):
            gain = sweep(not done)  # most zeros stay zeros
            iterates.append(coef.copy())
            if gain < enough:
                break
        return iterates

    def minimise(
        self, alpha: float, start: np.ndarray, tol: float, max_iter: int, polish: bool = False
    ) -> tuple[np.ndarray, Gap, int]:
        """The coefficients, their gap and the rounds. `polish` goes on while that is cheap."""
        penalty, coef = self.penalty.scaled(alpha), np.multiply(start, self.norms > 0, order="C")
        is_small = polish and coef.size <= choose.FEW_FEATURES
        (state, loss), work, stalls, rounds = self.state(coef), 0.0, 0, 0
        while True:
            rounds += 1
            if is_small and rounds <= _UNCOMPILED_ROUNDS:
                iterates = [coef := self._proximal_step(penalty, coef, self.slope(state))]
            else:
                iterates = self.sweeps(alpha, coef, state, tol**2 * loss * (rounds == 1))
            state, loss = self.state(coef)
            used = np.flatnonzero(penalty.support(coef)[0] & (self.norms > 0))
            work += _SWEEPS * len(coef) * len(used) * self.column_work + _ROUND_WORK
            price = len(used) ** 2 * (len(used) + len(coef) + self.gram_work / 16)
            polishes = polish and price <= FREE_WORK and rounds < 2 * _UNCOMPILED_ROUNDS
            is_due = polishes or work >= price + FREE_WORK or 2 * rounds > max_iter
            if is_due and len(used) and choose.gram_fits(len(used)):
                task = self.gram(used), self.slope(state)[:, used], coef[:, used], penalty.of(used)
                enough = (EPS if polishes else tol**1.5) * (loss + penalty.value(coef))
                coef[:, used] = minimise_on_support(*task, enough)
                (state, loss), work, iterates = self.state(coef), 0.0, []
            gap = duality_gap(penalty, coef, self.slope(state), loss, self.sizes)
            stalls += not gap.excess > gap.noise
            is_met = gap.within(min(tol, EXACT) if polishes else tol)
            if is_met or stalls >= _STALLS or rounds >= max_iter:
                self.last_state = state
                return coef, gap, rounds
            if len(iterates) > _SWEEPS:
                mixed = self._extrapolated(np.array(iterates)) * penalty.support(coef)
                if (trial := self.state(mixed))[1] + penalty.value(mixed) < gap.value:
                    coef, (state, loss) = mixed, trial

    def _extrapolated(self, iterates: np.ndarray) -> np.ndarray:
        flat, squares = (
            iterates.reshape(len(iterates), -1),
            np.tile(self.norms**2, iterates.shape[1]),
        )
        return extrapolated(flat, squares, np.zeros(len(squares), bool)).reshape(iterates.shape[1:])

    def _proximal_step(
        self, penalty: GroupNorms, coef: np.ndarray, slope: np.ndarray
    ) -> np.ndarray:
        """A short, uncompiled step that lets groups enter, for Newton's method to finish."""
        entering = penalty.violation(coef, slope) * np.sign(slope) * (self.norms > 0)
        shaped = np.where(penalty.sparse, penalty.shape, np.inf)
        direction = entering / shaped / shaped
        curved = np.vdot(direction @ self.gram(np.arange(len(shaped))), direction)
        curved += np.vdot(penalty.times(direction), direction)
        fall = np.vdot(slope, direction) - penalty.radius @ penalty.norms(direction)
        return coef + direction * (fall / curved if fall > 0 and curved > 0 else 0.0)


class GramBlocks(BlockDescent):
    """The loss is `(w @ gram @ w / 2 - linear @ w)`, summed over the targets, plus `constant`."""

    linear: np.ndarray
    constant: float

    def __init__(self, gram: np.ndarray, penalty: GroupNorms, live: np.ndarray | bool = True):
        self._gram, self.penalty, self.column_work = frozen(gram, np.float64), penalty, len(gram)
        self.norms = self.sizes = np.where(live, np.sqrt(gram.diagonal().clip(0)), 0.0)

    @cached_property
    def _blocks(self) -> Blocks:
        def diagonal_above(index: np.ndarray) -> np.ndarray:
            return np.abs(self.gram(index)) @ (1 / self.norms[index]) * self.norms[index]

        def grams_of(index: np.ndarray) -> np.ndarray:
            return self._gram[index[:, None], index[..., None]]

        return blocks_of(self.penalty, self.norms, 0 * self.norms, grams_of, diagonal_above)

    def state(self, coef: np.ndarray) -> tuple[np.ndarray, float]:
        slope = np.subtract(self.linear, coef @ self._gram, order="C")
        return slope, max(self.constant - float(np.vdot(coef, self.linear + slope)) / 2, 0.0)

    def slope(self, state: np.ndarray) -> np.ndarray:
        return state * (self.norms > 0)

    def gram(self, index: np.ndarray) -> np.ndarray:
        return self._gram[np.ix_(index, index)]

    def sweeper(self, alpha: float, coef: np.ndarray, state: np.ndarray) -> Callable[[bool], float]:
        changing = coef, state, np.zeros(len(coef)), np.empty((5, *coef.shape))
        return partial(sweep_groups, self._gram, True, self._blocks, alpha, 0.0, *changing)
