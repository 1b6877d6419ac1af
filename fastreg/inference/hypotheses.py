"""Linear hypotheses on named coefficients: reading them from text, and Wald's test of them.

The text is never run. Its names are replaced by their numbers, and what is left is read as
arithmetic on linear forms: rows with an entry for each coefficient, and last a constant.
"""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpocon, dpotrf
from scipy.special import chdtrc, fdtrc, ndtri, stdtrit

from fastreg.data.tables.labels import reads_as_number
from fastreg.messages import escaped, some

_ARITHMETIC = re.compile(r"(?:\d\.?[eE](?=[-+]?\d)|[-+*/()=.\d\s])*", re.ASCII)
_LEAST_VARIANCE = 1e-13  # of a combination, as a share of its parts'. Below it lies rounding


def critical_value(level: float, df: float) -> float:
    """The half width of an interval, in standard errors: Student's, or at infinite `df` normal."""
    tail = (1 - level) / 2
    return -float(ndtri(tail) if df == np.inf else stdtrit(df, tail))


def joint_pvalue(f: float, df: float, df_tests: float) -> float:
    """The chance of an F beyond `f`. At infinite `df_tests`, `f * df` is chi-squared."""
    return chdtrc(df, f * df) if df_tests == np.inf else fdtrc(df, df_tests, f)


@dataclass(frozen=True, eq=False, repr=False)
class Wald:
    """A test that all the `hypotheses` hold. A single one has an estimate too."""

    hypotheses: tuple[str, ...]
    statistic: float  # F where the Summary has t, and chi-squared where it has z
    df: int  # the restrictions
    df_tests: float  # of F's denominator; infinite for chi-squared
    pvalue: float
    level: float
    estimate: float | None = None  # the left side less the right, without their constants
    stderr: float | None = None

    @property
    def interval(self) -> tuple[float, float] | None:
        """The ends of the estimate's confidence interval at `level`."""
        if self.estimate is None or self.stderr is None:
            return None
        half = critical_value(self.level, self.df_tests) * self.stderr
        return self.estimate - half, self.estimate + half

    def __repr__(self) -> str:
        name = f"chi2({self.df})" if self.df_tests == np.inf else f"F({self.df}, {self.df_tests:g})"
        lines = [
            f"Wald test of {some(self.hypotheses, 6, escaped)}",
            f"{name} {self.statistic:.6g}, p-value {self.pvalue:.4g}",
        ]
        if ends := self.interval:
            lines.append(
                f"estimate {self.estimate:.6g}, std err {self.stderr:.4g}, "
                f"{100 * self.level:g}% interval {ends[0]:.6g} to {ends[1]:.6g}"
            )
        return "\n".join(lines)


def squared_distance(miss: np.ndarray, covariance: np.ndarray, size: np.ndarray) -> float | None:
    """`miss @ inv(covariance) @ miss`, or None if that is singular beside errors of this `size`."""
    if not (len(size) and size.all()):
        return None
    lower, failed = dpotrf(covariance / size / size[:, None], lower=True)
    if failed or not dpocon(lower, 1.0, "L")[0] > _LEAST_VARIANCE:
        return None
    return float(np.sum(solve_triangular(lower, miss / size, lower=True) ** 2))


def restrictions(text: str, names: Sequence[str], zeros: Sequence[str] = ()) -> np.ndarray:
    """A linear form for each `=` of the text, which says that it is 0. `zeros` name a 0."""
    known = [*names, *zeros]
    bare = squeezed(text)
    met = {
        own for own in known if own.strip() and squeezed(own) in bare and not reads_as_number(own)
    }
    longest_first = "|".join(map(_pattern, sorted(met, key=len, reverse=True))) or "(?!)"
    pieces = re.split(rf"((?<![\w.])(?:{longest_first})(?!\w)|`[^`]*`)", text)
    for piece in pieces[::2]:
        if not _ARITHMETIC.fullmatch(piece):
            raise ValueError(
                f"The hypothesis {text!r} has {piece.strip(' =+-*/')!r}, which is no coefficient. "
                f"They are {some(names)}."
            )
    pieces[1::2] = (f" c{_position(name, known)} " for name in pieces[1::2])
    sides = re.split("==?", " ".join("".join(pieces).split()))
    with suppress(SyntaxError, RecursionError), np.errstate(all="ignore"):
        trees = (ast.parse(side.strip(), mode="eval").body for side in sides)
        forms = [_form(tree, len(known)) for tree in trees]
        rows = np.array([left - right for left, right in pairwise(forms)] or forms)
        rows = np.delete(rows, slice(len(names), -1), axis=1)
        if np.isfinite(rows).all() and rows[:, :-1].any(axis=1).all():
            return rows
    raise ValueError(
        f"{text!r} is no linear hypothesis on the coefficients. Write one such as 'a = 0', "
        "'a = b' or '2*a - b = 1', or name a term. A reference level is held at 0."
    )


def squeezed(text: str) -> str:
    """The text without spaces."""
    return "".join(text.split())


def _pattern(name: str) -> str:
    """A call such as `I(x ** 2)` may be spaced in any way."""
    return r"\s*".join(map(re.escape, squeezed(name))) if "(" in name else re.escape(name)


def _position(spelling: str, names: list[str]) -> int:
    alike = (name for name in names if re.fullmatch(_pattern(name), spelling))
    name = spelling if spelling in names else next(alike, spelling[1:-1])
    if names.count(name) != 1:
        how_many = "More than one" if name in names else "No"
        raise ValueError(f"{how_many} coefficient is named {name!r}. They are {some(names)}.")
    return names.index(name)


def _form(node: ast.expr, size: int) -> np.ndarray:
    match node:
        case ast.Name(name):
            return np.eye(1, size + 1, int(name[1:]))[0]
        case ast.Constant(int(value) | float(value)):
            return np.append(np.zeros(size), float(str(value)))  # a huge integer is infinite
        case ast.UnaryOp(sign, operand):
            return _form(operand, size) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(first, operator, second):
            left, right = _form(first, size), _form(second, size)
            match operator:
                case ast.Add():
                    return left + right
                case ast.Sub():
                    return left - right
                case ast.Mult() if not left[:-1].any():
                    return left[-1] * right
                case ast.Mult() if not right[:-1].any():
                    return left * right[-1]
                case ast.Div() if not right[:-1].any():
                    return left / right[-1]
    raise SyntaxError
