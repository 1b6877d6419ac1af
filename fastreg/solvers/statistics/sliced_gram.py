"""The double-double moments of a small table, in plain NumPy, so that nothing is compiled.

Each column is cut into slices so short that BLAS sums their products exactly (Ozaki et al., 2012).
Three slices and what they leave give 31 digits, as the kernel `exact_gram` does.
"""

import numpy as np

from fastreg.data.block import Block
from fastreg.solvers.linalg.twofold import two_product, two_sum
from fastreg.solvers.statistics.column_stats import require_in_range

_ORDER = np.add.outer(range(4), range(4))  # of a product of two parts: each is 7 digits less


def _slices(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """(4 q, n): four parts of each row of `high + low`, of which the first three are short.

    Each of those is whole in a unit of its row, and has a norm of at most 2**26 units.
    """
    out = np.empty((4, *high.shape))
    level = 2.0**28 * np.sqrt(np.einsum("ij,ij->i", high, high))[:, None]
    for part in out[:3]:
        np.subtract(high + level, level, out=part)
        high, level = high - part, level * (high.shape[1] ** 0.5 * 2.0**-25)
    np.add(high, low, out=out[3])
    return out.reshape(-1, high.shape[1])


@np.errstate(all="ignore")
def sliced_moments(block: Block, mean: np.ndarray, cross: np.ndarray) -> tuple[float, float]:
    """The total weight, which must be above 0. It fills `mean` and `cross` as `centre` does."""
    (n, p), q, weight = block.X.shape, mean.shape[1], block.full_weight()
    table = np.empty((q + 1, n))
    table[:p], table[p:q], table[q] = block.storage.matrix().T, block.y.T, 1.0
    # This shift is the mean but for rounding, and exactly the value of a constant column.
    first = table[:, weight.argmax(), None]
    shift = first + (table - first) @ (weight / weight.sum())[:, None]
    shift[q] = 0.0
    high, low = two_sum(table, -shift)
    if not len(block.weight):
        left = right = _slices(high, low)
    else:  # powers of two near the roots of the weights keep light rows from setting the units
        root = np.ldexp(1.0, np.frexp(weight)[1] // 2)
        rest, high, low = weight / root / root, high * (root := root * (weight > 0)), low * root
        product, lost = two_product(high, rest)
        left, right = _slices(product, lost + low * rest), _slices(high, low)

    parts = (left @ right.T).reshape(4, q + 1, 4, q + 1).swapaxes(1, 2)
    high, low = parts[0, 0], parts[_ORDER > 2].sum(axis=0)
    for part in parts[(_ORDER > 0) & (_ORDER <= 2)]:
        high, lost = two_sum(high, part)
        low += lost
    high, low = two_sum(high, low)
    require_in_range(block, high.diagonal()[:q], shift[:q, 0])
    miss = high[q, :q] / high[q, q]
    mean[:] = two_sum(shift[:q, 0], miss)
    cross[:] = two_sum(high[:q, :q], low[:q, :q] - miss[:, None] * high[q, :q])
    return float(high[q, q]), float(low[q, q])
