"""Summary: the coefficients of a fit with their errors, as arrays, text, HTML and a DataFrame."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from importlib import import_module
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from fastreg.inference.covariances import NAMED, estimate
from fastreg.inference.fit import Fit
from fastreg.messages import escaped, some, table_lines


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Summary:
    """A table of coefficients: print it, or read its arrays. Any intercept comes first."""

    title: str
    names: np.ndarray
    coef: np.ndarray
    stderr: np.ndarray  # infinite where the data does not determine a coefficient
    level: float
    n_observations: float  # the rows that have weight, or their total weight if weights are counts
    df_residual: float
    r_squared: float  # McFadden's for a logistic fit, and the share of the deviance for a GLM
    log_likelihood: float | None  # None for a family whose density is not known
    covariance: np.ndarray | None = None  # only a pickle from version 0.1 lacks it
    cov: str = "classical"
    n_clusters: tuple[int, ...] = ()
    reference_levels: tuple[str, ...] = ()  # held at 0, and left out of the table
    separated: tuple[str, ...] = ()  # coefficients with no finite optimum
    notes: tuple[str, ...] = ()
    # Of least squares:
    adjusted_r_squared: float | None = None
    residual_stderr: float | None = None
    within_r_squared: float | None = None  # once fixed effects are taken out
    # Of the others:
    dispersion: float | None = None
    deviance: float | None = None
    null_deviance: float | None = None
    aic: float | None = None

    @property
    def statistic(self) -> np.ndarray:
        """`coef / stderr`: t for least squares, and otherwise z."""
        with np.errstate(divide="ignore"):
            return self.coef / np.where(self.coef == 0, 1.0, self.stderr)

    @property
    def df_tests(self) -> float:
        """The degrees of freedom of t. They are infinite for z."""
        if self.residual_stderr is None:
            return np.inf
        return min(self.n_clusters) - 1 if self.n_clusters else self.df_residual

    @property
    def pvalue(self) -> np.ndarray:
        """The two-sided p-value against a coefficient of zero."""
        tail = -np.abs(self.statistic)
        return 2 * (ndtr(tail) if self.df_tests == np.inf else stdtr(self.df_tests, tail))

    @property
    def interval(self) -> np.ndarray:
        """The ends of each confidence interval at `level`, as two columns."""
        tail = (1 - self.level) / 2
        quantile = ndtri(tail) if self.df_tests == np.inf else stdtrit(self.df_tests, tail)
        return self.coef[:, None] + np.outer(self.stderr, [quantile, -quantile])

    def to_frame(self) -> Any:
        """The table as a pandas DataFrame, indexed by the names."""
        pd = import_module("pandas")
        columns = {name: getattr(self, name) for name in ("coef", "stderr", "statistic", "pvalue")}
        low, high = self.interval.T
        return pd.DataFrame(columns | {"low": low, "high": high}, pd.Index(self.names, name="name"))

    def _quality(self) -> list[str]:
        if self.residual_stderr is not None:
            within = (
                "" if self.within_r_squared is None else f"within {self.within_r_squared:.4f}, "
            )
            return [
                f"R^2 {self.r_squared:.4f}, adjusted {self.adjusted_r_squared:.4f}, {within}"
                f"residual standard error {self.residual_stderr:.6g}"
            ]
        fit = [
            ("log-likelihood", self.log_likelihood, ".8g"),
            ("pseudo R^2", self.r_squared, ".4f"),
        ]
        figures = (
            [*fit, ("AIC", self.aic, ".8g")],
            [
                ("deviance", self.deviance, ".8g"),
                ("null deviance", self.null_deviance, ".8g"),
                ("dispersion", self.dispersion, ".6g"),
            ],
        )
        lines = (
            [f"{name} {v:{form}}" for name, v, form in line if v is not None] for line in figures
        )
        return [", ".join(line) for line in lines if line]

    def _heading(self) -> list[str]:
        counts = f"{self.n_observations:,.12g} observations, {self.df_residual:,.12g} residual"
        lines = [f"{self.title}: {counts} degrees of freedom", *self._quality()]
        if self.n_clusters:
            return [
                *lines,
                f"Errors from {' and '.join(f'{n:,}' for n in self.n_clusters)} clusters",
            ]
        return lines if self.cov == "classical" else [*lines, f"Robust errors ({self.cov})"]

    def _columns(self) -> list[list[str]]:
        letter, percent = "z" if self.residual_stderr is None else "t", f"{100 * self.level:g}%"
        marked = set(self.separated)
        return [
            ["", *(escaped(name) + " (separated)" * (name in marked) for name in self.names)],
            ["coef", *(f"{value:#.6g}" for value in self.coef)],
            ["std err", *(f"{value:#.4g}" for value in self.stderr)],
            [letter, *(f"{v:.2f}" if abs(v) < 1e6 else f"{v:.1e}" for v in self.statistic)],
            ["p-value", *(f"{p:.4f}" if p >= 1e-4 else "<0.0001" for p in self.pvalue)],
            [f"{percent} low", *(f"{value:#.6g}" for value in self.interval[:, 0])],
            [f"{percent} high", *(f"{value:#.6g}" for value in self.interval[:, 1])],
        ]

    def _footer(self) -> list[str]:
        lines = list(self.notes)
        if self.reference_levels:
            lines.append(f"Reference levels, held at 0: {some(self.reference_levels, 10, escaped)}")
        if self.separated:
            lines.append("separated: no finite optimum exists, so the value shown is arbitrary.")
        if self.r_squared > 1 - 1e-12:
            lines.append("The fit is almost exact, so the errors may be rounding noise.")
        return lines

    def __repr__(self) -> str:
        header, *rows = table_lines(list(zip(*self._columns(), strict=True)))
        parts = self._heading(), [header, "-" * len(header), *rows], self._footer()
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def _repr_html_(self) -> str:
        def row(name: str, *cells: str, tag: str = "td") -> str:
            inner = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells)
            return f'<tr><th style="text-align: left">{escape(name)}</th>{inner}</tr>'

        def paragraph(lines: list[str]) -> str:
            return f"<p>{'<br>'.join(map(escape, lines))}</p>" if lines else ""

        header, *rows = zip(*self._columns(), strict=True)
        body = "\n".join(row(*cells) for cells in rows)
        table = f"<table><thead>{row(*header, tag='th')}</thead><tbody>\n{body}\n</tbody></table>"
        # The classes keep MathJax from reading a pair of dollar signs as a formula.
        parts = paragraph(self._heading()), table, paragraph(self._footer())
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def summarise(
    fit: Fit, cov: str, title: str, level: float, names: Sequence[Any], bases: Sequence[int]
) -> Summary:
    """The table of a fit under the covariance of this name.

    `names` has one for each coefficient, with any intercept first. `bases` are reference levels.
    """
    found, labels = estimate(fit, NAMED.get(cov)), np.array([str(name) for name in names], object)
    covariance, undetermined = (found.matrix + found.matrix.T) / 2, fit.bread.undetermined
    unknown, notes = undetermined.copy(), []
    unknown[[*bases, *fit.separated]] = False
    if unknown.any():
        notes.append("inf: the column is constant, or a combination of others.")
    unknown[list(fit.separated)] = True
    negative = (covariance.diagonal() < 0) & ~undetermined
    if len(found.n_clusters) == 2 and negative.any():
        notes.append("inf: the two-way variance came out negative. Cluster by one column.")
        unknown |= negative
    variances = np.where(unknown, np.inf, covariance.diagonal().clip(0))
    covariance[unknown] = covariance[:, unknown] = 0.0
    np.fill_diagonal(covariance, variances)
    shown = np.delete(np.arange(len(labels)), list(bases))
    coef = np.append(fit.intercept, fit.coef)[-len(labels) :]
    return Summary(
        title=title,
        level=level,
        names=labels[shown],
        coef=coef[shown],
        stderr=np.sqrt(variances[shown]),
        covariance=covariance[np.ix_(shown, shown)],
        cov=cov,
        n_clusters=found.n_clusters,
        n_observations=float(found.n_observations),
        df_residual=float(found.n_observations - fit.n_parameters),
        reference_levels=tuple(labels[list(bases)]),
        separated=tuple(labels[list(fit.separated)]),
        notes=(*notes, *fit.notes),
        **fit.figures,
    )
