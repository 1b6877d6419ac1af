"""Intervals for predictions equal statsmodels', from every kind of input, and cover."""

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

COLUMNS = ["a", "b", "g"]


@pytest.fixture
def table(rng):
    table = pd.DataFrame(rng.normal(size=(300, 2)) + np.array([0, 500]), columns=["a", "b"])
    table["g"] = pd.Categorical(rng.choice([*"uvw"], 300))
    table["firm"], table["w"] = np.arange(300) % 20, rng.uniform(1, 3, 300)
    return table.assign(y=rng.poisson(table.w * np.exp(0.3 * table.a + (table.g == "v"))))


@pytest.mark.parametrize("kind", ["mean", "observation"])
@pytest.mark.parametrize("cov", ["classical", "HC3", "cluster"])
def test_least_squares(table, kind, cov):
    model = fr.LinearRegression().fit(table[COLUMNS], table.y, table.w)
    ours, theirs = {"cov": cov, "X": table, "y": "y", "sample_weight": "w"}, {"cov_type": cov}
    if cov == "classical":
        ours, theirs = {}, {}
    if cov == "cluster":
        ours["cluster"], theirs["cov_kwds"] = "firm", {"groups": table.firm}
    new, peer = (
        table[:9],
        smf.wls("y ~ a + b + g", table, weights=table.w).fit(use_t=True, **theirs),
    )
    prediction = peer.get_prediction(new, weights=new.w.to_numpy())
    if cov == "cluster":  # as in its tests of the coefficients
        prediction.dist_args = (19,)
    expected = prediction.conf_int(kind != "mean", 0.1)
    for weight in [None] if kind == "mean" else ["w", new.w]:
        found = model.predict_interval(new, level=0.9, kind=kind, weight=weight, **ours)
        assert_allclose(found, expected, 1e-6)
    if kind == "observation":
        assert_allclose(
            model.predict_interval(new, 0.9, kind, weight=new.w[0], **ours)[0], found[0]
        )


@pytest.mark.parametrize("cov", ["classical", "HC0"])
def test_glms_on_real_data(reference_data, cov):
    X, y = reference.randhie(reference_data)
    binomial, links = sm.families.Binomial, sm.families.links
    probit = fr.GeneralizedLinearRegressor(family="binomial", link="probit")
    for model, family, target in [
        (fr.LinearRegression(), sm.families.Gaussian(), y),
        (fr.PoissonRegressor(alpha=0), sm.families.Poisson(), y),
        (fr.LogisticRegression(C=np.inf), binomial(), y > 0),
        (probit, binomial(links.Probit()), 1.0 * (y > 0)),
    ]:
        errors = {} if cov == "classical" else {"cov": cov, "X": X, "y": target}
        found = model.set_params(tol=1e-13).fit(X, target).predict_interval(X[::999], **errors)
        peer = sm.GLM(target, sm.add_constant(X), family)
        peer = peer.fit(cov_type=errors.get("cov", "nonrobust"))
        assert_allclose(found, peer.get_prediction(sm.add_constant(X)[::999]).conf_int(), 2e-5)


@pytest.mark.filterwarnings("ignore:Skipped 1")
def test_every_source_gives_the_same(table, tmp_path, small_blocks):
    model = fr.PoissonRegressor(alpha=0, tol=1e-13, missing="drop")
    model.fit(table.drop(columns="firm"), "y", exposure="w")
    peer = smf.glm("y ~ a + b + g", table, family=sm.families.Poisson(), exposure=table.w).fit()
    expected = peer.get_prediction(table, exposure=table.w).conf_int()
    table.loc[3, "a"] = expected[3] = np.nan
    table.to_csv(tmp_path / "t.csv", index=False)
    fr.save(model, tmp_path / "model.npz")
    for new in table, fr.read(tmp_path / "t.csv"), dd.from_pandas(table, 3):
        found = fr.load(tmp_path / "model.npz").predict_interval(new)
        assert_allclose(np.asarray(found), expected, 1e-5)


def test_powers_of_a_year_keep_their_digits(rng):
    year, y = rng.integers(1990, 2020, 200).astype(float), rng.normal(size=200)
    raw, centred = (np.vander(own, 5)[:, :-1] for own in (year, year - 2005))
    peer = sm.OLS(y, sm.add_constant(centred)).fit(cov_type="HC1", use_t=True)
    for X in raw, sp.csr_array(raw):
        found = fr.LinearRegression().fit(X, y).predict_interval(X, cov="HC1", X=X, y=y)
        assert_allclose(np.diff(found), np.diff(peer.get_prediction().conf_int()), 1e-5)


def test_what_the_fit_does_not_determine_is_unbounded(table):
    X, y = table[["a", "b"]].to_numpy(), table.y
    dependent = np.column_stack([X, X.sum(axis=1), np.full(300, 0.1)])
    model = fr.LinearRegression().fit(dependent, y)
    expected = fr.LinearRegression().fit(X, y).predict_interval(X)
    assert_allclose(model.predict_interval(dependent), expected, 1e-7)
    assert np.isinf(model.predict_interval(dependent[:2] + 0.01 * np.eye(4)[2:])).all()
    table.loc[table.g == "w", "y"] = 0
    with pytest.warns(Warning, match="separat"):
        found = fr.PoissonRegressor(alpha=0).fit(table[COLUMNS], table.y).predict_interval(table)
    assert (np.isinf(found[:, 1]) == (table.g == "w")).all()


def test_they_cover(rng):
    X, hits = rng.normal(size=(41, 2)), []
    for _ in range(300):
        y, counts = X @ [1, 2] + rng.normal(size=41), rng.poisson(np.exp(1 + X[:, 0] / 2))
        linear, glm = fr.LinearRegression().fit(X[1:], y[1:]), fr.PoissonRegressor(alpha=0)
        ends = [linear.predict_interval(X[:1], kind=kind)[0] for kind in ("mean", "observation")]
        low, high = np.transpose([*ends, glm.fit(X, counts).predict_interval(X[:1])[0]])
        truth = X[0] @ [1, 2], y[0], np.exp(1 + X[0, 0] / 2)
        hits.append((low < truth) & (truth < high))
    assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.03)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (fr.Ridge(), {}, "a penalty"),
        (fr.PoissonRegressor(), {}, "a penalty"),
        (fr.PoissonRegressor(alpha=0), {"kind": "observation"}, "needs least squares"),
        (fr.LinearRegression(absorb="g"), {}, "`absorb`"),
        (fr.LinearRegression(), {"kind": "median"}, "`kind` must be"),
        (fr.LinearRegression(), {"level": 95}, "level must"),
        (fr.LinearRegression(), {"cov": "HC1"}, "Pass them as X="),
        (fr.LinearRegression(), {"weight": 2}, "no effect"),
        (fr.LinearRegression(), {"kind": "observation"}, "pass that as weight="),
        (fr.LinearRegression(), {"kind": "observation", "weight": 0}, "above 0"),
        (fr.LinearRegression(), {"kind": "observation", "weight": "a"}, "at least 0"),
    ],
)
def test_refusals(table, model, options, message):
    with pytest.raises(ValueError, match=message):
        model.fit(table[COLUMNS], table.y, table.w).predict_interval(table, **options)


def test_instruments_on_real_data(reference_data):
    card = pd.read_csv(reference_data / "card.csv")
    model = fr.LinearRegression(formula="lwage ~ exper | educ ~ nearc4").fit(card)
    X, Z = (sm.add_constant(card[["exper", name]]).to_numpy() for name in ("educ", "nearc4"))
    # The covariance is that of a fit on the first stage's values, with the true residuals.
    fitted = Z @ np.linalg.lstsq(Z, X, rcond=None)[0]
    y = fitted @ np.append(model.intercept_, model.coef_) + card.lwage - model.predict(card)
    options = {"maxlags": 3, "use_correction": True}
    peer = sm.OLS(y, fitted).fit(cov_type="HAC", cov_kwds=options, use_t=True)
    found = model.predict_interval(card[["exper", "educ"]], cov="HAC", lags=3, X=card)
    assert_allclose(found, peer.get_prediction(X).conf_int(), 1e-8)
    with pytest.raises(ValueError, match="without instruments"):
        model.predict_interval(card, kind="observation")
