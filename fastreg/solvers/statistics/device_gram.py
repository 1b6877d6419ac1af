"""The Gram matrix of a block on a device, as in `block_gram`, without waiting for the device.

There is no double-double product there. So for exact sums each column is cut into slices of whole
numbers, which are so short that their products and the sums of those are exact (Ozaki et al.,
2012).
"""

from typing import Any

import numpy as np

from fastreg.data.block import Block
from fastreg.data.device import later
from fastreg.solvers.linalg.twofold import add_to
from fastreg.solvers.statistics.column_stats import settled_gram, typical_row

_BITS, _SLICES = 17, 4  # 68 bits below a column's largest value are kept
_RUN = 2**16  # rows, whose sums stay below 2**53


def _added_up(sums: list[np.ndarray], exponents: np.ndarray) -> np.ndarray:
    """The total of `sums[d]`, each in `2 ** (exponents[a] + exponents[b] - (d + 2) * _BITS)`."""
    gram, both = np.zeros((2, *sums[0].shape)), np.add.outer(exponents, exponents).astype(int)
    for d, whole in enumerate(sums):
        low = whole % 2**32
        for part in whole - low, low:
            add_to(gram, np.ldexp(part.astype(np.float64), both - (d + 2) * _BITS))
    return gram


def _exact_gram(table: Any) -> Any:
    """`table.T @ table` in double-double, which comes `later`."""
    exponents = np.ceil(np.log2(np.maximum(np.abs(table).max(axis=0), 1e-200)))
    sums: list[Any] = [0] * (2 * _SLICES - 1)
    for first in range(0, len(table), _RUN):
        rest, slices = table[first : first + _RUN] * 2.0**-exponents, []
        for _ in range(_SLICES):
            rest = rest * 2.0**_BITS
            slices.append(np.rint(rest))
            rest = rest - slices[-1]
        for a, b in np.ndindex(_SLICES, _SLICES):
            sums[a + b] = sums[a + b] + (slices[a].T @ slices[b]).astype(np.int64)
    return later(_added_up, sums, exponents)


@np.errstate(all="ignore")
def device_gram(block: Block, exact: bool) -> tuple[Any, Any]:
    """The `shifted_gram`, once it is fetched. Without any weight the matrix is zero."""
    gram, shift = settled_gram(block, typical_row(block))
    if not exact:
        return gram, shift
    columns = np.hstack([block.storage.matrix(), block.y]) - shift
    table = np.column_stack([columns, np.ones(block.n_rows, like=shift)])
    return _exact_gram(table * np.sqrt(block.full_weight())[:, None]), shift
