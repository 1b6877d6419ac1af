"""Rows under a formula, with one variable changed. The Design makes their features anew.

So a column that enters several terms, as in `x + I(x**2) + x:g`, changes in all of them.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from fastreg.data.block import Block, Index
from fastreg.data.design.coding import Coding
from fastreg.data.design.design import Design
from fastreg.data.design.levels import Levels
from fastreg.data.design.steps import fill_block
from fastreg.data.formula.derived import Derivation
from fastreg.data.formula.expressions import Expression, Name
from fastreg.data.formula.slopes import slope, spelled, variables_in
from fastreg.data.inputs.arrays import ArraySource
from fastreg.data.inputs.designed import Designed, role_arrays
from fastreg.data.inputs.table_source import TableSource
from fastreg.data.source import Source, View
from fastreg.data.tables.columns import Header
from fastreg.data.tables.frames import Frame, Kind
from fastreg.data.tables.labels import Encoded
from fastreg.data.tables.table import Batch

Result = TypeVar("Result")
_STEP = 1e-5  # of a spline's range, over which its slope is taken


class Variable(NamedTuple):
    """Something that has an effect: a number, or a category with its `levels`."""

    name: str
    expression: Expression
    levels: Levels | None = None
    base: int = 0  # the level against which the others are set


def variables_of(coding: Coding) -> list[Variable]:
    """In the order of the formula or the table. What is absorbed or random is left out."""
    found: dict[Expression, Variable] = {}
    if coding.formula is None:
        return [_column(coding, j, Name(coding.name(j))) for j in range(coding.n_columns)]
    columns = [*enumerate(coding.formula.columns)]
    for j, column in columns:
        if column.part in ("absorbed", "instrument") or column.is_random:
            continue
        if column.is_category:
            found[column.expressions[0]] = _column(coding, j, column.expressions[0])
            continue
        levels = coding.products[j].levels if column.factors else ()
        for factor, known in zip(column.factors, levels, strict=True):
            if not ((own := factor.expression) in found and found[own].levels):
                found[own] = Variable(factor.name, own, known)
        for expression in column.expressions[len(column.factors) :]:
            for own in variables_in(expression):
                found.setdefault(own, Variable(spelled(own), own))
    absorbed = (column.expressions[0] for _, column in columns if column.part == "absorbed")
    left_out = {part for own in absorbed for part in (own, *getattr(own, "arguments", ()))}
    return [own for own in found.values() if not (own.levels and own.expression in left_out)]


def _column(coding: Coding, j: int, expression: Expression) -> Variable:
    features = range(coding.columns[j].start, coding.columns[j].stop)
    held = [i for i in features if i in coding.held and i not in coding.aliased]
    present = (i for i in features if i not in coding.absent)
    base = held[0] if held else next(present, features.start)
    return Variable(coding.name(j), expression, coding.levels.get(j), base - features.start)


class _Changed(Frame):
    """Some rows of a frame, with other cells in some columns. The rest are read once."""

    has_columns = True

    def __init__(self, frame: Frame, chosen: Index, n_rows: int) -> None:
        self._frame, self._chosen, self._kept = frame, chosen, dict[Any, Any]()
        self.values, self.title, self.names = None, frame.title, frame.names
        self.shape, self.positions = (n_rows, frame.shape[1]), range(frame.shape[1])
        self._own: Mapping[int, Any] = {}

    def having(self, columns: Mapping[int, np.ndarray | Encoded]) -> Self:
        """The rows with these columns, each of numbers or of labels."""
        other = self.selected([*self.positions])
        other._own = columns
        return other

    def _read(self, method: str, column: int) -> Any:
        if (key := (method, int(self.positions[column]))) not in self._kept:
            self._kept[key] = getattr(self._frame, method)(key[1], self._chosen)
        return self._kept[key]

    def kind(self, column: int) -> Kind:
        return self._frame.kind(int(self.positions[column]))

    def cells(self, column: int, rows: Index) -> np.ndarray:
        if (own := self._own.get(int(self.positions[column]))) is None:
            return self._read("numbers", column)[rows]
        return (own.decoded() if isinstance(own, Encoded) else own)[rows]

    def labels(self, column: int, rows: Index = slice(None)) -> Encoded:
        own = self._own.get(int(self.positions[column]))
        found = own if isinstance(own, Encoded) else self._read("labels", column)
        return found._replace(codes=found.codes[rows])

    def times(self, column: int, rows: Index) -> np.ndarray | None:
        found = None if self.positions[column] in self._own else self._read("times", column)
        return None if found is None else found[rows]


class Scenarios:
    """The `block` of some rows, and what it would be. Weights and offsets stay as they are."""

    def __init__(self, design: Design, batch: Batch, rows: Index) -> None:
        self._design, self._batch, self._rows = design, batch, rows
        arrays = role_arrays(design.without_roles("y"), batch)
        weight = arrays.pop("sample_weight", None)
        source = ArraySource(design.matrix(batch), None, weight, arrays)
        self.block = self._filled(source.changed(first_row=batch.first_row).read(rows))
        self._all, self._table = (
            _Changed(frame, rows, self.block.n_rows) for frame in (batch.frame, batch.frame.base)
        )

    def _filled(self, block: Block) -> Block:
        values = self._design.fill_values
        return block if values is None else fill_block(values, block)

    def _of(self, frame: Frame) -> Block:
        X = self._design.matrix(Batch(frame)).rows(slice(None))
        return self._filled(self.block._replace(X=X))

    def at_level(self, variable: Variable, level: int) -> Block:
        """Every row at this level of a category."""
        assert variable.levels is not None
        labels = Encoded(np.full(self.block.n_rows, level, np.int32), variable.levels.labels)
        column = {self._design.places[variable.expression]: labels}
        if isinstance(variable.expression, Name):  # other columns may be derived from it
            return self._of(self._batch.frame.like(self._table.having(column), 0))
        return self._of(self._all.having(column))

    def around(self, variable: Variable) -> tuple[Block, Block, np.ndarray]:
        """The rows a step below a number and above it, and each row's step: NaN for a blank.

        Each of the formula's values moves along its tangent, so that no step leaves the domain of a
        function. Features are linear in those values, but for splines, which need short steps.
        """
        design, slopes = self._design, self._slopes(variable)
        values = {own: self._all.numbers(design.places[own], slice(None)) for own in slopes}
        step = np.full(self.block.n_rows, np.inf)
        with np.errstate(all="ignore"):
            for own, rate in slopes.items():
                size = np.nanmax(np.abs(values[own]), initial=0.0) or 1.0
                step = np.fmin(step, min(size, self._spline_step(own)) / np.abs(rate))
        step[np.isinf(step)] = 1.0
        step[np.isnan(sum(values.values()))] = np.nan
        moves = {own: np.nan_to_num(step * rate) for own, rate in slopes.items()}
        below, above = (
            self._all.having({design.places[own]: values[own] + sign * moves[own] for own in moves})
            for sign in (-1, 1)
        )
        return self._of(below), self._of(above), step

    def _spline_step(self, expression: Expression) -> float:
        coding = self._design.coding
        assert coding is not None and coding.formula is not None
        curves = ((coding.formula.columns[j].curve, p.spline) for j, p in coding.products.items())
        own = (s for curve, s in curves if s and curve and curve.expression == expression)
        return min((_STEP * (spline.high - spline.low) for spline in own), default=np.inf)

    def _slopes(self, variable: Variable) -> dict[Expression, np.ndarray]:
        """That of each number and each spline's argument which depends on the variable."""
        design, frame = self._design, self._batch.frame
        assert design.formula is not None
        moved = {
            own: f"The slope of {column.name}"
            for column in design.formula.columns
            for own in column.expressions[len(column.factors) :]
            if variable.expression in variables_in(own)
        }
        header = Header([*design.table.header.columns, *moved.values()], frame.title)
        places = {own.name: j for own, j in design.places.items() if isinstance(own, Name)}
        slopes = [slope(own, variable.expression) for own in moved]
        derived = Derivation(header, slopes, places, frozenset()).frame(
            frame, self._batch.first_row
        )
        return {own: derived.numbers(j, self._rows) for j, own in enumerate(moved, frame.shape[1])}


def _total(function: Callable[[Scenarios], Any], part: Any) -> Any:
    design, terms = part.design, part.design.terms
    return sum(part.map_runs(lambda *run: function(Scenarios(design, *run)), terms, terms))


def sum_of_scenarios(rows: Source, function: Callable[[Scenarios], Result]) -> Result:
    """One pass over a fitted formula's rows. No feature is held, so that each can be seen."""
    coding, fill_values = rows.coding, rows.fill_values()
    while isinstance(rows, View):
        rows = rows.parent
    assert isinstance(rows, Designed) and coding is not None
    every = coding.changed(ignore_unknown=coding.ignore_unknown)
    design = replace(rows.design, coding=every, fill_values=fill_values)
    table = rows.redesigned(design) if rows.is_distributed else TableSource(design).set_like(rows)
    return table.reduce_parts(partial(_total, function), np.add)
