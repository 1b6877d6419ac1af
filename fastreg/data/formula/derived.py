"""A table with further columns, whose expressions are computed as each run of rows is read."""

import datetime
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastreg.data.block import Index, all_finite, frozen, pick
from fastreg.data.formula.expressions import (
    ARITHMETIC,
    CALENDAR,
    COMPARISONS,
    FUNCTIONS,
    LABELS,
    Call,
    Constant,
    Expression,
    Name,
    calendar_part,
    cut_labels,
)
from fastreg.data.tables.columns import Header
from fastreg.data.tables.frames import Frame, Kind
from fastreg.data.tables.labels import BLANK, BLANK_WORDS, Encoded, encode, plain, value_of
from fastreg.data.tables.table import Wanted

_UFUNCS = FUNCTIONS | ARITHMETIC | COMPARISONS


class Derivation(NamedTuple):
    """The Extension of a table by expressions."""

    header: Header  # the table's columns, and then these
    expressions: Sequence[Expression]
    places: Mapping[str, int]  # of the columns that they name
    numeric: frozenset[int]  # those of them that hold numbers

    @property
    def n_own(self) -> int:
        return len(self.header) - len(self.expressions)

    def kind(self, column: int) -> Kind:
        own = self.expressions[column - self.n_own]
        return "category" if isinstance(own, Call) and own.function in LABELS else "float"

    def wanted(self, wanted: Wanted) -> Wanted:
        found = {j: as_labels for j, as_labels in wanted.items() if j < self.n_own}
        for j in wanted.keys() - found.keys():
            for name, as_labels in _read_by(self.expressions[j - self.n_own]):
                found[self.places[name]] = as_labels or found.get(self.places[name], False)
        return dict(sorted(found.items()))

    def frame(self, base: Frame, first_row: int) -> Frame:
        return _DerivedFrame(base, self, first_row)


def _takes_labels(call: Call) -> bool:
    last = call.arguments[-1]
    is_text = isinstance(last, Constant) and isinstance(last.value, str)
    return is_text or call.function == "^" or call.function in CALENDAR


def _read_by(expression: Expression, as_labels: bool = False) -> Iterator[tuple[str, bool]]:
    if isinstance(expression, Name):
        yield expression.name, as_labels
    for own in expression.arguments if isinstance(expression, Call) else ():
        yield from _read_by(own, _takes_labels(expression))  # type: ignore[arg-type]


class _DerivedFrame(Frame):
    has_columns = True

    def __init__(self, base: Frame, derivation: Derivation, first_row: int) -> None:
        self.base, self._derivation, self._first_row = base, derivation, first_row
        self.values, self.title, self.is_typed = base.values, base.title, base.is_typed
        self.shape = base.shape[0], len(derivation.header)
        self.positions = range(self.shape[1])
        self.names = np.array(derivation.header.columns, object)
        self._by_label: dict[Call, tuple[np.ndarray, np.ndarray]] = {}
        self._pairs: dict[tuple[Expression, ...], Encoded] = {}

    def like(self, base: Frame, first_row: int) -> Frame:
        return _DerivedFrame(base, self._derivation, first_row)

    def _source(self, column: int) -> int | Expression:
        """The column's number in the base, or its expression."""
        own, n_own = int(self.positions[column]), self._derivation.n_own
        return own if own < n_own else self._derivation.expressions[own - n_own]

    def kind(self, column: int) -> Kind:
        if isinstance(own := self._source(column), int):
            return self.base.kind(own)
        return self._derivation.kind(int(self.positions[column]))

    def expect(self, column: int, labels: np.ndarray) -> None:
        if isinstance(own := self._source(column), int):
            self.base.expect(own, labels)

    def chunks(self, column: int, most: int) -> list[np.ndarray]:
        return self.base.chunks(own, most) if isinstance(own := self._source(column), int) else []

    def lies_by_columns(self) -> bool:
        return self.is_typed

    def cells(self, column: int, rows: Index) -> np.ndarray:
        if isinstance(own := self._source(column), int):
            return self.base.cells(own, rows)
        return self._numbers(own, rows, self.name(column))

    def labels(self, column: int, rows: Index = slice(None)) -> Encoded:
        match self._source(column):
            case int(own):
                return self.base.labels(own, rows)
            case Call("cut", (x, *ends)):
                values = self._numbers(x, rows, self.name(column))
                edges = [end.value for end in ends if isinstance(end, Constant)]
                codes = np.where(np.isnan(values), BLANK, np.searchsorted(edges, values))
                return Encoded(codes, np.array(cut_labels(edges), object), declared=True)
            case Call("^", names):
                if not self.is_typed:  # it may lie on disk
                    return _crossed([self._labels(name, rows) for name in names])
                if names not in self._pairs:
                    self._pairs[names] = _crossed([self._labels(own, slice(None)) for own in names])
                return self._pairs[names]._replace(codes=self._pairs[names].codes[rows])
        return super().labels(column, rows)

    def _labels(self, name: Any, rows: Index) -> Encoded:
        found = self.base.labels(column := self._derivation.places[name.name], rows)
        among_numbers = found.untyped and column in self._derivation.numeric
        return found.without(BLANK_WORDS) if among_numbers else found

    def _numbers(self, expression: Expression, rows: Index, term: str) -> np.ndarray:
        """NaN stands for a blank alone: any other result that is no finite number is refused."""
        if isinstance(expression, Name):
            return self.base.numbers(self._derivation.places[expression.name], rows)
        if isinstance(expression, Constant):
            return np.broadcast_to(expression.value, len(self._row_numbers(rows)))
        if _takes_labels(expression):
            return self._of_labels(expression, rows)
        given = [self._numbers(own, rows, term) for own in expression.arguments]
        with np.errstate(all="ignore"):
            values = np.asarray(_applied(expression, given), np.float64)
        hides_blanks = expression.function in COMPARISONS or expression.function == "**"
        if hides_blanks or not all_finite(values):
            is_blank = np.any([np.isnan(own) for own in given], axis=0)
            for row in np.flatnonzero(~np.isfinite(values) & ~is_blank)[:1]:
                self._refuse_value(expression, [own[row] for own in given], rows, row, term)
            values[is_blank] = np.nan
        return frozen(values)

    def _row_numbers(self, rows: Index) -> range | np.ndarray:
        return range(self.shape[0])[rows] if isinstance(rows, slice) else rows

    def _refuse_value(
        self, call: Call, given: list[float], rows: Index, row: int, term: str
    ) -> NoReturn:
        sum_ = f" {call.function} ".join(f"{value:g}" for value in given)
        sum_ = sum_ if len(given) > 1 else f"{call.function}({sum_})"
        number = self._first_row + int(pick(self._row_numbers(rows), np.array([row]))[0])
        hint = ", or use log1p" * (call.function == "log" and not given[0])
        raise ValueError(
            f"{term} needs {sum_} at row {number} (counting from 0) of {self.title}, which is no "
            f"finite number. Correct that row, or leave it out{hint}."
        )

    def _of_labels(self, call: Call, rows: Index) -> np.ndarray:
        """A part of a time, or a comparison with text."""
        name: Any = call.arguments[0]
        column = self._derivation.places[name.name]
        if call.function in CALENDAR and (times := self.base.times(column, rows)) is not None:
            return calendar_part(call.function, times)
        found = self._labels(name, rows)
        known, values = self._by_label.get(call, (None, found.labels))
        if known is not found.labels:
            values = np.append(_of_each_label(call, found, f"Column {name.name!r}"), np.nan)
            self._by_label[call] = found.labels, values
        return values[found.codes]


def _applied(call: Call, given: list[np.ndarray]) -> np.ndarray:
    last = call.arguments[-1]
    if call.function == "**" and isinstance(last, Constant) and last.value in range(2, 9):
        return reduce(np.multiply, given[:1] * int(last.value))  # NumPy's power takes 50 products
    return np.asarray(_UFUNCS[call.function](*given))


def _of_each_label(call: Call, found: Encoded, title: str) -> np.ndarray:
    labels = found.labels.tolist()
    if call.function in CALENDAR and found.labels.dtype.kind == "M":
        return calendar_part(call.function, found.labels)
    if call.function in CALENDAR:
        return calendar_part(
            call.function, np.array([_time(own, title) for own in labels], "M8[s]")
        )
    text: Any = call.arguments[1]
    if len(labels) and found.labels.dtype != object:
        raise ValueError(
            f"{title} holds {plain(found.labels[0])!r}, which is no text, so it cannot be compared "
            f"with {text.value!r}. Leave out the quotes."
        )
    blanks = BLANK_WORDS - {text.value} if found.untyped else ()
    is_wanted = [(label == text.value) == (call.function == "==") for label in labels]
    return np.where([label in blanks for label in labels], np.nan, is_wanted)


def _time(label: Any, title: str) -> datetime.datetime | None:
    """The time that a text spells, by the clock of its own zone."""
    if label in BLANK_WORDS:
        return None
    if not isinstance(time := isinstance(label, str) and value_of(label), datetime.datetime):
        raise ValueError(
            f"{title} holds {label!r}, which is no time. Give it a type of dates, or spell them as "
            "2024-12-31 or 2024-12-31 23:59."
        )
    return time.replace(tzinfo=None)


def _crossed(factors: Sequence[Encoded]) -> Encoded:
    """The combinations that occur, as labels such as "steel^2024"."""
    codes, labels = np.zeros(len(factors[0].codes), np.int64), [""]
    is_blank = np.any([own.codes == BLANK for own in factors], axis=0)
    for own in factors:
        width = len(own.labels) or 1
        pairs = encode(codes * width + np.where(is_blank, 0, own.codes))
        met = np.flatnonzero(pairs.counts()[:-1])
        first, second = np.divmod(pairs.labels[met], width)
        texts = [_escaped(label) for label in own.labels[second]] if len(own.labels) else [""]
        labels = [f"{labels[a]}^{text}" for a, text in zip(first.tolist(), texts, strict=False)]
        codes = met.searchsorted(pairs.codes)
    return Encoded(np.where(is_blank, BLANK, codes), np.array([own[1:] for own in labels], object))


def _escaped(label: Any) -> str:
    """So that ("a^b", "c") and ("a", "b^c") stay apart."""
    return str(plain(label)).replace("\\", "\\\\").replace("^", "\\^")
