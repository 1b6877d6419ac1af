"""Measuring the Moments of a Source: a first read, and a second where it left too few digits."""

import functools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import iadd
from typing import Any, NamedTuple

import numpy as np

from fastreg.data import as_source
from fastreg.data.block import Block, frozen
from fastreg.data.design.coding import Coding
from fastreg.data.device import at_once, fetched, later, on_device
from fastreg.data.memory import require_memory
from fastreg.data.source import Source
from fastreg.data.storage.base import Codes
from fastreg.data.storage.cell_sums import CellSums
from fastreg.data.threads import count_threads, serial_blas
from fastreg.data.views.basic import uncompiled
from fastreg.data.views.polynomial import expand_block, unexpanded
from fastreg.kernels.twofold import centre
from fastreg.messages import IN_PYTHON
from fastreg.solvers import choose
from fastreg.solvers.linalg.pivoting import pivot
from fastreg.solvers.linalg.twofold import two_sum
from fastreg.solvers.statistics.block_gram import (
    cell_sums,
    shifted_gram,
    spread_over_levels,
    target_groups,
)
from fastreg.solvers.statistics.column_stats import (
    TINY,
    resolved_variance,
)
from fastreg.solvers.statistics.device_gram import device_gram
from fastreg.solvers.statistics.level_sums import commonest_levels, derive_levels
from fastreg.solvers.statistics.moments import Moments, merged_into, target_squares
from fastreg.solvers.statistics.polynomial_gram import PolynomialGram
from fastreg.solvers.statistics.refinement import refine
from fastreg.solvers.statistics.sliced_gram import sliced_moments
from fastreg.solvers.statistics.target_sums import fill_targets
from fastreg.solvers.takes import require_taken

Reducer = Callable[..., Any]  # `Source.reduce`, or the like for a single block

_LEAST_ROWS = 4096
_MOST_CROSSED_TARGETS = 2048  # by default, in `from_data`
_MOST_TARGET_VALUES = 2**23  # in a block, unless it would have too few rows


def _weighted_rows(block: Block) -> tuple[Any, Any]:
    """How many rows have weight, and the sum of the logs of those weights."""
    weight, n = block.weight, block.n_weighted
    if not len(weight):
        return n, 0.0
    if on_device(weight):
        return n, np.log(np.where(weight > 0, weight, 1.0)).sum()
    weight = weight if n == len(weight) else weight[weight > 0]
    if n > _LEAST_ROWS:  # a log costs as much as a narrow row's products, so eight share one
        with suppress(FloatingPointError), np.errstate(all="raise"):
            weight = np.append(weight[: n % 8], weight[n % 8 :].reshape(8, -1).prod(axis=0))
    return n, np.log(weight).sum()


def _counts(block: Block) -> tuple[Any, Any]:
    counts = _weighted_rows(block)
    return fetched(counts) if on_device(block.weight) else counts


def _moments(n_rows: int, counts: Any, *sums: Any, **fields: Any) -> Moments:
    fields.update(n_weighted=int(counts[0]), log_weight=float(counts[1]))
    return Moments(n_rows, *sums, **fields)


def moments_of_gram(block: Block, gram: np.ndarray, shift: np.ndarray, **fields: Any) -> Moments:
    """The block's Moments in plain doubles, from the full Gram matrix of `[X y] - shift` and 1."""
    weight = float(gram[-1, -1])
    miss = gram[-1, :-1] / weight
    mean, cross = np.array(two_sum(shift, miss)), np.zeros((2, len(shift), len(shift)))
    miss *= weight**0.5
    np.subtract(gram[:-1, :-1], miss[:, None] * miss, out=cross[0])
    p = block.X.shape[1]
    return _moments(block.n_rows, _counts(block), p, (weight, 0.0), mean, cross, **fields)


def first_moments(block: Block, exact: bool, between_targets: bool = False) -> Moments:
    """The moments from one read of a block. They are refined only if `exact`."""
    p, k = block.X.shape[1], block.y.shape[1]
    square = between_targets or k <= choose.MANY_TARGETS
    weight, mean = (0.0, 0.0), np.zeros((2, p + k))
    cross = np.zeros((2, p + k if square else p + 1, p + k))
    if len(block.weight) and not block.weight.any():
        block.require_finite()
    elif square and block.storage.is_plain and not exact:
        gram, shift = shifted_gram(block, exact)
        return moments_of_gram(block, gram[0], shift, refined=False)
    elif square and block.storage.is_plain and not on_device(block.X):
        weight = sliced_moments(block, mean, cross, n_slices=3)
    elif square:
        weight = centre(*shifted_gram(block, exact), mean, cross)
    elif not (exact or on_device(block.X)):
        part = first_moments(block._replace(y=frozen(block.y[:, :0])), exact)
        weight, mean[:, :p] = part.twofold_weight, part.twofold_mean
        cross[:, :p, :p] = part.twofold_cross
        fill_targets(block, mean, cross)
    else:
        for columns, group in target_groups(block):
            part = first_moments(group, exact, between_targets=True)
            weight, mean[:, columns] = part.twofold_weight, part.twofold_mean
            cross[:, :p, columns] = part.twofold_cross[:, :p]
            cross[:, p, columns[p:]] = target_squares(part.twofold_cross, p)
    return _moments(block.n_rows, _counts(block), p, weight, mean, cross, exact)


def _sharper_moments(block: Block) -> Moments:
    """The moments of a dense block to 22 digits, which refines any pivot that is not faint."""
    p, q = block.X.shape[1], block.X.shape[1] + block.y.shape[1]
    mean, cross = np.zeros((2, q)), np.zeros((2, q, q))
    weight = sliced_moments(block, mean, cross, n_slices=1) if block.total_weight else (0.0, 0.0)
    return _moments(block.n_rows, _counts(block), p, weight, mean, cross, True)


def _centred(n_rows: int, counts: Any, p: int, gram: np.ndarray, shift: np.ndarray) -> Moments:
    q = len(shift)
    mean, cross = np.zeros((2, q)), np.zeros((2, q, q))
    weight = centre(gram, shift, mean, cross) if gram[0, q, q] else (0.0, 0.0)
    return _moments(n_rows, counts, p, weight, mean, cross, False)


def _device_moments(block: Block) -> Moments:
    """`first_moments`, which come `later`, so that the pass waits for the device once."""
    sizes = block.n_rows, _weighted_rows(block), block.X.shape[1]
    return later(_centred, *sizes, *device_gram(block, False))


class _ByCell(NamedTuple):
    """The first moments of rows with categories, before they become a p x p matrix."""

    counts: np.ndarray  # as from `_weighted_rows`
    sums: CellSums


def _by_cell(block: Block) -> _ByCell | Moments:
    if not isinstance(block.X, Codes):  # rows that waited in `partial_fit` are spelled out
        return first_moments(block, exact=False, between_targets=True)
    return _ByCell(np.array(_weighted_rows(block), float), cell_sums(block))


def _coded_moments(reduce: Reducer) -> Moments:
    def merge(total: Any, part: Any) -> _ByCell | Moments:
        is_centred = isinstance(total, Moments)
        return merged_into(total, part) if is_centred else _ByCell(*map(iadd, total, part))

    if isinstance(found := reduce(_by_cell, merge), Moments):
        return found
    counts, sums = found
    return _centred(sums.n_rows, counts, sums.grouping.width, *spread_over_levels(sums))


def _polynomial_moments(gram: PolynomialGram, most_expanded: int, block: Block) -> Moments:
    """`first_moments` of a block's expansion."""
    if (found := gram.shifted_gram(block)) is None:
        starts = range(0, block.n_rows, most_expanded)
        runs = (block.select(slice(start, start + most_expanded)) for start in starts)
        parts = (first_moments(expand_block(gram.terms, run), exact=False) for run in runs)
        return functools.reduce(merged_into, parts)
    return _centred(block.n_rows, _weighted_rows(block), gram.terms.width, *found)


class FirstRead(NamedTuple):
    """The moments of a seekable source are those `of_block` for each block of `source`."""

    source: Source
    of_block: Callable[[Block], Moments]
    block_rows: int


def polynomial_read(source: Source) -> FirstRead | None:
    """The way to the first moments of an expansion that shares its sums, if this source is one."""
    n, k, rows = source.n_rows or 0, source.n_targets, moments_block_rows(source)
    suits = source.seekable and not source.is_sparse and k <= choose.MANY_TARGETS
    if not (suits and n >= choose.LEAST_POLYNOMIAL_ROWS and (found := unexpanded(source))):
        return None
    factors, terms = found
    if terms.distinct or terms.highest < 2:
        return None
    of_block = partial(_polynomial_moments, PolynomialGram(terms, k), rows)
    return FirstRead(factors, of_block, max(rows, factors.block_rows))


def exact_is_free(n_rows: int, n_features: int, n_targets: int) -> bool:
    groups = 1 + n_targets // choose.MANY_TARGETS
    return n_rows * n_features**2 * groups <= choose.FREE_EXACT_SUMS


def _second_read(
    first: Moments,
    reduce: Reducer,
    suffices: Callable[[Moments], bool] = lambda first: False,
    n_jobs: int | None = 1,
    is_dense_here: bool = False,
) -> Moments:
    """Moments that are `refined`, unless the first suffice. Only weak directions take a read."""
    if first.refined or first.weight == 0:
        return replace(first, refined=True)
    derived = commonest_levels(first.coding, first.twofold_mean)
    derive = partial(derive_levels, first.coding, derived, first.twofold_mean, first.twofold_cross)
    derive()
    if suffices(first):
        return first
    p, weight, squares = first.n_features, first.weight, first.squares
    variance = resolved_variance(squares[:p] / weight, first.mean[:p])
    variance[derived] = 0.0
    diagonal = weight * variance * (variance > TINY**2)
    pivoted = pivot(first.twofold_cross[0, :p, :p], diagonal, n_jobs)
    if n_weak := len(pivoted.weak):
        is_square = is_dense_here and first.is_square
        if is_square and pivoted.is_clear and choose.slices_weak_columns(first.n_rows, p, n_weak):
            return reduce(_sharper_moments, merged_into)
        # Exact sums cost no more on few columns, or on hardly more rows than weak columns.
        nearly_dependent = pivoted.lower.shape[1] > pivoted.n_strong
        if (p <= choose.CHEAP_EXACT_FEATURES and nearly_dependent) or first.n_rows <= 3 * n_weak:
            exact = partial(first_moments, exact=True, between_targets=first.is_square)
            return reduce(exact, merged_into)
        refine(weight, first.twofold_mean, first.twofold_cross, squares, pivoted, reduce, n_jobs)
        derive()
    return replace(first, refined=True)


def block_moments(
    block: Block, between_targets: bool = False, coding: Coding | None = None
) -> Moments:
    """The refined moments of one block, which is read again if need be while it is at hand."""

    def reduce(function: Callable[[Block], Any], merge: Any = None) -> Any:
        with at_once():
            return function(block)

    exact = exact_is_free(block.n_rows, block.X.shape[1], block.y.shape[1])
    first = replace(first_moments(block, exact, between_targets), coding=coding)
    return replace(_second_read(first, reduce), coding=None)


def moments_size(source: Source, between_targets: bool = False) -> float:
    """The bytes that the Moments of this source hold."""
    p, k = source.n_features, source.n_targets
    return 16.0 * (p + k + 1) * (p + 1 + (k if between_targets else min(k, choose.MANY_TARGETS)))


def moments_bytes(source: Source, between_targets: bool = False) -> float:
    """The working memory of `measure`: each block in flight carries its own matrices."""
    blocks = np.ceil((source.n_rows or np.inf) / moments_block_rows(source))
    in_flight = min(blocks, count_threads(source.n_jobs) + 1)
    return 1.5 * moments_size(source, between_targets) * (1 + in_flight)


def require_moments_fit(source: Source, between_targets: bool = False) -> None:
    require_memory(
        moments_bytes(source, between_targets),
        f"The moments of {source.n_features:,} features",
        f"Use fewer features or targets.{IN_PYTHON}fit the rows themselves with solver='auto'.",
    )


def moments_block_rows(source: Source) -> int:
    """Enough rows that building a block's matrix outweighs centring and merging it."""
    rows = max(_LEAST_ROWS, 2 * source.n_features)
    if source.is_sparse:
        rows = int(8 * (source.n_features / (source.row_size + 2)) ** 2)
    if source.coding is not None:  # a block takes about as much memory as its matrices do
        rows = int((10 if source.seekable else 2) * source.n_features**2 / (source.row_size + 2))
    if source.n_targets > choose.MANY_TARGETS:
        rows = min(rows, max(_MOST_TARGET_VALUES // source.n_targets, 2 * source.n_features, 256))
    if source.n_rows is not None:
        rows = min(rows, -(-source.n_rows // 2))
    return max(source.long_block_rows, rows)


@serial_blas
def measure(
    source: Source,
    suffices: Callable[[Moments], bool] = lambda first: False,
    between_targets: bool = False,
) -> Moments:
    """The moments of a source.

    A stream is read once. Arrays are read again if they have weak directions, unless the caller
    finds that those of the first pass suffice, as they may under a penalty. So are Parquet files
    with categories, where looking for weak directions in each block would cost more than the pass.
    """
    require_moments_fit(source, between_targets)
    coding, polynomial = source.coding, polynomial_read(source)
    source = uncompiled(source) if choose.is_small(source) else source.as_stored()
    rows = moments_block_rows(source)
    reduce = partial(source.reduce, block_rows=rows)
    if source.n_rows is None or (coding is None and not source.seekable):
        moments = reduce(
            partial(block_moments, between_targets=between_targets, coding=coding), merged_into
        )
    else:
        exact = exact_is_free(source.n_rows, source.n_features, source.n_targets)
        of_block: Callable[[Block], Moments]
        of_block = partial(first_moments, exact=exact, between_targets=between_targets)
        square = between_targets or source.n_targets <= choose.MANY_TARGETS
        if source.device and square and not exact:  # exact sums are for less than one block
            of_block = _device_moments
        if coding is not None and square and not exact:
            moments = _coded_moments(reduce)
        else:
            first = polynomial or FirstRead(source, of_block, rows)
            moments = first.source.reduce(first.of_block, merged_into, first.block_rows)
        is_dense_here = not (source.is_sparse or source.device or coding)
        moments = replace(moments, coding=coding)
        moments = _second_read(moments, reduce, suffices, source.n_jobs, is_dense_here)
    names, flat = source.feature_names, source.flat_target
    return replace(moments, feature_names=names, flat_target=flat, coding=coding)


def from_data(
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    n_jobs: int | None = None,
    between_targets: bool | None = None,
    categorical: Any = None,
) -> Moments:
    """The Moments of arrays or a Source, in one pass. Nearly dependent arrays get a second.

    `between_targets` keeps the products between targets, which `cross` shows. They cost the
    square of the number of targets, so by default they are kept for up to 2,048.
    `categorical` is as in the estimators.
    """
    source = as_source(X, y, sample_weight)
    require_taken("Moments", ["device"], source)
    if n_jobs is not None:
        source = source.configured(n_jobs, source.verbose)
    if between_targets is None:
        between_targets = source.n_targets <= _MOST_CROSSED_TARGETS
    return measure(source.categorised(categorical), between_targets=between_targets)


Moments.from_data = staticmethod(from_data)  # here, since measuring builds on the class
