"""The quasi-families and the estimate of theta, against statsmodels."""

import math

import numpy as np
import pandas as pd
import pytest
import reference
import statsmodels.api as sm
from numpy.testing import assert_allclose
from panels import with_dummies
from sklearn.exceptions import ConvergenceWarning

import fastreg as fr
from fastreg.solvers.losses.families import FAMILIES

ESTIMATE = "negative.binomial(estimate)"


def glm(family, **options):
    return fr.GeneralizedLinearRegressor(family=family, **options)


def by_likelihood(X, y, start, **options):
    return sm.NegativeBinomial(y, X, **options).fit(start, method="newton", disp=0)


def test_quasipoisson_on_doctors_visits(reference_data, tmp_path):
    X, y = reference.randhie(reference_data)
    want = sm.GLM(y, sm.add_constant(X), sm.families.Poisson()).fit(scale="X2")
    fr.save(glm("quasipoisson").fit(X, y), tmp_path / "model.npz")
    found = fr.load(tmp_path / "model.npz").summary()
    assert_allclose([*found.stderr, found.dispersion], [*want.bse, want.scale], 1e-4)
    assert found.log_likelihood is None and found.aic is None and "quasi-Poisson" in repr(found)


@pytest.mark.parametrize("most_trials", [1, 9])
def test_quasibinomial(rng, most_trials):
    X, trials = rng.normal(size=(300, 2)), rng.integers(most_trials, size=300) + 1
    y = rng.binomial(trials, 1 / (1 + np.exp(-X[:, 0] + rng.normal(size=300)))) / trials
    family = sm.families.Binomial(sm.families.links.Probit())
    want = sm.GLM(y, sm.add_constant(X), family, var_weights=trials).fit(scale="X2")
    for weights in "precision", "counts":
        found = glm("quasibinomial", link="probit").fit(X, y, trials).summary(weights=weights)
        assert_allclose([*found.stderr, found.dispersion], [*want.bse, want.scale], 1e-3)
        assert found.log_likelihood is None


def test_theta_on_doctors_visits(reference_data, tmp_path):
    X, y = reference.randhie(reference_data)
    fr.save(glm(ESTIMATE, tol=1e-10).fit(X, y), tmp_path / "model.npz")
    model = fr.load(tmp_path / "model.npz")
    want = by_likelihood(sm.add_constant(X), y, [0.6, *np.zeros(9), 1.3])
    found = model.summary()
    assert model.family == ESTIMATE and not model.warm_start
    assert_allclose([*found.coef, model.family_.theta], want.params, 1e-4)
    assert_allclose([found.log_likelihood, found.aic], [want.llf, want.aic], 1e-9)


@pytest.mark.parametrize(("theta", "mean"), [(0.4, 3), (20, 3), (1e-4, 1e5)])
def test_theta_with_effects_weights_and_an_offset(rng, theta, mean):
    frame = pd.DataFrame({"x": rng.normal(size=600), "g": rng.integers(6, size=600)})
    hours, repeats = rng.uniform(1, 2, 600), rng.integers(3, size=600)
    y = rng.poisson(rng.gamma(1 / theta, theta * mean * hours * np.exp((frame.x + frame.g) / 9)))
    rows = np.arange(600).repeat(repeats)
    start = [0.1, *np.log(mean) + np.arange(6) / 9, theta]
    want = by_likelihood(with_dummies(frame, ["g"])[rows], y[rows], start, exposure=hours[rows])
    for route in "absorb", "categorical":
        model = glm(ESTIMATE, tol=1e-10, **{route: ["g"]}).fit(frame, y, repeats, exposure=hours)
        assert_allclose([model.coef_[0], model.family_.theta], want.params[[0, -1]], 1e-4)


def test_counts_without_overdispersion_get_the_poisson_fit(rng):
    X, y = rng.normal(size=(300, 1)), rng.binomial(9, 0.5, 300)
    with pytest.warns(ConvergenceWarning, match="not overdispersed"):
        model = glm(ESTIMATE).fit(X, y)
    assert model.family_ == fr.Tweedie(1.0)
    assert_allclose(model.predict(X), glm("poisson").fit(X, y).predict(X), 1e-4)


def test_only_a_plain_fit_estimates_theta(rng):
    with pytest.raises(ValueError, match="Only the fit of a GeneralizedLinearRegressor"):
        fr.GeneralizedLinearRegressorCV(family=ESTIMATE).fit(rng.normal(size=(20, 1)), [1, 5] * 10)


@pytest.mark.parametrize("y", [[0, 1, 3, 1, 2], [0, 0.5, 3, 1, 2], [0, 1, 1e30], [0, 0]])
def test_poissons_likelihood_is_the_same_with_and_without_its_table(y):
    expected = [math.log(2) * count - 2 - math.lgamma(count + 1) for count in y]
    found = FAMILIES["poisson"].log_likelihood(np.array(y, float), np.full(len(y), 2.0))
    assert_allclose(found, expected, 1e-14)
