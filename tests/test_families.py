"""The families and their estimators, against finite differences, statsmodels and scikit-learn."""

import numpy as np
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import mean_tweedie_deviance

import fastreg as fr
from fastreg.data.storage import Coefficients
from fastreg.solvers import Loss, as_source
from fastreg.solvers.glm.blocks import plain_sums
from fastreg.solvers.losses.families import family_named
from fastreg.solvers.losses.fused import weighted_derivatives
from fastreg.solvers.losses.links import LINKS
from fastreg.solvers.losses.rows import weighted, with_offset

Glm, peers, links = fr.GeneralizedLinearRegressor, sm.families, sm.families.links
NAMES = [
    *("normal", "binomial", "poisson", "gamma", "inverse.gaussian", "negative.binomial(0.4)"),
    *("tweedie(1.3)", "tweedie(0.5)", "tweedie(-1)"),
]
PEERS = {
    ("normal", "auto"): peers.Gaussian(),
    ("normal", "log"): peers.Gaussian(links.Log()),
    ("poisson", "auto"): peers.Poisson(),
    ("gamma", "auto"): peers.Gamma(links.Log()),
    ("inverse.gaussian", "auto"): peers.InverseGaussian(links.Log()),
    ("tweedie(1.3)", "auto"): peers.Tweedie(var_power=1.3),
    ("negative.binomial(0.4)", "auto"): peers.NegativeBinomial(alpha=0.4),
    ("binomial", "auto"): peers.Binomial(),
    ("binomial", "probit"): peers.Binomial(links.Probit()),
    ("binomial", "cloglog"): peers.Binomial(links.CLogLog()),
}


def outcomes(loss, rng, n):
    y = rng.choice([0, 0, 0.01, 0.3, 1, 1, 4, 9], n)
    return np.where(loss.accepts(y), y, 0.5)


def margins_for(link, rng, n):
    return np.array([LINKS[link].margin(mean) for mean in rng.uniform(0.02, 0.98, n)])


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("name", NAMES)
def test_derivatives_match_finite_differences(name, link, rng):
    loss = family_named(name, link)
    y, margin = outcomes(loss, rng, 300), margins_for(link, rng, 300)
    (value, slope, curvature), above, below = (
        np.array(loss.derivatives(y, margin + step)) for step in (0, 1e-6, -1e-6)
    )
    assert_allclose((above - below)[:2] / 2e-6, [slope, curvature], rtol=1e-5, atol=1e-5)
    assert_allclose(loss.curvature(y, margin), curvature, rtol=1e-9, atol=1e-12)
    mean, rise, _ = LINKS[link].derivatives(margin)
    assert_allclose(slope, (mean - y) / loss.variance(mean) * rise, atol=1e-12)
    assert_allclose(loss.information(margin), rise**2 / loss.variance(mean))
    assert not loss.convex or curvature.min() > -1e-12
    assert loss.convex or link not in ("log", "identity") or curvature.min() < 0
    if name.startswith(("tweedie(-", "tweedie(1")):
        assert 2 * value.mean() == pytest.approx(mean_tweedie_deviance(y, mean, power=loss.power))


@pytest.mark.parametrize(
    "pair", [*(p for p in PEERS if family_named(*p).convex), ("poisson", "identity")], ids=str
)
def test_the_divergence_bounds_the_true_one(pair, rng):
    loss = family_named(*pair)
    y, margin = outcomes(loss, rng, 20), margins_for(loss.link, rng, 20)
    value, slope, curvature = loss.derivatives(y, margin)
    moved = curvature * rng.uniform(-0.3, 0.3, 20) * (margin if pair[1] == "identity" else 1)
    with np.errstate(all="ignore"):
        bound = loss.divergence(y, margin, moved)[0]
    assert np.isfinite(bound).sum() > 15
    for i in range(20):

        def excess(m, i=i):
            at = loss.derivatives(y[i : i + 1], np.array([m]))[0][0]
            return at - value[i] - (slope[i] + moved[i]) * (m - margin[i])

        low = margin[i] / 9 if pair[1] == "identity" else margin[i] - 3
        assert -minimize_scalar(excess, bounds=(low, margin[i] + 3)).fun <= bound[i] + 1e-12


@pytest.mark.kernels
@pytest.mark.parametrize("storage", ["dense", "wide", "sparse", "coded"])
@pytest.mark.parametrize("name", NAMES[:-1])
def test_kernels_match_the_plain_losses(name, storage, rng):
    loss, n = family_named(name), 53
    X, y = rng.normal(size=(n, 300 if storage == "wide" else 11)), outcomes(loss, rng, n)
    X[:, 0], weight, offset = rng.integers(3, size=n), rng.random(n), rng.normal(size=n) * 9
    weight[5], offset[5] = 0, 2000
    for extras in {}, {"sample_weight": weight, "offset": offset}:
        source = as_source(sp.csr_array(X) if storage == "sparse" else X, y, **extras)
        block = next(source.categorised([0] if storage == "coded" else None).blocks())
        model = Coefficients(rng.normal(size=(1, block.X.shape[1])) / 9, np.array([0.3]))
        with np.errstate(all="ignore"):
            fused, plain = loss.fused_sums(block, model), plain_sums(loss, model, block)
        for found, expected in zip(fused[:4], plain[:4], strict=True):
            assert_allclose(found, expected, rtol=0, atol=1e-13 * np.abs(expected).max())
        margin = with_offset(block.storage.matvec(model), block)
        with np.errstate(all="ignore"):
            value, *rows = (weighted(own, block) for own in loss.derivatives(y, margin))
        each = weighted_derivatives(loss, margin, block)
        for found, expected in zip(each, [value.sum(), *rows], strict=True):
            assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("pair", PEERS, ids=str)
def test_unscaled_visits_match_statsmodels(pair):
    data = sm.datasets.randhie.load_pandas()
    X, y = data.exog.to_numpy()[::4] * np.geomspace(1e-3, 1e4, 9), data.endog.to_numpy()[::4]
    loss = family_named(*pair)
    y = np.minimum(y, 4) / 4 if pair[0] == "binomial" else y + (not loss.accepts(y).all())
    peer = sm.GLM(y, sm.add_constant(X / X.std(axis=0)), PEERS[pair]).fit(tol=1e-12)
    model = Glm(family=pair[0], link=pair[1]).fit(X, y)
    assert_allclose([model.intercept_, *model.coef_ * X.std(axis=0)], peer.params, atol=1e-6)
    assert model.score(X, y) == pytest.approx(1 - peer.deviance / peer.null_deviance)


@pytest.mark.parametrize(
    ("name", "options"),
    [("PoissonRegressor", {}), ("GammaRegressor", {}), ("TweedieRegressor", {})]
    + [("TweedieRegressor", {"power": power}) for power in (0.5, 1.5, 3)]
    + [("TweedieRegressor", {"power": 1, "link": "identity"})],
)
def test_objectives_and_scores_are_scikit_learns(name, options, rng):
    X, weight = rng.normal(size=(200, 3)), rng.random(200)
    y = rng.gamma(9, np.exp(X[:, 0] / 9))
    peer = getattr(linear_model, name)(tol=1e-9, max_iter=999, **options).fit(X, y, weight)
    model = getattr(fr, name)(**options).fit(X, y, weight)
    assert_allclose(model.predict(X), peer.predict(X), rtol=1e-5)
    assert model.score(X, y, weight) == pytest.approx(peer.score(X, y, weight), abs=1e-6)


@pytest.mark.parametrize(("unit", "size"), [(1e6, 1), (1, 0.005), (1e3, 1e12)])
def test_poisson_on_an_unscaled_column_rare_counts_or_huge_ones(unit, size, rng):
    x = rng.normal(size=4000)
    X, y = (x[:, None] + 5) * unit, rng.poisson(size * np.exp(x))
    errors = y - fr.PoissonRegressor(alpha=0).fit(X, y).predict(X)
    assert max(abs(errors.sum()), abs(errors @ x)) < 1e-9 * y.sum()


def test_tweedie_with_nearly_all_zeros(rng):
    X, y = rng.normal(size=(3000, 2)), np.r_[rng.gamma(2, 1e4, 9), np.zeros(2991)]
    model = fr.TweedieRegressor(power=1.8, alpha=0).fit(X, y)
    deviance = mean_tweedie_deviance(y, model.predict(X), power=1.8)
    assert 2 * model.solution_.objective == pytest.approx(deviance) and model.score(X, y) > 0


@pytest.mark.parametrize("name", NAMES)
def test_a_constant_y_is_met(name, rng):
    X = rng.normal(size=(50, 2))
    assert_allclose(Glm(family=name).fit(X, np.full(50, 0.3)).predict(X), 0.3)


@pytest.mark.parametrize(
    "pair", [p for p in PEERS if family_named(*p).escape_side(np.zeros(1))[0]], ids=str
)
def test_a_level_without_events_is_named(pair, rng):
    if not family_named(*pair).accepts(np.zeros(1))[0]:
        pytest.skip("y cannot be 0")
    X, y = np.c_[rng.normal(size=300), np.arange(300) < 9], rng.integers(2, size=300) * 1.0
    y[:9], model = 0, Glm(family=pair[0], link=pair[1])
    rest = model.fit(X[9:, :1], y[9:]).coef_[0]
    with pytest.warns(ConvergenceWarning, match="separated by column 1"):
        assert model.fit(X, y).coef_[0] == pytest.approx(rest, abs=1e-4)


@pytest.mark.parametrize(
    ("family", "link", "end"), [("poisson", "identity", 0), ("binomial", "log", 1)]
)
def test_an_optimum_at_the_edge_of_the_mean_is_not_called_converged(family, link, end, rng):
    X, y = np.c_[rng.normal(size=300), np.arange(300) < 9], rng.integers(2, size=300) * 1.0
    y[:9] = end
    with pytest.warns(ConvergenceWarning):
        Glm(family=family, link=link).fit(X, y)


class LogCosh(Loss):
    convex = True

    def derivatives(self, y, margin):
        slope = np.tanh(miss := margin - y)
        return np.logaddexp(miss, -miss) - np.log(2), slope, 1 - slope**2


def test_a_loss_of_your_own_gets_a_bound_and_is_not_saved(rng, tmp_path):
    X = rng.normal(size=(200, 2))
    model = Glm(family=LogCosh(), alpha=1e-4).fit(X, y := X @ [1, 2] + rng.normal(size=200) / 9)
    assert model.solution_.gap_is_bound and model.score(X, y) > 0.99
    with pytest.raises((TypeError, ValueError), match="LogCosh"):
        fr.save(model, tmp_path / "own.npz")


def test_the_fitted_family_outlives_its_parameters_and_a_file(rng, tmp_path):
    X, y = rng.normal(size=(50, 2)), rng.random(50)
    model = Glm(family="binomial", link="probit").fit(X, y)
    expected = model.predict(X)
    fr.save(model.set_params(link="logit"), tmp_path / "model.npz")
    assert_allclose(fr.load(tmp_path / "model.npz").predict(X), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "poisson"}, "-1 at row 3.*Poisson family it must be at least 0"),
        ({"family": "gamma"}, "0 at row 1.*above 0"),
        ({"family": "binomial"}, "2 at row 2.*from 0 to 1"),
        ({"family": "cauchy"}, "family must be one of"),
        ({"family": "negative.binomial(0)"}, "theta must be"),
        ({"link": "sqrt"}, "link must be"),
        ({"family": LogCosh(), "link": "log"}, "no effect on LogCosh"),
    ],
)
def test_bad_requests_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Glm(**options).fit(np.arange(4.0)[:, None], [1, 0, 2, -1])
