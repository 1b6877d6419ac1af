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
    found = release.results(name, model)
    assert found.keys() == expected.keys()
    for key, values in found.items():
        assert_allclose(values, expected[key], rtol=1e-7, atol=1e-9, err_msg=key)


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
