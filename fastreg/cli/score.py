"""`fastreg score`. But for AUC, a measure is a weighted mean over the rows and the targets."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from fastreg.cli.printing import as_json, count_of_rows, facts_as_text
from fastreg.cli.saved import fitted_steps, last_step_rows, matching_source, require_target
from fastreg.data.block import Block
from fastreg.data.source import Source
from fastreg.data.views.basic import InMemory
from fastreg.data.views.labels import comparable
from fastreg.solvers.losses.families import Binomial
from fastreg.solvers.losses.links import LINKS
from fastreg.solvers.statistics.column_stats import NO_WEIGHT
from fastreg.solvers.statistics.ranking import Ranking, area_under_roc

Terms = dict[str, np.ndarray]  # each row's part in each measure


def own_metric(model: Any) -> str:
    """The name of the measure that the model's `score` method gives."""
    return "accuracy" if is_classifier(model) else "d2" if hasattr(model, "family_") else "r2"


def _class_terms(model: Any, X: Source, y: np.ndarray) -> Terms:
    y = comparable(model.classes_, y[:, 0])[:, None]
    terms = {"accuracy": model.predict(X) == y[:, 0]}
    if hasattr(model, "predict_proba"):
        with np.errstate(divide="ignore"):
            has_logs = hasattr(model, "predict_log_proba")
            logs = model.predict_log_proba(X) if has_logs else np.log(model.predict_proba(X))
        terms["log_loss"] = -logs.max(axis=1, initial=-np.inf, where=y == model.classes_)
    return terms


def _number_terms(model: Any, X: Source, y: np.ndarray) -> Terms:
    residual = y - (mean := model.predict(X).reshape(y.shape))
    terms = {"rmse": residual**2, "mae": np.abs(residual)}
    if (family := getattr(model, "family_", None)) is not None:
        terms["mean_deviance"] = family.unit_deviance(y, LINKS[family.link].margin(mean))
    if (quantile := getattr(model, "quantile", None)) is not None:
        terms["pinball_loss"] = residual * (quantile - (residual < 0))
        terms["share_below"] = residual < 0
    return {name: values.mean(axis=1) for name, values in terms.items()}


def _ranking(model: Any, X: Source, block: Block) -> Ranking | None:
    """The weights of the two outcomes by the model's score, if it has just two."""
    y = block.y[:, 0]
    if isinstance(getattr(model, "family_", None), Binomial):
        scores = model.predict(X)
    elif not is_classifier(model) or len(model.classes_) != 2:
        return None
    elif hasattr(model, "decision_function"):  # probabilities would round to ties at 1
        scores = model.decision_function(X)
    elif hasattr(model, "predict_proba"):
        scores = model.predict_proba(X)[:, 1]
    else:
        return None
    if is_classifier(model):
        no, yes = comparable(model.classes_, y) == model.classes_[:, None]
    else:
        no, yes = 1 - y, y
    return Ranking.of(scores, block.full_weight() * no, block.full_weight() * yes)


def _means(model: Any, rows: Source, terms: Callable[..., Terms]) -> dict[str, float]:
    def of_block(block: Block) -> dict[str, Any]:
        X, weight = InMemory(rows, [block]), block.full_weight()
        counted = weight > 0
        found = terms(model, X, block.y)
        sums = {name: weight[counted] @ values[counted] for name, values in found.items()}
        if (ranking := _ranking(model, X, block)) is not None:
            sums["auc"] = ranking
        return sums | {"weight": block.total_weight}

    sums = rows.reduce(of_block, lambda a, b: {name: a[name] + b[name] for name in a})
    if not (total := sums.pop("weight")):
        raise ValueError(NO_WEIGHT)
    area = {"auc": area_under_roc(sums.pop("auc"))} if "auc" in sums else {}
    return {name: float(value / total) for name, value in sums.items()} | area


def measures(model: Any, rows: Source) -> dict[str, float]:
    if is_classifier(model):
        if rows.n_targets != 1:
            raise ValueError(f"A classifier takes a single --target, not {rows.n_targets}.")
        return _means(model, rows.recoded(np.asarray), _class_terms)
    rows = rows.spooled(at_once=True)
    found = {own_metric(model): model.score(rows)} | _means(model, rows, _number_terms)
    return found | {"rmse": found["rmse"] ** 0.5}


def run(options: Namespace) -> None:
    steps = fitted_steps(options)
    require_target(options, steps[-1])
    source = matching_source(options, steps[0])
    found = measures(steps[-1], last_step_rows(source, steps))
    result = {
        "model": type(steps[-1]).__name__,
        "rows": source.expected_rows,
        "dropped": getattr(source, "n_dropped", 0),
        "metric": own_metric(steps[-1]),
        "score": found[own_metric(steps[-1])],
    }
    if options.json:
        print(as_json(result | found))
        return
    weighted = f", weighted by {options.weight}" if options.weight else ""
    facts = {"model": result["model"], "rows": count_of_rows(result) + weighted}
    print(facts_as_text(facts | {name: f"{value:.6g}" for name, value in found.items()}))
