"""Newey-West and Driscoll-Kraay errors equal statsmodels', from every kind of input."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import fastreg as fr


def persistent(rng, *shape):
    return lfilter([1], [1, -0.5], rng.normal(size=shape), axis=0)


@pytest.fixture
def table(rng):
    table = pd.DataFrame(persistent(rng, 400, 2) + np.array([0, 500]), columns=["a", "b"])
    table["y"] = np.exp(0.2 * table.a + 0.2 * persistent(rng, 400))
    table["year"], table["firm"] = np.divmod(np.arange(400), 10)
    return table.assign(note="text")


def fitted(table, **options):
    return fr.LinearRegression(**options).fit(table[["a", "b"]], table.y)


def peer(table, lags, timed=False, model=sm.OLS, columns=("a", "b"), **options):
    kind, settings = "HAC", {"maxlags": lags, "use_correction": True}
    if timed:
        kind, settings = "hac-groupsum", {"maxlags": lags, "time": table.year.to_numpy()}
    X = sm.add_constant(table[[*columns]])
    return model(table.y, X, **options).fit(cov_type=kind, cov_kwds=settings, use_t=True)


@pytest.mark.parametrize("lags", [0, 1, 7, 150, None])
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_newey_west(table, lags, storage, small_blocks):
    X, y = storage(table[["a", "b"]].to_numpy()), table.y.to_numpy()
    found = fr.LinearRegression().fit(X, y).summary(cov="hac", lags=lags, X=X, y=y)
    expected = peer(table, lags)
    assert_allclose(found.covariance, expected.cov_params(), 1e-7)
    assert_allclose(found.interval, expected.conf_int(), 1e-7)
    assert (found.cov, found.lags) == ("HAC", 5 if lags is None else lags)


@pytest.mark.parametrize("time", [None, "year"])
def test_a_glm_and_weights(table, time, rng, small_blocks):
    model = fr.GammaRegressor(alpha=0, tol=1e-13).fit(table[["a", "b"]], table.y)
    found = model.summary(cov="HAC", lags=3, time=time, X=table, y="y")
    expected = peer(table, 3, time, sm.GLM, family=sm.families.Gamma(sm.families.links.Log()))
    assert_allclose(found.stderr, expected.bse, 1e-5)
    table["w"] = rng.integers(0, 4, 400)
    model = fr.LinearRegression().fit(table[["a", "b"]], table.y, table.w)
    found = model.summary(cov="HAC", lags=3, time=time, X=table, y="y", sample_weight="w")
    kept = table[table.w > 0]
    assert_allclose(found.stderr, peer(kept, 3, time, sm.WLS, weights=kept.w).bse, 1e-7)


@pytest.mark.parametrize("time", [None, "year", "day"])
def test_every_source_gives_the_same(table, time, tmp_path):
    model, expected = fitted(table), peer(table, 12, time).bse
    table["day"] = pd.Timestamp("2020-12-20") + pd.to_timedelta(table.year, "D")
    table = table.sample(frac=1, random_state=0) if time else table
    table.to_csv(tmp_path / "t.csv", index=False)
    table.to_parquet(tmp_path / "t.parquet", row_group_size=50, index=False)
    sources = [fr.read(tmp_path / name) for name in ("t.csv", "t.parquet")]
    for X in table, dd.from_pandas(table, 40, sort=False), *sources:
        found = model.summary(cov="HAC", lags=12, time=time, X=X, y="y")
        assert_allclose(found.stderr, expected, 1e-7)


def test_periods_are_put_in_order(table):
    expected, table = peer(table, 2, timed=True), table.sample(frac=1, random_state=0)
    months = pd.period_range("2019-01", periods=40, freq="M")[table.year]
    for time in table.year * 0.5, months, months.to_timestamp(), list(table.year):
        found = fitted(table).summary(cov="HAC", lags=2, time=time, X=table, y="y")
        assert_allclose(found.stderr, expected.bse, 1e-7)
    assert found.df_tests == 39 and "Driscoll-Kraay errors from 40 periods" in str(found)


def test_time_may_be_a_feature_a_category_or_absorbed(table, rng):
    given = {"cov": "HAC", "lags": 2, "X": table, "y": "y"}
    X, years = table[["a", "b", "year"]], table.year.to_numpy()
    trend = fr.LinearRegression().fit(X, table.y).summary(time="year", **given)
    assert_allclose(trend.stderr, peer(table, 2, True, columns=X.columns).bse, 1e-7)
    table["year"] = pd.Categorical(years, rng.permutation(40))
    for options in {}, {"absorb": "year"}:
        model = fr.LinearRegression(**options).fit(table[X.columns], table.y)
        found, expected = (model.summary(time=time, **given) for time in ("year", years))
        assert_allclose(found.covariance[:2, :2], expected.covariance[:2, :2], 1e-7)


def test_petersen(reference_data):
    table = pd.read_csv(reference_data / "petersen.csv")
    model = fr.LinearRegression().fit(table[["x"]], table.y)
    for time in None, "year":
        found = model.summary(cov="HAC", lags=3, time=time, X=table, y="y")
        expected = peer(table.assign(year=table.year - 1), 3, time, columns=["x"])
        assert_allclose(found.stderr, expected.bse, 1e-9)
    for absorb, of_pyfixest_0_60 in ("firm", 0.017532), ("firm + year", 0.01797914):
        model = fr.LinearRegression(formula=f"y ~ x | {absorb}").fit(table)
        found = model.summary(cov="HAC", lags=2, time="year", X=table)
        assert_allclose(found.stderr, of_pyfixest_0_60, 1e-6)


@pytest.mark.parametrize("firms", [1, 4])
def test_intervals_cover(rng, firms):
    """Each target is another draw. Classical intervals would cover 87% of one series, or fewer."""
    time = np.arange(1500).repeat(firms)
    X, Y = persistent(rng, 1500, 1)[time], persistent(rng, 1500, 200)[time]
    Y += 0.5 * rng.normal(size=Y.shape)
    errors = {"cov": "HAC", "lags": 15, "time": time if firms > 1 else None, "X": X}
    found = [fr.LinearRegression().fit(X, y).summary(**errors, y=y).pvalue[1] for y in Y.T]
    assert 0.91 <= np.mean(np.array(found) > 0.05) <= 0.98


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *(({"lags": lags}, "whole number") for lags in (-1, 1.5, True, "3")),
        ({"lags": 400}, "beyond the 400 periods"),
        ({"lags": 40, "time": "year"}, "beyond the 40 periods"),
        ({"time": np.ones(400)}, "the same `time`"),
        ({"time": "note"}, "order in time is not known"),
        ({"time": ["2020-9", "2020-10"] * 200}, "order in time is not known"),
        ({"time": [1, None] * 200}, "time is blank at row 1"),
        ({"time": np.ones((400, 2))}, "one column"),
        ({"time": "when"}, "no column 'when'"),
        ({"cov": "HC1", "lags": 2}, "`lags` has no effect"),
        ({"cov": "HC1", "time": "year"}, "`time` has no effect"),
        ({"weights": "counts"}, "period in `time`"),
    ],
)
def test_bad_arguments(table, changes, message):
    with pytest.raises(ValueError, match=message):
        fitted(table).summary(**{"cov": "HAC", "X": table, "y": "y"} | changes)


def test_a_query_without_an_order_needs_time(table):
    query = pl.from_pandas(table).lazy().unique()
    with pytest.raises(ValueError, match="order may change"):
        fitted(table).summary(cov="HAC", X=query, y="y")
