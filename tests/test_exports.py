"""A model's SQL, and its prediction for a dict, equal its prediction for a frame of that row."""

import sqlite3
import warnings
from collections import defaultdict
from functools import cache

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr
from sklearn.pipeline import make_pipeline

import fastreg as fr
from fastreg.estimators.one_row import row_margins
from fastreg.solvers.losses import Loss

pytestmark = pytest.mark.filterwarnings("ignore:Skipped")
ODD = 'it\'s "odd"; --'
GLM = fr.GeneralizedLinearRegressor


def rows(n, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.uniform(1, 9, n), ODD: rng.integers(1, 9, n)})
    table["k"], table["flag"] = rng.integers(1, 4, n), rng.random(n) < 0.5
    table["shop"] = rng.choice(["O'Neil", 'a"b', "'); DROP TABLE t; --", "é^\\"], n)
    table["kind"], table["years"] = rng.choice(["u", "v"], n), rng.uniform(0.5, 2, n)
    table["time"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(20000, size=n), "h")
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(3, size=n), "D")
    margin = np.sin(table.x) + 0.3 * table.k + (table.shop == "O'Neil") - 1
    table["y"], table["won"] = rng.poisson(np.exp(margin)), 1 * (margin > rng.logistic(size=n))
    return table.assign(grade=pd.cut(margin + rng.normal(size=n), 3, labels=["a'", "b", "c"]))


def with_blanks(table, step):
    """Each column of X is blank in other rows."""
    table = table.astype({"flag": object})
    for i, name in enumerate(["x", ODD, "k", "shop", "kind", "time", "day", "flag", "years"]):
        table[name] = table[name].mask(np.arange(len(table)) % step == i)
    return table


TRAIN = rows(600, 0)
TRAIN = TRAIN[(TRAIN.k != 3) | (TRAIN.kind != "v")]  # an empty cell
GAPPED = with_blanks(TRAIN, 30).assign(years=TRAIN.years, kind=TRAIN.kind)
NEW = with_blanks(rows(24, 1), 24)
NEW.loc[9:12, "x"], NEW.loc[13:14, "k"] = [0.5, 12, 3, 5], 7
NEW.loc[15:17, "shop"] = ["new", " O'Neil ", " "]
PLAIN = ["x", ODD, "flag", "shop", "k", "day"]
CODED = {"categorical": ["shop", "k", "day"]}
TERMS = (
    f"bs(x, df=6):kind + shop*kind + C(k):kind + shop:`{ODD}` + cut(x, [3, 5]) + poly(years, 2) + "
    f"I(`{ODD}` / k) + I(-x % 2.5) + I(k >= 2):log(x) + I(kind == 'u'):sqrt(x) + log1p(k**2) + "
    "year(time) + C(month(time)) + weekday(time) + hour(time) + abs(x - 4) + exp(-x)"
)
SMOOTHS = "s(x, by=kind) + kind + s(hour(time), cyclic=True, bounds=[2, 9]) + re(shop)"


def plain(model, y="y", table=TRAIN, **given):
    return lambda: model.fit(table[[*PLAIN, y, *given.values()]], y, **given)


def formula(model, text, table=TRAIN):
    return lambda: model.set_params(formula=text).fit(table)


CASES = {
    "linear": plain(fr.LinearRegression(**CODED)),
    "by position": lambda: fr.Ridge().fit(TRAIN[["x", ODD]], TRAIN.y),
    "ignoring": plain(fr.Ridge(handle_unknown="ignore", **CODED)),
    "dropping": plain(fr.Ridge(missing="drop", **CODED), table=GAPPED),
    "imputing": plain(fr.Ridge(missing="impute", **CODED), table=GAPPED),
    "both": plain(fr.Ridge(missing="impute", handle_unknown="ignore", **CODED)),
    "exposure": plain(fr.PoissonRegressor(**CODED), exposure="years"),
    "offset": plain(GLM(family="binomial", **CODED), "won", offset="years"),
    "probit": plain(GLM(family="binomial", link="probit", **CODED), "won"),
    "cloglog": plain(GLM(family="binomial", link="cloglog", **CODED), "won"),
    "absorbed": plain(fr.PoissonRegressor(alpha=0, absorb=["k", "shop"], categorical=["day"])),
    "logistic": plain(fr.LogisticRegression(**CODED), "won", offset="years"),
    "softmax": plain(fr.LogisticRegression(**CODED), "grade"),
    "against rest": plain(fr.LogisticRegression(multi_class="ovr", **CODED), "grade"),
    "clipped": plain(fr.SGDClassifier("modified_huber", random_state=0, **CODED), "grade"),
    "terms": formula(fr.LinearRegression(), f"y ~ {TERMS}"),
    "terms, ignoring": formula(fr.LinearRegression(handle_unknown="ignore"), f"y ~ {TERMS}"),
    "terms, imputing": formula(fr.Ridge(missing="impute"), f"y ~ {TERMS}", GAPPED),
    "smooths": formula(fr.PoissonRegressor(), f"y ~ {SMOOTHS}"),
    "empty slope": formula(fr.LinearRegression(), "y ~ C(k):kind:flag"),
    "instruments": formula(fr.LinearRegression(), "y ~ bs(x, df=3) | years ~ shop:k"),
    "pairs": formula(fr.LinearRegression(), "y ~ x | shop^k + kind"),
    "formula's offset": formula(fr.PoissonRegressor(), "y ~ bs(log(x), df=4) + offset(log(years))"),
}


@cache
def fitted(case):
    return CASES[case]()


def new_rows(case):
    return NEW[["x", ODD]] if case == "by position" else NEW


def outcome(method, X):
    try:
        return method(X)
    except ValueError as error:
        return str(error)


@cache
def expected(case, method="predict"):
    """For each new row, its result or the refusal."""
    records = new_rows(case).to_dict("records")
    return [outcome(getattr(fitted(case), method), pd.DataFrame([row])) for row in records]


def in_duckdb(sql, table):
    # A column of floats keeps its NaN, which pandas' own bridge would make NULL.
    columns = {name: pa.array(own, from_pandas=own.dtype != float) for name, own in table.items()}
    with duckdb.connect() as database:
        database.register("t", pa.table(columns))
        return [value for (value,) in database.execute(f"SELECT {sql} FROM t").fetchall()]


def in_sqlite(sql, table):
    database = sqlite3.connect(":memory:")
    try:
        if database.execute("SELECT sqlite_compileoption_used('ENABLE_MATH_FUNCTIONS')").fetchone()[
            0
        ]:
            table.to_sql("t", database, index=False)
            return [value for (value,) in database.execute(f"SELECT {sql} FROM t")]
    finally:
        database.close()
    pytest.skip("This SQLite has no mathematical functions")


each_database = pytest.mark.parametrize("run", [in_duckdb, in_sqlite])


def assert_same(found, wanted):
    wanted = pd.Series([None if isinstance(own, str) else own[0] for own in wanted])
    assert wanted.count() > 8 and [own is None for own in found] == wanted.isna().tolist()
    pd.testing.assert_series_equal(pd.Series(found), wanted, False, rtol=1e-9, atol=1e-12)


@each_database
@pytest.mark.parametrize("case", CASES)
def test_sql_predicts_and_is_null_for_a_refusal(case, run):
    model = fitted(case)
    assert_same(run(fr.to_sql(model), NEW), expected(case))
    for j, label in [*enumerate(getattr(model, "classes_", []))][-2:]:
        wanted = [p if isinstance(p, str) else p[:, j] for p in expected(case, "predict_proba")]
        assert_same(run(fr.to_sql(model, proba=True, output=label), NEW), wanted)


@pytest.mark.parametrize("case", CASES)
def test_a_dict_has_the_result_or_the_refusal_of_a_frame(case):
    model, records = fitted(case), new_rows(case).to_dict("records")
    for method in {"predict", "predict_proba", "decision_function"} & {*dir(model)}:
        for row, wanted in zip(records, expected(case, method), strict=True):
            found = outcome(getattr(model, method), dict(reversed(row.items())))
            if isinstance(wanted, str) or wanted.dtype.kind != "f":
                assert_array_equal(found, wanted, strict=True)
            else:
                assert_allclose(found, wanted, rtol=1e-10, atol=1e-12, strict=True)
    assert sum(row_margins(model, row, None) is not None for row in records) > 8


def test_a_dict_with_a_mistake_is_refused_as_a_frame_is():
    row = TRAIN.iloc[0].to_dict()
    changes = {
        "x": [np.inf, "ten", 1e308, [1, 2], "2.5", np.timedelta64(1, "ns")],
        "k": ["1", 1.5, True],
        "shop": [3],
    }
    changes |= {"years": [0, -1, None], "time": ["noon", "2021-03-04T05:06+02:00", 7]}
    for case in "exposure", "terms":
        predict = fitted(case).predict
        others = [row | {name: value} for name, values in changes.items() for value in values]
        others += [{name.upper(): row[name] for name in row}, defaultdict(float, x=1.0)]
        for other in others:
            found, wanted = outcome(predict, other), outcome(predict, pd.DataFrame([other]))
            assert found == (wanted if isinstance(wanted, str) else pytest.approx(wanted))
    with pytest.raises(ValueError, match="unseen at fit time"):
        fitted("by position").predict(row)
    with pytest.raises(TypeError, match="one row"):
        fitted("linear").predict(TRAIN.to_dict("list"))


def test_a_dict_follows_the_model_as_it_changes():
    X, row = TRAIN[["x", "shop"]], {"x": 2.0, "shop": "new"}
    model = fr.Ridge(categorical="auto").partial_fit(X, TRAIN.y)
    assert "unknown level" in outcome(model.predict, row)
    model.partial_fit(X.assign(shop="new"), TRAIN.y)
    assert_allclose(model.predict(row), before := model.predict(pd.DataFrame([row])))
    model.coef_[0] += 1
    assert_allclose(model.predict(row), before + 2)
    linear, first = fitted("linear"), TRAIN[:1]
    assert_allclose(
        linear.predict_interval(first.iloc[0].to_dict()), linear.predict_interval(first)
    )
    groups = fr.ByGroup(fr.Ridge()).fit(TRAIN[["x", "k"]], TRAIN.y, groups="k")
    assert groups.predict({"x": 2, "k": 1}) == groups.predict(pd.DataFrame({"x": [2], "k": [1]}))
    assert fr.Ridge().fit(np.eye(2), [0, 1]).predict(sp.dok_array(np.eye(2))).shape == (2,)


@each_database
def test_another_offset_takes_the_place_of_the_fits(run):
    model, some = fitted("formula's offset"), TRAIN[:5]
    for given in {"exposure": 1}, {"offset": -0.5}, {"exposure": "k"}:
        wanted = model.predict(some, **given)
        assert_allclose(run(fr.to_sql(model, **given), some), wanted, rtol=1e-9)
        assert_allclose(model.predict(some.iloc[0].to_dict(), **given), wanted[:1])


@each_database
def test_the_probit_link_holds_in_its_tails(run):
    model = GLM(family="binomial", link="probit")
    model.coef_, model.intercept_ = np.ones(1), 0.0
    z = np.append(np.linspace(-12, 12, 241), [1e6, -1e6])
    found = run(fr.to_sql(model), pd.DataFrame({"x0": z}))
    assert_allclose(found, ndtr(z), rtol=0, atol=2e-15)


@each_database
def test_a_wide_model_is_not_too_deep(run, rng):
    X, Y = rng.normal(size=(4, 1100)), rng.normal(size=(4, 2))
    model = fr.Ridge().fit(X, Y)
    found = run(fr.to_sql(model, output=1), pd.DataFrame(X).add_prefix("x"))
    assert_allclose(found, model.predict(X)[:, 1], rtol=1e-9)


def test_text_is_no_number_to_sqlite():
    model = fr.Ridge().fit(TRAIN[["x"]], TRAIN.y)
    found = in_sqlite(fr.to_sql(model), pd.DataFrame({"x": ["", "NA", "0", "2.5"]}))
    assert found == pytest.approx([None, None, *model.predict(pd.DataFrame({"x": [0, 2.5]}))])
    assert in_sqlite(fr.to_sql(model), pd.DataFrame({"other": [1]})) == [None]


class Cubic(Loss):
    def derivatives(self, y, margin):
        return (margin - y) ** 2 / 2, margin - y, np.ones_like(margin)

    def mean(self, margin):
        return margin**3


def test_what_sql_cannot_hold_is_refused_by_name():
    X, y = TRAIN[["x", "k"]], TRAIN.y
    with warnings.catch_warnings(action="ignore"):
        many = fr.RidgeClassifier().fit(X, np.arange(len(X)) % 40)
    refused = {
        "Pipeline": make_pipeline(fr.PolynomialFeatures(), fr.Ridge()).fit(X, y),
        "ByGroup": fr.ByGroup(fr.Ridge()).fit(X, y, groups="k"),
        "Cubic": GLM(family=Cubic()).fit(X, y),
        "40 classes": many,
        "targets with `output`": fr.Ridge().fit(X, np.c_[y, y]),
        "fitted with an offset": fr.PoissonRegressor().fit(X, y, exposure=TRAIN.years),
        "'x' from 'X'": fr.Ridge().fit(X.rename(columns={"k": "X"}), y),
        "NUL": fr.Ridge().fit(X.rename(columns={"k": "a\0"}), y),
        r"k\^day": fr.LinearRegression(formula="y ~ x | k^day").fit(TRAIN),
        "not fitted": fr.Ridge(),
    }
    for name, model in refused.items():
        with pytest.raises((ValueError, TypeError), match=name):
            fr.to_sql(model)
    for name, options in {"probabilities": {"proba": True}, "no offset": {"offset": 1}}.items():
        with pytest.raises(ValueError, match=name):
            fr.to_sql(fitted("linear"), **options)
