"""The `summary` methods: they check their arguments, read the rows, and hand the model's Fit on."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.source import Source
from fastreg.data.views import clusters
from fastreg.data.views.labels import count_classes, with_class_numbers
from fastreg.estimators.absorbing import effects_of, factor_names, panel_of
from fastreg.estimators.inputs import inputs_of, new_source, offset_from
from fastreg.inference import COVARIANCES, WEIGHTS
from fastreg.inference.covariances import NAMED
from fastreg.inference.fit import Fit, with_counts
from fastreg.inference.fixed_effects import absorbed_fit
from fastreg.inference.least_squares import least_squares_fit
from fastreg.inference.likelihood import (
    Likelihood,
    likelihood_fit,
    measure_likelihood,
    null_deviance_of_classes,
)
from fastreg.inference.summary import Summary as Summary  # pickles of version 0.1 look here
from fastreg.inference.summary import summarise
from fastreg.solvers.losses import Loss
from fastreg.solvers.losses.classification import Logistic
from fastreg.solvers.losses.families import Family
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution, Status
from fastreg.solvers.statistics.moments import Moments

_NO_ROWS_NEEDED = "Classical errors need no rows. Leave them out, or pass `cov='HC1'`."


class _Request(NamedTuple):
    """The arguments of `summary`."""

    level: float
    names: Any
    cov: str
    weights: str
    X: Any
    y: Any
    sample_weight: Any
    offset: Any
    cluster: Any


def least_squares_summary(
    self: Any,
    level: float = 0.95,
    *,
    names: Any = None,
    target: int | None = None,
    cov: str = "classical",
    weights: str = "precision",
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    cluster: Any = None,
) -> Summary:
    """A Summary: standard errors, t tests and intervals at `level`.

    `cov` is "classical", which reads no data, "HC0" to "HC3", or "cluster". Those take one pass
    over the rows of the fit. `cluster` is one or two columns: names, or each row's label.
    `weights` is "precision", where a row with weight is one observation, or "counts", where a row
    of weight 3 is three. `names` replaces the feature names, and `target` picks a column of y.
    """
    request = _Request(level, names, cov, weights, X, y, sample_weight, offset, cluster)
    self._require_fitted()
    self._require_state("summary")
    k, state = len(self.solution_.coef), self._fitted_
    target = 0 if target is None and k == 1 else target
    if not (isinstance(target, Integral) and 0 <= target < k):
        raise ValueError(f"y has {k} targets. Choose one with summary(target=0 to {k - 1}).")
    if effects_of(self) is not None:
        return _absorbed_summary(self, request, int(target), None)
    if self.positive:
        raise _no_summary(self, "t tests do not hold under `positive=True`. Fit without it.")
    if state.running is None:
        reason = "it kept no Gram matrix. It needs more rows than features, and `solver='svd'`."
        raise _no_summary(self, reason)
    moments, centred = state.running.total(self.n_jobs), bool(state.spectrum[1])
    fit = partial(least_squares_fit, moments, self.solution_, int(target), centred)
    return _summary(self, request, fit, centred, int(target), has_leverage=True)


def likelihood_summary(
    self: Any,
    level: float = 0.95,
    *,
    names: Any = None,
    cov: str = "classical",
    weights: str = "precision",
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    exposure: Any = None,
    cluster: Any = None,
) -> Summary:
    """A Summary: standard errors, z tests and intervals at `level`, for a fit without a penalty.

    `cov` is "classical", which reads no data, "HC0", "HC1" or "cluster". Those take one pass
    over the rows of the fit. `cluster` is one or two columns: names, or each row's label.
    `weights` is "precision", where a row with weight is one observation, or "counts", where a row
    of weight 3 is three. `names` replaces the feature names.
    """
    offset = offset_from(offset, exposure)
    request = _Request(level, names, cov, weights, X, y, sample_weight, offset, cluster)
    self._require_fitted()
    self._require_state("summary")
    state, classifies = self._fitted_, hasattr(self, "classes_")
    if state.penalised:
        plain = "`C=np.inf`, which means no penalty" if classifies else "`alpha=0` and no bounds"
        raise _no_summary(
            self,
            "a penalty or a bound holds the coefficients back, so the usual standard errors "
            f"and p-values would be wrong. Fit with {plain}.",
        )
    if classifies and len(self.solution_.coef) > 1:
        raise _no_summary(self, "it covers two classes only. Fit one class against the rest.")
    if not (classifies or isinstance(self.family_, Family)):
        raise _no_summary(
            self,
            f"a {type(self.family_).__name__} is a loss with no known variance. Choose one of "
            "the families by name.",
        )
    if effects_of(self) is not None:
        return _absorbed_summary(self, request, 0, self.family_)
    if state.information is None:
        raise _no_summary(
            self,
            "there is no Hessian at a maximum of the likelihood. The outcomes are separable, "
            "or the fit stopped early (fit warns of both), or there are too many features.",
        )
    found = state.likelihood or _likelihood_of_0_1(self)
    if found.by_rows is None:  # earlier versions left that to the parameter
        found = found._replace(class_weighted=_weighs_classes(self))
    if found.class_weighted:
        require_robust(cov)
    loss = Logistic() if classifies else self.family_
    fit = partial(likelihood_fit, state.information, found, loss, self.solution_)
    return _summary(self, request, fit, found.fit_intercept, trials=found.trials)


def has_summary(model: Any) -> bool:
    """Whether some fits of this kind of estimator have standard errors."""
    return getattr(type(model), "summary", None) in (least_squares_summary, likelihood_summary)


def require_robust(cov: str) -> None:
    """Raise unless these errors hold under class weights."""
    if cov == "classical":
        raise ValueError(
            "Under `class_weight` classical errors would be wrong, since it weighs rows by their "
            "outcome and adds no information. Use robust errors: `cov='HC1'`, or `cov='cluster'`."
        )


def likelihood_state(
    model: Any, source: Source, loss: Loss | None, objective: Objective, solution: Solution
) -> dict[str, Any]:
    """The fields that a fit keeps for `summary`. It reads the rows only if there can be one."""
    if loss is None or not objective.is_unpenalised:
        return {"penalised": not objective.is_unpenalised}
    matrix, found = measure_likelihood(source, loss, solution, objective.fit_intercept, model.tol)
    found = found and found._replace(class_weighted=_weighs_classes(model))
    return {"information": matrix, "likelihood": found}


def _weighs_classes(model: Any) -> bool:
    return getattr(model, "class_weight", None) is not None


def _likelihood_of_0_1(model: Any) -> Likelihood:
    """That of a logistic regression from version 0.1, which kept none."""
    totals, value = model._fitted_.class_totals, model.solution_.objective
    n, null = float(totals.sum()), null_deviance_of_classes(totals)
    return Likelihood(bool(model.fit_intercept), n, n, 2 * value, null, -value)


def _no_summary(model: Any, reason: str) -> ValueError:
    return ValueError(f"This {type(model).__name__} has no summary: {reason}")


def _absorbed_summary(model: Any, request: _Request, target: int, family: Family | None) -> Summary:
    solution, state = model.solution_, model._fitted_
    if not solution.coef.size:
        raise _no_summary(model, "every column is absorbed. Read fixed_effects_.")
    if family and solution.status not in (Status.CONVERGED, Status.SEPARATED):
        raise _no_summary(model, f"the fit {solution.explain()}")
    columns = _cluster_columns(model, clusters.listed_clusters(request.cluster)).values()
    same = [factor for factor, j in enumerate(state.effects.columns) if j in columns]
    kept = state.demeaning, panel_of(model), factor_names(model), same, solution, target, family
    return _summary(model, request, partial(absorbed_fit, *kept), False, target)


def _summary(
    model: Any,
    request: _Request,
    fit_of: Callable[[bool, Source | None], Fit],
    has_intercept: bool,
    target: int = 0,
    *,
    has_leverage: bool = False,
    trials: bool = False,
) -> Summary:
    """The Summary of `fit_of(counts, rows)`. Weights that are `trials` are never counts."""
    _check(request, has_leverage)
    names, bases = _terms(model, request.names, has_intercept)
    counts = request.weights == "counts"
    fit = fit_of(counts, _rows(model, request, counts and not trials))
    if fit.rows is not None:
        if request.cov == "classical" and not fit.lacks_count:
            raise ValueError(_NO_ROWS_NEEDED)
        fit = replace(fit, rows=fit.rows.of_targets(np.array([target])))
    if counts and not trials and request.cov.startswith("HC"):
        fit = replace(fit, notes=("A row of weight w counts as w equal rows.", *fit.notes))
    title = type(model).__name__
    if hasattr(model, "family_"):
        title += f" ({str(model.family_).removeprefix('the ')}, {model.family_.link} link)"
    return summarise(fit, request.cov, title, float(request.level), names, bases)


def _check(request: _Request, has_leverage: bool) -> None:
    level, _, cov, weights = request[:4]
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    beyond = [name for name, own in NAMED.items() if own.needs_leverage and not has_leverage]
    allowed = [name for name in COVARIANCES if name not in beyond]
    if not (isinstance(cov, str) and cov in allowed):
        raise ValueError(f"`cov` must be one of {allowed} for this model, not {cov!r}.")
    if not (isinstance(weights, str) and weights in WEIGHTS):
        raise ValueError(
            f"`weights` must be one of {list(WEIGHTS)}, not {weights!r:.40}. It says what the "
            "weights mean. The weights themselves go in `sample_weight`."
        )
    if cov != "cluster" and request.cluster is not None:
        raise ValueError(f"cluster has no effect under cov={cov!r}. Pass cov='cluster'.")
    if request.X is None or isinstance(request.X, Moments):
        if cov != "classical":
            raise ValueError(
                f"cov={cov!r} reads the rows of the fit again. Pass them as X= and y=."
            )
        if any(given is not None for given in request[4:]):
            raise ValueError(_NO_ROWS_NEEDED)


def _terms(model: Any, names: Any, has_intercept: bool) -> tuple[list[Any], list[int]]:
    """The name of each coefficient, and the positions of the reference levels."""
    p, coding = model.solution_.coef.shape[1], inputs_of(model).coding
    names = model.coef_names_ if names is None else names
    if np.shape(names) != (p,):
        raise ValueError(f"names must list the {p} features, without the intercept.")
    bases = [] if coding is None else coding.held
    if effects_of(model) is not None:
        bases = panel_of(model).features.searchsorted(bases).tolist()
    return ["intercept"] * has_intercept + [*names], [j + has_intercept for j in bases]


def _cluster_columns(model: Any, labels: dict[str, Any]) -> dict[str, int]:
    """The numbers of those clusterings that are among the model's own columns."""
    names = vars(model).get("feature_names_in_")
    return clusters.among_features(labels, names, model.n_features_in_)


def _rows(model: Any, request: _Request, counts: bool) -> Source | None:
    """Any rows that were given, as the loss saw them, with their clusters and counts as extras."""
    if request.X is None:
        return None
    labels = clusters.listed_clusters(request.cluster)
    columns = _cluster_columns(model, labels)
    beside = {role: given for role, given in labels.items() if role not in columns}
    rows = clusters.with_labels(request.X, request.y, request.sample_weight, beside)
    # Under absorb, a row without weight may have a level that the fit has dropped.
    absorbs = effects_of(model) is not None
    rows = new_source(model, rows, offset=request.offset, ignore_unknown=absorbs)
    rows.require_host(f"A summary with cov={request.cov!r}", "Use cov='classical'")
    if rows.n_targets != len(model.solution_.coef):
        raise ValueError(
            f"The fit had {len(model.solution_.coef)} columns of y, and these rows have "
            f"{rows.n_targets}. Pass X and y as in fit."
        )
    rows, factors = clusters.with_features_as_labels(rows, columns), None
    if request.cov == "cluster" and clusters.CLUSTERS[0] not in rows.extra_names:
        raise ValueError("cov='cluster' needs cluster=: a column's name, or each row's label.")
    if hasattr(model, "classes_"):
        balanced = isinstance(model.class_weight, str)  # only that takes a pass over y
        totals = count_classes(rows).weights if balanced else model._fitted_.class_totals
        factors = model._class_factors(model.classes_, totals)
        rows = with_class_numbers(rows, model.classes_, factors)
    return with_counts(rows, factors) if counts else rows
