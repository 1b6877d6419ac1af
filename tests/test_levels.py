"""Labels to codes, for a column of any make, and the rules of `categorical=`."""

import datetime
import itertools
import operator
from functools import reduce

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import fastreg as fr
from fastreg.data.design.levels import Levels, Tally
from fastreg.data.tables.labels import encode

MAKES = {
    "list": list,
    "objects": lambda cells: np.array(cells, object),
    "pandas": pd.Series,
    "pandas objects": lambda cells: pd.Series(cells, dtype=object),
    "pandas nullable": lambda cells: pd.Series(cells).convert_dtypes(),
    "pandas arrow": lambda cells: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(cells))),
    "pandas category": lambda cells: pd.Series(cells, dtype="category"),
    "polars": pl.Series,
    "arrow": pa.array,
    "arrow chunks": lambda cells: pa.chunked_array([cells[:2], cells[2:]]),
    "arrow dictionaries": lambda cells: (
        pa.chunked_array(
            [
                pa.array(part).dictionary_encode(null_encoding="encode")
                for part in (cells[:2], cells[2:])
            ]
        )
        if None not in cells
        else pa.array(cells).dictionary_encode(null_encoding="encode")
    ),
}
LABELS = {
    "text": ["007", "7", "=A1"],
    "integers": [-5, 3, 10**12],
    "near integers": [1, 2, 4],
    "floats": [0.5, 1.0, 2.5],
    "dates": [datetime.date(2020, 1, day) for day in (1, 2, 31)],
}


@pytest.mark.parametrize("blank", [False, True])
@pytest.mark.parametrize("sort", LABELS)
@pytest.mark.parametrize("make", MAKES)
def test_every_make_gives_the_same_sorted_levels_and_codes(make, sort, blank):
    labels, codes = LABELS[sort], [2, 0, 1, 0, 2, -1 if blank else 1]
    column = MAKES[make]([None if code < 0 else labels[code] for code in codes])
    assert_array_equal(
        Levels.of(column).labels, np.array(labels, "M8[D]" * (sort == "dates") or None)
    )
    assert_array_equal(Levels.of(labels).codes(column), codes)
    assert_array_equal(Levels.of(labels[1:]).codes(column), np.maximum(np.subtract(codes, 1), -1))


def test_a_polars_categorical_has_the_levels_of_its_own_rows():
    column = pl.Series(["z", "other", "a", None], dtype=pl.Categorical)[[0, 2, 3]]
    assert Levels.of(column).labels.tolist() == ["a", "z"]
    assert Levels.of(column).codes(column).tolist() == [1, 0, -1]


def declared(*labels):
    return pd.Categorical([], labels)


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([["c"], ["b", "a"], ["d", "c"]], "abcd"),
        ([declared(*"cab"), declared(*"ca"), ["b"]], "cab"),
        ([declared(*"ca"), declared(*"ab"), declared(*"cab")], "cab"),
        ([declared(*"cab"), declared(*"bca"), declared(*"cab")], "abc"),
        ([declared(*"cb"), ["a"], []], "abc"),
    ],
)
def test_the_order_of_levels_does_not_depend_on_that_of_the_parts(parts, expected):
    for order in itertools.permutations(parts):
        tally = reduce(operator.add, (Tally.of(encode(part)) for part in order))
        assert "".join(tally.levels().labels) == expected
        assert "".join(reduce(Levels.merged, map(Levels.of, order)).labels) == expected


def test_a_tally_counts_across_parts(rng):
    cells = rng.integers(0, 50, 300) * 3
    labels, counts = reduce(operator.add, map(Tally.of, map(encode, np.split(cells, 30)))).counted()
    assert dict(zip(labels, counts, strict=True)) == dict(
        zip(*np.unique(cells, return_counts=True), strict=True)
    )


def test_text_never_matches_numbers():
    with pytest.raises(ValueError, match="holds numbers such as 7, but its levels are text"):
        Levels.of(["7"]).codes([7])
    with pytest.raises(ValueError, match=r"holds 7 and 'a'|holds 'a' and 7"):
        Levels.of([7, "a"])


def fit(column, categorical, chunked=False):
    n = len(column)
    X, y = pd.DataFrame({"x": np.sin(np.arange(n)), "c": column}), np.cos(np.arange(n))
    if chunked:
        parts = [(X[i : i + 7], y[i : i + 7]) for i in range(0, n, 7)]
        X, y = fr.chunks(lambda: iter(parts)), None
    return fr.Ridge(categorical=categorical).fit(X, y)


@pytest.mark.parametrize("categorical", ["auto", ["c"], "c", [1], [-1]])
def test_labels_are_kept_as_typed(categorical):
    labels = ["007", "7", "NA", "=SUM(A1)", "Zürich", "Zurich", "zurich", "x  y"]
    model = fit(labels * 3, categorical)
    assert model.categories_["c"].tolist() == sorted(labels)
    assert model.coef_names_.tolist() == ["x", *(f"c[{label}]" for label in sorted(labels))]


def test_text_is_refused_with_the_option_that_takes_it():
    with pytest.raises(ValueError, match=r"Column 'c'.*categorical=\['c'\]"):
        fit(["a", "b"] * 5, None)


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    ("column", "problem"),
    [
        (["1.5", "2"] * 20 + ["2.O"], "mostly numbers, but holds '2.O' at row 40"),
        (["0"] * 30 + ["o", "O", "x"], "mostly numbers, but holds 'o' at row 30"),
        (["3", "1,5", "1.234,5"] * 10, "mostly numbers, but holds '1,5' at row 1"),
        (["n/a"] * 30 + ["1", "2", "3"], "mostly numbers, but holds 'n/a' at row 0"),
        (["1", "2"] * 10, "numbers as text"),
        ([f"user{i}" for i in range(40)], "an id: it has 40 levels"),
        (["2020-01-01 05:00:00", "2020-01-01 06:00:00"] * 20, "dates or times: 2 levels"),
        (["31/12/2020", "1/1/2021"] * 20, "dates or times: 2 levels"),
        (pd.date_range("2020", periods=30, tz="UTC"), "dates or times: 30 levels"),
    ],
)
def test_auto_hides_no_mistake(column, problem, chunked):
    with pytest.raises(ValueError, match=f"Column 'c'.*{problem}.*categorical="):
        fit(column, "auto", chunked)
    assert len(fit(column, ["c"], chunked).categories_["c"]) == len(set(column))


@pytest.mark.parametrize("other", [[0, 1], ["a", "b"]])
def test_a_typo_in_a_later_chunk_is_shown(other):
    chunks = [(pd.DataFrame({"x": x, "c": other}), [0, 1]) for x in ([1, 2], ["3", "4,5"])]
    with pytest.raises(ValueError, match="Column 'x' of X holds text such as '4,5'"):
        fr.Ridge(categorical="auto").fit(fr.chunks(lambda: iter(chunks)))


def test_one_word_among_number_objects_is_no_category():
    with pytest.raises(ValueError, match=r"Column 'c'.*'typo'"):
        fit([1.5, 2.5] * 10 + ["typo"], "auto")


@pytest.mark.parametrize("labels", [[10, 20, 40], ["02134", "10001", "94110"]])
def test_a_category_dtype_of_numbers_is_a_category(labels):
    assert fit(pd.Categorical(labels * 4), None).categories_["c"].tolist() == labels


def test_spaces_around_a_label_and_its_unicode_form_make_no_level():
    model = fit(["Zürich", "Zu\u0308rich ", " Bern", "Bern"] * 3, "auto")
    assert model.categories_["c"].tolist() == ["Bern", "Zürich"]
    with pytest.raises(ValueError, match="blank at row 1"):
        fit(["a", " ", "b"] * 3, "auto")


def test_auto_leaves_numbers_alone():
    assert fit([1, 2, 3] * 5, "auto").categories_ == {}
    assert fit([True, False] * 5, "auto").categories_ == {}


@pytest.mark.parametrize("categorical", ["d", [2], [True, False], 1.0, True, [None]])
def test_categorical_must_list_columns(categorical):
    with pytest.raises(ValueError, match=r"X has no column .* for `categorical`.*'x', 'c'"):
        fit([1, 2] * 5, categorical)


@pytest.mark.parametrize("chunked", [False, True])
def test_a_blank_label_is_refused_by_its_row(chunked):
    with pytest.raises(ValueError, match="Column 'c' of X is blank at row 10 "):
        fit(["a", "b"] * 5 + [None, "a"], "auto", chunked)
    with pytest.raises(ValueError, match="Column 'c' of X is blank"):
        fit(pd.Series([None] * 9, dtype=object), ["c"], chunked)
