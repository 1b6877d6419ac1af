"""A design's steps for blocks that are already made: other levels, and filled blanks."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.data.design.coding import Coding
from fastreg.data.design.levels import UNKNOWN
from fastreg.data.storage.base import Codes, Curves, with_codes
from fastreg.data.storage.coded import Coded
from fastreg.data.storage.curved import Curved
from fastreg.data.storage.sparse import Sparse
from fastreg.kernels.rows import Csr


def relabelling(own: Coding, wanted: Coding) -> Callable[[Block], Block]:
    """The step from blocks of one coding to blocks of the other. Levels match by label."""
    places = wanted.as_read(own.places_in(wanted))
    refused = np.flatnonzero(places == UNKNOWN)
    places[refused] = wanted.n_features
    return partial(_relabel, own, wanted, places, refused)


def _relabel(
    own: Coding, wanted: Coding, places: np.ndarray, refused: np.ndarray, block: Block
) -> Block:
    if len(refused):
        rows, columns = block.storage.matrix()[:, refused].nonzero()
        for row, feature in zip(rows[:1], refused[columns[:1]], strict=True):
            wanted.refuse(*own.label_of(feature), int(block.origin[row]))
    storage = block.storage
    assert isinstance(storage, Coded | Curved | Sparse)
    return block._replace(X=storage.moved(places, wanted.n_features), names=wanted.feature_names)


def _filled(values: np.ndarray, fill_values: np.ndarray) -> np.ndarray:
    """`values` itself if it holds no NaN."""
    blank = np.isnan(values)
    return frozen(np.where(blank, fill_values, values)) if blank.any() else values


def fill_block(fill_values: np.ndarray, block: Block) -> Block:
    """`fill_values` has an entry for each column that holds numbers."""
    X = block.X
    if isinstance(X, Codes | Curves):
        codes = X.codes if isinstance(X, Curves) else X
        dense = codes.dense if block.storage.is_finite() else _filled(codes.numbers, fill_values)
        return block._replace(X=with_codes(X, codes._replace(dense=dense)))
    if isinstance(X, Csr):
        return block._replace(X=X._replace(data=_filled(X.data, fill_values[X.indices])))
    return block._replace(X=_filled(X, fill_values))
