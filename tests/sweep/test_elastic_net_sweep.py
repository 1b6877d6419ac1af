"""Lasso, elastic net, their paths and `positive=True`, beside an active-set method on the rows."""

from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.linear_model import ElasticNet

import fastreg as fr
from fastreg.solvers.elastic_net import subproblems
from sweep import pick, seeds
from sweep.designs import draw_design
from sweep.verdict import fit_and_listen, judge, margins


@dataclass
class Oracle:
    """Half the weighted mean squared error plus `l1 @ abs(coef) + l2 @ coef**2 / 2`."""

    X: np.ndarray
    y: np.ndarray
    share: np.ndarray
    l1: np.ndarray
    l2: np.ndarray
    fit_intercept: bool
    positive: bool

    def objective(self, coef, intercept):
        assert not (self.positive and (coef < 0).any())
        residual = self.y - margins(self.X, coef, intercept)
        return self.share @ residual**2 / 2 + self.l1 @ np.abs(coef) + self.l2 @ coef**2 / 2

    def at(self, coef):
        """The objective with the best intercept that is a double."""
        intercept = 0.0
        for _ in range(2 if self.fit_intercept else 0):
            intercept = float(intercept + self.share @ (self.y - margins(self.X, coef, intercept)))
        return self.objective(coef, intercept)

    def best(self, start):
        """Feature-sign search (Lee, Battle, Raina and Ng 2006), by an SVD of the active columns."""
        table = np.column_stack([self.X, self.y]).astype(np.longdouble)
        if self.fit_intercept:
            table -= table[0]
            table -= self.share @ table
        table *= np.sqrt(self.share)[:, None]
        A = np.vstack([table[:, :-1], np.diag(np.sqrt(self.l2))])
        b = np.append(table[:, -1], np.zeros(len(start)))
        norms = np.sqrt((A**2).sum(axis=0)).astype(float)
        norms[norms == 0] = 1.0
        A, l1, w = A / norms, self.l1 / norms, start * norms
        best, signs = self.at(start), np.sign(w)
        for _ in range(40):
            slope, active = ((b - A @ w) @ A).astype(float), np.flatnonzero(signs)
            step = np.zeros(len(w))
            if len(active):
                _, values, vectors = np.linalg.svd(A[:, active].astype(float), full_matrices=False)
                along = vectors @ (slope - l1 * signs)[active] / np.maximum(values, 1e-12) ** 2
                step[active] = np.where(values > 1e-13, along, 0.0) @ vectors
            crossing = np.flatnonzero((signs * (w + step) < 0) & ((l1 > 0) | self.positive))
            lengths = -w[crossing] / step[crossing]
            w = w + lengths.min(initial=1.0) * step
            if len(crossing):
                w[crossing[lengths.argmin()]] = 0.0
                w = w.clip(0) if self.positive else w
                signs = np.sign(w)
                continue
            best, slope = min(best, self.at(w / norms)), ((b - A @ w) @ A).astype(float)
            breach = np.where(w == 0, (slope if self.positive else np.abs(slope)) - l1, 0.0)
            if breach.max() <= 1e-15 * np.sqrt(b @ b):
                break
            signs = np.sign(w)
            signs[breach.argmax()] = np.sign(slope[breach.argmax()])
        return best


def draw_problem(seed, monkeypatch):
    """A design, y, the options that every estimator here shares, and the columns' scales."""
    rng = np.random.default_rng(seed)
    design = draw_design(rng)
    n, p = design.X.shape
    noise = pick(rng, 1.0, 1.0, 0.1, 1e-3, 0.0) * rng.normal(size=n)
    y = pick(rng, 1.0, 1e3, 1e-3) * (design.signal + noise + pick(rng, 0, 5))
    factors = rng.uniform(0.5, 2, p)
    factors[rng.choice(p, 2)] = 0
    options = {
        "fit_intercept": pick(rng, True, True, True, False),
        "standardize": pick(rng, True, False),
        "penalty_factor": pick(rng, None, None, factors),
        "positive": pick(rng, False, False, True),
    }
    route = pick(rng, "gram", "sets on their Gram matrix", "sets on their columns")
    if route == "sets on their columns":
        monkeypatch.setattr("fastreg.solvers.choose.set_has_gram", lambda *_: False)
    if pick(rng, True, False):  # as if it were large: no polishing, small sets and many blocks
        monkeypatch.setattr("fastreg.solvers.choose.SMALL_LASSO", 0)
        monkeypatch.setattr("fastreg.solvers.choose.LEAST_NEW_COLUMNS", 4)
        monkeypatch.setattr(subproblems, "FREE_WORK", -1e9)
        monkeypatch.setattr("fastreg.solvers.choose.FREE_EXACT_SUMS", 0)
        monkeypatch.setattr("fastreg.data.source.BLOCK_SIZE", 2**10)
    design.beyond_doubles |= design.kind == "unix_time" and not options["fit_intercept"]
    return rng, design, y, options, "gram" if route == "gram" else "working_set"


def oracle_for(design, y, options, l1, l2):
    share = design.weight.astype(np.longdouble) / design.weight.astype(np.longdouble).sum()
    moved = design.X.astype(np.longdouble) - design.X[0]
    spread = np.sqrt(share @ (moved - share @ moved) ** 2).astype(float)
    scale = np.where(spread > 0, spread, 1.0) if options["standardize"] else np.ones(len(spread))
    factors = 1.0 if options["penalty_factor"] is None else options["penalty_factor"]
    l1, l2 = l1 * factors * scale, l2 * factors * scale**2
    return Oracle(design.X, y, share, l1, l2, options["fit_intercept"], options["positive"])


def floor_of(oracle):
    """Objectives closer than this are equal, as far as doubles can square y."""
    return 1e-14 * float(oracle.share @ oracle.y**2)


def check(model, design, oracle, unit=1.0):
    _, warned = fit_and_listen(model.fit, *design.held(oracle.y))
    reached, rival = oracle.objective(model.coef_, model.intercept_), oracle.best(model.coef_)
    allowances = {"floor": unit * floor_of(oracle), "beyond_doubles": design.beyond_doubles}
    judge(model.solution_, warned, unit * reached, unit * rival, tol=1e-6, **allowances)


@seeds(300)
def test_elastic_net(seed, monkeypatch):
    rng, design, y, options, solver = draw_problem(seed, monkeypatch)
    alpha, ratio = y.std() * 10 ** rng.uniform(-6, 0), pick(rng, 1.0, 1.0, 0.999, 0.5, 0.01)
    model = fr.ElasticNet(alpha, l1_ratio=ratio, solver=solver, **options)
    check(model, design, oracle_for(design, y, options, alpha * ratio, alpha * (1 - ratio)))
    assert model.solution_.solver == solver


@seeds(40)
def test_a_set_that_outgrows_its_limit(seed, monkeypatch):
    rng, design, y, options, _ = draw_problem(seed, monkeypatch)
    monkeypatch.setattr("fastreg.solvers.choose.elastic_net_method", lambda *_: "working_set")
    monkeypatch.setattr("fastreg.solvers.choose.largest_working_set", lambda *_: -1)
    model = fr.Lasso(alpha := y.std() * 10 ** rng.uniform(-6, 0), **options)
    check(model, design, oracle_for(design, y, options, alpha, 0.0))
    assert model.solution_.solver == "gram"
    assert model.solution_.n_passes > 1


@seeds(60)
def test_a_lasso_that_is_led_in(seed, monkeypatch):
    rng, design, y, options, _ = draw_problem(seed, monkeypatch)
    monkeypatch.setattr("fastreg.solvers.choose.leads_in", lambda *_: True)
    monkeypatch.setattr("fastreg.solvers.choose.OVERFULL_SET", -1)
    model = fr.Lasso(alpha := y.std() * 10 ** rng.uniform(-6, 0), solver="working_set", **options)
    check(model, design, oracle_for(design, y, options, alpha, 0.0))


@seeds(100)
def test_positive_least_squares(seed, monkeypatch):
    rng, design, y, options, solver = draw_problem(seed, monkeypatch)
    options["positive"], total = True, design.weight.sum()
    alpha = pick(rng, 0, 0, total * 10 ** rng.uniform(-8, 0))
    model = fr.Ridge(alpha, solver="cholesky" if solver == "gram" else "cg", **options)
    check(model, design, oracle_for(design, y, options, 0.0, alpha / total), unit=2 * total)
    assert model.solution_.solver == solver


@seeds(50)
def test_path(seed, monkeypatch):
    rng, design, y, options, solver = draw_problem(seed, monkeypatch)
    X, held_y, weight = design.held(y)
    ratio, eps = pick(rng, 1.0, 1.0, 0.5), pick(rng, 1e-3, 1e-6)
    settings = {"l1_ratio": ratio, "eps": eps, "alphas": 12, "solver": solver, **options}
    (alphas, coefs, gaps, intercepts), warned = fit_and_listen(
        fr.enet_path, X, held_y, sample_weight=weight, return_intercept=True, **settings
    )
    assert design.beyond_doubles or not warned
    for t in 0, 4, 8, 11:
        oracle = oracle_for(design, y, options, alphas[t] * ratio, alphas[t] * (1 - ratio))
        rival = oracle.best(coefs[:, t])
        excess = oracle.objective(coefs[:, t], intercepts[t]) - rival - floor_of(oracle)
        assert excess <= gaps[t] + 1e-13 * rival
        assert warned or excess <= 1e-6 * rival


@pytest.mark.parametrize("positive", [False, True])
def test_the_oracle_finds_the_optimum_from_afar(positive, rng):
    X, y = rng.normal(size=(40, 8)), rng.normal(size=40)
    oracle = Oracle(X, y, np.full(40, 1 / 40), np.full(8, 0.02), np.full(8, 0.02), True, positive)
    peer = ElasticNet(0.04, positive=positive, tol=1e-14).fit(X, y)
    assert oracle.best(np.ones(8)) == pytest.approx(oracle.at(peer.coef_), rel=1e-12)
