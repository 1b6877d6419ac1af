"""The Fit of two-stage least squares, and those of its first stages.

Each stage is a least-squares fit on combinations of the measured columns, and its residual is one
too. So all stages score the same rows, as they come, and one pass serves them all.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.inference.bread import Bread, LiftedBread
from fastreg.inference.fit import Fit, Scores, exact_dot
from fastreg.inference.least_squares import explained, normal_figures
from fastreg.inference.summary import Naming
from fastreg.messages import escaped
from fastreg.solvers.least_squares.two_stages import Parts, Stage, two_stages
from fastreg.solvers.statistics.moments import Moments


@dataclass(frozen=True, eq=False, kw_only=True)
class _WithoutTarget(Fit):
    """A first stage on the measured columns, among which its own target lies."""

    def scores(self, block: Block) -> Scores:
        return super().scores(block._replace(y=frozen(np.zeros(block.y.shape))))


def _fits(whole: Fit, moments: Moments, stage: Stage, totals: np.ndarray | None) -> list[Fit]:
    """The Fit of each of the stage's targets. `totals` are their sums of squares under absorb."""
    centred, n = whole.has_intercept, whole.n_observations
    bread = Bread(stage.moments, centred, stage.factor)
    lifted, fits = LiftedBread(whole.bread, bread, stage.regressors), []
    rank = whole.n_parameters - whole.bread.rank + bread.rank
    for t, residual in enumerate(stage.residuals):
        value, squares = stage.solution.objectives[t], stage.moments.centring(centred).y_squares[t]
        if totals is None:
            figures = normal_figures(value, squares, n, rank, 0.0, centred)
        else:
            figures = normal_figures(value, totals[t], n, rank, 0.0)
            figures["within_r_squared"] = explained(value, squares)
        shared: dict[str, Any] = vars(whole) | {
            "intercept": stage.solution.intercept[t],
            "exact_intercept": centred * sum(exact_dot(m, residual) for m in moments.twofold_mean),
            "dispersion": value / (n - rank),
            "n_parameters": rank,
            "value": value,
            "figures_of": None,
            "figures": figures | {"log_likelihood": None, "aic": None},
        }
        kind = Fit if residual[-1] else _WithoutTarget
        scorer = replace(kind(**shared), coef=-residual[:-1], bread=lifted)
        fits.append(replace(Fit(**shared), coef=stage.solution.coef[t], bread=bread, scorer=scorer))
    return fits


def instrumented_fit(
    whole: Fit, moments: Moments, noise: np.ndarray | None, parts: Parts, totals: np.ndarray | None
) -> Fit:
    """The Fit of the second stage, with its `first_stages`.

    `whole` has the rows and the counts of a fit on all the measured columns, whose `moments` these
    are. Under absorb, `totals` has the sum of squares of each endogenous column, and last of y.
    """
    first, second = two_stages(moments, parts, whole.has_intercept, noise)
    (fit,) = _fits(whole, moments, second, None if totals is None else totals[-1:])
    each = enumerate(_fits(whole, moments, first, totals), parts.n_exogenous)
    return replace(fit, first_stages={j: own for j, own in each if second.factor.live[j]})


def first_stage_naming(whole: Naming, endogenous: range, target: int) -> Naming:
    """That of one endogenous column's first stage. Positions count any intercept."""
    kept = np.delete(np.arange(len(whole.names)), endogenous).tolist()
    bases, aliased = (
        [kept.index(j) for j in own if j not in endogenous] for own in (whole.bases, whole.aliased)
    )
    return whole._replace(
        title=f"First stage of {escaped(whole.names[target])}",
        names=[whole.names[j] for j in kept],
        terms=[whole.terms[j] for j in kept],
        bases=bases,
        aliased=aliased,
        first_instrument=endogenous.start,
    )
