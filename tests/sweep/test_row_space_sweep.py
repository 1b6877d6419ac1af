"""Conjugate gradients on one-hot rows with uneven levels, whose null space is known."""

import numpy as np
import pytest
import scipy.sparse as sp

import fastreg as fr
from fastreg.solvers import choose
from fastreg.solvers.least_squares import conjugate_gradients, elimination
from sweep import pick, seeds
from sweep.verdict import fit_and_listen


def draw(rng, n=3000, unit=1.0, twin=None):
    """X, y, and the directions that change no centred margin. `twin` is a copy's own noise."""
    sizes, x = rng.integers(5, 60, rng.integers(1, 5)), rng.normal(size=n)
    shares = (1 / np.arange(1, size + 1) ** 1.5 for size in sizes)
    codes = [rng.choice(len(share), n, p=share / share.sum()) for share in shares]
    levels = [own[:, None] == np.unique(own) for own in codes]
    other = rng.normal(size=n) if twin is None else 2 * x + twin * rng.normal(size=n)
    X = np.column_stack([unit * x, unit * other, *levels])
    owner = np.repeat(range(-1, len(sizes)), [2, *(own.shape[1] for own in levels)])
    null = 1.0 * (owner == np.arange(-1, len(sizes))[:, None])
    null[0, :2] = 2, -1
    y = X[:, 2:] @ rng.normal(size=X.shape[1] - 2) + x + other + rng.normal(size=n)
    return X, y, null if twin == 0 else null[1:]


def least_squares(X, y, weight, null):
    """The residual sum of squares, without a column of each dependence."""
    rows = np.column_stack([np.delete(X, null.argmax(axis=1), axis=1), np.ones(len(y))])
    basis, target = np.linalg.qr(rows * weight[:, None] ** 0.5)[0], y * weight**0.5
    return np.sum((target - basis @ (basis.T @ target)) ** 2)


@pytest.fixture
def found(monkeypatch):
    """What each search for the null space gave."""
    results, search = [], conjugate_gradients.find_row_space
    monkeypatch.setattr(choose, "FREE_CG_READS", 0)
    monkeypatch.setattr(choose, "most_null_directions", lambda *_: 16)
    monkeypatch.setattr(
        conjugate_gradients,
        "find_row_space",
        lambda *given: results.append(search(*given)) or results[-1],
    )
    return results


@seeds(40)
def test_the_fit_is_best_and_has_the_least_norm(seed, found):
    rng = np.random.default_rng(seed)
    unit, twin = pick(rng, 1, 1, 1e-3, 1e4), pick(rng, None, 0, 0, 10 ** -rng.uniform(1, 6))
    unit = max(unit, 1) if twin else unit  # or the rounding of huge coefficients would show
    X, y, null = draw(rng, unit=unit, twin=twin)
    weight = pick(rng, np.ones(len(y)), rng.uniform(0.5, 2, len(y)))
    factors = pick(rng, np.ones(X.shape[1]), rng.uniform(0.5, 2, X.shape[1]))
    if rng.random() < 0.5 or twin or unit < 1:
        model, factors = fr.LinearRegression(solver="cg"), np.ones(X.shape[1])
    else:
        model = fr.Ridge(10 ** -rng.uniform(7, 12), solver="cg", penalty_factor=factors)
    _, warned = fit_and_listen(model.fit, pick(rng, sp.csr_array, sp.csc_array)(X), y, weight)
    assert found
    assert np.abs(null @ (factors * model.coef_)).max() < 1e-6 * np.linalg.norm(model.coef_)
    if not (warned and twin and twin < 1e-4):
        assert model.solution_.converged
        best = least_squares(X, y, weight, null)
        assert weight @ (y - model.predict(X)) ** 2 == pytest.approx(best, rel=1e-8)


@seeds(8)
@pytest.mark.parametrize(("unit", "twin"), [(1, 2e-6), (1e-3, 2e-5)])
def test_an_elimination_beside_near_twins_keeps_the_least_norm(unit, twin, seed, monkeypatch):
    """The nearer twins are first taken for a null direction."""
    monkeypatch.setattr(elimination, "FEWEST_ELIMINATED", 4)
    monkeypatch.setattr(choose, "LEAST_CG_TRIAL", np.inf)
    X, y, null = draw(np.random.default_rng(seed), unit=unit, twin=twin)
    model = fr.LinearRegression(solver="cg")
    fit_and_listen(model.fit, sp.csr_array(X), y)
    assert np.abs(null @ model.coef_).max() < 1e-6 * np.linalg.norm(model.coef_)


@pytest.mark.parametrize("twin", [None, 0])
def test_the_whole_null_space_is_found_and_saves_steps(twin, found, rng, monkeypatch):
    X, y, null = draw(rng, twin=twin)
    model = fr.LinearRegression(solver="cg").fit(sp.csr_array(X), y)
    np.testing.assert_allclose(found[0].projected(null), 0, atol=1e-9)
    assert len(found[0].null) == len(null)
    monkeypatch.setattr(choose, "most_null_directions", lambda *_: len(null) - 1)
    plain = fr.LinearRegression(solver="cg").fit(sp.csr_array(X), y)
    assert found[1] is None
    assert 2 * model.solution_.n_iter < plain.solution_.n_iter
    np.testing.assert_allclose(model.coef_, plain.coef_, atol=1e-8)
