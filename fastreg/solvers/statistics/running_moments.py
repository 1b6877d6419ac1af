"""The moments of a stream so far, for `partial_fit`.

Merging costs p x p however few rows a chunk has. So small chunks wait, copied, until there are
about as many rows as columns: that takes no more memory than the moments themselves. No rows
are ever stored: a pickle or a file gets `without_rows`.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastreg.data import as_source
from fastreg.data.block import Block, concatenate
from fastreg.data.design.coding import Coding
from fastreg.data.design.references import holding_references
from fastreg.data.design.steps import relabelling
from fastreg.data.source import Source
from fastreg.data.views.relabelled import sizes_in
from fastreg.solvers.statistics.measuring import measure, require_moments_fit
from fastreg.solvers.statistics.moments import Moments

_MODERATE = 1e50  # no sum of products of three such numbers overflows
_MOST_FOLDED_FEATURES = 1024  # 16 MB of moments, which a fit that did without them may store


def _is_moderate(*arrays: np.ndarray) -> bool:
    return bool(np.abs(np.concatenate(arrays, axis=None)).max() < _MODERATE)


def _copied(source: Source) -> Block:
    block = concatenate([source.read(slice(0, source.n_rows))])
    return block._replace(X=block.storage.for_kernels())


@dataclass(frozen=True, eq=False)
class RunningMoments:
    moments: Moments | None = None
    waiting: tuple[Block, ...] = ()
    n_waiting: int = 0
    coding: Coding | None = None  # of all the rows. Those that wait hold no level
    optional: bool = False  # whether a fit left the rows, and no partial_fit has followed

    @classmethod
    def of_rows(cls, source: Source, coding: Coding | None) -> "RunningMoments":
        """The rows of a fit that needed no moments, in case they are asked for."""
        block = _copied(source)
        return cls(None, (block,), block.n_rows, coding, optional=True)

    def without_rows(self) -> "RunningMoments | None":
        """The same state as moments alone. None if those are large, and nobody asked for them."""
        if not self.waiting:
            return self
        if self.optional and self.waiting[0].X.shape[1] > _MOST_FOLDED_FEATURES:
            return None
        return RunningMoments(self._plus(measure(self._waiting_rows(None))), coding=self.coding)

    def __reduce__(self) -> tuple[Any, ...]:
        if (stored := self.without_rows()) is None:
            return type(None), ()
        return RunningMoments, (stored.moments, (), 0, stored.coding)

    def __deepcopy__(self, memo: Any) -> "RunningMoments":
        return self  # it never changes

    @property
    def n_rows(self) -> int:
        return self.n_waiting + (0 if self.moments is None else self.moments.n_rows)

    def added(self, data: Source | Moments) -> "RunningMoments":
        """The state with these rows too. This one is unchanged, so a bad chunk loses nothing."""
        if self.optional:
            return replace(self, optional=False).added(data)
        if data.coding is None:
            return self._added(data)
        coding = data.coding.changed() if self.coding is None else self.coding.merged(data.coding)
        return self._widened(coding)._added(data.with_coding(coding))

    def _widened(self, coding: Coding) -> "RunningMoments":
        waiting = self.waiting
        if waiting and self.coding and not self.coding.same_features(coding):
            waiting = (relabelling(self.coding, coding)(concatenate(waiting)),)
        return replace(self, waiting=waiting, coding=coding)

    def holding_first_levels(self, fit_intercept: bool) -> "RunningMoments":
        """The same rows, which `total` and `data` show with those levels held."""
        if self.coding is None:
            return self
        sizes = sum(map(sizes_in, self.waiting), np.zeros(self.coding.n_features))
        if self.moments is not None:
            sizes += self.moments.with_coding(self.coding.changed()).sizes
        return replace(self, coding=holding_references(self.coding, sizes, fit_intercept))

    def _added(self, data: Source | Moments) -> "RunningMoments":
        if isinstance(data, Moments):
            state = replace(self, moments=self._plus(data))
            return state if _is_moderate(data.twofold_mean) else state._merged()
        if data.n_rows == 0:
            return self
        patience = max(2 * data.n_features, 256)
        if data.device or not data.seekable or data.n_rows is None or data.n_rows >= patience:
            return self._added(measure(data))
        if not self.n_rows:
            require_moments_fit(data)
        block = _copied(data)
        sizes = [block.storage.values, block.y, block.weight]
        if self.moments is not None:
            sizes.append(self.moments.twofold_mean)
        if not _is_moderate(*sizes):  # an error must come with the chunk that caused it
            return self._added(measure(data))
        state = replace(
            self, waiting=(*self.waiting, block), n_waiting=self.n_waiting + block.n_rows
        )
        return state if state.n_waiting < patience else state._merged(data.n_jobs)

    def _merged(self, n_jobs: int | None = None) -> "RunningMoments":
        return RunningMoments(self.total(n_jobs), coding=self.coding)

    def _plus(self, moments: Moments) -> Moments:
        total = moments if self.moments is None else self.moments + moments
        total.require_finite()
        return total

    def _waiting_rows(self, n_jobs: int | None) -> Source:
        rows = as_source(concatenate(self.waiting)).configured(n_jobs)
        return rows if self.coding is None else rows.coded_as(self.coding.changed())

    def total(self, n_jobs: int | None = None) -> Moments:
        """The moments of every row so far. There must be at least one."""
        total = self._plus(measure(self._waiting_rows(n_jobs))) if self.waiting else self.moments
        assert total is not None
        return total if self.coding is None else total.with_coding(self.coding)

    def data(self, n_jobs: int | None = None) -> Source | Moments:
        """What to solve from: the rows themselves while all of them wait, as they may be wide."""
        if self.moments is not None:
            return self.total(n_jobs)
        if self.coding is None or not self.coding.held:
            return self._waiting_rows(n_jobs)
        held = relabelling(self.coding.changed(), self.coding)(concatenate(self.waiting))
        return as_source(held).configured(n_jobs).coded_as(self.coding)
