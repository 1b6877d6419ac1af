"""The shape of the package: its floors, its public names and what importing it loads."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import fastreg as fr
import fastreg.solvers
from fastreg.catalogue import ESTIMATORS

PACKAGE = Path(fr.__file__).parent
MODULES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))
FLOORS = ["messages", "kernels", "data", "solvers", "inference", "estimators"]


def floor(name):
    return FLOORS.index(name) if name in FLOORS else len(FLOORS)


def imports(module):
    for node in ast.walk(ast.parse((PACKAGE / module).read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def run(code, **options):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.parametrize("module", MODULES, ids=str)
def test_imports_only_go_down(module):
    own = floor(module.with_suffix("").parts[0])
    for package, *rest in imports(module):
        if package == "fastreg":
            assert floor(rest[0] if rest else "") <= own, rest
        elif package == "sklearn" and rest[:1] != ["datasets"]:  # which reads LIBSVM, on demand
            assert own >= floor("estimators")
            assert not any(part.startswith("_") or part == "linear_model" for part in rest), rest


def test_no_circle_of_imports():
    """Imports inside functions count too."""
    names = {m.with_suffix("").parts[: -1 if m.stem == "__init__" else None]: m for m in MODULES}
    graph = {}
    for name, module in names.items():
        own = (tuple(rest) for package, *rest in imports(module) if package == "fastreg")
        graph[name] = {parts if parts in names else parts[:-1] for parts in own}
    assert len([*TopologicalSorter(graph).static_order()]) >= len(graph) > 50


def test_no_circle_among_the_folders_of_the_solvers():
    graph = {}
    for module in MODULES:
        if module.parts[0] == "solvers" and (own := Path(module.parts[1]).stem) != "__init__":
            used = {parts[2] for parts in imports(module) if parts[:2] == ["fastreg", "solvers"]}
            graph.setdefault(own, set()).update(used - {own})
    assert len([*TopologicalSorter(graph).static_order()]) == len(graph) > 10


def test_no_private_name_is_imported():
    for module in MODULES:
        for package, *rest in imports(module):
            private = any(part.startswith("_") and not part.endswith("__") for part in rest)
            assert not (package == "fastreg" and private), (module, rest)


def test_nothing_above_data_asks_for_a_sparse_storage_or_an_array_source():
    """The store does, to check what a file holds."""
    for module in MODULES:
        if module.parts[0] not in ("kernels", "data", "store"):
            text = (PACKAGE / module).read_text("utf-8")
            assert not re.search(r"isinstance\(.*\b(Csr|ArraySource)\b", text), module


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_inherits_from_at_most_five_of_our_classes(name):
    ancestors = getattr(fr, name).__mro__[1:]
    assert 1 <= sum(cls.__module__.startswith("fastreg") for cls in ancestors) <= 5


def test_the_engine_loads_no_other_library():
    loaded = run("import sys, fastreg.solvers; print(*sys.modules)").split()
    assert not {"sklearn", "pandas", "matplotlib", "dask", "pyarrow", "narwhals", "tqdm"} & {
        *loaded
    }


def test_the_package_alone_loads_nothing():
    assert "numpy" not in run("import sys, fastreg; print(*sys.modules)").split()


@pytest.mark.parametrize("package", [fr, fastreg.solvers], ids=lambda package: package.__name__)
def test_every_public_name_is_documented(package):
    reference = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")
    for name in package.__all__:
        assert getattr(package, name).__doc__
        assert f"`{name}" in reference


def test_a_broken_dependency_is_not_hidden(tmp_path):
    (tmp_path / "threadpoolctl.py").write_text("import os; os.the_real_cause")
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run("from fastreg import Ridge", cwd=tmp_path)
    assert "the_real_cause" in failure.value.stderr.splitlines()[-1]


def test_kernels_import_by_full_name_so_that_the_cache_can_follow():
    for module in (PACKAGE / "kernels").rglob("*.py"):
        for parts in imports(module):
            if parts[0] == "fastreg":
                assert PACKAGE.joinpath(*parts[1:-1]).with_suffix(".py").is_file(), (module, parts)
