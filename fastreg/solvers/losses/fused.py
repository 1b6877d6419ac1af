"""A block's sums from the kernels of the common families."""

from typing import Any

import numpy as np

from fastreg.data.block import UNWEIGHTED, Block, frozen
from fastreg.data.storage import Coefficients
from fastreg.data.storage.base import Codes
from fastreg.data.storage.column_major import ColumnMajor
from fastreg.kernels.coded_gradient import coded_gradient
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


def _coded_sums(form: int, number: float, block: Block, X: Codes, model: Coefficients) -> LossSums:
    coef, one_hot = model.coef[0], X.grouping.one_hot
    own = frozen(np.append(coef[X.numeric], model.intercept)), one_hot @ coef
    rows = block.y, block.weight, block.extras.get("offset", UNWEIGHTED)
    by_number, by_cell, sums = np.zeros(len(X.numeric)), np.zeros(len(own[1])), np.zeros(3)
    for run, piece in X.dense.pieces():
        sums += coded_gradient(
            form, number, piece, X.cells, run.start, *rows, *own, by_number, by_cell
        )
    out = np.append(by_cell @ one_hot, by_cell[: X.grouping.starts[1]].sum())
    out[X.numeric] = by_number
    return LossSums(sums[0], out[None], *sums)


def family_sums(form: int, number: float, block: Block, model: Coefficients) -> LossSums:
    """The sums, from one sweep over the rows or else from the storage's own two products."""
    if isinstance(block.X, Codes) and isinstance(block.X.dense, ColumnMajor):
        return _coded_sums(form, number, block, block.X, model)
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
