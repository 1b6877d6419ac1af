"""What model selection shares: reading `cv`, and the scores that follow from squared errors."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.model_selection import KFold

from fastreg.estimators.base import r_squared
from fastreg.solvers.validation import Errors

QUADRATIC = (None, "r2", "neg_mean_squared_error", "neg_root_mean_squared_error")


def plain_cv(cv: Any, n_rows: int | None) -> Any:
    """An unshuffled `KFold` as its number of folds, which needs no index arrays."""
    if type(cv) is KFold and not cv.shuffle and n_rows is not None:
        return cv.n_splits
    return cv


def quadratic_scores(scoring: str | None, errors: Errors) -> np.ndarray:
    """The score of each model, averaged over the targets. None stands for R²."""
    if scoring == "neg_mean_squared_error":
        return -errors.mse.mean(axis=0)
    if scoring == "neg_root_mean_squared_error":
        return -np.sqrt(errors.mse).mean(axis=0)
    if errors.n_rows < 2:
        message = "R^2 score is not well-defined with less than two samples."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=3)
        return np.full(errors.mse.shape[1], np.nan)
    return np.array([r_squared(mse, errors.variance) for mse in errors.mse.T])
