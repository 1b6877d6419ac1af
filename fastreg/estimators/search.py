"""What the cross-validated estimators share: the record of how each candidate did."""

from typing import Any, NamedTuple

import numpy as np

SCORE = "score"  # the one measure of which more is better


class Search(NamedTuple):
    """How each candidate did on each test fold."""

    parameter: str  # "alpha" or "C"
    measure: str
    l1_ratios: np.ndarray  # (ratios,)
    strengths: np.ndarray  # (ratios, strengths): the values of `parameter`
    values: np.ndarray  # (folds, ratios, strengths)

    @classmethod
    def of(cls, parameter: str, measure: str, ratios: Any, grid: Any, values: Any) -> "Search":
        """The record of `values`, fold by fold. `grid` has a row for each ratio, or one for all."""
        ratios, grid = np.array(ratios, np.float64, ndmin=1), np.array(grid, np.float64, ndmin=1)
        grid = np.broadcast_to(grid, (len(ratios), grid.shape[-1])).copy()
        return cls(parameter, measure, ratios, grid, np.reshape(values, (-1, *grid.shape)))


def search_of(model: Any) -> Search | None:
    """The record of a model's cross-validation, if it has one."""
    return model._fitted_.search if hasattr(model, "_fitted_") else None
