"""Dask collections on a cluster of two local worker processes."""

import os

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import fastreg as fr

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
