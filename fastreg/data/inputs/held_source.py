"""The Source that applies a Design in place, to a frame or an array at hand."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, Self

import numpy as np

from fastreg.data.block import Block, Index
from fastreg.data.design.coding import Coding
from fastreg.data.design.design import Design
from fastreg.data.design.terms import Numbers, Term
from fastreg.data.inputs.arrays import ArraySource
from fastreg.data.inputs.designed import Designed, merged, observed, role_arrays
from fastreg.data.inputs.table_source import TableSource
from fastreg.data.source import Source
from fastreg.data.tables.frames import NUMERIC, Frame
from fastreg.data.tables.labels import BLANK, blanks
from fastreg.data.tables.table import Held

_LABELS_AT_ONCE = 2**18  # rows of an array


class HeldSource(Designed, ArraySource):
    """A frame at hand that has no blank to drop or fill, so that it can be read in any order."""

    def __init__(self, design: Design) -> None:
        assert isinstance(design.table, Held)
        self.design, self._batch, self._learned = design, design.table.batch, {}
        arrays = role_arrays(design, self._batch)
        y, weight = arrays.pop("y", None), arrays.pop("sample_weight", None)
        names = getattr(y, "columns", design.table.y_names)
        ArraySource.__init__(self, design.matrix(self._batch), y, weight, arrays)
        self.missing, self.coding, self._target_names = design.missing, design.coding, names
        if design.coding is None:
            self.feature_names = design.names

    def without_targets(self) -> "HeldSource":
        design = self.design.without_roles("y", "sample_weight")
        return super().without_targets().changed(design=design)

    @property
    def frame(self) -> Frame:
        return self._batch.frame

    def redesigned(self, design: Design) -> Source:
        return source_of(design).set_like(self)

    def observe(self, terms: Sequence[Term], read: Sequence[Term]) -> list[Any]:
        is_hashed_whole = self._batch.frame.is_typed and not self.design.formula
        step = self.n_rows if is_hashed_whole else _LABELS_AT_ONCE
        step = self.block_rows if any(isinstance(term, Numbers) for term in terms) else step
        runs = (slice(start, start + step) for start in range(0, self.n_rows, max(1, step)))
        return reduce(merged, (observed(self.design, terms, self._batch, run) for run in runs), [])

    def with_coding(self, coding: Coding) -> Source:
        source = super().with_coding(coding)
        if source is self or not isinstance(source, HeldSource):
            return source
        return source.changed(matrix=source.design.matrix(self._batch))

    def with_fill_values(self, values: np.ndarray | None) -> Source:
        if self.missing is None:  # a view keeps the rows in reach
            return Source.with_fill_values(self, values)
        return self.changed(design=replace(self.design, fill_values=values))

    def with_settings(self, **settings: Any) -> Self:
        self.design.table.guard()  # for solvers that read the matrix in place
        return super().with_settings(**settings)

    def read(self, index: Index) -> Block:
        self.design.table.guard()
        return super().read(index)


def source_of(design: Design) -> Source:
    """The Source that suits the design and its table."""
    table = design.table
    in_place = isinstance(table, Held) and not design.declared()
    if in_place and not (design.missing in ("drop", "impute") and _has_blanks(design)):
        return HeldSource(design)
    return TableSource(design)


def _has_blanks(design: Design) -> bool:
    assert isinstance(design.table, Held)
    frame, arrays = design.table.batch[:2]
    columns = [*design.features, *(j for own in design.roles.values() for j in own)]
    columns += design.places.values()
    labelled = [j for j in columns if frame.kind(j) not in NUMERIC]
    numbers, step = Numbers(sorted({*columns} - {*labelled})), 2**20 // len(columns) + 1
    for run in (slice(start, start + step) for start in range(0, frame.shape[0], step)):
        if (
            (numbers.columns and numbers.blanks(frame, run).any())
            or any((frame.labels(j, run).codes == BLANK).any() for j in labelled)
            or any(np.ndim(own) and blanks(np.asarray(own[run])).any() for own in arrays.values())
        ):
            return True
    return False
