"""Double-double arrays, whose leading axis holds the high and the low part."""

import numpy as np

from fastreg.data.threads import count_threads, map_in_order
from fastreg.kernels.twofold import add_doubles, add_product

EPS = float(np.finfo(np.float64).eps)
_LEADING_BITS = np.uint64(2**64 - 2**27)  # of a double: the product of two such parts is exact
_LEAST_THREADED = 2**22  # products


def two_sum(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`a + b` as it is rounded, and what that lost (Knuth)."""
    high = a + b
    taken = high - a
    return high, (a - (high - taken)) + (b - taken)


def _halves(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    leading = (values.view(np.uint64) & _LEADING_BITS).view(np.float64)
    return leading, values - leading


def two_product(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`left * right` as it is rounded, and what that lost (Dekker)."""
    (a, b), (c, d), high = _halves(left), _halves(right), left * right
    return high, a * c - high + a * d + b * c + b * d


@np.errstate(all="ignore")
def few_dots(rows: np.ndarray, vector: np.ndarray, start: np.ndarray) -> np.ndarray:
    """`start + (rows * vector).sum(axis=-1)` in double-double, with nothing to compile.

    Rounded to a common unit, the products add up exactly (Rump et al., 2008).
    """
    high, low = two_product(rows[0], vector[0])
    low += rows[0] * vector[1] + rows[1] * vector[0]
    bound = 4 * np.abs(high).sum(axis=-1, keepdims=True)
    coarse = (high + bound) - bound
    total, lost = two_sum(start[0], coarse.sum(axis=-1))
    return np.array(two_sum(total, (high - coarse + low).sum(axis=-1) + lost + start[1]))


def widened(values: np.ndarray) -> np.ndarray:
    out = np.zeros((2, *values.shape))
    out[0] = values
    return out


def product(
    left: np.ndarray, right: np.ndarray, n_jobs: int | None = 1, width: int | None = None
) -> np.ndarray:
    """`left @ right` of two double-double matrices, or its first `width` columns."""
    right, width = np.ascontiguousarray(right), right.shape[2] if width is None else width

    def of_rows(rows: np.ndarray) -> np.ndarray:
        add_product(np.ascontiguousarray(rows), right, out := np.zeros((2, rows.shape[1], width)))
        return out

    if n_jobs == 1 or left[0].size * width < _LEAST_THREADED:
        return of_rows(left)
    parts = np.array_split(left, min(count_threads(n_jobs), left.shape[1]), axis=1)
    return np.concatenate(list(map_in_order(of_rows, parts, n_jobs)), axis=1)


def scaled(factor: float, values: np.ndarray) -> np.ndarray:
    return product(widened(np.array([[factor]])), values.reshape(2, 1, -1)).reshape(values.shape)


def add_to(total: np.ndarray, values: np.ndarray) -> None:
    """`total += values`, for a C-contiguous double-double vector or matrix and plain doubles."""
    add_doubles(values.flatten(), total.reshape(2, -1))


def plus(total: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The double-double `total` plus plain doubles, with nothing to compile."""
    high, lost = two_sum(total[0], values)
    return np.array(two_sum(high, lost + total[1]))
