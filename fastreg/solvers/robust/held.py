"""Solve the problem on rows that are held, as a step from an anchor, and bound its optimum.

Under an l1 penalty on many columns, only those whose dual constraint is violated take part.
"""

import itertools
from typing import NamedTuple

import numpy as np

from fastreg.solvers import choose
from fastreg.solvers.robust.certificate import Certifier
from fastreg.solvers.robust.problem import RobustPoint, RobustProblem, Rows
from fastreg.solvers.robust.restricted import FEASIBLE, HeldRows, Restricted

_PRECISION, _SAMPLE_PRECISION = 1e-13, 1e-4
_SAMPLE_STEPS = 50
_REFINEMENTS = 3
_FAR_OFF = 1e-5  # a gap that cancelled digits do not explain
_NEARLY_VIOLATED = 0.8
_PRUNING_TURNS = 30
_ROUNDING = 1e-14  # of the steepest slope: what is left of one that should be zero


class Outcome(NamedTuple):
    anchor: RobustPoint  # the optimum with the jitter
    fit: RobustPoint  # and without it
    bound: float  # on the optimum of the rows' true losses
    is_feasible: bool  # whether every row kept to its true slopes
    n_iter: int
    probe: RobustPoint  # a random step, as long in each direction as the rows leave it uncertain


def solve_held(
    problem: RobustProblem,
    anchor: RobustPoint,
    rows: HeldRows,
    max_iter: int,
    precision: float = _PRECISION,
) -> Outcome:
    working, most_steps = problem.live.copy(), 0
    optional = working & (problem.l1 > 0) & (anchor.coef == 0)
    if optional.sum() > choose.FEW_WORKING_COLUMNS:
        working &= ~optional
    withstood = np.maximum(problem.l1, _ROUNDING * problem.loss.steepest(problem.centring))
    for turn in itertools.count():
        part = Restricted(problem, anchor, rows, np.flatnonzero(working))
        at, n_iter = part.solve(max_iter, precision)
        # Among ties, the whole step and the coefficients that matter are as small as the jitter.
        length = max(
            np.abs(part.design.A @ at.step)[: len(rows.weight)].mean(), np.max(rows.jitter)
        )
        most_steps, zeros = max(most_steps, n_iter), part.zeros(at, length)
        dual, shrunk = part.feasible_dual(at)
        pressure = np.zeros(len(working))
        if len(part.columns) < problem.live.sum():
            score = rows.X.transpose_matvec(dual[None, : len(rows.weight)])[0]
            pressure[optional] = np.abs(score[optional]) / withstood[optional]
        violation = pressure[~working].max(initial=0)
        if violation <= 1 + FEASIBLE:
            break
        count = max(choose.FEW_WORKING_COLUMNS, len(part.columns) - len(zeros)) // 2
        joining = np.argsort(pressure * working - pressure)[:count]
        if turn < _PRUNING_TURNS:  # then the set only grows, so that the loop must end
            working[zeros] &= ~optional[zeros] | (pressure[zeros] > _NEARLY_VIOLATED)
        working[joining[pressure[joining] > _NEARLY_VIOLATED]] = True
    overreach = max(part.overreach(dual), violation)
    end = part.point(at.step, at.scale(part.program), zeros)
    is_feasible = overreach < 1.001
    return Outcome(
        end,
        part.snapped(at) if is_feasible else end,
        part.bound(dual, shrunk, overreach),
        is_feasible,
        most_steps,
        part.change(np.random.default_rng(n_iter).standard_normal(len(at.step))),
    )


def fit_sample(problem: RobustProblem, rows: Rows) -> Outcome:
    sample = HeldRows.of(problem, problem.zero, rows.sample)
    return solve_held(problem, problem.zero, sample, _SAMPLE_STEPS, _SAMPLE_PRECISION)


def solve_whole(certifier: Certifier) -> None:
    """Solve rows that are all held. A second solve, from the first, regains cancelled digits."""
    problem, anchor = certifier.problem, certifier.problem.zero
    if problem.has_constant_y and certifier.accepts(anchor):
        return
    for _ in range(_REFINEMENTS):
        rows = HeldRows.of(problem, anchor, certifier.rows.sample)
        outcome = solve_held(problem, anchor, rows, certifier.max_iter)
        anchor, certifier.n_iter = outcome.fit, max(certifier.n_iter, outcome.n_iter)
        bound = outcome.bound if certifier.rows.whole else 0.0
        if certifier.accepts(anchor, bound) or certifier.out_of_iterations:
            return
        problem = problem._replace(is_hard=certifier.gap > _FAR_OFF)
