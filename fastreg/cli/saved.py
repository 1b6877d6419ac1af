"""A saved model, and new rows that are read as its training rows were."""

from argparse import Namespace
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from fastreg.cli.reading import (
    BESIDE,
    DIALECT,
    formula_source,
    has_names,
    open_source,
    renamed,
    second_file,
)
from fastreg.data.files.read import options_of
from fastreg.data.source import Source
from fastreg.data.tables.columns import listed
from fastreg.estimators.inputs import fitted_formula, inputs_of
from fastreg.estimators.new_rows import new_source
from fastreg.messages import some
from fastreg.store import load

_COLUMNS = "target", *BESIDE


def remember_reading(model: Any, options: Namespace) -> None:
    """All but a second .npy file, which belongs to the training rows alone."""
    flags = {name: getattr(options, name) for name in ("missing", *DIALECT)}
    flags |= {n: getattr(options, n) for n in _COLUMNS if not second_file(getattr(options, n))}
    model.read_options_ = {name: value for name, value in flags.items() if value is not None}


def _recall_reading(model: Any, options: Namespace) -> None:
    """Fill in the flags that are not given. A model from Python may name its columns too."""
    held = vars(model)
    named = {"offset": inputs_of(model).offset, "by": held.get("group_column_")}
    roles = inputs_of(model).roles or {}
    named |= {name: roles.get(BESIDE[name], [None])[0] for name in ("exposure", "weight")}
    flags: dict[str, Any] = {name: own for name, own in named.items() if isinstance(own, str)}
    flags |= {"target": roles["y"]} if "y" in roles else {}
    if not isinstance(kept := held.get("read_options_", {}), dict):
        raise ValueError(f"{options.model} is damaged: it does not say how its table was read.")
    flags |= kept
    wanted = {"missing", *_COLUMNS, *options_of(options.file)} - {"sheet"}
    if options.offset is not None or options.exposure is not None:
        wanted -= {"offset", "exposure"}
    if options.command == "predict":
        wanted -= {"target", "weight"}
    for name in wanted & flags.keys():
        if getattr(options, name) is None:
            setattr(options, name, flags[name])
    in_formula = (formula := fitted_formula(model)) and formula.offset is not None
    if inputs_of(model).offset and not (options.offset or options.exposure or in_formula):
        raise ValueError(
            f"{options.model} was fitted with an offset, so it needs that of these rows too. Name "
            "their column with --offset or --exposure."
        )
    if hasattr(model, "groups_") != bool(options.by):
        raise ValueError("--by names the groups' column of a model by groups, and of no other.")
    if options.by:
        model.group_column_ = None  # the Source carries the groups


def steps_of(saved: Any, path: str) -> list[Any]:
    """The steps of what was loaded from `path`. The last is a fitted model."""
    steps = [step for _, step in saved.steps] if isinstance(saved, Pipeline) else [saved]
    steps = [step for step in steps if step not in (None, "passthrough")]
    if not (steps and (hasattr(steps[-1], "coef_") or hasattr(steps[-1], "groups_"))):
        raise ValueError(f"{path} holds no fitted model. Make one with 'fastreg fit --out'.")
    return steps


def fitted_steps(options: Namespace, saved: Any = None) -> list[Any]:
    """The steps of the saved model. The flags that it remembers are added to `options`."""
    steps = steps_of(load(options.model) if saved is None else saved, options.model)
    model = steps[-1].set_params(verbose=False, n_jobs=options.n_jobs)
    if options.handle_unknown:
        getattr(model, "estimator", model).set_params(handle_unknown=options.handle_unknown)
    if options.file is not None:
        _recall_reading(model, options)
    return steps


def require_target(options: Namespace, model: Any) -> None:
    if not (options.target or ((formula := fitted_formula(model)) and formula.targets)):
        raise ValueError(f"{options.model} does not name its target. Give it with --target.")


def matching_source(options: Namespace, first: Any) -> Source:
    """The model's columns by name, if both sides have names and the user lists no others."""
    if (formula := fitted_formula(first)) is not None:
        return formula_source(options, formula)
    names = getattr(first, "feature_names_in_", None)
    by_name = names is not None and not options.features and has_names(options.file)
    source = open_source(options, listed(names) if by_name else options.features)
    width = getattr(first, "n_features_in_", None) or np.shape(first.coef_)[-1]
    source = source.with_width(
        width, inputs_of(first).first_index, options.handle_unknown == "ignore"
    )
    if source.n_features != width:
        known = "" if names is None else f" ({some(names)})"
        raise ValueError(
            f"{options.model} needs {width} features{known}, but {source.n_features} are read from "
            f"{options.file}. List them in the model's order with --features, or use --drop."
        )
    return renamed(source, names)  # the columns are matched


def expanded(source: Source, steps: list[Any]) -> Source:
    """The rows after every step but the last."""
    for step, following in pairwise(steps):
        source = step.transform(source).changed(feature_names=None)
        vars(following).pop("feature_names_in_", None)
    return source


def last_step_rows(source: Source, steps: list[Any], y: Any = None) -> Source:
    """The rows as the last step reads them: expanded, coded and filled."""
    return new_source(steps[-1], expanded(source, steps), y)
