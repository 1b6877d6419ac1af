"""Names, labels and a formula's expressions as SQL that DuckDB and SQLite read alike.

Every number is a double, so no division is one of integers and no literal is a decimal.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fastreg.data.design.levels import Levels
from fastreg.data.formula.expressions import (
    CALENDAR,
    COMPARISONS,
    Call,
    Constant,
    Expression,
    Name,
    cut_labels,
)
from fastreg.data.tables.labels import WHOLE_NUMBER, plain, sort_of, value_of

_LONGEST_CHAIN = 32  # each operator adds to the depth of an expression, which SQLite holds to 1,000
_TIME = "%Y-%m-%d %H:%M:%S"
_FORMS = {
    "log": "LN({0})",
    "log1p": "LN(1e0 + {0})",
    "exp": "EXP({0})",
    "sqrt": "SQRT({0})",
    "abs": "ABS({0})",
    "neg": "(- {0})",
    "**": "POWER({0}, {1})",
    "%": "MOD(MOD({0}, {1}) + {1}, {1})",  # with the sign of the divisor, as in Python
    "year": "CAST(strftime('%Y', {0}) AS DOUBLE)",
    "month": "CAST(strftime('%m', {0}) AS DOUBLE)",
    "weekday": "MOD(CAST(strftime('%w', {0}) AS DOUBLE) + 6e0, 7e0)",
    "hour": "CAST(strftime('%H', {0}) AS DOUBLE)",
    **{sign: f"({{0}} {sign} {{1}})" for sign in "+-*/"},
    **{sign: f"CAST({{0}} {sign.replace('==', '=')} {{1}} AS DOUBLE)" for sign in COMPARISONS},
}
_CROSSED_PART = re.compile(r"(?:\\.|[^\\^])+", re.DOTALL)


def _quoted(text: str, mark: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot spell {text!r}, which holds a NUL. Rename it, and fit again.")
    return mark + text.replace(mark, mark * 2) + mark


def double(value: float) -> str:
    text = repr(float(value))
    return text if "e" in text else f"{text}e0"


def literal(label: Any) -> str:
    """A level or a class."""
    if isinstance(label, np.datetime64) and label == label.astype("M8[s]"):
        return literal(str(label.astype("M8[s]")).replace("T", " "))
    if isinstance(label, str):
        return _quoted(label, "'")
    if not isinstance(label, np.datetime64) and isinstance(own := plain(label), int | float):
        return double(own) if isinstance(own, float) else str(own).upper()
    raise ValueError(f"SQL has no common spelling of {plain(label)!r}. Fit with text in its place.")


def chained(operator: str, parts: Sequence[str]) -> str:
    """The parts, a line each, joined by the operator. Brackets keep a long chain shallow."""
    while len(parts) > _LONGEST_CHAIN:
        starts = range(0, len(parts), _LONGEST_CHAIN)
        parts = [chained(operator, parts[start : start + _LONGEST_CHAIN]) for start in starts]
    return "(" + f"\n  {operator} ".join(parts) + ")"


def case(branches: Iterable[tuple[str, str]], otherwise: str = "NULL", key: str = "") -> str:
    """The value of the first branch whose test holds, or equals the `key`."""
    tests = "".join(f" WHEN {test} THEN {value}" for test, value in branches)
    last = "" if otherwise == "NULL" else f" ELSE {otherwise}"
    return f"CASE{key and ' '}{key}{tests}{last} END" if tests else otherwise


def _column(name: Any) -> str:
    return _quoted(name.name, '"')


def _text(name: Any) -> str:
    return f"TRIM(CAST({_column(name)} AS VARCHAR))"


def number(expression: Expression) -> str:
    match expression:
        case Name():
            return f"CAST({_column(expression)} AS DOUBLE)"
        case Constant(value):
            return double(float(value))
        case Call(function, (name, Constant(str(text)))):
            return _FORMS[function].format(_text(name), literal(text))
    spell = _column if expression.function in CALENDAR else number
    return _FORMS[expression.function].format(*map(spell, expression.arguments))


def _crossed(name: str, columns: Sequence[Expression], levels: Levels) -> str:
    """The label of a combination, such as "steel^2024"."""
    parts = []
    for i, column in enumerate(columns):
        texts = {_CROSSED_PART.findall(label)[i] for label in levels.labels}
        own = rf"REPLACE(REPLACE({_text(column)}, '\', '\\'), '^', '\^')"
        if all(map(WHOLE_NUMBER.fullmatch, texts)):  # one blank makes floats of such a column
            own = f"RTRIM(REPLACE({own} || '^', '.0^', ''), '^')"
        elif not any(isinstance(value_of(text), str) for text in texts):
            raise ValueError(
                f"SQL cannot match the levels of {name}: databases spell {min(texts)} in several "
                "ways. Cross only text and whole numbers."
            )
        parts.append(own)
    return " || '^' || ".join(parts)


def label(name: str, expression: Expression, levels: Levels) -> str:
    """What equals the `literal` of a row's level. `name` is that of the term."""
    match expression, sort_of(levels.labels):
        case Call("cut", (x, *ends)), _:
            *inner, last = map(literal, cut_labels([vars(end)["value"] for end in ends]))
            tests = (f"{number(x)} <= {number(end)}" for end in ends)
            return case(zip(tests, inner, strict=True), last)
        case Call("^", columns), _:
            return _crossed(name, columns, levels)
        case Name(), "text":
            return _text(expression)
        case Name(), "dates":
            return f"strftime('{_TIME}', {_column(expression)})"
        case Name(), _:
            return _column(expression)
    return number(expression)


def filled(expression: Expression, sort: str = "numbers") -> Iterator[str]:
    """Tests that no column of the expression is blank. A bare column holds this sort of values."""
    match expression:
        case Name() if sort == "text":
            yield f"{_text(expression)} <> ''"
        case Name() if sort == "dates":
            yield f"strftime('%Y', {_column(expression)}) IS NOT NULL"
        case Name():  # DuckDB ranks NaN above infinity, and SQLite casts empty text to 0
            own, is_zero = number(expression), f"{_column(expression)} = CAST(0 AS INTEGER)"
            yield f"{own} <= 9e999 AND ({own} <> 0 OR {is_zero})"
        case Call(_, (name, Constant(str()))):
            yield from filled(name, "text")
        case Call(function, arguments):
            sort = "dates" if function in CALENDAR else "text" if function == "^" else "numbers"
            for argument in arguments:
                yield from filled(argument, sort)
