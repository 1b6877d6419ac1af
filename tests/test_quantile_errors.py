"""The errors of quantile regression equal statsmodels' and Powell's formula, and cover."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import fastreg as fr


def fitted(X, y, quantile=0.75, weight=None):
    return fr.QuantileRegressor(quantile=quantile, alpha=0, tol=1e-10).fit(X, y, weight)


def peer(X, y, quantile=0.75):
    model = sm.QuantReg(y, sm.add_constant(X))
    return model.fit(quantile, vcov="iid", p_tol=1e-9, max_iter=5000)


@pytest.fixture
def table(rng):
    table = pd.DataFrame({"a": rng.uniform(1, 3, 401), "b": rng.normal(5, 1, 401)})
    return table.assign(firm=np.arange(401) % 30, y=table.a * (1 + rng.normal(size=401)))


@pytest.mark.parametrize("quantile", [0.25, 0.9])
def test_real_data(reference_data, quantile):
    table = pd.read_csv(reference_data / "petersen.csv")[:-1]
    found = fitted(table[["x"]], table.y, quantile).summary(X=table, y="y")
    expected = peer(table[["x"]], table.y, quantile)
    assert_allclose(found.stderr, expected.bse, 1e-4)
    assert_allclose(found.interval, expected.conf_int(), 1e-4)
    assert_allclose(found.r_squared, expected.prsquared, 1e-4)
    assert f"(quantile {quantile})" in str(found) and not found.notes


@pytest.mark.parametrize("cov", ["classical", "HC0", "cluster"])
def test_every_source_gives_the_formula(table, cov, tmp_path, small_blocks):
    model, theirs = fitted(table[["a", "b"]], table.y), peer(table[["a", "b"]], table.y)
    X, residual, h = theirs.model.exog, theirs.resid.to_numpy(), theirs.bandwidth
    bread = np.linalg.inv(X.T * (0.75 / h * (1 - (residual / h) ** 2).clip(0)) @ X)
    moves = pd.DataFrame(((residual < 1e-4) - 0.75)[:, None] * X @ bread)
    expected = {
        "classical": theirs.bse**2,
        "HC0": (moves**2).sum(),
        "cluster": (moves.groupby(table.firm).sum() ** 2).sum() * 30 / 29 * 400 / 398,
    }
    table.to_csv(tmp_path / "t.csv", index=False)
    for rows in table, fr.read(tmp_path / "t.csv"), dd.from_pandas(table, 3):
        found = model.summary(cov=cov, cluster="firm" if cov == "cluster" else None, X=rows, y="y")
        assert_allclose(found.stderr**2, expected[cov], 1e-4)


def test_a_coarse_histogram_changes_little(table, monkeypatch, small_blocks):
    model = fitted(table[["a"]], table.y)
    exact = model.summary(X=table, y="y")
    monkeypatch.setattr("fastreg.data.histogram._MOST_BINS", 350)
    coarse = model.summary(X=table, y="y")
    assert 0 < abs(coarse.stderr[1] / exact.stderr[1] - 1) < 0.01


@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_counts_are_repeats(table, cov, rng):
    X, y, counts = table[["a"]].to_numpy(), table.y.to_numpy(), rng.integers(0, 4, 401)
    model = fitted(X, y, weight=counts)
    found = model.summary(cov=cov, weights="counts", X=X, y=y, sample_weight=counts)
    with pytest.raises(ValueError, match="equally precise"):
        model.summary(X=X, y=y, sample_weight=counts)
    X, y = X.repeat(counts, axis=0), y.repeat(counts)
    assert_allclose(found.stderr, fitted(X, y).summary(cov=cov, X=X, y=y).stderr, 1e-6)
    heavy = fitted(X, y, weight=5.0).summary(cov=cov, X=X, y=y, sample_weight=5.0)
    assert_allclose(heavy.stderr, found.stderr, 1e-6)


@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_intervals_cover(rng, cov):
    X, hits = rng.uniform(1, 3, (500, 3)), []
    for _ in range(70):
        y = rng.normal(size=500) * (1 if cov == "classical" else X[:, 0])
        hits.append(fitted(X, y, 0.5).summary(cov=cov, X=X, y=y).pvalue > 0.05)
    assert_allclose(np.mean(hits), 0.95, atol=0.03)


def test_refusals_and_ties(table, rng):
    X, y = table[["a"]], table.y
    for model, rows, message in [
        (fr.QuantileRegressor().fit(X, y).set_params(alpha=0), {"X": X, "y": y}, "a penalty"),
        (fitted(X, y), {}, "need the rows"),
        (fitted(X, y), {"X": X, "y": y + 1}, "not the rows of the fit"),
        (fitted(X, y), {"X": X, "y": y + 100}, "not the rows of the fit"),
        (fitted(X, y), {"X": X, "y": y, "cov": "HC3"}, "`cov` must be"),
        (fitted(X, zeros := y * (y > 5)), {"X": X, "y": zeros}, "no density"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.summary(**rows)
    counts = rng.poisson(3, 401)
    assert "ties make errors unreliable" in str(fitted(X, counts, 0.5).summary(X=X, y=counts))
