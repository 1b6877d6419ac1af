"""From a block to what a Loss takes, and back: its offset and its weights."""

import numpy as np

from fastreg.data.block import Block

quiet = np.errstate(all="ignore")  # a decorator; overflow is found in the results instead


def with_offset(margins: np.ndarray, block: Block) -> np.ndarray:
    """The margins that a Loss takes, from (k, n) products. They are (n,) if k is 1."""
    if "offset" in block.extras:
        margins = margins + block.extras["offset"]
    return margins[0] if len(margins) == 1 else margins


def weighted(values: np.ndarray, block: Block) -> np.ndarray:
    """Each value times its row's weight. A row without weight gives 0, even for infinity."""
    return np.where(block.weight > 0, values * block.weight, 0.0) if len(block.weight) else values
