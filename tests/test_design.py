"""The shape of the package: its floors, its public names and what importing it loads."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fastreg as fr
import fastreg.solvers
from fastreg.kernels.jit import _NamedFiles

PACKAGE = Path(fr.__file__).parent
MODULES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))
FLOORS = ["kernels", "data", "solvers", "estimators"]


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
    own = floor(module.parts[0])
    for package, *rest in imports(module):
        if package == "fastreg":
            assert floor(rest[0] if rest else "") <= own, rest
        elif package == "sklearn":
            assert own >= floor("estimators")
            assert not any(part.startswith("_") or part == "linear_model" for part in rest), rest


def test_the_engine_loads_no_other_library():
    loaded = run("import sys, fastreg.solvers; print(*sys.modules)").split()
    assert not {"sklearn", "pandas", "matplotlib", "dask", "duckdb", "tqdm"} & {*loaded}


def test_the_package_alone_loads_nothing():
    assert "numpy" not in run("import sys, fastreg; print(*sys.modules)").split()


@pytest.mark.parametrize("package", [fr, fastreg.solvers], ids=lambda package: package.__name__)
def test_every_public_name_is_documented(package):
    reference = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")
    for name in package.__all__:
        assert getattr(package, name).__doc__
        assert f"`{name}" in reference


def test_it_runs_where_no_cache_can_be_written(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "fastreg", ignore=lambda *_: ["__pycache__"])
    (blocked := copy / "kernels" / "__pycache__").touch()  # a file in the way stops root too
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    code = "import fastreg as fr; print(fr.__file__, fr.Moments.from_data([[1], [3]]).mean)"
    output = run(code, cwd=tmp_path, env=os.environ | nowhere)
    assert output.split() == [str(copy / "__init__.py"), "[2.]"]


def test_an_edit_to_a_callee_in_another_file_is_compiled(tmp_path):
    kernels = shutil.copytree(PACKAGE, tmp_path / "fastreg") / "kernels"
    header = "from fastreg.kernels.jit import inline, kernel\n"
    caller = "from fastreg.kernels.callee import value\n@kernel\ndef call(): return value()"
    (kernels / "caller.py").write_text(header + caller)
    code = "from fastreg.kernels.caller import call; print(call(), len(call.stats.cache_hits))"
    for value, hits in (1, 0), (1, 1), (22, 0):
        (kernels / "callee.py").write_text(f"{header}@inline\ndef value(): return {value}")
        assert run(code, cwd=tmp_path).split() == [str(value), str(hits)]


def test_processes_that_compile_at_once_do_not_share_a_cache_file(tmp_path, monkeypatch):
    files = _NamedFiles(str(tmp_path), "kernel", source_stamp=0)
    files.save("float32", "its code")
    index = files._load_index()
    with monkeypatch.context() as meanwhile:  # another process read the index before that
        meanwhile.setattr(files, "_load_index", dict)
        files.save("float64", "other code")
    files._save_index(index)
    assert (files.load("float32"), files.load("float64")) == ("its code", None)
