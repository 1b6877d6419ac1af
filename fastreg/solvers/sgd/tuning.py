"""The "auto" learning rate: what it learns of the columns, and what it makes of that.

Each column is centred and given a rate of one over its curvature, by algebra. The coefficients and
the penalty stay in the user's units, so the objective is that of any other schedule.
"""

import math
from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.data.source import Source
from fastreg.kernels.step_state import (
    FASTEST_DECAY,
    LARGEST_STEP,
    LEAST_DISTANCE,
    LEAST_PENDING,
    State,
    absorb_rows,
    tune_columns,
)
from fastreg.solvers.columns import HUGE, NO_WEIGHT, ColumnStats, block_stats, resolved_variance
from fastreg.solvers.sgd.plan import Plan

# The second derivative of each loss near a typical optimum.
_CURVATURE = {"hinge": 0.25, "log_loss": 0.1, "modified_huber": 1.0, "squared_hinge": 1.0}
_FEW_ROWS = 32


class Survey(NamedTuple):
    """What one pass shows. `stats.n_rows` counts the rows that have weight."""

    stats: ColumnStats
    within: float  # the weighted squares of y about the mean of its own block
    n_blocks: int

    def merged(self, other: "Survey") -> "Survey":
        stats = self.stats.merged(other.stats)
        return Survey(stats, self.within + other.within, self.n_blocks + other.n_blocks)

    @property
    def is_sorted(self) -> bool:
        """Whether y differs between blocks by clearly more than chance."""
        total = self.stats.variance[-1] * self.stats.weight
        return bool(self.within < total * (0.98 - 2 * self.n_blocks / self.stats.n_rows))


def _stats_of(block: Block) -> ColumnStats:
    n_rows = np.count_nonzero(block.weight) if len(block.weight) else block.n_rows
    return block_stats(block)._replace(n_rows=int(n_rows))


def _survey_block(block: Block) -> Survey:
    stats = _stats_of(block)
    return Survey(stats, float(stats.variance[-1] * stats.weight), 1)


def survey(source: Source) -> Survey:
    """One pass, which also finds NaN and infinity."""
    # Each sparse block costs as much again as its width, so it should hold many more entries.
    rows = max(source.block_rows, int(25 * source.n_features / source.row_size) * source.is_sparse)
    found = source.reduce(_survey_block, Survey.merged, rows if source.seekable else None)
    variance = resolved_variance(found.stats.variance, found.stats.mean)
    return found._replace(stats=found.stats._replace(variance=variance))


def with_rows(stats: ColumnStats | None, data: Source | Block) -> ColumnStats:
    """The statistics so far, and those of some more rows. A Block is dense and unweighted."""
    if isinstance(data, Block) and stats is not None and data.n_rows <= _FEW_ROWS:
        n_rows, weight, mean, variance, full = stats
        mean, variance, n = mean.copy(), variance.copy(), data.n_rows
        if absorb_rows(data.X, data.y, weight, mean, variance) < HUGE**2:  # type: ignore[arg-type]
            return ColumnStats(n_rows + n, weight + n, mean, variance, full)
    more = _stats_of(data) if isinstance(data, Block) else survey(data).stats
    return more if stats is None else stats.merged(more)


def require_weight(stats: ColumnStats) -> None:
    if stats.weight == 0:
        raise ValueError(NO_WEIGHT)


def margin_scale(plan: Plan, stats: ColumnStats) -> float:
    """How far margins may have to move."""
    if not plan.regresses:
        return 1.0
    offset = 0.0 if plan.fit_intercept else stats.mean.item(-1)
    return math.sqrt(stats.variance.item(-1) + offset * offset)


def curvature(plan: Plan, stats: ColumnStats) -> float:
    """Of the weighted loss in the margin."""
    typical = _CURVATURE.get(plan.loss, 1.0)
    if plan.loss == "huber":
        typical = plan.epsilon / max(plan.epsilon, margin_scale(plan, stats) / 2)
    return typical * stats.weight / stats.n_rows


def tune(plan: Plan, state: State, stats: ColumnStats, batch_size: int, warm: bool) -> None:
    """Fit a settled state's rates, centres and bounds to the columns."""
    bend, clock = curvature(plan, stats), state.clock
    trace, fastest = tune_columns(state, stats.mean, stats.variance, plan.l2 / bend)
    # Settling costs a sweep over the columns, which wide rows must share between many steps.
    pending = max(1.0, min(len(state.rate) / 16, stats.n_rows / 8) / batch_size)
    largest = 1 / (bend * (1 + 2 * trace / batch_size))
    if plan.loss not in ("squared_error", "huber"):
        largest *= 100  # their curvature fades as the classes part
    if decay := plan.l2 * fastest:
        largest = min(largest, 0.5 / (decay * pending))
    clock[LARGEST_STEP], clock[FASTEST_DECAY], clock[LEAST_PENDING] = largest, decay, pending
    # A warm start is probably near its goal. If it is not, the steps soon grow.
    clock[LEAST_DISTANCE] = margin_scale(plan, stats) * (0.1 if warm else 1.0)
