"""Several models side by side, as a paper shows them."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from fastreg.inference.summary import Summary
from fastreg.inference.typesetting import Page
from fastreg.messages import some

_STARS = 0.05, 0.01, 0.001
_FIGURES = {  # the label and the format of each
    "n_observations": ("Observations", ",.12g"),
    "r_squared": ("R²", ".3f"),
    "within_r_squared": ("Within R²", ".3f"),
    "aic": ("AIC", ".1f"),
}


class Comparison:
    """Print it, or call `to_html`, `to_latex` or `to_frame`."""

    def __init__(self, summaries: dict[str, Summary], names: list[str], stars: bool) -> None:
        self.summaries, self.names, self._stars = summaries, names, stars

    def _numbers(self, summary: Summary) -> np.ndarray:
        """The coefficient, error and p-value of each of the `names`: NaN if the model lacks it."""
        own = np.column_stack([summary.coef, summary.stderr, summary.pvalue])
        by_name = dict(zip(summary.names, own, strict=True))
        return np.array([by_name.get(name, [np.nan] * 3) for name in self.names])

    def _cells(self, coef: float, stderr: float, pvalue: float) -> list[str]:
        if not np.isfinite(stderr):
            return ["" if np.isnan(coef) else "undetermined", ""]
        stars = "*" * sum(pvalue < level for level in _STARS) * self._stars
        room = len(_STARS) if self._stars else 1  # so that the digits line up
        return [f"{_digits(coef)}{stars:<{room}}", f"({_digits(stderr)})" + " " * (room - 1)]

    def _facts(self) -> list[list[str]]:
        each = self.summaries.values()
        rows = [
            [f"Absorbed: {factor}", *("yes" if factor in own.absorbed else "no" for own in each)]
            for factor in dict.fromkeys(factor for own in each for factor in own.absorbed)
        ]
        rows.append(["Errors", *map(_errors, each)])
        for name, (label, form) in _FIGURES.items():
            cells = [_figure(own, name, form) for own in each]
            rows += [[label, *cells]] if any(cells) else []
        stages = [own.first_stage or {} for own in each]
        for name in dict.fromkeys(name for own in stages for name in own):
            cells = [
                _figure(own[name], "f_statistic", ".5g") if name in own else "" for own in stages
            ]
            rows.append([f"First-stage F: {name}", *cells])
        return rows

    def _page(self) -> Page:
        columns = [[cell for name in self.names for cell in (name, "")]]
        for summary in self.summaries.values():
            columns.append([cell for row in self._numbers(summary) for cell in self._cells(*row)])
        footer = ["Standard errors in parentheses."]
        if self._stars:
            footer.append(", ".join(f"{'*' * n} p < {own}" for n, own in enumerate(_STARS, 1)))
        body = list(zip(*columns, strict=True))
        return Page([], [[["", *self.summaries]], body, self._facts()], footer)

    def __repr__(self) -> str:
        return self._page().text()

    def to_html(self) -> str:
        """The table as a `div`."""
        return self._page().html()

    _repr_html_ = to_html

    def to_latex(self) -> str:
        """The table as a `tabular`."""
        return self._page().latex()

    def to_frame(self) -> Any:
        """The numbers as a pandas DataFrame, with a column for each model.

        Each name has rows "coef", "stderr" and "pvalue". The figures of the fits have the name "".
        """
        pd = import_module("pandas")
        rows = [(name, part) for name in self.names for part in ("coef", "stderr", "pvalue")]
        index = pd.MultiIndex.from_tuples(rows + [("", name) for name in _FIGURES])
        columns = {
            label: [*self._numbers(own).ravel(), *(getattr(own, name) for name in _FIGURES)]
            for label, own in self.summaries.items()
        }
        return pd.DataFrame(columns, index.set_names(["name", "statistic"]), dtype=float)


def _digits(value: float) -> str:
    return f"{value:.1f}" if 999.5 <= abs(value) < 1e7 else f"{value:#.4g}"


def _figure(summary: Summary, name: str, form: str) -> str:
    if (value := getattr(summary, name)) is None:
        return ""
    return f"{value:{form}}" + " (pseudo)" * (
        name == "r_squared" and summary.residual_stderr is None
    )


def _errors(summary: Summary) -> str:
    if summary.n_clusters:
        return " and ".join(f"{n:,}" for n in summary.n_clusters) + " clusters"
    if summary.lags is None:
        return summary.cov
    return f"{'Driscoll-Kraay' if summary.n_periods else 'Newey-West'} ({summary.lags})"


def _summary(label: str, given: Any) -> Summary:
    summary = given.summary() if hasattr(given, "summary") else given
    if not isinstance(summary, Summary) or summary.coef.ndim > 1:
        raise TypeError(
            f"compare takes fitted models, or their Summaries of one target, but {label!r} is a "
            f"{type(summary).__name__}."
        )
    if len({*summary.names}) < len(summary.names):
        raise ValueError(
            f"Two coefficients of {label!r} have one name. Give `summary` other names."
        )
    return summary


def compare(
    summaries: Sequence[Any] | Mapping[Any, Any],
    *,
    names: Sequence[str] | None = None,
    stars: bool = True,
) -> Comparison:
    """A table with a column for each Summary, to print or to turn into HTML, LaTeX or a DataFrame.

    The keys of a dict head the columns. A fitted model stands for its classical Summary. `names`
    picks the coefficients and their order, and `stars` marks the small p-values.
    """
    if isinstance(summaries, list | tuple):
        summaries = {f"({number})": own for number, own in enumerate(summaries, 1)}
    if not (isinstance(summaries, Mapping) and summaries):
        raise TypeError("compare takes a list or a dict of one or more Summaries.")
    found = {str(label): _summary(str(label), own) for label, own in summaries.items()}
    known = dict.fromkeys(name for own in found.values() for name in own.names)
    chosen = [names] if isinstance(names, str) else list(known if names is None else names)
    if not chosen or {*chosen} - known.keys():
        raise ValueError(f"names must list some of {some([*known])}, not {chosen!r:.200}.")
    return Comparison(found, chosen, bool(stars))
