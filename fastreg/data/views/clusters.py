"""The labels that group rows into clusters or periods, as extras of a Source."""

import re
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.data.inputs.opening import as_source, is_dask, require_same_order
from fastreg.data.source import Source, Transformed
from fastreg.data.storage import Coefficients
from fastreg.data.storage.base import codes_in
from fastreg.data.tables.frames import as_frame
from fastreg.data.tables.labels import BLANK, encode, sort_of

CLUSTERS = "cluster", "second cluster"  # the names of the extras
TIME = "time"


def listed_clusters(cluster: Any) -> dict[str, Any]:
    """Each of the one or two clusterings: a column's name or number, or a label for each row."""
    if isinstance(cluster, list | tuple):
        several = len(cluster) <= len(CLUSTERS) or np.ndim(cluster[0]) > 0
        each = list(cluster) if several else [cluster]
    elif is_dask(cluster) and cluster.ndim == 2:
        each = [getattr(cluster, "iloc", cluster)[:, j] for j in range(cluster.shape[1])]
    elif len(getattr(cluster, "shape", ())) == 2:
        frame, columns = as_frame(cluster), range(cluster.shape[1])
        own = (cluster.iloc[:, j] for j in columns)  # these keep their index
        each = (
            [*own]
            if hasattr(cluster, "iloc")
            else [_without_labels(frame.labels(j).codes) for j in columns]
        )
    else:
        each = [] if cluster is None else [cluster]
    if len(each) > len(CLUSTERS):
        raise ValueError(f"cluster has {len(each)} columns. Give one or two.")
    for given in each:
        if isinstance(given, bool) or (
            np.isscalar(given) and not isinstance(given, str | Integral)
        ):
            raise ValueError(f"cluster must name a column, or label each row, not be {given!r}.")
    return dict(zip(CLUSTERS, each, strict=False))


def listed_time(time: Any) -> dict[str, Any]:
    """The periods, if there are any, given like one clustering."""
    if isinstance(time, bool | float) or len(getattr(time, "shape", ())) > 1:
        raise ValueError("`time` must name one column, or give each row's period.")
    return {} if time is None else {TIME: time}


def order_in_time(labels: np.ndarray) -> np.ndarray:
    """The positions of distinct periods, earliest first. Text must sort as its dates do."""
    if sort_of(labels) == "text" and len(labels):
        shapes = {re.sub(r"\d", "0", label) for label in labels}
        if len(shapes) > 1 or not shapes.pop().startswith("0000"):
            raise ValueError(
                f"`time` holds text such as {labels[-1]!r}, whose order in time is not known. Give "
                "numbers, dates, or text of one width with the year first, such as '2020-03'."
            )
    return np.argsort(labels)


def _without_labels(codes: np.ndarray) -> np.ndarray:
    """A blank is refused only when its row is read, since that row may be dropped."""
    return np.where(codes == BLANK, np.nan, codes) if codes.min(initial=0) == BLANK else codes


def _as_numbers(labels: Any, role: str) -> Any:
    """Text that is at hand is hashed once. Numbers stay where they are, which may be on disk."""
    is_plain = isinstance(dtype := getattr(labels, "dtype", None), np.dtype) and dtype.kind in "iuf"
    if is_plain or isinstance(labels, str) or is_dask(labels):
        return labels
    found = encode(labels, role)
    if role == TIME:
        found = found.through(found._replace(codes=order_in_time(found.labels).argsort()))
    return _without_labels(found.codes)


def among_features(clusters: dict[str, Any], names: np.ndarray | None, n: int) -> dict[str, int]:
    """The numbers of those that are among a model's own `n` columns."""
    found, known = {}, [] if names is None else list(names)
    for role, given in clusters.items():
        if isinstance(given, Integral):
            if not 0 <= int(given) < n:
                raise ValueError(f"{role} names column {given}, but X has columns 0 to {n - 1}.")
            found[role] = int(given)
        elif isinstance(given, str) and given in known:
            found[role] = known.index(given)
    return found


def with_labels(X: Any, y: Any, sample_weight: Any, clusters: dict[str, Any]) -> Source:
    """A column that is named here is no feature."""
    for role, labels in clusters.items():
        require_same_order(X, y, role, labels)
    extras = {role: _as_numbers(labels, role) for role, labels in clusters.items()}
    return as_source(X, y, sample_weight, extras=extras)


def _read_labels(places: dict[str, tuple[int | None, np.ndarray]], block: Block) -> Block:
    extras = dict(block.extras)
    for role, (category, numbering) in places.items():
        if category is not None and (codes := codes_in(block.X)):
            features = codes.features_of(category)
            extras[role] = frozen(np.append(numbering, 0.0)[features] if role == TIME else features)
        else:
            extras[role] = block.storage.matvec(Coefficients(numbering[None]))[0]
    return block._replace(extras=extras)


def with_features_as_labels(source: Source, columns: dict[str, int]) -> Source:
    """These columns, which stay in X, label the clusters too."""
    if not columns:
        return source
    coding, places = source.coding, dict[str, tuple[int | None, np.ndarray]]()
    sizes = np.ones(source.n_columns, np.intp) if coding is None else coding.sizes
    categories = [] if coding is None else list(coding.levels)
    for role, j in columns.items():
        if coding is not None and j in categories and coding.levels[j].blank:
            raise ValueError(
                f"{coding.title(j)} has blanks, which the fit took as a level, but which are no "
                "cluster. Fill them in, or drop their rows."
            )
        numbering, start = np.zeros(source.n_features), sizes[:j].sum()
        numbers = np.arange(sizes[j]) + 1
        if role == TIME and coding is not None and j in categories:
            numbers = order_in_time(coding.levels[j].labels).argsort()
            held = [k - start for k in coding.held if start <= k < start + sizes[j]]
            numbers -= numbers[held[0]] if held else -1  # the rows of a held level read as 0
        numbering[start : start + sizes[j]] = numbers
        places[role] = categories.index(j) if j in categories else None, numbering
    view = Transformed(source, partial(_read_labels, places))
    return view.changed(extra_names=(*source.extra_names, *columns))
