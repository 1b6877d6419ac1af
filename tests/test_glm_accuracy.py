"""What the default `tol` means for a likelihood, and that a fit ends when it stops gaining."""

import warnings
from fractions import Fraction

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning

import fastreg as fr

GLM = fr.GeneralizedLinearRegressor
FAMILIES = {
    "binomial": (sm.families.Binomial(), lambda rng, m: 1.0 * (rng.random(len(m)) < expit(m))),
    "poisson": (sm.families.Poisson(), lambda rng, m: 1.0 * rng.poisson(np.exp(m))),
    "gamma": (sm.families.Gamma(sm.families.links.Log()), lambda rng, m: rng.gamma(2, np.exp(m))),
}


@pytest.fixture(autouse=True)
def unpolished(monkeypatch):
    """The route of large data, which starts from a sample and stops at its tolerance."""
    monkeypatch.setattr("fastreg.solvers.choose.SMALL_GLM", 0)


def with_rare_flags(rng, n=60_000):
    X = np.c_[rng.normal(size=(n, 3)), rng.random((n, 2)) < [0.02, 0.001]]
    return X, X @ [0.5, -0.3, 0.1, 0.4, 0.8]


def streamed(*arrays):
    runs = [slice(start, start + 7000) for start in range(0, len(arrays[0]), 7000)]
    return fr.chunks(lambda: (tuple(array[run] for array in arrays) for run in runs))


@pytest.mark.parametrize("route", ["array", "stream", "bounded", "no_hessian"])
@pytest.mark.parametrize("family", FAMILIES)
def test_an_unpenalised_fit_is_within_a_thousandth_of_an_error(family, route, rng, monkeypatch):
    X, margin = with_rare_flags(rng)
    y = FAMILIES[family][1](rng, margin)
    want = sm.GLM(y, sm.add_constant(X), FAMILIES[family][0]).fit(tol=1e-12)
    if route == "no_hessian":
        monkeypatch.setattr("fastreg.solvers.choose.LARGEST_HESSIAN", 0)
    model = GLM(family=family, lower_bounds=-5 if route == "bounded" else None)
    model.fit(streamed(X, y)) if route == "stream" else model.fit(X, y)
    assert np.abs((np.r_[model.intercept_, model.coef_] - want.params) / want.bse).max() < 1e-3


def test_so_is_a_softmax_fit(rng):
    X, margin = with_rare_flags(rng, 30_000)
    y = (np.outer(margin, [0, 1, -1]) + rng.gumbel(size=(len(X), 3))).argmax(axis=1)
    want = sm.MNLogit(y, sm.add_constant(X)).fit(disp=0)
    model = fr.LogisticRegression(C=np.inf).fit(X, y)
    params = np.c_[model.intercept_, model.coef_]
    assert np.abs(((params[1:] - params[0]).T - want.params) / want.bse).max() < 1e-3


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_penalised_fit_is_within_half_a_unit_of_log_likelihood(l1_ratio, rng):
    """Each row stands for a million, so a relative gap of 1e-6 would be thousands of units."""
    X, margin = with_rare_flags(rng, 20_000)
    y, trials = FAMILIES["binomial"][1](rng, margin), np.full(len(X), 1e6)
    model = fr.LogisticRegression(C=1e-6, l1_ratio=l1_ratio).fit(X, y, trials)
    coef, A = model.coef_[0], sm.add_constant(X)
    assert coef.all()  # so the objective is smooth here, and the Newton decrement is its excess
    share = expit(A @ np.r_[model.intercept_, coef])
    gradient = A.T @ (share - y) + np.r_[0, np.sign(coef) if l1_ratio else coef]
    hessian = (A.T * share * (1 - share)) @ A + np.diag(np.r_[0, np.full(5, 1 - l1_ratio)])
    assert 1e6 * gradient @ np.linalg.solve(hessian, gradient) / 2 < 0.5


@pytest.mark.parametrize("route", ["small", "stream"])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("options", [{}, {"alpha": 1e-4}, {"lower_bounds": [-np.inf, 0]}])
def test_a_start_and_an_end_time_take_few_passes(options, family, route, rng, monkeypatch):
    n = 2000 if route == "small" else 40_000
    if route == "small":
        monkeypatch.undo()
    start, took = np.round(1.7e12 + 3e10 * rng.random(n)), np.round(1e5 * rng.random(n))
    X, y = np.c_[start, start + took], FAMILIES[family][1](rng, took / 1e5)
    model = GLM(family=family, **options).fit(streamed(X, y))
    assert model.solution_.converged and model.solution_.n_passes < 50
    tidy = sm.add_constant(np.c_[(start - 1.7e12) / 1e10, took / 1e5])
    assert_allclose(model.predict(X), sm.GLM(y, tidy, FAMILIES[family][0]).fit().predict(), 1e-4)


@pytest.mark.parametrize("family", ["normal", "poisson"])
@pytest.mark.parametrize("upper", [np.inf, 0.2])
def test_the_grid_starts_from_the_fit_of_the_unpenalised_columns(family, upper, rng):
    age = rng.normal(size=300)
    X = np.c_[age, 0.95 * age[:, None] + 0.3 * rng.normal(size=(300, 6))]
    y = rng.poisson(np.exp(1 + 0.5 * age + 0.3 * X[:, 1]))
    shared = {"family": family, "l1_ratio": 1, "penalty_factor": np.arange(7) > 0}
    shared["upper_bounds"] = np.r_[upper, np.full(6, np.inf)]
    largest = fr.GeneralizedLinearRegressorCV(n_alphas=2, cv=2, **shared).fit(X, y).alphas_[0]
    assert not GLM(alpha=1.01 * largest, **shared).fit(X, y).coef_[1:].any()
    assert GLM(alpha=0.99 * largest, **shared).fit(X, y).coef_[1:].any()


def test_the_objective_is_that_of_the_coefficients_where_huge_terms_cancel(rng):
    start, length = 1.7e9 + rng.integers(0, 10**6, 200), rng.integers(1, 9, 200)
    X, y = np.c_[start, start + length], rng.gamma(400, np.exp(length / 3) / 400)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = fr.GammaRegressor(alpha=0, fit_intercept=False).fit(X, y)
    coef = [*map(Fraction, model.coef_)]
    ratio = y / np.exp([float(Fraction(a) * coef[0] + Fraction(b) * coef[1]) for a, b in X])
    assert_allclose(model.coef_, [-1 / 3, 1 / 3], atol=0.01)
    assert_allclose(model.solution_.objective, np.mean(ratio - 1 - np.log(ratio)), rtol=1e-11)
