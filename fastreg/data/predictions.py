"""Apply a linear model to rows, a block at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastreg.data.arrays import ArraySource
from fastreg.data.block import Block, frozen
from fastreg.data.source import Source
from fastreg.kernels.rows import Csr, margins

Finish = Callable[[np.ndarray], np.ndarray]
_MANY_TARGETS = 4  # from here on a matrix product beats a dot product per target


def block_margins(block: Block, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
    """`X @ coef.T + intercept` as (n, k), for `frozen` float64 coef (k, p) and intercept (k,)."""
    if len(coef) < _MANY_TARGETS or isinstance(block.X, Csr):
        out = np.empty((block.n_rows, len(coef)))
        finite = margins(block.X, coef, intercept, out)
    else:
        with np.errstate(all="ignore"):
            out = block.X @ coef.T
            out += intercept
        finite = bool(np.isfinite(out).all())
    if not finite:
        block.require_finite()
        raise ValueError("A prediction overflows. Rescale X, or check it for huge values.")
    return out


def predict(
    source: Source, coef: np.ndarray, intercept: np.ndarray, finish: Finish = np.asarray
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

    if isinstance(source, ArraySource) and 0 < source.n_rows * len(coef) <= source.block_rows:
        return apply(source.read(slice(None)))
    return source.recoded(_no_targets).collect(apply)


def _no_targets(labels: np.ndarray) -> np.ndarray:
    return np.empty((len(labels), 0))
