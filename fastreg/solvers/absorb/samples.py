"""The rows that count in the errors of an absorbed fit: all but singletons and separated ones."""

from collections.abc import Callable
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
from fastreg.solvers.losses.families import Binomial, Family
from fastreg.solvers.losses.likelihoods import dispersion_and_likelihood
from fastreg.solvers.losses.rows import quiet
from fastreg.solvers.statistics.moments import Moments


class Sample(NamedTuple):
    counted: np.ndarray  # (levels,): whether it has such rows
    n_singletons: int
    n_observations: float
    null_value: np.ndarray  # each target's summed loss under an intercept alone
    constant: float  # what the log-likelihood has beside the loss; NaN if it is not known
    dispersion: float = 1.0  # of a GLM
    trials: bool = False  # whether the weights are the trials behind shares, and so never counts


Samples = tuple[Sample, Sample]  # where weights are precisions, and where they are counts


class Optimum(NamedTuple):
    """What a GLM's dispersion and likelihood need, beside y."""

    family: Family
    value: float  # its summed loss
    pearson: float = 0.0  # this and the next matter only to a family with a dispersion
    n_parameters: Callable[[np.ndarray, int], int] = lambda counted, n_singletons: 0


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


def _sizes(block: Block) -> np.ndarray:
    """The rows that have weight, that weight, and those of them whose y lies between 0 and 1."""
    y = block.y[:, 0]
    n_shares = np.count_nonzero((block.full_weight() > 0) & (y > 0) & (y < 1))
    return np.array([block.n_weighted, block.total_weight, n_shares])


def _samples_of_glm(source: Source, panel: Panel, optimum: Optimum, *both: Singletons) -> Samples:
    family, value, pearson, n_parameters = optimum
    samples: list[Sample] = []
    for counts, (y, _, counted) in zip((False, True), both, strict=True):
        if not counted.any():  # which leaves no degrees of freedom
            samples.append(Sample(counted, len(y), 0.0, np.zeros(1), 0.0))
            continue
        is_new = not samples or len(y) != samples[0].n_singletons
        if is_new:
            rows = source.targets()
            if not counted.all():
                view = Transformed(source, partial(_counted_block, panel, marked(counted)))
                rows = view.changed(n_features=0, feature_names=None, coding=None, is_sparse=False)
            n_rows, weight, n_shares = rows.reduce(_sizes)
            null = np.array([null_loss(family, rows)[1]])
        n, trials = (
            float(weight if counts else n_rows),
            isinstance(family, Binomial) and n_shares > 0,
        )
        if is_new or family.has_dispersion:
            rank = n_parameters(counted, len(y))
            dispersion, found = dispersion_and_likelihood(
                rows, family, n, rank, value, pearson, counts
            )
        constant = np.nan if found is None else found + value
        samples.append(Sample(counted, len(y), n, null, constant, dispersion, bool(trials)))
        if trials:
            return samples[-1], samples[-1]
    return samples[0], samples[1]


def _samples(
    source: Source, panel: Panel, glm: Optimum | None, total: Moments, *both: Singletons
) -> Samples:
    """The samples without the singletons of each. Only least squares uses the `total`."""
    if glm is not None:
        return _samples_of_glm(source, panel, glm, *both)
    return _sample_of_squares(total, both[0], False), _sample_of_squares(total, both[1], True)


def whole_samples(source: Source, panel: Panel, glm: Optimum | None, within: Within) -> Samples:
    """The samples of a fit whose last `within` showed no singleton."""
    none = Singletons(np.empty((0, source.n_targets)), np.empty(0), within.weight > 0)
    return _samples(source, panel, glm, within.total, none, none)


def measure_samples(
    source: Source, panel: Panel, finite: np.ndarray, glm: Optimum | None
) -> tuple[float, Samples]:
    """The weight of the rows whose levels have `finite` effects, and the samples among them."""
    read = partial(_counted_rows, panel, marked(finite))
    census = source.reduce_parts(partial(Census, panel, read), Census.merged)
    both = census.singletons(np.inf), census.singletons(1.0)
    return census.moments.weight, _samples(source, panel, glm, census.moments, *both)


def _counted_block(panel: Panel, left_out: np.ndarray | None, block: Block) -> Block:
    return _counted_rows(panel, left_out, block).block
