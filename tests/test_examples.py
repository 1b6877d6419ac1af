"""Every example runs without arguments, prints its results, and writes the figures it names."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

FOLDER = Path(__file__).parents[1] / "examples"
LEFT_TO_CI = {"larger_than_memory.py"}  # it writes 1 GB
SCRIPTS = sorted(path for path in FOLDER.glob("*.py") if path.name not in LEFT_TO_CI)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_example_runs(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [str(script)])
    plt.switch_backend("Agg")
    try:
        runpy.run_path(str(script), run_name="__main__")
    finally:
        plt.close("all")
    printed = capsys.readouterr().out
    assert printed.strip() and not re.search(r"\bnan\b", printed)
    for name in re.findall(r'savefig\("([^"]+)"', script.read_text("utf-8")):
        assert plt.imread(tmp_path / name).std() > 0
