"""Linear models at the speed of reading the data, in constant memory.

Each public name is imported on first use, so `import fastreg` itself is instant.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastreg.catalogue import ESTIMATORS
from fastreg.moved import MovedModules

if TYPE_CHECKING:
    from fastreg import plot as plot
    from fastreg.curves import learning_curve as learning_curve
    from fastreg.curves import validation_curve as validation_curve
    from fastreg.data import Source as Source
    from fastreg.data import chunks as chunks
    from fastreg.data.files.read import read as read
    from fastreg.estimators.by_group import ByGroup as ByGroup
    from fastreg.estimators.elastic_net import ElasticNet as ElasticNet
    from fastreg.estimators.elastic_net import Lasso as Lasso
    from fastreg.estimators.elastic_net_cv import ElasticNetCV as ElasticNetCV
    from fastreg.estimators.elastic_net_cv import LassoCV as LassoCV
    from fastreg.estimators.glm import GammaRegressor as GammaRegressor
    from fastreg.estimators.glm import GeneralizedLinearRegressor as GeneralizedLinearRegressor
    from fastreg.estimators.glm import PoissonRegressor as PoissonRegressor
    from fastreg.estimators.glm import TweedieRegressor as TweedieRegressor
    from fastreg.estimators.glm_cv import (
        GeneralizedLinearRegressorCV as GeneralizedLinearRegressorCV,
    )
    from fastreg.estimators.glm_path import glm_path as glm_path
    from fastreg.estimators.grouped import GroupLasso as GroupLasso
    from fastreg.estimators.grouped import GroupLassoCV as GroupLassoCV
    from fastreg.estimators.grouped import MultiTaskElasticNet as MultiTaskElasticNet
    from fastreg.estimators.grouped import MultiTaskElasticNetCV as MultiTaskElasticNetCV
    from fastreg.estimators.grouped import MultiTaskLasso as MultiTaskLasso
    from fastreg.estimators.grouped import MultiTaskLassoCV as MultiTaskLassoCV
    from fastreg.estimators.least_squares import LinearRegression as LinearRegression
    from fastreg.estimators.least_squares import Ridge as Ridge
    from fastreg.estimators.logistic import LogisticRegression as LogisticRegression
    from fastreg.estimators.logistic_cv import LogisticRegressionCV as LogisticRegressionCV
    from fastreg.estimators.paths import enet_path as enet_path
    from fastreg.estimators.paths import lasso_path as lasso_path
    from fastreg.estimators.polynomial import PolynomialFeatures as PolynomialFeatures
    from fastreg.estimators.ridge_classifier import RidgeClassifier as RidgeClassifier
    from fastreg.estimators.ridge_classifier import RidgeClassifierCV as RidgeClassifierCV
    from fastreg.estimators.ridge_cv import RidgeCV as RidgeCV
    from fastreg.estimators.robust import HuberRegressor as HuberRegressor
    from fastreg.estimators.robust import QuantileRegressor as QuantileRegressor
    from fastreg.estimators.rolling import rolling as rolling
    from fastreg.estimators.sgd import Perceptron as Perceptron
    from fastreg.estimators.sgd import SGDClassifier as SGDClassifier
    from fastreg.estimators.sgd import SGDRegressor as SGDRegressor
    from fastreg.inference.comparison import compare as compare
    from fastreg.inference.summary import Summary as Summary
    from fastreg.solvers import Moments as Moments
    from fastreg.solvers import Objective as Objective
    from fastreg.solvers import Solution as Solution
    from fastreg.solvers.losses.families import Binomial as Binomial
    from fastreg.solvers.losses.families import NegativeBinomial as NegativeBinomial
    from fastreg.solvers.losses.families import QuasiBinomial as QuasiBinomial
    from fastreg.solvers.losses.families import QuasiPoisson as QuasiPoisson
    from fastreg.solvers.losses.families import Tweedie as Tweedie
    from fastreg.sql import to_sql as to_sql
    from fastreg.store import load as load
    from fastreg.store import save as save

__version__ = "0.3.0"

_HOMES = {name: f"estimators.{entry.module}" for name, entry in ESTIMATORS.items()} | {
    "lasso_path": "estimators.paths",
    "enet_path": "estimators.paths",
    "glm_path": "estimators.glm_path",
    "rolling": "estimators.rolling",
    "learning_curve": "curves",
    "validation_curve": "curves",
    "Summary": "inference.summary",
    "compare": "inference.comparison",
    "to_sql": "sql",
    "save": "store",
    "load": "store",
    "read": "data.files.read",
    "chunks": "data",
    "Source": "data",
    "Moments": "solvers",
    "Objective": "solvers",
    "Solution": "solvers",
    "Binomial": "solvers.losses.families",
    "NegativeBinomial": "solvers.losses.families",
    "QuasiBinomial": "solvers.losses.families",
    "QuasiPoisson": "solvers.losses.families",
    "Tweedie": "solvers.losses.families",
}
__all__ = list(_HOMES)
sys.meta_path.append(MovedModules())


def __getattr__(name: str) -> Any:
    if name == "plot":  # it needs matplotlib, so `import *` leaves it out
        return import_module("fastreg.plot")
    if name not in _HOMES:
        raise AttributeError(f"module 'fastreg' has no attribute {name!r}")
    try:
        module = import_module(f"fastreg.{_HOMES[name]}")
    except AttributeError as error:  # `from fastreg import` would say only "cannot import name"
        raise ImportError(f"fastreg.{name} failed to load: {error}") from error
    globals()[name] = value = getattr(module, name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
