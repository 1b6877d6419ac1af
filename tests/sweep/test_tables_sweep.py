"""The sweeps of GLMs, held to tables, and sent the way of large ones with many levels."""

from dataclasses import replace

import pytest

from fastreg.solvers import choose
from sweep import designs, seeds, test_glm_sweep, test_logistic_sweep


def as_table(rng, design):
    table, X, signal = designs.with_categories(rng, design.X, design.signal)
    return replace(design, X=X, signal=signal, table=table, storage=designs.CODES)


@pytest.fixture(autouse=True)
def large(monkeypatch):
    monkeypatch.setattr("fastreg.data.tables.matrices.LARGEST_BY_NUMPY", 0)
    monkeypatch.setattr("fastreg.data.storage.grouping.MOST_CELLS", 1)
    monkeypatch.setattr(choose, "eliminates_levels", lambda n_levels, size: n_levels > 0)
    for module in test_glm_sweep, test_logistic_sweep:
        monkeypatch.setattr(module, "mixed", as_table)


@seeds(40)
def test_logistic_regression(seed, monkeypatch):
    test_logistic_sweep.test_logistic_regression(seed, monkeypatch, mix=True)


@seeds(40)
def test_generalized_linear_regressor(seed, monkeypatch):
    test_glm_sweep.test_generalized_linear_regressor(seed, monkeypatch, mix=True)


def test_a_seed_that_penalised_columns_in_huge_units_nearly_separate(monkeypatch):
    test_logistic_sweep.test_logistic_regression(42, monkeypatch, mix=True)
