"""The variables between a formula's operators, such as `log(x)` and `s(age, k=20)`.

Python's parser gives their syntax trees, which are only ever matched against what is allowed.
"""

import ast
import math
import re
from collections.abc import Callable, Collection
from difflib import get_close_matches
from inspect import signature
from typing import Any

from fastreg.data.formula.columns import Column, Curve, Factor
from fastreg.data.formula.expressions import CALENDAR, FUNCTIONS, Call, Constant, Expression, Name
from fastreg.data.tables.labels import tidy

MOST_COEFFICIENTS = 1000  # of one curve
MOST_DEGREE = 20
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**", ast.Mod: "%"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_EQUALITIES = {ast.Eq: "==", ast.NotEq: "!="}
_TRUTHS = {"True": True, "TRUE": True, "False": False, "FALSE": False}
_DIRECTIONS = {False: 0, True: 1, -1: -1, "increasing": 1, "decreasing": -1}
_PLAIN_NAME = r"[^\W\d][\w.]*"
_WORD = re.compile(
    rf"""`(?P<quoted>[^`]*)`|(?P<text>"[^"]*"|'[^']*')"""
    rf"|(?<![\w.])(?P<name>(?>{_PLAIN_NAME}))(?!\s*(\(|=(?!=)))"
)


class Variables:
    """It reads a formula once `masked` has put a stand-in such as `_0_` for each name and text.

    So a column may be called anything, `class` and `a|b` too.
    """

    def __init__(self, categories: Collection[str]) -> None:
        self._categories, self._words = categories, dict[str, Name | Constant]()

    def masked(self, text: str) -> str:
        def stand_in(found: re.Match[str]) -> str:
            if found["name"] in _TRUTHS:
                return str(_TRUTHS[found["name"]])
            name = found["quoted"] or found["name"] or ""
            word = Constant(tidy(found["text"][1:-1])) if found["text"] else Name(name)
            mask = masks.setdefault(word, f"_{len(masks)}_")
            self._words[mask] = word
            return f" {mask} "

        masks: dict[Name | Constant, str] = {}
        return " ".join(_WORD.sub(stand_in, text).replace("^", "**").split())

    def spelled(self, code: str) -> str:
        """The code with its own words again."""

        def spelling(found: re.Match[str]) -> str:
            if isinstance(word := self._words.get(found[0], Name(found[0])), Constant):
                return repr(word.value)
            is_plain = found[0] == code or re.fullmatch(_PLAIN_NAME, word.name)
            return word.name if is_plain else f"`{word.name}`"

        return re.sub(r"\b_\d+_\b", spelling, code)

    def columns(self, code: str) -> list[Column]:
        """The columns of one variable."""
        name, node = self.spelled(code), self._parsed(code)
        match node:
            case ast.Call(ast.Name(function)) if function in _TERMS:
                return _TERMS[function](self, name, **self._arguments(node, _TERMS[function]))
        value = self.number(node)
        if isinstance(node, ast.Name) and name in self._categories:
            return [Column((name,), factors=(Factor(name, value),))]
        return [Column((name,), number=value)]

    def offset(self, code: str) -> Expression | None:
        """What is within `offset(...)`, or None for any other variable."""
        match self._parsed(code):
            case ast.Call(ast.Name("offset"), [inner], []):
                return self.number(inner)
        return None

    def _parsed(self, code: str) -> ast.expr:
        return (
            ast.Name(code) if re.fullmatch(r"[\w.]+", code) else ast.parse(code, mode="eval").body
        )

    def _text(self, node: ast.AST) -> str:
        return self.spelled(ast.unparse(node))

    def _arguments(self, node: ast.Call, term: Callable[..., Any]) -> dict[str, Any]:
        """By name. Those that are no columns are literals."""
        named = {str(keyword.arg): keyword.value for keyword in node.keywords}
        try:
            given = signature(term).bind(self, "", *node.args, **named).arguments
        except TypeError as error:
            known = ", ".join([*signature(term).parameters][2:])
            raise ValueError(f"{self._text(node)}: {error}. It takes {known}") from None
        own = [*given.items()][2:]
        return {name: value if name in ("x", "by") else self._literal(value) for name, value in own}

    def _literal(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(bool(value) | int(value)):
                return value
            case ast.Constant(float(value)) if math.isfinite(value):
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float()) as number):
                return -self._literal(number)
            case ast.List(items) | ast.Tuple(items) | ast.Call(ast.Name("c"), items, []):
                return tuple(map(self._literal, items))
            case ast.Name(mask) if isinstance(word := self._words.get(mask), Constant):
                return word.value
        raise ValueError(f"{self._text(node)} must be a number, a list of them, or text in quotes")

    def _word(self, node: ast.expr) -> Name | Constant | None:
        return self._words.get(node.id, Name(node.id)) if isinstance(node, ast.Name) else None

    def number(self, node: ast.expr) -> Expression:
        """The expression of a number for each row."""
        match node:
            case ast.Name() if isinstance(word := self._word(node), Name):
                return word
            case ast.Constant(int() | float()):
                return Constant(float(self._literal(node)))
            case ast.UnaryOp(ast.UAdd(), inner) | ast.Call(ast.Name("I"), [inner], []):
                return self.number(inner)
            case ast.UnaryOp(ast.USub(), inner):
                return Call("neg", (self.number(inner),))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return Call(_OPERATORS[type(operator)], (self.number(left), self.number(right)))
            case ast.Compare(left, [operator], [right]):
                words = self._word(left), self._word(right)
                if type(operator) in _EQUALITIES and {*map(type, words)} == {Name, Constant}:
                    label_last: Any = sorted(words, key=lambda word: isinstance(word, Constant))
                    return Call(_EQUALITIES[type(operator)], tuple(label_last))
                if sign := {**_COMPARISONS, **_EQUALITIES}.get(type(operator)):
                    return Call(sign, (self.number(left), self.number(right)))
            case ast.Call(ast.Name(function), [inner], []) if function in FUNCTIONS:
                return Call(function, (self.number(inner),))
            case ast.Call(ast.Name(part), [ast.Name() as inner], []) if part in CALENDAR:
                return Call(part, (self.number(inner),))
            case ast.Call(called) if (function := self._text(called)) not in _KNOWN:
                near = get_close_matches(function, _KNOWN)
                hint = f"Did you mean {' or '.join(near)}? " * bool(near)
                raise ValueError(f"{function} is no function. {hint}They are {', '.join(_KNOWN)}")
        raise ValueError(
            f"{self._text(node)} cannot stand where a number is needed. That may be a column, "
            f"arithmetic, one comparison, or {', '.join([*FUNCTIONS, *CALENDAR])} of one value"
        )

    def factor(self, node: ast.expr) -> Factor:
        """Any variable as a category."""
        match node:
            case ast.Call(ast.Name("C" | "cut")):
                return self.columns(ast.unparse(node))[0].factors[0]
        return Factor(self._text(node), self.number(node))


def _whole(value: Any, what: str, least: int, most: int) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ValueError(f"{what} must be a whole number from {least} to {most:,}, not {value!r}")
    return value


def _rising(values: Any, what: str, count: int | None = None) -> tuple[float, ...]:
    own = values if isinstance(values, tuple) else ()
    are_numbers = all(type(value) in (int, float) for value in own)
    if not (own and are_numbers and own == (*sorted({*own}),) and count in (None, len(own))):
        raise ValueError(
            f"{what} must be a list of {count or 'some'} rising numbers, not {values!r}"
        )
    return tuple(map(float, own))


def _bounds(bounds: Any, name: str) -> Any:
    return None if bounds is None else _rising(bounds, f"The bounds of {name}", 2)


def _category(variables: Variables, name: str, x: ast.expr, base: Any = None) -> list[Column]:
    if isinstance(base, tuple):
        raise ValueError(f"The base of {name} must be one label")
    return [Column((name,), factors=(Factor(name, variables.factor(x).expression, base),))]


def _cut(variables: Variables, name: str, x: ast.expr, edges: Any) -> list[Column]:
    arguments = variables.number(x), *map(Constant, _rising(edges, f"The edges of {name}"))
    return [Column((name,), factors=(Factor(name, Call("cut", arguments)),))]


def _random(variables: Variables, name: str, x: ast.expr) -> list[Column]:
    if (factor := variables.factor(x)).base is not None:
        raise ValueError(f"{name} shrinks every level towards 0, so it takes no base")
    return [Column((name,), factors=(Factor(name, factor.expression),), is_random=True)]


def _powers(variables: Variables, name: str, x: ast.expr, degree: Any) -> list[Column]:
    value, degree = variables.number(x), _whole(degree, f"The degree of {name}", 1, MOST_DEGREE)
    powers = [value, *(Call("**", (value, Constant(d + 1.0))) for d in range(1, degree))]
    return [Column((f"{name}[{d}]",), number=own) for d, own in enumerate(powers, 1)]


def _b_spline(
    variables: Variables,
    name: str,
    x: ast.expr,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    bounds: Any = None,
) -> list[Column]:
    degree = _whole(degree, f"The degree of {name}", 1, 3)
    knots = None if knots is None else _rising(knots, f"The knots of {name}")
    size = degree + len(knots or ())
    if knots and df not in (None, size):
        raise ValueError(f"The knots of {name} give it df={size}. Leave out one of the two")
    size = _whole(size if df is None else df, f"The df of {name}", degree, MOST_COEFFICIENTS)
    curve = Curve(name, variables.number(x), "bs", size, degree, knots, _bounds(bounds, name))
    return [Column((name,), curve=curve)]


def _smooth(
    variables: Variables,
    name: str,
    x: ast.expr,
    k: Any = 10,
    by: ast.expr | None = None,
    cyclic: Any = False,
    monotone: Any = False,
    bounds: Any = None,
) -> list[Column]:
    if cyclic not in (True, False) or monotone not in _DIRECTIONS or (cyclic and monotone):
        raise ValueError(
            f"{name} may have cyclic=True, or else monotone='increasing' or 'decreasing'"
        )
    size = _whole(k, f"The k of {name}", 4, MOST_COEFFICIENTS)
    curve = Curve(name, variables.number(x), "s", size, bounds=_bounds(bounds, name))
    curve = curve._replace(cyclic=bool(cyclic), monotone=_DIRECTIONS[monotone])
    [other, *more] = [Column(())] if by is None else variables.columns(ast.unparse(by))
    if more or other.curve or other.is_random or any(f.base is not None for f in other.factors):
        raise ValueError(f"The `by` of {name} must be one number, or a category without a base")
    return [Column((name,), factors=other.factors, number=other.number, curve=curve)]


_TERMS: dict[str, Callable[..., list[Column]]] = {
    "C": _category,
    "cut": _cut,
    "re": _random,
    "poly": _powers,
    "bs": _b_spline,
    "s": _smooth,
}
_KNOWN = [*FUNCTIONS, *CALENDAR, "I", *_TERMS, "offset"]
