"""Steps of gradient descent over rows in a given order, one row to a step.

A tuned step is the distance travelled over the root of the summed squared gradients (after Ivgi,
Hinder and Carmon, 2023), cut short where it would overshoot its own rows.
"""

import math

import numpy as np

from fastreg.kernels.jit import inline, kernel
from fastreg.kernels.sgd.losses import HINGE, HUBER, INSENSITIVE, PERCEPTRON
from fastreg.kernels.sgd.rows import Buffer, Scratch, add_row, count_outputs, row_loss
from fastreg.kernels.sgd.state import (
    AVERAGED,
    DISTANCE,
    FASTEST_DECAY,
    LARGEST_STEP,
    LEAST_DISTANCE,
    LEAST_PENDING,
    PENDING,
    SCALE,
    SCALES,
    SHARES,
    SQUARES,
    STEP_SUM,
    STEPS,
    THRESHOLD,
    THRESHOLDS,
    Iterate,
    Rule,
    flush,
    write_model,
)


@inline
def _tuned_step(scalars: np.ndarray, squares: float) -> float:
    distance = max(scalars[DISTANCE], scalars[LEAST_DISTANCE])
    return min(distance / math.sqrt(squares), scalars[LARGEST_STEP])


@inline
def begin_step(
    rule: Rule, state: Iterate, eta: float, loss: float, square: float, share: float
) -> float:
    """Charge the penalty, and return the size of the step along the gradient of the loss.

    `eta` is the schedule's, if there is one. `square` is the gradient's squared norm. A tuned
    step on a `share` of a full batch is charged that share of the penalty.
    """
    scalars = state.scalars
    if not rule.tuned:
        scalars[SCALE] *= max(1 - eta * rule.l2, 0.0)
        if scalars[SCALE] < 1e-4:  # a smaller one would cost the average its digits
            flush(rule, state)
        scalars[THRESHOLD] += eta * rule.l1 / scalars[SCALE]
        return eta
    # Leaving this gradient out of the sum lets the processor take the root ahead of time.
    squares = scalars[SQUARES]
    scalars[SQUARES] += square
    if square > squares:
        eta = _tuned_step(scalars, squares + square)
    elif squares > 0:
        eta = _tuned_step(scalars, squares)
    scalars[STEP_SUM] += share * eta
    if rule.l1 > 0:
        scalars[THRESHOLD] += share * eta * rule.l1
    if rule.loss == PERCEPTRON:  # it has no margin, and learns only by stepping past its kink
        return eta
    # Polyak's step, which takes the loss of these rows to zero, is the longest allowed.
    linear = rule.loss == HINGE or rule.loss == HUBER or rule.loss == INSENSITIVE
    limit = loss if linear else 2 * loss
    if eta * square <= limit:
        return eta
    # A cut step weakens the loss against the penalty. Where rows lie close to a kink most are cut,
    # and that bias would fade only as 1 / sqrt(steps), so cuts make the steps shrink faster.
    if rule.loss == HUBER or rule.loss == INSENSITIVE:
        scalars[SQUARES] += square * math.sqrt(scalars[STEPS]) / 10
    return limit / square


@inline
def end_step(rule: Rule, state: Iterate) -> None:
    """Count the step into the average, and flush if that is due."""
    scalars = state.scalars
    scalars[STEPS] = steps = scalars[STEPS] + 1
    scalars[PENDING] = pending = scalars[PENDING] + 1
    share = 1.0 if steps >= rule.average_from else 0.0
    if not rule.tuned:
        scalars[SHARES] += share
        scalars[SCALES] += share * scalars[SCALE]
        scalars[THRESHOLDS] += share * scalars[SCALE] * scalars[THRESHOLD]
        return
    if steps < rule.average_from:
        share = steps * steps * steps  # forgets the start, without knowing when the end will come
    elif steps == rule.average_from:  # the plain average takes over
        scalars[AVERAGED] = scalars[SHARES] = 0.0
    scalars[SHARES] = scalars[SCALES] = scalars[SHARES] + share
    scalars[THRESHOLDS] = scalars[SHARES] * scalars[THRESHOLD]  # sampled, as the weights are
    # As the steps shrink, the model takes longer to wander, and fewer samples of it will do.
    due = 16 * pending * pending >= steps or scalars[STEP_SUM] * scalars[FASTEST_DECAY] > 0.1
    if due and pending >= scalars[LEAST_PENDING]:
        flush(rule, state)


@inline
def move_intercept(state: Iterate, c: int, change: float) -> None:
    state.weights[c, -1] += change * state.rate[-1]
    if len(state.lag):
        state.lag[c, -1] += change * state.rate[-1] * state.scalars[SHARES]


@kernel
def row_steps(
    buffer: Buffer, etas: np.ndarray, rule: Rule, state: Iterate, scratch: Scratch, path: np.ndarray
) -> float:
    """A step for each row of the buffer, of size `etas[s]` unless tuned. Returns the summed loss.

    If `path` is not empty, the model after each step goes there.
    """
    X, slopes, scalars, total = buffer.X, scratch.slopes, state.scalars, 0.0
    k = count_outputs(scratch.n_outputs)
    for s in range(len(buffer.rows)):
        unweighted, count, norm = row_loss(buffer, s, rule, state, scratch, rule.tuned)
        w = buffer.weight[s] if len(buffer.weight) else 1.0
        loss, square = w * unweighted, 0.0
        for c in range(k):
            square += (norm + state.rate[-1]) * (w * slopes[c]) ** 2
        size = w * begin_step(rule, state, 0.0 if rule.tuned else etas[s], loss, square, 1.0)
        for c in range(k):
            if slopes[c] != 0:
                change = -size * slopes[c] * (1 / scalars[SCALE])
                move_intercept(state, c, -size * slopes[c])
                add_row(X, count, change, scratch, state.weights, c)
                if len(state.lag):
                    add_row(X, count, change * scalars[SCALES], scratch, state.lag, c)
        end_step(rule, state)
        total += loss
        if len(path):
            write_model(rule, state, path[s])
    return total
