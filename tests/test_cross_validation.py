"""The driver, with a family of its own that needs an extra column in every fold."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import model_selection as ms

from fastreg.data import as_source
from fastreg.data.folds.splits import split_rows
from fastreg.data.source import gathered
from fastreg.solvers.cross_validation.driver import Fits, cross_validate
from fastreg.solvers.cross_validation.folds import Fold, SquaredErrorFolds, fold_of_rows
from fastreg.solvers.cross_validation.rows import cross_validate_rows
from fastreg.solvers.solution import Status, certify

SHUFFLED = ms.ShuffleSplit(3, random_state=0)
BOOTSTRAP = [(np.random.default_rng(0).integers(200, size=200), np.arange(150, 200))]


@pytest.fixture
def data(rng, small_blocks):
    X, (y, offset) = rng.normal(size=(200, 3)), rng.normal(size=(2, 200))
    return X, y, offset, as_source(X, y).changed(extras={"offset": offset})


def normal_equations(block):
    return block.X.T @ np.column_stack([block.X, block.y[:, 0] - block.extras["offset"]])


def solved(sums):
    return Fits(np.linalg.solve(sums[:, :-1], sums[:, -1])[None, None], np.zeros((1, 1)))


def squared_error(fold, fits):
    rows = gathered(fold.test)
    return np.mean((rows.y[:, 0] - rows.extras["offset"] - rows.X @ fits.coef[0, 0]) ** 2)


def by_hand(X, y, cv):
    return [
        np.mean((y[test] - X[test] @ np.linalg.lstsq(X[train], y[train])[0]) ** 2)
        for train, test in ms.check_cv(cv).split(X)
    ]


@pytest.mark.parametrize("cv", [3, SHUFFLED, BOOTSTRAP], ids=["runs", "shuffled", "bootstrap"])
@pytest.mark.parametrize("seekable", [True, False])
def test_extras_follow_their_rows_into_the_folds(cv, seekable, data):
    X, y, offset, source = data
    source = source.changed(seekable=seekable)
    folds = (fold_of_rows(source, split) for split in split_rows(source, cv))
    trials = cross_validate(
        folds, lambda fold: solved(fold.train.reduce(normal_equations)), squared_error, n_jobs=2
    )
    assert_allclose(trials.scores, by_hand(X, y - offset, cv))


def test_extras_stay_with_rows_that_are_weighed_out(data):
    _, _, offset, source = data
    for fold in SquaredErrorFolds(source, split_rows(source, SHUFFLED), tall=False):
        for rows in gathered(fold.train), gathered(fold.test.targets()):
            assert_allclose(rows.extras["offset"], offset[rows.origin])


@pytest.mark.parametrize("cv", [3, SHUFFLED, BOOTSTRAP], ids=["runs", "shuffled", "bootstrap"])
@pytest.mark.parametrize("seekable", [True, False])
def test_one_pass_fits_all_folds_and_one_scores_them(cv, seekable, data, monkeypatch):
    monkeypatch.setattr("fastreg.solvers.cross_validation.rows.folds_at_once", lambda *_: 20)
    X, y, offset, source = data
    splits = list(split_rows(source, cv))
    source = source.changed(seekable=seekable).counted()
    trials = cross_validate_rows(
        source,
        splits,
        lambda train: solved(train.reduce(normal_equations)),
        lambda split, fits, test: squared_error(Fold(None, test, split), fits),
    )
    assert source.n_passes == 2
    assert_allclose(trials.scores, by_hand(X, y - offset, cv))


@pytest.mark.parametrize("keep", [True, False])
def test_fits_that_fall_short_are_counted_and_the_worst_is_kept(keep):
    fields = {"coef": np.zeros((1, 2)), "intercept": np.zeros(1), "objectives": np.ones(1)}

    def fit(gaps):
        stalled = {"shortfall": Status.STALLED, "solver": "test", "tol": 0.1}
        return Fits.of([certify(gap=gap, **stalled, **fields) for gap in gaps])

    trials = cross_validate([(0, 0.2), (0.5, 0), (0, 0.3)], fit, lambda gaps, _: gaps, keep=keep)
    assert (trials.n_short, trials.worst.gap, trials.scores.shape) == (3, 0.5, (3, 2))
    assert len(trials.solutions) == (6 if keep else 0)
