"""What the classifiers share: labels, many classes, and a sparse `coef_`."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.ensemble import BaggingClassifier
from subjects import each

import fastreg as fr

classifiers = each(lambda subject: subject.classifies)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_bagging_with_a_rare_class(n_classes, rng):
    X, y = rng.normal(size=(60, 3)), np.arange(60) % (n_classes - 1)
    y[0] = n_classes - 1
    found, expected = (
        BaggingClassifier(kind(tol=1e-9), random_state=0).fit(X, y)
        for kind in (fr.LogisticRegression, linear_model.LogisticRegression)
    )
    assert any(0 not in rows for rows in found.estimators_samples_)
    assert_allclose(found.predict_proba(X), expected.predict_proba(X), atol=1e-4)


@each(lambda subject: subject.classifies and not subject.raw_steps)
def test_the_only_class_with_weight_is_predicted(subject, rng):
    X, y = subject.data(rng)
    model = subject().fit(X, y, sample_weight=y)
    assert_array_equal(model.classes_, [0, 1])
    assert model.predict(X).all()
    with pytest.raises(ValueError, match="class_weight"):
        subject(class_weight={0: 1, 1: 0}).fit(X, y, sample_weight=y)


@classifiers
def test_score_refuses_labels_that_no_class_could_equal(subject, rng):
    X, y = subject.data(rng)
    numbers, text = subject().fit(X, y), subject().fit(X, y.astype(str))
    mixed = np.where(np.arange(len(y)) == 7, None, y.astype(str))
    for model, labels in [
        (numbers, y.astype(str)),
        (numbers, pd.Series(y.astype(str))),
        (text, y),
        (text, y.astype(bytes)),
        (text, mixed),
    ]:
        with pytest.raises(ValueError, match=r"Mix of label input types|blank|NaN"):
            model.score(X, labels)
    with pytest.raises(ValueError, match="continuous"):
        numbers.score(X, y + 0.5)
    expected = numbers.score(X, y)
    for labels in y * 1.0, y.astype(bool):
        assert numbers.score(X, labels) == pytest.approx(expected)
    assert text.score(X, pd.Series(y.astype(str))) == pytest.approx(expected)
    if not subject.takes("scoring"):
        assert numbers.score(X, y.astype(object)) == expected
        assert expected == pytest.approx(np.mean(numbers.predict(X) == y))
        assert numbers.score(X, y + 2) == 0  # classes that it has never seen


@classifiers
@pytest.mark.parametrize(("n_rows", "n_classes"), [(100, 70), (30_000, 3000)])
def test_labels_that_look_like_a_quantity_warn_before_x_is_read(subject, n_rows, n_classes):
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="regressor"):
        subject().fit(np.full((n_rows, 2), np.nan), np.arange(n_rows) % n_classes)


@pytest.mark.parametrize("n_rows", [4000, 30_000])
@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, sp.csr_array])
def test_many_classes_take_the_memory_of_a_few_blocks(n_rows, store, rng):
    model, X = fr.LogisticRegression(n_jobs=1), rng.normal(size=(n_rows, 2))
    model.fit(X[:9], np.arange(9) % 3)
    model.classes_, model.intercept_ = np.arange(2000), np.zeros(2000)
    model.coef_ = rng.normal(size=(2000, 2))
    expected, X = (X[:99] @ model.coef_.T).argmax(axis=1), store(X)
    model.predict(X[:999])  # compiles
    tracemalloc.start()
    predicted = model.predict(X)
    score = model.score(X, predicted)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(predicted[:99], expected)
    assert score == 1
    assert peak < 30e6


@each(lambda subject: hasattr(subject(), "sparsify"))
def test_a_sparse_coef_changes_nothing_else(subject, rng, tmp_path):
    X, y = subject.data(rng)
    model, expected = subject().fit(X, y).sparsify(), subject().fit(X, y)
    fr.save(model, tmp_path / "model.npz")
    for held in model, fr.load(tmp_path / "model.npz"):
        assert sp.issparse(held.coef_)
        assert_allclose(held.predict(X), expected.predict(X))
        assert held.score(X, y) == expected.score(X, y)
    assert_array_equal(model.densify().coef_, expected.coef_, strict=True)


@each(lambda subject: hasattr(subject(), "sparsify") and subject.takes("warm_start"))
def test_a_fit_carries_on_from_a_sparse_coef(subject, rng):
    X, y = subject.data(rng)
    model, expected = (subject(warm_start=True).fit(X[:200], y[:200]) for _ in range(2))
    if hasattr(model, "partial_fit"):
        for rows in slice(200, 201), slice(201, None):
            subject.feed(model.sparsify(), X[rows], y[rows])
            subject.feed(expected, X[rows], y[rows])
    assert_array_equal(model.sparsify().fit(X, y).coef_, expected.fit(X, y).coef_)
