"""The current row of a descent: find its loss, and add it to a model.

Finding a margin also leaves the centred row in a scratch list, ready to be added. A dense row fills
whole vectors there, padded with zeros. A sparse row lists its entries, and the few columns that are
centred.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types, uint64
from numba.extending import overload

from fastreg.kernels.jit import inline
from fastreg.kernels.rows import INLINED, Csr, Rows
from fastreg.kernels.sgd.losses import loss_and_slopes
from fastreg.kernels.sgd.state import SCALE, THRESHOLD, Iterate, Rule, pending_decay, soft_threshold
from fastreg.kernels.vector.elementary import if_less
from fastreg.kernels.vector.masked import load_first
from fastreg.kernels.vector.simd import LANES, load, multiply_add, prefetch, splat, store, total


class Buffer(NamedTuple):
    """Step s takes `X[rows[s]]`, `y[s]` and `weight[s]`, and starts to fetch `X[ahead[s]]`."""

    X: Rows
    rows: np.ndarray
    y: np.ndarray
    weight: np.ndarray  # above 0, or empty when all are 1
    ahead: np.ndarray  # may end early
    extras: tuple[np.ndarray, ...]  # the block's, in their order; indexed as y is


class Scratch(NamedTuple):
    row: np.ndarray  # the centred row; for a step on it alone, times the rates
    slopes: np.ndarray  # of its loss, in each margin
    n_outputs: int | None  # None for one, which compiles the loops over outputs away
    # The rest serves sparse rows alone.
    values: np.ndarray  # the centred row
    weights: np.ndarray  # one output's, in the same columns
    columns: np.ndarray  # uint32: those of `values`, the centred ones first
    place: np.ndarray  # uint32: for a centred column 1 + its place in `columns`, otherwise 0
    n_centred: int


def is_sparse(X: Any) -> bool:
    raise NotImplementedError("is_sparse runs only inside compiled code")


@overload(is_sparse, jit_options=INLINED, strict=False)
def _choose_is_sparse(X: Any) -> Any:
    return (lambda X: False) if isinstance(X, types.Array) else (lambda X: True)


def count_outputs(n_outputs: int | None) -> int:
    raise NotImplementedError("count_outputs runs only inside compiled code")


@overload(count_outputs, jit_options=INLINED, strict=False)
def _choose_count_outputs(n_outputs: Any) -> Any:
    return (lambda n_outputs: 1) if n_outputs == types.none else (lambda n_outputs: n_outputs)


@inline
def _dense_terms(
    x: Any,
    j: int,
    start: int,
    state: Iterate,
    row: np.ndarray,
    decay: float,
    rated: bool,
    dot: Any,
    norm: Any,
) -> Any:
    value, rate = x - load(state.centre, j), load(state.rate, j)
    weight = load(state.weights, start + j)
    if state.scalars[THRESHOLD] > 0:
        high = splat(state.scalars[THRESHOLD]) * rate
        low = splat(0.0) - high
        weight = weight - if_less(weight, low, low, if_less(high, weight, high, weight))
    if decay > 0:
        weight = weight / multiply_add(splat(decay), rate, splat(1.0))
    direction = value * rate if rated else value
    store(row, j, direction)
    return multiply_add(value, weight, dot), multiply_add(value, direction, norm)


def list_entries(X: Any, i: int, centre: np.ndarray, scratch: Scratch) -> int:
    """Fill the scratch's `columns` and `values` from a sparse row, and return their number."""
    raise NotImplementedError("list_entries runs only inside compiled code")


@overload(list_entries, jit_options=INLINED, strict=False)
def _choose_list_entries(X: Any, i: Any, centre: Any, scratch: Any) -> Any:
    def sparse(X: Csr, i: int, centre: np.ndarray, scratch: Scratch) -> int:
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

    return (lambda X, i, centre, scratch: 0) if isinstance(X, types.Array) else sparse


def _read(
    X: Any, i: int, ahead: int, state: Iterate, scratch: Scratch, decay: float, rated: bool
) -> Any:
    """Put the row's dot products in the scratch's `slopes`. Returns its length and its norm."""
    raise NotImplementedError("_read runs only inside compiled code")


@overload(_read, jit_options=INLINED, strict=False)
def _choose_read(
    X: Any, i: Any, ahead: Any, state: Any, scratch: Any, decay: Any, rated: Any
) -> Any:
    def dense(
        X: Any, i: int, ahead: int, state: Iterate, scratch: Scratch, decay: float, rated: bool
    ) -> Any:
        p, row = X.shape[1], scratch.row
        for c in range(count_outputs(scratch.n_outputs)):
            even = odd = norm = splat(0.0)
            start, j = c * len(state.rate), 0
            while j + LANES <= p:
                prefetch(X, ahead * p + j)
                x = load(X, i * p + j)
                even, norm = _dense_terms(x, j, start, state, row, decay, rated, even, norm)
                even, odd = odd, even
                j += LANES
            if j < p:
                prefetch(X, ahead * p + j)
                x = load_first(X, i * p + j, p - j)
                even, norm = _dense_terms(x, j, start, state, row, decay, rated, even, norm)
            scratch.slopes[c] = total(even + odd)
        return p, total(norm)

    def sparse(
        X: Any, i: int, ahead: int, state: Iterate, scratch: Scratch, decay: float, rated: bool
    ) -> Any:
        count, threshold = list_entries(X, i, state.centre, scratch), state.scalars[THRESHOLD]
        row, values, weights, soon = scratch.row, scratch.values, scratch.weights, X.indptr[ahead]
        for c in range(count_outputs(scratch.n_outputs)):
            for e in range(uint64(count)):  # gathered first, so that the arithmetic vectorises
                j = scratch.columns[e]
                weights[e], row[e] = state.weights[c, j], state.rate[j]
                prefetch(X.data, uint64(soon) + e)  # all at once, they would hold up the gather
                prefetch(X.indices, uint64(soon) + e)
            dot = norm = 0.0
            for e in range(uint64(count)):
                value, weight, rate = values[e], weights[e], row[e]
                if threshold > 0:
                    weight = soft_threshold(weight, threshold * rate)
                row[e] = direction = value * rate if rated else value
                dot += value * weight / (1 + decay * rate) if decay > 0 else value * weight
                norm += value * direction
            scratch.slopes[c] = dot
        return count, norm

    return dense if isinstance(X, types.Array) else sparse


@inline
def row_loss(
    buffer: Buffer, s: int, rule: Rule, state: Iterate, scratch: Scratch, rated: bool
) -> tuple[float, int, float]:
    """The loss of step s's row, its length in the scratch, and its product with `scratch.row`.

    Its slopes go to the scratch too. `rated` multiplies `scratch.row` by the rates.
    """
    i, k = buffer.rows[uint64(s)], count_outputs(scratch.n_outputs)
    ahead = buffer.ahead[uint64(s)] if s < len(buffer.ahead) else i
    count, norm = _read(buffer.X, i, ahead, state, scratch, pending_decay(rule, state), rated)
    for c in range(k):
        scratch.slopes[c] = state.scalars[SCALE] * scratch.slopes[c] + state.weights[c, -1]
    loss = loss_and_slopes(rule, buffer.y[uint64(s), 0], scratch.slopes, k)
    return loss, count, norm


@inline
def add_row(X: Rows, count: int, factor: float, scratch: Scratch, out: np.ndarray, c: int) -> None:
    """`out[c] += factor * scratch.row`."""
    if is_sparse(X):
        for e in range(uint64(count)):
            out[c, scratch.columns[e]] += factor * scratch.row[e]
        return
    start, j = c * out.shape[1], 0
    while j < count:
        moved = multiply_add(splat(factor), load(scratch.row, j), load(out, start + j))
        store(out, start + j, moved)
        j += LANES
