"""Logistic and softmax regression on hard data, by every route."""

import numpy as np
import pytest
from scipy.optimize import linprog

import fastreg as fr
from sweep import pick, seeds
from sweep.designs import draw_design, mixed
from sweep.verdict import fit_and_listen, judge, margins

ROUTES = {
    "small": {},
    "large": {"SMALL_GLM": 0},
    "sampled": {"SMALL_GLM": 0, "LEAST_SAMPLE": 8, "SAMPLED_ROWS_PER_FEATURE": 1},
    "diagonal_first": {"SMALL_GLM": 0, "FREE_HESSIAN_SECONDS": 0, "CHEAP_HESSIAN_PASSES": 0},
    "no_hessian": {"SMALL_GLM": 0, "LARGEST_HESSIAN": 0},
}
# Conjugate gradients take a pass for each product, and many on nearly dependent columns.
MOST_PASSES = dict.fromkeys(ROUTES, 400) | {"no_hessian": 20_000}


def tolerance(design, oracle):
    """The relative excess. Without a penalty, it is that of 0.001 standard errors."""
    if oracle.l1.any() or oracle.l2.any() or design.beyond_doubles:
        return 1e-6
    return 1e-6 / np.count_nonzero(design.weight)


class Oracle:
    """Looks for a point below a fit, by Newton steps within an orthant, solved by the SVD."""

    def __init__(self, design, y, model, offset=0.0):
        self.offset = offset
        self.X, self.weight, self.own = design.X, design.weight, y[:, None] == np.unique(y)
        n, p = self.X.shape
        centred = self.X - self.X[0]
        centred = centred - np.average(centred, 0, self.weight)
        deviation = np.sqrt(np.average(centred**2, 0, self.weight))
        varies = np.ptp(self.X[self.weight > 0], axis=0) > 0
        scale = np.where(varies, deviation, 1) if model.standardize else np.ones(p)
        factors = (1 if model.penalty_factor is None else model.penalty_factor) / model.C
        self.l1 = np.append(factors * model.l1_ratio * scale, 0)
        self.l2 = np.append(factors * (1 - model.l1_ratio) * scale**2, 0)
        self.A = np.c_[self.X, np.zeros(n)]
        if model.fit_intercept:
            self.A = np.c_[centred * varies, np.ones(n)]

    def _logs(self, scores):
        scores = np.c_[0 * scores, scores] if scores.shape[1] == 1 else scores
        scores = scores - scores.max(axis=1, keepdims=True)
        first = scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])
        return scores - np.log1p((np.exp(scores) * ~first).sum(axis=1, keepdims=True))

    def _value(self, scores, params):
        penalty = np.sum(self.l1 * abs(params) + self.l2 * params**2 / 2)
        return float(penalty - self.weight @ self._logs(scores)[self.own])

    def _step(self, scores, params):
        k, shares = len(params), np.exp(self._logs(scores)).astype(float)
        residuals = (self.weight[:, None] * (shares - self.own))[:, -k:]
        slope = residuals.T @ self.A + self.l2 * params
        urgency = np.where(params == 0, abs(slope) / (self.l1 + 1e-100), 0) * (self.l1 > 0)
        moves = (params != 0) | (self.l1 == 0) | (urgency >= max(1, urgency.max()))
        side = np.where(params == 0, -np.sign(slope), np.sign(params))
        spread = np.eye(shares.shape[1]) - shares[:, None, :]
        roots = (np.sqrt(self.weight[:, None] * shares)[:, :, None] * spread)[:, :, -k:]
        root = np.einsum("icd,ij->icdj", roots, self.A).reshape(-1, params.size)
        root = np.vstack([root, np.diag(np.tile(self.l2**0.5, k))])[:, moves.ravel()]
        norms = np.linalg.norm(root, axis=0).clip(1e-100)
        _, values, vectors = np.linalg.svd(root / norms, full_matrices=False)
        vectors = vectors[values > 1e-9] / values[values > 1e-9, None] / norms
        step = np.zeros(params.shape)
        step[moves] = -vectors.T @ (vectors @ (slope + self.l1 * side)[moves])
        return step, side

    def reached_and_rival(self, model):
        rows = zip(model.coef_, model.intercept_, strict=True)
        scores = np.transpose([margins(self.X, *row) + self.offset for row in rows])
        params = np.c_[model.coef_, np.zeros(len(model.coef_))]
        reached = best = self._value(scores, params)
        for _ in range(10):
            step, side = self._step(scores, params)
            for length in 0.25 ** np.arange(12):
                trial = params + length * step
                trial[(trial * side < 0) & (self.l1 > 0)] = 0
                moved = scores + self.A.astype(np.longdouble) @ (trial - params).T
                if (value := self._value(moved, trial)) < best * (1 - 1e-12):
                    scores, params, best = moved, trial, value
                    break
            else:
                break
        return reached, best

    def separated(self):
        """Whether the unpenalised columns separate, by a linear program."""
        free = (self.l1 == 0) & (self.l2 == 0)
        A, own = self.A[self.weight > 0][:, free], self.own[self.weight > 0]
        basis, values, _ = np.linalg.svd(A / abs(A).max(axis=0).clip(1e-300), full_matrices=False)
        if not (basis := basis[:, values > 1e-13 * values.max()]).size:
            return False
        contrasts = own[:, None, :] - np.eye(own.shape[1])
        leads = np.einsum("icd,ij->icdj", contrasts, basis)[~own].reshape((~own).sum(), -1)
        found = linprog(-leads.sum(axis=0), -leads, np.zeros(len(leads)), bounds=(-1, 1))
        return -found.fun > 1e-4


@seeds(120)
def test_logistic_regression(seed, monkeypatch, mix=False):
    rng = np.random.default_rng([seed, 1] if mix else seed)
    design, route = draw_design(rng), pick(rng, *ROUTES)
    design = mixed(rng, design) if mix else design
    for name, value in ROUTES[route].items():
        monkeypatch.setattr(f"fastreg.solvers.choose.{name}", value)
    (n, p), n_classes = design.X.shape, pick(rng, 2, 2, 3)
    offset = pick(rng, None, rng.normal(size=n)) if mix and n_classes == 2 else None
    added = 0.0 if offset is None else offset
    scores = np.outer(design.signal + added, np.arange(n_classes)) + rng.gumbel(size=(n, n_classes))
    y = scores.argmax(axis=1)
    y[:n_classes] = np.arange(n_classes)
    model = fr.LogisticRegression(
        C=pick(rng, 0.05, 1, 1, 100, np.inf) / design.weight.mean(),
        l1_ratio=pick(rng, 0, 0, 0.5, 1),
        fit_intercept=pick(rng, True, True, True, False),
        standardize=pick(rng, False, False, True),
        penalty_factor=pick(rng, None, None, rng.uniform(0.5, 2, p), 1.0 * (np.arange(p) > 1)),
    )
    print(design, design.X.shape, n_classes, route, model)
    _, warned = fit_and_listen(model.fit, *design.held(y), offset=offset)
    oracle, solution = Oracle(design, y, model, added), model.solution_
    print(solution, solution.status)
    assert solution.n_passes <= MOST_PASSES[route]
    if oracle.separated():
        assert warned and solution.status == "separated" and solution.separating
        return
    unit = 1 if np.inf == model.C else model.C
    reached, rival = (unit * value for value in oracle.reached_and_rival(model))
    tol = tolerance(design, oracle)
    judge(solution, warned, reached, rival, tol=tol, beyond_doubles=design.beyond_doubles)


@seeds(50)
def test_logistic_regression_on_mixed_tables(seed, monkeypatch):
    test_logistic_regression(seed, monkeypatch, mix=True)


@pytest.mark.parametrize("seed", [144, 239, 400, 463, 781, 980])
def test_seeds_with_nearly_dependent_or_huge_columns(seed, monkeypatch):
    test_logistic_regression(seed, monkeypatch)


@pytest.mark.parametrize("seed", [246, 341])
def test_softmax_seeds_with_a_start_and_an_end_time(seed, monkeypatch):
    test_logistic_regression(seed, monkeypatch, mix=True)


def test_conjugate_gradients_ignore_the_rounding_that_classes_share(monkeypatch):
    test_logistic_regression(435, monkeypatch)
