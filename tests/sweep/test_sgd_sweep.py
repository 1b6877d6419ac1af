"""Gradient descent under "auto": loss x penalty x batch size x storage x data, beside BFGS."""

import numpy as np
import pytest
from scipy.optimize import minimize
from sgd_losses import PROBLEMS, estimator, losses_and_slopes

import fastreg as fr
from sweep import designs, pick, seeds
from sweep.verdict import fit_and_listen, judge, margins

L1_SHARE = {"l2": 0.0, "l1": 1.0, "elasticnet": 0.5}
# A descent by rows has a rate for each column, which is no help among nearly dependent ones.
WELL_CONDITIONED = (
    *(designs.plain, designs.duplicates, designs.constant, designs.one_hot),
    *(designs.mixed_units, designs.unix_time, designs.sparse),
)
ILL_CONDITIONED = designs.spectra, designs.low_rank, designs.correlated


class Case:
    def __init__(self, rng, kinds, storages=designs.STORAGES):
        self.design = design = designs.draw_design(rng, kinds, ["tall"], storages=storages)
        # The perceptron's optimum is the zero model.
        solvable = [problem for problem in PROBLEMS if problem[0] != "perceptron"]
        self.loss, self.n_classes = pick(rng, *pick(rng, solvable[:4], solvable[4:]))
        y = design.signal + pick(rng, 0, 0.1, 1) * rng.normal(size=len(design.X))
        if self.n_classes:
            self.y = y.argsort().argsort() * self.n_classes // len(y)
        else:
            self.y = pick(rng, 2, 30) * (y + pick(rng, 0, 100))
        self.penalty = pick(rng, *L1_SHARE)
        self.alpha = pick(rng, 0.003, 0.03, 0.3) * design.weight.mean()

    def __repr__(self):
        return f"{self.loss}, {self.n_classes}, {self.penalty}, {self.alpha:.2g}, {self.design}"

    def model(self, **params):
        fixed = {"penalty": self.penalty, "alpha": self.alpha, "l1_ratio": 0.5, "random_state": 0}
        return estimator(self.loss, self.n_classes, **fixed, **params)

    def objective(self, scores, coef):
        """Its value, and its slopes in the margins and, for the penalty, in the coefficients."""
        shares = self.design.weight / np.count_nonzero(self.design.weight)
        losses, slopes = losses_and_slopes(self.loss, self.n_classes, scores, self.y)
        l1, l2 = self.alpha * L1_SHARE[self.penalty], self.alpha * (1 - L1_SHARE[self.penalty])
        value = shares @ losses.sum(axis=1) + l1 * np.abs(coef).sum() + l2 / 2 * np.sum(coef**2)
        return value, shares[:, None] * slopes, l1 * np.sign(coef) + l2 * coef

    def reached(self, model):
        coef = np.atleast_2d(model.coef_)
        scores = [margins(self.design.X, *row) for row in zip(coef, model.intercept_, strict=True)]
        return self.objective(np.array(scores, np.float64).T, coef)[0]

    def optimum(self, model):
        """By dense BFGS, which copes with kinks, from scratch and from beside the model."""
        X, k = self.design.X, 3 if self.n_classes == 3 else 1
        scale = np.maximum(X.std(axis=0), 0.1)  # the penalty holds a narrow column down
        Z, unit = (X - X.mean(axis=0)) / scale, self.design.weight.mean()

        def relative(flat):
            rows = flat.reshape(k, -1)
            value, by_row, by_coef = self.objective(
                Z @ rows[:, 1:].T + rows[:, 0], rows[:, 1:] / scale
            )
            gradient = np.c_[by_row.sum(axis=0), by_row.T @ Z + by_coef / scale]
            return value / unit, gradient.ravel() / unit

        blank, coef = np.full((k, X.shape[1] + 1), 0.01), np.atleast_2d(model.coef_)
        blank[:, 0] = 0 if self.n_classes else self.y.mean()
        beside = np.c_[model.intercept_ + coef @ X.mean(axis=0), coef * scale] + 1e-4
        options = {"jac": True, "method": "BFGS", "options": {"maxiter": 200}}
        return unit * min(minimize(relative, x.ravel(), **options).fun for x in (blank, beside))


@seeds(25)
def test_batch_descent_converges_within_tol(seed):
    case = Case(np.random.default_rng(seed), WELL_CONDITIONED + ILL_CONDITIONED)
    model = case.model(batch_size=None, max_iter=5000)
    X, y, weight = case.design.held(case.y)
    _, warned = fit_and_listen(model.fit, X, y, sample_weight=weight)
    judge(model.solution_, warned, case.reached(model), case.optimum(model), tol=1e-3, digits=5)


@seeds(25)
def test_a_fit_at_the_defaults_is_near_the_optimum_and_knows_how_near(seed):
    rng = np.random.default_rng(seed)
    case = Case(rng, WELL_CONDITIONED + ILL_CONDITIONED)
    model = case.model(batch_size=pick(rng, 1, 16), n_jobs=1)
    X, y, weight = case.design.held(case.y)
    _, warned = fit_and_listen(model.fit, X, y, sample_weight=weight)
    allowed = min(model.solution_.gap + 0.005, 0.03)
    judge(model.solution_, warned, case.reached(model), case.optimum(model), tol=allowed, digits=5)


def assert_approaches_the_optimum(case, descend):
    """A slow descent gets there in the end. A biased one does not."""
    optimum = case.optimum(model := descend(100))
    for epochs in 500, 2500:
        if case.reached(model) > 1.02 * optimum:
            model = descend(epochs)
    assert case.reached(model) <= 1.02 * optimum


@pytest.mark.parametrize("seed", [84, 96])
def test_rows_close_to_a_kink_are_not_outweighed_by_the_penalty(seed, monkeypatch):
    test_epochs_approach_the_optimum(seed, monkeypatch)


@seeds(20)
def test_epochs_approach_the_optimum(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    case = Case(rng, WELL_CONDITIONED)
    monkeypatch.setattr("fastreg.data.views.shuffling.BUFFER_SIZE", pick(rng, 2**10, 2**21))
    model = case.model(batch_size=pick(rng, 1, 8, 50), tol=None, n_jobs=1)
    X, y, weight = case.design.held(case.y)
    assert_approaches_the_optimum(
        case, lambda epochs: model.set_params(max_iter=epochs).fit(X, y, sample_weight=weight)
    )


@seeds(10)
def test_repeated_partial_fit_approaches_the_optimum(seed):
    rng = np.random.default_rng(seed)
    case = Case(rng, WELL_CONDITIONED, ["C", "csr"])
    model = case.model(batch_size=pick(rng, 1, 8, None))
    X, y, weight = case.design.held(case.y)
    classes = {"classes": range(case.n_classes)} if case.n_classes else {}

    def carry_on(epochs):
        for _ in range(epochs):
            model.partial_fit(X, y, sample_weight=weight, **classes)
        return model

    assert_approaches_the_optimum(case, carry_on)


@seeds(10)
def test_the_perceptron_follows_rosenblatts_rule(seed):
    d = designs.draw_design(np.random.default_rng(seed), WELL_CONDITIONED, ["tall"])
    signs = np.where(d.signal > np.median(d.signal), 1, -1)
    X, y, weight = d.held(signs)
    model = fr.Perceptron(shuffle=False, tol=None, max_iter=1).fit(X, y, sample_weight=weight)
    rows, expected = np.c_[d.X, np.ones(len(d.X))], np.zeros(d.X.shape[1] + 1)
    for row, sign, own in zip(rows, signs, d.weight, strict=True):
        expected += own * sign * row * (sign * row @ expected <= 0)
    found = np.append(model.coef_, model.intercept_)
    np.testing.assert_allclose(found, expected, atol=1e-9 * np.abs(expected).max())
