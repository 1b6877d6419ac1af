"""The part of a block's Moments that concerns many targets, without the products between them."""

import numpy as np

from fastreg.data.block import Block
from fastreg.data.storage import storage_of
from fastreg.solvers.linalg.twofold import two_sum
from fastreg.solvers.statistics.centring import far_from_zero
from fastreg.solvers.statistics.column_stats import require_in_range

_TARGETS = 256  # at a time, so that their centred copy is small


@np.errstate(all="ignore")
def fill_targets(block: Block, mean: np.ndarray, cross: np.ndarray) -> None:
    """Fill the columns of y in `mean` (2, q) and `cross` (2, p + 1, q), given those of X."""
    X, p, weight = block.storage, block.X.shape[1], block.full_weight()
    total, squares = weight.sum(), cross[0].diagonal()[:p]
    # Sparse columns are centred by algebra, but for those whose digits that would cancel.
    far = far_from_zero(mean[0, :p], squares / total, digits=0) | (not X.is_sparse)
    shift = mean[0, :p] * far
    centred = (storage_of(X.columns(np.flatnonzero(far))) if X.is_sparse else X).toarray()
    centred, rest = centred - shift[far], mean[0, :p] - shift + mean[1, :p]
    for first in range(0, block.y.shape[1], _TARGETS):
        y, own = block.y[:, first : first + _TARGETS], slice(p + first, p + first + _TARGETS)
        # This level is the mean but for rounding, and exactly the value of a constant target.
        level = y[weight.argmax()] + weight / total @ (y - y[weight.argmax()])
        y = y - level
        weighted = y * weight[:, None] if len(block.weight) else y
        sums = weight @ y
        mean[:, own] = two_sum(level, sums / total)
        products = cross[0, :p, own]
        if X.is_sparse:
            products[:] = X.transpose_matvec(weighted.T).T
        products[far if X.is_sparse else slice(None)] = centred.T @ weighted
        products -= np.outer(rest, sums)
        cross[0, p, own] = np.einsum("it,it->t", weighted, y) - sums * (sums / total)
    require_in_range(block, np.append(squares, cross[0, p, p:]), mean[0])
