"""The Penalty interface: the elastic net by its definitions, and other penalties in a GLM."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastreg as fr
from fastreg.solvers import Objective, Penalty, as_source, solve_elastic_net, solve_glm
from fastreg.solvers.penalties.box import Box
from fastreg.solvers.penalties.elastic_net import BoundedElasticNet, ElasticNet

GROUPS = [slice(0, 2), slice(2, 4), slice(4, 6)]
DIFFERENCES = np.diff(np.eye(6), axis=0)


class GroupLasso(Penalty):
    def __init__(self, strength):
        super().__init__(np.zeros(6), sparse=np.ones(6, bool), free=np.zeros(6, bool))
        self.strength = strength

    def _norms(self, params):
        return np.array([np.linalg.norm(params[:, group]) for group in GROUPS])

    def value(self, params):
        return self.strength * self._norms(params).sum()

    def prox(self, params, length):
        kept = 1 - length * self.strength / self._norms(params).clip(length * self.strength)
        return params * np.repeat(kept, 2)

    def feasible_share(self, dual, origin, noise):
        return 1 / max(1.0, self._norms(dual).max() / self.strength)

    def conjugate(self, dual, origin, noise):
        return self.value(origin) - np.vdot(dual, origin)


class Smoothness(Penalty):
    def __init__(self, strength):
        self.matrix = strength * DIFFERENCES.T @ DIFFERENCES
        super().__init__(self.matrix.diagonal(), sparse=np.zeros(6, bool), free=np.ones(6, bool))

    def value(self, params):
        return np.vdot(params, self.times(params)) / 2

    def times(self, directions):
        return directions @ self.matrix

    def add_to_hessian(self, matrix, chosen):
        matrix += self.matrix[np.ix_(chosen[0], chosen[0])]

    def conjugate(self, dual, origin, noise):
        miss = dual - self.times(origin)
        return np.vdot(miss, miss @ np.linalg.pinv(self.matrix)) / 2


def fit_counts(rng, penalty):
    """The Solution, and the gradient of the summed loss there."""
    X = rng.normal(size=(400, 6)) + rng.normal(size=(400, 1))
    y = rng.poisson(np.exp(X @ [0.3, 0.2, 0, 0, -0.3, 0.1]))
    solution = solve_glm(as_source(X, y), Objective(loss="poisson", own_penalty=penalty))
    residual = np.exp(X @ solution.coef[0] + solution.intercept) - y
    assert solution.converged and abs(residual.sum()) < 1e-6
    return solution, residual @ X


def test_a_group_lasso_needs_no_solver_of_its_own(rng):
    solution, gradient = fit_counts(rng, GroupLasso(60.0))
    coef = solution.coef[0]
    assert solution.gap_is_bound
    assert not coef[2:4].any() and np.linalg.norm(gradient[2:4]) < 60
    for group in GROUPS[::2]:
        assert_allclose(-gradient[group], 60 * coef[group] / np.linalg.norm(coef[group]), 1e-6)


@pytest.mark.parametrize("largest_hessian", [4096, 0])
def test_nor_does_a_penalty_matrix(rng, largest_hessian, monkeypatch):
    monkeypatch.setattr("fastreg.solvers.choose.LARGEST_HESSIAN", largest_hessian)
    solution, gradient = fit_counts(rng, penalty := Smoothness(500.0))
    assert_allclose(-gradient, solution.coef[0] @ penalty.matrix, atol=1e-2)


def test_a_penalty_with_kinks_is_refused_where_no_hessian_fits(rng, monkeypatch):
    monkeypatch.setattr("fastreg.solvers.choose.LARGEST_HESSIAN", 0)
    with pytest.raises(ValueError, match="needs a Hessian"):
        fit_counts(rng, GroupLasso(60.0))


def test_an_estimator_takes_a_penalty_beside_the_mean_loss(rng):
    X, y = rng.normal(size=(200, 6)), rng.poisson(2, 200)
    own = fr.GeneralizedLinearRegressor(family="poisson", own_penalty=GroupLasso(0.08)).fit(X, y)
    built_in = fr.PoissonRegressor(alpha=0.08, l1_ratio=1, groups=2, group_weights=[1, 1, 1])
    assert 0 < np.count_nonzero(own.coef_) < 6
    assert_allclose(own.coef_, built_in.fit(X, y).coef_, atol=1e-7)
    with pytest.raises(ValueError, match="penal"):
        own.summary()


@pytest.mark.parametrize(
    ("base", "method", "wrong", "message"),
    [
        (GroupLasso, "prox", Penalty.prox, "disagrees with its `prox`"),
        (GroupLasso, "conjugate", lambda *_: 0.0, "`conjugate` of Wrong"),
        (Smoothness, "value", lambda self, w: np.vdot(w, self.times(w)), "`value` of Wrong"),
    ],
)
def test_a_penalty_whose_methods_disagree_is_told_so(base, method, wrong, message, rng):
    with pytest.raises(ValueError, match=message):
        fit_counts(rng, type("Wrong", (base,), {method: wrong})(60.0))


def test_a_penalty_is_refused_where_it_would_not_be_all_of_the_penalty(rng):
    X, y, own = rng.normal(size=(20, 6)), rng.random(20), {"own_penalty": GroupLasso(1.0)}
    for options in {"alpha": 1}, {"standardize": True}, {"lower_bounds": 0}, {"absorb": [0]}:
        with pytest.raises(ValueError, match="own_penalty"):
            fr.GeneralizedLinearRegressor(**own, **options).fit(X, y)
    with pytest.raises(ValueError, match="each of the 5 features"):
        fr.GeneralizedLinearRegressor(**own).fit(X[:, :5], y)
    with pytest.raises(ValueError, match="takes no `own_penalty`"):
        solve_elastic_net(as_source(X, y), Objective(**own))


@pytest.mark.parametrize("ends", [None, (-0.5, 2.0), (0.25, np.inf)])
def test_the_elastic_net_meets_the_definitions(ends, rng):
    l1, l2, grid = np.array([0.7]), np.array([0.4]), np.linspace(-20, 20, 160_001)
    penalty = ElasticNet(l1, l2)
    if ends:
        penalty, grid = BoundedElasticNet(l1, l2, Box(*np.c_[[*ends]])), grid.clip(*ends)
    values = l1 * abs(grid) + l2 * grid**2 / 2
    for given, start in 2 * rng.normal(size=(20, 2, 1, 1)):
        nearest = grid[((grid - given) ** 2 / 2 + 1.5 * l1 * abs(grid)).argmin()]
        assert_allclose(penalty.prox(given, 1.5), nearest, atol=1e-3)
        origin = penalty.prox(start, 1.0)
        most = (given * (grid - origin) - values).max() + penalty.value(origin)
        assert_allclose(penalty.conjugate(given, origin, np.zeros(1)), most, atol=1e-6)
        step = penalty.prox(given, 1.0) - origin
        assert_allclose(
            penalty.fall(origin, given, step), Penalty.fall(penalty, origin, given, step)
        )
