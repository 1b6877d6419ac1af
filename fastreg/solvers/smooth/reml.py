"""The strengths that maximise the restricted likelihood of a quadratic model (Wood 2011).

Newton's method minimises, over their logarithms,

    misfit / dispersion + log det(Hessian + penalty) - log det(the chosen part of the penalty)

where the misfit is the least that twice the model plus the penalty can be. A dispersion that is
not known is profiled out, which turns the first term into `freedom * log(misfit)`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastreg.solvers.smooth.coordinates import Coordinates
from fastreg.solvers.smooth.system import Hessian, System

_MOST_STEPS = 200
_LONGEST_STEP = 4.0  # in a logarithm
_WEAKEST = np.log(1e-10)  # beside the first strength. Only a fit without noise asks for less
_SETTLED = 1e-6  # the criterion's slope, for each degree of freedom that a strength leaves
_NO_FREEDOM = 1e-5  # a strength that leaves less is as good as infinite


class Choice(NamedTuple):
    logs: np.ndarray  # of the strengths
    system: System
    step: np.ndarray  # to the model's optimum under them
    misfit: float
    criterion: float
    is_settled: bool = False


@dataclass(frozen=True, eq=False)
class Reml:
    """The model of a loss about a `point`."""

    coordinates: Coordinates
    hessian: Hessian
    point: np.ndarray
    slope: np.ndarray
    squares: float  # Pearson's statistic at the point
    freedom: float | None  # the observations less the free coordinates, if there is a dispersion

    @cached_property
    def groups(self) -> np.ndarray:
        """For each strength, a mask of its coordinates."""
        columns, is_chosen = self.coordinates.columns, self.coordinates.is_chosen
        return (columns == np.unique(columns[is_chosen])[:, None]) & is_chosen

    def first_logs(self) -> np.ndarray:
        """Strengths that leave each term about half its degrees of freedom."""
        sizes = np.append(self.hessian.gram.diagonal(), self.hessian.diagonal)
        informed = (sizes[group & (sizes > 0)] for group in self.groups)
        return np.log([np.median(own) if len(own) else 1.0 for own in informed])

    def dispersion(self, choice: Choice) -> float:
        return 1.0 if self.freedom is None else choice.misfit / self.freedom

    def at(self, logs: np.ndarray) -> Choice:
        penalty = self.coordinates.ridge + np.exp(logs) @ self.groups
        system, slope = System(self.hessian, penalty), self.slope + penalty * self.point
        step = -system.solve(slope)
        misfit = fit = self.squares + penalty * self.point @ self.point + slope @ step
        if self.freedom is not None:
            misfit = max(misfit, 0.0) + 1e-12 * self.squares  # what rounding may have taken
            fit = self.freedom * np.log(misfit)
        criterion = fit + system.log_determinant - self.groups.sum(axis=1) @ logs
        return Choice(logs, system, step, misfit, criterion)

    def _derivatives(self, choice: Choice) -> tuple[np.ndarray, ...]:
        """The criterion's gradient and Hessian, and the degrees of freedom of each group."""
        system, optimum = choice.system, self.point + choice.step
        parts = self.groups * system.penalty
        pulls = parts * optimum / np.sqrt(self.dispersion(choice))
        costs = parts * optimum @ optimum / self.dispersion(choice)
        lost, products = system.traces(parts)
        curvature = np.diag(costs + lost) - 2 * system.solve(pulls) @ pulls.T - products
        if self.freedom is not None:
            curvature -= np.outer(costs, costs) / self.freedom
        edf = self.groups.sum(axis=1) - lost
        return costs - edf, curvature, edf

    def best(self, logs: np.ndarray, first_logs: np.ndarray) -> Choice:
        """The choice that Newton's method reaches from `logs`."""
        choice, least = self.at(logs), first_logs + _WEAKEST
        for _ in range(_MOST_STEPS):
            slope, curvature, edf = self._derivatives(choice)
            # The criterion levels out towards a large strength. There the slope's sign decides.
            at_end = np.where(slope > 1e-9, choice.logs <= least, edf < _NO_FREEDOM)
            if (at_end | (np.abs(slope) <= _SETTLED * edf + 1e-9)).all():
                return choice._replace(is_settled=True)
            step = np.zeros(len(logs))
            step[~at_end] = _descent(slope[~at_end], curvature[~at_end][:, ~at_end])
            step[~at_end & (edf < 0.05) & (slope < -edf / 5)] = _LONGEST_STEP  # Newton's would be 1
            noise = 1e-9 + 1e-13 * (abs(choice.criterion) + abs(choice.system.log_determinant))
            for size in 0.5 ** np.arange(12):
                trial = self.at(np.maximum(choice.logs + size * step, least))
                if trial.criterion <= choice.criterion + noise:
                    break
            else:  # rounding hides what is left to gain
                return choice._replace(is_settled=bool(-slope @ step < 1e-3))
            choice = trial
        return choice


def _descent(slope: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Newton's step, with each curvature taken as positive."""
    norms = np.sqrt(np.abs(curvature.diagonal()) + np.abs(slope) / _LONGEST_STEP + 1e-12)
    values, vectors = np.linalg.eigh(curvature / norms / norms[:, None])
    step = -vectors @ (slope / norms @ vectors / np.abs(values).clip(1e-6)) / norms
    return step / max(1.0, np.abs(step).max() / _LONGEST_STEP)
