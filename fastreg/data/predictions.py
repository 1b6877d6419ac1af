"""Apply a linear model to rows, a block at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.data.device import doubted
from fastreg.data.inputs.arrays import ArraySource
from fastreg.data.source import BLOCK_SIZE, Source
from fastreg.data.storage import Coefficients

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
    at_hand = isinstance(source, ArraySource) and not source.device
    if at_hand and 0 < (source.n_rows or 0) * len(coef) <= source.block_rows:
        return np.ascontiguousarray(apply(source.read(slice(None))))
    return source.as_stored().for_every_row(apply, margin_rows(source, len(coef)))
