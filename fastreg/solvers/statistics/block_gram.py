"""The Gram matrix of one block, about a shift that keeps its digits."""

from collections.abc import Iterator

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.data.device import at_once, fetched, later, on_device
from fastreg.data.storage.base import Codes
from fastreg.data.storage.cell_sums import CellSums
from fastreg.kernels.twofold import exact_gram
from fastreg.solvers import choose
from fastreg.solvers.statistics.column_stats import (
    better_shift,
    require_in_range,
    settled_gram,
    typical_row,
)
from fastreg.solvers.statistics.device_gram import device_gram


def shifted_gram(block: Block, exact: bool) -> tuple[np.ndarray, np.ndarray]:
    """The lower Gram matrix of `[X - shift, y - shift, 1]`, and the shift. The weight must be > 0.

    The matrix has a leading axis: of 2 if `exact` asks for double-double sums, otherwise of 1.
    """
    if on_device(block.X):
        with at_once():
            return fetched(device_gram(block, exact))
    shift = typical_row(block)
    q = len(shift)
    if exact:
        gram = np.zeros((2, q + 1, q + 1))
        exact_gram(block.storage.for_kernels(), *block[1:3], shift, np.empty((2, q + 1)), gram)
        require_in_range(block, gram[0].diagonal()[:q], shift)
        return gram, shift
    return settled_gram(block, shift)


def cell_sums(block: Block) -> CellSums:
    """The Gram matrix of a block with categories, in the form that is cheap to merge with `+=`."""
    X, (y, weight) = block.X, block[1:3]
    assert isinstance(X, Codes)
    has_weight, shift = not len(weight) or weight.any(), np.zeros(len(X.numeric) + y.shape[1])
    shift = typical_row(block._replace(X=X.dense)) if has_weight else shift
    for attempts_left in 2 * has_weight, 1, 0:
        sums = CellSums.of(X, y, weight, shift)
        sizes = np.zeros((2, X.shape[1] + y.shape[1]))
        sizes[:, sums.dense_columns[:-1]] = sums.dense.diagonal()[:-1], shift
        require_in_range(block, *sizes)
        if not attempts_left or (better := better_shift(sums.dense, shift)) is None:
            break
        shift = better
    return sums


def spread_over_levels(sums: CellSums) -> tuple[np.ndarray, np.ndarray]:
    """The `shifted_gram` of the rows behind these sums."""
    return sums.sandwich(shift := sums.typical_row())[None], shift


def target_groups(block: Block) -> Iterator[tuple[np.ndarray, Block]]:
    """The block with a few targets at a time, and the numbers of its columns within [X y].

    A group costs about as much as X does, so the work is linear in the number of targets.
    """
    p, k = block.X.shape[1], block.y.shape[1]
    size = choose.MANY_TARGETS + int(block.storage.row_size)
    for first in range(0, max(k, 1), size):
        last = min(first + size, k)
        yield np.r_[:p, p + first : p + last], block._replace(y=frozen(block.y[:, first:last]))


def projected_gram(shift: np.ndarray, directions: np.ndarray, block: Block) -> np.ndarray:
    """The weighted `Z.T @ [A Z]`, for `A = [X - shift, y - shift, 1]`, `Z = A @ directions.T`.

    The directions are zero on y. Of `Z.T @ Z` only the lower triangle counts.
    """
    q, d = len(shift), len(directions)
    parts = []
    for columns, group in target_groups(block):
        onto = directions[:, np.append(columns, q)]
        sums = group.storage.sandwich(group.y, group.weight, shift[columns], onto)
        parts.append((np.r_[columns, q : q + 1 + d], sums))
    return later(_side_by_side, (d, q + 1 + d), parts)


def _side_by_side(shape: tuple[int, int], parts: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    out = np.empty(shape)
    for columns, sums in parts:
        out[:, columns] = sums
    return out
