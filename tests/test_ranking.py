"""AUC, lift and calibration: sums in the order of a prediction."""

import json
import subprocess
import sys
from functools import reduce
from operator import add

import numpy as np
import pandas as pd
import pytest
from commands import command as command
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

import fastreg as fr
from fastreg.solvers.statistics import ranking
from fastreg.solvers.statistics.ranking import Ranking, area_under_roc


@pytest.fixture
def table(rng):
    x, shop, years = rng.normal(size=2000), rng.integers(4, size=2000), rng.uniform(0.1, 2, 2000)
    columns = {"x": x, "shop": shop, "years": years, "claims": rng.poisson(years * np.exp(x / 2))}
    return pd.DataFrame(columns | {"sold": np.where(x > rng.logistic(size=2000), "yes", "no")})


@pytest.mark.parametrize("centre, spread", [(0, 1), (-5, 1e-9), (0, 1e200)])
def test_few_cells_keep_the_area_at_any_scale_and_in_any_blocks(centre, spread, rng, monkeypatch):
    monkeypatch.setattr(ranking, "MOST_CELLS", 2**10)
    z = rng.normal(size=20_000)
    y, scores = z > rng.logistic(size=len(z)), np.append(centre + spread * z[1:], 1e300)
    whole = Ranking.of(scores, ~y, y)
    runs = np.array_split(np.argsort(z), 7)
    merged = reduce(add, (Ranking.of(scores[run], ~y[run], y[run]) for run in runs))
    assert whole.lost_bits and len(whole.keys) <= 2**10
    assert_array_equal(merged.sums, whole.sums)
    y[:-1] = scores[:-1] > centre + spread * rng.logistic(size=len(z) - 1)
    found = area_under_roc(Ranking.of(scores, ~y, y))
    assert found == pytest.approx(roc_auc_score(y, scores), abs=2e-5)


@pytest.mark.parametrize(
    "flags",
    [
        "--target sold --features x --model logistic",
        "--target sold --features x --model logistic --by shop",
        "--target sold --features shop --categorical shop --model sgd-classifier",
        "--target won --features x --model glm --family binomial --link probit",
    ],
)
def test_score_gives_the_weighted_auc(flags, table, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table.assign(won=1 * (table.sold == "yes")).to_csv("t.csv", index=False)
    command(f"fit t.csv {flags} --weight years --out m.npz")
    model = fr.load("m.npz")
    X = table[model.feature_names_in_]
    if "--by" in flags:
        scores = model.predict_proba(X, groups=table.shop)[:, 1]
    else:
        scores = getattr(model, "decision_function", model.predict)(X)
    expected = roc_auc_score(table.sold, scores, sample_weight=table.years)
    assert json.loads(command("score m.npz t.csv --json"))["auc"] == pytest.approx(expected, 1e-12)
    table[table.sold == "yes"].assign(won=1).to_csv("one.csv", index=False)
    if "logistic" in flags:
        assert json.loads(command("score m.npz one.csv --json"))["auc"] is None


def test_calibration_equals_scikit_learns(table, small_blocks):
    model = make_pipeline(fr.PolynomialFeatures(), fr.LogisticRegression())
    model.fit(X := table[["x"]].to_numpy(), table.sold)
    ax = fr.plot.calibration(model, X, table.sold, bins=8, ax=Figure().subplots())
    chances = model.predict_proba(X)[:, 1]
    expected = calibration_curve(table.sold == "yes", chances, n_bins=8, strategy="quantile")
    assert_allclose(ax.collections[0].get_offsets().T[::-1], expected)


def test_lift_is_per_unit_of_exposure_and_keeps_ties_together(table):
    rows = table[["shop", "years", "claims"]]
    model = fr.PoissonRegressor(alpha=0.1, categorical=["shop"])
    model.fit(rows, "claims", exposure="years")
    ax = fr.plot.lift(model, rows, bins=20, ax=Figure().subplots())
    sums = rows.assign(fit=model.predict(rows)).groupby("shop").sum()
    sums = sums.iloc[np.argsort(sums.fit / sums.years)]
    middles = 100 * (sums.years.cumsum() - sums.years / 2) / sums.years.sum()
    assert_allclose(ax.lines[0].get_data(), [middles, sums.fit / sums.years])
    assert_allclose(ax.collections[0].get_offsets()[:, 1], sums.claims / sums.years)


def test_what_cannot_be_binned_is_refused(table):
    X = table[["x"]]
    model = fr.Ridge().fit(X, table.claims)
    for mistake, arguments in {"one y": (X,), "weight": (X, table.claims, 0 * table.x)}.items():
        with pytest.raises(ValueError, match=mistake):
            fr.plot.lift(model, *arguments)
    with pytest.raises(ValueError, match="bins must"):
        fr.plot.lift(model, X, table.claims, bins=0)
    with pytest.raises(ValueError, match="two classes"):
        fr.plot.calibration(fr.LogisticRegression().fit(X, table.shop), X, table.shop)


def test_plot_loads_on_first_use():
    code = "import sys, fastreg as fr; assert 'matplotlib' not in sys.modules; fr.plot.lift"
    subprocess.run([sys.executable, "-c", code], check=True)
