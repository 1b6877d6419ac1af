"""The one loop of cross-validation. A family of models brings two functions to it.

`fit(fold)` gives the `Fits` of all candidates to a fold's training rows, so that they can share
work and warm starts. `score(fold, fits)` gives their scores on its test rows. The loop does not
look into a fold: it may be a `Fold` of rows or of Moments, with whatever else the two need.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastreg.data.threads import map_in_order
from fastreg.solvers.solution import Solution

AnyFold = TypeVar("AnyFold")


class Fits(NamedTuple):
    coef: np.ndarray  # (targets or classes, candidates, features)
    intercept: np.ndarray  # (targets or classes, candidates)
    solutions: Sequence[Solution] = ()  # at least those that did not converge

    @classmethod
    def of(cls, solutions: Sequence[Solution]) -> "Fits":
        coef = np.stack([solution.coef for solution in solutions], axis=1)
        return cls(coef, np.stack([each.intercept for each in solutions], axis=1), solutions)


class Trials(NamedTuple):
    scores: np.ndarray  # what `score` gave, with a first axis for the folds
    solutions: list[Solution]  # fold by fold, if they were kept
    n_short: int  # fits that did not converge
    worst: Solution | None  # among those

    @classmethod
    def of(cls, folds: Iterable[tuple[Any, Sequence[Solution]]], keep: bool) -> "Trials":
        """The tally of each fold's scores and solutions."""
        kept: list[Solution] = []
        scores, n_short, worst = [], 0, None
        for fold_scores, solutions in folds:
            scores.append(fold_scores)
            if keep:
                kept += solutions
            for solution in solutions:
                if not solution.converged:
                    n_short += 1
                    worst = solution if worst is None or solution.gap > worst.gap else worst
        return cls(np.array(scores), kept, n_short, worst)


def cross_validate(
    folds: Iterable[AnyFold],
    fit: Callable[[AnyFold], Fits],
    score: Callable[[AnyFold, Fits], Any],
    *,
    n_jobs: int | None = 1,
    keep: bool = False,
) -> Trials:
    """The scores of each fold, found on `n_jobs` threads. Its solutions stay only if `keep`."""

    def run(fold: AnyFold) -> tuple[Any, Sequence[Solution]]:
        fits = fit(fold)
        return score(fold, fits), fits.solutions

    return Trials.of(map_in_order(run, folds, n_jobs), keep)
