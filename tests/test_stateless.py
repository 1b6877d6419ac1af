"""`save(..., state=False)`: a small file that predicts, and holds nothing of the rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline

import fastreg as fr
from fastreg.catalogue import COMMANDS


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.npz"


@pytest.mark.parametrize("name", COMMANDS.values())
def test_every_model_predicts_the_same_from_a_file_that_does_not_grow_with_the_rows(
    name, rng, path
):
    X = pd.DataFrame(rng.normal(size=(2000, 2)), columns=["a", "b"])
    X["shop"] = pd.Categorical(rng.choice(["x", "y", "z"], 2000))
    model, y = getattr(fr, name)(), np.exp(0.3 * X.a + 0.3 * rng.normal(size=2000))
    y = y > 1 if is_classifier(model) else y
    fr.save(model.fit(X, y), path, state=False)
    loaded = fr.load(path)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    assert loaded.score(X, y) == model.score(X, y) and not hasattr(model, "predicts_only_")
    assert max(np.size(entry) for entry in np.load(path).values()) <= 5
    if hasattr(loaded, "partial_fit"):
        with pytest.raises(ValueError, match=r"partial_fit needs .*state=False"):
            loaded.partial_fit(X, y)
        assert loaded.fit(X, y).partial_fit(X, y) is loaded


@pytest.mark.parametrize(
    ("name", "grid"),
    [
        ("RidgeCV", "alphas"),
        ("LassoCV", "alphas"),
        ("ElasticNetCV", "alphas"),
        ("GeneralizedLinearRegressorCV", "alphas"),
        ("LogisticRegressionCV", "Cs"),
    ],
)
def test_the_file_does_not_grow_with_the_folds_or_the_candidates(name, grid, rng, path):
    X, shapes = rng.normal(size=(200, 3)), []
    for size in 2, 7:
        model = getattr(fr, name)(cv=size, **{grid: np.geomspace(0.01, 1, size).tolist()})
        fr.save(model.fit(X, X[:, 0] + rng.normal(size=200) > 0), path, state=False)
        shapes.append({key: np.shape(entry) for key, entry in np.load(path).items()})
    assert shapes[0] == shapes[1]


def test_a_given_gram_matrix_is_left_out(rng, path):
    X, y = rng.normal(size=(50, 3)), rng.normal(size=50)
    fr.save(model := fr.Lasso(0.1, precompute=X.T @ X).fit(X, y), path, state=False)
    assert model.precompute[0, 1].tobytes() not in path.read_bytes()


def test_a_wide_model_takes_kilobytes(rng, path):
    X, y = rng.normal(size=(700, 600)), rng.normal(size=700)
    fr.save(model := fr.Ridge().fit(X, y), path)
    assert path.stat().st_size > 5e6
    fr.save(model, path, state=False)
    assert path.stat().st_size < 2e4


def test_rows_that_wait_are_solved_and_not_written(rng, path):
    X, y = rng.normal(size=(20, 3)), rng.normal(size=20)
    fr.save(model := fr.Ridge().partial_fit(X, y), path, state=False)
    assert X[0, 0].tobytes() not in path.read_bytes()
    np.testing.assert_array_equal(fr.load(path).coef_, model.coef_)


def test_what_needs_the_state_is_refused_by_name(rng, path):
    X, y = rng.normal(size=(50, 3)), rng.integers(2, size=50)
    for model in fr.LinearRegression(), fr.LogisticRegression(C=np.inf):
        fr.save(model.fit(X, y), path, state=False)
        with pytest.raises(ValueError, match=r"summary needs .*state=False"):
            fr.load(path).summary()
    fr.save(fr.SGDRegressor().fit(X, y), path, state=False)
    with pytest.raises(ValueError, match="partial_fit needs"):
        fr.load(path).partial_fit(X[:1], y[:1] * 1.0)
    with pytest.raises(ValueError, match="Moments are all state"):
        fr.save(fr.Moments.from_data(X, y), path, state=False)


def test_a_pipeline_loses_the_state_of_its_steps(rng, path):
    X, y = rng.normal(size=(50, 3)), rng.normal(size=50)
    fr.save(
        model := make_pipeline(fr.PolynomialFeatures(), fr.Ridge()).fit(X, y), path, state=False
    )
    np.testing.assert_array_equal(fr.load(path).predict(X), model.predict(X))
    assert b"Moments" not in path.read_bytes()
