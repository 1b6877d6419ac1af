"""Products with some rows of a matrix, where they lie.

Dense rows go four at a time, since memory yields four streams twice as fast as one.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from fastreg.kernels.columns import dense_spreads
from fastreg.kernels.jit import kernel
from fastreg.kernels.rows import INLINED, Rows, row_axpy, row_dot


def _in_fours(X: Any) -> bool:
    """Whether X is dense, inside a kernel."""
    raise NotImplementedError("_in_fours runs only inside compiled code")


def _at(X: Any, i: int, j: int) -> float:
    """`X[i, j]` inside a kernel. For sparse rows it only lets the dense branch compile."""
    raise NotImplementedError("_at runs only inside compiled code")


@overload(_in_fours, jit_options=INLINED, strict=False)
def _typed_in_fours(X: Any) -> Any:
    is_dense = isinstance(X, types.Array)
    return lambda X: is_dense


@overload(_at, jit_options=INLINED, strict=False)
def _typed_at(X: Any, i: Any, j: Any) -> Any:
    return (lambda X, i, j: X[i, j]) if isinstance(X, types.Array) else (lambda X, i, j: 0.0)


@kernel
def picked_times(X: Rows, rows: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """`out[:] = X[rows] @ vector`."""
    done, last = 0, len(rows) - 1
    while done < last and _in_fours(X):  # two or three rows are padded with the last
        i, j, k, m = done, done + 1, min(done + 2, last), min(done + 3, last)
        a, b, c, d = rows[i], rows[j], rows[k], rows[m]
        of_a = of_b = of_c = of_d = 0.0
        for e in range(len(vector)):
            of_a, of_b = of_a + _at(X, a, e) * vector[e], of_b + _at(X, b, e) * vector[e]
            of_c, of_d = of_c + _at(X, c, e) * vector[e], of_d + _at(X, d, e) * vector[e]
        out[i], out[j], out[k], out[m], done = of_a, of_b, of_c, of_d, done + 4
    for i in range(done, len(rows)):
        out[i] = row_dot(X, rows[i], vector)


@kernel
def subtract_picked(X: Rows, rows: np.ndarray, factors: np.ndarray, vector: np.ndarray) -> None:
    """`vector -= factors @ X[rows]`."""
    done = 0
    while done + 4 <= len(rows) and _in_fours(X):
        a, b, c, d = rows[done], rows[done + 1], rows[done + 2], rows[done + 3]
        fa, fb, fc, fd = factors[done], factors[done + 1], factors[done + 2], factors[done + 3]
        for e in range(len(vector)):
            vector[e] -= (
                fa * _at(X, a, e) + fb * _at(X, b, e) + fc * _at(X, c, e) + fd * _at(X, d, e)
            )
        done += 4
    for i in range(done, len(rows)):
        row_axpy(X, rows[i], -factors[i], vector)


@kernel
def spreads_and_products(
    X: np.ndarray, rows: np.ndarray, weight: np.ndarray, total: float, vector: np.ndarray, out: Any
) -> None:
    """`dense_spreads` of all `rows` into `out[0]` and `out[1]`, and `X @ vector` into `out[3]`.

    The products bring four rows into the cache, where their spreads cost little.
    """
    for i in range(0, len(rows), 4):
        picked_times(X, rows[i : i + 4], vector, out[3, i:])
        dense_spreads(X[i : i + 4], weight, total, out[:, i:])


@kernel
def picked_grams(X: Rows, rows: np.ndarray, out: np.ndarray, spare: np.ndarray) -> None:
    """The upper triangle of `X[rows[g]] @ X[rows[g]].T` into `out[g]`. `spare` holds zeros."""
    for g in range(len(rows)):
        for i in range(rows.shape[1]):
            row_axpy(X, rows[g, i], 1.0, spare)
            picked_times(X, rows[g, i:], spare, out[g, i, i:])  # the first reads the whole group
            row_axpy(X, rows[g, i], -1.0, spare)
