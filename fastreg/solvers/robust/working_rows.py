"""One pass turns any number of rows into a few, whose loss stands for theirs around an anchor.

A row's pinball loss is linear until the fit crosses it. So rows that are left out merge into two,
one for each side, as in Portnoy and Koenker (1997). The rows nearest to the fit are all held. Of
those further out, in strata that are each four times as far, a sample is held, and each pays for
crossing on behalf of those it stands for. The model is therefore exact for short steps and near the
truth for long ones, and its size grows only with the logarithm of the number of rows.

Distance is the residual over the row's leverage, which keeps the rows of a rare dummy column.
"""

from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block, concatenate, frozen
from fastreg.data.source import Source
from fastreg.data.storage import Coefficients, stack_rows, storage_of
from fastreg.solvers.robust.problem import RobustPoint, RobustProblem
from fastreg.solvers.robust.restricted import HeldRows

_STRATA = 64  # on each side


def leverage_probes(
    problem: RobustProblem, sample: Block, found: RobustPoint, seed: int
) -> list[RobustPoint]:
    """Random steps, which move a usual row by under 1 and a row of high leverage by more.

    One is `found` on held rows. The other knows the spread of every column, even if those miss it.
    """
    live, coef = problem.live, np.zeros(len(problem.live))
    coef[live] = np.random.default_rng(seed).choice([-1, 1], live.sum()) / problem.spread[live]
    probes = []
    for probe in found, RobustPoint(coef, -coef @ problem.centring.mean):
        margins = np.abs(probe.margins(sample))
        usual = 1.5 * np.quantile(margins, 0.95) or margins.max() or 1.0
        probes.append(RobustPoint(probe.coef / usual, probe.level / usual))
    return probes


class _Gathered(NamedTuple):
    """The held blocks have extras: the residual, jitter, stratum, chance and draw of each row."""

    loss: float  # of all the rows, at the anchor
    held: list[Block]
    merged: np.ndarray  # (2, p + 3): the weighted sums of [x, residual, jitter, 1] below and above

    def joined(self, quota: int) -> "_Gathered":
        held, merged = _thinned(concatenate(self.held), quota)
        return _Gathered(self.loss, [held], self.merged + merged)


def _thinned(block: Block, quota: float) -> tuple[Block, np.ndarray]:
    """About `quota` rows of each stratum at most, and the sums of the others."""
    extras, weight, stratum = block.extras, block.full_weight(), block.extras["stratum"]
    counts = np.bincount(stratum, (weight > 0) / extras["chance"], 2 * _STRATA)
    chance = np.minimum(extras["chance"], (quota / counts.clip(min=1))[stratum])
    kept = (extras["draw"] < chance) & (weight > 0)
    dropped = weight * ~kept
    above = dropped * (stratum >= _STRATA)
    merged = np.empty((2, block.X.shape[1] + 3))
    for sums, side in zip(merged, (dropped - above, above), strict=True):
        sums[:-3] = block.storage.transpose_matvec(side[None])[0]
        sums[-3:] = side @ extras["residual"], side @ extras["jitter"], side.sum()
    return block._replace(extras={**extras, "chance": chance}).select(np.flatnonzero(kept)), merged


class Plan(NamedTuple):
    problem: RobustProblem
    anchor: RobustPoint
    probes: list[RobustPoint]
    far: float  # residuals beyond this share a stratum
    jitter: float
    quota: int  # rows to hold of each stratum
    n_rows: int
    seed: int

    def _leverage(self, block: Block) -> np.ndarray:
        coef, level, _ = map(np.array, zip(*self.probes, strict=True))
        moved = block.storage.matvec(Coefficients(coef, level))
        leverage = np.maximum(np.einsum("ki,ki->i", moved, moved), 1.0)
        if block.weight.any():  # a heavy row matters as much as many light ones
            usual = min(self.problem.mean_weight, np.median(block.weight[block.weight > 0]))
            leverage *= np.maximum(block.weight / usual, 1.0)
        return leverage

    def _survey(self, block: Block) -> _Gathered:
        n, residual = block.n_rows, self.problem.residuals(self.anchor, block)
        jitter = self.jitter * (np.random.default_rng([0, block.start]).random(n) - 0.5)
        jittered = residual + jitter
        distance = np.minimum(np.abs(jittered), self.far) / (self.far * self._leverage(block))
        nearness = np.minimum((1 - np.frexp(distance + 1e-300)[1]) >> 1, _STRATA - 1)
        extras = {
            "residual": residual,
            "jitter": jitter,
            "stratum": nearness + _STRATA * (jittered > 0),
            "chance": np.ones(n),
            "draw": np.random.default_rng([self.seed, block.start]).random(n),
        }
        # More than the block's share, since sorted rows crowd a stratum into few blocks.
        quota = self.quota * min(1.0, 2 * n / self.n_rows + 0.125)
        held, merged = _thinned(block._replace(extras=extras), quota)
        loss = self.problem.loss.total(residual, self.anchor.scale, block.full_weight())
        return _Gathered(loss, [held], merged)

    def _merge(self, a: _Gathered, b: _Gathered) -> _Gathered:
        both = _Gathered(a.loss + b.loss, a.held + b.held, a.merged + b.merged)
        waiting = sum(block.n_rows for block in both.held[1:])
        return both.joined(self.quota) if waiting > both.held[0].n_rows + 16 * self.quota else both

    def gather(self, source: Source) -> tuple[float, HeldRows]:
        """The loss of all the rows at the anchor, and the rows to hold. One pass."""
        loss, (block,), merged = source.reduce(self._survey, self._merge).joined(self.quota)
        extras, (low, high, _) = block.extras, self.problem.loss
        merged = merged[merged[:, -1] > 0]
        means, mass = merged[:, :-1] / merged[:, -1:], block.full_weight()
        weight = np.append(mass, merged[:, -1])
        for_others = np.pad((high - low) * mass * (1 / extras["chance"] - 1), (0, len(means)))
        above = np.pad(extras["stratum"] >= _STRATA, (0, len(means)))
        return loss, HeldRows(
            storage_of(stack_rows([block.X, frozen(means[:, :-2])])),
            np.append(extras["residual"], means[:, -2]),
            weight,
            low * weight - for_others * above,
            high * weight + for_others * ~above,
            np.pad(mass, (0, len(means)), "mean"),
            np.append(extras["jitter"], means[:, -1]),
        )
