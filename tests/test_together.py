"""The features together, on one table that arrives in every way: categories, weights, an offset,
absorbed effects, clusters, groups and blanks. The oracles get one-hot columns."""

import json
import pickle
from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from commands import command, read  # noqa: F401
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import KFold

import fastreg as fr
from fastreg.solvers import Transformed, as_source

FEATURES = ["x", "region", "worker", "firm"]
CATEGORIES = {"categorical": FEATURES[1:]}
ABSORBING = {"categorical": ["region"], "absorb": ["worker", "firm"]}
ROUTES = "pandas", "polars", "csv", "parquet", "chunks", "dask"


@cache
def table():
    rng, n = np.random.default_rng(0), 360
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "region": np.append(
                rng.choice(["north", "south"], 180), rng.choice(["east", "north", "south"], 180)
            ),
            "worker": 3 * rng.integers(8, size=n),
            "firm": rng.choice(list("pqrst"), n),
            "shop": rng.choice(list("abcdefg"), n),
            "late": np.arange(n) >= 180,  # the early rows lack the first region
            "weight": rng.integers(4, size=n),
            "offset": rng.normal(size=n) / 3,
        }
    )
    margin = frame.x / 3 + (frame.region == "south") / 2 + np.sin(frame.worker) / 3
    mean = np.exp(margin + frame.offset)
    events = rng.random(n) < mean / (1 + mean)
    return frame.assign(y=margin + rng.normal(size=n), claims=rng.poisson(2 * mean), event=events)


def one_hot(frame, features=FEATURES, **options):
    categories = [name for name in features if name != "x"]
    return pd.get_dummies(frame[features], columns=categories, dtype=float, **options).to_numpy()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("together")
    table().to_csv(path / "t.csv", index=False)
    table().to_parquet(path / "t.parquet", row_group_size=100)
    return path


@pytest.fixture
def rows(folder):
    def arguments(route, target, beside=(), features=FEATURES):
        """Of `fit`. X has the columns `beside` too, and an offset among them is named."""
        frame, columns = table(), [*features, *beside]
        named = {"offset": "offset"} if "offset" in beside else {}
        if route in ("csv", "parquet"):
            return {"X": fr.read(folder / f"t.{route}", target, columns, "weight"), **named}
        if route == "chunks":
            parts = [frame[start : start + 100] for start in range(0, len(frame), 100)]
            chunks = fr.chunks(lambda: ((p[columns], p[target], p.weight) for p in parts))
            return {"X": chunks, **named}
        if route != "pandas":
            frame = pl.from_pandas(frame) if route == "polars" else dd.from_pandas(frame, 2)
        return {"X": frame[columns], "y": frame[target], "sample_weight": frame["weight"], **named}

    return arguments


def kept(model, path):
    fr.save(model, path / "m.npz")
    return pickle.loads(pickle.dumps(fr.load(path / "m.npz")))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("model", "target", "family"),
    [
        (fr.LinearRegression(**ABSORBING), "y", sm.families.Gaussian()),
        (fr.PoissonRegressor(alpha=0, **ABSORBING), "claims", sm.families.Poisson()),
        (fr.LogisticRegression(C=np.inf, **CATEGORIES), "event", sm.families.Binomial()),
    ],
    ids=["absorbed", "absorbed-poisson", "logistic"],
)
def test_clustered_errors_of_a_kept_model(rows, tmp_path, route, model, target, family):
    frame, beside = table(), [] if target == "y" else ["offset"]
    X = sm.add_constant(one_hot(frame, drop_first=True))
    offset = frame.offset.to_numpy() * len(beside)
    each = np.repeat(np.arange(len(frame)), frame.weight)
    oracle = sm.GLM(frame[target].to_numpy(float)[each], X[each], family, offset[each])
    oracle = oracle.fit(cov_type="cluster", cov_kwds={"groups": frame.shop.factorize()[0][each]})

    model = kept(clone(model).fit(**rows(route, target, beside)), tmp_path)
    named, listed = rows(route, target, [*beside, "shop"]), rows(route, target, beside)
    for given in named | {"cluster": "shop"}, listed | {"cluster": frame.shop.to_numpy()}:
        found = model.summary(cov="cluster", weights="counts", **given).to_frame()
        found = found.loc[["x", "region[north]", "region[south]"]]
        assert_allclose(found.iloc[:, :2].T, [oracle.params[1:4], oracle.bse[1:4]], rtol=1e-6)

    other = rows(ROUTES[ROUTES.index(route) - 2], target, beside)["X"]
    means = model.predict_proba(other)[:, 1] if target == "event" else model.predict(other)
    assert_allclose(np.asarray(means), oracle.predict(X, offset=offset), rtol=1e-6)


@pytest.mark.parametrize("route", ["csv", "dask"])
def test_robust_and_cross_validated_fits(rows, tmp_path, route):
    frame, X = table(), one_hot(table())
    for name, options in (
        ("QuantileRegressor", {"quantile": 0.7, "alpha": 1e-3}),
        ("HuberRegressor", {"alpha": 1.0, "tol": 1e-9, "max_iter": 1000}),
        ("LassoCV", {"alphas": [0.1, 0.01, 0.001], "cv": KFold(3), "tol": 1e-10}),
    ):
        oracle = getattr(linear_model, name)(**options).fit(X, frame.y, frame.weight)
        model = getattr(fr, name)(**options, **CATEGORIES).fit(**rows(route, "y"))
        assert_allclose(
            kept(model, tmp_path).predict(frame[FEATURES]), oracle.predict(X), atol=2e-3
        )


@pytest.mark.parametrize("route", ["csv", "chunks", "dask"])
def test_one_offset_serves_every_row(rows, route):
    model = fr.PoissonRegressor(**CATEGORIES).fit(**rows(route, "claims", ["offset"]))
    rates = np.exp(one_hot(table()) @ model.coef_ + model.intercept_)
    assert_allclose(np.asarray(model.predict(rows(route, "claims")["X"], offset=0)), rates)


def test_a_step_may_change_an_offset_but_not_add_one():
    X, y, offset = (table()[name].to_numpy() for name in (["x"], "claims", "offset"))

    def step(block):
        return block._replace(extras={"offset": offset[block.origin].astype(np.float32)})

    for model in fr.Ridge(), fr.PoissonRegressor():
        with pytest.raises(ValueError, match="not add one"):
            model.fit(Transformed(as_source(X, y), step))
    model = fr.PoissonRegressor(alpha=0).fit(Transformed(as_source(X, y, offset=0), step))
    oracle = sm.GLM(y, sm.add_constant(X), sm.families.Poisson(), offset).fit()
    assert_allclose([model.intercept_, *model.coef_], oracle.params, rtol=1e-6)


def test_errors_of_an_imputing_fit(tmp_path):
    frame = table()[["x", "firm", "y"]].copy()
    frame.loc[::7, "x"], frame.loc[::11, "firm"] = np.nan, None
    frame.to_parquet(path := tmp_path / "blanks.parquet")
    model = fr.LinearRegression(absorb="firm").fit(fr.read(path, "y", missing="impute"))
    filled = frame.fillna({"x": frame.x.mean(), "firm": "blank"})
    oracle = sm.OLS(frame.y, one_hot(filled, ["x", "firm"])).fit(cov_type="HC1")
    for given in {"X": fr.read(path, "y")}, {"X": frame[["x", "firm"]], "y": frame.y}:
        assert_allclose(model.summary(cov="HC1", **given).stderr, oracle.bse.iloc[:1])
    with pytest.raises(ValueError, match=r"'firm'.* blanks"):
        model.summary(cov="cluster", cluster="firm", X=fr.read(path, "y"))


@pytest.mark.parametrize("route", ["pandas", "csv", "dask"])
@pytest.mark.parametrize(
    "model",
    [fr.LinearRegression(), fr.Ridge(penalty_factor=[1, 5, 2]), fr.PoissonRegressor(alpha=0)],
    ids=["least-squares", "ridge", "poisson"],
)
def test_groups_take_categories(rows, tmp_path, route, model):
    frame, features = table(), ["x", "region", "firm"]
    beside = ["late", "offset"] if isinstance(model, fr.PoissonRegressor) else ["late"]
    model = clone(model).set_params(categorical=features[1:])
    fits = fr.ByGroup(model).fit(**rows(route, "claims", beside, features), groups="late")
    fits = kept(fits, tmp_path)
    assert fits.coef_names_[:4].tolist() == ["x", "region[east]", "region[north]", "region[south]"]
    X, expected = one_hot(frame, features), np.empty(len(frame))
    for late, coef in enumerate(fits.coef_):
        own, y, w = (frame.late == late).to_numpy(), frame.claims, frame.weight
        used = [0, *range(3 - late, 4), *range(5, 9)]  # without each group's own first levels
        if isinstance(model, fr.Ridge):
            scale = np.repeat(model.penalty_factor, [1, 3, 5]) ** -0.5
            oracle = linear_model.Ridge().fit(X[own] * scale, y[own], w[own])
            wanted, expected[own] = oracle.coef_ * scale, oracle.predict(X[own] * scale)
        else:
            family = sm.families.Poisson() if "offset" in beside else sm.families.Gaussian()
            offset, A = frame.offset[own] * ("offset" in beside), sm.add_constant(X[own][:, used])
            oracle = sm.GLM(y[own], A, family, offset, freq_weights=w[own]).fit()
            wanted, expected[own] = np.zeros(9), oracle.fittedvalues
            wanted[used] = oracle.params.iloc[1:]
        assert_allclose(coef, wanted, atol=1e-7)
    given = rows("parquet", "claims", beside, features)
    assert_allclose(fits.predict(**given), expected, atol=1e-6)


def test_groups_gain_levels_chunk_by_chunk():
    frame = table()
    X, model = frame[["region", "x", "shop"]], fr.LinearRegression(categorical="auto")
    whole, fits = fr.ByGroup(model).fit(X, frame.y, groups="shop"), fr.ByGroup(model)
    for part in ~frame.late, frame.late:
        fits.partial_fit(X[part], frame.y[part], groups="shop")
    assert_allclose(fits.to_frame().coef, whole.to_frame().coef, atol=1e-12)
    with pytest.raises(ValueError, match="unknown level 'west'"):
        fits.predict(X.assign(region="west"))
    model.set_params(handle_unknown="ignore")
    assert_allclose(fits.predict(X.assign(region="west")), fits.predict(X.assign(region="east")))


@pytest.mark.parametrize("alpha", [0, 2])
def test_windows_take_categories(alpha):
    frame, model = table(), fr.Ridge(alpha, categorical="auto")
    fits = fr.rolling(model, frame[["x", "firm"]], frame.y, window=60)
    X = one_hot(frame, ["x", "firm"], drop_first=not alpha)
    for end in 60, 201, 360:
        oracle = linear_model.Ridge(alpha).fit(X[end - 60 : end], frame.y[end - 60 : end])
        coef = oracle.coef_ if alpha else np.insert(oracle.coef_, 1, 0.0)
        assert_allclose(fits.coef[end - 1], coef, atol=1e-10)


def test_the_command_fits_groups_from_csv_and_predicts_from_parquet(command, folder):  # noqa: F811
    flags = f"--target y --features x,firm --categorical firm --by late --out {folder}/by.npz"
    found = json.loads(command(f"fit {folder}/t.csv {flags} --json"))
    assert found["outputs"] == [False, True] and found["features"][:2] == ["x", "firm[p]"]
    predicted = read(command(f"predict {folder}/by.npz {folder}/t.parquet")).prediction
    for _, own in table().groupby("late"):
        oracle = sm.OLS(own.y, one_hot(own, ["x", "firm"])).fit()
        assert_allclose(predicted[own.index], oracle.fittedvalues)


def test_what_does_not_combine_is_refused_by_name(rows):
    given = rows("pandas", "y")
    with pytest.raises(ValueError, match="ByGroup cannot absorb"):
        fr.ByGroup(fr.LinearRegression(**ABSORBING)).fit(**given, groups=table().shop)
    with pytest.raises(ValueError, match="rolling cannot absorb"):
        fr.rolling(fr.LinearRegression(**ABSORBING), **given)
    for model in fr.LinearRegression(**ABSORBING), fr.HuberRegressor(), fr.RidgeCV():
        with pytest.raises(ValueError, match=f"{type(model).__name__} takes no offset"):
            model.fit(as_source(**rows("csv", "y", ["offset"])))
    with pytest.raises(ValueError, match="LogisticRegressionCV takes no offset"):
        fr.LogisticRegressionCV().fit(**rows("pandas", "event", ["offset"]))


def test_leave_one_out_on_no_rows():
    with pytest.raises(ValueError, match="0 sample"):
        fr.RidgeCV().fit(np.empty((0, 3)), np.empty(0))
