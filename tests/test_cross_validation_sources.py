"""Every kind of Source gives the cross-validation of its rows as arrays."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import model_selection as ms

import fastreg as fr

MODELS = {
    "ridge": lambda cv: fr.RidgeCV([0.1, 3, 10, 100], cv=cv),
    "lasso": lambda cv: fr.LassoCV(alphas=4, eps=0.05, cv=cv),
    "working_set": lambda cv: fr.LassoCV(alphas=4, eps=0.05, cv=cv, solver="working_set"),
}


def stream(X, y, folder, store=np.asarray):
    starts = range(0, len(y), 17)
    return fr.chunks(lambda: ((store(X[i : i + 17]), y[i : i + 17]) for i in starts)), None


def sparse_stream(X, y, folder):
    return stream(X, y, folder, sp.csr_array)


def table(X, y):
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def csv(X, y, folder):
    table(X, y).to_csv(folder / "rows.csv", index=False)
    return fr.read(folder / "rows.csv", target="y"), None


def parquet(X, y, folder):
    table(X, y).to_parquet(folder / "rows.parquet")
    return fr.read(folder / "rows.parquet", target="y"), None


def npy(X, y, folder):
    np.save(folder / "rows.npy", np.column_stack([X, y]))
    return fr.read(folder / "rows.npy", target=X.shape[1]), None


def dask(X, y, folder):
    return da.from_array(X, chunks=(len(y) // 2 + 3, -1)), y


def assert_same(found, expected):
    for name in "alpha_", "best_score_", "mse_path_", "coef_", "intercept_":
        if hasattr(expected, name):
            np.testing.assert_allclose(getattr(found, name), getattr(expected, name), 1e-6, 1e-8)


@pytest.mark.parametrize("make", [stream, sparse_stream, csv, parquet, npy, dask])
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("shape", [(150, 5), (30, 70)], ids=["tall", "wide"])
@pytest.mark.parametrize(
    "cv", [3, ms.KFold(3, shuffle=True, random_state=0)], ids=["3", "shuffled"]
)
def test_a_source_equals_its_arrays(make, model, shape, cv, rng, tmp_path):
    X = rng.normal(size=shape)
    y = X[:, :3].sum(axis=1) + rng.normal(size=len(X))
    given = make(X, y, tmp_path)
    expected = MODELS[model](cv).fit(X, y)
    assert_same(MODELS[model](cv).fit(*given), expected)


@pytest.mark.parametrize("make", [npy, parquet, dask])
@pytest.mark.parametrize("shape", [(150, 5), (30, 70)], ids=["tall", "wide"])
def test_leave_one_out_on_a_source_equals_its_arrays(make, shape, rng, tmp_path):
    X, y = rng.normal(size=shape), rng.normal(size=shape[0])
    X[:, 0] = 1e3 * (np.arange(len(y)) == len(y) - 2)  # a row of high leverage
    assert_same(MODELS["ridge"](None).fit(*make(X, y, tmp_path)), MODELS["ridge"](None).fit(X, y))


@pytest.mark.parametrize(
    ("model", "passes"),
    [(fr.ElasticNetCV(l1_ratio=[0.5, 1]), 2), (fr.RidgeCV(cv=5), 2), (fr.RidgeCV(), 2)],
    ids=str,
)
def test_a_long_stream_takes_few_passes(model, passes, rng, monkeypatch):
    monkeypatch.setattr("fastreg.data.source.BLOCK_SIZE", 2**14)
    chunk, calls = (rng.normal(size=(5000, 10)), rng.normal(size=5000)), []

    def make_iterator():
        calls.append(1)
        return [chunk] * 100

    model.fit(fr.chunks(make_iterator))
    assert len(calls) == model.solution_.n_passes == passes
