"""Penalty factors and bounds by name, and the fits that they leave unpenalised."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.base import clone
from subjects import each

import fastreg as fr

GLM = fr.GeneralizedLinearRegressor


@pytest.fixture
def table(rng):
    X = pd.DataFrame({"region": pd.Categorical(list("abc") * 100), "age": rng.normal(size=300)})
    X["bonus"] = rng.normal(size=300)
    return X, rng.poisson(np.exp(0.4 * X.age - 0.4 * X.bonus + 0.5 * (X.region == "b")))


@each(lambda subject: subject.takes("penalty_factor"))
@pytest.mark.parametrize("holder", [dict, pd.Series])
def test_factors_by_name_are_those_by_position(subject, holder, rng):
    X, y = subject.data(rng)
    X = pd.DataFrame(X, columns=list("abcde"))
    named = subject().set_params(penalty_factor=holder({"d": 0.0, "a": 30.0})).fit(X, y)
    listed = subject().set_params(penalty_factor=[30, 1, 1, 0, 1]).fit(X, y)
    assert_allclose(named.coef_, listed.coef_, rtol=1e-12)


def test_a_category_stands_for_its_levels_and_a_level_overrules_it(table):
    lower, upper = {"region[b]": -np.inf, "region": 0.1, "bonus": 0}, {"age": 0.2}
    model = GLM(family="poisson", alpha=0.1, lower_bounds=lower, upper_bounds=upper).fit(*table)
    bounds = {"lower_bounds": [0.1, -np.inf, 0.1, -np.inf, 0]}
    bounds["upper_bounds"] = [np.inf, np.inf, np.inf, 0.2, np.inf]
    assert_allclose(model.coef_, clone(model).set_params(**bounds).fit(*table).coef_)
    assert model.coef_[[0, 3, 4]].tolist() == [0.1, 0.2, 0]


def resumed(model, X, y, path):
    fr.save(model.partial_fit(X[:100], y[:100]), path)
    return fr.load(path).partial_fit(X[100:], y[100:]).coef_


ROUTES = {
    "waiting rows": lambda m, X, y, _: m.partial_fit(X[:20], y[:20]).coef_,
    "saved": resumed,
    "moments": lambda m, X, y, _: m.fit(fr.Moments.from_data(X, y)).coef_,
    "groups": lambda m, X, y, _: fr.ByGroup(m).fit(X, y, groups=np.arange(300) % 2).coef_,
    "groups one by one": lambda m, X, y, _: (
        fr.ByGroup(GLM(alpha=1, penalty_factor=m.penalty_factor))
        .fit(X, y, groups=np.arange(300) % 2)
        .coef_
    ),
    "rolling": lambda m, X, y, _: fr.rolling(m, X, y, window=50).coef,
    "curve": lambda m, X, y, _: fr.learning_curve(m, X, y)[2],
    "path": lambda m, X, y, _: fr.lasso_path(X, y, alphas=3, penalty_factor=m.penalty_factor)[1],
}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
@pytest.mark.parametrize("columns", [["age", "bonus"], ["age", "bonus", "region"]])
def test_a_series_in_another_order_counts_by_name(route, columns, table, tmp_path):
    X, y = table[0][columns], table[1]
    factors = pd.Series([9.0, 0.5, 3.0][: len(columns)], columns)
    got, want = (
        route(fr.Ridge(50.0, penalty_factor=given), X, y, tmp_path / "m.npz")
        for given in (factors[::-1], factors.to_numpy())
    )
    assert_allclose(got, want, rtol=1e-10)


@pytest.mark.parametrize("given", [{1: 9.0}, {"x1": 9.0}, pd.Series({"x1": 9}), pd.Series([1, 9])])
def test_columns_without_names(given, rng):
    X, y = rng.normal(size=(30, 2)), rng.normal(size=30)
    want = np.linalg.solve(X.T @ X + np.diag([1, 9]), X.T @ y)
    assert_allclose(fr.Ridge(fit_intercept=False, penalty_factor=given).fit(X, y).coef_, want)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"Bonsu": 0}, "'Bonsu'.*Did you mean 'bonus'"),
        ({"region[d]": 0}, r"Did you mean 'region\[.\]'"),
        ({"weight": 0}, "Choose from 'region', 'age'"),
        (pd.Series([1.0, 0.0, 1.0]), "by position, pass a list"),
        (pd.Series([1.0, 0.0], ["age", "age"]), "a name twice"),
        ({"age": "0"}, "a number for 'age'"),
        ({"age": np.nan}, "penalty_factor|lower bounds"),
    ],
)
@pytest.mark.parametrize("name", ["penalty_factor", "lower_bounds"])
def test_what_names_no_feature_is_refused(name, given, message, table):
    with pytest.raises(ValueError, match=message):
        GLM(alpha=1, **{name: given}).fit(*table)


@pytest.mark.parametrize(
    "model",
    [
        GLM(family="poisson", lower_bounds=-np.inf),
        GLM(family="poisson", upper_bounds={"age": np.inf}),
        fr.PoissonRegressor(penalty_factor=[0, 0, 0]),
        fr.PoissonRegressor(penalty_factor={"region": 0, "age": 0, "bonus": 0}),
        fr.GeneralizedLinearRegressorCV(family="poisson", alphas=[0, 100]),
        fr.LogisticRegression(penalty_factor={"region": 0, "age": 0, "bonus": 0}),
        fr.LogisticRegressionCV(Cs=[1e-4, np.inf], scoring="neg_log_loss"),
    ],
    ids=repr,
)
def test_a_fit_that_nothing_holds_back_has_its_standard_errors(model, table):
    (X, y), family = table, sm.families.Poisson()
    if hasattr(model, "predict_proba"):
        y, family = y > 0, sm.families.Binomial()
    dummies = np.c_[np.ones(300), X.region == "b", X.region == "c", X.age, X.bonus]
    got, want = clone(model).fit(X, y).summary(), sm.GLM(1.0 * y, dummies, family).fit(tol=1e-12)
    assert_allclose(got.coef, want.params, atol=1e-4)
    assert_allclose(got.stderr, want.bse, rtol=1e-4)
