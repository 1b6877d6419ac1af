"""What a GLM on a large table does differently, against the one-hot matrix."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tables import one_hot

import fastreg as fr
from fastreg.data import as_source
from fastreg.data.block import frozen
from fastreg.data.storage import Coefficients
from fastreg.data.storage.cell_sums import CellSums
from fastreg.kernels.coded import add_looked_up
from fastreg.solvers.glm import curvature
from fastreg.solvers.glm.by_levels import ByLevels
from fastreg.solvers.losses.families import family_named

pytestmark = pytest.mark.kernels


def draw_table(rng, n, *counts, dtype=np.float64):
    """Five numbers, with the categories among them. The last has one level in most rows."""
    table = pd.DataFrame(rng.normal(3, 1, (n, 5)).astype(dtype)).add_prefix("x")
    for j, count in enumerate(counts):
        codes = rng.permutation(n) % count * (j < 2 or rng.random(n) < 0.2)
        table.insert(2 * j, f"c{j}", pd.Categorical(codes))
    return table


@pytest.mark.parametrize("family", ["normal", "poisson", "tweedie(1.5)", "binomial"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("counts", [(300,), (200, 140), (3, 300, 130)])
@pytest.mark.parametrize("extras", [False, True])
def test_one_sweep_gives_the_loss_and_its_gradient(family, dtype, counts, extras, rng, monkeypatch):
    monkeypatch.setattr("fastreg.data.tables.matrices.LARGEST_BY_NUMPY", 0)
    table, loss = draw_table(rng, n := 1301, *counts, dtype=dtype), family_named(family)
    X, y = one_hot(table), rng.integers(0, 2, n) * rng.random(n)
    weight, offset = (rng.integers(0, 3, n) / 2, rng.normal(size=n)) if extras else (None, None)
    chunked = pa.concat_tables(pa.table(table[a:b]) for a, b in [(0, 513), (513, n)])
    source = as_source(chunked, y, weight, offset=offset)
    block = source.categorised([name for name in table if name[0] == "c"]).read(slice(7, n))
    assert len(block.X.dense.edges) == 3

    coef = rng.normal(size=X.shape[1]) / 10
    sums = loss.fused_sums(block, Coefficients(coef[None], [-0.5]))
    value, slope, _ = loss.derivatives(y, X @ coef - 0.5 + (offset if extras else 0))
    value, slope = ((own * (weight if extras else 1))[7:] for own in (value, slope))
    assert_allclose([sums.value, sums.absolute_slope], [value.sum(), np.abs(slope).sum()], 1e-12)
    assert_allclose(sums.gradient[0], np.append(slope @ X[7:], slope.sum()), 1e-10, 1e-11)


@pytest.mark.parametrize("counts", [(300,), (200, 140), (3, 300, 130), (150, 4, 2)])
@pytest.mark.parametrize("without_one", [False, True])
def test_the_solve_through_levels_is_the_dense_one(counts, without_one, rng):
    table, weight = draw_table(rng, 2000, *counts), frozen(rng.lognormal(size=2000))
    X, block = one_hot(table), as_source(table).categorised("auto").read(slice(None))
    kept = np.delete(np.arange(X.shape[1]), [9] * without_one)
    X, codes = X[:, kept], block.storage.columns(kept)
    sums, centre = CellSums.of(codes, block.y, weight, np.full(5, 2.0)), X.mean(axis=0)
    ridge, gradient = np.append(rng.random(len(kept)), 0), rng.normal(size=len(kept) + 1)
    A = np.column_stack([X - centre, np.ones(len(X))])
    found = ByLevels(sums, centre, ridge)
    assert found.is_regular and len(codes.grouping.lone_levels) >= max(counts) - 1
    expected = np.linalg.solve(A.T * weight @ A + np.diag(ridge), gradient)
    assert_allclose(found.solve(gradient), expected, 1e-8, 1e-10)
    assert without_one or not ByLevels(sums, centre, 0 * ridge).is_regular


@pytest.mark.parametrize("alpha", [0, 1e-3])
def test_a_fit_through_levels_is_the_one_hot_fit(alpha, rng, monkeypatch):
    table, made = draw_table(rng, 6000, 150, 4), []
    y = rng.poisson(np.exp(table.x0 / 2 + table.c1.cat.codes / 4))
    monkeypatch.setattr(curvature, "ByLevels", lambda *a: made.append(ByLevels(*a)) or made[-1])
    model = fr.PoissonRegressor(alpha=alpha).fit(table, y)
    assert made[-1].is_regular and model.solution_.converged
    plain = fr.PoissonRegressor(alpha=alpha).fit(X := one_hot(table), y)
    assert_allclose(model.predict(table), plain.predict(X), rtol=1e-7)


@pytest.mark.parametrize("steps", [[0, 3, 6, 9], [0, 3, 7, 9], [1, 2, 3, 4], [0, 2**32 - 1]])
@pytest.mark.parametrize("stray", [0, -1, 4, 99])
@pytest.mark.parametrize("dtype", [np.int8, np.int32])
def test_steps_are_looked_up_whether_or_not_they_are_multiples(steps, stray, dtype):
    given, table = np.arange(70) % len(steps), np.array([*steps, 50], np.uint32)
    given[33], out = stray, np.ones(70, np.uint32)
    expected = table[np.where((given >= 0) & (given < len(steps)), given, -1)]
    assert add_looked_up(frozen(given, dtype), frozen(table), out) == expected.max()
    assert_array_equal(out, expected + np.uint32(1))
