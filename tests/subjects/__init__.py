"""The estimators that the shared suites run on. A new one joins its family's `SUBJECTS` list."""

import pkgutil
from dataclasses import dataclass, field
from importlib import import_module

import numpy as np
import pytest
from sklearn.base import is_classifier

import fastreg as fr


@dataclass
class Subject:
    name: str
    params: dict = field(default_factory=dict)
    tolerance: float = 1e-9  # between two fits of the same problem, relative to the largest entry
    exact: bool = True  # whether it finds the optimum, whatever the order of the rows
    squared: bool = True  # whether a regressor's loss is the squared error
    raw_steps: bool = False  # whether it steps on the rows as they are, and seeks no optimum

    def __call__(self, **params):
        return getattr(fr, self.name)(**self.params | params)

    def takes(self, parameter):
        return parameter in self().get_params()

    @property
    def classifies(self):
        return is_classifier(self())

    def target(self, signal):
        return (signal > np.median(signal)).astype(int) if self.classifies else signal

    def data(self, rng, n=300, p=5):
        X = rng.normal(size=(n, p)) * (rng.random((n, p)) < 0.7)
        return X, self.target(X @ rng.normal(size=p) + rng.normal(size=n) + 3)

    def feed(self, model, X, y):
        """`partial_fit`, with the class list that a classifier needs."""
        return model.partial_fit(X, y, **({"classes": [0, 1]} if self.classifies else {}))

    def assert_same(self, found, expected, tolerance=0.0):
        found, expected = (np.append(model.coef_, model.intercept_) for model in (found, expected))
        allowed = max(tolerance, self.tolerance) * np.abs(expected).max()
        np.testing.assert_allclose(found, expected, rtol=0, atol=allowed)


ALL = [
    subject
    for family in pkgutil.iter_modules(__path__)
    for subject in import_module(f"subjects.{family.name}").SUBJECTS
]


def each(condition=lambda subject: True):
    """Run a test on every subject that meets the condition."""
    chosen = [subject for subject in ALL if condition(subject)]
    return pytest.mark.parametrize("subject", chosen, ids=[subject.name for subject in chosen])


# Between them, these read X in every way: for its moments, by columns, in many passes, and by rows.
READERS = "Ridge", "Lasso", "LogisticRegression", "SGDRegressor"


def each_form(forms, for_all=(), readers=READERS):
    """Run a test on each `form` of the data, for one `subject` of each solver family.

    A Source hides its layout, so the other subjects meet only the forms `for_all`.
    """
    chosen = [next(subject for subject in ALL if subject.name == name) for name in readers]
    cases = [
        pytest.param(subject, form, id=f"{subject.name}-{getattr(form, '__name__', form)}")
        for form in forms
        for subject in (ALL if form in for_all else chosen)
    ]
    return pytest.mark.parametrize(("subject", "form"), cases)
