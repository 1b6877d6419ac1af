"""`absorb=` under every family and in LogisticRegression, against statsmodels on dummies."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from panels import with_dummies
from sklearn.exceptions import ConvergenceWarning

import fastreg as fr

families, links = sm.families, sm.families.links
BOTH = ["a", "b"]


def draw(rng, n=400, sizes=(12, 5)):
    frame = pd.DataFrame(rng.integers(sizes, size=(n, 2)), columns=BOTH)
    effects = sum(rng.normal(size=k)[frame[name]] for name, k in zip(BOTH, sizes, strict=True)) / 3
    frame["x"], frame["z"] = rng.normal(size=(2, n)) + effects
    return frame, (0.5 * frame.x - 0.3 * frame.z + effects).to_numpy()


def binary(rng, margin):
    return 1.0 * (margin > rng.logistic(size=len(margin)))


def amounts(rng, margin):
    return rng.gamma(4, np.exp(margin) / 4)


def counts(rng, margin):
    return rng.poisson(3 * amounts(rng, margin)) * 1.0


def on_dummies(frame, y, family, **options):
    X = np.delete(with_dummies(frame, BOTH), -1, axis=1)
    return sm.GLM(np.asarray(y), X, family, **options)


CASES = {
    "logit": (fr.Binomial(), families.Binomial(), binary),
    "probit": (fr.Binomial("probit"), families.Binomial(links.Probit()), binary),
    "cloglog": (fr.Binomial("cloglog"), families.Binomial(links.CLogLog()), binary),
    "normal": ("normal", families.Gaussian(), amounts),
    "gamma": ("gamma", families.Gamma(links.Log()), amounts),
    "inverse": ("inverse.gaussian", families.InverseGaussian(links.Log()), amounts),
    "tweedie": ("tweedie(1.4)", families.Tweedie(var_power=1.4), counts),
    "negative": ("negative.binomial(0.3)", families.NegativeBinomial(alpha=0.3), counts),
    "quasipoisson": ("quasipoisson", families.Poisson(), counts),
}


@pytest.mark.parametrize("case", CASES)
def test_the_summary_is_that_of_the_dummies(rng, case, tmp_path):
    (family, peer, noisy), (frame, margin) = CASES[case], draw(rng)
    y, offset = noisy(rng, margin), rng.normal(size=len(frame)) / 9
    weight = rng.integers(1, 4, len(y))
    model = fr.GeneralizedLinearRegressor(family=family, absorb=BOTH)
    fr.save(model.fit(frame, y, weight, offset=offset), tmp_path / "model.npz")
    model, rows = fr.load(tmp_path / "model.npz"), {"X": frame, "y": y, "offset": offset}
    plain = fr.GeneralizedLinearRegressor(family=family, categorical=BOTH, tol=1e-12)
    plain.fit(frame, y, weight, offset=offset)
    for weights, name in ("precision", "var_weights"), ("counts", "freq_weights"):
        glm = on_dummies(frame, y, peer, offset=offset, **{name: weight})
        want = glm.fit(tol=1e-13, scale="X2" if case == "quasipoisson" else None)
        found, figures = model.summary(weights=weights), plain.summary(weights=weights)
        assert_allclose(found.coef, want.params[:2], 1e-6)
        assert_allclose(found.stderr, want.bse[:2], 1e-6)
        for key in "dispersion", "log_likelihood", "aic", "null_deviance", "df_residual":
            assert_allclose(getattr(found, key) or 0, getattr(figures, key) or 0, 1e-6, err_msg=key)
    # The bread is the expected information, as in fixest.
    scores = pd.DataFrame(glm.score_obs(want.params, scale=1.0)).groupby(np.arange(len(y)) % 30)
    moves = scores.sum().to_numpy() @ want.normalized_cov_params[:, :2]
    correction = 30 / 29 * (len(y) - 1) / (len(y) - len(want.params))
    found = model.summary(
        cov="cluster", cluster=np.arange(len(y)) % 30, sample_weight=weight, **rows
    )
    assert_allclose(found.covariance, correction * moves.T @ moves, 1e-5)


@pytest.mark.parametrize(
    ("link", "coef", "robust", "clustered"),
    [
        ("logit", 1.116908199, 0.139274505, 0.212240898),
        ("probit", 0.670724986, 0.0821410393, 0.124227701),
    ],
)
def test_going_to_college_as_in_fixest(reference_data, link, coef, robust, clustered):
    """The figures are those of `feglm` in fixest 0.14.2."""
    table = pd.read_csv(reference_data / "card.csv").eval("cell = 4 * age + 2 * south + smsa")
    table["six"], formula = table.index // 6, "I(educ > 12) ~ nearc4 + lwage | six + age"
    model = fr.GeneralizedLinearRegressor(family="binomial", link=link, formula=formula)
    with pytest.warns(ConvergenceWarning, match="each of these 37,"):
        found = model.fit(table).summary(cov="HC1", X=table)
    by_cell = model.summary(cov="cluster", cluster="cell", X=table)
    figures = found.n_observations, found.coef[1], found.stderr[1], by_cell.stderr[1]
    assert_allclose(figures, [2788, coef, robust, clustered], 1e-6)


def test_intervals_cover_in_long_panels(rng):
    covered = []
    for _ in range(100):
        frame, margin = draw(rng, 600, (5, 3))
        for family, noisy in ("binomial", binary), ("gamma", amounts), ("quasipoisson", counts):
            model = fr.GeneralizedLinearRegressor(family=family, absorb=BOTH)
            low, high = model.fit(frame, noisy(rng, margin)).summary().interval.T
            covered.append((low < [0.5, -0.3]) & (high > [0.5, -0.3]))
    assert np.abs(np.mean(covered) - 0.95) < 0.03


def test_a_file_and_dask_give_the_same_summary(rng, tmp_path):
    frame, margin = draw(rng, 600, (90, 5))
    table = frame.assign(y=np.where(binary(rng, margin), "yes", "no"))
    table.to_csv(tmp_path / "table.csv", index=False)
    model, found = fr.LogisticRegression(C=np.inf, formula="y ~ x + z | a + b"), []
    for rows in table, fr.read(tmp_path / "table.csv"), dd.from_pandas(table, 2):
        with pytest.warns(ConvergenceWarning, match="separated by the levels"):
            found.append(model.fit(rows).summary(cov="cluster", cluster="a", X=rows))
        assert_allclose([found[-1].coef, found[-1].stderr], [found[0].coef, found[0].stderr], 1e-8)


def test_every_regressor_absorbs(rng):
    frame, margin = draw(rng)
    y = amounts(rng, margin)
    want = on_dummies(frame, y, families.Gamma(links.Log())).fit(tol=1e-13)
    for model in fr.GammaRegressor(), fr.TweedieRegressor(power=2):
        model.set_params(alpha=0, absorb=BOTH).fit(frame, y)
        assert_allclose(model.predict(frame), want.predict(), 1e-6)
        assert [*model.fixed_effects_] == BOTH


def test_the_weights_of_shares_are_trials(rng):
    frame, margin = draw(rng)
    trials = rng.integers(1, 9, len(frame))
    y = rng.binomial(trials, 1 / (1 + np.exp(-margin))) / trials
    glm = on_dummies(frame, y, families.Binomial(), var_weights=trials)
    for family, scale in ("binomial", None), ("quasibinomial", "X2"):
        model = fr.GeneralizedLinearRegressor(family=family, absorb=BOTH).fit(frame, y, trials)
        for weights in "precision", "counts":
            found = model.summary(weights=weights)
            assert found.n_observations == len(y)
            assert_allclose(found.stderr, glm.fit(scale=scale).bse[:2], 1e-6)
            found = model.summary(weights=weights, cov="HC0", X=frame, y=y, sample_weight=trials)
            assert_allclose(found.stderr, glm.fit(cov_type="HC0").bse[:2], 1e-6)


@pytest.mark.parametrize("C", [np.inf, 0.05])
def test_logistic_regression_equals_its_fit_on_dummies(rng, C, tmp_path):
    frame, margin = draw(rng)
    y, dummies = np.where(binary(rng, margin), "yes", "no"), with_dummies(frame, BOTH)[:, :-1]
    options = {"C": C, "class_weight": {"yes": 2.0, "no": 1.0}, "tol": 1e-12}
    fr.save(fr.LogisticRegression(absorb=BOTH, **options).fit(frame, y), tmp_path / "model.npz")
    model, factor = fr.load(tmp_path / "model.npz"), np.arange(dummies.shape[1]) < 2
    want = fr.LogisticRegression(penalty_factor=factor, fit_intercept=False, **options)
    want.fit(dummies, y)
    assert_allclose(model.coef_, want.coef_[:, :2], 1e-5)
    assert_allclose(model.solution_.objective, want.solution_.objective, 1e-9)
    assert_allclose(model.predict_proba(frame), want.predict_proba(dummies), 1e-5)
    assert_array_equal(model.predict(frame), want.predict(dummies))
    with pytest.raises(ValueError, match="class_weight" if np.inf == C else "a penalty"):
        model.summary()
    if np.inf == C:
        found = model.summary(cov="HC1", X=frame, y=y)
        assert_allclose(found.stderr, want.summary(cov="HC1", X=dummies, y=y).stderr[:2], 1e-5)


def varying(frame, y):
    """The rows that are left once the levels with a constant y have gone, again and again."""
    kept, rounds = pd.Series(y), 0
    while True:
        varies = np.all([kept.groupby(frame[j]).transform("nunique") > 1 for j in BOTH], axis=0)
        if varies.all():
            return kept.index, rounds
        kept, rounds = kept[varies], rounds + 1


@pytest.mark.parametrize("case", ["logit", "probit", "cloglog"])
def test_levels_that_separate_in_turn_are_left_out_and_counted(rng, case):
    (family, peer, _), (frame, margin) = CASES[case], draw(rng, 600, (60, 8))
    y = binary(rng, margin)
    frame.loc[0, BOTH] = 5, 1
    y[frame.a < 9] = 0
    y[frame.b == 1], y[frame.a < 3] = 1, 1
    y[frame.b == 0], y[frame.a == 5] = 0, 0
    kept, rounds = varying(frame, y)
    n_levels = 68 - frame.loc[kept, BOTH].nunique().sum()
    model = fr.GeneralizedLinearRegressor(family=family, absorb=BOTH)
    with pytest.warns(ConvergenceWarning, match=f"each of these {n_levels},"):
        found = model.fit(frame, y).summary()
    want = on_dummies(frame.loc[kept], y[kept], peer).fit(tol=1e-13)
    assert rounds > 2 and model.n_iter_ < 12 and f"rows of {n_levels} levels" in repr(found)
    assert (found.n_observations, found.df_residual) == (len(kept), want.df_resid)
    assert_allclose([found.coef, found.stderr], [want.params[:2], want.bse[:2]], 1e-5)
    expected = y.copy()
    expected[kept] = want.predict()
    assert_allclose(model.predict(frame), expected, 1e-5, 1e-30)
    robust = model.summary(cov="HC0", X=frame, y=y).stderr
    assert_allclose(
        robust,
        model.fit(rest := frame.loc[kept], y[kept]).summary(cov="HC0", X=rest, y=y[kept]).stderr,
    )


@pytest.mark.parametrize("end", [0, 1])
@pytest.mark.parametrize("n_rows", [1, 7])
@pytest.mark.parametrize("case", ["logit", "probit", "cloglog"])
def test_a_flag_that_separates_is_named_under_every_link(rng, case, end, n_rows):
    (family, peer, _), (frame, margin) = CASES[case], draw(rng)
    y, flag = binary(rng, margin), np.arange(len(frame)) < n_rows
    y[flag] = end
    model = fr.GeneralizedLinearRegressor(family=family, absorb=BOTH)
    with pytest.warns(ConvergenceWarning, match="separated by column 'flag'"):
        found = model.fit(frame.assign(flag=flag), y).summary()
    want = on_dummies(frame[~flag], y[~flag], peer).fit(tol=1e-13)
    assert found.n_observations == len(y) - n_rows and found.separated == ("flag",)
    assert_allclose([found.coef[:2], found.stderr[:2]], [want.params[:2], want.bse[:2]], 1e-5)


def test_logit_on_two_periods_doubles_the_coefficient(rng):
    """The bias that the guide states."""
    frame = pd.DataFrame({"a": np.arange(20_000) // 2, "x": rng.normal(size=20_000)})
    with pytest.warns(ConvergenceWarning, match="separated by the levels"):
        model = fr.LogisticRegression(C=np.inf, absorb="a").fit(frame, binary(rng, frame.x))
    assert model.coef_[0, 0] == pytest.approx(2, abs=0.15)


def test_what_cannot_be_absorbed_is_refused(rng):
    frame, margin = draw(rng)
    y = binary(rng, margin)
    for model, target, message in [
        (fr.LogisticRegression(), frame.b, "two classes, but y has 5"),
        (fr.LogisticRegression(l1_ratio=1), y, "`l1_ratio=1"),
        (fr.LogisticRegression(standardize=True), y, "`standardize=True"),
        (fr.LogisticRegression(), frame.a % 2, "separate every row"),
        (fr.GeneralizedLinearRegressor(lower_bounds=0), y, "`lower_bounds=0"),
        (fr.GammaRegressor(), y, "above 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.set_params(absorb=BOTH).fit(frame, target)
