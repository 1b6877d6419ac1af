"""Any smooth loss with fixed effects: minimise `mean(loss) + alpha * |coef|^2 / 2`.

The effects have no penalty. Each Newton step is a weighted least-squares fit with the same effects
(iteratively reweighted least squares), and is halved until the objective falls. The gap is the
Newton decrement at the point that is returned.

A level whose y all lie at one end of their range, as counts of 0 do, has an infinite effect. Its
rows are left out, and it is reported. Any other separation shows in steps that go on moving some
rows towards their end, and leave the other rows where they are.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.data.source import Source
from fastreg.data.storage import Coefficients
from fastreg.data.threads import serial_blas
from fastreg.solvers.absorb.effects import AbsorbedFit, Demeaning, Effects, centre, intercepts
from fastreg.solvers.absorb.gathering import gather
from fastreg.solvers.absorb.panel import Panel, Rows, marked
from fastreg.solvers.absorb.samples import measure_samples
from fastreg.solvers.absorb.within import Within, demean, factor_of
from fastreg.solvers.glm.null import null_model
from fastreg.solvers.losses.base import Loss
from fastreg.solvers.losses.families import Family
from fastreg.solvers.losses.links import LINKS
from fastreg.solvers.losses.rows import quiet, weighted
from fastreg.solvers.solution import Status, certify

SEPARATED_EFFECT = 100.0  # for infinity: the mean is at its end beside any other, and still finite
_SOLVED = 1e-15  # a gap at which standard errors have their digits too
_SUSPECT = 1e-9  # below this gap, steps that still move rows far are a sign of separation
_FAR, _STILL = 0.5, 1e-6  # moves of a margin: a separated row's is about 1
_MOST_RESPONSE = 1e8  # times the size of a margin; it bounds that of a row with no curvature
_MOST_HALVINGS = 40
_NO_FEATURES = Coefficients(np.zeros((1, 0)), np.zeros(1))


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
    n_led: int  # rows that its effects alone move so
    n_resisting: int  # rows that its effects move in any other way


class _Model(NamedTuple):
    """What a pass does with a block."""

    panel: Panel
    loss: Loss
    shift: np.ndarray
    separated: np.ndarray | None  # 1 for a level with an infinite effect
    most_response: float

    def opened(self, block: Block, point: Parameters) -> tuple[Rows, np.ndarray]:
        """The rows, with no weight in a separated level, and their margins."""
        rows = self.panel.part(block)
        margin = rows.margins(self.shift, *point) + block.extras.get("offset", 0.0)
        return rows.with_targets(block.y, rows.only(block.full_weight(), self.separated)), margin

    def derivatives(self, rows: Rows, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slope and a positive curvature of each row. Both are 0 without weight."""
        slope, curvature = self.loss.slope_and_curvature(rows.block.y[:, 0], margin)
        if not (counted := rows.block.weight > 0).all():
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

    def value(self, rows: Rows, margin: np.ndarray) -> float:
        block = rows.block.without_features()._replace(extras={"offset": frozen(margin)})
        if fused := self.loss.fused_sums(block, _NO_FEATURES):
            return fused.value
        return weighted(self.loss.derivatives(block.y[:, 0], margin)[0], block).sum()

    @quiet  # an overflow only shortens the step
    def trial(self, point: Parameters, step: Parameters, block: Block) -> np.ndarray:
        rows, margin = self.opened(block, point)
        curvature = rows.block.weight * self.derivatives(rows, margin)[1]
        of_effects = rows.total(step.effects)
        move = rows.margins(self.shift, *step)
        side, counted = self.loss.escape_side(block.y[:, 0]), curvature > 0
        onwards = side * of_effects
        counts = side * move > _FAR, onwards > _FAR, (np.abs(of_effects) > _STILL) & (onwards <= 0)
        values = (self.value(rows, at) for at in (margin, margin + move))
        bend = curvature @ np.where(counted, move, 0.0) ** 2
        return np.array([*values, bend, *(np.count_nonzero(each & counted) for each in counts)])


def _linked(family: Family, mean: np.ndarray) -> np.ndarray:
    return LINKS[family.link].margin(mean)


def _survey_rows(panel: Panel, loss: Loss, block: Block) -> Rows:
    """The rows with four targets: y, whether it resists a rise and a fall, and the offset."""
    side, offset = (
        loss.escape_side(y := block.y[:, 0]),
        block.extras.get("offset", np.zeros(len(y))),
    )
    columns = np.column_stack([y, side != 1, side != -1, offset])
    return panel.part(block).with_targets(columns, block.weight)


def _newton_step(within: Within, coef: np.ndarray, ridge: float) -> tuple[Parameters, int]:
    """The step, and the rank of the features."""
    p, factor = len(coef), factor_of(within.moments, within.noise, ridge)
    slope = within.moments.products(False).xy[0] - ridge * coef
    step = factor.solve(slope)
    if not factor.well_conditioned:
        step += factor.solve(slope - factor.times(step))
        step += factor.without_null(step, np.ones(p))
    return Parameters(step[0], within.effects[:, p] - within.effects[:, :p] @ step[0]), factor.rank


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
    total, sums, *_ = gather(source, panel, partial(_survey_rows, panel, loss), np.zeros(p + 4))
    y_sums, above, below, offsets, weight = sums[:, p : p + 5].T.copy()
    del sums
    if not (total.squares[p] or (above.any() and below.any())):
        raise ValueError(
            f"y is {total.mean[p]:g} in every row, so no effect is finite. Add others."
        )
    null = null_model(loss, source, fit_intercept=True)
    sides = 1.0 * (below > 0) - (above > 0)  # towards which infinity each level's effect goes
    finite, ridge = (weight > 0) & (sides == 0), alpha * total.weight

    point, level_mean = Parameters(np.zeros(p), np.zeros(len(weight))), y_sums / weight
    point.effects[first] = null.intercept[0]
    if guesses := null.loss is loss and isinstance(loss, Family):
        margins = (_linked(loss, level_mean) - offsets / weight)[first]
        np.copyto(point.effects[first], margins, where=np.isfinite(margins))
    size, shift = max(1.0, np.abs(point.effects).max()), np.append(total.mean[:p], 0.0)
    model = _Model(
        panel, null.damped or null.loss, shift[:p], marked(sides[:-1] == 0), _MOST_RESPONSE * size
    )
    least_value = 1e-10 * null.value + 1e-16 * null.curvature[0] * size**2  # an exact fit has none

    def attempt(step: Parameters, length: float) -> Trial:
        """The Trial of this share of a step, with the penalty."""
        step = Parameters(length * step.coef, length * step.effects)
        sums = source.reduce(partial(model.trial, point, step), block_rows=block_rows)
        before, after = point.coef, point.coef + step.coef
        sums[:3] += ridge * np.array(
            [before @ before / 2, after @ after / 2, step.coef @ step.coef]
        )
        return Trial(*sums)

    gap, escape, effects_escape, shortfall = np.inf, None, False, Status.OUT_OF_ITERATIONS
    for n_iter in range(max_iter + 2):  # the first finds a start, and the last only measures
        read = partial(model.newton_rows, point, level_mean if guesses and not n_iter else None)
        within = demean(source, panel, read, shift)
        step, rank = _newton_step(within, point.coef, ridge)
        trial, length = attempt(step, 1.0), 1.0
        if not np.isfinite(trial.value):
            raise ValueError("The loss overflows. Rescale y, and give an exposure as a logarithm.")
        scale = max(trial.value, least_value)
        # Such effects prove separation at any gap. Long before rounding hides them, all else rests.
        effects_escape |= trial.n_led > 0 and not trial.n_resisting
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
        highest = trial.value + _SUSPECT * scale  # a gain below that may be lost in rounding
        while not trial.reached <= highest and length > 0.5 ** (_MOST_HALVINGS if n_iter else 3):
            trial = attempt(step, length := length / 2)
        if trial.reached <= highest:
            point = point.moved(step, length)
        elif n_iter:
            shortfall = Status.LIMITED_BY_ROUNDING
            break

    values, sides = point.effects[None, :-1].copy(), sides[:-1]
    taken = centre(values, panel, (weight * finite)[:-1], within.sets)
    intercept = intercepts(point.coef[None], shift, taken, values[:, first], fit_intercept)
    values[0] = np.where(sides, sides * (SEPARATED_EFFECT + np.abs(values).max()), values[0])
    separating = np.zeros(p, bool)
    if escape is not None:  # such a step moves each separated row by about 1, and the others not
        separating = np.abs(escape) * np.sqrt(total.squares[:p] / total.weight * total.n_rows) > 0.1
    if gap <= max(tol, _SOLVED) and (escape is not None or effects_escape or sides.any()):
        shortfall = Status.SEPARATED
    counted_weight, samples = total.weight, None
    if isinstance(loss, Family) and not (alpha or loss.has_dispersion):
        counted_weight, samples = measure_samples(source, panel, finite[:-1], loss)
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
    value = solution.objectives * total.weight
    demeaning = Demeaning.of(within, finite[:-1], counted_weight, value, samples)
    fit = AbsorbedFit(solution, coding, Effects(columns, values), demeaning)
    return fit.of_levels(weight[:-1] > 0)
