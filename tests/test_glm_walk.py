"""The routes of wide GLMs and their paths, against the conditions of an optimum."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold

import fastreg as fr
from fastreg.data.storage.column_major import ColumnMajor
from fastreg.data.tables.matrices import SparseMatrix
from fastreg.solvers.glm.fit import GlmRows
from fastreg.solvers.glm.walk import Walk

N, P = 90, 400
FOLDS = KFold(3, shuffle=True, random_state=0)


@pytest.fixture
def full_fits(monkeypatch, compiled):
    """Small data takes the route of large data. The list grows with each fit to all columns."""
    monkeypatch.setattr("fastreg.solvers.choose.SMALL_GLM", 0)
    monkeypatch.setattr("fastreg.solvers.choose.LEAST_SCREENED", 16)
    monkeypatch.setattr("fastreg.data.tables.matrices.LARGEST_BY_NUMPY", 0)
    fits, fit = [], GlmRows.fit
    monkeypatch.setattr(GlmRows, "fit", lambda *given: fits.append(None) or fit(*given))
    return fits


@pytest.fixture
def X(rng):
    return np.asfortranarray(rng.normal(size=(N, P)) + rng.normal(size=P))


def signal(X):
    return (X[:, :4] - X[:, :4].mean(axis=0)).sum(axis=1)


def assert_at_optimum(X, slopes, coef, l1, l2=0.0):
    """`slopes` holds each row's share in the loss's derivative."""
    gradient = slopes @ X + l2 * coef
    assert_allclose(slopes.sum(axis=-1), 0, atol=1e-4 * np.max(l1))
    allowed = np.where(coef == 0, np.clip(gradient, -l1, l1), -l1 * np.sign(coef))
    assert_allclose(gradient, allowed, atol=1e-3 * np.max(l1))


@pytest.mark.parametrize("hold", [np.asarray, np.ascontiguousarray, pd.DataFrame, np.float32])
@pytest.mark.parametrize("ratio", [1.0, 0.7])
def test_every_fit_of_a_poisson_path_is_optimal(hold, ratio, X, rng, full_fits):
    weight, offset = rng.integers(0, 4, N), rng.normal(size=N) / 4
    y, factors = rng.poisson(np.exp(signal(X) / 3 + offset)), rng.uniform(0.8, 1.2, P)
    factors[7] = 0
    model = fr.GeneralizedLinearRegressorCV(family="poisson", l1_ratio=ratio, cv=FOLDS, tol=1e-10)
    model.set_params(n_alphas=12, min_alpha_ratio=0.3, penalty_factor=factors)
    model.fit(hold(X), y, weight, offset=offset)
    assert len(full_fits) == 1  # the last, to all rows
    for fold, (train, test) in enumerate(FOLDS.split(X)):
        for a, alpha in enumerate(model.alphas_):
            coef = model.coef_path_[fold, 0, a]
            mean = np.exp(X @ coef + model.intercept_path_[fold, 0, a] + offset)
            slopes = (weight * (mean - y))[train] / weight[train].sum()
            l1, l2 = alpha * ratio * factors, alpha * (1 - ratio) * factors
            assert_at_optimum(X[train], slopes, coef, l1, l2)
            deviance = 2 * (y * np.log(np.maximum(y, 1) / mean) - y + mean)
            expected = np.average(deviance[test], weights=weight[test])
            assert_allclose(model.deviance_path_[fold, 0, a], expected, rtol=1e-5)


@pytest.mark.parametrize(("n_classes", "scheme"), [(2, "auto"), (3, "auto"), (3, "ovr")])
def test_a_logistic_path_is_that_of_separate_fits(n_classes, scheme, X, rng, full_fits):
    y = (np.outer(signal(X), range(n_classes)) + rng.gumbel(size=(N, n_classes))).argmax(axis=1)
    shared = {"multi_class": scheme, "class_weight": {0: 2.0}, "standardize": True, "tol": 1e-10}
    Cs, own = (
        np.geomspace(0.03, 0.1, 6),
        {"scoring": "neg_log_loss", "use_legacy_attributes": False},
    )
    model = fr.LogisticRegressionCV(Cs=Cs, l1_ratios=[1], cv=FOLDS, **own, **shared).fit(X, y)
    assert len(full_fits) == len(model.coef_) if scheme == "ovr" else len(full_fits) == 1
    train, test = next(FOLDS.split(X))
    for c, C in enumerate(Cs):
        single = fr.LogisticRegression(C=C, l1_ratio=1, **shared).fit(X[train], y[train])
        assert_allclose(model.coefs_paths_[0, 0, c, :, :-1], single.coef_, atol=1e-4)
        likelihood = single.predict_log_proba(X[test])[np.arange(len(test)), y[test]].mean()
        assert_allclose(model.scores_[0, 0, c], likelihood, rtol=1e-4)


@pytest.mark.parametrize("room", [1, 3])
def test_a_column_that_was_left_out_is_found(room, X, rng, full_fits, monkeypatch):
    monkeypatch.setattr("fastreg.solvers.choose.screened_columns", lambda *_: room)
    kept, check = [], Walk._check

    def listening(walk, columns, batch):
        before = len(walk._solutions)
        check(walk, columns, batch)
        kept.append(len(walk._solutions) - before == len(batch))

    monkeypatch.setattr(Walk, "_check", listening)
    y, train = rng.random(N) < expit(signal(X)), np.arange(70)
    model = fr.GeneralizedLinearRegressorCV(family="binomial", l1_ratio=1, tol=1e-10, n_alphas=9)
    model.set_params(min_alpha_ratio=0.1, cv=[(train, np.arange(70, N))]).fit(X, y)
    assert not all(kept)
    paths = model.coef_path_[0, 0], model.intercept_path_[0, 0]
    for alpha, coef, intercept in zip(model.alphas_, *paths, strict=True):
        slopes = (expit(X @ coef + intercept) - y)[train] / len(train)
        assert_at_optimum(X[train], slopes, coef, alpha)


def test_folds_on_threads_give_the_same_bits(X, rng, full_fits):
    y = rng.random(N) < expit(signal(X))
    model = fr.LogisticRegressionCV(Cs=np.geomspace(0.05, 0.3, 9), l1_ratios=[1], cv=FOLDS)
    one, three = (model.set_params(n_jobs=n).fit(X, y).coefs_paths_[True] for n in (1, 3))
    assert_array_equal(one, three)


@pytest.mark.parametrize("hold", [np.asarray, sp.csr_array])
def test_the_passes_over_a_fold_copy_no_rows(hold, X, rng, full_fits, monkeypatch):
    copies = []
    for kind in ColumnMajor, SparseMatrix:

        def rows(self, index, read=kind.rows):
            copies.append(hold is np.asarray or not isinstance(index, slice))
            return read(self, index)

        monkeypatch.setattr(kind, "rows", rows)
    y = rng.random(N) < expit(signal(X))
    model = fr.LogisticRegressionCV(Cs=4, cv=FOLDS).fit(hold(X), y)
    assert sum(copies) < model.solution_.n_passes / 4


def test_nan_in_a_wide_table_is_named(X, full_fits):
    X[33, 250] = np.nan
    with pytest.raises(ValueError, match="NaN at row 33, column 250"):
        fr.LogisticRegressionCV(l1_ratios=[1], cv=FOLDS).fit(X, np.arange(N) % 2)


def words(rng, n=300, p=200):
    X = sp.random_array((n, p), density=0.05, rng=rng, format="csr")
    return X, rng.random(n) < expit(X @ rng.normal(0, 3, p))


@pytest.mark.parametrize(("ratio", "C"), [(1.0, 2.0), (0.5, 2.0), (1.0, 300.0)])
def test_steps_in_orthants_end_at_the_optimum_or_hand_over(ratio, C, rng, full_fits, monkeypatch):
    monkeypatch.setattr("fastreg.solvers.choose.LEAST_ORTHANT_COLUMNS", 1)
    X, y = words(rng)
    model = fr.LogisticRegression(C=C, l1_ratio=ratio, tol=1e-11).fit(X, y)
    assert model.solution_.solver == ("lbfgs" if C < 10 else "proximal_newton")
    slopes = C * (model.predict_proba(X)[:, 1] - y)
    assert_at_optimum(X, slopes, model.coef_[0], ratio, 1 - ratio)


@pytest.mark.parametrize("ratio", [0.0, 1.0])
def test_empty_columns_are_left_out_of_a_fit(ratio, rng, monkeypatch):
    (X, y), places = words(rng), np.sort(rng.choice(9000, 200, replace=False))
    wide, factors = sp.csr_array((X.data, places[X.indices], X.indptr), (300, 9000)), np.ones(9000)
    factors[places] = rng.uniform(0.5, 2, 200)
    widths, descend = set(), GlmRows.descend

    def listening(rows, *given):
        widths.add(rows.rows.source.n_features)
        return descend(rows, *given)

    monkeypatch.setattr(GlmRows, "descend", listening)
    model = fr.LogisticRegressionCV(Cs=[3.0], l1_ratios=[ratio], cv=2, penalty_factor=factors)
    slopes = 3 * (model.fit(wide, y).predict_proba(wide)[:, 1] - y)
    assert max(widths) <= 200
    assert_allclose(slopes.sum(), 0, atol=1e-6)
    gradient, coef = slopes @ wide + (1 - ratio) * factors * model.coef_[0], model.coef_[0]
    assert (np.abs(gradient) <= ratio * factors + 1e-6).all()
    assert_allclose(gradient[coef != 0], -ratio * (factors * np.sign(coef))[coef != 0], atol=1e-6)


def test_a_separating_column_keeps_its_number_among_empty_ones(rng):
    X, y = sp.lil_array((200, 9000)), rng.random(200) < 0.5
    X[:, 5000], X[np.flatnonzero(y)[:20], 7000] = rng.normal(size=(200, 1)), 1.0
    with pytest.warns(ConvergenceWarning, match="column 7000"):
        fr.LogisticRegression(C=np.inf).fit(X.tocsr(), y)


def test_a_scorer_sees_only_the_test_rows_of_a_fold(X, rng, full_fits):
    sizes, rows = [], np.arange(N)
    model = fr.LogisticRegressionCV(Cs=[0.1], scoring=lambda _, X, y: sizes.append(len(y)) or 0.0)
    model.set_params(cv=[(rows[:70], rows[20:])]).fit(X, rng.random(N) < 0.5)
    assert sizes == [70]
