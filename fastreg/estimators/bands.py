"""How uncertain each term of a model is: from its Summary, or from the Posterior of its smooths."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from fastreg.estimators.fitted_terms import FittedTerm, fitted_terms
from fastreg.estimators.inputs import inputs_of
from fastreg.inference.hypotheses import critical_value
from fastreg.inference.summary import Summary
from fastreg.solvers.smooth.posterior import Posterior


class Bands(NamedTuple):
    critical: float  # the standard errors that an interval reaches on either side
    intercept_variance: float  # NaN if the fit had no intercept
    # Of each row of these features. An infinite variance has zeros beside it.
    covariance: Callable[[np.ndarray], np.ndarray]

    def radius(self, term: FittedTerm, basis: np.ndarray) -> np.ndarray:
        """Half the width of each cell's interval, at each row of the basis."""
        covariance = self.covariance(term.features)
        is_unknown = ((basis != 0) @ np.isinf(covariance)).any(axis=2)
        variance = ((basis @ np.where(np.isinf(covariance), 0, covariance)) * basis).sum(axis=2)
        return self.critical * np.where(is_unknown, np.inf, np.sqrt(variance.clip(0)))


def _listed(matrix: np.ndarray, places: np.ndarray, features: np.ndarray) -> np.ndarray:
    """`places` has the row of each feature in the matrix, or -1 for one that is held."""
    rows, columns = places[features][:, :, None], places[features][:, None]
    return np.where((rows < 0) | (columns < 0), 0.0, matrix[rows, columns])


def _of_summary(model: Any, coef: np.ndarray, summary: Summary) -> Bands | None:
    """None if the Summary is of other coefficients."""
    is_listed, coding = np.ones(len(coef), bool), inputs_of(model).coding
    is_listed[list(coding.held if coding else ())] = False
    for term in fitted_terms(model):
        is_listed[term.features] &= not term.is_absorbed
    lead = len(summary.coef) - is_listed.sum()  # any intercept
    if lead not in (0, 1) or not np.allclose(summary.coef[lead:], coef[is_listed], atol=0):
        return None
    assert summary.covariance is not None
    places = np.where(is_listed, is_listed.cumsum() - 1 + lead, -1)
    critical = critical_value(summary.level, summary.df_tests)
    variance = summary.covariance[0, 0] if lead else np.nan
    return Bands(critical, variance, partial(_listed, summary.covariance, places))


def _of_posterior(posterior: Posterior, separating: Any, critical: float) -> Bands:
    def covariance(features: np.ndarray) -> np.ndarray:
        if features.shape[1] > 1:
            return np.array([posterior.covariance(slice(own[0], own[-1] + 1)) for own in features])
        variances = np.where(np.isin(features, separating), np.inf, posterior.variances[features])
        return variances[:, :, None]

    moves = posterior.root @ np.append(-posterior.shift[posterior.features], 1.0)
    variance = posterior.dispersion * (moves @ moves) if posterior.has_intercept else np.nan
    return Bands(critical, variance, covariance)


def bands_of(model: Any, output: int, level: float, given: Summary | None) -> Bands | None:
    """Those of one output, under the `given` Summary or the model's own. None if it has none."""
    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    coef, summary, posterior = model._coefficients()[0], given, model._fitted_.posterior
    if given is None and not (len(coef) > 1 and is_classifier(model)):  # softmax has contrasts
        with suppress(ValueError):
            summary = model.summary(level, **({"target": output} if len(coef) > 1 else {}))
    if posterior is not None:
        level, df = (level, np.inf) if summary is None else (summary.level, summary.df_tests)
        solution = model.solution_
        if not (
            np.array_equal(coef, solution.coef) and (solution.converged or solution.separating)
        ):
            return None
        return _of_posterior(posterior, solution.separating, critical_value(level, df))
    found = None if summary is None else _of_summary(model, coef[output], summary)
    if given is not None and found is None:
        raise ValueError("This summary is of other coefficients. Pass the model's own.")
    return found
