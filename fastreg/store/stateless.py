"""A model with only what `predict` needs."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from fastreg.estimators.base import Estimator
from fastreg.solvers import Moments

# Every other private attribute serves `partial_fit` or `summary`.
_PRIVATE_NEEDS = "_inputs_", "_effects_", "_terms_", "_against_rest_", "_sklearn_output_config"
# Results that grow with the rows, the folds or the steps of a fit.
_RECORDS = (
    *("alphas_", "Cs_", "l1_ratios_", "cv_results_", "scores_", "outliers_", "mse_path_"),
    *("deviance_path_", "train_deviance_path_", "coef_path_", "coefs_paths_", "intercept_path_"),
)


def without_state(model: Any) -> Any:
    """A copy that shares its arrays with `model`, which is left as it is."""
    if isinstance(model, Moments):
        raise ValueError("Moments are all state. Save them without state=False.")
    if isinstance(model, Pipeline):
        return Pipeline([(name, without_state(step)) for name, step in model.steps])
    if not isinstance(model, Estimator):  # `save` refuses all but None and "passthrough"
        return model
    is_linear = hasattr(model, "coef_")  # asking solves what `partial_fit` has gathered
    bare = clone(model)
    for name, value in vars(model).items():
        is_result = name.endswith("_") and not name.startswith("_")
        if name in _PRIVATE_NEEDS or (is_result and name not in _RECORDS):
            vars(bare)[name] = value
    if np.ndim(getattr(bare, "n_iter_", 0)) > 1:  # a count for each fold and candidate
        del bare.n_iter_
    if np.ndim(getattr(bare, "precompute", False)):  # sums of the rows, which no fit uses
        bare.precompute = False
    if hasattr(bare, "estimators_"):
        bare.estimators_ = list(map(without_state, bare.estimators_))
    if hasattr(bare, "solution_"):
        bare.solution_ = replace(bare.solution_, history={})
    if is_linear:
        bare.predicts_only_ = True
    return bare
