"""The closed list of what a file may hold, and how each kind is taken apart and put together.

The names here and in `records` are the format: the files in tests/saved must always load.
"""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn import model_selection
from sklearn.pipeline import Pipeline

from fastreg.catalogue import ESTIMATORS
from fastreg.estimators.fitted import Fitted, is_result
from fastreg.estimators.migrations import upgraded
from fastreg.solvers import Moments
from fastreg.store import checks
from fastreg.store.records import FITTED, RECORDS, Record, check_estimator
from fastreg.store.shapes import expect

Fields = dict[str, Any]

SPLITTERS = (
    *("KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold", "TimeSeriesSplit"),
    *("ShuffleSplit", "StratifiedShuffleSplit", "GroupShuffleSplit", "PredefinedSplit"),
    *("RepeatedKFold", "RepeatedStratifiedKFold"),
    *("LeaveOneOut", "LeavePOut", "LeaveOneGroupOut", "LeavePGroupsOut"),
)
# An estimator's other private attributes, by their names in a file. Only 0.2 wrote "coding".
_PRIVATE = {"output": "_sklearn_output_config", "coding": "_coding_"}
_BIT_GENERATORS = {"PCG64": np.random.PCG64, "MT19937": np.random.MT19937}


class Unknown(ValueError):
    """A kind or a field that is not on the list."""


class Kind(NamedTuple):
    type: type
    fields: Callable[[Any], Fields]
    build: Callable[[Fields], Any]


def _constructed(cls: type, fields: Fields) -> Any:
    if unknown := fields.keys() - signature(cls).parameters.keys():
        raise Unknown(f"a {cls.__name__} with {min(unknown)!r}")
    return cls(**fields)


def _record_fields(record: Record, value: Any) -> Fields:
    return {stored: getattr(value, name) for stored, name in record.attributes.items()}


def _record(record: Record, fields: Fields) -> Any:
    names = record.attributes
    if unknown := fields.keys() - names.keys():
        raise Unknown(f"a {record.type.__name__} with {min(unknown)!r}")
    built = record.type(**{names[stored]: value for stored, value in fields.items()})
    if isinstance(built, Moments):
        checks.moments(built)
    return built


def _estimator_fields(model: Any) -> Fields:
    """Parameters, results such as `coef_`, and state. Reading `vars` solves nothing early."""
    own, state = vars(model), model._fitted_.set_fields()
    return (
        model.get_params(deep=False)
        | {name: value for name, value in own.items() if is_result(name)}
        | {stored: own[name] for stored, name in _PRIVATE.items() if name in own}
        | {stored: state[name] for stored, name in FITTED.attributes.items() if name in state}
    )


def _estimator(cls: type, fields: Fields) -> Any:
    def taken(names: dict[str, str]) -> Fields:
        return {name: fields.pop(stored) for stored, name in names.items() if stored in fields}

    attributes = taken({name: name for name in fields if is_result(name)} | _PRIVATE)
    if state := taken(FITTED.attributes):
        attributes["_fitted_"] = Fitted(**state)
    model = _constructed(cls, fields)
    vars(model).update(upgraded(fields | attributes))
    check_estimator(model)
    return model


def _pipeline(fields: Fields) -> Pipeline:
    for _, step in fields["steps"]:
        known = step in (None, "passthrough") or type(step).__name__ in ESTIMATORS
        expect(known, "a step of the Pipeline is not a fastreg estimator")
    return Pipeline(fields["steps"])


def _splitter_fields(splitter: Any) -> Fields:
    given = vars(splitter) | getattr(splitter, "cvargs", {})  # the Repeated kinds keep some there
    return {name: given[name] for name in signature(type(splitter)).parameters}


def _bit_generator(state: Fields) -> Any:
    name = state["bit_generator"]
    expect(name in _BIT_GENERATORS, f"random_state uses {name}, not PCG64 or MT19937")
    expect(0 <= state["state"].get("pos", 0) <= 624, "random_state is out of range")
    generator = _BIT_GENERATORS[name]()
    generator.state = state
    return generator


def _random_state(fields: Fields) -> np.random.RandomState:
    random = np.random.RandomState(_bit_generator(fields))
    random.set_state(fields)
    return random


@cache
def kinds() -> dict[str, Kind]:
    table = {
        "Pipeline": Kind(Pipeline, lambda pipeline: {"steps": pipeline.steps}, _pipeline),
        "SparseCoef": Kind(
            sp.csr_array,
            lambda coef: {"values": coef.toarray()},
            lambda f: sp.csr_array(f["values"]),
        ),
        "RandomState": Kind(np.random.RandomState, lambda r: r.get_state(False), _random_state),
        "Generator": Kind(
            np.random.Generator,
            lambda generator: generator.bit_generator.state,
            lambda state: np.random.Generator(_bit_generator(state)),
        ),
    }
    for name, record in RECORDS.items():
        table[name] = Kind(record.type, partial(_record_fields, record), partial(_record, record))
    for name, entry in ESTIMATORS.items():
        cls = getattr(import_module(f"fastreg.estimators.{entry.module}"), name)
        table[name] = Kind(cls, _estimator_fields, partial(_estimator, cls))
    for name in SPLITTERS:
        cls = getattr(model_selection, name)
        table[name] = Kind(cls, _splitter_fields, partial(_constructed, cls))
    return table


def require_model(value: object) -> None:
    """Raise unless a file may hold this at its top. A subclass would come back as its parent."""
    if not any(type(value) is kinds()[name].type for name in (*ESTIMATORS, "Pipeline", "Moments")):
        raise TypeError(
            "A saved file holds one of fastreg's own estimators, a Pipeline of them, or Moments, "
            f"not a {type(value).__module__}.{type(value).__name__}. Call save(model, path)."
        )
