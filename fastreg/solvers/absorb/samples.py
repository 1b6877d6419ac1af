"""The rows that count in the errors of an absorbed fit: all but singletons and separated ones."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.data.source import Source
from fastreg.data.views.basic import Transformed
from fastreg.solvers.absorb.panel import Panel, Rows, marked
from fastreg.solvers.absorb.singletons import Census, Singletons
from fastreg.solvers.absorb.within import Within
from fastreg.solvers.glm.null import null_loss
from fastreg.solvers.losses.base import Loss
from fastreg.solvers.losses.families import Family
from fastreg.solvers.losses.rows import quiet
from fastreg.solvers.statistics.moments import Moments


class Sample(NamedTuple):
    counted: np.ndarray  # (levels,): whether it has such rows
    n_singletons: int
    n_observations: float
    null_value: np.ndarray  # each target's summed loss under an intercept alone
    constant: float  # the part of the log-likelihood that no coefficient changes


Samples = tuple[Sample, Sample]  # where weights are precisions, and where they are counts


def _sample_of_squares(total: Moments, singletons: Singletons, counts: bool) -> Sample:
    """The sums of all the rows, less those of the singletons."""
    (y, own, counted), p = singletons, total.n_features
    apart = y - total.twofold_mean[0, p:] - total.twofold_mean[1, p:]
    weight, squares = total.weight - own.sum(), total.centring(True).y_squares
    moved = (own @ apart) * (own @ apart / weight) if weight > 0 else 0.0
    null_value = np.maximum(squares - own @ apart**2 - moved, 0.0)
    if counts:
        return Sample(counted, len(y), float(weight), null_value, 0.0)
    n, logs = (total.n_weighted or 0) - len(y), total.log_weight - np.log(own).sum()
    return Sample(counted, len(y), n, null_value, float(logs) / 2)


def is_separated(loss: Loss, y: np.ndarray, slope: np.ndarray, least_slope: float) -> np.ndarray:
    """For each row, whether a separated fit has as good as met its y."""
    return (np.abs(slope) < least_slope) & (loss.escape_side(y) != 0)


def without_separated(
    source: Source, panel: Panel, loss: Loss, least_slope: float | None, *model: np.ndarray
) -> Source:
    """The rows, with no weight on those that are separated at the `Rows.margins` of `model`."""
    if least_slope is None:
        return source

    @quiet
    def step(block: Block) -> Block:
        y, margin = block.y[:, 0], panel.part(block).margins(*model)
        slope = loss.slope_and_curvature(y, margin + block.extras.get("offset", 0.0))[0]
        kept = ~is_separated(loss, y, slope, least_slope)
        return block._replace(weight=frozen(block.full_weight() * kept))

    return Transformed(source, step)


def _counted_rows(panel: Panel, left_out: np.ndarray | None, block: Block) -> Rows:
    """The rows without their features, and with no weight in the levels that are `left_out`."""
    rows = panel.without_features(block)
    return rows.with_targets(block.y, rows.only(block.weight, left_out))


def _likelihood_sums(family: Family, block: Block) -> np.ndarray:
    """The rows that have weight, that weight, and the log-likelihood of means that equal y."""
    y, weight = block.y[:, 0], block.full_weight()
    varies = (weight > 0) & (family.variance(y) != 0)
    saturated = family.log_likelihood(y[varies], y[varies], weight[varies]).sum()
    return np.array([block.n_weighted, block.total_weight, saturated])


def _samples(
    source: Source, panel: Panel, family: Family | None, total: Moments, *both: Singletons
) -> Samples:
    """The samples without the singletons of each. Only least squares uses the `total`."""
    samples: list[Sample] = []
    for counts, singletons in zip((False, True), both, strict=True):
        y, _, counted = singletons
        if family is None:
            samples.append(_sample_of_squares(total, singletons, counts))
            continue
        if not counted.any():  # which leaves no degrees of freedom
            n_rows, weight, null, saturated = 0, 0.0, 0.0, 0.0
        elif not samples or len(y) != samples[0].n_singletons:
            rows = source.targets()
            if not counted.all():
                view = Transformed(source, partial(_counted_block, panel, marked(counted)))
                rows = view.changed(n_features=0, feature_names=None, coding=None, is_sparse=False)
            n_rows, weight, saturated = rows.reduce(partial(_likelihood_sums, family))
            null = null_loss(family, rows)[1]
        n = float(weight if counts else n_rows)
        samples.append(Sample(counted, len(y), n, np.array([null]), float(saturated)))
    return samples[0], samples[1]


def whole_samples(source: Source, panel: Panel, family: Family | None, within: Within) -> Samples:
    """The samples of a fit whose last `within` showed no singleton."""
    none = Singletons(np.empty((0, source.n_targets)), np.empty(0), within.weight > 0)
    return _samples(source, panel, family, within.total, none, none)


def measure_samples(
    source: Source, panel: Panel, finite: np.ndarray, family: Family | None
) -> tuple[float, Samples]:
    """The weight of the rows whose levels have `finite` effects, and the samples among them."""
    read = partial(_counted_rows, panel, marked(finite))
    census = source.reduce_parts(partial(Census, panel, read), Census.merged)
    both = census.singletons(np.inf), census.singletons(1.0)
    return census.moments.weight, _samples(source, panel, family, census.moments, *both)


def _counted_block(panel: Panel, left_out: np.ndarray | None, block: Block) -> Block:
    return _counted_rows(panel, left_out, block).block
