"""`fastreg fit`."""

import time
from argparse import Namespace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline

import fastreg as fr
from fastreg.cli.inference import as_record, as_tables, tests_of, wants_summary
from fastreg.cli.models import estimator_from, expansion_from, penalty_of, targets_of
from fastreg.cli.printing import as_json, count_of_rows, facts_as_text, printable
from fastreg.cli.reading import formula_source, open_source, require_output
from fastreg.cli.saved import remember_reading
from fastreg.cli.score import own_metric
from fastreg.data.source import Source
from fastreg.data.tables.columns import listed
from fastreg.data.tables.labels import plain
from fastreg.estimators import parameters as check
from fastreg.messages import table_lines
from fastreg.solvers.solution import Status

STOPPED_SHORT = 3  # the exit status
_CHOSEN = {"alpha_": "alpha", "C_": "C", "l1_ratio_": "l1_ratio"}


def _training_source(options: Namespace) -> Source:
    """A column of clusters or times is a feature only where another flag makes it one."""
    if (formula := check.formula(options)) is not None:
        return formula_source(options, formula).spooled(at_once=True)
    named = listed(options.categorical) + listed(getattr(options, "absorb", None))
    features = options.features
    if not features and {*listed(options.cluster), options.time} & {*named}:
        others = {
            "cluster": [name for name in listed(options.cluster) if name not in named],
            "time": None if options.time in named else options.time,
        }
        names = open_source(Namespace(**vars(options) | others), None).feature_names
        features = None if names is None else names.tolist()
    return open_source(options, features).spooled(at_once=True)  # the score takes a pass too


def _outputs(model: Any, targets: list[str]) -> list[Any]:
    """A name for each row of coefficients: a target, or a class."""
    k = len(model.solution_.coef)
    if is_classifier(model):
        return model.classes_[-k:].tolist()
    return targets if len(targets) == k else [f"y{t}" for t in range(k)]


def _of_one(model: Any, targets: list[str]) -> dict[str, Any]:
    solution = model.solution_
    chosen = {name: getattr(model, key) for key, name in _CHOSEN.items() if hasattr(model, key)}
    return {
        "outputs": _outputs(model, targets),
        "coef": solution.coef.tolist(),
        "intercept": solution.intercept.tolist(),
        "chosen": {name: np.ravel(value).item(0) for name, value in chosen.items()},
        "penalty": penalty_of(model),
        "gap": float(solution.gap),
        "status": solution.status.value,
        "passes": int(solution.n_passes),
    }


def _of_groups(model: Any, targets: list[str], n_passes: int) -> dict[str, Any]:
    """The gap and the status are the worst group's."""
    groups, gap = list(map(plain, model.groups_)), float(np.nanmax(model.gap_))
    found = {"outputs": groups, "chosen": {}, "gap": gap, "passes": n_passes}
    found["status"] = next((s for s in model.status_ if s != Status.CONVERGED), Status.CONVERGED)
    if hasattr(model.estimator, "cv"):  # each group chose its own
        found["penalty"] = [own and penalty_of(own) for own in model.estimators_]
    else:
        found["penalty"] = penalty_of(model.estimator)
    if np.ndim(getattr(model, "coef_", 0)) == 2:
        return found | {"coef": model.coef_.tolist(), "intercept": model.intercept_.tolist()}
    pairs = zip(groups, model.estimators_, strict=True)
    fits = {group: _of_one(own, targets) for group, own in pairs if own is not None}
    found["outputs"] = [
        f"{group}: {name}" for group, fit in fits.items() for name in fit["outputs"]
    ]
    for key in "coef", "intercept":
        found[key] = [row for fit in fits.values() for row in fit[key]]
    return found


def _coefficients_as_text(result: dict[str, Any], by_rows: bool) -> str:
    rows = [["", "(intercept)", *map(printable, result["features"])]]
    for output, intercept, coef in zip(
        *map(result.get, ("outputs", "intercept", "coef")), strict=True
    ):
        rows.append([printable(output), *(f"{value + 0.0:.7g}" for value in (intercept, *coef))])
    return "\n".join(table_lines(rows if by_rows else list(zip(*rows, strict=True))))


def _penalty_as_text(penalty: Any) -> str:
    """The penalty's kind and strength. A list has a penalty for each group."""
    if isinstance(penalty, list):
        return "; ".join(map(_penalty_as_text, penalty)) + " (chosen in each group)"
    if penalty is None:
        return "none"
    (name, strength), (_, l1_ratio) = penalty.items()
    kind = {0: "L2", 1: "L1"}.get(l1_ratio, f"elastic net, l1_ratio {l1_ratio:g}")
    return f"{kind}, {name} {strength:.7g}"


def _facts(result: dict[str, Any]) -> dict[str, Any]:
    return {
        "model": result["model"],
        "rows": count_of_rows(result),
        "penalty": _penalty_as_text(result["penalty"]) + " (chosen)" * bool(result["chosen"]),
        "score": f"{result['score']:.6f} ({result['metric']}, on the training rows)",
        "gap": f"{result['gap']:.1e}" + ("" if result["converged"] else " (not converged)"),
        **({} if result["converged"] else {"status": result["status"]}),
        "passes": result["passes"],
        "time": f"{result['seconds']:.3f} s",
    }


def _save(options: Namespace, expansion: Any, model: Any) -> None:
    remember_reading(model, options)
    saved = model if expansion is None else make_pipeline(expansion, model)
    fr.save(saved, options.out, state=options.state)


def run(options: Namespace) -> int:
    estimator, expansion = estimator_from(options), expansion_from(options)
    summarises = wants_summary(options, estimator)
    if options.out:
        require_output(options)
    start = time.perf_counter()
    source = _training_source(options)
    rows = source if expansion is None else expansion.fit_transform(source.categorised())
    if options.by:
        model = fr.ByGroup(estimator).fit(rows := rows.counted())
        found = _of_groups(model, targets_of(options), rows.n_passes)
    else:
        found = _of_one(model := estimator.fit(rows), targets_of(options))
    seconds = time.perf_counter() - start
    if options.out:
        _save(options, expansion, model)
    if expansion is not None:
        names = expansion.get_feature_names_out().tolist()
    else:
        names = model.coef_names_.tolist()
    result = {"model": type(estimator).__name__, "features": names, **found}
    result |= {"metric": own_metric(model), "score": model.score(rows), "seconds": seconds}
    result |= {"rows": source.expected_rows, "dropped": getattr(source, "n_dropped", 0)}
    result["converged"] = result["status"] == Status.CONVERGED
    tests = tests_of(options, model, rows, names) if summarises else []
    if options.json:
        print(as_json(result | ({"summary": [*map(as_record, tests)]} if summarises else {})))
    else:
        tables: list[Any] = [table for own in tests for table in as_tables(own)]
        tables = tables or [_coefficients_as_text(result, by_rows=bool(options.by))]
        print(*tables, facts_as_text(_facts(result)), sep="\n\n")
    as_asked = result["converged"] or result["status"] == Status.STOPPED_EARLY  # a perceptron
    return 0 if as_asked else STOPPED_SHORT
