"""Categories that share cells, against the one-hot matrix in extended precision."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg.data import as_source
from fastreg.data.storage import Coefficients, stack_rows, storage_of
from fastreg.data.tables.labels import BLANK, Encoded
from fastreg.solvers import choose
from fastreg.solvers.statistics import measuring

pytestmark = pytest.mark.kernels
N, LEVELS = 3000, (2, 40, 3, 7, 300, 11)


@pytest.fixture
def table(rng, monkeypatch):
    monkeypatch.setattr("fastreg.data.tables.matrices.LARGEST_BY_NUMPY", 0)
    columns = {f"c{j}": rng.permutation(np.arange(N) % size) for j, size in enumerate(LEVELS)}
    columns["c0"] = 1 * (np.arange(N) == 5)  # one level has nearly every row
    frame = pd.DataFrame(columns).astype("category")
    frame.insert(2, "time", 1.7e9 + np.sort(rng.random(N)))
    return frame.assign(constant=0.1, **{f"x{j}": rng.normal(size=N) for j in range(9)})


def one_hot(table):
    parts = [pd.get_dummies(own) if own.dtype == "category" else own for _, own in table.items()]
    return np.column_stack(parts).astype(float)


@pytest.mark.parametrize("weighted", [False, True])
def test_blocks_merge_by_cell(table, rng, monkeypatch, weighted):
    monkeypatch.setattr(measuring, "moments_block_rows", lambda source: 400)
    monkeypatch.setattr(choose, "FREE_EXACT_SUMS", 0)
    y, weight = rng.normal(size=(N, 2)), rng.random(N) * (np.arange(N) // 800 != 1)
    weight[5] = 1e-9
    source = as_source(table, y, weight if weighted else None).categorised()
    assert len(source.read(slice(1)).X.cells) == 3
    moments = measuring.measure(source, suffices=lambda first: True)

    A, w = np.hstack([one_hot(table), y]), weight if weighted else np.ones(N)
    A = (A - A[0]).astype(np.longdouble)
    A = (A - w @ A / w.astype(np.longdouble).sum()).astype(float)
    cross = A.T * w @ A
    scale = np.sqrt(np.outer(cross.diagonal(), cross.diagonal()))
    assert (np.abs(moments.cross - cross) <= 1e-12 * scale).all()
    assert (moments.n_rows, moments.n_weighted) == (N, np.count_nonzero(w))


def test_more_cells_than_two_bytes_can_number(rng):
    labels = np.column_stack([rng.permutation(70_000), rng.integers(0, 3, 70_000)])
    storage = as_source(labels).categorised([0, 1]).read(slice(None)).storage
    coef = rng.normal(size=70_003)
    expected = coef[labels[:, 0]] + coef[70_000 + labels[:, 1]]
    assert_allclose(storage.matvec(Coefficients(coef[None]))[0], expected)
    sums = storage.transpose_matvec(expected[None])[0]
    assert_allclose(sums, np.hstack([np.bincount(own, expected) for own in labels.T]))


def test_rows_of_different_groupings_stack_and_pickle(table):
    storage, A = as_source(table).categorised().read(slice(None)).storage, one_hot(table)
    places = np.arange(width := A.shape[1])
    places[3:40] = width
    fewer = A * (places < width)
    both = stack_rows([pickle.loads(pickle.dumps(storage.X)), storage.moved(places, width)])
    assert_array_equal(storage_of(both).toarray(), np.vstack([A, fewer]))


def test_a_bad_number_is_named_as_the_user_holds_it(table, rng):
    table.loc[77, "x3"] = np.inf
    for model in fr.Ridge(), fr.PoissonRegressor():
        with pytest.raises(ValueError, match="infinity at row 77, column 'x3'"):
            model.fit(table, rng.random(N))


@pytest.mark.parametrize(("n_rows", "n_labels"), [(50, 3), (40_000, 3), (40_000, 2000)])
def test_labels_are_counted(rng, n_rows, n_labels):
    codes = rng.integers(BLANK, n_labels, n_rows, dtype=np.int16)
    expected = [np.count_nonzero(codes == code) for code in (*range(n_labels), BLANK)]
    assert_array_equal(Encoded(codes, np.arange(n_labels)).counts(), expected)
