"""`to_sql`: a fitted model's prediction as one expression of SQL."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

from sklearn.base import is_classifier

from fastreg.data.formula.expressions import Call, Constant, Expression, Name
from fastreg.estimators.fitted_terms import fitted_offset, require_linear
from fastreg.estimators.inputs import Exposure, inputs_of, offset_from
from fastreg.estimators.rating import output_number, outputs_of
from fastreg.solvers.losses import Loss
from fastreg.solvers.losses.families import Family
from fastreg.sql.margins import Margins
from fastreg.sql.values import case, chained, double, literal

__all__ = ["to_sql"]

_MOST_CLASSES = 32  # a label compares each pair of classes


def _normal_cdf(z: str) -> str:
    """Neither database has `erf`. This is the Fourier series of a square wave, blurred by a normal.

    It is exact to rounding within `reach`, and beyond that the tails are below rounding.
    """
    reach = 8.3
    waves = []
    for k in range(1, 44, 2):
        frequency = k * math.pi / (2 * reach)
        height = 2 / (k * math.pi) * math.exp(-(frequency**2) / 2)
        waves.append(f"{double(height)} * SIN({double(frequency)} * {z})")
    series = f"ABS{chained('+', ['0.5e0', *waves])}"
    return case([(f"ABS({z}) < {reach}", series)], f"CAST({z} > 0 AS DOUBLE)")


_MEANS: dict[str, Callable[[str], str]] = {
    "identity": str,
    "log": "EXP{}".format,
    "logit": "(1e0 / (1e0 + EXP(- {})))".format,
    "probit": _normal_cdf,
    "cloglog": "(1e0 - EXP(- EXP{}))".format,
}


def _link(model: Any) -> str:
    family = model._fitted_family() if hasattr(model, "_fitted_family") else None
    if family is None or type(family).mean is Loss.mean:
        return "identity"
    if type(family).mean is not Family.mean:
        raise ValueError(
            f"SQL cannot hold the method `mean` of {type(family).__name__}, which is Python code. "
            "Choose a family and a link by name."
        )
    return str(family.link)


def _offset(model: Any, given: Any) -> Expression | None:
    if given is None:
        if inputs_of(model).offset and fitted_offset(model) is None:
            raise ValueError(
                f"This {type(model).__name__} was fitted with an offset, so its SQL needs one too. "
                "Name a column with `offset` or `exposure`; `exposure=1` gives rates."
            )
        return fitted_offset(model)
    if "offset" not in model._takes or len(outputs_of(model)) > 1:
        raise ValueError(f"This {type(model).__name__} takes no offset. Leave it out.")
    value, least = (given.values, 0) if isinstance(given, Exposure) else (given, -math.inf)
    if not (isinstance(value, str) or (isinstance(value, Real) and least < value < math.inf)):  # type: ignore[operator]
        raise ValueError(
            "In SQL, an offset is a column's name or a number; an exposure is above 0."
        )
    own = Name(value) if isinstance(value, str) else Constant(float(value))
    return Call("log", (own,)) if isinstance(given, Exposure) else own


def _clipped(margin: str) -> str:
    """The probability under the modified Huber loss."""
    return case([(f"{margin} <= -1", "0e0"), (f"{margin} >= 1", "1e0")], f"({margin} + 1e0) / 2e0")


def _probability(model: Any, margins: Margins, chosen: int) -> str:
    coef, intercept = model._coefficients()
    clips = getattr(model, "loss", None) == "modified_huber"
    share = _clipped if clips else _MEANS["logit"]
    if len(coef) == 1:
        margin = margins.of(coef[0], intercept[0])
        return share(margin if chosen else f"(- {margin})")
    if clips or model._fitted_.against_rest:
        shares = [share(margins.of(*own)) for own in zip(coef, intercept, strict=True)]
        total = chained("+", shares)
        return case([("0", double(1 / len(coef)))], f"{shares[chosen]} / {total}", key=total)
    leads = zip(coef - coef[chosen], intercept - intercept[chosen], strict=True)
    return f"1e0 / {chained('+', [f'EXP{margins.of(*own)}' for own in leads])}"


def _label(model: Any, margins: Margins) -> str:
    (coef, intercept), labels = model._coefficients(), [*map(literal, model.classes_)]
    if len(coef) == 1:
        is_second = f"{margins.of(coef[0], intercept[0])} > 0"
        return case([("TRUE", labels[1]), ("FALSE", labels[0])], key=is_second)
    if (k := len(coef)) > _MOST_CLASSES:
        raise ValueError(
            f"One expression cannot choose among {k} classes, only among {_MOST_CLASSES}. Ask for "
            "the probability of each, with `proba` and `output`."
        )

    def lead(i: int, j: int) -> str:
        return margins.of(coef[i] - coef[j], intercept[i] - intercept[j])

    tests = [" AND ".join(f"{lead(i, j)} >= 0" for j in range(i + 1, k)) for i in range(k - 1)]
    return case(zip([*tests, f"{lead(k - 2, k - 1)} < 0"], labels, strict=True))


def to_sql(
    model: Any,
    *,
    proba: bool = False,
    output: Any = None,
    offset: str | float | None = None,
    exposure: str | float | None = None,
) -> str:
    """One expression of SQL, for DuckDB and SQLite, that equals `model.predict` to 1e-9.

    It reads the fit's columns by name, or as x0, x1 and so on. It is NULL where `predict` would
    refuse or skip a row for a blank or an unknown level. SQLite needs its mathematical functions,
    and times as ISO text without a zone.

    With `proba` it is the probability of the class `output`, by default the second of two.
    Otherwise `output` is the number of one of several targets. `offset` or `exposure`, a column's
    name or a number, takes the place of the fit's.

    Examples
    --------
    >>> import sqlite3
    >>> import fastreg as fr
    >>> sql = fr.to_sql(fr.LinearRegression().fit([[0], [1], [2]], [1, 3, 5]))
    >>> sqlite3.connect(":memory:").execute(f"SELECT ROUND({sql}) FROM (SELECT 4 AS x0)").fetchone()
    (9.0,)
    """
    require_linear(model, "SQL")
    margins = Margins(model, _offset(model, offset_from(offset, exposure)))
    if proba:
        if not hasattr(model, "predict_proba"):
            raise ValueError(f"This {type(model).__name__} gives no probabilities for `proba`.")
        classes = model.classes_.tolist()
        output = classes[1] if output is None and len(classes) == 2 else output
        return margins.guarded(_probability(model, margins, output_number(model, output, classes)))
    if is_classifier(model):
        if output is not None:
            raise ValueError("`output` chooses the class of a probability. Add `proba`.")
        return margins.guarded(_label(model, margins))
    coef, intercept = model._coefficients()
    target = output_number(model, output, outputs_of(model))
    return margins.guarded(_MEANS[_link(model)](margins.of(coef[target], intercept[target])))
