"""`fastreg update`. The saved file is replaced last, so a failure leaves it as it was."""

from argparse import Namespace
from typing import Any

import fastreg as fr
from fastreg.cli.arguments import MODELS
from fastreg.cli.fit import STOPPED_SHORT
from fastreg.cli.printing import as_json, count_of_rows, facts_as_text, printable
from fastreg.cli.reading import require_output
from fastreg.cli.saved import expanded, fitted_steps, matching_source, require_target, steps_of
from fastreg.solvers.solution import Status

# What the command changes in order to read a file, or `partial_fit` forgets.
_AS_SAVED = "verbose", "n_jobs", "group_column_", "read_options_", "feature_names_in_"


def _require_continuable(model: Any, path: str) -> None:
    if not hasattr(model, "partial_fit"):
        able = (name for name, cls in MODELS.items() if hasattr(getattr(fr, cls), "partial_fit"))
        raise ValueError(
            f"{path} holds a {type(getattr(model, 'estimator', model)).__name__}"
            f"{' by groups' * hasattr(model, 'groups_')}, which cannot take further rows. Fit it "
            f"to all the files at once, as a quoted glob. These can: {', '.join(able)}."
        )
    if vars(model).get("predicts_only_"):
        raise ValueError(f"{path} was saved with --no-state, so it only predicts. Fit it again.")


def _has_converged(model: Any) -> bool:
    """It solves what `partial_fit` has gathered. An epoch of descent claims no optimum."""
    if hasattr(model, "groups_"):
        return bool((model.status_ == Status.CONVERGED).all())
    return model.solution_.converged or model._fitted_.progress is not None


def run(options: Namespace) -> int:
    options.out = options.out or options.model
    require_output(options)
    saved = fr.load(options.model)
    before = [(step, dict(vars(step))) for step in steps_of(saved, options.model)]
    _require_continuable(model := before[-1][0], options.model)
    steps = fitted_steps(options, saved)
    require_target(options, steps[-1])
    source = matching_source(options, steps[0])
    converged = _has_converged(model.partial_fit(expanded(source, steps)))
    for step, held in before:
        vars(step).update({name: held[name] for name in _AS_SAVED if name in held})
    fr.save(saved, options.out)
    result = {"model": type(model).__name__, "rows": source.expected_rows}
    result |= {"dropped": getattr(source, "n_dropped", 0), "converged": converged}
    facts = {"model": result["model"], "added": count_of_rows(result)}
    print(
        as_json(result)
        if options.json
        else facts_as_text(facts | {"saved": printable(options.out)})
    )
    return 0 if converged else STOPPED_SHORT
