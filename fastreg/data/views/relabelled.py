"""A source with categories, read by another Coding: other levels, another order, or held ones."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastreg.data.block import Block
from fastreg.data.design.coding import Coding, require_same_categories
from fastreg.data.design.levels import UNKNOWN
from fastreg.data.source import Source
from fastreg.data.storage.coded import Coded
from fastreg.data.storage.sparse import Sparse
from fastreg.data.views.basic import Transformed


def relabelled(source: Source, wanted: Coding) -> Source:
    """A view of a source that has a coding of the same columns."""
    require_same_categories(wanted, source.coding)
    assert source.coding is not None
    if source.coding.is_like(wanted):
        return source
    return Transformed(source, relabelling(source.coding, wanted)).coded_as(wanted)


def relabelling(own: Coding, wanted: Coding) -> Callable[[Block], Block]:
    """The step from blocks of one coding to blocks of the other. Levels match by label."""
    places = own.places_in(wanted)
    unknown = places == UNKNOWN
    places[unknown | np.isin(places, wanted.held)] = wanted.n_features
    refused = np.flatnonzero(unknown & (not wanted.ignore_unknown))
    return partial(_relabel, own, wanted, places, refused)


def _relabel(
    own: Coding, wanted: Coding, places: np.ndarray, refused: np.ndarray, block: Block
) -> Block:
    if len(refused):
        rows, columns = block.storage.matrix()[:, refused].nonzero()
        for row, feature in zip(rows[:1], refused[columns[:1]], strict=True):
            j = next(j for j, span in own.spans.items() if feature < span.stop)
            label = own.levels[j].listed()[feature - own.spans[j].start]
            wanted.levels[j].refuse(own.title(j), label, int(block.origin[row]))
    storage = block.storage
    assert isinstance(storage, Coded | Sparse)
    return block._replace(X=storage.moved(places, wanted.n_features), names=wanted.feature_names)


def levels_with_rows(block: Block) -> np.ndarray:
    """For each feature that is a level, whether a row with weight has it."""
    return block.storage.transpose_matvec(block.full_weight()[None])[0] > 0


def holding_first_levels(source: Source, fit_intercept: bool) -> Source:
    """The source with each category's first level that has rows held at 0.

    It reads until it has met the very first levels, which is nearly always within one block.
    """
    coding = source.coding
    if coding is None or coding.held:
        return source
    firsts = [span.start for span in coding.spans.values() if span.stop > span.start]
    has_rows = np.zeros(coding.n_features, bool)
    for block in source.recoded(np.asarray).blocks():
        has_rows |= levels_with_rows(block)
        if has_rows[firsts].all():
            break
    return source.with_coding(coding.holding_first(has_rows, fit_intercept))
