"""A model's margin as SQL: the sum of its terms, for any coefficients."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastreg.data.formula.expressions import Expression, names_in
from fastreg.data.storage.spline import Spline
from fastreg.data.tables.labels import sort_of, tidy
from fastreg.estimators.fitted_terms import FittedTerm, Number, fitted_terms
from fastreg.estimators.inputs import inputs_of
from fastreg.sql.values import case, chained, double, filled, label, literal, number

_ZERO = "0e0"


def _curve(spline: Spline, coef: np.ndarray, x: str) -> str:
    if spline.period:
        period = double(spline.period)
        x = f"({x} - {period} * FLOOR(({x} - {double(spline.low)}) / {period}))"
    breaks, origins, coefficients = spline.pieces()
    pieces = []
    for origin, polynomial in zip(origins, coefficients @ coef, strict=True):
        *lower, piece = map(double, np.trim_zeros(polynomial, "b").tolist() or [0.0])
        for own in reversed(lower):  # Horner's rule
            piece = f"({own} + ({x} - {double(origin)}) * {piece})"
        pieces.append(piece)
    return case(zip((f"{x} < {double(end)}" for end in breaks), pieces, strict=False), pieces[-1])


class Margins:
    """Its sums hold only for rows that pass the `tests`, which gather as sums are written."""

    def __init__(self, model: Any, offset: Expression | None) -> None:
        inputs = inputs_of(model)
        self.terms, self.offset = fitted_terms(model), offset
        self.absent = inputs.coding.absent if inputs.coding else ()
        self.imputes = inputs.fill_values is not None and model.missing in (None, "impute")
        self.ignores = model.handle_unknown == "ignore"
        self.tests = dict.fromkeys(filled(offset) if offset else ())
        folded: dict[str, str] = {}
        for name in self._names():
            if (other := folded.setdefault(name.lower(), name)) != name:
                raise ValueError(f"SQL cannot tell column {other!r} from {name!r}. Rename one.")

    def _names(self) -> Iterator[str]:
        yield from names_in(self.offset)
        for term in self.terms:
            for own, _ in *term.factors, *filter(None, [term.number, term.x]):
                yield from names_in(own)

    def _unless_blank(self, value: str, tests: list[str], if_blank: str | None) -> str:
        if if_blank is not None and tests:
            return case([(" AND ".join(tests), value)], if_blank)
        self.tests |= dict.fromkeys(tests)
        return value

    def _number(self, own: Number) -> str:
        fill = double(own.fill) if self.imputes and own.fill is not None else None
        return self._unless_blank(number(own.expression), [*filled(own.expression)], fill)

    def _cell(self, term: FittedTerm, coef: np.ndarray, is_absent: bool) -> str:
        if is_absent and (self.ignores or term.number is None):
            return _ZERO if self.ignores else "NULL"
        if is_absent and term.number:  # a row needs no slope for a number that is 0
            return case([(f"{self._number(term.number)} = 0", _ZERO)])
        if term.spline and term.x:
            return _curve(term.spline, coef, self._number(term.x))
        return double(coef[0])

    def _term(self, term: FittedTerm, coef: np.ndarray) -> str:
        cells = zip(coef[term.features], term.cells_among(self.absent), strict=True)
        values = [self._cell(term, *cell) for cell in cells]
        unknown = _ZERO if self.ignores else "NULL"
        for expression, levels in reversed(term.factors):  # each chooses among the next's choices
            sort, n = sort_of(levels.labels), len(levels)
            key, tests = label(term.name, expression, levels), [*filled(expression, sort)]
            labels = [literal(tidy(own) if sort == "text" else own) for own in levels.labels]
            blank, chosen = int(levels.lookup(levels.labels)[-1]), []
            for own in (values[start : start + n] for start in range(0, len(values), n)):
                if_blank = own[blank] if blank >= 0 else unknown if self.imputes else None
                value = case(zip(labels, own, strict=False), unknown, key)
                chosen.append(self._unless_blank(value, tests, if_blank))
            values = chosen
        return values[0] if term.number is None else f"{values[0]} * {self._number(term.number)}"

    def of(self, coef: np.ndarray, intercept: float) -> str:
        """The margin under these coefficients, one for each feature of the Coding."""
        parts = [double(intercept), *(self._term(term, coef) for term in self.terms)]
        return chained("+", parts + ([number(self.offset)] if self.offset else []))

    def guarded(self, value: str) -> str:
        """The value, or NULL for a row with a blank that the model does not fill."""
        return (
            f"CASE WHEN {chained('AND', [*self.tests])}\nTHEN {value} END" if self.tests else value
        )
