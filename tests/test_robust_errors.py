"""Robust and clustered errors of least squares equal statsmodels', from every kind of input."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose

import fastreg as fr
from fastreg.data import as_source
from fastreg.inference import clusters

ROWS = 300
KINDS = ["HC0", "HC1", "HC2", "HC3", "one", "two"]


@pytest.fixture
def panel(rng):
    firm, year = rng.integers(25, size=ROWS), rng.integers(2000, 2012, size=ROWS)
    X = rng.normal(size=(ROWS, 3)) + rng.normal(size=(25, 3))[firm] + [0, 500, 0]
    X[:, 2] *= rng.random(ROWS) < 0.5
    y = X @ [1, 0.1, -1] + rng.normal(size=25)[firm] + rng.normal(size=ROWS) * (1 + X[:, 0] ** 2)
    return X, y, np.column_stack([firm, year])


@pytest.fixture
def table(panel):
    X, y, groups = panel
    firm = [f"firm {number}" for number in groups[:, 0]]
    return pd.DataFrame(X, columns=[*"abc"]).assign(firm=firm, year=groups[:, 1], y=y)


def ours(model, kind, groups, **rows):
    if kind.startswith("HC"):
        return model.summary(cov=kind, **rows)
    return model.summary(cov="cluster", cluster=groups if kind == "two" else groups[:, 0], **rows)


def theirs(X, y, kind, groups, intercept=True, weight=None):
    X = sm.add_constant(X) if intercept else X
    root = np.ones(len(y)) if weight is None else np.sqrt(weight)
    model = sm.OLS(y * root, X * root[:, None] if weight is not None else X)
    if kind.startswith("HC"):
        return model.fit(cov_type=kind, use_t=True)
    options = {"groups": groups if kind == "two" else groups[:, 0]}
    return model.fit(cov_type="cluster", cov_kwds=options, use_t=True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_they_equal_statsmodels(panel, kind, intercept, storage, small_blocks):
    X, y, groups = panel
    model = fr.LinearRegression(fit_intercept=intercept).fit(storage(X), y)
    found, expected = (
        ours(model, kind, groups, X=storage(X), y=y),
        theirs(X, y, kind, groups, intercept),
    )
    assert_allclose(found.covariance, expected.cov_params(), 1e-7)
    assert_allclose(found.stderr, expected.bse, 1e-8)
    assert_allclose(found.pvalue, expected.pvalues, 1e-6)
    assert_allclose(found.interval, expected.conf_int(), 1e-6)


def test_petersen(reference_data):
    path = reference_data / "petersen.csv"
    rows = fr.read(path, target="y", features=["x"])
    model = fr.LinearRegression().fit(rows)
    found = [model.summary(), model.summary(cov="HC1", X=rows)]
    for cluster in "firm", "year", ["firm", "year"]:
        found.append(model.summary(cov="cluster", cluster=cluster, X=rows))
    expected = 0.028583, 0.028395, 0.050596, 0.033389, 0.053558
    assert_allclose([each.stderr[1] for each in found], expected, 0, 5e-7)
    assert found[-1].n_clusters == (500, 10) and "500 and 10 clusters" in str(found[-1])


@pytest.mark.parametrize("kind", KINDS)
def test_weights_are_repeats(panel, kind, rng, small_blocks):
    X, y, groups = panel
    weight = rng.integers(0, 4, ROWS) * (groups[:, 0] != 3)
    model = fr.LinearRegression().fit(X, y, weight)
    found = ours(model, kind, groups, X=X, y=y, sample_weight=weight, weights="counts")
    X, y, groups = (each.repeat(weight, axis=0) for each in panel)
    assert_allclose(found.stderr, theirs(X, y, kind, groups).bse, 1e-8)
    assert ("equal rows" in str(found)) == kind.startswith("HC")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("unit", [1, 1e-80, 1e80])
def test_weights_are_precisions(panel, kind, unit, rng, small_blocks):
    X, y, groups = panel
    kept = (weight := rng.uniform(0.1, 5, ROWS) * (groups[:, 0] != 3)) > 0
    rows = {"X": X, "y": y, "sample_weight": unit * weight}
    found = ours(fr.LinearRegression().fit(**rows), kind, groups, **rows)
    expected = theirs(X[kept], y[kept], kind, groups[kept], weight=weight[kept])
    assert_allclose(found.stderr, expected.bse, 1e-8)
    assert_allclose(found.interval, expected.conf_int(), 1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_timestamps_keep_their_digits(panel, kind, storage, rng, small_blocks):
    X, y, groups = np.round(panel[0] * 100), np.round(panel[1] * 8), panel[2]
    start = np.round(rng.uniform(0, 1e9, ROWS))  # the signal is in the difference of two columns
    plain, far = np.column_stack([X, start]), np.column_stack([X, start]) + 1e14
    far[:, 0] += start
    model = fr.LinearRegression().fit(storage(far), y + 1e13)
    found = ours(model, kind, groups, X=storage(far), y=y + 1e13)
    expected = theirs(plain / [1, 1, 1, 1e7] - [0, 5e4, 0, 0], y, kind, groups)
    assert_allclose(found.stderr[1:4], expected.bse[1:4], 1e-7)


@pytest.mark.parametrize("kind", KINDS)
def test_dependent_columns_leave_the_others_their_errors(panel, kind):
    X, y, groups = panel
    more = np.column_stack([X, 3 * X[:, 0], np.ones(ROWS)])
    found = ours(fr.LinearRegression().fit(more, y), kind, groups, X=more, y=y)
    expected = theirs(X, y, kind, groups).bse
    assert_allclose(found.stderr, [expected[0], np.inf, *expected[2:], np.inf, np.inf], 1e-8)
    assert not np.isnan(found.covariance).any()


@pytest.mark.parametrize("kind", ["HC3", "two"])
@pytest.mark.parametrize(("of_X", "of_y"), [(1, 1e100), (1e80, 1e80), (1e-80, 1e-80), (1e100, 1)])
def test_any_units(panel, kind, of_X, of_y):
    X, y, groups = panel
    rows = {"X": X * of_X, "y": y * of_y}
    found = ours(fr.LinearRegression().fit(**rows), kind, groups, **rows)
    assert_allclose(found.stderr[1:] * of_X / of_y, theirs(X, y, kind, groups).bse[1:], 1e-8)


@pytest.mark.parametrize(("p", "dtype"), [(3, np.float64), (19, np.float32)])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_the_kernel_sums_clusters_like_numpy(rng, compiled, p, dtype, is_sorted):
    X, (score, weight) = rng.normal(size=(1000, p)).astype(dtype), rng.random((2, 1000))
    labels, parts = 2 * rng.integers(9, size=1000), []
    labels = np.sort(labels) if is_sorted else labels
    for run in np.split(np.arange(1000), [300, 610]):
        own = score[run]
        parts = clusters.merged(
            parts, [clusters.summed([labels[run]], weight[run], own, X[run], own)]
        )
    found, dummies = clusters.joined(parts), labels == np.unique(labels)[:, None]
    assert_allclose(found.scored, dummies * score @ X)
    assert_allclose([found.weight, found.score], [dummies @ weight, dummies @ score])


def test_the_sums_grow_with_the_clusters_and_not_the_rows(rng):
    parts, ones = [], np.ones(100)
    for _ in range(200):
        labels = [rng.integers(50, size=100)]
        parts = clusters.merged(parts, [clusters.summed(labels, ones, ones, ones[:, None])])
        assert sum(len(part.weight) for part in parts) <= 100
    assert clusters.joined(parts).scored.sum() == 20_000


def _file(table, path):
    table.to_parquet(path) if path.suffix == ".parquet" else table.to_csv(path, index=False)
    return {"X": fr.read(path, target="y")}


def _stream(table, _):
    parts = [table[start : start + 70] for start in range(0, ROWS, 70)]
    return {"X": fr.chunks(lambda: ((part.drop(columns="y"), part.y) for part in parts))}


def _frame(convert):
    return lambda table, _: {"X": convert(table.drop(columns="y")), "y": table.y}


def _dask(table, _):
    lazy = dd.from_pandas(table, npartitions=3)
    return {"X": lazy.drop(columns="y"), "y": lazy.y}


INPUTS = {
    "pandas": _frame(lambda X: X),
    "category": _frame(lambda X: X.astype({"firm": "category"})),
    "polars": _frame(pl.from_pandas),
    "arrow": _frame(pa.table),
    "csv": lambda table, folder: _file(table, folder / "panel.csv"),
    "parquet": lambda table, folder: _file(table, folder / "panel.parquet"),
    "stream": _stream,
    "dask": _dask,
}


@pytest.mark.parametrize("given", INPUTS)
def test_named_clusters_from_every_source(panel, table, given, tmp_path, small_blocks):
    model = fr.LinearRegression().fit(table[[*"abc"]], table.y)
    found = model.summary(cov="cluster", cluster=["firm", "year"], **INPUTS[given](table, tmp_path))
    assert_allclose(found.stderr, theirs(*panel[:2], "two", panel[2]).bse, 1e-8)


@pytest.mark.parametrize("kind", KINDS)
def test_it_takes_one_pass(panel, kind):
    X, y, groups = panel
    X = np.column_stack([X, X[:, 0] + 1e-7 * X[:, 2] ** 2])
    rows = as_source(X, y).counted()
    ours(fr.LinearRegression().fit(X, y), kind, groups, X=rows)
    assert rows.n_passes == 1


def test_labels_of_any_type(panel, table, small_blocks):
    X, y, groups = panel
    model, firm = fr.LinearRegression().fit(X, y), groups[:, 0]
    one, two = (theirs(X, y, kind, groups).bse for kind in ("one", "two"))
    labels = table.firm, [*table.firm], pl.Series([*table.firm]), firm.astype("M8[D]"), firm / 7
    for cluster in *labels, 2**62 + firm, table[["firm"]], [firm]:
        assert_allclose(model.summary(cov="cluster", cluster=cluster, X=X, y=y).stderr, one)
    for cluster in table[["firm", "year"]], (table.firm, groups[:, 1]):
        assert_allclose(model.summary(cov="cluster", cluster=cluster, X=X, y=y).stderr, two)


@pytest.mark.parametrize("kind", KINDS)
def test_a_cluster_may_be_a_feature_or_a_category(panel, table, kind, small_blocks):
    X, y = table.drop(columns="y").astype({"firm": "category"}), table.y
    names = {"one": "firm", "two": ["firm", "year"]}.get(kind)
    model = fr.LinearRegression().fit(X, y)
    found = model.summary(cov="cluster" if names else kind, cluster=names, X=X, y=y)
    dummies = pd.get_dummies(X, drop_first=True, dtype=float)
    expected = theirs(dummies, y, kind, panel[2]).cov_params()
    assert found.reference_levels == ("firm[firm 0]",) and "firm[firm 0]" in str(found)
    names = [name.replace("[", "_").rstrip("]") for name in found.names[1:]]
    variances = np.diag(expected.loc[names, names])
    assert_allclose(found.stderr[1:] ** 2, np.where(variances < 0, np.inf, variances), 1e-6)
    assert ("negative" in str(found)) == (variances < 0).any()


def test_dropped_rows_lose_their_clusters(panel, table, tmp_path):
    table.loc[[3, 200], "a"] = table.loc[[3], "firm"] = None
    table.to_csv(path := tmp_path / "gaps.csv", index=False)
    X, y, groups = (np.delete(each, [3, 200], axis=0) for each in panel)
    rows = fr.read(path, target="y", features=[*"abc"], missing="drop")
    with pytest.warns(match="Skipped 2"):
        model = fr.LinearRegression().fit(rows)
        for cluster in "firm", table.firm:
            found = model.summary(cov="cluster", cluster=cluster, X=rows)
            assert_allclose(found.stderr, theirs(X, y, "one", groups).bse, 1e-8)


def test_one_of_several_targets_and_exact_fits(panel):
    X, y, groups = panel
    Y = np.column_stack([X @ [1, 2, 3.1] + 0.7, y, np.full(ROWS, 0.1)])
    model = fr.LinearRegression().fit(X, Y)
    found = [model.summary(target=t, cov="HC3", X=X, y=Y).stderr for t in range(3)]
    assert_allclose(found[1], theirs(X, y, "HC3", groups).bse, 1e-8)
    assert found[0].max() < 1e-10 and found[2].max() < 1e-10


@pytest.mark.parametrize("cov", ["HC1", "cluster"])
def test_other_rows_are_refused(panel, cov):
    X, y, groups = panel
    model = fr.LinearRegression().fit(X, y)
    for rows in (X[1:], y[1:]), (X, y[::-1]), (X[:, ::-1], y), (X, y * 1.001), (X, y, 2.0):
        given = dict(zip(["X", "y", "sample_weight"], rows, strict=False))
        cluster = groups[: len(rows[0])] if cov == "cluster" else None
        with pytest.raises(ValueError, match="not the rows of the fit"):
            model.summary(cov=cov, cluster=cluster, **given)
    backwards = ours(model, "two", groups[::-1], X=X[::-1], y=y[::-1])
    assert_allclose(backwards.stderr, theirs(X, y, "two", groups).bse)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cluster": np.zeros(ROWS)}, "one cluster"),
        ({"cluster": [np.arange(ROWS), ["a"] * ROWS]}, "one cluster"),
        ({"cluster": ["a", "b", None] * 100}, "cluster is blank at row 2"),
        ({"cluster": pd.Categorical(["a", None, "b"] * 100)}, "cluster is blank at row 1"),
        ({"cluster": pd.array([1, None, 2] * 100)}, "cluster is blank at row 1"),
        ({"cluster": np.array([np.nan, 1, 2] * 100)}, "cluster is blank at row 0"),
        ({"cluster": np.arange(7)}, "one cluster per row"),
        ({"cluster": np.zeros((ROWS, 3))}, "one or two"),
        ({"cluster": "firm"}, "no column 'firm'"),
        ({"cluster": 3}, "columns 0 to 2"),
        ({"cluster": True}, "must name a column"),
        ({"cluster": 1.5}, "must name a column"),
        ({"cluster": None}, "needs cluster="),
        ({"cov": "HC1"}, "no effect"),
        ({"cov": "classical", "cluster": None}, "need no rows"),
        ({"cov": "HC4"}, "`cov` must be"),
        ({"X": None}, "Pass them as X="),
        ({"y": None}, "Pass X and y"),
        ({"X": np.full((ROWS, 3), np.nan)}, "NaN at row 0"),
        ({"X": np.ones((ROWS, 2))}, "2 features"),
        ({"offset": np.ones(ROWS)}, "takes no offset"),
    ],
)
def test_bad_arguments(panel, changes, message):
    X, y, groups = panel
    given = {"cov": "cluster", "cluster": groups[:, 0], "X": X, "y": y} | changes
    with pytest.raises(ValueError, match=message):
        fr.LinearRegression().fit(X, y).summary(**given)


def test_a_leverage_of_one_is_refused(panel):
    X, y = np.column_stack([panel[0], np.arange(ROWS) == 7]), panel[1]
    with pytest.raises(ValueError, match=r"row 7 .* leverage of 1"):
        fr.LinearRegression().fit(X, y).summary(cov="HC3", X=X, y=y)
