"""The command on real tables: categories, blanks, offsets, groups, errors and scores."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import command as command
from commands import read
from numpy.testing import assert_allclose
from sklearn import metrics

import fastreg as fr

NUMBERS = ["a", "b"]


@pytest.fixture(autouse=True)
def table(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    n = 300
    table = pd.DataFrame(rng.normal(size=(n, 2)), columns=NUMBERS)
    table["shop"], table["firm"] = rng.choice(["007", "7", "=é"], n), rng.integers(12, size=n)
    table["years"] = rng.uniform(0.5, 3, n)
    table["y"] = rng.poisson(table.years * np.exp(table.a / 2 + (table.shop == "7")))
    table.to_csv("t.csv", index=False)
    return table


@pytest.fixture
def result(command):
    return lambda line: json.loads(command(f"{line} --json"))


def predictions(text):
    return read(text, skip_blank_lines=False).prediction


def test_the_housing_table_uses_every_row(command, result, reference_data):
    file = reference_data / "housing.csv"
    flags = "--target median_house_value --categorical auto --missing impute --out m.npz"
    fitted, scored = result(f"fit {file} {flags}"), result(f"score m.npz {file}")
    assert fitted["rows"] == scored["rows"] == 20_640
    assert round(fitted["score"], 4) == 0.6455 and scored["r2"] == pytest.approx(fitted["score"])


@pytest.mark.parametrize("state", ["", "--no-state"])
def test_a_model_remembers_how_its_table_was_read(state, command, result, table, small_blocks):
    table.loc[::9, "a"] = table.loc[1::9, "shop"] = None
    dialect = {"sep": "~", "decimal": ",", "encoding": "cp1252", "index": False}
    table.to_csv("t.csv", **dialect), table[:5].to_csv("new.csv", **dialect)
    table[:5].to_parquet("new.parquet")
    flags = "--delimiter '~' --decimal , --encoding cp1252 --missing impute"
    flags += " --categorical auto,shop,firm"
    fitted = result(f"fit t.csv --target y --weight years {flags} --out m.npz {state}")
    assert fitted["features"][2:7] == ["shop[007]", "shop[7]", "shop[=é]", "shop[]", "firm[0]"]

    mean = np.average(table.a.fillna(0), weights=table.years * table.a.notna())
    X = pd.get_dummies(
        table.fillna({"a": mean, "shop": "?"}), columns=["shop", "firm"], dtype=float
    )
    X, root = X.drop(columns=["y", "years"]).to_numpy(), np.sqrt(table.years.to_numpy())
    expected = X @ np.linalg.lstsq(X * root[:, None], table.y * root, rcond=None)[0]
    for name in "new.csv", "new.parquet":
        assert_allclose(predictions(command(f"predict m.npz {name}")), expected[:5])
    for flag, weight in ("", table.years), ("--weight ''", None):
        scored, given = result(f"score m.npz t.csv {flag}"), {"sample_weight": weight}
        assert_allclose(scored["r2"], metrics.r2_score(table.y, expected, **given))
        assert_allclose(scored["mae"], metrics.mean_absolute_error(table.y, expected, **given))
        assert_allclose(scored["rmse"], metrics.root_mean_squared_error(table.y, expected, **given))
    assert "weighted by years" in command("score m.npz t.csv")


def test_an_unknown_level_names_the_flag(command, table):
    command("fit t.csv --target y --features shop --categorical shop --model ridge --out m.npz")
    Path("new.csv").write_text("shop,y\n7,1\n07,1\n")
    assert "--handle-unknown" in command("predict m.npz new.csv", fails=True)
    found = predictions(command("predict m.npz new.csv --handle-unknown ignore"))
    assert_allclose(found, fr.load("m.npz").intercept_ + np.array([fr.load("m.npz").coef_[1], 0]))


def test_the_measures_suit_the_model(command, result, table):
    table["many"] = np.where(table.y > 2, "yes", "no")
    table.to_csv("t.csv", index=False)
    X, line = table[NUMBERS], "fit t.csv --features a,b --out m.npz"
    command(f"{line} --target many --model logistic")
    scored, model = result("score m.npz t.csv"), fr.load("m.npz")
    assert_allclose(scored["accuracy"], metrics.accuracy_score(table.many, model.predict(X)))
    assert_allclose(scored["log_loss"], metrics.log_loss(table.many, model.predict_proba(X)))
    command(f"{line} --target y --model quantile --quantile 0.8 --alpha 0")
    expected = metrics.mean_pinball_loss(table.y, fr.load("m.npz").predict(X), alpha=0.8)
    assert_allclose(result("score m.npz t.csv")["pinball_loss"], expected)
    command(f"{line} --target y --model tweedie --power 1.5")
    expected = metrics.mean_tweedie_deviance(table.y, fr.load("m.npz").predict(X), power=1.5)
    assert_allclose(result("score m.npz t.csv")["mean_deviance"], expected)
    fr.save(fr.Ridge().fit(X, table.y), "m.npz")
    assert "--target" in command("score m.npz t.csv", fails=True)
    assert result("score m.npz t.csv --target y")["r2"] > 0


@pytest.mark.parametrize("flag", ["--exposure years", "--offset logs"])
@pytest.mark.parametrize("model", ["poisson", "glm --family poisson --link log"])
def test_new_rows_bring_their_own_offset(flag, model, command, result, table):
    table.assign(logs=np.log(table.years)).to_csv("t.csv", index=False)
    fitted = result(f"fit t.csv --target y --features a,b --model {model} {flag} --out m.npz")
    means = table.years * np.exp(table[NUMBERS] @ fitted["coef"][0] + fitted["intercept"][0])
    assert_allclose(table[NUMBERS].T @ (table.y - means), 0, atol=0.05)
    table.assign(years=2 * table.years, logs=np.log(2 * table.years)).to_csv("new.csv")
    assert_allclose(predictions(command("predict m.npz new.csv")), 2 * means)
    expected = metrics.mean_poisson_deviance(table.y, 2 * means)
    assert_allclose(result("score m.npz new.csv")["mean_deviance"], expected)
    table[NUMBERS].to_csv("bare.csv")
    assert f"no column '{flag.split()[1]}'" in command("predict m.npz bare.csv", fails=True)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_kept_columns_stay_text_and_line_up(kind, command, table, small_blocks):
    command("fit t.csv --target y --features a,b --missing drop --out m.npz")
    cells = ["007", "NA", "=1+1", "@x", "-2.50", 'a,"b"\nc', "", "+1 555", "1e3", "é"]
    table["=id"], table["day"] = cells * 30, pd.Timestamp("2024-05-06").date()
    table.loc[[0, 150, 299], "a"] = np.nan
    getattr(table, f"to_{kind}")(f"new.{kind}", index=False)
    text = command(f"predict m.npz new.{kind} --keep =id,day")
    found = read(text, dtype=str, keep_default_na=False)
    assert list(found) == ["'=id", "day", "prediction"] and {*found.day} == {"2024-05-06"}
    safe = ["'" + cell if cell in ("=1+1", "@x", "+1 555") else cell for cell in cells]
    assert list(found["'=id"]) == safe * 30
    model = fr.load("m.npz")
    assert_allclose(predictions(text), table[NUMBERS].dot(model.coef_) + model.intercept_)


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_convert_keeps_categories(missing, command, result, table, small_blocks):
    table.loc[::9, "a"] = table.loc[1::9, "shop"] = None
    table.to_csv("t.csv", index=False)
    flags = f"t.csv --target y --categorical shop,firm --missing {missing} --exposure years"
    advice = command(f"convert {flags}").splitlines()[-1].split(maxsplit=1)[1]
    found = result(f"{advice} --model poisson --out m.npz")
    expected = result(f"fit {flags} --model poisson --out direct.npz")
    assert found["features"] == expected["features"]
    assert_allclose(found["coef"], expected["coef"], atol=1e-9)
    assert "--exposure" in command("predict m.npz t.csv", fails=True)
    found = predictions(command(f"predict m.npz t.csv --exposure years --missing {missing}"))
    assert_allclose(found, predictions(command("predict direct.npz t.csv")))
    model = fr.Ridge().fit(fr.read("t-npy/X.npy", "t-npy/y.npy", missing="impute"))
    assert model.categories_[2].tolist()[:3] == ["007", "7", "=é"]


@pytest.mark.parametrize(
    ("flags", "columns", "parameters", "errors"),
    [
        ("--drop shop,firm --summary", [], {}, {}),
        ("--drop shop,firm --cov HC1", [], {}, {"cov": "HC1"}),
        ("--drop shop --cluster firm", [], {}, {"cluster": ["firm"]}),
        (
            "--categorical shop --cluster firm,shop",
            ["shop"],
            {"categorical": ["shop"]},
            {"cluster": ["firm", "shop"]},
        ),
        (
            "--drop shop --absorb firm --cluster firm",
            ["firm"],
            {"absorb": ["firm"]},
            {"cluster": ["firm"]},
        ),
    ],
)
def test_standard_errors(flags, columns, parameters, errors, command, result, table):
    X = table[NUMBERS + columns]
    if "cluster" in errors:
        labels = [table[name].to_numpy() for name in errors["cluster"]]
        errors = {"cov": "cluster", "cluster": labels if len(labels) > 1 else labels[0]}
    model = fr.LinearRegression(**parameters).fit(X, table.y)
    expected = model.summary(**errors, **({"X": X, "y": table.y} if errors else {}))
    line = f"fit t.csv --target y --drop years {flags} --out m.npz"
    [found] = result(f"{line} --no-state")["summary"]
    assert found["names"] == list(expected.names)
    assert_allclose(found["stderr"], expected.stderr, rtol=1e-6)
    assert_allclose(predictions(command("predict m.npz t.csv")), model.predict(X))
    assert "p-value" in command(line)


@pytest.mark.parametrize(
    ("flag", "weights"), [("--summary", "precision"), ("--weights counts", "counts")]
)
def test_what_the_weights_mean(flag, weights, result, table):
    model = fr.LinearRegression().fit(table[NUMBERS], table.y, table.years)
    [found] = result(f"fit t.csv --target y --drop shop,firm --weight years {flag}")["summary"]
    assert_allclose(found["stderr"], model.summary(weights=weights).stderr, rtol=1e-6)


def test_a_group_of_zero_counts_is_saved_with_the_others(command):
    rows = pd.DataFrame({"g": list("aaabb"), "x": [0, 1, 1, 0, 1], "y": [2, 3, 5, 0, 0]})
    rows.to_csv("t.csv", index=False)
    assert "constant" in command("fit t.csv --target y --by g --model poisson --out m.npz", exits=3)
    assert_allclose(read(command("predict m.npz t.csv")).iloc[:, 0], [2, 4, 4, 0, 0], rtol=1e-6)


@pytest.mark.parametrize("name", ["ridge", "poisson"])
def test_a_model_for_each_group(name, command, result, table):
    table.loc[::9, "a"] = None
    table.to_csv("t.csv", index=False), table[:20].to_csv("new.csv", index=False)
    line = f"fit t.csv --target y --features a,b --by shop --model {name} --missing impute"
    fitted, filled = result(f"{line} --out m.npz"), table.fillna({"a": table.a.mean()})
    assert fitted["outputs"] == ["007", "7", "=é"] and "\n007 " in command(line)
    expected = np.empty(300)
    for coef, (_, rows) in zip(fitted["coef"], filled.groupby("shop"), strict=True):
        alone = (fr.Ridge() if name == "ridge" else fr.PoissonRegressor(alpha=0)).fit(
            rows[NUMBERS], rows.y
        )
        assert_allclose(coef, alone.coef_, rtol=1e-6)
        expected[rows.index] = alone.predict(rows[NUMBERS])
    assert_allclose(predictions(command("predict m.npz new.csv")), expected[:20], rtol=1e-6)
    assert_allclose(result("score m.npz t.csv")["r2"], metrics.r2_score(table.y, expected))


def test_a_fit_that_stops_short_says_why(command, result, table):
    table.assign(sign=table.a > 0).to_csv("t.csv", index=False)
    line = "fit t.csv --target sign --features a,b --model logistic --C inf"
    assert "\nstatus    separated\n" in command(line, exits=3)
    assert json.loads(command(f"{line} --json", exits=3))["status"] == "separated"


@pytest.mark.parametrize("model", ["poisson", "poisson --by firm", "huber", "sgd-regressor"])
def test_a_fit_that_stops_short_is_saved_and_exits_with_3(model, command):
    command(
        f"fit t.csv --target y --features a,b --model {model} --max-iter 1 --out m.npz", exits=3
    )
    assert len(predictions(command("predict m.npz t.csv"))) == 300


@pytest.mark.parametrize(
    ("model", "penalty", "text"),
    [
        *((name, None, "none") for name in ("linear", "poisson", "gamma", "tweedie", "quantile")),
        ("poisson --by firm", None, "none"),
        ("logistic --C inf", None, "none"),
        ("poisson --alpha 2", {"alpha": 2, "l1_ratio": 0}, "L2, alpha 2"),
        ("quantile --alpha 0.1", {"alpha": 0.1, "l1_ratio": 1}, "L1, alpha 0.1"),
        ("huber", {"alpha": 1e-4, "l1_ratio": 0}, "L2, alpha 0.0001"),
        ("ridge --by firm", {"alpha": 1, "l1_ratio": 0}, "L2, alpha 1"),
        ("elastic-net", {"alpha": 1, "l1_ratio": 0.5}, "elastic net, l1_ratio 0.5, alpha 1"),
        ("sgd-regressor", {"alpha": 1e-4, "l1_ratio": 0}, "L2, alpha 0.0001"),
        ("logistic --penalty l1", {"C": 1, "l1_ratio": 1}, "L1, C 1"),
        ("logistic --cv 2 --C 3", {"C": 3, "l1_ratio": 0}, "L2, C 3 (chosen)"),
        ("lasso --cv 2 --alpha 9,0.01", {"alpha": 0.01, "l1_ratio": 1}, "L1, alpha 0.01 (chosen)"),
        ("ridge-cv --alpha 2 --by shop", [{"alpha": 2, "l1_ratio": 0}] * 3, "L2, alpha 2; L2,"),
    ],
)
def test_a_fit_states_its_penalty(model, penalty, text, command, result, table):
    table.assign(y=table.y > 1 if "logistic" in model else table.y + 1).to_csv("t.csv", index=False)
    line = f"fit t.csv --target y --features a,b --model {model}"
    assert f"\npenalty   {text}" in command(line)
    assert result(line)["penalty"] == penalty


def test_counts_are_fitted_without_a_penalty(result, table):
    fitted = result("fit t.csv --target y --features a,b --model poisson")
    means = np.exp(table[NUMBERS] @ fitted["coef"][0] + fitted["intercept"][0])
    assert_allclose(table[NUMBERS].T @ (table.y - means), 0, atol=0.05)


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("", "--categorical shop"),
        ("", "--drop shop"),
        ("--categorical auto", "--categorical shop"),
        ("--drop shop --model ridge --summary", "--model linear"),
        ("--drop shop --model ridge --summary", "--model logistic --C inf"),
        ("--drop shop --model poisson --alpha 1 --summary", "--alpha 0"),
        ("--drop shop --model logistic --summary", "--C inf"),
        ("--drop shop --model logistic --weight b", "--weight"),
        ("--drop shop --model lasso --cv 400", "--cv"),
        ("--drop shop --degree 9999", "--degree"),
    ],
)
def test_advice_names_flags_that_mend_the_mistake(flags, advice, command, table):
    table.assign(y=1 * (table.y > 1)).to_csv("t.csv", index=False)
    line = f"fit t.csv --target y {flags}"
    assert advice in command(line, fails=True)
    value = {"--weight": "years", "--cv": "2", "--degree": "2"}.get(advice, "")
    command(f"{line} {advice} {value}")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--categorical shop --degree 2", "categor"),
        ("--drop shop --offset years", "linear takes no offset. These do: "),
        ("--drop shop --model glm --exposure years", "--exposure needs a log link"),
        ("--drop shop --model poisson --exposure a", "in column 'a', data row 3 of"),
        ("--drop shop --model poisson --exposure years --offset a", "not both"),
        ("--drop shop --model huber --summary", "has no summary"),
        ("--drop shop --cov cluster", "--cluster"),
        ("--drop shop --model logistic --class-weight balanced --summary", "--cov HC1"),
        ("--drop shop --cov HC1 --cluster firm", "no effect"),
        ("--drop shop --by firm --summary", "cannot be combined"),
        ("--drop shop --model ridge --absorb firm", "takes no --absorb"),
    ],
)
def test_what_cannot_be_done_is_one_message(flags, message, command):
    assert message in command(f"fit t.csv --target y {flags}", fails=True)
