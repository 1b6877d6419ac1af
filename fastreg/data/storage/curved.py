"""Splines, and slopes by level, beside numbers and cells. No basis is formed.

A block holds each spline's argument alone. The kernels compute its few values that are not zero,
as a band of slots. There is a slot for each B-spline of each level. What is summed by slot is
spread over the features afterwards, on small matrices.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastreg.data.storage.base import Coefficients, Curves, Index, Run, Storage, Stored, frozen
from fastreg.data.storage.coded import Coded
from fastreg.data.storage.sparse import Sparse, make_csr
from fastreg.data.storage.spline import CONSTANT, Tables
from fastreg.kernels.bands import (
    ROWS,
    Bands,
    add_band_products,
    add_band_sums,
    add_band_terms,
    spell_out_bands,
)
from fastreg.kernels.rows import Csr
from fastreg.kernels.vector.simd import aligned_zeros


def _slots_of(run: Run, none: int) -> np.ndarray:
    """The feature of each B-spline of each level."""
    features = run.features[:1] if run.level is None else run.features
    if run.spline is None:
        return features
    return np.where(run.spline.functions < 0, none, features[:, run.spline.functions])


def _as_bands(runs: Sequence[Run], slots: Sequence[np.ndarray], n: int) -> Bands:
    numbers: list[np.ndarray] = []
    starts: list[np.ndarray] = []

    def row_of(values: np.ndarray | None, rows: list[np.ndarray]) -> int:
        if values is None:
            return -1
        rows.append(values)
        return len(rows) - 1

    tables = [CONSTANT if run.spline is None else run.spline.tables for run in runs]
    plan, piece, slot = [], 0, 0
    for run, own, (_, pieces, *_) in zip(runs, slots, tables, strict=True):
        start = None if run.level is None else run.level * own.shape[1]
        of_x, of_scale = row_of(run.x, numbers), row_of(run.scale, numbers)
        rows = of_scale if run.x is None else of_x, of_scale, row_of(start, starts)
        plan.append((*rows, piece, len(pieces), slot))
        piece, slot = piece + len(pieces), slot + own.size
    return Bands(
        np.array(numbers, np.float64),
        np.array(starts, np.uint32).reshape(len(starts), n),
        np.array(plan, np.intp),
        *Tables(*map(np.concatenate, zip(*tables, strict=True))),
        np.empty((ROWS, len(runs)), np.intp),
        aligned_zeros(ROWS, len(runs), 4),
        np.empty(ROWS, np.int32),
        np.empty(ROWS),
    )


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

    @cached_property
    def _widths(self) -> np.ndarray:
        return np.array(
            [run.spline.degree + 1 if run.spline else 1 for run in self.X.runs], np.intp
        )

    @cached_property
    def _bands(self) -> Bands:
        return _as_bands(self.X.runs, self._slots, self.X.shape[0])

    @property
    def values(self) -> np.ndarray:
        """Those of the numeric columns. A run's are checked where they are computed."""
        return self._coded.values

    def is_finite(self) -> bool:
        return self._coded.is_finite()

    @property
    def row_size(self) -> float:
        return self._coded.row_size + int(self._widths.sum())

    def locate(self, position: int) -> tuple[int, int]:
        return self._coded.locate(position)

    def matvec(self, model: Coefficients, out: np.ndarray | None = None) -> np.ndarray:
        out = self._coded.matvec(model, out)
        for coef, margins in zip(model.coef, out, strict=False):
            add_band_terms(self._bands, np.append(coef, 0.0)[self._features], margins)
        return out

    def _weighted_sums(self, vector: np.ndarray, n_powers: int) -> np.ndarray:
        """`vector @ X` and any `vector @ X**2`, with zeros for the columns of the codes."""
        sums = np.zeros((n_powers, len(self._features)))
        add_band_sums(self._bands, frozen(vector, np.float64), sums)
        return np.array([np.bincount(self._features, own)[:-1] for own in sums])

    def transpose_matvec(self, vectors: np.ndarray) -> np.ndarray:
        own = [self._weighted_sums(vector, 1)[0] for vector in vectors]
        return self._coded.transpose_matvec(vectors) + own

    def _strip(self, y: np.ndarray, weight: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """The rows of the sandwich for the runs' features, of which `shift` moves none."""
        codes, (n, p), own = self.X.codes, self.X.shape, self._own
        dense, n_slots = np.r_[codes.numeric, p : len(shift)], len(self._features)
        sizes = n_slots, len(dense), codes.grouping.starts[-1]
        of_slots, of_numbers, of_cells = sums = [np.zeros((size, n_slots)) for size in sizes]
        weight = weight if len(weight) else frozen(np.ones(n))
        numbers = np.hstack([codes.numbers, y]) - shift[dense]
        add_band_products(self._bands, weight, numbers, codes.cells, *sums)

        slots = np.flatnonzero(self._features < p)
        places = own.searchsorted(self._features[slots]), slots
        of_feature = sp.csr_array((np.ones(len(slots)), places), (len(own), n_slots))
        of_levels = shift[:p].copy()
        of_levels[codes.numeric] = 0.0
        strip = np.empty((len(shift) + 1, n_slots))
        strip[:p] = codes.grouping.shifted(of_levels).T @ of_cells
        strip[dense], strip[own] = of_numbers, of_feature @ (of_slots + of_slots.T)
        strip[-1] = of_cells[: codes.grouping.starts[1]].sum(axis=0)
        return of_feature @ strip.T

    def sandwich(
        self, y: np.ndarray, weight: np.ndarray, shift: np.ndarray, onto: np.ndarray | None = None
    ) -> np.ndarray:
        """A spline lies between 0 and 1, so algebra can shift it. A scale may lie far from 0."""
        own, q = self._own, len(shift) + 1
        scaled = (run.features for run in self.X.runs if run.scale is not None)
        if onto is not None or any(np.append(shift[: self.X.shape[1]], 0)[f].any() for f in scaled):
            return Sparse(self.for_kernels()).sandwich(y, weight, shift, onto)
        shift, moved = shift.copy(), shift[own]
        shift[own] = 0.0
        out, strip = self._coded.sandwich(y, weight, shift), self._strip(y, weight, shift)
        if moved.any():
            totals = out[q - 1, :q].copy()
            totals[own] = strip[:, -1]
            strip -= np.outer(moved, totals)
            strip[:, own] -= np.outer(strip[:, -1], moved)
        out[own, :q], out[:q, own] = strip, strip.T
        return out

    def deviations(self, shift: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
        if shift[self._own].any():
            return Sparse(self.for_kernels()).deviations(shift, weight)
        *of_codes, full = self._coded.deviations(shift, weight)
        own = self._weighted_sums(weight if len(weight) else np.ones(self.X.shape[0]), 2)
        return *(own + of_codes), full

    def rows(self, index: Index) -> Curves:
        def some(values: np.ndarray | None) -> np.ndarray | None:
            return None if values is None else frozen(values[index])

        runs = (Run(some(run.level), some(run.x), some(run.scale), *run[3:]) for run in self.X.runs)
        return Curves(self._coded.rows(index), tuple(runs))

    def columns(self, index: np.ndarray) -> Stored:
        if (np.diff(index) <= 0).any():
            return Sparse(self.for_kernels()).columns(index)
        places = np.full(self.X.shape[1], len(index))
        places[index] = np.arange(len(index))
        codes, runs = self.moved(places, len(index))
        runs = tuple(run for run in runs if (run.features < len(index)).any())
        return Curves(codes, runs) if runs else codes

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
        (n, p), rest = self.X.shape, self._coded.for_kernels()
        room = n * int(self.row_size)
        data, indices, indptr = np.empty(room), np.empty(room, np.uint32), np.zeros(n + 1, np.int64)
        spell_out_bands(rest, self._bands, self._widths, self._features, data, indices, indptr)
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
