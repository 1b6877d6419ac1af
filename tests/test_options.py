"""Each feature of docs/options.md, and each pair of them, works or is refused by name.

A fit that works must predict as its plain twin does. That one reads arrays, has one-hot columns for
categories, repeated rows for weights, and so on. An option that has no plain form must change the
predictions. Each pair meets one model that takes both; under FASTREG_SWEEP it meets them all.
"""

import os
import re
import zlib
from functools import cache
from itertools import combinations

import dask
import dask.dataframe as dd
import numpy as np
import options
import pandas as pd
import pytest
import scipy.sparse as sp
from devices import MAKERS
from subjects import ALL

import fastreg as fr
from fastreg.catalogue import COMMANDS
from fastreg.estimators.summary import needs_rows
from fastreg.solvers import as_source

N, FIRST = 150, 90  # the rows, and those of a first `partial_fit`
SUBJECTS = {subject.name: subject for subject in reversed(ALL)}
TAKEN = {name: options.taken_by(name) for name in COMMANDS.values()}
# How a refusal may name a feature, if not by its key.
WORDS = {
    "moments": "Moments",
    "device": "GPU|device",
    "several": "1d array|classes|targets|one y|one column",
    "categorical": "categor",
    "smooths": r"s\(\)",
    "instruments": "[iI]nstrument",
    "summary": "summary|standard errors",
    "by_group": "ByGroup|by group",
}
PARAMETERS = {
    "standardize": {"standardize": True},
    "penalty_factor": {"penalty_factor": {"x0": 0, "x1": 3}},
    "positive": {"positive": True},
    "bounds": {"lower_bounds": -0.05},
    "groups": {"groups": {"x0": "pair", "x2": "pair"}},
    "rule": {"rule": "1se"},
}
NO_PENALTY = {"alpha": 0, "C": np.inf, "alphas": [0.0], "Cs": [np.inf]}
OF_THE_PENALTY = {"standardize", "penalty_factor", "groups"}
MUST_TELL = {"sample_weight", "offset", "class_weight", "positive", "bounds", "smooths"}
MUST_TELL |= {"instruments", "by_group", *OF_THE_PENALTY}


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set(scheduler="synchronous"):
        yield


@cache
def rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(N, 5)), columns=["a", "b", "c", "t", "z"])
    table["shop"], table["firm"], table["g"] = rng.integers([[3], [3], [2]], size=(3, N))
    table["w"], table["o"] = rng.integers(1, 4, N) * 1.0, rng.normal(size=N) / 3
    table["e"], table["a"] = table.z + (noise := rng.normal(size=N)) / 2, 2 * table.a
    effects = table.a / 2 - table.b + table.c / 2 + (table.shop - table.firm) / 2 + np.sin(table.t)
    return table.assign(signal=(effects + 2 * noise) / 2 + 1)


class Fit:
    """One subject's fit with these features, or its `plain` twin."""

    def __init__(self, name, features, plain=False):
        self.subject, self.features, self.plain = SUBJECTS[name], features, plain
        self.source = "array" if plain else min({*options.SOURCES} & features, default="table")
        self.params = self._settings()
        self.by_name = self.source in ("table", "file", "stream", "dask")
        self.new = self._columns(rows().copy())
        self.table = self._with_rows(self.new.copy())

    def _settings(self):
        subject, features, params = self.subject, self.features, {}
        if not subject.exact:
            params |= {"shuffle": False, "max_iter": 3, "tol": None}
            params |= {"batch_size": 10} if subject.takes("batch_size") else {}
            if "device" in features and subject.takes("batch_size"):  # which tunes in its own way
                params["learning_rate"] = "constant"
        elif subject.takes("tol"):
            params["tol"] = 1e-10
        if "absorb" in features and subject.takes("l1_ratio"):
            params["l1_ratio"] = 0.0
        if "groups" in features:
            params |= {name: 1.0 for name in ("l1_ratio", "l1_ratios") if subject.takes(name)}
            params |= {"alpha": 0.02} if subject.takes("alpha") else {}
        if features & {"summary", "smooths"} & {*TAKEN[subject.name]}:
            params |= {key: value for key, value in NO_PENALTY.items() if subject.takes(key)}
        elif subject.name == "HuberRegressor":
            params["alpha"] = 3.0
        elif subject.takes("min_alpha_ratio"):
            params["min_alpha_ratio"] = 0.05
        self.is_penalised = subject(**params)._has_strength() and not {"alphas", "Cs"} & {*params}
        for feature in features & PARAMETERS.keys():
            params |= PARAMETERS[feature]
        return params

    def _columns(self, table):
        """The table with X as x0, x1, ..., and the roles beside it. It sets their parameters."""
        features, params, X = self.features, self.params, table[["a", "b", "c"]].copy()
        terms, parts = ["x0", "x1", "x2" if self.plain else "exp(x2)"], ""

        def added(values):
            X[name := f"x{X.shape[1]}"] = values * 1.0
            return name

        if self.plain and "formula" in features:
            X["c"] = np.exp(X.c)
        elif "formula" not in features:
            terms[2] = "x2"
        has_first = not self.subject.exact or self.is_penalised or features & {"positive", "bounds"}
        for option, labels in ("categorical", table.shop), ("absorb", table.firm):
            if option in features and self.plain:
                first = 0 if has_first and option == "categorical" else 1
                terms += (names := [added(labels == level) for level in range(first, 3)])
                if option == "absorb" and self.is_penalised:
                    params["penalty_factor"] = dict.fromkeys(names, 0)
                if isinstance(params.get("groups"), dict) or params.get("groups") == "terms":
                    params["groups"] = params["groups"] | dict.fromkeys(names, option)
            elif option in features:
                params[option] = [name := added(labels)] if self.by_name else [X.shape[1]]
                name = name if self.by_name else added(labels)
                terms += [name] * (option == "categorical")
        if "smooths" in features:
            terms.append(f"s({added(table.t)}, k=5, bounds=[-4, 4])")
        if "instruments" in features:
            parts = f" | {added(table.e)} ~ {added(table.z)}"
        if features & {"smooths", "instruments"} or ("formula" in features and not self.plain):
            params["formula"] = " + ".join(terms) + parts
        X.columns = self.columns = [f"x{j}" for j in range(X.shape[1])]

        y = self.subject.target(table.signal.to_numpy())
        if "several" in features and self.subject.classifies:
            y = y + (table.signal > table.signal.quantile(0.75)).to_numpy()
        elif "several" in features and y.ndim == 1:
            y = np.column_stack([y, y + table.b**2])
        X[targets := [f"y{t}" for t in range(y.size // N)]] = y.reshape(N, -1)
        self.y = targets if y.ndim == 2 else targets[0]
        roles = {"sample_weight": "w", "offset": "o", "by_group": "g"}
        self.roles = {role: column for role, column in roles.items() if role in features}
        return X.join(table[[*self.roles.values()]])

    def _with_rows(self, table):
        """The rows to fit: with blanks, or with plain forms of blanks and weights."""
        features, subject = self.features, self.subject
        if "missing" in features:
            blank = table.index % 11 == 3
            self.params |= {} if self.plain else {"missing": "impute"}
            known = table[~blank & (table.index < (FIRST if "partial_fit" in features else N))]
            mean = np.average(known.x1, weights=known.get("w"))
            table.loc[blank, "x1"] = mean if self.plain else np.nan
        counts_rows = subject.takes("cv") or features & {"summary", "smooths"}
        if "class_weight" in features and self.plain and not counts_rows:
            table["w"] = table.get("w", 1.0) * np.where(table.y0 == 0, 3, 1)
            self.roles["sample_weight"] = "w"
        elif "class_weight" in features:
            self.params["class_weight"] = {0: 3}
        if self.plain and subject.exact and not counts_rows and "sample_weight" in self.roles:
            del self.roles["sample_weight"]
            return table.loc[table.index.repeat(table.pop("w"))]
        return table

    def arguments(self, table):
        """X, y and the other arguments of `fit`, from its kind of source."""
        roles = {role.replace("by_group", "groups"): name for role, name in self.roles.items()}
        if self.source == "file":
            table.to_parquet(file := f"{table.index[0]}-{len(table)}-{table is self.new}.parquet")
            return fr.read(file), self.y, roles
        if self.source == "stream":
            runs = np.array_split(np.arange(len(table)), 3)
            return fr.chunks(lambda: (table.iloc[run] for run in runs)), self.y, roles
        if self.by_name:
            return dd.from_pandas(table, 2) if self.source == "dask" else table, self.y, roles
        X, y = table[self.columns].to_numpy(), table[self.y].to_numpy()
        roles = {role: table[name].to_numpy() for role, name in roles.items() if name in table}
        if self.source == "device":
            X = MAKERS["strict"](None).put(X)
        return sp.csr_array(X) if self.source == "sparse" else X, y, roles

    def fitted(self):
        features, table = self.features, self.table
        model = self.subject(**self.params)
        if starts_warm := "warm_start" in features and not (self.plain and self.subject.exact):
            model.set_params(warm_start=True)
        model = fr.ByGroup(model) if "by_group" in features else model
        by_parts = "partial_fit" in features and not (self.plain and self.subject.exact)
        for part in [table[:FIRST], table[FIRST:]] if by_parts else [table] * (1 + starts_warm):
            X, y, roles = self.arguments(part)
            if self.source == "moments":
                weight, categorical = (
                    roles.pop("sample_weight", None),
                    self.params.get("categorical"),
                )
                source = as_source(X, y, weight).with_missing(self.params.get("missing", "raise"))
                X, y = fr.Moments.from_data(source, categorical=categorical), None
            if by_parts and self.subject.classifies:
                roles["classes"] = np.unique(table.y0)
            (model.partial_fit if by_parts else model.fit)(X, y, **roles)
        fr.save(model, "model.npz")
        return fr.load("model.npz")

    def results(self):
        """The margins of the saved model, and any standard errors."""
        model, (X, _, roles) = self.fitted(), self.arguments(self.new)
        roles = {} if self.by_name else {k: v for k, v in roles.items() if k != "sample_weight"}
        margins = getattr(model, "decision_function", model.predict)(X, **roles)
        found = [MAKERS["strict"](None).fetch(margins) if self.source == "device" else margins]
        if "summary" in self.features and not (
            "class_weight" in self.features or needs_rows(model)
        ):
            found.append(self._errors(model))
        if "summary" in self.features and self.source not in ("moments", "device"):
            X, y, roles = self.arguments(self.table)
            found.append(self._errors(model, cov="HC1", X=X, y=y, **roles))
        return np.concatenate([np.ravel(np.asarray(part)) for part in found])

    def _errors(self, model, **request):
        request |= {"target": 0} if isinstance(self.y, list) else {}
        summary = model.summary(**request)
        return summary.stderr[[bool(re.search("x[01]", name)) for name in summary.names]]


@cache
def plain_results(name, features):
    return Fit(name, features, plain=True).results()


def refusal(name, *features):
    """Why the fit is refused, which must name a feature. If it is not, it is checked."""
    fit = Fit(name, features := frozenset(features))
    try:
        found = fit.results()
    except (ValueError, TypeError, AttributeError) as error:
        assert re.search("|".join(WORDS.get(each, each) for each in features), str(error)), error
        return error
    features -= options.SOURCES.keys() - {"device"}
    expected = plain_results(name, features)[: len(found)]  # robust errors need the rows
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    for feature in features & MUST_TELL - (set() if fit.is_penalised else OF_THE_PENALTY):
        without = plain_results(name, features - {feature})
        assert not np.allclose(found[:N], without[:N], 0, 1e-6), f"{feature} is ignored"


def test_the_page_is_current():
    assert options.PAGE.read_text("utf-8") == options.page(), "Run: python tests/options.py"


def test_the_page_has_all_that_an_estimator_declares():
    assert {word for name in TAKEN for word in getattr(fr, name)._takes} <= {*options.FEATURES}


def some(cases, key):
    """One of the cases, which its key picks; under FASTREG_SWEEP, all."""
    if "FASTREG_SWEEP" in os.environ or not cases:
        return cases
    return [cases[zlib.crc32(repr(key).encode()) % len(cases)]]


@pytest.mark.parametrize("name", TAKEN)
def test_a_model_takes_what_the_page_says_and_refuses_the_rest(name):
    shared = [each for each in options.FEATURES if all(each in own for own in TAKEN.values())]
    for feature in [each for each in options.FEATURES if each not in shared] + some(shared, name):
        error = refusal(name, feature)
        assert (error is None) == (feature in TAKEN[name]), (feature, error)


PAIRS = [
    (name, *pair)
    for pair in combinations(options.FEATURES, 2)
    if {*pair} - options.SOURCES.keys()
    for name in some([name for name, own in TAKEN.items() if {*pair} <= {*own}], pair)
]


@pytest.mark.parametrize(("name", "one", "other"), PAIRS)
def test_a_pair_works_or_is_refused_by_name(name, one, other):
    if error := refusal(name, one, other):
        print("REFUSED", name, one, other, error)
