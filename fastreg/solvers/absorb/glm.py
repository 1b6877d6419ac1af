"""Any smooth loss with fixed effects: minimise `mean(loss) + alpha * |coef|^2 / 2`.

The effects have no penalty. Each Newton step is a weighted least-squares fit with the same effects
(iteratively reweighted least squares), and is halved until the objective falls. The gap is the
Newton decrement at the point that is returned.

The rows of the levels that `survey` finds separated are left out. Any other separation shows in
steps that go on moving some rows towards their end, and leave the other rows where they are. The
fit then leaps along that ray, and goes on without the rows that it has left with no slope.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.data.source import Source
from fastreg.data.threads import serial_blas
from fastreg.solvers.absorb.balancing import POISSON, balance
from fastreg.solvers.absorb.effects import AbsorbedFit, Demeaning, Effects, centre, intercepts
from fastreg.solvers.absorb.panel import Panel, Rows, marked
from fastreg.solvers.absorb.samples import (
    Optimum,
    is_separated,
    measure_samples,
    whole_samples,
    without_separated,
)
from fastreg.solvers.absorb.survey import survey
from fastreg.solvers.absorb.within import Within, demean, factor_of
from fastreg.solvers.glm.null import null_model
from fastreg.solvers.losses.base import Loss
from fastreg.solvers.losses.families import Family
from fastreg.solvers.losses.fused import weighted_derivatives
from fastreg.solvers.losses.links import LINKS
from fastreg.solvers.losses.rows import quiet
from fastreg.solvers.solution import Status, certify
from fastreg.solvers.statistics.column_stats import ColumnStats, block_stats

SEPARATED_EFFECT = 100.0  # for infinity: the mean is at its end beside any other, and still finite
_SOLVED = 1e-15  # a gap at which standard errors have their digits too
_SUSPECT = 1e-9  # below this gap, steps that still move rows far are a sign of separation
_FAR = 0.5  # of a row's own Newton step, which is about what it moves if it is separated
_STILL = 1e-6  # a move of a margin
_NO_SLOPE = 1e-18  # of an average row's curvature: a leap leaves less to the rows that it moves far
_MOST_RESPONSE = 1e8  # times the size of a margin; it bounds that of a row with no curvature
_MOST_HALVINGS = 40
_BALANCED_STEPS = 2
_MOST_UNFINISHED = 2  # Newton steps whose effects ran out of steps of their own


class Parameters(NamedTuple):
    """The margin is `offset + (x - shift) @ coef + effects[levels].sum()`. Also a step."""

    coef: np.ndarray
    effects: np.ndarray  # of each level, and last of none

    def moved(self, step: "Parameters", length: float) -> "Parameters":
        return Parameters(self.coef + length * step.coef, self.effects + length * step.effects)


class Trial(NamedTuple):
    """Sums over the rows, about a point and a step from it."""

    value: float  # of the objective, at the point
    reached: float  # and after the step
    curvature: float  # along the step
    n_escaping: int  # rows that it moves far towards the end where their y lies
    n_stirred: int  # rows that it moves in any other way
    n_led: int  # as those two, for its effects alone
    n_stirred_by_effects: int

    def ray(self, step: Parameters, penalised: bool) -> Parameters | None:
        """The step or its effects, if the objective falls for ever along that."""
        if self.n_led and not self.n_stirred_by_effects:
            return Parameters(0 * step.coef, step.effects)
        return step if self.n_escaping and not (self.n_stirred or penalised) else None


class _Model(NamedTuple):
    """What a pass does with a block."""

    panel: Panel
    loss: Loss
    shift: np.ndarray
    separated: np.ndarray | None  # 1 for a level with an infinite effect
    most_response: float
    least_slope: float | None = None  # of a row that is not separated, once some are

    def opened(self, block: Block, point: Parameters) -> tuple[Rows, np.ndarray]:
        """The rows, with no weight in a separated level, and their margins."""
        rows = self.panel.part(block)
        margin = rows.margins(self.shift, *point) + block.extras.get("offset", 0.0)
        return rows.with_targets(block.y, rows.only(block.full_weight(), self.separated)), margin

    def derivatives(self, rows: Rows, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slope and a positive curvature of each row. Both are 0 if it does not count."""
        y, counted = rows.block.y[:, 0], rows.block.weight > 0
        slope, curvature = self.loss.slope_and_curvature(y, margin)
        if self.least_slope is not None:
            counted &= ~is_separated(self.loss, y, slope, self.least_slope)
        if not counted.all():
            slope, curvature = np.where(counted, slope, 0.0), np.where(counted, curvature, 0.0)
        return slope, np.maximum(curvature, np.abs(slope) / self.most_response)

    @quiet
    def newton_rows(self, point: Parameters, level_mean: np.ndarray | None, block: Block) -> Rows:
        """The rows whose least-squares fit is the Newton step.

        With the `level_mean` of y, it is taken about a mean between that and y, as a first guess.
        """
        rows, margin = self.opened(block, point)
        guess, response = margin, np.zeros(len(margin))
        if level_mean is not None:
            assert isinstance(self.loss, Family)
            mean = (block.y[:, 0] + level_mean.take(rows.levels[:, 0])) / 2
            guess = np.where(np.isfinite(guess := _linked(self.loss, mean)), guess, margin)
            response = guess - margin
        slope, curvature = self.derivatives(rows, guess)
        if not np.isfinite(curvature.sum()):
            raise ValueError("The loss overflows. Rescale y, and give an exposure as a logarithm.")
        response -= np.divide(slope, curvature, out=np.zeros(len(slope)), where=curvature > 0)
        return rows.with_targets(response[:, None], rows.block.weight * curvature)

    @quiet
    def expected_rows(self, family: Family, point: Parameters, block: Block) -> Rows:
        """The rows under the expected curvature. The squares of y sum to Pearson's statistic."""
        rows, margin = self.opened(block, point)
        slope, curvature = self.derivatives(rows, margin)
        information = np.where(curvature > 0, family.information(margin), 0.0)
        residual = np.where(family.has_dispersion & (information > 0), slope / information, 0.0)
        return rows.with_targets(residual[:, None], rows.block.weight * information)

    def value(self, rows: Rows, margin: np.ndarray) -> float:
        return weighted_derivatives(self.loss, margin, rows.block)[0]

    @quiet  # an overflow only shortens the step
    def trial(
        self, point: Parameters, step: Parameters, at_point: bool, block: Block
    ) -> np.ndarray:
        """The sums of a Trial, whose `value` is 0 unless `at_point`."""
        rows, margin = self.opened(block, point)
        slope, curvature = self.derivatives(rows, margin)
        least_far, curvature = _FAR * np.abs(slope) / curvature, rows.block.weight * curvature
        move, counted = rows.margins(self.shift, *step), curvature > 0
        side, counts = self.loss.escape_side(block.y[:, 0]), []
        for own in move, rows.total(step.effects):
            far, moved = (side * own > least_far) & counted, (np.abs(own) > _STILL) & counted
            counts += [np.count_nonzero(far), np.count_nonzero(moved & ~far)]
        values = self.value(rows, margin) if at_point else 0.0, self.value(rows, margin + move)
        return np.array([*values, curvature @ np.where(counted, move, 0.0) ** 2, *counts])


def _linked(family: Family, mean: np.ndarray) -> np.ndarray:
    return LINKS[family.link].margin(mean)


def _newton_step(within: Within, coef: np.ndarray, ridge: float) -> tuple[Parameters, int]:
    """The step, and the rank of the features."""
    p, factor = len(coef), factor_of(within.moments, within.noise, ridge)
    slope = within.moments.products(False).xy[0] - ridge * coef
    step = factor.solve(slope)
    if not factor.well_conditioned:
        step += factor.solve(slope - factor.times(step))
        step += factor.without_null(step, np.ones(p))
    return Parameters(step[0], within.effects[:, p] - within.effects[:, :p] @ step[0]), factor.rank


def _with_samples(
    demeaning: Demeaning, rows: Source, panel: Panel, family: Family, within: Within, rank: int
) -> Demeaning:
    """The demeaning, with the rows that count in the errors."""

    def n_parameters(counted: np.ndarray, n_singletons: int) -> int:
        return rank + demeaning.n_parameters(panel, counted, n_singletons)

    pearson = within.total.centring(False).y_squares[0]
    optimum = Optimum(family, float(demeaning.value[0]), pearson, n_parameters)
    if not within.has_singletons:
        samples = whole_samples(rows, panel, optimum, within)
        if not samples[1].trials:  # so that its count is its weight
            return replace(demeaning, weight=samples[1].n_observations, samples=samples)
    weight, samples = measure_samples(rows, panel, demeaning.counted, optimum)
    return replace(demeaning, weight=weight, samples=samples)


@serial_blas
@quiet
def absorb_glm(
    source: Source,
    columns: tuple[int, ...],
    loss: Loss,
    fit_intercept: bool,
    alpha: float,
    tol: float,
    max_iter: int,
) -> AbsorbedFit:
    """The fit of a loss of one margin. `columns` are the source's factors, the largest first."""
    source, coding = source.counted(), source.coding
    assert coding is not None and loss.n_margins == 1
    panel = Panel(coding, columns)
    p, first, block_rows = len(panel.features), panel.spans[0], panel.block_rows(source)
    stats = source.reduce(lambda block: block_stats(panel.part(block).block), ColumnStats.merged)
    found = survey(source, panel, loss)
    total_weight, weight, separated, push, y_sums, level_mean, level_offset = found
    null = null_model(loss, source, fit_intercept=True)
    finite, ridge = (weight > 0) & ~separated, alpha * total_weight

    point = Parameters(np.zeros(p), np.zeros(len(weight)))
    point.effects[first] = null.intercept[0]
    if guesses := null.loss is loss and isinstance(loss, Family):
        margins = (_linked(loss, level_mean) - level_offset)[first]
        np.copyto(point.effects[first], margins, where=np.isfinite(margins))
    size, shift = max(1.0, np.abs(point.effects).max()), np.append(stats.mean[:p], 0.0)
    model = _Model(
        panel, null.damped or null.loss, shift[:p], marked(~separated[:-1]), _MOST_RESPONSE * size
    )
    least_value = 1e-10 * null.value + 1e-16 * null.curvature[0] * size**2  # an exact fit has none

    def attempt(step: Parameters, length: float, value: float | None) -> Trial:
        """The Trial of this share of a step, with the penalty. Its `value` may be known."""
        step = Parameters(length * step.coef, length * step.effects)
        sums = source.reduce(
            partial(model.trial, point, step, value is None), block_rows=block_rows
        )
        before, after = point.coef, point.coef + step.coef
        sums[:3] += ridge * np.array(
            [before @ before / 2, after @ after / 2, step.coef @ step.coef]
        )
        return Trial(sums[0] if value is None else value, *sums[1:])

    gap, escape, effects_escape, shortfall = np.inf, None, False, Status.OUT_OF_ITERATIONS
    leaps, n_unfinished, known = Parameters(np.zeros(p), np.zeros(len(weight))), 0, None
    is_poisson = model.loss.kernel_form == POISSON.kernel_form
    n_balanced, lowest = min(_BALANCED_STEPS, max_iter) * is_poisson, null.value
    for n_iter in range(max_iter + 2):  # the first finds a start, and the last only measures
        read = partial(model.newton_rows, point, level_mean if guesses and not n_iter else None)
        within = demean(source, panel, read, shift)
        step, rank = _newton_step(within, point.coef, ridge)
        if not n_iter:  # while all rows count
            sets, full_rank = within.sets, rank
        if n_iter < n_balanced and within.finished:
            ahead = point.moved(step, 1.0)
            change, reached = balance(source, panel, partial(model.opened, point=ahead), y_sums)
            reached += ridge * (ahead.coef @ ahead.coef) / 2
            if least_value < reached < lowest:
                point, lowest = Parameters(ahead.coef, ahead.effects + change), reached
                continue
        n_balanced = 0
        trial, length = attempt(step, 1.0, known), 1.0
        if not np.isfinite(trial.value):
            raise ValueError("The loss overflows. Rescale y, and give an exposure as a logarithm.")
        scale = max(trial.value, least_value)
        highest = trial.value + _SUSPECT * scale  # a gain below that may be lost in rounding
        if ray := trial.ray(step, ridge > 0):
            effects_escape |= trial.n_led > 0
            leap = leaps.moved(ray, SEPARATED_EFFECT)  # the earlier leaps keep their rows away
            if n_iter <= max_iter and attempt(leap, 1.0, trial.value).reached <= highest:
                point, leaps = point.moved(leap, 1.0), leaps.moved(leap, 1.0)
                model = model._replace(least_slope=_NO_SLOPE * null.curvature[0] / null.weight)
                gap, escape, known = np.inf, None, None
                continue
        if (n_unfinished := n_unfinished + (not within.finished)) > _MOST_UNFINISHED:
            break
        if n_iter:
            previous, gap = gap, (trial.curvature + within.error[p]) / 2 / scale
            if gap > previous:
                escape = None
            elif trial.n_escaping and previous / 10 < gap < _SUSPECT:
                escape = step.coef
            if gap <= min(tol, _SOLVED) or n_iter > max_iter:
                break
            if previous <= gap < _SUSPECT and not trial.n_escaping:
                shortfall = Status.LIMITED_BY_ROUNDING
                break
        while not trial.reached <= highest and length > 0.5 ** (_MOST_HALVINGS if n_iter else 3):
            trial = attempt(step, length := length / 2, trial.value)
        if trial.reached <= highest:
            point, known = point.moved(step, length), trial.reached
        elif n_iter:
            shortfall = Status.LIMITED_BY_ROUNDING
            break

    values = point.effects[None, :-1].copy()
    taken = centre(values, panel, (weight * finite)[:-1], sets)
    intercept = intercepts(point.coef[None], shift, taken, values[:, first], fit_intercept)
    spread = np.sqrt(stats.variance[:p] * stats.n_rows)  # no value lies farther out
    beyond = SEPARATED_EFFECT + len(columns) * np.abs(values).max() + np.abs(leaps.coef) @ spread
    values[0] = np.where(push[:-1], push[:-1] * beyond, values[0])

    # A far row looks separated for a while, but the other rows still determine its feature.
    by_features = rank < full_rank and leaps.coef.any()
    if by_features:
        escape = leaps.coef / SEPARATED_EFFECT
    least_slope = model.least_slope if by_features or effects_escape else None
    # Such a step moves each separated row by about 1, and the others not.
    separating = np.zeros(p, bool) if escape is None else np.abs(escape) * spread > 0.1
    if gap <= max(tol, _SOLVED) and (escape is not None or effects_escape or separated.any()):
        shortfall = Status.SEPARATED
    gap = gap if within.finished else np.inf
    value, has_errors = max(trial.value, 0.0), isinstance(loss, Family) and not alpha
    if isinstance(loss, Family) and has_errors and (loss.has_dispersion or not loss.is_canonical):
        read = partial(model.expected_rows, loss, point)
        within = demean(source, panel, read, shift)
    # In place of y's effects: what the within X leaves of the margin.
    within.effects[:, p] = point.effects + within.effects[:, :p] @ point.coef
    demeaning = Demeaning.of(
        within, finite[:-1], total_weight, np.array([value]), None, least_slope
    )
    if isinstance(loss, Family) and has_errors:
        rows = without_separated(source, panel, loss, least_slope, shift[:p], *point)
        demeaning = _with_samples(demeaning, rows, panel, loss, within, rank)
    solution = certify(
        coef=point.coef[None],
        intercept=intercept,
        solver="absorb",
        objectives=np.array([value / total_weight]),
        gap=gap if within.finished else np.inf,
        tol=max(tol, _SOLVED),
        shortfall=shortfall,
        separating=tuple(np.flatnonzero(separating).tolist()),
        n_iter=min(n_iter, max_iter),
        n_passes=source.n_passes,
        rank=rank,
    )
    fit = AbsorbedFit(solution, coding, Effects(columns, values), demeaning)
    return fit.of_levels(weight[:-1] > 0)
