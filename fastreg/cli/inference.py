"""What the flags for standard errors ask of a fitted model."""

from argparse import Namespace
from typing import Any

import numpy as np

from fastreg.data.source import Source
from fastreg.estimators.summary import has_summary, needs_rows, require_robust
from fastreg.inference.hypotheses import Wald
from fastreg.inference.summary import Summary

_FLAGS = "summary cov cluster time lags weights level wald marginal_effects"
_ARRAYS = "names", "coef", "stderr", "statistic", "pvalue", "interval"
_FIGURES = "f_statistic", "f_pvalue", "aic", "bic"


def chosen_cov(options: Namespace) -> str:
    """The kind of errors, which --cluster, --time or --lags implies unless --cov says."""
    needs = {"cluster": "cluster", "time": "HAC", "lags": "HAC"}
    needs = {name: kind for name, kind in needs.items() if getattr(options, name) is not None}
    cov = options.cov or next(iter(needs.values()), "classical")
    for name in (name for name, kind in needs.items() if kind != cov):
        raise ValueError(f"--{name} has no effect under --cov {cov}. Leave one out.")
    if cov == "cluster" and not options.cluster:
        raise ValueError("--cov cluster needs the clusters' column. Name it with --cluster.")
    return cov


def wants_summary(options: Namespace, estimator: Any) -> bool:
    """Whether a flag asks for one. What is sure to be refused is refused now, before the work."""
    if all(getattr(options, name) is None for name in _FLAGS.split()):
        return False
    if options.by:
        raise ValueError("--summary cannot be combined with --by. Fit one group's rows.")
    if options.marginal_effects and options.degree:
        raise ValueError("--marginal-effects needs the powers in a --formula, not from --degree.")
    cov = chosen_cov(options)
    if not has_summary(estimator):
        estimator.summary()  # which says why there is none
    if getattr(estimator, "class_weight", None):
        require_robust(cov)
    return True


def _arguments(options: Namespace) -> dict[str, Any]:
    weights, level = options.weights or "precision", options.level or 0.95
    return {"cov": chosen_cov(options), "lags": options.lags, "weights": weights, "level": level}


def summary_of(options: Namespace, model: Any, rows: Source | None, **more: Any) -> Summary:
    """The model's Summary. `rows` are those of its fit, with any clusters or times."""
    arguments = _arguments(options) | more
    reads = arguments["cov"] != "classical" or needs_rows(model)
    return model.summary(X=rows if reads else None, **arguments)


def tests_of(
    options: Namespace, model: Any, rows: Source, names: list[str]
) -> list[dict[str, Any]]:
    """For each target: its "summary", its tests under "wald", and any "marginal_effects"."""
    found = []
    for target in [{"target": t} for t in range(rows.n_targets)] if rows.n_targets > 1 else [{}]:
        summary = summary_of(options, model, rows, names=names, **target)
        tests = [
            summary.wald([own.strip() for own in text.split(";")]) for text in options.wald or ()
        ]
        found.append({"summary": summary, "wald": tests})
        if options.marginal_effects:
            effects = model.marginal_effects(rows, **_arguments(options), **target)
            found[-1]["marginal_effects"] = effects
    return found


def as_tables(tests: dict[str, Any]) -> list[Summary | Wald]:
    """What is printed of one target."""
    return [tests["summary"], *tests["wald"], *filter(None, [tests.get("marginal_effects")])]


def _fields(result: Any, *names: str) -> dict[str, Any]:
    return {name: np.asarray(getattr(result, name)).tolist() for name in names}


def _record(summary: Summary) -> dict[str, Any]:
    record = _fields(summary, *_ARRAYS, *_FIGURES)
    if stages := summary.first_stage:
        record["first_stage"] = {name: _record(own) for name, own in stages.items()}
    return record


def as_record(tests: dict[str, Any]) -> dict[str, Any]:
    """The same as `as_tables`, for JSON."""
    record = _record(tests["summary"])
    if tests["wald"]:
        record["wald"] = [_fields(own, *vars(own), "interval") for own in tests["wald"]]
    if "marginal_effects" in tests:
        record["marginal_effects"] = _fields(tests["marginal_effects"], *_ARRAYS)
    return record
