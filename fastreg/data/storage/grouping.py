"""Grouping: small categories share one code, so that a row has fewer to look up, sum and pair.

Each combination of a group's levels is a cell. Twelve categories may become seven groups, and
their 66 pairs 21. What is summed by cell is spread over the levels afterwards, on small matrices.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy.sparse as sp

MOST_CELLS = 256  # in a group of several, so that the table of two groups stays in cache


class Grouping:
    def __init__(self, features: Sequence[np.ndarray], width: int) -> None:
        """`features` lists, for each category, the columns that can hold its 1, in rising order.

        The column `width`, one past the last, stands for none.
        """
        self.features, self.width = features, width
        self.places: dict[int, tuple[int, int]] = {}  # each category's group, and its stride there
        sizes: list[int] = []
        for category in sorted(range(len(features)), key=lambda a: -len(features[a])):
            n_levels = len(features[category])
            has_room = (g for g, size in enumerate(sizes) if size * n_levels <= MOST_CELLS)
            if (group := next(has_room, len(sizes))) == len(sizes):
                sizes.append(1)
            self.places[category] = group, sizes[group]
            sizes[group] *= n_levels
        self.starts = np.cumsum([0, *sizes])  # the first cell of each group, and last their number

    def is_like(self, other: "Grouping") -> bool:
        return self is other or all(map(np.array_equal, self.features, other.features))

    @property
    def lone_levels(self) -> np.ndarray:
        """The features of the first group's cells, if it holds one category: the largest."""
        first, *others = (own for own, (group, _) in self.places.items() if not group)
        return self.features[first][(self.features[first] < self.width) & (not others)]

    def first_cells(self, n_rows: int) -> np.ndarray:
        """The cells of rows that have each category's first level. Add `steps` to them."""
        cells = np.empty(
            (len(self.starts) - 1, n_rows), np.uint16 if self.starts[-1] <= 2**16 else np.uint32
        )
        cells[:] = self.starts[:-1, None].astype(cells.dtype)
        return cells

    def steps(self, category: int, features: np.ndarray) -> np.ndarray:
        """How far each of these features of the category moves a row's cell."""
        own = self.features[category]
        if len(own) > 1 and own[-2] - own[0] == len(own) - 2:  # a run, and one more: no search
            levels = (features - own[0]).clip(0, len(own) - 1)
        else:
            levels = own.searchsorted(features)
        return (levels * self.places[category][1]).astype(np.uint32)

    def feature_by_cell(self, category: int) -> np.ndarray:
        """The category's feature in each cell of its group, counted from the group's first."""
        (group, stride), own = self.places[category], self.features[category]
        size = self.starts[group + 1] - self.starts[group]
        return np.tile(own.repeat(stride), size // (stride * len(own)))

    def features_of(self, category: int, cells: np.ndarray) -> np.ndarray:
        """The category's feature in each row."""
        group = self.places[category][0]
        return self.feature_by_cell(category).take(cells[group] - self.starts[group])

    @cached_property
    def one_hot(self) -> sp.csr_array:
        """The row of X that each cell stands for."""
        columns = [self.feature_by_cell(category) for category in self.places]
        firsts = self.starts[[group for group, _ in self.places.values()]]
        rows = np.concatenate(
            [a + np.arange(len(own)) for a, own in zip(firsts, columns, strict=True)]
        )
        kept = (column := np.concatenate(columns)) < self.width
        entries = np.ones(kept.sum()), (rows[kept], column[kept])
        return sp.csr_array(entries, (self.starts[-1], self.width))

    def shifted(self, shift: np.ndarray) -> sp.csr_array:
        """`one_hot` for `X - shift`. A level that most rows have then cancels no digits.

        A row has one cell in each group, so any group can carry a column's shift. Its own does.
        """
        if not len(moved := np.flatnonzero(shift)):
            return self.one_hot
        groups = np.zeros(self.width + 1, np.intp)
        for category, (group, _) in self.places.items():
            groups[self.features[category]] = group
        cells = [np.arange(self.starts[group], self.starts[group + 1]) for group in groups[moved]]
        sizes = list(map(len, cells))
        entries = shift[moved].repeat(sizes), (np.concatenate(cells), moved.repeat(sizes))
        return self.one_hot - sp.csr_array(entries, self.one_hot.shape)
