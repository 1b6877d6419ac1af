"""Curves equal those of scikit-learn's functions and models, and take one pass where they can."""

import inspect
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn import model_selection as selection
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.pipeline import make_pipeline

import fastreg as fr
from fastreg.data.tables.matrices import DenseMatrix

MSE, RMSE = "neg_mean_squared_error", "neg_root_mean_squared_error"
TIGHT = {"tol": 1e-12, "max_iter": 100_000}
MODELS = [
    ("LinearRegression", {}),
    ("Ridge", {"alpha": 3.0}),
    ("Ridge", {"fit_intercept": False}),
    ("Lasso", {"alpha": 0.1, **TIGHT}),
    ("ElasticNet", {"alpha": 0.1, "positive": True, **TIGHT}),
]
ROWS = np.arange(203)
SPLITTERS = {
    "three": 3,
    "kfold": selection.KFold(4),
    "shuffled": selection.KFold(4, shuffle=True, random_state=0),
    "random": selection.ShuffleSplit(6, test_size=0.2, train_size=0.5, random_state=0),
    "time": selection.TimeSeriesSplit(3),
    "uneven": [(ROWS[:150][::-1], ROWS[150:]), (ROWS[:60], ROWS[50:90])],
    "bootstrap": [(ROWS[:100] * 7 % 45, ROWS[100:])],
}


@pytest.fixture
def data(rng):
    X = rng.normal(size=(203, 6)) * [1, 10, 0.1, 1, 1, 1] + [0, 5, 0, 3, 0, 0]
    return X, X @ [1, 0.2, 0, -0.5, 0, 2] + rng.normal(size=203)


@pytest.fixture
def rows_read(monkeypatch):
    counts, read = [], DenseMatrix.rows

    def counted(self, index):
        rows = read(self, index)
        counts.append(len(rows) if rows.size else 0)
        return rows

    monkeypatch.setattr(DenseMatrix, "rows", counted)
    return counts


def assert_same(found, expected, rtol=1e-9):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape
        assert_allclose(ours, theirs, rtol, atol=1e-11)


def compare(function, name, settings, X, y, **options):
    found = getattr(fr, function)(getattr(fr, name)(**settings), X, y, **options)
    peer = getattr(linear_model, name)(**settings)
    assert_same(found, getattr(selection, function)(peer, X, y, **options), 1e-8)


@pytest.mark.parametrize("name", ["learning_curve", "validation_curve"])
def test_the_signature_is_scikit_learns(name):
    ours, theirs = (inspect.signature(getattr(home, name)).parameters for home in (fr, selection))
    assert list(ours) == [name for name in theirs if name != "fit_params"]
    for name in list(ours)[3:]:
        assert_array_equal(ours[name].default, theirs[name].default)


@pytest.mark.parametrize("scoring", [None, "r2", MSE, RMSE])
@pytest.mark.parametrize(("name", "settings"), MODELS)
def test_learning_curve_of_each_model_and_score(data, name, settings, scoring, small_blocks):
    compare("learning_curve", name, settings, *data, scoring=scoring)


@pytest.mark.parametrize(("name", "settings"), MODELS[1:])
def test_validation_curve_of_each_model(data, name, settings, small_blocks):
    options = {"param_name": "alpha", "param_range": [1, 0.01, 100], "scoring": MSE}
    compare("validation_curve", name, settings, *data, **options)


@pytest.mark.parametrize("cv", SPLITTERS.values(), ids=SPLITTERS)
def test_every_kind_of_split(data, cv, small_blocks):
    for shuffle in False, True:
        compare("learning_curve", "Ridge", {}, *data, cv=cv, shuffle=shuffle, random_state=1)
    options = {"param_name": "l1_ratio", "param_range": [0.2, 1], "cv": cv}
    compare("validation_curve", "ElasticNet", TIGHT, *data, **options)


def test_groups(data):
    compare("learning_curve", "Ridge", {}, *data, cv=selection.GroupKFold(3), groups=ROWS % 7)


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge"])
def test_sizes_from_one_row_up(data, name):
    X, y = data[0][:31], data[1][:31]
    compare("learning_curve", name, {}, X, y, train_sizes=range(1, 21), cv=3, scoring=RMSE)
    with pytest.warns(UndefinedMetricWarning):
        _, train, test = fr.learning_curve(getattr(fr, name)(), X, y, train_sizes=[1, 2])
    assert np.isnan(train[0]).all() and np.isfinite([train[1], *test]).all()


def test_several_targets(data):
    X, y = data[0], np.column_stack([data[1], data[1] ** 2])
    for scoring in None, RMSE:
        compare("learning_curve", "Ridge", {"alpha": np.array([1, 50])}, X, y, scoring=scoring)


def test_weights_in_params_count_in_the_fits_alone(data, rng, small_blocks):
    params = {"sample_weight": rng.integers(0, 4, 203)}
    compare("learning_curve", "Ridge", {}, *data, params=params, shuffle=True, random_state=0)
    options = {"param_name": "alpha", "param_range": [0.1, 1], "params": params}
    compare("validation_curve", "Lasso", TIGHT, *data, **options)


def test_the_weights_of_a_source_count_in_the_scores_too(data, rng):
    weight = rng.uniform(0, 4, 203)
    found = fr.learning_curve(fr.Ridge(), fr.chunks(lambda: [(*data, weight)]))
    with sklearn.config_context(enable_metadata_routing=True):
        model = fr.Ridge().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        model.set_partial_fit_request(sample_weight=True)
        assert_same(found, fr.learning_curve(model, *data, params={"sample_weight": weight}))


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"cv": SPLITTERS["random"]}])
@pytest.mark.parametrize("kind", ["sparse", "frame", "view", "stream"])
def test_every_kind_of_data(data, kind, options):
    X, y = data
    given = {
        "sparse": (sp.csc_array(X), y),
        "frame": (pd.DataFrame(X, columns=list("abcdef")), pd.Series(y)),
        "view": (fr.PolynomialFeatures(1, lazy=True).fit_transform(X), y),
        "stream": (fr.chunks(lambda: [(X[:1], y[:1]), (X[1:90], y[1:90]), (X[90:], y[90:])]),),
    }[kind]
    found = fr.learning_curve(fr.Ridge(), *given, random_state=0, **options)
    assert_same(found, fr.learning_curve(fr.Ridge(), X, y, random_state=0, **options))


@pytest.mark.parametrize("name", ["Ridge", "Lasso"])
def test_one_pass_on_any_number_of_threads(rng, name, rows_read):
    X, y = rng.normal(size=(60_000, 20)), rng.normal(size=60_000)
    model, sizes = getattr(fr, name)(0.001), np.linspace(0.05, 1, 20)
    curve = fr.learning_curve(model, X, y, train_sizes=sizes, n_jobs=1)
    assert sum(rows_read) == len(X)
    fr.validation_curve(model, X, y, param_name="alpha", param_range=sizes)
    assert sum(rows_read) == 2 * len(X) and not hasattr(model, "coef_")
    assert_array_equal(fr.learning_curve(model, X, y, train_sizes=sizes, n_jobs=3)[1:], curve[1:])


def test_nearly_dependent_columns_and_large_offsets_keep_their_digits(rng):
    x = rng.uniform(0, 1, (20_000, 1))
    X, y = x ** np.arange(1, 11), np.sin(9 * x[:, 0]) + 0.01 * rng.normal(size=20_000)
    model = fr.LinearRegression()
    expected = selection.learning_curve(model, X, y, scoring=MSE)
    assert_same(fr.learning_curve(model, X, y, scoring=MSE), expected, 1e-7)
    X, y = np.round(1000 * X[:, :2]), np.round(1000 * y)
    assert_same(fr.learning_curve(model, X + 1e13, y + 1e13), fr.learning_curve(model, X, y))


def test_a_constant_y_is_met_exactly(data):
    _, train, test = fr.learning_curve(fr.Lasso(), data[0], np.full(203, 0.1))
    assert (train == 1).all() and (test == 1).all()


@pytest.mark.parametrize("streamed", [False, True])
def test_wide_data(rng, streamed):
    X, y = rng.normal(size=(40, 5000)), rng.normal(size=40)
    given = [fr.chunks(lambda: [(X, y)])] if streamed else [X, y]
    options = {"train_sizes": [5, 20], "cv": 2, "scoring": MSE}
    expected = selection.learning_curve(linear_model.Ridge(1000), X, y, **options)
    assert_same(fr.learning_curve(fr.Ridge(1000), *given, **options), expected, 1e-4)


def test_other_models_and_scorers_are_refitted(data):
    X, y = data
    compare("learning_curve", "Ridge", {}, X, y, scoring="neg_mean_absolute_error")
    options = {"param_name": "fit_intercept", "param_range": [True, False]}
    compare("validation_curve", "Ridge", {}, X, y, **options)
    squares = fr.PolynomialFeatures(lazy=True)
    found = fr.learning_curve(make_pipeline(squares, fr.Ridge()), X, y)
    assert_same(found, fr.learning_curve(fr.Ridge(), squares.fit_transform(X), y), 1e-7)
    *curve, fit_times, score_times = fr.learning_curve(fr.Ridge(), X, y, return_times=True)
    assert_same(curve, fr.learning_curve(fr.Ridge(), X, y, exploit_incremental_learning=True))
    assert fit_times.shape == score_times.shape == (5, 5)


def test_refits_do_not_copy_a_memory_map(rng, tmp_path, monkeypatch):
    monkeypatch.setattr("fastreg.data.source.BLOCK_SIZE", 2**16)
    X, y = rng.normal(size=(100_000, 50)), rng.normal(size=100_000)
    np.save(tmp_path / "X.npy", X)
    mapped, model = np.load(tmp_path / "X.npy", mmap_mode="r"), fr.Ridge(n_jobs=1)
    options = {"train_sizes": [1.0], "cv": 3, "scoring": "neg_mean_absolute_error"}
    expected = fr.learning_curve(model, X, y, **options)
    fr.learning_curve(model, mapped[:99], y[:99], **options)  # compiles
    tracemalloc.start()
    found = fr.learning_curve(model, mapped, y, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same(found, expected)
    assert peak < X.nbytes / 2


@pytest.mark.parametrize("sizes", [[0], [163], [1.5], [0.0], [np.nan], [], 5, [[1]], ["1"]])
def test_bad_sizes_are_refused(data, sizes):
    with pytest.raises(ValueError, match=r"train_sizes must .* 1 to 162"):
        fr.learning_curve(fr.Ridge(), *data, train_sizes=sizes)


def test_repeated_sizes_are_dropped_with_a_warning(data):
    with pytest.warns(RuntimeWarning, match="duplicate"):
        assert list(fr.learning_curve(fr.Ridge(), *data, train_sizes=[9, 4, 9])[0]) == [4, 9]


def test_other_refusals(data, rows_read):
    X, y = data
    for values, message in ([1, -1], "`alpha` of Ridge"), ([], "param_range"), (3, "param_range"):
        with pytest.raises(ValueError, match=message):
            fr.validation_curve(fr.Ridge(), X, y, param_name="alpha", param_range=values)
    with pytest.raises(ValueError, match="requires y"):
        fr.learning_curve(fr.Ridge(), X)
    assert not sum(rows_read)
    with pytest.raises(TypeError, match="arrays or memory maps"):
        fr.learning_curve(fr.SGDRegressor(), fr.chunks(lambda: [(X, y)]))
    X[200, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 200, column 3"):
        fr.learning_curve(fr.Ridge(), X, y)
