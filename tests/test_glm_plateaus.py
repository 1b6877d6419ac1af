"""Families and links whose loss is not convex: plateaus, and several minima."""

import numpy as np
import pytest
from scipy.optimize import least_squares
from sklearn.exceptions import ConvergenceWarning

import fastreg as fr
from fastreg.data import as_source
from fastreg.solvers import Objective, solve_glm
from fastreg.solvers.losses.families import Tweedie


@pytest.mark.parametrize(("power", "far"), [(0.0, -200.0), (3.0, 200.0)])
@pytest.mark.parametrize("largest_hessian", [0, 4096])
def test_a_start_on_a_plateau_reaches_the_means_of_the_groups(
    power, far, largest_hessian, monkeypatch
):
    monkeypatch.setattr("fastreg.solvers.choose.LARGEST_HESSIAN", largest_hessian)
    group = np.repeat([0, 1, 2], [100, 100, 1])
    y = np.array([1.0, 30.0, 2.0])[group] * np.random.default_rng(0).gamma(20, 1 / 20, len(group))
    X = 1.0 * np.c_[group != 1, group == 2]
    best = np.log([y[group == g].mean() for g in range(3)])
    start = np.array([[best[0] - best[1], far]]), best[1:2]
    objective = Objective(loss=Tweedie(power, "log"))
    solution = solve_glm(as_source(X, y), objective, start=start)
    assert solution.converged
    np.testing.assert_allclose(X @ solution.coef[0] + solution.intercept, best[group], atol=1e-4)


def test_noise_on_the_tail_of_a_decay_is_no_plateau():
    rng = np.random.default_rng(0)
    time = rng.uniform(0, 10, 300)
    y = 5 * np.exp(-time) + rng.normal(size=300) / 10
    model = fr.GeneralizedLinearRegressor(family="normal", link="log", alpha=0)
    model.fit(time[:, None], y)
    best = least_squares(lambda w: np.exp(w[0] * time + w[1]) - y, [-1, 1.6], ftol=1e-14).x
    assert model.solution_.converged
    np.testing.assert_allclose([model.coef_[0], model.intercept_], best, rtol=1e-5)


def test_a_fit_whose_pulls_run_out_is_not_called_converged(monkeypatch):
    monkeypatch.setattr("fastreg.solvers.glm.plateau._MOST_WEAK_PULLS", 0)
    model = fr.GeneralizedLinearRegressor(family="normal", link="log", alpha=0)
    with pytest.warns(ConvergenceWarning, match="not convex.*`family` and `link`"):
        model.fit(np.arange(6.0)[:, None], [1000, 10, 1, 1, 1, 1])
    assert model.solution_.status == "on a plateau"


def test_the_lowest_of_several_minima_is_kept():
    """A curve can meet the peak at either end, or pass flat between them."""
    x, y = np.linspace(-1, 1, 21), np.ones(21)
    y[[0, -1]] = 100, 101
    model = fr.GeneralizedLinearRegressor(family="normal", link="log", alpha=0).fit(x[:, None], y)
    shapes = np.exp(np.linspace(-100, 100, 2001)[:, None] * x)
    least = y @ y - ((shapes @ y) ** 2 / (shapes**2).sum(axis=1)).max()
    assert np.sum((model.predict(x[:, None]) - y) ** 2) <= least * (1 + 1e-9)


def test_the_information_is_finite_where_the_mean_overflows():
    information = Tweedie(3.0, "log").information(np.array([1.0, 800.0]))
    np.testing.assert_allclose(information, [1 / np.e, 0.0])
