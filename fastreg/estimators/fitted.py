"""Fitted: all that a model keeps from its fit, beside public attributes such as `coef_`."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.views.monomials import Monomials
from fastreg.estimators.inputs import Inputs
from fastreg.estimators.search import Search
from fastreg.inference.likelihood import Likelihood
from fastreg.solvers.absorb.effects import Demeaning, Effects
from fastreg.solvers.sgd.progress import Progress
from fastreg.solvers.small_fits.group_moments import GroupMoments
from fastreg.solvers.smooth.posterior import Posterior
from fastreg.solvers.statistics.moments import Moments
from fastreg.solvers.statistics.running_moments import RunningMoments


class Instruments(NamedTuple):
    """What the summary of two stages needs."""

    whole: Any  # the same fit as a LinearRegression on all the columns, the instruments too
    totals: np.ndarray | None = None  # under absorb, as in AbsorbedFit


class Fitted(NamedTuple):
    """A model's `_fitted_`. A fit sets the fields of its kind, and `store.records` lists each."""

    # For `predict` and `transform`
    inputs: Inputs = Inputs()
    effects: Effects | None = None  # of absorbed columns
    against_rest: bool = False  # whether each class was fitted against the rest
    terms: Monomials | None = None
    absent_levels: np.ndarray | None = None  # of each group of an unpenalised ByGroup
    constants: np.ndarray | None = None  # what a group without a model predicts

    # For `partial_fit`
    n_targets: int | None = None  # of a model that is solved from Moments
    flat_target: bool = False
    running: RunningMoments | None = None
    unsolved: dict[str, Any] | None = None  # the parameters at the last call, until it is solved
    progress: Progress | None = None
    group_moments: GroupMoments | None = None

    # For `summary`, `singular_` and plots
    spectrum: tuple[Moments | np.ndarray | None, bool] = None, False  # of X; whether it is centred
    penalised: bool = False  # or bounded
    information: Moments | None = None  # of X, weighted by the expected curvature at the optimum
    likelihood: Likelihood | None = None
    class_totals: np.ndarray | None = None  # the weight of each class
    demeaning: Demeaning | None = None
    posterior: Posterior | None = None  # of a model with s() or re()
    instruments: Instruments | None = None
    search: Search | None = None
    exposures: np.ndarray | None = None  # for `table`, if no moments hold them

    def set_fields(self) -> dict[str, Any]:
        """The fields that do not have their defaults."""
        defaults = self._field_defaults
        return {name: own for name, own in self._asdict().items() if own is not defaults[name]}

    def with_progress(self, progress: Progress) -> "Fitted":
        """As `_replace`, which would be a tenth of a `partial_fit` on one row."""
        fields = list(self)
        fields[_PROGRESS] = progress
        return tuple.__new__(Fitted, fields)

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_fields, (self.set_fields(),)  # by name, so that their order may change


_PROGRESS = Fitted._fields.index("progress")


def _from_fields(fields: dict[str, Any]) -> Fitted:
    return Fitted(**fields)


@cache
def is_result(name: str) -> bool:
    """Whether it names a public attribute that a fit sets, such as `coef_`."""
    return name.endswith("_") and not name.startswith("_")


def parted(attributes: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The results, and the rest, which are fields of Fitted."""
    results: dict[str, Any] = {}
    fields: dict[str, Any] = {}
    for name, value in attributes.items():
        (results if is_result(name) else fields)[name] = value
    return results, fields
