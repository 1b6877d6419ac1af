"""What the cross-validated estimators share: the record of each candidate, and the choice."""

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastreg.data.source import Source
from fastreg.solvers.cross_validation.driver import Trials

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

    def best(self, remedy: str, fold: int | None = None) -> tuple[int, int]:
        """The numbers of the best ratio and strength, over all folds or on one.

        As in scikit-learn, ties go to the first ratio and then the first alpha, or to the first C
        and then the first ratio.
        """
        total = self.values.sum(axis=0) if fold is None else self.values[fold]
        errors = -total if self.measure == SCORE else total
        if not np.isfinite(errors).any():
            raise ValueError(f"No candidate has a finite validation {self.measure}. {remedy}")
        order: Any = "F" if self.parameter == "C" else "C"
        ratio, strength = np.unravel_index(np.nanargmin(errors.ravel(order)), errors.shape, order)
        return int(ratio), int(strength)

    def arranged(self, found: Iterable[Any]) -> np.ndarray:
        """What was found for each fit, as an array that begins with the axes of `values`."""
        stacked = np.array([*found])
        return stacked.reshape(self.values.shape + stacked.shape[1:])


def searched(
    model: Any, source: Source, trials: Trials, parameter: str, measure: str, ratios: Any, grid: Any
) -> Search:
    """The record of a model's trials. It warns of any fits to the folds that stopped short."""
    if trials.worst is not None:
        warnings.warn(
            f"{type(model).__name__} stopped short in {trials.n_short} of its {trials.scores.size} "
            f"fits to the folds. The worst {trials.worst.explain(source.feature_names)}",
            ConvergenceWarning,
            stacklevel=4,
        )
    return Search.of(parameter, measure, ratios, grid, trials.scores)


def search_of(model: Any) -> Search | None:
    """The record of a model's cross-validation, if it has one."""
    return model._fitted_.search if hasattr(model, "_fitted_") else None
