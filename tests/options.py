"""Which estimator takes which option and source, from what each declares.

python tests/options.py   # writes docs/options.md
"""

from inspect import signature
from pathlib import Path

from sklearn.base import is_classifier
from sklearn.utils import get_tags

import fastreg as fr
from fastreg.catalogue import COMMANDS
from fastreg.estimators.moments_regressor import MomentsRegressor
from fastreg.estimators.summary import has_summary

PAGE = Path(__file__).parents[1] / "docs" / "options.md"


def parameter(name):
    return lambda model: name in model.get_params()


def declared(name):
    return lambda model: name in model._takes


def always(model):
    return True


# For each feature: its heading, and whether a model takes it.
SOURCES = {
    "sparse": ("[sparse matrices](data.md)", lambda model: get_tags(model).input_tags.sparse),
    "file": ("[files](files.md)", always),
    "stream": ("[streams](data.md#streams)", always),
    "dask": ("[Dask](data.md#dask)", always),
    "moments": ("[Moments](data.md#moments)", lambda model: isinstance(model, MomentsRegressor)),
    "device": ("[GPU](data.md#gpu-arrays)", declared("device")),
}
OPTIONS = {
    "sample_weight": (
        "`sample_weight`",
        lambda model: "sample_weight" in signature(model.fit).parameters,
    ),
    "offset": ("`offset`", declared("offset")),
    "several": (
        "Several targets or classes",
        lambda model: is_classifier(model) or get_tags(model).target_tags.multi_output,
    ),
    **{
        name: (f"`{name}`", parameter(name))
        for name in (
            *("categorical", "missing", "formula", "standardize", "penalty_factor", "positive"),
            *("absorb", "groups", "class_weight", "rule", "warm_start"),
        )
    },
    "bounds": ("[Bounds](glm.md#bounds)", parameter("lower_bounds")),
    "smooths": ("`s()`, `re()`", declared("smooths")),
    "instruments": ("Instruments", declared("instruments")),
    "partial_fit": ("`partial_fit`", lambda model: hasattr(model, "partial_fit")),
    "summary": ("`summary`", has_summary),
    "by_group": ("[`ByGroup`](groups.md)", always),
}
FEATURES = OPTIONS | SOURCES


def taken_by(name):
    model = getattr(fr, name)()
    return [feature for feature, (_, takes) in FEATURES.items() if takes(model)]


def page():
    taken = {name: taken_by(name) for name in COMMANDS.values()}
    counts = {feature: sum(feature in own for own in taken.values()) for feature in FEATURES}
    shared = [FEATURES[feature][0] for feature in FEATURES if counts[feature] == len(taken)]
    columns = [feature for feature in FEATURES if 0 < counts[feature] < len(taken)]
    alike = {}
    for name, own in taken.items():
        alike.setdefault(tuple("✓" * (each in own) for each in columns), []).append(f"`{name}`")
    rows = [["", *(FEATURES[feature][0] for feature in columns)], ["-"] + [":-:"] * len(columns)]
    rows += [[", ".join(names), *marks] for marks, names in alike.items()]
    return "\n".join(
        [
            "# Which model takes what\n",
            "<!-- Written by `python tests/options.py`. -->\n",
            f"Every model takes {', '.join(shared[:-1])} and {shared[-1]}.",
            "What a model lacks, or cannot combine, is refused by name.\n",
            *(f"|{'|'.join(row)}|" for row in rows),
            "",
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
