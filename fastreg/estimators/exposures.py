"""How much of the data stands behind each level of a model, and each stretch of its curves."""

from typing import Any

import numpy as np

from fastreg.data.block import Block


def has_exposure(model: Any) -> bool:
    """Whether an offset of this model is the logarithm of an exposure."""
    family = getattr(model, "family_", None)
    return getattr(family, "link", None) in ("log", "cloglog")


def exposures_of(block: Block, has_exposure: bool) -> np.ndarray:
    """Each row's weight, times its exposure if it has one."""
    if has_exposure and "offset" in block.extras:
        return block.full_weight() * np.exp(block.extras["offset"])
    return block.full_weight()
