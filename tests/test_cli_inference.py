"""The command gives the library's tests, intervals, effects and comparisons."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import command as command
from commands import read
from numpy.testing import assert_allclose

import fastreg as fr


@pytest.fixture(autouse=True)
def table(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"])
    table = table.assign(year=rng.integers(1995, 2015, 200), g=rng.choice([*"uvw"], 200))
    table["y"] = rng.poisson(np.exp(1 + 0.3 * table.a))
    table.to_csv("t.csv", index=False)
    return table


@pytest.mark.parametrize(
    ("flags", "model", "errors"),
    [
        ("--target y --drop g,year --cov hac", {"formula": "y ~ a + b"}, {}),
        ("--target y --drop g --time year", {"formula": "y ~ a + b"}, {"time": "year"}),
        ("--formula 'y ~ a + year' --time year", {"formula": "y ~ a + year"}, {"time": "year"}),
        (
            "--target y --drop g --absorb year --time year",
            {"formula": "y ~ a + b | year"},
            {"time": "year"},
        ),
    ],
)
def test_errors_for_time_series(command, table, flags, model, errors):
    [found] = json.loads(command(f"fit t.csv {flags} --lags 3 --json"))["summary"]
    expected = fr.LinearRegression(**model).fit(table).summary(cov="HAC", lags=3, X=table, **errors)
    assert_allclose(found["stderr"], expected.stderr)
    assert_allclose([found["f_statistic"], found["bic"]], [expected.f_statistic, expected.bic])


@pytest.mark.parametrize("terms", ["--formula 'y ~ a + b + g'", "--target y --categorical g"])
def test_tests_and_effects(command, table, terms):
    line = f"fit t.csv --model poisson {terms} --cluster year --level 0.9 --marginal-effects"
    line += " --wald 'a = b; g' --wald 'a + b'"
    [found] = json.loads(command(f"{line} --json"))["summary"]
    model = fr.PoissonRegressor(alpha=0, formula="y ~ a + b + g").fit(table)
    errors = {"cov": "cluster", "cluster": "year", "level": 0.9}
    summary, effects = model.summary(X=table, **errors), model.marginal_effects(table, **errors)
    assert_allclose(found["wald"][0]["pvalue"], summary.wald(["a = b", "g"]).pvalue, 1e-4)
    assert_allclose(found["wald"][1]["interval"], summary.wald("a + b").interval, 1e-5)
    assert_allclose(found["marginal_effects"]["interval"], effects.interval, 1e-4)
    assert "chi2(3)" in (text := command(line)) and "Average marginal effects" in text


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ("--model quantile --formula 'a ~ b'", fr.QuantileRegressor(alpha=0, formula="a ~ b")),
        (
            "--model logistic --C inf --formula 'g ~ b'",
            fr.LogisticRegression(None, formula="g ~ b"),
        ),
    ],
)
def test_errors_that_need_the_rows(command, table, flags, model):
    [found] = json.loads(command(f"fit t.csv {flags} --summary --json --out m.npz"))["summary"]
    expected = model.fit(table).summary(X=table)
    assert_allclose(found["stderr"], expected.stderr, 1e-5)
    assert command("compare m.npz --data t.csv") == f"{fr.compare({'m': expected})}\n"
    assert "--data" in command("compare m.npz", fails=True)


def test_intervals_and_comparisons(command, table):
    command("fit t.csv --target y --features a,g --categorical g --out short.npz")
    command("fit t.csv --formula 'y ~ a*g + b' --out long.npz")
    models = {name: fr.load(f"{name}.npz") for name in ("short", "long")}
    for name, model in models.items():
        found = read(command(f"predict {name}.npz t.csv --interval observation --level 0.8"))
        assert_allclose(found[["low", "high"]], model.predict_interval(table, 0.8, "observation"))
    assert command("compare short.npz long.npz") == f"{fr.compare(models)}\n"
    for flag, errors in ("cluster g", {"cluster": "g"}), ("time year", {"time": "year"}):
        cov = "cluster" if "cluster" in errors else "HAC"
        each = {name: own.summary(cov=cov, X=table, **errors) for name, own in models.items()}
        found = command(
            f"compare short.npz long.npz --data t.csv --{flag} --format latex --names a"
        )
        assert found == f"{fr.compare(each, names='a').to_latex()}\n"


@pytest.mark.parametrize(
    ("flags", "line", "message"),
    [
        ("--cov HC1 --lags 2", None, "--lags has no effect"),
        ("--cluster g --time year", None, "--time has no effect"),
        ("--lags 500", None, "--lags 500 reaches beyond"),
        ("--time g", None, "order in time"),
        ("--level 95", None, "between 0 and 1"),
        ("--wald c", None, "no coefficient"),
        ("--degree 2 --marginal-effects", None, "--formula"),
        ("", "predict m.npz t.csv --level 0.9", "--interval"),
        ("--model poisson", "predict m.npz t.csv --interval observation", "--interval mean"),
        ("--weight year", "predict m.npz t.csv --interval observation", "had weights"),
        ("--model ridge", "predict m.npz t.csv --interval mean", "--model linear"),
        ("--model ridge", "compare m.npz", "--model linear"),
        ("--by g", "compare m.npz", "each group"),
        ("--by g", "predict m.npz t.csv --interval mean", "each group"),
    ],
)
def test_mistakes(command, flags, line, message):
    error = command(f"fit t.csv --target y --features a,b {flags} --out m.npz", fails=not line)
    assert message in (command(line, fails=True) if line else error)
