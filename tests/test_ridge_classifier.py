"""RidgeClassifier, RidgeClassifierCV and Perceptron against scikit-learn's."""

from inspect import signature

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model as sk
from sklearn import model_selection as ms
from sklearn.metrics import roc_auc_score

import fastreg as fr

ALPHAS = np.array([10.0, 1e-2, 1.0, 1e3])
SHAPES = [(90, 5), (30, 80)]


def problem(rng, n, p, k):
    X = rng.normal(size=(n, p)) * (rng.random((n, p)) < 0.6)
    codes = (X[:, :k] + 0.5 * rng.normal(size=(n, k))).argmax(axis=1)
    return X, np.array(["b", "a", "c"])[codes], rng.uniform(0.2, 3, n)


def stream(X, y, weight):
    runs = np.array_split(np.arange(len(y)), 4)
    return fr.chunks(lambda: ((X[rows], y[rows], weight[rows]) for rows in runs))


def assert_like(found, expected, rtol=1e-8):
    assert_array_equal(found.classes_, expected.classes_)
    for name in "alpha_", "best_score_", "coef_", "intercept_", "cv_results_":
        if hasattr(expected, name):
            ours, theirs = getattr(found, name), getattr(expected, name)
            assert np.shape(ours) == np.shape(theirs), name
            assert_allclose(ours, theirs, rtol, rtol * np.abs(theirs).max(), name)


@pytest.mark.parametrize("name", ["RidgeClassifier", "RidgeClassifierCV", "Perceptron"])
def test_the_defaults_are_scikit_learns(name):
    ours, theirs = (signature(getattr(home, name)).parameters for home in (fr, sk))
    for key in theirs.keys() - {"tol"}:
        assert (ours[key].default, ours[key].kind) == (theirs[key].default, theirs[key].kind)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize(
    "params", [{}, {"class_weight": {"a": 3}}, {"alpha": 9, "fit_intercept": False}], ids=str
)
def test_the_fit_is_scikit_learns(shape, k, params, rng):
    X, y, weight = problem(rng, *shape, k)
    expected = sk.RidgeClassifier(**params).fit(X, y, weight)
    for given in (X, y, weight), (sp.csr_array(X), y, weight), (stream(X, y, weight),):
        assert_like(found := fr.RidgeClassifier(**params).fit(*given), expected)
        assert_array_equal(found.predict(X), expected.predict(X))


@pytest.mark.parametrize("shape", SHAPES)
def test_every_solver_and_a_sign_for_the_coefficients(shape, rng):
    X, y, _ = problem(rng, *shape, 3)
    params = {"alpha": np.array([1.0, 9, 3]), "class_weight": "balanced"}
    for solver in "cholesky", "svd", "cg":
        found = fr.RidgeClassifier(solver=solver, **params).fit(X, y)
        assert_like(found, sk.RidgeClassifier(**params).fit(X, y), 1e-4)
    expected = sk.RidgeClassifier(positive=True, tol=1e-12).fit(X, y)
    assert_like(fr.RidgeClassifier(positive=True).fit(X, y), expected, 1e-3)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize(
    "params",
    [
        {"store_cv_results": True},
        {"cv": 3},
        {"cv": ms.KFold(3), "scoring": "f1_macro"},
    ],
    ids=str,
)
def test_the_search_is_scikit_learns(shape, k, params, rng):
    X, y, weight = problem(rng, *shape, k)
    params = params | {"alphas": ALPHAS, "class_weight": {"a": 2}}
    expected = sk.RidgeClassifierCV(**params).fit(X, y, weight)
    for given in (X, y, weight), (stream(X, y, weight),):
        assert_like(fr.RidgeClassifierCV(**params).fit(*given), expected)


@pytest.mark.parametrize("k", [2, 3])
def test_a_scorer_judges_the_margins_of_rows_that_were_left_out(k, rng):
    X, y, _ = problem(rng, 30, 4, k)
    method, scoring = ("decision_function", "roc_auc") if k == 2 else ("predict", "accuracy")
    left_out = ms.cross_val_predict(sk.RidgeClassifier(), X, y, cv=ms.LeaveOneOut(), method=method)
    expected = roc_auc_score(y, left_out) if k == 2 else np.mean(left_out == y)
    found = fr.RidgeClassifierCV([1.0], scoring=scoring).fit(X, y)
    assert found.best_score_ == pytest.approx(expected)


def test_several_labels_in_a_row_are_refused(rng):
    with pytest.raises(ValueError, match="several labels"):
        fr.RidgeClassifier().fit(rng.normal(size=(9, 2)), rng.random((9, 3)) < 0.5)


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("params", [{}, {"eta0": 0.1, "penalty": "l2", "alpha": 0.01}], ids=str)
def test_the_perceptron_takes_scikit_learns_steps(k, params, rng):
    X, y, weight = problem(rng, 90, 5, k)
    params = params | {"shuffle": False, "tol": None, "max_iter": 4}
    expected = sk.Perceptron(**params).fit(X, y, sample_weight=weight)
    assert_like(fr.Perceptron(**params).fit(X, y, sample_weight=weight), expected)
    assert_like(fr.Perceptron(**params).fit(stream(X, y, weight)), expected)


def test_the_perceptron_does_not_take_large_columns_for_divergence(rng):
    X, y, _ = problem(rng, 300, 5, 2)
    X[:, 2], params = -7e5, {"shuffle": False, "tol": None, "max_iter": 3}
    assert_like(fr.Perceptron(**params).fit(X, y), sk.Perceptron(**params).fit(X, y))


def test_gene_expression(reference_data):
    X = pd.read_csv(file := reference_data / "khan_srbct.csv")
    y = X.pop("label")
    found = fr.RidgeClassifier().fit(X, y)
    assert_like(found, sk.RidgeClassifier().fit(X, y))
    assert found.solver_ == "dual"
    alphas = np.geomspace(1, 1e5, 6)
    for cv in None, 4:
        expected = sk.RidgeClassifierCV(alphas, cv=cv).fit(X, y)
        assert_like(fr.RidgeClassifierCV(alphas, cv=cv).fit(X, y), expected)
    # These classes can be separated, so the perceptron's objective falls to 0.
    assert sk.Perceptron().fit(X, y).score(X, y) == 1
    perceptron = fr.Perceptron().fit(fr.read(file, "label"))
    assert perceptron.solution_.objective == 0 and perceptron.score(X, y) == 1
