"""A size that cannot fit in memory is refused with that size, before it is allocated."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import fastreg as fr
from fastreg import solvers
from fastreg.catalogue import COMMANDS
from fastreg.solvers.robust.huber import solve_huber
from fastreg.solvers.robust.quantile import solve_quantile

N = 300
Y = 1.0 + np.arange(N) % 2


@pytest.fixture(autouse=True)
def one_gib(monkeypatch):
    monkeypatch.setattr("fastreg.data.memory.memory_limit", lambda: 2**30)


def wide(n_columns):
    columns = np.random.default_rng(0).integers(n_columns, size=N)
    return sp.csr_array((np.ones(N), (np.arange(N), columns)), shape=(N, n_columns))


def assert_refused(fit, *arguments, **options):
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match=r"would need about [\d,.]+ GiB"):
            fit(*arguments, **options)
        assert tracemalloc.get_traced_memory()[1] < 2**27
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", COMMANDS.values())
def test_sixty_million_columns(name):
    model = getattr(fr, name)()
    assert_refused(model.fit, wide(60_000_000), Y)
    if hasattr(model, "partial_fit"):
        classes = {"classes": [1, 2]} if name in ("SGDClassifier", "Perceptron") else {}
        assert_refused(model.partial_fit, wide(60_000_000), Y, **classes)


@pytest.mark.parametrize(
    "fit",
    [
        fr.lasso_path,
        fr.enet_path,
        fr.Moments.from_data,
        lambda X, y: fr.rolling(fr.Ridge(), X, y, window=5),
        lambda X, y: fr.ByGroup(fr.Ridge()).fit(X, y, groups=y),
        lambda X, y: fr.ByGroup(fr.HuberRegressor()).fit(X, y, groups=y),
        lambda X, y: solve_huber(solvers.as_source(X, y), solvers.Objective()),
        lambda X, y: solve_quantile(solvers.as_source(X, y), solvers.Objective()),
        lambda X, y: solvers.solve_least_squares(solvers.as_source(X, y), solvers.Objective()),
        lambda X, y: solvers.solve_elastic_net(solvers.as_source(X, y), solvers.Objective(l1=1)),
        lambda X, y: solvers.solve_logistic(
            solvers.as_source(X, y - 1), solvers.Objective(loss="log_loss")
        ),
        lambda X, y: solvers.solve_sgd(solvers.as_source(X, y), solvers.Objective()),
    ],
)
def test_sixty_million_columns_without_a_plain_estimator(fit):
    assert_refused(fit, wide(60_000_000), Y)


@pytest.mark.parametrize("kind", [fr.LinearRegression, fr.Ridge, fr.RidgeCV, fr.Lasso])
def test_many_targets(kind):
    assert_refused(kind().fit, wide(200_000), np.tile(Y[:, None], 500))


@pytest.mark.parametrize("kind", [fr.LogisticRegression, fr.LogisticRegressionCV, fr.SGDClassifier])
def test_many_classes(kind):
    assert_refused(kind().fit, wide(500_000), np.arange(N) % 60)


@pytest.mark.parametrize(
    "model",
    [
        fr.LogisticRegressionCV(Cs=500),
        fr.LassoCV(alphas=5000),
        fr.RidgeCV(np.arange(1, 5000), cv=5),
        fr.GeneralizedLinearRegressorCV(n_alphas=500),
    ],
)
def test_many_candidates(model):
    assert_refused(model.fit, wide(200_000), Y)


def test_many_groups():
    assert_refused(fr.ByGroup(fr.PoissonRegressor()).fit, wide(500_000), Y, groups=np.arange(N))
