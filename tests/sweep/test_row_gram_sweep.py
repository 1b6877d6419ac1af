"""The sweeps of GLMs, with steps through the products of the rows at any shape."""

from itertools import chain

import pytest

from fastreg.solvers import choose
from fastreg.solvers.glm.newton import Newton
from sweep import seeds, test_glm_sweep, test_logistic_sweep


@pytest.fixture(autouse=True)
def through_rows(monkeypatch):
    suits, usual = choose.row_gram_suits, Newton._iterations
    monkeypatch.setattr(choose, "row_gram_suits", lambda source, n, _: suits(source, n, 2 * n))
    monkeypatch.setattr(choose, "row_gram_passes", lambda n_rows: 1)
    monkeypatch.setattr(
        Newton, "_iterations", lambda own, sample: chain(own._wide_iterations(), usual(own, sample))
    )
    for module in test_glm_sweep, test_logistic_sweep:
        monkeypatch.setattr(module, "MOST_PASSES", dict.fromkeys(module.ROUTES, 20_000))


@seeds(40)
def test_logistic_regression(seed, monkeypatch):
    test_logistic_sweep.test_logistic_regression(seed, monkeypatch)


@seeds(40)
def test_generalized_linear_regressor(seed, monkeypatch):
    test_glm_sweep.test_generalized_linear_regressor(seed, monkeypatch)
