"""Group and multi-task penalties: their optimality conditions, peers and parameters."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold

import fastreg as fr
from fastreg.solvers import Objective, as_source, solve_least_squares
from fastreg.solvers.elastic_net import block_descent

LABELS = np.array([*"abcabcddee"])


def problem(rng, n=120, p=10, k=3):
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) + 1
    return X, X[:, [0, 3, 6]] @ rng.normal(size=(3, k)) + rng.normal(size=(n, k))


def assert_optimal(X, residual, coef, labels, alpha, weights=None, tol=1e-6):
    """Each group's slope is `alpha * weight` along its coefficients, or no more than that."""
    slope, coef = np.atleast_2d(residual.T @ X) / len(X), np.atleast_2d(coef)
    assert np.abs(residual.mean(axis=0)).max() < tol
    used = []
    for g, label in enumerate(np.unique(labels)):
        own = labels == label
        limit = alpha * (own.sum() ** 0.5 if weights is None else weights[g])
        used.append(norm := np.linalg.norm(coef[:, own]))
        if norm:
            assert_allclose(slope[:, own], limit * coef[:, own] / norm, atol=tol)
        else:
            assert np.linalg.norm(slope[:, own]) <= limit + tol
    assert any(used) and not all(used)


@pytest.fixture(scope="module")
def khan(reference_data):
    table = pd.read_csv(reference_data / "khan_srbct.csv")
    labels = table.pop("label").to_numpy()
    return table.to_numpy(), labels


@pytest.mark.parametrize("solver", ["gram", "working_set"])
@pytest.mark.parametrize("weights", [None, [1, 0, 3, 0.5, 9]])
def test_scattered_groups_meet_the_conditions(solver, weights, rng):
    X, Y = problem(rng)
    for y in Y[:, 0], Y:
        model = fr.GroupLasso(LABELS, alpha=0.2, weights=weights, solver=solver).fit(X, y)
        assert_optimal(X, y - model.predict(X), model.coef_, LABELS, 0.2, weights, 1e-10)
        assert model.solution_.gap_is_bound and model.solution_.solver == solver


@pytest.mark.parametrize("store", [np.array, np.asfortranarray, sp.csr_array, sp.csc_array])
def test_wide_data_is_fitted_on_a_few_groups(store, rng, monkeypatch):
    monkeypatch.setattr("fastreg.solvers.choose.SMALL_LASSO", 0)
    monkeypatch.setattr("fastreg.data.columns._LEAST_TILED", 0)
    X, Y = problem(rng, 150, 3003)
    models = [
        fr.GroupLasso(7, alpha=0.1, n_jobs=n, tol=1e-9).fit(store(X), Y[:, 0]) for n in (1, 3)
    ]
    assert_optimal(X, Y[:, 0] - models[0].predict(X), models[0].coef_, np.arange(3003) // 7, 0.1)
    assert models[0].solution_.solver == "working_set" and models[0].solution_.n_passes < 16
    assert_array_equal(models[0].coef_, models[1].coef_)


def test_groups_of_one_are_the_lasso(rng):
    X, Y = problem(rng)
    peer = linear_model.Lasso(0.1, tol=1e-14).fit(X, Y[:, 0])
    assert_allclose(fr.GroupLasso(alpha=0.1).fit(X, Y[:, 0]).coef_, peer.coef_, atol=1e-10)


def test_a_small_fit_needs_no_kernel(rng, monkeypatch):
    monkeypatch.setattr(block_descent, "sweep_groups", None)
    X, Y = problem(rng)
    for model in fr.GroupLasso(2, alpha=0.1), fr.MultiTaskLasso(0.1):
        assert model.fit(X, Y).solution_.gap < 1e-12


def test_tall_data_is_read_once_wherever_the_loss_is_squared(rng):
    X, Y = problem(rng, 3000)
    rows = as_source(X, Y[:, 0])
    glm = fr.GeneralizedLinearRegressor(alpha=0.1, l1_ratio=1, groups=2)
    for model in fr.GroupLasso(2, alpha=0.1), glm, fr.GroupLassoCV(2, alphas=[0.1]):
        assert model.fit(rows).solution_.n_passes == 1
        assert_optimal(X, Y[:, 0] - model.predict(X), model.coef_, np.arange(10) // 2, 0.1)


def test_a_column_far_larger_than_the_rest_of_its_group(rng):
    X, Y = problem(rng)
    X[:, 1] *= 1e40
    coefs = fr.lasso_path(X, Y[:, 0], groups=2, alphas=[0.2, 0.1])[1]
    freed = fr.GroupLasso(2, alpha=0.1, penalty_factor={"x1": 0}, fit_intercept=False)
    assert_allclose(coefs[:, 1], freed.fit(X, Y[:, 0]).coef_, atol=1e-4)


def test_a_gap_that_rounding_could_hide_is_not_claimed(rng):
    end = np.round(1.7e9 + 1e7 * rng.normal(size=200))
    X = np.column_stack([end - (y := 30 * rng.normal(size=200)), end])
    with pytest.warns(ConvergenceWarning, match="limited by rounding"):
        fr.GroupLasso(1, alpha=1e-4, fit_intercept=False).fit(X, y)


@pytest.mark.parametrize(("alpha", "best"), [(0.05, 0.04456051219091), (0.005, 0.00706605919145)])
def test_gene_expression_reaches_the_objective_of_skglm(khan, alpha, best):
    """The figures are those of skglm 0.5's GroupLasso(4, alpha=2 * alpha, tol=1e-11)."""
    X, y = khan[0], 1.0 * (khan[1] == khan[1][0])
    model = fr.GroupLasso(4, alpha=alpha).fit(X, y)
    norms = np.linalg.norm(model.coef_.reshape(-1, 4), axis=1)
    reached = np.mean((y - model.predict(X)) ** 2) / 2 + 2 * alpha * norms.sum()
    assert_allclose([reached, model.solution_.objective], best, rtol=1e-9)


@pytest.mark.parametrize("name", ["MultiTaskLasso", "MultiTaskElasticNet"])
def test_gene_expression_gives_the_tasks_of_scikit_learn(khan, name):
    X, Y = khan[0], 1.0 * (khan[1][:, None] == np.unique(khan[1]))
    model = getattr(fr, name)(0.1).fit(X, Y)
    peer = getattr(linear_model, name)(0.1, tol=1e-12, max_iter=10**4).fit(X, Y)
    assert_allclose(model.coef_, peer.coef_, atol=1e-7)
    assert_allclose(model.intercept_, peer.intercept_, atol=1e-6)
    assert np.ndim(model.n_iter_) == 0 and model.dual_gap_ <= model.eps_


@pytest.mark.parametrize(
    ("name", "options"),
    [("MultiTaskLassoCV", {}), ("MultiTaskElasticNetCV", {"l1_ratio": [0.3, 1]})],
)
@pytest.mark.parametrize("shape", [(90, 10), (30, 70)])
def test_cross_validation_is_that_of_scikit_learn(name, options, shape, rng):
    X, Y = problem(rng, *shape)
    grid = {"alphas": 6, "eps": 0.01, "cv": 3, "tol": 1e-11, "max_iter": 10**5} | options
    model, peer = (getattr(home, name)(**grid).fit(X, Y) for home in (fr, linear_model))
    for attribute in "alphas_", "alpha_", "mse_path_", "coef_", "intercept_":
        assert np.shape(getattr(model, attribute)) == np.shape(getattr(peer, attribute))
        assert_allclose(getattr(model, attribute), getattr(peer, attribute), atol=2e-5)
    assert getattr(model, "l1_ratio_", None) == getattr(peer, "l1_ratio_", None)


def test_a_path_of_several_targets_is_that_of_scikit_learn(rng):
    X, Y = problem(rng)
    grid = {"eps": 0.05, "tol": 1e-12, "max_iter": 10**5}
    alphas, coefs, _ = fr.enet_path(X, Y, alphas=5, **grid)
    assert not coefs[..., 0].any() and fr.enet_path(X, Y, alphas=[0.999 * alphas[0]])[1].any()
    assert_allclose(coefs, linear_model.enet_path(X, Y, alphas=alphas, **grid)[1], atol=1e-7)


def table(rng, n=400):
    frame = pd.DataFrame({"age": rng.normal(size=n), "size": rng.normal(size=n)})
    for name in "region", "colour":
        frame[name] = pd.Categorical(rng.choice([*"abcd"], n))
    signal = np.sin(2 * frame["age"]) + (frame["region"] == "b")
    return frame, signal.to_numpy() + rng.normal(size=n) / 3


def test_a_term_enters_or_leaves_whole(rng):
    frame, y = table(rng)
    formula = "~ bs(age, df=5) + poly(size, 2) + region + colour"
    model = fr.GroupLasso(alpha=0.08, standardize=True, formula=formula).fit(frame, y)
    used = {name: np.mean(model.coef_[span] != 0) for name, span in model.terms_.items()}
    assert [*used.values()] == [1, 0, 1, 0]


def test_groups_and_weights_by_name_by_column_and_by_feature_agree(rng, tmp_path):
    frame, y = table(rng)
    spellings = [
        ({"age": "body", "size": "body"}, {"colour": 0.1}),
        (pd.Series({"size": "body", "age": "body"}), [2**0.5, 2, 0.1]),
        (["z", "z", "m", "a"], [0.1, 2, 2**0.5]),
        ([0, 0, 1, 1, 1, 1, 2, 2, 2, 2], {2: 0.1}),
    ]
    X, labels = pd.get_dummies(frame, dtype=float).to_numpy(), np.array(spellings[-1][0])
    for groups, weights in spellings:
        fr.save(fr.GroupLasso(groups, alpha=0.15, weights=weights), tmp_path / "model.npz")
        model = fr.load(tmp_path / "model.npz").fit(frame, y)
        residual = y - model.predict(frame)
        assert_optimal(X, residual, model.coef_, labels, 0.15, [2**0.5, 2, 0.1])
        halves = clone(model).partial_fit(frame[:9], y[:9]).partial_fit(frame[9:], y[9:])
        assert_allclose(halves.coef_, model.coef_, atol=1e-9)


def test_glms_meet_the_conditions(rng):
    X, Y = problem(rng, 300)
    counts, classes = rng.poisson(np.exp(Y[:, 0] / Y[:, 0].std() / 2)), (Y - Y.mean(0)).argmax(1)
    model = fr.PoissonRegressor(alpha=0.1, l1_ratio=1, groups=LABELS).fit(X, counts)
    assert_optimal(X, counts - model.predict(X), model.coef_, LABELS, 0.1)
    model = fr.LogisticRegression(C=1 / 15, l1_ratio=1, groups=LABELS).fit(X, classes)
    assert_optimal(X, np.eye(3)[classes] - model.predict_proba(X), model.coef_, LABELS, 0.05)
    assert model.solution_.gap_is_bound


def test_a_search_keeps_groups_of_features_and_of_rows_apart(rng):
    X, Y = problem(rng, 300)
    y, rows = Y[:, 0] > np.median(Y[:, 0]), np.arange(300) % 7
    shared = {"groups": LABELS, "cv": GroupKFold(3)}
    glm = fr.GeneralizedLinearRegressorCV(family="binomial", l1_ratio=1, alphas=[1, 0.05], **shared)
    for model in glm, fr.LogisticRegressionCV(Cs=[1e-3, 1 / 15], l1_ratios=[1], **shared):
        model.fit(X, y, groups=rows)
        residual = y - expit(X @ np.ravel(model.coef_) + model.intercept_)
        assert_optimal(X, residual, model.coef_, LABELS, 0.05)
        with pytest.raises(ValueError, match=r"10 features, but has 300. Groups of rows.*fit\("):
            model.set_params(groups=rows).fit(X, y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (fr.GroupLasso(0), "a size of at least 1"),
        (fr.GroupLasso(2.5), "a size of at least 1"),
        (fr.GroupLasso("term"), "or 'terms'"),
        (fr.GroupLasso([[0, 1], [2]]), "a label for each feature"),
        (fr.GroupLasso([0.0] * 9 + [np.nan]), "a label for each feature"),
        (fr.GroupLasso([0, 1]), "each of the 10 features, but has 2"),
        (fr.GroupLasso({"x10": 1}), "names 'x10'"),
        (fr.GroupLasso(5, weights=[1, 1, 1]), "each of the 2 groups"),
        (fr.GroupLasso(5, weights=[1, -1]), "`weights` of GroupLasso"),
        (fr.GroupLasso(5, weights=[0, 0]), "0 for every group"),
        (fr.GroupLasso(5, weights={"a": 1}), "names 'a'"),
        (fr.GroupLasso(None), "`groups` of GroupLasso"),
        (fr.PoissonRegressor(groups=2), "Set `l1_ratio` above 0"),
        (fr.LogisticRegression(groups=2), "Set `l1_ratio` above 0"),
        (fr.LogisticRegressionCV(groups=2), "Set `l1_ratio` above 0"),
        (fr.GeneralizedLinearRegressorCV(groups=2), "Set `l1_ratio` above 0"),
        (fr.PoissonRegressor(group_weights=[1]), "needs `groups`"),
        (fr.PoissonRegressor(groups=2, absorb=[0]), "`absorb` with `groups=2`"),
        (fr.GeneralizedLinearRegressor(groups=2, lower_bounds=0), "combined with bounds"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_groups_are_refused_by_name(model, message, rng):
    with pytest.raises(ValueError, match=message):
        model.fit(problem(rng)[0], np.arange(120) % 2)


def test_solvers_without_groups_refuse_them(rng):
    X, Y = problem(rng)
    with pytest.raises(ValueError, match="takes no `groups`"):
        solve_least_squares(as_source(X, Y), Objective(groups=np.arange(10)))
    with pytest.raises((ValueError, TypeError), match=r"groups|GroupLasso"):
        fr.rolling(fr.GroupLasso(2), X, Y[:, 0])


def test_each_group_of_rows_gets_its_own_group_lasso(rng):
    (X, Y), rows = problem(rng), np.arange(120) % 2
    models = fr.ByGroup(fr.GroupLasso(LABELS, alpha=0.2)).fit(X, Y[:, 0], groups=rows)
    residual = (Y[:, 0] - models.predict(X, groups=rows))[1::2]
    assert_optimal(X[1::2], residual, models.coef_[1], LABELS, 0.2)


@pytest.mark.parametrize("groups", [None, 3])
def test_a_glm_path_starts_empty_and_meets_the_conditions(groups, rng):
    X, Y = problem(rng, 200)
    exposure, labels = rng.uniform(1, 2, 200), np.arange(10) // (groups or 1)
    y = rng.poisson(exposure * np.exp(Y[:, 0] / Y[:, 0].std() / 2))
    options = {"family": "poisson", "exposure": exposure, "groups": groups}
    alphas, coefs, intercepts = fr.glm_path(X, y, alphas=5, min_alpha_ratio=0.1, **options)
    assert coefs.shape == (10, 5) and np.abs(coefs[:, 0]).max() < 1e-9
    assert np.abs(fr.glm_path(X, y, alphas=[0.999 * alphas[0]], **options)[1]).max() > 1e-6
    for alpha, coef, intercept in zip(alphas[1:], coefs.T[1:], intercepts[1:], strict=True):
        assert_optimal(X, y - exposure * np.exp(X @ coef + intercept), coef, labels, alpha)


@pytest.mark.parametrize("weights", [[1, 1, 1, 1, 1], [1, 1, 0, 1, 1]])
def test_a_softmax_path_starts_empty_and_meets_the_conditions(weights, rng):
    X, Y = problem(rng, 200)
    classes = (Y - Y.mean(axis=0)).argmax(axis=1)
    given = X, np.array([*"xyz"])[classes]
    options = {"family": "multinomial", "groups": LABELS, "group_weights": weights}
    alphas, coefs, intercepts = fr.glm_path(*given, alphas=4, min_alpha_ratio=0.3, **options)
    assert coefs.shape == (3, 10, 4) and np.abs(coefs[:, LABELS != "c", 0]).max() < 1e-6
    nearby = fr.glm_path(*given, alphas=[0.999 * alphas[0]], **options)[1]
    assert np.abs(nearby[:, LABELS != "c"]).max() > 1e-5
    residual = np.eye(3)[classes] - softmax(X @ coefs[..., 3].T + intercepts[:, 3], axis=1)
    assert_optimal(X, residual, coefs[..., 3], LABELS, alphas[3], weights)


@pytest.mark.parametrize("groups", [None, 4])
def test_a_screened_path_of_gene_expression(khan, groups, monkeypatch):
    monkeypatch.setattr("fastreg.solvers.choose.SMALL_GLM", 0)
    (X, y), options = khan, {"alphas": 6, "min_alpha_ratio": 0.3, "groups": groups, "tol": 1e-9}
    alphas, coefs, intercepts = fr.glm_path(X, y, family="multinomial", **options)
    coef = coefs[..., -1]
    residual = (y[:, None] == np.unique(y)) - softmax(X @ coef.T + intercepts[:, -1], axis=1)
    if groups:
        assert_optimal(X, residual, coef, np.arange(X.shape[1]) // 4, alphas[-1], tol=1e-4)
    for c in range(0 if groups else 4):
        assert_optimal(X, residual[:, c], coef[c], np.arange(X.shape[1]), alphas[-1], tol=1e-4)


def test_what_a_glm_path_does_not_take(rng):
    X, y = problem(rng)[0], np.arange(120) % 3
    for options, message in [
        ({"cv": 3}, "takes no `cv`"),
        ({"alpha": 1}, "takes no `alpha`"),
        ({"family": "poison"}, "poisson"),
        ({"l1_ratio": [0.5, 1]}, "`l1_ratio`"),
        ({"family": "multinomial", "offset": y}, "takes no offset"),
        ({"family": "multinomial", "link": "probit"}, "`link`"),
        ({"family": "multinomial", "lower_bounds": 0}, "takes no lower or upper bounds"),
        ({"family": "multinomial", "sample_weight": y}, "class 0 has weight"),
    ]:
        with pytest.raises(ValueError, match=message):
            fr.glm_path(X, y, **options)
    with pytest.warns(ConvergenceWarning, match="fell short at 1 of 1"):
        fr.glm_path(X, y, family="poisson", alphas=[1e-3], max_iter=0)
