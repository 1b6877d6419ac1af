"""What a fit learns about its rows before the first step. A path of fits learns it once."""

from typing import NamedTuple

import numpy as np

from fastreg.data.block import concatenate
from fastreg.data.source import Source
from fastreg.data.storage import Coefficients
from fastreg.data.views.basic import InMemory
from fastreg.data.views.sample import Sample, draw_sample
from fastreg.solvers import choose
from fastreg.solvers.glm.held import HeldColumns
from fastreg.solvers.glm.null import NullModel, null_model_at
from fastreg.solvers.glm.passes import SummedLoss
from fastreg.solvers.objective import Objective
from fastreg.solvers.statistics.centring import Centring, far_from_zero
from fastreg.solvers.statistics.column_stats import column_stats, without_offsets
from fastreg.solvers.statistics.tangle import Tangle


class Prepared(NamedTuple):
    source: Source  # X - shift
    n_rows: int
    null: NullModel  # with each coefficient as near 0 as its bounds allow
    centring: Centring  # from the sample, unless that could change the result
    fit_intercept: bool
    sample: Sample | None
    held: HeldColumns
    tangle: Tangle

    def summed_loss(self, sample: Sample | None = None) -> SummedLoss:
        loss, centre = self.null.loss, self.centring.mean
        if sample is None:
            return SummedLoss(loss, self.source, self.n_rows, centre)
        return SummedLoss(loss, sample.source, sample.source.n_rows, centre, sample.stride)


def prepare(source: Source, null: NullModel, objective: Objective, digits: int = 8) -> Prepared:
    """The rows, with the columns shifted whose centring by algebra would lose over `digits`."""
    p, n_rows, stats = source.n_features, source.n_rows, None
    if null.damped and not sum(objective.strengths(np.ones(p), 1.0)[:2], np.zeros(p)).all():
        null = null._replace(loss=null.damped)  # or a column of flat rows would look dependent
    if n_rows is None:
        stats = column_stats(source)
        n_rows = stats.n_rows
    # A cluster's rows, which have a known length and cannot be sought, stay where they are.
    if (source.seekable or source.n_rows is None) and n_rows * source.row_size <= choose.SMALL_GLM:
        whole = n_rows * source.row_size * null.loss.n_margins <= choose.SMALL_GLM / 2
        rows = min(n_rows if whole else -(-n_rows // 2), 2 * source.block_rows)
        if source.seekable:
            blocks = list(choose.uncompiled_if_small(source).blocks(rows))
        else:  # by a pass that folds can share. A cluster's copies must be made read-only
            parts = source.reduce(lambda block: [block], list.__iadd__, rows)
            blocks = [concatenate([part]) for part in parts]
        source = InMemory(source, blocks)
    elif null.loss.n_margins == 1:  # more margins repay turning a block of columns into rows
        source = source.as_stored()

    size = choose.sample_size(source, n_rows)
    sample = draw_sample(source, n_rows, null.n_classes or 1, size) if size else None
    if stats is None and sample and not objective.standardize:
        rough = column_stats(sample.source)
        # A sample cannot vouch for a constant column, nor for a huge mean.
        doubtful = (rough.variance == 0) | far_from_zero(rough.mean, rough.variance, digits)
        stats = None if doubtful[:p].any() else rough
    stats = stats or column_stats(source)

    centring = Centring.of(null.weight, stats.mean, stats.variance, p, objective.fit_intercept)
    nearest = np.clip(0.0, *objective.bounds_for(p)) if objective.is_bounded else np.zeros(p)
    if objective.fit_intercept:
        if nearest.any():  # even a constant column then has a coefficient, and needs its shift
            stats = stats._replace(variance=np.maximum(stats.variance[:p], 1e-300 * (nearest != 0)))
        source, shift = without_offsets(source, stats, digits)
        centring = centring.shifted(shift)
        if sample and shift.any():
            blocks = list(without_offsets(sample.source, stats, digits)[0].blocks())
            sample = sample._replace(source=InMemory(sample.source, blocks))
    if nearest.any():
        model = Coefficients(nearest[None], np.array([-nearest @ centring.mean]))
        moved = null_model_at(model, objective.smooth_loss, source, objective.fit_intercept)
        null = moved._replace(loss=null.loss, is_optimum=False)
    lazy = HeldColumns(source), Tangle(source, n_rows, objective.fit_intercept)
    return Prepared(source, n_rows, null, centring, objective.fit_intercept, sample, *lazy)
