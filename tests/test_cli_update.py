"""`fastreg update` against a fit to all the rows at once."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import command as command
from commands import read
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

FIT = "--target y --features a,b"


@pytest.fixture(autouse=True)
def table(rng, tmp_path, monkeypatch):
    """The later rows have their columns in another order, and a shop of their own."""
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(rng.normal(size=(90, 3)), columns=["a", "b", "y"])
    table["y"] += table.a - 2 * table.b
    table["shop"] = [*"np" * 30, *"nop" * 10]
    table["w"], table["sign"] = rng.uniform(0.5, 2, 90), np.where(table.y > 0, "up", "down")
    table["gaps"] = table.b.where(table.index % 7 > 0)
    table.to_csv("all.csv", index=False)
    table[:60].to_csv("first.csv", index=False)
    table[60:].iloc[:, ::-1].to_csv("later.csv", index=False)
    return table


@pytest.mark.parametrize(
    "flags",
    [
        f"{FIT} --weight w",
        "--target y,w --features a,b --model ridge",
        f"{FIT},shop --categorical shop",
        f"{FIT},shop --categorical auto --model lasso --alpha 0.05 --tol 1e-12",
        "--target y --features a,gaps --missing drop",
        f"{FIT} --degree 2 --model ridge",
        f"{FIT} --by shop",
        "--formula 'log(w) ~ a*shop + I(b**2)'",
    ],
)
def test_it_equals_the_fit_to_all_rows(flags, command, table):
    command(f"fit all.csv {flags} --out whole.npz")
    command(f"fit first.csv {flags} --out m.npz")
    for rows in table[60:80], table[80:]:
        rows.iloc[:, ::-1].to_parquet("part.parquet")
        result = json.loads(command("update m.npz part.parquet --json --n-jobs 1"))
        assert result["rows"] + result["dropped"] == len(rows)
    found, expected = (read(command(f"predict {name}.npz all.csv")) for name in ("m", "whole"))
    assert_allclose(found, expected, atol=1e-6)
    found, expected = (fr.load(f"{name}.npz") for name in ("m", "whole"))
    assert repr(found) == repr(expected)
    found, expected = (each[-1] if "degree" in flags else each for each in (found, expected))
    assert_array_equal(found.coef_names_, expected.coef_names_)


@pytest.mark.parametrize("model", ["sgd-classifier", "perceptron"])
def test_a_descent_takes_one_more_epoch(model, command, table):
    command(f"fit first.csv --target sign --features a,b --model {model} --out m.npz")
    before = Path("m.npz").read_bytes()
    assert "30" in command("update m.npz later.csv --out next.npz")
    expected = fr.load("m.npz").partial_fit(fr.read("later.csv", "sign", ["a", "b"]))
    assert_array_equal(fr.load("next.npz").coef_, expected.coef_)
    assert Path("m.npz").read_bytes() == before


@pytest.mark.parametrize(("formula", "y"), [(None, "y"), ("a*b", "y"), ("exp(y) ~ a + b", None)])
def test_a_model_from_python_keeps_its_target_and_weights(formula, y, command, table):
    columns, model = table[["a", "b", "y", "w"]], fr.Ridge(formula=formula, n_jobs=2)
    fr.save(model.fit(columns[:60], y, sample_weight="w"), "m.npz")
    command("update m.npz later.csv")
    expected, found = model.fit(columns, y, sample_weight="w"), fr.load("m.npz")
    assert_allclose(found.predict(table), expected.predict(table))
    assert found.n_jobs == 2


@pytest.mark.parametrize(
    ("flags", "line", "message"),
    [
        (f"{FIT} --model huber", "later.csv", "HuberRegressor, which cannot.*These can: linear"),
        (f"{FIT} --model huber --by shop", "later.csv", "by groups"),
        (f"{FIT} --no-state", "later.csv", "--no-state"),
        (f"{FIT},shop --absorb shop", "later.csv", "absorb"),
        (FIT, "later.csv --features a,gaps", "gaps|NaN|blank"),
        (FIT, "later.csv --target y,w", "2 targets"),
        (FIT, "later.csv --out later.csv", "overwrite"),
        (FIT, "nowhere.csv", "nowhere.csv"),
        ("--target shop --features a --model perceptron", "later.csv", "'o', which is not among"),
    ],
)
def test_a_failure_leaves_the_file_as_it_was(flags, line, message, command):
    command(f"fit first.csv {flags} --out m.npz")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    assert re.search(message, command(f"update m.npz {line}", fails=True))
    assert {file: file.read_bytes() for file in Path().iterdir()} == before
