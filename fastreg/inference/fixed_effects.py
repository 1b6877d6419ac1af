"""The Fit of a model with fixed effects.

Its coefficients, residuals and covariance are those of a fit to the within rows, with no intercept.
Only the counts of its observations and parameters differ. As in fixest, a GLM's bread is the
expected information under every covariance.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.block import UNWEIGHTED, Block, frozen
from fastreg.data.source import Source, Transformed
from fastreg.data.views.clusters import CLUSTERS
from fastreg.inference.bread import Bread
from fastreg.inference.fit import (
    COUNTS,
    Fit,
    presumed_unweighted,
    require_freedom,
    require_same_weight,
)
from fastreg.inference.least_squares import Squares
from fastreg.inference.likelihood import likelihood_figures
from fastreg.kernels.vector.simd import aligned_zeros, padded
from fastreg.solvers.absorb.effects import Demeaning
from fastreg.solvers.absorb.panel import Panel, marked
from fastreg.solvers.absorb.samples import Optimum, Sample, measure_samples, without_separated
from fastreg.solvers.absorb.within import factor_of
from fastreg.solvers.losses.families import Family
from fastreg.solvers.solution import Solution, Status

_FEW_ROWS = 2**14  # in a block, for a pass that usually ends after the first


def absorbed_fit(
    demeaning: Demeaning,
    panel: Panel,
    factors: Sequence[Any],
    clusters: Collection[int],
    solution: Solution,
    target: int,
    family: Family | None,
    counts: bool,
    rows: Source | None,
) -> Fit:
    """The Fit of one target, of least squares unless there is a `family`.

    `factors` names the factors. `clusters` numbers those by which the rows are clustered.
    """
    if rows is not None and family is not None:
        (coef,), p = solution.coef, len(panel.features)
        model = demeaning.shift[:p], coef, demeaning.effects @ np.append(-coef, 1.0)
        rows = without_separated(rows, panel, family, demeaning.least_slope, *model)
    sample, notes = _sample(demeaning, panel, family, counts, rows)
    bread = Bread(demeaning.moments, False, factor_of(demeaning.moments, demeaning.noise))
    count = partial(demeaning.n_parameters, panel, sample.counted, sample.n_singletons)
    n, n_effects = sample.n_observations, count(frozenset())
    require_freedom(n, rank := bread.rank + n_effects)
    value, null = float(demeaning.value[target]), float(sample.null_value[target])
    figures_of = None
    if family is None:
        sums, within = (demeaning.value, sample.null_value), demeaning.moments.centring(False)
        squares = Squares(*sums, n, rank, bread.rank, sample.constant, within=within.y_squares)
        dispersion, figures = value / (n - rank), (figures_of := squares.figures)(target)
    else:
        dispersion = sample.dispersion
        likelihood = sample.constant - value if np.isfinite(sample.constant) else None
        figures = likelihood_figures(family, 2 * value, 2 * null, likelihood, rank, dispersion)

    nested = frozenset() if rows is None else _nested(rows, panel, sample.counted, clusters)
    sizes = [
        f"{name!r} ({sample.counted[span].sum():,} levels"
        + (", nested in the clusters)" if factor in nested else ")")
        for factor, (name, span) in enumerate(zip(factors, panel.spans, strict=True))
    ]
    notes.append(f"Absorbed: {', '.join(sizes)}. A column that they explain is undetermined.")
    if sample.n_singletons:
        notes.append(f"Left out: {sample.n_singletons:,} singletons, each alone in a level.")
    if n_separated := np.sum(~demeaning.counted):
        notes.append(f"Left out: the rows of {n_separated:,} levels that separate the outcomes.")
    if demeaning.least_slope is not None:
        notes.append("Left out: the rows that features or effects separate.")
    elif solution.status is Status.SEPARATED and (solution.separating or not n_separated):
        notes.append("Some rows are separated. They have no score, but count as observations.")
    if rows is not None:
        rows = _within_rows(rows, panel, demeaning, sample, family is not None)
    return Fit(
        coef=solution.coef[target],
        intercept=0.0,
        bread=bread,
        loss=family,
        dispersion=dispersion,
        n_observations=n,
        n_parameters=rank,
        n_nested=n_effects - count(nested),
        rows=rows,
        weight=demeaning.weight,
        value=value,
        lacks_count=demeaning.samples is None,
        figures=figures,
        figures_of=figures_of,
        separated=solution.separating,
        notes=tuple(notes),
    )


def _sample(
    demeaning: Demeaning, panel: Panel, family: Family | None, counts: bool, rows: Source | None
) -> tuple[Sample, list[str]]:
    """The rows that count, and any notes on them. Version 0.2 stored only the sums of all rows."""
    if demeaning.samples is not None:
        return demeaning.samples[counts], []
    if rows is not None:
        glm = None if family is None else Optimum(family, demeaning.value[0])
        weight, samples = measure_samples(rows, panel, demeaning.counted, glm)
        require_same_weight(weight, demeaning.weight)
        return samples[counts], []
    notes = ["Any singletons count as observations, unless the rows of the fit are passed."]
    if not counts:
        notes.insert(0, presumed_unweighted(demeaning.weight, demeaning.moments.n_rows))
    assert demeaning.null_value is not None
    figures = demeaning.weight, demeaning.null_value, demeaning.saturated
    return Sample(demeaning.counted, 0, *figures), notes


class _Demeaner(NamedTuple):
    panel: Panel
    shift: np.ndarray
    effects: np.ndarray  # padded
    of_margin: np.ndarray | None  # a GLM's effects, beside its within features
    uncounted: np.ndarray | None  # this and the next are `marked` levels
    separated: np.ndarray | None

    def within(self, block: Block) -> Block:
        """The block without its effects. A GLM keeps its y, and has them in its offset."""
        rows, extras = self.panel.part(block), dict(block.extras)
        within = rows.less(self.shift, self.effects).block
        if self.uncounted is not None:
            extras[COUNTS] = rows.only(extras.get(COUNTS, UNWEIGHTED), self.uncounted)
        if self.of_margin is None:
            return within._replace(extras=extras)
        extras["offset"] = frozen(extras.get("offset", 0.0) + rows.total(self.of_margin))
        weight = rows.only(block.weight, self.separated)
        return within._replace(y=block.y, weight=weight, extras=extras)


def _within_rows(
    source: Source, panel: Panel, demeaning: Demeaning, sample: Sample, is_glm: bool
) -> Source:
    p, q = len(panel.features), len(demeaning.shift)
    effects = aligned_zeros(panel.n_levels + 1, padded(q))
    effects[:, :q] = demeaning.effects
    of_margin = effects[:, p].copy() if is_glm else None
    levels = marked(sample.counted), marked(demeaning.counted)
    step = _Demeaner(panel, demeaning.shift, effects, of_margin, *levels).within
    columns = {"n_features": p, "row_size": p + len(panel.spans), "feature_names": panel.names}
    return Transformed(source, step).changed(**columns, coding=None, is_sparse=False)


class _Homes:
    """For each factor and clustering: the cluster of each level, until one is found in two."""

    def __init__(self, cases: Iterable[tuple[int, str]], n_levels: int) -> None:
        self.met = np.zeros(n_levels + 1, bool)
        self.open: dict[tuple[int, str], Any] = dict.fromkeys(cases)

    def add(self, case: tuple[int, str], levels: np.ndarray, labels: np.ndarray) -> None:
        home = np.zeros(len(self.met), labels.dtype) if self.open[case] is None else self.open[case]
        home = self.open[case] = home.astype(np.result_type(home, labels), copy=False)
        new = ~self.met[levels]
        home[levels[new]] = labels[new]
        if (home[levels] != labels).any():
            del self.open[case]

    def merged(self, spans: list[slice], other: "_Homes") -> "_Homes":
        self.open = {case: own for case, own in self.open.items() if case in other.open}
        for case in [*self.open]:
            span = spans[case[0]]
            levels = span.start + np.flatnonzero(other.met[span])
            self.add(case, levels, other.open[case][levels])
        self.met |= other.met
        return self


def _homes(panel: Panel, counted: np.ndarray, cases: list[tuple[int, str]], rows: Source) -> _Homes:
    homes = _Homes(cases, panel.n_levels)
    for block in rows.blocks(_FEW_ROWS if rows.seekable else None):
        levels = panel.levels(block)
        kept = np.flatnonzero((block.full_weight() > 0) & counted[levels].all(axis=1))
        for factor, role in [*homes.open]:
            homes.add((factor, role), levels[kept, factor], block.extras[role][kept])
        homes.met[levels[kept]] = True
        if not homes.open:
            break
    return homes


def _nested(
    source: Source, panel: Panel, counted: np.ndarray, known: Collection[int]
) -> frozenset[int]:
    """The factors that have each level within one cluster, beside those `known` to.

    It reads until the others are all ruled out, which is usually within one block.
    """
    roles = [role for role in CLUSTERS if role in source.extra_names]
    factors = [factor for factor in range(len(panel.spans)) if factor not in known]
    if not (cases := list(product(factors, roles))):
        return frozenset(known)
    work = partial(_homes, panel, np.append(counted, False), cases)
    homes = source.reduce_parts(work, lambda ours, theirs: ours.merged(panel.spans, theirs))
    return frozenset([*known, *(factor for factor, _ in homes.open)])
