"""A small dense block as one array, for solvers whose cost is the number of their NumPy calls."""

from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.solvers.statistics.column_stats import HUGE, TINY

_LEAST, _MOST = TINY**2, HUGE**2
_NEAR = 1e-8  # of a squared mean; beside less variance than this, its rounding would matter


class SmallTable(NamedTuple):
    rows: np.ndarray  # `[X - shift, y - shift, 1].T`
    weighted: np.ndarray  # the same, times the roots of the weights
    gram: np.ndarray
    shift: np.ndarray
    weight: float


def small_table(block: Block, centred: bool) -> SmallTable | None:
    """The table about its means or about 0. None if a column is constant, far out or not finite."""
    (n, p), weight = block.X.shape, block.total_weight
    rows = np.empty((p + block.y.shape[1] + 1, n))
    rows[:p], rows[p:-1], rows[-1] = np.asarray(block.X).T, block.y.T, 1.0
    columns = rows[:-1]
    if centred:
        shift = columns.dot(block.weight if len(block.weight) else rows[-1]) / weight
        columns -= shift[:, None]
    else:
        shift = np.zeros(len(columns))
    weighted = rows * np.sqrt(block.weight) if len(block.weight) else rows
    gram = weighted.dot(weighted.T)
    for squares, mean in zip(gram.diagonal().tolist(), shift.tolist(), strict=False):
        if not (_LEAST + weight * mean * mean * _NEAR < squares < _MOST and abs(mean) < HUGE):
            return None
    return SmallTable(rows, weighted, gram, shift, weight)
