"""Product: the features of an interaction, a slope for each level, or a curve."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from fastreg.data.design.levels import UNKNOWN, Levels
from fastreg.data.formula.columns import Column
from fastreg.data.storage.spline import Spline

MOST_FEATURES = 2**24


@dataclass(frozen=True, eq=False)
class Product:
    """Each combination of levels is a cell, in C order. A cell has the spline's features, or 1."""

    levels: tuple[Levels, ...]
    spline: Spline | None = None
    fills: tuple[float, float] | None = None  # for blanks in its number, and in the spline's x

    @property
    def shape(self) -> tuple[int, ...]:
        """The levels of each factor, and last the features of a cell."""
        return *map(len, self.levels), self.spline.size if self.spline else 1

    def __len__(self) -> int:
        return math.prod(self.shape)

    def require_modest(self, title: str) -> "Product":
        if math.prod(self.shape) > MOST_FEATURES:
            sizes = " x ".join(f"{size:,}" for size in self.shape if size > 1)
            raise ValueError(
                f"{title} has {sizes} features, and a term may have {MOST_FEATURES:,}. Merge some "
                "levels, or absorb the pair as `| a^b`."
            )
        return self

    def same_as(self, other: "Product") -> bool:
        return self.spline == other.spline and all(map(Levels.same_as, self.levels, other.levels))

    def merged(self, other: "Product", title: str) -> "Product":
        """The levels of both."""
        self._require_same_knots(other, title)
        levels = tuple(a.merged(b, title) for a, b in zip(self.levels, other.levels, strict=True))
        return self if levels == self.levels else replace(self, levels=levels).require_modest(title)

    def _require_same_knots(self, other: "Product", title: str) -> None:
        if self.spline != other.spline:
            raise ValueError(f"{title} has other knots here. Give it `bounds`, and any `knots`.")

    def places_in(self, other: "Product", title: str) -> np.ndarray:
        """The number that each feature has in `other`, or `UNKNOWN`."""
        self._require_same_knots(other, title)
        pairs = zip(self.levels, other.levels, strict=True)
        found = [theirs.places_of(own, title) for own, theirs in pairs]
        grids = np.meshgrid(*found, np.arange(self.shape[-1]), indexing="ij")
        places = np.ravel_multi_index(grids, other.shape, mode="clip")
        return np.where(np.min(grids, axis=0) == UNKNOWN, UNKNOWN, places).ravel()

    def names(self, column: Column) -> Iterator[str]:
        """Such as `band[low]:sex[f]`, `region[north]:bonus` and `bs(x)[1]`."""
        owners = [factor.name for factor in column.factors]
        axes = [levels.texts() for levels in self.levels]
        if column.curve is not None:  # which also owns the factor of its `by`
            owners = [
                own if own in column.variables else column.curve.name for own in (*owners, "")
            ]
            axes.append([str(i + 1) for i in range(self.shape[-1])])
        for labels in product(*axes):
            tags = dict.fromkeys(column.variables, "")
            for owner, label in zip(owners, labels, strict=True):
                tags[owner] += f"[{label}]"
            yield ":".join(name + tag for name, tag in tags.items())
