"""Sums down the columns of a block, for solvers that cannot afford a p x p matrix."""

import numpy as np

from fastreg.kernels.jit import kernel
from fastreg.kernels.layout import Piece, cell
from fastreg.kernels.rows import Csr, Rows, row_axpy, row_dot


@kernel
def dense_deviations(X: np.ndarray, weight: np.ndarray, shift: np.ndarray, out: np.ndarray) -> None:
    """Add the weighted sums of `x - shift` to `out[0]`, and of its square to `out[1]`."""
    sums, squares = out[0], out[1]
    for i in range(X.shape[0]):
        w = weight[i] if len(weight) else 1.0
        for j in range(X.shape[1]):
            deviation = X[i, j] - shift[j]
            sums[j] += w * deviation
            squares[j] += w * deviation * deviation


@kernel
def column_deviations(X: Piece, weight: np.ndarray, shift: np.ndarray, out: np.ndarray) -> None:
    """As `dense_deviations`, for an X that is stored by columns. Every row has its `weight`."""
    for j in range(X.shape[1]):
        sums = squares = 0.0
        for i in range(len(weight)):
            deviation = cell(X, i, j) - shift[j]
            sums += weight[i] * deviation
            squares += weight[i] * deviation * deviation
        out[0, j] += sums
        out[1, j] += squares


@kernel
def sparse_sums(X: Csr, weight: np.ndarray, out: np.ndarray) -> None:
    """Add each column's weighted sum to `out[:, 0]`, and its squares to `out[:, 1]`."""
    cells = out.reshape(-1)
    for i in range(X.shape[0]):
        w = weight[i] if len(weight) else 1.0
        for k in range(np.uint64(X.indptr[i]), np.uint64(X.indptr[i + 1])):
            cell, value = np.uint64(2) * X.indices[k], X.data[k]
            cells[cell] += w * value
            cells[cell + np.uint64(1)] += w * value * value


@kernel
def sparse_deviations(X: Csr, weight: np.ndarray, shift: np.ndarray, out: np.ndarray) -> None:
    """As `dense_deviations` over the stored entries, into `out[:, 0]` and `out[:, 1]`.

    Their weight goes to `out[:, 2]`, and the number with a weight above zero to `out[:, 3]`.
    """
    for i in range(X.shape[0]):
        w = weight[i] if len(weight) else 1.0
        for k in range(np.uint64(X.indptr[i]), np.uint64(X.indptr[i + 1])):
            j = X.indices[k]
            deviation = X.data[k] - shift[j]
            out[j, 0] += w * deviation
            out[j, 1] += w * deviation * deviation
            out[j, 2] += w
            out[j, 3] += w > 0


@kernel
def add_weighted_rows(X: Rows, weight: np.ndarray, out: np.ndarray) -> None:
    """`out += weight @ X`, where an empty `weight` stands for ones."""
    for i in range(X.shape[0]):
        row_axpy(X, i, weight[i] if len(weight) else 1.0, out)


@kernel
def residual_gradient(
    X: Rows,
    y: np.ndarray,
    weight: np.ndarray,
    coef: np.ndarray,
    offset: np.ndarray,
    out: np.ndarray,
) -> None:
    """With `r = X @ coef[t] + offset[t] - y[:, t]`, add `(weight * r) @ [X 1 r]` to `out[t]`.

    A y with no columns stands for zeros, which makes this a product with the Gram matrix.
    """
    p = X.shape[1]
    for t in range(len(coef)):
        weights, gradient, total, squares = coef[t], out[t], 0.0, 0.0
        for i in range(X.shape[0]):
            residual = row_dot(X, i, weights) + offset[t] - (y[i, t] if y.shape[1] else 0.0)
            weighted = residual * (weight[i] if len(weight) else 1.0)
            row_axpy(X, i, weighted, gradient)
            total, squares = total + weighted, squares + weighted * residual
        gradient[p] += total
        gradient[p + 1] += squares
