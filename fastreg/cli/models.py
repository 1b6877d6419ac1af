"""The estimator that the flags of `fastreg fit` describe, and its penalty."""

from argparse import Namespace
from inspect import signature
from typing import Any

import numpy as np
from sklearn.base import is_classifier

import fastreg as fr
from fastreg.cli.arguments import MODELS, PARAMETERS, flag
from fastreg.estimators import parameters as check

# A flag serves the parameter of its own name, or else the list that cross-validation tries.
_LISTS = {"alpha": "alphas", "C": "Cs", "l1_ratio": "l1_ratios"}
# Their estimators have scikit-learn's alpha of 1, which nobody expects of a command.
_UNPENALISED = "poisson", "gamma", "tweedie", "quantile"


def _parameter(model: str, name: str) -> str | None:
    known = getattr(fr, MODELS[model])().get_params()
    return next((spelling for spelling in (_LISTS.get(name), name) if spelling in known), None)


def estimator_from(options: Namespace) -> Any:
    model, given = options.model, {n: v for n, v in vars(options).items() if n in PARAMETERS}
    if "cv" in given and f"{model}-cv" in MODELS:
        model += "-cv"
    parameters: dict[str, Any] = {"random_state": 0} if model.startswith("sgd") else {}
    if model in _UNPENALISED:
        parameters["alpha"] = 0.0
    for name, value in given.items():
        if not (parameter := _parameter(model, name)):
            takers = ", ".join(other for other in MODELS if _parameter(other, name))
            raise ValueError(f"--model {model} takes no {flag(name)}. These do: {takers}.")
        if name in _LISTS and not model.endswith("-cv"):
            if len(value) > 1:
                remedy = "Add --cv 5 to try several." if f"{model}-cv" in MODELS else "Give one."
                raise ValueError(f"--model {model} takes a single {flag(name)}. {remedy}")
            value = value[0]
        parameters[parameter] = value
    estimator = getattr(fr, MODELS[model])(**parameters)
    if len(targets_of(options)) > 1 and not estimator.__sklearn_tags__().target_tags.multi_output:
        raise ValueError(f"--model {model} takes a single --target. Fit a model to each.")
    if options.offset or options.exposure:
        _require_offset(options, estimator)
    return estimator


def targets_of(options: Namespace) -> list[str]:
    """The names of y, from --target or the left side of --formula."""
    formula = check.formula(options)
    if not (targets := options.target or (formula and [*formula.targets])):
        raise ValueError("Name the column to predict with --target, or left of ~ in --formula.")
    return list(targets)


def _takes_offset(model: str) -> bool:
    return "offset" in signature(getattr(fr, MODELS[model]).fit).parameters


def _require_offset(options: Namespace, estimator: Any) -> None:
    if not _takes_offset(options.model):
        takers = ", ".join(filter(_takes_offset, MODELS))
        raise ValueError(f"--model {options.model} takes no offset. These do: {takers}.")
    if options.exposure and not _has_log_link(estimator):
        raise ValueError("--exposure needs a log link. Add --link log, or use --offset.")


def _has_log_link(estimator: Any) -> bool:
    """Whether the link is the log, or the cloglog, under which an exposure scales the hazard."""
    given = estimator.get_params()
    if given.get("link", "auto") != "auto":
        return given["link"] in ("log", "cloglog")
    if "family" in given:
        return getattr(estimator._family(), "link", None) == "log"
    return not is_classifier(estimator) and given.get("power", 1) > 0


def penalty_of(model: Any) -> dict[str, float] | None:
    """A fitted model's strength, as `alpha` or `C`, and its `l1_ratio`. None without a penalty."""

    def used(name: str, default: Any = None) -> Any:
        value = getattr(model, f"{name}_", getattr(model, name, default))
        return value if value is None else float(np.ravel(value)[0])

    name = "alpha" if used("C") is None else "C"
    if used(name, 0) in (0, np.inf) or getattr(model, "penalty", "") is None:
        return None
    kind = "l1" if isinstance(model, fr.QuantileRegressor) else getattr(model, "penalty", "")
    l1_ratio = {"l1": 1.0, "l2": 0.0}.get(kind, used("l1_ratio") or 0.0)
    return {name: used(name), "l1_ratio": l1_ratio}


def expansion_from(options: Namespace) -> Any:
    if options.degree is None:
        if options.interaction_only:
            raise ValueError("--interaction-only needs a --degree, such as --degree 2.")
        return None
    return fr.PolynomialFeatures(
        options.degree, interaction_only=options.interaction_only, include_bias=False, lazy=True
    )
