"""Linear models at the speed of reading the data, in constant memory.

Each public name is imported on first use, so `import fastreg` itself is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastreg.data import Source as Source
    from fastreg.data import chunks as chunks
    from fastreg.estimators.least_squares import LinearRegression as LinearRegression
    from fastreg.estimators.least_squares import Ridge as Ridge
    from fastreg.solvers import Moments as Moments
    from fastreg.solvers import Objective as Objective
    from fastreg.solvers import Solution as Solution

__version__ = "0.1.0"

_HOMES = {
    "LinearRegression": "estimators.least_squares",
    "Ridge": "estimators.least_squares",
    "RidgeCV": "estimators.ridge_cv",
    "Lasso": "estimators.elastic_net",
    "ElasticNet": "estimators.elastic_net",
    "lasso_path": "estimators.paths",
    "enet_path": "estimators.paths",
    "LassoCV": "estimators.elastic_net_cv",
    "ElasticNetCV": "estimators.elastic_net_cv",
    "LogisticRegression": "estimators.logistic",
    "LogisticRegressionCV": "estimators.logistic_cv",
    "SGDRegressor": "estimators.sgd",
    "SGDClassifier": "estimators.sgd",
    "PolynomialFeatures": "estimators.polynomial",
    "learning_curve": "curves",
    "validation_curve": "curves",
    "save": "store",
    "load": "store",
    "read": "data.files",
    "chunks": "data",
    "Source": "data",
    "Moments": "solvers",
    "Objective": "solvers",
    "Solution": "solvers",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fastreg' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"fastreg.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
