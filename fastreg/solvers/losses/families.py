"""The families of generalised linear models (McCullagh and Nelder, 1989), each with its link.

The loss is half the unit deviance, and so is 0 at a perfect fit. It is summed from logarithms of
ratios, so that it keeps its digits where y is large or the fit is close.
"""

import re
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import gammaln, log_wright_bessel, xlog1py, xlogy

from fastreg.data.block import Block
from fastreg.data.device import on_device
from fastreg.data.storage import Coefficients
from fastreg.kernels import families as kernels
from fastreg.solvers.losses.base import Derivatives, Loss, LossSums
from fastreg.solvers.losses.fused import family_sums
from fastreg.solvers.losses.links import LINKS


def _bend(rate: float, miss: np.ndarray, base: np.ndarray, grown: np.ndarray) -> Any:
    """`(grown - base) / rate - base * miss` or its limit, for `grown = base * exp(rate * miss)`."""
    if not rate:
        return 0.0
    return (
        np.where(miss * rate < 1, base * np.expm1(rate * miss), grown - base) / rate - base * miss
    )


def _poisson_loss(y: np.ndarray, log_mean: np.ndarray) -> np.ndarray:
    mean, miss = np.exp(log_mean), log_mean - np.log(np.where(y > 0, y, 1.0))
    return np.where(y > 0, _bend(1, miss, y, mean), mean)


def _log_factorial(y: np.ndarray) -> np.ndarray:
    """Counts repeat, so a table of them is far quicker."""
    if not on_device(y) and 0 < y.max(initial=0) < len(y):
        counts = y.astype(np.intp).clip(0)
        if np.array_equal(counts, y):
            return gammaln(np.arange(counts.max() + 1) + 1.0)[counts]
    return gammaln(y + 1)


def _chained(outer: Derivatives, inner: Derivatives) -> Derivatives:
    """The derivatives of `outer`, which is a function of the value of `inner`."""
    return outer[0], outer[1] * inner[1], outer[2] * inner[1] ** 2 + outer[1] * inner[2]


def _of_trials(yes: np.ndarray, no: Any, link: str, margin: np.ndarray) -> Derivatives:
    """The loss of so many successes and failures, where the link gives the chance of success."""
    log_yes, log_no = LINKS[link].log_mean(margin), LINKS[link].log_complement(margin)
    log_trials = np.log(yes + no)
    return (
        _poisson_loss(yes, log_trials + log_yes[0]) + _poisson_loss(no, log_trials + log_no[0]),
        -yes * log_yes[1] - no * log_no[1],
        -yes * log_yes[2] - no * log_no[2],
    )


class Family(Loss):
    """A distribution whose variance is `dispersion * variance(mean) / weight`."""

    link: str
    has_dispersion = False
    has_likelihood = True
    is_canonical = False

    def __post_init__(self) -> None:
        if not isinstance(self.link, str) or self.link not in LINKS:
            raise ValueError(f"link must be 'auto' or one of {list(LINKS)}, not {self.link!r}.")

    @abstractmethod
    def variance(self, mean: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def log_likelihood(
        self, y: np.ndarray, mean: np.ndarray, weight: Any = 1.0, dispersion: float = 1.0
    ) -> np.ndarray:
        """The log-likelihood of each row, as the average of `weight` observations, above 0."""

    def unit_deviance(self, y: np.ndarray, margin: np.ndarray) -> np.ndarray:
        return 2 * self.derivatives(y, margin)[0]

    def information(self, margin: np.ndarray) -> np.ndarray:
        """The expected curvature (Fisher's), at a dispersion of 1."""
        return self.curvature(self.mean(margin), margin)

    def mean(self, margin: np.ndarray) -> np.ndarray:
        return LINKS[self.link].mean(margin)

    def best_margin(self, y: np.ndarray) -> np.ndarray:
        return LINKS[self.link].margin(y)

    def start(self, mean: float) -> float:
        margin = LINKS[self.link].margin(mean)
        return margin if np.isfinite(margin) else 0.0

    def pooled(self, y: np.ndarray, offset: Any) -> tuple[Any, Any, Any]:
        """The parts of a first intercept that is exact for the Poisson family."""
        return (y, np.exp(offset), 0.0) if self.link == "log" else super().pooled(y, offset)

    def escape_side(self, y: np.ndarray) -> np.ndarray:
        low, high = LINKS[self.link].limits
        return 1.0 * (y >= high) - (y <= low)

    def fused_sums(self, block: Block, model: Coefficients) -> LossSums | None:
        if self.kernel_form is None:
            return None
        sums = family_sums(*self.kernel_form, block, model)
        return sums if self.convex else sums._replace(pearson=np.inf)


@dataclass(frozen=True)
class Tweedie(Family):
    """The variance is `mean**power`: normal at 0, Poisson at 1, gamma at 2, inverse Gaussian at 3.

    Between 1 and 2, y is a sum of gamma amounts whose number is Poisson, and so may be 0.

    Parameters
    ----------
    power : float
        The power of the mean to which the variance is proportional.
    link : "identity", "log", "logit", "probit" or "cloglog"
        The function of the mean that the margin is.

    Examples
    --------
    >>> import fastreg as fr
    >>> model = fr.GeneralizedLinearRegressor(family=fr.Tweedie(1.2))
    >>> model.fit([[0], [0], [1], [1]], [0, 2, 3, 5]).predict([[1]]).round(2)
    array([4.])
    """

    power: float = 1.5
    link: str = "log"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not np.isfinite(self.power):
            raise ValueError(f"power must be a finite number, not {self.power}.")

    @property
    def y_range(self) -> str:  # type: ignore[override]
        return "finite" if self.power <= 0 else "at least 0" if self.power < 2 else "above 0"

    @property
    def convex(self) -> bool:  # type: ignore[override]
        low, high = {"identity": (0, 1), "log": (1, 2)}.get(self.link, (1, 0))
        return low <= self.power <= high

    @property
    def has_dispersion(self) -> bool:  # type: ignore[override]
        return self.power != 1

    @property
    def is_canonical(self) -> bool:  # type: ignore[override]
        return (self.power, self.link) in ((0, "identity"), (1, "log"))

    def __str__(self) -> str:
        names = {0: "normal", 1: "Poisson", 2: "gamma", 3: "inverse Gaussian"}
        return f"the {names.get(self.power, f'Tweedie({self.power:g})')} family"  # type: ignore[call-overload]

    def accepts(self, y: np.ndarray) -> np.ndarray:
        return super().accepts(y) if self.power <= 0 else y >= 0 if self.power < 2 else y > 0

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean**self.power

    def pooled(self, y: np.ndarray, offset: Any) -> tuple[Any, Any, Any]:
        """The parts of a first intercept that is exact for the log link."""
        y, exposure, rest = super().pooled(y, offset)
        scale = exposure ** (1 - self.power)
        return y * scale, exposure * scale, rest

    def _in_log_mean(self, y: np.ndarray, log_mean: np.ndarray) -> Derivatives:
        a, b, base = 2 - self.power, 1 - self.power, np.where(y > 0, y, 1.0)
        rising, falling = np.exp(a * log_mean), np.where(y == 0, 0.0, y * np.exp(b * log_mean))
        miss, base = log_mean - np.log(base), base**a
        value = _bend(a, miss, base, rising) - _bend(b, miss, base, falling)
        if a > 0:
            value = np.where(y > 0, value, rising / a - falling / (b or 1))
        return value, rising - falling, a * rising - b * falling

    def derivatives(self, y: np.ndarray, margin: np.ndarray) -> Derivatives:
        if self.power == 0:
            mean = LINKS[self.link].derivatives(margin)
            return _chained(((mean[0] - y) ** 2 / 2, mean[0] - y, np.ones_like(y)), mean)
        if self.link == "log":
            return self._in_log_mean(y, margin)
        log_mean = LINKS[self.link].log_mean(margin)
        return _chained(self._in_log_mean(y, log_mean[0]), log_mean)

    def curvature(self, y: np.ndarray, margin: np.ndarray) -> np.ndarray:
        if self.link != "log":
            return super().curvature(y, margin)
        a, b = 2 - self.power, 1 - self.power
        rising = a * np.exp(a * margin) if a else 0.0
        return rising - np.where(y == 0, 0.0, b * y * np.exp(b * margin)) if b else np.exp(margin)

    def information(self, margin: np.ndarray) -> np.ndarray:
        if self.link != "log":
            return super().information(margin)
        return np.exp((2 - self.power) * margin)  # even where the mean overflows

    def slope_and_curvature(self, y: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, ...]:
        if (self.power, self.link) != (1, "log"):
            return super().slope_and_curvature(y, margin)
        return (mean := np.exp(margin)) - y, mean

    def divergence(
        self, y: np.ndarray, margin: np.ndarray, moved: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The chi-squared distance under the log link, while `rate * abs(change)` is at most 1.

        It is a bound, as the curvature decays no faster than `exp(-rate * distance)` (Bach 2010).
        """
        if (self.power, self.link) == (0, "identity"):
            return moved**2, np.zeros_like(moved)
        if not (self.convex and self.link == "log"):
            return super().divergence(y, margin, moved)
        change = np.where(moved == 0, 0.0, moved / self.curvature(y, margin))
        used = change * np.where(change < 0, self.power - 2, (self.power - 1) * (y > 0))
        return np.where(used <= 1, moved * change, np.inf), np.where(y > 0, 0.0, used)

    @property
    def kernel_form(self) -> tuple[int, float] | None:
        if (self.power, self.link) == (0, "identity"):
            return kernels.NORMAL, 0.0
        is_fused = self.power > 0 and self.link == "log"
        return (kernels.LOG_TWEEDIE, float(self.power)) if is_fused else None

    def log_likelihood(
        self, y: np.ndarray, mean: np.ndarray, weight: Any = 1.0, dispersion: float = 1.0
    ) -> np.ndarray:
        """The log-likelihoods. They are NaN unless the power is 0, 3 or from 1 to 2."""
        p, precision = self.power, weight / dispersion
        if p == 1:
            return precision * (xlogy(y, mean) - mean - _log_factorial(y))
        if p == 2:
            scaled = precision * y / mean
            return precision * np.log(scaled) - scaled - gammaln(precision) - np.log(y)
        if p in (0, 3):
            deviance = (y - mean) ** 2 / (y * mean**2 if p else 1.0)
            return -(precision * deviance + np.log(2 * np.pi * y**p / precision)) / 2
        if not 1 < p < 2:
            return np.full(len(y), np.nan)
        # The series over the number of amounts is Wright's function (Dunn and Smyth, 2005).
        shape, base = (2 - p) / (p - 1), np.where(y > 0, y, 1.0)
        argument = (precision * base / (p - 1)) ** shape * precision / (2 - p)
        series = np.where(y > 0, log_wright_bessel(shape, 0.0, argument) - np.log(base), 0.0)
        return series + precision * (y * mean ** (1 - p) / (1 - p) - mean ** (2 - p) / (2 - p))


@dataclass(frozen=True)
class Binomial(Family):
    """y is the share of successes, and the weight is the number of trials.

    Parameters
    ----------
    link : "identity", "log", "logit", "probit" or "cloglog"
        The function of the mean that the margin is.

    Examples
    --------
    >>> import fastreg as fr
    >>> model = fr.GeneralizedLinearRegressor(family=fr.Binomial("probit"))
    >>> model.fit([[0], [0], [1], [1]], [0, 1, 0.5, 1]).predict([[1]]).round(2)
    array([0.75])
    """

    link: str = "logit"

    y_range = "from 0 to 1"
    convex = True

    @property
    def is_canonical(self) -> bool:  # type: ignore[override]
        return self.link == "logit"

    def __str__(self) -> str:
        return "the binomial family"

    def accepts(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y <= 1)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def derivatives(self, y: np.ndarray, margin: np.ndarray) -> Derivatives:
        return _of_trials(y, 1 - y, self.link, margin)

    def slope_and_curvature(self, y: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, ...]:
        if self.link != "logit":
            return super().slope_and_curvature(y, margin)
        yes, no = self.mean(margin), self.mean(-margin)
        return (1 - y) * yes - y * no, yes * no

    @property
    def kernel_form(self) -> tuple[int, float] | None:
        return (kernels.LOGIT_BINOMIAL, 0.0) if self.link == "logit" else None

    def information(self, margin: np.ndarray) -> np.ndarray:
        link = LINKS[self.link]
        return -link.log_mean(margin)[1] * link.log_complement(margin)[1]

    def log_likelihood(
        self, y: np.ndarray, mean: np.ndarray, weight: Any = 1.0, dispersion: float = 1.0
    ) -> np.ndarray:
        yes, no = weight * y, weight * (1 - y)
        ways = gammaln(weight + 1) - gammaln(yes + 1) - gammaln(no + 1)
        return ways + xlogy(yes, mean) + xlog1py(no, -mean)


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """Counts with the variance `mean + theta * mean**2`.

    A count is that of the successes before `1 / theta` failures, at the odds `theta * mean`.

    Parameters
    ----------
    theta : float
        The overdispersion, which statsmodels calls alpha. R's theta is its reciprocal.
    link : "identity", "log", "logit", "probit" or "cloglog"
        The function of the mean that the margin is.
    estimated : bool
        Whether `theta` was fitted to the same rows, and so counts in the AIC. The name
        "negative.binomial(estimate)" asks for such a fit.

    Examples
    --------
    >>> import fastreg as fr
    >>> model = fr.GeneralizedLinearRegressor(family=fr.NegativeBinomial(0.5))
    >>> model.fit([[0], [0], [1], [1]], [0, 2, 3, 5]).predict([[1]]).round(2)
    array([4.])
    """

    theta: float = 1.0
    link: str = "log"
    estimated: bool = False

    y_range = "at least 0"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.theta < np.inf:
            raise ValueError(f"theta must be finite and above 0, not {self.theta}. 0 is 'poisson'.")

    @property
    def convex(self) -> bool:  # type: ignore[override]
        return self.link == "log"

    def __str__(self) -> str:
        return f"the negative binomial({self.theta:g}) family"

    def accepts(self, y: np.ndarray) -> np.ndarray:
        return y >= 0

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean + self.theta * mean**2

    def derivatives(self, y: np.ndarray, margin: np.ndarray) -> Derivatives:
        log_mean = LINKS[self.link].log_mean(margin)
        log_odds = log_mean[0] + np.log(self.theta)
        return _chained(_of_trials(y, 1 / self.theta, "logit", log_odds), log_mean)

    @property
    def kernel_form(self) -> tuple[int, float] | None:
        return (kernels.LOG_NEGATIVE_BINOMIAL, float(self.theta)) if self.link == "log" else None

    def log_likelihood(
        self, y: np.ndarray, mean: np.ndarray, weight: Any = 1.0, dispersion: float = 1.0
    ) -> np.ndarray:
        failures, odds = 1 / self.theta, self.theta * mean
        ways = gammaln(y + failures) - gammaln(failures) - _log_factorial(y)
        return weight * (ways + xlogy(y, odds) - (y + failures) * np.log1p(odds))


@dataclass(frozen=True)
class QuasiPoisson(Tweedie):
    """The Poisson fit, with errors for a variance of `dispersion * mean`. It has no likelihood.

    Parameters
    ----------
    link : "identity", "log", "logit", "probit" or "cloglog"
        The function of the mean that the margin is.

    Examples
    --------
    >>> import fastreg as fr
    >>> model = fr.GeneralizedLinearRegressor(family=fr.QuasiPoisson())
    >>> round(model.fit([[0], [0], [1], [1]], [0, 4, 0, 8]).summary().dispersion, 2)
    6.0
    """

    power: float = field(default=1.0, init=False, repr=False)

    has_dispersion = True
    has_likelihood = False

    def __str__(self) -> str:
        return "the quasi-Poisson family"


@dataclass(frozen=True)
class QuasiBinomial(Binomial):
    """The binomial fit, with errors for an estimated dispersion. It has no likelihood.

    Parameters
    ----------
    link : "identity", "log", "logit", "probit" or "cloglog"
        The function of the mean that the margin is.

    Examples
    --------
    >>> import fastreg as fr
    >>> model = fr.GeneralizedLinearRegressor(family=fr.QuasiBinomial())
    >>> round(model.fit([[0], [0], [1], [1]], [0, 1, 0.5, 0.5]).summary().dispersion, 2)
    1.0
    """

    has_dispersion = True
    has_likelihood = False

    def __str__(self) -> str:
        return "the quasi-binomial family"


FAMILIES: dict[str, Any] = {
    "normal": Tweedie(0.0, "identity"),
    "gaussian": Tweedie(0.0, "identity"),
    "binomial": Binomial(),
    "poisson": Tweedie(1.0),
    "gamma": Tweedie(2.0),
    "inverse.gaussian": Tweedie(3.0),
    "tweedie": Tweedie(),
    "negative.binomial": NegativeBinomial(),
    "quasipoisson": QuasiPoisson(),
    "quasibinomial": QuasiBinomial(),
}
_TO_ESTIMATE = re.compile(r"negative[ ._-]binomial ?\( *estimate *\)", re.IGNORECASE)
_WITH_NUMBER = re.compile(
    r"(tweedie|negative\.binomial) ?\( *([-+]?(\d+\.?|\d*\.\d+)(e[-+]?\d+)?) *\)"
)


def tweedie(power: float) -> Tweedie:
    """The Tweedie family of this power, with its usual link."""
    return Tweedie(power, "log" if power > 0 else "identity")


def asks_for_theta(family: Any) -> bool:
    return isinstance(family, str) and bool(_TO_ESTIMATE.fullmatch(family))


def family_named(family: Any, link: Any = "auto") -> Loss:
    """The Loss for one of glum's names, such as "poisson" and "tweedie(1.3)", or for any Loss."""
    found = family
    if asks_for_theta(family):
        raise ValueError(
            f"Only the fit of a GeneralizedLinearRegressor takes {family!r}. Pass the `family_` "
            "that it finds, or a number, as in 'negative.binomial(0.5)'."
        )
    if isinstance(family, str):
        name = re.sub(r"(?<=inverse)[ _-]|(?<=negative)[ _-]", ".", family.lower())
        found = FAMILIES.get(name)
        if parts := _WITH_NUMBER.fullmatch(name):
            found = (tweedie if parts[1] == "tweedie" else NegativeBinomial)(float(parts[2]))
    if not isinstance(found, Loss) or found.n_margins != 1:
        raise ValueError(
            f"family must be one of {list(FAMILIES)}, 'tweedie(power)', "
            "'negative.binomial(theta)', 'negative.binomial(estimate)' or an instance of Loss, "
            f"not {family!r}."
        )
    if link in ("auto", None):
        return found
    if not isinstance(found, Tweedie | Binomial | NegativeBinomial):
        raise ValueError(
            f"link={link!r} has no effect on {found}, which is a function of the margin itself. "
            "Leave link out, and define its `mean` method."
        )
    return replace(found, link=link)
