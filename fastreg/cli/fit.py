"""`fastreg fit`."""

import json
import math
import time
from argparse import Namespace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline

import fastreg as fr
from fastreg.cli.arguments import MODELS, PARAMETERS, flag
from fastreg.cli.reading import open_source, require_output
from fastreg.data.source import Source

# A flag serves the parameter of its own name, or else the list that cross-validation tries.
_LISTS = {"alpha": "alphas", "C": "Cs", "l1_ratio": "l1_ratios"}
_CHOSEN = {"alpha_": "alpha", "C_": "C", "l1_ratio_": "l1_ratio"}


def _parameter(model: str, name: str) -> str | None:
    known = getattr(fr, MODELS[model])().get_params()
    return next((spelling for spelling in (_LISTS.get(name), name) if spelling in known), None)


def _estimator(options: Namespace) -> Any:
    model, given = options.model, {n: v for n, v in vars(options).items() if n in PARAMETERS}
    if "cv" in given and f"{model}-cv" in MODELS:
        model += "-cv"
    parameters: dict[str, Any] = {"random_state": 0} if model.startswith("sgd") else {}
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
    if len(options.target) > 1 and not estimator.__sklearn_tags__().target_tags.multi_output:
        raise ValueError(f"--model {model} takes a single --target. Fit a model to each.")
    return estimator


def _expansion(options: Namespace) -> Any:
    if options.degree is None:
        if options.interaction_only:
            raise ValueError("--interaction-only needs a --degree, such as --degree 2.")
        return None
    return fr.PolynomialFeatures(
        options.degree, interaction_only=options.interaction_only, include_bias=False, lazy=True
    )


def _feature_names(source: Source) -> list[str]:
    names = source.feature_names
    return [f"x{j}" for j in range(source.n_features)] if names is None else names.tolist()


def _result(estimator: Any, rows: Source, names: list[str], targets: list[str]) -> dict[str, Any]:
    """`coef` and `intercept` have an entry for each of the `outputs`: a target, or a class."""
    solution, classifies = estimator.solution_, is_classifier(estimator)
    k = len(solution.coef)
    outputs = targets if len(targets) == k else [f"y{t}" for t in range(k)]
    chosen = {
        name: getattr(estimator, key) for key, name in _CHOSEN.items() if hasattr(estimator, key)
    }
    return {
        "model": type(estimator).__name__,
        "features": names,
        "outputs": estimator.classes_[-k:].tolist() if classifies else outputs,
        "coef": solution.coef.tolist(),
        "intercept": solution.intercept.tolist(),
        "chosen": {name: np.ravel(value).item(0) for name, value in chosen.items()},
        "metric": "accuracy" if classifies else "r2",
        "score": estimator.score(rows),
        "gap": float(solution.gap),
        "converged": bool(solution.converged),
        "passes": int(solution.n_passes),
    }


def _printable(name: object) -> str:
    return str(name) if str(name).isprintable() else ascii(name)


def _as_text(result: dict[str, Any]) -> str:
    names = ["", "(intercept)", *map(_printable, result["features"])]
    width = max(map(len, names))
    columns = [[name.ljust(width) for name in names]]
    for output, intercept, coef in zip(
        *map(result.get, ("outputs", "intercept", "coef")), strict=True
    ):
        cells = [_printable(output), *(f"{value + 0.0:.7g}" for value in (intercept, *coef))]
        width = max(map(len, cells))
        columns.append([cell.rjust(width) for cell in cells])
    dropped = f", after skipping {result['dropped']:,}" if result["dropped"] else ""
    facts = {
        "model": result["model"],
        "rows": f"{result['rows']:,}{dropped}",
        **{name: f"{value:.7g} (chosen)" for name, value in result["chosen"].items()},
        "score": f"{result['score']:.6f} ({result['metric']}, on the training rows)",
        "gap": f"{result['gap']:.1e}" + " (not converged)" * (not result["converged"]),
        "passes": result["passes"],
        "time": f"{result['seconds']:.3f} s",
    }
    table = map("  ".join, zip(*columns, strict=True))
    return "\n".join([*table, "", *(f"{name:<10}{value}" for name, value in facts.items())])


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def run(options: Namespace) -> None:
    estimator, expansion = _estimator(options), _expansion(options)
    if options.out:
        require_output(options.out, options.file, *options.target, options.weight or "")
    start = time.perf_counter()
    rows = source = open_source(options, options.features)
    names = _feature_names(source)
    if expansion is not None:
        rows = expansion.fit_transform(source)
        names = expansion.get_feature_names_out().tolist()
    estimator.fit(rows)
    seconds = time.perf_counter() - start
    if options.out:
        fr.save(
            estimator if expansion is None else make_pipeline(expansion, estimator), options.out
        )
    result = _result(estimator, rows, names, options.target) | {
        "rows": source.expected_rows,
        "dropped": getattr(source, "n_dropped", 0),
        "seconds": seconds,
    }
    print(json.dumps(_finite(result), allow_nan=False) if options.json else _as_text(result))
