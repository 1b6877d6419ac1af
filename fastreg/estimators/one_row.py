"""The margins of one row that is given as a dict, with no frame and no Source.

Whatever is not easy, and so every mistake, goes the long way: as a frame of one row.
"""

import datetime
import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from fastreg.data.design.design import MISSING
from fastreg.data.design.levels import UNKNOWN, Levels
from fastreg.data.formula.expressions import (
    ARITHMETIC,
    CALENDAR,
    COMPARISONS,
    FUNCTIONS,
    Call,
    Constant,
    Expression,
    Name,
    calendar_part,
    cut_labels,
    names_in,
)
from fastreg.data.storage.spline import Spline
from fastreg.data.tables.labels import tidy, value_of
from fastreg.data.threads import count_threads
from fastreg.estimators.fitted_terms import FittedTerm, Number, fitted_offset, fitted_terms
from fastreg.estimators.inputs import Exposure, inputs_of

Row = Mapping[Any, Any]
_UFUNCS = FUNCTIONS | ARITHMETIC | COMPARISONS
_NUMBERS = float, int, np.floating, np.integer, np.bool_
_pieces = lru_cache(256)(Spline.pieces)


class _NotEasy(Exception):
    pass


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _finite(value: Any) -> float:
    if not isinstance(value, _NUMBERS) or type(value) is np.timedelta64 or not math.isfinite(value):
        raise _NotEasy
    return float(value)


def _text(value: Any) -> str:
    if not (isinstance(value, str) and (text := tidy(value))):
        raise _NotEasy
    return text


def _time(value: Any) -> np.datetime64:
    """A date, or a time without a zone. pandas' may be blank, or finer than Python's."""
    is_plain = not (getattr(value, "tzinfo", None) or getattr(value, "nanosecond", 0))
    if not (isinstance(value, datetime.date) and is_plain):
        raise _NotEasy
    return np.datetime64(value, "us")


def _computed(expression: Expression, row: Row) -> float:
    match expression:
        case Name(name):
            return _finite(row[name])
        case Constant(value):
            return _finite(value)
        case Call(function, (Name(name), Constant(str(text)))):
            return float((_text(row[name]) == text) == (function == "=="))
        case Call(part, (Name(name),)) if part in CALENDAR:
            time = value_of(_text(cell)) if isinstance(cell := row[name], str) else cell
            return _finite(calendar_part(part, np.array([_time(time)]))[0])
    return _finite(_UFUNCS[expression.function](*(_computed(x, row) for x in expression.arguments)))


def _number(number: Number, row: Row, imputes: bool) -> float:
    if not isinstance(own := number.expression, Name):
        return _computed(own, row)
    if imputes and number.fill is not None and _is_blank(row[own.name]):
        return number.fill
    return _finite(row[own.name])


def _as_label(value: Any) -> Any:
    """Text, a time, a truth value or a number, which is an int if it is whole; None for a blank."""
    if isinstance(value, str):
        return _text(value)
    if _is_blank(value):
        return None
    if isinstance(value, datetime.date):
        return _time(value)
    if abs(number := _finite(value)) >= 2**53:
        raise _NotEasy
    return value if isinstance(value, bool | np.bool_) else number if number % 1 else int(number)


def _label(expression: Expression, row: Row) -> Any:
    match expression:
        case Name(name):
            return _as_label(row[name])
        case Call("cut", (x, *ends)):
            edges, value = [_computed(end, row) for end in ends], _computed(x, row)
            return cut_labels(edges)[sum(value > edge for edge in edges)]
        case Call("^", names):
            parts = [_label(own, row) for own in names]
            if any(type(own) not in (str, int) or {*str(own)} & {*"^\\"} for own in parts):
                raise _NotEasy  # they are spelled or escaped in their own way
            return "^".join(map(str, parts))
    return _computed(expression, row)


def _level(levels: Levels, label: Any) -> int:
    if label is not None:
        return int(levels.lookup(np.array([label], object if type(label) is str else None))[0])
    if not levels.blank:
        raise _NotEasy
    return len(levels.labels)


def _cell(term: FittedTerm, row: Row, model: Any) -> int | None:
    """The row's cell of the term, or None if that is unknown and adds nothing."""
    cell, is_known = 0, True
    for expression, levels in term.factors:
        if (label := _label(expression, row)) is None and model.missing != "impute":
            raise _NotEasy
        cell = cell * len(levels) + (level := _level(levels, label))
        is_known &= level != UNKNOWN
    coding = inputs_of(model).coding
    if is_known and not (coding and term.first + cell * term.width in coding.absent):
        return cell
    if model.handle_unknown != "ignore":
        raise _NotEasy
    return None


def _basis(spline: Spline, x: float) -> np.ndarray:
    """As `Spline.basis`, for one x."""
    (breaks, origins, coefficients), x = _pieces(spline), spline.wrapped(x)
    piece = breaks.searchsorted(x, "right")
    return (x - origins[piece]) ** np.arange(spline.degree + 1) @ coefficients[piece]


def _offset(model: Any, row: Row, given: Any) -> float:
    if given is None and not inputs_of(model).offset:
        return 0.0
    if given is None and (own := fitted_offset(model)) is not None:
        return _computed(own, row)
    if "offset" not in model._takes or len(np.atleast_2d(model.coef_)) > 1:
        raise _NotEasy
    return math.log(_finite(given.values)) if isinstance(given, Exposure) else _finite(given)


def _require_easy(model: Any, row: Row, offset: Any) -> None:
    """Raise unless the model is as a fit left it, and may leave the row's other keys unread."""
    inputs, names = inputs_of(model), vars(model).get("feature_names_in_")
    coef: Any = getattr(model, "coef_", None)
    if names is None or type(coef) is not np.ndarray or not np.isfinite(coef).all():
        raise _NotEasy
    if model.handle_unknown not in ("error", "ignore") or model.missing not in MISSING:
        raise _NotEasy
    if model.n_jobs is not None:
        count_threads(model.n_jobs)
    if inputs.roles is None and not (inputs.coding and inputs.coding.formula):
        beside = names_in(fitted_offset(model)) if offset is None else []
        if len(row) != len(names) + len(beside):
            raise _NotEasy


def _margins(model: Any, row: Row, offset: Any) -> np.ndarray:
    _require_easy(model, row, offset)
    coef, effects = np.atleast_2d(model.coef_), model._fitted_.effects
    imputes, width = model.missing in (None, "impute"), 0
    margins = np.zeros(len(coef)) + model.intercept_ + _offset(model, row, offset)
    places: list[int] = []
    values: list[float] = []
    for term in fitted_terms(model):
        width += 0 if term.is_absorbed else term.n_cells * term.width
        own = [1.0 if term.number is None else _number(term.number, row, imputes)]
        if term.spline and term.x:
            own = (own[0] * _basis(term.spline, _number(term.x, row, imputes))).tolist()
        if (cell := _cell(term, row, model) if term.factors else 0) is None:
            continue
        first = term.place + cell * term.width
        if term.is_absorbed:
            margins += effects.values[:, first]
        else:
            places += range(first, first + term.width)
            values += own
    if coef.shape[1:] != (width,):
        raise _NotEasy
    return (margins + coef[:, places] @ values)[None]


@np.errstate(all="ignore")
def row_margins(model: Any, row: Row, offset: Any) -> np.ndarray | None:
    """The margins of a fitted model as (1, k), or None if the row must go the long way."""
    try:
        margins = _margins(model, dict(row), offset)  # a defaultdict would invent values
    except (_NotEasy, LookupError, ValueError, OverflowError):
        return None
    return margins if np.isfinite(margins).all() else None
