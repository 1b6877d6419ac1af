"""solve_glm and Loss, judged by optimality conditions and by statsmodels."""

import numpy as np
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

import fastreg as fr
from fastreg.solvers import Loss, Objective, as_source, solve_glm, solve_logistic
from fastreg.solvers.losses import NAMED
from fastreg.solvers.losses.checking import require_consistent


class LogCosh(Loss):
    def derivatives(self, y, margin):
        slope = np.tanh(miss := margin - y)
        return np.logaddexp(miss, -miss) - np.log(2), slope, 1 - slope**2


class Huber(Loss):
    """It has no curvature on many rows."""

    def derivatives(self, y, margin):
        slope = np.clip(miss := margin - y, -1, 1)
        return slope * (miss - slope / 2), slope, 1.0 * (abs(miss) < 1)


class Counts(Loss):
    """Poisson's, without the terms that keep it above 0."""

    def derivatives(self, y, margin):
        mean = np.exp(margin)
        return mean - y * margin, mean - y, mean


class IdentityLink(Loss):
    """Poisson's, where the margin is the mean itself and so must be positive."""

    def derivatives(self, y, margin):
        return margin - y - y * np.log(margin / y), 1 - y / margin, y / margin**2


def counts(rng, signal):
    return rng.poisson(np.exp(1 + signal)) * 1.0


def heavy_tailed(rng, signal):
    return 1e6 + 50 * signal + 3 * rng.standard_t(2, len(signal))


LOSSES = {
    "poisson": (NAMED["poisson"], counts),
    "log_loss": (NAMED["log_loss"], lambda rng, signal: 1.0 * (signal > rng.logistic(size=600))),
    "squared_error": (NAMED["squared_error"], heavy_tailed),
    "log_cosh": (LogCosh(), heavy_tailed),
    "huber": (Huber(), heavy_tailed),
    "counts": (Counts(), counts),
    "identity_link": (IdentityLink(), lambda rng, signal: 1 + rng.poisson(20 + 4 * signal)),
}
STORAGES = {
    "dense": lambda *data: as_source(*data),
    "sparse": lambda X, *rest: as_source(sp.csr_array(X), *rest),
    "stream": lambda *data: fr.chunks(lambda: zip(*(np.split(a, 4) for a in data), strict=True)),
}
ROUTES = {
    "small": {},
    "sampled": {"SMALL_GLM": 0, "LEAST_SAMPLE": 8, "SAMPLED_ROWS_PER_FEATURE": 10},
    "no_hessian": {"SMALL_GLM": 0, "LARGEST_HESSIAN": 0},
}


def unscaled(rng, n=600, p=6):
    Z = rng.normal(size=(n, p))
    X = (Z + rng.uniform(-3, 3, p)) * np.geomspace(1e-2, 1e4, p) * (rng.random((n, p)) < 0.95)
    return X, (X - X.mean(axis=0)) / X.std(axis=0) @ rng.uniform(-0.4, 0.4, p)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0, 3), (3, 0)])
@pytest.mark.parametrize("name", LOSSES)
def test_any_loss_reaches_its_optimum(name, l1, l2, route, rng, monkeypatch):
    for threshold, value in ROUTES[route].items():
        monkeypatch.setattr(f"fastreg.solvers.choose.{threshold}", value)
    (loss, outcome), (X, signal) = LOSSES[name], unscaled(rng)
    y, weight = outcome(rng, signal) * 1.0, rng.integers(3, size=len(X)) * 1.0
    objective = Objective(loss=loss, l1=l1, l2=l2)
    best = solve_glm(as_source(X, y, weight), objective, tol=1e-12)
    coef = best.coef[0]
    value, slope, _ = (weight * part for part in loss.derivatives(y, X @ coef + best.intercept))
    gradient = slope @ (X - X.mean(axis=0)) + l2 * coef
    breach = np.where(coef == 0, (abs(gradient) - l1).clip(0), gradient + l1 * np.sign(coef))
    assert abs(np.append(breach / X.std(axis=0), slope.sum())).max() < 1e-5 * abs(slope).sum()
    optimum = value.sum() + l1 * abs(coef).sum() + l2 * coef @ coef / 2
    for store in STORAGES.values():
        found = solve_glm(store(X, y, weight), objective)
        assert found.converged and found.objective == pytest.approx(optimum, rel=1e-6)
        assert found.gap_is_bound == bool(name in NAMED and l1 + l2)
        assert not found.gap_is_bound or found.objective / optimum - 1 <= found.gap + 1e-11
        assert route != "no_hessian" or found.solver != "newton"


@pytest.mark.parametrize("size", [0.05, 1, 1e7])
@pytest.mark.parametrize("loss", ["poisson", Counts()], ids=["named", "own"])
def test_poisson_with_an_offset_matches_statsmodels(loss, size, rng):
    (X, signal), offset = unscaled(rng), rng.uniform(-3, 3, 600)
    y = rng.poisson(size * np.exp(2 * signal + offset))
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Poisson(), offset=offset).fit()
    found = solve_glm(as_source(X, y, offset=offset), Objective(loss=loss))
    assert found.converged
    assert_allclose([*found.intercept, *found.coef[0]], peer.params, rtol=1e-6)
    assert loss != "poisson" or found.objective == pytest.approx(peer.deviance / 2)


@pytest.mark.parametrize("l1", [0, 1])
@pytest.mark.parametrize("route", ROUTES)
def test_logistic_regression_takes_an_offset(route, l1, rng, monkeypatch):
    for threshold, value in ROUTES[route].items():
        monkeypatch.setattr(f"fastreg.solvers.choose.{threshold}", value)
    (X, signal), offset = unscaled(rng), rng.normal(size=600)
    y = signal + offset > rng.logistic(size=600)
    source = as_source(X, y, offset=offset)
    found = solve_logistic(source, Objective(loss="log_loss", l1=l1), tol=1e-12)
    slope, coef = expit(X @ found.coef[0] + found.intercept + offset) - y, found.coef[0]
    breach = (slope @ X + l1 * np.sign(coef)) / X.std(axis=0)
    assert abs(breach[coef != 0]).max() < 1e-3 and (coef != 0).sum() > 3
    with pytest.raises(ValueError, match="offset"):
        solve_logistic(source, Objective(loss="log_loss"), 3)


def test_a_first_step_that_overflows_is_shortened(rng):
    X = np.c_[np.ones(600), rng.normal(size=600)]
    y = rng.poisson(np.exp(X @ [20, 1]))
    found = solve_glm(as_source(X, y), Objective(loss="poisson", fit_intercept=False))
    assert found.converged
    assert_allclose(found.coef[0], [20, 1], atol=1e-4)


@pytest.mark.parametrize("loss", ["squared_error", LogCosh(), Huber()], ids=lambda loss: "")
def test_an_exact_fit_converges(loss, rng):
    X = unscaled(rng)[0]
    found = solve_glm(as_source(X, 7 + X.sum(axis=1)), Objective(loss=loss))
    assert found.converged
    assert_allclose(found.coef, 1, rtol=1e-4)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("loss", ["poisson", Counts()], ids=["named", "own"])
def test_a_flag_whose_counts_are_all_zero_is_named(loss, route, rng, monkeypatch):
    for threshold, value in ROUTES[route].items():
        monkeypatch.setattr(f"fastreg.solvers.choose.{threshold}", value)
    X, signal = unscaled(rng)
    y, X[:, 4] = counts(rng, signal), np.arange(600) < 9
    y[:9] = 0
    found = solve_glm(as_source(X, y), Objective(loss=loss))
    assert found.status == "separated" and found.separating == (4,)
    rest = solve_glm(as_source(np.delete(X[9:], 4, axis=1), y[9:]), Objective(loss=loss))
    assert found.objective == pytest.approx(rest.objective, rel=1e-5)


@pytest.mark.parametrize("name", NAMED)
def test_named_losses_match_finite_differences(name, rng):
    (loss, outcome), margin = LOSSES[name], rng.normal(size=600)
    y = outcome(rng, margin) % 1e3
    (_, slope, curvature), above, below = (
        np.array(loss.derivatives(y, margin + step)) for step in (0, 1e-4, -1e-4)
    )
    assert_allclose((above - below)[:2] / 2e-4, [slope, curvature], rtol=1e-6, atol=1e-6)


class Mistaken(Loss):
    """A squared error under the log link, whose slope is multiplied by `slip(miss, mean)`."""

    def __init__(self, slip):
        self.slip = slip

    def derivatives(self, y, margin):
        miss = (mean := np.exp(margin)) - y
        return miss**2 / 2, miss * mean * self.slip(miss, mean), mean**2


SLIPS = {
    "sign": lambda miss, mean: -1,
    "factor": lambda miss, mean: 1.05,
    "chain rule": lambda miss, mean: 1 / mean,
    "one branch": lambda miss, mean: np.where(miss > 0, 1, 2),
}


@pytest.mark.parametrize("slip", SLIPS)
@pytest.mark.parametrize("size", [1e-3, 1, 1e6])
def test_a_slope_that_disagrees_with_the_value_is_refused(slip, size, rng):
    X, y = rng.normal(size=(200, 2)), rng.gamma(3, size=200)
    y *= size / y.mean()
    with pytest.raises(ValueError, match="slope of Mistaken disagrees with its value"):
        fr.GeneralizedLinearRegressor(family=Mistaken(SLIPS[slip])).fit(X, y)


@pytest.mark.parametrize("loss", [LogCosh(), Huber(), Counts(), IdentityLink()], ids=str)
def test_a_right_slope_passes_at_any_scale(loss, rng):
    for size in 10.0 ** np.arange(-20, 21):
        for y in size * rng.gamma(3, size=50), size + rng.gamma(3, size=50), np.full(50, size):
            with np.errstate(all="ignore"):
                require_consistent(loss, y)


class Misshapen(Loss):
    def derivatives(self, y, margin):
        return (margin - y) @ (margin - y) * np.ones(3), margin - y, 1.0


@pytest.mark.parametrize(
    ("objective", "y", "message"),
    [
        (Objective(loss="poisson"), [1, 2, -3, 4], "-3 at row 2.*at least 0"),
        (Objective(loss="poisson"), [0, 0, 0, 0], "intercept has no finite optimum"),
        (Objective(loss="log_loss"), [0, 1, 2, 1], "0 or 1"),
        (Objective(loss="hinge"), [0, 1, 0, 1], "instance of Loss"),
        (Objective(loss=LogCosh), [0, 1, 0, 1], "instance of Loss"),
        (Objective(loss=Misshapen()), [0, 1, 0, 1], "shaped like y"),
        (Objective(loss=IdentityLink(), fit_intercept=False), [1, 2, 3, 4], "starting margin"),
        (Objective(positive=True, upper=-1), [0, 1, 0, 1], "above its upper bound"),
    ],
)
def test_bad_requests_are_named(objective, y, message):
    with pytest.raises(ValueError, match=message):
        solve_glm(as_source(np.arange(8.0).reshape(4, 2), np.array(y)), objective)


def test_a_huge_y_without_an_intercept_does_not_loosen_the_gap(rng, monkeypatch):
    monkeypatch.setattr("fastreg.solvers.choose.SMALL_GLM", 0)  # so that nothing is polished
    X = rng.normal(size=(300, 3))
    y = rng.gamma(8, 1e15 * np.exp(X[:, 0]))
    expected = fr.GammaRegressor(alpha=0).fit(X, y)
    found = fr.GammaRegressor(alpha=0, fit_intercept=False).fit(np.c_[X, np.ones(300)], y)
    assert found.solution_.objective == pytest.approx(expected.solution_.objective, rel=2e-6)
