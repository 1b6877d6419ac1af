"""Large X that is stored by columns is read in place, and gives what C order gives."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg.data import as_source
from fastreg.data.storage.column_major import ColumnMajor

pytestmark = pytest.mark.kernels
N = 3001


def named(X):
    return {f"x{j}": column.copy() for j, column in enumerate(X.T)}


def chunked(X):
    """Each column is cut in other places, and one chunk is empty."""
    cuts = ([3 + 7 * j, 3 + 7 * j, 1500 + j % 2] for j in range(X.shape[1]))
    columns = zip(named(X).items(), cuts, strict=True)
    return pa.table({name: pa.chunked_array(np.split(x, cut)) for (name, x), cut in columns})


def mixed(X):
    return pd.DataFrame(named(X)).astype({"x0": np.int16, "x2": np.float32})


HOLDERS = {
    "fortran": np.asfortranarray,
    "some rows": lambda X: np.asfortranarray(np.vstack([X, X]))[:N],
    "pandas": lambda X: pd.DataFrame(named(X), copy=False),
    "pandas by rows": lambda X: pd.DataFrame(X, copy=False),
    "mixed": mixed,
    "arrow": chunked,
    "arrow batch": lambda X: pa.record_batch(named(X)),
    "mixed arrow": lambda X: pa.table(mixed(X)),
    "polars": lambda X: pl.concat([pl.DataFrame(named(part)) for part in np.split(X, [999])]),
}


@pytest.fixture(params=HOLDERS)
def hold(request, monkeypatch, compiled):
    monkeypatch.setattr("fastreg.data.tables.matrices.LARGEST_BY_NUMPY", 0)
    monkeypatch.setattr("fastreg.data.source.BLOCK_SIZE", 2**14)
    return HOLDERS[request.param]


@pytest.fixture(params=[(3, np.float64), (19, np.float64), (16, np.float32)], ids=str)
def X(request, rng):
    p, dtype = request.param
    return (rng.integers(-99, 99, (N, p)) + 1000 * np.arange(p)).astype(dtype)


def test_rows_are_read_in_any_order(hold, X, rng):
    source = pickle.loads(pickle.dumps(as_source(hold(X))))
    runs = np.r_[5:400, 1490:1520, N - 9 : N]
    slices = slice(None), slice(2, 9), slice(1400, 2900), slice(7, 7), slice(1, None, 3)
    for index in *slices, runs, rng.permutation(N):
        assert_array_equal(source.read(index).X, X[index])


@pytest.mark.parametrize("weighted", [False, True])
def test_moments_need_no_copy(hold, X, rng, weighted):
    X[:, 1] = X[:, 0] + X[:, 2]  # so that a second pass projects the rows
    y, weight = rng.normal(size=N), rng.integers(0, 3, N) if weighted else None
    if hold is not HOLDERS["pandas by rows"]:
        assert isinstance(as_source(hold(X)).as_stored().read(slice(9)).X, ColumnMajor)
    moments = fr.Moments.from_data(hold(X), y, weight)
    expected = np.cov(np.column_stack([X, y]).T, aweights=weight, ddof=0)
    assert_allclose(moments.cross / moments.weight, expected, atol=1e-9)
    assert fr.LinearRegression().fit(moments).rank_ == X.shape[1] - 1


def test_descent_meets_every_row_with_its_own_target(hold, X, monkeypatch):
    monkeypatch.setattr("fastreg.data.views.shuffling.BUFFER_SIZE", 2**12)
    coef = np.linspace(1, 2, X.shape[1])
    model = fr.SGDRegressor(penalty=None, tol=None, max_iter=20, random_state=0)
    assert_allclose(model.fit(hold(X), X @ coef).coef_, coef, atol=1e-3)


def test_nan_is_named(hold, X):
    X[2345, 1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 2345, column 1"):
        fr.Ridge().fit(hold(X), np.ones(N))
