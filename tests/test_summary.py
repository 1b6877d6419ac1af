"""Standard errors equal NIST's certified ones and statsmodels'."""

import pickle
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import reference
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError

import fastreg as fr


def unpenalised(**options):
    return fr.LogisticRegression(C=np.inf, **options)


@pytest.fixture
def data(rng):
    X = rng.normal(size=(200, 4)) * [1, 10, 0.1, 1] + [0, 50, 0, 3]
    return X, X @ [1, 0.02, 0, -0.5] + rng.logistic(size=200)


def assert_same(found, expected, rtol=1e-9):
    assert_allclose(found.coef, expected.params, rtol)
    assert_allclose(found.stderr, expected.bse, rtol)
    assert_allclose(found.statistic, expected.tvalues, rtol)
    assert_allclose(found.pvalue, expected.pvalues, 1000 * rtol, atol=1e-300)
    assert_allclose(found.interval, expected.conf_int(1 - found.level), 100 * rtol)
    assert_allclose(found.log_likelihood, expected.llf, rtol)
    assert found.df_residual == expected.df_resid


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("name", reference.NIST_DEGREES)
def test_nist(reference_data, name, chunked):
    X, y, coef, stderr = reference.nist(reference_data, name)
    model = fr.LinearRegression(fit_intercept="NoInt" not in name)
    for rows in np.array_split(np.arange(len(y)), 3) if chunked else []:
        model.partial_fit(X[rows], y[rows])
    summary = (model if chunked else model.fit(X, y)).summary()
    if stderr.any():
        assert reference.digits(summary.stderr, stderr) >= (7 if name == "Filip" else 12)
    else:
        assert (summary.stderr < 1e-12 * coef).all() and "almost exact" in str(summary)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_least_squares_equals_statsmodels(data, intercept, storage, small_blocks):
    X, y = data
    found = fr.LinearRegression(fit_intercept=intercept).fit(storage(X), y).summary(0.9)
    expected = sm.OLS(y, sm.add_constant(X) if intercept else X).fit()
    assert_same(found, expected)
    assert_allclose(found.r_squared, expected.rsquared)
    assert_allclose(found.adjusted_r_squared, expected.rsquared_adj)
    assert_allclose(found.residual_stderr**2, expected.scale)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_logistic_equals_statsmodels(data, intercept, storage, small_blocks):
    X, y = data[0], data[1] > 0
    found = unpenalised(fit_intercept=intercept).fit(storage(X), y).summary(0.99)
    expected = sm.Logit(y, sm.add_constant(X) if intercept else X).fit(disp=0)
    assert_same(found, expected, 1e-7)
    assert_allclose(found.r_squared, expected.prsquared, 1e-6)


def test_real_data_equals_statsmodels(reference_data):
    X, y = reference.housing(reference_data)
    assert_same(
        fr.LinearRegression().fit(X, y).summary(), sm.OLS(y, sm.add_constant(X)).fit(), 1e-8
    )
    X, visits = reference.randhie(reference_data)
    found = unpenalised().fit(X, visits > 0).summary()
    assert_same(found, sm.Logit(visits > 0, sm.add_constant(X)).fit(disp=0), 1e-6)
    assert list(found.names) == ["intercept", *X.columns]


def test_streams_moments_and_partial_fit_agree(data):
    X, y = data
    expected = sm.OLS(y, sm.add_constant(X)).fit()
    model = fr.LinearRegression().fit(X[:50], y[:50])
    model.summary()
    for i in range(50, 200):
        model.partial_fit(X[i : i + 1], y[i : i + 1])
    assert_same(model.summary(), expected)
    for whole in fr.chunks(lambda: [(X[:9], y[:9]), (X[9:], y[9:])]), fr.Moments.from_data(X, y):
        assert_same(fr.LinearRegression(standardize=True).fit(whole).summary(), expected)


@pytest.mark.parametrize("classifies", [False, True])
def test_weights_are_repeats(data, rng, classifies):
    X, y = data[0], data[1] > 0 if classifies else data[1]
    weight, make = rng.integers(0, 4, 200), unpenalised if classifies else fr.LinearRegression
    found = make().fit(X, y, weight).summary(weights="counts")
    rows = sm.add_constant(X).repeat(weight, axis=0), y.repeat(weight)
    expected = sm.Logit(*rows[::-1]).fit(disp=0) if classifies else sm.OLS(*rows[::-1]).fit()
    assert_same(found, expected, 1e-7)
    assert found.n_observations == weight.sum()


@pytest.mark.parametrize("unit", [1, 1e-60, 2000, 1e60])
@pytest.mark.parametrize("n", [200, 5000])
@pytest.mark.parametrize("way", ["fit", "partial_fit", "moments", "stream", "sparse", "saved"])
def test_weights_are_precisions(rng, tmp_path, way, n, unit):
    X, weight = rng.normal(size=(n, 3)), rng.uniform(0.1, 5, n) * (rng.random(n) < 0.9)
    y, kept = X[:, 0] + rng.normal(size=n), weight > 0
    expected = sm.WLS(y[kept], sm.add_constant(X[kept]), weight[kept]).fit()
    parts = [(X[rows], y[rows], unit * weight[rows]) for rows in np.array_split(np.arange(n), 7)]
    model = fr.LinearRegression()
    if way in ("partial_fit", "saved"):
        for part in parts:
            model.partial_fit(*part)
    elif way == "moments":
        model.fit(0.3 * sum(fr.Moments.from_data(*part) for part in parts))
    elif way == "stream":
        model.fit(fr.chunks(lambda: iter(parts)))
    else:
        model.fit(sp.csr_array(X) if way == "sparse" else X, y, unit * weight)
    if way == "saved":
        fr.save(model, tmp_path / "model.npz")
        model = fr.load(tmp_path / "model.npz")
    found = model.summary()
    assert (found.n_observations, found.df_residual) == (expected.nobs, expected.df_resid)
    assert_allclose(found.stderr, expected.bse)
    assert_allclose(found.interval, expected.conf_int())
    figures = [expected.rsquared_adj, expected.llf, expected.aic]
    assert_allclose([found.adjusted_r_squared, found.log_likelihood, found.aic], figures)


def test_counts_must_outnumber_the_coefficients(data):
    model = fr.LinearRegression().fit(*data, np.full(200, 1 / 200))
    with pytest.raises(ValueError, match="degrees of freedom"):
        model.summary(weights="counts")
    for wrong in "frequency", np.ones(200):
        with pytest.raises(ValueError, match=r"`weights` must be .* `sample_weight`"):
            model.summary(weights=wrong)


@pytest.mark.parametrize("classifies", [False, True])
def test_only_undetermined_coefficients_get_an_infinite_error(data, rng, classifies):
    X, y = data[0], data[1] > 0 if classifies else data[1]
    make = unpenalised if classifies else fr.LinearRegression
    plain = make().fit(X, y).summary()

    found = make().fit(np.column_stack([X, np.ones(200)]), y).summary()
    assert_allclose(found.stderr, [*plain.stderr, np.inf], 1e-6)
    assert found.pvalue[-1] == 1 and list(found.interval[-1]) == [-np.inf, np.inf]

    found = make().fit(np.column_stack([X, 1e6 * X[:, 1]]), y).summary()
    assert_allclose(found.stderr, [*plain.stderr[:2], np.inf, *plain.stderr[3:], np.inf], 1e-6)
    assert found.df_residual == plain.df_residual and "combination" in str(found)

    one_hot = np.column_stack([X, np.eye(3)[rng.integers(0, 3, 200)]])
    found, dropped = (make().fit(part, y).summary() for part in (one_hot, one_hot[:, :-1]))
    assert_allclose(found.stderr, [np.inf, *dropped.stderr[1:5], *[np.inf] * 3], 1e-6)


def test_a_timestamp_keeps_its_digits(data):
    X, y = np.round(data[0] * 100), data[1]
    found, expected = (fr.LinearRegression().fit(X + shift, y).summary() for shift in (1e14, 0))
    assert_allclose(found.stderr[1:], expected.stderr[1:], 1e-10)


def test_a_constant_y_gives_no_nan(data):
    summary = fr.LinearRegression().fit(data[0], np.full(200, 2.0)).summary()
    assert not summary.stderr.any() and list(summary.pvalue) == [0, 1, 1, 1, 1]
    assert "nan" not in str(summary)


def test_one_of_several_targets(data):
    X, y = data
    model = fr.LinearRegression().fit(X, np.column_stack([y, y**2]))
    assert_same(model.summary(target=1), sm.OLS(y**2, sm.add_constant(X)).fit())
    with pytest.raises(ValueError, match="2 targets"):
        model.summary()
    assert fr.LinearRegression().fit(X, y[:, None]).summary().coef.shape == (5,)


def test_the_table_is_aligned_and_named(data):
    frame = pd.DataFrame(data[0], columns=["age", "body mass", "two\nlines", "d"])
    model = fr.LinearRegression().fit(frame, data[1])
    header, _, *rows = table = str(model.summary()).splitlines()[4:]
    assert len({len(line) for line in table}) == 1 and len(header) <= 80
    assert [row.split()[0] for row in rows] == ["intercept", "age", "body", r"'two\nlines'", "d"]
    assert float(rows[1].split()[1]) == pytest.approx(model.coef_[0], 1e-5)
    assert list(model.summary(names=list("wxyz")).names[1:]) == list("wxyz")


@pytest.mark.parametrize(
    "name", ["Ridge", "Lasso", "RidgeCV", "LogisticRegression", "SGDRegressor"]
)
def test_penalised_fits_say_why_they_refuse(data, name):
    model = getattr(fr, name)().fit(data[0], data[1] > 0)
    with pytest.raises(ValueError, match="penalty"):
        model.summary()
    with pytest.raises(ValueError, match="penalty"):
        model.summary(cov="HC1", X=data[0], y=data[1] > 0)


def test_other_refusals(data, rng):
    X, y = data
    with pytest.raises(NotFittedError):
        fr.LinearRegression().summary()
    with pytest.raises(ValueError, match="level"):
        fr.LinearRegression().fit(X, y).summary(95)
    with pytest.raises(ValueError, match="names"):
        fr.LinearRegression().fit(X, y).summary(names=["a"])
    with pytest.raises(ValueError, match="degrees of freedom"):
        fr.LinearRegression().fit(X[:5], y[:5]).summary()
    with pytest.raises(ValueError, match="more rows than features"):
        fr.LinearRegression().fit(rng.normal(size=(200, 1000)), y).summary()
    with pytest.raises(ValueError, match="need the rows"):
        unpenalised().fit(X, np.arange(200) % 3).summary()
    with pytest.warns(match="separa"):
        separated = unpenalised().fit(X, X[:, 0] > 0)
    with pytest.raises(ValueError, match="separable"):
        separated.summary()


@pytest.mark.parametrize("constant", ["ones", "sevens", "dummies", "zeros"])
def test_r_squared_is_about_the_mean_if_the_columns_span_a_constant(constant, rng):
    dummies = np.eye(3)[rng.integers(3, size=200)]
    own = {"ones": 1.0, "sevens": 7.0, "dummies": dummies, "zeros": 0.0}[constant]
    X = np.column_stack([own * np.ones((200, 1)), rng.normal(size=(200, 2))])
    y = 50 + X[:, -1] + rng.normal(size=200)
    ours = fr.LinearRegression(fit_intercept=False).fit(X, y).summary()
    theirs = sm.OLS(y, X[:, X.any(axis=0)]).fit()
    assert ours.r_squared == pytest.approx(theirs.rsquared, rel=1e-10)
    assert ours.adjusted_r_squared == pytest.approx(theirs.rsquared_adj, rel=1e-10)


def test_the_covariance_and_the_frame(data):
    X, y = data
    found, expected = fr.LinearRegression().fit(X, y).summary(), sm.OLS(y, sm.add_constant(X)).fit()
    assert_allclose(found.covariance, expected.cov_params())
    assert_allclose(found.aic, expected.aic)
    assert_allclose(found.to_frame(), expected.summary2().tables[1], 1e-6)
    assert list(found.to_frame().index) == ["intercept", "x0", "x1", "x2", "x3"]


def test_a_notebook_shows_names_as_text(data, rng):
    frame = pd.DataFrame(data[0], columns=["<script>", "a&b", "c", "d"])
    frame["e"] = pd.Categorical(rng.choice(["<b>", "<i>"], 200))
    page = ElementTree.fromstring(
        fr.LinearRegression().fit(frame, data[1]).summary()._repr_html_().replace("<br>", " ")
    )
    names = [row[0].text for row in page.iterfind("table/tbody/tr")]
    assert names == ["intercept", "<script>", "a&b", "c", "d", "e[<i>]"]
    assert page[-1].text.endswith("e[<b>]")


def test_a_pickle_without_the_later_fields_still_works(data):
    summary = fr.LinearRegression().fit(*data).summary()
    fields = "title names coef stderr level n_observations df_residual r_squared log_likelihood "
    fields += "adjusted_r_squared residual_stderr"
    summary = replace(summary, f_statistic=None, df_model=None)
    old = pickle.loads(b"cfastreg.estimators.summary\nSummary\n)\x81.")
    vars(old).update({name: getattr(summary, name) for name in fields.split()})
    assert str(old) == str(summary) and old.to_frame().equals(summary.to_frame())
