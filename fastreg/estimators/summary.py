"""The `summary` methods: they find the model's Fit, or say why it has none, and name its parts."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from fastreg.data.source import Source
from fastreg.data.tables.labels import plain
from fastreg.data.views.clusters import listed_clusters
from fastreg.estimators import parameters as check
from fastreg.estimators.absorbing import effects_of, factor_names, panel_of
from fastreg.estimators.inputs import inputs_of, offset_from
from fastreg.estimators.summary_request import NO_ROWS_NEEDED, Request, own_columns, rows_of
from fastreg.inference import smooths, spelled
from fastreg.inference.covariances import covariance_named, estimate, estimates
from fastreg.inference.fit import Fit
from fastreg.inference.fixed_effects import absorbed_fit
from fastreg.inference.instruments import first_stage_naming, instrumented_fit
from fastreg.inference.least_squares import least_squares_fit
from fastreg.inference.likelihood import (
    Likelihood,
    likelihood_fit,
    measure_likelihood,
    null_deviance_of_classes,
)
from fastreg.inference.quantile import quantile_fit
from fastreg.inference.softmax import softmax_fit
from fastreg.inference.summary import Naming, summarise
from fastreg.inference.summary import Summary as Summary  # pickles of version 0.1 look here
from fastreg.inference.targets import Summaries
from fastreg.messages import IN_PYTHON
from fastreg.solvers.least_squares.two_stages import parts_of
from fastreg.solvers.losses import Loss
from fastreg.solvers.losses.classification import Logistic
from fastreg.solvers.losses.families import Binomial, Family
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution, Status


def least_squares_summary(
    self: Any,
    level: float = 0.95,
    *,
    names: Any = None,
    target: int | str | None = None,
    cov: str = "classical",
    weights: str = "precision",
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    cluster: Any = None,
    time: Any = None,
    lags: int | None = None,
) -> Summary:
    """A Summary: standard errors, t tests and intervals at `level`.

    `cov` is "classical", which reads no data, "HC0" to "HC3", "cluster" or "HAC". Those take one
    pass over the rows of the fit, and X may be their whole table. `cluster` is one or two columns:
    names, or each row's label. "HAC" allows for correlation up to `lags` rows apart (Newey-West),
    or with a column of `time`, so many periods (Driscoll-Kraay).
    `weights` is "precision", where a row with weight is one observation, or "counts", where a row
    of weight 3 is three. `names` replaces the feature names. `target` picks a column of y, and
    under "all" each array and figure has a first axis for the targets.
    """
    rows = X, y, sample_weight, offset, cluster, time
    request = Request(level, names, spelled(cov), weights, *rows, lags, target)
    if isinstance(target, str) and target == "all":
        return _all_targets(self, request)
    return summary_of(self, request, fit_of(self, request))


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
    time: Any = None,
    lags: int | None = None,
) -> Summary:
    """A Summary: standard errors, z tests and intervals at `level`, for a fit without a penalty.

    `cov` is "classical", which reads no data, "HC0", "HC1", "cluster" or "HAC". Those take one
    pass over the rows of the fit, and X may be their whole table. `cluster` is one or two columns:
    names, or each row's label. "HAC" allows for correlation up to `lags` rows apart (Newey-West),
    or with a column of `time`, so many periods (Driscoll-Kraay).
    `weights` is "precision", where a row with weight is one observation, or "counts", where a row
    of weight 3 is three. `names` replaces the feature names. More than two classes need the rows
    under any `cov`, and each class is set against the first.
    """
    rows = X, y, sample_weight, offset_from(offset, exposure), cluster, time
    request = Request(level, names, spelled(cov), weights, *rows, lags)
    return summary_of(self, request, fit_of(self, request))


def quantile_summary(
    self: Any,
    level: float = 0.95,
    *,
    names: Any = None,
    cov: str = "classical",
    weights: str = "precision",
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    cluster: Any = None,
    time: Any = None,
    lags: int | None = None,
) -> Summary:
    """A Summary: standard errors, t tests and intervals at `level`, for a fit with `alpha=0`.

    It always needs the rows of the fit. `cov` is "classical", which takes the residuals to have one
    density whatever X is, or else "HC0", "HC1", "cluster" or "HAC", which do not. The other
    arguments are as in `LinearRegression.summary`.
    """
    rows = X, y, sample_weight, None, cluster, time
    request = Request(level, names, spelled(cov), weights, *rows, lags)
    return summary_of(self, request, fit_of(self, request))


def fit_of(model: Any, request: Request) -> Fit:
    """The Fit of a model that `has_summary`, with the rows of the request."""
    model._require_fitted()
    model._require_state("summary")
    if not has_summary(model):
        model.summary()  # which says why there is none
    if model._fitted_.posterior is not None:
        return _smooth_fit(model, request)
    return _FITS[type(model).summary](model, request)


def _all_targets(model: Any, request: Request) -> Summaries:
    """Classical errors take one factorisation, and the others a pass for each target."""
    fit, solution = fit_of(model, request._replace(target=0)), model.solution_
    targets = _target_names(model)
    if request.cov != "classical" or fit.figures_of is None:
        requests = (request._replace(target=t) for t in range(len(targets)))
        each = (summary_of(model, own, fit_of(model, own)) for own in requests)
        return Summaries.stacked([replace(own, covariance=None) for own in each], targets)
    naming = naming_of(model, request.names, fit.has_intercept)
    coef = np.column_stack([solution.intercept, solution.coef])[:, 1 - fit.has_intercept :]
    unit = summary_of(model, request, replace(fit, dispersion=1.0))
    shown = np.delete(coef, list(naming.bases), axis=1)
    return Summaries.scaled(unit, shown, fit.figures_of(slice(None)), targets)


def _target_names(model: Any) -> Sequence[Any]:
    """The names of the columns of y, if the fit took them by name, and otherwise their numbers."""
    return (inputs_of(model).roles or {}).get("y") or range(len(model.solution_.coef))


def _least_squares_fit(model: Any, request: Request) -> Fit:
    k, state = len(model.solution_.coef), model._fitted_
    target = 0 if request.target is None and k == 1 else request.target
    if isinstance(target, str) and target in (named := _target_names(model)):
        target = named.index(target)
    if not (isinstance(target, Integral) and 0 <= int(target) < k):
        raise ValueError(
            f"y has {k} targets. Choose one with target=0 to {k - 1}, or summary(target='all')."
        )
    if state.instruments is not None:
        return _instrumented_fit(model, request)
    if effects_of(model) is not None:
        return _absorbed_fit(model, request, int(target), None)
    if model.positive:
        raise _no_summary(model, "t tests do not hold under `positive=True`. Fit without it.")
    if state.running is None:
        reason = "it kept no Gram matrix. It needs more rows than features, and `solver='svd'`."
        raise _no_summary(model, reason)
    moments, centred = state.running.total(model.n_jobs), bool(state.spectrum[1])
    fit = partial(least_squares_fit, moments, model.solution_, int(target), centred)
    return _with_rows(model, request, fit, int(target), has_leverage=True)


def _instrumented_fit(model: Any, request: Request) -> Fit:
    whole, totals = model._fitted_.instruments
    whole = copy(whole).set_params(**model.get_params())  # which say how to read the rows
    fit, state = _least_squares_fit(whole, request._replace(target=0)), whole._fitted_
    parts, counts = parts_of(state.inputs.coding), request.weights == "counts"
    if (within := state.demeaning) is None:
        return instrumented_fit(fit, state.running.total(model.n_jobs), None, parts, None)
    totals = np.append(totals[int(counts)], within.samples[counts].null_value)
    return instrumented_fit(fit, within.moments, within.noise, parts, totals)


def _require_unpenalised(model: Any) -> None:
    if model._fitted_.penalised:
        classifies = hasattr(model, "classes_")
        free = "`C=np.inf`, which means no penalty" if classifies else "`alpha=0` and no bounds"
        raise _no_summary(
            model,
            "a penalty or a bound holds the coefficients back, so the usual standard errors "
            f"and p-values would be wrong. Fit with {free}.",
        )


def _smooth_fit(model: Any, request: Request, features: np.ndarray | None = None) -> Fit:
    """The Fit of a model with `s` or `re` terms, for all its features or for these."""
    _require_unpenalised(model)
    if request.cov != "classical" or request.weights == "counts" or _weighs_classes(model):
        raise _no_summary(
            model,
            "s() and re() have Bayesian errors alone, so leave out `cov`, `weights` and "
            "`class_weight`. For clusters add re(cluster), or write bs() for a fixed basis.",
        )
    request.check(has_leverage=False)
    if request.X is not None:
        raise ValueError("Bayesian errors need no rows. Leave them out.")
    if request.target not in (None, 0):
        raise ValueError("y has 1 target. Leave out `target`.")
    if not (solution := model.solution_).converged and solution.status is not Status.SEPARATED:
        raise _no_summary(model, f"the fit {solution.explain()}")
    loss = Logistic() if hasattr(model, "classes_") else getattr(model, "family_", None)
    return smooths.smooth_fit(model._fitted_.posterior, solution, loss, features)


def _smooth_summary(model: Any, request: Request) -> Summary:
    """Its rows are those of the other terms. A single coefficient of a curve means nothing."""
    posterior, coding = model._fitted_.posterior, inputs_of(model).coding
    assert coding is not None
    shown = posterior.features[~coding.is_penalised[posterior.features]]
    fit, first = _smooth_fit(model, request, shown), int(posterior.has_intercept)
    naming = naming_of(model, request.names, posterior.has_intercept)
    lost = [j + first for j in posterior.aliased]
    naming = naming._replace(bases=[*naming.bases, *lost], aliased=[*naming.aliased, *lost])
    notes = smooths.term_notes(posterior, coding, model.edf_, model.smoothing_)
    fit = replace(fit, notes=notes, figures=fit.figures | {"edf": dict(model.edf_)})
    naming = naming.of(np.r_[:first, shown + first])
    return summarise(fit, estimate(fit, None), request.cov, float(request.level), naming)


def _likelihood_fit(model: Any, request: Request) -> Fit:
    state, classifies = model._fitted_, hasattr(model, "classes_")
    _require_unpenalised(model)
    if classifies and len(model.solution_.coef) > 1:
        return _softmax_fit(model, request)
    if not (classifies or isinstance(model.family_, Family)):
        raise _no_summary(
            model,
            f"a {type(model.family_).__name__} is a loss with no known variance. Choose one of "
            "the families by name.",
        )
    if effects_of(model) is not None:
        if _weighs_classes(model):
            require_robust(request.cov)
        return _absorbed_fit(model, request, 0, Binomial() if classifies else model.family_)
    if state.information is None:
        raise _no_summary(
            model,
            "there is no Hessian at a maximum of the likelihood. The outcomes are separable, "
            "or the fit stopped early (fit warns of both), or there are too many features.",
        )
    found = state.likelihood or _likelihood_of_0_1(model)
    if found.by_rows is None:  # earlier versions left that to the parameter
        found = found._replace(class_weighted=_weighs_classes(model))
    if found.class_weighted:
        require_robust(request.cov)
    loss = Logistic() if classifies else model.family_
    fit = partial(likelihood_fit, state.information, found, loss, model.solution_)
    return _with_rows(model, request, fit, trials=found.trials)


def _softmax_fit(model: Any, request: Request) -> Fit:
    state, solution = model._fitted_, model.solution_
    if state.against_rest:
        raise _no_summary(model, "each class is a model of its own. Fit one against the rest.")
    if not solution.converged:
        raise _no_summary(model, f"the fit {solution.explain(model.coef_names_)}")
    if not state.class_totals.all():
        raise _no_summary(model, "a class has no weight. Leave out its rows.")
    if _weighs_classes(model):
        require_robust(request.cov)

    def build(counts: bool, rows: Source | None) -> Fit:
        given = _required(model, rows, "the Hessian of more than two classes")
        return softmax_fit(solution, state.class_totals, _has_intercept(model), given)

    return _with_rows(model, request, build)


def _quantile_fit(model: Any, request: Request) -> Fit:
    if model._fitted_.penalised or model.alpha:  # earlier versions did not record the first
        raise _no_summary(model, "a penalty holds the coefficients back. Fit with `alpha=0`.")
    if not (solution := model.solution_).converged:
        raise _no_summary(model, f"the fit {solution.explain()}")

    def build(counts: bool, rows: Source | None) -> Fit:
        fitted = solution, float(model.quantile), _has_intercept(model)
        given = _required(model, rows, "the density of the residuals")
        return quantile_fit(*fitted, request.cov == "classical", counts, given)

    return _with_rows(model, request, build)


def needs_rows(model: Any) -> bool:
    """Whether even the classical errors of this fitted model read the rows of its fit."""
    is_quantile = getattr(type(model), "summary", None) is quantile_summary
    return is_quantile or len(getattr(model, "classes_", ())) > 2


def _has_intercept(model: Any) -> bool:
    """For a fit that does not record it. The parameter may have been changed since."""
    return check.intercept(model) or bool(model.solution_.intercept.any())


def _required(model: Any, rows: Source | None, purpose: str) -> Source:
    if rows is None:
        raise ValueError(
            f"The errors of this {type(model).__name__} need the rows of the fit, for {purpose}."
            f"{IN_PYTHON}pass them as X= and y=."
        )
    return rows


_FITS: dict[Any, Callable[[Any, Request], Fit]] = {
    least_squares_summary: _least_squares_fit,
    likelihood_summary: _likelihood_fit,
    quantile_summary: _quantile_fit,
}


def has_summary(model: Any) -> bool:
    """Whether some fits of this kind of estimator have standard errors."""
    return getattr(type(model), "summary", None) in _FITS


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
    return Likelihood(check.intercept(model), n, n, 2 * value, null, -value)


def _no_summary(model: Any, reason: str) -> ValueError:
    return ValueError(f"This {type(model).__name__} has no summary: {reason}")


def _absorbed_fit(model: Any, request: Request, target: int, family: Family | None) -> Fit:
    solution, state = model.solution_, model._fitted_
    if not solution.coef.size:
        raise _no_summary(model, "every column is absorbed. Read fixed_effects_.")
    if family and solution.status not in (Status.CONVERGED, Status.SEPARATED):
        raise _no_summary(model, f"the fit {solution.explain()}")
    columns = own_columns(model, listed_clusters(request.cluster)).values()
    same = [factor for factor, j in enumerate(state.effects.columns) if j in columns]
    kept = state.demeaning, panel_of(model), factor_names(model), same, solution, target, family
    trials = state.demeaning.samples is not None and state.demeaning.samples[0].trials
    return _with_rows(model, request, partial(absorbed_fit, *kept), target, trials=trials)


def _with_rows(
    model: Any,
    request: Request,
    build: Callable[[bool, Source | None], Fit],
    target: int = 0,
    *,
    has_leverage: bool = False,
    trials: bool = False,
) -> Fit:
    """The Fit that `build(counts, rows)` gives. Weights that are `trials` are never counts."""
    request.check(has_leverage)
    counts = request.weights == "counts"
    fit = build(counts, rows_of(model, request, counts and not trials))
    if fit.rows is not None:
        if request.cov == "classical" and not fit.lacks_count:
            raise ValueError(NO_ROWS_NEEDED)
        fit = replace(fit, rows=fit.rows.of_targets(np.array([target])))
    if counts and not trials and request.cov.startswith("HC"):
        fit = replace(fit, notes=("A row of weight w counts as w equal rows.", *fit.notes))
    return fit


def summary_of(model: Any, request: Request, fit: Fit) -> Summary:
    """The Summary of the model's Fit, under the covariance of the request."""
    if model._fitted_.posterior is not None:
        return _smooth_summary(model, request)
    naming = naming_of(model, request.names, fit.has_intercept)
    if len(getattr(model, "classes_", ())) > 2:
        naming = _by_class(naming_of(model, request.names, _has_intercept(model)), model.classes_)
    fits, namings, stages = [fit], [naming], fit.first_stages or {}
    if stages:
        whole, first = model._fitted_.instruments.whole, fit.has_intercept
        own = parts_of(whole._fitted_.inputs.coding).endogenous
        of_whole, places = naming_of(whole, None, first), range(own.start + first, own.stop + first)
        namings = [naming._replace(title=f"{naming.title} (two-stage least squares)")]
        namings += [first_stage_naming(of_whole, places, j + first) for j in stages]
        fits += stages.values()
    found = estimates(fits, covariance_named(request.cov, fit, request.lags))
    summary, *others = (
        summarise(each, errors, request.cov, float(request.level), names)
        for each, errors, names in zip(fits, found, namings, strict=True)
    )
    by_name = {
        str(naming.names[j + fit.has_intercept]): own for j, own in zip(stages, others, strict=True)
    }
    return replace(summary, first_stage=by_name) if by_name else summary


def naming_of(model: Any, names: Any, has_intercept: bool) -> Naming:
    """What the model's Summary calls things. `names`, if given, are those of the features."""
    p, coding = model.solution_.coef.shape[1], inputs_of(model).coding
    names = model.coef_names_ if names is None else names
    if np.shape(names) != (p,):
        raise ValueError(f"names must list the {p} features, without the intercept.")
    terms, bases, aliased = np.array(names, object), [], []
    if coding is not None:
        features = np.arange(p) if effects_of(model) is None else panel_of(model).features
        bases = features.searchsorted(coding.held).tolist()
        aliased = features.searchsorted(coding.aliased).tolist()
        for term, span in coding.terms.items():
            if coding.formula or span.stop - span.start > 1:  # or else it goes by `names`
                terms[slice(*features.searchsorted([span.start, span.stop]))] = term
    title, first = type(model).__name__, ["intercept"] * has_intercept
    if hasattr(model, "family_"):
        title += f" ({str(model.family_).removeprefix('the ')}, {model.family_.link} link)"
    elif hasattr(model, "quantile"):
        title += f" (quantile {model.quantile:g})"
    bases, aliased = ([j + has_intercept for j in own] for own in (bases, aliased))
    return Naming(title, [*first, *names], [*first, *terms], bases, factor_names(model), aliased)


def _by_class(naming: Naming, classes: np.ndarray) -> Naming:
    """The names of softmax. A term is that of all the classes."""
    (first, *others), size = map(plain, classes), len(naming.names)
    bases, aliased = (
        [c * size + j for c in range(len(others)) for j in own]
        for own in (naming.bases, naming.aliased)
    )
    return Naming(
        f"{naming.title} (softmax, each class against {first!r})",
        [f"{label}: {name}" for label in others for name in naming.names],
        [*naming.terms] * len(others),
        bases,
        aliased=aliased,
    )
