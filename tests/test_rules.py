"""How a cross-validated model chooses: the one-standard-error rule, and the edge of a grid."""

import numpy as np
import pytest
from scipy.stats import sem
from sklearn import linear_model as sk
from sklearn.base import is_classifier
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit
from subjects import each

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("error")
GRID = np.geomspace(1e-3, 1e3, 19)[[*range(1, 19, 2), *range(0, 19, 2)]]  # in no order
SQUARES, LOGS = {"scoring": "neg_mean_squared_error"}, {"scoring": "neg_log_loss"}


@pytest.fixture
def data(rng):
    X = rng.normal(size=(80, 12))
    return X, X[:, 0] * 2 - X[:, 1] + rng.normal(size=80)


@pytest.mark.parametrize(
    ("model", "peer", "scoring"),
    [
        (fr.RidgeCV(GRID), sk.Ridge(), {}),
        (fr.LassoCV(alphas=GRID), sk.Lasso(), SQUARES),
        (fr.GeneralizedLinearRegressorCV(alphas=GRID, l1_ratio=0.5), sk.ElasticNet(), SQUARES),
        (fr.LogisticRegressionCV(Cs=GRID, **LOGS), sk.LogisticRegression(), LOGS),
    ],
    ids=lambda value: type(value).__name__,
)
def test_one_standard_error_from_scikit_learns_folds(model, peer, scoring, data):
    (X, y), name = data, "C" if is_classifier(model) else "alpha"
    y = y > 0 if is_classifier(model) else y
    results = GridSearchCV(peer, {name: GRID}, cv=KFold(4), **scoring).fit(X, y).cv_results_
    scores = np.array([results[f"split{fold}_test_score"] for fold in range(4)])
    best = (means := scores.mean(axis=0)).argmax()
    near = GRID[means >= means[best] - sem(scores[:, best])]
    expected = near.min() if name == "C" else near.max()
    model.set_params(cv=KFold(4), rule="1se").fit(X, y)
    assert getattr(model, f"{name}_") == expected != GRID[best]
    peer.set_params(tol=1e-10, **{name: expected}).fit(X, y)
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-3)


@pytest.mark.parametrize("per_target", [False, True])
def test_leave_one_out_takes_the_standard_error_of_its_rows(per_target, data, rng):
    X, y = data
    y, weight = np.column_stack([y, y + 2 * rng.normal(size=80)]), rng.uniform(0.5, 2, 80)
    errors = sk.RidgeCV(GRID, store_cv_results=True).fit(X[9:], y[9:], weight[9:]).cv_results_
    expected = []
    for rows in errors.swapaxes(0, 1) if per_target else [errors.mean(axis=1)]:
        best = (means := rows.mean(axis=0)).argmin()
        expected.append(GRID[means <= means[best] + sem(rows[:, best])].max())
        assert expected[-1] > GRID[best]
    weight[:9] = 0
    model = fr.RidgeCV(GRID, rule="1se", alpha_per_target=per_target).fit(X, y, weight)
    assert np.ravel(model.alpha_).tolist() == expected


def test_the_rule_keeps_to_the_best_l1_ratio(data):
    best, sparse = (fr.ElasticNetCV(l1_ratio=[0.1, 1], rule=r).fit(*data) for r in ("min", "1se"))
    assert sparse.l1_ratio_ == best.l1_ratio_ and sparse.alpha_ > best.alpha_


@each(lambda subject: subject.takes("cv"))
@pytest.mark.filterwarnings("ignore:.*at the edge of its grid")
def test_every_search_heeds_the_rule(subject, rng):
    X, y = subject.data(rng)
    with pytest.raises(ValueError, match="`rule`"):
        subject(rule="2se").fit(X, y)
    with pytest.raises(ValueError, match="needs two folds"):
        subject(rule="1se", cv=ShuffleSplit(1, random_state=0)).fit(X, y)


@pytest.mark.parametrize(
    "model",
    [fr.RidgeCV(scoring="r2", rule="1se"), fr.LogisticRegressionCV(refit=False, rule="1se")],
    ids=repr,
)
def test_a_choice_without_a_standard_error_is_refused(model, data):
    with pytest.raises(ValueError, match="rule='1se'"):
        model.fit(data[0], data[1] > 0)


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        (fr.RidgeCV([1e9, 1e8, 1e10]), r"alpha 1e\+08, .* smaller values to `alphas`"),
        (fr.RidgeCV([1e-6, 1e-4, 1e-5], cv=3), "alpha 0.0001, .* larger"),
        (fr.RidgeCV([0.01, 0.1, 1], cv=3, rule="1se"), "alpha 1, .* larger"),
        (fr.LassoCV(eps=0.5), "smaller"),
        (fr.LassoCV(alphas=[100, 1000]), "edge of its grid.* smaller and larger"),
        (fr.GeneralizedLinearRegressorCV(alphas=[3, 10], cv=2), "alpha 3, .* smaller"),
        (fr.LogisticRegressionCV(Cs=[1e-4, 1e-3], **LOGS), "C 0.001, .* larger values to `Cs`"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_choice_at_the_edge_warns(model, advice, data):
    X, y = data
    with pytest.warns(UserWarning, match=advice) as heard:
        model.fit(X, y > 0 if is_classifier(model) else y)
    assert [warning.filename for warning in heard] == [__file__]


def test_targets_at_the_edge_are_counted(data):
    X, y = data
    with pytest.warns(UserWarning, match="for 1 of 2 targets"):
        fr.RidgeCV([0.1, 2, 50], alpha_per_target=True).fit(X, np.column_stack([y, X[:, 2]]))


def test_an_edge_that_is_no_fault_is_quiet(data, rng):
    (X, y), noise = data, rng.normal(size=80)
    assert fr.RidgeCV([1e6]).fit(X, y).alpha_ == 1e6
    assert fr.RidgeCV([0, 1e6], cv=3).fit(X, y).alpha_ == 0
    assert not fr.LassoCV(rule="1se").fit(X, noise).coef_.any()
    levelled = fr.RidgeCV(np.geomspace(1, 1e9, 10), cv=3, rule="1se").fit(X, noise)
    assert levelled.alpha_ == 1e9
