"""Formula: a model's columns, from text such as `log(wage) ~ s(age) + band*sex | firm | x ~ z`.

formulaic expands the operators into terms. Categories are coded by R's rule: a level is spare where
the terms before explain it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from importlib.util import find_spec
from itertools import product
from typing import Any, NamedTuple

from fastreg.data.formula.columns import Column, Factor, Part
from fastreg.data.formula.expressions import Call, Constant, Expression, Name, names_in
from fastreg.data.formula.variables import Variables

_SHAPE = "y ~ terms | absorbed factors | endogenous ~ instruments"


class _Parsed(NamedTuple):
    columns: tuple[Column, ...]
    targets: dict[str, Expression]
    offset: Expression | None
    has_intercept: bool


@dataclass(frozen=True)
class Formula:
    text: str
    categories: tuple[str, ...] = ()  # the table's columns that are categories without `C()`
    absorb: tuple[str, ...] = ()  # further absorbed factors, such as "firm" and "industry^year"
    reads_instruments: bool = True

    def __reduce__(self) -> tuple[Any, ...]:
        return Formula, (self.text, self.categories, self.absorb, self.reads_instruments)

    @property
    def _parsed(self) -> _Parsed:
        return _parse(self.text, self.categories, self.absorb)

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        """The exogenous ones, and then any endogenous, absorbed and instruments."""
        every = self._parsed.columns
        return tuple(own for own in every if self.reads_instruments or own.part != "instrument")

    @property
    def targets(self) -> dict[str, Expression]:
        """The left side, by name."""
        return self._parsed.targets

    @property
    def offset(self) -> Expression | None:
        return self._parsed.offset

    @property
    def has_intercept(self) -> bool:
        return self._parsed.has_intercept

    @cached_property
    def names(self) -> list[str]:
        """The table's columns of which its own are made."""
        read = (own for column in self.columns for own in column.expressions)
        return [*dict.fromkeys(name for own in read for name in names_in(own))]

    def of_part(self, part: Part) -> list[int]:
        """The numbers of those columns."""
        return [j for j, column in enumerate(self.columns) if column.part == part]


@lru_cache(256)
def _parse(text: str, categories: tuple[str, ...], absorb: tuple[str, ...]) -> _Parsed:
    if not find_spec("formulaic"):
        raise ImportError("A formula needs fastreg's `tables` extra: pip install formulaic")
    from formulaic.errors import FormulaicError

    variables = Variables(categories)
    try:
        return _read(variables, variables.masked(text), absorb)
    except (FormulaicError, SyntaxError, RecursionError, ValueError) as error:
        cause = getattr(error, "msg", str(error)).partition("\n")[0].rstrip(".")
        shown = text if len(text) < 200 else f"{text[:200]}..."
        raise ValueError(f"In the formula {shown!r}: {variables.spelled(cause)}.") from None


def _read(variables: Variables, code: str, absorb: Sequence[str]) -> _Parsed:
    first, *others = parts = code.split("|")
    if any(part.count("(") != part.count(")") for part in parts):
        bar = "| cannot stand within brackets. For a random intercept, write re(g)"
        raise ValueError(bar if others else "its brackets do not match")
    staged = others.pop().split("~") if others and "~" in others[-1] else []
    *left, right = first.split("~")
    if len(left) > 1 or len(others) > 1 or len(staged) > 2 or "~" in "".join(others):
        raise ValueError(f"its parts must be those of {_SHAPE}")
    if not all(part.strip() for part in (right, *others, *staged)):
        raise ValueError("one of its parts is empty")
    terms, offsets = _terms(right), []
    for term in [*terms]:
        if len(term) == 1 and (offset := variables.offset(term[0])) is not None:
            offsets.append(offset)
            terms.remove(term)
    earlier: list[Column] = []
    columns = _columns(variables, terms, "exogenous", earlier)
    if staged:
        columns += _columns(variables, _terms(staged[0]), "endogenous", [*earlier])
    columns += _absorbed(variables, others, absorb)
    if staged:
        columns += _columns(variables, _terms(staged[1]), "instrument", earlier)
    if staged and len({column.part for column in columns} & {"endogenous", "instrument"}) < 2:
        raise ValueError("its last part needs a column on each side of ~")
    names = [column.name for column in columns]
    for name in (name for name in names if names.count(name) > 1):
        raise ValueError(f"{name} stands in two of its parts. Leave it in one")
    if not columns and [] not in terms:
        raise ValueError("it has no term, and no intercept")
    constant = Column(("1",), "1", number=Constant(1.0))  # a model needs a feature
    total = reduce(_sum, offsets) if offsets else None
    targets = _targets(variables, left[0]) if left else {}
    return _Parsed(tuple(columns or [constant]), targets, total, [] in terms)


def _terms(code: str) -> list[list[str]]:
    """The variables of each term, in R's order. The intercept has none."""
    import formulaic

    if "." in code.replace("+", " ").split():
        raise ValueError("it cannot hold a dot. List the columns")
    terms = [list(term.factors) for term in formulaic.Formula(code.strip())]
    for term in terms:
        for factor in term:
            if factor.eval_method.value == "literal" and (len(term) > 1 or factor.expr != "1"):
                raise ValueError(f"{factor.expr} is no term. Write arithmetic within I()")
    return [[factor.expr for factor in term if factor.expr != "1"] for term in terms]


def _sum(left: Expression, right: Expression) -> Expression:
    return Call("+", (left, right))


def _times(left: Expression, right: Expression) -> Expression:
    return Call("*", (left, right))


def _targets(variables: Variables, code: str) -> dict[str, Expression]:
    targets = {}
    for column in _columns(variables, _terms(code), "exogenous", []):
        if len(column.variables) > 1 or column.curve or len(column.expressions) > 1:
            raise ValueError(f"{column.name} cannot stand left of ~")
        targets[column.name] = column.expressions[0]
    return targets


def _columns(
    variables: Variables, terms: list[list[str]], part: Part, earlier: list[Column]
) -> list[Column]:
    """Those of the terms. They are added to `earlier`, the columns that may explain a level."""
    start = len(earlier)
    for term in filter(None, terms):
        name = ":".join(map(variables.spelled, term))
        for pieces in product(*map(variables.columns, term)):
            earlier.append(_contrasted(_joined(pieces, name), earlier)._replace(part=part))
    return earlier[start:]


def _joined(pieces: Sequence[Column], term: str) -> Column:
    if len(pieces) == 1:
        return pieces[0]._replace(term=term)
    curves = [piece.curve for piece in pieces if piece.curve]
    if len(curves) > 1 or any(piece.is_penalised for piece in pieces):
        raise ValueError(
            f"{term} is no term: one may hold a single bs(), and s() and re() stand alone. For a "
            "curve in each level, write s(x, by=g)"
        )
    numbers = [piece.number for piece in pieces if piece.number is not None]
    return Column(
        tuple(piece.name for piece in pieces),
        term,
        tuple(factor for piece in pieces for factor in piece.factors),
        reduce(_times, numbers) if numbers else None,
        curves[0] if curves else None,
    )


def _contrasted(column: Column, earlier: Sequence[Column]) -> Column:
    """The column, whose factors each know whether the rest of it lies within an earlier one."""

    def values(own: Column) -> set[str]:
        return {*own.variables} - {factor.name for factor in own.factors}

    def is_explained(factor: Factor) -> bool:
        rest = {*column.variables} - {factor.name}
        alike = (own for own in earlier if values(own) == values(column) and not own.is_penalised)
        return not rest or any(rest <= {*own.variables} for own in alike)

    factors = (own._replace(is_contrasted=is_explained(own)) for own in column.factors)
    return column._replace(factors=tuple(factors))


def _absorbed(variables: Variables, parts: list[str], absorb: Sequence[str]) -> Iterator[Column]:
    listed = [[name.strip() for name in own.split("^")] for own in absorb]
    for code in parts[0].split("+") if parts else ():
        masks = [mask.strip() for mask in code.split("**")]
        if not all(mask.isidentifier() for mask in masks):
            raise ValueError(f"{code.strip()} cannot be absorbed. Name a column, or a pair as a^b")
        listed.append([*map(variables.spelled, masks)])
    for name, names in {"^".join(names): names for names in listed}.items():
        labels = Call("^", tuple(map(Name, names))) if len(names) > 1 else Name(name)
        yield Column((name,), name, (Factor(name, labels),), part="absorbed")
