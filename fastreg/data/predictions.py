"""Apply a linear model to rows, a block at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastreg.data.block import Block, Index, frozen
from fastreg.data.device import doubted
from fastreg.data.inputs.arrays import ArraySource
from fastreg.data.source import BLOCK_SIZE, Source
from fastreg.data.storage import Coefficients
from fastreg.data.storage.dense import MANY_VECTORS
from fastreg.data.tables.matrices import Matrix
from fastreg.kernels.layout import margins_by_columns

Finish = Callable[[np.ndarray], np.ndarray]


def unchanged(margins: np.ndarray) -> np.ndarray:
    return margins


def block_margins(block: Block, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
    """`X @ coef.T + intercept + offset` as (n, k), for coef (k, p) and intercept (k,)."""
    out = block.storage.matvec(Coefficients(coef, intercept)).T
    if "offset" in block.extras:
        out = out + block.extras["offset"][:, None]
    if doubted(~np.isfinite(out).all()):
        block.require_finite()
        raise ValueError("A prediction overflows. Rescale X, or check it for huge values.")
    return out


def margin_rows(source: Source, n_margins: int) -> int:
    """Rows in a block, so few that its margins too are no more than a block's worth of values."""
    if source.device:
        return int(source.block_rows / (1 + n_margins / (source.row_size + 4))) + 1
    return min(source.block_rows, BLOCK_SIZE // n_margins + 1)


class _ColumnMargins(Matrix):
    """The margins of a matrix that is stored by columns. Transposing it would cost more."""

    def __init__(self, source: ArraySource, coef: np.ndarray, intercept: np.ndarray) -> None:
        self._source, self._coef, self._intercept = source, coef, intercept
        self.shape = source.n_rows, len(coef)

    @property
    def row_size(self) -> float:
        return self._source.row_size

    def rows(self, index: Index) -> np.ndarray:
        cells = self._source.matrix.cells(index).view()
        cells.setflags(write=False)
        out = self._intercept[:, None].repeat(len(cells), axis=1)
        margins_by_columns(cells, self._coef, out)
        if not np.isfinite(out).all():  # the usual way says why
            return block_margins(self._source.read(index), self._coef, self._intercept)
        return np.ascontiguousarray(out.T)


def predict(
    source: Source, coef: np.ndarray, intercept: np.ndarray, finish: Finish = unchanged
) -> Any:
    """`finish` of every block's margins, joined. It may turn them into probabilities or labels."""
    coef, intercept = frozen(coef, np.float64), frozen(intercept, np.float64)
    if coef.shape != (len(intercept), source.n_features):
        raise ValueError(
            f"X has {source.n_features} features, but coef has shape {coef.shape} and intercept "
            f"{intercept.shape}. Pass the columns that the model was fitted on."
        )

    def apply(block: Block) -> np.ndarray:
        return finish(block_margins(block, coef, intercept))

    source = source.without_targets()
    if isinstance(source, ArraySource) and source.n_rows and not source.device:
        if source.n_rows * len(coef) <= source.block_rows:
            return np.ascontiguousarray(apply(source.read(slice(None))))
        if source.matrix.by_columns and len(coef) < MANY_VECTORS and not source.extra_names:
            rows = ArraySource(_ColumnMargins(source, coef, intercept))
            rows = rows.configured(source.n_jobs, source.verbose)
            return rows.collect(lambda block: finish(np.asarray(block.X)))
    return source.for_every_row(apply, margin_rows(source, len(coef)))
