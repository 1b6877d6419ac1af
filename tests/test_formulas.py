"""Formulas against statsmodels and against matrices that NumPy builds."""

import json
import pickle
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from commands import command as command
from commands import read
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier

import fastreg as fr
from fastreg.catalogue import ESTIMATORS


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 600
    frame = pd.DataFrame(
        {
            "x": rng.uniform(1, 5, n),
            "z": rng.normal(size=n),
            "g": rng.choice(["north", "south", "west"], n, p=[0.2, 0.5, 0.3]),
            "h": rng.choice(["f", "m"], n),
            "k": rng.integers(8, 12, n),
            "w": rng.uniform(0.5, 2, n),
        }
    )
    margin = np.log(frame.x) + (frame.g == "south") * frame.z / 2 + (frame.h == "m") / 3
    return frame.assign(y=np.exp(margin + rng.normal(size=n) / 4), n=rng.poisson(np.exp(margin)))


def ols(formula, rows, **options):
    return fr.LinearRegression(formula=formula, **options).fit(rows)


FORMULAS = [
    "y ~ x + z",
    "log(y) ~ log(x) + I(z**2) + sqrt(x):z",
    "y ~ g*h*C(k)",
    "y ~ g:h",
    "y ~ g/h + x",
    "y ~ 0 + g + h",
    "y ~ g:z - 1",
    "y ~ x:z + x:g",
    "y ~ (x + z + g + h)**2",
    "y ~ g*h*z",
    "y ~ bs(x, df=6) + g",
    "y ~ bs(x, df=4)*g",
    "y ~ g + bs(x, knots=[2, 3], degree=2):z",
    "y ~ I(x > 3) + I(g == 'west'):z + I(k % 3)",
    "y ~ 1",
]


def by_statsmodels(formula):
    return (
        formula.replace("log(", "np.log(")
        .replace("sqrt(", "np.sqrt(")
        .replace("I(g == 'west')", "I(1.0 * (g == 'west'))")
    )


@pytest.mark.parametrize("formula", FORMULAS)
def test_least_squares_gives_statsmodels_fit(table, formula):
    model, peer = ols(formula, table), smf.ols(by_statsmodels(formula), table).fit()
    assert_allclose(model.predict(table.drop(columns="y")), peer.fittedvalues, atol=1e-9)
    summary = model.summary()
    assert len(summary.coef) == peer.model.rank
    assert np.isfinite(summary.stderr).all()
    assert len(model.coef_names_) == len(model.coef_) == [*model.terms_.values()][-1].stop
    assert_allclose(model.score(table), 1 - peer.ssr / peer.centered_tss, atol=1e-9)


def test_names_coefficients_and_errors_are_those_of_treatment_coding(table):
    ours, peer = ols("y ~ g*h + g*z", table).summary(), smf.ols("y ~ g*h + g*z", table).fit()
    order = [name.replace("[", "[T.") for name in ours.names[1:]]
    assert_allclose(ours.coef[1:], peer.params[order], rtol=1e-9)
    assert_allclose(ours.stderr[1:], peer.bse[order], rtol=1e-9)


@pytest.mark.parametrize("cluster", ["g", "k"])
def test_a_cluster_may_be_a_column_of_the_formula(table, cluster):
    formula, groups = "y ~ x + g*z + k", {"groups": pd.factorize(table[cluster])[0]}
    ours = ols(formula, table).summary(cov="cluster", cluster=cluster, X=table)
    peer = smf.ols(formula, table).fit(cov_type="cluster", cov_kwds=groups)
    assert_allclose(ours.stderr[1], peer.bse["x"])


def test_a_glm_with_an_offset_and_weights(table):
    formula = "n ~ g*h + bs(x, df=5) + g:z"
    model = fr.PoissonRegressor(alpha=0, formula=f"{formula} + offset(log(w))", tol=1e-12)
    model.fit(table, sample_weight="x")
    peer = smf.glm(
        formula, table, family=sm.families.Poisson(), exposure=table.w, var_weights=table.x
    ).fit()
    assert_allclose(model.predict(table), peer.fittedvalues, rtol=1e-6)
    rates = model.predict(table.drop(columns="w"), exposure=1)
    assert_allclose(rates * table.w, peer.fittedvalues, rtol=1e-6)
    assert model.feature_names_in_.tolist() == ["g", "h", "x", "z"]


def test_reference_data(reference_data):
    wages = pd.read_csv(path := reference_data / "cps1988.csv")
    formula = "log(wage) ~ bs(experience, df=6) + education*ethnicity + region*smsa + parttime"
    peer = smf.ols(by_statsmodels(formula), wages).fit()
    assert_allclose(ols(formula, fr.read(path)).predict(wages), peer.fittedvalues, atol=1e-9)
    claims, formula = (
        pd.read_csv(reference_data / "insurance.csv"),
        "Claims ~ C(District) + Group + Age",
    )
    model = fr.PoissonRegressor(alpha=0, formula=f"{formula} + offset(log(Holders))").fit(claims)
    peer = smf.glm(formula, claims, family=sm.families.Poisson(), exposure=claims.Holders).fit()
    assert_allclose(model.predict(claims), peer.fittedvalues, rtol=1e-5)


def test_no_power_of_filip_is_taken_for_aliased(reference_data):
    lines = (reference_data / "nist" / "Filip.dat").read_text().splitlines()
    rows = pd.DataFrame(np.loadtxt(lines[60:]), columns=["y", "x"])
    certified = [float(line.split()[1]) for line in lines[31:41]]
    assert_allclose(ols("y ~ poly(x, 10)", rows).coef_, certified, rtol=1e-6)


def test_a_term_takes_a_penalty_factor_by_name(table):
    free = {"poly(x, 2)": 0, "g:z": 0}
    model = fr.Lasso(1e3, formula="y ~ poly(x, 2) + h + g:z", penalty_factor=free).fit(table)
    assert_allclose(model.predict(table), ols("y ~ poly(x, 2) + g:z", table).predict(table), 1e-5)


def test_powers_cuts_and_bases(table):
    model = ols("y ~ poly(x, 3) + cut(z, [-1, 0.5]) + C(g, base='west') + C(k, base=10)", table)
    columns = [table.x**d for d in (1, 2, 3)] + [table.z.between(-1, 0.5, "right"), table.z > 0.5]
    columns += [table.g == "north", table.g == "south", *(table.k == k for k in (8, 9, 11))]
    expected = np.linalg.lstsq(np.column_stack([*columns, np.ones(600)]), table.y, rcond=None)[0]
    assert_allclose(model.coef_[model.coef_ != 0], expected[:-1], rtol=1e-8)
    assert model.terms_["poly(x, 3)"] == slice(0, 3)
    assert model.coef_names_[4] == "cut(z, [-1, 0.5])[(-1, 0.5]]"
    for estimator in fr.LinearRegression(), fr.GammaRegressor(alpha=0):
        estimator.set_params(formula="y ~ C(g, base='largest')")
        assert (estimator.fit(table).coef_ == 0).tolist() == [False, True, False]
        weight = 1 + 9 * (table.g == "west")
        assert (estimator.fit(table, sample_weight=weight).coef_ == 0).tolist() == [0, 0, 1]


def test_a_caret_is_a_power_as_in_r(table):
    assert_allclose(
        ols("y ~ I(-(x + z)^2 + 1)", table).predict(table),
        smf.ols("y ~ I((x + z)**2)", table).fit().fittedvalues,
    )


@pytest.mark.parametrize("estimator", [fr.LinearRegression(), fr.GammaRegressor(alpha=0)], ids=str)
def test_a_column_that_earlier_ones_explain_is_held_and_listed(table, estimator):
    rows = table.assign(twice=2 * table.x - table.z, one=1.0, side=table.g == "west")
    model = clone(estimator).set_params(formula="y ~ x + z + twice + one + g + side").fit(rows)
    plain = clone(estimator).set_params(formula="y ~ x + z + g").fit(rows)
    assert model.aliased_ == ["twice", "one", "side"]
    assert_allclose(model.summary().stderr, plain.summary().stderr, rtol=1e-5)
    assert_allclose(model.predict(rows), plain.predict(rows), rtol=1e-6)
    assert "earlier columns, held at 0: twice, one, side" in str(model.summary())


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_a_cell_without_rows_is_unknown(table):
    rows = table[(table.g != "west") | (table.h != "m")]
    for formula in "y ~ g*h", "y ~ g:h:z":
        model = ols(formula, rows)
        assert_allclose(model.predict(rows), smf.ols(formula, rows).fit().fittedvalues, atol=1e-9)
        with pytest.raises(ValueError, match=r"needs g\[west\]:h\[m\]"):
            model.predict(table)
        with pytest.raises(ValueError, match="unknown level 'east' at row 0"):
            model.predict(rows.assign(g="east"))
    model.set_params(handle_unknown="ignore")
    assert_allclose(model.predict(rows.assign(g="east")), model.intercept_)


WIDE = "log(y) ~ g*h + bs(x, df=5) + C(k):z + cut(w, [1]) + I(h == 'f'):x"


def holders(table, folder):
    table.to_csv(folder / "t.csv", index=False)
    table.to_parquet(folder / "t.parquet", row_group_size=100)
    yield from (pl.from_pandas(table), pl.from_pandas(table).lazy(), pa.table(table))
    yield from (fr.read(folder / "t.csv"), fr.read(folder / "t.parquet"))
    yield fr.chunks(lambda: (table[i : i + 70] for i in range(0, len(table), 70)))
    yield dd.from_pandas(table, npartitions=3)


@pytest.mark.parametrize("missing", [None, "drop", "impute"])
def test_every_holder_gives_one_model(table, tmp_path, missing):
    if missing:
        table = table.mask(np.random.default_rng(1).random(table.shape) < 0.02)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Skipped")
        expected = ols(WIDE, table, missing=missing)
        predictions = expected.predict(table)
        for rows in holders(table, tmp_path):
            model = ols(WIDE, rows, missing=missing)
            assert_allclose(model.coef_, expected.coef_, atol=1e-8, err_msg=str(type(rows)))
            assert_allclose(np.asarray(model.predict(rows)), predictions, atol=1e-8)
    if missing == "drop":
        complete = table.drop(columns="n").dropna()
        assert_allclose(ols(WIDE, complete).coef_, expected.coef_, atol=1e-9)


def test_a_blank_takes_the_mean_of_its_term(table):
    rows = table.assign(x=table.x.where(table.index % 7 > 0))
    logs = np.log(rows.x)
    filled = rows.assign(logs=logs.fillna(logs.mean()), x=rows.x.fillna(rows.x.mean()))
    model = ols("y ~ log(x) + g:x", rows, missing="impute")
    assert_allclose(model.predict(rows), smf.ols("y ~ logs + g:x", filled).fit().fittedvalues)


def test_knots_do_not_depend_on_order_or_chunks(table, monkeypatch):
    monkeypatch.setattr("fastreg.data.histogram._MOST_BINS", 128)

    def breaks(rows, size):
        stream = fr.chunks(lambda: (rows[i : i + size] for i in range(0, len(rows), size)))
        monkeypatch.setattr(type(stream), "block_rows", size)
        return ols("y ~ bs(z, df=7)", stream)._fitted_.inputs.coding.products[0].spline.breaks

    assert (breaks(table, 600) == breaks(table.sort_values("z"), 37)).all()
    assert_allclose(breaks(table, 50), np.quantile(table.z, np.linspace(0, 1, 6)), atol=0.13)


@pytest.mark.parametrize("first", ["fit", "partial_fit"])
@pytest.mark.parametrize("estimator", [fr.LinearRegression(), fr.Ridge()], ids=str)
def test_partial_fit_learns_new_levels_and_keeps_its_knots(table, estimator, first):
    formula = "log(y) ~ g*h + g:z + bs(x, knots=[3], bounds=[1, 5]) + I(g == 'north'):x"
    model, rows = clone(estimator).set_params(formula=formula), table.sort_values("g")[::-1]
    getattr(model, first)(rows[:300])
    for chunk in rows[300:310], rows[310:]:
        assert len(model.partial_fit(chunk).coef_) == len(model.coef_names_)
    assert_allclose(model.coef_, clone(model).fit(table).coef_, atol=1e-8)
    with pytest.raises(ValueError, match="The formula is 'y ~ x'"):
        model.set_params(formula="y ~ x").partial_fit(table)


@pytest.mark.parametrize("name", [n for n in ESTIMATORS if hasattr(getattr(fr, n), "formula")])
def test_every_estimator_fits_the_matrix_that_the_formula_stands_for(table, name):
    estimator, y = getattr(fr, name)(), table.y
    known = estimator.get_params()
    quick = {"random_state": 0, "alpha": 0.01, "cv": 2, "tol": 1e-10}
    if "eta0" in known:
        quick |= {"tol": None, "max_iter": 5}
    if name.endswith("CV"):
        quick |= {"alphas": [0.01], "Cs": [1.0]}
    estimator.set_params(**{key: value for key, value in quick.items() if key in known})
    if is_classifier(estimator):
        y = y > y.median()
    elif name.startswith("GroupLasso"):  # a matrix has no terms
        estimator.set_params(groups=2)
    elif name.startswith("MultiTask"):
        y = table[["y", "n"]]
    dummies = pd.get_dummies(table.g).to_numpy(float)
    X = np.column_stack([np.log(table.x), dummies, dummies * table[["z"]].to_numpy()])
    model = clone(estimator).set_params(formula="0 + log(x) + g + g:z").fit(table, y)
    plain = estimator.set_params(fit_intercept=False).fit(X, y)
    assert not np.any(model.intercept_)
    assert_allclose(model.coef_, plain.coef_, atol=0.3 if "eta0" in known else 1e-4)


def test_absorbed_factors_and_pairs(table):
    expected = smf.ols("y ~ x + h:z + g:C(k) + h", table).fit().fittedvalues
    model = ols("y ~ x + h:z | g^k + h", table)
    assert_allclose(model.predict(table), expected, atol=1e-6)
    assert [*model.terms_] == ["x", "h:z"]
    assert model.fixed_effects_["g^k"].levels[0] == "north^10"
    assert_allclose(ols("y ~ x + h:z", table, absorb=["g^k", "h"]).coef_, model.coef_)
    bare = fr.LinearRegression(absorb="g^k").fit(table[["x", "g", "k", "y"]], "y")
    assert_allclose(bare.coef_, smf.ols("y ~ x + g:C(k)", table).fit().params["x"])


@pytest.mark.parametrize("formula", ["log(y) ~ 0 + log(x) + h", "y ~ h*z"])
def test_by_group(table, formula):
    model = fr.ByGroup(fr.LinearRegression(formula=formula)).fit(table, groups="g")
    for _, rows in table.groupby("g"):
        assert_allclose(model.predict(rows), ols(formula, rows).predict(rows), atol=1e-9)


def test_cross_validation_with_groups_by_name(table):
    from sklearn.model_selection import GroupKFold

    search = fr.RidgeCV([0.1, 10, 1e4], cv=GroupKFold(2))
    model = clone(search).set_params(formula="y ~ log(x) + z + k").fit(table, groups="k")
    X = np.column_stack([np.log(table.x), table.z, table.k])
    assert_allclose(model.best_score_, search.fit(X, table.y, groups=table.k).best_score_)


def test_a_saved_model_predicts_and_goes_on(table, tmp_path):
    model = ols(WIDE, table[:400])
    fr.save(model, tmp_path / "m.npz")
    for copy in fr.load(tmp_path / "m.npz"), pickle.loads(pickle.dumps(model)):
        assert (copy.predict(table) == model.predict(table)).all()
        assert_allclose(copy.summary().stderr, model.summary().stderr)
        assert copy.partial_fit(table[400:]).summary().n_observations == 600


def test_the_command(table, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    table[:400].to_csv("a.csv")  # with its row numbers, which no term reads
    table[400:].to_parquet("b.parquet")
    formula = "log(y) ~ w*k + g:x"
    flags = f"--formula '{formula}' --weight w --categorical k"
    found = json.loads(command(f"fit a.csv {flags} --cluster g --json --out m.npz"))
    model = fr.LinearRegression(formula=formula, categorical=["k"])
    assert_allclose(found["coef"][0], model.fit(table[:400], sample_weight="w").coef_)
    assert found["outputs"] == ["log(y)"]
    command("update m.npz b.parquet")
    predicted = read(command("predict m.npz a.csv")).iloc[:, -1]
    assert_allclose(predicted, model.fit(table, sample_weight="w").predict(table[:400]))
    score = json.loads(command("score m.npz b.parquet --json"))
    assert model.score(table[400:]) == pytest.approx(score["r2"])
    command("fit a.csv --model poisson --formula 'n ~ g + offset(log(w))' --out p.npz")
    rates, counts = (read(command(f"predict p.npz a.csv {f}")) for f in ("--exposure 1", ""))
    assert_allclose(rates.iloc[:, -1] * table.w[:400], counts.iloc[:, -1])
    assert "--drop" in command("fit a.csv --formula 'y ~ x' --drop z", fails=True)
    assert "--target" in command("fit a.csv --formula 'x + z'", fails=True)


@pytest.mark.parametrize("holder", [pd.DataFrame, pl.from_pandas, pa.table, "text"])
def test_parts_of_a_time_follow_its_own_clock(holder):
    times = pd.Series(pd.date_range("1969-11-03", periods=300, freq="53h", tz="Asia/Tokyo"))
    parts = np.column_stack([times.dt.year, times.dt.month, times.dt.day_of_week, times.dt.hour])
    rows = pd.DataFrame({"t": times, "y": parts @ [1.0, 2, 3, 4]})
    rows = rows.astype({"t": str}) if holder == "text" else holder(rows)
    model = ols("y ~ year(t) + month(t) + weekday(t) + hour(t)", rows)
    assert_allclose([*model.coef_, model.intercept_], [1, 2, 3, 4, 0], atol=1e-7)


def test_any_name_can_be_a_column(table):
    names = {"x": "net | pay ~ (€)", "z": "class", "g": "a.b", "y": "my y"}
    model = ols(
        "log(`my y`) ~ log(`net | pay ~ (€)`) + abs(class):a.b", table.rename(columns=names)
    )
    assert_allclose(model.coef_, ols("log(y) ~ log(x) + abs(z):g", table).coef_)
    assert model.coef_names_[1] == "abs(class):a.b[north]"
    unnamed = fr.LinearRegression(formula="x0:x1").fit(table[["x", "z"]].to_numpy(), table.y)
    assert_allclose(unnamed.coef_, ols("y ~ x:z", table).coef_)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ lgo(x)", "lgo is no function. Did you mean log"),
        ("y ~ __import__('os')", "__import__ is no function"),
        ("y ~ np.log(x)", "np.log is no function. Did you mean log"),
        ("y ~ I(x[0])", "cannot stand where a number"),
        ("y ~ 0", "no term, and no intercept"),
        ("y ~ I((lambda: 1)())", "In the formula"),
        ("y ~ log(xx + ww)", "no column 'xx' for the formula"),
        ("y ~ log(k - 8)", r"log\(k - 8\) needs log\(0\) at row \d+ "),
        ("y ~ sqrt(z)", r"needs sqrt\(-"),
        ("y ~ log(g)", "'g' of X holds text"),
        ("y ~ x + (1 | g)", r"re\(g\)"),
        ("y ~ x +", "In the formula 'y ~ x \\+'"),
        ("y ~ .", "List the columns"),
        ("y ~ 2:x", r"within I\(\)"),
        ("y ~ bs(x, def=3)", "In the formula"),
        ("y ~ bs(x, k=3)", "It takes x, df, knots"),
        ("y ~ bs(x, df=1000000)", "from 3 to 1,000"),
        ("y ~ bs(k, df=12)", "must rise"),
        ("y ~ bs(x):bs(z)", "a single bs"),
        ("y ~ cut(x, [3, 2])", "rising numbers"),
        ("y ~ C(g, base='east')", "no level that has rows: 'north'"),
        ("y ~ I(k == 'a')", "no text"),
        ("y ~ month(x)", "no time"),
        ("y ~ y + x", "both the target and in a term"),
        ("y ~ x + offset(z)", "takes no offset"),
        ("y ~ x | g | h", "its parts must be"),
        ("x + z", "requires y"),
        (["y", "x"], "must be text"),
    ],
)
def test_a_bad_formula_is_refused_with_its_cause(table, formula, message):
    model = ols("y ~ x", table)
    with pytest.raises(ValueError, match=message):
        model.set_params(formula=formula).fit(table)
    assert_allclose(model.predict(table), ols("y ~ x", table).predict(table))


def test_what_would_be_ignored_is_refused(table):
    with pytest.raises(ValueError, match="y is given twice"):
        fr.Ridge(formula="y ~ x").fit(table, table.n)
    with pytest.raises(ValueError, match="y is given twice"):
        ols("log(y) ~ x", table).score(table, "y")
    with pytest.raises(ValueError, match="offset is given twice"):
        fr.PoissonRegressor(formula="n ~ x + offset(z)").fit(table, exposure="w")
    for formula, message in (
        ("C(g, base='west')", "no base"),
        ("s(x)", r"no s\(\)"),
        ("x | g", "absorb"),
    ):
        with pytest.raises(ValueError, match=message):
            fr.Lasso(formula=f"y ~ {formula}").fit(table)
    with pytest.raises(ValueError, match="mostly numbers"):
        ols("y ~ k:x", table.assign(k=["1,2x", *table.k[1:].astype(str)]))
    with pytest.raises(ValueError, match=r"NaN at row 3, column 'z'"):
        ols("y ~ g:z", table.assign(z=table.z.where(table.index != 3)))
