"""The classic cases of polynomial regression. The others are with the tests of their models."""

import numpy as np
import pytest
import textbook
from numpy.testing import assert_allclose
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastreg as fr


@pytest.mark.parametrize("lazy", [False, True])
def test_degree_two_finds_the_parabola(lazy):
    X, y = textbook.parabola()
    squares = fr.PolynomialFeatures(2, include_bias=False, lazy=lazy).fit_transform(X)
    model = fr.LinearRegression().fit(squares, y)
    assert_allclose(model.intercept_, [1.78134581], atol=5e-9, rtol=0)
    assert_allclose(model.coef_, [[0.93366893, 0.56456263]], atol=5e-9, rtol=0)


@pytest.mark.parametrize("scaler", [StandardScaler(), None])
def test_degree_1_underfits_and_degree_300_overfits(scaler):
    X, y = textbook.parabola()
    x = np.linspace(X.min(), X.max(), 1000)[:, None]
    on_rows, on_truth = {}, {}
    for degree in 1, 2, 300:
        features = fr.PolynomialFeatures(degree, include_bias=False, lazy=scaler is None)
        model = make_pipeline(features, scaler, fr.LinearRegression(standardize=scaler is None))
        on_rows[degree] = np.mean((model.fit(X, y).predict(X) - y) ** 2)
        on_truth[degree] = np.mean((model.predict(x) - (0.5 * x**2 + x + 2)) ** 2)
    assert on_rows[300] < on_rows[2] < 1 < 2 < on_rows[1]
    assert on_truth[2] < 0.05 and 1 < on_truth[1] < on_truth[300] < np.inf


@pytest.mark.parametrize("refitted", [False, True])
def test_learning_curves_tell_underfitting_from_overfitting(refitted):
    X, y = textbook.parabola()
    split = ShuffleSplit(1, test_size=0.2, random_state=10)
    rows, held_out = next(split.split(X))

    def errors(degree):
        features, model = fr.PolynomialFeatures(degree, include_bias=False), fr.LinearRegression()
        given = (
            (make_pipeline(features, model), X) if refitted else (model, features.fit_transform(X))
        )
        _, train, test = fr.learning_curve(
            *given, y, train_sizes=range(1, 80), cv=split, scoring="neg_root_mean_squared_error"
        )
        for size in 20, 50, 79:
            fit = np.polynomial.Polynomial.fit(X[rows[:size], 0], y[rows[:size], 0], degree)
            for found, part in (train, rows[:size]), (test, held_out):
                expected = np.sqrt(np.mean((fit(X[part]) - y[part]) ** 2))
                assert_allclose(-found[size - 1], expected, 1e-6)
        return -train[:, 0], -test[:, 0]

    train, test = errors(1)
    assert train[0] < 1e-12 and (np.abs(np.array([train, test])[:, 40:] - 1.7) < 0.35).all()
    train, test = errors(10)
    gap = test - train
    assert (train[:11] < 1e-6).all() and max(train[-1], test[-1]) < 1.2
    assert gap[20] > gap[40] > gap[-1] > 0
