"""The problem that quantile and Huber regression share. With residuals r, it is to minimise

    sum(weight * loss(r, scale)) + sum(l1 * abs(coef)) + sum(l2 * coef**2) / 2
    loss(r, scale) = max of  u * r + scale * (1 - u**2) / 2  over  low <= u <= high.

At a scale of 0 this is the pinball loss. With slopes of -epsilon and epsilon, and the scale among
the unknowns, it is half of Huber's loss in the form of Owen (2007).
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.data.memory import require_memory
from fastreg.data.source import Source, count_rows, gathered
from fastreg.data.storage import Coefficients
from fastreg.solvers import choose
from fastreg.solvers.linalg.twofold import EPS
from fastreg.solvers.objective import Objective
from fastreg.solvers.statistics.centring import Centring
from fastreg.solvers.statistics.column_stats import centred_view
from fastreg.solvers.takes import PENALTIES, require_taken

_FAINTEST = 1e-60  # of the steepest slope. Fainter penalties act alike, and would underflow


class RobustLoss(NamedTuple):
    low: float  # the slope far below the fit, under 0
    high: float  # and far above it
    fits_scale: bool = False

    def slope(self, residual: np.ndarray, scale: float) -> np.ndarray:
        if not scale:
            return np.where(residual > 0, self.high, self.low)
        return residual.clip(self.low * scale, self.high * scale) / scale

    def steepest(self, centring: Centring) -> np.ndarray:
        """A bound on the slope of the summed loss along each column."""
        return max(-self.low, self.high) * np.sqrt(centring.squares) * np.sqrt(centring.weight)

    def total(self, residual: np.ndarray, scale: float, weight: np.ndarray) -> float:
        slope = self.slope(residual, scale)
        weighted = weight * slope
        return float(weighted @ residual + scale * (weight.sum() - weighted @ slope) / 2)


class RobustPoint(NamedTuple):
    """The prediction is `origin + level + (X - shift) @ coef`."""

    coef: np.ndarray
    level: float = 0.0
    scale: float = 0.0

    def towards(self, other: "RobustPoint", share: float) -> "RobustPoint":
        coef = self.coef + share * (other.coef - self.coef)
        level = self.level + share * (other.level - self.level)
        return RobustPoint(coef, level, self.scale + share * (other.scale - self.scale))

    def margins(self, block: Block) -> np.ndarray:
        return block.storage.matvec(Coefficients(self.coef[None], [self.level]))[0]


class RobustProblem(NamedTuple):
    """All but the rows, so that it can be sent to where they are."""

    loss: RobustLoss
    l1: np.ndarray
    l2: np.ndarray
    unit: float  # turns this objective into the user's
    fit_intercept: bool
    centring: Centring
    live: np.ndarray  # the columns whose coefficient may be other than zero
    origin: float = 0.0  # a typical y. Subtracted first, it costs the residuals no digits
    y_spread: float = 0.0  # a typical distance from it, among the y that differ
    mean_weight: float = 1.0
    is_hard: bool = False  # whether sparse rows are worth holding dense, to whiten every column

    @property
    def spread(self) -> np.ndarray:
        """Each column's root mean square about its centre."""
        return np.sqrt(self.centring.squares / self.centring.weight)

    @property
    def zero(self) -> RobustPoint:
        return RobustPoint(np.zeros(len(self.l1)))

    @property
    def has_constant_y(self) -> bool:
        return not (self.centring.y_squares[0] or self.y_spread)

    def residuals(self, point: RobustPoint, block: Block) -> np.ndarray:
        return (block.y[:, 0] - self.origin) - point.margins(block)

    def penalty(self, point: RobustPoint) -> float:
        return float(self.l1 @ np.abs(point.coef) + (self.l2 * point.coef) @ point.coef / 2)

    def rounding(self, point: RobustPoint) -> float:
        """The rough error of a residual, as `residuals` computes it."""
        size = self.spread + np.abs(self.centring.mean)
        return EPS * float(np.abs(point.coef) @ size + abs(point.level))

    def resolution(self, point: RobustPoint) -> float:
        """A residual that y and the predictions, as doubles, could not tell from zero."""
        offsets = float(np.abs(point.coef) @ np.abs(self.centring.shift)) + abs(self.origin)
        return 4 * (self.rounding(point) + EPS * (offsets + self.y_spread)) + 1e-300

    def in_sight(self, objective: Objective, margin: float) -> "RobustProblem | None":
        """This problem with a stronger penalty, if rounding would hide that of its objective."""
        variance, weight = self.centring.variance, self.centring.weight
        coef = self.y_spread / np.where(self.live, self.spread, np.inf)
        steepest = self.loss.steepest(self.centring) * self.live * margin
        if not (stronger := objective.in_sight(variance, weight, steepest, coef)):
            return None
        l1, l2, _ = stronger.strengths(variance, weight)
        return self._replace(l1=l1, l2=l2)

    def n_likely_columns(self, point: RobustPoint) -> int:
        """A generous guess at how many coefficients will not be zero."""
        free = np.count_nonzero(self.live & ((self.l1 == 0) | (point.coef != 0)))
        return int(min(self.live.sum(), 2 * free + choose.FEW_WORKING_COLUMNS))


class Rows(NamedTuple):
    source: Source  # of `X - shift`. It counts the passes
    n_rows: int
    sample: Block  # weighted to stand for all the rows
    whole: bool  # whether it is all of them


def typical_size(residual: np.ndarray, weight: np.ndarray) -> float:
    """The mean of `abs(residual)`, where no wild value counts for more than many usual ones."""
    sizes = np.abs(residual)
    if not sizes.any():
        return 0.0
    return float(np.average(sizes.clip(max=1e6 * np.median(sizes[sizes > 0])), weights=weight))


def _all_rows(source: Source, n_rows: int) -> Block:
    """All the rows as one block, which is a view wherever the source can give one."""
    require_memory(
        32.0 * n_rows * (source.row_size + 8),
        f"Holding {n_rows:,} rows, which are few for their {source.n_features:,} features,",
        "Use fewer features.",
    )
    if not source.seekable:
        return gathered(source)
    source.count_pass()
    return source.read(slice(0, n_rows))


def _draw_by_weight(spacing: float, least_chance: float, block: Block) -> Block:
    """One row for about each `spacing` of weight, and light rows too.

    A few heavy rows alone would leave the other directions undetermined.
    """
    weight = block.full_weight()
    chance = (weight / spacing).clip(least_chance, 1) * (weight > 0)
    drawn = np.flatnonzero(np.random.default_rng(block.start).random(len(weight)) < chance)
    return block.select(drawn)._replace(weight=frozen(weight[drawn] / chance[drawn]))


def _draw_sample(source: Source, n_rows: int, total_weight: float, size: int) -> Block:
    if source.seekable:  # this takes no pass, but would miss a few rows that carry the weight
        block = source.read(np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False)))
        weight = block.full_weight() / total_weight * (n_rows / size)
        if weight.sum() > 0.5 and weight @ weight < 4 / size:
            return block._replace(weight=frozen(weight * total_weight))
    return gathered(source, partial(_draw_by_weight, total_weight / size, size / n_rows / 2))


def pose(source: Source, objective: Objective, loss: RobustLoss) -> tuple[RobustProblem, Rows]:
    """The problem, and its rows: all of them if they are few, or else a sample."""
    purpose = f"A robust fit of {source.n_features:,} features"
    require_memory(320.0 * source.n_features, purpose, "Use fewer, or drop the empty columns.")
    objective.factors_for(source.n_features)
    require_taken("Quantile or Huber regression", PENALTIES, source, objective)
    if source.n_targets != 1:
        raise ValueError("Quantile and Huber regression take one target.")
    source = choose.uncompiled_if_small(source.counted())
    source, centring = centred_view(source, objective.fit_intercept)
    l1, l2, unit = objective.strengths(centring.variance, centring.weight)
    steepest = loss.steepest(centring)
    faintest, y_squares = _FAINTEST * steepest, centring.y_squares[0] or np.inf
    l1 = np.maximum(l1, faintest * (l1 > 0))
    l2 = np.maximum(l2, faintest * (l2 > 0) * np.sqrt(centring.squares) / np.sqrt(y_squares))
    live = centring.live & (l1 < steepest)
    problem = RobustProblem(loss, l1, l2, unit, objective.fit_intercept, centring, live)
    n_rows = source.n_rows or source.expected_rows or count_rows(source)
    n_columns = problem.n_likely_columns(problem.zero)
    if whole := choose.holds_all_rows(source, n_rows, n_columns, loss.fits_scale):
        sample = _all_rows(source, n_rows)
    else:
        size = min(2 * choose.stratum_rows(source, n_columns), n_rows // 5)
        sample = _draw_sample(source, n_rows, centring.weight, size)
    y, weight, origin = sample.y[:, 0], sample.full_weight(), 0.0
    if objective.fit_intercept:
        origin = float(np.quantile(y, 0.5, weights=weight, method="inverted_cdf"))
    distances = np.abs(y[(y != origin) & (weight > 0)] - origin)
    y_spread = float(np.median(distances)) if len(distances) else 0.0
    problem = problem._replace(
        origin=origin, y_spread=y_spread, mean_weight=centring.weight / n_rows
    )
    return problem, Rows(source, n_rows, sample, whole)
