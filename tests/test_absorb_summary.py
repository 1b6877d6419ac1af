"""The errors of absorbed fits, against the fit on dummy variables and against pyfixest."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from panels import FACTORS, draw_panel, dummy_fit, dummy_poisson, with_dummies
from scipy.stats import poisson
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import fastreg as fr

TWO = FACTORS[:2]


@pytest.fixture
def panel(rng):
    frame, y = draw_panel(rng)
    return frame, y, rng.poisson(np.exp(1.5 + y / 4)).astype(float)


def dummy_errors(X, residual, curvature, weight, cov, cluster=None, k=None):
    """Of the first two columns."""
    n, k = weight.sum(), k or np.linalg.matrix_rank(X[weight > 0])
    bread = np.linalg.pinv((X.T * weight * curvature) @ X, rcond=1e-11, hermitian=True)[:2]
    moves = (X @ bread.T) * residual[:, None]
    if cov == "classical":
        noise = weight @ residual**2 / (n - k) if np.isscalar(curvature) else 1.0
        return np.sqrt(bread.diagonal() * noise)
    if cov != "cluster":
        return np.sqrt(weight @ moves**2 * (n / (n - k) if cov == "HC1" else 1))
    sums = pd.DataFrame(moves * weight[:, None])[weight > 0].groupby(cluster[weight > 0]).sum()
    return np.sqrt((sums**2).sum() * len(sums) / (len(sums) - 1) * (n - 1) / (n - k))


@pytest.mark.parametrize("cov", ["classical", "HC0", "HC1", "cluster"])
@pytest.mark.parametrize("is_poisson", [False, True])
def test_two_factors_in_several_sets(panel, rng, small_blocks, cov, is_poisson):
    frame, y, counts = panel
    frame = frame.drop(columns="year")
    frame["firm"] += 1000 * (frame.worker.factorize()[0] % 3)
    weight = rng.integers(1, 4, len(y)) * (frame.worker != "w5").to_numpy(float)
    rows = {"X": frame, "y": counts + 1 if is_poisson else y, "sample_weight": weight}
    if is_poisson:
        rows["offset"] = rng.normal(size=len(y)) / 3
        model = fr.PoissonRegressor(alpha=0, absorb=TWO).fit(**rows)
        fitted = curvature = dummy_poisson(frame, TWO, rows["y"], weight, rows["offset"])[1]
    else:
        model = fr.LinearRegression(absorb=TWO).fit(**rows)
        fitted, curvature = dummy_fit(frame, TWO, y, weight)[1], 1.0
    X, cluster = with_dummies(frame, TWO), rng.integers(20, size=len(y))
    given = {"classical": {}, "cluster": rows | {"cluster": cluster}}.get(cov, rows)
    summary = model.summary(cov=cov, weights="counts", **given)
    errors = dummy_errors(X, rows["y"] - fitted, curvature, weight, cov, cluster)
    assert_allclose(summary.stderr, errors, rtol=1e-6)
    assert summary.df_residual == weight.sum() - np.linalg.matrix_rank(X[weight > 0])
    if is_poisson:
        y, exposure = rows["y"], np.exp(rows["offset"])
        full, null = (
            weight @ poisson.logpmf(y, mean)
            for mean in (fitted, exposure * (weight @ y) / (weight @ exposure))
        )
        assert_allclose(summary.log_likelihood, full)
        assert_allclose(summary.null_deviance - summary.deviance, 2 * (full - null))
    else:
        within = y - dummy_fit(frame[TWO], TWO, y, weight)[1]
        share = weight @ (y - fitted) ** 2 / (weight @ within**2)
        assert_allclose(summary.within_r_squared, 1 - share)


# From pyfixest 0.60.0 on the same seeded rows: feols and fepois of "y ~ x0 + x1 | worker + firm +
# year", with vcov "iid", "hetero" and {"CRV1": ...}. Only the two-way errors depend on its
# ssc(G_df="conventional"), which is statsmodels' rule.
PYFIXEST = {
    (False, "classical"): [0.073127474, 0.073257171],
    (False, "HC1"): [0.0743554869, 0.0825199801],
    (False, "firm"): [0.0585332456, 0.0398628948],
    (False, "region"): [0.0605621272, 0.037436137],
    (False, "worker year"): [0.0534075592, 0.0706152263],
    (True, "classical"): [0.0356825083, 0.0359885366],
    (True, "HC1"): [0.0314980234, 0.0367165778],
    (True, "firm"): [0.0385929156, 0.0312448656],
    (True, "region"): [0.0456120501, 0.0277437598],
    (True, "worker year"): [0.0273037742, 0.0387548783],
}


@pytest.mark.parametrize(("is_poisson", "kind"), PYFIXEST)
def test_three_factors_match_pyfixest(panel, is_poisson, kind):
    frame, y = panel[0], panel[1 + is_poisson]
    model = fr.PoissonRegressor(alpha=0) if is_poisson else fr.LinearRegression()
    model.set_params(absorb=FACTORS).fit(frame, y)
    given = {} if kind == "classical" else {"X": frame, "y": y, "cov": kind}
    if kind not in ("classical", "HC1"):
        cluster = frame.firm // 20 if kind == "region" else kind.split()
        given |= {"cov": "cluster", "cluster": cluster}
    summary, factor = model.summary(**given), 1.0
    if is_poisson and kind == "classical":  # pyfixest corrects these too, unlike the dummy fit
        factor = np.sqrt((len(y) - 1) / summary.df_residual)
    assert_allclose(summary.stderr * factor, PYFIXEST[is_poisson, kind], rtol=1e-6)


@pytest.mark.parametrize("spoilt", [False, True])
def test_a_factor_nested_in_the_clusters_takes_no_degrees_of_freedom(panel, small_blocks, spoilt):
    frame, y = panel[0].drop(columns="year"), panel[1]
    region = np.array([f"r{firm // 20}" for firm in frame.firm], object)
    region[-1] = "another" if spoilt else region[-1]
    runs = [slice(start, start + 50) for start in range(0, len(y), 50)]
    stream = fr.chunks(lambda: ((frame[run].assign(region=region[run]), y[run]) for run in runs))
    model = fr.LinearRegression(absorb=TWO).fit(frame, y)
    summary = model.summary(cov="cluster", cluster="region", X=stream)
    residual, k = y - dummy_fit(frame, TWO, y)[1], 2 + 60 + 11 * spoilt
    errors = dummy_errors(with_dummies(frame, TWO), residual, 1, y**0, "cluster", region, k)
    assert_allclose(summary.stderr, errors, rtol=1e-8)
    assert ("nested" in repr(summary)) != spoilt


@pytest.mark.parametrize("is_poisson", [False, True])
def test_an_absorbed_feature_is_undetermined(panel, rng, is_poisson):
    frame, y = panel[0], panel[1 + is_poisson]
    frame["shift"] = pd.Categorical(rng.choice(["day", "night"], len(y)))
    model = fr.PoissonRegressor(alpha=0) if is_poisson else fr.LinearRegression()
    model.set_params(absorb=FACTORS)
    more = frame.assign(age=frame.year - 0.1 * frame.firm)
    plain, summary = (
        model.fit(X, y).summary(cov="cluster", cluster="firm", X=X, y=y) for X in (frame, more)
    )
    assert list(summary.names) == ["x0", "x1", "shift[night]", "age"] and summary.coef[3] == 0
    assert_allclose(summary.stderr, [*plain.stderr, np.inf], rtol=1e-6)
    assert "undetermined" in repr(summary)


def test_clusters_lose_the_rows_of_separated_levels(panel):
    frame, _, y = panel
    y[(gone := (frame.worker == "w3") | (frame.firm == 0))] = 0
    model, summaries = fr.PoissonRegressor(alpha=0, absorb=FACTORS), []
    with pytest.warns(ConvergenceWarning, match="separated"):
        for X, own in (frame, y), (frame[~gone], y[~gone]):
            summaries.append(model.fit(X, own).summary(cov="cluster", cluster="firm", X=X, y=own))
    for field in "stderr", "df_residual", "n_clusters", "deviance", "log_likelihood":
        assert_allclose(*(getattr(summary, field) for summary in summaries), rtol=1e-6)


def test_a_saved_model_has_the_same_errors(panel, tmp_path):
    frame, y, counts = panel
    for model, own in (fr.LinearRegression(), y), (fr.PoissonRegressor(alpha=0), counts):
        fr.save(model.set_params(absorb=FACTORS).fit(frame, own), tmp_path / "model.npz")
        given = {"cov": "cluster", "cluster": "worker", "X": frame, "y": own}
        assert repr(fr.load(tmp_path / "model.npz").summary(**given)) == repr(
            model.summary(**given)
        )


def test_what_has_no_errors_says_why(panel):
    frame, y, counts = panel
    model = fr.LinearRegression(absorb=FACTORS).fit(frame, y)
    with pytest.raises(ValueError, match="not 'HC3'"):
        model.summary(cov="HC3", X=frame, y=y)
    with pytest.raises(ValueError, match="not the rows of the fit"):
        model.summary(cov="HC1", X=frame.assign(worker="new"), y=y)
    with pytest.raises(ValueError, match="every column is absorbed"):
        model.fit(frame[FACTORS], y).summary()
    with pytest.raises(ValueError, match="alpha=0"):
        fr.PoissonRegressor(absorb=FACTORS).fit(frame, counts).summary()


def without_singletons(frame, factors, weight):
    kept = weight > 0
    while True:
        sizes = [frame[name].map(frame[name][kept].value_counts()) for name in factors]
        if not (alone := kept & (np.min(sizes, axis=0) == 1)).any():
            return kept
        kept = kept & ~alone


@pytest.fixture
def loners(panel, rng):
    """A panel with lone workers, a lone firm and year, and a chain that unravels row by row."""
    chain = np.arange(9)
    more = pd.DataFrame(
        {
            "worker": [f"lone {i}" for i in range(20)] + [f"link {i}" for i in chain // 2] + ["w1"],
            "firm": np.r_[np.zeros(18, int), 700, 701, 1000 * ((chain + 1) // 2), 10],
            "year": np.r_[np.full(29, 2002), 1900],
        }
    ).assign(x0=rng.normal(size=30), x1=rng.normal(size=30))
    frame = pd.concat([panel[0], more], ignore_index=True).sample(frac=1, random_state=0)
    return frame.reset_index(drop=True), rng.poisson(np.exp(1.5 + frame.x0 / 4)) + 1.0


FIGURES = "stderr interval n_observations df_residual n_clusters r_squared log_likelihood aic"


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_factors", [1, 2, 3])
@pytest.mark.parametrize("is_poisson", [False, True])
def test_singletons_count_in_nothing(loners, rng, small_blocks, is_poisson, n_factors, weighted):
    factors = FACTORS[:n_factors]
    frame, y = loners[0].drop(columns=FACTORS[n_factors:]), loners[1]
    weight = rng.lognormal(size=len(y)) * (rng.random(len(y)) < 0.8) if weighted else y**0
    kept = without_singletons(frame, factors, weight)
    assert 10 < np.sum(~kept & (weight > 0)) < 50
    model = fr.PoissonRegressor(alpha=0) if is_poisson else fr.LinearRegression()
    whole, rest = (
        {"X": frame[own], "y": y[own], "sample_weight": weight[own] if weighted else None}
        for own in (slice(None), kept)
    )
    fits = [clone(model).set_params(absorb=factors).fit(**rows) for rows in (whole, rest)]
    for errors in {}, {"cov": "HC1"}, {"cov": "cluster", "cluster": factors[:2]}:
        found, expected = (
            fit.summary(**errors, **(rows if errors else {}))
            for fit, rows in zip(fits, (whole, rest), strict=True)
        )
        for name in FIGURES.split():
            assert_allclose(getattr(found, name), getattr(expected, name), 1e-6, err_msg=name)
        assert "singletons" in repr(found) and "singletons" not in repr(expected)
        assert found.n_observations == kept.sum()


@pytest.mark.parametrize("is_poisson", [False, True])
def test_a_row_that_counts_twice_is_no_singleton(loners, rng, is_poisson):
    frame, y = loners
    model = fr.PoissonRegressor(alpha=0) if is_poisson else fr.LinearRegression()
    rows = {"X": frame, "y": y, "sample_weight": (repeats := rng.integers(1, 3, len(y)))}
    errors = {"cov": "cluster", "cluster": "worker"}
    found = model.set_params(absorb=FACTORS).fit(**rows).summary(weights="counts", **errors, **rows)
    long = {"X": frame.loc[frame.index.repeat(repeats)], "y": y.repeat(repeats)}
    expected = model.fit(**long).summary(**errors, **long)
    for name in FIGURES.split():
        assert_allclose(getattr(found, name), getattr(expected, name), 1e-6, err_msg=name)


@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_weights_are_precisions(panel, rng, cov):
    frame, y = panel[0].drop(columns=["firm", "year"]), panel[1]
    rows = {"X": frame, "y": y, "sample_weight": 1e3 * rng.lognormal(size=len(y))}
    model = fr.LinearRegression(absorb="worker").fit(**rows)
    found = model.summary(cov=cov, **(rows if cov == "HC1" else {}))
    peer = sm.WLS(y, with_dummies(frame, ["worker"]), rows["sample_weight"])
    expected = peer.fit(cov_type=cov.replace("classical", "nonrobust"))
    assert_allclose(found.stderr, expected.bse[:2])
    assert_allclose([found.log_likelihood, found.r_squared], [expected.llf, expected.rsquared])


def test_singletons_alone_leave_no_errors():
    frame = pd.DataFrame({"g": np.arange(9), "x": np.sin(np.arange(9))})
    for model in fr.LinearRegression(), fr.PoissonRegressor(alpha=0):
        with pytest.raises(ValueError, match="0 observations"):
            model.set_params(absorb="g").fit(frame, 1 + frame.g).summary()
