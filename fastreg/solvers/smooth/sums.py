"""The quadratic model of a loss at a point: from a pass over the rows, or from their Moments."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastreg.data.block import Block, frozen
from fastreg.data.design.coding import Coding
from fastreg.data.source import Source, Transformed
from fastreg.data.storage import Coefficients, storage_of
from fastreg.data.views.sample import draw_sample
from fastreg.solvers import choose
from fastreg.solvers.glm.null import null_model
from fastreg.solvers.losses import Family, Logistic, Loss
from fastreg.solvers.losses.fused import weighted_derivatives
from fastreg.solvers.losses.rows import quiet, weighted, with_offset
from fastreg.solvers.smooth.coordinates import largest_category
from fastreg.solvers.statistics.column_stats import column_stats
from fastreg.solvers.statistics.moments import Moments


class Sums(NamedTuple):
    """Over the rows of `[X - shift, 1]`. The Hessian is the expected one, in three parts."""

    value: float
    pearson: float  # the weighted, squared residuals of the quadratic model
    n_observations: int
    gradient: np.ndarray
    gram: np.ndarray  # of all columns but the levels of the largest category
    cross: Any  # of those levels with the rest: an array, or a sparse one if they are many
    diagonal: np.ndarray  # of the levels


def has_many_levels(coding: Coding) -> bool:
    """Whether the largest category is kept out of every dense matrix."""
    levels = largest_category(coding)
    return levels.stop - levels.start > choose.MOST_DENSE_LEVELS


def _parted(gram: np.ndarray, levels: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    strip = np.delete(gram, levels, axis=1)
    return np.delete(strip, levels, axis=0), strip[levels], gram.diagonal()[levels]


def _without_y(lower: np.ndarray, p: int) -> tuple[float, np.ndarray, np.ndarray]:
    """From a sandwich: the products of y with itself and with `[X 1]`, and those of `[X 1]`."""
    whole = np.tril(lower[: p + 2, : p + 2]) + np.tril(lower[: p + 2, : p + 2], -1).T
    strip = np.delete(whole, p, axis=1)
    return whole[p, p], strip[p], np.delete(strip, p, axis=0)


def _working(loss: Loss, margin: np.ndarray, block: Block) -> tuple[float, np.ndarray, np.ndarray]:
    """The summed loss, and the y and weights of the least squares that is its quadratic model."""
    value, slope, curvature = weighted_derivatives(loss, margin, block)
    if isinstance(loss, Family) and not loss.is_canonical:
        curvature = weighted(loss.information(margin), block)
    curvature = np.maximum(curvature, 1e-100 * np.abs(slope))  # which may have underflowed
    residuals = np.where(slope != 0, slope / curvature, 0.0)
    return value, frozen(residuals[:, None]), frozen(curvature)


@quiet
def _of_block(loss: Loss, model: Coefficients, apart: slice | None, block: Block) -> list[Any]:
    """The loss, the rows with weight, and a sandwich. Then the sums of any levels kept `apart`."""
    storage = block.storage  # which lays out its splines once for both products
    value, y, weight = _working(loss, with_offset(storage.matvec(model), block), block)
    if apart is None:
        return [
            value,
            block.n_weighted,
            storage.sandwich(y, weight, np.zeros(block.X.shape[1] + 1)),
        ]
    others = np.delete(np.arange(block.X.shape[1]), apart)
    rest, indicators = (storage_of(storage.columns(own)) for own in (others, np.r_[apart]))
    by_level = sp.csr_array(indicators.matrix().T.multiply(weight))
    lower = rest.sandwich(y, weight, np.zeros(len(others) + 1))
    of_levels = by_level @ rest.matrix(), by_level @ y[:, 0], by_level.sum(axis=1)
    return [value, block.n_weighted, lower, *of_levels]


def _merged(total: list[Any], part: list[Any]) -> list[Any]:
    return [*map(operator.iadd, total, part)]


def _as_sums(levels: slice, p: int, value: float, n: int, lower: np.ndarray, *apart: Any) -> Sums:
    if not apart:
        pearson, gradient, gram = _without_y(lower, p)
        return Sums(value, pearson, n, gradient, *_parted(gram, levels))
    cross, of_y, totals = apart
    pearson, gradient, gram = _without_y(lower, p - len(totals))
    cross = sp.csr_array(sp.hstack([cross, sp.csr_array(totals[:, None])], "csr"))
    return Sums(value, pearson, n, np.insert(gradient, levels.start, of_y), gram, cross, totals)


def _shifted(shift: np.ndarray, block: Block) -> Block:
    return block._replace(X=block.storage.shifted(shift))


def _largest_move(model: Coefficients, block: Block) -> float:
    return np.abs(block.storage.matvec(model)[0, block.full_weight() > 0]).max(initial=0.0)


def _model(params: np.ndarray) -> Coefficients:
    return Coefficients(params[None, :-1], params[-1:], reused=True)


def _shift(coding: Coding, centre: np.ndarray) -> np.ndarray:
    """The `centre` of the numeric columns. Any other column would no longer be sparse."""
    shift = np.zeros(coding.n_features)
    shift[coding.numeric_features] = centre[coding.numeric_features]
    return shift


class Rows(NamedTuple):
    """What a fit reads of its data. The functions take coefficients, and last an intercept."""

    sums: Callable[[np.ndarray], Sums]
    largest_move: Callable[[np.ndarray], float] | None  # of a margin, if one can grow without end
    sampled: Callable[[np.ndarray], Sums] | None  # `sums` from a sample, if the rows are many
    weight: float
    mean: np.ndarray
    variance: np.ndarray
    shift: np.ndarray
    intercept: float  # of the null model
    null_value: float
    has_dispersion: bool = True
    is_canonical: bool = True


def rows_of_source(source: Source, loss: Loss, fit_intercept: bool) -> Rows:
    coding, p = source.coding, source.n_features
    assert coding is not None
    null, source = null_model(loss, source, fit_intercept), source.as_stored()
    stats, levels, many = column_stats(source), largest_category(coding), has_many_levels(coding)
    if (shift := _shift(coding, stats.mean * stats.full * fit_intercept)).any():
        source = Transformed(source, partial(_shifted, shift))
    block_rows = choose.smooth_block_rows(source, stats.n_rows, (levels.stop - levels.start) * many)

    def sums(rows: Source, params: np.ndarray) -> Sums:
        of_block = partial(_of_block, loss, _model(params), levels if many else None)
        return _as_sums(levels, p, *rows.reduce(of_block, _merged, block_rows))

    def largest_move(step: np.ndarray) -> float:
        return source.reduce(partial(_largest_move, _model(step)), max)

    size, n_classes = choose.sample_size(source, stats.n_rows), 1 + isinstance(loss, Logistic)
    sample = draw_sample(source, stats.n_rows, n_classes, size) if size else None
    sampled = partial(sums, sample.source) if sample else None
    columns = stats.weight, stats.mean[:p], stats.variance[:p], shift
    of_loss = null.intercept[0], null.value, loss.has_dispersion, loss.is_canonical
    return Rows(partial(sums, source), largest_move, sampled, *columns, *of_loss)


def rows_of_moments(moments: Moments, fit_intercept: bool) -> Rows:
    """Those of half the squared error."""
    coding, p, variance = moments.coding, moments.n_features, moments.variance()
    assert coding is not None
    shift, level = _shift(coding, moments.mean * fit_intercept), moments.mean[p] * fit_intercept
    mean = np.append(moments.mean - np.append(shift, level) + moments.twofold_mean[1], 1.0)
    gram = np.pad(moments.cross, (0, 1)) + moments.weight * np.outer(mean, mean)  # of [X y 1]
    hessian = _parted(np.delete(np.delete(gram, p, axis=0), p, axis=1), largest_category(coding))

    def sums(params: np.ndarray) -> Sums:
        residual = np.r_[params[:-1], -1.0, params[-1] - level]
        products = gram @ residual
        squares, n = max(residual @ products, 0.0), moments.n_weighted or moments.n_rows
        return Sums(squares / 2, squares, n, np.delete(products, p), *hessian)

    columns = moments.weight, moments.mean[:p], variance, shift
    return Rows(sums, None, None, *columns, level, gram[p, p] / 2)
