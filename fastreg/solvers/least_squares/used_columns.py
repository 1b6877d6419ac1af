"""Sparse rows without their empty columns, as of a few documents over a large vocabulary.

Every solver keeps vectors with an entry for each column, which may outweigh X itself.
"""

from dataclasses import replace

import numpy as np

from fastreg.data import as_source
from fastreg.data.source import Source
from fastreg.data.storage.sparse import make_csr
from fastreg.solvers import choose
from fastreg.solvers.objective import Objective

_MODERATE = 1e30  # no error names a column of such values, so their numbers may change


def without_empty_columns(
    source: Source, objective: Objective
) -> tuple[Source, Objective, np.ndarray | slice]:
    """The same problem in the columns that hold a value, and which those are.

    The rows are copied only where they are smaller than a few such vectors.
    """
    whole, p = (source, objective, slice(None)), source.n_features
    if not choose.has_few_entries(source):
        return whole
    block = source.read(slice(None))
    X = block.storage.matrix()
    sizes = np.abs(np.concatenate([X.data, block.weight], dtype=np.float64))
    if not X.nnz or not ((sizes < _MODERATE) & ((sizes > 1 / _MODERATE) | (sizes == 0))).all():
        return whole
    is_used = np.zeros(p, bool)
    is_used[X.indices] = True
    used, places = np.flatnonzero(is_used), np.empty(p, np.uint32)
    places[used] = np.arange(len(used))
    narrow = as_source(block._replace(X=make_csr(X.data, places[X.indices], X.indptr, len(used))))
    factors = None if objective.factors is None else objective.factors_for(p)[used]
    settings = {name: getattr(source, name) for name in ("n_jobs", "verbose", "counters")}
    return narrow.with_settings(**settings), replace(objective, factors=factors), used
