"""The errors of softmax regression equal those of statsmodels' MNLogit."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import fastreg as fr

COLUMNS = ["a", "b", "g"]


def softmax(**options):
    return fr.LogisticRegression(C=np.inf, tol=1e-13, **options)


@pytest.fixture
def table(rng):
    table = pd.DataFrame(rng.normal(size=(400, 2)) + np.array([0, 50]), columns=["a", "b"])
    table["g"], table["firm"] = pd.Categorical(rng.choice([*"uvw"], 400)), np.arange(400) % 25
    table["y"] = (np.outer(table.a, [0, 1, -1]) + rng.gumbel(size=(400, 3))).argmax(axis=1)
    return table


@pytest.mark.filterwarnings("ignore:Keyword arguments have been passed to the optimizer")
@pytest.mark.parametrize("cov", ["classical", "HC0", "cluster", "HAC"])
def test_they_equal_statsmodels_from_every_source(table, cov, tmp_path):
    ours = {"cluster": {"cluster": "firm"}, "HAC": {"lags": 2}}.get(cov, {})
    theirs = {"cluster": {"groups": table.firm}, "HAC": {"maxlags": 2, "use_correction": True}}
    peer = smf.mnlogit("y ~ a + b + g", table).fit(
        disp=0, cov_type=cov.replace("classical", "nonrobust"), cov_kwds=theirs.get(cov, {})
    )
    order, model = (
        ["Intercept", "a", "b", "g[T.v]", "g[T.w]"],
        softmax().fit(table[COLUMNS], table.y),
    )
    table.to_csv(tmp_path / "t.csv", index=False)
    for X in table, fr.read(tmp_path / "t.csv"), dd.from_pandas(table, 3):
        found = model.summary(cov=cov, X=X, y="y", **ours)
        assert_allclose(found.coef, peer.params.loc[order].to_numpy().T.ravel(), 1e-4)
        assert_allclose(found.stderr, peer.bse.loc[order].to_numpy().T.ravel(), 1e-5)
    figures = found.log_likelihood, found.r_squared, found.aic, found.bic, found.df_residual
    assert_allclose(figures, [peer.llf, peer.prsquared, peer.aic, peer.bic, peer.df_resid], 1e-6)
    assert found.wald("g").df == 4 and found.wald().df == 8
    assert_allclose(found.wald("1: a = 2: a").estimate, found.coef[1] - found.coef[6])


def test_real_data(reference_data):
    table = pd.read_csv(reference_data / "cps1988.csv")[::5]
    X, y = table[["wage", "education", "experience"]], table.region
    found = softmax().fit(X, y).summary(X=X, y=y)
    assert_allclose(found.stderr, sm.MNLogit(y, sm.add_constant(X)).fit(disp=0).bse.T.stack(), 1e-5)
    assert found.names[1] == "northeast: wage" and "against 'midwest'" in str(found)


@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_counts_and_dependent_columns(table, cov, rng):
    X, y, counts = table[["a", "b"]].to_numpy(), table.y.to_numpy(), rng.integers(0, 3, 400)
    X, wide = X.repeat(counts, axis=0), X[:, [0, 1, 1]]
    model = softmax(fit_intercept=False).fit(wide, y, counts)
    found = model.summary(cov=cov, weights="counts", X=wide, y=y, sample_weight=counts)
    y = y.repeat(counts)
    expected = softmax(fit_intercept=False).fit(X, y).summary(cov=cov, X=X, y=y)
    assert_allclose(found.stderr[::3], expected.stderr[::2], 1e-5)
    assert np.isinf(found.stderr[[1, 2, 4, 5]]).all()


def test_intervals_cover(rng):
    X, hits = rng.normal(size=(400, 1)), []
    for _ in range(100):
        y = (X * [0, 1, -1] + rng.gumbel(size=(400, 3))).argmax(axis=1)
        low, high = fr.LogisticRegression(C=np.inf).fit(X, y).summary(X=X, y=y).interval.T
        hits.append((low < [0, 1, 0, -1]) & (high > [0, 1, 0, -1]))
    assert_allclose(np.mean(hits), 0.95, atol=0.025)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_refusals(table):
    X, y = table[COLUMNS], table.y
    for model, target, given, message in [
        (softmax(), y, y[::-1].to_numpy(), "not the rows of the fit"),
        (softmax(multi_class="ovr"), y, y, "a model of its own"),
        (softmax(class_weight="balanced"), y, y, "Use robust errors"),
        (softmax(max_iter=1), y, y, "has no summary: the fit"),
        (softmax(), y.where(table.g != "w", 0), y, "separa"),
        (fr.LogisticRegression(), y, y, "a penalty"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(X, target).summary(X=X, y=given)
    with pytest.raises(ValueError, match="two classes only"):
        softmax().fit(X, y).predict_interval(X)
