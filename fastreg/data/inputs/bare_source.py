"""The Source over plain arrays. Making their Design would be a third of the cost of a tiny fit."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from fastreg.data.block import Block, Index
from fastreg.data.design.coding import Coding
from fastreg.data.design.design import Design
from fastreg.data.inputs.arrays import ArraySource
from fastreg.data.inputs.held_source import HeldSource
from fastreg.data.tables.frames import as_frame
from fastreg.data.tables.matrices import READABLE, DenseMatrix
from fastreg.data.tables.table import Batch, Held


def are_bare(X: Any, *beside: Any) -> bool:
    """Whether X is a table of floats, and all of these are NumPy's own arrays or None."""
    if type(X) is not np.ndarray or X.ndim != 2 or not X.shape[1] or X.dtype not in READABLE:
        return False
    return {*map(type, beside)} <= {np.ndarray, type(None)}


class BareSource(HeldSource):
    """A HeldSource whose Design is made when it is first read."""

    def __init__(self, X: np.ndarray, y: np.ndarray | None, weight: np.ndarray | None) -> None:
        ArraySource.__init__(self, DenseMatrix(X), y, weight)
        self._given, self._learned = (X, {"y": y, "sample_weight": weight}), {}

    @cached_property
    def _table(self) -> Held:
        X, arrays = self._given
        return Held(as_frame(X), {role: own for role, own in arrays.items() if own is not None})

    @cached_property
    def design(self) -> Design:  # type: ignore[override]
        return Design.of(self._table, {})

    @cached_property
    def _batch(self) -> Batch:  # type: ignore[override]
        return self._table.batch

    def named_roles(self) -> None:
        return None

    def find_coding(self, categorical: Any) -> Coding | None:
        return None if categorical is None else super().find_coding(categorical)

    def fill_values(self) -> np.ndarray | None:
        return None if self.missing is None else super().fill_values()

    def with_settings(self, **settings: Any) -> Self:
        return self.changed(**settings)

    def read(self, index: Index) -> Block:
        return ArraySource.read(self, index)
