"""The one table of estimators. The package, the store, the command and the warm-up read it."""

from typing import Any, NamedTuple


class Entry(NamedTuple):
    module: str  # in `fastreg.estimators`
    command: str | None  # its name after `fastreg fit --model`
    warmups: tuple[dict[str, Any], ...] = ({},)  # parameters that reach its own kernels


_DESCENTS = tuple(
    {"batch_size": size, "max_iter": 2} | steps
    for size in (1, 8, None)
    for steps in ({"early_stopping": True}, {"eta0": 1e-3})
)
_SHORT_PATH = ({"alphas": 2, "eps": 0.3, "cv": 2},)

ESTIMATORS = {
    "LinearRegression": Entry("least_squares", "linear"),
    "Ridge": Entry("least_squares", "ridge", ({}, {"solver": "cg"})),
    "RidgeCV": Entry("ridge_cv", "ridge-cv"),
    "Lasso": Entry("elastic_net", "lasso", ({"alpha": 0.05},)),
    "LassoCV": Entry("elastic_net_cv", "lasso-cv", _SHORT_PATH),
    "ElasticNet": Entry("elastic_net", "elastic-net", ({"alpha": 0.1},)),
    "ElasticNetCV": Entry("elastic_net_cv", "elastic-net-cv", _SHORT_PATH),
    "GroupLasso": Entry("grouped", "group-lasso", ({"groups": 2, "alpha": 0.05},)),
    "GroupLassoCV": Entry("grouped", "group-lasso-cv", _SHORT_PATH),
    "MultiTaskLasso": Entry("grouped", "multi-task-lasso", ({"alpha": 0.05},)),
    "MultiTaskLassoCV": Entry("grouped", "multi-task-lasso-cv", _SHORT_PATH),
    "MultiTaskElasticNet": Entry("grouped", "multi-task-elastic-net", ({"alpha": 0.1},)),
    "MultiTaskElasticNetCV": Entry("grouped", "multi-task-elastic-net-cv", _SHORT_PATH),
    "LogisticRegression": Entry("logistic", "logistic", ({}, {"l1_ratio": 1, "C": 0.1})),
    "LogisticRegressionCV": Entry("logistic_cv", "logistic-cv", ({"Cs": [0.1], "cv": 2},)),
    "RidgeClassifier": Entry("ridge_classifier", "ridge-classifier"),
    "RidgeClassifierCV": Entry("ridge_classifier", "ridge-classifier-cv"),
    "HuberRegressor": Entry("robust", "huber"),
    "QuantileRegressor": Entry("robust", "quantile", ({"alpha": 0.01},)),
    "PoissonRegressor": Entry("glm", "poisson"),
    "GammaRegressor": Entry("glm", "gamma"),
    "TweedieRegressor": Entry("glm", "tweedie"),
    "GeneralizedLinearRegressor": Entry("glm", "glm"),
    "GeneralizedLinearRegressorCV": Entry("glm_cv", "glm-cv", ({"alphas": [0.1], "cv": 2},)),
    "SGDRegressor": Entry("sgd", "sgd-regressor", _DESCENTS),
    "SGDClassifier": Entry("sgd", "sgd-classifier", _DESCENTS),
    "Perceptron": Entry("sgd", "perceptron", ({"max_iter": 2},)),
    "ByGroup": Entry("by_group", None, ()),
    "PolynomialFeatures": Entry("polynomial", None, ()),
}
COMMANDS = {entry.command: name for name, entry in ESTIMATORS.items() if entry.command}
