"""LinearRegression(absorb=...) against the fit on dummy variables."""

import pickle
from unittest import mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from panels import FACTORS, draw_panel, dummy_fit
from sklearn.exceptions import ConvergenceWarning

import fastreg as fr
from fastreg.data.block import frozen
from fastreg.solvers.absorb import pairs, schur, within
from fastreg.solvers.absorb.system import System


@pytest.fixture
def panel(rng):
    return draw_panel(rng)


@pytest.fixture
def factorised(monkeypatch):
    """The tables that got an approximate Cholesky factor."""
    shapes, between = [], pairs.Pairs.between

    def watched(self, *spans):
        shapes.append((table := between(self, *spans)).shape)
        return table

    monkeypatch.setattr(pairs.Pairs, "between", watched)
    return shapes


def assert_dummy_fit(model, frame, y, weight=None, factors=FACTORS):
    coef, fitted = dummy_fit(frame, factors, y, weight)
    assert model.solution_.converged and model.solution_.gap < 1e-12
    assert_allclose(model.coef_, coef, rtol=1e-9)
    kept = slice(None) if weight is None else weight > 0
    assert_allclose(model.predict(frame[kept]), fitted[kept], atol=1e-7)
    squares = ((y - fitted).T ** 2 * (1 if weight is None else weight)).sum()
    assert_allclose(model.solution_.objective, squares, rtol=1e-10)


def assert_effects_are_optimal(model, frame, y, factors):
    residual = pd.Series(y - model.predict(frame))
    for factor in factors:
        assert np.abs(residual.groupby(frame[factor]).sum()).max() < 1e-6
    assert_allclose(residual @ frame[["x0", "x1"]], 0, atol=1e-4)


@pytest.mark.kernels
@pytest.mark.parametrize("n_factors", [1, 2, 3])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("n_passes", "fill"), [(1, 0), (1, 10), (2, 0.5)])
def test_it_equals_the_dummy_fit(
    panel, rng, small_blocks, monkeypatch, n_factors, weighted, n_passes, fill
):
    monkeypatch.setattr(pairs, "_LEAST_BATCH", 50)
    monkeypatch.setattr(pairs, "_PART", 50)
    monkeypatch.setattr(schur, "_MOST_FILL", fill)
    if n_passes == 2:
        monkeypatch.setattr(within, "_LEAST_SHARE", 1.0)
    (frame, y), factors = panel, FACTORS[:n_factors]
    weight = rng.integers(4, size=len(y)) * rng.lognormal(size=len(y)) if weighted else None
    model = fr.LinearRegression(absorb=factors).fit(frame, y, weight)
    assert_dummy_fit(model, frame, y, weight, factors)
    has_singletons = weighted and (frame.worker[weight > 0].value_counts() == 1).any()
    assert model.solution_.n_passes == n_passes + has_singletons
    alone = fr.LinearRegression(absorb=factors, n_jobs=1).fit(frame, y, weight)
    assert_array_equal(alone.coef_, model.coef_)


@pytest.mark.parametrize("most_dense", [0, 4, 11, 64])
def test_the_formed_complement_is_that_of_the_dummies(rng, monkeypatch, most_dense):
    monkeypatch.setattr(schur, "_MOST_DENSE", most_dense)
    monkeypatch.setattr(schur, "_MOST_FILL", 20)
    sizes, weight = [50, 30, 7, 4], rng.lognormal(size=400)
    ends = np.cumsum(sizes)
    levels = (rng.integers(sizes, size=(400, 4)) + ends - sizes).astype(np.uint32)
    table = pairs.Pairs(list(map(slice, ends - sizes, ends)), 1)
    table.add(frozen(levels), frozen(weight))
    table.settle()
    dummies = np.eye(91)[levels].sum(axis=1)
    gram = (dummies.T * weight) @ dummies
    expected = gram[50:, 50:] - gram[50:, :50] / gram.diagonal()[:50] @ gram[:50, 50:]
    complement = schur.Schur(table, gram.diagonal().copy(), 1)
    monkeypatch.delattr(schur.Schur, "collected")  # which would apply it through the table
    assert_allclose(complement.times(np.eye(41)), expected, atol=1e-12)


@pytest.mark.parametrize("share", [0.2, 1e-2, 1e-6])
def test_only_a_nearly_explained_column_takes_more_passes(panel, rng, share):
    frame, y = panel
    small = frame.assign(x0=share * frame.x0)
    born = rng.normal(size=60)[frame.worker.factorize()[0]]
    model = fr.LinearRegression(absorb=FACTORS).fit(small.assign(x0=small.x0 + born), y)
    assert (model.solution_.n_passes > 1) == (share < 0.03)
    assert_allclose(model.coef_, dummy_fit(small, FACTORS, y)[0], rtol=1e-13 / share + 1e-11)


def test_many_declared_labels_are_matched_by_name(rng):
    labels, codes = np.array([f"w{i}" for i in range(1200)]), np.arange(3600) % 1200
    frame = pd.DataFrame(
        {"x": rng.normal(size=3600), "w": pd.Categorical.from_codes(codes, labels)}
    )
    model = fr.LinearRegression(absorb="w").fit(frame, y := frame.x + codes)
    for order in labels, labels[::-1]:
        other = frame.assign(w=frame.w.cat.reorder_categories(order))
        assert_allclose(model.predict(other), y, atol=1e-8)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_effects_add_up_to_the_predictions(panel, fit_intercept):
    frame, y = panel
    model = fr.LinearRegression(absorb=FACTORS, fit_intercept=fit_intercept).fit(frame, y + 7)
    assert list(model.fixed_effects_) == FACTORS and list(model.coef_names_) == ["x0", "x1"]
    assert model.categories_ == {} and model.n_features_in_ == 5
    parts = [pd.Series(v, at)[frame[f]].to_numpy() for f, (at, v) in model.fixed_effects_.items()]
    fitted = frame[["x0", "x1"]] @ model.coef_ + model.intercept_ + sum(parts)
    assert_allclose(fitted, dummy_fit(frame, FACTORS, y + 7)[1], atol=1e-7)
    assert_allclose(np.mean(parts[not fit_intercept :], axis=1), 0, atol=1e-12)
    assert (model.intercept_ != 0) == fit_intercept
    assert_allclose(model.score(frame, y + 7), 1 - np.var(y + 7 - fitted) / np.var(y))


@pytest.mark.parametrize("holder", ["category", "dates", "polars", "array", "stream", "dask"])
def test_every_source_gives_the_same_fit(panel, small_blocks, holder):
    frame, y = panel
    absorb, target = FACTORS, y
    if holder == "category":
        X = frame.astype(dict.fromkeys(FACTORS, "category"))
    elif holder == "dates":
        X = frame.assign(year=pd.to_datetime(frame.year.astype(str)), firm=frame.firm / 7)
    elif holder == "polars":
        X = pl.from_pandas(frame)
    elif holder == "array":
        X, absorb = frame.assign(worker=frame.worker.factorize()[0]).to_numpy(), [1, 2, -1]
    elif holder == "stream":
        runs = [slice(start, start + 41) for start in range(0, len(y), 41)]
        X, target = fr.chunks(lambda: ((frame[run], y[run]) for run in runs)), None
    else:
        both = dd.from_pandas(frame.assign(y=y), npartitions=3)
        X, target = both.drop(columns="y"), both.y
    model = fr.LinearRegression(absorb=absorb).fit(X, target)
    coef, fitted = dummy_fit(frame, FACTORS, y)
    assert_allclose(model.coef_, coef, rtol=1e-9)
    assert_allclose(np.asarray(model.predict(X)), fitted, atol=1e-7)


@pytest.mark.parametrize("k", [1, 3, 40])
def test_several_targets(panel, rng, k):
    frame, y = panel
    y = y[:, None] + rng.normal(size=(len(y), k))
    model = fr.LinearRegression(absorb=FACTORS).fit(frame, y)
    assert_dummy_fit(model, frame, y)
    assert model.fixed_effects_["worker"].values.shape == (k, 60)


@pytest.mark.parametrize("categorical", ["auto", ["shift"]])
def test_other_categories_keep_their_coefficients(panel, rng, categorical):
    frame, y = panel
    frame.insert(2, "shift", rng.choice(["day", "late", "night"], len(y)))
    model = fr.LinearRegression(absorb=FACTORS, categorical=categorical).fit(frame, y)
    assert list(model.coef_names_) == ["x0", "shift[day]", "shift[late]", "shift[night]", "x1"]
    spelt = pd.get_dummies(frame, columns=["shift"], drop_first=True)
    coef, fitted = dummy_fit(spelt, FACTORS, y)
    assert_allclose(model.coef_, [coef[0], 0, coef[2], coef[3], coef[1]], rtol=1e-9)
    assert_allclose(model.predict(frame), fitted, atol=1e-7)
    assert list(model.categories_) == ["shift"]


def test_effects_alone(panel):
    frame, y = panel[0][FACTORS], panel[1]
    assert_dummy_fit(fr.LinearRegression(absorb=FACTORS).fit(frame, y), frame, y)


@pytest.mark.kernels
def test_a_long_chain_of_firms_takes_few_steps_and_passes(rng, factorised):
    frame, y = draw_panel(rng, workers=6000, firms=1000, reach=1)
    model = fr.LinearRegression(absorb=FACTORS).fit(frame, y)
    assert factorised == [(6000, 1000)] and model.n_iter_ < 60 and model.solution_.n_passes == 1
    assert_effects_are_optimal(model, frame, y, FACTORS)


def test_well_mixed_firms_need_no_factor(rng, factorised):
    frame, y = draw_panel(rng, workers=6000, firms=300)
    model = fr.LinearRegression(absorb=FACTORS).fit(frame, y)
    assert not factorised
    assert_effects_are_optimal(model, frame, y, FACTORS)


def test_two_smaller_factors_that_barely_meet(rng, factorised):
    frame, y = draw_panel(rng, workers=6000, firms=1000)
    frame["year"] = frame.firm // 20 + (rng.random(len(y)) < 0.05)
    model = fr.LinearRegression(absorb=FACTORS).fit(frame, y)
    assert (1000, 501) in factorised and model.n_iter_ < 100
    assert_effects_are_optimal(model, frame, y, FACTORS)


@pytest.mark.parametrize("hard_by", ["a chain", "few rows"])
def test_bundles_of_columns_share_each_preconditioner(hard_by, rng, monkeypatch):
    monkeypatch.setattr(schur, "_WORTH_A_THREAD", 0)
    frame, y = draw_panel(rng, workers=500, firms=200, periods=3, reach=1)
    if hard_by == "few rows":
        frame["firm"], frame["year"] = rng.integers(500, size=(2, len(y)))
    frame = frame.assign(**{f"x{j}": rng.normal(size=len(y)) for j in range(2, 18)})
    name = "_factorise" if hard_by == "a chain" else "_factorise_densely"
    with mock.patch.object(System, name, autospec=True, side_effect=getattr(System, name)) as spy:
        one, two = (fr.LinearRegression(absorb=FACTORS, n_jobs=n).fit(frame, y) for n in (1, 2))
    assert spy.call_count == 2
    assert_array_equal(one.coef_, two.coef_)
    assert_dummy_fit(two, frame, y)


def test_too_few_steps_are_reported(panel):
    with pytest.warns(ConvergenceWarning, match="out of iterations"):
        model = fr.LinearRegression(absorb=FACTORS, max_iter=2).fit(*panel)
    assert not model.solution_.converged


def test_singletons_and_firms_that_share_no_worker(panel):
    frame, y = panel
    frame.loc[:9, "worker"] = [f"once{i}" for i in range(10)]
    frame["firm"] += 1000 * (frame.worker.factorize()[0] % 3)
    assert_dummy_fit(fr.LinearRegression(absorb=FACTORS).fit(frame, y), frame, y)


@pytest.mark.parametrize("scale", [1.0, 1e9])
def test_a_feature_that_the_effects_absorb_gets_zero(panel, rng, scale):
    frame, y = panel
    born = rng.normal(1970, 10, 60)[frame.worker.factorize()[0]]
    more = frame.assign(born=scale * born, age=scale * (frame.year - born), one=0.1, zero=0.0)
    model = fr.LinearRegression(absorb=FACTORS).fit(more, y)
    coef, fitted = dummy_fit(frame, FACTORS, y)
    assert_array_equal(model.coef_[2:], 0)
    assert_allclose(model.coef_[:2], coef, rtol=1e-9)
    assert_allclose(model.predict(more), fitted, atol=1e-7)
    assert model.rank_ == 2 and model.solution_.n_passes <= 4


def test_features_that_differ_by_an_effect_share_their_coefficient(panel):
    frame, y = panel
    model = fr.LinearRegression(absorb=FACTORS).fit(frame.assign(x2=frame.x1 + frame.firm), y)
    coef = dummy_fit(frame, FACTORS, y)[0]
    assert_allclose(model.coef_, [coef[0], coef[1] / 2, coef[1] / 2], rtol=1e-8)
    assert model.rank_ == 2


@pytest.mark.parametrize(("start", "spread"), [(1.7e9, 0), (1.7e9, 1e8), (1.7e12, 1e10), (1e14, 0)])
def test_a_timestamp_that_varies_little_within_a_worker(panel, rng, start, spread):
    frame, y = panel
    frame["x0"] = np.round(20 * frame.x0)
    hired = np.round(start + spread * rng.random(60))[frame.worker.factorize()[0]]
    model = fr.LinearRegression(absorb=FACTORS).fit(frame.assign(x0=frame.x0 + hired), y)
    assert_allclose(model.coef_, dummy_fit(frame, FACTORS, y)[0], rtol=1e-6)


def test_an_exact_fit(panel):
    frame, y = panel
    coef, fitted = dummy_fit(frame, FACTORS, y)
    assert_allclose(fr.LinearRegression(absorb=FACTORS).fit(frame, fitted).coef_, coef, rtol=1e-12)
    flat = fr.LinearRegression(absorb=FACTORS).fit(frame, np.full(len(y), 0.1))
    assert_allclose([*flat.coef_, flat.intercept_], [0, 0, 0.1], atol=1e-15)


def test_a_level_without_rows_is_unknown(panel, rng):
    frame, y = panel
    frame["worker"] = pd.Categorical(frame.worker, ["never", *frame.worker.unique()])
    frame["shift"] = pd.Categorical(rng.choice(["day", "night"], len(y)))
    gone = frame.worker == "w7"
    model = fr.LinearRegression(absorb=["worker"]).fit(frame, y, 1.0 * ~gone)
    assert {"never", "w7"}.isdisjoint(model.fixed_effects_["worker"].levels)
    without = fr.LinearRegression(absorb=["worker"]).fit(frame[~gone], y[~gone])
    assert_allclose(model.predict(frame[~gone]), without.predict(frame[~gone]))
    with pytest.raises(ValueError, match=r"'worker'.*unknown level 'w7'"):
        model.predict(frame)
    rest = pd.get_dummies(frame.drop(columns="worker"))[gone].to_numpy(float)
    ignored = model.set_params(handle_unknown="ignore").predict(frame[gone])
    assert_allclose(ignored, rest @ model.coef_ + model.intercept_)


@pytest.mark.parametrize(
    "option",
    [{"positive": True}, {"solver": "cg"}, {"standardize": True}, {"penalty_factor": [1, 1]}],
)
def test_what_cannot_be_combined_is_refused_by_name(panel, option):
    with pytest.raises(ValueError, match=f"`absorb` with `{next(iter(option))}"):
        fr.LinearRegression(absorb=FACTORS, **option).fit(*panel)


def test_bad_input_is_named_and_leaves_the_model_as_it_was(panel):
    frame, y = panel
    model = fr.LinearRegression(absorb=FACTORS).fit(frame, y)
    before, last = model.predict(frame), frame.index == 299
    for message, arguments in {
        "NaN at row 299, column 1 .'x1'": (frame.assign(x1=frame.x1.mask(last)), y),
        "'firm' of X is blank at row 299": (frame.assign(firm=frame.firm.mask(last)), y),
        "no column 'year' for `absorb`": (frame.drop(columns="year"), y),
        "zero": (frame, y, np.zeros(len(y))),
        "0 sample": (frame[:0], y[:0]),
    }.items():
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
    with pytest.raises(ValueError, match="partial_fit cannot be combined with absorb"):
        model.partial_fit(frame, y)
    with pytest.raises(ValueError, match="`absorb` needs columns of labels"):
        fr.LinearRegression(absorb=[0]).fit(sp.eye_array(4), np.arange(4))
    with pytest.raises(TypeError, match="absorb needs the rows"):
        model.fit(fr.Moments.from_data(np.eye(3), np.arange(3)))
    assert_array_equal(model.predict(frame), before)


def test_it_saves_and_pickles(panel, tmp_path):
    frame, y = panel
    model = fr.LinearRegression(absorb=FACTORS).fit(frame, y)
    fr.save(model, tmp_path / "model.npz")
    for copy in fr.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.predict(frame), model.predict(frame))
        assert_array_equal(copy.fixed_effects_["firm"], model.fixed_effects_["firm"])


@pytest.mark.parametrize("model", [fr.LinearRegression(), fr.PoissonRegressor(alpha=0)], ids=str)
def test_the_rounding_of_float32_is_no_variation(rng, model):
    frame, y = draw_panel(rng)
    y, born = np.exp(y / 4), rng.uniform(1940, 1980, 60)[frame.worker.factorize()[0]]
    plain = model.set_params(absorb=FACTORS).fit(frame, y).coef_.copy()
    age = (frame.year - born).astype(np.float32)
    assert_allclose(model.fit(frame.assign(age=age), y).coef_, [*plain, 0], 1e-6)
    assert model.summary().stderr[2] == np.inf

    # Two columns whose difference the effects explain share their coefficient.
    model.fit(frame.assign(mixed=(frame.year - born + frame.x0).astype(np.float32)), y)
    assert_allclose(model.coef_, [plain[0] / 2, plain[1], plain[0] / 2], 1e-4)

    # As little variation is real in float64, and in whole numbers that float32 holds exactly.
    flag = rng.random(len(y)) < 0.5
    expected = model.fit(frame.assign(flag=flag), y).coef_[2]
    for column, unit in (frame.year - born + 1e-6 * flag, 1e-6), (np.float32(1e7 + flag), 1):
        assert_allclose(unit * model.fit(frame.assign(flag=column), y).coef_[2], expected, 1e-5)
