"""A sample of the rows, to start from and to take curvature from. It never decides the result.

It takes one row from each stretch of `stride` rows, so sorted data is covered evenly. A rare class
gets a shorter stride. The choice depends on row numbers alone, so a stream, a cluster and an array
of the same rows give the same sample.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block, concatenate, frozen, pick
from fastreg.data.device import beside, fetched
from fastreg.data.hashing import scrambled
from fastreg.data.source import Source
from fastreg.data.threads import map_in_order
from fastreg.data.views.basic import InMemory

_PIECES = 4  # blocks in a sample, for the threads


class Sample(NamedTuple):
    source: InMemory  # each weight is multiplied by its row's stride, which `extras` holds too
    stride: float  # the mean of the classes' strides

    def thinned(self, factor: int) -> "Sample":
        parts = [block.select(np.arange(0, block.n_rows, factor)) for block in self.source.kept]
        kept = InMemory(self.source, [_reweighted(np.array([factor]), concatenate(parts))])
        return Sample(kept, self.stride * factor)


def _chosen_in(stretch: np.ndarray, stride: np.ndarray | int) -> np.ndarray:
    """The row that stands for each stretch, by a hash: a fixed offset could meet a period."""
    mixed = scrambled(stretch.astype(np.int64, copy=False))
    return stretch * stride + ((mixed >> 33) & (2**31 - 1)) % stride


def _classes(block: Block, n_classes: int) -> np.ndarray:
    y = block.y[:, 0]
    return y.astype(np.intp) if n_classes > 1 else np.zeros_like(y, np.intp)


def _reweighted(strides: np.ndarray, block: Block) -> Block:
    stride = beside(block.y, strides)[_classes(block, len(strides))]
    extras = {**block.extras, "stride": stride * block.extras.get("stride", 1.0)}
    return block._replace(weight=frozen(block.full_weight() * stride), extras=extras)


def _chosen_among(rows: range, stride: int) -> np.ndarray:
    chosen = _chosen_in(np.arange(rows.start // stride, -(-rows.stop // stride)), stride)
    return chosen[(rows.start <= chosen) & (chosen < rows.stop)] - rows.start


def _pick_from(strides: np.ndarray, block: Block) -> list[Block]:
    run = block.origin
    if isinstance(run, range) and run.step == 1 and (strides == strides[0]).all():
        return [block.select(beside(block.y, _chosen_among(run, int(strides[0]))))]
    rows = pick(block.origin, np.arange(block.n_rows, like=block.y))
    stride = beside(block.y, strides)[_classes(block, len(strides))]
    return [block.select(np.flatnonzero(_chosen_in(rows // stride, stride) == rows))]


def _draw(source: Source, n_rows: int, strides: np.ndarray) -> list[Block]:
    n_pieces = 2 if source.coding else _PIECES  # codes cost little beside each piece's Hessian
    n_pieces = 1 if source.device else n_pieces
    if source.seekable and (strides == (stride := int(strides[0]))).all():
        pieces = np.array_split(_chosen_among(range(n_rows), stride), n_pieces)
        return list(map_in_order(source.read, pieces, source.n_jobs))
    parts = source.reduce(partial(_pick_from, strides), list.__iadd__, source.long_block_rows)
    size = -(-len(parts) // n_pieces)
    return [concatenate(parts[first : first + size]) for first in range(0, len(parts), size)]


def draw_sample(source: Source, n_rows: int, n_classes: int, size: int) -> Sample | None:
    """About `size` rows, or None if they miss a class. A numeric y counts as one class."""

    def counts(blocks: list[Block]) -> np.ndarray:
        classes = [_classes(block, n_classes)[block.full_weight() > 0] for block in blocks]
        return fetched(np.bincount(np.concatenate(classes), minlength=n_classes))

    strides = np.full(n_classes, n_rows // size)
    found = counts(blocks := _draw(source, n_rows, strides))
    if found.min() * 5 * n_classes < found.sum():
        strides = np.maximum(1, strides * found * n_classes // found.sum())
        found = counts(blocks := _draw(source, n_rows, strides))
    if not found.all():
        return None
    kept = [_reweighted(strides, block) for block in blocks if block.n_rows]
    return Sample(InMemory(source, kept).changed(counters=()), float(strides.mean()))
