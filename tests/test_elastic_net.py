"""Lasso, ElasticNet and non-negative least squares, judged by their optimality conditions."""

import tracemalloc
import warnings
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import textbook
from scipy.optimize import linprog, minimize, nnls
from sklearn import linear_model
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler
from sweep.verdict import margins

import fastreg as fr
from fastreg.data import columns
from fastreg.data.tables.matrices import DenseMatrix
from fastreg.solvers.elastic_net import subproblems, wide
from fastreg.solvers.elastic_net.quadratic import relative_gap


@dataclass
class Oracle:
    """The objective of a model's parameters, and its optimality conditions, in plain NumPy."""

    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray | None = None

    def _terms(self, model):
        weight = np.ones(len(self.y)) if self.weight is None else self.weight
        share = weight / weight.sum()
        spread = np.sqrt(share @ (self.X - share @ self.X) ** 2)
        scale = np.where(spread > 1e-14, spread, 1) if model.standardize else 1
        strength = model.alpha * (1 if model.penalty_factor is None else model.penalty_factor)
        l1, l2 = strength * model.l1_ratio * scale, strength * (1 - model.l1_ratio) * scale**2
        return share, self.y - self.X @ model.coef_ - model.intercept_, l1, l2

    def objective(self, model):
        share, residual, l1, l2 = self._terms(model)
        coef = model.coef_
        return share @ residual**2 / 2 + np.sum(l1 * np.abs(coef) + l2 * coef**2 / 2)

    def violation(self, model):
        """The largest breach of the KKT conditions, as a correlation with y."""
        share, residual, l1, l2 = self._terms(model)
        coef, X = model.coef_, self.X - model.fit_intercept * (share @ self.X)
        slope = X.T @ (share * residual) - l2 * coef
        at_zero = ((slope if model.positive else np.abs(slope)) - l1).clip(0)
        breach = np.where(coef == 0, at_zero, np.abs(slope - l1 * np.sign(coef)))
        breach = np.append(breach / np.sqrt(share @ X**2).clip(1e-9), 0)
        breach[-1] = model.fit_intercept * abs(share @ residual)
        assert not (model.positive and (coef < 0).any())
        return breach.max() / np.sqrt(share @ self.y**2)


def correlated(rng, n, p, density=1.0):
    X = rng.normal(size=(n, p))
    X[:, 1:] += rng.uniform(0, 2) * X[:, :-1]
    X = (X + rng.uniform(-1, 1, p)) * 10 ** rng.uniform(-1, 1, p) * (rng.random((n, p)) < density)
    return X, X[:, :5] @ rng.normal(size=5) + rng.normal(size=n) + 2


def in_chunks(X, y, weight):
    rows = [slice(i, i + 17) for i in range(0, len(y), 17)]
    return [fr.chunks(lambda: ((X[r], y[r], weight[r]) for r in rows))]


# The shape, the density, the arguments of fit, and the solver that "auto" takes.
REGIMES = {
    "tall": ((200, 30), 1.0, lambda X, *rest: (X, *rest), "gram"),
    "wide": ((40, 300), 1.0, lambda X, *rest: (X, *rest), "working_set"),
    "fortran": ((40, 300), 1.0, lambda X, *rest: (np.asfortranarray(X), *rest), "working_set"),
    "stream": ((40, 600), 1.0, in_chunks, "working_set"),
    "csr": ((150, 700), 0.05, lambda X, *rest: (sp.csr_array(X), *rest), "working_set"),
    "csc": ((150, 700), 0.05, lambda X, *rest: (sp.csc_array(X), *rest), "working_set"),
}


@pytest.fixture(autouse=True)
def streams_count_as_wide(monkeypatch):
    monkeypatch.setattr("fastreg.solvers.choose.LARGEST_GRAM_OF_ALL", 512)


def random_problem(regime, seed):
    rng = np.random.default_rng(seed)
    (n, p), density, store, _ = REGIMES[regime]
    X, y = correlated(rng, n, p, density)
    weight = rng.uniform(0, 3, n) * (rng.random(n) < 0.9) if seed % 2 else np.ones(n)
    factors = rng.uniform(0.5, 2, p)
    factors[rng.choice(p, 3)] = 0
    model = fr.ElasticNet(
        10 ** rng.uniform(-3, 0),
        l1_ratio=rng.choice([1, 1, 0.5, 0.02, 0]),
        fit_intercept=bool(rng.random() < 0.7),
        positive=bool(rng.random() < 0.3),
        standardize=bool(rng.random() < 0.4),
        penalty_factor=factors if rng.random() < 0.4 else None,
    )
    return model, store(X, y, weight), Oracle(X, y, weight)


@pytest.fixture(params=["polished", "as_if_large"])
def effort(request, monkeypatch):
    """Small problems are polished, which would hide the rules by which large ones stop."""
    if request.param == "as_if_large":
        monkeypatch.setattr("fastreg.solvers.choose.SMALL_LASSO", 0)
        monkeypatch.setattr("fastreg.solvers.elastic_net.subproblems.FREE_WORK", -1e9)
    return request.param


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("regime", REGIMES)
def test_the_optimum_meets_kkt_and_no_gap_is_below_the_true_one(regime, seed, effort):
    model, data, oracle = random_problem(regime, seed)
    model.set_params(tol=0).fit(*data)
    assert oracle.violation(model) < 1e-6
    optimum = oracle.objective(model)
    for tol, max_iter in (1e-6, 1000), (0.1, 1000), (1e-6, 1), (1e-6, 3):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            solution = model.set_params(tol=tol, max_iter=max_iter).fit(*data).solution_
        reached = oracle.objective(model)
        assert solution.objective == pytest.approx(reached, rel=1e-8)
        assert solution.converged == (solution.gap <= tol) == (not caught)
        assert solution.converged or max_iter < 1000
        if model.l1_ratio or model.positive:
            assert solution.solver == REGIMES[regime][3]
            assert solution.gap_is_bound
            assert solution.gap >= reached / optimum - 1 - 1e-11
            assert model.dual_gap_ >= reached - optimum * (1 + 1e-11)


@pytest.fixture(scope="module")
def khan(reference_data):
    table = pd.read_csv(reference_data / "khan_srbct.csv")
    label = table.pop("label")
    return table.to_numpy(), (label == label[0]).to_numpy(float)


@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0.05, 1), (0.002, 1), (0.02, 0.3)])
@pytest.mark.parametrize("store", [np.ascontiguousarray, pd.DataFrame, sp.csc_array])
def test_gene_expression_gives_the_fit_of_scikit_learn(khan, alpha, l1_ratio, store):
    X, y = khan
    model = fr.ElasticNet(alpha, l1_ratio=l1_ratio).fit(store(X), y)
    peer = linear_model.ElasticNet(alpha, l1_ratio=l1_ratio, tol=1e-12, max_iter=10**5).fit(X, y)
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-7)
    np.testing.assert_array_equal(model.coef_ != 0, peer.coef_ != 0)


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_a_tiny_alpha_nearly_interpolates_gene_expression(khan, store):
    X, y = khan
    model = fr.Lasso(1e-6).fit(store(X), y)
    assert Oracle(X, y).violation(model) < 1e-10
    assert np.count_nonzero(model.coef_) == len(y) - 1


def degree_ten():
    X, y = textbook.short_line()
    return StandardScaler().fit_transform(X ** np.arange(1, 11)), y.ravel()


def test_textbook_ridge_flattens_as_alpha_grows():
    for (X, y), alphas in (textbook.short_line(), (0, 10, 100)), (degree_ten(), (0, 1e-5, 1)):
        sizes = [np.linalg.norm(fr.Ridge(alpha).fit(X, y).coef_) for alpha in alphas]
        assert sizes[0] > sizes[1] > sizes[2] > 0


def test_textbook_lasso_and_elastic_net():
    X, y = textbook.short_line()
    assert fr.Lasso(0.1).fit(X, y).predict([[1.5]]) == pytest.approx(1.53788174, abs=1e-8)
    assert fr.ElasticNet(0.1).fit(X, y).predict([[1.5]]) == pytest.approx(1.54333232, abs=1e-8)
    assert not fr.Lasso(1).fit(X, y).coef_.any()
    assert not fr.Lasso(1).fit(*degree_ten()).coef_.any()


@pytest.mark.parametrize("solver", ["gram", "working_set"])
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_textbook_lasso_converges_though_badly_conditioned(solver, store):
    X, y = degree_ten()
    model = fr.Lasso(1e-7, solver=solver).fit(store(X), y)
    assert model.solution_.gap <= 1e-6
    assert Oracle(X, y).violation(model) < 1e-10


@pytest.mark.parametrize("y_shape", [(-1,), (-1, 1), (-1, 2)])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_attributes_are_those_of_scikit_learn(y_shape, fit_intercept):
    X, y = load_diabetes(return_X_y=True)
    y = np.column_stack([y, np.sqrt(y)]) if y_shape[-1] == 2 else y.reshape(y_shape)
    model = fr.Lasso(0.01, fit_intercept=fit_intercept).fit(X, y)
    peer = linear_model.Lasso(0.01, fit_intercept=fit_intercept, tol=1e-13, max_iter=10**5)
    peer.fit(X, y)
    for name in "coef_", "intercept_", "dual_gap_", "n_iter_", "sparse_coef_":
        assert np.shape(getattr(model, name)) == np.shape(getattr(peer, name)), name
    np.testing.assert_allclose(model.predict(X), peer.predict(X), atol=1e-6, strict=True)


@pytest.mark.parametrize("regime", REGIMES)
def test_each_target_is_fitted_on_its_own(regime, rng):
    (n, p), density, store, _ = REGIMES[regime]
    X, y = correlated(rng, n, p, density)
    Y, weight = np.column_stack([y, np.full(n, 3.0), -X[:, 7]]), np.ones(n)
    model = fr.Lasso(0.05).fit(*store(X, Y, weight))
    for t in range(3):
        alone = fr.Lasso(0.05).fit(X, Y[:, t])
        np.testing.assert_allclose(model.predict(X)[:, t], alone.predict(X), atol=1e-8)


@pytest.mark.parametrize("regime", ["tall", "wide", "csr"])
def test_a_warm_start_at_the_optimum_ends_at_once(regime):
    model, data, _ = random_problem(regime, 0)
    model.set_params(l1_ratio=1, alpha=0.003, warm_start=True)
    coef = model.fit(*data).coef_
    assert model.fit(*data).n_iter_ == 1
    np.testing.assert_allclose(model.coef_, coef, atol=1e-8)
    with pytest.raises(ValueError, match="same columns"):
        model.set_params(penalty_factor=None).fit(data[0][:, 1:], data[1])


def test_tall_data_takes_one_pass_and_moments_take_none(rng):
    X, y = correlated(rng, 5000, 20)
    X[:, 1] = X[:, 0] + 2
    model, again = fr.Lasso(0.01).fit(X, y), fr.Lasso(0.01).fit(fr.Moments.from_data(X, y))
    assert (model.solution_.n_passes, again.solution_.n_passes) == (1, 0)
    np.testing.assert_allclose(model.predict(X), again.predict(X), atol=1e-9)


@pytest.mark.parametrize("regime", ["wide", "fortran", "csr", "csc"])
def test_working_sets_are_bit_identical_on_any_number_of_threads(regime, small_blocks):
    model, data, _ = random_problem(regime, 1)
    model.set_params(l1_ratio=0.1, alpha=0.01)
    first, *others = (model.set_params(n_jobs=n_jobs).fit(*data).coef_ for n_jobs in (1, 2, 5))
    for other in others:
        np.testing.assert_array_equal(other, first)


@pytest.mark.parametrize("regime", [name for name in REGIMES if name != "tall"])
def test_working_sets_locate_a_bad_value(regime, rng):
    (n, p), density, store, _ = REGIMES[regime]
    X, y = correlated(rng, n, p, density)
    X[38, 250] = np.nan
    with pytest.raises(ValueError, match="NaN at row 38, column 250"):
        fr.Lasso().fit(*store(X, y, (np.arange(n) != 38) * 1.0))


@pytest.mark.parametrize("regime", REGIMES)
def test_offsets_and_constant_columns_change_only_the_intercept(regime, rng):
    (n, p), density, store, _ = REGIMES[regime]
    X, y = correlated(rng, n, p, density)
    X[:, 0], X[:, 1], y = np.arange(n), 0, y + np.arange(n)
    expected = fr.Lasso(0.05, standardize=True).fit(X, y)
    X[:, :2] += 1e14, 0.1
    model = fr.Lasso(0.05, standardize=True).fit(*store(X, y, np.ones(n)))
    assert model.coef_[0] > 0.5 and model.coef_[1] == 0
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-7)


@pytest.mark.parametrize("regime", ["wide", "fortran", "csr", "csc"])
@pytest.mark.parametrize("size", [1e100, 1e200, 1e-200])
def test_working_sets_fit_or_refuse_extreme_values(regime, size, rng):
    (n, p), density, store, _ = REGIMES[regime]
    X, y = correlated(rng, n, p, density)
    expected = fr.Lasso(0.05, standardize=True).fit(X, y).predict(X)
    X[:, 0] *= size
    model = fr.Lasso(0.05, standardize=True)
    if size == 1e100:
        np.testing.assert_allclose(model.fit(*store(X, y)).predict(X), expected, atol=1e-7)
    else:
        with pytest.raises(ValueError, match=r"Column 0 .* Rescale"):
            model.fit(*store(X, y))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("alpha", -1), ("alpha", np.nan), ("l1_ratio", 1.1), ("max_iter", 0), ("tol", -1)],
        *[("solver", "lars"), ("selection", "greedy"), ("positive", "yes"), ("warm_start", 2)],
        *[("penalty_factor", [1, 1]), ("penalty_factor", [1, 1, 1, 1, -1])],
    ],
)
def test_a_bad_parameter_is_named(name, value, rng):
    with pytest.raises(ValueError, match=name):
        fr.ElasticNet(**{name: value}).fit(*correlated(rng, 20, 5))


def test_working_sets_need_the_rows(rng):
    X, y = correlated(rng, 20, 5)
    with pytest.raises(ValueError, match="needs the rows"):
        fr.Lasso(solver="working_set").fit(fr.Moments.from_data(X, y))
    with pytest.raises(ValueError, match="solver='auto'"):
        fr.Lasso(solver="working_set").partial_fit(X, y)


def test_stopping_early_warns_with_the_gap(rng):
    with pytest.warns(ConvergenceWarning, match=r"gap of \d"):
        fr.Lasso(1e-3, max_iter=1).fit(*correlated(rng, 100, 20))


@pytest.mark.parametrize("regime", REGIMES)
@pytest.mark.parametrize("alpha", [0, 3])
def test_positive_least_squares_equals_nnls(regime, alpha, rng):
    (n, p), density, store, _ = REGIMES[regime]
    X, y = correlated(rng, n, p, density)
    weight = rng.uniform(0, 2, n)
    centred = [(a - np.average(a, 0, weight)).T * np.sqrt(weight) for a in (X, y)]
    stacked = np.vstack([centred[0].T, np.sqrt(alpha) * np.eye(p)])
    coef, distance = nnls(stacked, np.append(centred[1], np.zeros(p)))
    model = fr.Ridge(alpha, positive=True) if alpha else fr.LinearRegression(positive=True)
    model.fit(*store(X, y, weight))
    assert model.coef_.min() == 0
    reached = weight @ (y - model.predict(X)) ** 2 + alpha * model.coef_ @ model.coef_
    assert reached == pytest.approx(distance**2, rel=1e-9, abs=1e-12)
    if alpha or n > p:
        np.testing.assert_allclose(model.coef_, coef, atol=1e-6)


def test_positive_ridge_takes_an_alpha_for_each_target_and_streams(rng):
    X, y = correlated(rng, 100, 8)
    model = fr.Ridge([1, 50], positive=True)
    for rows in slice(60), slice(60, None):
        model.partial_fit(X[rows], np.column_stack([y, -y])[rows])
    for coef, alpha, target in zip(model.coef_, (1, 50), (y, -y), strict=True):
        peer = linear_model.Ridge(alpha, positive=True, tol=1e-12).fit(X, target)
        np.testing.assert_allclose(coef, peer.coef_, atol=1e-4)


def test_a_positive_fit_has_no_rank_or_summary(rng):
    model = fr.LinearRegression(positive=True).fit(*correlated(rng, 100, 8))
    assert not hasattr(model, "rank_") and not hasattr(model, "singular_")
    with pytest.raises(ValueError, match="positive=True"):
        model.summary()


@pytest.mark.parametrize("seed", range(3))
def test_the_gram_route_solves_spectra_with_ten_columns_to_a_row(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(80, 800)).cumsum(axis=1)
    y = 100 * X[:, 60] + 1000 * rng.normal(size=80)
    model = fr.Lasso(0.5, solver="gram").fit(X, y)
    assert Oracle(X, y).violation(model) < 1e-9
    assert np.count_nonzero(model.coef_) < 80


def test_a_gap_that_is_not_a_number_is_infinite():
    found = relative_gap(np.array([np.nan, 1.0, 0.0]), np.array([1.0, np.nan, 0.0]))
    assert not (found[:2] < np.inf).any() and found[2] == 0


@pytest.mark.parametrize("solver", ["gram", "working_set"])
@pytest.mark.parametrize("seconds", [30, 0.3])
def test_the_time_between_two_timestamps_is_found(seconds, solver, rng):
    X = rng.normal(size=(3000, 6))
    X[:, 0] = 1.7e9 + rng.uniform(0, 3e7, 3000)
    X[:, 1] = X[:, 0] + rng.exponential(seconds, 3000)
    easy = np.column_stack([(X[:, 1] - X[:, 0]) / seconds, (X[:, 0] - 1.7e9) / 1e7, X[:, 2:]])
    y, factors = easy[:, 0] + X[:, 2] + rng.normal(size=3000), np.arange(6) > 1
    model, peer = (fr.Lasso(0.02, penalty_factor=factors, solver=solver) for _ in range(2))
    optimum = Oracle(easy, y).objective(peer.fit(easy, y))
    reached = np.mean((y - margins(X, model.fit(X, y).coef_, model.intercept_)) ** 2) / 2
    reached += 0.02 * np.abs(model.coef_[2:]).sum()
    assert float(reached) == pytest.approx(optimum, rel=1e-6)
    assert model.solution_.objective == pytest.approx(float(reached), rel=1e-7)


@pytest.mark.parametrize("solver", ["gram", "working_set"])
def test_an_intercept_that_doubles_cannot_hold_is_owned_up_to(solver, rng):
    X = rng.normal(size=(51, 3))
    y = 2.0**53 + 2 * np.round(X[:, 0])
    with pytest.warns(ConvergenceWarning, match="limited by rounding"):
        model = fr.Lasso(0.01, solver=solver).fit(X, y)
    best = fr.Lasso(0.01).fit(X, y - 2.0**53).solution_.objective
    assert model.solution_.gap >= model.solution_.objective / best - 1 - 1e-9 > 1e-6


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_a_wide_positive_fit_that_is_exact_does_not_warn(store, rng):
    X = rng.normal(size=(60, 3)) @ rng.normal(size=(3, 400)) + 0.01 * rng.normal(size=(60, 400))
    y = rng.normal(size=60)
    model = fr.LinearRegression(positive=True).fit(store(X), y)
    np.testing.assert_allclose(model.predict(X), y, atol=1e-8)


def test_a_far_column_has_its_own_spread_without_an_intercept(small_blocks, rng):
    X, y = correlated(rng, 400, 6)
    X[:, 0] += 1e13
    model = fr.Lasso(1e12, fit_intercept=False, standardize=True, solver="working_set").fit(X, y)
    pull = np.mean(X[:, 0] * y) - 1e12 * np.std(X[:, 0] - 1e13)
    assert pull > 0 and not model.coef_[1:].any()
    assert model.coef_[0] == pytest.approx(pull / np.mean(X[:, 0] ** 2), rel=1e-10, abs=0)


def test_an_exact_fit_too_large_to_factorise_ends_at_rounding(monkeypatch, rng):
    monkeypatch.setattr("fastreg.solvers.choose.LARGEST_GRAM_OF_SET", 10)
    X = sp.random_array((60, 300), density=0.1, rng=rng, format="csr")
    y = X @ rng.random(300)
    model = fr.LinearRegression(positive=True).fit(X, y)
    np.testing.assert_allclose(model.predict(X), y, atol=1e-5)
    assert model.solution_.n_iter < 12 and not model.solution_.gap_is_bound


@pytest.mark.parametrize("solver", ["gram", "working_set"])
def test_memory_is_linear_in_the_targets(solver, rng):
    X, Y = rng.normal(size=(30, 4)), rng.normal(size=(30, 1500))
    expected = fr.Lasso(0.1, solver=solver).fit(X, Y[:, -70:]).coef_
    tracemalloc.start()
    found = fr.Lasso(0.1, solver=solver).fit(X, Y).coef_
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 1500**2 / 2
    np.testing.assert_allclose(found[-70:], expected, atol=1e-12)


@pytest.mark.parametrize("size", [1e7, 1e100])
def test_an_automatic_grid_that_one_column_rules_is_warned_of(size, rng):
    X, y = correlated(rng, 100, 6)
    X[:, 3] *= size
    with pytest.warns(UserWarning, match="Column 3 .* `standardize=True"):
        fr.LassoCV().fit(X, y)
    assert fr.LassoCV(standardize=True).fit(X, y).score(X, y) > 0.5


@pytest.mark.parametrize("solver", ["gram", "working_set"])
def test_a_path_of_no_iterations_gives_the_gap_of_its_start(solver, rng):
    X, y = correlated(rng, 50, 6)
    best = fr.Lasso(0.1, fit_intercept=False).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="1 of 2 alphas.*out of iterations.*max_iter"):
        _, coefs, gaps = fr.lasso_path(
            X, y, alphas=[0.1, 0.01], coef_init=best.coef_, max_iter=0, solver=solver
        )
    np.testing.assert_array_equal(coefs.T, [best.coef_] * 2)
    assert gaps[0] < 1e-10 < gaps[1]


def test_check_input_and_precompute_change_nothing_but_must_fit_the_data(rng):
    X, y = correlated(rng, 50, 6)
    expected, centred = fr.Lasso(0.1).fit(X, y).coef_, X - X.mean(axis=0)
    for gram in X.T @ X, centred.T @ centred:
        model = fr.Lasso(0.1, precompute=gram).fit(X, y, check_input=False)
        np.testing.assert_array_equal(model.coef_, expected)
    for gram in np.eye(5), 1e3 + X.T @ X:
        with pytest.raises(ValueError, match="precompute"):
            fr.Lasso(precompute=gram).fit(X, y)


@pytest.mark.kernels
@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, sp.csr_array, sp.csc_array])
def test_every_kernel_on_dependent_columns(store, positive, effort, rng):
    """Columns join the factor, depend on it and leave it; sets are gathered, shifted and swept."""
    X, y = correlated(rng, 25, 70, density=0.4)
    X[:, 0], X[:, 5:10], weight = 1e4 + rng.normal(size=25), X[:, 10:15], rng.uniform(0, 2, 25)
    for solver in "gram", "working_set":
        model = fr.Lasso(1e-3, positive=positive, solver=solver, tol=1e-12)
        assert Oracle(X, y, weight).violation(model.fit(store(X), y, weight)) < 1e-6


@pytest.mark.parametrize("error", [TypeError, ValueError])
def test_an_unknown_argument_of_a_path_can_be_caught_as_either_error(error):
    with pytest.raises(error, match="params: colour"):
        fr.lasso_path(np.eye(3), np.ones(3), colour="red")


@pytest.mark.parametrize("store", [np.asarray, sp.csc_array])
def test_a_set_that_is_cut_for_the_threads_gives_the_same_bits(store, rng, monkeypatch):
    X = rng.normal(size=(60, 900)) * (rng.random((60, 900)) < 0.5)
    y, weight = X[:, :40].sum(axis=1), rng.uniform(0.5, 2, 60)
    whole = fr.ElasticNet(0.05, l1_ratio=0.1).fit(store(X), y, weight)
    monkeypatch.setattr("fastreg.data.columns.BLOCK_SIZE", 2**9)
    one, two = (
        fr.ElasticNet(0.05, l1_ratio=0.1, n_jobs=n).fit(store(X), y, weight) for n in (1, 2)
    )
    np.testing.assert_array_equal(one.coef_, two.coef_)
    np.testing.assert_allclose(one.coef_, whole.coef_, atol=1e-5)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_path_on_tiles_is_scikit_learns(dtype, rng, monkeypatch):
    monkeypatch.setattr(columns, "_LEAST_TILED", 0)
    monkeypatch.setattr(columns, "dense_times", kernel := mock.Mock(wraps=columns.dense_times))
    X = np.asfortranarray(rng.normal(size=(2051, 203)), dtype)
    y = X[:, -30:] @ rng.normal(size=30) + rng.normal(size=len(X))
    alphas, coefs, _ = fr.lasso_path(X, y, alphas=20, eps=0.01, solver="working_set")
    expected = linear_model.lasso_path(X.astype(float), y, alphas=alphas, tol=1e-14)[1]
    assert kernel.called
    np.testing.assert_allclose(coefs, expected, atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_large_set_stays_on_its_gram_matrix_once_sweeps_have_crawled(dtype, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2101, 700)).cumsum(axis=1).astype(dtype)  # strips of rows, and a rest
    y = X @ rng.normal(size=700) + rng.normal(size=len(X))
    sizes, solve = [], subproblems.GramSet.solve

    def recorded(self, wanted, *rest):
        sizes.append(len(wanted))
        return solve(self, wanted, *rest)

    monkeypatch.setattr(subproblems.GramSet, "solve", recorded)
    model = fr.Lasso(1e-3, tol=1e-9, solver="working_set").fit(X, y)
    assert max(sizes) > 500
    assert Oracle(X.astype(float), y).violation(model) < 1e-9


@pytest.mark.parametrize(("alpha", "solver"), [(1.5, "working_set"), (0.01, "gram")])
def test_a_tall_lasso_turns_to_moments_if_it_keeps_many_columns(alpha, solver, rng, monkeypatch):
    monkeypatch.setattr("fastreg.solvers.choose.LARGEST_GRAM_OF_ALL", 4096)
    X = rng.normal(size=(1300, 600))
    y = X @ rng.normal(size=600) + rng.normal(size=len(X))
    model = fr.Lasso(alpha, tol=1e-9).fit(X, y)
    assert model.solution_.solver == solver
    assert Oracle(X, y).violation(model) < 1e-9


def test_a_lasso_that_nearly_interpolates_is_reached_along_a_path(rng, monkeypatch):
    monkeypatch.setattr(wide, "Search", search := mock.Mock(wraps=wide.Search))
    X = rng.normal(size=(100, 1000))
    y = X @ rng.normal(size=1000)
    model = fr.Lasso(1e-3, tol=1e-9).fit(X, y)
    assert len(search.call_args.args[1]) > 20
    assert Oracle(X, y).violation(model) < 1e-9


@pytest.mark.parametrize("alpha", [1e-12, 1e-14, 1e-100])
@pytest.mark.parametrize("hold", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("shape", [(20, 60), (70, 80), (70, 300)])
def test_a_vanishing_penalty_picks_the_exact_fit_that_it_charges_least(alpha, hold, shape, rng):
    X, y = rng.normal(size=shape), rng.normal(size=shape[0])
    least = linprog(np.ones(2 * shape[1]), A_eq=np.hstack([X, -X]), b_eq=y).fun
    lasso = fr.Lasso(alpha, fit_intercept=False).fit(hold(X), y)
    assert np.abs(lasso.coef_).sum() == pytest.approx(least, rel=1e-6)

    def shrunk(dual):  # of all exact fits, the least in `abs(w) + w**2 / 2` has this form
        return dual @ X - (dual @ X).clip(-1, 1)

    def value_and_slope(dual):
        return shrunk(dual) @ shrunk(dual) / 2 - y @ dual, X @ shrunk(dual) - y

    best = shrunk(minimize(value_and_slope, 0 * y, jac=True, tol=1e-12).x)
    net = fr.ElasticNet(alpha, fit_intercept=False).fit(hold(X), y)
    assert np.abs(net.coef_ - best).max() < 1e-4 * np.abs(best).max()


@pytest.mark.parametrize("shape", [(20, 60), (30, 200)])
@pytest.mark.parametrize(
    "model",
    [fr.GroupLasso(groups=4), fr.MultiTaskLasso(), fr.PoissonRegressor(l1_ratio=1)],
    ids=["groups", "targets", "poisson"],
)
def test_a_vanishing_penalty_is_the_limit_of_small_ones(model, shape, rng):
    X, y = rng.normal(size=shape), rng.uniform(1, 2, (shape[0], 2))
    y = y if isinstance(model, fr.MultiTaskLasso) else y[:, 0]
    small, vanishing = (clone(model).set_params(alpha=a).fit(X, y).coef_ for a in (1e-7, 1e-20))
    assert np.abs(vanishing - small).max() < 1e-3 * np.abs(small).max()


def test_a_long_path_on_a_square_table_takes_one_pass(rng, monkeypatch):
    monkeypatch.setattr("fastreg.solvers.choose.LARGEST_GRAM_OF_ALL", 4096)
    X = rng.normal(size=(700, 600))
    y = X[:, :30] @ rng.normal(size=30) + rng.normal(size=len(X))
    model = fr.LassoCV(alphas=10, eps=0.05, cv=2).fit(X, y)
    peer = linear_model.LassoCV(alphas=model.alphas_, cv=2, tol=1e-12).fit(X, y)
    assert model.solution_.n_passes == 1
    np.testing.assert_allclose(model.mse_path_, peer.mse_path_, rtol=1e-5)


def test_a_long_path_on_many_levels_takes_one_pass(rng, monkeypatch):
    monkeypatch.setattr("fastreg.solvers.choose.LARGEST_GRAM_OF_ALL", 4096)
    X = sp.csr_matrix(np.eye(600)[rng.integers(600, size=3000)])
    y = X @ rng.normal(size=600) + rng.normal(size=3000)
    model = fr.LassoCV(alphas=10, eps=0.05, cv=2).fit(X, y)
    peer = linear_model.LassoCV(alphas=model.alphas_, cv=2, tol=1e-12).fit(X, y)
    assert model.solution_.n_passes == 1
    np.testing.assert_allclose(model.mse_path_, peer.mse_path_, rtol=1e-5)


@pytest.mark.parametrize("index", [np.array([0, 3, 4]), np.array([], int), slice(1, 3)])
def test_columns_of_many_rows_are_those_that_numpy_picks(index):
    X = np.random.default_rng(0).normal(size=(2101, 5))
    assert np.array_equal(DenseMatrix(X).columns(index), X[:, index])
