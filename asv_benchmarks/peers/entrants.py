"""How each library is called. A library is imported only in the process that times it."""

import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from ..tables import CURVES, FACTORS

TOLERANCES = 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7
NAMES = {"sklearn": "scikit-learn", "sklearnex": "scikit-learn-intelex", "snapml": "Snap ML"}


class Entrant(NamedTuple):
    name: str
    needs: str  # the module to import
    fit: Callable  # of X, y and a tolerance. A result that has `seconds` has timed itself
    tolerances: tuple = (None,)  # tried in this order, until one is accurate


def estimator(path, tolerance=None, tolerances=TOLERANCES, **parameters):
    """`tolerance` names the parameter to tighten. Without it, the defaults stand."""
    module, _, name = path.rpartition(".")

    def fit(X, y, tol):
        tuned = {tolerance: tol} if tolerance else {}
        return getattr(import_module(module), name)(**parameters, **tuned).fit(X, y)

    library = module.partition(".")[0]
    return Entrant(NAMES.get(library, library), module, fit, tolerances if tolerance else (None,))


def glum(family, alpha, l1_ratio=0):
    options = {"family": family, "alpha": alpha, "l1_ratio": l1_ratio}
    return estimator("glum.GeneralizedLinearRegressor", "gradient_tol", **options)


def adelie(alpha, size=1):
    """The lasso, or that of groups of `size` adjacent columns."""

    def fit(X, y, tol):
        import adelie as ad

        pulls = np.square((y - y.mean()) @ X).reshape(-1, size).mean(axis=1)
        path = np.geomspace(np.sqrt(pulls.max()) / len(y), alpha, 10)
        options = {"tol": tol**2, "early_exit": False, "progress_bar": False}
        options["groups"] = np.arange(0, X.shape[1], size)
        state = ad.grpnet(X, ad.glm.gaussian(y), lmda_path=path, **options)
        return SimpleNamespace(coef_=state.betas.toarray()[-1], intercept_=state.intercepts[-1])

    return Entrant("adelie", "adelie", fit, TOLERANCES[1:])


def cubic(features, ridge, **options):
    """Ridge on the products of up to three columns."""

    def fit(X, y, tol):
        expanded = import_module(features).PolynomialFeatures(3, include_bias=False, **options)
        return ridge.fit(expanded.fit_transform(X), y, tol)

    return ridge._replace(fit=fit)


def in_r(setup, timed, result, X, y, tol=0):
    """Run R code on X, y and tol. Returns the seconds of the timed part, and the result."""
    columns = np.column_stack([y, X]).astype(np.float64)
    script = f"""
        data <- matrix(readBin("data", "double", {columns.size}), {len(y)}, byrow = TRUE)
        y <- data[, 1]; X <- data[, -1]; tol <- {tol}; {setup}
        seconds <- system.time(fit <- {timed})[["elapsed"]]
        writeBin(as.double(c(seconds, {result})), "result")"""
    with tempfile.TemporaryDirectory() as folder:
        columns.tofile(Path(folder, "data"))
        Path(folder, "fit.R").write_text(script)
        subprocess.run(["Rscript", "fit.R"], cwd=folder, check=True, capture_output=True)
        seconds, *values = np.fromfile(Path(folder, "result"))
    return seconds, np.array(values)


def quantreg(quantile):
    def fit(X, y, tol):
        setup = "library(quantreg); set.seed(0); X <- cbind(X, 1)"
        seconds, coef = in_r(setup, f"rq.fit.pfn(X, y, {quantile})", "fit$coefficients", X, y)
        return SimpleNamespace(coef_=coef[:-1], intercept_=coef[-1], seconds=seconds)

    return Entrant("R's quantreg", "numpy", fit)


# The l1 logistic path on 5 folds of adjacent rows. A result is the fit that they choose.


def _path(X, y):
    alphas = np.abs((y - y.mean()) @ X).max() / len(y) * np.geomspace(1, 0.05, 50)
    return alphas, np.arange(len(y)) * 5 // len(y)


def path_by_fastreg(X, y, tol):
    from sklearn.model_selection import PredefinedSplit

    alphas, folds = _path(X, y)
    options = {"family": "binomial", "l1_ratio": 1, "alphas": alphas, "cv": PredefinedSplit(folds)}
    return import_module("fastreg").GeneralizedLinearRegressorCV(**options).fit(X, y)


def path_by_glmnet(X, y, tol):
    alphas, folds = (", ".join(map(str, own)) for own in _path(X, y))
    setup = f"library(glmnet); grid <- c({alphas}); folds <- 1 + c({folds})"
    timed = """cv.glmnet(X, y, family = "binomial", lambda = grid, foldid = folds,
        standardize = FALSE, thresh = tol^2)"""
    result = 'fit$lambda.min, as.vector(coef(fit, s = "lambda.min"))'
    seconds, (alpha, intercept, *coef) = in_r(setup, timed, result, X, y, tol)
    return SimpleNamespace(
        alpha_=alpha, intercept_=intercept, coef_=np.array(coef), seconds=seconds
    )


LOGISTIC_PATH = [
    Entrant("fastreg", "fastreg", path_by_fastreg),
    Entrant("R's glmnet", "numpy", path_by_glmnet, TOLERANCES[1:]),
]


# From a file whose categories are text to a model. X is a SavedTable, and the read is timed too.


def from_file(entrant):
    def by_fastreg(X, y, tol):
        rows = import_module("fastreg").read(X.path, "y", categorical=X.categories)
        return entrant.fit(rows, None, tol)

    def by_arrow(X, y, tol):
        read = import_module(f"pyarrow{X.path.suffix}")
        table = (read.read_csv if X.path.suffix == ".csv" else read.read_table)(X.path)
        frame = table.to_pandas(strings_to_categorical=True)
        for name, column in frame.select_dtypes("category").items():
            frame[name] = column.cat.reorder_categories(sorted(column.cat.categories))
        target = frame.pop("y")
        return entrant.fit(frame, target, tol)

    if entrant.name == "fastreg":
        return entrant._replace(fit=by_fastreg)
    return entrant._replace(name=f"Arrow and {entrant.name}", fit=by_arrow)


# Fixed effects, with errors clustered by firm. A result gives the mean squared residual.


def absorbed_by_fastreg(formula, X, y, tol):
    table = X.assign(y=y)
    fit = import_module("fastreg").LinearRegression(formula=formula).fit(table)
    fit.summary(cov="cluster", cluster="firm", X=table)
    return SimpleNamespace(loss=lambda: np.mean((y - fit.predict(table)) ** 2))


def absorbed_by_pyfixest(formula, X, y, tol):
    import pyfixest as pf

    options = {"vcov": {"CRV1": "firm"}, "copy_data": False, "store_data": False}
    demeaner = pf.LsmrDemeaner(fixef_atol=tol, fixef_btol=tol)
    fit = pf.feols(formula, X.assign(y=y), demeaner=demeaner, **options)
    return SimpleNamespace(loss=lambda: np.sum(fit.resid() ** 2) / len(y))


def absorbed_by_fereg(formula, X, y, tol):
    options = {"vcov": {"CRV1": "firm"}, "copy_data": False, "store_data": False}
    fit = import_module("fereg").feols(formula, X.assign(y=y), fixef_tol=tol, **options)
    return SimpleNamespace(loss=lambda: np.sum(fit.resid() ** 2) / len(y))


def absorbed_by_fixest(formula, X, y, tol):
    setup = f"""library(fixest); d <- data.frame(X, y); names(d) <- c{(*X.columns, "y")}
        for (name in c{(*FACTORS,)}) d[[name]] <- as.integer(d[[name]])"""
    timed = f"feols({formula}, d, cluster = ~firm, fixef.tol = tol, nthreads = 0)"
    seconds, (squares,) = in_r(setup, timed, "sum(resid(fit)^2)", X, y, tol)
    return SimpleNamespace(loss=lambda: squares / len(y), seconds=seconds)


def absorbing(formula):
    return [
        Entrant("fastreg", "fastreg", partial(absorbed_by_fastreg, formula)),
        Entrant("fereg", "fereg", partial(absorbed_by_fereg, formula), TOLERANCES[1:]),
        Entrant("R's fixest", "numpy", partial(absorbed_by_fixest, formula), TOLERANCES[1:]),
        Entrant("pyfixest", "pyfixest", partial(absorbed_by_pyfixest, formula), TOLERANCES[1:]),
    ]


# Counts on smooth curves and categories. X is a frame, and its true margins.


def curves_by_fastreg(X, y, tol):
    fit = import_module("fastreg").PoissonRegressor(alpha=0, formula=CURVES).fit(X[0], y)
    return SimpleNamespace(margins=lambda: np.log(fit.predict(X[0])))


def curves_by_superglm(X, y, tol):
    import superglm as sg

    features = {name: sg.Spline(k=20) if name[0] == "x" else sg.Categorical() for name in X[0]}
    model = sg.SuperGLM(family="poisson", selection_penalty=0.0, discrete=True, features=features)
    fit = model.fit_reml(X[0], y)
    return SimpleNamespace(margins=lambda: np.log(fit.predict(X[0])))


def curves_by_mgcv(X, y, tol):
    setup = f"""library(mgcv); d <- data.frame(X, y); names(d) <- c{(*X[0].columns, "y")}
        d[7:10] <- lapply(d[7:10], factor)"""
    formula = CURVES.replace("k=20", "k=20, bs='cr'")
    timed = f"bam(y ~ {formula}, poisson, d, discrete = TRUE, nthreads = 2)"
    seconds, margins = in_r(setup, timed, "fit$linear.predictors", X[0].astype(float), y)
    return SimpleNamespace(margins=lambda: margins, seconds=seconds)


SMOOTHING = [
    Entrant("fastreg", "fastreg", curves_by_fastreg),
    Entrant("superglm", "superglm", curves_by_superglm),
    Entrant("R's mgcv", "numpy", curves_by_mgcv),
]


def grouped_by_fastreg(X, y, tol):
    import fastreg as fr

    return fr.ByGroup(fr.LinearRegression()).fit(X[0], y, groups=X[1])


def grouped_by_numpy(X, y, tol):
    values, groups = X
    order, solved = groups.argsort(kind="stable"), []
    for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        design = np.column_stack([values[rows], np.ones(len(rows))])
        solved.append(np.linalg.solve(design.T @ design, y[rows] @ design))
    coef = np.array(solved)
    return SimpleNamespace(coef_=coef[:, :-1], intercept_=coef[:, -1])


GROUPING = [
    Entrant("fastreg", "fastreg", grouped_by_fastreg),
    Entrant("A NumPy loop", "numpy", grouped_by_numpy),
]
