"""Each term of a model, with its band and the exposure behind it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastreg.estimators.fitted_terms import FittedTerm, require_linear
from fastreg.estimators.rating import (
    Columns,
    Rating,
    cell_labels,
    exposures_for,
    output_number,
    outputs_of,
)
from fastreg.inference.summary import Summary
from fastreg.messages import some
from fastreg.plot.style import MOST_POINTS, dot_style, line_style, literal

_GRID = 200  # points along a curve
_MOST_PANELS, _MOST_LABELS, _MOST_NAMED_CURVES = 36, 24, 7


def _named(labels: np.ndarray) -> list[str]:
    return [literal(label) or "(blank)" for label in labels]


def _bars(ax: Axes, x: np.ndarray, exposure: np.ndarray, width: float) -> None:
    """The exposure, along the bottom. Only its shape shows, so the axis has no ticks there."""
    if exposure.max(initial=0) > 0:
        low, high = ax.get_ylim()
        ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
        ax.set_ylim(low - (high - low) / 4, high)
        heights, bottom = 0.2 * exposure / exposure.max(), ax.get_xaxis_transform()
        ax.bar(x, heights, 0.9 * width, color="0.88", transform=bottom, zorder=0, in_layout=False)


@np.errstate(over="ignore")
def _scaled(rating: Rating, effects: Any) -> np.ndarray:
    """Relativities or effects, with a gap in place of an interval that has no end."""
    shown = np.exp(effects) if rating.has_relativities else np.asarray(effects)
    return np.where(np.isfinite(shown) & np.isfinite(effects), shown, np.nan)


def _curves(ax: Axes, rating: Rating, term: FittedTerm, rows: Columns) -> None:
    assert term.spline is not None
    x, shown = (
        np.linspace(term.spline.low, term.spline.high, _GRID),
        ~term.cells_among(rating.absent),
    )
    curves = _scaled(rating, rating.effects(term, x))[:, shown].swapaxes(0, 1)
    if len(curves) > _MOST_NAMED_CURVES:
        ax.plot(x, curves[:MOST_POINTS, 0].T, color=line_style(0)["color"], alpha=0.4, lw=0.8)
    else:
        for i, (effect, low, high) in enumerate(curves):
            ax.plot(x, effect, **line_style(i))
            ax.fill_between(x, low, high, color=line_style(i)["color"], alpha=0.2, lw=0)
        if term.factors:
            ax.legend(ax.lines[1:], _named(cell_labels(term)[shown]), fontsize="small")
    points, places = np.unique(rows["x"], return_inverse=True)
    _bars(ax, points, np.bincount(places, rows["exposure"]), points[1] - points[0])


def _dots(ax: Axes, rating: Rating, labels: np.ndarray, rows: Columns) -> None:
    """Too many to name are put in order, and thinned."""
    n, order = len(labels), np.arange(len(labels))
    x, is_named = order, n <= _MOST_LABELS
    if not is_named:
        x = np.linspace(0, n - 1, min(n, MOST_POINTS)).astype(np.intp)
        order = rows["effect"].argsort(kind="stable")[x]
    effect, low, high = _scaled(rating, [rows[name][order] for name in ("effect", "low", "high")])
    style: dict[str, Any] = dot_style(0) | ({} if is_named else {"s": 4})
    ax.vlines(x, low, high, color=style["color"], alpha=1 if is_named else 0.2)
    ax.scatter(x, effect, zorder=3, **style)
    if not is_named:
        ax.set_xlabel(f"rank among {n:,}")
        return
    is_crowded = n * max(map(len, labels), default=0) > 32
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "size": "small"} if is_crowded else {}
    ax.set_xticks(x, _named(labels), **slant)
    ax.set_xlim(-0.5, max(n, 1) - 0.5)
    if (rows["level"] != "").any():
        _bars(ax, x, rows["exposure"], 0.8)


def _chosen(rating: Rating, names: Sequence[str] | None) -> list[list[FittedTerm]]:
    """The terms of each panel."""
    known = {term.name: term for term in rating.terms}
    chosen = list(known if names is None else [names] if isinstance(names, str) else names)
    for name in (name for name in chosen if name not in known):
        raise ValueError(f"No term is named {name!r}. They are {some([*known])}.")
    terms = [known[name] for name in chosen]
    slopes = [term for term in terms if term.is_slope]
    panels = [[term] for term in terms if not term.is_slope] + [slopes] * bool(slopes)
    if not 0 < len(panels) <= _MOST_PANELS:
        raise ValueError(
            f"This plot has 1 to {_MOST_PANELS} panels, not {len(panels)}. List some in names=."
        )
    return panels


def terms(
    model: Any,
    X: Any = None,
    *,
    names: Sequence[str] | None = None,
    output: Any = None,
    level: float = 0.95,
    summary: Summary | None = None,
    figure: Figure | None = None,
) -> Figure:
    """A figure with a panel for each term of `model.table(X)`, and one for all the plain slopes.

    It shows relativities under a log link, and otherwise effects. Bands are the table's intervals,
    and grey bars its exposures. `names` picks terms, and `output` a class or a target.
    """
    require_linear(model, "A plot of terms")
    rating = Rating(model, output_number(model, output, outputs_of(model)), level, summary)
    panels, table = _chosen(rating, names), rating.columns(exposures_for(model, X, None, None))
    across = math.ceil(len(panels) / math.ceil(len(panels) / (4 if len(panels) > 6 else 3)))
    down = math.ceil(len(panels) / across)
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=(3.4 * across, 2.7 * down), layout="constrained")
    for i, panel in enumerate(panels):
        own = np.flatnonzero(np.isin(table["term"][1:], [term.name for term in panel])) + 1
        ax, term = figure.add_subplot(down, across, i + 1), panel[0]
        rows = {name: values[own] for name, values in table.items()}
        ax.axhline(float(rating.has_relativities), color="0.5", linewidth=0.5, zorder=1)
        if term.spline is not None:
            _curves(ax, rating, term, rows)
        else:
            _dots(ax, rating, rows["term" if term.is_slope else "level"], rows)
        ax.set_title("slopes" if term.is_slope else literal(term.name))
        unit = "relativity" if rating.has_relativities else "effect"
        ax.set_ylabel(unit + " per unit" * (term.number is not None))
    return figure
