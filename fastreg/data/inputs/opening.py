"""`as_source`: whatever a user passes as X, y and so on, as a Source."""

from collections.abc import Mapping
from typing import Any

from fastreg.data.block import Block
from fastreg.data.design.design import Design
from fastreg.data.inputs.arrays import NO_EXTRAS, Extras, extra_name
from fastreg.data.inputs.bare_source import BareSource, are_bare
from fastreg.data.inputs.designed import is_by_name, parted
from fastreg.data.inputs.device_source import array_source
from fastreg.data.inputs.held_source import HeldSource
from fastreg.data.inputs.table_source import TableSource
from fastreg.data.source import Source
from fastreg.data.tables.frames import as_frame
from fastreg.data.tables.table import Held
from fastreg.messages import option


def as_source(
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    offset: Any = None,
    exposure: Any = None,
    extras: Extras = NO_EXTRAS,
) -> Source:
    """A Source over an array, memory map, sparse matrix, table, lazy query or Block, or X itself.

    y, `sample_weight`, `offset`, `exposure` and each of the `extras`, such as {"cluster": ...}, has
    a value for each row, or is the name of a column of X, which is then no feature. An exposure is
    an offset of its logarithm. Offsets and extras follow the rows as `Block.extras`.
    """
    if offset is None and exposure is None and not extras and are_bare(X, y, sample_weight):
        return BareSource(X, y, sample_weight)
    given = roles_of(y, sample_weight, offset, exposure, extras)
    if isinstance(X, Block):
        own = {"y": X.y, "sample_weight": X.weight if len(X.weight) else None, **X.extras}
        X = as_source(X.storage.matrix()).with_roles(
            {k: v for k, v in own.items() if v is not None}
        )
    if isinstance(X, Source):
        _require_new(X, given)
        return X.with_roles(given) if given else X
    for role in given.keys() - {"y"}:
        require_same_order(X, y, role, given[role])
    if is_dask(X) or _is_query(X):
        return _lazy_source(X, given)
    if not (frame := as_frame(X)).has_columns:
        source = array_source(frame.values, {})
        return source.with_roles(given) if given else source
    named, arrays = parted(given, frame.shape[0])
    return HeldSource(Design.of(Held(frame, arrays), named))


def roles_of(y: Any, weight: Any, offset: Any, exposure: Any, extras: Extras) -> dict[str, Any]:
    """Those that are given, by role."""
    own = {"y": y, "sample_weight": weight, "offset": offset, "exposure": exposure}
    for name in own.keys() & extras.keys():
        raise ValueError(f"{name} has an argument of its own. Take it out of extras.")
    if offset is not None and exposure is not None:
        raise ValueError(f"Give {option('offset')} or {option('exposure')}, not both.")
    return {role: values for role, values in {**own, **extras}.items() if values is not None}


def _require_new(source: Source, given: Mapping[str, Any]) -> None:
    named = source.named_roles() or {}
    for role in "y", "sample_weight":
        has_one = role in named or (role == "y" and source.n_targets)
        if role in given and (has_one or not is_by_name(role, given[role], None)):
            raise ValueError(
                "A Source carries its own y and weights. Pass it alone, without y or sample_weight."
            )
    if twice := {*map(extra_name, given)} & {*source.extra_names}:
        raise ValueError(f"This Source carries its own {min(twice)}. Pass it only once.")


def _lazy_source(X: Any, given: Extras) -> Source:
    named, arrays = parted(given, None)
    if is_dask(X):
        from fastreg.data.inputs.dask_source import DaskSource
        from fastreg.data.tables.partitions import DaskTable

        return DaskSource(Design.of(DaskTable(X, arrays), named))
    from fastreg.data.tables.queries import as_query

    table = as_query(X)
    if "y" in named and len(named["y"]) > len(table.header):  # labels, and no names
        arrays["y"] = named.pop("y")
    return TableSource(Design.of(table.with_arrays(arrays) if arrays else table, named))


def is_dask(X: Any) -> bool:
    return type(X).__module__.startswith("dask.")


def _is_query(X: Any) -> bool:
    """Whether it is a Polars LazyFrame, a DuckDB relation or an Arrow dataset."""
    lazy = {"LazyFrame": "polars", "DuckDBPyRelation": "duckdb", "Dataset": "pyarrow"}
    return any(c.__name__ in lazy and lazy[c.__name__] in c.__module__ for c in type(X).__mro__)


def _has_index(values: Any) -> bool:
    return hasattr(type(values), "iloc") and not is_dask(values)


def require_same_order(X: Any, y: Any, role: str, values: Any) -> None:
    """Raise if a pandas index says that `values` has the rows of X, or else y, in another order.

    y itself may differ from X, as it does on purpose in a permutation test.
    """
    X = X if _has_index(X) else y
    if not (_has_index(X) and _has_index(values)) or len(X) != len(values):
        return
    own, other = X.index, values.index
    if not own.equals(other) and own.isin(other).all() and other.isin(own).all():
        raise ValueError(
            f"The index of {role} is that of X in another order, and rows are paired by position. "
            f"Pass {role}.loc[X.index], or {role}.to_numpy() if its order is the right one."
        )
