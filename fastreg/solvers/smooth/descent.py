"""Newton's steps, each under the strengths that suit its own quadratic model."""

from dataclasses import replace
from operator import itemgetter

import numpy as np

from fastreg.data.design.coding import Coding
from fastreg.solvers.smooth.coordinates import INTERCEPT, Coordinates
from fastreg.solvers.smooth.monotone import Step, constrained_step, narrowed_root
from fastreg.solvers.smooth.reml import Choice, Reml
from fastreg.solvers.smooth.sums import Rows, Sums
from fastreg.solvers.smooth.system import Hessian, dependent
from fastreg.solvers.solution import Status

_PERFECT = 1e-13  # of the null model's loss. Less than that may be rounding
_SHORT = 0.01  # a move of the margins that hardly changes a curvature
_LEAST_CHOICES = 25  # of the strengths, before they are held
_SAMPLE_STEPS = 3
_SAMPLE_RIDGE = 30  # rows' worth. A level of which a sample has fewer is mostly noise


class Descent:
    choice: Choice
    step: Step

    def __init__(self, coding: Coding, rows: Rows, coordinates: Coordinates) -> None:
        """It starts from the null model, or from the fit of a sample if that is better."""
        self.coding, self.rows, self.n_iter = coding, rows, 0
        self.floor = _PERFECT * rows.null_value + rows.weight * (1e-14 * rows.intercept) ** 2
        self.floor += 1e-300
        null = start = rows.intercept * (coordinates.columns == INTERCEPT)
        if rows.sampled is not None:
            start = Descent(
                coding, rows._replace(sums=rows.sampled, sampled=None), coordinates
            ).rough()
        self.sums = rows.sums(coordinates.params(start))
        if start is not null and not self.sums.value < rows.null_value:
            start, self.sums = null, rows.sums(coordinates.params(null))
        self._dropped = dependent(self.sums, coordinates, coding.penalised_columns)
        self.coordinates = coordinates.without(self._dropped)
        self.point, size = np.delete(start, self._dropped), self.coordinates.size
        is_free = self.coordinates.is_free
        self.is_live = ~is_free | (np.append(np.ones(size), self.sums.diagonal) > 0)
        if start[self._dropped].any():  # free levels have taken the intercept's place
            self.point[size:] = rows.intercept * self.is_live[size:]
            self.sums = rows.sums(self.coordinates.params(self.point))
        self.freedom = self.sums.n_observations - (is_free & self.is_live).sum()

    def _model(self) -> Reml:
        coordinates, sums, has_dispersion = self.coordinates, self.sums, self.rows.has_dispersion
        return Reml(
            coordinates,
            Hessian.of(sums, coordinates),
            self.point,
            coordinates.slope(sums.gradient),
            (sums.pearson + self.floor) * has_dispersion,
            self.freedom if has_dispersion else None,
        )

    def _aim(self, model: Reml, choice: Choice) -> np.ndarray:
        """The slope under this choice, which it keeps with the step that follows."""
        slope = model.slope + choice.system.penalty * self.point
        self.choice = choice
        self.step = constrained_step(choice.system, self.point, slope, self.coordinates.rises)
        return slope

    def value(self, sums: Sums, point: np.ndarray) -> float:
        return sums.value + self.choice.system.penalty * point @ point / 2

    @property
    def gap(self) -> float:
        return self.step.excess / (abs(self.value(self.sums, self.point)) + 1e4 * self.floor)

    def moves_far(self, is_counted: np.ndarray | bool = True) -> np.ndarray:
        """For each coefficient, and last the intercept, whether these coordinates' step does."""
        rows, formula = self.rows, self.coding.formula
        assert formula is not None
        is_scaled = np.repeat(
            [own.number is not None for own in formula.columns], self.coding.sizes
        )
        reach = np.where(is_scaled, np.sqrt(rows.variance + (rows.mean - rows.shift) ** 2), 1.0)
        change = self.coordinates.params(self.step.change * is_counted)
        return np.abs(change) * np.append(reach, 1.0) > _SHORT

    def _drifts(self) -> bool:
        """Whether a step that gains nothing moves some rows far, as at an infinite optimum."""
        move = self.rows.largest_move
        if move is None or not self.moves_far(self.coordinates.is_free).any():
            return False
        return move(self.coordinates.params(self.step.change)) > _SHORT

    def _advance(self, size: float) -> float:
        """The share of the step that was taken: the first that gains, or else 0."""
        allowed = self.value(self.sums, self.point) * (1 + 1e-12) + self.floor
        while size > 1e-10:
            point = self.point + size * self.step.change
            sums = self.rows.sums(self.coordinates.params(point))
            is_finite = np.isfinite(sums.value + sums.pearson + sums.gram.trace())
            if is_finite and self.value(sums, point) <= allowed:
                self.point, self.sums = point, sums
                return size
            size /= 2 if is_finite else 8
        return 0.0

    def _advance_unread(self) -> None:
        """Take a short step of Newton's own, whose model is then too close to repay a pass."""
        sums, reached = self.sums, self.value(self.sums, self.point) - self.step.excess
        self.point, self.n_iter = self.point + self.step.change, self.n_iter + 1
        gain = self.value(sums, self.point) - reached
        self.sums = sums._replace(value=sums.value - gain, pearson=sums.pearson - 2 * gain)

    def rough(self) -> np.ndarray:
        """A point a few steps on, under the first strengths, in the coordinates as given."""
        coordinates, sums, formula = self.coordinates, self.sums, self.coding.formula
        assert formula is not None
        levels = [j for j, column in enumerate(formula.columns) if not column.has_values]
        ridge = _SAMPLE_RIDGE * sums.gram[-1, -1] / max(sums.n_observations, 1)
        ridge = coordinates.ridge + ridge * np.isin(coordinates.columns, levels)
        self.coordinates = replace(coordinates, ridge=ridge)
        logs = self._model().first_logs()
        for _ in range(_SAMPLE_STEPS):
            self._aim(model := self._model(), model.at(logs))
            if self.gap * sums.n_observations < len(self.point):  # within the sample's own noise
                self.point = self.point + self.step.change
                break
            self._advance(1.0)
        return np.insert(self.point, self._dropped - np.arange(len(self._dropped)), 0.0)

    def run(self, tol: float, max_iter: int) -> Status:
        """Why it stopped. Converged, its point is the optimum for the strengths, and they for it.

        A fixed gap would be ever more standard errors as rows are added, so the excess in
        log-likelihood is held to `tol / 4` too. Near separation the strengths may cycle or run
        off. After half of `max_iter` they are held where they were calmest, and stay unsettled.
        """
        logs = first_logs = self._model().first_logs()
        last, size, n_drifts = None, 1.0, 0
        spares_a_pass = self.rows.is_canonical and self.rows.sampled is not None
        calmest, held = (np.inf, self.point, logs), None
        while True:
            model = self._model()
            choice = model.best(logs, first_logs) if held is None else model.at(held)
            slope = self._aim(model, choice)
            dispersion, before = model.dispersion(choice), self.sums.value
            excess = max(self.step.excess - 1e-3 * self.floor, 0.0) / dispersion
            if self.gap <= tol and excess <= tol / 4:
                if not self._drifts():
                    break
                if (n_drifts := n_drifts + 1) > 2:
                    return Status.SEPARATED
            if self.n_iter == max_iter:
                return Status.OUT_OF_ITERATIONS
            calmest = min(calmest, (excess, self.point, choice.logs), key=itemgetter(0))
            if held is None and self.n_iter >= max(_LEAST_CHOICES, max_iter // 2):
                (_, self.point, held), last = calmest, None
                self.sums = self.rows.sums(self.coordinates.params(self.point))
                continue
            is_near = spares_a_pass and self.gap <= tol and excess * _SHORT**2 <= tol
            if is_near and not self.moves_far().any():
                self._advance_unread()
                break
            # The strengths follow the point, and so may swing with it. Shorter steps damp that.
            back = slope @ last.change / (2 * last.excess) if last and last.excess else 0.0
            size = size / (1 + back) if back > 0.5 and excess < 1 else min(1.0, 2 * size)
            if not (size := self._advance(size)):
                return Status.STALLED
            # A rough model can leave a strength at a local optimum, which a better one would keep.
            was_rough = before - self.sums.value > len(slope) * dispersion
            logs, last = first_logs if was_rough else choice.logs, self.step
            self.n_iter += 1
        return Status.CONVERGED if choice.is_settled else Status.UNSETTLED

    def edf(self) -> np.ndarray:
        """The effective degrees of freedom of the intercept, and then of each column."""
        system, columns = self.choice.system, self.coordinates.columns
        binding = self.coordinates.rises[self.step.binding]
        own = self.is_live - system.penalty * system.variances(narrowed_root(system, binding))
        np.subtract.at(own, binding.indices[binding.indptr[:-1]], 1.0)
        return np.bincount(columns - INTERCEPT, own, self.coding.n_columns + 1).clip(0)
