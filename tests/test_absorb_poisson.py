"""PoissonRegressor(absorb=...) against the fit on dummy variables."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from panels import FACTORS, draw_panel, dummy_poisson, with_dummies
from scipy.optimize import linprog
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import d2_tweedie_score, mean_poisson_deviance

import fastreg as fr
from fastreg.data import as_source
from fastreg.solvers.absorb import glm
from fastreg.solvers.absorb.glm import absorb_glm
from fastreg.solvers.losses import Loss
from fastreg.solvers.losses.families import family_named


@pytest.fixture
def counts(rng):
    frame, margin = draw_panel(rng)
    return frame, rng.poisson(np.exp(1.5 + margin / 4)).astype(float)


def absorbing(alpha=0, **options):
    return fr.PoissonRegressor(alpha=alpha, absorb=FACTORS, **options)


@pytest.mark.parametrize(("n_factors", "alpha"), [(1, 0), (2, 0), (3, 0), (3, 0.5)])
def test_it_equals_the_dummy_fit(counts, rng, n_factors, alpha):
    (frame, y), factors = counts, FACTORS[:n_factors]
    frame = frame.drop(columns=FACTORS[n_factors:])
    weight, offset = rng.lognormal(size=len(y)), rng.normal(size=len(y))
    model = fr.PoissonRegressor(alpha=alpha, absorb=factors).fit(frame, y, weight, offset=offset)
    coef, mean = dummy_poisson(frame, factors, y, weight, offset, alpha)
    assert model.solution_.converged and model.n_iter_ < 10
    assert_allclose(model.coef_, coef, rtol=1e-6)
    assert_allclose(model.predict(frame, offset=offset), mean, rtol=1e-6)
    best = mean_poisson_deviance(y, mean, sample_weight=weight) / 2 + alpha / 2 * coef @ coef
    assert_allclose(model.solution_.objective, best, rtol=1e-10)


def test_balancing_spares_a_step_and_changes_nothing_else(counts, rng, monkeypatch, small_blocks):
    (frame, y), weight = counts, rng.integers(0, 3, len(counts[1])) + 0.5
    balanced = absorbing().fit(frame, y, weight)
    monkeypatch.setattr(glm, "_BALANCED_STEPS", 0)
    plain = absorbing().fit(frame, y, weight)
    assert balanced.n_iter_ < plain.n_iter_
    assert_allclose(balanced.predict(frame), plain.predict(frame), rtol=1e-6)
    assert_allclose(balanced.solution_.objective, plain.solution_.objective, rtol=1e-12)


def test_a_stream_and_a_named_offset(counts, rng, small_blocks):
    frame, y = counts
    offset, runs = rng.normal(size=len(y)), [slice(i, i + 70) for i in range(0, len(y), 70)]
    mean = dummy_poisson(frame, FACTORS, y, offset=offset)[1]
    stream = fr.chunks(lambda: ((frame[run], y[run], None, offset[run]) for run in runs))
    assert_allclose(absorbing().fit(stream).predict(stream), mean, rtol=1e-6)
    frame["years"] = offset
    assert_allclose(absorbing().fit(frame, y, offset="years").predict(frame), mean, rtol=1e-6)


def test_score_and_saving(counts, tmp_path):
    frame, y = counts
    model, mean = absorbing().fit(frame, y), dummy_poisson(frame, FACTORS, y)[1]
    assert_allclose(model.score(frame, y), d2_tweedie_score(y, mean, power=1))
    for state in True, False:
        fr.save(model, tmp_path / "model.npz", state=state)
        assert_array_equal(fr.load(tmp_path / "model.npz").predict(frame), model.predict(frame))


def test_levels_whose_y_are_all_zero_are_named_and_left_out(counts):
    frame, y = counts
    y[(gone := (frame.worker == "w3") | (frame.year == 2006))] = 0
    with pytest.warns(ConvergenceWarning, match=r"levels 'worker\[w3\]', 'year\[2006\]'"):
        model = absorbing().fit(frame, y)
    coef, mean = dummy_poisson(frame[~gone], FACTORS, y[~gone])
    assert model.solution_.status == "separated" and model.n_iter_ < 10
    assert_allclose(model.coef_, coef, rtol=1e-6)
    assert_allclose(model.predict(frame[~gone]), mean, rtol=1e-6)
    assert model.predict(frame[gone]).max() < 1e-30


def test_a_flag_whose_y_are_all_zero_is_named(counts):
    frame, y = counts
    y[flag := np.arange(len(y)) < 7] = 0
    with pytest.warns(ConvergenceWarning, match="separated by column 'flag':"):
        model = absorbing().fit(frame.assign(flag=flag), y)
    assert_allclose(model.coef_[:2], dummy_poisson(frame[7:], FACTORS, y[7:])[0], rtol=1e-6)


def test_effects_that_separate_only_together():
    """Rows 4 and 5 alone join two sets of firms, in one direction, and have y = 0."""
    frame = pd.DataFrame({"a": [0, 0, 1, 1, 0, 0], "b": [0, 0, 1, 1, 1, 1]})
    with pytest.warns(ConvergenceWarning, match="separated"):
        model = fr.PoissonRegressor(alpha=0, absorb=["a", "b"]).fit(frame, [1, 3, 2, 6, 0, 0])
    assert_allclose(model.predict(frame), [2, 2, 4, 4, 0, 0], atol=1e-7)


@pytest.mark.parametrize(("n", "mean"), [(200, 1), (50_000, 1e4), (50_000, 1e9)])
@pytest.mark.parametrize("third", [False, True])
def test_one_link_between_two_halves_separates_at_any_size(rng, n, mean, third):
    a = rng.integers(6, size=n)
    b, y = rng.integers(2, size=n) + 2 * (a >= 3), rng.poisson(mean, n)
    frame = pd.DataFrame({"a": a, "b": b, "c": rng.integers(7, size=n), "x": rng.normal(size=n)})
    frame.loc[0, ["a", "b"]] = 0, 3
    model = fr.PoissonRegressor(alpha=0, absorb=["a", "b", "c"][: 2 + third])
    assert model.fit(frame, np.append(1, y[1:])).solution_.converged
    with pytest.warns(ConvergenceWarning, match="separated"):
        assert model.fit(frame, np.append(0, y[1:])).solution_.status == "separated"


def separated_rows(X, y):
    """By a linear program: the rows that some direction lowers, while it raises none."""
    zero, p = y == 0, X.shape[1]
    lowered = np.eye(len(y))[:, zero]
    rows, bounds = np.hstack([X, lowered]), [(None, None)] * p + [(0, 1)] * zero.sum()
    cost = np.r_[np.zeros(p), -np.ones(zero.sum())]
    found = linprog(cost, rows[zero], y[zero], rows[~zero], 0 * y[~zero], bounds)
    return lowered @ found.x[p:] > 0.5


@pytest.mark.parametrize("by", ["effects", "a flag", "two features", "a feature and an effect"])
@pytest.mark.parametrize("n_factors", [2, 3])
def test_separated_rows_count_in_nothing(rng, tmp_path, by, n_factors):
    factors, sizes = FACTORS[:n_factors], [40, 10, 5][:n_factors]
    frame = pd.DataFrame(rng.integers(sizes, size=(300, n_factors)), columns=factors)
    frame["x"], y, some = rng.normal(size=300), rng.poisson(3.0, 300), np.arange(300) < 6
    y[some], amounts = 0, some * rng.exponential(size=300)
    if by == "effects":  # those rows alone lead from some workers to the firms of the others
        frame["firm"] += 10 * ((frame.worker < 20) | some)
        frame.loc[some, "worker"] = 30
    else:
        more = {"a flag": some, "two features": frame.x + amounts}
        frame["z"] = more.get(by, np.sin(frame.worker) + amounts)
    kept = ~separated_rows(with_dummies(frame, factors), y)
    model = fr.PoissonRegressor(alpha=0, absorb=factors)
    errors = {"cov": "cluster", "cluster": "firm"}
    expected = model.fit(frame[kept], y[kept]).summary(**errors, X=frame[kept], y=y[kept])
    with pytest.warns(ConvergenceWarning, match="separated"):
        fr.save(model.fit(frame, y), tmp_path / "model.npz")
    found = fr.load(tmp_path / "model.npz").summary(**errors, X=frame, y=y)
    assert not kept[some].any() and kept.sum() > 280 and model.n_iter_ < 30
    for name in "stderr", "n_observations", "df_residual", "deviance", "null_deviance", "aic":
        assert_allclose(getattr(found, name), getattr(expected, name), 1e-6, err_msg=name)
    assert model.predict(frame)[some].max() < 1e-15 and "Left out" in repr(found)


@pytest.fixture
def nearly_saturated(rng):
    frame = pd.DataFrame(rng.integers([200, 150, 120], size=(600, 3)), columns=FACTORS)
    return frame, rng.poisson(0.5, 600)


def test_three_factors_that_can_meet_nearly_every_row(nearly_saturated, monkeypatch):
    monkeypatch.setattr(glm, "demean", partial(glm.demean, most_steps=500))
    frame, y = nearly_saturated
    with pytest.warns(ConvergenceWarning, match="separated"):
        model = absorbing().fit(frame, y)
    assert model.solution_.status == "separated" and model.n_iter_ < 30
    gone = separated_rows(with_dummies(frame, FACTORS), y)
    assert_array_equal(model.predict(frame) < 1e-15, gone)


def test_a_fit_whose_effects_cannot_be_solved_stops_early(nearly_saturated, monkeypatch):
    monkeypatch.setattr(glm, "demean", partial(glm.demean, most_steps=5))
    with pytest.warns(ConvergenceWarning) as heard:
        assert absorbing().fit(*nearly_saturated).n_iter_ == 2
    assert any("out of iterations" in str(each.message) for each in heard)


class LogCosh(Loss):
    def derivatives(self, y, margin):
        slope = np.tanh(margin - y)
        return np.logaddexp(margin - y, y - margin) - np.log(2), slope, 1 - slope**2


@pytest.mark.parametrize("alpha", [0, 0.1])
@pytest.mark.parametrize(
    ("family", "link"),
    [
        *((name, "auto") for name in ("normal", "gamma", "tweedie(1.5)", "negative.binomial")),
        ("inverse.gaussian", "log"),
        ("binomial", "logit"),
        ("binomial", "probit"),
        (LogCosh(), "auto"),
    ],
)
def test_the_solver_absorbs_under_any_loss(counts, rng, family, link, alpha):
    frame, y = counts[0], (counts[1] + 0.5) / (counts[1].max() + 1)
    weight, offset = rng.lognormal(size=len(y)), rng.normal(size=len(y)) / 5
    source = as_source(frame, y, weight, offset=offset).categorised(FACTORS)
    loss, dummies = family_named(family, link), with_dummies(frame, FACTORS)
    found = absorb_glm(source, (1, 2, 4), loss, True, alpha, 1e-9, 100)
    expected = fr.GeneralizedLinearRegressor(
        family=loss, alpha=alpha, penalty_factor=np.arange(dummies.shape[1]) < 2, tol=1e-12
    ).fit(dummies, y, weight, offset=offset)
    assert found.solution.converged and found.solution.n_iter < (10 if loss.convex else 30)
    assert_allclose(found.solution.objective, expected.solution_.objective, 1e-9)
    assert_allclose(found.solution.coef[0], expected.coef_[:2], 1e-4)


def test_a_level_may_be_separated_at_either_end(rng):
    frame = pd.DataFrame({"g": np.arange(400) % 5, "x": rng.normal(size=400)})
    y = np.where(frame.g < 2, frame.g, frame.x > rng.logistic(size=400))
    source = as_source(frame, y).categorised(["g"])
    found = absorb_glm(source, (0,), family_named("binomial"), True, 0.0, 1e-9, 100)
    rest = fr.LogisticRegression(C=np.inf, categorical=["g"], tol=1e-12)
    rest.fit(frame[frame.g > 1], y[frame.g > 1])
    assert found.solution.status == "separated"
    assert found.effects.values[0, 0] < -99 < 99 < found.effects.values[0, 1]
    assert_allclose(found.solution.coef[0], rest.coef_[0, -1], 1e-5)


@pytest.mark.parametrize("far", [-1e6, -1e9, 1e9])
def test_a_far_row_is_no_separation(counts, far):
    frame, y = counts
    frame.loc[0, "x0"], y[0] = far, 0
    rest = frame[1:].assign(x0=frame.x0 * (far < 0))  # a row that opposes it holds it near 0
    model, coef = absorbing().fit(frame, y), dummy_poisson(rest, FACTORS, y[1:])[0]
    assert_allclose(model.coef_, coef, rtol=1e-6, atol=1e-7)
    assert model.summary().n_observations == len(y)


def test_timestamps_absorbed_features_and_huge_counts(counts):
    frame, y = counts
    frame["x0"] = np.round(100 * frame.x0)
    coef, mean = dummy_poisson(frame, FACTORS, y)
    hard = frame.assign(x0=frame.x0 + 1.7e9, age=frame.year - 0.1 * frame.firm)
    model = absorbing().fit(hard, 1e9 * y)
    assert_allclose(model.coef_, [*coef, 0], rtol=1e-6)
    assert_allclose(model.predict(hard), 1e9 * mean, rtol=1e-6)


def test_too_few_iterations_are_reported(counts):
    with pytest.warns(ConvergenceWarning, match="out of iterations"):
        short = absorbing(max_iter=0).fit(*counts).solution_
    best = absorbing().fit(*counts).solution_.objective
    assert_allclose(short.gap, short.objective / best - 1, rtol=0.3)


def test_bad_input_is_named(counts):
    frame, y = counts
    for name, value in {"l1_ratio": 0.5, "standardize": True, "warm_start": True}.items():
        with pytest.raises(ValueError, match=f"`absorb` with `{name}"):
            absorbing(**{name: value}).fit(frame, y)
    with pytest.raises(ValueError, match="y is -1 at row 299"):
        absorbing().fit(frame, np.append(y[1:], -1))
    with pytest.raises(ValueError, match="0 in every row"):
        absorbing().fit(frame, 0 * y)
