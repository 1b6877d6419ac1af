"""GeneralizedLinearRegressorCV, against a plain loop of separate fits."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import xlogy
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit

import fastreg as fr

CV = fr.GeneralizedLinearRegressorCV
DEVIANCES = {
    "normal": lambda y, mean: (y - mean) ** 2,
    "poisson": lambda y, mean: 2 * (xlogy(y, y / mean) - y + mean),
    "gamma": lambda y, mean: 2 * (np.log(mean / y) + y / mean - 1),
}


@pytest.fixture
def data(rng):
    X = rng.normal(size=(240, 6)) * (rng.random((240, 6)) < 0.7) * [1, 1, 10, 0.1, 1, 1]
    offset = rng.normal(size=240) / 2
    y = 0.5 + rng.poisson(np.exp(1 + X[:, 0] / 2 - X[:, 2] / 40 + offset))
    return X, y, rng.uniform(0.5, 2, 240), offset


def assert_like_a_loop(model, X, y, weight, offset, splits, rtol=1e-7):
    own = ("cv", "rule", "alphas", "n_alphas", "min_alpha", "min_alpha_ratio", "l1_ratio")
    shared = {name: value for name, value in model.get_params().items() if name not in own}

    def fitted(rows, alpha, ratio):
        single = fr.GeneralizedLinearRegressor(alpha=alpha, l1_ratio=ratio, **shared)
        return single.fit(X[rows], y[rows], weight[rows], offset=offset[rows])

    def deviance(single, rows):
        mean = single.predict(X[rows], offset=offset[rows])
        return np.average(DEVIANCES[model.family](y[rows], mean), weights=weight[rows])

    ratios, grid, splits = np.ravel(model.l1_ratio), np.atleast_2d(model.alphas_), list(splits)
    expected = np.empty((len(splits), *grid.shape))
    for fold, r, a in np.ndindex(expected.shape):
        (train, test), place = splits[fold], (fold, r, a)
        single = fitted(train, grid[r, a], ratios[r])
        expected[place] = deviance(single, test)
        assert_allclose(model.train_deviance_path_[place], deviance(single, train), rtol=rtol)
        assert_allclose(model.coef_path_[place], single.coef_, atol=10 * rtol)
        assert_allclose(model.intercept_path_[place], [single.intercept_], atol=10 * rtol)
    assert_allclose(model.deviance_path_, expected, rtol=rtol)
    r, a = np.unravel_index(expected.mean(axis=0).argmin(), grid.shape)
    assert (model.alpha_, model.l1_ratio_) == (grid[r, a], ratios[r])
    best = fitted(slice(None), grid[r, a], ratios[r])
    assert_allclose(model.coef_, best.coef_, atol=10 * rtol)
    assert_allclose(model.predict(X, offset=offset), best.predict(X, offset=offset), 10 * rtol)


@pytest.mark.parametrize(
    "params",
    [
        {"family": "poisson", "l1_ratio": [0, 0.5, 1]},
        {"family": "gamma", "l1_ratio": 1, "standardize": True, "cv": KFold(3)},
        {"fit_intercept": False, "cv": ShuffleSplit(2, test_size=0.3, random_state=0)},
        {"family": "poisson", "l1_ratio": [0, 1], "lower_bounds": 0.01, "upper_bounds": 0.3},
        {"l1_ratio": 0.5, "penalty_factor": [0, 1, 2, 1, 1, 1], "alphas": [0, 1, 0.1]},
    ],
    ids=["ratios", "standardized", "splitter", "bounds", "alphas"],
)
def test_the_paths_are_those_of_separate_fits(params, data):
    model = CV(**{"n_alphas": 4, "cv": 3} | params).fit(*data[:3], offset=data[3])
    assert (np.diff(model.alphas_) < 0).all()
    assert_like_a_loop(model, *data, params.get("cv", KFold(3)).split(data[0]))


def test_groups_reach_the_splitter_of_sparse_rows(data):
    (X, y, weight, offset), groups = data, np.arange(240) % 7
    model = CV(family="poisson", n_alphas=3, cv=GroupKFold(3))
    model.fit(sp.csr_array(X), y, weight, offset=offset, groups=groups)
    assert_like_a_loop(model, *data, GroupKFold(3).split(X, y, groups))


@pytest.mark.parametrize("held", [True, False])
def test_the_folds_of_a_stream_share_its_replays(held, data, monkeypatch):
    if not held:
        monkeypatch.setattr("fastreg.solvers.choose.SMALL_GLM", 0)
    replays = {}

    def chunks():
        replays[cv] += 1
        return zip(*(np.split(array, 3) for array in data), strict=True)

    for cv in 2, 6:
        replays[cv] = 0
        model = CV(family="poisson", l1_ratio=0.5, alphas=[0.3, 0.01], cv=cv, tol=1e-12)
        n_passes = model.fit(fr.chunks(chunks)).solution_.n_passes
        assert n_passes > replays[cv] if held else n_passes == replays[cv]
    assert replays[6] <= 1.2 * replays[2]
    folds = [(np.arange(240) // 40 != k, np.arange(240) // 40 == k) for k in range(6)]
    assert_like_a_loop(model, *data, folds, rtol=1e-5)


@pytest.mark.parametrize("standardize", [False, True])
def test_the_grid_starts_where_the_first_coefficient_leaves_zero(standardize, data):
    X, y, weight, offset = data
    shared = {"family": "poisson", "standardize": standardize}
    model = CV(l1_ratio=[0.5, 0], n_alphas=3, cv=2, **shared).fit(X, y, weight, offset=offset)
    assert_allclose(model.alphas_ / model.alphas_[:, :1], 2 * [[1, 1e-3, 1e-6]])
    for factor, n_nonzero in (1.0001, 0), (0.9999, 1):
        alpha = factor * model.alphas_[0, 0]
        single = fr.GeneralizedLinearRegressor(alpha=alpha, l1_ratio=0.5, **shared)
        assert np.count_nonzero(single.fit(X, y, weight, offset=offset).coef_) == n_nonzero
    residual = y - np.exp(offset) * (weight @ y) / (weight @ np.exp(offset))
    deviation = np.sqrt(np.cov(X.T, aweights=weight, bias=True).diagonal())
    slopes = (weight * residual) @ X / weight.sum() / deviation
    assert_allclose(model.alphas_[1, 0], 1000 * abs(slopes).max())


def test_the_grid_ends_as_asked(data):
    X, y = data[:2]
    assert CV(n_alphas=2, cv=2, min_alpha=0.02).fit(X, y).alphas_[-1] == 0.02
    for rows, params, span in (240, {"min_alpha_ratio": 0.3}, 0.3), (5, {}, 0.01):
        alphas = CV(n_alphas=2, cv=2, **params).fit(X[:rows], y[:rows]).alphas_
        assert_allclose(alphas[1], span * alphas[0])


def test_categories_act_as_one_hot_columns_even_if_a_fold_lacks_a_level(data):
    X, y, _, offset = data
    kind = pd.Categorical(["rare"] * 3 + [*"abc"] * 79)
    frame = pd.DataFrame({"kind": kind, "x": X[:, 0], "log_years": offset})
    model = CV(family="poisson", l1_ratio=0.5, n_alphas=3, cv=3).fit(frame, y, offset="log_years")
    assert_array_equal(model.categories_["kind"], ["a", "b", "c", "rare"])
    plain = CV(**model.get_params()).fit(np.c_[pd.get_dummies(kind), X[:, 0]], y, offset=offset)
    assert_allclose(model.deviance_path_, plain.deviance_path_, rtol=1e-7)
    assert_allclose(model.coef_, plain.coef_, atol=1e-7)


def test_a_candidate_that_predicts_out_of_range_is_never_chosen():
    X, y = np.array([[1.0, 2, 3, 4, -90]]).T, np.array([1.0, 2, 3, 4, 1])
    model = CV(family="gamma", link="identity", cv=[(np.arange(4), [4])], alphas=[1e4, 1e-3])
    assert model.fit(X, y).alpha_ == 1e4 and model.deviance_path_[0, 0, 1] == np.inf
    with pytest.raises(ValueError, match="out of range"):
        model.set_params(alphas=[1e-3]).fit(X, y)


def test_one_warning_counts_the_short_fits(data):
    with pytest.warns(ConvergenceWarning) as heard:
        CV(family="poisson", alphas=[0.1], cv=6, max_iter=0).fit(*data[:2])
    assert "6 of its 6 fits" in str(heard[0].message) and len(heard) == 2  # and the last fit


def test_a_saved_model_keeps_its_paths(data, tmp_path):
    X, y, _, offset = data
    model = CV(family="tweedie(1.3)", n_alphas=2, cv=KFold(2), lower_bounds=np.full(6, -np.inf))
    fr.save(model.fit(X, y, offset=offset), tmp_path / "model.npz")
    loaded = fr.load(tmp_path / "model.npz")
    assert_array_equal(loaded.deviance_path_, model.deviance_path_)
    assert_array_equal(loaded.predict(X, offset=offset), model.predict(X, offset=offset))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"l1_ratio": [0.5, 2]}, "l1_ratio"),
        ({"alphas": [-1]}, "alphas"),
        ({"n_alphas": 0}, "n_alphas"),
        ({"min_alpha": 0}, "min_alpha"),
        ({"min_alpha": 1e9}, "Lower it"),
        ({"min_alpha_ratio": 2}, "min_alpha_ratio"),
        ({"min_alpha": 0.1, "min_alpha_ratio": 0.1}, "Leave one out"),
        ({"cv": 1}, "at least 2 folds"),
        ({"lower_bounds": [0, 0]}, "2 lower bounds"),
        ({"family": "binomial"}, "valid range"),
    ],
)
def test_bad_parameters_are_named(params, message, data):
    with pytest.raises(ValueError, match=message):
        CV(**params).fit(*data[:2])
