"""The current row of a descent: read it, find its loss, and add it to a model.

Each row is first copied, centred, to a scratch list. A dense row fills whole vectors there, padded
with zeros. A sparse row lists its entries, and the few columns that are centred.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types, uint64
from numba.extending import overload

from fastreg.kernels.elementary import if_less
from fastreg.kernels.masked import load_first
from fastreg.kernels.rows import INLINED, Csr, Rows
from fastreg.kernels.simd import LANES, load, multiply_add, prefetch, splat, store, total
from fastreg.kernels.step_losses import loss_and_slopes
from fastreg.kernels.step_state import SCALE, THRESHOLD, Rule, State, soft
from fastreg.kernels.uncounted import inline


class Buffer(NamedTuple):
    """Step s takes `X[rows[s]]`, `y[s]` and `weight[s]`, and starts to fetch `X[ahead[s]]`."""

    X: Rows
    rows: np.ndarray
    y: np.ndarray
    weight: np.ndarray  # above 0, or empty when all are 1
    ahead: np.ndarray  # may end early


class Scratch(NamedTuple):
    values: np.ndarray  # of the current row
    directions: np.ndarray  # `values * rate`; the same array where every rate is 1
    slopes: np.ndarray  # of its loss, in each margin
    # The rest serves sparse rows alone.
    columns: np.ndarray  # uint32: those of `values`, the centred ones first
    place: np.ndarray  # uint32: for a centred column 1 + its place in `columns`, otherwise 0
    n_centred: int


def is_sparse(X: Any) -> bool:
    raise NotImplementedError("is_sparse runs only inside compiled code")


@overload(is_sparse, jit_options=INLINED, strict=False)
def _choose_is_sparse(X: Any) -> Any:
    return (lambda X: False) if isinstance(X, types.Array) else (lambda X: True)


@inline
def _list_entries(X: Csr, i: int, centre: np.ndarray, scratch: Scratch) -> int:
    values, columns, count = scratch.values, scratch.columns, scratch.n_centred
    first, last = uint64(X.indptr[i]), uint64(X.indptr[i + 1])
    if count == 0:
        for k in range(last - first):
            columns[k], values[k] = X.indices[first + k], X.data[first + k]
        return X.indptr[i + 1] - X.indptr[i]
    for e in range(count):
        values[e] = -centre[columns[e]]
    for k in range(first, last):
        at = scratch.place[X.indices[k]]
        if at:
            values[at - 1] += X.data[k]
        else:
            columns[count], values[count] = X.indices[k], X.data[k]
            count += 1
    return count


def _copy_row(X: Any, i: int, ahead: int, state: State, scratch: Scratch, rated: bool) -> Any:
    raise NotImplementedError("_copy_row runs only inside compiled code")


@overload(_copy_row, jit_options=INLINED, strict=False)
def _choose_copy_row(X: Any, i: Any, ahead: Any, state: Any, scratch: Any, rated: Any) -> Any:
    def dense(X: Any, i: int, ahead: int, state: State, scratch: Scratch, rated: bool) -> Any:
        p, norm, j = X.shape[1], splat(0.0), 0
        while j < p:
            prefetch(X, ahead * p + j)
            x = load(X, i * p + j) if j + LANES <= p else load_first(X, i * p + j, p - j)
            value = x - load(state.centre, j)
            store(scratch.values, j, value)
            if rated:
                direction = value * load(state.rate, j)
                store(scratch.directions, j, direction)
                norm = multiply_add(value, direction, norm)
            j += LANES
        return j, total(norm)

    def sparse(X: Any, i: int, ahead: int, state: State, scratch: Scratch, rated: bool) -> Any:
        for soon in range(X.indptr[ahead], X.indptr[ahead + 1], 8):
            prefetch(X.data, soon)
            prefetch(X.indices, soon)
        count, norm = _list_entries(X, i, state.centre, scratch), 0.0
        for e in range(count if rated else 0):
            scratch.directions[e] = scratch.values[e] * state.rate[scratch.columns[e]]
            norm += scratch.values[e] * scratch.directions[e]
        return count, norm

    return dense if isinstance(X, types.Array) else sparse


@inline
def read_row(
    buffer: Buffer, s: int, state: State, scratch: Scratch, rated: bool
) -> tuple[int, float]:
    """Copy the row of step s to the scratch, and return its length there.

    If `rated`, also fill in its directions, and return `rate @ row**2` too.
    """
    i = buffer.rows[uint64(s)]
    ahead = buffer.ahead[uint64(s)] if s < len(buffer.ahead) else i
    return _copy_row(buffer.X, i, ahead, state, scratch, rated)


@inline
def _dense_dot(state: State, c: int, values: np.ndarray, count: int) -> float:
    weights, threshold, start = state.weights, state.clock[THRESHOLD], c * len(state.rate)
    even, odd, j = splat(0.0), splat(0.0), 0
    while j < count:
        weight = load(weights, start + j)
        if threshold > 0:
            high = splat(threshold) * load(state.rate, j)
            low = splat(0.0) - high
            weight = weight - if_less(weight, low, low, if_less(high, weight, high, weight))
        even, odd = odd, multiply_add(load(values, j), weight, even)
        j += LANES
    return total(even + odd)


@inline
def _sparse_dot(state: State, c: int, scratch: Scratch, count: int) -> float:
    weights, threshold, dot = state.weights, state.clock[THRESHOLD], 0.0
    for e in range(count):
        j = scratch.columns[e]
        weight = weights[c, j]
        if threshold > 0:
            weight = soft(weight, threshold * state.rate[j])
        dot += scratch.values[e] * weight
    return dot


@inline
def row_loss(X: Rows, count: int, y: float, rule: Rule, state: State, scratch: Scratch) -> float:
    """The current row's loss. Its slopes go to the scratch."""
    for c in range(len(state.weights)):
        if is_sparse(X):
            dot = _sparse_dot(state, c, scratch, count)
        else:
            dot = _dense_dot(state, c, scratch.values, count)
        scratch.slopes[c] = state.clock[SCALE] * dot + state.weights[c, -1]
    return loss_and_slopes(rule.loss, rule.epsilon, y, scratch.slopes)


@inline
def add_row(
    X: Rows, count: int, factor: float, row: np.ndarray, scratch: Scratch, out: np.ndarray, c: int
) -> None:
    """`out[c] += factor * row`, where `row` is the scratch's values or its directions."""
    if is_sparse(X):
        for e in range(count):
            out[c, scratch.columns[e]] += factor * row[e]
        return
    start, j = c * out.shape[1], 0
    while j < count:
        store(out, start + j, multiply_add(splat(factor), load(row, j), load(out, start + j)))
        j += LANES
