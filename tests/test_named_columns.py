"""y, weights, exposures and groups by the names of their columns, and blanks, in any table."""

import pickle

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import scipy.sparse as sp
import sklearn.linear_model as sk
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline

import fastreg as fr
from fastreg.data import as_source


def in_file(frame):
    frame.to_csv(name := f"t{pd.util.hash_pandas_object(frame).sum()}.csv", index=False)
    return fr.read(name)


HOLDERS = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "duckdb": lambda frame: duckdb.connect().from_arrow(pa.table(frame)),
    "dataset": lambda frame: ds.dataset(pa.table(frame)),
    "dask": lambda frame: dd.from_pandas(frame, 3),
    "chunks": lambda frame: fr.chunks(lambda: (frame[i : i + 70] for i in range(0, 300, 70))),
    "file": in_file,
}
holders = pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
skipping = pytest.mark.filterwarnings("ignore:Skipped")


@pytest.fixture(autouse=True)
def table(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"])
    frame["years"], frame["w"] = rng.uniform(0.5, 2, (2, 300))
    frame["y"] = rng.poisson(frame.years * np.exp(frame.a / 2 - frame.b / 4))
    return frame


@holders
def test_a_fit_by_name_predicts_and_scores_by_name(hold, table, small_blocks):
    model = fr.PoissonRegressor(alpha=0, tol=1e-12)
    model.fit(hold(table), "y", sample_weight="w", exposure="years")
    X, rate, weight = table[["a", "b"]], table.y / table.years, table.w * table.years
    peer = sk.PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12).fit(X, rate, weight)
    assert_allclose(model.coef_, peer.coef_, rtol=1e-6)
    other = table.assign(note="text")[["note", "y", "b", "w", "years", "a"]]
    fr.save(model, "m.npz")
    for own in model, fr.load("m.npz"), pickle.loads(pickle.dumps(model)):
        assert_allclose(own.predict(hold(other)), peer.predict(X) * table.years, rtol=1e-6)
    assert_allclose(model.predict(hold(other), exposure=1), peer.predict(X), rtol=1e-6)
    expected = model.score(X, table.y, table.w, offset=np.log(table.years))
    assert model.score(hold(other)) == pytest.approx(expected)
    with pytest.raises(ValueError, match="no column 'b' for a feature"):
        model.predict(hold(other.drop(columns="b")))
    with pytest.raises(ValueError, match="exposure=1"):
        model.predict(hold(other.drop(columns="years")))


@holders
def test_several_targets_and_classes_of_text(hold, table):
    model = fr.Ridge().fit(hold(table), ["y", "w"])
    assert_allclose(model.coef_, sk.Ridge().fit(table.iloc[:, :3], table[["y", "w"]]).coef_)
    table["y"] = np.where(table.y > 1, "many", "few ")
    model = fr.LogisticRegression().fit(hold(table), "y")
    assert model.classes_.tolist() == ["few", "many"]
    assert_array_equal(model.predict(hold(table.assign(y="other"))), model.predict(table))


@holders
@skipping
@pytest.mark.parametrize("missing", [None, "drop"])
def test_a_splitter_gets_the_groups_of_a_column(hold, missing, table):
    table["firm"] = [f"firm {row % 7}" for row in range(300)]
    table.loc[[4, 200] if missing else [], "a"] = np.nan
    model = fr.RidgeCV([0.1, 10, 100], cv=GroupKFold(3), missing=missing)
    kept = table.dropna()
    expected = model.fit(kept.iloc[:, :4], kept.y, groups=kept.firm).best_score_
    assert model.fit(hold(table), "y", groups="firm").best_score_ == pytest.approx(expected)
    by_array = model.fit(hold(table.drop(columns="firm")), "y", groups=table.firm.to_numpy())
    assert by_array.best_score_ == pytest.approx(expected)


@holders
@skipping
def test_incomplete_rows_are_dropped_and_predicted_as_nan(hold, table, small_blocks):
    table.loc[100:205, "a"] = table.loc[[0, 299], "b"] = table.loc[7, "y"] = np.nan
    with pytest.warns(UserWarning, match="Skipped 109 incomplete rows of 300"):
        model = fr.RidgeCV([1.0], cv=3, missing="drop").fit(hold(table), "y")
    X, y = (kept := table.dropna()).drop(columns="y"), kept.y
    assert model.best_score_ == pytest.approx(sk.RidgeCV([1.0], cv=3).fit(X, y).best_score_)
    expected = table.drop(columns="y") @ sk.Ridge().fit(X, y).coef_ + model.intercept_
    assert_allclose(model.predict(hold(table)), expected)


@holders
@skipping
def test_imputing_drops_the_rows_without_a_target(hold, table, small_blocks):
    table.loc[::9, "a"] = table.loc[::25, "y"] = np.nan
    model = fr.Ridge(missing="impute").fit(hold(table), "y", "w")
    kept = table.dropna(subset="y")
    mean = np.average(kept.dropna().a, weights=kept.dropna().w)
    filled = table.fillna({"a": mean}).iloc[:, :3]
    peer = sk.Ridge().fit(filled.loc[kept.index], kept.y, kept.w)
    assert_allclose(model.predict(hold(table)), peer.predict(filled))


@skipping
def test_blanks_in_arrays_and_classes(table):
    X, y = table[["a", "b"]].to_numpy(copy=True), np.where(table.y > 1, "up", "down").astype(object)
    X[3, 0], y[5] = np.nan, None
    model = fr.LogisticRegression(missing="drop").fit(X, y)
    expected = fr.LogisticRegression().fit(np.delete(X, [3, 5], 0), np.delete(y, [3, 5]))
    assert_allclose(model.coef_, expected.coef_)
    assert pd.isna(model.predict(X)).nonzero()[0].tolist() == [3]
    assert np.isnan(model.predict_proba(X)[3]).all()


def test_missing_is_never_ignored(table):
    X = sp.csr_array(np.where(table.a > 1, np.nan, table.b)[:, None])
    with pytest.raises(ValueError, match="missing='drop'` needs a table"):
        fr.Ridge(missing="drop").fit(X, table.y)
    table.to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match="Leave out one"):
        fr.Ridge(missing="drop").fit(fr.read("t.csv", "y", missing="impute"))
    with pytest.raises(ValueError, match="missing must be"):
        fr.Ridge(missing="zero").fit(table, "y")


def test_a_table_without_blanks_stays_in_place_and_learns_its_means(table):
    model = fr.Ridge(missing="impute").fit(table, "y")
    assert as_source(table, "y").with_missing("impute").resident
    assert_allclose(model.fill_values_, table.iloc[:, :4].mean())


@pytest.mark.parametrize("role", ["sample_weight", "offset", "exposure", "groups"])
def test_an_index_in_another_order_is_refused(role, table):
    mixed = table.sample(frac=1, random_state=0)
    model = fr.GeneralizedLinearRegressorCV(family="poisson", cv=GroupKFold(2), n_alphas=2)
    given = {"groups": mixed.w, role: table.w}
    for X in mixed[["a"]], mixed[["a"]].to_numpy():
        with pytest.raises(ValueError, match=f"index of {role} .* another order"):
            model.fit(X, mixed.y, **given)


UNORDERED = {
    "polars": lambda frame: pl.from_pandas(frame).lazy().group_by("w").sum(),
    "duckdb": lambda frame: duckdb.connect().from_df(frame).aggregate("w, sum(a) a, sum(y) y", "w"),
}


@pytest.mark.parametrize("make", UNORDERED.values(), ids=UNORDERED)
def test_a_query_without_an_order_is_paired_with_nothing(make, table):
    query = make(table := table[["w", "a", "y"]])
    model = fr.PoissonRegressor().fit(query, "y")
    assert_allclose(model.coef_, fr.PoissonRegressor().fit(table, "y").coef_, rtol=1e-6)
    for use in model.predict, lambda X: model.fit(X, table.y.to_numpy()):
        with pytest.raises(ValueError, match="another order each time"):
            use(query)


def test_a_query_that_draws_is_evaluated_once():
    query = duckdb.connect().sql("select random() x, random() y from range(500)")
    source = as_source(query, "y")
    first, second = (np.hstack([block.X.ravel() for block in source.blocks()]) for _ in range(2))
    assert_array_equal(first, second)


@pytest.mark.parametrize("name", ["lazy", "duckdb", "dataset"])
def test_a_query_in_order_takes_an_array_of_targets(name, table, small_blocks):
    query = HOLDERS[name](X := table.drop(columns="y"))
    assert_allclose(fr.Ridge().fit(query, table.y).coef_, sk.Ridge().fit(X, table.y).coef_)
    for y in table.y[1:], np.arange(301):
        with pytest.raises(ValueError, match="one y per row"):
            fr.Ridge().fit(query, y)


UNPENALISED = [
    fr.LinearRegression(),
    fr.LinearRegression(solver="cg"),
    fr.LinearRegression(positive=True),
    fr.Ridge(0),
    fr.PoissonRegressor(alpha=0),
    fr.GeneralizedLinearRegressor(family="poisson", alpha=0, lower_bounds=-9),
    fr.QuantileRegressor(alpha=0),
    fr.LogisticRegression(C=np.inf),
]


@pytest.mark.parametrize("model", UNPENALISED, ids=repr)
@pytest.mark.parametrize("by_weight", [False, True])
def test_a_level_without_rows_is_unknown_to_an_unpenalised_fit(model, by_weight, table):
    table = table[["a", "y"]].assign(size=pd.Categorical([*"LMS"] * 100), y=np.minimum(table.y, 1))
    seen = table["size"] != "M"
    model.set_params(handle_unknown="error")
    model.fit(table, "y", seen * 1.0) if by_weight else model.fit(table[seen], "y")
    fr.save(model, "m.npz")
    for own in model, fr.load("m.npz"):
        assert len(own.predict(table[seen])) == 200
        with pytest.raises(ValueError, match=r"unknown level 'M' at row 1.* are 'L', 'S'\."):
            own.predict(table)
    assert model.score(table, "y", seen * 1.0) == pytest.approx(model.score(table[seen], "y"))
    with pytest.raises(ValueError, match="unknown level 'M' at row 1"):
        model.score(table, "y")
    assert len(model.set_params(handle_unknown="ignore").predict(table)) == 300


@skipping
def test_scores_summaries_and_pipelines_go_by_name(table):
    table.to_csv("t.csv", index=False)
    pipeline = make_pipeline(fr.PolynomialFeatures(), fr.Ridge()).fit(fr.read("t.csv", "y"))
    expected = pipeline.predict(fr.read("t.csv"))
    assert_allclose(pipeline.predict(as_source(table.iloc[:, ::-1])), expected)
    query = HOLDERS["lazy"](table.drop(columns="y"))
    assert_allclose(pipeline.fit(query, table.y).predict(query), expected)

    model = fr.PoissonRegressor(alpha=0).fit(table, "y", "w", exposure="years")
    X, y, weight = table[["a", "b"]], table.y, table.w
    expected = model.summary(cov="HC1", X=X, y=y, sample_weight=weight, exposure=table.years)
    assert_allclose(model.summary(cov="HC1", X=table).stderr, expected.stderr)

    table["y"] = pd.Series(np.where(y > 1, "many", "few")).mask(table.index == 5)
    table.loc[9, "a"] = np.nan
    model = fr.LogisticRegressionCV(Cs=2, cv=2, scoring="roc_auc", missing="drop").fit(table, "y")
    kept = table.dropna()
    assert model.score(table) == pytest.approx(roc_auc_score(kept.y, model.decision_function(kept)))


@skipping
def test_groups_and_effects_go_by_name(table):
    table["shop"], table["size"] = [*"abc"] * 100, pd.Categorical([*"LS"] * 150, [*"LMS"])
    table.loc[3, "a"] = np.nan
    model = fr.PoissonRegressor(alpha=0, missing="drop")
    fits = fr.ByGroup(model).fit(table, "y", groups="shop", exposure="years")
    own = table[table.shop == "a"]
    expected = model.fit(own.drop(columns="shop"), "y", exposure="years").predict(own)
    assert_allclose(fits.predict(table)[::3], expected, rtol=1e-5)
    model = fr.LinearRegression(absorb=["shop"], missing="drop").fit(table, "y")
    with pytest.raises(ValueError, match="unknown level 'M'"):
        model.predict(table.assign(size="M"))


def test_a_path_or_a_column_of_lists_is_named():
    with pytest.raises(TypeError, match=r"Pass fastreg.read\('t.csv'\)"):
        fr.Ridge().fit("t.csv", "y")
    for make in pd.DataFrame, pa.table:
        with pytest.raises(ValueError, match="'tags' of X holds no single labels"):
            fr.Ridge(categorical=["tags"]).fit(make({"tags": [[1], [2]], "y": [1, 2]}), "y")


def test_a_dataset_keeps_its_filter(table):
    dataset, kept = ds.dataset(pa.table(table)).filter(ds.field("a") > 0), table[table.a > 0]
    expected = sk.Ridge().fit(kept.drop(columns="y"), kept.y)
    assert_allclose(fr.Ridge().fit(dataset, "y").coef_, expected.coef_)
