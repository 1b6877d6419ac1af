"""Each estimator's docstring lists all its parameters and attributes, and each is written once.

An entry is taken from the class's own docstring, or else from its nearest ancestor's, or else from
those that several families share, below. An attribute that has only a name asks for that entry.
"""

import re
from collections.abc import Iterable
from inspect import cleandoc
from textwrap import indent

_SHARED = """
tol : float
    The fit ends when its gap shows (objective - optimum) / optimum to be at most this.
max_iter : int
    The most times that the curvature is measured anew. Each may serve several steps.
l1_ratio : float
    The share of the l1 penalty: 0 is a ridge, and 1 a lasso.
warm_start : bool
    Start from the last fit's coefficients.
positive : bool
    Keep every coefficient at 0 or above.
copy_X, precompute, selection, random_state, dual, intercept_scaling
    Accepted as in scikit-learn, and without effect: every route leads to the same optimum. X is
    never copied or changed.
absorb : list of column names or numbers, optional
    Factors that get an effect for each level, however many, and no place in `coef_` or the penalty.
family : str or Loss
    "normal", "binomial", "poisson", "gamma", "inverse.gaussian", "tweedie(power)",
    "negative.binomial(theta)", "quasipoisson", "quasibinomial", or a Loss of your own. Without
    cross-validation, "negative.binomial(estimate)" fits theta too, as `family_.theta`.
link : "auto", "identity", "log", "logit", "probit" or "cloglog"
    "auto" is the identity for the normal family, the logit for the binomial, and else the log.
lower_bounds, upper_bounds : float, array, dict or Series, optional
    Limits on `coef_`: one for all, one for each column or feature, or some by name.
groups : int, array, dict or "terms", optional
    Features that enter or leave together, as the l1 penalty takes each group's norm. Give a size,
    for runs of adjacent features (the last may be shorter); a label for each column or feature;
    "terms", for each category or term of a formula; or a dict that relabels some terms by name.
weights, group_weights : array or dict, optional
    What multiplies each group's norm: by default the root of its size, and 0 leaves it free. List
    them in the order of the sorted labels or of the terms, or give some by label.
verbose : bool
    Show a progress bar for each pass.
coef_names_ : array of str
    The name of each coefficient: `age` for a number, and `region[north]` for a level.
categories_ : dict
    The levels of each categorical column, by its name or else its number.
terms_ : dict
    The slice of `coef_` that each term has. Without a formula, each column is a term.
aliased_ : list of str
    The features of an unpenalised formula that earlier ones explain. They are held at 0.
n_iter_ : int or array
    The solver's iterations.
fixed_effects_ : dict
    Under `absorb`, the `levels` and `values` of each factor, by its name or else its number.
edf_, smoothing_ : dict
    If the formula has s() or re(): each term's effective degrees of freedom, and the strength that
    REML chose for each of those.
fitted_offset_ : bool or str
    Whether the fit had an offset, or the name of its column. `predict` then needs one too.
dual_gap_ : float, or array of shape (n_targets,)
    The duality gap in the objective's units. `solution_.gap` is relative.
"""


def sections(docstring: str | None) -> dict[str, str]:
    """The text under each heading. The text before the first is under ""."""
    parts = re.split(r"^(\w+)\n-{3,}\n", cleandoc(docstring or ""), flags=re.MULTILINE)
    return {head: text.strip() for head, text in zip(["", *parts[1::2]], parts[::2], strict=True)}


def entries(section: str) -> dict[str, str]:
    """For each name that a section lists, what follows it: the type, and the indented lines."""
    found = re.findall(r"^(\w+(?:, \w+)*)(.*(?:\n .*)*)", section, re.MULTILINE)
    return {name: text for names, text in found for name in names.split(", ")}


_SHARED_ENTRIES = entries(_SHARED)


def _listed(texts: Iterable[tuple[str, str]]) -> str:
    """The section of these names and texts. Names that have the same text share an entry."""
    names: dict[str, list[str]] = {}
    for name, text in texts:
        names.setdefault(text or _SHARED_ENTRIES.get(name, ""), []).append(name)
    return "\n".join(", ".join(own) + text for text, own in names.items())


def assembled(docstrings: list[str | None], parameters: list[str]) -> str:
    """The first docstring, with the entries that it lacks. The others are its ancestors'."""
    lineage = [sections(docstring) for docstring in docstrings]

    def inherited(heading: str) -> dict[str, str]:
        nearest_last = (entries(parts.get(heading, "")) for parts in reversed(lineage))
        return {name: text for own in nearest_last for name, text in own.items()}

    known, own = inherited("Parameters"), lineage[0]
    parts = {
        "Parameters": _listed((name, known.get(name, "")) for name in parameters),
        "Attributes": _listed(inherited("Attributes").items()),
    }
    parts |= {head: text for head, text in own.items() if head and head not in parts}
    headed = (f"{head}\n{'-' * len(head)}\n{text}" for head, text in parts.items())
    return indent("\n\n".join([own[""], *headed]), "    ").lstrip() + "\n"
