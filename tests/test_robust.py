"""Quantile and Huber regression, against linear programs, scikit-learn and known lines."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from reference import randhie
from robust_oracles import huber, linear_program, pinball, reweighted_least_squares
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

import fastreg as fr
from fastreg.cli import main
from fastreg.solvers import choose
from fastreg.solvers.robust.problem import RobustLoss

MANY = 12_000  # rows, which are not all held
sizes = pytest.mark.parametrize("n", [200, MANY])
both = pytest.mark.parametrize(
    "model", [fr.HuberRegressor(), fr.QuantileRegressor(alpha=0)], ids=["huber", "quantile"]
)


def heavy_tails(rng, n, p=4):
    X = rng.normal(size=(n, p))
    return X, X[:, :4] @ [1, -2, 0, 0.5] + 3 + rng.standard_t(2, n)


def chunked(X, y):
    return fr.chunks(lambda: zip(np.array_split(X, 7), np.array_split(y, 7), strict=True))


def assert_solves_the_linear_program(model, X, y, store=np.asarray):
    weight, l1 = np.ones(len(y)), np.full(X.shape[1], model.alpha)

    def objective(coef, intercept):
        return pinball(y - X @ coef - intercept, weight, model.quantile) + l1 @ np.abs(coef)

    model.fit(store(X), y)
    reached = objective(model.coef_, model.intercept_)
    assert reached <= objective(*linear_program(X, y, weight, model.quantile, l1)) * (1 + 1e-8)
    assert model.solution_.objective == pytest.approx(reached, rel=1e-10)


def assert_minimises_huber(model, X, y, store=np.asarray):
    weight, l2 = np.ones(len(y)), np.full(X.shape[1], model.alpha)

    def objective(coef, intercept, scale):
        return huber(y - X @ coef - intercept, weight, scale, model.epsilon) + l2 @ coef**2

    model.fit(store(X), y)
    reached = objective(model.coef_, model.intercept_, model.scale_)
    rival = objective(*reweighted_least_squares(X, y, weight, model.epsilon, l2, steps=40))
    assert reached <= rival * (1 + 1e-7)
    assert model.solution_.objective == pytest.approx(reached, rel=1e-8)


@pytest.mark.parametrize("name", ["HuberRegressor", "QuantileRegressor"])
def test_the_defaults_are_scikit_learns(name):
    theirs, ours = getattr(linear_model, name)().get_params(), getattr(fr, name)().get_params()
    assert {key for key in theirs if ours[key] != theirs[key]} <= {"tol"}


@pytest.mark.kernels
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_quantile_matches_scikit_learn(fit_intercept, rng):
    (X, y), weight = heavy_tails(rng, 200), rng.uniform(0, 2, 200)
    options = {"quantile": 0.8, "alpha": 0.03, "fit_intercept": fit_intercept}
    ours = fr.QuantileRegressor(**options).fit(X, y, weight)
    theirs = linear_model.QuantileRegressor(**options).fit(X, y, weight)
    assert_allclose(ours.coef_, theirs.coef_, rtol=1e-10)  # and so the same zeros
    assert ours.intercept_ == pytest.approx(theirs.intercept_, rel=1e-10)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y))


@pytest.mark.kernels
@sizes
def test_huber_matches_scikit_learn(n, rng):
    (X, y), weight = heavy_tails(rng, n), rng.uniform(0, 2, n)
    ours = fr.HuberRegressor(alpha=5).fit(X, y, weight)
    theirs = linear_model.HuberRegressor(alpha=5, tol=1e-9).fit(X, y, weight)
    assert ours.solution_.solver == ("newton" if n == MANY else "interior_point")
    for name in "coef_", "intercept_", "scale_":
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-3)
    assert (ours.outliers_ != theirs.outliers_).mean() < 1e-3


@pytest.mark.parametrize("scale", [0.0, 0.7])
def test_the_slope_is_the_derivative_of_the_loss(scale, rng):
    loss, one = RobustLoss(-1.35, 0.4), np.ones(1)
    for r in rng.normal(size=(20, 1)):
        rise = loss.total(r + 1e-6, scale, one) - loss.total(r - 1e-6, scale, one)
        assert rise / 2e-6 == pytest.approx(loss.slope(r, scale)[0], abs=1e-6)


@pytest.mark.parametrize("quantile", [0.5, 0.9])
def test_real_data_reaches_the_linear_program(quantile, reference_data):
    wages = pd.get_dummies(pd.read_csv(reference_data / "cps1988.csv"))
    for X, y in randhie(reference_data), (wages.drop(columns="wage"), wages.wage):
        model = fr.QuantileRegressor(quantile=quantile, alpha=0)
        assert_solves_the_linear_program(model, X.to_numpy(float), y.to_numpy(float))
        assert model.solution_.solver == "working_rows"


@sizes
@pytest.mark.parametrize(("quantile", "alpha"), [(0.5, 0), (0.8, 0.01), (0.001, 0)])
@pytest.mark.parametrize("flags", [False, True])
def test_counts_with_many_ties(n, quantile, alpha, flags, rng):
    X = rng.integers(0, 2, (n, 4)) * 1.0 if flags else rng.normal(size=(n, 4))
    y = rng.poisson(np.exp(X @ [0.4 if flags else 0.05, 0.1, 0, 0])) * 1.0
    model = fr.QuantileRegressor(quantile=quantile, alpha=alpha)
    assert_solves_the_linear_program(model, X, y)
    assert model.solution_.n_passes <= 12


def test_a_median_among_ties_is_exact(rng):
    X, y = rng.normal(size=(MANY, 4)), rng.poisson(2, MANY)
    model = fr.QuantileRegressor(alpha=0).fit(X, y)
    assert_array_equal(model.predict(X), 2)


@pytest.mark.parametrize("quantile", [0.001, 0.999])
def test_extreme_quantiles(quantile, rng):
    model = fr.QuantileRegressor(quantile=quantile, alpha=0)
    assert_solves_the_linear_program(model, *heavy_tails(rng, MANY))


@pytest.mark.parametrize(("n", "heavy", "quantile"), [(2000, 1e4, 0.01), (20_000, 1e6, 0.5)])
def test_five_heavy_rows(n, heavy, quantile, rng):
    X = rng.normal(size=(n, 5))
    y, weight = X.sum(axis=1) + rng.standard_t(3, n), np.where(np.arange(n) < 5, heavy, 1.0)
    model = fr.QuantileRegressor(quantile=quantile, alpha=0).fit(X, y, weight)
    coef, intercept = linear_program(X, y, weight, quantile, np.zeros(5))
    least = pinball(y - X @ coef - intercept, weight, quantile)
    assert pinball(y - model.predict(X), weight, quantile) <= least * (1 + 1e-7)


def test_rare_dummy_columns_that_a_sample_misses(rng):
    X, y = heavy_tails(rng, MANY)
    level = rng.permutation(np.pad(np.arange(1, 9).repeat(np.arange(1, 9)), (0, MANY - 36)))
    X, y = np.column_stack([X, level[:, None] == np.arange(9)]), y + 30 * np.sin(level)
    assert_solves_the_linear_program(fr.QuantileRegressor(alpha=0), X, y)
    assert_minimises_huber(fr.HuberRegressor(), X, y)


@sizes
@pytest.mark.parametrize("model", [fr.HuberRegressor, fr.QuantileRegressor])
def test_twin_columns_share_their_coefficient(n, model, rng):
    X, y = heavy_tails(rng, n + 1)
    single = model(alpha=0).fit(X, y).coef_
    twins = model(alpha=0).fit(np.column_stack([X, X[:, 0] + 2]), y).coef_
    assert_allclose(twins[[0, 4]], single[0] / 2, rtol=1e-3)


@sizes
@both
@pytest.mark.parametrize("outlier", [0, 100, 1e30])
@pytest.mark.parametrize("first", [0, 1.7e12], ids=["plain", "milliseconds"])
def test_an_exact_line(n, model, outlier, first):
    X, y = first + 1000.0 * np.arange(n)[:, None], 0.37 * np.arange(n) + 2
    y[7] += outlier
    model.fit(X, y)
    assert model.coef_[0] == pytest.approx(0.37e-3, rel=1e-9)
    assert model.intercept_ == pytest.approx(2 - 0.37e-3 * first, rel=1e-9)
    if isinstance(model, fr.HuberRegressor):
        assert 0 < model.scale_ < 1e-5
        assert np.flatnonzero(model.outliers_).tolist() == ([7] if outlier else [])


@sizes
@both
def test_two_timestamps_whose_difference_holds_the_signal(n, model, rng):
    start, length = np.round(1.7e12 + 1e10 * rng.normal(size=n)), rng.integers(0, 100, n)
    y = length / 10 + rng.standard_t(2, n)
    expected = model.fit(np.column_stack([start, length]), y).coef_[1]
    found = model.fit(np.column_stack([start, start + length]), y).coef_[1]
    assert found == pytest.approx(expected, rel=1e-4)


@sizes
@both
def test_the_size_of_an_outlier_does_not_matter(n, model, rng):
    X, y = heavy_tails(rng, n + 1)
    y[5] = 1e3
    expected = model.fit(X, y).coef_
    y[5] = 1e30
    assert_allclose(model.fit(X, y).coef_, expected, atol=1e-3 if n == MANY else 1e-9)


@pytest.mark.parametrize("model", [fr.HuberRegressor, fr.QuantileRegressor])
@pytest.mark.parametrize("unit", [1e-200, 1e100])
def test_the_unit_of_y_does_not_matter(model, unit, rng):
    X, y = heavy_tails(rng, MANY)
    expected = model(alpha=0).fit(X, y).coef_
    assert_allclose(model(alpha=0).fit(X, y * unit).coef_ / unit, expected, atol=1e-4)


@sizes
@pytest.mark.parametrize("model", [fr.HuberRegressor, fr.QuantileRegressor])
def test_nothing_to_fit(n, model, rng):
    fitted = model(fit_intercept=False).fit(np.zeros((n, 2)), rng.normal(size=n))
    assert not fitted.coef_.any()


@sizes
def test_huber_on_mostly_zeros_has_no_scale(n, rng):
    X, y = rng.normal(size=(n, 3)), rng.poisson(0.2, n)
    model = fr.HuberRegressor().fit(X, y)
    assert_allclose(model.predict(X), 0, atol=1e-12)
    assert_array_equal(model.outliers_, y > 0)


@both
@pytest.mark.parametrize("kind", ["stream", "dask", "csr", "float32", "few_weights"])
def test_many_rows_give_the_same_fit_from_any_source(model, kind, rng, monkeypatch):
    monkeypatch.setattr("fastreg.data.source.BLOCK_SIZE", 2**13)
    X, y = heavy_tails(rng, MANY)
    X, weight = X.astype(np.float32).astype(float), np.arange(MANY) % 500 == 0
    given = {
        "stream": (chunked(X, y),),
        "dask": (da.from_array(X, 2500), y),
        "csr": (sp.csr_array(X), y),
        "float32": (np.float32(X), y),
        "few_weights": (X, y, weight),
    }[kind]
    rows = weight if kind == "few_weights" else slice(None)
    expected = model.fit(X[rows], y[rows]).solution_.objective
    with dask.config.set(scheduler="synchronous"):
        solution = model.fit(*given).solution_
    assert solution.solver != "interior_point"
    assert solution.objective == pytest.approx(expected, rel=1e-7)


@both
def test_many_rows_give_the_same_bits_on_any_number_of_threads(model, rng, monkeypatch):
    monkeypatch.setattr("fastreg.data.source.BLOCK_SIZE", 2**13)
    X, y = heavy_tails(rng, MANY)
    fits = [type(model)(alpha=0, n_jobs=n_jobs).fit(X, y).coef_ for n_jobs in (1, 3)]
    assert_array_equal(*fits)


@both
def test_memory_does_not_grow_like_the_rows(model, monkeypatch):
    monkeypatch.setattr("fastreg.data.source.BLOCK_SIZE", 2**16)

    def peak(count):
        source = fr.chunks(
            lambda: (heavy_tails(np.random.default_rng(c), 20_000) for c in range(count))
        )
        tracemalloc.start()
        model.fit(source.configured(n_jobs=1))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(24) < 2 * peak(3)


@pytest.mark.parametrize("route", ["dense", "sparse", "cg"])
@pytest.mark.parametrize("shape", [(60, 400), (250, 140)])
def test_many_columns(route, shape, rng, monkeypatch):
    if route != "dense":
        monkeypatch.setattr(choose, "LARGEST_DENSE_DESIGN", 0)
    if route == "cg":
        monkeypatch.setattr(choose, "LARGEST_HESSIAN", 0)
    X = rng.normal(size=shape) * (rng.random(shape) < 0.2)
    y = X[:, :5].sum(axis=1) + rng.standard_t(2, len(X))
    assert_minimises_huber(fr.HuberRegressor(alpha=1), X, y, sp.csr_array)
    model = fr.QuantileRegressor(alpha=0.02)
    assert_solves_the_linear_program(model, X, y, sp.csr_array)
    assert 0 < np.count_nonzero(model.coef_) < 60


@sizes
@both
def test_categories_give_the_one_hot_fit(n, model, rng):
    X, y = heavy_tails(rng, n)
    level = rng.integers(5, size=n)
    frame = pd.DataFrame(X).add_prefix("x").assign(c=pd.Categorical(np.array([*"abcde"])[level]))
    one_hot = np.column_stack([X, level[:, None] == np.arange(5)])
    expected = model.fit(one_hot, y + level).solution_.objective
    assert model.fit(frame, y + level).solution_.objective == pytest.approx(expected, rel=1e-7)
    assert len(model.coef_names_) == 9


@both
def test_wide_data_with_an_empty_row_and_no_intercept(model, rng):
    X, y = rng.normal(size=(20, 30)), rng.normal(size=20)
    X[0] = 0
    fitted = type(model)(alpha=0, fit_intercept=False).fit(X, y)
    assert_allclose(fitted.predict(X)[1:], y[1:], atol=1e-9)


def test_newton_without_a_matrix(rng, monkeypatch):
    monkeypatch.setattr(choose, "LARGEST_HESSIAN", 0)
    assert_minimises_huber(model := fr.HuberRegressor(), *heavy_tails(rng, MANY), sp.csr_array)
    assert model.solution_.n_passes > 5 * model.n_iter_


def test_a_warm_start_saves_steps(rng):
    X, y = heavy_tails(rng, MANY)
    model = fr.HuberRegressor(warm_start=True).fit(X + 1e6, y)
    steps, coef = model.n_iter_, model.coef_
    assert model.fit(X + 1e6, y).n_iter_ == 1 < steps
    assert_allclose(model.coef_, coef, atol=1e-8)


@pytest.mark.parametrize(("name", "flag"), [("huber", "epsilon"), ("quantile", "quantile")])
def test_the_command_passes_its_flags(name, flag, rng, tmp_path):
    X, y = heavy_tails(rng, 200)
    value, table, saved = 2.0 if name == "huber" else 0.9, tmp_path / "t.csv", tmp_path / "m.npz"
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(table, index=False)
    options = f"--target y --model {name} --alpha 0 --{flag} {value}".split()
    assert not main(["fit", str(table), *options, "--out", str(saved)])
    loaded = fr.load(saved)
    assert_allclose(loaded.coef_, type(loaded)(alpha=0, **{flag: value}).fit(X, y).coef_)


def test_a_stream_keeps_no_mask_but_can_be_searched(rng):
    X, y = heavy_tails(rng, 200)
    model = fr.HuberRegressor().fit(X, y)
    expected = model.outliers_
    assert not hasattr(model.fit(chunked(X, y)), "outliers_")
    assert_array_equal(model.find_outliers(chunked(X, y)), expected)


@sizes
@pytest.mark.parametrize("model", [fr.HuberRegressor, fr.QuantileRegressor])
def test_too_few_iterations_warn_with_a_true_gap(n, model, rng):
    X, y = heavy_tails(rng, n)
    optimum = model(alpha=0).fit(X, y).solution_.objective
    with pytest.warns(ConvergenceWarning, match="out of iterations"):
        solution = model(alpha=0, max_iter=2).fit(X, y).solution_
    assert solution.objective / optimum - 1 <= solution.gap


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (fr.QuantileRegressor(quantile=0), "quantile"),
        (fr.QuantileRegressor(quantile=1), "quantile"),
        (fr.QuantileRegressor(solver="simplex"), "solver"),
        (fr.QuantileRegressor(solver_options={"maxiter": 3}), "solver_options"),
        (fr.HuberRegressor(epsilon=0.9), "epsilon"),
        (fr.HuberRegressor(alpha=-1), "alpha"),
        (fr.HuberRegressor(penalty_factor=[1]), "penalty_factor"),
    ],
)
def test_bad_options_are_refused_by_name(model, name, rng):
    with pytest.raises(ValueError, match=name):
        model.fit(*heavy_tails(rng, 20))


@both
def test_several_targets_are_refused(model, rng):
    with pytest.raises(ValueError, match="one target"):
        model.fit(*rng.normal(size=(2, 20, 2)))
