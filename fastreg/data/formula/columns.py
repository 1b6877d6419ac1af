"""What a formula's terms come to: columns, each a product of categories, a number and a curve."""

from typing import Any, Literal, NamedTuple

from fastreg.data.formula.expressions import Expression

Part = Literal["exogenous", "endogenous", "absorbed", "instrument"]


class Factor(NamedTuple):
    """A category."""

    name: str
    expression: Expression
    base: Any = None  # the label of its reference level, or "largest"
    is_contrasted: bool = True  # whether the terms before its own explain one of its levels


class Curve(NamedTuple):
    """A spline, before its knots are known."""

    name: str
    expression: Expression
    function: Literal["bs", "s"]
    size: int  # its coefficients
    degree: int = 3
    knots: tuple[float, ...] | None = None  # the inner ones
    bounds: tuple[float, float] | None = None
    cyclic: bool = False
    monotone: int = 0  # 1 if it must rise, and -1 if it must fall


class Column(NamedTuple):
    variables: tuple[str, ...]  # as the formula spells them
    term: str = ""  # only `poly` gives a term several columns
    factors: tuple[Factor, ...] = ()
    number: Expression | None = None
    curve: Curve | None = None
    is_random: bool = False
    part: Part = "exogenous"

    @property
    def name(self) -> str:
        return ":".join(self.variables)

    @property
    def has_values(self) -> bool:
        """Whether its features take other values than 0 and 1."""
        return self.number is not None or self.curve is not None

    @property
    def is_category(self) -> bool:
        return len(self.factors) == 1 and not self.has_values

    @property
    def is_number(self) -> bool:
        return not self.factors and self.curve is None

    @property
    def is_penalised(self) -> bool:
        return self.is_random or (self.curve is not None and self.curve.function == "s")

    @property
    def expressions(self) -> list[Expression]:
        found = [factor.expression for factor in self.factors]
        found += [] if self.number is None else [self.number]
        return found + ([] if self.curve is None else [self.curve.expression])
