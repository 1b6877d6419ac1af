"""Logistic and softmax regression, judged by a plain NumPy objective and by peers."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax
from sklearn import datasets, linear_model
from sklearn.exceptions import ConvergenceWarning

import fastreg as fr
from fastreg.data import as_source
from fastreg.solvers.glm import blocks, prepare
from fastreg.solvers.glm.passes import SummedLoss
from fastreg.solvers.losses.classification import Logistic, Softmax


@dataclass
class Oracle:
    """The objective of a model's parameters, and its optimality conditions."""

    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray | float = 1.0

    def loss_and_residuals(self, coef, intercept):
        margins = self.X @ coef.T + intercept
        logs = log_softmax(np.c_[0 * margins, margins] if len(coef) == 1 else margins, axis=1)
        own, weight = self.y[:, None] == np.unique(self.y), self.weight * np.ones(len(self.y))
        return -weight @ logs[own], (weight[:, None] * (np.exp(logs) - own))[:, -len(coef) :]

    def _strengths(self, model):
        weight = self.weight * np.ones(len(self.y))
        variance = np.cov(self.X.T, aweights=weight, ddof=0).diagonal()
        scale = np.sqrt(np.where(variance > 0, variance, 1)) if model.standardize else 1.0
        factors = (1.0 if model.penalty_factor is None else model.penalty_factor) / model.C
        return factors * model.l1_ratio * scale, factors * (1 - model.l1_ratio) * scale**2

    def objective(self, model, fitted=None):
        """Of `fitted`, which is by default the model itself, over the model's C."""
        (l1, l2), fitted = self._strengths(model), fitted or model
        loss = self.loss_and_residuals(fitted.coef_, fitted.intercept_)[0]
        return loss + np.sum(l1 * np.abs(fitted.coef_) + l2 * fitted.coef_**2 / 2)

    def violation(self, model):
        (l1, l2), coef = self._strengths(model), model.coef_
        residuals = self.loss_and_residuals(coef, model.intercept_)[1]
        slope = residuals.T @ self.X + l2 * coef
        breach = np.where(coef == 0, (abs(slope) - l1).clip(0), abs(slope + l1 * np.sign(coef)))
        breach /= np.sqrt(np.mean(self.X**2, axis=0)).clip(1e-9)
        return max(breach.max(), model.fit_intercept * abs(residuals.sum(axis=0)).max()) / len(
            self.y
        )


def problem(rng, n, p, n_classes=2, density=1.0):
    Z = rng.normal(size=(n, p))
    Z[:, 1:] += Z[:, :-1]
    scores = Z[:, :5] @ rng.normal(size=(5, n_classes)) / 2 + rng.gumbel(size=(n, n_classes))
    X = (Z + rng.uniform(-2, 2, p)) * 10 ** rng.uniform(-1, 1, p) * (rng.random((n, p)) < density)
    return X, scores.argmax(axis=1)


def stream(X, y, weight=None):
    parts = [X, y] if weight is None else [X, y, weight]
    return fr.chunks(lambda: zip(*(np.array_split(part, 7) for part in parts), strict=True))


REGIMES = {
    "tall": ((400, 12), 1.0, lambda *data: data),
    "sampled": ((20_000, 8), 1.0, lambda *data: data),
    "stream": ((20_000, 8), 1.0, lambda *data: [stream(*data)]),
    "wide": ((60, 500), 1.0, lambda *data: data),
    "sparse": ((400, 900), 0.03, lambda X, *rest: (sp.csr_array(X), *rest)),
}


@pytest.fixture
def as_if_large(monkeypatch):
    """Small problems are held and polished, which would hide what large ones do."""
    monkeypatch.setattr("fastreg.solvers.choose.SMALL_GLM", 0)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("regime", REGIMES)
def test_the_optimum_meets_kkt_and_no_gap_is_below_the_true_one(regime, seed, as_if_large):
    rng, (shape, density, store) = np.random.default_rng(seed), REGIMES[regime]
    X, y = problem(rng, *shape, n_classes=2 + seed % 2, density=density)
    weight = rng.uniform(0, 2, len(y)) * (rng.random(len(y)) < 0.9)
    model = fr.LogisticRegression(
        C=10 ** rng.uniform(-2, 1),
        l1_ratio=[0, 1, 0.5, 0][seed // 2],
        fit_intercept=bool(rng.random() < 0.7),
        standardize=bool(rng.random() < 0.4),
        penalty_factor=rng.uniform(0.5, 2, shape[1]) if rng.random() < 0.4 else None,
    )
    oracle, data = Oracle(X, y, weight), store(X, y, weight)
    assert oracle.violation(model.set_params(tol=1e-11).fit(*data)) < 1e-5
    optimum = oracle.objective(model)
    for tol, max_iter in (1e-6, 100), (1e-2, 100), (1e-6, 1):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            solution = model.set_params(tol=tol, max_iter=max_iter).fit(*data).solution_
        reached = oracle.objective(model)
        assert solution.objective == pytest.approx(model.C * reached, rel=1e-9)
        assert solution.converged == (not caught) and (solution.converged or max_iter == 1)
        assert solution.gap_is_bound and solution.gap >= reached / optimum - 1 - 1e-11
        assert solution.gap <= 1.02 * tol or not solution.converged


REAL = [datasets.load_breast_cancer, datasets.load_wine, datasets.load_digits]


@pytest.mark.parametrize("C", [1, 1e4])
@pytest.mark.parametrize("load", REAL)
def test_unscaled_real_data_reaches_a_tight_independent_solve(load, C):
    X, y = load(return_X_y=True)
    with warnings.catch_warnings(action="ignore"):
        peer = linear_model.LogisticRegression(C=C, solver="newton-cholesky", tol=1e-12).fit(X, y)
    model, oracle = fr.LogisticRegression(C=C).fit(X, y), Oracle(X, y)
    assert oracle.objective(model) <= oracle.objective(model, peer) * (1 + 1e-6)
    assert oracle.violation(model) < 1e-8


@pytest.mark.parametrize("C", [0.01, 1, 1e4])
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize("load", REAL)
def test_l1_converges_on_unscaled_real_data(load, l1_ratio, C):
    X, y = load(return_X_y=True)
    model = fr.LogisticRegression(C=C, l1_ratio=l1_ratio).fit(X, y)
    assert model.solution_.gap <= 1e-6
    assert Oracle(X, y).violation(model) < 1e-4 * min(1, 1 / C)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_heart_scale_gives_the_fit_of_liblinear(reference_data, l1_ratio):
    X, y = datasets.load_svmlight_file(reference_data / "heart_scale")
    settings = {"l1_ratio": l1_ratio, "fit_intercept": False, "solver": "liblinear"}
    peer = linear_model.LogisticRegression(**settings, tol=1e-10).fit(X.toarray(), y)
    assert_allclose(fr.LogisticRegression(**settings).fit(X, y).coef_, peer.coef_, atol=1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_tumours_from_gene_expression(reference_data, l1_ratio):
    table = pd.read_csv(reference_data / "khan_srbct.csv")
    y, X = table.pop("label").to_numpy(), table.to_numpy()
    model = fr.LogisticRegression(l1_ratio=l1_ratio).fit(X, y)
    assert Oracle(X, y).violation(model) < 1e-5
    assert_array_equal(model.predict(X), y)
    assert (np.count_nonzero(model.coef_) < 300) == (l1_ratio > 0)


def test_textbook_iris():
    X, y = datasets.load_iris(return_X_y=True)
    model = fr.LogisticRegression(solver="lbfgs").fit(X[:, 3:], y == 2)
    assert_allclose([model.coef_.item(), model.intercept_.item()], [4.333079, -7.194701], atol=1e-6)
    widths = np.linspace(0, 3, 1000)[:, None]
    assert widths[model.predict_proba(widths)[:, 1] >= 0.5][0] == pytest.approx(1.66066066)
    model = fr.LogisticRegression(multi_class="multinomial", solver="lbfgs", C=10).fit(X[:, 2:], y)
    assert_allclose(model.predict_proba([[5, 2]]), [[6.380e-07, 0.057493, 0.942506]], rtol=1e-4)


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(37, 5), (3000, 13)])
@pytest.mark.parametrize("n_classes", [2, 3, 11])
@pytest.mark.parametrize("store", [np.asarray, np.float32, sp.csr_array])
def test_derivatives_match_differences_and_plain_code(shape, n_classes, store, rng, monkeypatch):
    X = store(problem(rng, *shape, density=0.6)[0])
    y, weight = np.arange(shape[0]) % n_classes, rng.uniform(0, 2, shape[0])
    k, centre = 1 if n_classes == 2 else n_classes, rng.normal(size=shape[1])
    loss = SummedLoss(Logistic() if k == 1 else Softmax(k), as_source(X, y, weight), len(y), centre)
    oracle = Oracle(sp.csr_array(X).toarray() - centre, y, weight)
    params, step = rng.normal(size=(2, k, shape[1] + 1)) * [[[0.05]], [[1e-6]]]
    point, above, below = (loss.at(params + side * step) for side in (0, 1, -1))
    assert point.loss == pytest.approx(oracle.loss_and_residuals(params[:, :-1], params[:, -1])[0])
    assert np.vdot(point.slope, step) == pytest.approx((above.loss - below.loss) / 2, rel=1e-6)
    hessian, change = loss.hessian(params, np.ones(params.shape, bool)), above.slope - below.slope
    assert_allclose(hessian @ step.ravel(), change.ravel() / 2, atol=1e-6 * abs(change).max())
    assert_allclose(loss.hessian_times(params, step), change / 2, atol=1e-6 * abs(change).max())

    monkeypatch.setattr(type(as_source(X).read(slice(1)).storage), "has_row_kernels", False)
    unfused = loss.at(params)
    monkeypatch.setattr(type(as_source(X).read(slice(1)).storage), "is_plain", True)
    plain = loss.at(params)
    assert plain.pearson == np.inf > point.pearson
    for other in plain, unfused:
        assert other.loss == pytest.approx(point.loss)
        assert_allclose(other.slope, point.slope, atol=1e-12 * abs(point.slope).max())


@pytest.mark.parametrize("n_classes", [2, 3])
def test_huge_margins_stay_finite(n_classes, rng):
    X, y = problem(rng, 100, 5, n_classes)
    model = fr.LogisticRegression().fit(X, y)
    logs = model.predict_log_proba(1e6 * X)
    assert np.isfinite(logs).all() and logs.min() < -1e4
    assert_allclose(model.predict_proba(1e6 * X), np.exp(logs), atol=1e-12)


@pytest.mark.parametrize("twist", ["sorted", "rare_class", "rare_column", "one_hot", "timestamp"])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_misleading_sample_still_gives_the_optimum(
    twist, l1_ratio, rng, as_if_large, monkeypatch
):
    samples, draw = [], prepare.draw_sample
    monkeypatch.setattr(prepare, "draw_sample", lambda *a: samples.append(draw(*a)) or samples[-1])
    X, y = problem(rng, 40_000, 8)
    if twist == "sorted":
        X, y = X[y.argsort()], np.sort(y)
    elif twist == "rare_class":
        y[[5, 77, 30_001]] = 2
    elif twist == "rare_column":
        X[:, 0] = 0
        X[np.flatnonzero(y)[:4], 0] = 1e3
    elif twist == "one_hot":
        X[:, :3] = np.eye(3)[rng.integers(3, size=len(y))]
    offset = 1.7e9 * (twist == "timestamp") * (np.arange(8) == 7)
    X = (X + offset) - offset
    best = fr.LogisticRegression(l1_ratio=l1_ratio, tol=1e-11).fit(X, y)
    assert Oracle(X, y).violation(best) < 1e-6
    found = fr.LogisticRegression(l1_ratio=l1_ratio).fit(X + offset, y)
    assert found.solution_.objective == pytest.approx(Oracle(X, y).objective(best), rel=1e-6)
    assert len(samples) == 2 and all(samples)


@pytest.mark.parametrize("separation", ["whole", "one_class", "rare_column"])
def test_separable_classes_end_soon_with_a_warning(separation, rng):
    X, y = datasets.load_iris(return_X_y=True)
    if separation == "whole":
        y = y == 0
    elif separation == "rare_column":
        X, y = problem(rng, 300, 6)
        X[:, 0] = y * (np.arange(300) < 20)
    with pytest.warns(ConvergenceWarning, match="separated"):
        model = fr.LogisticRegression(C=np.inf).fit(X, y)
    assert np.isfinite(model.coef_).all() and model.solution_.n_passes < 200
    assert not model.solution_.gap_is_bound
    assert separation != "whole" or model.score(X, y) == 1


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("n", [300, 30_000])
def test_an_unpenalised_column_that_separates_a_few_rows_is_reported(l1_ratio, n, rng):
    X, y = problem(rng, n, 6)
    X[:, 0] = y * (np.arange(n) < 20)
    model = fr.LogisticRegression(l1_ratio=l1_ratio, penalty_factor=[0, 1, 1, 1, 1, 1])
    with pytest.warns(ConvergenceWarning, match="separated"):
        assert np.isfinite(model.fit(X, y).coef_).all()


def test_dependent_columns_without_a_penalty_share_their_coefficient(rng):
    X, y = problem(rng, 500, 5)
    alone = fr.LogisticRegression(C=np.inf).fit(X, y).coef_[0]
    twins = fr.LogisticRegression(C=np.inf).fit(np.c_[X, X[:, 0] + 2], y).coef_[0]
    assert_allclose(twins, [alone[0] / 2, *alone[1:], alone[0] / 2], rtol=1e-6)


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [-1.0, 7.0], [3, 2**40]])
def test_labels_keep_their_type(labels, rng):
    X, y = problem(rng, 100, 5)
    model, plain = (fr.LogisticRegression().fit(X, t) for t in (np.array(labels)[y], y))
    assert_array_equal(model.predict(X), np.array(labels)[plain.predict(X)], strict=True)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"penalty": "l1", "solver": "saga"}, {"l1_ratio": 1}),
        ({"penalty": "elasticnet", "l1_ratio": 0.3}, {"l1_ratio": 0.3}),
        ({"penalty": None}, {"C": np.inf}),
        ({"penalty_factor": np.zeros(5)}, {"C": np.inf}),
    ],
)
def test_older_spellings(old, new, rng):
    X, y = problem(rng, 200, 5, 3)
    assert_array_equal(*(fr.LogisticRegression(**given).fit(X, y).coef_ for given in (old, new)))


def test_one_against_rest_is_a_binary_fit_for_each_class(rng):
    X, y = problem(rng, 200, 5, 3)
    model = fr.LogisticRegression(multi_class="ovr").fit(X, y)
    shares = np.transpose(
        [fr.LogisticRegression().fit(X, y == c).predict_proba(X)[:, 1] for c in range(3)]
    )
    assert_allclose(model.predict_proba(X), shares / shares.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3, 2: 0.5}])
def test_class_weights_are_those_of_scikit_learn(class_weight, rng):
    (X, y), weight = problem(rng, 200, 5, 3), rng.uniform(0, 2, 200)
    settings = {"class_weight": class_weight, "solver": "newton-cholesky", "tol": 1e-10}
    ours, theirs = (m.LogisticRegression(**settings).fit(X, y, weight) for m in (fr, linear_model))
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_warm_start_saves_passes(l1_ratio, rng, as_if_large):
    X, y = problem(rng, 1000, 10)
    model = fr.LogisticRegression(l1_ratio=l1_ratio, warm_start=True)
    assert model.fit(X, y).solution_.n_passes > model.fit(X, y).solution_.n_passes


@pytest.mark.parametrize(
    ("name", "value"),
    [("C", 0), ("l1_ratio", 2), ("penalty", "l0"), ("solver", "x"), ("multi_class", "ovo")],
)
def test_a_bad_parameter_is_named(name, value, rng):
    with pytest.raises(ValueError, match=name):
        fr.LogisticRegression(**{name: value}).fit(*problem(rng, 50, 5))


@pytest.fixture(params=["hessian", "no_hessian"])
def route(request, monkeypatch, as_if_large):
    if request.param == "no_hessian":
        monkeypatch.setattr("fastreg.solvers.choose.LARGEST_HESSIAN", 0)
    return request.param


@pytest.mark.parametrize("span", [3e7, 3e9])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_signal_between_two_timestamps_is_found(n_classes, span, route, rng):
    """Over the longer span, a Hessian's rounding makes the two columns look equal."""
    X, y = problem(rng, 2000, 8, n_classes)
    X[:, 0], X[:, 1] = np.round(30 * X[:, 0] / X[:, 0].std()), np.round(span * rng.random(2000))
    best = Oracle(X, y).objective(fr.LogisticRegression(C=np.inf).fit(X, y))
    X[:, 1] += 1.7e9
    X[:, 0] += X[:, 1]
    model = fr.LogisticRegression(C=np.inf).fit(X, y)
    assert model.solution_.solver == {"hessian": "newton", "no_hessian": "newton_cg"}[route]
    assert Oracle(X, y).objective(model) == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("store", [np.array, sp.csr_array, stream, pd.DataFrame])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("columns", [(4,), (1, 4)], ids=["flag", "difference"])
def test_separation_names_its_columns(columns, n_classes, store, route, rng):
    X, y = problem(rng, 3000, 8, n_classes)
    X[:, 4], y[:5] = (np.arange(3000) < 5) + (X[:, 1] if 1 in columns else 0), 1
    data = [stream(X, y)] if store is stream else [store(X), y]
    if store is pd.DataFrame:
        data[0] = data[0].add_prefix("x")
    with pytest.warns(ConvergenceWarning, match="'x4':" if store is pd.DataFrame else " 4:"):
        solution = fr.LogisticRegression(C=np.inf).fit(*data).solution_
    assert solution.status == "separated" and solution.separating == columns


def test_a_far_outlier_on_its_own_side_is_no_separation(route, rng):
    X, y = problem(rng, 300, 6)
    model = fr.LogisticRegression(C=np.inf).fit(X[1:], y[1:])
    X[0, 0], y[0] = 999_999 * np.sign(model.coef_[0, 0]), 1
    best = model.solution_.objective
    assert model.fit(X, y).solution_.objective == pytest.approx(best, rel=1e-6)


def test_the_gap_counts_the_rounding_of_the_intercept(rng):
    X, y = problem(rng, 500, 5)
    X[:, 0] = np.round(X[:, 0] / X[:, 0].std())
    best = fr.LogisticRegression().fit(X, y).solution_.objective
    with pytest.warns(ConvergenceWarning, match="limited by rounding"):
        model = fr.LogisticRegression().fit(X + 2.0**51 * np.eye(5)[0], y)
    model.intercept_ += 2.0**51 * model.coef_[:, 0]  # exact
    excess = Oracle(X, y).objective(model) / best - 1
    assert 1e-6 < excess == pytest.approx(model.solution_.gap, rel=1e-3)


def test_threads_do_not_choose_the_solver(rng, monkeypatch):
    """Memory holds the Hessians of a few threads, and not of 64."""
    monkeypatch.setattr("fastreg.data.memory._ALWAYS_FITS", 0)
    monkeypatch.setattr("fastreg.data.memory.memory_limit", lambda: 1e6)
    X, y = problem(rng, 400, 60)
    few, many = (fr.LogisticRegression(n_jobs=jobs).fit(X, y) for jobs in (1, 64))
    assert many.solution_.solver == "newton"
    assert_array_equal(few.coef_, many.coef_)


def test_many_classes_form_no_matrix_of_classes(rng, monkeypatch):
    monkeypatch.setattr("fastreg.solvers.choose.LARGEST_HESSIAN", 100)
    monkeypatch.setattr("fastreg.solvers.choose.MOST_INTERCEPTS", 10)
    monkeypatch.delattr(SummedLoss, "hessian")
    X, y = problem(rng, 3000, 5, 40)
    model = fr.LogisticRegression(C=0.1).fit(X, y)
    assert model.solution_.gap_is_bound and Oracle(X, y).violation(model) < 1e-4


def test_no_iterations_leave_the_start(rng):
    X, y = problem(rng, 200, 5)
    with pytest.warns(ConvergenceWarning, match="out of iterations"):
        model = fr.LogisticRegression(max_iter=0, warm_start=True).fit(X, y)
    assert model.n_iter_ == 0 and (model.predict_proba(X) == 0.5).all()
    best = model.set_params(max_iter=100).fit(X, y).coef_
    assert_array_equal(model.set_params(max_iter=0).fit(X, y).coef_, best)


def test_a_tall_fit_starts_from_a_sample_and_takes_three_passes(rng):
    X, y = problem(rng, 300_000, 10)
    assert fr.LogisticRegression().fit(X, y).solution_.n_passes <= 3


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
@pytest.mark.parametrize("as_table", [False, True])
def test_softmax_on_many_levels_never_makes_its_rows_dense(as_table, l1_ratio, rng, monkeypatch):
    level, numbers = rng.integers(150, size=6000), rng.normal([0, 50], size=(6000, 2))
    X, weight = np.c_[numbers, np.eye(150)[level]], rng.uniform(0, 2, 6000)
    y = X[:, 2:] @ rng.normal(size=(150, 3)) + X[:, :1] * [0, 1, 2] + rng.gumbel(size=(6000, 3))
    table = pd.DataFrame(numbers, columns=["a", "b"]).assign(level=pd.Categorical(level))
    calls, usual = [], blocks._sparse_hessian
    monkeypatch.setattr(blocks, "_sparse_hessian", lambda *a: calls.append(1) or usual(*a))
    monkeypatch.setattr("fastreg.solvers.choose.hessian_seconds", lambda *_: 1e-3)
    model = fr.LogisticRegression(l1_ratio=l1_ratio)
    model.fit(table if as_table else sp.csr_array(X), y.argmax(axis=1), weight)
    assert calls and model.n_iter_[0] < 15
    assert Oracle(X, y.argmax(axis=1), weight).violation(model) < 1e-8


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("tol", [1e-2, 1e-6])
def test_a_column_in_large_units_does_not_hold_up_the_proof(
    n_classes, fit_intercept, tol, rng, monkeypatch
):
    words = sp.random_array((4000, 300), density=0.02, rng=rng)
    y = (words @ rng.normal(size=(300, n_classes)) + rng.gumbel(size=(4000, n_classes))).argmax(1)
    X = sp.hstack([1e6 * rng.normal(y)[:, None], words], format="csr")
    best = fr.LogisticRegression(fit_intercept=fit_intercept, tol=1e-12).fit(X, y)
    monkeypatch.setattr("fastreg.solvers.choose.SMALL_GLM", 0)
    monkeypatch.setattr("fastreg.solvers.choose.hessian_seconds", lambda *_: 1e3)
    model = fr.LogisticRegression(fit_intercept=fit_intercept, tol=tol).fit(X, y)
    oracle, solution = Oracle(X.toarray(), y), model.solution_
    assert solution.solver == "lbfgs" and solution.n_passes < 35 and solution.gap_is_bound
    assert oracle.objective(model) / oracle.objective(best) - 1 <= solution.gap + 1e-14 < tol
