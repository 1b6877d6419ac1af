"""A fitted model as a sum of terms. Its table, its SQL and the prediction of one row read these.

A term is a product: the indicators of some categories, a number, and a spline. Any may be missing.
Without a formula, each column is a term of one category or one number.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from fastreg.data.design.coding import Coding
from fastreg.data.design.levels import Levels
from fastreg.data.design.product import Product
from fastreg.data.formula.columns import Column, Factor
from fastreg.data.formula.expressions import Call, Expression, Name
from fastreg.data.storage.spline import Spline
from fastreg.estimators.inputs import Inputs, inputs_of


class Number(NamedTuple):
    expression: Expression
    fill: float | None  # what a blank reads as, if the fit imputed


class FittedTerm(NamedTuple):
    """Each combination of levels is a cell, in C order, with `width` features."""

    name: str
    first: int  # its first feature in the Coding
    place: int  # its first coefficient in `coef_`, or else among the absorbed effects
    is_absorbed: bool
    factors: tuple[tuple[Expression, Levels], ...]
    number: Number | None
    x: Number | None  # the spline's argument
    spline: Spline | None
    n_cells: int
    width: int

    @property
    def is_slope(self) -> bool:
        """Whether it is one number, with one coefficient."""
        return not self.factors and self.spline is None

    @property
    def features(self) -> np.ndarray:
        """Those of the Coding, with a row for each cell."""
        return self.first + np.arange(self.n_cells * self.width).reshape(-1, self.width)

    def cells_among(self, features: tuple[int, ...]) -> np.ndarray:
        """For each cell, whether its first feature is one of these."""
        return np.isin(self.features[:, 0], features)


def terms_of(inputs: Inputs, names: Any, absorbed: tuple[int, ...] = ()) -> Iterator[FittedTerm]:
    """The terms of a fit to these inputs. `names` are those of the columns, if it has no Coding."""
    coding = (inputs.coding or Coding(len(names), names, {})).without_instruments()
    means = [] if inputs.fill_values is None else inputs.fill_values.tolist()
    fills = dict(zip(coding.numeric_columns.tolist(), means, strict=False))
    sizes = [len(coding.levels[j]) for j in absorbed]
    effects, place = {j: sum(sizes[:i]) for i, j in enumerate(absorbed)}, 0
    for j, span in enumerate(coding.columns):
        column = coding.formula.columns[j] if coding.formula else _plain_column(coding, j)
        own = coding.products.get(j) or Product((coding.levels[j],) if j in coding.levels else ())
        number_fill, x_fill = own.fills or (fills.get(j), None)
        yield FittedTerm(
            column.name,
            span.start,
            effects.get(j, place),
            j in effects,
            tuple(zip((factor.expression for factor in column.factors), own.levels, strict=True)),
            None if column.number is None else Number(column.number, number_fill),
            None if column.curve is None else Number(column.curve.expression, x_fill),
            own.spline,
            math.prod(own.shape[:-1]),
            own.shape[-1],
        )
        place += 0 if j in effects else span.stop - span.start


def _plain_column(coding: Coding, column: int) -> Column:
    name = coding.name(column)
    if column in coding.levels:
        return Column((name,), name, (Factor(name, Name(name)),))
    return Column((name,), name, number=Name(name))


# Each model's terms, after the Inputs and the names that they are of. Finding them anew would be
# most of the work on one row.
_KNOWN: WeakKeyDictionary[Any, tuple[Any, Any, list[FittedTerm]]] = WeakKeyDictionary()


def fitted_terms(model: Any) -> list[FittedTerm]:
    """The terms of a fitted model. They hold no coefficients, which a user may still assign."""
    inputs, names = inputs_of(model), vars(model).get("feature_names_in_")
    known = _KNOWN.get(model)
    if known and known[0] is inputs and known[1] is names and names is not None:
        return known[2]
    columns = model.coef_names_ if inputs.coding is None else None
    effects = model._fitted_.effects
    terms = [*terms_of(inputs, columns, effects.columns if effects else ())]
    _KNOWN[model] = inputs, names, terms
    return terms


def fitted_offset(model: Any) -> Expression | None:
    """How new rows give the offset. None if the fit had none, or took it from an array."""
    inputs = inputs_of(model)
    roles = inputs.roles or {}
    if inputs.coding and inputs.coding.formula and inputs.coding.formula.offset:
        return inputs.coding.formula.offset
    if "exposure" in roles:
        return Call("log", (Name(roles["exposure"][0]),))
    name = roles.get("offset", [inputs.offset])[0]
    return Name(name) if isinstance(name, str) else None


def require_linear(model: Any, what: str) -> None:
    """Raise unless it is one fitted linear model."""
    if not hasattr(model, "_coefficients"):
        raise TypeError(
            f"{what} needs one linear model, not a {type(model).__name__}. A formula can hold "
            "powers, as in poly(x, 2), and a slope for each group, as in g + g:x."
        )
    model._require_fitted()
