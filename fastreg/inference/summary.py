"""Summary: the coefficients of a fit with their errors, as arrays, text, HTML and a DataFrame."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, stdtr

from fastreg.inference.covariances import Estimate
from fastreg.inference.fit import Fit
from fastreg.inference.hypotheses import (
    Wald,
    critical_value,
    joint_pvalue,
    restrictions,
    squared_distance,
    squeezed,
)
from fastreg.inference.typesetting import Page
from fastreg.messages import escaped, some


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Summary:
    """A table of coefficients: print it, or read its arrays. A model's `summary` makes it.

    Parameters
    ----------
    title : str
        The estimator, and any family and link.
    names, coef, stderr : arrays
        Any intercept comes first. An error is infinite if the data does not determine its
        coefficient.
    covariance : array
        That of `coef`. An infinite variance has zeros beside it.
    terms : array of str
        The column, or the term of a formula, that each coefficient belongs to.
    level : float
        The confidence of the intervals.
    n_observations, df_residual : float
        The rows that have weight, or their total weight if weights are counts; that less the rank.
    cov, n_clusters, lags, n_periods
        The kind of errors, the clusters in each column, and under "HAC" the lags and any periods.
    uses_t : bool
        Whether tests use Student's t, as they always do in least squares, or the normal.
    reference_levels, separated, absorbed : tuples of str
        The levels held at 0, which have no row; the coefficients with no finite optimum; and the
        factors of any fixed effects.
    aliased : tuple of str
        A formula's columns that earlier ones explain. They too are held at 0, and have no row.
    edf : dict or None
        Each term's effective degrees of freedom, if a formula has s() or re(). Those have no rows.
    notes : tuple of str
        The lines below the table.
    r_squared : float
        The share of the null model's loss that is explained: McFadden's for a logistic fit, and
        Koenker and Machado's for a quantile.
    adjusted_r_squared, within_r_squared, residual_stderr : float or None
        Of least squares. The second is R² once fixed effects are taken out.
    f_statistic, df_model : float and int, or None
        Of least squares: the test under `cov` that all slopes are 0, and their number. None if
        the covariance is singular.
    first_stage : dict or None
        Under instruments, the Summary of each endogenous column's first stage, by its name. Its
        `f_statistic` tests the instruments alone, under `cov`.
    log_likelihood, aic : float or None
        None where the density is not known. The dispersion is not counted as a parameter.
    deviance, null_deviance, dispersion : float or None
        Of a GLM or a logistic fit. The null model has an intercept and the offset.

    Attributes
    ----------
    statistic, pvalue, interval : arrays
        t or z, its two-sided p-value, and the ends of each interval as two columns.
    df_tests : float
        The degrees of freedom of t. They are infinite for z.
    f_pvalue, bic : float or None
        The p-value of `f_statistic`, and Schwarz's criterion.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0, 1], [1, 0], [2, 2], [3, 1], [4, 0]], [1, 2, 6, 7, 9]
    >>> summary = fr.LinearRegression().fit(X, y).summary(names=["a", "b"])
    >>> isinstance(summary, fr.Summary), summary.wald("a = b").df
    (True, 1)
    """

    title: str
    names: np.ndarray
    coef: np.ndarray
    stderr: np.ndarray
    level: float
    n_observations: float
    df_residual: float
    r_squared: float
    log_likelihood: float | None
    covariance: np.ndarray | None = None  # only a pickle from version 0.1 lacks it
    terms: np.ndarray | None = None  # and one from 0.2
    cov: str = "classical"
    n_clusters: tuple[int, ...] = ()
    lags: int | None = None
    n_periods: int | None = None
    uses_t: bool = False
    absorbed: tuple[str, ...] = ()
    reference_levels: tuple[str, ...] = ()
    aliased: tuple[str, ...] = ()
    separated: tuple[str, ...] = ()
    edf: dict[str, float] | None = None
    notes: tuple[str, ...] = ()
    # Of least squares:
    adjusted_r_squared: float | None = None
    residual_stderr: float | None = None
    within_r_squared: float | None = None
    f_statistic: float | None = None
    df_model: int | None = None
    first_stage: "dict[str, Summary] | None" = None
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
        if self.residual_stderr is None and not self.uses_t:
            return np.inf
        if self.n_periods:
            return min(self.n_periods - 1, self.df_residual)
        return min(self.n_clusters) - 1 if self.n_clusters else self.df_residual

    @property
    def pvalue(self) -> np.ndarray:
        """The two-sided p-value against a coefficient of zero."""
        tail = -np.abs(self.statistic)
        return 2 * (ndtr(tail) if self.df_tests == np.inf else stdtr(self.df_tests, tail))

    @property
    def interval(self) -> np.ndarray:
        """The ends of each confidence interval at `level`, as two columns."""
        half = critical_value(self.level, self.df_tests) * self.stderr
        return np.stack([self.coef - half, self.coef + half], axis=-1)

    @property
    def f_pvalue(self) -> float | None:
        """The p-value of `f_statistic`."""
        if self.f_statistic is None or self.df_model is None:
            return None
        return joint_pvalue(self.f_statistic, self.df_model, self.df_tests)

    @property
    def bic(self) -> float | None:
        """As `aic`, with the logarithm of the observations in place of 2 for each parameter."""
        if self.aic is None or self.log_likelihood is None:
            return None
        with np.errstate(invalid="ignore"):  # an exact fit has an infinite likelihood
            n_parameters = np.nan_to_num(self.aic / 2 + self.log_likelihood)
        return n_parameters * np.log(self.n_observations) - 2 * self.log_likelihood

    def wald(self, hypotheses: str | Sequence[str] | None = None) -> Wald:
        """Wald's test that all the hypotheses hold, under this Summary's covariance.

        Each is a linear equation in the `names`, such as "a = 0", "a = b = c" or "2*a - b = 1", or
        the name of a term, all of whose coefficients are then 0. Back-quote a name that reads as
        a number. By default, every coefficient but the intercept is 0.
        """
        if self.covariance is None:
            raise ValueError("This Summary holds no covariance. Make it again, for one target.")
        if hypotheses is None:
            hypotheses = [*dict.fromkeys(self._terms[self._terms != "intercept"])]
        is_listed = isinstance(hypotheses, list | tuple | np.ndarray)
        texts: tuple[Any, ...] = tuple(hypotheses) if is_listed else (hypotheses,)
        if not (texts and all(isinstance(text, str) for text in texts)):
            raise ValueError("wald takes one hypothesis or a list, each as text such as 'a = b'.")
        forms = np.vstack([self._restrictions(text) for text in texts])
        used = forms[:, :-1].any(axis=0)
        if len(unknown := self.names[used & np.isinf(self.stderr)]):
            raise ValueError(
                f"The data does not determine {some(unknown)}, so there is no test. Drop the "
                "columns that depend on others, or that separate the outcomes."
            )
        rows, df = forms[:, :-1][:, used], len(forms)
        values, covariance = rows @ self.coef[used], self.covariance[np.ix_(used, used)]
        covariance = rows @ covariance @ rows.T
        f = self._f(values + forms[:, -1], covariance, np.abs(rows) @ self.stderr[used])
        if f is None:
            raise ValueError(
                f"The covariance of these {df} restrictions is singular: some follow from the "
                "others, or they outnumber the clusters, or the columns are almost dependent. "
                "Test fewer, or centre the columns."
            )
        single = (float(values[0]), float(covariance[0, 0] ** 0.5)) if df == 1 else ()
        statistic = f * df if self.df_tests == np.inf else f
        pvalue = float(joint_pvalue(f, df, self.df_tests))
        return Wald(texts, statistic, df, self.df_tests, pvalue, self.level, *single)

    @property
    def _terms(self) -> np.ndarray:
        return self.names if self.terms is None else self.terms

    @property
    def _is_fitted(self) -> np.ndarray:
        """False for each column that the fit left out, such as that of a level without rows."""
        return np.isfinite(self.stderr) | (self.coef != 0)

    def _restrictions(self, text: str) -> np.ndarray:
        own = self._terms == text
        if not own.any():  # a formula's term may be spaced in another way
            bare = re.sub(r"\s*==?\s*0$", "", squeezed(text) if "(" in text else text.strip())
            spellings = (squeezed(term) if "(" in term else term for term in self._terms)
            own = np.array([bare in (term, f"`{term}`") for term in spellings])
        if not own.any():
            return restrictions(text, self.names.tolist(), self.reference_levels)
        tested = np.flatnonzero(own & self._is_fitted if self._is_fitted[own].any() else own)
        return 1.0 * (tested[:, None] == np.arange(len(own) + 1))

    def _f(self, miss: np.ndarray, covariance: np.ndarray, size: np.ndarray) -> float | None:
        """Wald's statistic over its restrictions. The scores of G clusters span G - 1 of them."""
        if len(miss) >= max(self.n_clusters, default=self.n_periods or np.inf):
            return None
        distance = squared_distance(miss, covariance, size)
        return None if distance is None else distance / len(miss)

    def _with_overall_f(self, first: int) -> "Summary":
        """With Wald's F from this coefficient on, unless the classical F would test others."""
        tested = np.flatnonzero(self._is_fitted[first:]) + first
        f, size = None, self.stderr[tested]
        if self.df_model in (None, len(tested)) and np.isfinite(size).all():
            assert self.covariance is not None
            f = self._f(self.coef[tested], self.covariance[np.ix_(tested, tested)], size)
        return replace(self, f_statistic=f, df_model=None if f is None else len(tested))

    def to_frame(self) -> Any:
        """The table as a pandas DataFrame, indexed by the names."""
        columns = {name: getattr(self, name) for name in ("coef", "stderr", "statistic", "pvalue")}
        columns |= {"low": (ends := self.interval)[..., 0], "high": ends[..., 1]}
        flat = {name: values.ravel() for name, values in columns.items()}
        return import_module("pandas").DataFrame(flat, self._index())

    def _index(self) -> Any:
        return import_module("pandas").Index(self.names, name="name")

    def _quality(self) -> list[str]:
        criteria = [("AIC", self.aic, ".8g"), ("BIC", self.bic, ".8g")]
        if self.residual_stderr is not None:
            first = [
                ("R^2", self.r_squared, ".4f"),
                ("adjusted", self.adjusted_r_squared, ".4f"),
                ("within", self.within_r_squared, ".4f"),
                ("residual standard error", self.residual_stderr, ".6g"),
            ]
            f = f"F({self.df_model}, {self.df_tests:.12g})", self.f_statistic, ".6g"
            second = [f, ("p-value", self.f_pvalue, ".4g"), *criteria] if self.df_model else []
        else:
            likelihood = "log-likelihood", self.log_likelihood, ".8g"
            first = [likelihood, ("pseudo R^2", self.r_squared, ".4f"), *criteria]
            second = [
                ("deviance", self.deviance, ".8g"),
                ("null deviance", self.null_deviance, ".8g"),
                ("dispersion", self.dispersion, ".6g"),
            ]
        lines = (
            [f"{name} {v:{form}}" for name, v, form in line if v is not None]
            for line in (first, second)
        )
        return [", ".join(line) for line in lines if line]

    def _errors(self) -> list[str]:
        if self.n_clusters:
            return [f"Errors from {' and '.join(f'{n:,}' for n in self.n_clusters)} clusters"]
        if self.n_periods:
            return [f"Driscoll-Kraay errors from {self.n_periods:,} periods (lags={self.lags})"]
        if self.lags is not None:
            return [f"Newey-West errors, in the order of the rows (lags={self.lags})"]
        return [] if self.cov == "classical" else [f"Robust errors ({self.cov})"]

    def _heading(self) -> list[str]:
        counts = (
            f"{self.n_observations:,.12g} observations, {round(self.df_residual, 2):,.12g} residual"
        )
        return [f"{self.title}: {counts} degrees of freedom", *self._quality(), *self._errors()]

    def _columns(self) -> list[list[str]]:
        letter, percent = "z" if self.df_tests == np.inf else "t", f"{100 * self.level:g}%"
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
        for name, own in (self.first_stage or {}).items():
            f = "none, as its covariance is singular"
            if own.f_statistic is not None:
                f = f"F({own.df_model}, {own.df_tests:.12g}) {own.f_statistic:.5g}"
            lines.append(f"Test of the instruments of {escaped(name)}: {f}")
        if self.reference_levels:
            lines.append(f"Reference levels, held at 0: {some(self.reference_levels, 10, escaped)}")
        if self.aliased:
            lines.append(
                f"Explained by earlier columns, held at 0: {some(self.aliased, 10, escaped)}"
            )
        if self.separated:
            lines.append("separated: no finite optimum exists, so the value shown is arbitrary.")
        if self.r_squared > 1 - 1e-12:
            lines.append("The fit is almost exact, so the errors may be rounding noise.")
        return lines

    def _page(self) -> Page:
        header, *rows = zip(*self._columns(), strict=True)
        return Page(self._heading(), [[header], rows], self._footer())

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html()


class Naming(NamedTuple):
    """What a Summary calls things. The lists are by coefficient, with any intercept first."""

    title: str
    names: Sequence[Any]
    terms: Sequence[Any]
    bases: Sequence[int] = ()  # the positions of the reference levels
    absorbed: Sequence[Any] = ()
    aliased: Sequence[int] = ()  # those of the bases that are held as earlier columns explain them
    first_instrument: int | None = None  # in a first stage, whose F tests those from there on

    def of(self, kept: np.ndarray) -> "Naming":
        """The names of the coefficients at these positions alone."""
        names, terms = ([own[j] for j in kept] for own in (self.names, self.terms))
        bases, aliased = (
            np.flatnonzero(np.isin(kept, own)).tolist() for own in (self.bases, self.aliased)
        )
        return self._replace(names=names, terms=terms, bases=bases, aliased=aliased)


def summarise(fit: Fit, found: Estimate, cov: str, level: float, naming: Naming) -> Summary:
    """The table of a fit. `found` is its covariance, of the kind that `cov` names."""
    labels, terms = (np.array([*map(str, own)], object) for own in (naming.names, naming.terms))
    bases = naming.bases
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
    summary = Summary(
        title=naming.title,
        level=level,
        names=labels[shown],
        terms=terms[shown],
        coef=coef[shown],
        stderr=np.sqrt(variances[shown]),
        covariance=covariance[np.ix_(shown, shown)],
        cov=cov,
        n_clusters=found.n_clusters,
        lags=found.lags,
        n_periods=found.n_periods,
        absorbed=tuple(map(str, naming.absorbed)),
        n_observations=float(found.n_observations),
        df_residual=float(found.n_observations - fit.n_parameters),
        reference_levels=tuple(labels[sorted({*bases} - {*naming.aliased})]),
        aliased=tuple(labels[list(naming.aliased)]),
        separated=tuple(labels[list(fit.separated)]),
        notes=(*notes, *fit.notes),
        **fit.figures,
    )
    if naming.first_instrument is not None:
        summary = replace(summary, notes=(*summary.notes, "F tests the instruments alone."))
        return summary._with_overall_f(int(shown.searchsorted(naming.first_instrument)))
    has_f = cov == "classical" and summary.f_statistic is not None
    if has_f or summary.edf or summary.residual_stderr is None:
        return summary
    return summary._with_overall_f(fit.has_intercept)
