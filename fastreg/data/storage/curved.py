"""Splines, and slopes by level, beside numbers and cells. No basis is formed.

A block holds each spline's argument alone. Its few values that are not zero are computed for some
rows at a time, as bands over slots: one slot for each B-spline of each level. What is summed by
slot is spread over the features afterwards, on small matrices.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastreg.data.storage.base import Coefficients, Curves, Index, Run, Storage, frozen
from fastreg.data.storage.coded import Coded
from fastreg.data.storage.sparse import Sparse, make_csr
from fastreg.kernels.bands import (
    Bands,
    add_band_products,
    add_band_sums,
    add_band_terms,
    fill_band,
    spell_out_bands,
)
from fastreg.kernels.rows import Csr

_IN_CACHE = 2**14  # bands that are computed at once
_UNSCALED = frozen(np.empty(0))


def _slots_of(run: Run, none: int) -> np.ndarray:
    """The feature of each B-spline of each level."""
    if run.spline is None:
        return run.features
    functions = run.spline.functions
    return np.where(functions < 0, none, run.features[:, functions])


def _in_fours(run: Run) -> list[tuple[int, Any]]:
    """For each of its bands, the width, and the arguments of `fill_band` that describe a spline."""
    if run.spline is None:
        return [(1, None)]
    firsts, (breaks, origins, polynomials) = run.spline.local
    found: list[tuple[int, Any]] = []
    for start in range(0, polynomials.shape[2], 4):
        own, four = polynomials[..., start : start + 4], np.zeros((*polynomials.shape[:2], 4))
        four[..., : own.shape[2]] = own
        tables = breaks, origins, four, (firsts + start).astype(np.uint32)
        found.append((own.shape[2], (run.spline.period, *map(frozen, tables))))
    return found


class Curved(Storage):
    X: Curves
    is_sparse = True
    residual_gradient = Coded.residual_gradient

    @cached_property
    def _coded(self) -> Coded:
        return Coded(self.X.codes)

    @cached_property
    def _slots(self) -> list[np.ndarray]:
        return [_slots_of(run, self.X.shape[1]) for run in self.X.runs]

    @cached_property
    def _features(self) -> np.ndarray:
        """The feature of each slot, or p for none."""
        return np.concatenate([*self._slots, [self.X.shape[1]] * 3], axis=None)

    @cached_property
    def _own(self) -> np.ndarray:
        """The features that the runs fill."""
        return np.unique(self._features)[:-1]

    def _bands(self, at_once: bool = False) -> Iterator[tuple[slice, Bands]]:
        """The runs' values, for as many rows at a time as stay in cache."""
        starts = np.cumsum([0, *(slots.size for slots in self._slots)]).tolist()
        plan = [
            (run, start, slots.shape[1], *band)
            for run, start, slots in zip(self.X.runs, starts, self._slots, strict=False)
            for band in _in_fours(run)
        ]
        n, widths = self.X.shape[0], np.array([band[3] for band in plan], np.intp)
        step = max(1, n) if at_once else max(256, _IN_CACHE // len(plan))
        for top in range(0, max(1, n), step):
            rows, shape = slice(top, top + step), (len(plan), min(step, n - top))
            bands = Bands(np.empty(shape, np.uint32), np.zeros((*shape, 4)), widths)
            for (run, start, stride, _, spline), firsts, values in zip(
                plan, *bands[:2], strict=True
            ):
                firsts[:] = start if run.level is None else start + run.level[rows] * stride
                scale = _UNSCALED if run.scale is None else frozen(run.scale[rows], np.float64)
                if run.x is None:
                    values[:, 0] = scale
                else:
                    fill_band(frozen(run.x[rows], np.float64), scale, firsts, values, *spline)
            yield rows, bands

    @property
    def values(self) -> np.ndarray:
        """Those of the numeric columns. A run's are checked where they are computed."""
        return self._coded.values

    def is_finite(self) -> bool:
        return self._coded.is_finite()

    @property
    def row_size(self) -> float:
        widths = (1 if run.spline is None else run.spline.degree + 1 for run in self.X.runs)
        return self._coded.row_size + sum(widths)

    def locate(self, position: int) -> tuple[int, int]:
        return self._coded.locate(position)

    def matvec(self, model: Coefficients, out: np.ndarray | None = None) -> np.ndarray:
        out = self._coded.matvec(model, out)
        by_slot = [np.append(coef, 0.0)[self._features] for coef in model.coef]
        for rows, bands in self._bands():
            for coef, margins in zip(by_slot, out, strict=False):
                add_band_terms(bands, coef, margins[rows])
        return out

    def _weighted_sums(self, vectors: np.ndarray, squared: bool = False) -> np.ndarray:
        """`vectors @ X` or `vectors @ X**2`, with zeros for the columns of the codes."""
        sums = np.zeros((len(vectors), len(self._features)))
        for rows, bands in self._bands():
            if squared:
                np.square(bands.values, out=bands.values)
            for vector, own in zip(vectors, sums, strict=True):
                add_band_sums(bands, frozen(vector[rows], np.float64), own)
        return np.array([np.bincount(self._features, own)[:-1] for own in sums])

    def transpose_matvec(self, vectors: np.ndarray) -> np.ndarray:
        return self._coded.transpose_matvec(vectors) + self._weighted_sums(vectors)

    def sandwich(
        self, y: np.ndarray, weight: np.ndarray, shift: np.ndarray, onto: np.ndarray | None = None
    ) -> np.ndarray:
        if onto is not None or shift[self._own].any():
            return Sparse(self.for_kernels()).sandwich(y, weight, shift, onto)
        codes, (n, p), own = self.X.codes, self.X.shape, self._own
        dense, n_slots = np.r_[codes.numeric, p : len(shift) + 1], len(self._features)
        sizes = n_slots, len(dense), codes.grouping.starts[-1]
        of_slots, of_numbers, of_cells = sums = [np.zeros((size, n_slots)) for size in sizes]
        full_weight = weight if len(weight) else frozen(np.ones(n))
        for rows, bands in self._bands():
            part = self._coded.rows(rows)
            numbers = np.column_stack([part.numbers, y[rows], np.ones(part.shape[0])])
            numbers[:, :-1] -= shift[dense[:-1]]
            add_band_products(bands, full_weight[rows], numbers, part.cells, *sums)

        slots = np.flatnonzero(self._features < p)
        places = own.searchsorted(self._features[slots]), slots
        of_feature = sp.csr_array((np.ones(len(slots)), places), (len(own), n_slots))
        of_levels = shift[:p].copy()
        of_levels[codes.numeric] = 0.0
        strip = np.empty((len(shift) + 1, n_slots))
        strip[:p] = codes.grouping.shifted(of_levels).T @ of_cells
        strip[dense], strip[own] = of_numbers, of_feature @ (of_slots + of_slots.T)
        out, strip = self._coded.sandwich(y, weight, shift), of_feature @ strip.T
        out[own, : len(shift) + 1], out[: len(shift) + 1, own] = strip, strip.T
        return out

    def deviations(self, shift: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
        if shift[self._own].any():
            return Sparse(self.for_kernels()).deviations(shift, weight)
        sums, squares, full = self._coded.deviations(shift, weight)
        vector = (weight if len(weight) else np.ones(self.X.shape[0]))[None]
        sums += self._weighted_sums(vector)[0]
        return sums, squares + self._weighted_sums(vector, squared=True)[0], full

    def rows(self, index: Index) -> Curves:
        def some(values: np.ndarray | None) -> np.ndarray | None:
            return None if values is None else frozen(values[index])

        runs = (Run(some(run.level), some(run.x), some(run.scale), *run[3:]) for run in self.X.runs)
        return Curves(self._coded.rows(index), tuple(runs))

    def columns(self, index: np.ndarray) -> Curves | Csr:
        if (np.diff(index) <= 0).any():
            return Sparse(self.for_kernels()).columns(index)
        places = np.full(self.X.shape[1], len(index))
        places[index] = np.arange(len(index))
        return self.moved(places, len(index))

    def moved(self, places: np.ndarray, width: int) -> Curves:
        """As in `Coded`."""
        features = np.append(places, width)
        runs = (run._replace(features=features[run.features]) for run in self.X.runs)
        return Curves(self._coded.moved(places, width), tuple(runs))

    def shifted(self, shift: np.ndarray) -> Curves | Csr:
        codes = self.X.codes
        if np.delete(shift, codes.numeric).any():
            return Sparse(self.for_kernels()).shifted(shift)
        return self.X._replace(codes=self._coded.shifted(shift))  # type: ignore[arg-type]

    def squared(self) -> Csr:
        return Sparse(self.for_kernels()).squared()

    def for_kernels(self) -> Csr:
        (n, p), ((_, bands),) = self.X.shape, self._bands(at_once=True)
        room = n * int(self.row_size)
        data, indices, indptr = np.empty(room), np.empty(room, np.uint32), np.zeros(n + 1, np.int64)
        spell_out_bands(self._coded.for_kernels(), bands, self._features, data, indices, indptr)
        return make_csr(data[: indptr[-1]], indices[: indptr[-1]], indptr, p)

    def matrix(self) -> Any:
        return Sparse(self.for_kernels()).matrix()

    @staticmethod
    def stack(parts: Sequence[Curves]) -> Curves:
        runs = map(_stacked, zip(*(part.runs for part in parts), strict=True))
        return Curves(Coded.stack([part.codes for part in parts]), tuple(runs))


def _stacked(parts: Sequence[Run]) -> Run:
    """One product's rows, end to end. The parts may number their levels differently."""

    def joined(columns: Sequence[Any]) -> np.ndarray | None:
        return None if columns[0] is None else frozen(np.concatenate(columns))

    levels: Sequence[Any]
    levels, x, scale, (spline, *_), tables = zip(*parts, strict=True)
    features = tables[0]
    if not all(table is features or np.array_equal(table, features) for table in tables):
        features, places = np.unique(np.vstack(tables), axis=0, return_inverse=True)
        renumbered = np.split(places.ravel().astype(np.uint32), np.cumsum([*map(len, tables)]))
        levels = [own[run.levels()] for run, own in zip(parts, renumbered, strict=False)]
    return Run(joined(levels), joined(x), joined(scale), spline, features)
