"""The double-double moments of a dense block, in plain NumPy, so that nothing is compiled.

Each column is cut into slices so short that BLAS sums their products exactly (Ozaki et al., 2012).
Three slices and what they leave give 31 digits, as the kernel `exact_gram` does. One gives 22.
"""

import numpy as np

from fastreg.data.block import Block
from fastreg.solvers.linalg.twofold import two_product, two_sum
from fastreg.solvers.statistics.column_stats import require_in_range

_STRIP_SIZE = 2**14  # values, whose temporaries stay in the second-level cache


def _slice(high: np.ndarray, low: np.ndarray, out: np.ndarray) -> None:
    """Write the slices of each row of `high + low`, and last what they leave.

    Each slice is whole in a unit of its row, and has a norm of at most 2**26 units.
    """
    level = 2.0**28 * np.sqrt(np.einsum("ij,ij->i", high, high))[:, None]
    for part in out[:-1]:
        np.subtract(high + level, level, out=part)
        high, level = high - part, level * (high.shape[1] ** 0.5 * 2.0**-25)
    np.add(high, low, out=out[-1])


def _sliced_products(block: Block, n_slices: int) -> tuple[np.ndarray, np.ndarray]:
    """The weighted products of each pair of parts of `[X y 1] - shift`, and that shift."""
    (n, p), weight = block.X.shape, block.full_weight()
    left = np.empty((n_slices + 1, size := p + block.y.shape[1] + 1, n))
    right = np.empty(left.shape) if len(block.weight) else left
    table, shift = right[-1], np.zeros((size, 1))
    table[:p], table[p:-1], table[-1] = block.storage.matrix().T, block.y.T, 1.0
    heaviest, share = weight.argmax(), (weight / weight.sum())[:, None]
    if left is not right:  # powers of two near their roots keep light rows from setting the units
        root = np.ldexp(1.0, np.frexp(weight)[1] // 2)
        rest, root = weight / root / root, root * (weight > 0)
    for top in range(0, size, step := 1 + _STRIP_SIZE // n):
        # This shift is the mean but for rounding, and exactly the value of a constant column.
        first = table[rows := slice(top, top + step), heaviest, None]
        shift[rows], shift[-1] = first + (table[rows] - first) @ share, 0.0
        high, low = two_sum(table[rows], -shift[rows])
        if left is not right:
            product, lost = two_product(high := high * root, rest)
            _slice(product, lost + (low := low * root) * rest, left[:, rows])
        _slice(high, low, right[:, rows])
    products = left.reshape(-1, n) @ right.reshape(-1, n).T
    return products.reshape(2 * left.shape[:2]).swapaxes(1, 2), shift[:-1, 0]


@np.errstate(all="ignore")
def sliced_moments(
    block: Block, mean: np.ndarray, cross: np.ndarray, n_slices: int
) -> tuple[float, float]:
    """The total weight, which must be above 0. It fills `mean` and `cross` as `centre` does."""
    (parts, shift), q = _sliced_products(block, n_slices), mean.shape[1]
    order = np.indices(parts.shape[:2]).sum(axis=0)  # each is 7 digits less
    high, low = parts[0, 0], parts[order >= n_slices].sum(axis=0)
    for part in parts[(order > 0) & (order < n_slices)]:
        high, lost = two_sum(high, part)
        low += lost
    high, low = two_sum(high, low)
    require_in_range(block, high.diagonal()[:q], shift)
    miss = high[q, :q] / high[q, q]
    mean[:] = two_sum(shift, miss)
    cross[:] = two_sum(high[:q, :q], low[:q, :q] - miss[:, None] * high[q, :q])
    return float(high[q, q]), float(low[q, q])
