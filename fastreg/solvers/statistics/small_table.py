"""A small dense block as one array, for solvers whose cost is the number of their NumPy calls."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from fastreg.data.block import Block, frozen
from fastreg.data.source import Source
from fastreg.solvers import choose
from fastreg.solvers.statistics.column_stats import HUGE, TINY
from fastreg.solvers.statistics.measuring import moments_of_gram
from fastreg.solvers.statistics.moments import Moments

MOST_GROWTH = 300  # of a rounding error, by dependent columns or by a sum that cancels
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
    if not isinstance(block.X, np.ndarray):  # a step of the user's may have made it sparse
        return None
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


@cache
def identity(size: int) -> np.ndarray:
    return frozen(np.eye(size))


def easy_inverse(matrix: np.ndarray) -> np.ndarray | None:
    """The inverse of a Gram matrix, or None if a variance inflation factor is large."""
    _, inverse, failed = dposv(matrix, identity(len(matrix)))
    inflation = (inverse.diagonal() * matrix.diagonal()).tolist()
    return inverse if not failed and max(inflation) <= MOST_GROWTH else None


@np.errstate(all="ignore")
def easy_moments(source: Source) -> Moments | None:
    """The Moments in doubles, from one pass, if [X y] is small and well conditioned."""
    if not choose.is_small_and_narrow(source):
        return None
    block = source.read(slice(0, source.n_rows))
    if (table := small_table(block, True)) is None or easy_inverse(table.gram[:-1, :-1]) is None:
        return None
    source.count_pass()
    return moments_of_gram(block, table.gram, table.shift, refined=True, **names_of(source))


def names_of(source: Source) -> dict[str, Any]:
    """The fields that Moments take from a source without categories."""
    return {"feature_names": source.feature_names, "flat_target": source.flat_target}
