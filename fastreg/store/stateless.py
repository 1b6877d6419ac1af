"""A model with only what `predict` needs."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from fastreg.estimators.base import Estimator
from fastreg.estimators.fitted import Fitted, is_result
from fastreg.solvers import Moments
from fastreg.store.records import FITTED, LONG_RESULTS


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
        if (is_result(name) and name not in LONG_RESULTS) or name == "_sklearn_output_config":
            vars(bare)[name] = value
    state = model._fitted_.set_fields()
    if needed := {name: own for name, own in state.items() if FITTED.fields[name].predicts}:
        bare._fitted_ = Fitted(**needed)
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
