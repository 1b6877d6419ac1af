"""A primal-dual interior-point method, with Mehrotra's (1992) corrector, for

    min over s    sum(max of  d * r - scale * compliance * d**2 / 2  over  lower <= d <= upper)
                  + scale * budget / 2 + norm(shrunk + ridge_root @ s)**2 / 2,    r = y - A @ s.

Without a budget the scale is 0, and this is the Frisch-Newton method of Portnoy and Koenker (1997).
With one, the scale is the multiplier of the constraint `compliance @ d**2 <= budget`, and joins the
Newton system as one more column. It may end at 0.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastreg.solvers.robust.design import DesignMatrix

_BOUNDARY = 0.9995  # of the way there, at most
_PATIENCE = 25  # steps that do not halve the gap


class Program(NamedTuple):
    design: DesignMatrix
    y: np.ndarray
    lower: np.ndarray  # under 0
    upper: np.ndarray  # above 0
    mass: np.ndarray  # each row's weight in the barrier, so that a weight of 2 acts as two rows
    shrunk: np.ndarray
    compliance: np.ndarray
    budget: float


class Iterate(NamedTuple):
    """`slack` and `force` are positive, and their product tends to zero.

    slack = [upper - d, d - lower, (budget - compliance @ d**2) / 2]
    force = [r's excess above the fit, its excess below, the scale]
    """

    step: np.ndarray
    slack: np.ndarray
    force: np.ndarray

    def dual(self, program: Program) -> np.ndarray:
        n = len(program.y)
        above, below = self.slack[:n], self.slack[n : 2 * n]
        return np.where(above < below, program.upper - above, program.lower + below)

    def scale(self, program: Program) -> float:
        return float(self.force[-1]) if program.budget else 0.0

    def overspent(self, program: Program) -> float:
        """The amount by which d exceeds the budget. Steps drift out of a curved constraint."""
        if not program.budget:
            return 0.0
        return max(0.0, program.compliance @ self.dual(program) ** 2 - program.budget * (1 + 1e-13))

    def kinks(self, program: Program, size: float) -> np.ndarray:
        """The rows whose d ends strictly inside its box, given the `size` of a residual."""
        n = len(program.y)
        inside = np.minimum(self.slack[:n], self.slack[n : 2 * n]) / (program.upper - program.lower)
        return self.force[:n] + self.force[n : 2 * n] < size * inside


def _centred_start(program: Program, size: float) -> Iterate:
    """Each row on its own central path, for residuals of this size."""
    y, width, scale = program.y, program.upper - program.lower, size * bool(program.budget)
    reach = scale * program.compliance
    excess = y - y.clip(reach * program.lower, reach * program.upper)
    product = size * program.mass * (width.sum() / program.mass.sum()) / 4
    least, half = product / width, np.abs(excess) / 2
    least += least * (least / (np.hypot(least, half) + half))
    force = np.append(least + excess.clip(min=0), least - excess.clip(max=0))
    slack = np.tile(product, 2) / force
    if program.budget:
        force, slack = np.append(force, scale), np.append(slack, program.budget / 2)
    return Iterate(np.zeros(program.design.A.shape[1]), slack, force)


def _newton(program: Program, at: Iterate) -> Callable[..., Iterate]:
    """The map from a wanted change in `slack * force` to a direction. It factorises once."""
    design, n, q = program.design, len(program.y), len(at.step)
    A, dual, scale = design.A, at.dual(program), at.scale(program)
    ratio, stretch = at.force / at.slack, program.compliance * dual
    weight = 1 / (ratio[:n] + ratio[n : 2 * n] + scale * program.compliance)
    misfit = program.y - A @ at.step - scale * stretch - (at.force[:n] - at.force[n : 2 * n])
    ridge_gradient = (program.shrunk + design.ridge_root @ at.step) @ design.ridge_root
    unspent = (program.budget - stretch @ dual) / 2 - at.slack[-1]
    extra = (stretch[:, None], 1 / ratio[-1:]) if program.budget else None
    solve = design.solver(weight, extra=extra)

    def direction(wanted: np.ndarray, guess: Iterate | None = None) -> Iterate:
        free = wanted / at.slack
        target, left = misfit - free[:n] + free[n : 2 * n], unspent
        if program.budget and guess:  # the terms of second order in the scale's equations
            moved = guess.slack[n : 2 * n]
            target -= guess.force[-1] * program.compliance * moved
            left -= program.compliance @ moved**2 / 2
        right = (dual + weight * target) @ A - ridge_gradient
        if program.budget:
            right = np.append(right, stretch @ (weight * target) - left + wanted[-1] / scale)
        solved = solve(right)
        target -= A @ solved[:q]
        if program.budget:
            target -= solved[q] * stretch
        change = weight * target
        slack = np.append(-change, change)
        if program.budget:
            slack = np.append(slack, (wanted[-1] - at.slack[-1] * solved[q]) / scale)
        return Iterate(solved[:q], slack, free - ratio * slack)

    return direction


def _lengths(program: Program, at: Iterate, move: Iterate, share: float) -> tuple[float, float]:
    """The step lengths of the slacks and the forces. Only a linear program lets the two differ."""
    slack = share / max(share, -(move.slack / at.slack).min())
    force = share / max(share, -(move.force / at.force).min())
    if program.budget or len(program.shrunk):
        return min(slack, force), min(slack, force)
    return slack, force


def follow_path(
    program: Program, size: float, max_iter: int, enough: Callable[[Iterate, float], bool]
) -> tuple[Iterate, int]:
    """The iterate at which `enough(iterate, gap)` holds or the path stalls, and the steps taken."""
    at = _centred_start(program, size)
    mass = np.tile(program.mass, 2)
    if program.budget:
        mass = np.append(mass, program.mass.sum() / 4)
    mass /= mass.sum()
    gaps, infeasible = [], 1.0
    for n_iter in range(max_iter):
        product = at.slack * at.force
        gaps.append(gap := float(product.sum()))
        stalled = len(gaps) > _PATIENCE and gap > gaps[-1 - _PATIENCE] / 2 and infeasible < 1e-6
        drift = size * at.overspent(program) / 10
        if stalled or enough(at, max(gap, drift, infeasible * gaps[0])):
            return at, n_iter
        with np.errstate(all="ignore"):
            direction = _newton(program, at)
            guess = direction(-product)
            slack, force = _lengths(program, at, guess, 1.0)
            left = (at.slack + slack * guess.slack) @ (at.force + force * guess.force)
            wanted = min(gap, max(gap * (left / gap) ** 3, drift)) * mass - product
            trust = min(1.0, 10 * slack * force)  # a short guess says little of the second order
            move = direction(
                wanted - trust * guess.slack * guess.force, guess if trust == 1 else None
            )
            slack, force = _lengths(program, at, move, _BOUNDARY)
        if not (np.isfinite(move.force).all() and np.isfinite(move.slack).all()):
            return at, n_iter
        infeasible *= 1 - min(slack, force)
        at = Iterate(
            at.step + force * move.step,
            at.slack + slack * move.slack,
            at.force + force * move.force,
        )
    return at, max_iter
