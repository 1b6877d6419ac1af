"""The levels of an unpenalised fit: those that it holds at 0, and those that it has no rows of."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from fastreg.data.block import Block
from fastreg.data.design.coding import Coding
from fastreg.data.design.steps import relabelling
from fastreg.data.source import Source, Transformed


def levels_with_rows(block: Block) -> np.ndarray:
    """For each feature that is a level, whether a row with weight has it."""
    return block.storage.transpose_matvec(block.full_weight()[None])[0] > 0


def levels_met(source: Source, spans: Iterable[slice] | None = None) -> np.ndarray:
    """For each feature, False if it is a level within these spans that no row with weight has.

    It reads until it has met every such level, which is often within one block.
    """
    assert source.coding is not None
    has_rows = np.ones(source.n_features, bool)
    for span in source.coding.spans.values() if spans is None else spans:
        has_rows[span] = False
    for found in source.recoded(np.asarray).map(levels_with_rows):
        has_rows |= found
        if has_rows.all():
            break
    return has_rows


def holding_first_levels(source: Source, fit_intercept: bool) -> Source:
    """The source with each category's first level that has rows held at 0."""
    if source.coding is None or source.coding.held:
        return source
    return source.with_coding(source.coding.holding_first(levels_met(source), fit_intercept))


def for_scores(source: Source, coding: Coding) -> Source:
    """The source under a fit's coding. Only a row without weight may have an absent level."""
    return Transformed(source.with_coding(coding.changed()), partial(_refuse_absent, coding))


def _refuse_absent(coding: Coding, block: Block) -> Block:
    if levels_with_rows(block)[list(coding.absent)].any():
        with_weight = block.select(np.flatnonzero(block.full_weight()))
        relabelling(coding.changed(), coding.for_predictions(ignore_unknown=False))(with_weight)
    return block
