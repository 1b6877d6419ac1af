"""A model's predictions, drawn over its data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from fastreg.data import as_source
from fastreg.data.block import concatenate
from fastreg.data.source import NO_ROWS, Source
from fastreg.plot.style import (
    MOST_POINTS,
    by_label,
    dot_style,
    labelled_axes,
    last_step,
    line_style,
    literal,
)

_GRID = 400  # points along an axis at which a model is evaluated


def _spaced(n: int) -> np.ndarray:
    return np.linspace(0, n - 1, min(n, MOST_POINTS)).astype(np.intp)


class _Points:
    """Some rows of the data: evenly spaced, or the first of a stream."""

    def __init__(self, X: Any, y: Any, n_features: int) -> None:
        source = as_source(X, y).recoded(np.asarray)
        source.require_host("A plot")
        if (source.n_features, source.n_targets) != (n_features, 1):
            raise ValueError(
                f"This plot shows {n_features} feature(s) and one y, but the data has "
                f"{source.n_features} and {source.n_targets}. Fit and plot that many columns."
            )
        if source.n_rows == 0:
            raise ValueError(NO_ROWS)
        if source.seekable and source.n_rows:
            block = source.read(_spaced(source.n_rows))
        else:
            block = concatenate([next(source.blocks(MOST_POINTS))])
        block.require_finite()
        self.X = block.storage.matrix() @ np.eye(n_features)
        self.y, self._given, self._columns = block.y[:, 0], X, source.feature_names
        unnamed = ["x"] if n_features == 1 else ["x0", "x1"]
        self.names = unnamed if self._columns is None else list(self._columns)

    def grid(self, feature: int, margin: float = 0.0) -> np.ndarray:
        low, high = self.X[:, feature].min(), self.X[:, feature].max()
        room = margin * (high - low) if high > low else 0.5
        return np.linspace(low - room, high + room, _GRID)

    def like_data(self, *columns: np.ndarray) -> Any:
        """New rows with the data's column names, which a model fitted on it expects."""
        if self._columns is None:
            return np.column_stack(columns)
        if not isinstance(self._given, Source):
            return type(self._given)(dict(zip(self.names, columns, strict=True)))
        return as_source(np.column_stack(columns)).changed(feature_names=self._columns)


def fitted_curve(models: Any, X: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Each model's predictions over the data, for one feature. The data sets the axis limits."""
    points = _Points(X, y, 1)
    x, values = points.grid(0), points.y.astype(float)
    curves = {name: m.predict(points.like_data(x)) for name, m in by_label(models).items()}
    ax = labelled_axes(ax, points.names[0], getattr(y, "name", None) or "y")
    ax.scatter(points.X[:, 0], values, s=10, color="0.5")
    for i, (label, curve) in enumerate(curves.items()):
        ax.plot(x, np.ravel(curve), label=label, **line_style(i))
    room = 0.15 * np.ptp(values) or 1.0
    ax.set_ylim(values.min() - room, values.max() + room)
    ax.legend()
    return ax


def _class_labels(model: Any, names: Sequence[str] | None) -> list[str]:
    if not hasattr(last_step(model), "classes_"):
        raise ValueError("This plot needs a classifier. For a regressor, use fitted_curve.")
    if names is not None and len(names) != len(model.classes_):
        raise ValueError(f"class_names must name each of {model.classes_.tolist()}, in that order.")
    return [literal(name) for name in (model.classes_ if names is None else names)]


def class_probabilities(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    class_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each class's probability against one feature, with the data and the decision boundaries."""
    labels, points = _class_labels(model, class_names), _Points(X, y, 1)
    x = points.grid(0, 0.05)
    probabilities = model.predict_proba(points.like_data(x))
    ax = labelled_axes(ax, points.names[0], "probability")
    for i, label in enumerate(labels):
        ax.plot(x, probabilities[:, i], label=label, **line_style(i))
        own = points.X[points.y == model.classes_[i], 0]
        ax.scatter(own, np.full(len(own), -0.05 * (i + 1)), alpha=0.6, **dot_style(i))
    for n, j in enumerate(np.flatnonzero(np.diff(probabilities.argmax(axis=1)))):
        boundary = "decision boundary" if n == 0 else None
        ax.axvline(x[j : j + 2].mean(), color="black", linestyle=":", label=boundary)
    ax.set_yticks(np.linspace(0, 1, 5))
    ax.legend(loc="center left")
    return ax


def decision_regions(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    contour_class: Any = None,
    class_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The predicted class over two features, with the data and contours of probability.

    The contours are those of `contour_class`, by default the second of `classes_`. A model
    without `predict_proba` gets none.
    """
    labels, points = _class_labels(model, class_names), _Points(X, y, 2)
    classes = model.classes_.tolist()
    if contour_class is not None and not (
        contour_class in classes and hasattr(model, "predict_proba")
    ):
        raise ValueError(f"contour_class must be one of {classes}, in a model with predict_proba.")
    across, up = np.meshgrid(points.grid(0, 0.08), points.grid(1, 0.08))
    grid = points.like_data(across.ravel(), up.ravel())
    winners = model.classes_.searchsorted(model.predict(grid)).reshape(up.shape)
    ax = labelled_axes(ax, *points.names)
    shades = ListedColormap([line_style(i)["color"] for i in range(len(classes))])
    style: dict[str, Any] = {"vmin": -0.5, "vmax": len(classes) - 0.5, "rasterized": True}
    ax.pcolormesh(across, up, winners, cmap=shades, alpha=0.18, **style)
    for i, label in enumerate(labels):
        own = points.X[points.y == classes[i]]
        ax.scatter(own[:, 0], own[:, 1], label=label, zorder=3, **dot_style(i))
    if hasattr(model, "predict_proba"):
        shown = 1 if contour_class is None else classes.index(contour_class)
        heights = model.predict_proba(grid)[:, shown].reshape(up.shape)
        levels = [0.1, 0.3, 0.5, 0.7, 0.9]
        lines = ax.contour(across, up, heights, levels, colors="0.25", linewidths=0.7)
        ax.clabel(lines, fontsize="x-small")
        ax.plot([], [], color="0.25", linewidth=0.7, label=f"P({labels[shown]})")
    ax.legend(loc="upper left")
    return ax
