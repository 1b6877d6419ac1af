"""Wald's tests, the overall F and BIC equal statsmodels'."""

import numpy as np
import pandas as pd
import pytest
import reference
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import fastreg as fr


@pytest.fixture
def table(rng):
    table = pd.DataFrame(rng.normal(size=(200, 3)), columns=[*"abc"])
    table["g"] = pd.Categorical(rng.choice([*"uvw"], 200))
    table["firm"] = np.arange(200) % 20
    table["y"] = table.a + (table.g == "v") + rng.normal(size=200) * (1 + table.b**2)
    return table


def fitted(table, columns="abcg", **options):
    return fr.LinearRegression(**options).fit(table[[*columns]], table.y)


@pytest.mark.parametrize("cov", ["classical", "hc1", "Cluster"])
def test_they_equal_statsmodels(table, cov):
    ours, theirs = {"cov": cov, "X": table, "y": "y"}, {"cov_type": "HC1"}
    if cov == "classical":
        ours, theirs = {}, {}
    if cov == "Cluster":
        ours["cluster"], theirs = (
            "firm",
            {"cov_type": "cluster", "cov_kwds": {"groups": table.firm}},
        )
    found = fitted(table).summary(0.9, **ours)
    peer = smf.ols("y ~ a + b + c + g", table).fit(use_t=True, **theirs)
    for given, spelled in [
        (["a = 0", "b = c"], "a = 0, b = c"),
        ("a == b = 0.5", "a = b, b = 0.5"),
        ("g", "g[T.v] = 0, g[T.w] = 0"),
        (["g = 0", "c"], "g[T.v] = 0, g[T.w] = 0, c = 0"),
        ("g[v] - g[u] = 1", "g[T.v] = 1"),
        ("-(a + `b`) / 2 + 1e-1*intercept = c*3 - 1", "-0.5*a - 0.5*b + 0.1*Intercept = 3*c - 1"),
    ]:
        test, expected = found.wald(given), peer.f_test(spelled)
        assert_allclose([test.statistic, test.pvalue], [expected.fvalue, expected.pvalue], 1e-7)
        assert (test.df, test.df_tests) == (expected.df_num, expected.df_denom)
        assert (test.interval is None) == (test.df > 1)
    single, expected = found.wald("2*a - b = 1"), peer.t_test("2*a - b = 1")
    assert_allclose([single.estimate, single.stderr], [expected.effect[0], expected.sd[0, 0]])
    assert_allclose(single.interval, expected.conf_int(0.1)[0])
    assert "90% interval" in str(single) and "F(5, " in str(found)
    figures = found.f_statistic, found.wald().statistic, found.f_pvalue, found.bic
    assert_allclose(figures, [peer.fvalue, peer.fvalue, peer.f_pvalue, peer.bic], 1e-7)


def test_a_glm_has_chi_squared_on_real_data(reference_data):
    X, y = reference.randhie(reference_data)
    found = fr.PoissonRegressor(alpha=0, tol=1e-12).fit(X, y).summary(cov="HC0", X=X, y=y)
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Poisson()).fit(cov_type="HC0")
    test = found.wald(["hlthg = hlthf = hlthp", "idp"])
    expected = peer.wald_test("hlthg = hlthf, hlthf = hlthp, idp = 0", scalar=True)
    assert_allclose([test.statistic, test.pvalue], [expected.statistic, expected.pvalue], 1e-4)
    assert_allclose(found.bic, peer.bic_llf)
    assert "chi2(3)" in str(test) and found.f_statistic is None


def test_the_certified_f_of_an_ill_conditioned_fit(reference_data):
    X, y, *_ = reference.nist(reference_data, "Filip")
    assert_allclose(fr.LinearRegression().fit(X, y).summary().f_statistic, 2162.43954511489, 1e-6)


def test_dependent_and_empty_columns(table):
    whole = fitted(table).summary(cov="HC1", X=table, y="y")
    table["g"], table["d"] = table.g.cat.add_categories("z"), table.a + table.b
    empty = fitted(table).summary(cov="HC1", X=table, y="y")
    assert_allclose(empty.wald("g").statistic, whole.wald("g").statistic)
    assert_allclose(empty.f_statistic, whole.f_statistic)
    dependent = fitted(table, "abcdg")
    assert_allclose(dependent.summary().f_statistic, fitted(table).summary().f_statistic)
    assert dependent.summary(cov="HC1", X=table, y="y").f_statistic is None
    with pytest.raises(ValueError, match="does not determine 'a'"):
        dependent.summary().wald("a = c")


def test_with_absorbed_factors_the_f_is_that_of_the_features(table):
    found = fitted(table, ["firm", *"abg"], absorb="firm").summary()
    peer = smf.ols("y ~ a + b + g + C(firm)", table).fit()
    assert_allclose(found.f_statistic, peer.f_test("a, b, g[T.v], g[T.w]").fvalue)
    assert_allclose(found.wald("g").pvalue, peer.f_test("g[T.v], g[T.w]").pvalue)
    assert_allclose(found.bic, peer.bic)


def test_names_may_look_like_arithmetic(table):
    found = fitted(table).summary(names=["a-b", "1", "e", "", "a", "b"])
    coef = dict(zip(found.names, found.coef, strict=True))
    assert_allclose(found.wald("a-b = 1").estimate, coef["a-b"])
    assert_allclose(found.wald("a - b = 1").estimate, coef["a"] - coef["b"])
    assert_allclose(found.wald("1e1*e = `1`").estimate, 10 * coef["e"] - coef["1"])


@pytest.mark.parametrize(
    ("hypotheses", "message"),
    [
        ("ab = 0", "'ab = 0', which is no coefficient"),
        ("`z` = 0", "No coefficient is named 'z'"),
        ("__import__('os').getpid() = a", "no coefficient"),
        ("a > 0", "no coefficient"),
        *((text, "no linear") for text in ["a*b", "1/a", "a**2", "a/0", "a = a", "a =", "2(a)"]),
        *((text, "no linear") for text in ["", "g[u] = 0", "a b", "a = 1e999", "... = a"]),
        (["a", "b", "a = b"], "singular"),
        ([], "as text"),
        (np.eye(2), "as text"),
    ],
)
def test_bad_hypotheses(table, hypotheses, message):
    with pytest.raises(ValueError, match=message):
        fitted(table).summary().wald(hypotheses)


def test_restrictions_cannot_outnumber_the_clusters(table):
    found = fitted(table).summary(cov="cluster", cluster=table.firm % 3, X=table, y="y")
    assert found.f_statistic is None and found.wald(["a", "b"]).df_tests == 2
    with pytest.raises(ValueError, match="outnumber the clusters"):
        found.wald(["a", "b", "c"])


def test_the_terms_of_a_formula(table):
    found = fr.LinearRegression(formula="y ~ poly(a, 3) + I(b**2) + g*c").fit(table).summary()
    peer = smf.ols("y ~ a + I(a**2) + I(a**3) + I(b**2) + g*c", table).fit()
    terms = peer.wald_test_terms(scalar=True, combine_terms=["a"]).table
    assert_allclose(found.wald("poly(a,3)").statistic, terms.statistic.iloc[-1])
    assert_allclose(found.wald("g:c = 0").statistic, terms.statistic["g:c"])
    expected = peer.params["I(b ** 2)"] - peer.params["g[T.v]:c"]
    assert_allclose(found.wald("I(b**2) = g[v]:c").estimate, expected)
