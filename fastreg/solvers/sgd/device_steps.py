"""Mini-batch steps on a device. The state goes there for an epoch, and comes back once.

The steps are those of `kernels.sgd`, with a `flush` after each. No branch depends on the data.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.data.device import beside, fetched
from fastreg.data.storage import storage_of
from fastreg.kernels.sgd import losses
from fastreg.kernels.sgd import state as at
from fastreg.kernels.sgd.state import Iterate, Rule
from fastreg.solvers.sgd.array_losses import loss_and_slopes

_LINEAR = losses.HINGE, losses.HUBER, losses.INSENSITIVE
_MOVING = [at.THRESHOLD, at.AVERAGE_THRESHOLD, at.SQUARES, at.DISTANCE]  # scalars, with the data


def _soft_threshold(values: Any, threshold: Any) -> Any:
    return values - values.clip(-threshold, threshold)


def _gradient(rule: Rule, model: Any, centred: Any, y: Any, weight: Any) -> tuple[Any, Any]:
    """The gradient of the summed loss in rows of [coef intercept], and that loss."""
    loss, slopes = loss_and_slopes(rule, y, weight, model[:, :-1] @ centred.T + model[:, -1:])
    return np.column_stack([storage_of(centred).transpose_matvec(slopes), slopes.sum(axis=1)]), loss


def _columns(state: Iterate, p: int) -> np.ndarray:
    """The columns of the table that are no padding."""
    return np.append(np.arange(p), len(state.rate) - 1)


@np.errstate(all="ignore")
def block_gradient(rule: Rule, state: Iterate, block: Block) -> tuple[Any, Any, Any]:
    """The padded gradient at a flushed state, the summed loss, and the rows that have weight."""
    p, model = block.X.shape[1], state.weights.copy()
    model[:, :p] = _soft_threshold(model[:, :p], state.scalars[at.THRESHOLD] * state.rate[:p])
    centred = block.storage.shifted(state.centre[:p])
    found, loss = _gradient(
        rule, model[:, _columns(state, p)], centred, block.y[:, 0], block.weight
    )
    padding = np.zeros((len(model), model.shape[1] - p - 1), like=found)
    return np.hstack([found[:, :p], padding, found[:, p:]]), loss, block.n_weighted


def loss_of_zero(rule: Rule, n_outputs: int, block: Block) -> Any:
    """The mean loss of the model that predicts zero."""
    margins = np.zeros((n_outputs, block.n_rows), like=block.y)
    loss = loss_and_slopes(rule, block.y[:, 0], block.weight, margins)[0]
    return loss / np.maximum(block.n_weighted, 1)


def first_baseline(rule: Rule, state: Iterate, block: Block) -> float:
    """The mean loss at the start, or that of predicting zero, whichever is worse."""
    _, loss, n_rows = block_gradient(rule, state, block)
    zero = loss_of_zero(rule, len(state.weights), block)
    return float(np.maximum(zero, loss / np.maximum(n_rows, 1)))


class Epoch(NamedTuple):
    loss: float  # weighted and summed
    n_rows: int
    baseline: float  # the largest `loss_of_zero`, unless the steps are tuned


class _Walk:
    """A flushed state on the device. Its matrices are rows of [coef intercept]."""

    def __init__(self, rule: Rule, state: Iterate, block: Block) -> None:
        self.rule, self.state, self.scalars = rule, state, state.scalars.copy()
        self.columns = columns = _columns(state, p := block.X.shape[1])
        rate, matrices = state.rate[columns], (state.weights, state.average, state.start)
        penalised = np.append(np.ones(p), 0.0)
        metric = np.divide(1.0, rate, out=np.zeros(p + 1), where=rate > 0)
        constants = rate, rate * penalised, metric, state.centre[:p]
        self.rate, self.penalised_rate, self.metric, self.centre = beside(
            block.X, np.array([np.resize(row, p + 1) for row in constants])
        )
        self.weights, self.average, self.start = (beside(block.X, m[:, columns]) for m in matrices)
        moving = beside(block.X, state.scalars[_MOVING])
        self.threshold, self.average_threshold, self.squares, self.distance = moving

    def _cut(self, model: Any, threshold: Any) -> Any:
        return _soft_threshold(model, threshold * self.penalised_rate) if self.rule.l1 else model

    def _tuned_step(self, gradient: Any, loss: Any, share: float) -> None:
        """Take a `share` of a step. `gradient` and `loss` are means over a full batch."""
        rule, scalars, direction = self.rule, self.scalars, self.rate * gradient
        square = (direction * gradient).sum()
        before, self.squares = self.squares, self.squares + square
        squares = np.where(square > before, self.squares, before)
        eta = np.maximum(self.distance, scalars[at.LEAST_DISTANCE]) / np.sqrt(squares)
        size = eta = np.where(squares > 0, np.minimum(eta, scalars[at.LARGEST_STEP]), 0.0)
        if rule.loss != losses.PERCEPTRON:
            limit = loss if rule.loss in _LINEAR else 2 * loss
            size = np.where(is_cut := eta * square > limit, limit / square, eta)
            if rule.loss in (losses.HUBER, losses.INSENSITIVE):
                haste = math.sqrt(scalars[at.STEPS]) / 10
                self.squares = self.squares + np.where(is_cut, haste * square, 0.0)
        self.weights = self.weights - size * direction
        if rule.l1:
            self.threshold = self.threshold + eta * (share * rule.l1)
        if rule.l2:
            decay = eta * (share * rule.l2) * self.penalised_rate
            shrinking = self._cut(self.weights, self.threshold) * (decay / (1 + decay))
            self.weights = self.weights - shrinking

    def _scheduled_step(self, gradient: Any, eta: float) -> None:
        decay = min(eta * self.rule.l2, 1.0)
        shrunk = self.weights * (1 - decay * self.penalised_rate) if decay else self.weights
        self.weights = shrunk - eta * self.rate * gradient
        if self.rule.l1:
            self.threshold = (1 - decay) * self.threshold + eta * self.rule.l1

    def _count_step(self) -> None:
        rule, scalars = self.rule, self.scalars
        scalars[at.STEPS] = steps = scalars[at.STEPS] + 1
        share = 1.0 if steps >= rule.average_from else steps**3 * rule.tuned
        if steps == rule.average_from:
            scalars[at.AVERAGED] = 0.0
        if share:
            scalars[at.AVERAGED] += share
            take = share / scalars[at.AVERAGED]
            self.average = self.average + take * (self.weights - self.average)
            if rule.l1:
                behind = self.threshold - self.average_threshold
                self.average_threshold = self.average_threshold + take * behind
        if rule.tuned:
            moved = self._cut(self.average, self.average_threshold) - self.start
            self.distance = np.sqrt((moved * moved * self.metric).sum())

    def steps(self, block: Block, size: int, etas: np.ndarray) -> Any:
        """The summed loss of the rows, through which it steps."""
        centred, total = block.storage.shifted(self.centre[:-1]), 0.0
        for s, first in enumerate(range(0, block.n_rows, size)):
            rows, model = slice(first, first + size), self._cut(self.weights, self.threshold)
            y = block.y[rows, 0]
            gradient, loss = _gradient(self.rule, model, centred[rows], y, block.weight[rows])
            if self.rule.tuned:
                self._tuned_step(gradient / size, loss / size, len(y) / size)
            else:
                self._scheduled_step(gradient / len(y), etas[s])
            self._count_step()
            total = total + loss
        return total

    def bring_back(self, epoch: Epoch) -> Epoch:
        moving = self.threshold, self.average_threshold, self.squares, self.distance
        weights, average, moving, epoch = fetched((self.weights, self.average, moving, epoch))
        state = self.state
        state.weights[:, self.columns], state.average[:, self.columns] = weights, average
        state.scalars[:], state.scalars[_MOVING] = self.scalars, moving
        return epoch


@np.errstate(all="ignore")
def run_epoch(rule: Rule, state: Iterate, blocks: Iterable[Block], size: int, etas: Any) -> Epoch:
    """The sums of an epoch that steps `state`. `etas(first, count)` is the schedule, if any."""
    walk, loss, n_rows, baseline = None, 0.0, 0, 0.0
    for block in filter(lambda block: block.n_rows, blocks):
        walk, schedule = walk or _Walk(rule, state, block), np.empty(0)
        if not rule.tuned:
            schedule = etas(int(walk.scalars[at.STEPS]) + 1, -(-block.n_rows // size))
            baseline = np.maximum(baseline, loss_of_zero(rule, len(state.weights), block))
        loss, n_rows = loss + walk.steps(block, size, schedule), n_rows + block.n_rows
    epoch = Epoch(loss, n_rows, baseline)
    return walk.bring_back(epoch) if walk else epoch
