"""The two-pass ridge of wide arrays, and the solves of many targets at once."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model as sk

import fastreg as fr
from fastreg.solvers import choose
from fastreg.solvers.least_squares import dual, easy_dual
from fastreg.solvers.linalg import twofold
from fastreg.solvers.linalg.pivoting import pivot

HOLDERS = [np.array, np.asfortranarray, np.float32, pd.DataFrame]


def problem(rng, k=1):
    X = rng.normal(2, 1, (30, 200)).astype(np.float32).astype(float)
    X[:, 7] = 0
    return X, X[:, :5] @ rng.normal(size=(5, k)) + rng.normal(size=(30, k))


@pytest.fixture
def easy(monkeypatch):
    """Several strips, and no general route to fall back on."""
    monkeypatch.setattr(easy_dual, "_STRIP_SIZE", 1)
    monkeypatch.delattr(dual.ScaledColumns, "factorise")


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("k", [1, 3, 70])
@pytest.mark.parametrize("twist", ["plain", "weighted", "no_intercept", "factors"])
def test_ridge_is_scikit_learns(holder, k, twist, rng, easy):
    (X, y), intercept = problem(rng, k), twist != "no_intercept"
    weight = rng.integers(0, 4, 30) / 2 if twist == "weighted" else None
    factors = rng.uniform(0.2, 5, 200) if twist == "factors" else np.ones(200)
    model = fr.Ridge(3.0, fit_intercept=intercept, penalty_factor=factors, n_jobs=2)
    solution = model.fit(holder(X), y, weight).solution_
    expected = sk.Ridge(3.0, fit_intercept=intercept, solver="svd").fit(X / factors**0.5, y, weight)
    assert_allclose(model.coef_, expected.coef_ / factors**0.5, 1e-9, 1e-12)
    assert_allclose(model.intercept_, expected.intercept_, 1e-9)
    assert solution.n_passes == 2 and solution.gap_is_bound and not solution.coef[:, 7].any()
    residuals = y - X @ solution.coef.T - solution.intercept
    squares = np.sum((1 if weight is None else weight) * residuals.T**2, axis=1)
    assert_allclose(solution.objectives, squares + 3 * solution.coef**2 @ factors, 1e-11)
    assert_array_equal(
        solution.coef, model.set_params(n_jobs=1).fit(holder(X), y, weight).solution_.coef
    )


@pytest.mark.parametrize("options", [{}, {"alpha_per_target": True}, {"fit_intercept": False}])
@pytest.mark.parametrize("scoring", [None, "neg_root_mean_squared_error"])
def test_leave_one_out_refits_from_its_spectrum(options, scoring, rng, easy):
    (X, y), weight = problem(rng, 4), rng.uniform(0.5, 2, 30)
    options = {"alphas": np.geomspace(1, 1e4, 9), "scoring": scoring, **options}
    y[:, 0], y[:, 1] = X.sum(axis=1) - 400, rng.normal(size=30)
    model, expected = (home.RidgeCV(**options).fit(X, y, weight) for home in (fr, sk))
    for name in "alpha_", "best_score_", "coef_", "intercept_":
        assert_allclose(getattr(model, name), getattr(expected, name), 1e-8, 1e-11, err_msg=name)
    alone = fr.Ridge(model.alpha_, fit_intercept=model.fit_intercept).fit(X, y, weight)
    assert_allclose(model.solution_.objectives, alone.solution_.objectives, 1e-11)
    assert model.solution_.n_passes == 2


@pytest.mark.parametrize("column", [0.1, 1e9 + np.arange(30), 1e8 * np.cos(np.arange(30))])
@pytest.mark.parametrize("model", [fr.Ridge(), fr.RidgeCV()])
def test_a_hard_column_gets_the_general_route(column, model, rng, monkeypatch):
    X, y = problem(rng)
    X[:, 3] = column
    found = model.fit(X, y).coef_
    monkeypatch.setattr(choose, "easy_dual_suits", lambda *_: False)
    assert_array_equal(found, model.fit(X, y).coef_)


@pytest.mark.parametrize("model", [fr.Ridge(), fr.RidgeCV()])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_a_bad_value_is_named_even_in_a_row_without_weight(model, value, rng):
    X, y = problem(rng)
    X[4, 150] = value
    with pytest.raises(ValueError, match=r"olumn 150"):
        model.fit(X, y, (np.arange(30) != 4) | (value == 1e200))


@pytest.mark.parametrize("model", [fr.Ridge(), fr.RidgeCV(), fr.ElasticNet(l1_ratio=0)])
def test_rows_without_any_weight_are_refused(model, rng):
    with pytest.raises(ValueError, match="weight"):
        model.fit(*problem(rng), np.zeros(30))


def test_many_rows_are_solved_as_one_is(rng):
    X = rng.normal(size=(99, 40)) * 10 ** rng.uniform(-4, 4, 40) * (np.arange(40) != 5)
    gram, rows = X.T @ X, rng.normal(size=(64, 99)) @ X
    factor = pivot(gram, gram.diagonal()).leading(39)
    assert_allclose(factor.solve(rows), [factor.solve(row) for row in rows], 1e-9)


def test_exact_products_are_the_same_on_threads(rng, monkeypatch):
    left, right = (twofold.widened(rng.normal(size=shape)) for shape in [(5, 9), (11, 11)])
    monkeypatch.setattr(twofold, "_LEAST_THREADED", 0)
    found = twofold.product(left, right, 3, 9)
    assert_array_equal(found, twofold.product(left, right)[:, :, :9])
    assert_allclose(found[0], left[0] @ right[0, :9, :9], 1e-12)
