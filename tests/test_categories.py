"""Fits on categorical columns, against the same fits on their one-hot matrix."""

import itertools
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from subjects import each
from tables import CITIES, NAMES, SIZES, as_arrow, as_polars, as_text, one_hot, table

import fastreg as fr
from fastreg.data.storage.coded import Coded
from fastreg.solvers import Transformed, as_source, choose

HELD = [1, 5]  # size[small] and city[Ayr]


def in_chunks(X, *rest, size=64):
    starts = range(0, len(X), size)
    return fr.chunks(lambda: (tuple(part[i : i + size] for part in (X, *rest)) for i in starts))


def outputs(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def assert_same_outputs(subject, found, expected):
    tolerance = max(subject.tolerance, 1e-8) * 10
    assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def assert_same_fit(found, expected, atol=1e-9):
    assert_allclose(found.coef_, expected.coef_, rtol=0, atol=atol)
    assert_allclose(found.intercept_, expected.intercept_, rtol=0, atol=atol)


@each()
@pytest.mark.parametrize("weighted", [False, True])
def test_every_estimator_predicts_as_on_one_hot_columns(subject, rng, weighted):
    frame, signal = table(rng)
    y, A = subject.target(signal), sp.csr_array(one_hot(frame))
    weight = rng.integers(0, 4, len(y)) / 2 if weighted else None
    model = subject().fit(frame, y, sample_weight=weight)
    plain = subject().fit(A, y, sample_weight=weight)
    assert_same_outputs(subject, outputs(model, frame), outputs(plain, A))
    assert model.score(frame, y) == pytest.approx(plain.score(A, y), abs=1e-2)
    if np.ravel(model.coef_)[HELD].any():
        subject.assert_same(model, plain, 1e-7)
    assert model.coef_names_.tolist() == NAMES
    assert model.n_features_in_ == 4 and model.feature_names_in_.tolist() == list(frame)
    assert {k: v.tolist() for k, v in model.categories_.items()} == {"size": SIZES, "city": CITIES}


@each(lambda subject: subject.exact)
@pytest.mark.parametrize("holder", ["stream", "dask"])
def test_a_level_may_first_come_in_a_later_chunk(subject, rng, holder):
    frame, signal = table(rng)
    order = np.argsort(-frame.city.cat.codes.to_numpy(), kind="stable")
    text, y = as_text(frame.iloc[order]).reset_index(drop=True), subject.target(signal[order])
    options = {"categorical": "auto"}
    if subject.takes("cv") and subject().cv is not None:
        options["cv"] = [(np.arange(i, 400, 2), np.arange(1 - i, 400, 2)) for i in (0, 1)]
    parts = (dd.from_pandas(text, npartitions=3), y) if holder == "dask" else [in_chunks(text, y)]
    model, whole = subject(**options).fit(*parts), subject(**options).fit(text, y)
    assert model.coef_names_.tolist() == whole.coef_names_.tolist()
    assert_same_outputs(subject, np.asarray(outputs(model, parts[0])), outputs(whole, text))


@each()
def test_models_save_and_pickle_with_their_levels(subject, rng, tmp_path):
    frame, signal = table(rng, 120)
    model = subject(handle_unknown="ignore").fit(frame, subject.target(signal))
    fr.save(model, tmp_path / "model.npz")
    new = as_text(frame[:9]).assign(city="York")
    for copy in fr.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(outputs(copy, new), outputs(model, new))
        assert copy.coef_names_.tolist() == NAMES


@each()
def test_cps1988(subject, reference_data):
    text = pd.read_csv(reference_data / "cps1988.csv")
    y = subject.target(np.log(text.pop("wage").to_numpy()))
    A = sp.csr_array(pd.get_dummies(text).to_numpy(float))
    model = subject(categorical="auto").fit(text, y)
    assert_same_outputs(subject, outputs(model, text), outputs(subject().fit(A, y), A))


@pytest.mark.parametrize("make", [as_polars, as_arrow, lambda f: as_polars(f).lazy()])
def test_frames_of_other_makes(rng, make, small_blocks):
    frame, y = table(rng)
    model, plain = fr.Ridge().fit(make(frame), y), fr.Ridge().fit(one_hot(frame), y)
    assert_same_fit(model, plain)
    assert model.coef_names_.tolist() == NAMES
    assert_allclose(model.predict(frame), plain.predict(one_hot(frame)))
    shuffled = fr.RidgeCV(cv=[(rng.permutation(300), np.arange(300, 400))], scoring="neg_max_error")
    scores = [shuffled.fit(X, y).best_score_ for X in (make(frame), one_hot(frame))]
    assert scores[0] == pytest.approx(scores[1])


@pytest.mark.parametrize("make", [np.array, np.asfortranarray, da.from_array, np.ndarray.tolist])
def test_arrays_of_codes(rng, make):
    frame, y = table(rng)
    X = frame.assign(size=frame["size"].cat.codes * 10, city=frame.city.cat.codes).to_numpy(float)
    model = fr.Ridge(categorical=[1, 3]).fit(make(X), y)
    assert_same_fit(model, plain := fr.Ridge().fit(one_hot(frame), y))
    assert model.coef_names_[:3].tolist() == ["x0", "x1[0]", "x1[10]"]
    assert_allclose(model.predict(make(X[:2])), plain.predict(one_hot(frame)[:2]))


@pytest.mark.parametrize("dtype", [object, str])
def test_arrays_of_text(rng, dtype):
    frame, y = table(rng)
    model = fr.Ridge(categorical="auto").fit(as_text(frame).to_numpy(object).astype(dtype), y)
    assert_same_fit(model, fr.Ridge(categorical="auto").fit(as_text(frame), y))
    assert list(model.categories_) == [1, 3]


@pytest.mark.kernels
@pytest.mark.parametrize("n_numbers", [3, 4, 5, 9])
def test_numeric_columns_of_any_number_and_dtype(rng, n_numbers, monkeypatch):
    monkeypatch.setattr("fastreg.data.tables.matrices.LARGEST_BY_NUMPY", 0)  # read in place
    frame, _ = table(rng)
    for j, dtype in zip(range(n_numbers - 2), itertools.cycle(["f4", bool, "Int8", ">f8"])):
        frame.insert(j, f"x{j}", pd.Series(rng.integers(0, 2, 400)).astype(dtype))
    block = as_source(frame).categorised().read(slice(None))
    assert_array_equal(block.storage.toarray(), one_hot(frame))


def test_a_table_of_categories_alone(rng):
    frame, y = table(rng)
    frame = frame[["city", "size"]].assign(only=pd.Categorical(["one"] * 400))
    weight = rng.random(400)
    for model in fr.Ridge, fr.LinearRegression:
        found = model().fit(frame, y, weight).predict(frame)
        assert_allclose(found, model().fit(one_hot(frame), y, weight).predict(one_hot(frame)))


@pytest.mark.parametrize("solver", ["cholesky", "svd", "cg", "dual"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_ridge_by_every_route(rng, solver, fit_intercept, small_blocks, monkeypatch):
    monkeypatch.setattr(choose, "FREE_EXACT_SUMS", 0)
    frame, y = table(rng, 9 if solver == "dual" else 400)
    frame["age"] += 1e6 * fit_intercept
    Y, weight = np.column_stack([y, y**2]), rng.random(len(y))
    options = {"fit_intercept": fit_intercept, "standardize": True}
    model = fr.Ridge(solver=solver, **options).fit(frame, Y, weight)
    assert model.solver_ == solver
    assert_allclose(
        model.coef_, fr.Ridge(**options).fit(one_hot(frame), Y, weight).coef_, atol=1e-7
    )


@pytest.mark.parametrize("alpha", [1.0, 1e-12])
def test_dependent_levels_need_no_second_read_and_no_one_hot_matrix(rng, alpha, monkeypatch):
    frame, y = table(rng, 20_000)
    A = one_hot(frame) - one_hot(frame).mean(axis=0)
    left, values, right = np.linalg.svd(A, full_matrices=False)
    expected = (right.T * (values > 1e-6) * values / (values**2 + alpha)) @ left.T @ y
    sizes, spelled = [], Coded.for_kernels
    monkeypatch.setattr(Coded, "for_kernels", lambda s: sizes.append(s.X.shape[0]) or spelled(s))
    model = fr.Ridge(alpha).fit(frame, y)
    assert model.solution_.n_passes == 1 and max(sizes, default=0) < 100
    assert_allclose(model.coef_, expected, atol=1e-10)


@pytest.mark.parametrize("alpha", [0, 1e-3, 1e4])
@pytest.mark.parametrize("nested", [False, True])
def test_a_factorisation_by_tiles_leaves_dependent_levels_for_last(rng, alpha, nested, monkeypatch):
    monkeypatch.setattr("fastreg.solvers.linalg.pivoting._TILE", 1)
    frame, y = table(rng, 5000)
    frame["city"] = frame.city.cat.add_categories("York")
    if nested:
        frame["country"] = pd.Categorical(np.where(frame.city == "Cork", "IE", "UK"))
    A = one_hot(frame) - one_hot(frame).mean(axis=0)
    left, values, right = np.linalg.svd(A, full_matrices=False)
    shrunk = (values > 1e-6) * values / (values**2 + alpha + 1e-300)
    model, expected = fr.Ridge(alpha).fit(frame, y), (right.T * shrunk) @ left.T @ y
    assert_allclose(A @ model.coef_, A @ expected, atol=1e-10)
    if alpha:
        assert_allclose(model.coef_, expected, atol=1e-8)


def test_nested_categories_are_still_found_to_be_dependent(rng):
    frame, y = table(rng, 5000)
    frame["country"] = pd.Categorical(np.where(frame.city == "Cork", "IE", "UK"))
    model, A = fr.LinearRegression().fit(frame, y), one_hot(frame)
    assert model.rank_ == 8
    assert_allclose(model.predict(frame), A @ np.linalg.lstsq(A, y)[0], atol=1e-9)
    assert_same_fit(fr.Ridge(1e-4).fit(frame, y), fr.Ridge(1e-4).fit(A, y))


def test_lasso_by_working_sets_and_along_a_path(rng):
    frame, y = table(rng)
    A = one_hot(frame)
    options = {"alpha": 0.02, "solver": "working_set", "tol": 1e-12}
    assert_same_fit(
        fr.ElasticNet(**options).fit(frame, y), fr.ElasticNet(**options).fit(A, y), 1e-6
    )
    found = fr.enet_path(as_text(frame[["age", "city"]]), y, categorical="auto", alphas=5)[1]
    assert_allclose(found, fr.enet_path(A[:, [0, 5, 6, 7, 8, 9]], y, alphas=5)[1], atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 0.5}, {"multi_class": "ovr"}], ids=str)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_logistic_regression_from_a_sample_and_in_blocks(rng, options, n_classes, monkeypatch):
    for name, value in ("SMALL_GLM", 0), ("LEAST_SAMPLE", 100), ("SAMPLED_ROWS_PER_FEATURE", 10):
        monkeypatch.setattr(choose, name, value)
    frame, signal = table(rng, 4000)
    y = pd.qcut(signal, n_classes, labels=False)
    model, plain = (
        fr.LogisticRegression(tol=1e-12, **options).fit(X, y) for X in (frame, one_hot(frame))
    )
    assert_allclose(model.predict_proba(frame), plain.predict_proba(one_hot(frame)), atol=1e-5)


def test_a_penalty_factor_is_given_for_each_column_or_for_each_coefficient(rng):
    frame, y = table(rng)
    factors = np.repeat([1.0, 0.1, 2, 30], [1, 3, 1, 5])
    for kind, target in (
        (fr.Ridge, y),
        (fr.RidgeCV, y),
        (fr.LassoCV, y),
        (fr.LogisticRegression, y > 3),
    ):
        expected = outputs(kind(penalty_factor=factors).fit(one_hot(frame), target), one_hot(frame))
        for given in [1, 0.1, 2, 30], factors:
            found = outputs(kind(penalty_factor=given).fit(frame, target), frame)
            assert_allclose(found, expected, atol=1e-5)


UNPENALISED = {
    "least squares": lambda **options: fr.LinearRegression(**options),
    "logistic": lambda **options: fr.LogisticRegression(C=np.inf, tol=1e-13, **options),
}


@pytest.mark.parametrize("kind", UNPENALISED)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_an_unpenalised_fit_tests_levels_against_the_first_that_has_rows(rng, kind, fit_intercept):
    frame, y = table(rng)
    y, weight = y > np.median(y) if kind == "logistic" else y, (frame.city != "Ayr") * 1.0
    out = [1, 5, 6] if fit_intercept else [5, 6]
    model = UNPENALISED[kind](fit_intercept=fit_intercept).fit(frame, y, weight)
    plain = UNPENALISED[kind](fit_intercept=fit_intercept)
    plain.fit(np.delete(one_hot(frame), out, axis=1), y, weight)
    assert not np.ravel(model.coef_)[out].any()
    assert_allclose(np.delete(model.coef_, out), np.ravel(plain.coef_), atol=1e-6)
    found, expected = model.summary(), plain.summary()
    tested = found.names != "city[Ayr]"
    assert found.names[tested][int(fit_intercept) :].tolist() == np.delete(NAMES, out).tolist()
    assert_allclose(found.stderr[tested], expected.stderr, rtol=1e-5)
    assert found.stderr[~tested] == np.inf and found.df_residual == expected.df_residual
    assert "city[Bath]" in found.reference_levels and "city[Bath]" in repr(found)


@pytest.mark.parametrize("model", [fr.Ridge(0), fr.LinearRegression(solver="cg")], ids=repr)
def test_other_unpenalised_fits_hold_the_same_levels(rng, model):
    frame, y = table(rng)
    assert_same_fit(model.fit(frame, y), fr.LinearRegression().fit(frame, y), 1e-7)


def test_a_sign_constraint_holds_no_level(rng):
    frame, y = table(rng)
    found, expected = (
        fr.LinearRegression(positive=True).fit(X, y).predict(X) for X in (frame, one_hot(frame))
    )
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    "kind", [fr.LinearRegression, fr.Ridge, lambda **o: fr.ElasticNet(0.01, tol=1e-14, **o)]
)
@pytest.mark.parametrize("size", [7, 290])
@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_partial_fit_meets_new_levels(rng, kind, size, first, tmp_path):
    frame, y = table(rng, 900)
    order = np.argsort(-frame.city.cat.codes.to_numpy(), kind="stable")
    text, y = as_text(frame.iloc[order]), y[order]
    model = getattr(kind(categorical="auto"), first)(text[:size], y[:size])
    for start in range(size, len(y), size):
        model.partial_fit(text[start : start + size], y[start : start + size])
        if start == size:
            fr.save(model, tmp_path / "model.npz")
            model = fr.load(tmp_path / "model.npz")
            assert len(model.coef_) == len(model.coef_names_) < len(NAMES)
    whole = kind(categorical="auto").fit(text, y)
    assert model.coef_names_.tolist() == whole.coef_names_.tolist()
    assert_same_fit(model, whole, 1e-6)


def test_partial_fit_solves_a_few_waiting_rows(rng):
    frame, y = table(rng, 60)
    text, model = as_text(frame), fr.LinearRegression(categorical="auto")
    for i in range(60):
        model.partial_fit(text[i : i + 1], y[i : i + 1])
    whole = fr.LinearRegression(categorical="auto").fit(text, y)
    assert_same_fit(model, whole)
    assert_allclose(model.summary().stderr, whole.summary().stderr)


@pytest.mark.parametrize(
    "options", [{}, {"learning_rate": "constant", "eta0": 0.01, "average": True}]
)
def test_gradient_descent_meets_new_levels(rng, options):
    frame, y = table(rng, 900)
    order = np.argsort(-frame.city.cat.codes.to_numpy(), kind="stable")
    frame, y = frame[["age", "city"]].iloc[order], y[order]
    model = fr.SGDRegressor(categorical="auto", shuffle=False, **options)
    plain = fr.SGDRegressor(shuffle=False, **options)
    for rows in np.split(np.arange(900), 9):
        model.partial_fit(as_text(frame.iloc[rows]), y[rows])
        plain.partial_fit(sp.csr_array(one_hot(frame)[rows]), y[rows])
    assert_same_fit(model, plain, 1e-8)


def test_validation_rows_are_read_by_the_training_levels(rng):
    frame, y = table(rng)
    A, rest = sp.csr_array(one_hot(frame)), as_text(frame[-2:])
    model = fr.SGDRegressor(random_state=0).fit(frame, y, X_val=rest, y_val=y[-2:])
    assert_same_fit(model, fr.SGDRegressor(random_state=0).fit(A, y, X_val=A[-2:], y_val=y[-2:]))


@pytest.mark.parametrize("kind", [fr.Ridge, fr.SGDRegressor])
def test_a_bad_chunk_adds_no_level(rng, kind):
    frame, y = table(rng)
    model = kind().partial_fit(frame, y)
    before = model.predict(frame)
    with pytest.raises(ValueError, match="NaN at row 0, column 'age'"):
        model.partial_fit(frame.assign(city="York", age=np.nan), y)
    assert model.coef_names_.tolist() == NAMES
    assert_array_equal(model.predict(frame), before)


def test_moments_merge_by_label(rng, tmp_path):
    frame, y = table(rng)
    text, north = as_text(frame), (frame.city == "Ayr").to_numpy()
    parts = [fr.Moments.from_data(text[r], y[r], categorical="auto") for r in (~north, north)]
    fr.save(sum(parts), tmp_path / "moments.npz")
    for kind in fr.Ridge, fr.LinearRegression:
        model, whole = kind().fit(fr.load(tmp_path / "moments.npz")), kind(categorical="auto")
        assert_same_fit(model, whole.fit(text, y))
        assert_allclose(model.predict(text), whole.predict(text))
    with pytest.raises(ValueError, match="categorical columns were"):
        parts[0] + fr.Moments.from_data(text, y, categorical=["size", "city", "income"])


def test_a_level_may_be_absent_from_a_fold(rng):
    frame, y = table(rng)
    order = np.argsort(frame.city.cat.codes.to_numpy(), kind="stable")
    frame, y = frame.iloc[order], y[order]
    A = one_hot(frame)
    found, expected = (fr.ElasticNetCV(cv=3, alphas=8).fit(X, y) for X in (frame, A))
    assert_allclose(found.mse_path_, expected.mse_path_, rtol=1e-5)
    options = {"param_name": "alpha", "param_range": [0.1, 10], "cv": 3}
    found, expected = (fr.validation_curve(fr.Ridge(0), X, y, **options) for X in (frame, A))
    assert_allclose(found, expected)
    found, expected = (fr.learning_curve(fr.Ridge(), X, y, cv=3)[1:] for X in (frame, A))
    assert_allclose(found, expected)
    found, expected = (fr.learning_curve(fr.LinearRegression(), X, y, cv=3)[1] for X in (frame, A))
    assert_allclose(found, expected)


def test_a_scorer_of_ones_own(rng):
    frame, y = table(rng)

    def scoring(model, X, y):
        return -np.abs(model.predict(X) - y).max()

    found, expected = (fr.RidgeCV(cv=3, scoring=scoring).fit(X, y) for X in (frame, one_hot(frame)))
    assert found.best_score_ == pytest.approx(expected.best_score_)


def test_levels_match_by_label_never_by_code(rng):
    frame, y = table(rng)
    model = fr.Ridge().fit(frame, y)
    expected = one_hot(frame) @ model.coef_ + model.intercept_
    other = frame.assign(city=frame.city.cat.set_categories(["York", *CITIES[::-1]]))
    coded = as_source(other).categorised()
    for X in other, as_text(frame), as_polars(other), as_arrow(other), in_chunks(other), coded:
        assert_allclose(model.predict(X), expected)
    assert_allclose(model.predict(as_text(frame[7:8]).astype({"city": "category"})), expected[7:8])


@pytest.mark.parametrize(
    "holder", [lambda X: X, in_chunks, lambda X: as_source(X).categorised("auto")]
)
def test_an_unknown_level_is_an_error_or_adds_nothing(rng, holder):
    frame, y = table(rng)
    model, new, A = fr.Ridge().fit(frame, y), as_text(frame), one_hot(frame)
    new.loc[300, "city"], A[300, 5:] = "York", 0
    with pytest.raises(
        ValueError, match=r"'city'.*unknown level 'York' at row 300 .*handle_unknown"
    ):
        model.predict(holder(new))
    model.set_params(handle_unknown="ignore")
    assert_allclose(model.predict(holder(new)), A @ model.coef_ + model.intercept_)


def test_ignoring_unknown_levels_hides_no_other_mistake(rng):
    frame, y = table(rng)
    model = fr.Ridge(handle_unknown="ignore").fit(frame, y)
    with pytest.raises(ValueError, match=r"'city' of X holds numbers .* its levels are text"):
        model.predict(frame.assign(city=frame.city.cat.codes))
    with pytest.raises(ValueError, match="'city' of X is blank at row 0"):
        model.predict(frame.assign(city=None))
    with pytest.raises(ValueError, match="Column 'age' of X holds"):
        model.predict(frame.assign(age="old"))
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame[["age", "city", "income", "size"]])
    with pytest.raises(ValueError, match="X has 10 features, but Ridge is expecting 4"):
        model.predict(one_hot(frame))
    with pytest.raises(ValueError, match="`handle_unknown` of Ridge must be one of"):
        fr.Ridge(handle_unknown="skip").fit(frame, y)


def test_what_cannot_take_categories_says_so(rng):
    frame, y = table(rng)
    coded = as_source(frame, y).categorised()
    for X in frame, coded:
        with pytest.raises(ValueError, match=r"PolynomialFeatures.*categor"):
            fr.PolynomialFeatures().fit(X)
    with pytest.raises(ValueError, match=r"categorical=.*sparse"):
        fr.Ridge(categorical=[0]).fit(sp.csr_array(one_hot(frame)), y)
    with pytest.raises(ValueError, match="categorical="):
        fr.Ridge(categorical=["income"]).fit(fr.Moments.from_data(frame, y))
    with pytest.raises(ValueError, match=r"step.*categories"):
        fr.Ridge().fit(Transformed(coded, lambda b: b._replace(X=2 * b.storage.toarray())))
    doubled = Transformed(coded, lambda block: block._replace(y=2 * block.y))
    assert_same_fit(fr.LinearRegression().fit(doubled), fr.LinearRegression().fit(frame, 2 * y))
