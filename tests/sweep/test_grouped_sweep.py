"""Group and multi-task penalties, beside iteratively reweighted ridge regression on the rows."""

from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.linear_model import MultiTaskElasticNet

import fastreg as fr
from fastreg.solvers.elastic_net import block_descent, group_bases
from sweep import pick, seeds
from sweep.test_elastic_net_sweep import draw_problem, oracle_for
from sweep.verdict import fit_and_listen, judge, margins


def squared(y, margin):
    return (margin - y) ** 2 / 2, margin - y, np.ones_like(y)


def binomial(y, margin):
    mean = np.exp(-np.logaddexp(0, -margin))
    return np.logaddexp(0, margin) - y * margin, mean - y, mean * (1 - mean)


@dataclass
class Oracle:
    """The mean loss plus `l2 @ coef**2 / 2`, plus each group's norm of `l1 * coef`."""

    plain: object  # the elastic net's oracle
    Y: np.ndarray  # a row for each target
    groups: np.ndarray
    loss: object = squared

    def norms(self, coef):
        squares = ((self.plain.l1 * coef) ** 2).sum(axis=0)
        return np.sqrt(np.bincount(self.groups, squares.astype(float)))

    def value(self, coef, fitted):
        losses = self.loss(self.Y, fitted)[0] @ self.plain.share
        return losses.sum() + self.norms(coef).sum() + (coef**2 @ self.plain.l2).sum() / 2

    def margins(self, coef, intercept):
        rows = zip(coef, np.broadcast_to(intercept, len(coef)), strict=True)
        return np.array([margins(self.plain.X, *row) for row in rows])

    def best(self, coef, intercept):
        """A norm lies below the parabola that touches it, so each step is a ridge regression."""
        X, _, share, l1, l2, fit_intercept, _ = vars(self.plain).values()
        A = X.astype(np.longdouble) - X[0] * fit_intercept
        A = np.column_stack([A - share @ A * fit_intercept, np.full(len(X), fit_intercept)])
        fitted, coef = self.margins(coef, intercept), coef.astype(np.longdouble)
        best = self.value(coef, fitted)
        slopes = (self.loss(self.Y, fitted)[1] * share @ A)[:, :-1]
        pressure = (np.divide(slopes, l1, out=0 * slopes, where=l1 > 0) ** 2).sum(axis=0)
        wants_in = np.bincount(self.groups, pressure.astype(float)) > 1
        for step_number in range(25):
            # A group at zero that would gain gets room to move.
            norms = np.maximum(self.norms(coef), 1e-3 * 0.1**step_number * best * wants_in)
            moves = np.append((norms[self.groups] > 0) | (l1 == 0), fit_intercept)
            ridge = np.append(l2 + l1**2 / np.where(norms > 0, norms, 1)[self.groups], 0)
            _, slope, curvature = self.loss(self.Y, fitted)
            step = np.zeros((len(coef), len(moves)))
            for t, root in enumerate(np.sqrt(share * curvature.clip(1e-12))):
                rows = np.vstack([A * root[:, None], np.diag(np.sqrt(ridge))])[:, moves]
                pull = np.sqrt(ridge) * np.append(coef[t], 0)
                miss = np.append(slope[t] * share / np.where(root > 0, root, 1), pull)
                sizes = np.sqrt((rows**2).sum(axis=0)).clip(1e-300)
                system = (rows / sizes).astype(float), -miss.astype(float)
                step[t, moves] = np.linalg.lstsq(*system, rcond=1e-11)[0] / sizes
            trials = [(coef + s * step[:, :-1], fitted + s * step @ A.T) for s in (4, 1, 0.1)]
            coef, fitted = min(trials, key=lambda trial: self.value(*trial))
            best = min(best, self.value(coef, fitted))
        return best


def draw(seed, monkeypatch):
    rng, design, y, options, solver = draw_problem(seed, monkeypatch)
    if pick(rng, True, False):  # as if it were large
        monkeypatch.setattr(block_descent, "_UNCOMPILED_ROUNDS", 0)
        monkeypatch.setattr(group_bases, "_LARGEST_BASIS", pick(rng, 3, 512, 512))
    p = design.X.shape[1]
    groups = pick(rng, np.arange(p) // pick(rng, 2, 5), rng.integers(0, p // 2, p))
    return rng, design, y, options, solver, np.unique(groups, return_inverse=True)[1]


def check(model, design, Y, groups, options, loss=squared):
    weights, ratio = np.sqrt(np.bincount(groups))[groups], model.l1_ratio
    plain = oracle_for(
        design, Y[0], options, model.alpha * ratio * weights, model.alpha * (1 - ratio)
    )
    del options["positive"]
    oracle = Oracle(plain, Y, groups, loss)
    _, warned = fit_and_listen(model.set_params(**options).fit, *design.held(Y.T.squeeze()))
    found = np.atleast_2d(model.coef_), model.intercept_
    reached = oracle.value(found[0], oracle.margins(*found))
    floor = 1e-14 * float((Y**2 @ plain.share).sum())
    allowances = {"floor": floor, "beyond_doubles": design.beyond_doubles}
    judge(model.solution_, warned, reached, oracle.best(*found), tol=1e-6, **allowances)


@seeds(40)
def test_group_lasso(seed, monkeypatch):
    rng, design, y, options, solver, groups = draw(seed, monkeypatch)
    model = fr.GroupLasso(groups, alpha=y.std() * 10 ** rng.uniform(-5, 0), solver=solver)
    check(model, design, y[None], groups, options)


@seeds(25)
def test_multi_task(seed, monkeypatch):
    rng, design, y, options, solver, groups = draw(seed, monkeypatch)
    Y = np.array([y, pick(rng, 0, 1, -2) * y + pick(rng, 0, 1) * rng.permutation(y)])
    alpha, ratio = y.std() * 10 ** rng.uniform(-5, 0), pick(rng, 1.0, 1.0, 0.999, 0.5)
    model = fr.MultiTaskElasticNet(alpha, l1_ratio=ratio, solver=solver)
    check(model, design, Y, np.arange(len(groups)), options)


@seeds(15)
def test_binomial_groups(seed, monkeypatch):
    rng, design, _, options, _, groups = draw(seed, monkeypatch)
    options["fit_intercept"] |= design.kind == "two_timestamps"  # or no Hessian tells them apart
    shares = 1 / (1 + np.exp(-design.signal - rng.normal(size=len(design.X))))  # never separated
    strength = {"alpha": 10 ** rng.uniform(-4, -0.5), "l1_ratio": pick(rng, 1.0, 1.0, 0.5)}
    model = fr.GeneralizedLinearRegressor(family="binomial", groups=groups, **strength)

    def deviance(y, margin):
        value, *derivatives = binomial(y, margin)
        return value + y * np.log(y) + (1 - y) * np.log1p(-y), *derivatives

    check(model, design, shares[None], groups, options, deviance)


def test_the_oracle_finds_the_optimum_from_afar(rng):
    X, Y = rng.normal(size=(40, 8)), rng.normal(size=(2, 40))
    options = {
        "standardize": False,
        "penalty_factor": None,
        "fit_intercept": True,
        "positive": False,
    }
    design = type("Design", (), {"X": X, "weight": np.ones(40)})
    oracle = Oracle(oracle_for(design, Y[0], options, np.full(8, 0.02), 0.02), Y, np.arange(8))
    peer = MultiTaskElasticNet(0.04, tol=1e-14).fit(X, Y.T)
    best = oracle.value(peer.coef_, oracle.margins(peer.coef_, peer.intercept_))
    assert oracle.best(np.zeros((2, 8)), 0.0) == pytest.approx(best, rel=1e-8)
