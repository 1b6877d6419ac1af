"""`summary()` of unpenalised fits: standard errors, tests and intervals.

A sample weight is a count here: a row of weight 3 is three observations, and one of weight 0 none.
"""

from fractions import Fraction
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastreg.data.source import Source
from fastreg.data.storage import Coefficients
from fastreg.data.views import clusters
from fastreg.data.views.labels import count_classes, with_class_numbers
from fastreg.estimators.absorbing import effects_of, factor_names, panel_of
from fastreg.estimators.inputs import inputs_of, new_source
from fastreg.inference.bread import Bread
from fastreg.inference.covariances import Fit, Robust, exact_dot, sandwich
from fastreg.inference.fixed_effects import nested_factors, within_rows
from fastreg.inference.likelihood import (
    Likelihood,
    is_canonical,
    measure_likelihood,
    null_deviance_of_classes,
)
from fastreg.inference.separation import separated_terms, without_separated
from fastreg.inference.summary import Summary as Summary
from fastreg.solvers.absorb.panel import Panel
from fastreg.solvers.absorb.within import factor_of
from fastreg.solvers.least_squares.normal_equations import factorise
from fastreg.solvers.losses import Loss
from fastreg.solvers.losses.classification import Logistic
from fastreg.solvers.losses.families import Family
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution, Status
from fastreg.solvers.statistics.moments import Moments

COVARIANCES = "classical", "HC0", "HC1", "HC2", "HC3", "cluster"
WITHOUT_LEVERAGE = "classical", "HC0", "HC1", "cluster"


def coefficient_fields(
    names: Any,
    coef: np.ndarray,
    errors: np.ndarray | Robust,
    n_parameters: float,
    undetermined: np.ndarray,
    held: Any = (),
    separated: Any = (),
) -> dict[str, Any]:
    """The fields of a Summary that have an entry for each coefficient, or that explain one.

    `errors` is the classical covariance, or a robust one. `held` and `separated` are positions.
    """
    names, fields, notes = np.array([str(name) for name in names], object), {}, []
    if isinstance(errors, Robust):
        fields = {"cov": errors.cov, "n_clusters": errors.n_clusters}
        if errors.weighted and not errors.n_clusters:
            notes.append("A row of weight w counts as w equal rows.")
        errors = errors.covariance(n_parameters)
    covariance, unknown = (errors + errors.T) / 2, undetermined.copy()
    unknown[[*held, *separated]] = False
    if unknown.any():
        notes.append("inf: the column is constant, or a combination of others.")
    unknown[list(separated)] = True
    negative = (covariance.diagonal() < 0) & ~undetermined
    if len(fields.get("n_clusters", ())) == 2 and negative.any():
        notes.append("inf: the two-way variance came out negative. Cluster by one column.")
        unknown |= negative
    variances = np.where(unknown, np.inf, covariance.diagonal().clip(0))
    covariance[unknown] = covariance[:, unknown] = 0.0
    np.fill_diagonal(covariance, variances)
    shown = np.delete(np.arange(len(names)), list(held))
    return fields | {
        "names": names[shown],
        "coef": coef[shown],
        "stderr": np.sqrt(variances[shown]),
        "covariance": covariance[np.ix_(shown, shown)],
        "reference_levels": tuple(names[list(held)]),
        "separated": tuple(names[list(separated)]),
        "notes": tuple(notes),
    }


def has_summary(model: Any) -> bool:
    """Whether some fits of this kind of estimator have standard errors."""
    return getattr(type(model), "summary", None) in (least_squares_summary, likelihood_summary)


def _no_summary(model: Any, reason: str) -> ValueError:
    return ValueError(f"This {type(model).__name__} has no summary: {reason}")


def _summary_heading(model: Any, level: float) -> dict[str, Any]:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    title = type(model).__name__
    if hasattr(model, "family_"):
        title += f" ({str(model.family_).removeprefix('the ')}, {model.family_.link} link)"
    return {"title": title, "level": float(level)}


def _summary_terms(model: Any, names: Any, target: int, fit_intercept: bool) -> dict[str, Any]:
    """`names`, `coef` and `held` for `coefficient_fields`."""
    coef, intercept = model.solution_.coef[target], model.solution_.intercept[target]
    names = model.coef_names_ if names is None else names
    if np.shape(names) != coef.shape:
        raise ValueError(f"names must list the {len(coef)} features, without the intercept.")
    coding = inputs_of(model).coding
    held = () if coding is None else coding.held
    if not fit_intercept:
        return {"names": names, "coef": coef, "held": held}
    held = tuple(j + 1 for j in held)
    return {"names": ["intercept", *names], "coef": np.append(intercept, coef), "held": held}


def _require_freedom(model: Any, n: float, n_parameters: float) -> None:
    if n - n_parameters < 1e-9:
        raise _no_summary(
            model,
            f"{n:g} observations leave no degrees of freedom beside {n_parameters} "
            "coefficients. Add rows. Sample weights count as repeats: scale them to sum to the "
            "number of rows.",
        )


def _summary_rows(
    model: Any,
    cov: str,
    allowed: tuple[str, ...],
    X: Any,
    y: Any,
    weight: Any,
    offset: Any,
    cluster: Any,
) -> Source | None:
    """The rows, coded as in the fit and with any clusters as extras, if `cov` needs them."""
    if not (isinstance(cov, str) and cov in allowed):
        raise ValueError(f"`cov` must be one of {list(allowed)} for this model, not {cov!r}.")
    if cov != "cluster" and cluster is not None:
        raise ValueError(f"cluster has no effect under cov={cov!r}. Pass cov='cluster'.")
    if cov == "classical":
        if any(given is not None for given in (X, y, weight, offset)):
            raise ValueError("Classical errors need no rows. Leave them out, or pass cov='HC1'.")
        return None
    if X is None or isinstance(X, Moments):
        raise ValueError(f"cov={cov!r} reads the rows of the fit again. Pass them as X= and y=.")
    labels, names = clusters.listed_clusters(cluster), model.__dict__.get("feature_names_in_")
    columns = clusters.among_features(labels, names, model.n_features_in_)
    beside = {role: given for role, given in labels.items() if role not in columns}
    source = clusters.with_labels(X, y, weight, beside)
    # Under absorb, a row without weight may have a level that the fit has dropped.
    source = new_source(model, source, offset=offset, ignore_unknown=effects_of(model) is not None)
    source.require_host(f"A summary with cov={cov!r}", "Use cov='classical'")
    if source.n_targets != len(model.solution_.coef):
        raise ValueError(
            f"The fit had {len(model.solution_.coef)} columns of y, and these rows have "
            f"{source.n_targets}. Pass X and y as in fit."
        )
    source = clusters.with_features_as_labels(source, columns)
    if cov == "cluster" and clusters.CLUSTERS[0] not in source.extra_names:
        raise ValueError("cov='cluster' needs cluster=: a column's name, or each row's label.")
    return source


def _summary_target(model: Any, target: int | None) -> int:
    k = len(model.solution_.coef)
    target = 0 if target is None and k == 1 else target
    if not (isinstance(target, Integral) and 0 <= target < k):
        raise ValueError(f"y has {k} targets. Choose one with summary(target=0 to {k - 1}).")
    return int(target)


def least_squares_summary(
    model: Any,
    level: float = 0.95,
    *,
    names: Any = None,
    target: int | None = None,
    cov: str = "classical",
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    cluster: Any = None,
) -> Summary:
    """Standard errors, t tests and intervals at `level`.

    `cov` is "classical", which reads no data, "HC0" to "HC3", or "cluster". Those take one pass
    over the rows of the fit. `cluster` is one or two columns: names, or each row's label.
    `names` replaces the feature names, and `target` picks one of several columns of y.
    Sample weights count as repeats of their rows.
    """
    model._require_fitted()
    model._require_state("summary")
    if effects_of(model) is not None:
        given = X, y, sample_weight, offset, cluster
        return _absorbed_least_squares(model, level, names, target, cov, given)
    if model.positive:
        raise _no_summary(model, "t tests do not hold under positive=True. Fit without it.")
    if model._fitted_.running is None:
        reason = "it kept no Gram matrix. It needs more rows than features, and solver='svd'."
        raise _no_summary(model, reason)
    target, centred = _summary_target(model, target), bool(model._fitted_.spectrum[1])
    heading, terms = _summary_heading(model, level), _summary_terms(model, names, target, centred)
    rows = _summary_rows(model, cov, COVARIANCES, X, y, sample_weight, offset, cluster)
    moments = model._fitted_.running.total(model.n_jobs)
    bread, n = Bread(moments, centred), moments.weight
    _require_freedom(model, n, rank := bread.rank)
    # X may hold a constant of its own: a column of ones, or the dummies of every level.
    has_constant = centred or factorise(moments, Objective()).rank < rank
    residual = model.solution_.objectives[target]
    total = moments.centring(has_constant).y_squares[target]
    unexplained, noise = residual / total if total > 0 else 0.0, residual / (n - rank)
    errors: np.ndarray | Robust = bread.inverse * noise
    if rows is not None:
        coef = model.solution_.coef[target]
        intercept = _exact_intercept(moments, coef, target) if centred else 0.0
        fit = Fit(coef, intercept, n, residual)
        errors = sandwich(rows.of_targets(np.array([target])), fit, bread, cov)
    with np.errstate(divide="ignore"):
        log_likelihood = -n / 2 * (np.log(2 * np.pi * residual / n) + 1)
    return Summary(
        **heading,
        **coefficient_fields(
            **terms, errors=errors, n_parameters=rank, undetermined=bread.undetermined
        ),
        n_observations=n,
        df_residual=n - rank,
        r_squared=float(1 - unexplained),
        log_likelihood=float(log_likelihood),
        aic=float(2 * rank - 2 * log_likelihood),
        adjusted_r_squared=float(1 - unexplained * (n - has_constant) / (n - rank)),
        residual_stderr=float(np.sqrt(noise)),
    )


def _exact_intercept(moments: Moments, coef: np.ndarray, target: int) -> Fraction:
    """Beside a timestamp, the rounding of `intercept_` would show in every residual."""
    weights = np.append(-coef, np.arange(moments.n_targets) == target)
    return sum((exact_dot(part, weights) for part in moments.twofold_mean), Fraction())


def likelihood_state(
    model: Any, source: Source, loss: Loss | None, objective: Objective, solution: Solution
) -> dict[str, Any]:
    """What a fit keeps for `summary`. It reads the rows only if there can be one."""
    penalised = not objective.is_unpenalised
    found: Any = None, None
    if loss is not None and not penalised:
        found = measure_likelihood(source, loss, solution, objective.fit_intercept, model.tol)
    return {"penalised": penalised, "information": found[0], "likelihood": found[1]}


def _summary_loss(model: Any) -> Loss:
    if hasattr(model, "classes_"):
        if len(model.solution_.coef) > 1:
            reason = "it covers two classes only. Fit one class against the rest."
            raise _no_summary(model, reason)
        return Logistic()
    if not isinstance(model.family_, Family):
        raise _no_summary(
            model,
            f"a {type(model.family_).__name__} is a loss with no known variance. Choose one of "
            "the families by name.",
        )
    return model.family_


def _summary_likelihood(model: Any) -> Likelihood:
    if model._fitted_.likelihood is not None:
        return model._fitted_.likelihood
    n, loss = (
        float(model._fitted_.class_totals.sum()),
        model.solution_.objective,
    )  # from version 0.1
    null = null_deviance_of_classes(model._fitted_.class_totals)
    return Likelihood(bool(model.fit_intercept), n, n, 2 * loss, null, -loss)


def _summary_targets(model: Any, rows: Source) -> Source:
    """Class numbers and class weights. Only "balanced" ones take a pass over y."""
    if not hasattr(model, "classes_"):
        return rows
    totals = model._fitted_.class_totals
    if isinstance(model.class_weight, str):
        totals = count_classes(rows).weights
    return with_class_numbers(rows, model.classes_, model._class_factors(model.classes_, totals))


def likelihood_summary(
    model: Any,
    level: float = 0.95,
    *,
    names: Any = None,
    cov: str = "classical",
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    cluster: Any = None,
) -> Summary:
    """Standard errors, z tests and intervals at `level`, for a fit without a penalty.

    `cov` is "classical", which reads no data, "HC0", "HC1" or "cluster". Those take one pass
    over the rows of the fit. `cluster` is one or two columns: names, or each row's label.
    `names` replaces the feature names. Weights count as repeats of their rows.
    """
    model._require_fitted()
    model._require_state("summary")
    given = X, y, sample_weight, offset, cluster
    if effects_of(model) is not None:
        return _absorbed_poisson(model, level, names, None, cov, given)
    if model._fitted_.penalised:
        plain = "`alpha=0` and no bounds"
        if hasattr(model, "classes_"):
            plain = "`C=np.inf`, which means no penalty"
        raise _no_summary(
            model,
            "a penalty or a bound holds the coefficients back, so the usual standard errors "
            f"and p-values would be wrong. Fit with {plain}.",
        )
    loss = _summary_loss(model)
    if model._fitted_.information is None:
        raise _no_summary(
            model,
            "there is no Hessian at a maximum of the likelihood. The outcomes are separable, "
            "or the fit stopped early (fit warns of both), or there are too many features.",
        )
    found = _summary_likelihood(model)
    centred = found.fit_intercept
    heading, terms = _summary_heading(model, level), _summary_terms(model, names, 0, centred)
    rows = _summary_rows(model, cov, WITHOUT_LEVERAGE, *given)
    bread = Bread(model._fitted_.information, centred)
    if rows is not None or found.dispersion != 1:
        _require_freedom(model, found.n_observations, bread.rank)
    errors: np.ndarray | Robust = bread.inverse * found.dispersion
    if rows is not None:
        errors = _robust(model, _summary_targets(model, rows), loss, found, bread, cov)
    separated, notes = [], []
    if found.separation is not None:
        separated = separated_terms(found.separation, bread, model.solution_.separating, centred)
        notes = [f"{found.n_separated:,.12g} separated observations are left out."]
    fields = coefficient_fields(
        **terms,
        errors=errors,
        n_parameters=bread.rank,
        undetermined=bread.undetermined,
        separated=separated,
    )
    fields["notes"] = (*fields["notes"], *notes)
    log_likelihood = found.log_likelihood
    return Summary(
        **heading,
        **fields,
        n_observations=found.n_observations,
        df_residual=found.n_observations - bread.rank,
        r_squared=1 - found.deviance / found.null_deviance if found.null_deviance > 0 else 1.0,
        log_likelihood=log_likelihood,
        aic=None if log_likelihood is None else 2 * bread.rank - 2 * log_likelihood,
        dispersion=found.dispersion,
        deviance=found.deviance,
        null_deviance=found.null_deviance,
    )


def _robust(
    model: Any, rows: Source, loss: Loss, found: Likelihood, bread: Bread, cov: str
) -> Robust:
    coef, intercept = model.solution_.coef, model.solution_.intercept
    if found.separation is not None:
        at = Coefficients(coef, intercept)
        rows = without_separated(rows, loss, at, found.fit_intercept, found.separation)
    fit = Fit(coef[0], intercept[0], found.weight, found.deviance / 2, loss)
    fit = fit._replace(expected=not is_canonical(loss), trials=found.trials)
    return sandwich(rows, fit, bread, cov)


def _within_fields(
    model: Any, level: float, names: Any, target: int, fit: Fit, cov: str, given: tuple[Any, ...]
) -> tuple[dict[str, Any], int]:
    """What every absorbed Summary has, and the number of all its parameters.

    `given` holds the arguments X, y, sample_weight, offset and cluster.
    """
    panel, demeaning, n = panel_of(model), model._fitted_.demeaning, fit.weight
    if not len(fit.coef):
        raise _no_summary(model, "every column is absorbed. Read fixed_effects_.")
    heading, terms = _summary_heading(model, level), _summary_terms(model, names, target, False)
    terms["held"] = panel.features.searchsorted(terms["held"]).tolist()
    rows = _summary_rows(model, cov, WITHOUT_LEVERAGE, *given)
    bread = Bread(demeaning.moments, False, factor_of(demeaning.moments, demeaning.noise))
    _require_freedom(model, n, rank := bread.rank + demeaning.n_parameters(panel))
    errors: np.ndarray | Robust = bread.inverse * (1.0 if fit.loss else fit.value / (n - rank))
    nested: frozenset[int] = frozenset()
    if rows is not None:
        within = within_rows(rows, panel, demeaning, is_poisson=fit.loss is not None)
        errors = sandwich(within.of_targets(np.array([target])), fit, bread, cov)
        columns = vars(model).get("feature_names_in_"), model.n_features_in_
        named = clusters.among_features(clusters.listed_clusters(given[-1]), *columns).values()
        same = [factor for factor, j in enumerate(model._fitted_.effects.columns) if j in named]
        nested = nested_factors(rows, panel, demeaning.counted, same)
    fields = coefficient_fields(
        **terms,
        errors=errors,
        n_parameters=bread.rank + demeaning.n_parameters(panel, nested),
        undetermined=bread.undetermined,
        separated=model.solution_.separating,
    )
    fields["notes"] = (*fields["notes"], _absorbed_note(model, panel, nested))
    return heading | fields | {"n_observations": n, "df_residual": n - rank}, rank


def _absorbed_note(model: Any, panel: Panel, nested: frozenset[int]) -> str:
    counted = model._fitted_.demeaning.counted
    factors = {
        j: f"{factor_names(model)[factor]!r} ({counted[span].sum():,} levels"
        + (", nested in the clusters)" if factor in nested else ")")
        for factor, (j, span) in enumerate(
            zip(model._fitted_.effects.columns, panel.spans, strict=True)
        )
    }
    listed = ", ".join(factors[j] for j in sorted(factors))
    return f"Absorbed: {listed}. A column that they explain is undetermined."


def _absorbed_least_squares(
    model: Any, level: float, names: Any, target: int | None, cov: str, given: tuple[Any, ...]
) -> Summary:
    target, demeaning = _summary_target(model, target), model._fitted_.demeaning
    n, residual = demeaning.n_observations, model.solution_.objectives[target]
    fit = Fit(model.solution_.coef[target], 0.0, n, residual)
    fields, rank = _within_fields(model, level, names, target, fit, cov, given)
    within = demeaning.moments.centring(False).y_squares[target]
    unexplained, of_within = (
        residual / total if total > 0 else 0.0 for total in (demeaning.null_value[target], within)
    )
    with np.errstate(divide="ignore"):
        log_likelihood = float(-n / 2 * (np.log(2 * np.pi * residual / n) + 1))
    return Summary(
        **fields,
        r_squared=float(1 - unexplained),
        adjusted_r_squared=float(1 - unexplained * (n - 1) / (n - rank)),
        within_r_squared=float(1 - of_within),
        residual_stderr=float(np.sqrt(residual / (n - rank))),
        log_likelihood=log_likelihood,
        aic=2 * rank - 2 * log_likelihood,
    )


def _absorbed_poisson(
    model: Any, level: float, names: Any, target: int | None, cov: str, given: tuple[Any, ...]
) -> Summary:
    if model._fitted_.penalised:
        raise _no_summary(model, "a penalty would make the errors wrong. Fit with `alpha=0`.")
    if model.solution_.status not in (Status.CONVERGED, Status.SEPARATED):
        raise _no_summary(model, f"the fit {model.solution_.explain()}")
    demeaning = model._fitted_.demeaning
    value, null = float(demeaning.value[0]), float(demeaning.null_value[0])
    fit = Fit(model.solution_.coef[0], 0.0, demeaning.n_observations, value, model.family_)
    fields, rank = _within_fields(model, level, names, 0, fit, cov, given)
    if n_separated := np.sum(~demeaning.counted):
        note = f"Left out: the rows of {n_separated:,} levels whose y are all 0."
        fields["notes"] = (*fields["notes"], note)
    return Summary(
        **fields,
        r_squared=1 - value / null if null > 0 else 1.0,
        log_likelihood=demeaning.saturated - value,
        aic=2 * (rank - demeaning.saturated + value),
        dispersion=1.0,
        deviance=2 * value,
        null_deviance=2 * null,
    )
