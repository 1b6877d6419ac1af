"""Small tables are fitted in plain NumPy, so that a first fit does not wait for the compiler."""

import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import fastreg as fr
from fastreg.solvers import choose
from fastreg.solvers.linalg.twofold import few_dots

FIRST_FITS = """
import numpy as np
from numba.core.dispatcher import Dispatcher
import fastreg as fr

Dispatcher.compile = lambda kernel, signature: exit(f"{kernel.__name__} was needed")
rng = np.random.default_rng(0)
for n, p in (2000, 20), (3000, 5), (2000, 1), (100, 5), (30, 12), (12, 2):
    X, y = rng.normal(size=(n, p)), rng.gamma(2, size=n)
    for model in (
        fr.LinearRegression(), fr.Ridge(), fr.Ridge(fit_intercept=False), fr.PoissonRegressor(),
        fr.GammaRegressor(alpha=0), fr.TweedieRegressor(power=1.5),
        fr.GeneralizedLinearRegressor(family="negative.binomial"), fr.Lasso(0.01),
        fr.ElasticNet(0.01, positive=True), fr.HuberRegressor(), fr.QuantileRegressor(alpha=0.01),
    ):
        for rows in X, X.astype(np.float32), np.asfortranarray(X):
            model.fit(rows, y).fit(rows, y, sample_weight=y)
    fr.lasso_path(X, y)
    fr.LogisticRegression(l1_ratio=1).fit(X, y > 2)
    fr.GeneralizedLinearRegressorCV(family="poisson", alphas=[0.1], cv=2).fit(X, y)
    fr.LogisticRegression().fit(X, y > 2).fit(X, np.digitize(y, [1, 2]))
    fr.LinearRegression().fit(X, np.c_[y, y**2]).summary(target=1)
powers = np.vander(np.arange(21.0), 6)
for X in powers, powers[:, [0, 0, 3]], rng.normal(size=(4, 9)), np.ones((1, 1)):
    for model in fr.LinearRegression(), fr.Ridge():
        model.fit(X, rng.normal(size=len(X)))
"""


def test_first_fits_call_no_kernel():
    done = subprocess.run([sys.executable, "-c", FIRST_FITS], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    "model",
    [
        fr.LinearRegression(),
        fr.LinearRegression(fit_intercept=False),
        fr.Ridge(standardize=True),
        fr.Lasso(0.01),
        fr.LassoCV(alphas=10),
        fr.HuberRegressor(),
        fr.PoissonRegressor(alpha=0),
        fr.TweedieRegressor(power=1.5, alpha=0.01, l1_ratio=0.5),
        fr.LogisticRegression(),
    ],
    ids=str,
)
@pytest.mark.parametrize("dependent", [False, True])
def test_they_agree_with_the_kernels(rng, monkeypatch, model, dependent):
    X = rng.normal(size=(1000, 12)) * np.geomspace(0.01, 100, 12) + rng.normal(size=12)
    X[:, 0] = X[:, 1] if dependent else X[:, 0]
    y, weight = rng.poisson(np.exp(X[:, 5])).clip(0, 2), rng.integers(0, 3, 1000)
    found = clone(model).fit(X, y, sample_weight=weight)
    monkeypatch.setattr(choose, "LARGEST_UNCOMPILED", 0)
    expected = clone(model).fit(X, y, sample_weight=weight)
    assert found.solution_.converged
    assert found.solution_.objective == pytest.approx(expected.solution_.objective, rel=1e-11)
    assert_allclose(X @ found.coef_.T, X @ expected.coef_.T, atol=1e-5)


def easy_table(rng, n=100, p=5):
    Z = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    return (Z + rng.uniform(-1, 1, p)) * np.geomspace(1e-3, 1e3, p), Z.mean(axis=1)


def exact_ridge(X, y, weight, alpha, fit_intercept):
    """The coefficients and the intercept, by elimination in fractions."""
    A = np.vectorize(Fraction, [object])(np.column_stack([X, np.ones(len(X)), y]))
    A = A if fit_intercept else np.delete(A, -2, axis=1)
    system = A[:, :-1].T * np.vectorize(Fraction, [object])(weight) @ A
    system[np.diag_indices(X.shape[1])] += alpha
    for j in range(len(system)):
        row = system[j] / system[j, j]
        system -= np.outer(system[:, j], row)
        system[j] = row
    return np.append(system[:, -1].astype(float), [] if fit_intercept else 0.0)


@pytest.mark.parametrize("alpha", [0, 2])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("weighted", [False, True])
def test_an_easy_table_keeps_thirteen_digits(rng, monkeypatch, alpha, fit_intercept, weighted):
    monkeypatch.delattr("fastreg.solvers.least_squares.fit._fit_any")
    X, signal = easy_table(rng)
    y, weight = signal[:, None] + 3 + rng.normal(size=(100, 2)), rng.integers(0, 4, 100) ** weighted
    model = fr.Ridge(alpha, fit_intercept=fit_intercept).fit(X, y, weight if weighted else None)
    found = np.column_stack([model.coef_, model.solution_.intercept])
    expected = np.array([exact_ridge(X, own, 1.0 * weight, alpha, fit_intercept) for own in y.T])
    assert_allclose(found, expected, rtol=1e-13)
    objective = weight @ (y - model.predict(X)) ** 2 + alpha * (model.coef_**2).sum(axis=1)
    assert_allclose(model.solution_.objectives, objective, rtol=1e-13)
    assert model.solution_.converged and model.solution_.gap < 1e-24
    twice = [exact_ridge(X, own, weight + 1.0, alpha, fit_intercept)[:-1] for own in y.T]
    monkeypatch.undo()
    assert_allclose(model.partial_fit(X, y).coef_, twice, rtol=1e-12)


@pytest.mark.parametrize("flaw", ["dependent", "far", "cancelling", "perfect"])
def test_a_table_that_is_not_easy_gets_its_exact_answer(rng, flaw):
    X, signal = easy_table(rng)
    y = signal + 3 + rng.normal(size=100)
    if flaw == "dependent":
        X[:, 0] = X[:, 1] + 1e-3 * X[:, 0]
    elif flaw == "far":
        X[:, 2] += 1e9
    elif flaw == "cancelling":
        X[:, 2] += 3000
        y = X[:, 2] + rng.normal(size=100) / 100
    else:
        y = X @ X.std(axis=0) ** -1 + 3
    model = fr.LinearRegression().fit(X, y)
    expected = exact_ridge(X, y, np.ones(100), 0, True)
    assert_allclose(np.append(model.coef_, model.intercept_), expected, rtol=5e-16)


@pytest.mark.parametrize(
    "model",
    [
        fr.LogisticRegression(),
        fr.LogisticRegression(C=np.inf),
        fr.LogisticRegression(fit_intercept=False, penalty_factor=[0, 1, 2, 3, 4]),
        fr.PoissonRegressor(standardize=True),
    ],
    ids=str,
)
def test_plain_newton_steps_reach_the_general_solvers_optimum(rng, monkeypatch, model):
    X, signal = easy_table(rng)
    y, weight = (signal + rng.logistic(size=100) > 0) * 1, rng.integers(0, 4, 100)
    beside = {"sample_weight": weight, "offset": rng.normal(size=100) / 4}
    with monkeypatch.context() as patch:
        patch.delattr("fastreg.solvers.glm.fit.prepare")
        found = clone(model).fit(X, y, **beside).solution_
    monkeypatch.setattr(choose, "FEW_FEATURES", 0)
    expected = clone(model).fit(X, y, **beside).solution_
    assert found.converged and found.gap < 1e-20 and found.gap_is_bound == expected.gap_is_bound
    assert found.objective == pytest.approx(expected.objective, rel=1e-13)
    assert_allclose(found.coef, expected.coef, rtol=1e-8)
    assert_allclose(found.intercept, expected.intercept, rtol=1e-8)


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("shared", [0, 5])
def test_a_path_by_pivots_meets_the_optimality_conditions(
    rng, monkeypatch, l1_ratio, positive, shared
):
    monkeypatch.delattr("fastreg.solvers.elastic_net.quadratic.descend")
    X = (rng.normal(size=(60, 15)) + shared * rng.normal(size=(60, 1))) * np.geomspace(0.1, 10, 15)
    X -= X.mean(axis=0)
    y = X / X.std(axis=0) @ np.resize([2, -1, 0.5], 15) + rng.normal(size=60)
    alphas, coef, _ = fr.enet_path(X, y, l1_ratio=l1_ratio, positive=positive)
    slope = X.T @ (y[:, None] - X @ coef) / (60 * alphas) - (1 - l1_ratio) * coef
    assert not coef[:, 0].any() and coef[:, 1].any() and (coef.min() >= 0 or not positive)
    assert_allclose(slope[coef != 0], l1_ratio * np.sign(coef[coef != 0]), rtol=1e-9)
    assert (slope if positive else np.abs(slope)).max() <= l1_ratio * (1 + 1e-9)


def test_a_solve_in_doubles_keeps_the_digits_of_a_timestamp(rng):
    X = rng.integers(-99, 99, (2000, 8)) + np.array([0, 0, 0, 0, 0, 0, 0, 1.7e12])
    coef = np.arange(1, 9) / 4
    model = fr.LinearRegression().fit(X, X @ coef + 5 + rng.normal(size=2000))
    assert model.solution_.converged and model.solution_.gap < 1e-9
    exact = fr.LinearRegression().fit(X, X @ coef + 5)
    assert_allclose(exact.coef_, coef, rtol=1e-14)


@pytest.mark.parametrize(("n", "p"), [(1, 1), (7, 12), (100, 5), (3000, 2)])
@pytest.mark.parametrize("spread", [0, 1, 40])
def test_sums_in_numpy_keep_thirty_digits(rng, n, p, spread):
    X = (rng.standard_t(2, (n, p)) + rng.choice([0, 1e6], p)) * 10.0 ** rng.integers(-50, 50, p)
    X[:, 0] = X[:, 0] if p < 5 else 0.1
    weight = np.exp(spread * rng.normal(size=n)) * (np.arange(n) % 5 < 4 + (not spread))
    found = fr.Moments.from_data(X, None, weight if spread else None)
    table, weight = (np.vectorize(Fraction, [object])(values) for values in (X, weight))
    mean = weight @ table / weight.sum()
    cross = (table - mean).T * weight @ (table - mean)
    size = np.sqrt(cross.diagonal().astype(float))
    mean_size = np.abs(found.mean) + size / found.weight**0.5
    # The centring squares what the rounding of a mean leaves, in doubles.
    size = np.where(size > 0, size + 1e-8 * found.weight**0.5 * np.abs(found.mean), 0)
    for ours, exact, scale in (
        (found.twofold_cross, cross, np.outer(size, size)),
        (found.twofold_mean, mean, mean_size),
    ):
        miss = np.vectorize(Fraction, [object])(ours).sum(axis=0) - exact
        assert (np.abs(miss.astype(float)) <= 1e-31 * scale).all()


def test_dot_products_in_numpy_keep_thirty_digits(rng):
    def twofold(*shape):
        high = rng.normal(size=shape) * 10.0 ** rng.integers(-9, 9, shape)
        return np.array([high, high * rng.normal(size=shape) / 2**54])

    def exact(values):
        return np.vectorize(Fraction, [object])(values).sum(axis=0)

    rows, vector = twofold(50, 30), twofold(30)
    start = np.array([-rows[0] @ vector[0], np.zeros(50)])  # so that 15 digits cancel
    miss = exact(few_dots(rows, vector, start)) - (exact(start) + exact(rows) @ exact(vector))
    assert (np.abs(miss.astype(float)) < 1e-30 * (np.abs(rows[0]) @ np.abs(vector[0]))).all()
