"""A block's sums from the kernels of the common families."""

from typing import Any

import numpy as np

from fastreg.data.block import UNWEIGHTED, Block
from fastreg.data.storage import Coefficients
from fastreg.kernels.families import family_gradient, family_slopes
from fastreg.kernels.vector.simd import padded
from fastreg.solvers.losses.base import Loss, LossSums
from fastreg.solvers.losses.rows import weighted


def _table(block: Block) -> np.ndarray:
    """That of `family_slopes`, with room for the margins."""
    table = np.empty((3, padded(n := block.n_rows)))
    table[1, :n], table[2, :n] = block.y[:, 0], block.weight if len(block.weight) else 1.0
    table[:, n:] = 0.0
    return table


def weighted_derivatives(loss: Loss, margin: np.ndarray, block: Block) -> tuple[Any, ...]:
    """The summed loss at these margins, and each row's slope and curvature times its weight."""
    if loss.kernel_form is None or block.storage.is_plain:
        value, *others = (weighted(own, block) for own in loss.derivatives(block.y[:, 0], margin))
        return value.sum(), *others
    table, n = _table(block), block.n_rows
    table[0, :n] = margin
    return family_slopes(*loss.kernel_form, table)[0], table[0, :n], table[2, :n]


def family_sums(form: int, number: float, block: Block, model: Coefficients) -> LossSums:
    """The sums, from one sweep over the rows or else from the storage's own two products."""
    (n, p), storage, offset = block.X.shape, block.storage, block.extras.get("offset", UNWEIGHTED)
    out = np.zeros((1, p + 1))
    if storage.has_row_kernels:
        rows = storage.for_kernels(), block.y, block.weight, offset
        sums = family_gradient(form, number, *rows, model.coef[0], model.intercept[0], out[0])
    else:
        table = _table(block)
        storage.matvec(model, table[:1])
        if len(offset):
            table[0, :n] += offset
        sums = family_slopes(form, number, table)
        out[:, :p], out[:, p] = storage.transpose_matvec(table[:1]), table[0].sum()
    return LossSums(sums[0], out, *sums)
