"""The squared error of many models at once: from rows in one pass, or from Moments in none."""

from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.data.folds.cells import EMPTY_FOLD
from fastreg.data.predictions import block_margins, margin_rows
from fastreg.data.source import Source
from fastreg.solvers.cross_validation.driver import Fits
from fastreg.solvers.linalg.twofold import widened
from fastreg.solvers.statistics.column_stats import (
    ColumnStats,
    block_stats,
    resolved_variance,
)
from fastreg.solvers.statistics.moments import Moments


class Errors(NamedTuple):
    mse: np.ndarray  # (targets, models), weighted
    variance: np.ndarray  # (targets,), of y
    n_rows: int


def errors(data: Source | Moments, fits: Fits, train: Source | Moments) -> Errors:
    """The errors on `data` of the models that were fitted to `train`."""
    if not isinstance(data, Moments):
        return errors_on_rows(data, fits, EMPTY_FOLD)
    coef, intercept, _ = fits
    assert isinstance(train, Moments)
    k, m, p = coef.shape
    products = data.products(centred=True)
    gram, xy, yy = products.gram[0, :p, :p], products.xy[0, :, None], products.yy[0, :, None]
    slopes = (coef.reshape(k * m, p) @ gram).reshape(k, m, p) - 2 * xy
    squares = np.einsum("tmj,tmj->tm", slopes, coef) + yy
    terms = (np.abs(coef) @ np.sqrt(gram.diagonal().clip(0)) + np.sqrt(yy.clip(0))) ** 2
    if data.refined and (cancelled := squares < 1e-6 * terms).any():
        targets = cancelled.nonzero()[0]
        squares[cancelled] = products.residuals(widened(coef[cancelled]), targets)[1][0]
    # An intercept puts the fit through the training means. Their distance from these means
    # keeps the digits that the intercept itself loses to a large offset.
    drift = (data.twofold_mean - train.twofold_mean).sum(axis=0)
    through, plain = (coef @ mean[:p] - mean[p:, None] for mean in (drift, data.mean))
    mse = squares.clip(0) / data.weight + np.where(intercept != 0, through, plain) ** 2
    return Errors(mse, resolved_variance(data.squares / data.weight, data.mean)[p:], data.n_rows)


def errors_on_rows(source: Source, fits: Fits, if_weightless: str) -> Errors:
    k, m, p = fits.coef.shape
    coef, intercept = frozen(fits.coef.reshape(k * m, p)), frozen(fits.intercept.ravel())

    def of_block(block: Block) -> ColumnStats:
        residuals = block.y.repeat(m, axis=1) - block_margins(block, coef, intercept)
        return block_stats(block._replace(X=frozen(residuals)))

    block_rows = margin_rows(source, k * m)
    stats = source.reduce(of_block, ColumnStats.merged, block_rows)
    if stats.weight == 0:
        raise ValueError(if_weightless)
    mse = (stats.variance + stats.mean**2)[:-k].reshape(k, m)
    return Errors(mse, resolved_variance(stats.variance, stats.mean)[-k:], stats.n_rows)
