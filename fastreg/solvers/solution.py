"""Solution: a fit's result, how good it is and what it cost.

Every solver ends in `certify`, which alone decides whether a fit has converged.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np

from fastreg.messages import some


class Status(StrEnum):
    """Why a solver stopped. Each equals its plain name, such as `"stalled"`."""

    CONVERGED = "converged"
    OUT_OF_ITERATIONS = "out of iterations"
    STALLED = "stalled"
    SEPARATED = "separated"
    LIMITED_BY_ROUNDING = "limited by rounding"
    AVERAGED = "averaged"  # a mean of optima, which the user asked for
    STOPPED_EARLY = "stopped early"  # by a rule that does not aim at the optimum

    @property
    def remedy(self) -> str:
        return _REMEDIES.get(self, "")


_REMEDIES = {
    Status.OUT_OF_ITERATIONS: "Raise `max_iter` or `tol`, or set `standardize=True`.",
    Status.STALLED: "More iterations would not help. Set `standardize=True`, or raise the penalty.",
    Status.SEPARATED: "No finite optimum exists. Add a penalty, or drop or merge those columns.",
    Status.LIMITED_BY_ROUNDING: (
        "Double precision can prove no more. Centre and rescale the columns, drop nearly "
        "dependent ones, or raise `tol`."
    ),
    Status.AVERAGED: "The mean of the folds' models is the optimum of nothing. Set refit=True.",
    Status.STOPPED_EARLY: "Its stopping rule does not look for the optimum.",
}


@dataclass(eq=False, kw_only=True)
class Solution:
    """The coefficients in the units of X, and the evidence for them."""

    coef: np.ndarray = field(repr=False)  # (targets or classes, features)
    intercept: np.ndarray = field(repr=False)  # (targets or classes,)
    solver: str
    objectives: np.ndarray = field(repr=False)  # one for each problem that is solved on its own
    gap: float  # (objective - optimum) / optimum
    gap_is_bound: bool = False  # True for a duality gap, False for an estimate
    converged: bool = True
    n_iter: int = 1
    n_passes: int = 0  # reads of the data
    rank: int | None = None  # of the penalised problem, where the solver learns it
    history: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    shortfall: str = field(default="out of iterations", repr=False)  # the status, unless converged
    separating: tuple[int, ...] = field(default=(), repr=False)  # columns with no finite optimum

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


def certify(
    *, gap: float, tol: float, shortfall: Status = Status.OUT_OF_ITERATIONS, **fields: Any
) -> Solution:
    """The Solution with these `fields`. It has converged if all is finite and `gap <= tol`.

    `gap` must be that of the coefficients given here. `shortfall` says why the solver stopped, in
    case that was too soon. A separated problem has no optimum to converge to.
    """
    solution = Solution(gap=math.inf if math.isnan(gap) else float(gap), **fields)
    if not (np.isfinite(solution.coef).all() and np.isfinite(solution.intercept).all()):
        raise ValueError(
            f"The {solution.solver} solver overflowed. Rescale X, y and the weights to moderate "
            "sizes, or raise the penalty."
        )
    if not math.isfinite(solution.objective):
        solution.gap, shortfall = math.inf, Status.LIMITED_BY_ROUNDING
    proved = math.isfinite(solution.gap) and solution.gap <= tol
    solution.converged = bool(proved and shortfall is not Status.SEPARATED)
    solution.shortfall = shortfall.value
    return solution


def stack(parts: Sequence[Solution]) -> Solution:
    """Problems that were solved one by one, as one Solution that is as good as the worst."""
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
