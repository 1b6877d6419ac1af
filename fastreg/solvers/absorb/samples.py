"""The rows that count in the errors of an absorbed fit: all but singletons and separated levels."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.data.source import Source
from fastreg.data.views.basic import Transformed
from fastreg.solvers.absorb.panel import Panel, Rows
from fastreg.solvers.absorb.singletons import Census, Singletons
from fastreg.solvers.absorb.within import gather
from fastreg.solvers.glm.null import null_loss
from fastreg.solvers.losses.families import Family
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
    (block, counted), p = singletons, total.n_features
    apart = block.y - total.twofold_mean[0, p:] - total.twofold_mean[1, p:]
    weight, squares = total.weight - block.weight.sum(), total.centring(True).y_squares
    moved = (block.weight @ apart) * (block.weight @ apart / weight) if weight > 0 else 0.0
    null_value = np.maximum(squares - block.weight @ apart**2 - moved, 0.0)
    if counts:
        return Sample(counted, block.n_rows, float(weight), null_value, 0.0)
    n, logs = (total.n_weighted or 0) - block.n_rows, total.log_weight - np.log(block.weight).sum()
    return Sample(counted, block.n_rows, n, null_value, float(logs) / 2)


def samples_of_squares(census: Census, total: Moments) -> Samples:
    """The samples of a least-squares fit to rows with these moments. It reads no row."""
    return (
        _sample_of_squares(total, census.singletons(np.inf), counts=False),
        _sample_of_squares(total, census.singletons(1.0), counts=True),
    )


def _counted_rows(panel: Panel, counted: np.ndarray, block: Block) -> Rows:
    """The rows without their features, and with no weight outside the `counted` levels."""
    rows = Rows(block.without_features(), panel.levels(block))
    return rows.with_targets(block.y, block.full_weight() * rows.within(counted))


def _likelihood_sums(family: Family, block: Block) -> np.ndarray:
    """The rows that have weight, that weight, and the log-likelihood of means that equal y."""
    y, weight = block.y[:, 0], block.full_weight()
    varies = (weight > 0) & (family.variance(y) != 0)
    saturated = family.log_likelihood(y[varies], y[varies], weight[varies]).sum()
    return np.array([block.n_weighted, block.total_weight, saturated])


def measure_samples(
    source: Source, panel: Panel, finite: np.ndarray, family: Family | None
) -> tuple[float, Samples]:
    """The weight of the rows whose levels have `finite` effects, and the samples among them."""
    census, read = Census(panel, source.n_targets), partial(_counted_rows, panel, finite)
    total = gather(source, panel, read, census=census).moments
    if family is None:
        return total.weight, samples_of_squares(census, total)

    samples: list[Sample] = []
    for counts in False, True:
        block, counted = census.singletons(1.0 if counts else np.inf)
        if not counted.any():  # which leaves no degrees of freedom
            n_rows, weight, null, saturated = 0, 0.0, 0.0, 0.0
        elif not samples or block.n_rows != samples[0].n_singletons:
            rows = source.targets()
            if not counted.all():
                view = Transformed(source, partial(_counted_block, panel, counted))
                rows = view.changed(n_features=0, feature_names=None, coding=None, is_sparse=False)
            n_rows, weight, saturated = rows.reduce(partial(_likelihood_sums, family))
            null = null_loss(family, rows)[1]
        n = float(weight if counts else n_rows)
        samples.append(Sample(counted, block.n_rows, n, np.array([null]), float(saturated)))
    return total.weight, (samples[0], samples[1])


def _counted_block(panel: Panel, counted: np.ndarray, block: Block) -> Block:
    return _counted_rows(panel, counted, block).block
