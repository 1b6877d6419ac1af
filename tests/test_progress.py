"""Progress bars name their passes."""

import pkgutil
import re

import dask.array as da
import numpy as np
import pytest

import fastreg as fr
from fastreg.data.progress import PASS_NAMES


@pytest.mark.parametrize("place", PASS_NAMES)
def test_every_named_place_exists(place):
    assert pkgutil.resolve_name(f"fastreg.{place.partition('.<locals>')[0]}")


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (fr.Ridge(categorical=[0]), {"Levels", "Moments"}),
        (fr.PoissonRegressor(), {"Null model", "Gradient", "Hessian"}),
        (fr.PoissonRegressor(absorb=[0]), {"Sums by level", "Line search"}),
    ],
    ids=lambda value: "" if isinstance(value, set) else str(value),
)
def test_a_fit_names_its_passes(rng, capsys, model, names):
    X, y = rng.integers(3, size=(60, 2)), rng.random(60)
    model.set_params(verbose=True).fit(da.from_array(X, (30, 2)), y)
    assert names <= {*re.findall(r"\r([A-Z][a-z ]+)[,:]", capsys.readouterr().err)}


def test_a_stream_numbers_its_passes(capsys):
    stream = fr.chunks(lambda: [(np.arange(50.0)[:, None], np.sin(np.arange(50)))])
    model = fr.Ridge(verbose=True).fit(stream)
    assert "Moments, pass 1:" in capsys.readouterr().err
    model.predict(stream)
    assert "Predictions:" in capsys.readouterr().err
