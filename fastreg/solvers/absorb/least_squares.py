"""Least squares with fixed effects: minimise `|y - X coef - effects[levels].sum(axis=1)|^2`.

The coefficients are those of the within columns, from their Moments. The gap adds to that solve's
own what the within transformation has missed.
"""

import numpy as np

from fastreg.data.source import Source
from fastreg.data.threads import serial_blas
from fastreg.solvers.absorb.effects import AbsorbedFit, Demeaning, Effects, centre, intercepts
from fastreg.solvers.absorb.panel import Panel
from fastreg.solvers.absorb.samples import measure_samples, whole_samples
from fastreg.solvers.absorb.system import MOST_STEPS
from fastreg.solvers.absorb.within import demean, factor_of
from fastreg.solvers.least_squares.certificate import ROUNDING_TOL, relative_gaps
from fastreg.solvers.least_squares.normal_equations import solve_moments
from fastreg.solvers.linalg.twofold import EPS
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Status, certify
from fastreg.solvers.takes import require_taken


@serial_blas
def absorb_least_squares(
    source: Source,
    columns: tuple[int, ...],
    fit_intercept: bool,
    tol: float,
    max_iter: int | None = None,
) -> AbsorbedFit:
    """The fit of least norm. `columns` are categories of the source, the largest first."""
    require_taken("Least squares with absorb", (), source)
    source, coding = source.counted(), source.coding
    assert coding is not None
    panel = Panel(coding, columns)
    within = demean(source, panel, panel.part, None, max_iter or MOST_STEPS)
    factor = factor_of(within.moments, within.noise)
    objective = Objective(loss_weight=2.0, fit_intercept=False)
    inner = solve_moments(within.moments, objective, factor, "cholesky", 0)

    coef, p, q = inner.coef, len(panel.features), len(within.shift)
    values = within.effects[:-1, p:q].T - coef @ within.effects[:-1, :p].T
    taken = centre(values, panel, within.weight, within.sets)
    intercept = intercepts(coef, within.shift, taken, values[:, panel.spans[0]], fit_intercept)

    missed = np.abs(coef) @ np.sqrt(within.error[:p]) + np.sqrt(within.error[p:])
    rounded = (EPS / 2 * values) ** 2 @ within.weight
    centring, value = within.total.centring(True), inner.objectives + rounded
    gaps = relative_gaps(missed**2 + rounded + inner.gap * inner.objectives, value, centring)
    counted = within.weight > 0
    if within.has_singletons:
        samples = measure_samples(source, panel, counted, None)[1]
    else:
        samples = whole_samples(source, panel, None, within)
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
        rank=factor.rank,
    )
    demeaning = Demeaning.of(within, counted, within.total.weight, value, samples)
    return AbsorbedFit(solution, coding, Effects(columns, values), demeaning).of_levels(counted)
