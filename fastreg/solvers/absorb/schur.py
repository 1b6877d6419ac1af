"""The equations of the later factors, once the first is eliminated: their Schur complement.

It can always be applied through the table of pairs. Where each level of the first factor meets few
others, as a worker meets few firms, it is smaller than that table, and is formed. Factors of few
levels, such as years, then get dense columns.
"""

from functools import reduce
from operator import iadd

import numpy as np

from fastreg.data.threads import map_in_order
from fastreg.kernels.absorb.schur import Complement, form_complement, spread_columns, spread_effects
from fastreg.kernels.vector.simd import aligned_zeros, padded
from fastreg.solvers.absorb.laplacian import level_table, reciprocal
from fastreg.solvers.absorb.pairs import Pairs, Table

_MOST_DENSE = 64  # levels
_MOST_FILL = 0.5  # of the table's entries: the most in the dense columns, and in the listed pairs
_AMPLE = 2**21  # entries; beyond these the share falls to a sixteenth, to spare memory
_WORTH_A_THREAD = 2**16  # entries
_NONE = np.empty((0, 0))


class Schur:
    """Its unknowns are the rest: the effects of the levels after the first factor's."""

    def __init__(self, pairs: Pairs, weight: np.ndarray, n_jobs: int | None) -> None:
        """`weight` is that of each level."""
        first, size = pairs.spans[0].stop, len(pairs.data)
        room = min(int(_MOST_FILL * size), max(_AMPLE, size // 16))
        self._table, self._n_jobs = pairs.table, n_jobs
        self._inverse, self._weight = reciprocal(weight[:first]), weight[first:]
        n, sizes = len(self._weight), (len(weight) - span.start for span in pairs.spans[1:])
        few = next((own for own in sizes if own <= _MOST_DENSE and own * n <= room), 0)
        listed = np.empty((room, 2), np.uint32), np.empty(room)
        out = Complement(weight[first:].copy(), aligned_zeros(n, padded(few)), *listed, n - few)
        scratch = np.zeros(padded(few) + 1), np.empty(n, np.int64)
        count = form_complement(*self._table, self._inverse, *scratch, out)
        self.diagonal, self._columns, self._listed = out.diagonal, _NONE, None
        if count <= room:
            formed = Pairs([slice(0, n)], n_jobs)
            formed.insert(out.pairs[:count], out.values[:count])
            self._columns, self._listed = out.columns[:, :few].copy(), formed.table
            self._columns[n - few :] = np.triu(self._columns[n - few :], 1)

    @property
    def suits_bundles(self) -> bool:
        """Whether threads had best take a few vectors each: a product is worth one, but not two."""
        table, n = self._listed or self._table, len(self._weight)
        return len(table.data) + 8 * n >= _WORTH_A_THREAD and len(table.parts(8 * n)) == 1

    def _spread(
        self, table: Table, n_first: int, sums: np.ndarray, first: np.ndarray, by_level: np.ndarray
    ) -> np.ndarray:
        def of_part(part: tuple[int, int]) -> np.ndarray:
            out = aligned_zeros(*by_level.shape)
            spread_effects(*table, self._inverse[:n_first], *part, sums, first, by_level, out)
            return out

        return reduce(iadd, map_in_order(of_part, table.parts(8 * len(by_level)), self._n_jobs))

    def collected(self, sums: np.ndarray, first: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """The later levels' sums of the effects, once `first` has the best for its `sums`.

        Those two are tables of levels, or empty for zeros. `rest` has a vector in each row.
        """
        met = self._spread(self._table, len(self._inverse), sums, first, level_table(rest))
        out = self._weight * rest
        out += met.T[: len(rest)]
        return out

    def times(self, rest: np.ndarray) -> np.ndarray:
        if self._listed is None:
            return self.collected(_NONE, _NONE, rest)
        met = self._spread(self._listed, 0, _NONE, _NONE, by_level := level_table(rest))
        spread_columns(self._columns, by_level, met)
        out = self.diagonal * rest
        out += met.T[: len(rest)]
        return out
