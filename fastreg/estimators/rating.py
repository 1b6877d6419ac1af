"""A model's table: what each level, slope and point of a curve adds to the margin."""

from collections.abc import Iterator
from importlib import import_module
from itertools import product
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from fastreg.estimators.bands import bands_of
from fastreg.estimators.exposures import has_exposure, kept_exposures, measured, points
from fastreg.estimators.fitted_terms import FittedTerm, fitted_terms
from fastreg.estimators.inputs import inputs_of, offset_from
from fastreg.estimators.new_rows import new_source
from fastreg.inference.summary import Summary

Columns = dict[str, np.ndarray]


def outputs_of(model: Any) -> list[Any]:
    """What each row of coefficients stands for: a class, or else the number of a target."""
    k = len(model._coefficients()[0])
    return list(model.classes_[-k:].tolist()) if is_classifier(model) else list(range(k))


def output_number(model: Any, output: Any, outputs: list[Any]) -> int:
    """The position of the `output` that a user chose. It may be None if there is only one."""
    if output is None and len(outputs) == 1:
        return 0
    if output not in outputs:
        kind = "classes" if is_classifier(model) else "targets"
        raise ValueError(f"Choose one of the model's {kind} with `output`: {outputs}.")
    return outputs.index(output)


def cell_labels(term: FittedTerm) -> np.ndarray:
    """Such as "north", or "north:male" for two categories. A term without any has one, ""."""
    return np.array([*map(":".join, product(*(own.texts() for _, own in term.factors)))], object)


class Rating:
    """The effects of a model on one of its outputs, with their intervals if it has any."""

    def __init__(self, model: Any, output: int, level: float, summary: Summary | None) -> None:
        (coef, intercept), coding = model._coefficients(), inputs_of(model).coding
        self.coef, self.intercept, self.terms = coef[output], intercept[output], fitted_terms(model)
        self.absent = coding.absent if coding else ()
        self.has_relativities = getattr(getattr(model, "family_", None), "link", None) == "log"
        self.bands = bands_of(model, output, level, summary)

    def effects(self, term: FittedTerm, x: np.ndarray) -> np.ndarray:
        """The effect and the ends of its interval, as (3, cells, x). Only a curve reads x."""
        basis = np.ones((1, 1)) if term.spline is None else term.spline.basis(x)
        effect = self.coef[term.features] @ basis.T
        radius = self.bands.radius(term, basis) if self.bands and not term.is_absorbed else np.nan
        return np.array([effect, effect - radius, effect + radius])

    def _parts(self) -> Iterator[Columns]:
        radius = self.bands.critical * self.bands.intercept_variance**0.5 if self.bands else np.nan
        constant = np.array([self.intercept, self.intercept - radius, self.intercept + radius])
        yield _rows("intercept", np.array([""], object), np.array([np.nan]), constant)
        for term in self.terms:
            x = np.array([np.nan]) if term.spline is None else points(term.spline)
            rows = _rows(term.name, cell_labels(term), x, self.effects(term, x))
            yield rows | {"is_absent": term.cells_among(self.absent).repeat(len(x))}

    @np.errstate(over="ignore")
    def columns(self, exposures: np.ndarray | None) -> Columns:
        """Those of the table. A level that the fit had no rows of is left out."""
        found = _stacked([*self._parts()])
        if self.has_relativities:
            names = {"relativity": "effect", "relativity_low": "low", "relativity_high": "high"}
            found |= {name: np.exp(found[own]) for name, own in names.items()}
        shown = ~found.pop("is_absent")
        found["exposure"] = np.full(len(shown), np.nan) if exposures is None else exposures
        return {name: values[shown] for name, values in found.items()}


def _rows(name: str, labels: np.ndarray, x: np.ndarray, effects: np.ndarray) -> Columns:
    n, (effect, low, high) = len(labels) * len(x), effects.reshape(3, -1)
    where = {"term": np.full(n, name, object), "level": labels.repeat(len(x)), "x": np.resize(x, n)}
    return where | {"effect": effect, "low": low, "high": high, "is_absent": np.zeros(n, bool)}


def _stacked(parts: list[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def exposures_for(model: Any, X: Any, sample_weight: Any, offset: Any) -> np.ndarray | None:
    """The exposures of these rows, or else of the fit's, if the model kept them."""
    if X is None:
        if sample_weight is not None or offset is not None:
            raise ValueError("Weights and exposures are those of the rows of X. Pass X too.")
        return kept_exposures(model)
    rows = new_source(model, X, None, sample_weight, offset).recoded(np.asarray)
    rows.require_host("A table")
    return measured(fitted_terms(model), rows, has_exposure(getattr(model, "family_", None)))


def table_columns(
    model: Any, exposures: np.ndarray | None, level: float = 0.95, summary: Summary | None = None
) -> Columns:
    """The columns of `table`. Several outputs follow each other, and a first column names them."""
    outputs = outputs_of(model)
    parts = [Rating(model, t, level, summary).columns(exposures) for t in range(len(outputs))]
    if len(parts) == 1:
        return parts[0]
    return {"output": np.array(outputs, object).repeat(len(parts[0]["term"]))} | _stacked(parts)


def table(
    self: Any,
    X: Any = None,
    sample_weight: Any = None,
    *,
    offset: Any = None,
    exposure: Any = None,
    level: float = 0.95,
    summary: Summary | None = None,
) -> Any:
    """A pandas DataFrame, with a row for each `level`, each slope and points `x` along each curve.

    `effect` is what it adds to the margin, for each unit of any number in the term. `low` and
    `high` are its interval at `level`, or that of the model's `summary` if one is given, and NaN if
    the model has no errors. Under a log link, `relativity` is their exponential.

    `exposure` sums the weights, times any exposure, of the rows in a level or nearest to a point.
    Those are the rows of X, in one pass. Without X they are the training rows, if the fit had a
    formula and absorbed nothing, or was solved from Moments. Otherwise it is NaN.
    """
    self._require_fitted()
    exposures = exposures_for(self, X, sample_weight, offset_from(offset, exposure))
    return import_module("pandas").DataFrame(table_columns(self, exposures, level, summary))
