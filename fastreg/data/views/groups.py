"""The rows of each group, for a source that has the extra "group"."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fastreg.data.block import Block, concatenate, frozen
from fastreg.data.design.levels import Levels, Tally
from fastreg.data.memory import require_memory
from fastreg.data.source import Source
from fastreg.data.tables.labels import encode
from fastreg.data.views.basic import Subset
from fastreg.kernels.small_moments import sort_by_group

BATCH_SIZE = 2**24  # values that one pass over a stream gathers


def rows_by_group(column: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The labels that occur. Label g has the rows `order[bounds[g]:bounds[g + 1]]`, rising."""
    encoded = encode(column, "groups")
    codes = frozen(encoded.codes, np.int64)
    counts = np.bincount(codes, minlength=len(encoded.labels))
    ends, order = counts.cumsum() - counts, np.empty(len(codes), np.int64)
    sort_by_group(codes, ends, order)
    return encoded.labels[counts > 0], np.append(0, ends[counts > 0]), order


def _tally(block: Block) -> Tally:
    return Tally.of(encode(block.extras["group"], "groups"), "groups")


def count_groups(source: Source) -> tuple[Levels, np.ndarray]:
    """The groups in sorted order, and the rows of each."""
    tally = source.targets().reduce(_tally)
    labels, counts = tally.counted()
    order = np.argsort(labels)
    return Levels(labels[order]), counts[order]


def _group_numbers(levels: Levels, block: Block) -> np.ndarray:
    return levels.codes(block.extras["group"])


def _among(levels: Levels, first: int, last: int, block: Block) -> list[Block]:
    numbers = _group_numbers(levels, block)
    rows = np.flatnonzero((first <= numbers) & (numbers < last))
    return [block.select(rows)] if len(rows) else []


def each_group(source: Source, levels: Levels, counts: np.ndarray) -> Iterator[Source | Block]:
    """A view of each group in turn. A stream gives copies instead, of several groups a pass."""
    if source.seekable:
        _, bounds, order = rows_by_group(source.targets().collect(partial(_group_numbers, levels)))
        yield from (Subset(source, rows) for rows in np.split(order, bounds[1:-1]))
        return
    sizes = counts * (source.row_size + source.n_targets)
    remedy = "Give an array or a memory map, whose groups are read in place."
    require_memory(32.0 * sizes.max(), f"A group of {counts.max():,} rows", remedy)
    batches = (sizes.cumsum() - sizes) // BATCH_SIZE
    for numbers in np.split(np.arange(len(counts)), np.flatnonzero(np.diff(batches)) + 1):
        among = partial(_among, levels, numbers[0], numbers[-1] + 1)
        parts: list[Block] = source.reduce(among, list.__iadd__)
        batch = concatenate(parts)
        _, bounds, order = rows_by_group(_group_numbers(levels, batch))
        yield from (batch.select(rows) for rows in np.split(order, bounds[1:-1]))
