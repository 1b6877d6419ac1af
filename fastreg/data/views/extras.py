"""The view that gives a stream or files extras which the user holds as arrays."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fastreg.data.block import Block
from fastreg.data.device import beside
from fastreg.data.inputs.arrays import NUMBERS, Extras, checked_extra, require_one_per_row
from fastreg.data.source import Loader, Source
from fastreg.data.tables.matrices import as_array
from fastreg.data.views.basic import View


class WithArrays(View):
    """Each array has a value for every row of the user's data, also for those that are dropped.

    One number may stand for every row's offset.
    """

    def __init__(self, parent: Source, extras: Extras) -> None:
        super().__init__(parent)
        self._arrays = {name: as_array(values, name) for name, values in extras.items()}
        self._stream = parent  # it learns its length from a pass over any of its views
        self.extra_names = (*parent.extra_names, *extras)

    def targets(self) -> Source:
        return WithArrays(self.parent.targets(), self._arrays).changed(_stream=self._stream)

    def with_extras(self, extras: Extras) -> Source:
        return self.parent.with_extras({**self._arrays, **extras})

    def loaders(self, block_rows: int) -> Iterator[Loader]:
        for load in self.parent.loaders(block_rows):
            yield partial(self._joined, load)
        n_rows = (self._stream.expected_rows or 0) + getattr(self._stream, "n_dropped", 0)
        for name, values in self._arrays.items():
            if values.shape:
                require_one_per_row(name, values.shape, n_rows)

    def _joined(self, load: Loader) -> Block:
        block = load()
        rows, extras = np.asarray(block.origin), dict(block.extras)
        for name, values in self._arrays.items():
            if name in NUMBERS and not values.shape:
                values = np.broadcast_to(values, rows[-1] + 1)
            if len(values.shape) != 1 or len(values) <= rows[-1]:
                raise ValueError(
                    f"X has {rows[-1] + 1} rows or more and {name} has shape {values.shape}. Pass "
                    f"one {name} per row."
                )
            checked = checked_extra(name, values[rows], rows)
            extras[name] = beside(block.X, checked) if name in NUMBERS else checked
        return block._replace(extras=extras)


def with_arrays(source: Source, extras: Extras) -> Source:
    """`source` with those of the extras that are no names of columns."""
    arrays = {name: values for name, values in extras.items() if not isinstance(values, str)}
    return WithArrays(source, arrays) if arrays else source
