"""The terms of a polynomial expansion: how many there are, which is which, and their values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import groupby
from typing import Any, NoReturn

import numpy as np

from fastreg.data.block import Block, column_label, frozen
from fastreg.data.memory import require_memory
from fastreg.data.storage.sparse import from_scipy
from fastreg.kernels.layout import strictly_sorted
from fastreg.kernels.polynomial import dense_products, sparse_products
from fastreg.kernels.rows import Csr
from fastreg.kernels.vector.simd import LANES

FEWER_TERMS = "Lower `degree`, set `interaction_only=True`, or use fewer features."


@dataclass(frozen=True)
class Monomials:
    """The bias if asked for, then every product of `lowest` to `highest` features."""

    n_features: int
    lowest: int  # at least 1
    highest: int
    distinct: bool  # whether a term holds a feature at most once
    bias: bool

    def __post_init__(self) -> None:
        if (count := self._up_to(self.highest, self.n_features)) >= 2**63:
            raise ValueError(
                f"Degree {self.highest} on {self.n_features:,} features makes at least "
                f"{Decimal(count):.1e} columns, too large a number to index. {FEWER_TERMS}"
            )

    def __str__(self) -> str:
        return f"Degree {self.highest} on {self.n_features:,} features ({self.width:,} columns)"

    def _up_to(self, degree: int, n_values: int) -> int:
        """The number of terms from degree 0 on. Beyond 2**64 it may be too low."""
        if self.distinct:
            return sum(math.comb(n_values, d) for d in range(min(degree, n_values, 64) + 1))
        return math.comb(n_values + degree, degree)

    def count(self, n_values: int) -> int:
        """The values stored for a row that stores `n_values` itself."""
        below = self._up_to(self.lowest - 1, n_values)
        return self.bias + self._up_to(self.highest, n_values) - below

    @cached_property
    def width(self) -> int:
        return self.count(self.n_features)

    @cached_property
    def _first(self) -> int:
        return self._up_to(self.lowest - 1, self.n_features)

    @cached_property
    def heads(self) -> np.ndarray:
        """The table that `fastreg.kernels.polynomial` describes."""
        p = self.n_features
        top = min(self.highest, p) if self.distinct else self.highest
        require_memory(8.0 * (top + 1) * (p + 1), str(self), FEWER_TERMS)
        heads, end = np.zeros((top + 1, p + 1), np.int64), 1
        for d in range(1, top + 1):
            runs = end - heads[d - 1, self.distinct : p + self.distinct]
            heads[d] = np.cumsum(np.append(end, runs))
            end = heads[d, p]
        return frozen(heads)

    def factors(self, columns: np.ndarray) -> np.ndarray:
        """The features that each of these columns multiplies, in rising order after any -1s."""
        heads = self.heads
        places = np.where(columns < self.bias, 0, columns - self.bias + self._first)
        factors = np.full((len(columns), len(heads) - 1), -1)
        for d in range(len(heads) - 1, 0, -1):
            here = places >= heads[d, 0]
            factors[here, -d] = i = heads[d].searchsorted(places[here], "right") - 1
            places[here] -= heads[d, i] - heads[d - 1, i + self.distinct]
        return factors

    def columns(self, factors: np.ndarray) -> np.ndarray:
        """The inverse of `factors`, along the last axis."""
        heads, places = self.heads, np.zeros(factors.shape[:-1], np.int64)
        for d in range(1, len(heads)):
            steps = heads[d, :-1] - heads[d - 1, self.distinct :][: self.n_features]
            places += np.append(steps, 0)[factors[..., -d]]
        return np.where(places > 0, places + self.bias - self._first, 0)

    def powers(self) -> np.ndarray:
        """(columns, features): the exponent of each feature in each column."""
        size = self.width * (self.n_features + len(self.heads))
        require_memory(8.0 * size, f"{self}: the table of powers", FEWER_TERMS)
        columns = np.arange(self.width)
        powers = np.zeros((self.width, self.n_features), np.int64)
        for features in self.factors(columns).T:
            powers[columns, features] += features >= 0
        return powers

    def names(self, features: Sequence[str] | np.ndarray) -> np.ndarray:
        """Such as "1", "a", "a^2 b"."""
        size = self.width * (100.0 + 50 * len(self.heads))
        require_memory(size, f"{self}: the list of names", FEWER_TERMS)

        def name(factors: list[int]) -> str:
            powers = [(features[i], len(list(run))) for i, run in groupby(factors) if i >= 0]
            return " ".join(f"{f}^{power}" if power > 1 else f"{f}" for f, power in powers) or "1"

        return np.array([name(row) for row in self.factors(np.arange(self.width)).tolist()], object)

    def _plan(self, limit: float) -> tuple[np.ndarray, int, int, int, float]:
        return self.heads, int(self.distinct), int(self.bias), self._first, limit

    def _scratch(self, n_values: int) -> np.ndarray:
        size = self._up_to(self.highest, n_values) + LANES
        require_memory(16.0 * size, f"{self}: one row with its lower degrees", FEWER_TERMS)
        return np.zeros(size)

    def fill_dense(self, block: Block, limit: float, out: np.ndarray) -> None:
        """Write the expanded rows to the C-contiguous `out`. Raises if a value reaches `limit`."""
        assert isinstance(block.X, np.ndarray)
        if not dense_products(block.X, *self._plan(limit), self._scratch(self.n_features), out):
            self.refuse(block, limit)

    def sparse_counts(self, X: Csr) -> np.ndarray:
        """The values stored in each expanded row."""
        lengths = np.diff(X.indptr)
        counts = np.bincount(lengths)
        for length in np.flatnonzero(counts).tolist():
            counts[length] = self.count(length)
        return counts[lengths]

    def fill_sparse(self, block: Block, limit: float, data: np.ndarray, indices: Any) -> None:
        """As `fill_dense`, into arrays as long as the sum of `sparse_counts`."""
        X = block.X
        assert isinstance(X, Csr)
        if not strictly_sorted(X.indices, X.indptr):
            X = from_scipy(block.storage.matrix().sorted_indices())
        longest = int(np.diff(X.indptr).max(initial=0))
        terms = self._scratch(longest)
        scratch = terms, np.empty(len(terms), np.int64), np.empty(longest + 1, np.int64)
        if not sparse_products(X, *self._plan(limit), *scratch, data, indices):
            self.refuse(block, limit)

    def refuse(self, block: Block, limit: float) -> NoReturn:
        block.require_finite()
        X = abs(block.storage.matrix())
        row, column = np.unravel_index(X.argmax(), X.shape)
        label = column_label(int(column), block.column_names)
        raise ValueError(
            f"Polynomial features of degree {self.highest} overflow: X reaches {X.max():.3g} in "
            f"size at row {block.origin[row]}, column {label} (counting from 0), and products "
            f"must stay below {limit:.2g}. Scale X to about [-1, 1] first, or lower `degree`."
        )
