"""The sweeps of GLMs, held to dense rows under a ridge, and sent through the rows' products."""

from functools import partial
from itertools import chain

import numpy as np
import pytest

from fastreg.solvers import choose
from fastreg.solvers.glm.newton import Newton
from sweep import seeds, test_glm_sweep, test_logistic_sweep
from sweep.designs import draw_design
from sweep.verdict import fit_and_listen


def fit_under_a_ridge(fit, *arguments, **options):
    """The oracles read the penalty from the model afterwards."""
    model = fit.__self__
    strength = {"C": min(model.C, 1e3)} if hasattr(model, "C") else {"alpha": model.alpha or 1e-3}
    model.set_params(l1_ratio=0, **strength)
    if model.penalty_factor is not None:
        model.set_params(penalty_factor=np.maximum(model.penalty_factor, 0.1))
    return fit_and_listen(fit, *arguments, **options)


@pytest.fixture(autouse=True)
def through_rows(monkeypatch):
    suits, usual = choose.row_gram_suits, Newton._iterations
    monkeypatch.setattr(choose, "row_gram_suits", lambda source, n, _: suits(source, n, 2 * n))
    monkeypatch.setattr(choose, "row_gram_passes", lambda n_rows: 1)
    monkeypatch.setattr(
        Newton, "_iterations", lambda own, sample: chain(own._wide_iterations(), usual(own, sample))
    )
    dense = partial(draw_design, shapes=("square", "wide"), storages=("C", "F", "float32"))
    for module in test_glm_sweep, test_logistic_sweep:
        monkeypatch.setattr(module, "draw_design", dense)
        monkeypatch.setattr(module, "fit_and_listen", fit_under_a_ridge)


@seeds(40)
def test_logistic_regression(seed, monkeypatch):
    test_logistic_sweep.test_logistic_regression(seed, monkeypatch)


@seeds(40)
def test_generalized_linear_regressor(seed, monkeypatch):
    test_glm_sweep.test_generalized_linear_regressor(seed, monkeypatch)
