"""`help()` on a public class explains every parameter and attribute, and its example runs."""

import doctest
import re
from enum import Enum
from inspect import get_annotations, signature
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastreg as fr
from fastreg import solvers
from fastreg.catalogue import ESTIMATORS
from fastreg.estimators.docstrings import entries, sections

PUBLIC = {name: getattr(home, name) for home in (fr, solvers) for name in home.__all__}
CLASSES = {name: value for name, value in PUBLIC.items() if isinstance(value, type)}
each_class = pytest.mark.parametrize("cls", CLASSES.values(), ids=CLASSES)


def explained(cls, heading):
    """The names under a heading. Each must have a line of text below it."""
    listed = entries(sections(cls.__doc__).get(heading, ""))
    assert [name for name, text in listed.items() if not re.search(r"\n +\S.{8}", text)] == []
    return {*listed}


@each_class
def test_every_parameter_is_explained(cls):
    parameters = () if issubclass(cls, Enum) else signature(cls).parameters
    assert explained(cls, "Parameters") == {*parameters}


@pytest.mark.parametrize("name", sorted(CLASSES.keys() - {*ESTIMATORS, "Transformed"}))
def test_every_attribute_that_the_reference_names_is_explained(name):
    cls, reference = CLASSES[name], (Path(__file__).parents[1] / "docs/api.md").read_text("utf-8")
    section = reference.partition(f"### {'Source' if name == 'Block' else name}\n")[2]
    named = {*re.findall(r"`(\w+)", section.partition("\n#")[0])}
    members = {*dir(cls), *get_annotations(cls)} & named
    attributes = {key for key in members if not callable(getattr(cls, key, None))}
    assert attributes - explained(cls, "Attributes") - explained(cls, "Parameters") == set()


@each_class
@pytest.mark.filterwarnings("error")
def test_the_example_gives_what_it_shows(cls):
    text = sections(cls.__doc__)["Examples"]
    example = doctest.DocTestParser().get_doctest(text, {}, cls.__name__, None, 0)
    assert cls.__name__ in text and any(step.want for step in example.examples)
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0


# Options under which a fit has attributes that it otherwise lacks.
OPTIONS = {"absorb": ["shop"], "store_cv_results": True, "early_stopping": True, "n_alphas": 2}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_attribute_of_a_fit_is_explained(name, rng):
    cls, y = CLASSES[name], np.arange(60) % 2 + 1
    X = pd.DataFrame({"age": rng.normal(size=60), "shop": np.arange(60) % 3})
    if name == "ByGroup":
        kinds = fr.LinearRegression(), fr.LogisticRegression()
        models = [cls(kind).fit(X, y, groups="shop") for kind in kinds]
    else:
        options = {key: OPTIONS[key] for key in OPTIONS.keys() & signature(cls).parameters}
        models = [cls().fit(X, y), cls(**options).fit(X, y)]
    found = {
        key for m in models for key in dir(m) if re.fullmatch("[^_].*_", key) and hasattr(m, key)
    }
    assert found - explained(cls, "Attributes") == set()
