"""Two-stage least squares, against its textbook formulas on dummies, and Card's figures."""

import json
import pickle
import tracemalloc
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg.cli import main

PLAIN = "y ~ x + region | a + b ~ z1 + z2 + quarter"
ABSORBED = "y ~ x + region | firm + year | a + b ~ z1 + z2 + quarter"
CARD = "lwage ~ exper + expersq + black + smsa + south | educ ~ nearc4"


def draw(rng, n=500, n_firms=25):
    table = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x", "z1", "z2"])
    table["region"], table["quarter"] = rng.choice([*"enw"], n), rng.choice([*"pqr"], n)
    table["firm"], table["year"], table["town"] = rng.integers([n_firms, 8, 30], size=(n, 3)).T
    shock, effect = rng.normal(size=n) * (1 + table.z1.abs()), rng.normal(size=n_firms)[table.firm]
    table["a"] = table.z1 + 0.5 * table.x + shock / 2 + effect + rng.normal(size=n)
    table["b"] = table.z2 + (table.quarter == "q") - shock / 2 + rng.normal(size=n)
    return table.assign(y=1 + table.x + table.a - 2 * table.b + effect + shock)


def fit(formula, table, **options):
    return fr.LinearRegression(formula=formula).fit(table, **options)


def dummies(table, names):
    return pd.get_dummies(table[names].astype(str), drop_first=True).astype(float)


def by_statsmodels(table, absorbed, weight, **errors):
    """The second stage and the first ones. The second's y gives the structural residuals."""
    fixed = table[["x"]].join(dummies(table, ["region", *absorbed])).assign(intercept=1.0)
    given = fixed.join([table[["z1", "z2"]], dummies(table, ["quarter"])])
    first = {name: sm.WLS(table[name], given, weight).fit(**errors) for name in "ab"}
    fitted = fixed.assign(**{name: own.fittedvalues for name, own in first.items()})
    coef = sm.WLS(table.y, fitted, weight).fit().params
    y = table.y - sum(coef[name] * own.resid for name, own in first.items())
    return sm.WLS(y, fitted, weight).fit(**errors), first


def spelled(summary):
    return [name.replace("[", "_").rstrip("]") for name in summary.names]


def errors_of(kind, table):
    """The arguments of `summary`, and those of statsmodels."""
    if kind.startswith("HC") or kind == "classical":
        return {"cov": kind}, {"cov_type": kind.replace("classical", "nonrobust")}
    if kind == "HAC":
        options = {"maxlags": 3, "use_correction": True}
        return {"cov": "HAC", "lags": 3}, {"cov_type": "HAC", "cov_kwds": options}
    names = {"one": "town", "two": ["town", "batch"]}[kind]
    groups = {"groups": table[names].to_numpy()}
    return {"cov": "cluster", "cluster": names}, {"cov_type": "cluster", "cov_kwds": groups}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("formula", "kind"),
    [
        *((PLAIN, kind) for kind in ("classical", "HC1", "HC3", "one", "two", "HAC")),
        *((ABSORBED, kind) for kind in ("classical", "HC1", "one", "HAC")),
    ],
)
def test_both_stages_equal_the_textbook(rng, small_blocks, formula, kind, weighted):
    table = draw(rng).assign(w=rng.lognormal(size=500) ** weighted, batch=np.arange(500) % 40)
    ours, theirs = errors_of(kind, table)
    model = fit(formula, table, sample_weight="w" if weighted else None)
    found = model.summary(**ours, X=None if kind == "classical" else table)
    absorbed = ["firm", "year"] * (formula == ABSORBED)
    second, first = by_statsmodels(table, absorbed, table.w, **theirs)
    assert [*found.first_stage] == ["a", "b"] and found.log_likelihood is None
    for own, want in zip(
        [found, *found.first_stage.values()], [second, *first.values()], strict=True
    ):
        names = spelled(own)
        assert_allclose(own.coef, want.params[names], 1e-8)
        assert_allclose(own.covariance, want.cov_params().loc[names, names], 1e-7, 1e-12)
        assert own.df_residual == want.df_resid
    for own, want in zip(found.first_stage.values(), first.values(), strict=True):
        test = want.f_test("z1, z2, quarter_q, quarter_r")
        assert_allclose([own.f_statistic, own.df_model], [test.fvalue, 4], 1e-7)
        assert_allclose(own.r_squared, want.rsquared)
    assert_allclose(table.y - model.predict(table), second.resid, atol=1e-8)
    assert_allclose(found.r_squared, model.score(table))


def test_cards_figures(reference_data):
    table = pd.read_csv(reference_data / "card.csv")
    model = fit(CARD, table)
    classical, robust = model.summary(), model.summary(cov="HC1", X=table)
    found = [model.coef_[-1], classical.stderr[-1], robust.stderr[-1]]
    assert_allclose(found, [0.132289, 0.049233, 0.048578], atol=5e-7)
    tests = [own.first_stage["educ"].f_statistic for own in (classical, robust)]
    assert_allclose(tests, [16.718, 17.513], atol=5e-4)
    assert "instruments of educ: F(1, 3003) 17.513" in repr(robust)
    assert "17.513" in repr(fr.compare([classical, robust]))


def test_the_tutorial_shows_what_it_prints(reference_data, monkeypatch, capsys):
    page = (Path(__file__).parents[1] / "docs/card.md").read_text("utf-8")
    code, shown = (page.split(f"```{kind}\n")[1].split("```")[0] for kind in ("python", "text"))
    monkeypatch.chdir(reference_data)
    exec(code, {})
    assert " ".join(shown.split()) in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("errors", "stderr", "f"),
    [
        ({}, 0.0459296129235, 6.10682303914),
        ({"cov": "HC1"}, 0.0493695826498, 5.01530137589),
        ({"cov": "cluster", "cluster": "cell"}, 0.0566312891019, 7.91078629126),
        ({"cov": "cluster", "cluster": "age"}, 0.0457675440074, 8.93432076243),
    ],
)
def test_weights_and_effects_as_in_pyfixest(reference_data, errors, stderr, f):
    """The figures are those of `feols` in pyfixest 0.60."""
    table = pd.read_csv(reference_data / "card.csv").eval("cell = 4 * age + 2 * south + smsa")
    table["w"], formula = (
        1 + table.age % 3,
        "lwage ~ black | age + south^smsa | educ ~ nearc4 + nearc2",
    )
    found = fit(formula, table, sample_weight="w").summary(**errors, X=table if errors else None)
    figures = found.coef[-1], found.stderr[-1], found.first_stage["educ"].f_statistic
    assert_allclose(figures, [0.0964811872057, stderr, f], 1e-9)


def test_an_instrument_may_be_a_sum_of_endogenous_columns(reference_data):
    table = pd.read_csv(reference_data / "card.csv").eval("age = educ + exper + 6")
    model = fit("lwage ~ black | educ + exper + expersq ~ nearc4 + age + I(age**2)", table)
    X = sm.add_constant(table[["black", "educ", "exper", "expersq"]]).to_numpy()
    Z = np.column_stack([X[:, :2], table.nearc4, table.age, table.age**2])
    moves, found = np.linalg.solve(Z.T @ X, Z.T), model.summary(cov="HC0", X=table)
    residual = table.lwage.to_numpy() - X @ (coef := moves @ table.lwage)
    assert_allclose([found.coef, found.stderr], [coef, np.sqrt(moves**2 @ residual**2)], 1e-7)


def test_intervals_cover(rng):
    n, covered = 400, []
    for _ in range(200):
        firm, (z, shock, noise) = np.arange(n) % 50, rng.normal(size=(3, n))
        z, shock = (
            own + rng.normal(size=25)[firm // 2] * np.sin(np.arange(n)) for own in (z, shock)
        )
        a = z + shock + noise
        table = pd.DataFrame({"y": a + shock, "a": a, "z": z, "firm": firm, "town": firm // 2})
        found = fit("y ~ 1 | firm | a ~ z", table).summary(cov="cluster", cluster="town", X=table)
        covered.append(found.interval[0, 0] < 1 < found.interval[0, 1])
    assert 0.9 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize("formula", [PLAIN, ABSORBED])
def test_every_kind_of_table_gives_one_summary(rng, tmp_path, formula):
    table, errors = draw(rng), {"cov": "cluster", "cluster": "firm"}
    want = fit(formula, table).summary(**errors, X=table)
    table.to_csv(path := tmp_path / "table.csv", index=False)
    for rows in fr.read(path), dd.from_pandas(table, 3):
        found = fit(formula, rows).summary(**errors, X=rows)
        assert_allclose([found.coef, found.stderr], [want.coef, want.stderr], 1e-9)
        assert_allclose(found.first_stage["b"].f_statistic, want.first_stage["b"].f_statistic)


@pytest.mark.parametrize("formula", [PLAIN, ABSORBED])
def test_the_command(rng, tmp_path, monkeypatch, capsys, formula):
    monkeypatch.chdir(tmp_path)
    (table := draw(rng)).to_csv("old.csv", index=False)
    table[["x", "region", "a", "b", "firm", "year"]].to_csv("new.csv", index=False)
    want = (model := fit(formula, table)).summary(cov="cluster", cluster="town", X=table)
    flags = "--cluster", "town", "--json", "--out", "model.npz"
    assert main(["fit", "old.csv", "--formula", formula, *flags]) == 0
    (found,) = json.loads(capsys.readouterr().out)["summary"]
    assert_allclose(found["stderr"], want.stderr)
    assert_allclose(found["first_stage"]["a"]["f_statistic"], want.first_stage["a"].f_statistic)
    assert main(["predict", "model.npz", "new.csv", "--out", "out.csv"]) == 0
    assert_allclose(pd.read_csv("out.csv").iloc[:, -1], model.predict(table))


def test_an_array_has_numbered_columns(rng):
    table = draw(rng)[["x", "a", "z1", "y"]]
    found = fit("x0 | x1 ~ x2", table.to_numpy()[:, :3], y=table.y.to_numpy())
    assert_allclose(found.coef_, fit("y ~ x | a ~ z1", table).coef_)


@pytest.mark.parametrize("formula", ["y ~ x | a ~ z1", "y ~ x | firm | a ~ z1"])
def test_memory_does_not_grow_with_the_rows(rng, formula):
    table, peaks = draw(rng, 100_000)[["y", "x", "a", "z1", "firm"]], []
    fit(formula, rows := fr.chunks(lambda: [table])).summary(cov="HC1", X=rows)  # compiles
    for n_chunks in 8, 20:
        rows = fr.chunks(lambda n=n_chunks: [table] * n)
        tracemalloc.start()
        model = fr.LinearRegression(formula=formula, n_jobs=1).fit(rows)
        assert model.summary(cov="HC1", X=rows).n_observations == n_chunks * len(table)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize("formula", [PLAIN, ABSORBED])
def test_a_stored_model_predicts_without_instruments(rng, tmp_path, formula):
    table = draw(rng)
    table.loc[:9, ["x", "z1"]] = np.nan
    model = fr.LinearRegression(formula=formula, missing="impute").fit(table)
    filled = table.fillna(table[["x", "z1"]].mean())
    new, want = table.drop(columns=["y", "z1", "z2", "quarter"]), fit(formula, filled)
    fr.save(model, tmp_path / "bare.npz", state=False)
    assert_allclose(fr.load(tmp_path / "bare.npz").predict(new), want.predict(filled))
    fr.save(model, tmp_path / "model.npz")
    for again in fr.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(again.predict(new), model.predict(new))
        assert repr(again.summary(cov="HC1", X=table)) == repr(want.summary(cov="HC1", X=filled))
    assert [*model.terms_] == ["x", "region", "a", "b"] and "z1" not in model.feature_names_in_


def test_singletons_and_counts(rng):
    table = draw(rng, 300, 120).assign(w=rng.integers(3, size=300))
    found = fit(ABSORBED, table, sample_weight="w").summary(weights="counts")
    rows = table.loc[table.index.repeat(table.w)]
    want = fit(ABSORBED, rows[rows.groupby("firm").y.transform("size") > 1]).summary()
    assert "singletons" in repr(found) and "singletons" not in repr(want)
    for ours, theirs in (found, want), (found.first_stage["a"], want.first_stage["a"]):
        for name in "stderr", "r_squared", "within_r_squared", "f_statistic", "n_observations":
            assert_allclose(getattr(ours, name), getattr(theirs, name), err_msg=name)


@pytest.mark.parametrize("effects", ["", "| firm"])
def test_timestamps_and_spare_instruments_change_nothing(rng, effects):
    table = (draw(rng)[["y", "x", "a", "z1", "firm"]] * 1024).round()
    want = fit(f"y ~ x {effects} | a ~ z1", table).summary(cov="HC1", X=table)
    table[["x", "a", "z1"]] += 1.7e12
    table["spare"] = table.z1 + (table.firm**2 if effects else table.x)
    found = fit(f"y ~ x {effects} | a ~ z1 + spare", table).summary(cov="HC1", X=table)
    assert_allclose([found.coef[-2:], found.stderr[-2:]], [want.coef[-2:], want.stderr[-2:]], 1e-9)
    assert_allclose(found.first_stage["a"].f_statistic, want.first_stage["a"].f_statistic, 1e-9)


def test_no_intercept_and_an_endogenous_category(rng):
    table = draw(rng).assign(zone=lambda own: own.quarter.where(own.z1 < 1, "p"))
    model = fit("y ~ 0 | a ~ z1", table)
    assert_allclose(
        [*model.coef_, model.intercept_], [table.z1 @ table.y / (table.z1 @ table.a), 0]
    )
    found = fit("y ~ 1 | zone ~ quarter", table).summary()
    X, Z = (sm.add_constant(dummies(table, [name])) for name in ("zone", "quarter"))
    assert_allclose(found.coef, np.linalg.solve(Z.T @ X, Z.T @ table.y))
    assert [*found.first_stage] == ["zone[q]", "zone[r]"]


@pytest.mark.parametrize("terms", ["region*quarter", "bs(x, df=4) + region:x"])
def test_products_and_curves_beside_effects(rng, terms):
    table = draw(rng)
    found = fit(f"y ~ {terms} | firm | a ~ z1:region", table).summary(cov="HC1", X=table)
    want = fit(f"y ~ {terms} + C(firm) | a ~ z1:region", table).summary(cov="HC1", X=table)
    shared = np.isin(want.names, found.names)
    assert_allclose([found.coef, found.stderr], [want.coef[shared], want.stderr[shared]], 1e-7)
    assert_allclose(found.first_stage["a"].f_statistic, want.first_stage["a"].f_statistic)


def test_the_table_has_exposures_and_no_instruments(rng):
    table = draw(rng)
    model = fit(PLAIN, table)
    shown = model.table()
    assert [*dict.fromkeys(shown.term)] == ["intercept", "x", "region", "a", "b"]
    assert [*shown.exposure[shown.term == "region"]] == [*table.groupby("region").size()]
    assert_allclose(
        model.predict(table.iloc[0][[*"xab", "region"]].to_dict()), model.predict(table)[0]
    )


def test_an_interval_for_a_prediction(rng):
    table = draw(rng)
    model = fit("y ~ x | a ~ z1 + z2", table)
    summary, row = model.summary(cov="HC1", X=table), np.array([1, 2.0, -1.0])
    low, high = model.predict_interval(pd.DataFrame({"x": [2], "a": [-1]}), cov="HC1", X=table)[0]
    assert_allclose((low, high), summary.wald("intercept + 2*x - a = 0").interval)
    assert_allclose((low + high) / 2, row @ summary.coef)


@pytest.mark.parametrize(
    ("formula", "counts"),
    [
        ("y ~ x | a + b ~ z1", "1 for 2 endogenous columns"),
        ("y ~ x | a + b ~ z1 + I(z1 + x)", "1 for 2"),
        ("y ~ 1 | region ~ z1", "1 for 2"),
        ("y ~ x | firm | a ~ I(firm**2)", "0 for 1 endogenous column"),
        ("y ~ x | a ~ idle", "0 for 1"),
    ],
)
def test_too_few_instruments_are_counted(rng, formula, counts):
    table = draw(rng)
    table["idle"] = sm.OLS(table.z1, sm.add_constant(table[["x", "a"]])).fit().resid
    with pytest.raises(ValueError, match=f"Too few instruments: {counts}"):
        fit(formula, table)


def test_what_two_stages_cannot_do_is_refused(rng):
    table, model = draw(rng), fr.LinearRegression(formula=PLAIN)
    for attempt, message in [
        (lambda: model.partial_fit(table), "partial_fit"),
        (lambda: fr.ByGroup(model).fit(table, groups="year"), "fits by group"),
        (lambda: fr.rolling(model, table), "rolling fits"),
        (lambda: fr.Ridge(formula=PLAIN).fit(table), "takes no instruments"),
        (lambda: fr.LinearRegression(formula=PLAIN, positive=True).fit(table), "`positive=True`"),
        (lambda: fit("y + b ~ x | a ~ z1", table), "one y, not 2"),
        (lambda: model.fit(table).summary(cov="HC1", X=table.assign(z1=table.x)), "not the rows"),
        (lambda: model.partial_fit(table), "partial_fit"),
    ]:
        with pytest.raises(ValueError, match=message):
            attempt()
