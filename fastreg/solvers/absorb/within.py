"""The within transformation: each column of [X y], less its best fit by the effects.

What is left has the coefficients and the residuals of the fit on dummy variables (Frisch, Waugh and
Lovell). One pass gathers the levels' sums and pairs, from which the effects follow. A second
measures the rows without them, so that nothing cancels, and shows what the effects missed. That is
iterative refinement; it goes on only for columns that the effects or each other nearly explain.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.data.memory import require_memory
from fastreg.data.source import NO_ROWS, Source
from fastreg.kernels.vector.simd import aligned_zeros, padded
from fastreg.solvers.absorb.pairs import Pairs
from fastreg.solvers.absorb.panel import Panel, Rows
from fastreg.solvers.absorb.singletons import Census
from fastreg.solvers.absorb.system import MOST_STEPS, System
from fastreg.solvers.linalg.factor import Factor, rounding_noise
from fastreg.solvers.linalg.pivoting import WEAK
from fastreg.solvers.linalg.twofold import EPS
from fastreg.solvers.statistics.measuring import block_moments
from fastreg.solvers.statistics.moments import Moments

_SOLVED = 1e-20  # of a column's sum of squares: what one solve may leave to gain
_PRECISE = 1e-17  # of what is left of a column: an error that needs no further pass
_MOST_PASSES = 7
_EPS_32 = float(np.finfo(np.float32).eps)

Reader = Callable[[Block], Rows]


class Within(NamedTuple):
    """Columns are those of [X y]. Sums of squares are weighted."""

    shift: np.ndarray
    effects: np.ndarray  # (levels + 1, padded columns), of the shifted columns
    moments: Moments  # of what is left; a feature that is absorbed has zeros
    error: np.ndarray  # by how much each column's sum of squares is above its least
    noise: np.ndarray  # the part of each feature's that may be rounding or `error`
    total: Moments  # of the columns as they came
    weight: np.ndarray  # of each level
    sets: np.ndarray  # for the levels of the first two factors, a label of their connected set
    n_steps: int
    finished: bool  # whether the steps sufficed


def factor_of(moments: Moments, noise: np.ndarray, ridge: float = 0.0) -> Factor:
    p = moments.n_features
    return Factor(moments.gram(False), np.full(p, ridge), moments.squares[:p] > 0, noise)


class Gathered(NamedTuple):
    moments: Moments
    sums: np.ndarray  # for each level, of the shifted columns and then of the weight
    shift: np.ndarray


def gather(
    source: Source,
    panel: Panel,
    read: Reader,
    shift: np.ndarray | None = None,
    pairs: Pairs | None = None,
    census: Census | None = None,
) -> Gathered:
    """The sums of one pass. Threads read and measure the blocks, which go into one set of tables.

    The `shift` is by default the mean of the first rows.
    """

    def measure(block: Block) -> tuple[Rows, Moments]:
        rows = read(block)
        return rows, block_moments(rows.block)

    moments = sums = None
    for rows, own in source.map(measure, panel.block_rows(source)):
        moments = own if moments is None else moments + own
        if own.weight:
            shift = own.mean if shift is None else shift
            if sums is None:
                sums = aligned_zeros(panel.n_levels + 1, padded(len(shift) + 1))
            rows.add_to(sums, shift := np.array(shift))
            if census is not None:
                census.add(rows)
            if pairs is not None:
                if rows.levels.max() == panel.n_levels:
                    raise ValueError("A row has no level of an absorbed column. Pass the table.")
                pairs.add(rows.block, rows.levels)
    if moments is None:
        raise ValueError(NO_ROWS)
    moments.centring(True)  # it raises on a total weight of 0, and on magnitudes out of range
    assert sums is not None and shift is not None
    return Gathered(moments, sums, shift)


def _without(moments: Moments, absorbed: np.ndarray) -> Moments:
    features = np.flatnonzero(absorbed)
    mean, cross = moments.twofold_mean.copy(), moments.twofold_cross.copy()
    mean[:, features] = cross[:, features] = cross[:, :, features] = 0.0
    return replace(moments, twofold_mean=mean, twofold_cross=cross)


def _may_be_rounding(moments: Moments, noise: np.ndarray, more: np.ndarray) -> bool:
    """Whether `more` noise would explain all that is left of a feature, or of a combination."""
    left = moments.squares[: len(noise)]
    if ((left > 0) & (left <= noise + more)).any():
        return True
    noisier = factor_of(moments, noise + more)
    return not noisier.well_conditioned and noisier.rank < factor_of(moments, noise).rank


def _is_clear(moments: Moments, noise: np.ndarray) -> bool:
    """Whether no column is close to a combination of the features."""
    factor, products = factor_of(moments, noise), moments.products(False)
    if not factor.well_conditioned:
        return False
    explained = (factor.solve(products.xy[0]) * products.xy[0]).sum(axis=1)
    return bool((explained <= (1 - WEAK) * products.yy[0]).all())


def demean(
    source: Source,
    panel: Panel,
    read: Reader,
    shift: np.ndarray | None = None,
    most_steps: int = MOST_STEPS,
    census: Census | None = None,
) -> Within:
    """The columns without their effects. `read` makes a block's rows, as `panel.part` does."""
    p = len(panel.features)
    q = p + source.n_targets
    require_memory(
        24.0 * padded(q + 1) * (4 * panel.n_levels - 3 * panel.spans[0].stop) + 160.0 * p * q,
        f"The effects of {panel.n_levels:,} levels on {q:,} columns",
        "Use fewer features: absorb any category among them that has many levels.",
    )
    pairs = Pairs(panel.spans)
    total, effects, shift = gather(source, panel, read, shift, pairs, census)
    pairs.settle()
    weight = effects[:-1, q].copy()
    system = System(pairs, weight, total.n_rows, source.n_jobs)
    squares = total.squares + total.weight * (total.mean - shift) ** 2
    _, n_steps, finished = system.solve(effects[:-1], _SOLVED * squares, most_steps)

    subtracted = np.einsum("l,lj,lj->j", weight, effects[:-1, :q], effects[:-1, :q])
    floor = (4 * EPS) ** 2 * (squares + subtracted)  # the rounding of the subtraction itself
    rounding = rounding_noise(total.squares, total.weight * total.mean**2, True) + 16 * floor
    coarse = _EPS_32**2 * (total.squares + total.weight * total.mean**2)[:p]

    def read_within(block: Block) -> Rows:
        return read(block).less(shift, effects)

    for passes_left in reversed(range(_MOST_PASSES - 1)):
        moments, missed, _ = gather(source, panel, read_within, np.zeros(q))
        left = moments.squares + moments.weight * moments.mean**2
        solved = system.solve(missed[:-1], _SOLVED * left, most_steps - n_steps)
        error, n_steps, finished = solved.gain, n_steps + solved.n_steps, solved.finished
        moments = _without(moments, absorbed := ((left <= rounding) | (total.squares == 0))[:p])
        noise = rounding[:p].copy()
        if _may_be_rounding(moments, noise, coarse):
            noise += coarse * panel.in_float32(source)
            moments = _without(moments, absorbed := absorbed | (left[:p] <= noise))
        error[:p][absorbed] = 0.0
        noise += 4 * q * error[:p]
        if not (passes_left and finished) or (error <= floor).all():
            break
        if (error <= np.maximum(_PRECISE * left, floor)).all() and _is_clear(moments, noise):
            break
        effects += missed
    sets = pairs.connected_sets()
    return Within(shift, effects, moments, error, noise, total, weight, sets, n_steps, finished)
