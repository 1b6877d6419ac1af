"""LinearRegression and Ridge against certified values, QR, the SVD and scikit-learn."""

import pickle
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
import reference
import scipy.linalg
import scipy.sparse as sp
import textbook
from hypothesis import given
from hypothesis import strategies as st
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

import fastreg as fr
from fastreg.data.threads import serial_blas
from fastreg.solvers import choose
from fastreg.solvers.statistics import column_stats

SOLVERS = ["cholesky", "svd", "dual", "cg"]


def stacked(model):
    return np.append([model.intercept_] * model.fit_intercept, model.coef_)


def in_chunks(model, X, y, rows, weight=None):
    for part in (slice(i, i + rows) for i in range(0, len(y), rows)):
        model.partial_fit(X[part], y[part], None if weight is None else weight[part])
    return model


def oracle(X, y, weight, ridge, intercept=True):
    """The least-norm solution of the weighted rows, stacked on the root of the penalty."""
    x_mean, y_mean = (np.average(part, axis=0, weights=weight) * intercept for part in (X, y))
    root = np.sqrt(weight)[:, None]
    rows = np.vstack([root * (X - x_mean), np.diag(np.sqrt(ridge))])
    targets = np.vstack([root * (y - y_mean), np.zeros((len(ridge), y.shape[1]))])
    coef = np.linalg.lstsq(rows, targets, rcond=1e-11)[0].T
    return coef, y_mean - coef @ x_mean, np.sum((rows @ coef.T - targets) ** 2)


@pytest.mark.kernels
@pytest.mark.parametrize("name", reference.NIST_DEGREES)
@pytest.mark.parametrize("route", ["cholesky", "svd", "partial_fit", "merged"])
def test_nist_certified_coefficients(name, route, reference_data):
    X, y, certified, _ = reference.nist(reference_data, name)
    model = fr.LinearRegression(fit_intercept="NoInt" not in name)
    if route == "partial_fit":
        in_chunks(model, X, y, 5)
    elif route == "merged":
        model.fit(
            sum(fr.Moments.from_data(X[i : i + 5], y[i : i + 5]) for i in range(0, len(y), 5))
        )
    else:
        model.set_params(solver=route).fit(X, y)
    assert reference.digits(stacked(model), certified) >= (7 if name == "Filip" else 13)


@pytest.mark.kernels
@pytest.mark.parametrize("padding", [0, 20])
@pytest.mark.parametrize("route", ["fit", "sparse", "stream", "partial_fit"])
def test_filip_keeps_its_digits_on_many_rows(padding, route, reference_data):
    X, y, certified, _ = reference.nist(reference_data, "Filip")
    X, y = np.tile(np.pad(X, ((0, 0), (0, padding))), (300, 1)), np.tile(y, 300)
    model = fr.LinearRegression()
    if route == "partial_fit":
        in_chunks(model, X, y, 5000)
    elif route == "stream":
        model.fit(fr.chunks(lambda: [(X, y)]))
    else:
        model.fit(sp.csr_array(X) if route == "sparse" else X, y)
    assert model.rank_ == 10
    assert reference.digits(stacked(model)[:11], certified) >= 6.5


@pytest.mark.parametrize("dataset", [reference.housing, reference.randhie])
def test_real_data_meets_a_qr_solve(dataset, reference_data):
    X, y = dataset(reference_data)
    Q, R = np.linalg.qr(np.column_stack([np.ones(len(y)), X]))
    model = fr.LinearRegression().fit(X, y)
    np.testing.assert_allclose(
        stacked(model), scipy.linalg.solve_triangular(R, Q.T @ y), rtol=1e-10
    )
    assert model.solution_.n_passes == 1


@pytest.mark.parametrize("solver", SOLVERS)
def test_textbook_line(solver):
    model = fr.LinearRegression(solver=solver).fit(*textbook.line())
    np.testing.assert_allclose(stacked(model), [4.21509616, 2.77011339], atol=5e-9)


def test_textbook_ridge():
    model = fr.Ridge(alpha=1, solver="cholesky", random_state=42).fit(*textbook.short_line())
    np.testing.assert_allclose(stacked(model), [1.00650911, 0.36280369], atol=5e-9)
    np.testing.assert_allclose(model.predict([[1.5]]), 1.55071465, atol=5e-9)


def test_textbook_ridge_of_degree_eleven():
    X, y = textbook.ten_points()
    model = fr.Ridge(10, fit_intercept=False).fit(np.vander(X[:, 0], 12, increasing=True), y)
    expected = [0.56502653, -0.12459547, 0.26772443, -0.15642405, 0.29249514, -0.10084392]
    expected += [0.22791769, 0.1648667, -0.05686718, -0.03906615, -0.00111673, 0.00101724]
    np.testing.assert_allclose(model.coef_, expected, atol=2e-8)


@pytest.mark.kernels
@pytest.mark.parametrize("solver", SOLVERS)
@given(
    seed=st.integers(0, 999),
    shape=st.sampled_from([(400, 15), (12, 7), (15, 40), (40, 90), (2, 3)]),
    alpha=st.sampled_from([0.0, 0.03, 50.0]),
    intercept=st.booleans(),
    standardize=st.booleans(),
    sparse=st.booleans(),
    n_free=st.sampled_from([0, 1]),
)
def test_every_option_meets_the_oracle(
    solver, seed, shape, alpha, intercept, standardize, sparse, n_free
):
    rng, (n, p) = np.random.default_rng(seed), shape
    X = rng.normal(1, 1, shape) * 10 ** rng.uniform(-0.5, 0.5, p) * (rng.random(shape) < 0.95)
    X[:, 0], X[:, 1] = rng.normal(size=n), 2 * X[:, 2]
    y, weight, factors = rng.normal(size=(n, 2)), rng.uniform(0.5, 2, n), rng.uniform(0.5, 2, p)
    factors[:n_free] = 0
    scale = np.sqrt(np.cov(X.T, aweights=weight, ddof=0).diagonal()) if standardize else np.ones(p)
    scale[scale == 0] = 1
    coef, offset, objective = oracle(X / scale, y, weight, alpha * factors, intercept)
    model = fr.Ridge(
        alpha,
        fit_intercept=intercept,
        standardize=standardize,
        penalty_factor=factors,
        solver=solver,
    ).fit(sp.csr_array(X) if sparse else X, y, weight)
    np.testing.assert_allclose(model.coef_ * scale, coef, atol=1e-8)
    np.testing.assert_allclose(model.intercept_, offset, atol=1e-7)
    assert model.solution_.objective == pytest.approx(objective, abs=1e-10)
    assert model.solution_.converged


def one_hot(rng, n):
    groups = [np.eye(levels)[rng.integers(0, levels, n)] for levels in (3, 7, 12)]
    numbers = rng.normal(size=(n, 3)) * [1e-3, 1, 1e3] + [0, 100, 0]
    return np.column_stack([*groups, numbers, numbers[:, 1] + 2])


@pytest.mark.kernels
@pytest.mark.parametrize("n", [60, 20_000])
@pytest.mark.parametrize("route", ["fit", "sparse", "weighted", "moments", "partial_fit"])
def test_dependent_columns_give_the_least_norm_and_the_rank(n, route, rng):
    X, y = one_hot(rng, n), rng.normal(size=(n, 1))
    weight = rng.uniform(0.1, 3, n) if route == "weighted" else np.ones(n)
    model = fr.LinearRegression()
    if route == "partial_fit":
        in_chunks(model, X, y, n // 7)
    elif route == "moments":
        model.fit(fr.Moments.from_data(X[::2], y[::2]) + fr.Moments.from_data(X[1::2], y[1::2]))
    else:
        model.fit(sp.csr_array(X) if route == "sparse" else X, y, weight)
    coef, intercept, _ = oracle(X, y, weight, np.zeros(26))
    singular = scipy.linalg.svdvals(np.sqrt(weight)[:, None] * (X - weight @ X / weight.sum()))
    assert model.rank_ == 22
    np.testing.assert_allclose(model.coef_, coef, rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(model.intercept_, intercept, atol=1e-7)
    np.testing.assert_allclose(model.singular_, singular, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("condition", [1e2, 1e4, 1e7, 1e10])
def test_error_grows_with_the_condition_number_not_its_square(condition, rng):
    left, right = (
        np.linalg.qr(rng.normal(size=(20_000, 30)))[0],
        np.linalg.qr(rng.random((30, 30)))[0],
    )
    X, coef = left * np.geomspace(1, 1 / condition, 30) @ right, rng.normal(size=30)
    model = fr.LinearRegression().fit(X, X @ coef)
    assert model.rank_ == 30
    assert np.abs(model.coef_ - coef).max() < max(5e-10, 1e-15 * condition)
    assert model.solution_.n_passes == (1 if condition < 1e3 else 2)


def test_wide_data_has_the_rank_and_singular_values_of_the_svd(rng):
    X, y = rng.normal(5, 1, (40, 300)), rng.normal(size=(40, 1))
    X[1] = X[0]
    model = fr.LinearRegression().fit(X, y)
    assert (model.solution_.solver, model.rank_) == ("dual", 38)
    np.testing.assert_allclose(model.coef_, oracle(X, y, np.ones(40), np.zeros(300))[0], atol=1e-13)
    np.testing.assert_allclose(model.singular_, scipy.linalg.svdvals(X - X.mean(0)), atol=1e-11)


@pytest.mark.parametrize("alpha", [0.0, 1.0])
@pytest.mark.parametrize("size", [1e4, 1e6, 1e9, 1e16])
def test_one_huge_column_does_not_drown_wide_data(alpha, size, rng):
    X, y = rng.normal(size=(30, 100)), rng.normal(size=30)
    X[:, 0] *= size
    wide, exact = (fr.Ridge(alpha, solver=solver).fit(X, y) for solver in ("dual", "cholesky"))
    np.testing.assert_allclose(wide.predict(X), exact.predict(X), atol=1e-9)
    np.testing.assert_allclose(wide.coef_, exact.coef_, atol=1e-9)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_hundred_thousand_features_meet_the_optimality_conditions(sparse, rng):
    X = (
        sp.random_array((2000, 100_000), density=2e-4, rng=rng)
        if sparse
        else rng.random((20, 10**5))
    )
    y = rng.normal(size=X.shape[0])
    model = fr.Ridge(0.5, tol=1e-22).fit(X, y)
    residual = y - model.predict(X)
    assert model.solver_ == ("cg" if sparse else "dual")
    np.testing.assert_allclose(X.T @ residual, 0.5 * model.coef_, atol=1e-9)
    assert abs(residual.sum()) < 1e-9


def test_millions_of_float32_rows_with_an_exact_target(rng):
    X = rng.integers(1_000, 10_000, (2_000_000, 3)).astype(np.float32)
    model = fr.LinearRegression().fit(X, X @ np.float32([1, -2, 3]) + 7)
    np.testing.assert_allclose(stacked(model), [7, 1, -2, 3], rtol=1e-10)
    assert (model.rank_, model.solution_.n_passes) == (3, 1)


@pytest.mark.parametrize("n", [10, 200_000])
def test_a_predictor_near_1e14_gives_the_exact_line(n):
    steps = np.arange(float(n))
    model = fr.LinearRegression().fit((1e14 + steps)[:, None], 2 * steps + 5)
    np.testing.assert_allclose(stacked(model), [5 - 2e14, 2], rtol=1e-15)


@given(seed=st.integers(0, 999), rows=st.sampled_from([1, 7, 255, 256, 700]), p=st.integers(1, 80))
def test_partial_fit_equals_fit(seed, rows, p):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(100, 1, (900, p)), rng.normal(size=(900, 2))
    weight = rng.integers(0, 3, 900)
    found = in_chunks(fr.Ridge(3, standardize=True), X, y, rows, weight)
    expected = fr.Ridge(3, standardize=True).fit(X, y, weight)
    np.testing.assert_allclose(found.predict(X), expected.predict(X), atol=1e-11)


@pytest.mark.parametrize("shape", [(600, 4), (30, 200)])
def test_partial_fit_continues_fit_and_a_pickle(shape, rng):
    X, y = rng.normal(size=shape), rng.normal(size=shape[0])
    model = fr.LinearRegression().fit(X[::2], y[::2]).partial_fit(X[1::4], y[1::4])
    model = pickle.loads(pickle.dumps(model)).partial_fit(X[3::4], y[3::4])
    np.testing.assert_allclose(stacked(model), stacked(fr.LinearRegression().fit(X, y)), atol=1e-13)


def test_partial_fit_solves_once_when_read_with_the_parameters_it_had(rng, monkeypatch):
    X, y = rng.normal(size=(900, 4)), rng.normal(size=900)
    expected, calls = fr.Ridge(2).fit(X, y), []
    solve = fr.estimators.least_squares.fit_least_squares
    monkeypatch.setattr(
        "fastreg.estimators.least_squares.fit_least_squares",
        lambda *args: calls.append(1) or solve(*args),
    )
    model = in_chunks(fr.Ridge(2), X, y, 10).set_params(alpha=1e6)
    assert not calls
    np.testing.assert_allclose(stacked(model), stacked(expected), atol=1e-14)
    assert len(calls) == 1


def test_partial_fit_copies_a_chunk_that_waits(rng):
    X, y, buffer = rng.normal(size=(40, 3)), rng.normal(size=40), np.empty((10, 3))
    model = fr.Ridge()
    for i in range(0, 40, 10):
        buffer[:] = X[i : i + 10]
        model.partial_fit(buffer, y[i : i + 10])
    np.testing.assert_allclose(stacked(model), stacked(fr.Ridge().fit(X, y)), atol=1e-14)


def test_partial_fit_says_when_fit_kept_no_moments(rng):
    X, y = rng.normal(size=(50, 5000)), rng.normal(size=50)
    with pytest.raises(ValueError, match="cannot continue"):
        fr.Ridge().fit(X, y).partial_fit(X, y)


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge"])
@pytest.mark.parametrize("targets", [(), (1,), (5,)])
@pytest.mark.parametrize("intercept", [True, False])
def test_values_and_shapes_are_scikit_learns(name, targets, intercept, rng):
    X, y, weight = rng.normal(size=(50, 4)), rng.normal(size=(50, *targets)), rng.random(50)
    ours, theirs = (
        getattr(library, name)(fit_intercept=intercept).fit(X, y, weight)
        for library in (fr, linear_model)
    )
    for read in (
        lambda model: model.coef_,
        lambda model: model.intercept_,
        lambda model: model.predict(X),
        lambda model: model.score(X, y, weight),
    ):
        np.testing.assert_allclose(read(ours), read(theirs), atol=1e-12, strict=True)


@pytest.mark.parametrize("solver", [*SOLVERS, "lsqr", "sag"])
def test_each_target_may_have_its_own_alpha(solver, rng):
    X, y, alphas = rng.normal(size=(50, 4)), rng.normal(size=(50, 3)), np.array([30.0, 0.1, 2.0])
    found = fr.Ridge(alphas, solver=solver).fit(X, y)
    np.testing.assert_allclose(found.coef_, linear_model.Ridge(alphas).fit(X, y).coef_, atol=1e-11)


def test_too_few_steps_warn_with_the_gap(rng):
    X, y = rng.normal(size=(50, 30)), rng.normal(size=50)
    with pytest.warns(ConvergenceWarning, match="after 2 iterations with a relative gap"):
        assert not fr.Ridge(solver="cg", max_iter=2).fit(X, y).solution_.converged


@pytest.mark.parametrize(
    "parameters",
    [
        {"alpha": -1},
        {"alpha": np.nan},
        {"alpha": [1, 2]},
        {"alpha": "big"},
        {"solver": "qr"},
        {"tol": -1},
        {"max_iter": 0},
        {"fit_intercept": "yes"},
        {"penalty_factor": [1, 1]},
        {"penalty_factor": [1, -1, 1]},
        {"n_jobs": 0},
    ],
    ids=str,
)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_bad_parameter_is_refused_by_name(parameters, method):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        getattr(fr.Ridge(**parameters), method)(np.eye(3), np.ones(3))


@pytest.mark.parametrize("twin", [False, True])
def test_a_large_factorisation_is_right_and_the_same_on_any_threads(twin, rng):
    X, coef = rng.normal(size=(1500, 1200)), rng.normal(size=1200)
    if twin:
        X[:, -1], coef[-1] = X[:, 0], coef[0]
    one, two = (fr.LinearRegression(n_jobs=n_jobs).fit(X, X @ coef) for n_jobs in (1, 3))
    assert one.rank_ == 1200 - twin
    np.testing.assert_allclose(one.coef_, coef, atol=1e-11)
    np.testing.assert_array_equal(one.coef_, two.coef_)


@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_wide_data_may_have_empty_rows_and_no_intercept(alpha, rng):
    X, y = rng.normal(size=(30, 100)), rng.normal(size=(30, 1))
    X[:3] = 0
    coef, _, objective = oracle(X, y, np.ones(30), np.full(100, alpha), intercept=False)
    model = fr.Ridge(alpha, fit_intercept=False).fit(X, y)
    np.testing.assert_allclose(model.coef_, coef[0], atol=1e-13)
    assert model.solution_.objective == pytest.approx(objective)


@pytest.mark.parametrize("degree", [120, 300])
def test_wide_and_nearly_singular_data_fits_as_well_as_a_truncated_svd(degree):
    X, y = textbook.parabola()
    powers = (X / 3) ** np.arange(1, degree + 1)
    powers = (powers - powers.mean(axis=0)) / powers.std(axis=0)
    truncated = np.sum((powers @ np.linalg.lstsq(powers, y, rcond=1e-8)[0] + y.mean() - y) ** 2)
    assert (
        np.sum((fr.LinearRegression().fit(powers, y).predict(powers) - y) ** 2) < truncated + 1e-6
    )


def exact_objective(X, y, alpha, coef, intercept):
    X, y, coef = (np.vectorize(Fraction)(part) for part in (X, y, coef))
    return float(np.sum((y - X @ coef - Fraction(intercept)) ** 2) + Fraction(alpha) * coef @ coef)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("p", [29, 33])
def test_a_column_near_1e12_does_not_lift_a_nearly_exact_fit(solver, p, rng):
    Z, y = np.round(rng.normal(size=(30, p)) * 1024) / 1024, rng.normal(size=(30, 1))
    X = Z + 1e12 * (np.arange(p) == 0)  # exactly
    optimum = oracle(Z, y, np.ones(30), np.full(p, 1e-7))[2]
    model = fr.Ridge(1e-7, solver=solver).fit(X, y[:, 0])
    reached = exact_objective(X, y[:, 0], 1e-7, model.coef_, model.intercept_)
    assert reached == pytest.approx(optimum, rel=1e-8)
    assert reached == pytest.approx(model.solution_.objective, rel=1e-8)


@pytest.mark.parametrize("solver", SOLVERS)
def test_an_intercept_that_no_double_holds_warns_with_the_true_gap(solver):
    """With a mean of 2**50, every best intercept lies between two multiples of 1/4 or 1/8."""
    steps = np.arange(-10.0, 11.0)
    X, y = 2.0**50 + steps[:, None], 1.5 * steps + 0.1 + 0.05 * np.cos(steps)
    optimum = oracle(steps[:, None], y[:, None], np.ones(21), np.zeros(1))[2]
    with pytest.warns(ConvergenceWarning, match="limited by rounding"):
        model = fr.LinearRegression(solver=solver).fit(X, y)
    reached = exact_objective(X, y, 0, model.coef_, model.intercept_)
    assert model.solution_.gap == pytest.approx(reached / optimum - 1, rel=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_a_wide_exact_fit_has_converged(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(89, 3)) @ rng.normal(size=(3, 100)) + 0.1 * rng.normal(size=(89, 100))
    y = rng.normal(size=89)
    model = fr.LinearRegression().fit(X, y)
    assert (model.solution_.solver, model.solution_.status) == ("dual", "converged")
    np.testing.assert_allclose(model.predict(X), y, atol=1e-9)


@pytest.mark.parametrize(("n", "p", "solver"), [(2000, 50, "cg"), (40, 200, "auto")])
@pytest.mark.parametrize("alpha", [0.0, 100.0])
def test_the_difference_of_two_timestamps_is_found(n, p, solver, alpha, rng, monkeypatch):
    monkeypatch.setattr("fastreg.solvers.choose.FREE_CG_READS", 0)
    X, seconds = rng.normal(size=(n, p)), rng.normal(size=n)
    X[:, 0] = 1.7e9 + 1e8 * X[:, 0]
    X[:, 1] = X[:, 0] + 30 * seconds
    y = X[:, 2] + seconds + rng.normal(size=n)
    found, best = (
        fr.Ridge(alpha, solver=name, standardize=not alpha).fit(X, y).solution_
        for name in (solver, "cholesky")
    )
    assert found.objective == pytest.approx(best.objective, rel=1e-8, abs=1e-12)


@pytest.mark.parametrize("rows", [5, 300])
@pytest.mark.parametrize("first", [5, 300])
@pytest.mark.parametrize(("size", "weight"), [(1, 1e305), (1e140, 1e30), (1e200, 1), (0, 1e308)])
def test_a_chunk_that_overflows_is_refused_and_leaves_no_trace(rows, first, size, weight, rng):
    X, y = rng.normal(size=(600, 3)), rng.normal(size=600)
    model = fr.Ridge().partial_fit(X[:first], y[:first])
    with pytest.raises(ValueError, match="too large"):
        model.partial_fit(size * X[:rows], y[:rows], np.full(rows, weight))
    model.partial_fit(X[first:], y[first:])
    np.testing.assert_allclose(stacked(model), stacked(fr.Ridge().fit(X, y)), atol=1e-14)


MANY_TARGETS = {
    "ridge": lambda X, Y: fr.Ridge(2).fit(X, Y),
    "no intercept": lambda X, Y: fr.Ridge(fit_intercept=False).fit(X, Y),
    "dependent": lambda X, Y: fr.LinearRegression().fit(np.hstack([X, X]), Y),
    "sparse": lambda X, Y: fr.LinearRegression().fit(sp.csr_array(np.hstack([X, X])), Y),
    "stream": lambda X, Y: fr.Ridge().fit(fr.chunks(lambda: [(X[:70], Y[:70]), (X[70:], Y[70:])])),
    "partial_fit": lambda X, Y: in_chunks(fr.Ridge(), X, Y, 70),
    "moments": lambda X, Y: fr.Ridge().fit(fr.Moments.from_data(X, Y)),
    "alphas": lambda X, Y: fr.Ridge(1.0 + 50 * (Y[0] > 0)).fit(X, Y),
    "dual alphas": lambda X, Y: fr.Ridge(1.0 + 50 * (Y[0] > 0), solver="dual").fit(X, Y),
    "leave-one-out": lambda X, Y: fr.RidgeCV([1, 50, 900], alpha_per_target=True).fit(X, Y),
    "folds": lambda X, Y: fr.RidgeCV([3.0], cv=2).fit(X, Y),
    "lasso": lambda X, Y: fr.Lasso(0.05, tol=1e-12).fit(X, Y),
}


@pytest.mark.parametrize("name", MANY_TARGETS)
def test_many_targets_take_linear_memory_and_are_fitted_as_a_few_are(name, rng):
    X, Y = (
        rng.normal(1, 1, size=(120, 10)),
        rng.normal(2, 3, size=(120, 3000)) - 2 * rng.random(3000),
    )
    few = MANY_TARGETS[name](X, Y[:, ::299])
    expected = few.coef_, few.intercept_
    tracemalloc.start()
    many = MANY_TARGETS[name](X, Y)
    found = many.coef_[::299], np.broadcast_to(many.intercept_, 3000)[::299]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 3000**2 / 1.5  # less than one matrix of targets by targets
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_smooth_spectra_are_fitted_by_a_few_steps_on_the_rows(rng):
    X = rng.normal(size=(700, 200)).cumsum(axis=1).cumsum(axis=1)
    y = X[:, [50]] / 100 + rng.normal(size=(700, 1))
    model = fr.Ridge(1e-3).fit(X[:600], y[:600])
    assert (model.solver_, model.solution_.n_passes < 12) == ("cg", True)
    coef = oracle(X[:600], y[:600], np.ones(600), np.full(200, 1e-3))[0]
    np.testing.assert_allclose(model.coef_, coef[0], atol=1e-9)
    objective = oracle(X, y, np.ones(700), np.full(200, 1e-3))[2]
    assert model.partial_fit(X[600:], y[600:]).solution_.objective == pytest.approx(objective)


@pytest.mark.parametrize("twist", ["plain", "weights", "far", "float32", "no_intercept"])
def test_many_weak_columns_are_as_accurate_as_by_qr(twist, rng, monkeypatch, small_blocks):
    monkeypatch.delattr("fastreg.solvers.statistics.measuring.refine")
    monkeypatch.setattr(choose, "FREE_EXACT_SUMS", 0)
    X = rng.normal(size=(700, 10)) @ rng.normal(size=(10, 150)) + 5e-4 * rng.normal(size=(700, 150))
    X = (X + 1e3 * (twist == "far")).astype(np.float32 if twist == "float32" else float)
    y, centred = X[:, 0] + rng.normal(size=700), twist != "no_intercept"
    weight = rng.uniform(0.1, 3, 700) * (np.arange(700) >= 350) if twist == "weights" else None
    with monkeypatch.context() as patch:
        patch.delattr("fastreg.solvers.linalg.factor.Factor._weak")
        model = fr.LinearRegression(fit_intercept=centred).fit(X, y, weight)
    assert (model.rank_, model.solution_.n_passes) == (150, 2)

    root = np.sqrt(np.ones(700) if weight is None else weight)
    rows = np.column_stack([X.astype(float) - 1e3 * (twist == "far"), np.ones((700, 1 * centred))])
    Q, R = np.linalg.qr(rows * root[:, None])
    coef = np.linalg.solve(R, Q.T @ (y * root))
    variance = np.sum((root * (y - rows @ coef)) ** 2) / (np.count_nonzero(root) - len(coef))
    errors = np.sqrt(variance * np.sum(np.linalg.inv(R) ** 2, axis=1))[:150]
    np.testing.assert_allclose(model.coef_, coef[:150], 0, 1e-10 * np.abs(coef).max())
    np.testing.assert_allclose(model.summary().stderr[-150:], errors, 1e-10)


@pytest.mark.parametrize("alpha", [0.0, 0.5])
def test_the_dual_keeps_thin_columns_sparse(alpha, rng, monkeypatch):
    monkeypatch.delattr("fastreg.solvers.least_squares.dual.ScaledColumns._dense_rows")
    X = sp.random_array((40, 900), density=0.02, rng=rng).toarray()
    X[:, 0] = rng.normal(30, 1, 40)
    X[1] = X[2]
    y, weight = rng.normal(size=(40, 1)), rng.uniform(0.5, 2, 40)
    model = fr.Ridge(alpha).fit(held := sp.csr_array(X), y, weight)
    assert model.solver_ == "dual" and np.array_equal(held.toarray(), X)
    np.testing.assert_allclose(
        model.coef_, oracle(X, y, weight, np.full(900, alpha))[0][0], atol=1e-10
    )


@pytest.mark.parametrize(("spread", "solver"), [(0, "cg"), (6, "cholesky")])
@serial_blas
def test_many_sparse_columns_try_conjugate_gradients_first(
    spread, solver, rng, monkeypatch, tmp_path
):
    monkeypatch.setattr("fastreg.solvers.choose.LARGEST_SPARSE_CHOLESKY", 400)
    codes = rng.integers(200, size=(2000, 2))
    X = np.hstack([np.eye(200)[column] for column in codes.T]) * np.logspace(0, spread, 400)
    y = rng.normal(size=(2000, 1))
    model = fr.LinearRegression().fit(sp.csr_array(X), y)
    assert model.solution_.solver == solver
    assert model.solution_.objective == pytest.approx(oracle(X, y, np.ones(2000), np.zeros(400))[2])
    fr.save(model, tmp_path / "model.npz")
    model = fr.load(tmp_path / "model.npz")
    assert model.rank_ == 398 and model.summary().df_residual == 2000 - 399
    singular = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)
    np.testing.assert_allclose(model.singular_[:398], singular[:398], rtol=1e-6)
    model.partial_fit(sp.csr_array(X[:900]), -y[:900])
    both = np.vstack([X, X[:900]]), np.vstack([y, -y[:900]])
    assert model.solution_.objective == pytest.approx(
        oracle(*both, np.ones(2900), np.zeros(400))[2]
    )
    assert model.rank_ == 398


@pytest.mark.parametrize("alpha", [0.0, 0.5])
@pytest.mark.parametrize("solver", ["auto", "dual", "cg"])
def test_empty_columns_are_left_out_of_the_solve(alpha, solver, rng, monkeypatch):
    X = sp.random_array((30, 5000), density=1e-3, rng=rng, format="csr")
    y, weight, factors = rng.normal(size=(30, 2)), rng.uniform(0.5, 2, 30), rng.uniform(1, 2, 5000)
    used = np.unique(X.indices)
    coef, intercept, _ = oracle(X[:, used].toarray(), y, weight, alpha * factors[used])
    widths, measure = [], column_stats.column_stats
    monkeypatch.setattr(
        column_stats, "column_stats", lambda rows: widths.append(rows.n_features) or measure(rows)
    )
    model = fr.Ridge(alpha, solver=solver, penalty_factor=factors).fit(X, y, weight)
    assert widths == [len(used)] and np.count_nonzero(model.coef_) == coef.size
    np.testing.assert_allclose(model.coef_[:, used], coef, atol=1e-8)
    np.testing.assert_allclose(model.intercept_, intercept, atol=1e-8)


@pytest.mark.parametrize("value", [np.nan, 1e200])
def test_a_bad_value_among_empty_columns_is_found_in_its_own(value):
    X = sp.csr_array(([1.0, value, 2.0], ([0, 1, 2], [7, 4000, 4500])), (3, 5000))
    with pytest.raises(ValueError, match="olumn 4000"):
        fr.Ridge().fit(X, [1, 2, 3])


@pytest.mark.parametrize("alpha", [0.0, 0.5])
def test_conjugate_gradients_read_sparse_columns_in_place(alpha, rng, monkeypatch):
    monkeypatch.setattr("fastreg.data.columns.BLOCK_SIZE", 2**8)
    monkeypatch.delattr("fastreg.data.storage.base.Storage.residual_gradient")
    X = sp.random_array((200, 40), density=0.2, rng=rng, format="csc")
    y, weight = rng.normal(size=(200, 2)), rng.uniform(0.5, 2, 200)
    coef = oracle(X.toarray(), y, weight, np.full(40, alpha))[0]
    np.testing.assert_allclose(
        fr.Ridge(alpha, solver="cg").fit(X, y, weight).coef_, coef, atol=1e-9
    )


@pytest.mark.parametrize("twin", [False, True])
def test_uneven_columns_are_preconditioned_and_keep_the_least_norm(twin, rng):
    X = sp.random_array((2000, 100), density=0.1, rng=rng).toarray() * np.geomspace(1, 100, 100)
    X[:, 0] = 3 * X[:, 1] if twin else X[:, 0]
    y = rng.normal(size=(2000, 1))
    model = fr.LinearRegression(solver="cg").fit(sp.csr_array(X), y)
    assert model.solution_.n_passes < 80
    coef = oracle(X, y, np.ones(2000), np.zeros(100))[0]
    np.testing.assert_allclose(model.coef_, coef, atol=1e-8)
