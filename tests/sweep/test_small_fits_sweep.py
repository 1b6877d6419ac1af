"""The kernels of grouped and rolling fits on hard data, against the solver of a single fit."""

import numpy as np
from sklearn.base import clone

import fastreg as fr
from sweep import pick, seeds
from sweep.designs import draw_design
from sweep.verdict import fit_and_listen, margins


def objective(model, X, y, weight, coef, intercept):
    loss = weight @ (y - margins(X, coef, intercept)) ** 2
    if not isinstance(model, fr.ElasticNet):
        return loss + getattr(model, "alpha", 0) * coef @ coef
    penalty = model.l1_ratio * np.abs(coef).sum() + (1 - model.l1_ratio) * coef @ coef / 2
    return loss + 2 * weight.sum() * model.alpha * penalty


def compare(model, rows, coef, intercept, gap):
    own, warned = fit_and_listen(clone(model).fit, *rows)
    reached = objective(model, *rows, coef, intercept)
    rival = objective(model, *rows, own.coef_, own.intercept_)
    total = rows[2] @ rows[1] ** 2
    optimum = max(rival, 1e-10 * total)  # what the gap of an exact fit is measured against
    assert reached - rival - 1e-14 * total <= max(2 * gap, 1e-9) * optimum, "the gap is too small"
    return warned


@seeds(60)
def test_each_small_fit_is_at_its_optimum_or_says_so(seed):
    rng = np.random.default_rng(seed)
    d = draw_design(rng)
    X, weight = d.X[:, :12], d.weight + (rng.random(len(d.X)) < 0.8)
    y, groups = d.signal + pick(rng, 0, 0.3) * rng.normal(size=len(X)), np.arange(len(X)) % 3
    alpha = 10 ** rng.uniform(-6, 0)
    kinds = fr.LinearRegression(), fr.Ridge(alpha), fr.Lasso(alpha), fr.ElasticNet(alpha)
    model = pick(rng, *kinds).set_params(fit_intercept=rng.random() < 0.8)
    weight[:3] = weight[-1] = 1
    print(d, X.shape, model)

    fits, warned = fit_and_listen(fr.ByGroup(model).fit, X, y, weight, groups=groups)
    assert warned == (fits.status_ != "converged").any()
    for g in range(3):
        rows = [part[groups == g] for part in (X, y, weight)]
        short = compare(model, rows, fits.coef_[g], fits.intercept_[g], fits.gap_[g])
        assert fits.status_[g] == "converged" or short or d.beyond_doubles

    if not isinstance(model, fr.ElasticNet):
        window = len(X) // 2
        fits, warned = fit_and_listen(fr.rolling, model, X, y, weight, window=window, min_rows=1)
        assert warned == (fits.gap > 1e-6).any()
        compare(model, [part[-window:] for part in (X, y, weight)], *(part[-1] for part in fits))


def test_an_exact_fit_whose_squares_round_below_zero():
    test_each_small_fit_is_at_its_optimum_or_says_so(237)
