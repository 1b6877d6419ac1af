"""Penalties too faint for the objective to show, on columns that leave several best fits.

The objective cannot tell those apart. So the oracle asks whether other coefficients with the same
predictions would be charged less.
"""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog

import fastreg as fr
from fastreg.solvers import choose
from sweep import pick, seeds
from sweep.verdict import fit_and_listen


def draw(rng, wide, repeats=False):
    """Wide rows, or tall ones with a multiple of a column and a full set of dummies."""
    if wide:
        X = rng.normal(size=pick(rng, (20, 60), (40, 300)))
        X *= rng.uniform(0.3, 3, X.shape[1])
        if repeats:
            X[-3:] = X[:3]
    else:
        X = rng.normal(size=(pick(rng, 400, 6000), 3))
        X = np.column_stack([X, 2.5 * X[:, 0], np.eye(5)[rng.integers(5, size=len(X))]])
    y = np.exp(0.2 * X[:, 0] + 0.3 * rng.normal(size=len(X)))
    return X, y, pick(rng, np.asarray, np.asfortranarray, sp.csr_array)


def faint(rng):
    return pick(rng, 10 ** -rng.uniform(11, 18), 10 ** -rng.uniform(18, 32), 1e-150, 1e-315)


def assert_least_squared(model, X, factors=1.0):
    scaled = (X - X.mean(axis=0) * model.fit_intercept) / np.sqrt(factors)
    coef = np.atleast_2d(model.coef_) * np.sqrt(factors)
    least = np.linalg.lstsq(scaled, scaled @ coef.T, rcond=1e-10)[0].T
    assert np.abs(coef - least).max() < 1e-4 * np.abs(least).max()


@seeds(40)
def test_ridge(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    X, y, hold = draw(rng, wide := pick(rng, True, False), pick(rng, True, False))
    if pick(rng, True, False):
        monkeypatch.setattr(choose, "LARGEST_WIDE_CHOLESKY", 0)
    factors = pick(rng, np.ones(X.shape[1]), rng.uniform(0.5, 2, X.shape[1]))
    solver = pick(rng, "auto", "cholesky", "svd", "sparse_cg" if wide else "auto")
    model = fr.Ridge(faint(rng), solver=solver, penalty_factor=factors)
    if pick(rng, True, False, False):
        model = fr.ElasticNet(model.alpha, l1_ratio=0, penalty_factor=factors)
    fit_and_listen(model.set_params(fit_intercept=pick(rng, True, False)).fit, hold(X), y)
    assert_least_squared(model, X, factors)
    full = np.column_stack([X, np.full(len(X), model.fit_intercept)])
    assert model.predict(X) == pytest.approx(full @ np.linalg.lstsq(full, y, rcond=1e-10)[0])


@seeds(20)
def test_ridge_with_free_columns(seed):
    rng = np.random.default_rng(seed)
    X, y, hold = draw(rng, wide=False)
    factors = np.ones(X.shape[1])
    factors[pick(rng, [0], [0, 3], [4], [0, 4, 5, 6, 7, 8])] = 0
    model = fr.Ridge(faint(rng), penalty_factor=factors).fit(hold(X), y)
    limit = fr.Ridge(1e-5, penalty_factor=factors).fit(X, y)
    assert model.coef_ * factors == pytest.approx(limit.coef_ * factors, abs=1e-5)
    assert model.predict(X) == pytest.approx(limit.predict(X), abs=1e-5)


@seeds(40)
def test_other_losses_under_a_ridge(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    X, y, hold = draw(rng, wide := pick(rng, True, False), pick(rng, True, False))
    if pick(rng, True, False):  # as if it were large
        monkeypatch.setattr(choose, "SMALL_GLM", 0)
        monkeypatch.setattr(choose, "LARGEST_WIDE_CHOLESKY", 0)
    alpha = faint(rng)
    model = pick(rng, fr.PoissonRegressor(alpha=alpha), fr.GammaRegressor(alpha=alpha))
    if pick(rng, True, False, False):
        model = fr.HuberRegressor(alpha=alpha)
    elif not wide and pick(rng, True, False):
        model = fr.LogisticRegression(C=1 / max(alpha, 1e-300))
        y = np.digitize(y, pick(rng, [1.0], [0.9, 1.2]))
    fit_and_listen(model.fit, hold(X), y)
    assert_least_squared(model, X)


@seeds(16)
def test_a_ridge_that_is_weak_beside_many_rows(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    for name in "SMALL_GLM", "FREE_HESSIAN_SECONDS", "CHEAP_HESSIAN_PASSES":
        monkeypatch.setattr(choose, name, 0)
    monkeypatch.setattr(choose, "hessian_seconds", lambda *_: 1.0)
    monkeypatch.setattr(choose, "LARGEST_HESSIAN", pick(rng, 1, 4096))
    X = rng.normal(size=(20_000, 3))
    y = X[:, 0] + rng.logistic(size=len(X)) > 0
    model = fr.LogisticRegression(C=10 ** rng.uniform(0, 4)).fit(np.c_[X, 2 * X[:, 0]], y)
    assert model.solution_.converged
    assert model.coef_[0, 3] == pytest.approx(2 * model.coef_[0, 0], rel=1e-2)


@seeds(8)
def test_conjugate_gradients_under_a_weak_ridge(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(choose, "FREE_CG_READS", 0)
    X = rng.normal(size=(20_000, 3))
    X, y = np.c_[X, 2 * X[:, 0]], X[:, 0] + rng.normal(size=len(X))
    assert_least_squared(fr.Ridge(10 ** -rng.uniform(5, 8), solver="sparse_cg").fit(X, y), X)


@seeds(30)
def test_l1(seed):
    rng = np.random.default_rng(seed)
    model = pick(rng, fr.Lasso(), fr.QuantileRegressor(), fr.PoissonRegressor(l1_ratio=1))
    X, y, hold = draw(rng, True, pick(rng, True, False))
    if "warm_start" in model.get_params() and pick(rng, True, False):
        model.set_params(alpha=1e-3, warm_start=True).fit(X, y[::-1])
    fit_and_listen(model.set_params(alpha=faint(rng)).fit, hold(X), y)
    centred = X - X.mean(axis=0)
    same = {"A_eq": np.hstack([centred, -centred]), "b_eq": centred @ model.coef_}
    least = linprog(np.ones(2 * X.shape[1]), **same).fun
    assert np.abs(model.coef_).sum() == pytest.approx(least, rel=1e-4)
    rival = type(model)(**{**model.get_params(), "alpha": 1e-7}).fit(X, y)
    assert model.predict(X)[3:-3] == pytest.approx(rival.predict(X)[3:-3], abs=1e-3)


@seeds(20)
def test_both_parts_of_an_elastic_net(seed):
    rng = np.random.default_rng(seed)
    X, y, hold = draw(rng, wide=False)
    X = np.column_stack([X[:, :4], X[:, 1]])
    kind, l1_ratio = pick(rng, fr.ElasticNet, fr.PoissonRegressor), pick(rng, 0.5, 0.05, 1e-9)
    model = kind(alpha=10 ** -rng.uniform(14, 32), l1_ratio=l1_ratio)
    fit_and_listen(model.fit, hold(X), y)
    # Each pair is split so that the penalty's slopes are in the ratio of the columns.
    for first, second, multiple in (0, 3, 2.5), (1, 4, 1.0):
        total = abs(both := model.coef_[first] + multiple * model.coef_[second])
        pull = (multiple - 1) * l1_ratio / (1 - l1_ratio)
        own = max((total - multiple * pull) / (1 + multiple**2), 0)
        assert model.coef_[first] == pytest.approx(np.sign(both) * own, abs=1e-2 * total)
