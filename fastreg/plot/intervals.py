"""Coefficients with their confidence intervals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.pipeline import Pipeline

from fastreg.inference.summary import Summary
from fastreg.plot.style import dot_style, labelled_axes, last_step, literal

_MOST_NAMES = 200


def _summary(model: Any) -> Summary:
    if isinstance(model, Summary):
        return model
    last = last_step(model)
    if isinstance(model, Pipeline) and len(model) > 1 and not last.categories_:
        return last.summary(names=model[:-1].get_feature_names_out())
    return last.summary()


def _chosen(summaries: Sequence[Summary], names: Sequence[str] | None) -> list[str]:
    known = dict.fromkeys(name for summary in summaries for name in summary.names)
    if names is None:
        names = [name for name in known if name != "intercept"]
    chosen = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    for name in chosen:
        if name not in known:
            raise ValueError(f"No coefficient is named {name!r}. The first are {[*known][:5]}.")
    if not 0 < len(chosen) <= _MOST_NAMES:
        raise ValueError(
            f"This plot shows 1 to {_MOST_NAMES} coefficients, not {len(chosen):,}. List some in "
            "names=."
        )
    return chosen


def coefficients(
    summaries: Any, *, names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Each coefficient as a dot on its interval, for a Summary, a model, or a dict of either.

    `names` picks the coefficients and their order; by default, all but the intercept. One that the
    data does not determine gets a word in place of its dot.
    """
    given = summaries if isinstance(summaries, Mapping) else {"": summaries}
    found = {literal(label): _summary(each) for label, each in given.items()}
    chosen = _chosen(list(found.values()), names)
    places = {name: place for place, name in enumerate(chosen)}
    levels = " or ".join(dict.fromkeys(f"{100 * each.level:g}%" for each in found.values()))
    ax = labelled_axes(ax, f"estimate and {levels} interval", "coefficient")
    ax.axvline(0, color="0.5", linewidth=0.5)
    for i, (label, summary) in enumerate(found.items()):
        place = np.array([places.get(name, np.nan) for name in summary.names])
        place += 0.6 * ((i + 0.5) / len(found) - 0.5)
        named, finite, style = ~np.isnan(place), np.isfinite(summary.stderr), dot_style(i)
        drawn = named & finite
        ax.hlines(place[drawn], *summary.interval[drawn].T, color=style["color"])
        ax.scatter(summary.coef[drawn], place[drawn], label=label, zorder=3, **style)
        for j in np.flatnonzero(named & ~finite):
            word = "separated" if summary.names[j] in summary.separated else "undetermined"
            ax.text(0, place[j], f" {word}", color=style["color"], va="center", size="small")
    ax.set_yticks(range(len(chosen)), [literal(name) for name in chosen])
    ax.set_ylim(len(chosen) - 0.5, -0.5)
    if isinstance(summaries, Mapping):
        ax.legend()
    return ax
