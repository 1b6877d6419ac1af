"""Ordinary inputs that have broken other libraries, on every estimator that they can reach."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from subjects import each, each_form

import fastreg as fr


def exact(subject):
    return subject.exact


def optimises(subject):
    return not subject.raw_steps


def regresses(subject):
    return not subject.classifies


def streams(subject):
    return hasattr(subject(), "partial_fit")


def chunked(X, y, rows=70):
    return fr.chunks(lambda: ((X[i : i + rows], y[i : i + rows]) for i in range(0, len(y), rows)))


def margins(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@each()
def test_float32_gives_the_float64_fit_of_the_same_values(subject, rng):
    X = rng.uniform(1_000, 10_000, (20_000, 4)).astype(np.float32)
    y = subject.target(X @ np.array([1.0, -2.0, 3.0, 0.5]) / 1e3 + rng.normal(size=len(X)))
    subject.assert_same(subject().fit(X, y), subject().fit(X.astype(np.float64), y))


@each(exact)
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_a_huge_offset_changes_only_the_intercept(subject, store, rng):
    X = np.column_stack([np.arange(200.0), rng.normal(size=200)])
    y = subject.target(X[:, 0] / 50 + X[:, 1] + rng.normal(size=200))
    found, expected = subject().fit(store(X + np.array([1e14, 0])), y), subject().fit(X, y)
    np.testing.assert_allclose(found.coef_, expected.coef_, rtol=subject.tolerance)


@each(exact)
def test_a_column_equal_to_another_plus_two_gives_the_same_predictions(subject, rng):
    X, y = subject.data(rng)
    twin, shifted = np.column_stack([X, X[:, 0]]), np.column_stack([X, X[:, 0] + 2])
    expected = margins(subject().fit(twin, y), twin)
    found = margins(subject().fit(shifted, y), shifted)
    np.testing.assert_allclose(found, expected, atol=10 * subject.tolerance)


@each(optimises)
@pytest.mark.parametrize("value", [0.0, 0.1, -7e5])
@pytest.mark.parametrize("twist", ["plain", "sparse", "weighted", "standardize", "warm_start"])
def test_a_constant_column_gets_a_coefficient_of_zero(subject, value, twist, rng):
    X, y = subject.data(rng)
    model = subject(**{twist: True} if subject.takes(twist) else {})
    if twist == "warm_start":
        model.fit(X, y)
    X[:, 2] = value
    weight = rng.uniform(0, 3, len(y)) if twist == "weighted" else None
    model.fit(sp.csr_array(X) if twist == "sparse" else X, y, sample_weight=weight)
    assert not model.coef_[..., 2].any()
    assert model.coef_.any()


@each(lambda subject: subject.exact and not subject.takes("cv"))
@pytest.mark.parametrize("shape", [(300, 5), (20, 40), (30, 100)])
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_whole_weights_equal_repeated_and_deleted_rows(subject, shape, store, rng):
    X, y = subject.data(rng, *shape)
    weight = rng.integers(0, 4, len(y))
    repeated = subject().fit(X.repeat(weight, axis=0), y.repeat(weight))
    subject.assert_same(subject().fit(store(X), y, sample_weight=weight), repeated)


@each(regresses)
@pytest.mark.parametrize("shape", [(300, 5), (30, 100)])
def test_a_constant_target_gives_only_an_intercept(subject, shape, rng):
    X, y = subject.data(rng, *shape)
    model = subject().fit(X, np.full(len(y), 0.7))
    assert not model.coef_.any()
    np.testing.assert_allclose(model.predict(X), 0.7, rtol=1e-15)


@each(lambda subject: regresses(subject) and subject.exact and subject.takes("penalty_factor"))
def test_penalty_factors_of_zero_give_the_unpenalised_fit(subject, rng):
    X, y = subject.data(rng)
    model = subject(penalty_factor=np.zeros(5)).fit(X, y)
    if not subject.squared:
        subject.assert_same(model, subject(alpha=0).fit(X, y))
        return
    expected = np.linalg.lstsq(np.column_stack([X, np.ones(len(y))]), y)[0]
    np.testing.assert_allclose(np.append(model.coef_, model.intercept_), expected, rtol=1e-8)


@each(lambda subject: subject.classifies)
def test_one_class_is_an_error(subject, rng):
    with pytest.raises(ValueError, match="one class"):
        subject().fit(rng.normal(size=(30, 2)), np.ones(30))


@each(optimises)
@pytest.mark.parametrize("size", [1e100, 1e200, 1e-200])
@pytest.mark.parametrize("whole_column", [True, False])
def test_extreme_values_give_a_sound_fit_or_a_clear_error(subject, size, whole_column, rng):
    X, y = subject.data(rng)
    baseline = subject().fit(X[:, 1:], y).score(X[:, 1:], y)
    X[slice(None) if whole_column else 0, 0] *= size
    # An automatic grid starts at the largest column's slope, and so leaves the others no alpha.
    has_grid = subject.takes("eps") or subject.takes("min_alpha")
    settings = {"alphas": [0.03, 0.01]} if has_grid else {}
    try:
        model = subject(**settings).fit(X, y)
    except ValueError as error:
        assert "rescale" in str(error).lower()
    else:
        assert model.score(X, y) > baseline - 0.05


@each_form([np.array, np.asfortranarray, sp.csr_array, sp.csc_array], for_all=[np.array])
@pytest.mark.parametrize("shape", [(300, 5), (30, 100)])
def test_input_is_never_written_to(subject, form, shape, rng):
    X, y = subject.data(rng, *shape)
    given = form(X), y, rng.uniform(1, 2, len(y))
    before = pickle.dumps(given)
    subject().fit(*given[:2], sample_weight=given[2]).predict(given[0])
    assert pickle.dumps(given) == before


@each_form(["r"])
def test_a_read_only_memory_map_gives_the_same_fit(subject, form, rng, tmp_path):
    X, y = subject.data(rng)
    for name, values in ("X", X), ("y", y):
        np.save(tmp_path / name, values)
    mapped = [np.load(tmp_path / f"{name}.npy", mmap_mode=form) for name in "Xy"]
    subject.assert_same(subject().fit(*mapped), subject().fit(X, y))


def wide_indices(X):
    matrix = sp.csr_array(X)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def unsorted(X, kind=sp.csr_array):
    matrix = kind(X)
    for first, last in zip(matrix.indptr, matrix.indptr[1:], strict=False):
        for part in matrix.data, matrix.indices:
            part[first:last] = part[first:last][::-1]
    return kind((matrix.data, matrix.indices, matrix.indptr), X.shape)


def duplicated(X, kind=sp.csr_array):
    matrix = kind(X)
    return kind((matrix.data.repeat(2) / 2, matrix.indices.repeat(2), 2 * matrix.indptr), X.shape)


SPARSE_FORMS = {
    "int64": wide_indices,
    "unsorted": unsorted,
    "duplicates": duplicated,
    "unsorted_csc": lambda X: unsorted(X, sp.csc_array),
    "duplicates_csc": lambda X: duplicated(X, sp.csc_array),
    "csr_matrix": sp.csr_matrix,
    "csc_matrix": sp.csc_matrix,
    "coo": sp.coo_array,
    "lil": sp.lil_array,
}


@each_form(SPARSE_FORMS, for_all=["csr_matrix"], readers=["Ridge", "Lasso"])
@pytest.mark.parametrize("shape", [(300, 5), (30, 100)])
def test_every_sparse_form_gives_the_dense_fit(subject, form, shape, rng):
    X, y = subject.data(rng, *shape)
    X[[0, 17, -1]] = 0
    matrix = SPARSE_FORMS[form](X)
    steps = {} if subject.exact else {"max_iter": 20, "tol": None}
    model = subject(**steps).fit(matrix, y)
    subject.assert_same(model, subject(**steps).fit(X, y))
    np.testing.assert_allclose(margins(model, matrix), margins(model, X), atol=1e-12)


@each_form([sp.csr_array, sp.csc_array, sp.coo_array], readers=["Ridge"])
@pytest.mark.parametrize("index", [-1, 10**6])
def test_sparse_indices_out_of_range_are_refused(subject, form, index, rng):
    X, y = subject.data(rng)
    model, matrix = subject().fit(X, y), form(X)
    (matrix.col if form is sp.coo_array else matrix.indices)[-1] = index
    with pytest.raises(ValueError, match="out of range"):
        subject().fit(matrix, y)
    with pytest.raises(ValueError, match="out of range"):
        model.predict(matrix)


@each_form([np.asarray, sp.csr_array], for_all=[np.asarray])
def test_predict_refuses_the_wrong_width(subject, form, rng):
    model = subject().fit(*subject.data(rng))
    for width in 4, 6:
        with pytest.raises(ValueError, match=f"X has {width} features"):
            model.predict(form(np.ones((3, width))))


DENSE_FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "int8": lambda X: X.astype(np.int8),
    "uint64": lambda X: X.astype(np.uint64),
    "bool": lambda X: X.astype(bool),
    "float16": lambda X: X.astype(np.float16),
    "swapped": lambda X: X.astype(X.dtype.newbyteorder()),
    "unaligned": lambda X: np.frombuffer(b"." + X.tobytes(), offset=1).reshape(X.shape),
    "objects": lambda X: X.astype(object),
    "lists": np.ndarray.tolist,
    "pandas": lambda X: pd.DataFrame(X).astype({0: bool, 1: "Int64", 2: np.float32}),
    "polars": pl.DataFrame,
}


@each_form(DENSE_FORMS, for_all=["pandas"], readers=["Ridge", "SGDRegressor"])
def test_every_layout_and_dtype_gives_the_same_fit(subject, form, rng, small_blocks):
    X = rng.integers(0, 2, (300, 5)).astype(float)
    y = subject.target(X @ np.arange(5) + rng.normal(size=300))
    given = DENSE_FORMS[form](X)
    model, expected = subject().fit(given, y), subject().fit(X, y)
    subject.assert_same(model, expected)
    np.testing.assert_allclose(margins(model, given), margins(expected, X), atol=1e-5)


@each(lambda subject: subject.exact and not subject.takes("cv"))
def test_a_stream_gives_the_fit_of_its_rows(subject, rng, small_blocks):
    X, y = subject.data(rng)
    model = subject().fit(chunked(X, y))
    subject.assert_same(model, subject().fit(X, y))
    np.testing.assert_array_equal(model.predict(chunked(X, y)), model.predict(X))
    assert model.score(chunked(X, y)) == pytest.approx(model.score(X, y))


@each()
def test_results_are_bit_identical_on_any_number_of_threads(subject, rng, small_blocks):
    X, y = subject.data(rng, n=2000)
    first, *others = (subject(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 2, 5))
    for other in others:
        np.testing.assert_array_equal(other.coef_, first.coef_)
        np.testing.assert_array_equal(other.intercept_, first.intercept_)


@each_form(["dense", "csr", "csc", "stream", "no_weight"], for_all=["dense", "no_weight"])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_bad_value_is_located_and_the_model_is_kept(
    subject, value, word, form, rng, small_blocks
):
    if subject.raw_steps and form == "no_weight":
        pytest.skip("it never reads a row without weight")
    X, y = subject.data(rng, n=1000)
    model = subject().fit(X, y)
    before = pickle.dumps(model)
    X[998, 3] = value
    given = {
        "dense": lambda: (X, y),
        "csr": lambda: (sp.csr_array(X), y),
        "csc": lambda: (sp.csc_array(X), y),
        "stream": lambda: (chunked(X, y),),
        "no_weight": lambda: (X, y),
    }[form]
    weight = {"sample_weight": np.arange(1000) < 990} if form == "no_weight" else {}
    for method in [model.fit, model.partial_fit] if streams(subject) else [model.fit]:
        with pytest.raises(ValueError, match=f"{word} at row 998, column 3"):
            method(*given(), **weight)
    with pytest.raises(ValueError, match=f"{word} at row 998, column 3"):
        model.predict(given()[0])
    assert pickle.dumps(model) == before


@each()
@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        ("y", np.nan, "y contains NaN at row 7"),
        ("sample_weight", np.inf, "sample_weight contains infinity at row 7"),
        ("sample_weight", -1.0, "negative at row 7"),
    ],
)
def test_a_bad_target_or_weight_is_located(subject, part, value, message, rng):
    X, y = subject.data(rng)
    given = {"y": y.astype(float), "sample_weight": np.ones(len(y))}
    given[part][7] = value
    with pytest.raises(ValueError, match=message):
        subject().fit(X, **given)


@each()
def test_reordered_columns_are_named(subject, rng):
    X, y = subject.data(rng)
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = subject().fit(frame, y)
    with pytest.raises(ValueError, match="'b' in place of 'a'"):
        model.predict(frame[list("bacde")])
    if streams(subject):
        with pytest.raises(ValueError, match="'b' in place of 'a'"):
            model.partial_fit(frame[list("bacde")], y)


@each()
def test_a_text_column_is_named(subject, rng):
    X, y = subject.data(rng)
    with pytest.raises(ValueError, match="'town'"):
        subject().fit(pd.DataFrame(X, columns=list("abcde")).assign(town="Oslo"), y)


@each()
def test_a_stream_may_begin_with_one_row_and_end_with_none(subject, rng):
    X, y = subject.data(rng)
    parts = [(X[:1], y[:1]), (X[1:], y[1:]), (X[:0], y[:0])]
    subject.assert_same(subject().fit(fr.chunks(lambda: parts)), subject().fit(chunked(X, y)))


@each(streams)
def test_partial_fit_may_begin_with_one_row_and_end_with_none(subject, rng):
    X, y = subject.data(rng)
    model = subject.feed(subject(), X[:1], y[:1])
    assert np.isfinite(margins(model, X)).all()
    before = subject.feed(model, X[1:], y[1:]).coef_.copy()
    np.testing.assert_array_equal(subject.feed(model, X[:0], y[:0]).coef_, before)
    if subject.exact:
        subject.assert_same(model, subject().fit(X, y))


@each()
def test_a_spent_generator_is_never_a_fit_on_no_rows(subject, rng):
    X, y = subject.data(rng)
    generator = (chunk for chunk in [(X, y)])
    with pytest.raises(TypeError, match="function"):
        subject().fit(generator)
    with pytest.raises(TypeError, match="function"):
        fr.chunks(generator)
    source = fr.chunks(lambda: generator)
    with pytest.raises(ValueError, match="Pass a function"):
        for _ in range(2):
            subject().fit(source)
