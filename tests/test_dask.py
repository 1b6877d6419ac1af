"""Dask collections on a cluster of two local worker processes."""

import os

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from panels import FACTORS, draw_panel

import fastreg as fr
from fastreg.data import as_source
from fastreg.data.inputs.dask_source import DaskSource

# Dask leaves sockets to the garbage collector when a worker dies.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
MODELS = [fr.Ridge(), fr.LassoCV(alphas=10), fr.LogisticRegression()]


@pytest.fixture(scope="module")
def client():
    layout = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "silence_logs": 100}
    with (
        LocalCluster(**layout, dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def data(rng):
    X = rng.normal(size=(3000, 6)) * [1, 10, 100, 1, 1, 1] + 5
    return X, (X @ [1, 0.1, 0.01, 0, 0, -1] + rng.normal(size=3000) > 0.5).astype(int)


def dies_once(part, marker, block_id=None):
    if block_id[0] == 7 and not marker.exists():
        marker.touch()
        os._exit(1)
    return part


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("loses_a_worker", [False, True])
def test_a_cluster_gives_the_numpy_fit(client, data, model, loses_a_worker, tmp_path):
    X, y = data
    expected = model.fit(X, y).coef_
    lazy, marker = da.from_array(X, (250, 4)), tmp_path / "died"
    if loses_a_worker:
        lazy = lazy.map_blocks(dies_once, marker, meta=X[:0])
    assert_allclose(model.fit(lazy, da.from_array(y, 700)).coef_, expected, rtol=1e-7)
    assert marker.exists() == loses_a_worker


@pytest.fixture
def nothing_is_fetched(client, monkeypatch):
    monkeypatch.setattr(DaskSource, "loaders", lambda *_: pytest.fail("a partition was fetched"))


@pytest.mark.parametrize("model", [fr.LinearRegression(), fr.PoissonRegressor(alpha=0)], ids=str)
def test_effects_are_absorbed_on_the_workers(nothing_is_fetched, model, rng):
    frame, margin = draw_panel(rng)
    frame.loc[[70, 299], "worker"] = "once", "alone"
    frame["x0"] += 1e3 * (frame.index >= 200)  # so each partition has a shift of its own
    frame["age"] = (frame.year - frame.firm / 7).astype(np.float32)
    y, weight = np.exp(margin / 4), rng.lognormal(size=300) * (frame.index >= 60)
    region = frame.firm // 30
    rows = dd.from_pandas(frame.assign(y=y, w=weight, region=region), npartitions=5)
    found, expected = (
        model.set_params(absorb=FACTORS)
        .fit(X, y, w)
        .summary(cov="cluster", cluster=cluster, X=X, y=y, sample_weight=w)
        for X, y, w, cluster in (
            (rows[[*frame]], rows.y, rows.w, rows.region),
            (frame, y, weight, region),
        )
    )
    assert "nested" in repr(found) and "singletons" in repr(found)
    for name in "coef", "stderr", "n_observations", "df_residual", "log_likelihood":
        assert_allclose(getattr(found, name), getattr(expected, name), 1e-7, err_msg=name)


def test_groups_are_summed_on_the_workers(nothing_is_fetched, data):
    X, y = data
    groups = np.array([f"g{row % 7}" if row < 2500 else "late" for row in range(3000)])
    lazy, model = da.from_array(X, (700, 6)), fr.ByGroup(fr.LinearRegression())
    model.fit(lazy[:1000], y[:1000], groups=groups[:1000])
    model.partial_fit(lazy[1000:], y[1000:], groups=groups[1000:])
    predictions = model.predict(lazy, groups=groups)
    for label, coef, n in zip(model.groups_, model.coef_, model.n_rows_, strict=True):
        own = groups == label
        expected = np.linalg.lstsq(design := np.c_[X[own], np.ones(n)], y[own])[0]
        assert_allclose(coef, expected[:-1], 1e-9)
        assert_allclose(predictions[own], design @ expected, atol=1e-10)


def test_predictions_are_lazy(client, data):
    frame = pd.DataFrame(data[0]).add_prefix("x")
    model, lazy = fr.LogisticRegression().fit(frame, data[1]), dd.from_pandas(frame, npartitions=4)
    for method in model.predict, model.predict_proba:
        found = method(lazy)
        assert isinstance(found, da.Array)
        assert_allclose(found.compute(), method(frame))


def test_sgd_visits_the_partitions_in_turn(client, data):
    X, y = data
    model = fr.SGDRegressor(shuffle=False, max_iter=2, tol=None)
    expected = model.fit(X, y).coef_
    assert_allclose(model.fit(da.from_array(X, (700, 6)), y).coef_, expected, rtol=1e-9)


def test_a_y_of_another_length_is_refused(data):
    with pytest.raises(ValueError, match="inconsistent"):
        fr.Ridge().fit(da.from_array(data[0]), np.ones(10))


def numbered(n=3000):
    """Every column but the key is a function of the row's number."""
    row = np.arange(n, dtype=float)
    frame = pd.DataFrame({"a": row, "b": row % 7, "y": -row, "w": row + 1, "key": row * 7919 % 50})
    return dd.from_pandas(frame, 5)


SHUFFLES = {
    "set_index": lambda rows: rows.set_index("key"),
    "sort_values": lambda rows: rows.sort_values("key"),
    "merge": lambda rows: rows.merge(numbered(50)[["key"]], on="key", broadcast=False),
    "filtered": lambda rows: rows.shuffle("key").query("b > 1").repartition(npartitions=7),
}


def rows_of(source):
    return source.reduce(lambda b: np.c_[b.X[:, 0], b.y, b.weight], lambda *two: np.vstack(two))


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    if request.param == "cluster":
        request.getfixturevalue("client")
        yield
    else:
        with dask.config.set({"scheduler": "threads", "dataframe.shuffle.method": "disk"}):
            yield


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_a_shuffle_cannot_part_the_columns_of_a_row(shuffle, scheduler):
    rows = SHUFFLES[shuffle](numbered())
    for X in rows[["a", "b"]], fr.PolynomialFeatures(include_bias=False).fit_transform(rows[["a"]]):
        source = as_source(X, rows.y, rows.w * 2)
        a, y, weight = (first := rows_of(source)).T
        assert len({*a}) == len(a) > 2000 and (y == -a).all() and (weight == 2 * a + 2).all()
        assert (rows_of(source) == first).all()


def test_a_step_that_differs_on_each_run_cannot_part_them():
    rows = numbered().map_partitions(lambda part: part.sample(frac=1))
    a, y, _ = rows_of(as_source(rows[["a", "b"]], rows.y, 1.0)).T
    assert (y == -a).all()


def test_rows_that_were_shuffled_apart_are_refused(scheduler):
    rows = numbered().sort_values("key")
    for X, y in (rows[["a"]].values, rows.y.values), (rows[["a"]], np.ones(3000)):
        with pytest.raises(ValueError, match=r"same Dask shuffle.*persist"):
            fr.Ridge().fit(X, y)
    rows = rows.persist()
    assert_allclose(fr.LinearRegression().fit(rows[["a"]].values, rows.y.values).coef_, [-1])


def test_every_partition_is_checked():
    frame = numbered(10).compute()[["a", "b"]]
    model = fr.Ridge().fit(frame, np.arange(10))
    swapped = numbered(20)[["a", "b"]].map_partitions(
        lambda part: part[["b", "a"]] if 19 in part.index else part,
        meta=frame[:0],
        enforce_metadata=False,
    )
    with pytest.raises(ValueError, match="every Dask partition"):
        fr.Ridge().fit(swapped, np.arange(20))
    with pytest.raises(ValueError, match="every Dask partition"):
        model.predict(swapped).compute()
    shorter = da.ones(20, chunks=10).map_blocks(lambda part: part[1:], dtype=float)
    with pytest.raises(ValueError, match=r"partition of y has shape \(9,\)"):
        fr.Ridge().fit(da.ones((20, 2), chunks=5), shorter)


MASKED = np.ma.masked_equal(np.arange(20.0), 13)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (MASKED, "masked"),
        (da.from_array(MASKED, 7, asarray=False), "masked"),
        (dd.from_pandas(pd.Series(MASKED.filled(np.nan), dtype="Int64"), 3), "NaN at row 13"),
    ],
)
def test_y_and_the_weights_are_checked(values, message):
    X = da.ones((20, 2), chunks=5)
    for arguments in (X, values), (X, np.ones(20), values):
        with pytest.raises(ValueError, match=message):
            fr.Ridge().fit(*arguments)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("kind", ["array", "frame", "sparse"])
def test_polynomial_features_compute_nothing(kind, lazy, data):
    X = data[0]
    rows = {
        "array": da.from_array(X, (700, 4)),
        "frame": dd.from_pandas(pd.DataFrame(X).add_prefix("x"), 4),
        "sparse": da.from_array(X, (700, 6)).map_blocks(sp.csr_array),
    }[kind]
    with dask.config.set(scheduler=lambda *graph, **how: pytest.fail("computed")):
        expanded = fr.PolynomialFeatures(lazy=lazy).fit_transform(rows)
    expected = fr.PolynomialFeatures().fit_transform(X)
    # A cluster that still holds these keys would mistake them for those of the fit's own graph.
    found = expanded.compute(scheduler="synchronous")
    assert_allclose(found.toarray() if kind == "sparse" else found, expected)
    model = fr.Ridge(standardize=True)
    assert_allclose(
        model.fit(expanded, data[1]).coef_, model.fit(expected, data[1]).coef_, 1e-6, 1e-12
    )
