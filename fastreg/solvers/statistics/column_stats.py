"""Each column's mean and variance, in one pass and without a p x p matrix."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block, column_label
from fastreg.data.device import doubted, on_device
from fastreg.data.memory import require_room_to_fit
from fastreg.data.source import Source, Transformed
from fastreg.data.storage import Stored, storage_of
from fastreg.data.storage.plain import plain
from fastreg.solvers.linalg.twofold import EPS
from fastreg.solvers.statistics.centring import Centring, far_from_zero

HUGE, TINY = 1e150, 1e-140  # beyond these, squares overflow or lose digits to underflow
NO_WEIGHT = "Every `sample_weight` is zero. Give at least one row a weight above zero."
_SAMPLED = (np.arange(9) + 0.5) / 9  # how far through a block the rows of `typical_row` lie


def refuse_magnitude(
    column: int, n_features: int, size: str, names: np.ndarray | None = None
) -> ValueError:
    name = f"Column {column_label(column, names)} of X" if column < n_features else "y"
    return ValueError(
        f"{name} holds values too {size} to square in float64. Rescale it (and any weights), "
        f"so that its size and spread lie between {TINY:g} and {HUGE:g}."
    )


def require_in_range(block: Block, squares: np.ndarray, mean: np.ndarray) -> None:
    """Raise if the sums of a block's columns, [X y], show NaN, infinity or overflow."""
    within = (squares < HUGE**2) & (np.abs(mean) < HUGE)
    if doubted(~within.all()):
        block.require_finite()
        raise refuse_magnitude(int(within.argmin()), block.X.shape[1], "large", block.column_names)


def resolved_variance(variance: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """The variance, or 0 where a column varies by no more than the rounding of its values."""
    return np.where(variance > (EPS * mean) ** 2, variance, 0.0)


def typical_row(block: Block) -> np.ndarray:
    """The median of [X y] over a few rows that have weight.

    As a shift it beats their mean: a constant column becomes exactly zero, a sparse one stays
    sparse, and whole numbers stay whole.
    """
    if len(block.weight):
        counted = np.cumsum(block.weight > 0)
        rows = np.searchsorted(counted, _SAMPLED * counted[-1])
    else:
        rows = (_SAMPLED * block.n_rows).astype(np.intp)
    X = storage_of(block.storage.rows(rows)).toarray()
    if block.storage.is_sparse:  # a shift makes a column dense, so it must be nearly that
        X = X * X[3:].all(axis=0)
    sample = np.concatenate([X, block.y[rows]], axis=1).astype(np.float64, copy=False)
    return np.sort(sample, axis=0)[len(rows) // 2]


def better_shift(gram: np.ndarray, shift: np.ndarray) -> np.ndarray | None:
    """A shift nearer the means, if centring this sandwich would cancel more than a digit."""
    q = len(shift)
    miss = gram[q, :q] / gram[q, q]
    astray = miss * gram[q, :q] > 0.95 * gram.diagonal()[:q]
    return shift + astray * miss if doubted(astray.any()) else None


def settled_gram(block: Block, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sandwich with a leading axis of 1, and its shift, which moves if it was far off."""
    for attempts_left in 2, 1, 0:
        gram = block.storage.sandwich(block.y, block.weight, shift)
        require_in_range(block, gram.diagonal()[: len(shift)], shift)
        if not attempts_left or (better := better_shift(gram, shift)) is None:
            break
        shift = better
    return gram[None], shift


class ColumnStats(NamedTuple):
    """Weighted statistics of the columns of [X y]."""

    n_rows: int
    weight: float
    mean: np.ndarray
    variance: np.ndarray
    full: np.ndarray  # True only if every row with weight stores the column

    def merged(self, other: "ColumnStats") -> "ColumnStats":
        weight = self.weight + other.weight
        share, step = other.weight / (weight or 1.0), other.mean - self.mean
        variance = (1 - share) * (self.variance + share * step**2) + share * other.variance
        mean = self.mean + share * step
        return ColumnStats(
            self.n_rows + other.n_rows, weight, mean, variance, self.full & other.full
        )


def _mean_and_variance(X: Stored, weight: np.ndarray, total: float) -> tuple[np.ndarray, ...]:
    """Each column's mean and variance, about one row or zero, and again if that lies far out."""
    storage, shift = storage_of(X), np.zeros(X.shape[1])
    if X.shape[0] and on_device(X):  # a row's number is not waited for
        shift = shift + X[np.reshape(weight.argmax(), 1) if len(weight) else slice(1)][0]
    elif X.shape[0] and not storage.is_sparse:
        row = int(weight.argmax()) if len(weight) else 0
        shift += storage_of(storage.rows(slice(row, row + 1))).toarray()[0]
    for _ in range(2):
        sums, squares, full = storage.deviations(shift, weight)
        miss = sums / total
        shift, variance = shift + miss, squares / total - miss**2
        if not doubted((miss**2 > 100 * variance).any()):
            break
    return shift, variance, full


def block_stats(block: Block) -> ColumnStats:
    weight = block.total_weight
    with np.errstate(all="ignore"):
        total = weight + (weight == 0)
        y = plain(block.y) if block.storage.is_plain else block.y
        parts = [_mean_and_variance(part, block.weight, total) for part in (block.X, y)]
        mean, variance, full = map(np.concatenate, zip(*parts, strict=True))
        require_in_range(block, variance * weight, mean)
    return ColumnStats(block.n_rows, weight, mean, variance, full | (weight == 0))


def stats_block_rows(source: Source) -> int:
    """Rows that outweigh their block's statistics, which have an entry for every column."""
    if not source.seekable or source.coding is not None:
        return source.long_block_rows
    return max(source.long_block_rows, int(25 * source.n_features / source.row_size))


def column_stats(source: Source) -> ColumnStats:
    """The statistics, from one pass that also finds NaN. A constant column has variance 0."""
    require_room_to_fit(source.n_features)
    stats = source.reduce(block_stats, ColumnStats.merged, stats_block_rows(source))
    if stats.weight == 0:
        raise ValueError(NO_WEIGHT)
    tiny = (stats.variance < TINY**2) & (stats.mean != 0) & (np.abs(stats.mean) < TINY)
    if tiny[: source.n_features].any():
        raise refuse_magnitude(int(tiny.argmax()), source.n_features, "small", source.feature_names)
    return stats._replace(variance=resolved_variance(stats.variance, stats.mean))


def _subtract(shift: np.ndarray, block: Block) -> Block:
    return block._replace(X=block.storage.shifted(shift))


def without_offsets(
    source: Source, stats: ColumnStats, digits: float = 8
) -> tuple[Source, np.ndarray]:
    """A view of `X - shift`, and that shift. It is zero unless a mean dwarfs its column's spread.

    Centring by algebra would cancel over `digits` digits of such a column, as of a timestamp.
    """
    p = source.n_features
    mean, variance = stats.mean[:p], stats.variance[:p]
    offset = stats.full[:p] & (variance > 0) & far_from_zero(mean, variance, digits)
    shift = np.where(offset, mean, 0.0)
    return (Transformed(source, partial(_subtract, shift)) if offset.any() else source), shift


def centred_view(source: Source, fit_intercept: bool) -> tuple[Source, Centring]:
    """A view of `X - centring.shift`, and its Centring. It takes one pass, or two if it shifts.

    A mean far from zero is rounded by much, so the second pass measures what the shift has left.
    """
    stats, shift = column_stats(source), np.zeros(source.n_features)
    if fit_intercept:
        source, shift = without_offsets(source, stats, digits=4)
    if shift.any():
        stats = column_stats(source)
    centring = Centring.of(stats.weight, stats.mean, stats.variance, len(shift), fit_intercept)
    return source, centring._replace(shift=shift)
