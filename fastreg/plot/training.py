"""How a fit changes with its steps, its rows and its penalty."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastreg.estimators.search import search_of
from fastreg.plot.style import (
    MOST_POINTS,
    by_label,
    dot_style,
    labelled_axes,
    last_step,
    line_style,
    literal,
    mark,
)


def _history(model: Any, key: str, remedy: str) -> Any:
    history = getattr(getattr(last_step(model), "solution_", None), "history", {})
    if key not in history:
        raise ValueError(f"This fit has no {key!r} in its history. Fit {remedy}.")
    return history


def descent_paths(
    models: Any, *, parameters: tuple[int, int] = (0, 1), ax: Axes | None = None
) -> Axes:
    """The steps of SGD fits with `track_path=True`, in the plane of two parameters.

    Parameter 0 is the intercept, and parameter j + 1 is `coef_[j]`. A dot marks each path's end.
    """
    paths = {}
    for label, model in by_label(models).items():
        history = _history(model, "coef", "an SGD model with track_path=True")
        coef = history["coef"]
        if coef.shape[1] > 1:
            raise ValueError("A descent path shows one row of coefficients. Fit two classes.")
        if len(parameters) != 2 or not all(0 <= j <= coef.shape[2] for j in parameters):
            raise ValueError(f"parameters must be two numbers from 0 to {coef.shape[2]}.")
        paths[label] = [coef[:, 0, j - 1] if j else history["intercept"][:, 0] for j in parameters]
    ax = labelled_axes(ax, *(f"coef[{j - 1}]" if j else "intercept" for j in parameters))
    for i, (label, (across, up)) in enumerate(paths.items()):
        ax.plot(across, up, label=label, linewidth=1.2, **line_style(i))
        end: dict[str, Any] = dot_style(i) | {"s": 45, "edgecolors": "black", "zorder": 3}
        ax.scatter(across[-1], up[-1], **end)
    ax.legend()
    return ax


def loss_curves(model: Any, *, ax: Axes | None = None) -> Axes:
    """An SGD fit's training loss by epoch; under early stopping, also the validation loss."""
    history = _history(model, "train_loss", "an SGDRegressor or an SGDClassifier")
    ax = labelled_axes(ax, "epoch", "mean loss")
    for i, (key, label) in enumerate([("train", "training"), ("validation", "validation")]):
        if (loss := history.get(f"{key}_loss")) is not None:
            ax.plot(np.arange(1, len(loss) + 1), loss, label=label, **line_style(i))
    if "validation_loss" in history:
        best = last_step(model).best_epoch_
        return mark(ax, best, f"best epoch, {best}")
    ax.legend()
    return ax


def _mean_with_band(ax: Axes, x: np.ndarray, folds: np.ndarray, label: str, i: int) -> None:
    """The mean over the folds, which are columns, and one standard error on either side."""
    folds = np.where(np.isinf(folds), np.nan, folds)  # a candidate out of range leaves a gap
    mean, n = folds.mean(axis=1), folds.shape[1]
    ax.plot(x, mean, label=label, **line_style(i))
    if n > 1:
        stderr = folds.std(axis=1, ddof=1) / np.sqrt(n)
        ax.fill_between(
            x, mean - stderr, mean + stderr, color=line_style(i)["color"], alpha=0.2, lw=0
        )


def learning_curve(
    sizes: Any, train_scores: Any, test_scores: Any, *, ylabel: str = "", ax: Axes | None = None
) -> Axes:
    """The three results of `fastreg.learning_curve`, with a band of one standard error.

    Scores that are never above zero are taken for negated errors, and are shown as errors, unless
    `ylabel` names them.
    """
    scores = [np.asarray(part, float) for part in (train_scores, test_scores)]
    if any(part.ndim not in (1, 2) or len(part) != len(sizes) for part in scores):
        raise ValueError("The scores must have one row for each size, as learning_curve gives.")
    negated = not ylabel and not any((part > 0).any() for part in scores)
    ax = labelled_axes(ax, "training rows", ylabel or ("error" if negated else "score"))
    for i, (label, part) in enumerate(zip(("training", "validation"), scores, strict=True)):
        _mean_with_band(ax, sizes, (-part if negated else part).reshape(len(sizes), -1), label, i)
    ax.legend()
    return ax


def _log_scale(ax: Axes, strengths: np.ndarray) -> None:
    if (strengths > 0).all():
        ax.set_xscale("log")
    elif strengths.any():
        ax.set_xscale("symlog", linthresh=strengths[strengths > 0].min())


def coefficient_path(
    alphas: Any, coefs: Any, *, names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Coefficients (features, alphas) against alpha, as `lasso_path` and `enet_path` give them.

    The ten that grow largest are in colour and in the legend. Those that stay zero are left out.
    """
    alphas, coefs = np.asarray(alphas, float), np.asarray(coefs, float)
    if coefs.shape[1:] != alphas.shape or (names is not None and len(names) != len(coefs)):
        raise ValueError(
            f"coefs must be (features, {alphas.size} alphas) with one name for each feature, "
            f"not {coefs.shape}. For several targets, pass one at a time."
        )
    sizes = np.abs(coefs).max(axis=1)
    order = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), MOST_POINTS)]
    ax = labelled_axes(ax, "alpha", "coefficient")
    ax.axhline(0, color="0.5", linewidth=0.5)
    ax.plot(alphas, coefs[order[10:]].T, color="0.8", linewidth=0.8)
    for i, j in enumerate(order[:10]):
        ax.plot(
            alphas, coefs[j], label=f"x{j}" if names is None else literal(names[j]), **line_style(i)
        )
    _log_scale(ax, alphas)
    if len(order):
        ax.legend(ncols=2, fontsize="small")
    return ax


def cv_error(model: Any, *, ax: Axes | None = None) -> Axes:
    """The validation error or score against alpha or C, with the choice marked."""
    model = last_step(model)
    if (search := search_of(model)) is None:
        raise ValueError(
            f"This {type(model).__name__} kept no validation errors. Pass a cross-validated "
            "model, such as `LassoCV`, that was not saved with `state=False`."
        )
    name = search.parameter
    ax = labelled_axes(ax, name, f"validation {search.measure}")
    for i, (ratio, x) in enumerate(zip(search.l1_ratios, search.strengths, strict=True)):
        label = f"l1_ratio {ratio:g}" if len(search.l1_ratios) > 1 else "mean"
        _mean_with_band(ax, np.sort(x), search.values[:, i, np.argsort(x)].T, label, i)
    _log_scale(ax, search.strengths)
    for chosen in np.unique(getattr(model, f"{name}_")):
        mark(ax, chosen, f"chosen {name}, {chosen:.3g}")
    return ax
