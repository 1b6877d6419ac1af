"""The problem on some rows and columns: its Program, and what to make of that one's solution."""

from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.data.storage import Storage
from fastreg.solvers.linalg.twofold import EPS
from fastreg.solvers.robust.design import make_design
from fastreg.solvers.robust.interior_point import Iterate, Program, follow_path
from fastreg.solvers.robust.problem import RobustPoint, RobustProblem, typical_size

FEASIBLE = 1e-9  # what may be left of the dual equations, beside the size of their terms
BALANCED = 1e-13  # likewise, where the columns may be nearly dependent
_MOST_REPAIRS = 8
_UNRESOLVED = 1e-12  # of all the slopes
_EVEN_MASS = 8  # the most that one row's weight in the barrier exceeds another's
_ROUGH = 1e-2  # of the gain: the gap at which a model that proves nothing has told what it can


class HeldRows(NamedTuple):
    X: Storage
    residual: np.ndarray  # at the anchor
    weight: np.ndarray  # above 0
    lower: (
        np.ndarray
    )  # the slopes of each row's loss: `weight` times those of the RobustLoss, or steeper
    upper: np.ndarray
    mass: np.ndarray  # in the barrier
    jitter: np.ndarray | float = 0.0  # added to the residuals, to break their ties

    @classmethod
    def of(cls, problem: RobustProblem, anchor: RobustPoint, block: Block) -> "HeldRows":
        if len(block.weight) and not block.weight.all():
            block = block.select(np.flatnonzero(block.weight))
        weight, (low, high, _) = block.full_weight(), problem.loss
        residual = problem.residuals(anchor, block)
        return cls(block.storage, residual, weight, low * weight, high * weight, weight)


class Restricted:
    """The columns that are left out stay at zero, where the anchor has them.

    `residual`, `lower` and `upper` are the true ones, of the rows and then of the l1 penalties.
    """

    def __init__(
        self, problem: RobustProblem, anchor: RobustPoint, rows: HeldRows, columns: np.ndarray
    ) -> None:
        self.problem, self.anchor, self.rows, self.columns = problem, anchor, rows, columns
        spread, (low, high, fits_scale) = problem.spread, problem.loss
        self.kinked = kinked = columns[problem.l1[columns] > 0]
        ridged = columns[problem.l2[columns] > 0]
        slope, offset = problem.l1[kinked] / spread[kinked], -anchor.coef[kinked] * spread[kinked]
        self.residual = np.append(rows.residual, offset)
        self.lower = np.append(low * rows.weight, -slope)
        self.upper = np.append(high * rows.weight, slope)
        # A path that starts too near its end crawls, while one from too far loses only a few steps.
        size = max(typical_size(rows.residual, rows.mass), 1e-3 * np.abs(anchor.coef) @ spread)
        self.size = float(size) or 1.0
        lower, upper = np.append(rows.lower, -slope), np.append(rows.upper, slope)
        self.width = (upper - lower) / (high - low)
        self.design = make_design(problem, rows.X, columns, self.width, self.size)
        # A row that is light in the barrier comes too near its bounds, and then the steps jam.
        mass = rows.mass.clip(max=_EVEN_MASS * rows.mass.min())
        self.program = Program(
            self.design,
            np.append(rows.residual + rows.jitter, offset),
            lower,
            upper,
            np.append(mass, np.full(len(kinked), mass.sum() / (10 * len(columns) + 10))),
            np.sqrt(problem.l2[ridged]) * anchor.coef[ridged],
            np.append(1 / rows.weight, np.zeros(len(kinked))),
            float(rows.weight.sum()) if fits_scale else 0.0,
        )

    def change(self, step: np.ndarray) -> RobustPoint:
        """The change in the coefficients and the level, for a step in the design's coordinates."""
        scaled, k = self.design.basis @ step, len(self.columns)
        coef = np.zeros(len(self.anchor.coef))
        coef[self.columns] = scaled[:k] / self.problem.spread[self.columns]
        return RobustPoint(coef, float(scaled[k:].sum() - self.design.mean @ coef[self.columns]))

    def point(self, step: np.ndarray, scale: float, zeros: np.ndarray) -> RobustPoint:
        change = self.change(step)
        coef, level = self.anchor.coef + change.coef, self.anchor.level + change.level
        level += float(coef[zeros] @ self.problem.centring.mean[zeros])
        coef[zeros] = 0.0
        return RobustPoint(coef, level, scale)

    def zeros(self, at: Iterate, size: float) -> np.ndarray:
        """The columns that the l1 penalty holds at zero, to an eye that looks at this `size`."""
        return self.kinked[at.kinks(self.program, size)[len(self.rows.weight) :]]

    def _shrunk(self, step: np.ndarray) -> np.ndarray:
        return self.program.shrunk + self.design.ridge_root @ step

    def _value(self, step: np.ndarray, scale: float) -> float:
        n, shrunk = len(self.rows.weight), self._shrunk(step)
        residual = self.residual - self.design.A @ step
        penalty = self.upper[n:] @ np.abs(residual[n:]) + shrunk @ shrunk / 2
        return self.problem.loss.total(residual[:n], scale, self.rows.weight) + float(penalty)

    def _dual(self, at: Iterate) -> np.ndarray:
        """The rows' multipliers. Those of rows too light to be resolved keep to the true slopes."""
        dual = at.dual(self.program)
        inside = dual.clip(self.lower, self.upper)
        return np.where(np.abs(dual - inside) < _UNRESOLVED * self.width.sum(), inside, dual)

    def overreach(self, dual: np.ndarray) -> float:
        """The factor by which `dual` exceeds the true slopes."""
        return float(max(1.0, (dual / self.upper).max(), (dual / self.lower).max()))

    def solve(self, max_iter: int, precision: float) -> tuple[Iterate, int]:
        program, n = self.program, len(self.rows.weight)
        slopes = float(np.minimum(-self.lower[:n], self.upper[:n]).sum())
        stands_for_others = (program.upper - program.lower > self.upper - self.lower).any()
        distances = np.append(program.y.clip(min=0), -program.y.clip(max=0))

        def enough(at: Iterate, gap: float) -> bool:
            has_gained = stands_for_others and gap < _ROUGH * (
                at.slack[: len(distances)] @ distances
            )
            if has_gained and self.overreach(self._dual(at)) > 1.5:
                return True
            if gap > precision * self.size * slopes:
                return False
            # The median, since one wild y would make any fit look close to the optimum.
            typical = np.median(np.abs(program.y - self.design.A @ at.step)[:n])
            shrunk = self._shrunk(at.step)
            floor = EPS * self.size * slopes / 100
            return bool(gap <= max(floor, precision * (typical * slopes + shrunk @ shrunk)))

        return follow_path(program, self.size, max_iter, enough)

    def snapped(self, at: Iterate) -> RobustPoint:
        """The iterate, moved so that the rows at a kink are fitted exactly, if that is no worse."""
        A, scale, zeros = self.design.A, at.scale(self.program), self.zeros(at, self.size)
        if scale > 1e-9 * self.size:
            return self.point(at.step, scale, zeros)
        kinks = at.kinks(self.program, self.size)
        step, weight = at.step, self.width * np.where(kinks, 1.0, 1e-10)
        solve = self.design.solver(weight, 1e-10 * self.size)
        for _ in range(2):
            step = step + solve((weight * kinks * (self.residual - A @ step)) @ A)
        rounding = (
            16 * EPS * self.size * float((self.upper - self.lower)[: len(self.rows.weight)].sum())
        )
        if not self._value(step, 0.0) <= self._value(at.step, scale) + rounding:
            return self.point(at.step, scale, zeros)
        point = self.point(step, 0.0, zeros)
        lost = np.abs(point.coef) * self.problem.spread < EPS * self.size / 100
        return self.point(step, 0.0, np.union1d(zeros, np.flatnonzero(lost)))

    def feasible_dual(self, at: Iterate) -> tuple[np.ndarray, np.ndarray]:
        """The multipliers of the rows and of the ridge, made to balance. Zeros if they cannot."""
        A, root = self.design.A, self.design.ridge_root
        dual, shrunk = self._dual(at), self._shrunk(at.step)
        room = np.minimum(self.upper - dual, dual - self.lower).clip(min=0) + 1e-8 * self.width
        solve = self.design.solver(room, self.size)
        terms = (np.abs(dual) + 1e-3 * self.width) @ abs(A) + np.abs(shrunk) @ abs(root)
        # Along a weak direction, a slight imbalance hides a large gain. Whitening leaves none.
        allowed = FEASIBLE * terms.max(initial=0) if self.design.is_white else BALANCED * terms
        least_repairs = 2 * self.design.is_white
        for repairs in range(_MOST_REPAIRS):
            left = dual @ A - shrunk @ root
            if repairs >= least_repairs and (np.abs(left) <= allowed).all():
                return dual, shrunk
            step = solve(left)
            dual, shrunk = dual - room * (A @ step), shrunk + self.size * (root @ step)
        return 0 * dual, 0 * shrunk

    def bound(self, dual: np.ndarray, shrunk: np.ndarray, overreach: float) -> float:
        """The dual objective, once both multipliers are scaled into their constraints."""
        if budget := self.program.budget:
            overreach = max(overreach, np.sqrt(self.program.compliance * dual @ dual / budget))
        linear = dual @ self.residual + shrunk @ self.program.shrunk
        return max(0.0, float(linear / overreach - shrunk @ shrunk / overreach**2 / 2))
