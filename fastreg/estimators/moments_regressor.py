"""Regressors that are solved from Moments, and so have an exact `partial_fit`."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from inspect import signature
from operator import is_
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from sklearn.base import MultiOutputMixin

from fastreg.data.memory import fits_in_memory
from fastreg.data.source import Source
from fastreg.estimators import parameters as check
from fastreg.estimators.base import LinearRegressor, holds_levels, identified
from fastreg.estimators.fitted import Fitted, parted
from fastreg.estimators.inputs import further_data, glancing, set_coding, training_data
from fastreg.estimators.per_feature import Columns, by_position
from fastreg.solvers import choose
from fastreg.solvers.least_squares.identify import measured_for_holding
from fastreg.solvers.smooth.sums import has_many_levels
from fastreg.solvers.statistics.measuring import moments_bytes
from fastreg.solvers.statistics.moments import Moments
from fastreg.solvers.statistics.running_moments import RunningMoments

_SMALL = 2**17  # values; a wide X up to this size is kept, so that partial_fit can follow fit


class Solved(NamedTuple):
    attributes: dict[str, Any]
    moments: Moments | None  # if the solver formed them
    spared_moments: bool = False  # whether the model should keep the rows in their place


class MomentsRegressor(MultiOutputMixin, LinearRegressor):
    """`partial_fit` only gathers moments. The solve waits until a result is read."""

    _results: tuple[str, ...] = ("coef_", "intercept_", "solution_", "n_iter_")

    def _solver(self, data: Source | Moments) -> Callable[[Source | Moments, bool], Solved]:
        """A function that fits data, given also whether y was a vector.

        The parameters are checked against the shape of `data`, which is not read.
        """
        raise NotImplementedError

    @glancing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """The model, fitted to arrays, or to a Source or Moments, which carry y and the weights."""
        given = training_data(self, X, y, sample_weight)
        solve = self._solver(given)
        if isinstance(given, Source) and self._identifies_from_moments(given):
            return self._fit_formula(given.counted(), solve)
        data = identified(self, given)
        attributes, moments, spared = solve(data, data.flat_target)
        running = None if moments is None else RunningMoments(moments, coding=data.coding)
        if running is None and isinstance(given, Source) and (spared or _is_small(given)):
            running = RunningMoments.of_rows(given, data.coding)
        return self._replace_fit(data, **_stream_state(data, running), **attributes)

    def _identifies_from_moments(self, source: Source) -> bool:
        is_direct = getattr(self, "solver", "auto") in ("auto", "cholesky", "svd")
        is_modest = source.n_features <= choose.LARGEST_SPARSE_CHOLESKY
        if not (is_direct and is_modest and source.coding and source.coding.formula):
            return False
        if source.coding.penalised_columns and has_many_levels(source.coding):
            return False
        return not source.coding.held and holds_levels(self, source)

    def _fit_formula(self, source: Source, solve: Callable[[Moments, bool], Solved]) -> Self:
        """The moments show what to hold. They stay whole, since later rows may release that."""
        whole = measured_for_holding(source, check.intercept(self))
        attributes = solve(held := identified(self, whole), source.flat_target).attributes
        attributes["solution_"] = replace(attributes["solution_"], n_passes=source.n_passes)
        source, running = source.with_coding(held.coding), RunningMoments(whole, coding=held.coding)
        return self._replace_fit(source, **_stream_state(source, running), **attributes)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """The model with these rows added. It equals `fit` on all rows so far, however chunked."""
        started = (fitted := self._fitted_).n_targets is not None
        self._require_state("partial_fit")
        data = further_data(self, X, y, sample_weight)
        names = _parameter_names(self.__class__.__init__)
        parameters = {name: getattr(self, name) for name in names}
        # Checking the parameters again would be a quarter of the work on one row.
        checked = fitted.unsolved
        if data.coding or not (checked and all(map(is_, checked.values(), parameters.values()))):
            self._solver(data)
        if started:
            self._require_continuable(data)
        running = (fitted.running or RunningMoments()).added(data)
        if not running.n_rows:
            raise ValueError("The first chunk has 0 sample(s). Start with at least one row.")
        if not started:
            self._replace_fit(data, **_stream_state(data, running), exposures=None)
        for name in self._results:
            self.__dict__.pop(name, None)
        state = _stream_state(data, running)
        state["flat_target"] = self._fitted_.flat_target  # as in the first chunk
        self._fitted_ = Fitted(self._fitted_.inputs, unsolved=parameters, **state)
        set_coding(self, running.coding)
        return self

    def _require_continuable(self, data: Source | Moments) -> None:
        if data.n_targets != self._fitted_.n_targets:
            raise ValueError(
                f"y has {data.n_targets} targets, but earlier rows had {self._fitted_.n_targets}. "
                "Give every chunk the same targets."
            )
        running = self._fitted_.running
        coding = running and running.moments and running.moments.coding
        if running is None or (coding and not coding.can_release):
            raise ValueError(
                "partial_fit cannot continue this model: its data was so wide that fit kept no "
                "moments, and no rows are stored. Call partial_fit from the first chunk on, or fit "
                "all the rows at once."
            )

    def _solve_pending(self) -> None:
        fitted = self._fitted_
        if (parameters := fitted.unsolved) is None or (running := fitted.running) is None:
            return
        # set_params since the last partial_fit must not change its result.
        model = type(self)(**parameters)
        if parameters.get("solver", "auto") in ("dual", "cg"):
            model.solver = "auto"
        names = getattr(self, "feature_names_in_", None)  # rows that wait have none
        columns, coding = Columns(self.n_features_in_, names, None), running.coding
        if coding is not None:
            columns = Columns(
                coding.n_columns, coding.column_names if coding.formula else names, coding
            )
        model.__dict__.update(by_position(model, columns))
        if coding and coding.formula and holds_levels(model, columns):
            whole = replace(running, coding=coding.changed()).total(self.n_jobs)
            running = RunningMoments(whole, coding=identified(model, whole).coding)
        elif holds_levels(model, columns):
            running = running.holding_first_levels(check.intercept(model))
        data = running.data(self.n_jobs)
        results, fields = parted(model._solver(data)(data, fitted.flat_target).attributes)
        self.__dict__.update(results | self.__dict__)  # an assigned coef_ stays
        set_coding(self, running.coding)
        self._update_fit(**fields, running=running, unsolved=None)

    if not TYPE_CHECKING:  # type checkers would take every misspelt attribute as valid

        def __getattr__(self, name):
            if name in self._results and self._fitted_.unsolved is not None:
                self._solve_pending()
            return object.__getattribute__(self, name)


def check_parameters(model: MomentsRegressor, data: Source | Moments) -> None:
    """Raise what `fit` would about the parameters, without reading the data."""
    model._solver(data)


@cache
def _parameter_names(constructor: Callable[..., None]) -> tuple[str, ...]:
    return tuple(signature(constructor).parameters)[1:]  # get_params inspects it on each call


def _is_small(source: Source) -> bool:
    values = (source.n_rows or 0) * source.n_features
    at_hand = source.seekable and not source.device
    return at_hand and 0 < values <= _SMALL and fits_in_memory(moments_bytes(source))


def _stream_state(data: Source | Moments, running: RunningMoments | None) -> dict[str, Any]:
    return {"running": running, "flat_target": data.flat_target, "n_targets": data.n_targets}
