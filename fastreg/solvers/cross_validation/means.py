"""The weighted mean over the rows of some measure of many models, in one pass."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fastreg.data.block import Block
from fastreg.data.device import stacked
from fastreg.data.source import Source

WeightedSum = Callable[[Any, Block], Any]  # of a model's terms over the rows of a block


def _sums(weighted_sum: WeightedSum, models: Sequence[Any], block: Block) -> np.ndarray:
    return stacked([*(weighted_sum(model, block) for model in models), block.total_weight])


def weighted_means(
    source: Source,
    weighted_sum: WeightedSum,
    models: Sequence[Any],
    if_weightless: str,
    block_rows: int | None = None,
) -> np.ndarray:
    """For each model, its `weighted_sum` over all blocks, divided by the total weight."""
    sums = source.reduce(partial(_sums, weighted_sum, models), block_rows=block_rows)
    if not sums[-1]:
        raise ValueError(if_weightless)
    return sums[:-1] / sums[-1]
