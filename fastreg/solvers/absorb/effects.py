"""What a fit keeps of its absorbed factors: Effects to predict, and a Demeaning for its errors."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.design.coding import Coding
from fastreg.data.design.levels import Levels
from fastreg.kernels.twofold import add_doubles
from fastreg.solvers.absorb.panel import Panel
from fastreg.solvers.absorb.samples import Samples
from fastreg.solvers.absorb.within import Within
from fastreg.solvers.linalg.intercept import exact_intercepts
from fastreg.solvers.linalg.twofold import widened
from fastreg.solvers.solution import Solution
from fastreg.solvers.statistics.moments import Moments


class Effects(NamedTuple):
    columns: tuple[int, ...]  # levels are numbered as in a Panel of these
    values: np.ndarray  # (targets, levels)


@dataclass(frozen=True, eq=False)
class Demeaning:
    """The lasting part of a `Within`, whose names it keeps."""

    shift: np.ndarray
    effects: np.ndarray  # (levels + 1, features + targets)
    moments: Moments
    noise: np.ndarray
    counted: np.ndarray  # (levels,): whether it has rows with weight, and a finite optimum
    n_sets: int  # connected sets of the first two factors
    weight: float  # of the rows in those levels that are not separated
    value: np.ndarray  # each target's summed loss
    samples: Samples | None = None  # None if the fit has no errors, or comes from version 0.2
    null_value: np.ndarray | None = None  # which kept these two of all the rows, as in a Sample
    saturated: float = 0.0
    least_slope: float | None = None  # of a row that counts, if features or effects separate some

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickles of version 0.2 call `weight` by another name."""
        vars(self).update(
            {"weight" if key == "n_observations" else key: state[key] for key in state}
        )

    @classmethod
    def of(
        cls,
        within: Within,
        counted: np.ndarray,
        weight: float,
        value: np.ndarray,
        samples: Samples | None,
        least_slope: float | None = None,
    ) -> "Demeaning":
        effects = np.ascontiguousarray(within.effects[:, : len(within.shift)])
        is_root = within.sets == np.arange(len(within.sets))
        n_sets = int((is_root & counted[: len(is_root)]).sum())
        kept = within.shift, effects, within.moments, within.noise
        return cls(*kept, counted, n_sets, weight, value, samples, least_slope=least_slope)

    def n_parameters(
        self,
        panel: Panel,
        counted: np.ndarray,
        n_singletons: int,
        nested: frozenset[int] = frozenset(),
    ) -> int:
        """The degrees of freedom that the effects take, if the `nested` factors take none.

        `counted` and `n_singletons` are those of a Sample.
        It is exact for one or two factors. For more, or with any nested, it is fixest's count.
        """
        if len(panel.spans) == 2 and not nested:  # each singleton took one with it
            return int(self.counted.sum()) - self.n_sets - n_singletons
        sizes = [int(counted[span].sum()) for span in panel.spans]
        return 1 + sum(size - 1 for factor, size in enumerate(sizes) if factor not in nested)


class AbsorbedFit(NamedTuple):
    solution: Solution
    coding: Coding
    effects: Effects
    demeaning: Demeaning
    totals: np.ndarray | None = None  # in each Sample, the `null_value` of any endogenous columns

    def of_levels(self, kept: np.ndarray) -> "AbsorbedFit":
        """The fit without the other levels, which then count as unknown."""
        if kept.all():
            return self
        solution, coding, (columns, values), demeaning, totals = self
        panel, levels = Panel(coding, columns), dict(coding.levels)
        for j, span in zip(columns, panel.spans, strict=True):
            labels, own = levels[j].labels, kept[span]
            blank = levels[j].blank and bool(own[-1])
            levels[j] = Levels(labels[own[: len(labels)]], levels[j].declared, blank)
        gone = np.sort(panel.dummies[~kept])
        moved: dict[str, Any] = {
            name: tuple(int(i - gone.searchsorted(i)) for i in getattr(coding, name))
            for name in ("held", "absent", "aliased")
        }
        effects, counted = demeaning.effects[np.append(kept, True)], demeaning.counted[kept]
        if (samples := demeaning.samples) is not None:
            by_rows, by_weight = (each._replace(counted=each.counted[kept]) for each in samples)
            samples = by_rows, by_weight
        return AbsorbedFit(
            solution,
            replace(coding, levels=levels, **moved),
            Effects(columns, np.ascontiguousarray(values[:, kept])),
            replace(demeaning, effects=effects, counted=counted, samples=samples),
            totals,
        )


def centre(values: np.ndarray, panel: Panel, weight: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """Give each factor's `values` a weighted mean of 0, in place, and return what that took.

    Nothing compares two connected sets, so the second factor is centred within each of them.
    """
    if len(panel.spans) > 1:
        first, second = panel.spans[:2]
        totals = np.bincount(sets[second], weight[second], len(sets))
        for own in values:
            sums = np.bincount(sets[second], weight[second] * own[second], len(sets))
            means = np.divide(sums, totals, out=np.zeros(len(sets)), where=totals > 0)
            own[first] += means[sets[first]]
            own[second] -= means[sets[second]]
    taken = np.zeros(len(values))
    for span in panel.spans:
        mean = values[:, span] @ (weight[span] / weight[span].sum())
        values[:, span] -= mean[:, None]
        taken += mean
    return taken


def intercepts(
    coef: np.ndarray, shift: np.ndarray, taken: np.ndarray, first: np.ndarray, fit_intercept: bool
) -> np.ndarray:
    """The intercepts of a model of the shifted [X y], once `taken` has left its effects.

    Whatever the intercepts cannot hold goes to the effects of the `first` factor, in place.
    """
    exact = np.ascontiguousarray(exact_intercepts(widened(coef), widened(shift)))
    add_doubles(taken, exact)
    intercept = exact[0].copy() if fit_intercept else np.zeros(len(coef))
    first += ((exact[0] - intercept) + exact[1])[:, None]
    return intercept
