"""No file of `save` and no pickle holds training rows, and what was stored carries on."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from subjects import each

import fastreg as fr


@pytest.fixture(params=["file", "pickle"])
def stored(request, tmp_path):
    """A function that gives the bytes of a model, and the model that is read from them."""

    def store(model):
        if request.param == "pickle":
            return (content := pickle.dumps(model)), pickle.loads(content)
        fr.save(model, path := tmp_path / "m.npz")
        return path.read_bytes(), fr.load(path)

    return store


def holds_values(content, X, y):
    values = X.data if sp.issparse(X) else np.ravel(X)
    values = np.r_[values[:200], y[:200]]
    return any(value.tobytes() in content for value in values[values != values.round()])


@each()
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_no_estimator_stores_rows(subject, rng, stored):
    X, y = subject.data(rng, n=60)
    assert not holds_values(stored(subject().fit(X, y))[0], X, y)
    if hasattr(subject(), "partial_fit"):
        assert not holds_values(stored(subject.feed(subject(), X, y))[0], X, y)


@pytest.mark.parametrize("model", [fr.LinearRegression(), fr.Ridge(), fr.Lasso(0.1)], ids=str)
@pytest.mark.parametrize("shape", ["wide", "sparse"])
def test_rows_that_a_fit_kept_are_stored_as_moments(model, shape, rng, stored):
    X = rng.normal(size=(30, 100))
    if shape == "sparse":
        X = sp.random_array((6000, 600), density=0.005, format="csr", rng=rng)
    y = rng.normal(size=X.shape[0])
    content, loaded = stored(model.fit(X, y))
    assert not holds_values(content, X, y)
    assert getattr(loaded, "rank_", None) == getattr(model, "rank_", None)
    if model._fitted_.running is not None:
        expected = copy.deepcopy(model).partial_fit(X[:20], y[:20] + 1).coef_
        assert_allclose(loaded.partial_fit(X[:20], y[:20] + 1).coef_, expected, atol=1e-6)


def test_a_very_wide_fit_stores_neither_rows_nor_moments(rng, stored):
    X, y = rng.normal(size=(10, 1100)), rng.normal(size=10)
    content, loaded = stored(model := fr.Ridge().fit(X, y))
    assert len(content) < 50_000 and not holds_values(content, X, y)
    assert_allclose(loaded.predict(X), model.predict(X))
    with pytest.raises(ValueError, match="fit all the rows at once"):
        loaded.partial_fit(X, y)
    streamed = stored(model.partial_fit(X, y))[1]
    assert_allclose(streamed.coef_, fr.Ridge(0.5).fit(X, y).coef_, atol=1e-10)


def test_waiting_rows_with_categories_carry_on(rng, stored):
    X = pd.DataFrame({"x": rng.normal(size=40), "g": list("bc" * 10 + "abcd" * 5)})
    y, model = rng.normal(size=40), fr.LinearRegression(categorical=["g"])
    assert model.partial_fit(X[:20], y[:20]).coef_[1] == 0
    content, loaded = stored(model)
    assert not holds_values(content, X.x, y)
    assert_allclose(loaded.partial_fit(X[20:], y[20:]).coef_, model.fit(X, y).coef_, atol=1e-12)


def test_models_inside_others_store_no_rows(rng, stored):
    X, y, groups = rng.normal(size=(40, 70)), rng.normal(size=(40, 2)), np.arange(40) % 2
    for model in (
        make_pipeline(fr.PolynomialFeatures(1), fr.Ridge()).fit(X, y),
        fr.ByGroup(fr.Ridge()).fit(X, y, groups=groups),
        fr.ByGroup(fr.Ridge()).fit(X[:, :3], y[:, 0], groups=groups),
    ):
        assert not holds_values(stored(model)[0], X, y[:, 0])
