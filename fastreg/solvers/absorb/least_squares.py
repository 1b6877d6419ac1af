"""Least squares with fixed effects: minimise `|y - X coef - effects[levels].sum(axis=1)|^2`.

The coefficients are those of the within columns, from their Moments. The gap adds to that solve's
own what the within transformation has missed.
"""

from functools import partial

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.data.source import Source, Transformed
from fastreg.data.threads import serial_blas
from fastreg.solvers.absorb.effects import AbsorbedFit, Demeaning, Effects, centre, intercepts
from fastreg.solvers.absorb.panel import Panel
from fastreg.solvers.absorb.samples import Samples, measure_samples, whole_samples
from fastreg.solvers.absorb.system import MOST_STEPS
from fastreg.solvers.absorb.within import Within, demean, factor_of
from fastreg.solvers.least_squares.certificate import ROUNDING_TOL, relative_gaps
from fastreg.solvers.least_squares.normal_equations import solve_moments
from fastreg.solvers.least_squares.two_stages import combined, parts_to_fit, solve_two_stages
from fastreg.solvers.linalg.twofold import EPS
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Status, certify
from fastreg.solvers.takes import require_taken


def _samples(source: Source, panel: Panel, within: Within) -> Samples:
    if within.has_singletons:
        return measure_samples(source, panel, within.weight > 0, None)[1]
    return whole_samples(source, panel, None, within)


def _as_targets(panel: Panel, features: slice, block: Block) -> Block:
    return block._replace(y=frozen(panel.part(block).X[:, features], np.float64))


def _totals(source: Source, panel: Panel, within: Within, features: slice) -> np.ndarray:
    """For each Sample, the `null_value` that these features would have as targets."""
    columns = np.eye(len(within.shift))[features]
    rows = Transformed(source, partial(_as_targets, panel, features))
    within = within._replace(total=combined(within.total, columns[:0], columns))
    samples = _samples(rows.changed(n_targets=len(columns)), panel, within)
    return np.array([sample.null_value for sample in samples])


@serial_blas
def absorb_least_squares(
    source: Source,
    columns: tuple[int, ...],
    fit_intercept: bool,
    tol: float,
    max_iter: int | None = None,
) -> AbsorbedFit:
    """The fit of least norm. `columns` are categories of the source, the largest first.

    Under a formula with instruments it is the fit in two stages.
    """
    require_taken("Least squares with absorb", (), source)
    source, coding = source.counted(), source.coding
    assert coding is not None
    panel, parts = Panel(coding, columns), parts_to_fit(source)
    within = demean(source, panel, panel.part, None, max_iter or MOST_STEPS)
    if not parts.n_endogenous:
        factor = factor_of(within.moments, within.noise)
        objective = Objective(loss_weight=2.0, fit_intercept=False)
        inner = solve_moments(within.moments, objective, factor, "cholesky", 0)
    else:
        inner = solve_two_stages(within.moments, parts, False, within.noise)

    coef, p, q = inner.coef, len(panel.features), len(within.shift)
    values = within.effects[:-1, p:q].T - coef @ within.effects[:-1, :p].T
    taken = centre(values, panel, within.weight, within.sets)
    intercept = intercepts(coef, within.shift, taken, values[:, panel.spans[0]], fit_intercept)

    missed = np.abs(coef) @ np.sqrt(within.error[:p]) + np.sqrt(within.error[p:])
    rounded = (EPS / 2 * values) ** 2 @ within.weight
    centring, value = within.total.centring(True), inner.objectives + rounded
    gaps = relative_gaps(missed**2 + rounded + inner.gap * inner.objectives, value, centring)
    counted = within.weight > 0
    samples = _samples(source, panel, within)
    totals = _totals(source, panel, within, parts.endogenous) if parts.n_endogenous else None
    solution = certify(
        coef=coef,
        intercept=intercept,
        solver="absorb",
        objectives=value,
        gap=float(gaps.max()) if within.finished else np.inf,  # what is left is then unknown
        tol=max(tol, ROUNDING_TOL),
        shortfall=Status.LIMITED_BY_ROUNDING if within.finished else Status.OUT_OF_ITERATIONS,
        n_iter=max(within.n_steps, 1),
        n_passes=source.n_passes,
        rank=inner.rank,
    )
    demeaning = Demeaning.of(within, counted, within.total.weight, value, samples)
    fit = AbsorbedFit(solution, coding, Effects(columns, values), demeaning, totals)
    return fit.of_levels(counted)
