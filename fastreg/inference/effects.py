"""Average marginal effects, with errors by the delta method.

The effect of a number is the mean slope of the prediction. That of a level is the mean prediction
with every row at that level, less the same at the base. Each mean is a row of weighted sums: the
weight, the doubt, the value, and its gradient in the intercept and the coefficients.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.data.inputs.scenarios import Scenarios, Variable
from fastreg.data.predictions import block_margins
from fastreg.data.storage import Coefficients
from fastreg.inference.intervals import Spread
from fastreg.inference.summary import Summary
from fastreg.solvers.losses.links import Link
from fastreg.solvers.losses.rows import quiet, weighted

_WEIGHT, _DOUBT, _VALUE, _INTERCEPT, _COEF = range(5)


def _times_X(values: np.ndarray, block: Block) -> np.ndarray:
    return block.storage.transpose_matvec(weighted(values, block)[None])[0]


def _row(block: Block, doubt: np.ndarray, value: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """The sums of a value whose derivative in each row's margin is `slope`."""
    sums = (weighted(own, block).sum() for own in (doubt, value, slope))
    return np.concatenate([[block.total_weight, *sums], _times_X(slope, block)])


class Averages(NamedTuple):
    """It sums a row for each of the `variables` that is a number, and for each level."""

    variables: Sequence[Variable]
    coef: np.ndarray
    intercept: float
    marks: np.ndarray  # distinct for each coefficient whose value is arbitrary, and 0 for the rest
    link: Link

    def _margins(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Each row's margin, and its doubt. An effect that changes that is not determined."""
        margins = block_margins(block, self.coef[None], np.array([self.intercept]))[:, 0]
        return margins, block.storage.matvec(Coefficients(self.marks[None]))[0]

    @quiet
    def of_columns(self, features: Sequence[slice], block: Block) -> np.ndarray:
        """The sums where each variable has its own `features`, which then need not be made anew."""
        (margins, _), rows = self._margins(block), []
        none = np.zeros(len(margins))
        per_unit = _row(block, none, *self.link.derivatives(margins)[1:])
        for variable, span in zip(self.variables, features, strict=True):
            if variable.levels is None:
                rows.append(per_unit * self.coef[span.start])
                rows[-1][_COEF + span.start] += per_unit[_VALUE]
                rows[-1][:_VALUE] = per_unit[_WEIGHT] * np.array([1.0, self.marks[span.start]])
                continue
            own = np.zeros((1, len(self.coef)))
            own[0, span] = self.coef[span]
            rest = margins - block.storage.matvec(Coefficients(own))[0]
            for j in range(span.start, span.start + len(variable.levels.labels)):
                mean, slope, _ = self.link.derivatives(rest + self.coef[j])
                rows.append(row := _row(block, none + self.marks[j], mean, slope))
                row[_COEF:][span], row[_COEF + j] = 0.0, row[_INTERCEPT]
        return np.array(rows)

    @quiet
    def of_formula(self, scenarios: Scenarios) -> np.ndarray:
        """The sums where a variable may enter any number of terms."""
        rows, (_, slope, curvature) = [], self.link.derivatives(self._margins(scenarios.block)[0])
        for variable in self.variables:
            if variable.levels is not None:
                for level in range(len(variable.levels.labels)):
                    margins, doubt = self._margins(block := scenarios.at_level(variable, level))
                    rows.append(_row(block, doubt, *self.link.derivatives(margins)[:2]))
                continue
            below, above, step = scenarios.around(variable)
            per_step, block = np.nan_to_num(0.5 / step), scenarios.block
            block = block._replace(weight=block.full_weight() * ~np.isnan(step))
            rate, doubt = np.subtract(self._margins(above), self._margins(below)) * per_step
            rows.append(row := _row(block, doubt, slope * rate, curvature * rate))
            row[_COEF:] += _times_X(slope * per_step, above) - _times_X(slope * per_step, below)
        return np.array(rows)

    def _effects(self, means: Iterator[np.ndarray]) -> Iterator[tuple[str, str, np.ndarray | None]]:
        """The name, the term and the row of each effect. A base has no row."""
        for name, _, levels, base in self.variables:
            if levels is None:
                yield name, name, next(means)
                continue
            own = [next(means) for _ in levels.labels]
            for level, (label, row) in enumerate(zip(levels.texts(), own, strict=False)):
                yield f"{name}[{label}]", name, None if level == base else row - own[base]

    @quiet
    def table(self, sums: np.ndarray, features: np.ndarray, spread: Spread, of: Summary) -> Summary:
        """The effects in place of the coefficients `of` a Summary, which has these `features`."""
        effects = [*self._effects(iter(sums / sums[:, :1]))]
        shown = [own for own in effects if own[2] is not None]
        names, terms = (np.array([own[i] for own in shown], object) for i in (0, 1))
        rows = np.reshape([own[2] for own in shown], (-1, sums.shape[1]))
        if not np.isfinite(rows).all():
            raise ValueError("An effect overflows, or no row with weight has its column. Check X.")
        ones = rows[:, _INTERCEPT]
        shifted = rows[:, _COEF:][:, features] - np.outer(ones, spread.bread.shift)
        covariance, unknown = spread.covariance(shifted, ones)
        unknown |= rows[:, _DOUBT] != 0
        variances = np.where(unknown, np.inf, covariance.diagonal())
        covariance[unknown] = covariance[:, unknown] = 0.0
        np.fill_diagonal(covariance, variances)
        return replace(
            of,
            title=f"Average marginal effects of {of.title}",
            names=names,
            terms=terms,
            coef=rows[:, _VALUE],
            stderr=np.sqrt(variances),
            covariance=covariance,
            reference_levels=tuple(name for name, _, row in effects if row is None),
            aliased=(),
            separated=(),
            f_statistic=None,
            df_model=None,
            notes=("inf: the data does not determine this effect.",) * bool(unknown.any()),
        )
