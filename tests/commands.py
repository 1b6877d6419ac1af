"""Running the `fastreg` command within a test."""

import io
import re
import shlex

import pandas as pd
import pytest

from fastreg.cli import main


@pytest.fixture
def command(capsys):
    """Run a line. Returns its output, or if it should fail, its one line of error."""

    def run(line, fails=False, exits=0):
        try:
            status = main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
        out, error = capsys.readouterr()
        assert status in ((1, 2) if fails else (exits,)), error
        assert not re.search(r"`| [a-z_]+=[\w'[]", error), f"it speaks Python: {error}"
        assert not fails or (not out and re.fullmatch(r"fastreg: error: .*\n", error)), error
        return error if fails else out

    return run


def read(text, **options):
    return pd.read_csv(io.StringIO(text), **options)
