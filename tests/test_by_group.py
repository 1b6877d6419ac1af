"""ByGroup against a separate fit of each group."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score
from sklearn.tree import DecisionTreeRegressor

import fastreg as fr

SIZES = [1, 2, 3, 4, 5, 9, 40, 300]
MODELS = [
    fr.LinearRegression(),
    fr.LinearRegression(fit_intercept=False),
    fr.LinearRegression(standardize=True),
    fr.Ridge(3),
    fr.Ridge(0.5, standardize=True, penalty_factor=[0, 1, 2, 1], fit_intercept=False),
    fr.Ridge(positive=True),
    fr.Lasso(0.05),
    fr.ElasticNet(0.1, standardize=True, positive=True),
    fr.Lasso(0.02, penalty_factor=[0, 1, 2, 1]),
]


def data(rng, sizes=SIZES):
    groups = rng.permutation(np.arange(len(sizes)).repeat(sizes))
    X = (rng.normal(size=(len(groups), 4)) + 1) * [1, 10, 0.3, 2]
    y = (X * rng.normal(size=(len(sizes), 4))[groups]).sum(axis=1) + rng.normal(size=len(X))
    return X, y, groups


def alone(model, X, y, groups, weight=None):
    masks = [groups == label for label in np.unique(groups)]
    return [clone(model).fit(X[m], y[m], None if weight is None else weight[m]) for m in masks]


@pytest.mark.kernels
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_each_group_is_as_if_fitted_alone(model, weighted, rng):
    X, y, groups = data(rng)
    weight = rng.integers(0, 4, len(y)) + (groups < 5) * 0.5 if weighted else None
    fits, own = (
        fr.ByGroup(model).fit(X, y, weight, groups=groups),
        alone(model, X, y, groups, weight),
    )
    assert not hasattr(fits, "estimators_") and (fits.status_ == "converged").all()
    assert_allclose(fits.coef_, [m.coef_ for m in own], rtol=1e-7, atol=1e-8)
    assert_allclose(fits.intercept_, [m.intercept_ for m in own], rtol=1e-7, atol=1e-8)
    last = groups == 7
    score = own[7].score(X[last], y[last], None if weight is None else weight[last])
    assert fits.r_squared_[7] == pytest.approx(score)


@pytest.mark.parametrize("model", [fr.LinearRegression(), fr.Ridge(), fr.Lasso(0.05)], ids=repr)
def test_ordinary_groups_need_no_second_solver(model, rng, monkeypatch):
    monkeypatch.setattr("fastreg.estimators.by_group.clone", None)
    X, y, groups = data(rng)
    assert fr.ByGroup(model).fit(X, y, groups=groups).gap_.max() < 1e-6


def test_dependent_columns_and_timestamps(rng):
    X, y, groups = data(rng, [30, 50, 70, 90])
    X[groups == 0, 2] = X[groups == 0, 0] + 2
    X[groups == 1, 3] = 7
    X[groups == 2, 0] = 1e14 + np.arange(70)
    X[groups == 3, 0] = 1.7e9 + rng.uniform(0, 3e7, 90)
    X[groups == 3, 1] = X[groups == 3, 0] + y[groups == 3] + rng.normal(size=90)
    y[groups == 2] += 1e13
    fits = fr.ByGroup(fr.LinearRegression()).fit(X, y, groups=groups)
    own = alone(fr.LinearRegression(), X, y, groups)
    assert_allclose(fits.coef_, [m.coef_ for m in own], rtol=1e-8)
    errors = np.c_[fits.intercept_stderr_, fits.stderr_]
    assert_allclose(errors, [m.summary().stderr for m in own], rtol=1e-5)


def test_standard_errors_are_statsmodels(rng):
    X, y, groups = data(rng)
    frame = fr.ByGroup(fr.LinearRegression()).fit(X, y, groups=groups).to_frame()
    ols = sm.OLS(y[groups == 6], sm.add_constant(X[groups == 6])).fit()
    assert_allclose([frame["coef"].loc[6], frame["stderr"].loc[6]], [ols.params, ols.bse])
    assert frame["fit"]["r_squared"][6] == pytest.approx(ols.rsquared)
    assert frame["fit"]["n_rows"].tolist() == SIZES and frame["stderr"].loc[4].isna().all()


@pytest.mark.parametrize(
    "label",
    [
        lambda g: np.array(["é", "=b", "007", "7", "NA", "a", "Z", "a b"])[g],
        lambda g: g * 10**12 - 5,
        lambda g: 1.5 - g,
        lambda g: np.datetime64("2020-01-09") - g,
        lambda g: pd.Categorical.from_codes(g, list("hgfedcbax")),
    ],
)
def test_labels_of_any_type(label, rng):
    X, y, numbers = data(rng)
    fits = fr.ByGroup(fr.Ridge()).fit(X, y, groups=label(numbers))
    assert_array_equal(fits.groups_, np.unique(np.asarray(label(numbers))))
    own = alone(fr.Ridge(), X, y, numbers)
    expected = np.array([own[g].predict(X[i : i + 1])[0] for i, g in enumerate(numbers)])
    assert_allclose(fits.predict(X, groups=label(numbers)), expected)
    assert fits.score(X, y, groups=label(numbers)) == pytest.approx(r2_score(y, expected))


def sources(frame, y, folder):
    frame.assign(y=y).to_parquet(folder / "t.parquet")
    lazy = dd.from_pandas(frame.assign(y=y), 3)
    yield fr.read(folder / "t.parquet", "y"), None
    yield (
        fr.chunks(lambda: ((frame[a : a + 50], y[a : a + 50]) for a in range(0, len(y), 50))),
        None,
    )
    yield lazy[list(frame)], lazy.y


@pytest.mark.parametrize("model", [fr.Ridge(), fr.RidgeCV()], ids=repr)
def test_every_source_by_a_column_name(model, rng, tmp_path, monkeypatch):
    monkeypatch.setattr("fastreg.solvers.small_fits.group_moments._BLOCK_SIZE", 400)
    monkeypatch.setattr("fastreg.data.views.groups.BATCH_SIZE", 200)
    X, y, groups = data(rng, [20, 30, 9, 70])
    frame = pd.DataFrame(X, columns=list("abcd")).assign(shop=np.array(list("wxyz"))[groups])
    expected = fr.ByGroup(model).fit(frame, y, groups="shop")
    assert_allclose(expected.coef_, [m.coef_ for m in alone(model, X, y, groups)])
    for rows, target in sources(frame, y, tmp_path):
        fits = fr.ByGroup(model).fit(rows, target, groups="shop")
        assert_allclose(fits.coef_, expected.coef_)
        assert_allclose(fits.predict(rows), expected.predict(frame))
    sparse = fr.ByGroup(model).fit(sp.csr_array(X), y, groups=groups)
    assert_allclose(sparse.coef_, expected.coef_)


def test_chunks_threads_and_saving_change_no_bit(rng, tmp_path):
    X, y, groups = data(rng, [5000, 1, 7000, 30, 9000])
    whole = fr.ByGroup(fr.Ridge(), n_jobs=3).fit(X, y, groups=groups)
    fed = fr.ByGroup(fr.Ridge(), n_jobs=1)
    for rows in np.split(np.arange(len(y)), [1, 3, 3, 900]):
        fr.save(fed.partial_fit(X[rows], y[rows], groups=groups[rows]), tmp_path / "m.npz")
        fed = fr.load(tmp_path / "m.npz")
    assert_array_equal(fed.coef_, whole.coef_)
    assert_array_equal(fed.n_rows_, [5000, 1, 7000, 30, 9000])


def test_other_estimators_are_fitted_one_by_one(rng, tmp_path):
    X, y, groups = data(rng, [60, 70])
    labels = np.where(y > 0, np.where(groups, "top", "mid"), "low")
    fr.save(fr.ByGroup(fr.LogisticRegression()).fit(X, labels, groups=groups), tmp_path / "m.npz")
    fits, own = fr.load(tmp_path / "m.npz"), alone(fr.LogisticRegression(), X, labels, groups)[1]
    mine = groups == 1
    assert_array_equal(fits.predict(X, groups=groups)[mine], own.predict(X[mine]))
    assert_allclose(fits.predict_proba(X, groups=groups)[mine][:, ::2], own.predict_proba(X[mine]))
    assert fits.score(X[mine], labels[mine], groups=groups[mine]) == pytest.approx(fits.score_[1])
    trees = fr.ByGroup(DecisionTreeRegressor()).fit(X, y, groups=groups)
    assert_allclose(trees.predict(X, groups=groups), y)
    several = fr.ByGroup(fr.Ridge()).fit(X, np.c_[y, -y], groups=groups)
    assert_allclose(-several.coef_[:, 1], [m.coef_ for m in alone(fr.Ridge(), X, y, groups)])


def test_a_group_that_stops_short_is_named(rng):
    X, _, groups = data(rng, [60, 70])
    labels = np.where(groups, X[:, 0] > 1, rng.random(130) < 0.5)
    with pytest.warns(ConvergenceWarning, match=r"1 of 2 groups.* 1 \(separated\)"):
        fr.ByGroup(fr.LogisticRegression(C=np.inf)).fit(X, labels, groups=groups)


@pytest.mark.parametrize(
    ("model", "flaw"),
    [
        (fr.PoissonRegressor(alpha=0), "zeros"),
        (fr.LogisticRegression(), "zeros"),
        (fr.LogisticRegression(), "no weight"),
        (fr.LinearRegression(), "no weight"),
        (fr.Lasso(0.1), "no weight"),
        (fr.HuberRegressor(), "no weight"),
        (fr.LassoCV(), "few rows"),
    ],
)
def test_a_degenerate_group_costs_that_group_alone(model, flaw, rng, tmp_path):
    X, _, groups = data(rng, [60, 3 if flaw == "few rows" else 50, 70])
    y, bad = rng.integers(2, size=len(X)), groups == 1
    y[bad] = np.arange(bad.sum()) % 2 * (flaw != "zeros")
    weight = 1.0 - bad * (flaw == "no weight")
    with pytest.warns(ConvergenceWarning, match="1 of 3 groups have no model.* In group 1: "):
        fits = fr.ByGroup(model).fit(X, y, weight, groups=groups)
    fr.save(fits, tmp_path / "m.npz", state=False)
    fits = fr.load(tmp_path / "m.npz")
    others = fr.ByGroup(model).fit(X[~bad], y[~bad], weight[~bad], groups=groups[~bad])
    assert_allclose(fits.coef_[::2], others.coef_, atol=1e-12)
    assert np.isnan(fits.coef_[1]).all() and len(fits.to_frame()) == 3
    assert fits.status_[1] == ("constant" if flaw == "zeros" else "not fitted")
    if hasattr(model, "predict_proba"):
        predicted = fits.predict_proba(X, groups=groups)[:, 1]
    else:
        predicted = fits.predict(X, groups=groups)
    assert np.isfinite(predicted[~bad]).all()
    assert_array_equal(predicted[bad], 0 if flaw == "zeros" else np.nan)
    if flaw == "zeros":
        assert not fits.predict(X, groups=groups)[bad].any()
    else:
        score = others.score(X[~bad], y[~bad], groups=groups[~bad])
        assert fits.score(X, y, groups=groups) == pytest.approx(score)


def test_a_bad_row_or_option_is_no_degenerate_group(rng):
    X, _, groups = data(rng, [60, 70])
    y, fits = rng.poisson(2, 130), fr.ByGroup(fr.PoissonRegressor())
    with pytest.raises(ValueError, match=r"In group 1: y is -1"):
        fits.fit(X, np.where(groups, -1, y), groups=groups)
    with pytest.raises(ValueError, match="NaN at row"):
        fits.fit(np.where(groups[:, None], np.nan, X), y, groups=groups)
    with pytest.raises(ValueError, match="In group 0: Every y lies at the same end"):
        fits.fit(X, 0 * y, groups=groups)
    with pytest.raises(ValueError, match="`alpha`"):
        fits.set_params(estimator__alpha=-1).fit(X, y, groups=groups)


@pytest.mark.parametrize("kind", [fr.Ridge, fr.PoissonRegressor, fr.QuantileRegressor])
def test_a_level_without_rows_in_a_group_is_unknown_there(kind, rng, tmp_path):
    X = pd.DataFrame({"shop": list("aaabb") * 20, "size": list("LMSLM") * 20})
    X["price"], y = rng.normal(size=100), rng.poisson(5, 100)
    new, weight = X[2:3].assign(shop="b"), 1.0 * ((X.shop == "b") | (X["size"] != "L"))
    fits = fr.ByGroup(kind(alpha=0, categorical=["size"])).fit(X, y, weight, groups="shop")
    fr.save(fits, tmp_path / "m.npz", state=False)
    for own in fits, fr.load(tmp_path / "m.npz"):
        with pytest.raises(ValueError, match=r"'size' .* 'S' at row 0 .* unknown in group 'b'"):
            own.predict(new)
        with pytest.raises(ValueError, match=r"'L' at row 0 .* unknown in group 'a'"):
            own.predict(X)
    seen = weight > 0
    assert fits.score(X, y, weight) == pytest.approx(fits.score(X[seen], y[seen]))
    for options in {"alpha": 0.01}, {"alpha": 0, "handle_unknown": "ignore"}:
        fits = fr.ByGroup(kind(categorical=["size"], **options)).fit(X, y, groups="shop")
        assert fits.predict(new) > 0


def test_the_offset_column_is_remembered(rng):
    X = pd.DataFrame({"g": list("ab") * 50, "x": rng.normal(size=100), "o": -rng.random(100)})
    fits = fr.ByGroup(fr.PoissonRegressor(alpha=0))
    fits.fit(X, rng.poisson(1, 100), groups="g", offset="o")
    own = np.arange(100) % 2
    assert_allclose(fits.predict(X), np.exp(fits.intercept_[own] + fits.coef_[own, 0] * X.x + X.o))
    with pytest.raises(ValueError, match="fitted with an offset"):
        fits.predict(X[["g", "x"]])


def test_bad_input_leaves_the_model_as_it_was(rng):
    X, y, groups = data(rng)
    fits = fr.ByGroup(fr.Ridge()).fit(X, y, groups=groups)
    before, weight = fits.coef_, np.where(np.arange(len(y)) == 9, 0.0, 1.0)
    for value, message in (np.nan, "NaN at row 9, column 2"), (1e200, "Column 2 .* too large"):
        bad = X.copy()
        bad[9, 2] = value
        with pytest.raises(ValueError, match=message):
            fits.partial_fit(bad, y, weight if np.isnan(value) else None, groups=groups)
    with pytest.raises(ValueError, match="too small"):
        fits.fit(X * [1, 1, 1e-200, 1], y, groups=groups)
    with pytest.raises(ValueError, match="Every `sample_weight` is zero"):
        fits.fit(X, y, 0 * y, groups=groups)
    with pytest.raises(ValueError, match="blank at row"):
        fits.fit(X, y, groups=np.where(groups, groups, np.nan))
    with pytest.raises(ValueError, match="needs groups="):
        fits.fit(X, y)
    with pytest.raises(ValueError, match=r"Row 1 .* group 99"):
        fits.predict(X[:2], groups=[0, 99])
    assert fits.coef_ is before


def test_too_many_groups_are_refused_with_their_size(monkeypatch):
    monkeypatch.setattr("fastreg.data.memory.memory_limit", lambda: 2**30)
    with pytest.raises(MemoryError, match=r"9,000 groups would need about [\d.]+ GiB"):
        fr.ByGroup(fr.Ridge()).fit(np.ones((9000, 100)), np.ones(9000), groups=np.arange(9000))
