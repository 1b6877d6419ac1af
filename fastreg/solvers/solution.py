"""Solution: a fit's result, how good it is and what it cost.

Every solver ends in `certify`, which alone decides whether a fit has converged.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np

from fastreg.data.block import all_finite
from fastreg.messages import some

# A gap is relative to the optimum, which for a perfect fit is 0. So no optimum counts as less than
# this share of the objective without features. Each lies above what its solver loses to rounding.
PERFECT_LEAST_SQUARES = 1e-10
PERFECT_GLM = 1e-9
PERFECT_LASSO = 1e-6


class Status(StrEnum):
    """Why a solver stopped. Each equals its plain name, such as `"stalled"`.

    Attributes
    ----------
    remedy : str
        What to do about it.

    Examples
    --------
    >>> from fastreg.solvers import Status
    >>> Status.STALLED == "stalled"
    True
    """

    CONVERGED = "converged"
    OUT_OF_ITERATIONS = "out of iterations"
    STALLED = "stalled"
    SEPARATED = "separated"
    ON_A_PLATEAU = "on a plateau"
    LIMITED_BY_ROUNDING = "limited by rounding"
    UNSETTLED = "unsettled"  # of the strengths that REML chooses
    AVERAGED = "averaged"  # a mean of optima, which the user asked for
    STOPPED_EARLY = "stopped early"  # by a rule that does not aim at the optimum

    @property
    def remedy(self) -> str:
        return _REMEDIES.get(self, "")


_REMEDIES = {
    Status.OUT_OF_ITERATIONS: "Raise `max_iter` or `tol`, or set `standardize=True`.",
    Status.STALLED: "More iterations would not help. Set `standardize=True`, or raise the penalty.",
    Status.SEPARATED: "No finite optimum exists. Add a penalty, or drop or merge those columns.",
    Status.ON_A_PLATEAU: (
        "The loss is not convex, and is flat at rows that are fitted badly, so a lower point may "
        "exist. Choose a `family` and `link` whose loss is convex, such as gamma or "
        "Poisson with the log link, or look for outliers in y."
    ),
    Status.LIMITED_BY_ROUNDING: (
        "Double precision can prove no more. Centre and rescale the columns, drop nearly "
        "dependent ones, or raise `tol`."
    ),
    Status.UNSETTLED: (
        "The strengths of s() and re() have not settled. Lower k, take the log of a skewed x, "
        "or drop a term that others nearly explain."
    ),
    Status.AVERAGED: "The mean of the folds' models is the optimum of nothing. Set refit=True.",
    Status.STOPPED_EARLY: "Its stopping rule does not look for the optimum.",
}


@dataclass(eq=False, kw_only=True)
class Solution:
    """The coefficients in the units of X, and the evidence for them.

    Parameters
    ----------
    coef, intercept : arrays of shape (k, n_features) and (k,)
        A row and a number for each target or class; one for two classes.
    solver : str
        The method that found them.
    objectives : array
        The objective of each problem that was solved on its own.
    gap, gap_is_bound : float, bool
        (objective - optimum) / optimum, and whether that is a duality gap or an estimate.
    converged, shortfall : bool, str
        Whether `tol` was met, and the status if it was not.
    n_iter, n_passes : int
        The iterations, and the reads of the data.
    rank : int or None
        Of the penalised problem, where the solver learns it.
    history : dict of arrays
        What the solver recorded of its steps.
    separating : tuple of int
        The columns that have no finite optimum.

    Attributes
    ----------
    objective : float
        The sum of `objectives`.
    status : Status
        Why the solver stopped.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> solution = fr.Ridge().fit(X, y).solution_
    >>> print(isinstance(solution, fr.Solution), solution.status)
    True converged
    """

    coef: np.ndarray = field(repr=False)
    intercept: np.ndarray = field(repr=False)
    solver: str
    objectives: np.ndarray = field(repr=False)
    gap: float
    gap_is_bound: bool = False
    converged: bool = True
    n_iter: int = 1
    n_passes: int = 0
    rank: int | None = None
    history: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    shortfall: str = field(default="out of iterations", repr=False)
    separating: tuple[int, ...] = field(default=(), repr=False)

    @property
    def objective(self) -> float:
        return float(self.objectives.sum())

    @property
    def status(self) -> Status:
        return Status.CONVERGED if self.converged else Status(self.shortfall)

    def explain(self, names: Sequence[Any] | np.ndarray | None = None) -> str:
        """The status and its remedy, to follow a model's name. `names` are those of the columns."""
        if self.converged:
            return f"converged, with a relative gap of {self.gap:.1e}."
        if self.status is not Status.SEPARATED:
            return (
                f"stopped after {self.n_iter} iterations with a relative gap of {self.gap:.1e} "
                f"({self.status}). {self.status.remedy}"
            )
        shown = [int(j) if names is None else str(names[j]) for j in self.separating]
        columns = f"column{'s' if len(shown) > 1 else ''} {some(shown, 10)}" if shown else "X"
        return (
            f"found the outcomes separated by {columns}: some rows are fitted ever better as the "
            f"coefficients grow. {self.status.remedy}"
        )


Start = tuple[np.ndarray, np.ndarray]  # coef and intercept


def start_from(start: Solution | Start | None, shape: tuple[int, int]) -> Start | None:
    """The coef and intercept from which a solver starts. The coef must have this shape."""
    if start is None:
        return None
    parts = (start.coef, start.intercept) if isinstance(start, Solution) else start
    arrays = [np.asarray(part, np.float64) for part in parts]
    if [part.shape for part in arrays] != [shape, shape[:1]] or not all(map(all_finite, arrays)):
        raise ValueError(
            f"start must have a finite coef of shape {shape}, and an intercept for each row. Pass "
            "the Solution of a fit to the same columns and classes, or (coef, intercept)."
        )
    return arrays[0], arrays[1]


def certify(
    *, gap: float, tol: float, shortfall: Status = Status.OUT_OF_ITERATIONS, **fields: Any
) -> Solution:
    """The Solution with these `fields`. It has converged if all is finite and `gap <= tol`.

    `gap` must be that of the coefficients given here. `shortfall` says why the solver stopped, in
    case that was too soon. A separated problem has no optimum to converge to.
    """
    is_sound = gap > -1e-6  # NaN, or a gap below 0 by more than rounding, proves nothing
    solution = Solution(gap=float(gap) if is_sound else math.inf, **fields)
    if not (all_finite(solution.coef) and all_finite(solution.intercept)):
        raise ValueError(
            f"The {solution.solver} solver overflowed. Rescale X, y and the weights to moderate "
            "sizes, or raise the penalty."
        )
    if not math.isfinite(solution.objective):
        solution.gap, shortfall = math.inf, Status.LIMITED_BY_ROUNDING
    proved = math.isfinite(solution.gap) and solution.gap <= tol
    solution.converged = bool(proved and shortfall is not Status.SEPARATED)
    solution.shortfall = str(shortfall)
    return solution


def stack(parts: Sequence[Solution]) -> Solution:
    """The Solution of problems that were solved one by one, which is as good as the worst."""
    short = [part for part in parts if not part.converged]
    worst = max(short, key=lambda part: (part.status is Status.SEPARATED, part.gap), default=None)
    return certify(
        coef=np.vstack([part.coef for part in parts]),
        intercept=np.concatenate([part.intercept for part in parts]),
        solver=parts[0].solver,
        objectives=np.concatenate([part.objectives for part in parts]),
        gap=max(part.gap for part in parts),
        tol=-math.inf if short else math.inf,  # each part has met its own, or missed it
        shortfall=worst.status if worst else Status.OUT_OF_ITERATIONS,
        separating=tuple(sorted({j for part in parts for j in part.separating})),
        gap_is_bound=all(part.gap_is_bound for part in parts),
        n_iter=max(part.n_iter for part in parts),
        n_passes=sum(part.n_passes for part in parts),
        rank=parts[0].rank,
    )
