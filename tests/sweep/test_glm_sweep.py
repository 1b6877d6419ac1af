"""Each family and link on hard data, by every route."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.special import expit

import fastreg as fr
from sweep import pick, seeds
from sweep.designs import Design, draw_design, mixed
from sweep.test_logistic_sweep import MOST_PASSES, ROUTES, Oracle, tolerance
from sweep.verdict import fit_and_listen, judge


def shares(rng, signal):
    return rng.binomial(trials := pick(rng, 1, 20), expit(signal)) / trials


def counts(rng, signal):
    return rng.poisson(pick(rng, 0.5, 5, 1e5) * np.exp(signal / 2))


def amounts(rng, signal):
    return rng.gamma(8, pick(rng, 1e-3, 1, 1e3) * np.exp(signal / 4))


OUTCOMES = {
    ("normal", "identity"): lambda rng, signal: signal + rng.normal(size=len(signal)),
    ("normal", "log"): amounts,
    ("poisson", "log"): counts,
    ("tweedie(1.3)", "log"): lambda rng, signal: rng.gamma(rng.poisson(np.exp(signal / 2)), 500),
    ("gamma", "log"): amounts,
    ("inverse.gaussian", "log"): amounts,
    ("negative.binomial(0.5)", "log"): counts,
    ("binomial", "logit"): shares,
    ("binomial", "probit"): shares,
    ("binomial", "cloglog"): shares,
}


class FamilyOracle(Oracle):
    """It takes each row's loss from the plain formulas, which test_families checks."""

    def __init__(self, design, y, offset, model):
        weight = design.weight.sum()
        shared = ("l1_ratio", "fit_intercept", "standardize", "penalty_factor")
        twin = fr.LogisticRegression(**{name: getattr(model, name) for name in shared})
        super().__init__(design, y, twin.set_params(C=1 / model.alpha if model.alpha else np.inf))
        self.y, self.offset, self.loss, self.weight = y, offset, model.family_, self.weight / weight

    @np.errstate(all="ignore")
    def _parts(self, scores):
        parts = self.loss.derivatives(self.y, scores[:, 0].astype(float))
        return np.where(self.weight > 0, self.weight * parts, 0)

    def _value(self, scores, params):
        return self._parts(scores)[0].sum() + np.sum(
            self.l1 * abs(params) + self.l2 * params**2 / 2
        )

    def _step(self, scores, params):
        (_, slope, curvature), params = self._parts(scores), params[0]
        slope = slope @ self.A + self.l2 * params
        urgency = np.where(params == 0, abs(slope) / (self.l1 + 1e-100), 0) * (self.l1 > 0)
        moves = (params != 0) | (self.l1 == 0) | (urgency >= max(1, urgency.max()))
        side = np.where(params == 0, -np.sign(slope), np.sign(params))
        root = np.vstack([abs(curvature[:, None]) ** 0.5 * self.A, np.diag(self.l2**0.5)])[:, moves]
        norms = np.linalg.norm(root, axis=0).clip(1e-100)
        _, values, vectors = np.linalg.svd(root / norms, full_matrices=False)
        vectors = vectors[values > 1e-9] / values[values > 1e-9, None] / norms
        step = np.zeros(len(params))
        step[moves] = -vectors.T @ (vectors @ (slope + self.l1 * side)[moves])
        return step[None], side

    def separated(self):
        kept = self.weight > 0
        A, side = (
            self.A[kept][:, (self.l1 == 0) & (self.l2 == 0)],
            self.loss.escape_side(self.y[kept]),
        )
        basis, values, _ = np.linalg.svd(A / abs(A).max(axis=0).clip(1e-300), full_matrices=False)
        if not (basis := basis[:, values > 1e-13 * values.max()]).size:
            return False
        leads, fixed = side[:, None] * basis, basis[side == 0]
        found = linprog(-leads.sum(axis=0), -leads, 0 * side, fixed, np.zeros(len(fixed)), (-1, 1))
        return -found.fun > 1e-4


@seeds(100)
def test_generalized_linear_regressor(seed, monkeypatch, mix=False):
    rng = np.random.default_rng([seed, 2] if mix else seed)
    design, route, (family, link) = draw_design(rng), pick(rng, *ROUTES), pick(rng, *OUTCOMES)
    design = mixed(rng, design) if mix else design
    for name, value in ROUTES[route].items():
        monkeypatch.setattr(f"fastreg.solvers.choose.{name}", value)
    n, p = design.X.shape
    offset = pick(rng, None, rng.normal(size=n) / 2)
    added = 0.0 if offset is None else offset
    y = 1.0 * OUTCOMES[family, link](rng, design.signal + added)
    y[:2] = (0, 1) if family == "binomial" else y[:2] + 1
    convex = (family, link) not in [("normal", "log"), ("inverse.gaussian", "log")]
    model = fr.GeneralizedLinearRegressor(
        family=family,
        link=link,
        alpha=pick(rng, 0, 0, 1e-3, 0.1),
        l1_ratio=pick(rng, 0, 0, 0.5, 1),
        fit_intercept=pick(rng, True, True, True, not convex),
        standardize=pick(rng, False, False, True),
        penalty_factor=pick(rng, None, None, rng.uniform(0.5, 2, p), 1.0 * (np.arange(p) > 1)),
    )
    print(design, design.X.shape, route, model, y.mean())
    _, warned = fit_and_listen(model.fit, *design.held(y), offset=offset)
    oracle, solution = FamilyOracle(design, y, added, model), model.solution_
    print(solution, solution.status)
    assert solution.n_passes <= MOST_PASSES[route]
    if oracle.separated():
        assert warned and solution.status == "separated" and solution.separating
        return
    reached, rival = oracle.reached_and_rival(
        SimpleNamespace(coef_=solution.coef, intercept_=solution.intercept)
    )
    scores = np.full(n, model.family_.start(y.mean())) + added
    null = oracle._value(scores[:, None], np.zeros(p + 1))
    floor = 1e-14 * null
    judge(
        solution,
        warned,
        reached,
        rival,
        tol=tolerance(design, oracle),
        floor=floor,
        beyond_doubles=design.beyond_doubles,
    )


@seeds(50)
def test_generalized_linear_regressor_on_mixed_tables(seed, monkeypatch):
    test_generalized_linear_regressor(seed, monkeypatch, mix=True)


@pytest.mark.parametrize("seed", [131, 323, 419, 542, 728])
def test_seeds_whose_gap_or_objective_rounding_hides(seed, monkeypatch):
    test_generalized_linear_regressor(seed, monkeypatch)


def test_a_seed_that_strands_a_row_on_a_plateau(monkeypatch):
    test_generalized_linear_regressor(569, monkeypatch)


def test_a_seed_that_only_penalised_columns_separate(monkeypatch):
    test_generalized_linear_regressor(941, monkeypatch, mix=True)


def test_a_seed_whose_conjugate_gradients_lose_conjugacy(monkeypatch):
    test_generalized_linear_regressor(122, monkeypatch, mix=True)


def test_a_seed_whose_conjugate_gradients_end_at_rounding(monkeypatch):
    test_generalized_linear_regressor(1563, monkeypatch, mix=True)


@pytest.mark.parametrize("seed", [214, 667])
def test_seeds_whose_coordinate_descent_crawls_over_kinks(seed, monkeypatch):
    # The first streams a table, whose 2,000 passes would take most of a minute.
    held = Design.held
    monkeypatch.setattr(Design, "held", lambda design, y: held(replace(design, storage="F"), y))
    test_generalized_linear_regressor(seed, monkeypatch, mix=True)
