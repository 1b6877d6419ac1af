"""A small model of each kind of state that release 0.2 stores.

Run under that release, this wrote files-0.2/ and pickles-0.2/. They are never written again.
"""

import contextlib
import io
import json
import pickle
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline, make_pipeline

import fastreg as fr
from fastreg.cli import main

ROW = np.arange(48)
X = np.sin((ROW[:, None] + 1) * [1.0, 2.3]) * [1, 3]
Y = X @ [1, 0.2] + np.cos(ROW * 7.1)
COUNTS, AMOUNTS = np.floor(np.exp(1 + Y / 2)), np.exp(Y / 2)
YES = np.where(Y + 2 * np.sin(ROW * 5.3) > 0, "yes", "no")
WEIGHT, OFFSET = (ROW * 7 % 5) / 2, np.log(1 + ROW % 3)
NUMBERS = pd.DataFrame(X, columns=["a", "b"])
TABLE = NUMBERS.assign(
    town=np.array(["Łódź", "Bern", "007"])[ROW % 3],
    size=pd.Categorical.from_codes(ROW // 5 % 2 * 2, ["small", "mid", "big"]),
    zip=np.array([10, 2])[ROW // 3 % 2],
)
PANEL = NUMBERS.assign(town=TABLE.town, worker=ROW // 4, firm=np.array(list("xyz"))[ROW // 3 % 3])
LONERS = PANEL.assign(worker=np.where(ROW < 3, 100 + ROW, PANEL.worker))  # three singletons
BLANKS = TABLE[["a", "b", "town"]].mask(np.c_[ROW % 7 == 1, ROW < 0, ROW % 11 == 2])
WIDE = np.sin((ROW[:6, None] + 1) * np.arange(1, 67) ** 1.3)
LONG = np.arange(600)
SPARSE = sp.csr_array((np.float32(1 + LONG % 2), (LONG, LONG % 520)))
CATEGORIES = {"categorical": ["town", "zip"]}
GLM = fr.GeneralizedLinearRegressor


class Example(NamedTuple):
    fit: Callable[..., Any]  # of the arguments below
    X: Any = X
    y: Any = Y
    beside: dict[str, Any] = {}  # noqa: RUF012
    summarises: bool = False
    state: bool = True

    def made(self):
        with warnings.catch_warnings(action="ignore"):
            return self.fit(self.X, self.y, **self.beside)


def on_file(estimator, **options):
    def fit(X, y):
        with tempfile.TemporaryDirectory() as folder:
            X.assign(y=y).to_csv(path := Path(folder, "t.csv"), index=False)
            return estimator.fit(fr.read(path, target="y", **options))

    return fit


def by_command(*flags):
    def fit(X, y, **named_by_flags):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            X.assign(y=y).to_csv("t.csv", sep=";", decimal=",", index=False)
            reading = "--target", "y", "--delimiter", ";", "--decimal", ","
            with contextlib.redirect_stdout(io.StringIO()):
                main(["fit", "t.csv", *reading, *flags, "--out", "m.npz"])
            return fr.load("m.npz")

    return fit


def in_two_chunks(estimator):
    return lambda X, y, **beside: estimator.partial_fit(X[:2], y[:2]).partial_fit(X, y, **beside)


def summarised(estimator, X=X, y=Y, **beside):
    return Example(estimator.fit, X, y, beside, summarises=True)


EXAMPLES = {
    "categories": summarised(fr.LinearRegression(**CATEGORIES), TABLE),
    "categories_ridge": Example(fr.Ridge(**CATEGORIES, handle_unknown="ignore").fit, TABLE),
    "categories_logistic": summarised(fr.LogisticRegression(C=np.inf, **CATEGORIES), TABLE, YES),
    "categories_lasso_cv": Example(fr.LassoCV(alphas=2, cv=KFold(2), **CATEGORIES).fit, TABLE),
    "categories_sgd": Example(fr.SGDRegressor(random_state=0, **CATEGORIES).partial_fit, TABLE),
    "categories_moments": Example(
        lambda X, y: fr.Moments.from_data(X, y, **CATEGORIES), TABLE, summarises=True
    ),
    "file_imputed": Example(
        on_file(fr.LinearRegression(), categorical=["town"], missing="impute"), BLANKS
    ),
    "command": Example(
        by_command("--model", "poisson", "--alpha", "0", "--categorical", "town", "--offset", "o"),
        TABLE[["a", "town"]].assign(o=OFFSET),
        COUNTS,
        {"offset": "o"},
    ),
    "command_polynomial": Example(by_command("--model", "ridge", "--degree", "2"), NUMBERS),
    "command_by_group": Example(
        by_command("--by", "town"), TABLE[["a", "town"]], Y, {"groups": "town"}
    ),
    "offset_by_name": summarised(
        fr.PoissonRegressor(alpha=0), NUMBERS.assign(o=OFFSET), COUNTS, offset="o"
    ),
    "offset_by_array": summarised(fr.LogisticRegression(C=np.inf), X, YES, offset=OFFSET),
    "gamma": summarised(fr.GammaRegressor(alpha=0), X, AMOUNTS),
    "tweedie": summarised(fr.TweedieRegressor(alpha=0, power=1.5), X, COUNTS),
    "probit": summarised(GLM(family="binomial", link="probit"), X, YES == "yes"),
    "negative_binomial": summarised(GLM(family="negative.binomial(0.5)"), X, COUNTS),
    "bounded": Example(GLM(family="poisson", alpha=0.1, upper_bounds=[0.1, 1]).fit, X, COUNTS),
    "glm_cv": Example(
        fr.GeneralizedLinearRegressorCV(family="poisson", n_alphas=2, cv=2).fit, X, COUNTS
    ),
    "separated": summarised(
        fr.PoissonRegressor(alpha=0, **CATEGORIES), TABLE, COUNTS * (TABLE.town != "Bern")
    ),
    "weighted_linear": summarised(fr.LinearRegression(), sample_weight=WEIGHT),
    "weighted_gamma": summarised(fr.GammaRegressor(alpha=0), X, AMOUNTS, sample_weight=WEIGHT),
    "weighted_poisson": summarised(fr.PoissonRegressor(alpha=0), X, COUNTS, sample_weight=WEIGHT),
    "weighted_shares": summarised(
        GLM(family="binomial"), X, COUNTS.clip(max=8) / 8, sample_weight=np.full(48, 8)
    ),
    "weighted_classes": Example(
        fr.LogisticRegression(C=np.inf, class_weight={"no": 3}).fit, X, YES
    ),
    "weighted_moments": Example(
        fr.Moments.from_data, beside={"sample_weight": WEIGHT}, summarises=True
    ),
    "weighted_absorbed": summarised(
        fr.LinearRegression(absorb=["firm"]), PANEL[["a", "firm"]], sample_weight=WEIGHT
    ),
    "absorbed": summarised(
        fr.LinearRegression(absorb=["worker", "firm"], categorical="auto"), PANEL
    ),
    "absorbed_singletons": summarised(
        fr.LinearRegression(absorb=["worker"]), LONERS[["a", "worker"]]
    ),
    "absorbed_poisson": summarised(
        fr.PoissonRegressor(alpha=0, absorb=["worker", "firm"]),
        PANEL.drop(columns="town"),
        (COUNTS + 1) * (PANEL.worker != 2),
        offset=OFFSET,
    ),
    "by_group": Example(
        fr.ByGroup(fr.LinearRegression(categorical=["zip"])).fit,
        TABLE[["a", "town", "zip"]],
        beside={"groups": "town", "sample_weight": WEIGHT + 1},
    ),
    "by_group_separately": Example(
        fr.ByGroup(fr.LogisticRegression()).fit, X, YES, {"groups": ROW % 2}
    ),
    "huber": Example(fr.HuberRegressor().fit),
    "quantile": Example(fr.QuantileRegressor(quantile=0.3, alpha=0).fit),
    "ridge_cv_results": Example(fr.RidgeCV([1, 2], store_cv_results=True).fit),
    "waiting": Example(
        in_two_chunks(fr.LinearRegression()), beside={"sample_weight": WEIGHT}, summarises=True
    ),
    "waiting_sparse": Example(in_two_chunks(fr.Lasso(0.1, tol=1e-12)), sp.csr_array(X)),
    "waiting_categories": Example(
        in_two_chunks(fr.LinearRegression(**CATEGORIES)), TABLE, summarises=True
    ),
    "kept_wide": Example(fr.LinearRegression().fit, WIDE, Y[:6]),
    "kept_sparse": summarised(fr.LinearRegression(), SPARSE, np.cos(LONG)),
    "stateless": Example(fr.LinearRegression(**CATEGORIES).fit, TABLE, state=False),
    "sparsified": Example(
        lambda X, y: fr.LogisticRegression(l1_ratio=1, C=0.1).fit(X, y).sparsify(), X, YES
    ),
    "unfitted": Example(lambda X, y: make_pipeline(fr.PolynomialFeatures(3), fr.Ridge(2.0))),
}


def a_summary():
    return EXAMPLES["categories"].made().summary(0.9, cov="cluster", cluster=ROW // 4, X=TABLE, y=Y)


def public_results(model):
    """The names of what a user may read of a fit, without solving anything."""
    model = model[-1] if isinstance(model, Pipeline) else model
    return sorted(name for name in vars(model) if name.endswith("_") and name[0] != "_")


def figures(summary):
    fit = [summary.n_observations, summary.df_residual, summary.r_squared, summary.log_likelihood]
    return np.r_[summary.coef, summary.stderr, fit].tolist()


def results(name, model, **options):
    """Its predictions, any summaries, which take the `options`, and those after further rows."""
    example, found = EXAMPLES[name], {}
    rows, y, beside = example.X, example.y, example.beside
    if isinstance(model, fr.Moments):
        model = fr.LinearRegression().fit(model + example.made())
        found["classical"] = figures(model.summary(**options))
    elif name == "unfitted":
        model.fit(rows, y)
    elif example.summarises:
        found["classical"] = figures(model.summary(**options))
        if not name.startswith("waiting"):
            errors = {"cov": "cluster", "cluster": np.arange(len(y)) // 4}
            found["cluster"] = figures(model.summary(**errors, X=rows, y=y, **beside, **options))
    predict = model.predict_proba if is_classifier(model) else model.predict
    given = {key: value for key, value in beside.items() if key != "sample_weight"}
    found["predictions"] = predict(rows, **given)[:6].ravel().tolist()
    if hasattr(model, "partial_fit") and example.state and "absorbed" not in name:
        model.partial_fit(rows, 2 * y + 1, **given)
        found["continued"] = predict(rows, **given)[:6].tolist()
    return found


if __name__ == "__main__":
    assert fr.__version__ == "0.2.0"
    files, pickles = (Path(__file__).with_name(f"{kind}-0.2") for kind in ("files", "pickles"))
    files.mkdir(), pickles.mkdir()
    values = {}
    for name, example in EXAMPLES.items():
        fr.save(model := example.made(), path := files / f"{name}.npz", state=example.state)
        model = model if example.state else fr.load(path)
        (pickles / f"{name}.pkl").write_bytes(pickle.dumps(model))
        values[name] = {"attributes": public_results(model)} | results(name, model)
    (pickles / "summary.pkl").write_bytes(pickle.dumps(summary := a_summary()))
    values["summary"] = {"text": repr(summary), "interval": summary.interval.tolist()}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in values.items())
    (files / "values.json").write_text("{\n" + lines + "\n}\n")
