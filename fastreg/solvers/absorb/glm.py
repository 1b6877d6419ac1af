"""Poisson regression with fixed effects: minimise `mean(deviance) / 2 + alpha * |coef|^2 / 2`.

The effects have no penalty. Each Newton step is a weighted least-squares fit with the same effects
(iteratively reweighted least squares), and is halved until the objective falls. The gap is the
Newton decrement at the point that is returned.

A level whose y are all 0 is fitted best by a mean of 0. Its rows are left out, and it is reported.
Any other separation shows in steps that go on lowering some rows' margins, and gain nothing.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, xlogy

from fastreg.data.block import Block
from fastreg.data.source import Source
from fastreg.data.threads import serial_blas
from fastreg.solvers.absorb.effects import AbsorbedFit, Demeaning, Effects, centre, intercepts
from fastreg.solvers.absorb.panel import Panel, Rows
from fastreg.solvers.absorb.within import Within, demean, factor_of, gather
from fastreg.solvers.solution import Status, certify

SEPARATED_EFFECT = -100.0  # for minus infinity: the mean is 0 beside any other, and still finite
_SOLVED = 1e-15  # a gap at which standard errors have their digits too
_SUSPECT = 1e-9  # below this gap, steps that still move rows far are a sign of separation
_LEAST_CURVATURE = 1e-8  # times y; it bounds the working response of a row far from its mean
_MOST_HALVINGS = 40


class Point(NamedTuple):
    """The margin is `offset + (x - shift) @ coef + effects[levels].sum()`. Also a step."""

    coef: np.ndarray
    effects: np.ndarray  # of each level, and last of none

    def moved(self, step: "Point", length: float) -> "Point":
        return Point(self.coef + length * step.coef, self.effects + length * step.effects)


class Trial(NamedTuple):
    """Weighted sums over the rows, about a point and a step from it."""

    value: float  # half the deviance
    change: float  # of that
    curvature: float  # along the step
    n_escaping: int  # rows with y = 0 whose margin falls far


class _Model(NamedTuple):
    """What a pass does with a block."""

    panel: Panel
    shift: np.ndarray
    separated: np.ndarray  # 1 for a level whose y are all 0

    def linear(self, rows: Rows, point: Point) -> np.ndarray:
        return (rows.X - self.shift) @ point.coef + rows.total(point.effects)

    def weight(self, rows: Rows) -> np.ndarray:
        return rows.block.full_weight() * (rows.total(self.separated) == 0)

    def opened(self, block: Block, point: Point) -> tuple[Rows, np.ndarray, np.ndarray]:
        """The rows, their weights and their margins."""
        rows = self.panel.part(block)
        weight = self.weight(rows)
        margin = self.linear(rows, point) + block.extras.get("offset", 0.0)
        return rows, weight, np.where(weight > 0, margin, 0.0)

    def first_rows(self, point: Point, level_mean: np.ndarray, block: Block) -> Rows:
        """As `newton_rows`, about a guess between y and its mean in the first factor's level."""
        rows, weight, margin = self.opened(block, point)
        y = block.y[:, 0]
        mean = np.where(weight > 0, (y + level_mean.take(rows.levels[:, 0])) / 2, 1.0)
        return rows.with_targets((np.log(mean) - margin + y / mean - 1)[:, None], weight * mean)

    def newton_rows(self, point: Point, block: Block) -> Rows:
        """Their least-squares fit is the Newton step."""
        rows, weight, margin = self.opened(block, point)
        y, mean = block.y[:, 0], np.exp(margin)
        curvature = np.maximum(mean, _LEAST_CURVATURE * y)
        response = np.divide(y - mean, curvature, out=np.zeros(len(y)), where=curvature > 0)
        return rows.with_targets(response[:, None], weight * curvature)

    def trial(self, point: Point, step: Point, length: float, block: Block) -> np.ndarray:
        rows, weight, margin = self.opened(block, point)
        y, move = block.y[:, 0], np.where(weight > 0, length * self.linear(rows, step), 0.0)
        with np.errstate(all="ignore"):  # an overflow only shortens the step
            mean = np.exp(margin)
            rise = np.where(move < 1, mean * np.expm1(move), np.exp(margin + move) - mean)
            parts = xlogy(y, y) - y * margin - y + mean, rise - y * move, mean * move**2
            escaping = (move < -0.5) & (y == 0) & (mean > 0)
            return np.array([*(weight @ part for part in parts), escaping.sum()])

    def baselines(self, usual_offset: float, block: Block) -> np.ndarray:
        """The sums from which the null and the saturated model follow."""
        y, offset = block.y[:, 0], block.extras.get("offset", 0.0) - usual_offset
        with np.errstate(over="ignore"):
            parts = 1.0, y, np.exp(offset), xlogy(y, y) - y * offset, xlogy(y, y) - gammaln(y + 1)
        weight = self.weight(self.panel.part(block))
        return np.array([(weight * np.where(weight > 0, part, 0.0)).sum() for part in parts])


def _counts_and_offsets(panel: Panel, block: Block) -> Rows:
    y = block.y[:, 0]
    for row in np.flatnonzero(y < 0)[:1]:
        raise ValueError(
            f"y is {y[row]:g} at row {block.origin[row]} (counting from 0), but must be at least "
            "0. Drop that row, or use `LinearRegression`."
        )
    columns = np.column_stack([y, y > 0, block.extras.get("offset", np.zeros(len(y)))])
    return panel.part(block).with_targets(columns, block.weight)


def _newton_step(within: Within, coef: np.ndarray, ridge: float) -> tuple[Point, int]:
    """The step, and the rank of the features."""
    p, factor = len(coef), factor_of(within.moments, within.noise, ridge)
    slope = within.moments.products(False).xy[0] - ridge * coef
    step = factor.solve(slope)
    if not factor.well_conditioned:
        step += factor.solve(slope - factor.times(step))
        step += factor.without_null(step, np.ones(p))
    return Point(step[0], within.effects[:, p] - within.effects[:, :p] @ step[0]), factor.rank


@serial_blas
def absorb_poisson(
    source: Source,
    columns: tuple[int, ...],
    fit_intercept: bool,
    alpha: float,
    tol: float,
    max_iter: int,
) -> AbsorbedFit:
    """`columns` are categories of the source, the largest first."""
    source, coding = source.counted(), source.coding
    assert coding is not None
    panel = Panel(coding, columns)
    p, first, block_rows = len(panel.features), panel.spans[0], panel.block_rows(source)
    total, sums, _ = gather(source, panel, partial(_counts_and_offsets, panel), np.zeros(p + 3))
    counts, positive, offsets, weight = sums[:, p : p + 4].T.copy()
    del sums
    if not positive.any():
        raise ValueError("y is 0 in every row, so no effect is finite. Pass some positive counts.")
    separated, ridge = (weight > 0) & (positive == 0), alpha * total.weight
    model, shift = _Model(panel, total.mean[:p], 1.0 * separated), np.append(total.mean[:p], 0.0)

    level_mean = np.divide(counts, weight, out=np.ones(len(weight)), where=positive > 0)
    point = Point(np.zeros(p), np.zeros(len(weight)))
    point.effects[first] = np.log(level_mean[first])
    point.effects[first] -= offsets[first] / np.where(weight[first] > 0, weight[first], 1.0)

    def attempt(step: Point, length: float) -> Trial:
        """With the penalty."""
        of_block, change = partial(model.trial, point, step, length), length * step.coef
        penalty = [point.coef @ point.coef / 2, change @ (point.coef + change / 2), change @ change]
        sums = source.reduce(of_block, block_rows=block_rows)
        return Trial(*(sums + ridge * np.append(penalty, 0.0)))

    gap, escape, shortfall = np.inf, None, Status.OUT_OF_ITERATIONS
    for n_iter in range(max_iter + 2):  # the first finds a start, and the last only measures
        if n_iter:
            within = demean(source, panel, partial(model.newton_rows, point), shift)
        else:
            within = demean(source, panel, partial(model.first_rows, point, level_mean), shift)
        step, rank = _newton_step(within, point.coef, ridge)
        trial, length = attempt(step, 1.0), 1.0
        if not np.isfinite(trial.value):
            raise ValueError("exp(offset) overflows. Give the offset as a logarithm.")
        if n_iter:
            scale = max(trial.value, 1e-10 * counts[first].sum())  # an exact fit has no deviance
            previous, gap = gap, (trial.curvature + within.error[p]) / 2 / scale
            if gap > previous:
                escape = None
            elif trial.n_escaping and previous / 10 < gap < _SUSPECT:
                escape = step.coef
            if gap <= min(tol, _SOLVED) or n_iter > max_iter:
                break
        while not trial.change < 0 and length > 0.5 ** (_MOST_HALVINGS if n_iter else 3):
            trial = attempt(step, length := length / 2)
        if trial.change < 0:
            point = point.moved(step, length)
        elif n_iter:
            shortfall = Status.LIMITED_BY_ROUNDING
            break

    values, finite = point.effects[None, :-1].copy(), np.where(separated, 0.0, weight)[:-1]
    taken = centre(values, panel, finite, within.sets)
    intercept = intercepts(point.coef[None], shift, taken, values[:, first], fit_intercept)
    values[:, separated[:-1]] = SEPARATED_EFFECT + min(0.0, values.min())
    separating = np.zeros(p, bool)
    if escape is not None:  # such a step moves each separated row by about 1, and the others not
        separating = np.abs(escape) * np.sqrt(total.squares[:p] / total.weight * total.n_rows) > 0.1
    if gap <= max(tol, _SOLVED) and (escape is not None or separated.any()):
        shortfall = Status.SEPARATED
    baselines = partial(model.baselines, total.mean[-1])
    n, count, exposure, null, saturated = source.reduce(baselines, block_rows=block_rows)
    solution = certify(
        coef=point.coef[None],
        intercept=intercept,
        solver="absorb",
        objectives=np.array([max(trial.value, 0.0) / total.weight]),
        gap=gap if within.finished else np.inf,
        tol=max(tol, _SOLVED),
        shortfall=shortfall,
        separating=tuple(np.flatnonzero(separating).tolist()),
        n_iter=min(n_iter, max_iter),
        n_passes=source.n_passes,
        rank=rank,
    )
    # In place of y's effects: what the within X leaves of the margin.
    within.effects[:, p] = point.effects + within.effects[:, :p] @ point.coef
    demeaning = replace(
        Demeaning.of(within, solution.objectives * total.weight),
        counted=finite > 0,
        n_observations=float(n),
        null_value=np.array([null - count * np.log(count / exposure)]),
        saturated=float(saturated - count),
    )
    return AbsorbedFit(solution, coding, Effects(columns, values), demeaning).of_levels(
        weight[:-1] > 0
    )
