"""A dict from names to values, which is one row."""

from collections.abc import Collection, Iterable, Mapping
from importlib.util import find_spec
from typing import Any


def is_row(X: Any) -> bool:
    return isinstance(X, Mapping) and not hasattr(X, "shape")  # SciPy's DOK matrix is a dict too


def frame_of(row: Mapping[Any, Any], order: Iterable[str]) -> Any:
    """A frame of the row, in the first library at hand. These columns lead, in this order."""
    import narwhals as nw

    if all(isinstance(cell, Collection) and not isinstance(cell, str) for cell in row.values()):
        raise TypeError(
            "A dict is one row, with a single value for each column. For several rows, pass a "
            "DataFrame."
        )
    libraries: Any = filter(find_spec, ("pandas", "polars", "pyarrow"))
    if (library := next(libraries, None)) is None:
        raise ImportError("This row must be read as a table, which needs: pip install pandas")
    names = dict.fromkeys([*(name for name in order if name in row), *row])
    return nw.from_dict({name: [row[name]] for name in names}, backend=library).to_native()
