"""Summaries of logistic regression and of the GLMs equal statsmodels'."""

import pickle
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import reference
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

import fastreg as fr
from fastreg.data import as_source
from fastreg.inference import likelihood
from fastreg.solvers import choose
from fastreg.solvers.losses import Loss
from fastreg.solvers.losses.families import Tweedie

ROWS = 400
KINDS = ["classical", "HC0", "HC1", "one", "two"]
families, links = sm.families, sm.families.links


def logistic(**options):
    return fr.LogisticRegression(C=np.inf, **options)


@pytest.fixture
def groups(rng):
    return rng.integers([30, 20], size=(ROWS, 2))


@pytest.fixture
def X(rng):
    return rng.uniform(-1, 1, (ROWS, 3)) * [1, 10, 0.1] + [0, 5000, 0]


@pytest.fixture
def signal(X, groups, rng):
    return 0.5 * X[:, 0] + 0.02 * (X[:, 1] - 5000) + rng.uniform(-0.2, 0.2, 30)[groups[:, 0]]


def ours(model, kind, groups, weights="precision", **rows):
    rows = ({} if kind == "classical" else rows) | {"weights": weights}
    if kind in ("one", "two"):
        return model.summary(
            cov="cluster", cluster=groups.T.tolist()[: 1 + (kind == "two")], **rows
        )
    return model.summary(cov=kind, **rows)


def theirs(X, y, family, kind="classical", groups=None, **options):
    """The fit, and its errors. statsmodels' HC1 of a GLM leaves out the factor that defines it."""
    design = np.column_stack([np.ones(len(y)), X])
    model, how = sm.GLM(y * 1.0, design, family, **options), {}
    if kind in ("one", "two"):
        labels = groups if kind == "two" else groups[:, 0]
        how = {"cov_type": "cluster", "cov_kwds": {"groups": labels}}
    elif kind != "classical":
        how = {"cov_type": "HC0"}
    fit = model.fit(tol=1e-11, tol_criterion="params", maxiter=60, **how)
    return fit, fit.bse * np.sqrt(len(y) / fit.df_resid if kind == "HC1" else 1)


def assert_same_figures(found, fit, rtol=1e-6):
    figures = found.deviance, found.null_deviance, found.dispersion, found.log_likelihood, found.aic
    assert_allclose(figures, [fit.deviance, fit.null_deviance, fit.scale, fit.llf, fit.aic], rtol)
    assert found.df_residual == fit.df_resid


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_logistic_equals_statsmodels(X, signal, groups, kind, storage, rng, small_blocks):
    y = signal > rng.logistic(size=ROWS)
    rows = {"X": storage(X), "y": np.where(y, "yes", "no")}
    found = ours(logistic().fit(**rows), kind, groups, **rows)
    fit, errors = theirs(X, y, families.Binomial(), kind, groups)
    assert_allclose(found.stderr, errors, 1e-6)
    assert_same_figures(found, fit)


@pytest.mark.parametrize("class_weight", [{False: 3, True: 1}, "balanced"])
def test_class_weights_add_no_observations(X, signal, class_weight, rng):
    y, repeats = signal > rng.logistic(size=ROWS) + 1, rng.integers(1, 4, ROWS)
    model = logistic(class_weight=class_weight).fit(X, y, repeats)
    counted = model.summary(cov="HC1", weights="counts", X=X, y=y, sample_weight=repeats)
    X, y = X.repeat(repeats, axis=0), y.repeat(repeats)
    factors = len(y) / 2 / np.bincount(y) if class_weight == "balanced" else np.array([3, 1])
    errors = theirs(X, y, families.Binomial(), "HC1", var_weights=factors[y * 1])[1]
    for found in counted, model.fit(X, y).summary(cov="HC1", X=X, y=y):
        assert_allclose(found.stderr, errors, 1e-6)
        assert found.n_observations == len(y)
    for weights in "precision", "counts":
        with pytest.raises(ValueError, match=r"`class_weight`.*`cov='HC1'`"):
            model.set_params(class_weight=None).summary(weights=weights)


def test_logistic_keeps_its_offset(X, signal, groups, rng):
    offset = rng.normal(size=ROWS)
    rows = {"X": X, "y": signal + offset > rng.logistic(size=ROWS), "offset": offset}
    for kind in "classical", "one":
        found = ours(logistic().fit(**rows), kind, groups, **rows)
        fit, errors = theirs(X, rows["y"], families.Binomial(), kind, groups, offset=offset)
        assert_allclose(found.stderr, errors, 1e-6)
        assert_same_figures(found, fit)


def test_logistic_refusals(X, signal, rng):
    y = signal > rng.logistic(size=ROWS)
    model = logistic().fit(X, y)
    with pytest.raises(ValueError, match="`cov` must be"):
        model.summary(cov="HC3", X=X, y=y)
    for rows in (X, ~y), (1e3 * X, y), (X[:99], y[:99]):
        with pytest.raises(ValueError, match="not the rows of the fit"):
            model.summary(cov="HC0", X=rows[0], y=rows[1])
    assert str(model.summary()) == str(model.set_params(fit_intercept=False).summary())


def glm(family, link="auto", **options):
    return fr.GeneralizedLinearRegressor(family=family, link=link, **options)


FAMILIES = {
    "normal": (families.Gaussian, lambda rng, mean: rng.normal(mean, 0.1)),
    "poisson": (families.Poisson, lambda rng, mean: rng.poisson(8 * mean) * 1.0),
    "gamma": (families.Gamma, lambda rng, mean: rng.gamma(9, mean / 9)),
    "inverse.gaussian": (families.InverseGaussian, lambda rng, mean: rng.wald(mean, 5)),
    "tweedie(1.4)": (
        partial(families.Tweedie, var_power=1.4),
        lambda rng, mean: rng.gamma(rng.poisson(6 * mean), 0.3),
    ),
    "negative.binomial(0.5)": (
        partial(families.NegativeBinomial, alpha=0.5),
        lambda rng, mean: rng.poisson(rng.gamma(2, 4 * mean)) * 1.0,
    ),
    "binomial": (families.Binomial, lambda rng, mean: 1.0 * (rng.random(len(mean)) < mean)),
}
LINKS = {
    "identity": links.Identity,
    "log": links.Log,
    "logit": links.Logit,
    "probit": links.Probit,
    "cloglog": links.CLogLog,
}
PAIRS = [(family, link) for family in FAMILIES for link in ("identity", "log")]
PAIRS += [("binomial", link) for link in ("logit", "probit", "cloglog")] + [("normal", "logit")]


def drawn(family, link, signal, rng):
    peer, draw = FAMILIES[family]
    return peer(LINKS[link](), check_link=False), draw(rng, 0.4 * np.exp(signal / 2))


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
@pytest.mark.parametrize(("family", "link"), PAIRS)
def test_each_family_equals_statsmodels(X, signal, groups, family, link, rng, tmp_path):
    peer, y = drawn(family, link, signal, rng)
    X, offset = X - [0, 5000, 0], rng.uniform(0, 0.05, ROWS)
    fr.save(glm(family, link).fit(X, y, offset=offset), tmp_path / "model.npz")
    model = pickle.loads(pickle.dumps(fr.load(tmp_path / "model.npz")))
    for kind in "two", "HC1", "classical":
        found = ours(model, kind, groups, X=X, y=y, offset=offset)
        fit, errors = theirs(X, y, peer, kind, groups, offset=offset)
        assert_allclose(found.stderr, errors, 1e-6)
    assert_same_figures(found, fit)
    assert_allclose(found.pvalue, fit.pvalues, 1e-4, 1e-12)
    assert f"{link} link" in found.title and "dispersion" in str(found)


@pytest.mark.parametrize("family", FAMILIES)
def test_weights_are_repeats(X, signal, groups, family, rng, small_blocks):
    y, weight = drawn(family, "log", signal, rng)[1], rng.integers(0, 3, ROWS)
    model = glm(family).fit(X, y, weight)
    long_X, long_y, long_groups = (each.repeat(weight, axis=0) for each in (X, y, groups))
    repeated = glm(family).fit(long_X, long_y)
    for kind in "classical", "HC1", "one":
        found = ours(model, kind, groups, "counts", X=X, y=y, sample_weight=weight)
        expected = ours(repeated, kind, long_groups, X=long_X, y=long_y)
        for name in "stderr", "df_residual", "dispersion", "null_deviance", "aic":
            assert_allclose(getattr(found, name), getattr(expected, name), 1e-6)


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")
@pytest.mark.parametrize("family", FAMILIES)
def test_weights_are_precisions(X, signal, groups, family, rng, small_blocks):
    peer, y = drawn(family, "log", signal, rng)
    kept = (weight := rng.integers(0, 5, ROWS) * 1.0) > 0
    X = X - [0, 5000, 0]
    for kind in "one", "HC1", "classical":
        fit, errors = theirs(X[kept], y[kept], peer, kind, groups[kept], var_weights=weight[kept])
        for unit in 365, 1:
            rows = {"X": X, "y": y, "sample_weight": unit * weight}
            found = ours(model := glm(family, "log").fit(**rows), kind, groups, **rows)
            if unit == 1 or kind != "classical" or model.family_.has_dispersion:
                assert_allclose(found.stderr, errors, 1e-6)
    assert_allclose([found.dispersion, found.df_residual], [fit.scale, fit.df_resid], 1e-6)
    if family == "normal":  # for the identity link alone, the scale is the most likely one
        found = glm(family).fit(**rows).summary()
        fit = sm.WLS(y[kept], sm.add_constant(X[kept]), weight[kept]).fit()
    assert_allclose(found.log_likelihood, fit.llf, 1e-6)


@pytest.mark.parametrize("bounds", [{"lower_bounds": -np.inf}, {"upper_bounds": [np.inf] * 2}, {}])
def test_bounds_and_penalties_that_hold_nothing_back_change_nothing(bounds, rng):
    X = pd.DataFrame({"age": rng.normal(size=300), "region": pd.Categorical([*"abc"] * 100)})
    y, options = rng.poisson(1, 300), bounds or {"alpha": 1.0, "penalty_factor": [0, 0]}
    found = fr.GeneralizedLinearRegressor(family="poisson", **options).fit(X, y).summary()
    dummies = pd.get_dummies(X, drop_first=True, dtype=float)
    assert_allclose(found.stderr, theirs(dummies, y, families.Poisson())[1], 1e-5)


@pytest.mark.parametrize("weights", ["precision", "counts"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_weights_of_binomial_shares_are_trials(X, signal, groups, kind, weights, rng):
    trials = rng.integers(1, 30, ROWS)
    won = rng.binomial(trials, 0.4 * np.exp(signal / 2))
    rows = {"X": X, "y": won / trials, "sample_weight": trials}
    found = ours(glm("binomial", "probit").fit(**rows), kind, groups, weights, **rows)
    counts = np.column_stack([won, trials - won])
    fit, errors = theirs(X, counts, families.Binomial(links.Probit()), kind, groups)
    assert_allclose(found.stderr, errors, 1e-6)
    assert_same_figures(found, fit)


@pytest.mark.parametrize(("power", "is_smooth"), [(1.5, True), (1.9, True), (1.02, False)])
def test_the_tweedie_series_is_interpolated_where_it_is_smooth(power, is_smooth, rng, monkeypatch):
    X, y = rng.normal(size=(12_000, 1)), rng.gamma(rng.poisson(2, 12_000), 3.0)
    sizes, exact = [], Tweedie.log_likelihood

    def counting(family, y, *rest):
        sizes.append(len(y))
        return exact(family, y, *rest)

    monkeypatch.setattr(Tweedie, "log_likelihood", counting)
    model = fr.TweedieRegressor(power=power, alpha=0).fit(X, y)
    found = model.summary()
    assert (max(sizes) < np.count_nonzero(y)) == is_smooth
    expected = exact(model.family_, y, model.predict(X), 1.0, found.dispersion).sum()
    assert np.isfinite(expected)
    assert_allclose(found.log_likelihood, expected, 1e-9)


def test_insurance(reference_data):
    table = pd.read_csv(reference_data / "insurance.csv")
    factors = ["District", "Group", "Age"]
    X = table[factors].assign(exposure=np.log(table.Holders))
    model = fr.PoissonRegressor(alpha=0, categorical=factors).fit(
        X, table.Claims, offset="exposure"
    )
    found = model.summary()
    assert found.df_residual == 54 and len(found.reference_levels) == 3
    assert [round(found.deviance, 3), round(found.null_deviance, 2)] == [51.420, 236.26]
    assert round(found.aic, 2) == 388.74
    dummies = pd.get_dummies(table[factors].astype(str), drop_first=True)
    groups = pd.factorize(table.Age)[0][:, None]
    errors = theirs(dummies, table.Claims, families.Poisson(), "one", groups, offset=X.exposure)[1]
    found = model.summary(cov="cluster", cluster="Age", X=X, y=table.Claims)
    assert_allclose(found.stderr, errors, 1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_real_data_equals_statsmodels(reference_data, family):
    if family in ("normal", "gamma", "inverse.gaussian"):
        table = pd.read_csv(reference_data / "cps1988.csv")
        X, y = table[["education", "experience", "ethnicity", "region", "parttime"]], table.wage
    else:
        X, y = reference.randhie(reference_data)
        y = 1.0 * (y > 0) if family == "binomial" else y
    link = "cloglog" if family == "binomial" else "log"
    model = glm(family, link, categorical="auto").fit(X, y)
    dummies, peer = pd.get_dummies(X, drop_first=True), FAMILIES[family][0](LINKS[link]())
    for kind in "HC0", "classical":
        found, (fit, errors) = ours(model, kind, None, X=X, y=y), theirs(dummies, y, peer, kind)
        assert_allclose(found.stderr, errors, 1e-6)
    assert_same_figures(found, fit)


def test_streams_files_and_dask_agree(X, signal, groups, rng, tmp_path, small_blocks):
    peer, y = drawn("gamma", "log", signal, rng)
    table = pd.DataFrame(X, columns=[*"abc"]).assign(y=y, o=rng.random(ROWS))
    table.assign(firm=groups[:, 0]).to_csv(tmp_path / "rows.csv", index=False)
    fit, errors = theirs(X, y, peer, "one", groups, offset=table.o)
    lazy = dd.from_pandas(table, npartitions=3)
    for rows, cluster in [
        (fr.read(tmp_path / "rows.csv", target="y", offset="o", features=[*"abc"]), "firm"),
        (fr.chunks(lambda: [(X, y, None, table.o)]), groups[:, 0]),
        (as_source(lazy[[*"abc"]], lazy.y, offset=lazy.o), groups[:, 0]),
    ]:
        model = fr.GammaRegressor(alpha=0).fit(rows)
        found = model.summary(cov="cluster", cluster=cluster, X=rows)
        assert_allclose(found.stderr, errors, 1e-6)
        assert_same_figures(found, fit)


def test_dependent_columns_and_no_intercept(X, signal, groups, rng):
    peer, y = drawn("gamma", "log", signal, rng)
    more = np.column_stack([np.ones(ROWS), X, 2 * X[:, 2]])
    model = glm("gamma", fit_intercept=False).fit(more, y)
    for kind in "classical", "HC1", "one":
        errors = theirs(X, y, peer, kind, groups)[1]
        found = ours(model, kind, groups, X=more, y=y)
        assert_allclose(found.stderr, [*errors[:3], np.inf, np.inf], 1e-5)


def test_figures_that_do_not_exist_are_not_nan(X, signal, rng):
    y = drawn("gamma", "log", signal, rng)[1]
    for power in 2.5, 1.001:
        unknown = fr.TweedieRegressor(power=power, alpha=0).fit(X, y).summary()
        assert unknown.log_likelihood is None and unknown.aic is None and "nan" not in str(unknown)
    for family in "normal", "poisson", "gamma":
        for exact in np.full(ROWS, 2.0), np.exp(X[:, 0]):
            model = glm(family, "log").fit(X, exact)
            for found in model.summary(), model.summary(cov="HC1", X=X, y=exact):
                assert "nan" not in str(found)
    with pytest.raises(ValueError, match="degrees of freedom"):
        glm("gamma").fit(X[:4], y[:4]).summary()


class Quartic(Loss):
    def derivatives(self, y, margin):
        return (margin - y) ** 4, 4 * (margin - y) ** 3, 12 * (margin - y) ** 2


def test_glm_refusals(X, signal, rng):
    y, offset = drawn("poisson", "log", signal, rng)[1], rng.random(ROWS)
    for model in fr.PoissonRegressor(), glm("poisson", lower_bounds=0.0):
        with pytest.raises(ValueError, match="a penalty or a bound"):
            model.fit(X, y).summary()
    with pytest.raises(ValueError, match="Quartic"):
        glm(Quartic()).fit(X, y).summary()
    model = glm("poisson").fit(X, y, offset=offset)
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.summary(cov="HC0", X=X, y=y)
    for wrong in {"y": y, "offset": 0}, {"y": -y, "offset": offset}:
        with pytest.raises(ValueError, match="not the rows of the fit"):
            model.summary(cov="HC0", X=X, **wrong)


MODELS = {
    "logistic": (logistic, families.Binomial()),
    "poisson": (partial(glm, "poisson"), families.Poisson()),
    "probit": (partial(glm, "binomial", "probit"), families.Binomial(links.Probit())),
    "tweedie": (partial(glm, "tweedie(1.5)"), families.Tweedie(var_power=1.5)),
}


def separated_case(name, X, signal, rng, n_levels, lost):
    level = rng.integers(n_levels, size=len(X))
    y = rng.poisson(np.exp(signal)) * (level != lost)
    frame = pd.DataFrame(X, columns=[*"abc"]).assign(g=pd.Categorical([f"L{j}" for j in level]))
    return frame, y > 0 if name in ("logistic", "probit") else y, level != lost


@pytest.mark.parametrize("kind", ["classical", "HC1", "one"])
@pytest.mark.parametrize(("n_levels", "lost"), [(4, 2), (4, 0), (2, 0), (2, 1)])
@pytest.mark.parametrize("name", MODELS)
def test_a_separated_level_leaves_the_rest_valid(
    X, signal, groups, name, n_levels, lost, kind, rng, tmp_path
):
    frame, y, kept = separated_case(name, X, signal, rng, n_levels, lost)
    groups[~kept] = 99  # a cluster that loses all its rows
    with pytest.warns(ConvergenceWarning, match="separated"):
        fr.save(MODELS[name][0]().fit(frame, y), tmp_path / "model.npz")
    found = ours(fr.load(tmp_path / "model.npz"), kind, groups, X=frame, y=y)
    rest = frame[kept].assign(g=frame.g[kept].cat.remove_unused_categories())
    rest = pd.get_dummies(rest, drop_first=True, dtype=float)
    fit, errors = theirs(rest, y[kept], MODELS[name][1], kind, groups[kept])

    every = "intercept", *(f"g[L{level}]" for level in range(1, n_levels))
    assert found.separated == ((f"g[L{lost}]",) if lost else every)
    valid = np.isfinite(found.stderr)
    assert set(found.names[~valid]) == set(found.separated)
    same = slice(None) if lost else slice(1, 4)
    assert_allclose(found.stderr[valid], errors[same], 1e-4)
    assert_allclose(found.coef[valid] / errors[same], (fit.params / errors)[same], 0, 1e-3)
    assert_same_figures(found, fit)
    assert f"{found.separated[-1]} (separated)" in str(found)
    assert f"{np.sum(~kept)} separated observations" in str(found)
    assert "combination" not in str(found)


@pytest.mark.parametrize("name", ["logistic", "poisson"])
def test_a_rare_separated_flag_in_data_that_is_sampled(name, rng):
    n = choose.SMALL_GLM // 3
    X = np.column_stack([rng.normal(size=(n, 3)), np.arange(n) < 3])
    y = rng.poisson(np.exp(X[:, 0] / 2)) * (X[:, 3] == 0)
    y = y > 0 if name in ("logistic", "probit") else y
    with pytest.warns(ConvergenceWarning, match="separated"):
        found = MODELS[name][0]().fit(X, y).summary()
    expected = MODELS[name][0](tol=1e-12).fit(X[3:, :3], y[3:]).summary()
    assert found.separated == ("x3",) and found.n_observations == n - 3
    assert_allclose(found.stderr, [*expected.stderr, np.inf], 1e-3)
    assert_allclose(found.deviance, expected.deviance, 1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_that_stops_short_of_its_limit_has_no_summary(X, signal, name, rng):
    frame, y, _ = separated_case(name, X, signal, rng, 4, 2)
    with pytest.warns(ConvergenceWarning):
        model = MODELS[name][0](max_iter=1).fit(frame, y)
    with pytest.raises(ValueError, match="stopped early"):
        model.summary()


@pytest.mark.parametrize("closeness", [1.0, 1e-6])
def test_the_errors_beside_many_levels_need_no_matrix_for_each_block(closeness, rng, monkeypatch):
    monkeypatch.setattr("fastreg.solvers.choose.MODEST_FEATURES", 0)
    verdicts, judge = [], likelihood._has_no_weak_direction
    monkeypatch.setattr(
        likelihood, "_has_no_weak_direction", lambda m: verdicts.append(judge(m)) or verdicts[-1]
    )
    level, small = rng.integers(0, 30, 2000), rng.integers(0, 3, 2000)
    x = rng.normal(size=30)[level] + closeness * rng.normal(size=2000)
    frame = pd.DataFrame({"x": x, "g": pd.Categorical(level), "h": pd.Categorical(small)})
    model = fr.PoissonRegressor(alpha=0).fit(frame, rng.poisson(np.exp(1 + x / 3)))
    assert verdicts == [closeness == 1]
    A = np.c_[np.ones(2000), pd.get_dummies(frame, drop_first=True, dtype=float)]
    root = np.linalg.qr(A * np.sqrt(model.predict(frame))[:, None], "r")
    assert_allclose(model.summary().stderr, np.linalg.norm(np.linalg.inv(root), axis=1), rtol=1e-6)
