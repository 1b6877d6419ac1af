"""A block's sums from the kernels of the common families."""

import numpy as np

from fastreg.data.block import UNWEIGHTED, Block
from fastreg.data.storage import Coefficients
from fastreg.kernels.families import family_gradient, family_slopes
from fastreg.kernels.vector.simd import padded
from fastreg.solvers.losses.base import LossSums


def family_sums(form: int, number: float, block: Block, model: Coefficients) -> LossSums:
    """The sums, from one sweep over the rows or else from the storage's own two products."""
    (n, p), storage, offset = block.X.shape, block.storage, block.extras.get("offset", UNWEIGHTED)
    out = np.zeros((1, p + 1))
    if storage.has_row_kernels:
        rows = storage.for_kernels(), block.y, block.weight, offset
        sums = family_gradient(form, number, *rows, model.coef[0], model.intercept[0], out[0])
    else:
        table = np.empty((3, padded(n)))
        storage.matvec(model, table[:1])
        if len(offset):
            table[0, :n] += offset
        table[1, :n], table[2, :n] = block.y[:, 0], block.weight if len(block.weight) else 1.0
        table[:, n:] = 0.0
        sums = family_slopes(form, number, table)
        out[:, :p], out[:, p] = storage.transpose_matvec(table[:1]), table[0].sum()
    return LossSums(sums[0], out, *sums)
