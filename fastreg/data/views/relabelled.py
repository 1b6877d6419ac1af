"""A source whose categories each hold a level at 0, as an unpenalised fit needs."""

import numpy as np

from fastreg.data.block import Block
from fastreg.data.source import Source


def levels_with_rows(block: Block) -> np.ndarray:
    """For each feature that is a level, whether a row with weight has it."""
    return block.storage.transpose_matvec(block.full_weight()[None])[0] > 0


def holding_first_levels(source: Source, fit_intercept: bool) -> Source:
    """The source with each category's first level that has rows held at 0.

    It reads until it has met every level, which is often within one block.
    """
    coding = source.coding
    if coding is None or coding.held:
        return source
    has_rows = np.zeros(coding.n_features, bool)
    has_rows[coding.numeric_features] = True
    for found in source.recoded(np.asarray).map(levels_with_rows):
        has_rows |= found
        if has_rows.all():
            break
    return source.with_coding(coding.holding_first(has_rows, fit_intercept))
