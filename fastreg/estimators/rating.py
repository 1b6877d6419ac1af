"""A model's table: what each level, slope and point of a curve adds to the margin."""

from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from itertools import product
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from fastreg.estimators.exposures import has_exposure, kept_exposures, measured, points
from fastreg.estimators.fitted_terms import FittedTerm, fitted_terms
from fastreg.estimators.inputs import inputs_of, new_source, offset_from
from fastreg.inference.hypotheses import critical_value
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
    """The effects of a model on one of its outputs, with their intervals if it has a Summary."""

    def __init__(self, model: Any, output: int, level: float, summary: Summary | None) -> None:
        if not (isinstance(level, float | np.floating) and 0 < level < 1):
            raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
        coef, intercept = model._coefficients()
        self.model, self.coef, self.intercept = model, coef[output], intercept[output]
        self.terms, coding = fitted_terms(model), inputs_of(model).coding
        self.held, self.absent = (coding.held, coding.absent) if coding else ((), ())
        self.has_relativities = getattr(getattr(model, "family_", None), "link", None) == "log"
        self.summary = summary or _own_summary(model, level, output if len(coef) > 1 else None)
        if summary and not self._is_of_this_fit(summary):
            raise ValueError("This summary is of other coefficients. Pass the model's own.")
        if self.summary and not self._is_of_this_fit(self.summary):  # `coef_` was assigned
            self.summary = None

    @cached_property
    def _estimated(self) -> np.ndarray:
        """The features that a Summary lists, after any intercept."""
        is_listed = np.ones(len(self.coef), bool)
        is_listed[list(self.held)] = False
        for term in self.terms:
            term.of(is_listed)[:] &= not term.is_absorbed
        return np.flatnonzero(is_listed)

    def _is_of_this_fit(self, summary: Summary) -> bool:
        lead = len(summary.coef) - len(self._estimated)
        return lead in (0, 1) and np.allclose(summary.coef[lead:], self.coef[self._estimated])

    def _radius(self, term: FittedTerm, basis: np.ndarray) -> np.ndarray:
        """Half the width of each interval."""
        if (summary := self.summary) is None or summary.covariance is None or term.is_absorbed:
            return np.full((term.n_cells, len(basis)), np.nan)
        features = term.of(np.arange(len(self.coef)))
        is_listed = np.isin(features, self._estimated)
        places = self._estimated.searchsorted(features) + len(summary.coef) - len(self._estimated)
        places, basis = np.where(is_listed, places, 0), basis * is_listed[:, None]
        covariance = summary.covariance[places[:, :, None], places[:, None]]
        variance = ((basis @ np.where(np.isinf(covariance), 0, covariance)) * basis).sum(axis=2)
        is_unknown = ((basis != 0) & np.isinf(summary.stderr[places])[:, None]).any(axis=2)
        critical = critical_value(summary.level, summary.df_tests)
        return critical * np.where(is_unknown, np.inf, np.sqrt(variance.clip(0)))

    def effects(self, term: FittedTerm, x: np.ndarray | None = None) -> np.ndarray:
        """The effect and the ends of its interval, as (3, cells, points). Only a curve needs x."""
        basis = np.ones((1, 1)) if term.spline is None else term.spline.basis(x)
        effect, radius = term.of(self.coef) @ basis.T, self._radius(term, basis)
        return np.array([effect, effect - radius, effect + radius])

    def _parts(self) -> Iterator[Columns]:
        ends = [np.nan, np.nan]
        if self.summary and len(self.summary.coef) > len(self._estimated):
            ends = self.summary.interval[0].tolist()
        constant = np.array([self.intercept, *ends])[:, None, None]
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


def _own_summary(model: Any, level: float, target: int | None) -> Summary | None:
    if target is not None and is_classifier(model):  # a summary compares classes with the first
        return None
    try:
        return model.summary(level, **({} if target is None else {"target": target}))
    except ValueError:  # it has none
        return None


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
    the model has no summary. Under a log link, `relativity` is their exponential.

    `exposure` sums the weights, times any exposure, of the rows in a level or nearest to a point.
    Those are the rows of X, in one pass. Without X they are the training rows, if the fit had a
    formula and absorbed nothing, or was solved from Moments. Otherwise it is NaN.
    """
    self._require_fitted()
    exposures = exposures_for(self, X, sample_weight, offset_from(offset, exposure))
    return import_module("pandas").DataFrame(table_columns(self, exposures, level, summary))
