"""Wide GLMs under a ridge, whose Newton steps go through the products of the rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import fastreg as fr
from fastreg.solvers.glm.row_gram import Woodbury

N, P = 40, 600


@pytest.fixture(params=[0, 2**21], ids=["large", "small"])
def solves(request, monkeypatch, compiled):
    """The diagonal gets one slow step. The list grows with each solve through the rows."""
    monkeypatch.setattr("fastreg.solvers.choose.SMALL_GLM", request.param)
    monkeypatch.setattr("fastreg.solvers.choose.row_gram_passes", lambda n_rows: 1)
    monkeypatch.setattr("fastreg.solvers.glm.row_gram.BLOCK_SIZE", 0)  # for several strips
    found, solve = [], Woodbury.solve
    monkeypatch.setattr(Woodbury, "solve", lambda *given: found.append(given) or solve(*given))
    return found


@pytest.fixture
def X(rng):
    X = (rng.normal(size=(N, P)) + rng.normal(size=P)) * 10 ** rng.uniform(-1, 1, P)
    X[:, 5] = 0.0
    return X.astype(np.float32).astype(float)


def newton(X, y, weight, offset, ridge, mean, variance):
    """The optimum under a canonical link, from the full Hessian."""
    coef = np.zeros(X.shape[1])
    for _ in range(60):
        fitted = mean(X @ coef + offset)
        hessian = (X.T * weight * variance(fitted)) @ X + np.diag(ridge)
        step = np.linalg.solve(hessian, (weight * (fitted - y)) @ X + ridge * coef)
        coef -= step / max(1.0, np.abs(X @ step)[weight > 0].max())
        if np.abs(X @ step).max() < 1e-9:
            return coef
    raise AssertionError("The oracle did not converge.")


@pytest.mark.parametrize("hold", [np.asarray, np.asfortranarray, pd.DataFrame, np.float32])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_poisson_has_the_optimum_of_the_full_hessian(hold, fit_intercept, X, rng, solves):
    y, weight, offset = rng.poisson(3, N), rng.integers(0, 4, N), rng.normal(size=N) / 4
    factors = rng.uniform(0.5, 2, P)
    model = fr.PoissonRegressor(alpha=0.01, penalty_factor=factors, fit_intercept=fit_intercept)
    model.set_params(tol=1e-12).fit(hold(X), y, weight, offset=offset)
    ridge = np.append(0.01 * weight.sum() * factors, 1.0 - fit_intercept)
    whole = np.column_stack([X, np.full(N, 1.0 * fit_intercept)])
    best = newton(whole, y, weight, offset, ridge, np.exp, lambda mean: mean)
    assert_allclose(np.append(model.coef_, model.intercept_), best, atol=1e-6)
    assert solves and model.solution_.solver == "lbfgs" and model.solution_.n_passes < 300


@pytest.mark.parametrize("solves", [0], indirect=True)
def test_logistic_regression_with_class_weights_and_a_huge_mean(X, rng, solves):
    y, shift = rng.integers(0, 2, N), 2.0**30 * (np.arange(P) == 3)
    X[:, 3] = np.round(X[:, 3])
    model = fr.LogisticRegression(C=10, class_weight={0: 1, 1: 3}, tol=1e-10).fit(X + shift, y)
    whole, ridge = np.column_stack([X, np.ones(N)]), np.append(np.full(P, 0.1), 0.0)
    best = newton(whole, y, 1.0 + 2 * y, 0.0, ridge, expit, lambda mean: mean * (1 - mean))
    assert_allclose(model.coef_[0], best[:-1], atol=1e-5)
    assert solves


def test_a_solve_inverts_the_hessian(X, rng, solves):
    y = rng.poisson(3, N)
    fr.PoissonRegressor(alpha=0.1).fit(X, y)
    inverse, gradient = solves[0]
    centred = np.column_stack([X - X.mean(axis=0), np.ones(N)])
    hessian = (centred.T * inverse._root**2) @ centred + np.diag([0.1 * N] * P + [0.0])
    assert_allclose(inverse.solve(gradient)[0], np.linalg.solve(hessian, gradient[0]), atol=1e-9)


def test_a_ridge_too_weak_for_the_subtraction_takes_the_other_route(X, rng, solves):
    y = 1 + rng.poisson(3, N)
    model = fr.PoissonRegressor(alpha=1e-4).fit(X * 1e6, y)
    assert not solves
    assert_allclose(model.predict(X * 1e6), y, rtol=1e-4)


def test_an_indefinite_inverse_proves_nothing(X, rng, solves, monkeypatch):
    y = rng.poisson(3, N)
    best = fr.PoissonRegressor(alpha=0.1).fit(X, y).solution_.objective
    monkeypatch.setattr(Woodbury, "solve", lambda self, gradient: -1e6 * gradient)
    solution = fr.PoissonRegressor(alpha=0.1).fit(X, y).solution_
    assert solution.gap >= 0 and solution.objective == pytest.approx(best, rel=1e-6)


def test_threads_change_no_digit(X, rng, solves):
    y = rng.poisson(3, N)
    one, two = (fr.PoissonRegressor(alpha=0.01, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 2))
    assert_array_equal(one.coef_, two.coef_)
    assert solves
