"""DataFrames of every make keep their names and their values."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import fastreg as fr
from fastreg.data import as_source

MAKES = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "lazy_polars": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pa.table,
    "arrow_batch": pa.record_batch,
}
pytestmark = pytest.mark.parametrize("make", MAKES.values(), ids=MAKES)


@pytest.fixture
def frame(rng):
    columns = {"a": rng.normal(size=50), "b": rng.integers(9, size=50), "c": rng.random(50) > 0.5}
    return pd.DataFrame(columns, index=rng.permutation(50))  # Arrow stores such an index


def test_names_are_kept_and_checked(make, frame, rng):
    y = rng.normal(size=50)
    model = fr.LinearRegression().fit(make(frame), y)
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    assert_allclose(model.coef_, np.linalg.lstsq(np.c_[frame.astype(float), np.ones(50)], y)[0][:3])
    assert_allclose(model.predict(make(frame)), model.predict(frame))
    with pytest.raises(ValueError, match="same order"):
        model.predict(make(frame[["b", "a", "c"]]))


def test_rows_and_columns_are_read_in_any_order(make, frame):
    if isinstance(make(frame), pl.LazyFrame):
        pytest.skip("it streams")
    source, values, some = as_source(make(frame)), frame.to_numpy(float), np.array([2, 0])
    assert_allclose(source.read(some).X, values[some])
    assert_allclose(source.columns(some), values[:, some])


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pd.array([1] * 49 + [None]), r"NaN at row 49, column 1 \('b'\)"),
        ("text", "Column 'b' of X holds"),
        (pd.Timestamp("2024-01-01"), "Column 'b' of X holds"),
    ],
)
def test_a_message_names_the_column(make, frame, column, message):
    with pytest.raises(ValueError, match=message):
        fr.Ridge().fit(make(frame.assign(b=column)), np.ones(50))
