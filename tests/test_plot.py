"""Each plot draws the model's own numbers on labelled axes."""

import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import textbook
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes, load_iris
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import fastreg as fr
from fastreg import plot
from fastreg.data import as_source


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    assert axes.get_xlabel() and axes.get_ylabel()
    axes.figure.draw_without_rendering()


def lines(ax):
    return {line.get_label(): np.array(line.get_data(), float) for line in ax.lines}


def test_without_axes_a_figure_opens_and_is_not_shown(monkeypatch):
    plt.switch_backend("Agg")
    monkeypatch.delattr(plt, "show")
    X, y = textbook.line()
    ax = plot.fitted_curve(fr.Ridge().fit(X, y), X, y)
    assert ax.figure is plt.gcf() and list(lines(ax)) == ["Ridge"]
    plt.close(ax.figure)


def test_missing_matplotlib_is_named():
    code = "import sys; sys.modules['matplotlib'] = None; import fastreg.plot"
    failed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "needs matplotlib" in failed.stderr


def test_fitted_curve(ax):
    X, y = textbook.parabola()
    model = make_pipeline(fr.PolynomialFeatures(lazy=True), fr.LinearRegression()).fit(X, y)
    assert plot.fitted_curve({"square": model}, X, y, ax=ax) is ax
    x, height = lines(ax)["square"]
    assert_allclose(height, np.polyval(np.polyfit(X[:, 0], y[:, 0], 2), x))
    assert_array_equal(ax.collections[0].get_offsets(), np.hstack([X, y]))


@pytest.mark.parametrize("kind", ["pandas", "polars", "source", "stream", "sparse"])
def test_large_data_of_any_kind_is_thinned(ax, rng, kind):
    x, name = rng.normal(size=10_000), "from $_ to $"
    frame = pd.DataFrame({name: x})
    data = {
        "pandas": (frame, 2 * x),
        "polars": (pl.DataFrame({name: x}), 2 * x),
        "source": (as_source(frame, 2 * x),),
        "stream": (fr.chunks(lambda: [(frame, 2 * x)]),),
        "sparse": (sp.csr_array(x[:, None]), 2 * x),
    }[kind]
    plot.fitted_curve(fr.LinearRegression().fit(*data), *data, ax=ax)
    assert len(ax.collections[0].get_offsets()) == 3000
    assert ax.get_xlabel().replace("\\", "") == ("x" if kind == "sparse" else name)
    assert_allclose(*lines(ax)["LinearRegression"] * [[2], [1]], atol=1e-12)


def test_descent_paths(ax):
    X, y = textbook.line()
    model = fr.SGDRegressor(batch_size=20, max_iter=4, tol=None, track_path=True).fit(X, y.ravel())
    path = lines(plot.descent_paths(model, ax=ax))["SGDRegressor"]
    assert path.shape == (2, 21)
    assert_allclose(path[:, -1], np.append(model.intercept_, model.coef_))
    with pytest.raises(ValueError, match="from 0 to 1"):
        plot.descent_paths(model, parameters=(1, 2))


def test_loss_curves_mark_the_best_epoch(ax):
    X, y = textbook.line()
    model = fr.SGDRegressor(early_stopping=True, max_iter=30, tol=None, random_state=0)
    drawn = lines(plot.loss_curves(model.fit(X, y.ravel()), ax=ax))
    epochs, loss = drawn["validation"]
    best = epochs[loss.argmin()]
    assert drawn[f"best epoch, {best:.0f}"][0, 0] == best and drawn["training"].shape == (2, 30)


@pytest.mark.parametrize(("scoring", "sign"), [("r2", 1), ("neg_mean_squared_error", -1)])
def test_learning_curve(ax, scoring, sign):
    sizes, train, test = fr.learning_curve(fr.Ridge(), *textbook.line(), scoring=scoring)
    drawn = lines(plot.learning_curve(sizes, train, test, ax=ax))
    assert_allclose(drawn["training"], [sizes, sign * train.mean(axis=1)])
    assert_allclose(drawn["validation"], [sizes, sign * test.mean(axis=1)])
    assert ax.get_ylabel() == ("score" if sign > 0 else "error")


def test_coefficient_path_names_the_largest(ax, rng):
    X = rng.normal(size=(200, 30))
    alphas, coefs, _ = fr.lasso_path(X, X[:, :15] @ np.arange(1.0, 16), alphas=[3, 0.1, 0.01])
    plot.coefficient_path(alphas, coefs, ax=ax)
    assert [text.get_text() for text in ax.get_legend().texts] == [f"x{14 - j}" for j in range(10)]
    assert_array_equal(lines(ax)["x14"], [alphas, coefs[14]])
    assert ax.get_xscale() == "log"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LassoCV", {"alphas": 10}),
        ("ElasticNetCV", {"alphas": 10, "l1_ratio": [0.5, 1]}),
        ("ElasticNetCV", {"alphas": [0.1, 1, 0.001], "l1_ratio": [0.5, 1]}),
        ("LassoCV", {"alphas": [0.1]}),
        ("ElasticNetCV", {"alphas": [0.1], "l1_ratio": [0.5, 1]}),
        ("RidgeCV", {"alphas": [1, 0.01, 10]}),
        ("GeneralizedLinearRegressorCV", {"n_alphas": 5, "family": "poisson"}),
        ("GeneralizedLinearRegressorCV", {"n_alphas": 5, "l1_ratio": [0.5, 1]}),
    ],
)
def test_cv_error_is_lowest_at_the_chosen_alpha(ax, name, options):
    model = getattr(fr, name)(**options).fit(*load_diabetes(return_X_y=True))
    *curves, chosen = lines(plot.cv_error(model, ax=ax)).values()
    alphas, errors = np.hstack(curves)
    assert alphas[errors.argmin()] == chosen[0, 0] == model.alpha_


def test_cv_error_of_ridge_folds_is_the_score_of_a_grid_search(ax):
    X, y = load_diabetes(return_X_y=True)
    alphas, options = [0.01, 1, 10], {"cv": 3, "scoring": "neg_mean_absolute_error"}
    drawn = lines(plot.cv_error(fr.RidgeCV(alphas, **options).fit(X, y), ax=ax))
    search = GridSearchCV(Ridge(), {"alpha": alphas}, **options).fit(X, y)
    assert_allclose(drawn["mean"], [alphas, search.cv_results_["mean_test_score"]])


@pytest.mark.parametrize(
    ("file", "attribute", "axis"),
    [
        ("files-0.2/glm_cv", "deviance_path_", 0),
        ("files-0.2/ridge_cv_results", "cv_results_", 0),
        ("v1/lasso_cv", "mse_path_", -1),
        ("v1/elastic_net_cv", "mse_path_", -1),
        ("v1/logistic_cv", "scores_", 0),
    ],
)
def test_cv_error_of_a_model_from_an_earlier_release(ax, file, attribute, axis):
    model = fr.load(Path(__file__).parent / "saved" / f"{file}.npz")
    *curves, _ = lines(plot.cv_error(model, ax=ax)).values()
    kept = getattr(model, attribute)
    kept = next(iter(kept.values())) if isinstance(kept, dict) else kept
    assert_allclose(np.sort(np.hstack(curves)[1]), np.sort(kept.mean(axis=axis), axis=None))


@pytest.mark.parametrize("legacy", [True, False])
def test_cv_score_is_highest_at_the_chosen_c(ax, legacy):
    X, y = load_diabetes(return_X_y=True)
    model = fr.LogisticRegressionCV(Cs=4, scoring="neg_log_loss", use_legacy_attributes=legacy)
    (strengths, scores), chosen = lines(plot.cv_error(model.fit(X, y > 140), ax=ax)).values()
    assert strengths[scores.argmax()] == chosen[0, 0] == np.ravel(model.C_)[0]


def test_class_probabilities(ax):
    iris = load_iris()
    X, y = iris.data[:, 3:], iris.target == 2
    model = fr.LogisticRegression().fit(X, y)
    drawn = lines(plot.class_probabilities(model, X, y, class_names=["no", "yes"], ax=ax))
    x, probability = drawn["yes"]
    assert_allclose(probability, model.predict_proba(x[:, None])[:, 1])
    assert drawn["decision boundary"][0, 0] == pytest.approx(1.66, abs=0.005)
    assert [len(dots.get_offsets()) for dots in ax.collections] == [100, 50]


def test_decision_regions_and_their_contours(ax):
    iris = load_iris()
    X, y = iris.data[:, 2:], iris.target_names[iris.target]
    model = fr.LogisticRegression(C=10).fit(X, y)
    plot.decision_regions(model, X, y, contour_class="virginica", ax=ax)
    regions, *dots, contours = ax.collections
    assert list(regions.get_array()[[0, 200, -1], [0, 200, -1]]) == [0, 1, 2] and len(dots) == 3
    for level, path in zip(contours.levels, contours.get_paths(), strict=True):
        assert_allclose(model.predict_proba(path.vertices)[:, 2], level, atol=0.01)


def test_decision_regions_without_probabilities(ax):
    X, y = load_iris(return_X_y=True)
    model = fr.SGDClassifier(random_state=0, tol=None, max_iter=20).fit(X[:, 2:], y)
    assert len(plot.decision_regions(model, X[:, 2:], y, ax=ax).collections) == 4


def test_a_plot_that_cannot_be_drawn_says_why_and_opens_no_figure():
    X, y = load_iris(return_X_y=True)
    ridge, figures = fr.RidgeCV().fit(X, y), plt.get_fignums()
    for draw, message in [
        (lambda: plot.fitted_curve(ridge, X, y), "1 feature"),
        (lambda: plot.descent_paths(ridge), "track_path=True"),
        (lambda: plot.loss_curves(ridge), "SGDRegressor"),
        (lambda: plot.cv_error(fr.Ridge().fit(X, y)), "cross-validated"),
        (lambda: plot.decision_regions(ridge, X[:, :2], y), "classifier"),
        (lambda: plot.coefficient_path([1, 2], np.ones((2, 3))), "2 alphas"),
        (lambda: plot.learning_curve([1, 2], [1], [1]), "each size"),
    ]:
        with pytest.raises(ValueError, match=message):
            draw()
    with pytest.raises(NotFittedError):
        plot.cv_error(fr.LassoCV())
    assert plt.get_fignums() == figures


def test_coefficients_lie_on_their_intervals(ax):
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    X = X[["age", "bmi", "bp"]].assign(**{"$a$": 1.0})
    model = fr.LinearRegression().fit(X, y)
    fewer = fr.LinearRegression().fit(X[["bp"]], y).summary(cov="HC3", X=X[["bp"]], y=y)
    plot.coefficients({"all": model, "one": fewer}, ax=ax)
    bars, dots, own_bars, own_dots = ax.collections
    assert [label.get_text() for label in ax.get_yticklabels()] == ["age", "bmi", "bp", r"\$a\$"]
    assert_allclose(np.array(bars.get_segments())[..., 0], model.summary().interval[1:4])
    assert_allclose(dots.get_offsets(), np.column_stack([model.coef_[:3], np.arange(3) - 0.15]))
    assert_allclose(np.array(own_bars.get_segments())[..., 0], fewer.interval[1:])
    assert_allclose(own_dots.get_offsets(), [[fewer.coef[1], 2.15]])
    assert [text.get_text() for text in ax.texts] == [" undetermined"]


def test_coefficients_are_chosen_by_name(ax):
    X, y = textbook.line()
    pipeline = make_pipeline(fr.PolynomialFeatures(include_bias=False), fr.LinearRegression())
    plot.coefficients(pipeline.fit(X, y.ravel()), names=["x0^2", "intercept"], ax=ax)
    expected = [[pipeline[-1].intercept_, 1], [pipeline[-1].coef_[1], 0]]
    assert_allclose(ax.collections[1].get_offsets(), expected)
    with pytest.raises(ValueError, match="named 'x9'"):
        plot.coefficients(pipeline, names=["x9"], ax=ax)
    with pytest.raises(ValueError, match="penalty"):
        plot.coefficients(fr.Ridge().fit(X, y), ax=ax)
