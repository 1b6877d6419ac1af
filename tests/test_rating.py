"""A model's table, the plot of its terms, and `fastreg show`."""

import json
import sqlite3

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from commands import command as command
from commands import read
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import stats

import fastreg as fr
from fastreg.estimators import exposures

FORMULA = "claims ~ bs(age, knots=[30, 50]) + shop*kind + kind:bonus + offset(log(years))"
PLAIN = ["age", "shop", "bonus", "claims"]


@pytest.fixture(scope="module")
def policies():
    rng, n = np.random.default_rng(0), 3000
    table = pd.DataFrame({"age": rng.integers(18, 81, n), "bonus": rng.normal(size=n)})
    table["shop"], table["kind"] = rng.choice(["=1+1", "a,b", "z"], n), rng.choice(["$u$", "v"], n)
    table["years"], table["w"] = rng.uniform(0.2, 2, n), rng.integers(3, size=n)
    margin = np.cos(table.age / 12) / 2 + 0.3 * (table.shop == "z")
    return table.assign(claims=rng.poisson(table.years * np.exp(margin)))


@pytest.fixture(scope="module")
def model(policies):
    return fr.PoissonRegressor(alpha=0, tol=1e-13, formula=FORMULA).fit(policies)


def assert_exposures(table, policies, exposure):
    """Each term's are sums over its levels, or over the ages that round to its points."""
    keys = policies.assign(age=(policies.age + 1) // 2 * 2)
    for term, rows in table.groupby("term"):
        by = [name for name in ("shop", "kind", "age") if name in term and term != "age"]
        sums = exposure.groupby([keys[name] for name in by]).sum() if by else exposure.sum()
        assert_allclose(rows.exposure, sums, rtol=1e-9)


def test_effects_and_intervals_equal_statsmodels_contrasts(model, policies):
    text, offset = FORMULA.partition(" + offset")[0], np.log(policies.years)
    peer = smf.glm(text, policies, family=sm.families.Poisson(), offset=offset).fit(tol=1e-12)
    table, X = model.table(level=0.9), pd.DataFrame(peer.model.exog)
    curve = table[table.x.notna()]
    assert_array_equal(curve.x, range(18, 81, 2))
    is_curve = np.char.startswith(peer.model.exog_names, "bs")
    contrasts = X.groupby(policies.age).first().loc[curve.x[1:]].to_numpy() * is_curve
    rows = [curve[1:], table[:1], table[(table.term == "shop:kind") & (table.level == "z:v")]]
    named = np.isin(peer.model.exog_names, ["Intercept", "shop[T.z]:kind[T.v]"])
    test = peer.t_test(np.r_[contrasts, np.eye(len(named))[named]])
    found, wanted = pd.concat(rows), np.c_[test.effect, test.conf_int(0.1)]
    assert_allclose(found[["effect", "low", "high"]], wanted, atol=1e-6)
    assert_allclose(found.filter(like="relativity"), np.exp(wanted), rtol=1e-6)
    assert_array_equal(table.query("level == '=1+1'")[["effect", "low", "high"]], [[0, 0, 0]])


def test_the_bands_of_smooths_are_those_of_a_mixed_model(policies):
    """A ridge's strength is a prior, so the posterior is that of least squares with more rows."""
    rows = policies.assign(y=np.sin(policies.bonus) + policies.age % 7 / 7 + policies.years)
    model = fr.LinearRegression(formula="y ~ w + re(age)").fit(rows)
    table, summary = model.table(), model.summary()
    X = np.c_[np.ones(len(rows)), rows.w, pd.get_dummies(rows.age)]
    prior = np.diag(np.arange(X.shape[1]) > 1) * model.smoothing_["re(age)"]
    stderr = summary.residual_stderr * np.linalg.inv(X.T @ X + prior).diagonal() ** 0.5
    critical = stats.t(summary.df_tests).isf(0.025)
    assert_allclose(table.high - table.effect, critical * stderr, rtol=1e-4)


def test_the_band_of_a_curve_is_that_of_its_predictions(policies):
    model = fr.PoissonRegressor(alpha=0, formula="claims ~ 0 + s(age, by=kind)").fit(policies)
    curves = model.table()[1:]
    new = pd.DataFrame({"age": curves.x, "kind": curves.level})
    assert_allclose(curves.relativity, model.predict(new))
    assert_allclose(curves.filter(like="relativity_"), model.predict_interval(new, kind="mean"))
    assert_exposures(curves, policies, pd.Series(1, policies.index))


def test_a_given_summary_sets_the_intervals(model, policies):
    summary = model.summary(0.8, cov="HC1", X=policies)
    slopes = model.table(summary=summary).query("term == 'kind:bonus'")
    assert_allclose(slopes[["low", "high"]], summary.interval[-2:])
    with pytest.raises(ValueError, match="other coefficients"):
        model.table(summary=fr.LinearRegression().fit(policies[["age"]], policies.w).summary())
    with pytest.raises(ValueError, match="level must"):
        model.table(level=95)
    with pytest.raises(ValueError, match="Pass X too"):
        model.table(exposure="years")


def test_the_exposures_are_kept_in_a_file(model, policies, tmp_path):
    assert_exposures(model.table(), policies, policies.years)
    fr.save(model, tmp_path / "whole.npz")
    assert_frame_equal(fr.load(tmp_path / "whole.npz").table(), model.table())
    fr.save(model, tmp_path / "bare.npz", state=False)
    bare = fr.load(tmp_path / "bare.npz")
    assert bare.table()[["low", "exposure"]].isna().all(axis=None)
    assert_exposures(bare.table(policies.drop(columns="claims")), policies, policies.years)


@pytest.mark.parametrize("kind", ["frame", "file", "dask"])
def test_weights_count_from_any_source(kind, policies, tmp_path, monkeypatch):
    monkeypatch.setattr("fastreg.data.source.BLOCK_SIZE", 2**14)
    policies.to_parquet(tmp_path / "t.parquet")
    rows = fr.read(tmp_path / "t.parquet") if kind == "file" else policies
    if kind == "dask":
        rows = pytest.importorskip("dask.dataframe").from_pandas(policies, 2)
    model = fr.PoissonRegressor(alpha=0, formula=FORMULA).fit(rows, sample_weight="w")
    assert_exposures(model.table(), policies, policies.years * policies.w)


def test_class_weights_are_no_exposure(policies):
    model = fr.LogisticRegression(formula="kind ~ shop + bs(age, df=4)", class_weight={"v": 9})
    table = model.fit(policies).table()
    assert_exposures(table, policies, pd.Series(1, policies.index))
    assert table.low.isna().all() and "relativity" not in table


@pytest.mark.parametrize("formula", [None, "claims ~ shop*kind + bonus"])
def test_moments_hold_the_exposures(formula, policies, monkeypatch):
    monkeypatch.delattr(exposures, "measured")
    rows = policies[[*PLAIN, "kind", "w"]]
    model, y = (
        fr.LinearRegression(formula=formula, categorical="auto"),
        None if formula else "claims",
    )
    assert_exposures(model.fit(rows[:2000], y, "w").table(), rows[:2000], rows.w[:2000])
    assert_exposures(model.partial_fit(rows[2000:], y, "w").table(), rows, rows.w)


def test_other_fits_take_no_pass_and_leave_the_exposures_to_x(policies, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(exposures, "measured")
        models = [
            fr.PoissonRegressor(categorical="auto").fit(policies[PLAIN], "claims"),
            fr.LinearRegression(formula="claims ~ bonus + kind | shop").fit(policies),
            fr.SGDRegressor(formula="claims ~ shop").partial_fit(policies),
            fr.Ridge(formula="claims ~ bs(age, df=4)").partial_fit(policies),
        ]
    for model in models:
        assert model.table().exposure.isna().all()
        assert_exposures(model.table(policies, "w"), policies, policies.w)
    absorbed = models[1].table().set_index("term")
    assert_array_equal(absorbed.effect["shop"], models[1].fixed_effects_["shop"].values)
    assert_allclose(absorbed.loc[["bonus"], ["low", "high"]], models[1].summary().interval[:1])


def test_a_level_without_rows_has_no_row_and_an_undetermined_one_no_bounds(policies):
    shops = pd.Categorical(policies.shop, ["z", "none", "a,b", "=1+1"])
    X = policies[["bonus"]].assign(shop=shops, twice=2 * policies.bonus)
    table = fr.LinearRegression().fit(X, policies.claims).table()
    assert table.level.tolist() == ["", "", "z", "a,b", "=1+1", ""]
    assert_array_equal(np.isinf(table.high), table.term.isin(["bonus", "twice"]))


def test_instruments_have_no_rows(policies):
    model = fr.LinearRegression(formula="claims ~ kind:age | bonus ~ shop:years").fit(policies)
    table = model.table()
    assert_allclose(table[["low", "high"]], model.summary().interval)
    assert_exposures(table.replace("kind:age", "kind"), policies, pd.Series(1, policies.index))


def test_several_outputs_follow_each_other(policies):
    X = policies[["age", "bonus"]].to_numpy()
    targets = fr.LinearRegression().fit(X, policies[["claims", "w"]])
    second = targets.table().query("output == 1")
    assert second.term.tolist() == ["intercept", "x0", "x1"]
    assert_allclose(second[["low", "high"]], targets.summary(target=1).interval)
    classes = fr.LogisticRegression().fit(X, policies.shop)
    assert_array_equal(classes.table().query("output == 'z'").effect[1:], classes.coef_[2])


def test_the_plot_draws_the_table(model):
    figure, table = fr.plot.terms(model, figure=Figure()), model.table()
    figure.draw_without_rendering()
    panels = {ax.get_title(): ax for ax in figure.axes}
    assert list(panels) == list(model.terms_)
    curve, ax = table[table.x.notna()], figure.axes[0]
    assert_allclose(np.interp(curve.x, *ax.lines[1].get_data()), curve.relativity, rtol=1e-3)
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(band.max(), curve.relativity_high.max(), rtol=1e-2)
    heights = np.array([bar.get_height() for bar in ax.patches])
    assert_allclose(heights / heights.sum(), curve.exposure / curve.exposure.sum())
    shops, (bars, dots) = table.query("term == 'shop'"), panels["shop"].collections
    assert_allclose(dots.get_offsets()[:, 1], shops.relativity)
    assert_allclose(np.array(bars.get_segments())[:, :, 1], shops.filter(like="relativity_"))
    with pytest.raises(ValueError, match="No term is named 'age'"):
        fr.plot.terms(model, names=["age"])


def test_the_plot_takes_many_levels_and_curves_by_level(policies):
    text = "claims ~ C(age) + bs(bonus, df=4):kind + bs(years, df=3):C(age) + w + years"
    figure = fr.plot.terms(fr.Ridge(formula=text).fit(policies), figure=Figure())
    figure.draw_without_rendering()
    levels, two, many, slopes = figure.axes
    assert (np.diff(levels.collections[1].get_offsets()[:, 1]) >= 0).all()
    assert [text.get_text() for text in two.get_legend().texts] == [r"\$u\$", "v"]
    assert len(many.lines) == 63 + 1
    assert [text.get_text() for text in slopes.get_xticklabels()] == ["w", "years"]


def test_show_prints_the_table_in_three_forms(model, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fr.save(model, "m.npz")
    table, lines = model.table(), command("show m.npz").splitlines()
    assert " ".join(lines[0].split()) == "term level x effect relativity low high exposure"
    assert len(lines) == len(table) + 1 and f"{table.relativity[0]:.6g}" in lines[1]
    in_json = pd.DataFrame(json.loads(command("show m.npz --json"))["table"])
    assert_frame_equal(in_json, table, check_dtype=False)
    in_csv = read(command("show m.npz --csv")).fillna({"level": ""})
    texts = table.level.str.replace("=1+1", "'=1+1")  # or a spreadsheet would compute it
    assert_frame_equal(in_csv, table.assign(level=texts), check_dtype=False)


def test_show_reads_exposures_and_writes_sql(policies, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    policies.to_csv("t.csv", index=False)
    fit = "fit t.csv --features shop,bonus --categorical shop --out m.npz"
    command(f"{fit} --target claims --model poisson --exposure years")
    assert_exposures(read(command("show m.npz t.csv --csv")), policies, policies.years)
    assert command("show m.npz --sql") == fr.to_sql(fr.load("m.npz"), exposure="years") + "\n"
    assert "years" not in command("show m.npz --sql --exposure 1")
    command(f"{fit} --target w --model ridge-classifier")
    policies.to_sql("t", database := sqlite3.connect(":memory:"))
    found = pd.read_sql(f"SELECT {command('show m.npz --sql')} AS prediction FROM t", database)
    database.close()
    assert_frame_equal(found, read(command("predict m.npz t.csv")))
    command(f"{fit} --target w --model logistic")
    expected = fr.to_sql(fr.load("m.npz"), proba=True, output=2)
    assert command("show m.npz --sql --proba --output 2") == expected + "\n"
    assert "--output" in command("show m.npz --sql --proba", fails=True)
    assert "--sql" in command("show m.npz --proba", fails=True)
    command("fit t.csv --target claims --features age --degree 2 --out m.npz")
    assert "Pipeline" in command("show m.npz", fails=True)
