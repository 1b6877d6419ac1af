"""Quantile regression: minimise the weighted pinball loss plus a penalty, to a certified gap.

Few rows are solved whole, by an interior-point method. Many are solved in rounds, after Portnoy and
Koenker (1997): a pass gathers the working rows around the present fit, and their optimum is the
next one. Once that step crosses no row that stands for others, its dual solution is feasible for
all the rows and bounds their optimum.

Ties, as in counts, can put most rows on the fit. A tiny jitter tells them apart. It only chooses
among dual solutions: the fit and its gap are those of the true y.
"""

import numpy as np

from fastreg.data.memory import fits_in_memory
from fastreg.data.source import Source
from fastreg.data.threads import serial_blas
from fastreg.solvers import choose
from fastreg.solvers.objective import Objective
from fastreg.solvers.robust.certificate import TOLERANCE, Certifier
from fastreg.solvers.robust.held import fit_sample, solve_held, solve_whole
from fastreg.solvers.robust.problem import (
    RobustLoss,
    RobustPoint,
    RobustProblem,
    Rows,
    pose,
    typical_size,
)
from fastreg.solvers.robust.working_rows import Plan, leverage_probes
from fastreg.solvers.solution import Solution

MAX_ITER = 200
_MOST_ROUNDS = 50
_PATIENCE = 4
_JITTER = 1e-8  # of a usual residual
_STRATUM_BYTES = 1200  # for each value in a stratum's quota, counting all strata and their copies


def _quota(problem: RobustProblem, rows: Rows, anchor: RobustPoint, setbacks: int) -> int:
    """The rows to hold of each stratum. A setback doubles them, a few times if memory allows."""
    quota = choose.stratum_rows(rows.source, problem.n_likely_columns(anchor))
    for _ in range(min(setbacks, 3)):
        if fits_in_memory(2 * _STRATUM_BYTES * quota * rows.source.row_size):
            quota *= 2
    return quota


def solve_by_working_rows(certifier: Certifier) -> None:
    problem, rows = certifier.problem, certifier.rows
    outcome = fit_sample(problem, rows)
    anchor = best = outcome.anchor
    # A few heavy rows, which the fit meets, must not make all the others look far.
    residual, weight = problem.residuals(anchor, rows.sample), rows.sample.weight
    far = typical_size(residual, weight.clip(max=np.median(weight[weight > 0])))
    # The nearest stratum is a small share of the ties, and rounding must not blur it.
    jitter = _JITTER * far + 16 * problem.rounding(anchor) * rows.n_rows / choose.LEAST_STRATUM
    far, least, setbacks = max(far, jitter, 1e-250), np.inf, 0
    for seed in range(1, _MOST_ROUNDS):
        quota = _quota(problem, rows, anchor, setbacks + certifier.n_stalls)
        probes = leverage_probes(problem, rows.sample, outcome.probe, seed)
        plan = Plan(problem, anchor, probes, far, jitter, quota, rows.n_rows, seed)
        loss, held = plan.gather(rows.source)
        value = loss + problem.penalty(anchor)
        if value > least * (1 + 1e-12) + jitter * problem.centring.weight:
            anchor, least, setbacks = certifier.step_back(best, anchor), np.inf, setbacks + 1
            continue
        outcome = solve_held(problem, anchor, held, certifier.max_iter)
        best, least, anchor = anchor, value, outcome.anchor
        certifier.n_iter = max(certifier.n_iter, outcome.n_iter)
        if outcome.is_feasible or certifier.out_of_iterations:
            before = certifier.n_stalls
            accepted = certifier.accepts(outcome.fit, outcome.bound)
            if accepted or certifier.out_of_iterations or certifier.n_stalls >= _PATIENCE:
                return
            if certifier.n_stalls > before:  # the jitter may be what is left of the gap
                jitter /= 30
    certifier.accepts(best, outcome.bound)


@serial_blas
def solve_quantile(
    source: Source,
    objective: Objective,
    quantile: float = 0.5,
    *,
    tol: float = TOLERANCE,
    max_iter: int = MAX_ITER,
) -> Solution:
    """The minimiser of the `objective`, with the pinball loss `r * (quantile - (r < 0))`.

    `max_iter` limits the steps of each interior-point solve.
    """
    if not 0 < quantile < 1:
        raise ValueError(f"quantile must lie strictly between 0 and 1, not {quantile!r}.")
    problem, rows = pose(source, objective, RobustLoss(quantile - 1, quantile))
    certifier = Certifier(problem, rows, tol, max_iter)
    is_whole = rows.whole or problem.has_constant_y
    solve = solve_whole if is_whole else solve_by_working_rows
    solve(certifier)
    certifier.prefer_least_penalised(objective, solve)
    return certifier.solution("interior_point" if is_whole else "working_rows")
