"""The disk cache of compiled kernels, as separate processes see it."""

import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest
from numba.core import event

import fastreg
from fastreg.kernels import waiting

HEADER = "from fastreg.kernels.jit import inline, kernel\n"
CALLER = "from fastreg.kernels.inner.callee import value\n@kernel\ndef call(): return value()"
CALL = "from fastreg.kernels.caller import call; print(call(), len(call.stats.cache_hits))"


@pytest.fixture
def package(tmp_path):
    """A copy of the package with one more kernel, whose callee is in a subfolder."""
    copy = shutil.copytree(Path(fastreg.__file__).parent, tmp_path / "fastreg")
    (copy / "kernels" / "inner").mkdir()
    (copy / "kernels" / "caller.py").write_text(HEADER + CALLER)
    write_callee(copy, 1)
    return copy


def write_callee(package, value):
    callee = package / "kernels" / "inner" / "callee.py"
    callee.write_text(f"{HEADER}@inline\ndef value(): return {value}")


def call(package, before="", **variables):
    """The kernel's result, and how often it came from the cache."""
    home = str(package.parent / "home")
    env = os.environ | {"HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": ""} | variables
    command = [sys.executable, "-Bc", before + CALL]
    output = subprocess.check_output(command, cwd=package.parent, env=env, text=True)
    return tuple(map(int, output.split()))


def test_an_edit_to_a_callee_in_a_subfolder_is_compiled(package):
    assert [call(package), call(package)] == [(1, 0), (1, 1)]
    write_callee(package, 22)
    assert call(package) == (22, 0)


def test_kernels_compile_where_a_coverage_run_disables_the_jit(package):
    model = "fr.Lasso(1e-9).fit([[1], [2]], [3, 6])"
    fit = f"import fastreg as fr; print(round({model}.predict([[1]])[0])); "
    others = "import numba; assert numba.config.DISABLE_JIT; "
    assert call(package, fit + others, NUMBA_DISABLE_JIT="1") == (3, 1, 0)


@pytest.mark.parametrize("terminal", [True, False])
def test_a_terminal_is_told_once_that_it_waits(monkeypatch, capsys, terminal):
    monkeypatch.setattr(waiting, "PATIENCE", 0.0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setitem(event._registered, "numba:compile", [waiting.Waiting()])
    ours, theirs = numba.njit(lambda x: x + 1), numba.njit(lambda x: x + 2)
    ours.py_func.__module__ = waiting.__name__
    assert theirs(1) == 3 and not capsys.readouterr().err
    assert ours(1) == ours(1.0) == 2
    assert capsys.readouterr().err.count("compiling") == terminal
    assert gc.isenabled()


def test_nothing_is_written_into_the_package(package):
    before = sorted(package.rglob("*"))
    call(package)
    assert sorted(package.rglob("*")) == before
    assert len(list((package.parent / "home").rglob("*.nbc"))) == 1


def test_numba_cache_dir_wins(package, tmp_path):
    call(package, NUMBA_CACHE_DIR=str(tmp_path / "chosen"))
    assert [file.relative_to(tmp_path).parts[0] for file in tmp_path.rglob("*.nbc")] == ["chosen"]


def test_bounds_checks_do_not_reuse_unchecked_code(package):
    assert [call(package, NUMBA_BOUNDSCHECK=on) for on in "01"] == [(1, 0), (1, 0)]


def test_a_damaged_file_is_compiled_again(package, tmp_path):
    call(package)
    (file,) = tmp_path.rglob("*.nbc")
    whole = file.read_bytes()
    for damaged in b"", whole[:900] + bytes(50) + whole[950:]:
        file.write_bytes(damaged)
        assert call(package) == (1, 0)
    assert call(package) == (1, 1)


def test_it_runs_where_no_cache_can_be_written(package, tmp_path):
    (tmp_path / "home").touch()  # a file in the way stops root too
    assert call(package) == (1, 0)


def test_a_full_disk_leaves_no_file(package, tmp_path):
    pytest.importorskip("resource")
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)); "
    assert call(package, full) == (1, 0)
    assert not [file for file in (tmp_path / "home").rglob("*") if file.is_file()]
