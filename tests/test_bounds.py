"""Bounds on the coefficients, judged by the KKT conditions and by SciPy."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import Bounds, lsq_linear, minimize

import fastreg as fr
from fastreg import solvers
from fastreg.solvers import Loss, Objective, as_source, solve_glm
from fastreg.solvers.glm import proximal

inf = np.inf
# A sign, a box, an interval on either side of 0, a single point, an open end and no bound.
LOWER = np.array([0, -0.1, 0.3, -0.9, 0.25, -inf, -inf, -5])
UPPER = np.array([inf, 0.1, 0.7, -0.2, 0.25, 0.05, inf, 5])
STORAGES = {
    "dense": as_source,
    "sparse": lambda X, *rest: as_source(sp.csr_array(X), *rest),
    "stream": lambda *data: fr.chunks(lambda: zip(*(np.split(a, 4) for a in data), strict=True)),
}
ROUTES = {
    "small": {},
    "sampled": {"SMALL_GLM": 0, "LEAST_SAMPLE": 8, "SAMPLED_ROWS_PER_FEATURE": 10},
    "no_hessian": {"SMALL_GLM": 0, "LARGEST_HESSIAN": 0},
}


@pytest.fixture
def counts(rng):
    X = (rng.normal(size=(600, 8)) + rng.normal(size=(600, 1))) * (rng.random((600, 8)) < 0.6)
    mean = np.exp(X @ [-0.3, 0.3, 0.1, -0.4, 0.1, 0.2, 0.0, -0.2])
    return X, 1.0 * rng.poisson(mean), rng.uniform(0.5, 2, 600)


def poisson_optimum(X, y, weight, l1, l2, lower, upper):
    """By L-BFGS-B, on the positive and the negative part of each coefficient."""

    def objective(parts):
        (up, down), intercept = np.split(parts[:-1], 2), parts[-1]
        margin, share = X @ (coef := up - down) + intercept, weight / weight.sum()
        losses = np.exp(margin) - y - y * (margin - np.log(np.maximum(y, 1)))
        slope = (residual := share * (np.exp(margin) - y)) @ X + l2 * coef
        value = share @ losses + np.sum(l1 * (up + down) + l2 * coef**2 / 2)
        return value, np.r_[l1 + slope, l1 - slope, residual.sum()]

    low, high = np.r_[lower, -upper].clip(0), np.r_[upper, -lower].clip(0)
    bounds, options = Bounds(np.r_[low, -inf], np.r_[high, inf]), {"ftol": 0, "gtol": 1e-11}
    found = minimize(objective, np.r_[low, 0], jac=True, bounds=bounds, options=options)
    return np.subtract(*np.split(found.x[:-1], 2)), found.fun


@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0, 0.3), (0.05, 0), (0.05, 0.1)])
@pytest.mark.parametrize(("storage", "route"), list(zip(STORAGES, ROUTES, strict=True)))
def test_the_optimum_is_that_of_lbfgsb(l1, l2, storage, route, counts, monkeypatch):
    for name, value in ROUTES[route].items():
        monkeypatch.setattr(f"fastreg.solvers.choose.{name}", value)
    strides, model = [], proximal.OnHessian
    monkeypatch.setattr(proximal, "OnHessian", lambda *a: strides.append(a[1].stride) or model(*a))
    objective = Objective(loss="poisson", averaged=True, l1=l1, l2=l2, lower=LOWER, upper=UPPER)
    solution = solve_glm(STORAGES[storage](*counts), objective)
    assert (bool(strides), any(strides)) == (route != "no_hessian", route == "sampled")
    coef, optimum = poisson_optimum(*counts, l1, l2, LOWER, UPPER)
    assert solution.converged and solution.gap_is_bound == bool(l1 or l2)
    assert -1e-12 < solution.objective / optimum - 1 <= solution.gap + 1e-12
    assert_allclose(solution.coef[0], coef, atol=1e-7 if route == "small" else 2e-3)
    on_a_bound = (coef == LOWER) | (coef == UPPER)
    assert on_a_bound.sum() >= 4
    assert_array_equal(solution.coef[0, on_a_bound], coef[on_a_bound])


def test_standardize_scales_the_penalty_and_not_the_bounds(counts):
    X, y, weight = counts
    scale = np.sqrt(np.cov(X.T, aweights=weight, bias=True).diagonal())
    units = 10.0 ** np.arange(-4, 4)
    bounds = {"lower_bounds": LOWER / units, "upper_bounds": UPPER / units}
    model = fr.GeneralizedLinearRegressor(
        family="poisson", alpha=0.1, l1_ratio=0.5, standardize=True, **bounds
    ).fit(X * units, y, weight)
    coef, _ = poisson_optimum(*counts, 0.05 * scale, 0.05 * scale**2, LOWER, UPPER)
    assert_allclose(model.coef_ * units, coef, atol=1e-7)


@pytest.mark.parametrize("max_iter", [0, 1, 100])
def test_boxes_alone_give_a_true_gap_even_far_from_the_optimum(max_iter, counts):
    lower, upper = LOWER.clip(-1), UPPER.clip(max=1)
    objective = Objective(loss="poisson", averaged=True, lower=lower, upper=upper)
    solution = solve_glm(as_source(*counts), objective, max_iter=max_iter)
    optimum = poisson_optimum(*counts, 0, 0, lower, upper)[1]
    assert solution.gap_is_bound and solution.objective / optimum - 1 <= solution.gap + 1e-12
    assert ((lower <= solution.coef) & (solution.coef <= upper)).all()
    assert max_iter == 1 or solution.converged == bool(max_iter)


def test_a_box_too_wide_to_matter_changes_nothing(counts):
    boxed = solve_glm(as_source(*counts), Objective(loss="poisson", lower=-1e300, upper=1e300))
    assert boxed.converged
    assert_allclose(boxed.coef, solve_glm(as_source(*counts), Objective(loss="poisson")).coef)


def test_many_correlated_columns_match_bounded_least_squares(rng):
    X = rng.normal(size=(400, 300)) + 3 * rng.normal(size=(400, 1))
    y = X @ rng.normal(size=300) + rng.normal(size=400)
    solution = solve_glm(as_source(X, y), Objective(positive=True, upper=1, fit_intercept=False))
    assert solution.converged and solution.gap_is_bound
    assert_allclose(solution.coef[0], lsq_linear(X, y, (0, 1), "bvls").x, atol=1e-8)


def test_a_loss_of_ones_own_meets_the_kkt_conditions(counts):
    class LogCosh(Loss):
        def derivatives(self, y, margin):
            slope = np.tanh(miss := margin - y)
            return np.logaddexp(miss, -miss) - np.log(2), slope, 1 - slope**2

    X, y, _ = counts
    solution = solve_glm(as_source(X, y), Objective(loss=LogCosh(), lower=LOWER, upper=UPPER))
    assert solution.converged and not solution.gap_is_bound
    coef = solution.coef[0]
    slopes = np.tanh(X @ coef + solution.intercept - y) / len(y)
    assert_allclose((coef - slopes @ X).clip(LOWER, UPPER), coef, atol=1e-7)
    assert abs(slopes.sum()) < 1e-7


def test_equal_bounds_act_as_an_offset(counts, rng):
    X, y, _ = counts
    offset = rng.uniform(5, 12, len(y))
    bounds = {"lower_bounds": [1] + 8 * [-inf], "upper_bounds": [1] + 8 * [inf]}
    pinned = fr.GeneralizedLinearRegressor(family="poisson", **bounds).fit(np.c_[offset, X], y)
    plain = fr.PoissonRegressor(alpha=0).fit(X, y, offset=offset)
    assert_allclose(np.r_[pinned.coef_, pinned.intercept_], np.r_[1, plain.coef_, plain.intercept_])


def test_a_constant_column_takes_its_bound_nearest_to_zero(counts):
    X, y, _ = counts
    objective = Objective(loss="poisson", l2=1, lower=[2] + 8 * [-inf])
    found = solve_glm(as_source(np.c_[np.full(len(y), 3.0), X], y), objective)
    plain = solve_glm(as_source(X, y), Objective(loss="poisson", l2=1))
    assert_allclose(found.coef[0], np.r_[2, plain.coef[0]], atol=1e-9)
    assert_allclose(
        [found.intercept + 6, [found.objective - 2]], [plain.intercept, plain.objectives]
    )


@pytest.mark.parametrize(
    ("bounds", "status"),
    [({"upper": 5}, "separated"), ({"lower": -8}, "converged"), ({"lower": -500}, "converged")],
)
def test_only_an_open_end_can_separate(bounds, status, counts):
    X, y, _ = counts
    X[:, 3] = (y == 0) & (np.arange(len(y)) < 100)
    solution = solve_glm(as_source(X, y), Objective(loss="poisson", **bounds))
    assert (solution.status, solution.separating) == (status, (3,) * (status == "separated"))
    if status == "converged":
        lower = np.full(8, bounds["lower"])
        optimum = poisson_optimum(X, y, np.ones(len(y)), 0, 0, lower, np.full(8, inf))[1]
        assert solution.objective <= len(y) * optimum * (1 + 1e-6)


def test_a_column_of_categories_gives_its_bounds_to_each_level(counts):
    X, y, _ = counts
    frame = pd.DataFrame(
        {"kind": pd.Categorical(np.array([*"abc"])[np.arange(600) % 3]), "x": X[:, 0]}
    )
    model = fr.GeneralizedLinearRegressor(family="poisson", alpha=0.01, lower_bounds=[0, -0.1])
    coded = model.fit(frame, y).coef_
    model.set_params(lower_bounds=[0, 0, 0, -0.1])
    assert_allclose(
        coded, model.fit(np.c_[pd.get_dummies(frame.kind), frame.x], y).coef_, atol=1e-9
    )
    assert_allclose(coded, model.fit(frame, y).coef_)


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"lower": [0, np.nan]}, "lower bounds must be"),
        ({"lower": inf}, "-inf where there is none"),
        ({"upper": [[1]]}, "upper bounds must be"),
        ({"upper": [1, None]}, "inf where there is none"),
        ({"lower": [0]}, "1 lower bounds, but X has 8"),
        ({"lower": UPPER.clip(max=9), "upper": 1}, "feature 0 .* above its upper"),
        ({"positive": True, "upper": UPPER}, "feature 3 .* above its upper"),
    ],
)
def test_bad_bounds_cost_no_pass(bounds, message, counts):
    source = as_source(*counts).counted()
    with pytest.raises(ValueError, match=message):
        solve_glm(source, Objective(**bounds))
    assert not source.n_passes


@pytest.mark.parametrize("name", ["least_squares", "elastic_net", "sgd", "logistic"])
def test_other_solvers_refuse_bounds(name, counts):
    objective = Objective(loss="log_loss" if name == "logistic" else "squared_error", upper=1)
    with pytest.raises(ValueError, match="no lower or upper bounds"):
        getattr(solvers, f"solve_{name}")(as_source(counts[0], 1.0 * (counts[1] > 0)), objective)
