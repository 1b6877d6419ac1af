"""Average marginal effects equal statsmodels', and the differences of a model's own predictions."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import reference
import scipy.sparse as sp
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import fastreg as fr


@pytest.fixture
def table(rng):
    table = pd.DataFrame({"x": rng.uniform(1, 3, 400), "z": rng.normal(size=400)})
    table["g"], table["h"] = rng.choice([*"uvw"], 400), rng.integers(3, size=400)
    table["w"], table["firm"] = rng.uniform(1, 2, 400), np.arange(400) % 20
    return table.assign(y=rng.poisson(np.exp(0.3 * table.x + 0.5 * (table.g == "v"))))


def poisson(formula=None, **options):
    return fr.PoissonRegressor(alpha=0, tol=1e-13, formula=formula, **options)


def by_predictions(model, table, changes, weight=None, **given):
    """Each effect and its error, from numerical derivatives of `predict` alone."""
    summary, kept = model.summary(**given), (model.coef_.copy(), model.intercept_)
    shown = np.isin(model.coef_names_, summary.names)

    def effects(coef):
        model.intercept_, model.coef_[shown] = coef[0], coef[1:]
        found = []
        for name, level, base in changes:
            ends = (table[name] + 1e-4, table[name] - 1e-4) if level is None else (level, base)
            high, low = (model.predict(table.assign(**{name: own})) for own in ends)
            found.append(np.average(high - low, weights=weight) / (2e-4 if level is None else 1))
        return np.array(found)

    steps = 1e-5 * np.eye(len(summary.coef))
    slopes = np.array([effects(summary.coef + h) - effects(summary.coef - h) for h in steps]) / 2e-5
    found = effects(summary.coef), np.sqrt(np.diag(slopes.T @ summary.covariance @ slopes))
    model.coef_, model.intercept_ = kept
    return found


@pytest.mark.parametrize("cov", ["classical", "HC0"])
def test_real_data(reference_data, cov):
    X, y = reference.randhie(reference_data)
    logit = fr.LogisticRegression(C=np.inf, tol=1e-13)
    for model, peer, target in (poisson(), sm.Poisson, y), (logit, sm.Logit, y > 0):
        found = model.fit(X, target).marginal_effects(X, target, cov=cov)
        fit = peer(target, sm.add_constant(X)).fit(
            disp=0, cov_type=cov.replace("classical", "nonrobust")
        )
        expected = fit.get_margeff()
        assert_allclose([found.coef, found.stderr], [expected.margeff, expected.margeff_se], 1e-4)
        assert_allclose(found.interval, expected.conf_int(), 1e-3)
    assert [*found.names] == [*X.columns] and "Average marginal effects" in str(found)


def test_a_category_without_a_formula(table, small_blocks):
    rows = table[["x", "g", "z", "y", "w"]]
    model = poisson(categorical=["g"]).fit(rows, "y", "w")
    found = model.marginal_effects(table)
    changes = ("x", None, None), ("g", "v", "u"), ("g", "w", "u"), ("z", None, None)
    assert_allclose(
        [found.coef, found.stderr], by_predictions(model, table, changes, table.w), 1e-4
    )
    assert [*found.names] == ["x", "g[v]", "g[w]", "z"] and found.wald("g").df == 2
    assert_allclose(model.marginal_effects(table, columns="z").stderr, found.stderr[3])
    same = poisson("y ~ x + g + z").fit(table, sample_weight="w").marginal_effects(table)
    assert_allclose(same.covariance, found.covariance, 1e-5)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + I(x**2) + g + x:g + z:g",
        "y ~ bs(x, df=4) + log(x):z + g + I(z * (g == 'v'))",
        "y ~ g:sqrt(x) + abs(z) + I(exp(-z) / x + x**z / 50 + x % 5) + log1p(x) + offset(log(w))",
    ],
)
def test_a_column_enters_several_terms(table, formula):
    model, errors = poisson(formula).fit(table), {"cov": "cluster", "cluster": "firm"}
    found = model.marginal_effects(table, columns=["x", "z", "g"], **errors)
    changes = ("x", None, None), ("z", None, None), ("g", "v", "u"), ("g", "w", "u")
    expected = by_predictions(model, table, changes, X=table, **errors)
    assert_allclose([found.coef, found.stderr], expected, 2e-4)


def test_steps_have_effects_of_their_own(table):
    table["x"] = table.x.round(1)
    model = fr.LinearRegression(formula="y ~ x + cut(x, [2]) + I(z > 0) + C(h, base=1)").fit(table)
    found, summary = model.marginal_effects(table), model.summary()
    assert [*found.names] == ["x", "cut(x, [2])[(2, inf)]", "z > 0", *summary.names[-2:]]
    assert_allclose([found.coef, found.stderr], [summary.coef[1:], summary.stderr[1:]])


def test_every_source_gives_the_same(table, tmp_path, small_blocks):
    model = poisson("y ~ x*g + C(h):z").fit(table, exposure="w")
    expected = model.marginal_effects(table, cov="HC1")
    table.to_csv(tmp_path / "t.csv", index=False)
    stream = fr.chunks(lambda: (table[start : start + 150] for start in range(0, 400, 150)))
    for rows in fr.read(tmp_path / "t.csv"), dd.from_pandas(table, 3), stream:
        found = model.marginal_effects(rows, cov="HC1")
        assert_allclose([found.coef, found.stderr], [expected.coef, expected.stderr], 1e-9)
    X = table[["x", "z"]].to_numpy()
    dense, sparse = (
        poisson().fit(own, table.y).marginal_effects(own) for own in (X, sp.csr_array(X))
    )
    assert_allclose(sparse.covariance, dense.covariance, 1e-6)


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_blanks(table, missing):
    table.loc[::7, "x"] = table.loc[::9, "g"] = None
    model = fr.LinearRegression(formula="y ~ x + g", missing=missing).fit(table)
    found, summary = model.marginal_effects(table), model.summary()
    assert_allclose([found.coef, found.stderr], [summary.coef[1:4], summary.stderr[1:4]])


def test_absorbed_factors_and_quantiles(table):
    found = fr.LinearRegression(formula="y ~ poly(x, 2) | firm").fit(table).marginal_effects(table)
    peer = smf.ols("y ~ x + I(x**2) + C(firm)", table).fit()
    expected = peer.t_test(np.append(np.zeros(20), [1, 2 * table.x.mean()]))
    assert_allclose([found.coef, found.stderr], [expected.effect, expected.sd[0]])
    plain = fr.LinearRegression(absorb="firm").fit(table[["firm", "x", "y"]], "y")
    assert_allclose(plain.marginal_effects(table).stderr, plain.summary().stderr)
    median = fr.QuantileRegressor(alpha=0, formula="w ~ x + I(x**2)").fit(table)
    expected = median.summary(X=table).wald(f"x + {2 * table.x.mean()} * I(x**2)")
    found = median.marginal_effects(table)
    assert_allclose([found.coef[0], found.stderr[0]], [expected.estimate, expected.stderr])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_what_the_data_does_not_determine_has_no_error(table):
    def known(model, rows):
        found = model.marginal_effects(rows)
        return [*found.names[np.isfinite(found.stderr)]]

    rows = table.assign(twice=2 * table.x)[["x", "twice", "z", "y"]]
    assert known(poisson().fit(rows, "y"), rows) == ["z"]
    rows = table[(table.g != "w") | (table.h != 2)]
    assert known(poisson("y ~ x + g*C(h)").fit(rows), rows) == ["x", "g[v]", "C(h)[1]"]
    rows = table.assign(y=table.y * (table.g != "w"))[["x", "g", "y"]]
    for model in poisson("y ~ x + g").fit(rows), poisson(categorical="g").fit(rows, "y"):
        assert known(model, rows) == ["x", "g[v]"]


def test_intervals_cover(rng):
    X, hits = rng.normal(size=(300, 2)), []
    chance = 1 / (1 + np.exp(-X @ [1, -0.5]))
    truth = np.mean(chance * (1 - chance)) * np.array([1, -0.5])
    for _ in range(150):
        model = fr.LogisticRegression(C=np.inf).fit(X, rng.random(300) < chance)
        low, high = model.marginal_effects(X).interval.T
        hits.append((low < truth) & (truth < high))
    assert_allclose(np.mean(hits), 0.95, atol=0.025)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (fr.Ridge(formula="y ~ x"), {}, "a penalty"),
        (poisson("y ~ x | firm"), {}, "`absorb`"),
        (poisson("y ~ sqrt(h)"), {}, r"The slope of sqrt\(h\) needs 0.5 / 0"),
        (poisson("y ~ x + g"), {"columns": ["z"]}, "must list some of 'x', 'g'"),
        (poisson("y ~ x"), {"cluster": "firm"}, "no effect"),
        (fr.LogisticRegression(C=np.inf, formula="g ~ x"), {}, "two classes only"),
    ],
)
def test_refusals(table, model, options, message):
    with pytest.raises(ValueError, match=message):
        model.fit(table).marginal_effects(table, **options)


def test_instruments_and_smooths(table):
    table["x"] += table.z
    errors = {"cov": "HAC", "lags": 2}
    model = fr.LinearRegression(formula="w ~ g | x + I(x**2) ~ z + I(z**2)").fit(table)
    changes = ("g", "v", "u"), ("g", "w", "u"), ("x", None, None)
    found = model.marginal_effects(table, **errors)
    expected = by_predictions(model, table, changes, X=table, **errors)
    assert_allclose([found.coef, found.stderr], expected, 1e-4)

    smooth = fr.LinearRegression(formula="y ~ s(x) + re(firm)").fit(table)
    found, basis = (
        smooth.marginal_effects(table),
        smooth._fitted_.inputs.coding.products[0].spline.basis,
    )
    slope = (basis(table.x + 1e-4) - basis(table.x - 1e-4)).mean(axis=0) / 2e-4
    covariance = smooth._fitted_.posterior.covariance(span := smooth.terms_["s(x)"])
    assert [*found.names] == ["x"]
    assert_allclose(found.coef, slope @ smooth.coef_[span], 1e-5)
    assert_allclose(found.stderr**2, slope @ covariance @ slope, 1e-5)
