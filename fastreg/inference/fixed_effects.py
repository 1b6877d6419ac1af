"""The Fit of a model with fixed effects.

Its coefficients, residuals and covariance are those of a fit to the within rows, with no intercept.
Only the counts of its observations and parameters differ.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastreg.data.block import Block, frozen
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
from fastreg.inference.least_squares import explained, normal_figures
from fastreg.inference.likelihood import likelihood_figures
from fastreg.kernels.vector.simd import aligned_zeros, padded
from fastreg.solvers.absorb.effects import Demeaning
from fastreg.solvers.absorb.panel import Panel
from fastreg.solvers.absorb.samples import Sample, measure_samples
from fastreg.solvers.absorb.within import factor_of
from fastreg.solvers.losses.families import Family
from fastreg.solvers.solution import Solution, Status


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
    sample, notes = _sample(demeaning, panel, family, counts, rows)
    bread = Bread(demeaning.moments, False, factor_of(demeaning.moments, demeaning.noise))
    n, n_effects = sample.n_observations, demeaning.n_parameters(panel, sample)
    require_freedom(n, rank := bread.rank + n_effects)
    value, null = float(demeaning.value[target]), float(sample.null_value[target])
    if family is None:
        dispersion = value / (n - rank)
        figures = normal_figures(value, null, n, rank, sample.constant)
        within = demeaning.moments.centring(False).y_squares[target]
        figures["within_r_squared"] = explained(value, within)
    else:
        dispersion = 1.0
        figures = likelihood_figures(2 * value, 2 * null, sample.constant - value, rank, dispersion)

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
        notes.append(f"Left out: the rows of {n_separated:,} levels whose y are all 0.")
    elif solution.status is Status.SEPARATED:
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
        n_nested=n_effects - demeaning.n_parameters(panel, sample, nested),
        rows=rows,
        weight=demeaning.weight,
        value=value,
        lacks_count=demeaning.samples is None,
        figures=figures,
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
        weight, samples = measure_samples(rows, panel, demeaning.counted, family)
        require_same_weight(weight, demeaning.weight)
        return samples[counts], []
    notes = ["Any singletons count as observations, unless the rows of the fit are passed."]
    if not counts:
        notes.insert(0, presumed_unweighted(demeaning.weight, demeaning.moments.n_rows))
    assert demeaning.null_value is not None
    figures = demeaning.weight, demeaning.null_value, demeaning.saturated
    return Sample(demeaning.counted, 0, *figures), notes


def _within(
    panel: Panel, demeaning: Demeaning, sample: Sample, is_glm: bool, block: Block
) -> Block:
    """The block without its effects. A GLM keeps its y, and has them in its offset."""
    rows = panel.part(block)
    within = rows.less(demeaning.shift, demeaning.effects).block
    counts = block.extras.get(COUNTS, 1.0) * rows.within(sample.counted)
    extras = {**block.extras, COUNTS: frozen(counts)}
    if not is_glm:
        return within._replace(extras=extras)
    effects = demeaning.effects[rows.levels, len(panel.features)].sum(axis=1)
    extras["offset"] = frozen(extras.get("offset", 0.0) + effects)
    weight = frozen(block.full_weight() * rows.within(demeaning.counted))
    return within._replace(y=block.y, weight=weight, extras=extras)


def _within_rows(
    source: Source, panel: Panel, demeaning: Demeaning, sample: Sample, is_glm: bool
) -> Source:
    effects = aligned_zeros(panel.n_levels + 1, padded(q := len(demeaning.shift)))
    effects[:, :q] = demeaning.effects
    step = partial(_within, panel, replace(demeaning, effects=effects), sample, is_glm)
    p = len(panel.features)
    columns = {"n_features": p, "row_size": p + len(panel.spans), "feature_names": panel.names}
    return Transformed(source, step).changed(**columns, coding=None, is_sparse=False)


def _nested(
    source: Source, panel: Panel, counted: np.ndarray, known: Collection[int]
) -> frozenset[int]:
    """The factors that have each level within one cluster, beside those `known` to.

    It reads until the others are all ruled out, which is usually within one block.
    """
    roles = [role for role in CLUSTERS if role in source.extra_names]
    factors = [factor for factor in range(len(panel.spans)) if factor not in known]
    met = np.zeros(panel.n_levels + 1, bool)
    homes: dict[str, np.ndarray] = {}  # the cluster of each level's first row
    open_cases, counted = {(f, role) for f in factors for role in roles}, np.append(counted, False)
    for block in source.blocks() if open_cases else ():
        levels = panel.levels(block)
        rows = np.flatnonzero((block.full_weight() > 0) & counted[levels].all(axis=1))
        for factor, role in sorted(open_cases):
            own, labels = levels[rows, factor], block.extras[role][rows]
            home = homes.get(role, np.zeros(len(met), labels.dtype))
            home = homes[role] = home.astype(np.result_type(home, labels), copy=False)
            home[own[~met[own]]] = labels[~met[own]]
            if (home[own] != labels).any():
                open_cases.remove((factor, role))
        met[levels[rows]] = True
        if not open_cases:
            break
    return frozenset([*known, *(factor for factor, _ in open_cases)])
