"""The files and pickles of release 0.2 open whole, and give what they gave then."""

import json
import pickle
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from saved import release_0_2 as release
from sklearn.pipeline import Pipeline

import fastreg as fr
from fastreg.cli import main

SAVED = Path(release.__file__).parent
EXPECTED = json.loads((SAVED / "files-0.2" / "values.json").read_text())

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def from_file(name):
    return fr.load(SAVED / "files-0.2" / f"{name}.npz")


def from_pickle(name):
    return pickle.loads((SAVED / "pickles-0.2" / f"{name}.pkl").read_bytes())


@pytest.mark.parametrize("name", release.EXAMPLES)
@pytest.mark.parametrize("opened", [from_file, from_pickle])
def test_a_model_predicts_summarises_and_continues(opened, name):
    model, expected = opened(name), dict(EXPECTED[name])
    last = model[-1] if isinstance(model, Pipeline) else model
    assert [name for name in expected.pop("attributes") if not hasattr(last, name)] == []
    found = release.results(name, model, weights="counts")
    assert found.keys() == expected.keys()
    if name == "absorbed_singletons":  # given its rows, it now leaves those out
        del found["cluster"]
    for key, values in found.items():
        assert_allclose(values, expected[key], rtol=1e-7, atol=1e-9, err_msg=key)


SUMMARISED = [name for name, own in release.EXAMPLES.items() if own.summarises]


@pytest.mark.parametrize(
    "name", [n for n in SUMMARISED if "moments" not in n and "waiting" not in n]
)
@pytest.mark.parametrize("opened", [from_file, from_pickle])
def test_with_its_rows_a_model_has_the_errors_of_a_new_fit(opened, name):
    example, model = release.EXAMPLES[name], opened(name)
    rows = {"X": example.X, "y": example.y, **example.beside}
    rows = {} if name.startswith(("kept", "weighted_shares")) else rows
    found, expected = model.summary(**rows), example.made().summary()
    assert_allclose(release.figures(found)[-4:], release.figures(expected)[-4:], 1e-5)
    assert_allclose(found.stderr, expected.stderr, 1e-3)
    assert found.notes == expected.notes


def test_a_model_says_that_it_lacks_the_count_of_its_rows():
    assert "All 48 are taken to have weight 1" in repr(from_file("gamma").summary())
    model = from_file("categories").partial_fit(release.TABLE, release.Y, 1 + release.WEIGHT)
    for lacking in model, from_file("absorbed_poisson"):
        with pytest.raises(ValueError, match=r"Pass the rows .* `weights='counts'`"):
            lacking.summary()
    with pytest.raises(ValueError, match="not the rows of the fit"):
        model.summary(X=release.TABLE, y=release.Y)


def test_a_pickled_summary():
    summary = from_pickle("summary")
    assert repr(summary) == EXPECTED["summary"]["text"]
    assert_allclose(summary.interval, EXPECTED["summary"]["interval"])


@pytest.mark.parametrize("name", ["command", "command_polynomial", "command_by_group"])
def test_the_command_reads_new_rows_as_it_read_the_training_rows(name, tmp_path):
    table, out = tmp_path / "t.csv", tmp_path / "p.csv"
    release.EXAMPLES[name].X.to_csv(table, sep=";", decimal=",", index=False)
    assert not main(["predict", f"{SAVED}/files-0.2/{name}.npz", str(table), "--out", str(out)])
    assert_allclose(pd.read_csv(out).iloc[:6, 0], EXPECTED[name]["predictions"], rtol=1e-7)
