"""The within transformation: each column of [X y], less its best fit by the effects.

What is left has the coefficients and the residuals of the fit on dummy variables (Frisch, Waugh and
Lovell). One pass gathers the levels' sums and pairs. The effects follow from those, and so do the
products that they explain. Where taking these away would cancel digits, a second pass measures the
rows without their effects, and shows what the effects missed. That is iterative refinement; it goes
on only for columns that the effects or each other nearly explain.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.data.memory import require_memory
from fastreg.data.source import Source
from fastreg.kernels.vector.simd import padded
from fastreg.solvers.absorb.gathering import gather
from fastreg.solvers.absorb.panel import Panel, Reader, Rows
from fastreg.solvers.absorb.system import MOST_STEPS, Outcome, System
from fastreg.solvers.linalg.factor import Factor, rounding_noise
from fastreg.solvers.linalg.pivoting import WEAK
from fastreg.solvers.linalg.twofold import EPS, widened
from fastreg.solvers.statistics.moments import Moments

_SOLVED = 1e-20  # of a column's sum of squares: what one solve may leave to gain
_PRECISE = 1e-17  # of what is left of a column: an error that needs no further pass
_MOST_PASSES = 7
# One pass serves if what is left of every column is at least this share of its sum of squares,
# and so many times the most that rounding may have changed it.
_LEAST_SHARE, _LEAST_MARGIN = 1e-3, 1e9
_EPS_32 = float(np.finfo(np.float32).eps)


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
    has_singletons: bool  # whether a level has just one row with weight
    n_steps: int
    finished: bool  # whether the steps sufficed


def factor_of(moments: Moments, noise: np.ndarray, ridge: float | np.ndarray = 0.0) -> Factor:
    p = moments.n_features
    return Factor(moments.gram(False), np.full(p, ridge), moments.squares[:p] > 0, noise)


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


def _is_clear(moments: Moments, noise: np.ndarray, margin: np.ndarray) -> bool:
    """Whether no column is close to a combination of the features, even without its `margin`."""
    p, squares = len(noise), moments.squares
    if (squares < margin).any():
        return False
    factor, products = factor_of(moments, noise, -margin[:p]), moments.products(False)
    if not factor.well_conditioned:
        return False
    explained = (factor.solve(products.xy[0]) * products.xy[0]).sum(axis=1)
    return bool((explained <= (1 - WEAK) * products.yy[0] - margin[p:]).all())


def _unexplained(total: Moments, shift: np.ndarray, sums: np.ndarray, solved: Outcome) -> Moments:
    """The moments less what the effects explain. Their error is the square of the effects'."""
    q, effects, missed = len(shift), solved.effects[:-1], solved.missed
    explained = (sums[:-1].T @ effects)[:q] + missed @ effects[len(effects) - missed.shape[1] :]
    apart = (total.twofold_mean[0] - shift) + total.twofold_mean[1]
    cross = total.cross + total.weight * np.outer(apart, apart) - explained[:, :q]
    cross = widened((cross + cross.T) / 2)
    return replace(total, twofold_mean=np.zeros((2, q)), twofold_cross=cross)


def demean(
    source: Source,
    panel: Panel,
    read: Reader,
    shift: np.ndarray | None = None,
    most_steps: int = MOST_STEPS,
) -> Within:
    """The columns without their effects. `read` makes a block's rows, as `panel.part` does."""
    p = len(panel.features)
    q = p + source.n_targets
    require_memory(
        24.0 * padded(q + 2) * (4 * panel.n_levels - 3 * panel.spans[0].stop) + 160.0 * p * q,
        f"The effects of {panel.n_levels:,} levels on {q:,} columns",
        "Use fewer features: absorb any category among them that has many levels.",
    )
    total, sums, shift, pairs = gather(source, panel, read, shift, with_pairs=True)
    assert pairs is not None
    weight, n_rows = sums[:-1, q : q + 2].T.copy()
    system = System(pairs, weight, total.n_rows, source.n_jobs)
    squares = total.squares + total.weight * (total.mean - shift) ** 2
    solved = system.solve(sums, _SOLVED * squares, most_steps)
    effects, error, n_steps = solved.effects, solved.left, solved.n_steps
    rest = total, weight, pairs.connected_sets(), bool((n_rows == 1).any())

    # A level's sums may be off by one rounding for each of its rows.
    explained, at_stake = np.array([weight, weight * n_rows]) @ effects[:-1, :q] ** 2
    subtracted = squares + explained
    floor = (4 * EPS) ** 2 * subtracted  # the rounding of the subtraction itself
    rounding = rounding_noise(total.squares, total.weight * total.mean**2, True) + 16 * floor
    coarse = _EPS_32**2 * (total.squares + total.weight * total.mean**2)[:p]

    constant = (total.squares == 0) & (np.arange(q) < p)
    if solved.finished and total.is_square:
        moments = _without(_unexplained(total, shift, sums, solved), constant)
        margin = _LEAST_SHARE * subtracted + _LEAST_MARGIN * EPS * at_stake
        margin += error / _PRECISE + rounding + np.pad(coarse, (0, q - p))
        noise, error = (rounding + 4 * q * error)[:p], error * ~constant
        if _is_clear(moments, noise, margin * ~constant):
            return Within(shift, effects, moments, error, noise, *rest, n_steps, True)
    del sums

    def read_within(block: Block) -> Rows:
        return read(block).less(shift, effects)

    for passes_left in reversed(range(_MOST_PASSES - 1)):
        moments, missed, *_ = gather(source, panel, read_within, np.zeros(q))
        left = moments.squares + moments.weight * moments.mean**2
        solved = system.solve(missed, _SOLVED * left, most_steps - n_steps)
        gain = np.einsum("lj,lj->j", missed[:, :q], solved.effects[:, :q])
        error, n_steps = np.abs(gain) + solved.left, n_steps + solved.n_steps
        moments = _without(moments, absorbed := ((left <= rounding) | constant)[:p])
        noise = rounding[:p].copy()
        if _may_be_rounding(moments, noise, coarse):
            noise += coarse * panel.in_float32(source)
            moments = _without(moments, absorbed := absorbed | (left[:p] <= noise))
        error[:p][absorbed] = 0.0
        noise += 4 * q * error[:p]
        if not (passes_left and solved.finished) or (error <= floor).all():
            break
        is_precise = (error <= np.maximum(_PRECISE * left, floor)).all()
        if is_precise and _is_clear(moments, noise, np.zeros(q)):
            break
        effects += solved.effects
    return Within(shift, effects, moments, error, noise, *rest, n_steps, solved.finished)
