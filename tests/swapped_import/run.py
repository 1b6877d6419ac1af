"""Run scikit-learn's own tests of its linear models, with fastreg's in their place.

    python tests/swapped_import/run.py [pytest options]

The tests come from the installed package. A test function counts if it names something that was
swapped, itself or through a helper, and it holds if none of its cases fails.
"""

import ast
import os
import sys
from collections import Counter
from importlib import import_module
from pathlib import Path

import pytest
from sklearn import linear_model

import fastreg

SUBJECTS = (
    *("base", "ridge", "coordinate_descent", "sparse_coordinate_descent"),
    *("logistic", "sgd", "perceptron"),
)
HOME = Path(linear_model.__file__).parents[1]
FILES = [HOME / "linear_model" / "tests" / f"test_{name}.py" for name in SUBJECTS]
SWAPPED = {*fastreg.__all__} & {*linear_model.__all__}


def names_in(statement):
    return {
        node.id if isinstance(node, ast.Name) else node.attr
        for node in ast.walk(statement)
        if isinstance(node, ast.Name | ast.Attribute)
    }


def reaching_the_swap(file):
    """The functions and classes of a file that lead to a swapped name."""
    statements = ast.parse(file.read_text("utf-8")).body
    uses = {s.name: names_in(s) for s in statements if hasattr(s, "name")}
    found = set(SWAPPED)
    while more := {name for name in uses.keys() - found if uses[name] & found}:
        found |= more
    return found


def function_of(item):
    return item.path.name, item.originalname


class Swap:
    """A pytest plugin."""

    def __init__(self):
        self.passed, self.failed = set(), set()
        self.private = pytest.MonkeyPatch()

    def pytest_sessionstart(self):
        for name in SWAPPED:
            home = import_module(getattr(linear_model, name).__module__)
            self.private.setattr(home, name, getattr(fastreg, name))
            setattr(linear_model, name, getattr(fastreg, name))

    def pytest_collection_modifyitems(self, items):
        self.private.undo()  # the tests have their imports; scikit-learn's other models need theirs
        counted = {(file.name, name) for file in FILES for name in reaching_the_swap(file)}
        items[:] = [item for item in items if function_of(item) in counted]

    def pytest_runtest_setup(self, item):
        if function_of(item) in self.failed:
            pytest.skip("an earlier case of this function failed")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        if report.failed:
            self.failed.add(function_of(item))
        elif report.passed and report.when == "call":
            self.passed.add(function_of(item))
        return report

    def pytest_terminal_summary(self, terminalreporter):
        held, ran = self.passed - self.failed, self.passed | self.failed
        held_in = Counter(file for file, _ in held)
        for file, total in sorted(Counter(file for file, _ in ran).items()):
            terminalreporter.write_line(f"{file}: {held_in[file]} of {total}")
        terminalreporter.write_line(f"{len(held)} of {len(ran)} test functions hold")


if __name__ == "__main__":
    own_settings = ["-c", os.devnull, f"--rootdir={HOME}", f"--confcutdir={HOME}"]
    options = ["-q", "--tb=line", "--disable-warnings", "-p", "no:cacheprovider", *own_settings]
    sys.exit(pytest.main([*options, *map(str, FILES), *sys.argv[1:]], plugins=[Swap()]))
