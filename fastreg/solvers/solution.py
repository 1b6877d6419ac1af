"""Solution: a fit's result, how good it is and what it cost."""

from dataclasses import dataclass, field

import numpy as np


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

    @property
    def objective(self) -> float:
        return float(self.objectives.sum())
