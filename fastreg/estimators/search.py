"""What the cross-validated estimators share: the record of each candidate, and the choice."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastreg.data.source import Source
from fastreg.messages import warn
from fastreg.solvers.cross_validation.driver import Trials

SCORE = "score"  # the one measure of which more is better
RULES = "min", "1se"
_LEVEL = 5e-3  # a curve has levelled off if its slope is this share of its height and its fall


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

    @property
    def errors(self) -> np.ndarray:
        """`values`, with the sign under which less is better."""
        return -self.values if self.measure == SCORE else self.values

    def choose(self, model: Any, remedy: str, from_null: bool = False) -> tuple[int, int]:
        """The numbers of the best ratio, and of its strength that `chosen_strengths` gives."""
        r, best = self.best(remedy)
        curve = self.parameter, self.strengths[r], self.errors[:, [r]]
        return r, int(chosen_strengths(model, *curve, np.array([best]), from_null)[0])

    def best(self, remedy: str, fold: int | None = None) -> tuple[int, int]:
        """The numbers of the best ratio and strength, over all folds or on one.

        As in scikit-learn, ties go to the first ratio and then the first alpha, or to the first C
        and then the first ratio.
        """
        errors = self.errors.sum(axis=0) if fold is None else self.errors[fold]
        if not np.isfinite(errors).any():
            raise ValueError(f"No candidate has a finite validation {self.measure}. {remedy}")
        order: Any = "F" if self.parameter == "C" else "C"
        ratio, strength = np.unravel_index(np.nanargmin(errors.ravel(order)), errors.shape, order)
        return int(ratio), int(strength)

    def arranged(self, found: Iterable[Any]) -> np.ndarray:
        """What was found for each fit, as an array that begins with the axes of `values`."""
        stacked = np.array([*found])
        return stacked.reshape(self.values.shape + stacked.shape[1:])


def chosen_strengths(
    model: Any,
    parameter: str,
    grid: np.ndarray,
    errors: np.ndarray,
    best: np.ndarray,
    from_null: bool = False,
) -> np.ndarray:
    """For each curve, the place in `grid` that the model's `rule` chooses. It warns of an edge.

    `errors` is (folds, curves, grid), and `best` has each curve's place of least mean error.
    `from_null` says that the grid starts at the null model, beyond which there is nothing to try.
    """
    penalties = 1 / grid if parameter == "C" else grid
    means, chosen = errors.mean(axis=0), best
    if model.rule == "1se":
        if len(errors) < 2:
            raise ValueError("`rule='1se'` needs two folds for a standard error. Raise `cv`.")
        least = errors[:, np.arange(len(best)), best]
        limit = means[np.arange(len(best)), best] + least.std(axis=0, ddof=1) / len(least) ** 0.5
        chosen = np.where(means <= limit[:, None], penalties, -1).argmax(axis=1)
    edges = [penalties.argmin()] * bool(penalties.min()) + [penalties.argmax()] * (not from_null)
    for edge in edges:
        if count := _count_unsettled(curves := means[chosen == edge], penalties, edge):
            share = f" for {count:,} of {len(means):,} targets" * (len(means) > 1)
            side = "smaller" if grid[edge] == grid.min() else "larger"
            if (curves == curves[:, :1]).all():  # a tie shows no direction
                side = "smaller and larger"
            warn(
                f"{type(model).__name__} chose {parameter} {grid[edge]:.3g}{share}, at the edge of "
                f"its grid, so a better one may lie beyond. Add {side} values to `{parameter}s`."
            )
    return chosen


def _count_unsettled(curves: np.ndarray, penalties: np.ndarray, edge: Any) -> int:
    """How many curves of errors have not levelled off at this end of a grid of several values."""
    distances = np.abs(penalties - penalties[edge])
    if not (len(curves) and distances.any()):
        return 0
    neighbour = np.where(distances > 0, distances, np.inf).argmin()
    step = distances[neighbour] / penalties[[edge, neighbour]].max()  # relative
    slope = np.abs(curves[:, edge] - curves[:, neighbour]) / step
    fall = np.nanmax(curves, axis=1) - np.nanmin(curves, axis=1)
    return int(np.sum(~(slope < _LEVEL * np.minimum(fall, np.abs(curves[:, edge])))))


def searched(
    model: Any, source: Source, trials: Trials, parameter: str, measure: str, ratios: Any, grid: Any
) -> Search:
    """The record of a model's trials. It warns of any fits to the folds that stopped short."""
    if trials.worst is not None:
        warn(
            f"{type(model).__name__} stopped short in {trials.n_short} of its {trials.scores.size} "
            f"fits to the folds. The worst {trials.worst.explain(source.feature_names)}",
            ConvergenceWarning,
        )
    return Search.of(parameter, measure, ratios, grid, trials.scores)


def search_of(model: Any) -> Search | None:
    """The record of a model's cross-validation, if it has one."""
    return model._fitted_.search if hasattr(model, "_fitted_") else None
