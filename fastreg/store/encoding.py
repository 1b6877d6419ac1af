"""Values as JSON, with their arrays set aside under names that say where they belong."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastreg.estimators.per_feature import is_series
from fastreg.solvers.statistics.running_moments import RunningMoments
from fastreg.store.kinds import Unknown, kinds

Arrays = dict[str, np.ndarray]


def encode(model: Any, arrays: Arrays) -> Any:
    """The JSON of a model. Its arrays are added to `arrays`, each once."""
    kind_names = {kind.type: name for name, kind in kinds().items()}
    array_names: dict[int, str] = {}

    def stored(array: np.ndarray, place: str) -> str:
        arrays[name := array_names.setdefault(id(array), place)] = array
        return name

    def each(values: Any, place: str) -> list[Any]:
        return [node(value, f"{place}.{i}") for i, value in enumerate(values)]

    def node(value: Any, place: str) -> Any:
        if isinstance(value, RunningMoments):
            value = value.without_rows()
        if name := kind_names.get(type(value)):
            fields = kinds()[name].fields(value).items()
            return {"kind": name, "fields": {f: node(v, f"{place}.{f}") for f, v in fields}}
        if isinstance(value, np.generic):
            return {"scalar": stored(np.asarray(value), place)}
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return each(value, place)
        if isinstance(value, tuple):
            return {"tuple": each(value, place)}
        if isinstance(value, range):
            return {"range": [value.start, value.stop, value.step]}
        if is_series(value) and any(isinstance(key, str) for key in value.index):
            value = dict(value.items())  # as an array it would count by position
        if isinstance(value, Mapping):
            pairs = enumerate(value.items())
            return {"dict": [each(pair, f"{place}.{_label(i, pair[0])}") for i, pair in pairs]}
        if hasattr(value, "__array__"):
            array = np.asarray(value)
            if not array.dtype.hasobject:
                return {"array": stored(array, place)}
            if array.ndim == 1:
                return {"objects": each(array.tolist(), place)}
        raise _refusal(value, place)

    return node(model, "model")


def _label(position: int, key: object) -> object:
    return key if isinstance(key, str) and key.isascii() and key.isidentifier() else position


def _refusal(value: object, place: str) -> TypeError:
    remedy = "Set that parameter to a name, a number or a list first, and set it back after load."
    if hasattr(value, "fit"):
        remedy = "Every step must be one of fastreg's own estimators; save others separately."
    return TypeError(f"{place} is a {type(value).__name__}, which cannot be saved. {remedy}")


def decode(node: Any, arrays: Arrays) -> Any:
    """The value that `encode` was given. Each estimator and Moments is checked as it is built."""
    match node:
        case None | bool() | int() | float() | str():
            return node
        case list():
            return [decode(item, arrays) for item in node]
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case {"tuple": list(items)}:
            return tuple(decode(items, arrays))
        case {"range": [int(start), int(stop), int(step)]}:
            return range(start, stop, step)
        case {"dict": list(pairs)}:
            return dict(decode(pairs, arrays))
        case {"objects": list(items)}:
            return np.fromiter(decode(items, arrays), object, len(items))
        case {"array": str(name)}:
            array = arrays[name]
            return np.asarray(array, array.dtype.newbyteorder("="), order="C")
        case {"scalar": str(name)}:
            return arrays[name].reshape(())[()]
        case {"kind": str(name), "fields": dict(fields)}:
            if name not in kinds():
                raise Unknown(f"a {name!r}")
            return kinds()[name].build({f: decode(v, arrays) for f, v in fields.items()})
    raise ValueError(f"{node!r:.80} is no stored value")
