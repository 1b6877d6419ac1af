"""s() and re() against REML by its definition, statsmodels' mixed models and mgcv."""

import itertools
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import lsq_linear
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from smooth_oracle import Oracle, curve, levels

import fastreg as fr
from fastreg.solvers import choose
from fastreg.solvers.losses import FAMILIES
from fastreg.solvers.smooth import reml
from fastreg.solvers.smooth.descent import Descent

N, TERMS = 900, "s(x) + z + h + re(g)"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, t, z = rng.uniform(0, 10, N), rng.uniform(0, 24, N), rng.normal(50, 1, N)
    g, h = rng.integers(0, 30, N), rng.choice(["a", "b", "c"], N)
    margin = np.sin(x) + (z - 50) / 3 + (h == "b") * np.cos(t / 3.8) + rng.normal(size=30)[g] / 2
    frame = pd.DataFrame({"x": x, "t": t, "z": z, "g": g, "h": h, "w": rng.uniform(0.5, 2, N)})
    return frame.assign(
        y=margin + rng.normal(size=N) / 2,
        n=rng.poisson(np.exp(margin) * frame.w),
        paid=rng.gamma(3, np.exp(margin) / 3),
        sold=(rng.logistic(size=N) < 2 * margin) * 1,
    )


@pytest.fixture(params=["dense", "sparse", "sparse throughout"])
def route(request, monkeypatch):
    if request.param != "dense":
        monkeypatch.setattr(choose, "MOST_DENSE_LEVELS", 2)
    if request.param == "sparse throughout":
        monkeypatch.setattr("fastreg.solvers.smooth.system._DENSE", 1.0)


def ols(formula, rows, **options):
    return fr.LinearRegression(formula=formula, **options).fit(rows)


def oracle_of(table, family, y, weight, **options):
    fixed = np.column_stack([np.ones(N), table.z, table.h == "b", table.h == "c"])
    if "ridge" in options:
        fixed = np.column_stack([fixed, table.h == "a"])
    terms = {"s(x)": curve(table.x.to_numpy(), 10, weight), "re(g)": levels(table.g)}
    return Oracle(fixed, terms, family, table[y].to_numpy(float), weight, **options)


@pytest.mark.parametrize(
    ("family", "link", "y"),
    [
        ("normal", "auto", "y"),
        ("poisson", "auto", "n"),
        ("quasipoisson", "auto", "n"),
        ("gamma", "auto", "paid"),
        ("binomial", "probit", "sold"),
        ("negative.binomial(0.2)", "auto", "n"),
    ],
)
def test_a_glm_is_at_the_optimum_and_has_its_bayesian_errors(table, route, family, link, y):
    weight, offset = table.w.to_numpy() * (np.arange(N) % 9 > 0), np.log(table.w.to_numpy())
    formula = f"{y} ~ {TERMS} + offset(log(w))"
    model = fr.GeneralizedLinearRegressor(formula=formula, family=family, link=link)
    model.fit(table, sample_weight=weight)
    oracle = oracle_of(table, model.family_, y, weight, offset=offset)
    oracle.judge(model, margins := model._margins(table)[:, 0])
    covariance, edf = oracle.covariance(margins, [*model.smoothing_.values()])
    summary = model.summary()
    assert summary.names.tolist() == ["intercept", "z", "h[b]", "h[c]"]
    assert_allclose(summary.covariance, covariance[:4, :4], 1e-4, 1e-7)
    assert_allclose(summary.df_residual, oracle.n - edf.sum(), 1e-6)
    assert_allclose(summary.deviance, weight @ model.family_.unit_deviance(oracle.y, margins))
    variances = model._fitted_.posterior.variances[model.terms_["re(g)"]]
    assert_allclose(variances, covariance.diagonal()[-30:], 1e-4)
    assert summary.edf == model.edf_ and f"s(x): {model.edf_['s(x)']:.2f} effective" in str(summary)


@pytest.mark.parametrize(("family", "y"), [("poisson", "n"), ("gamma", "paid"), ("normal", "y")])
def test_a_sample_of_sorted_rows_only_gives_the_start(table, family, y, monkeypatch):
    rows, starts, rough = table.sort_values(["h", "x"]), [], Descent.rough
    monkeypatch.setattr(choose, "sample_size", lambda source, n_rows: n_rows // 4)
    monkeypatch.setattr(Descent, "rough", lambda self: starts.append(self) or rough(self))
    model = fr.GeneralizedLinearRegressor(formula=f"{y} ~ {TERMS}", family=family).fit(rows)
    oracle, margins = oracle_of(rows, model.family_, y, np.ones(N)), model._margins(rows)[:, 0]
    oracle.judge(model, margins)
    assert [start.sums.n_observations for start in starts] == [N // 4]
    assert_allclose(model.summary().deviance, model.family_.unit_deviance(oracle.y, margins).sum())


def test_a_ridge_falls_on_the_other_terms(table, route):
    ones, ridge = np.ones(N), np.array([0, 1.0, 1, 1, 1])
    for model, family, y, strength in [
        (fr.LogisticRegression(C=0.1), "binomial", "sold", 10),
        (fr.PoissonRegressor(alpha=0.1), "poisson", "n", 0.1 * N),
        (fr.Ridge(30), "normal", "y", 30),
    ]:
        model.set_params(formula=f"{y} ~ {TERMS}").fit(table)
        oracle = oracle_of(table, FAMILIES[family], y, ones, ridge=strength * ridge)
        oracle.judge(model, model._margins(table)[:, 0])
        with pytest.raises(ValueError, match="no summary"):
            model.summary()
    assert fr.LogisticRegression(formula="sold ~ s(x) + re(g)").fit(table).summary().edf


def test_curves_by_level_by_number_and_cyclic(table, route):
    names = "s(t, by=h, cyclic=True, k=6)", "s(x, by=w, k=7)"
    model = fr.LinearRegression(formula=f"y ~ h + {' + '.join(names)}").fit(table, None, "z")
    x, t, w, h, weight = (table[name].to_numpy() for name in "xtwhz")
    curves = curve(t, 6, weight, cyclic=True, by=h), curve(x, 7, weight, by=w)
    terms = dict(zip(model.smoothing_, curves, strict=True))
    oracle = Oracle(levels(h)[0], terms, FAMILIES["normal"], table.y.to_numpy(), weight)
    oracle.judge(model, model.predict(table))
    later = table.assign(t=t + 3 * np.ptp(t))
    assert_allclose(model.predict(later), model.predict(table), atol=1e-9)


def test_a_curve_is_centred_and_has_its_band(table):
    model = fr.LinearRegression(formula=f"y ~ {TERMS}").fit(table, sample_weight="w")
    span, spline = model.terms_["s(x)"], model._fitted_.inputs.coding.products[0].spline
    basis, weight = spline.basis(table.x), table.w.to_numpy()
    assert abs(weight @ basis @ model.coef_[span]) < 1e-9
    oracle = oracle_of(table, FAMILIES["normal"], "y", weight)
    covariance = oracle.covariance(model.predict(table), [*model.smoothing_.values()])[0]
    own, found = oracle.X[:9, 4:13], model._fitted_.posterior.covariance(span)
    assert_allclose(basis[:9] @ found @ basis[:9].T, own @ covariance[4:13, 4:13] @ own.T, 1e-6)


def test_a_prediction_has_its_bayesian_interval(table):
    model = fr.PoissonRegressor(alpha=0, formula=f"n ~ {TERMS}").fit(table)
    oracle, margins = oracle_of(table, model.family_, "n", np.ones(N)), np.log(model.predict(table))
    covariance = oracle.covariance(margins, [*model.smoothing_.values()])[0]
    half = 1.959964 * np.sqrt((oracle.X @ covariance * oracle.X).sum(axis=1))
    assert_allclose(
        np.log(model.predict_interval(table).T), [margins - half, margins + half], atol=1e-6
    )


def test_random_intercepts_are_a_linear_mixed_model(table, route):
    theirs = smf.mixedlm("y ~ z + h", table, groups="g").fit(reml=True, gtol=1e-9)
    model = ols("y ~ h + z + re(g)", table)
    summary = model.summary()
    assert_allclose(summary.coef, theirs.fe_params, 1e-5)
    assert_allclose(summary.stderr, theirs.bse_fe, 1e-3)  # theirs allow for the variances' errors
    assert_allclose(summary.residual_stderr**2, theirs.scale, 1e-5)
    assert_allclose(theirs.scale / model.smoothing_["re(g)"], theirs.cov_re.iloc[0, 0], 1e-4)
    assert_allclose(model.predict(table), theirs.fittedvalues, atol=1e-4)


def test_a_hundred_thousand_levels(rng):
    """In a balanced design, REML gives the estimates of the analysis of variance."""
    y = rng.normal(size=(100_000, 1)) / 2 + rng.normal(size=(100_000, 3))
    rows = pd.DataFrame({"y": y.ravel(), "g": np.arange(y.size) // 3})
    model, means = ols("y ~ re(g)", rows), y.mean(axis=1)
    within = y.var(axis=1, ddof=1).mean()
    strength = within / (means.var(ddof=1) - within / 3)
    assert_allclose(model.smoothing_["re(g)"], strength, 1e-5)
    assert_allclose(model.coef_, (means - y.mean()) * 3 / (3 + strength), atol=1e-5)
    assert f"levels, standard deviation {(within / strength) ** 0.5:.4g}" in str(model.summary())
    with pytest.raises(ValueError, match="so many levels"):
        model.predict_interval(rows[:1])


def test_the_helmet_agrees_with_mgcv(reference_data):
    """The figures are those of mgcv 1.9 by REML, over three of its bases."""
    model = ols("accel ~ s(times, k=20)", pd.read_csv(reference_data / "mcycle.csv"))
    assert 11.0 <= model.edf_["s(times, k=20)"] <= 12.2
    found = model.predict(pd.DataFrame({"times": [10, 20, 30, 40]}))
    assert_allclose(found, [0.5, -113.3, 29.6, 4.3], atol=1.5)


@pytest.mark.parametrize(("direction", "sign"), [("increasing", 1), ("decreasing", -1)])
def test_a_monotone_curve_is_the_constrained_optimum(table, direction, sign):
    rows = table.assign(y=sign * (table.y + table.x / 3))
    model = ols(f"y ~ s(x, monotone='{direction}')", rows)
    assert (
        sign * np.diff(model.predict(pd.DataFrame({"x": np.linspace(-2, 12, 99)}))) > -1e-12
    ).all()
    steps = np.tri(10)  # the coefficients, from the first and their rises
    basis = model._fitted_.inputs.coding.products[0].spline.basis(rows.x)
    (strength,), (edf,) = model.smoothing_.values(), model.edf_.values()
    A = np.vstack([basis, strength**0.5 * np.diff(np.eye(10), 2, axis=0)]) @ steps
    best = lsq_linear(A, np.pad(sign * rows.y, (0, 8)), ([-np.inf, *[0] * 9], np.inf), "bvls")
    assert_allclose(model.predict(rows), sign * basis @ steps @ best.x, atol=1e-7)
    free = A[:, best.active_mask == 0]
    assert free.shape[1] < 10
    assert_allclose(edf + 1, np.trace((free @ np.linalg.pinv(free))[:N, :N]))


def test_a_curve_that_may_not_follow_its_data_is_flat(table):
    model = fr.PoissonRegressor(alpha=0, formula="n ~ s(z, monotone='decreasing')").fit(table)
    assert_allclose(model.predict(table), table.n.mean(), 1e-4)
    assert sum(model.edf_.values()) < 1e-3


@pytest.mark.parametrize("noise", [0.0, 1e-9, 1.0])
def test_a_line_stays_a_line(rng, noise):
    x, errors = np.tile(np.linspace(0, 1, 50), 2), np.repeat([noise, -noise], 50)
    rows = pd.DataFrame({"x": 1e9 + x * 1e6, "y": 5 + 2 * x + errors, "g": np.arange(100) % 5})
    model = ols("y ~ s(x) + re(g)", rows)
    assert_allclose(model.predict(rows), 5 + 2 * x, atol=1e-6)
    assert not noise or np.allclose([*model.edf_.values()], [1, 0], atol=1e-3)


def test_what_a_curve_explains_is_held_and_listed(table):
    model = ols("y ~ x + s(x) + h + s(x, by=h)", table)
    assert model.aliased_ == ["x"] and model.summary().aliased == ("x",)
    assert_allclose(model.predict(table), ols("y ~ s(x) + h + s(x, by=h)", table).predict(table))


def test_a_level_without_counts_is_reported_as_separated(table):
    model = fr.PoissonRegressor(alpha=0, formula=f"n ~ {TERMS}")
    with pytest.warns(ConvergenceWarning, match=r"separated by column 'h\[c\]'"):
        model.fit(table.assign(n=table.n * (table.h != "c")))
    assert model.summary().separated == ("h[c]",)


def test_a_fit_is_converged_only_if_its_strengths_are(table, monkeypatch):
    with pytest.warns(ConvergenceWarning, match="out of iterations"):
        fr.PoissonRegressor(formula=f"n ~ {TERMS}", max_iter=1).fit(table)
    monkeypatch.setattr(reml, "_MOST_STEPS", 0)
    with pytest.warns(ConvergenceWarning, match="have not settled"):
        assert not ols(f"y ~ {TERMS}", table).solution_.converged


def test_strengths_that_cycle_are_held_and_the_fit_is_their_optimum(table, monkeypatch):
    best, turns = reml.Reml.best, itertools.cycle([-3.0, 3.0])
    monkeypatch.setattr(reml.Reml, "best", lambda own, *a: own.at(best(own, *a).logs + next(turns)))
    with pytest.warns(ConvergenceWarning, match="have not settled"):
        model = fr.PoissonRegressor(alpha=0, formula="n ~ s(x)").fit(table)
    basis = model._fitted_.inputs.coding.products[0].spline.basis(table.x)
    bends = np.diff(np.eye(len(model.coef_)), 2, axis=0)
    pull = model.smoothing_["s(x)"] * bends.T @ bends @ model.coef_
    assert_allclose((table.n - model.predict(table)) @ basis, pull, atol=0.01)


@pytest.mark.parametrize(
    ("model", "most_levels"), [(fr.LinearRegression(), 99), (fr.PoissonRegressor(alpha=0), 2)]
)
def test_files_dask_sorted_rows_and_threads_give_one_model(
    table, model, most_levels, tmp_path, monkeypatch
):
    monkeypatch.setattr("fastreg.data.source.BLOCK_SIZE", 2**11)
    monkeypatch.setattr(choose, "MOST_DENSE_LEVELS", most_levels)
    model = clone(model).set_params(formula=f"n ~ {TERMS} + s(t, by=h, k=5)")
    expected = clone(model).set_params(n_jobs=1).fit(table, sample_weight="w")
    assert_array_equal(model.set_params(n_jobs=3).fit(table, None, "w").coef_, expected.coef_)
    table.sort_values("x").to_parquet(path := tmp_path / "t.parquet", row_group_size=300)
    for rows in fr.read(path), dd.from_pandas(table, 2):
        assert_allclose(model.fit(rows, sample_weight="w").coef_, expected.coef_, atol=1e-5)


def test_partial_fit_is_exact(table):
    model = fr.LinearRegression(formula="y ~ s(x, bounds=[0, 10]) + h + re(g)")
    expected = clone(model).fit(rows := table.sort_values("g"))
    for start, stop in (0, 100), (100, 600), (600, N):
        assert model.partial_fit(rows[start:stop]).edf_["re(g)"] < rows.g.iloc[stop - 1] + 1
    assert_allclose(model.coef_, expected.coef_, atol=1e-6)
    assert_allclose(model.summary().stderr, expected.summary().stderr, 1e-5)
    assert_allclose(
        clone(model).fit(rows[:500]).partial_fit(rows[500:]).coef_, model.coef_, atol=1e-6
    )


@pytest.mark.parametrize("make", [fr.LinearRegression, fr.GammaRegressor])
def test_each_group_has_its_own_strengths(table, make):
    inner = make(formula="paid ~ s(x, bounds=[0, 10]) + z")
    model, own = fr.ByGroup(inner).fit(table, groups="h"), table[table.h == "b"]
    assert_allclose(model.predict(own), clone(inner).fit(own).predict(own), 1e-5)


def test_a_saved_model_keeps_its_summary(table, route, tmp_path):
    model = fr.LogisticRegression(C=np.inf, formula=f"sold ~ {TERMS}").fit(table)
    fr.save(model, path := tmp_path / "m.npz")
    for loaded in fr.load(path), pickle.loads(pickle.dumps(model)):
        assert str(loaded.summary()) == str(model.summary())
        assert loaded.smoothing_ == model.smoothing_
    fr.save(model, path, state=False)
    assert_array_equal(fr.load(path).predict_proba(table), model.predict_proba(table))


@pytest.mark.parametrize(
    ("model", "formula", "message"),
    [
        (fr.Lasso(), "y ~ s(x)", "Lasso takes no s"),
        (fr.RidgeCV(), "y ~ re(g)", "RidgeCV takes no s"),
        (fr.LogisticRegressionCV(), "sold ~ s(x)", "CV takes no s"),
        (fr.GeneralizedLinearRegressorCV(), "y ~ s(x)", "CV takes no s"),
        (fr.PoissonRegressor(l1_ratio=0.5), "n ~ s(x) + z", "takes no l1 penalty"),
        (fr.Ridge(positive=True), "y ~ s(x)", "takes no `positive"),
        (fr.GeneralizedLinearRegressor(lower_bounds=0), "y ~ s(x)", "takes no lower or upper"),
        (fr.LogisticRegression(), "h ~ s(x)", "two classes, not 3"),
        (fr.LinearRegression(), "y + n ~ s(x)", "one y, not 2"),
        (fr.LinearRegression(), "y ~ s(x) | g", "beside absorbed"),
        (fr.PoissonRegressor(absorb=["g"]), "n ~ s(x)", "beside absorbed"),
        (fr.LinearRegression(), "y ~ re(x)", "a level for each row"),
    ],
)
def test_what_is_not_taken_is_refused_by_name(table, model, formula, message):
    with pytest.raises(ValueError, match=message):
        model.set_params(formula=formula).fit(table[:200])


def test_other_refusals(table):
    model = ols("y ~ s(x)", table)
    with pytest.raises(ValueError, match="Bayesian errors alone"):
        model.summary(cov="HC1", X=table)
    with pytest.raises(ValueError, match="rolling fit"):
        fr.rolling(model, table, window=100)
    with pytest.raises(ValueError, match="too few"):
        model.fit(table[:2])
