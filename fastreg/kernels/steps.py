"""Steps of gradient descent over rows in a given order, one row to a step.

Each row is first copied, centred, to a short list of (column, value). From there on one loop serves
both storages: the columns of a dense row are 0, 1, 2, ..., and its loops vectorise.

A tuned step is the distance travelled over the root of the summed squared gradients (after Ivgi,
Hinder and Carmon, 2023), cut short where it would overshoot its own rows.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types, uint64
from numba.extending import overload

from fastreg.kernels.rows import INLINED, Rows
from fastreg.kernels.simd import LINE, prefetch
from fastreg.kernels.step_losses import HINGE, HUBER, loss_and_slopes
from fastreg.kernels.step_state import (
    DISTANCE,
    FASTEST_DECAY,
    LARGEST_STEP,
    LEAST_DISTANCE,
    LEAST_PENDING,
    OWED,
    PENDING,
    SCALE,
    SCALES,
    SHARES,
    SQUARES,
    STEPS,
    THRESHOLD,
    THRESHOLDS,
    Rule,
    State,
    publish,
    settle,
    soft,
)
from fastreg.kernels.uncounted import inline, kernel

_AHEAD = 4  # rows between asking for one and using it


class Scratch(NamedTuple):
    values: np.ndarray  # (features,) the current row
    margins: np.ndarray  # (outputs,)
    # The rest serves sparse rows alone.
    columns: np.ndarray  # (features,) uint32: those of `values`, the centred ones first
    place: np.ndarray  # (features,) uint32: where a centred column is in `columns`
    n_centred: int


def read_row(X: Any, i: int, centre: np.ndarray, scratch: Scratch) -> int:
    """Put `X[i] - centre` in the scratch, and return its length."""
    raise NotImplementedError("read_row runs only inside compiled code")


def request_row(X: Any, rows: np.ndarray, position: int) -> None:
    """Start to fetch a row that will soon be needed."""
    raise NotImplementedError("request_row runs only inside compiled code")


def is_sparse(X: Any) -> bool:
    raise NotImplementedError("is_sparse runs only inside compiled code")


@overload(read_row, jit_options=INLINED, strict=False)
def _choose_read_row(X: Any, i: Any, centre: Any, scratch: Any) -> Any:
    def dense(X: Any, i: int, centre: np.ndarray, scratch: Scratch) -> int:
        for j in range(X.shape[1]):
            scratch.values[j] = X[uint64(i), j] - centre[j]
        return X.shape[1]

    def sparse(X: Any, i: int, centre: np.ndarray, scratch: Scratch) -> int:
        values, _, columns, place, count = scratch
        first, last = uint64(X.indptr[i]), uint64(X.indptr[i + 1])
        if count == 0:
            for e in range(last - first):
                columns[e], values[e] = X.indices[first + e], X.data[first + e]
            return X.indptr[i + 1] - X.indptr[i]
        for e in range(count):
            values[e] = -centre[columns[e]]
        for e in range(first, last):
            j = X.indices[e]
            if centre[j] != 0:
                values[place[j]] += X.data[e]
            else:
                columns[count], values[count] = j, X.data[e]
                count += 1
        return count

    return dense if isinstance(X, types.Array) else sparse


@overload(request_row, jit_options=INLINED, strict=False)
def _choose_request_row(X: Any, rows: Any, position: Any) -> Any:
    def dense(X: Any, rows: np.ndarray, position: int) -> None:
        if position + _AHEAD < len(rows):
            p, stride = X.shape[1], LINE // X.itemsize
            first = rows[position + _AHEAD] * p
            for j in range(first, first + min(p, 256) + stride - 1, stride):
                prefetch(X, j)

    def sparse(X: Any, rows: np.ndarray, position: int) -> None:
        if position + 2 * _AHEAD < len(rows):
            prefetch(X.indptr, rows[position + 2 * _AHEAD])
            i = rows[position + _AHEAD]
            for e in range(X.indptr[i], min(X.indptr[i + 1], X.indptr[i] + 256) + 7, 8):
                prefetch(X.data, e)
                prefetch(X.indices, e)

    return dense if isinstance(X, types.Array) else sparse


@overload(is_sparse, jit_options=INLINED, strict=False)
def _choose_is_sparse(X: Any) -> Any:
    return (lambda X: False) if isinstance(X, types.Array) else (lambda X: True)


@inline
def column(sparse: bool, columns: np.ndarray, e: int) -> int:
    return uint64(columns[e]) if sparse else uint64(e)


@inline
def row_loss(
    rule: Rule, state: State, scratch: Scratch, sparse: bool, count: int, y: float
) -> tuple[float, float]:
    """The current row's loss, and `rate @ row**2`. Its slopes go to `scratch.margins`."""
    weights, rate, threshold = state.weights, state.rate, state.clock[THRESHOLD]
    values, margins, columns = scratch.values, scratch.margins, scratch.columns
    norm = 0.0
    for c in range(len(weights)):
        dot, norm = 0.0, rate[-1]
        if threshold > 0:
            for e in range(count):
                j = column(sparse, columns, e)
                dot += values[e] * soft(weights[c, j], threshold * rate[j])
                norm += values[e] * values[e] * rate[j]
        else:
            for e in range(count):
                j = column(sparse, columns, e)
                dot += values[e] * weights[c, j]
                norm += values[e] * values[e] * rate[j]
        margins[c] = state.clock[SCALE] * dot + weights[c, -1]
    return loss_and_slopes(rule.loss, rule.epsilon, y, margins), norm


@inline
def begin_step(rule: Rule, state: State, eta: float, loss: float, square: float) -> float:
    """Charge the penalty, and return the size of the step along the gradient of the loss.

    `eta` is the schedule's, if there is one. `square` is the gradient's squared norm.
    """
    clock = state.clock
    size = eta
    if rule.tuned:
        clock[SQUARES] += square
        if clock[SQUARES] > 0:
            distance = max(clock[DISTANCE], clock[LEAST_DISTANCE])
            size = eta = min(distance / math.sqrt(clock[SQUARES]), clock[LARGEST_STEP])
        reach = loss if rule.loss == HINGE or rule.loss == HUBER else 2 * loss
        if eta * square > reach:
            size = reach / square
        clock[OWED] += eta
    else:
        clock[SCALE] *= max(1 - eta * rule.l2, 0.0)
        if clock[SCALE] < 1e-4:  # a smaller one would cost the average its digits
            settle(rule, state)
    clock[THRESHOLD] += eta * rule.l1 / clock[SCALE]
    return size


@inline
def end_step(rule: Rule, state: State) -> None:
    clock = state.clock
    clock[STEPS] += 1
    clock[PENDING] += 1
    share = 1.0 if clock[STEPS] >= rule.average_from else 0.0
    if rule.tuned and rule.average_from == np.inf:
        share = clock[STEPS] ** 3  # forgets the start, without knowing when the end will come
    clock[SHARES] += share
    clock[SCALES] += share * clock[SCALE]
    clock[THRESHOLDS] += share * clock[SCALE] * clock[THRESHOLD]
    if rule.tuned:
        clock[THRESHOLDS] = clock[SHARES] * clock[THRESHOLD]  # sampled, as the weights are
    if rule.tuned and clock[PENDING] >= clock[LEAST_PENDING]:
        due = clock[PENDING] >= min(clock[STEPS] / 32, 32.0)
        if due or clock[OWED] * clock[FASTEST_DECAY] > 0.1:
            settle(rule, state)


@inline
def move_intercept(state: State, c: int, change: float) -> None:
    state.weights[c, -1] += change * state.rate[-1]
    if len(state.lag):
        state.lag[c, -1] += change * state.rate[-1] * state.clock[SHARES]


@kernel
def row_steps(
    X: Rows,
    rows: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    etas: np.ndarray,
    rule: Rule,
    state: State,
    scratch: Scratch,
    path: np.ndarray,
) -> float:
    """A step for each `X[rows[s]]`, `y[s]`, `weight[s]` and `etas[s]`. Returns the summed loss.

    `weight` may be empty, and `etas` is when tuned. If `path` is not, the models go there.
    """
    weights, lag, rate, clock = state.weights, state.lag, state.rate, state.clock
    values, slopes, columns = scratch.values, scratch.margins, scratch.columns
    sparse, total = is_sparse(X), 0.0
    for s in range(len(rows)):
        request_row(X, rows, s)
        count = read_row(X, rows[s], state.centre, scratch)
        loss, norm = row_loss(rule, state, scratch, sparse, count, y[s, 0])
        w, square = weight[s] if len(weight) else 1.0, 0.0
        for c in range(len(slopes)):
            square += norm * (w * slopes[c]) ** 2
        size = begin_step(rule, state, etas[s] if len(etas) else 0.0, w * loss, square)
        for c in range(len(slopes)):
            if slopes[c] == 0:
                continue
            move_intercept(state, c, -size * w * slopes[c])
            change = -size * w * slopes[c] / clock[SCALE]
            for e in range(count):
                j = column(sparse, columns, e)
                weights[c, j] += change * (values[e] * rate[j])
            if len(lag):
                change *= clock[SCALES]
                for e in range(count):
                    lag[c, column(sparse, columns, e)] += change * values[e]
        end_step(rule, state)
        total += w * loss
        if len(path):
            publish(rule, state, path[s])
    return total
