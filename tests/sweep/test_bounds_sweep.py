"""Bounded generalised linear models on hard data, by every route."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import Bounds, linprog, minimize

import fastreg as fr
from sweep import pick, seeds
from sweep.designs import draw_design, mixed
from sweep.test_logistic_sweep import MOST_PASSES, tolerance
from sweep.verdict import fit_and_listen, judge, margins

ROUTES = {
    "small": {},
    "large": {"SMALL_GLM": 0},
    "sampled": {"SMALL_GLM": 0, "LEAST_SAMPLE": 8, "SAMPLED_ROWS_PER_FEATURE": 1},
    "no_hessian": {"SMALL_GLM": 0, "LARGEST_HESSIAN": 0},
}


def normal(y, margin):
    return (margin - y) ** 2 / 2, margin - y, np.ones(len(y))


def poisson(y, margin):
    mean = np.exp(margin)
    return mean - y - y * (margin - np.log(np.maximum(y, 1))), mean - y, mean


def binomial(y, margin):
    mean = 1 / (1 + np.exp(-margin))
    return np.logaddexp(0, margin * (1 - 2 * y)), mean - y, mean * (1 - mean)


DRAW_Y = {
    normal: lambda rng, signal: 3 * signal + rng.normal(size=len(signal)),
    poisson: lambda rng, signal: 1.0 * rng.poisson(np.exp(signal.clip(max=3))),
    binomial: lambda rng, signal: 1.0 * (signal > rng.logistic(size=len(signal))),
}


def draw_bounds(rng, X, fit_intercept):
    """Signs, boxes, intervals without 0 and single points, in the units of each column."""
    p, size = X.shape[1], X.std(axis=0) if fit_intercept else np.sqrt((X**2).mean(axis=0))
    ends = np.sort(rng.normal(size=(2, p)), axis=0) / np.where(size > 1e-9, size, 1) / p**0.5
    endless = np.full(p, np.inf)
    kinds = {
        "positive": (0 * ends[0], endless),
        "negative": (-endless, 0 * ends[0]),
        "around_zero": (-abs(ends[0]), abs(ends[1])),
        "wide": (-30 * abs(ends[0]), 30 * abs(ends[1])),
        "anywhere": ends,
        "above": (ends[0], endless),
        "fixed": (ends[0], ends[0]),
        "none": (-endless, endless),
    }
    each = pick(rng, rng.integers(len(kinds), size=p), np.full(p, rng.integers(len(kinds) - 1)))
    return np.array(list(kinds.values()))[each, :, np.arange(p)].T


class Oracle:
    """Looks for a point below a fit, by L-BFGS-B and then by Newton steps from the SVD."""

    def __init__(self, design, y, family, model, offset=0.0):
        kept = design.weight > 0
        self.offset = np.broadcast_to(offset, len(y))[kept]
        self.X, self.y, self.family = design.X[kept], y[kept], family
        self.weight = weight = design.weight[kept] / design.weight.sum()
        centred = self.X - self.X[0]
        centred = centred - weight @ centred
        varies = np.ptp(self.X, axis=0) > 0
        scale = np.where(varies & model.standardize, np.sqrt(weight @ centred**2), 1)
        factors = model.alpha * (1 if model.penalty_factor is None else model.penalty_factor)
        A = np.c_[self.X, 0 * weight]
        if model.fit_intercept:
            A = np.c_[centred * varies, np.ones(len(weight))]
        # Powers of two, so that a coefficient stays exactly on its bound.
        self.unit = unit = 2 ** np.round(np.log2(np.where(A.any(0), weight @ A**2, 1)) / 2)
        self.A = A / unit
        self.l1 = np.append(factors * model.l1_ratio * scale, 0) / unit
        self.l2 = np.append(factors * (1 - model.l1_ratio) * scale**2, 0) / unit**2
        self.lower = np.append(model.lower_bounds, -np.inf) * unit
        self.upper = np.append(model.upper_bounds, np.inf) * unit

    def _at(self, params):
        scores = self.scores + self.A.astype(np.longdouble) @ (params - self.fitted)
        value, slope, curvature = (self.weight * part for part in self.family(self.y, scores))
        value = value.sum() + self.l1 @ abs(params) + self.l2 @ params**2 / 2
        return float(value), (slope @ self.A).astype(float) + self.l2 * params, curvature

    def _by_lbfgsb(self):
        def of_parts(parts):
            up, down = np.split(parts, 2)
            value, slope, _ = self._at(up - down)
            value += self.l1 @ (up + down - abs(up - down))
            return value, np.r_[self.l1 + slope, self.l1 - slope]

        bounds = Bounds(
            np.r_[self.lower, -self.upper].clip(0), np.r_[self.upper, -self.lower].clip(0)
        )
        start, options = (
            np.r_[self.fitted, -self.fitted].clip(0),
            {"ftol": 0, "gtol": 0, "maxfun": 60},
        )
        parts = minimize(of_parts, start, jac=True, bounds=bounds, options=options).x
        return np.subtract(*np.split(parts, 2)).clip(self.lower, self.upper)

    def _newton_trials(self, params):
        _, slope, curvature = self._at(params)
        side = np.sign(np.where(params == 0, -slope, params)) * (self.l1 > 0)
        low = np.where(side > 0, self.lower.clip(0), self.lower)
        high = np.where(side < 0, self.upper.clip(max=0), self.upper)
        slope, moves = slope + self.l1 * side, (low < params) & (params < high)
        urgency = np.where(~moves & (params != np.where(slope < 0, high, low)), abs(slope), 0)
        moves |= (urgency > 0) & (urgency == urgency.max())
        root = np.vstack([curvature.astype(float)[:, None] ** 0.5 * self.A, np.diag(self.l2**0.5)])
        _, values, vectors = np.linalg.svd(root[:, moves], full_matrices=False)
        vectors = vectors[values > 1e-9] / values[values > 1e-9, None]
        step = np.zeros(len(params))
        step[moves] = -vectors.T @ (vectors @ slope[moves])
        return [(params + length * step).clip(low, high) for length in 0.25 ** np.arange(12)]

    @np.errstate(all="ignore")
    def reached_and_rival(self, model):
        self.scores = margins(self.X, model.coef_, model.intercept_) + self.offset
        self.fitted = np.append(model.coef_, 0) * self.unit
        best = self._by_lbfgsb()
        for _ in range(4):
            best = min(self.fitted, best, *self._newton_trials(best), key=lambda p: self._at(p)[0])
        return self._at(self.fitted)[0], self._at(best)[0]

    def separated(self):
        """Whether some rows gain, and none loses, along a ray that the bounds allow."""
        side = {normal: 0 * self.y, poisson: -1.0 * (self.y == 0), binomial: 2 * self.y - 1}
        side, free = side[self.family], (self.l1 == 0) & (self.l2 == 0)
        reach = np.c_[-1.0 * (free & np.isinf(self.lower)), 1.0 * (free & np.isinf(self.upper))]
        gains, level = side[:, None] * self.A, self.A[side == 0]
        found = linprog(-gains.sum(axis=0), -gains, 0 * side, level, 0 * level[:, 0], 1e3 * reach)
        return found.success and -found.fun > 1e-3


@seeds(80)
def test_bounded_fits(seed, monkeypatch, mix=False):
    rng = np.random.default_rng([seed, 3] if mix else seed)
    route, family = pick(rng, *ROUTES), pick(rng, *DRAW_Y)
    # Without a Hessian, a lasso that nearly interpolates wide data takes very many passes.
    design = draw_design(rng, shapes=("tall",)) if route == "no_hessian" else draw_design(rng)
    design = mixed(rng, design) if mix else design
    offset = pick(rng, None, rng.normal(size=len(design.X)) / 2) if mix else None
    added = 0.0 if offset is None else offset
    for name, value in ROUTES[route].items():
        monkeypatch.setattr(f"fastreg.solvers.choose.{name}", value)
    p, y = design.X.shape[1], DRAW_Y[family](rng, design.signal + added)
    y[:2] = 0, 1
    fit_intercept = pick(rng, True, True, True, False)
    lower, upper = draw_bounds(rng, design.X, fit_intercept)
    model = fr.GeneralizedLinearRegressor(
        family=family.__name__,
        alpha=pick(rng, 0, 0, 1e-4, 0.01, 0.3),
        l1_ratio=pick(rng, 0, 0.5, 1),
        lower_bounds=lower,
        upper_bounds=upper,
        fit_intercept=fit_intercept,
        standardize=pick(rng, False, False, True),
        penalty_factor=pick(rng, None, None, rng.uniform(0.5, 2, p), 1.0 * (np.arange(p) > 1)),
    )
    print(design, design.X.shape, route, family.__name__, model.alpha, model.l1_ratio)
    _, warned = fit_and_listen(model.fit, *design.held(y), offset=offset)
    oracle, solution = Oracle(design, y, family, model, added), model.solution_
    print(solution, solution.status)
    assert solution.n_passes <= MOST_PASSES[route]
    assert ((lower <= model.coef_) & (model.coef_ <= upper)).all()
    if oracle.separated():
        assert warned and solution.status == "separated" and solution.separating
        return
    reached, rival = oracle.reached_and_rival(model)
    judge(
        solution,
        warned,
        reached,
        rival,
        tol=tolerance(design, oracle),
        floor=1e-13,
        beyond_doubles=design.beyond_doubles,
    )


@seeds(50)
def test_bounded_fits_on_mixed_tables(seed, monkeypatch):
    test_bounded_fits(seed, monkeypatch, mix=True)


def test_a_nearly_perfect_fit_is_not_called_separated(monkeypatch):
    test_bounded_fits(334, monkeypatch)


@pytest.mark.parametrize(("seed", "mix"), [(457, False), (537, False), (122, True), (440, True)])
def test_separation_is_found_among_many_bounds(seed, mix, monkeypatch):
    test_bounded_fits(seed, monkeypatch, mix)


def test_a_huge_constant_column_that_a_bound_keeps_from_zero(monkeypatch):
    test_bounded_fits(621, monkeypatch, mix=True)


def test_a_fit_goes_on_from_where_it_was_once_timestamps_are_shifted(monkeypatch):
    test_bounded_fits(275, monkeypatch, mix=True)


@seeds(16)
def test_cross_validation_ends_at_the_optimum_of_its_choice(seed):
    rng = np.random.default_rng(seed)
    design, family = draw_design(rng, shapes=("tall",)), pick(rng, *DRAW_Y)
    y, endless = DRAW_Y[family](rng, design.signal), np.full(design.X.shape[1], np.inf)
    lower, upper = pick(rng, draw_bounds(rng, design.X, True), (-endless, endless))
    model = fr.GeneralizedLinearRegressorCV(
        family=family.__name__,
        l1_ratio=[0, 1],
        n_alphas=3,
        cv=2,
        lower_bounds=lower,
        upper_bounds=upper,
        standardize=pick(rng, False, True),
    )
    print(design, design.X.shape, family.__name__)
    _, warned = fit_and_listen(model.fit, *design.held(y))
    assert design.beyond_doubles or not warned
    chosen = SimpleNamespace(**vars(model) | {"alpha": model.alpha_, "l1_ratio": model.l1_ratio_})
    reached, rival = Oracle(design, y, family, chosen).reached_and_rival(model)
    solution = model.solution_
    judge(
        solution,
        not solution.converged,
        reached,
        rival,
        tol=1e-6,
        beyond_doubles=design.beyond_doubles,
    )
