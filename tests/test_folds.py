"""Folds are views of a Source that hold the rows which scikit-learn's splitters name."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import model_selection as ms

import fastreg as fr
from fastreg.data import as_source
from fastreg.data.block import concatenate
from fastreg.data.folds.splits import split_rows

N = 203
BOOTSTRAP = [
    (np.random.default_rng(seed).integers(0, N, N), np.arange(seed, N, 7)) for seed in range(3)
]
SPLITTERS = [
    ms.KFold(4, shuffle=True, random_state=0),
    ms.StratifiedKFold(3, shuffle=True, random_state=0),
    ms.TimeSeriesSplit(4, gap=3),
    ms.ShuffleSplit(12, train_size=0.5, test_size=0.2, random_state=0),
    ms.RepeatedKFold(n_splits=3, n_repeats=6, random_state=0),
    BOOTSTRAP,
]
STORES = {
    "dense": as_source,
    "csc": lambda X, y: as_source(sp.csc_array(X), y),
    "stream": lambda X, y: fr.chunks(
        lambda: ((X[i : i + 9], y[i : i + 9]) for i in range(0, N, 9))
    ),
}


@pytest.fixture
def data(rng):
    """The first column is the row's number."""
    X = np.column_stack([np.arange(N), rng.normal(size=(N, 3))])
    return X, rng.choice(3, N, p=[0.1, 0.6, 0.3])


def numbers_in(block):
    return (block.storage.matrix() @ np.eye(4)[0]).tolist()


def assert_splits(source, splits, expected):
    for split, pair in zip(splits, expected, strict=True):
        for view, rows in zip(split.views(source), pair, strict=True):
            assert view.reduce(numbers_in, block_rows=11) == sorted(rows)
            assert numbers_in(concatenate(list(view.blocks(11)))) == sorted(rows)
            assert view.n_rows in (None, len(rows))
            if source.seekable:
                assert numbers_in(view.read(np.array([3, 0]))) == np.sort(rows)[[3, 0]].tolist()


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("k", [2, 5, 7])
def test_a_number_gives_k_folds(data, store, k):
    source = STORES[store](*data)
    assert_splits(source, split_rows(source, k), ms.KFold(k).split(data[0]))


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("k", [2, 5, 7])
def test_stratified_folds_are_scikit_learns(data, store, k):
    source = STORES[store](*data)
    expected = ms.StratifiedKFold(k).split(*data)
    assert_splits(source, split_rows(source, k, stratified=True), expected)


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("cv", SPLITTERS, ids=lambda cv: type(cv).__name__)
def test_any_splitter_gives_its_own_rows(data, store, cv):
    source = STORES[store](*data)
    assert_splits(source, split_rows(source, cv), ms.check_cv(cv).split(*data))


def test_groups_reach_the_splitter(data):
    source, groups, cv = as_source(*data), np.arange(N) % 13, ms.GroupKFold(3)
    assert_splits(source, split_rows(source, cv, groups), cv.split(*data, groups))


def test_k_folds_are_read_in_place(data):
    source = as_source(*data)
    train, _ = next(split_rows(source, 5)).views(source)
    assert np.shares_memory(train.read(slice(5, 100)).X, data[0])


@pytest.mark.parametrize(
    ("cv", "groups", "message"),
    [
        (1, None, "at least 2"),
        (N + 1, None, "Lower `cv`"),
        (3, np.arange(N), "GroupKFold"),
        (BOOTSTRAP, np.arange(N), "no use"),
        ("five", None, "cv must be"),
        (2.5, None, "cv must be"),
        ([], None, "no splits"),
        ([([0, 1], [])], None, "no rows"),
        ([([0, N], [1])], None, "row numbers"),
        ([([0.5], [1])], None, "row numbers"),
    ],
)
def test_unusable_folds_are_refused(data, cv, groups, message):
    with pytest.raises(ValueError, match=message):
        list(split_rows(as_source(*data), cv, groups))
