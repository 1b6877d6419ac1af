"""LogisticRegressionCV, beside scikit-learn's and beside a grid search."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn import datasets, linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import fbeta_score, get_scorer, log_loss, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.preprocessing import scale

import fastreg as fr

TIGHT = {"solver": "newton-cholesky", "tol": 1e-11, "Cs": [0.01, 0.3, 10], "cv": 3}


def real(n_classes):
    X, y = (datasets.load_wine if n_classes == 3 else datasets.load_breast_cancer)(return_X_y=True)
    return scale(X[:, :6]), np.array(["a", "b", "c"])[y]


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "settings",
    [
        {"use_legacy_attributes": True},
        {"use_legacy_attributes": True, "l1_ratios": [0.0], "fit_intercept": False},
        {"use_legacy_attributes": False, "scoring": "neg_log_loss", "class_weight": "balanced"},
        {"use_legacy_attributes": False, "scoring": "balanced_accuracy", "refit": False},
    ],
    ids=str,
)
def test_attributes_are_those_of_scikit_learn(n_classes, settings, rng):
    X, y = real(n_classes)
    weight = rng.uniform(0.5, 2, len(y))
    model = fr.LogisticRegressionCV(**TIGHT, **settings).fit(X, y, weight)
    with warnings.catch_warnings(action="ignore"):
        peer = linear_model.LogisticRegressionCV(**TIGHT, **settings).fit(X, y, weight)
        assert model.score(X, y) == pytest.approx(peer.score(X, y))
    for name in "coef_", "intercept_", "C_", "Cs_", "scores_", "coefs_paths_":
        ours, theirs = getattr(model, name), getattr(peer, name)
        if isinstance(theirs, dict):
            assert list(ours) == list(theirs)
            ours, theirs = list(ours.values()), list(theirs.values())
        assert_allclose(ours, theirs, atol=1e-6, strict=True, err_msg=name)
    assert model.n_iter_.shape == peer.n_iter_.shape


@pytest.mark.parametrize(
    "scoring", ["neg_log_loss", "roc_auc", lambda m, X, y: m.score(X[::2], y[::2])]
)
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_l1_ratios_and_groups_give_the_scores_of_a_grid_search(scoring, store):
    (X, y), grid = real(2), {"C": [0.03, 1], "l1_ratio": [0, 0.5, 1]}
    settings, groups = {"cv": GroupKFold(3), "scoring": scoring}, np.arange(len(y)) % 7
    search = GridSearchCV(fr.LogisticRegression(), grid, **settings).fit(X, y, groups=groups)
    model = fr.LogisticRegressionCV(Cs=grid["C"], l1_ratios=grid["l1_ratio"], **settings)
    model.fit(store(X), y, groups=groups)
    assert_allclose(model.scores_["b"].mean(axis=0).ravel(), search.cv_results_["mean_test_score"])
    assert {"C": model.C_, "l1_ratio": model.l1_ratio_} == search.best_params_
    assert_allclose(model.coef_, search.best_estimator_.coef_, atol=1e-8)


def test_a_stream_gets_the_same_stratified_folds(small_blocks):
    X, y = real(3)
    stream = fr.chunks(lambda: zip(np.array_split(X, 9), np.array_split(y, 9), strict=True))
    model, expected = (fr.LogisticRegressionCV(Cs=3, scoring="f1_macro") for _ in range(2))
    assert_allclose(model.fit(stream).scores_["a"], expected.fit(X, y).scores_["a"])
    assert model.score(stream) == expected.score(X, y)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
@pytest.mark.parametrize("multi_class", ["auto", "ovr"])
def test_a_class_may_be_missing_from_a_fold(n_classes, scoring, multi_class, rng):
    X, y = rng.normal(size=(60, 3)), 1 + np.arange(60) % (n_classes - 1)
    y[0] = 0
    train, test = np.arange(20, 60), np.arange(20)
    settings = {"scoring": scoring, "multi_class": multi_class, "use_legacy_attributes": False}
    model = fr.LogisticRegressionCV(Cs=[0.5], cv=[(train, test)], tol=1e-12, **settings).fit(X, y)
    shares = np.zeros((20, n_classes))  # the missing class gets none
    if n_classes == 2:
        shares[:, 1] = 1
    else:  # a softmax of two classes splits the difference between them, and so halves the penalty
        peer = linear_model.LogisticRegression(C=0.5 if multi_class == "ovr" else 1, tol=1e-10)
        shares[:, 1:] = peer.fit(X[train], y[train]).predict_proba(X[test])
    expected = np.mean(shares.argmax(axis=1) == y[test])
    if scoring:
        expected = -log_loss(y[test], shares, labels=range(n_classes))
    assert model.scores_.item() == pytest.approx(expected, 1e-5)
    assert_allclose(
        model.coef_,
        fr.LogisticRegression(C=0.5, multi_class=multi_class).fit(X, y).coef_,
        atol=1e-6,
    )


@pytest.mark.parametrize("labels", [[1, 2], ["no", "yes"], [-1, 1]], ids=str)
@pytest.mark.parametrize(
    "scoring", ["f1", "precision", "neg_brier_score", make_scorer(fbeta_score, beta=2)], ids=str
)
def test_a_scorer_takes_the_last_class_as_positive(labels, scoring):
    X, y = real(2)
    numbers = (y == "b") * 1
    search = GridSearchCV(fr.LogisticRegression(), {"C": [0.01, 1]}, scoring=scoring, cv=3)
    model = fr.LogisticRegressionCV(Cs=[0.01, 1], scoring=scoring, cv=3)
    scores = model.fit(X, np.take(labels, numbers)).scores_[labels[1]]
    assert_allclose(scores.mean(axis=0), search.fit(X, numbers).cv_results_["mean_test_score"])


def test_a_scorer_keeps_its_own_positive_class():
    (X, y), scorer = real(2), make_scorer(fbeta_score, beta=2, pos_label="a")
    search = GridSearchCV(fr.LogisticRegression(), {"C": [1]}, scoring=scorer).fit(X, y)
    model = fr.LogisticRegressionCV(Cs=[1], scoring=scorer).fit(X, y)
    assert model.scores_["b"].mean() == pytest.approx(search.best_score_)
    assert "labels" not in repr(scorer)


def test_a_scorer_is_told_of_classes_that_a_test_fold_lacks():
    X, y = real(3)  # sorted by class
    told = make_scorer(log_loss, greater_is_better=False, response_method="predict_proba")
    found, expected = (
        fr.LogisticRegressionCV(Cs=2, cv=KFold(5), scoring=scoring).fit(X, y).scores_["a"]
        for scoring in (told, "neg_log_loss")
    )
    assert_allclose(found, expected)


def test_a_metric_of_ones_own_is_told_the_classes_and_a_scorer_keeps_its_own():
    X, y = real(3)
    counts = make_scorer(lambda y, predicted, labels: len(labels))
    two = make_scorer(lambda y, predicted, labels: len(labels), labels=["a", "b"])
    for scorer, expected in (counts, 3), (two, 2):
        model = fr.LogisticRegressionCV(Cs=2, cv=KFold(5), scoring=scorer).fit(X, y)
        assert (model.scores_["a"] == expected).all()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("Cs", 0),
        ("Cs", [1, -1]),
        ("l1_ratios", [2]),
        ("scoring", "best"),
        ("cv", 1),
        ("penalty", None),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        fr.LogisticRegressionCV(**{name: value}).fit(*real(2))


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("missing", [None, "drop"])
@pytest.mark.parametrize("scoring", ["f1_macro", "neg_log_loss"])
def test_score_finds_y_by_name_and_judges_the_rows_that_are_kept(missing, scoring):
    X, y = real(3)
    table = pd.DataFrame(X, columns=list("abcdef")).assign(wine=y)
    table.loc[::10, "b"] = np.nan if missing else 0.0
    model = fr.LogisticRegressionCV(Cs=2, scoring=scoring, missing=missing).fit(table, "wine")
    kept = table.dropna()
    expected = get_scorer(scoring)(model, kept.drop(columns="wine"), kept.wine)
    assert model.score(table, "wine") == model.score(table) == pytest.approx(expected)


def test_a_mean_of_folds_is_not_called_converged():
    solution = fr.LogisticRegressionCV(Cs=2, refit=False).fit(*real(2)).solution_
    assert (solution.converged, solution.status, solution.gap) == (False, "averaged", np.inf)
    assert "refit=True" in solution.explain()


def test_folds_that_stop_short_warn_with_their_remedy():
    with pytest.warns(ConvergenceWarning) as caught:
        fr.LogisticRegressionCV(Cs=[100], max_iter=0).fit(*real(2))
    assert re.search(
        r"5 of its 5 fits.*out of iterations.*Raise `max_iter`", str(caught[0].message)
    )
    assert caught[0].filename == __file__
