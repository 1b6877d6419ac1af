"""The `fastreg` command."""

import ast
import io
import json
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference
from commands import command as command
from commands import read
from numpy.testing import assert_allclose

import fastreg as fr
from fastreg.cli import main
from fastreg.cli.advice import in_flags
from fastreg.cli.arguments import MODELS, parser
from fastreg.messages import IN_PYTHON, option


@pytest.fixture(autouse=True)
def table(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(rng.normal(size=(200, 3)), columns=["a", "b b", "c"])
    table["y"] = table.to_numpy() @ [1, -2, 0] + rng.normal(size=200)
    table["kind"] = np.where(table.y > 0, "=up()", "down, a bit")
    table.to_csv("t.csv", index=False)
    return table


@pytest.mark.parametrize("model", MODELS)
def test_every_model_fits_and_predicts_as_in_memory(model, command, table):
    target, other = ("kind", "y") if re.search("logi|class|percep", model) else ("y", "kind")
    if re.match("poisson|gamma", model):
        table["y"] = np.exp(table.y / 4)
        table.to_csv("t.csv", index=False)
    line = f"fit t.csv --target {target} --drop {other} --model {model} --out m.npz"
    result, X = json.loads(command(f"{line} --json")), table.iloc[:, :3]
    saved = fr.load("m.npz")
    assert result["features"] == list(X) and result["rows"] == 200
    assert_allclose(result["coef"], np.atleast_2d(saved.coef_))
    assert result["score"] == pytest.approx(saved.score(X, table[target]))
    unpenalised = {"alpha": 0} if model in ("poisson", "gamma", "tweedie", "quantile") else {}
    expected = (
        getattr(fr, MODELS[model])(**unpenalised).fit(X, table[target]).score(X, table[target])
    )
    assert result["score"] == pytest.approx(
        expected, abs=0.03 if re.search("sgd|cv", model) else 1e-9
    )
    assert re.search(r"^b b .*^score .*^gap .*^passes .*^time ", command(line), re.M | re.S)

    table.iloc[:, ::-1].to_csv("reversed.csv", index=False)
    scored = json.loads(command("score m.npz reversed.csv --json"))
    assert scored[result["metric"]] == scored["score"] == pytest.approx(result["score"])
    found = read(command("predict m.npz reversed.csv")).prediction
    if target == "y":
        assert_allclose(found, saved.predict(X))
    else:
        assert list(found) == [label.replace("=", "'=") for label in saved.predict(X)]


def test_options_reach_the_model(command, table):
    options = "--model lasso --alpha 0.05 --degree 2 --standardize --features c,a --out m.npz"
    result = json.loads(command(f"fit t.csv --target y {options} --json"))
    squares = fr.PolynomialFeatures(include_bias=False).fit_transform(table[["c", "a"]])
    expected = fr.Lasso(0.05, standardize=True).fit(squares, table.y)
    assert result["features"] == ["c", "a", "c^2", "c a", "a^2"]
    assert_allclose(result["coef"][0], expected.coef_, atol=1e-9)
    command("predict m.npz t.csv --out p.csv")
    assert_allclose(pd.read_csv("p.csv").prediction, expected.predict(squares))
    line = "fit t.csv --target y --drop kind --model ridge --cv 3 --alpha 1e9,2 --json"
    assert json.loads(command(line))["chosen"] == {"alpha": 2}


def test_a_header_that_a_spreadsheet_would_run_stays_text(command):
    command("fit t.csv --target kind --drop y --model logistic --out m.npz")
    found = read(command("predict m.npz t.csv --proba"))
    assert list(found) == ["prediction", "'=up()", "down, a bit"]
    assert_allclose(found.iloc[:, 1:].sum(axis=1), 1)


def test_a_header_of_numbers_is_stated(command, table):
    pd.DataFrame(table.iloc[:, :4].to_numpy()).to_csv("n.csv", index=False)
    assert "--no-header" in command("fit n.csv --target column3", fails=True)
    for flags, rows in ("3", 200), ("3 --header", 200), ("column3 --no-header", 201):
        assert json.loads(command(f"fit n.csv --json --target {flags}"))["rows"] == rows


def test_a_skipped_row_keeps_its_line(command, table):
    command("fit t.csv --target y --drop kind --out m.npz")
    table.loc[[0, 7, 199], "a"] = np.nan
    table.to_csv("gaps.csv", index=False)
    assert "--missing drop" in command("predict m.npz gaps.csv --out p.csv", fails=True)
    assert not Path("p.csv").exists()
    found = read(command("predict m.npz gaps.csv --missing drop"), skip_blank_lines=False)
    assert list(np.flatnonzero(found.prediction.isna())) == [0, 7, 199]


@pytest.mark.parametrize(("target", "rest"), [("y", "--drop kind"), ("kind", "--drop y")])
def test_converted_files_give_the_same_fit(target, rest, command, small_blocks):
    model = "--model logistic --json" if target == "kind" else "--json"
    advice = command(f"convert t.csv --target {target} {rest}").splitlines()[-1]
    found = json.loads(command(f"{advice.split(maxsplit=1)[1]} {model}"))
    expected = json.loads(command(f"fit t.csv --target {target} {rest} {model}"))
    assert found["features"] == expected["features"]
    assert_allclose(found["coef"], expected["coef"])
    assert "exists" in command(f"convert t.csv --target {target} {rest}", fails=True)


def test_real_files(command, reference_data):
    command(f"fit {reference_data}/randhie.csv --target mdvis --model ridge --out m.npz")
    expected = fr.Ridge().fit(*reference.randhie(reference_data))
    assert_allclose(fr.load("m.npz").coef_, expected.coef_, rtol=1e-9)

    line = f"fit {reference_data}/housing.csv --target median_house_value --json"
    for advice in "--drop ocean_proximity", "--missing drop":
        assert advice in command(line, fails=True)
        line += f" {advice}"
    result = json.loads(command(line))
    expected = fr.LinearRegression().fit(*reference.housing(reference_data))
    assert_allclose(result["coef"][0], expected.coef_, rtol=1e-9)
    assert result["dropped"] == 207


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit none.csv --target y", "No local file matches"),
        ("fit t.csv", "--target"),
        ("fit t.csv --target kinds", "Did you mean 'kind'"),
        ("fit t.csv --target y", "--drop kind"),
        ("fit t.csv --target y --model forest", "no model 'forest'"),
        ("fit t.csv --target y --drop kind --alpha 1", "takes no --alpha"),
        ("fit t.csv --target y --drop kind --model ridge --alpha=-1", "--alpha of Ridge must be"),
        ("fit t.csv --target y --drop kind --model logistic", "--model ridge"),
        ("fit t.csv --target y --drop kind --degree 9999", "columns"),
        ("fit t.csv --target y --drop kind --out t.csv", "overwrite"),
        ("fit t.csv --target y --drop kind --out nowhere/m.npz", "no folder"),
        ("predict t.csv t.csv", "not a saved fastreg model"),
    ],
)
def test_a_mistake_is_one_message(line, message, command):
    assert message in command(line, fails=True)


def library_messages():
    """The text of the library's strings, but for docstrings."""
    for path in Path(fr.__file__).parent.rglob("*.py"):
        nodes = [] if "cli" in path.parts else list(ast.walk(ast.parse(path.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = (node for node in nodes if isinstance(node, ast.Constant))
        yield from (t.value for t in texts if t not in docstrings and isinstance(t.value, str))


def test_the_library_names_no_flag_and_the_command_takes_those_that_it_advises():
    advised = set()
    for message in library_messages():
        assert not re.search(r"(?<![\w-])--[a-zA-Z]", message), message
        advised |= {in_flags(marked) for marked in re.findall(r"`\w+[=(][^`]+`", message)}
    flags = {words for words in advised if words.startswith("--")}
    assert {"--standardize", "--no-header", "--model logistic --C inf"} <= flags
    for words in flags:
        line = "predict m.npz t.csv" if "--interval" in words else "fit t.csv --target y"
        parser().parse_args(shlex.split(f"{line} {words}"))


def test_advice_can_be_pasted_into_a_shell():
    names = ["-x", 'a, "b"', "it's `tol`"]
    line = ["fit", "t.csv", "--target", "y", *shlex.split(in_flags(option("drop", names)))]
    assert parser().parse_args(line).drop == names


def test_only_marked_options_are_respelled():
    message = "No column 'tol', '`tol`' or `my tol` in /data/alpha=1/."
    assert in_flags(f"{message} Raise `tol`.{IN_PYTHON}call fit.") == f"{message} Raise --tol."


@pytest.mark.parametrize(
    ("line", "out"),
    [
        ("fit 'data/*.csv' --target y", "data/b.csv"),
        ("fit '**/b.csv' --target y", "soft"),
        ("fit soft --target y", "hard"),
        ("fit parts --target y", "parts/k=1/part"),
        ("fit npy/X.npy --target 'npy/y*.npy'", "npy/y.npy"),
        ("fit npy/X.npy --target npy/y.npy", "npy/X.columns.json"),
        ("fit npy/X.npy --target npy/y.npy", "npy/X.levels.json"),
        ("fit npy/X.npy --target npy/y.npy --cluster firms.npy", "firms.npy"),
        ("predict model 'data/*.csv'", "data/../data/b.csv"),
        ("predict model parts", "parts/k=1/part"),
        ("predict model t.csv", "./model"),
    ],
)
def test_out_replaces_no_input(line, out, command, table):
    Path("data").mkdir(), Path("parts/k=1").mkdir(parents=True)
    for name in "ab":
        table.iloc[:, :4].to_csv(f"data/{name}.csv", index=False)
    table.iloc[:, :4].to_parquet("parts/k=1/part")
    Path("soft").symlink_to("data/b.csv"), Path("hard").hardlink_to("data/b.csv")
    np.save("firms.npy", np.arange(200) % 9)
    command("convert t.csv --target y --categorical kind --out npy")
    command("fit t.csv --target y --drop kind --out model")
    before = Path(out).read_bytes()
    assert "would overwrite" in command(f"{line} --out {out}", fails=True)
    assert Path(out).read_bytes() == before


SIGNALLED = """
import os, signal, sys
from fastreg.cli import main
os.fsync = lambda file: signal.raise_signal({})  # when a draft is written, and not yet in place
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")
@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("fit t.csv --target y --features a --out m.npz", "SIGHUP"),
        ("predict m.npz t.csv --out p.csv", "SIGTERM"),
        ("convert t.csv --target y --drop kind --out new/npy", "SIGTERM"),
    ],
)
def test_a_terminated_command_leaves_nothing_behind(line, name, command, tmp_path, monkeypatch):
    command("fit t.csv --target y --drop kind --out m.npz")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    number = getattr(signal, name)
    done = subprocess.run(
        [sys.executable, "-c", SIGNALLED.format(int(number)), *line.split()],
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # even under nohup
    )
    assert done.returncode == -number
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_label_that_the_terminal_cannot_show_is_escaped(table, monkeypatch):
    table.assign(kind=np.where(table.y > 0, "Łódź", "Bern"), żar=1).to_csv("t.csv", index=False)
    monkeypatch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), "ascii"))
    fit = "fit t.csv --target y --weight żar --categorical kind"
    for line, shown in [
        (f"{fit} --out m.npz", rb"kind[\u0141\xf3d\u017a]"),
        (f"{fit} --summary", rb"kind[\u0141\xf3d\u017a]"),
        ("score m.npz t.csv", rb"weighted by \u017car"),
        ("convert t.csv --drop kind --out żar", rb"\u017car/X.npy"),
        ("predict m.npz t.csv --keep kind", "Łódź".encode()),
    ]:
        out.seek(0), out.truncate()
        assert main(line.split()) == 0 and shown in out.buffer.getvalue()


def test_help_loads_no_numerical_library():
    line = [sys.executable, "-X", "importtime", "-m", "fastreg", "fit", "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert "--target" in done.stdout and "numpy" not in done.stderr
