"""`fastreg compare`."""

from argparse import Namespace
from pathlib import Path

from fastreg.cli.arguments import parser
from fastreg.cli.inference import chosen_cov, summary_of
from fastreg.cli.saved import expanded, fitted_steps, matching_source, require_target, steps_of
from fastreg.estimators.summary import has_summary, needs_rows
from fastreg.inference.comparison import compare
from fastreg.inference.summary import Summary
from fastreg.store import load


def _summary(options: Namespace, path: str) -> Summary:
    *earlier, model = steps = steps_of(saved := load(path), path)
    if hasattr(model, "groups_"):
        raise ValueError(f"{path} holds a model for each group. Fit one group's rows.")
    if has_summary(model) and len(model.solution_.coef) > 1 and not hasattr(model, "classes_"):
        raise ValueError(f"{path} has several targets. Fit a model to each.")
    rows, names = None, saved[:-1].get_feature_names_out() if earlier else None
    if has_summary(model) and (chosen_cov(options) != "classical" or needs_rows(model)):
        if options.data is None:
            raise ValueError(f"These errors need the rows that {path} was fitted on. Give --data.")
        # The file is read as `score` would read it, with the flags that the model remembers.
        reading = parser().parse_args(["score", "--", path, options.data])
        reading.cluster, reading.time = options.cluster, options.time
        require_target(reading, fitted_steps(reading, saved)[-1])
        rows = expanded(matching_source(reading, steps[0]), steps)
    return summary_of(options, model, rows, names=names)


def run(options: Namespace) -> None:
    labels = [Path(path).stem for path in options.models]
    labels = labels if len({*labels}) == len(labels) else options.models
    pairs = zip(labels, options.models, strict=True)
    table = compare({label: _summary(options, path) for label, path in pairs}, names=options.names)
    print({"text": table.__str__, "html": table.to_html, "latex": table.to_latex}[options.format]())
