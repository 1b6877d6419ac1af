"""The levels of an unpenalised fit: those that it holds at 0, and those that it has no rows of."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from fastreg.data.block import Block
from fastreg.data.design.coding import Coding
from fastreg.data.design.references import needs_weights, with_levels
from fastreg.data.design.steps import relabelling
from fastreg.data.source import Source, Transformed
from fastreg.data.storage.base import Codes

_FEW_ROWS = 2**15


def sizes_in(block: Block) -> np.ndarray:
    """For each feature that is no plain number, the weighted sum of its squares."""
    if isinstance(block.X, Codes):  # whose levels are their own squares
        return block.storage.transpose_matvec(block.full_weight()[None])[0]
    return block.storage.deviations(np.zeros(block.X.shape[1]), block.weight)[1]


def levels_met(source: Source, skipped: Sequence[int] = ()) -> np.ndarray:
    """The `sizes` of `design.references`, which are 1 in the `skipped` columns.

    It reads until it has met every level, which is often within one block.
    """
    assert source.coding is not None
    sizes, wanted = np.ones(source.n_features), with_levels(source.coding, skipped)
    sizes[wanted] = 0.0
    short = min(source.block_rows, max(_FEW_ROWS, len(sizes)))  # several are read before it stops
    for found in source.recoded(np.asarray).map(sizes_in, short) if len(wanted) else ():
        sizes[wanted] += found[wanted]
        if sizes.all() and not needs_weights(source.coding):
            break
    return sizes


def for_scores(source: Source, coding: Coding) -> Source:
    """The source under a fit's coding. Only a row without weight may have an absent level."""
    return Transformed(source.with_coding(coding.changed()), partial(_refuse_absent, coding))


def _refuse_absent(coding: Coding, block: Block) -> Block:
    if sizes_in(block)[list(coding.absent)].any():
        with_weight = block.select(np.flatnonzero(block.full_weight()))
        relabelling(coding.changed(), coding.for_predictions(ignore_unknown=False))(with_weight)
    return block
