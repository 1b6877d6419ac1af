"""SGDRegressor and SGDClassifier, beside exact solvers, the textbook and scikit-learn."""

import pickle
from copy import deepcopy

import numpy as np
import pytest
import reference
import scipy.sparse as sp
import textbook
from numpy.testing import assert_allclose, assert_array_equal
from sgd_losses import EPSILON, PROBLEMS, estimator
from sklearn import linear_model
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastreg as fr

LINE = [4.21509616, 2.77011339]
BATCH_SIZES = pytest.mark.parametrize("batch_size", [1, 64, None])


def parameters(model):
    return np.append(model.intercept_, model.coef_)


def line():
    X, y = textbook.line()
    return X, y.ravel()


def unscaled(rng, n=3000, p=6):
    Z = rng.normal(size=(n, p))
    X = (Z + rng.uniform(-20, 20, p)) * 10 ** rng.uniform(-1, 4, p)
    return X, 1e3 * (Z @ rng.normal(size=p) + rng.normal(size=n)) + 1e5


@BATCH_SIZES
def test_the_defaults_reach_least_squares_on_unscaled_housing(reference_data, batch_size):
    X, y = reference.housing(reference_data)
    best = linear_model.LinearRegression().fit(X, y).score(X, y)
    model = fr.SGDRegressor(batch_size=batch_size, random_state=0).fit(X, y)
    assert model.score(X, y) > best - 0.02


@BATCH_SIZES
@pytest.mark.parametrize("load", [load_breast_cancer, load_wine, load_digits])
def test_unscaled_rows_sorted_by_label_come_close_to_the_optimum(load, batch_size):
    X, y = load(return_X_y=True)
    X, y = X[y.argsort()], np.sort(y)
    best = fr.LogisticRegression(C=1 / (0.01 * len(y))).fit(X, y)
    model = fr.SGDClassifier("log_loss", alpha=0.01, batch_size=batch_size, random_state=0).fit(
        X, y
    )
    reached, optimum = (
        log_loss(y, m.predict_proba(X)) + 0.005 * np.sum(m.coef_**2) for m in (model, best)
    )
    assert optimum <= reached < optimum + 0.02
    max_iter = 1000 if batch_size else 5000
    hinge = fr.SGDClassifier(batch_size=batch_size, max_iter=max_iter, random_state=0).fit(X, y)
    assert hinge.score(X, y) > best.score(X, y) - 0.02


@pytest.mark.parametrize("storage", ["array", "stream"])
def test_a_long_file_sorted_by_label_is_learned(storage, rng, monkeypatch, small_blocks):
    monkeypatch.setattr("fastreg.data.views.shuffling.BUFFER_SIZE", 2**12)
    y = np.arange(20_000) // 5000
    X = rng.normal(size=(len(y), 4)) + 2 * np.eye(4)[y]
    stream = fr.chunks(lambda: zip(np.split(X, 40), np.split(y, 40), strict=True))
    model = fr.SGDClassifier("log_loss", random_state=0)
    model.fit(*(X, y) if storage == "array" else [stream])
    assert model.score(X, y) > fr.LogisticRegression().fit(X, y).score(X, y) - 0.005


@BATCH_SIZES
@pytest.mark.parametrize(("penalty", "ratio"), [("l2", 0), ("l1", 1), ("elasticnet", 0.5)])
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_auto_minimises_the_stated_objective(penalty, ratio, store, batch_size, rng):
    X = rng.normal(size=(4000, 12)) * (rng.random((4000, 12)) < 0.5) * np.geomspace(0.3, 30, 12)
    y = X[:, ::4] @ [3, -1, 0.1] + rng.normal(size=4000) + 50
    settings = {"penalty": penalty, "alpha": 0.3, "l1_ratio": 0.5, "batch_size": batch_size}
    model = fr.SGDRegressor(**settings, random_state=0).fit(store(X), y)
    best = fr.ElasticNet(0.3, l1_ratio=ratio).fit(X, y)
    charge = ratio * np.abs(model.coef_).sum() + (1 - ratio) * model.coef_ @ model.coef_ / 2
    reached = np.mean((model.predict(X) - y) ** 2) / 2 + 0.3 * charge
    assert reached == pytest.approx(best.solution_.objective, rel=5e-3)
    if ratio:
        assert not model.coef_[1:4].any()


@pytest.mark.parametrize("batch_size", [1, 16, None])
@pytest.mark.parametrize("alpha", [1e-5, 1e-3, 0.1])
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_a_ridge_on_quiet_data_reaches_its_optimum(store, alpha, batch_size, rng):
    """The steps stay long here, so the penalty must act in each of them."""
    X = rng.normal(size=(30_000, 5))
    y = X @ [2, -1, 0.5, 1.5, -2]
    best = linear_model.Ridge(alpha * len(X)).fit(X, y)
    model = fr.SGDRegressor(alpha=alpha, batch_size=batch_size, random_state=0).fit(store(X), y)
    optimum, reached = (
        np.mean((y - m.predict(X)) ** 2) + alpha * m.coef_ @ m.coef_ for m in (best, model)
    )
    assert reached == pytest.approx(optimum, rel=1e-3)


@pytest.mark.parametrize(("penalty", "ratio"), [("l2", 0), ("l1", 1)])
def test_a_short_last_batch_pays_its_share_of_the_penalty(penalty, ratio, rng):
    X = rng.normal(size=(70, 3))
    y = X @ [2, -1, 3]
    settings = {"alpha": 0.5, "batch_size": 64, "max_iter": 500, "tol": None, "random_state": 0}
    model = fr.SGDRegressor(penalty=penalty, **settings).fit(X, y)
    assert_allclose(model.coef_, fr.ElasticNet(0.5, l1_ratio=ratio).fit(X, y).coef_, atol=0.02)


@pytest.mark.parametrize(("loss", "n_classes"), PROBLEMS)
def test_losses_are_those_of_scikit_learn(loss, n_classes, rng):
    X = rng.normal(size=(200, 4))
    y = X @ [1, -1, 2, 0] + rng.normal(size=200)
    if n_classes:  # scikit-learn has no softmax
        y = y.argsort().argsort() * (2 if loss == "log_loss" else n_classes) // 200
    settings = {"learning_rate": "constant", "eta0": 0.02, "shuffle": False, "max_iter": 3}
    ours = estimator(loss, n_classes, tol=None, **settings).fit(X, y)
    theirs = getattr(linear_model, type(ours).__name__)(loss, epsilon=EPSILON, tol=None, **settings)
    assert_allclose(parameters(ours), parameters(theirs.fit(X, y)), rtol=1e-6, atol=1e-12)


@BATCH_SIZES
def test_the_perceptron_learns_under_auto(batch_size):
    X, y = load_wine(return_X_y=True)
    model = fr.SGDClassifier("perceptron", batch_size=batch_size, random_state=0).fit(X, y)
    assert model.score(X, y) > 0.95


@pytest.mark.parametrize("rows", [1, 10, 1000])
def test_partial_fit_needs_no_scaling(rows, rng):
    X, y = unscaled(rng)
    model = fr.SGDRegressor(random_state=0)
    for start in range(0, len(y), rows):
        model.partial_fit(X[start : start + rows], y[start : start + rows])
    assert model.t_ == len(y) + 1
    assert model.score(X, y) > fr.LinearRegression().fit(X, y).score(X, y) - 0.02


def test_the_schedule_and_the_average_carry_over_between_chunks(rng):
    X, y = rng.normal(size=(90, 4)), rng.normal(size=90)
    model = fr.SGDRegressor(eta0=0.05, average=20, shuffle=False, max_iter=1, tol=None)
    whole = deepcopy(model).fit(X, y)
    for rows in np.split(np.arange(90), [1, 2, 40]):
        model.partial_fit(X[rows], y[rows])
    assert_allclose(parameters(model), parameters(whole), rtol=1e-12)


def test_auto_is_unchanged_until_a_late_average_begins(rng):
    X, y = unscaled(rng, n=100)
    late, plain = (fr.SGDRegressor(average=a, random_state=0) for a in (150, False))
    assert_array_equal(late.partial_fit(X, y).coef_, plain.partial_fit(X, y).coef_)
    assert (late.partial_fit(X, y).coef_ != plain.partial_fit(X, y).coef_).all()
    assert late.score(X, y) > plain.score(X, y) - 0.02


def test_a_descent_carries_on_after_sparsify(rng):
    X, y = unscaled(rng, n=100)
    model = fr.SGDRegressor(random_state=0).partial_fit(X, y)
    assert_array_equal(
        deepcopy(model).sparsify().partial_fit(X, y).coef_, model.partial_fit(X, y).coef_
    )


def test_a_class_may_be_missing_from_a_chunk(rng):
    labels = np.array(["a", "b", "c"])[numbers := rng.integers(3, size=3000)]
    X = rng.normal(size=(3000, 3)) + 3 * np.eye(3)[numbers]
    model = fr.SGDClassifier(random_state=0)
    model.partial_fit(X[numbers == 0][:5], ["a"] * 5, classes=["c", "b", "a"])
    assert model.partial_fit(X, labels).score(X, labels) > 0.95
    with pytest.raises(ValueError, match="'d', which is not among"):
        model.partial_fit(X[:1], ["d"])


@pytest.mark.parametrize("schedule", ["constant", "invscaling", "optimal", "adaptive", None])
@pytest.mark.parametrize("name", ["SGDRegressor", "SGDClassifier"])
def test_schedules_are_those_of_scikit_learn(name, schedule, rng):
    X = rng.normal(size=(200, 4))
    y = X @ [1, -1, 2, 0] + rng.normal(size=200)
    settings = {"eta0": 0.02, "alpha": 0.1, "shuffle": False, "max_iter": 4, "tol": None}
    settings |= {"learning_rate": schedule} if schedule else {}
    if name == "SGDClassifier":
        y = y > 0
    elif schedule == "optimal":
        settings["loss"] = "huber"
    ours, theirs = (getattr(source, name)(**settings).fit(X, y) for source in (fr, linear_model))
    assert_allclose(parameters(ours), parameters(theirs), rtol=1e-6)
    assert (ours.t_, ours.n_iter_, ours.coef_.shape) == (theirs.t_, 4, theirs.coef_.shape)


def test_textbook_batch_descent():
    def descend(eta, tol=None):
        schedule = {"learning_rate": "constant", "eta0": 2 * eta}
        return fr.SGDRegressor(penalty=None, batch_size=None, tol=tol, **schedule).fit(*line())

    assert 1e-7 < np.abs(parameters(descend(0.02)) - LINE).max() < 0.01
    assert_allclose(parameters(descend(0.1)), LINE, atol=1e-8)
    assert_allclose(parameters(stopped := descend(0.1, tol=1e-6)), LINE, atol=1e-5)
    assert stopped.n_iter_ < 1000
    with pytest.raises(ValueError, match="diverged"):
        descend(0.5)


@pytest.mark.parametrize(
    "settings",
    [
        {"learning_rate": lambda t: 10 / (t + 50), "max_iter": 50, "tol": None},
        {"eta0": 0.1, "max_iter": 1000, "tol": 1e-3},
        {
            "learning_rate": lambda t: 400 / (t + 1000),
            "max_iter": 50,
            "tol": None,
            "batch_size": 20,
        },
    ],
)
def test_textbook_stochastic_and_mini_batch_descent(settings):
    model = fr.SGDRegressor(penalty=None, random_state=42, track_path=True, **settings).fit(*line())
    assert_allclose(parameters(model), LINE, atol=0.25)
    path = model.solution_.history
    assert len(path["coef"]) == model.t_ and len(path["train_loss"]) == model.n_iter_
    assert not path["coef"][0].any() and path["coef"][-1] == model.coef_


def test_textbook_sgd_with_a_ridge():
    X, y = textbook.short_line()
    model = fr.SGDRegressor(penalty="l2", random_state=42).fit(X, y.ravel())
    assert model.predict([[1.5]]) == pytest.approx(1.55, abs=0.08)


def test_textbook_early_stopping_keeps_the_best_epoch():
    X, y = textbook.parabola()
    held_out, train = np.split(np.random.RandomState(10).permutation(50), 2)
    features = make_pipeline(fr.PolynomialFeatures(90, include_bias=False), StandardScaler())
    data = features.fit_transform(X[train]), y[train, 0]
    X_val, y_val = features.transform(X[held_out]), y[held_out, 0]
    settings = {"penalty": None, "learning_rate": "constant", "eta0": 0.0005, "random_state": 42}

    def error(model):
        return np.mean((model.predict(X_val) - y_val) ** 2)

    model = fr.SGDRegressor(max_iter=1, tol=-np.inf, warm_start=True, **settings)
    errors = [error(model.fit(*data)) for _ in range(1000)]
    assert errors[0] > min(errors) < errors[-1] - 0.01
    model = fr.SGDRegressor(tol=None, **settings).fit(*data, X_val=X_val, y_val=y_val)
    losses = model.solution_.history["validation_loss"]
    assert 1 < model.best_epoch_ == losses.argmin() + 1 < 1000
    assert error(model) == pytest.approx(2 * losses.min()) == pytest.approx(min(errors), rel=0.02)


def test_textbook_descent_on_raw_powers():
    X, y = textbook.ten_points()
    powers = X ** np.arange(1, 12)
    settings = {"learning_rate": "constant", "eta0": 6e-10, "alpha": 1e-4 / 6e-10, "tol": None}
    model = fr.SGDRegressor(batch_size=None, max_iter=1_150_001, **settings)
    model.fit(powers, y, coef_init=np.ones(11), intercept_init=1.0)
    cost = np.mean((model.predict(powers) - y) ** 2) / 2 + 1e-4 / 2 * model.coef_ @ model.coef_
    assert cost == pytest.approx(3.599476, abs=1e-6)
    assert model.intercept_ == pytest.approx(1.0008, abs=1e-4)


def test_held_out_rows_are_not_trained_on(rng):
    X, y = rng.normal(size=(200, 150)), rng.normal(size=200)
    model = fr.SGDRegressor(early_stopping=True, validation_fraction=0.25, random_state=0).fit(X, y)
    history = model.solution_.history
    assert (model.t_ - 1) / model.n_iter_ == pytest.approx(150, abs=2)
    assert history["validation_loss"][-1] > 2 * history["train_loss"][-1]
    assert model.solution_.n_passes == 2 + 2 * model.n_iter_ < 100


@BATCH_SIZES
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_step_that_is_too_large_is_an_error_and_keeps_the_model(method, batch_size, rng):
    X, y = unscaled(rng)
    model = fr.SGDRegressor(batch_size=batch_size).fit(X, y).set_params(eta0=0.01)
    with pytest.raises(ValueError, match=r"diverged.*Lower eta0"):
        for _ in range(5):  # a batch step shows its harm at the next one
            before = pickle.dumps(model)
            getattr(model, method)(X, y)
    assert pickle.dumps(model) == before


def test_random_state_decides_the_order(rng):
    X, y = unscaled(rng)
    first, same, other = (fr.SGDRegressor(random_state=s).fit(X, y).coef_ for s in (1, 1, 2))
    assert_array_equal(first, same)
    assert (first != other).all()


def test_no_random_state_follows_numpys_seed(rng):
    X, y = unscaled(rng)
    found = []
    for seed in 1, 1, 2:
        np.random.seed(seed)  # noqa: NPY002
        found.append(fr.SGDRegressor().fit(X, y).coef_)
    assert (found[0] == found[1]).all() and (found[0] != found[2]).all()


def test_class_weights_multiply_sample_weights(rng):
    X, y, weight = rng.normal(size=(200, 3)), rng.integers(2, size=200), rng.uniform(1, 2, 200)
    by_class = fr.SGDClassifier(class_weight={1: 3}, random_state=0).fit(X, y, sample_weight=weight)
    by_row = fr.SGDClassifier(random_state=0).fit(X, y, sample_weight=weight * (1 + 2 * y))
    assert_allclose(parameters(by_class), parameters(by_row))


def test_probabilities_exist_where_the_loss_has_them():
    X, y = load_wine(return_X_y=True)
    for loss in "log_loss", "modified_huber":
        model = fr.SGDClassifier(loss, random_state=0).fit(X, y)
        assert_allclose((shares := model.predict_proba(X)).sum(axis=1), 1)
        assert (shares.argmax(axis=1) == y).mean() > 0.95
    assert not hasattr(fr.SGDClassifier(), "predict_proba")


@BATCH_SIZES
def test_the_objective_is_that_of_the_returned_model(batch_size):
    X, y = load_breast_cancer(return_X_y=True)
    model = fr.SGDClassifier(batch_size=batch_size, random_state=0).fit(X, y)
    losses = (1 - (2 * y - 1) * model.decision_function(X)).clip(0)
    expected = losses.mean() + 1e-4 / 2 * np.sum(model.coef_**2)
    assert model.solution_.objective == pytest.approx(expected, rel=1e-9)


def test_a_noisy_stall_far_from_the_optimum_does_not_end_a_fit():
    X, y = load_wine(return_X_y=True)
    optimum = fr.LogisticRegression(C=1e4 / len(y)).fit(X, y)
    model = fr.SGDClassifier("log_loss", batch_size=64, random_state=0).fit(X, y)
    best = log_loss(y, optimum.predict_proba(X)) + 1e-4 / 2 * np.sum(optimum.coef_**2)
    assert model.solution_.objective < 1.15 * best


def test_running_out_of_epochs_warns(rng):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        fr.SGDRegressor(max_iter=2).fit(*unscaled(rng))


def near_twins(rng):
    """Half of y's variance lies along the small difference between two columns."""
    X = rng.normal(size=(2000, 1)) + 0.01 * rng.normal(size=(2000, 2))
    y = 100 * (X[:, 0] - X[:, 1]) + rng.normal(size=2000)
    residual = np.linalg.lstsq(np.c_[X, np.ones(2000)], y)[1].item()
    return X, y, lambda model: np.sum((model.predict(X) - y) ** 2) / residual - 1


def test_epochs_that_stall_far_from_the_optimum_are_finished_in_batch(rng):
    X, y, excess = near_twins(rng)
    model = fr.SGDRegressor(penalty=None, track_path=True, random_state=0).fit(X, y)
    path = model.solution_.history["coef"]
    assert np.abs(path[-2]).max() < 30 and np.array_equal(path[-1, 0], model.coef_)
    assert model.solution_.converged and excess(model) < 1e-3
    assert excess(model.partial_fit(X, y)) < 0.01


@pytest.mark.parametrize("steps", [{"eta0": 0.01}, {"average": True}])
def test_steps_of_the_users_own_that_stall_report_their_true_gap(steps, rng):
    X, y, excess = near_twins(rng)
    with pytest.warns(ConvergenceWarning, match="stalled with a relative gap"):
        model = fr.SGDRegressor(penalty=None, random_state=0, **steps).fit(X, y)
    assert model.solution_.status == "stalled"
    assert 1 < model.solution_.gap == pytest.approx(excess(model), rel=0.01)


@pytest.mark.parametrize(
    ("params", "status"),
    [
        ({"early_stopping": True}, "stopped early"),
        ({"loss": "perceptron"}, "stopped early"),
        ({"tol": None, "max_iter": 3}, "out of iterations"),
    ],
)
def test_a_fit_that_was_not_checked_claims_nothing(params, status, rng):
    X, y, _ = near_twins(rng)
    solution = fr.SGDClassifier(random_state=0, **params).fit(X, y > 0).solution_
    assert (solution.status, solution.gap) == (status, np.inf)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("loss", "hinge"), ("penalty", "l0"), ("batch_size", 0), ("eta0", 0)],
        *[("learning_rate", "pa1"), ("learning_rate", lambda t: -1), ("random_state", "seed")],
        *[("validation_fraction", 1), ("average", -1), ("alpha", np.nan), ("tol", -1)],
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        fr.SGDRegressor(**{name: value}).fit(*line())


def test_a_lazy_expansion_longer_than_a_buffer_is_learned(rng):
    X = rng.normal(size=(70_000, 2))
    view, y = fr.PolynomialFeatures(lazy=True).fit_transform(X), X[:, 0] * X[:, 1]
    assert fr.SGDRegressor(random_state=0).fit(view, y).score(view, y) > 0.999


def test_a_fit_that_cannot_be_checked_warns(rng, monkeypatch):
    monkeypatch.setattr("fastreg.solvers.sgd.fit.fits_in_memory", lambda n_bytes: False)
    X = rng.normal(size=(200, 3))
    with pytest.warns(ConvergenceWarning, match="gap of inf"):
        fr.SGDRegressor(random_state=0).fit(X, X[:, 0] + rng.normal(size=200))
