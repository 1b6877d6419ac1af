"""What standard errors need of an absorbed fit.

Its coefficients, residuals and covariance are those of a fit to the within rows, with no intercept.
Only the count of its parameters differs.
"""

from collections.abc import Collection
from functools import partial

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.data.source import Source
from fastreg.data.views.basic import Transformed
from fastreg.data.views.clusters import CLUSTERS
from fastreg.kernels.vector.simd import aligned_zeros, padded
from fastreg.solvers.absorb.effects import Demeaning
from fastreg.solvers.absorb.panel import Panel


def _demeaned(panel: Panel, demeaning: Demeaning, effects: np.ndarray, block: Block) -> Block:
    return panel.part(block).less(demeaning.shift, effects).block


def _with_offset(panel: Panel, demeaning: Demeaning, effects: np.ndarray, block: Block) -> Block:
    """For a Poisson fit, whose effects of y are what the within X leaves of the margin."""
    rows = panel.part(block)
    X = rows.less(demeaning.shift, effects).X
    kept = demeaning.counted.take(rows.levels, mode="clip").all(axis=1)
    offset = block.extras.get("offset", 0.0) + demeaning.effects[rows.levels, -1].sum(axis=1)
    extras = {**block.extras, "offset": frozen(offset)}
    return rows.block._replace(X=X, weight=frozen(block.full_weight() * kept), extras=extras)


def within_rows(source: Source, panel: Panel, demeaning: Demeaning, is_poisson: bool) -> Source:
    effects = aligned_zeros(panel.n_levels + 1, padded(q := len(demeaning.shift)))
    effects[:, :q] = demeaning.effects
    step = partial(_with_offset if is_poisson else _demeaned, panel, demeaning, effects)
    view = Transformed(source, step)
    p = len(panel.features)
    columns = {"n_features": p, "row_size": p + len(panel.spans), "feature_names": panel.names}
    return view.changed(**columns, coding=None, is_sparse=False)


def nested_factors(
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
