"""Every format and holder gives the model of the frame that it was written from."""

import csv
import zipfile
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import sklearn.linear_model as sk
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore:Skipped")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def halves(frame, path):
    """Two files, whose columns are in different orders."""
    frame[:30].to_parquet("t0.pq", index=False)
    frame[30:].iloc[:, ::-1].to_parquet("t1.pq", index=False)


def to_workbook(frame, path):
    as_text = {"options": {"strings_to_formulas": False}}
    frame.to_excel(path, engine="xlsxwriter", engine_kwargs=as_text, startrow=1)


def to_csv(**options):
    return lambda frame, path: frame.to_csv(path, **{"index": False} | options)


WRITERS = {
    "t.csv": to_csv(),
    "t.csv.zip": to_csv(),
    "t.csv.xz": to_csv(),
    "t.tsv": to_csv(sep="\t", index=True, index_label=False),  # as R writes
    "t.txt": to_csv(sep=" ", index=True, index_label=False, quoting=csv.QUOTE_NONNUMERIC),
    "t.parquet": lambda frame, path: frame.to_parquet(path, row_group_size=17),
    "t?.pq": halves,
    "t.feather": pd.DataFrame.to_feather,
    "t.orc": pd.DataFrame.to_orc,
    "t.jsonl": lambda frame, path: pl.from_pandas(frame).write_ndjson(path),
    "t.xlsx": to_workbook,
    "t.dta": lambda frame, path: frame.to_stata(path, write_index=False, version=118),
}
HOLDERS = {
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "duckdb": lambda frame: duckdb.connect().from_arrow(pa.table(frame)),
    "dataset": lambda frame: ds.dataset(pa.table(frame)),
    "dask": lambda frame: dd.from_pandas(frame, 3),
    "chunks": lambda frame: fr.chunks(lambda: [frame[:31], frame[31:]]),
}
LABELS = [
    ["007", "7", "07"],
    ["Zürich", "Zu\u0308rich", " Bern", "Bern ", "St. Gallen"],
    ['a, "b"', "=1+1", "x;y", "it's"],
    [str(10**19 + i) for i in range(3)],
    [2, 10, -1],
    [0.5, 2.0, 10.25],
]


def hard_table(rng):
    n = rng.integers(60, 120)
    frame = pd.DataFrame({"tiny": rng.normal(size=n) * 1e-7, "whole": rng.integers(-5, 5, n)})
    for name in "first", "second":
        frame[name] = rng.choice(LABELS[rng.integers(len(LABELS))], n)
    frame["y"], frame["w"] = rng.normal(size=n), rng.integers(1, 4, n)
    for name in rng.choice(frame.columns[:5], 2):
        frame[name] = frame[name].mask(rng.random(n) < 0.1)
    return frame


def held(frame, name):
    if name in HOLDERS:
        return HOLDERS[name](frame)
    WRITERS[name](frame, name)
    return fr.read(name)


@pytest.mark.parametrize("name", [*WRITERS, *HOLDERS])
@pytest.mark.parametrize("seed", range(8))
def test_one_table_gives_one_model(seed, name):
    frame, missing = hard_table(np.random.default_rng(seed)), ["drop", "impute"][seed % 2]

    def fit(table):
        model = fr.RidgeCV([0.1, 9], cv=3, standardize=True, categorical=["first", "second"])
        return model.set_params(missing=missing).fit(table, "y", "w")

    expected, found = fit(frame), fit(table := held(frame, name))
    assert_array_equal(found.coef_names_, expected.coef_names_)
    assert_allclose(found.coef_, expected.coef_, rtol=1e-7, atol=1e-10)
    assert found.best_score_ == pytest.approx(expected.best_score_)
    for predicted in found.predict(frame), expected.predict(table):
        assert_allclose(predicted, expected.predict(frame), rtol=1e-7, atol=1e-10)


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame(rng.normal(size=(24, 2)).round(3), columns=["a", "b"])
    return frame.assign(y=(frame.a - 2 * frame.b).round(3))


def slopes(path, **options):
    return fr.LinearRegression().fit(fr.read(path, "y", **options)).coef_


@pytest.mark.parametrize("index", [False, True])
def test_columns_that_are_aligned_by_spaces(index, frame):
    Path("t.txt").write_text(frame.to_string(index=index))
    assert_allclose(slopes("t.txt"), [1, -2])


def test_a_header_that_lacks_a_name_is_not_shifted(frame):
    Path("t.csv").write_text("b,y\n" + frame.to_csv(index=False, header=False))
    with pytest.raises(ValueError, match="3 cells on line 2"):
        slopes("t.csv")


def test_a_workbook_with_a_title_totals_or_several_sheets(frame):
    with pd.ExcelWriter("t.xlsx", engine="xlsxwriter") as book:
        frame.to_excel(book, sheet_name="data", index=False, startrow=2)
        book.sheets["data"].write(0, 0, "Sales in 2024")
        pd.concat([frame, frame.sum().to_frame("Total").T]).to_excel(book, sheet_name="report")
        book.book.add_worksheet("empty")
    assert_allclose(slopes("t.xlsx", sheet="data"), [1, -2])
    assert_allclose(slopes("t.xlsx", sheet=0, skip=2), [1, -2])
    for sheet, message in (
        (None, "sheets 'data', 'report'\\."),
        ("report", "totals"),
        (7, "no sheet"),
    ):
        with pytest.raises(ValueError, match=message):
            slopes("t.xlsx", sheet=sheet)


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_files_of_any_width_keep_their_columns(zero_based, rng):
    X, y = rng.normal(size=(40, 4)), rng.choice([-1, 1], 40)
    dump_svmlight_file(X, y, "train", zero_based=zero_based)
    fr.save(fr.LogisticRegression(tol=1e-12).fit(fr.read("train")), "m.npz")
    model = fr.load("m.npz")
    assert_allclose(model.coef_, sk.LogisticRegression(tol=1e-12).fit(X, y).coef_, atol=1e-6)
    X[:, [0, 3]] = 0
    dump_svmlight_file(X, y, "test", zero_based=zero_based)
    assert_allclose(model.decision_function(fr.read("test")), model.decision_function(X))
    dump_svmlight_file(np.c_[X, np.ones(40)], y, "wider", zero_based=zero_based)
    with pytest.raises(ValueError, match="has 5 features"):
        model.predict(fr.read("wider"))
    assert model.set_params(handle_unknown="ignore").score(fr.read("wider")) == model.score(X, y)
    with pytest.raises(ValueError, match="Leave out `drop`"):
        fr.read("train", drop=[1])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.sav", b"$FL2", "is an SPSS file"),
        ("t", b"SQLite format 3\0", "is an SQLite database"),
        ("t.json", b'[{"a": 1}]', "is a JSON document"),
        ("t.parquet.gz", b"", "format Parquet. Unpack"),
        *[
            (f"t.{s}", b"damaged " * 40, "cannot be read")
            for s in ("xlsx", "dta", "feather", "zip")
        ],
        *[(f"t.{s}", b"damaged " * 40, "cannot be read") for s in ("csv.xz", "jsonl", "libsvm")],
    ],
)
def test_another_format_or_a_damaged_file_is_named(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        slopes(name)


def test_an_archive_holds_one_table(frame):
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("data/t.csv", frame.to_csv(index=False))
        archive.writestr("__MACOSX/data/._t.csv", "notes")
    assert_allclose(slopes("t.zip"), [1, -2])
    with zipfile.ZipFile("t.zip", "a") as archive:
        archive.writestr("more.csv", "a,b,y")
    with pytest.raises(ValueError, match="holds 2 files"):
        slopes("t.zip")


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/0", "metadata/v1.metadata.json"])
@pytest.mark.parametrize("path", ["t", "t/data", "t/*/*.parquet"])
def test_a_table_with_a_log_is_refused(log, path, frame):
    for file in Path("t", log), Path("t/data/0.parquet"):
        file.parent.mkdir(parents=True), file.touch()
    frame.to_parquet("t/data/0.parquet")
    with pytest.raises(ValueError, match="rows that were removed"):
        slopes(path)
    assert_allclose(slopes("t/data/0.parquet"), [1, -2])


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_files_with_other_columns_and_keys_in_a_glob(kind, frame):
    for month, rows in ("09", frame[:12]), ("10", frame[12:].assign(more=1)):
        Path(f"t/month={month}").mkdir(parents=True)
        getattr(rows, f"to_{kind}")(f"t/month={month}/0.{kind}", index=False)
    with pytest.raises(ValueError, match=r"month=09.* has no column 'more'.*drop=\['more'\]"):
        slopes(f"t/*/*.{kind}")
    model = fr.Ridge().fit(fr.read(f"t/*/*.{kind}", "y", drop=["more"]))
    assert model.categories_["month"].tolist() == ["09", "10"]
    expected = model.predict(frame[12:].assign(month="10"))
    assert_allclose(model.predict(fr.read(f"t/month=1*/*.{kind}")), expected)


def test_an_empty_row_keeps_its_place_among_predictions(frame):
    model = fr.LinearRegression().fit(frame, "y")
    Path("t.csv").write_text("a,b\n1,0\n,\n0,1\n,\n,\n")
    assert_allclose(model.predict(fr.read("t.csv")), [1, np.nan, -2], atol=1e-9)


@pytest.mark.parametrize("name", ["t.feather", "t.parquet", "arrow"])
def test_a_stored_category_dtype_stays_one(name, frame):
    frame["zip"], frame["c"] = pd.Categorical([1, 2, 7] * 8), pd.Categorical([*"ab"] * 12, [*"ba"])
    if name == "arrow":  # not every release of Arrow can write intervals
        frame["band"] = pd.cut(np.arange(24), [-1, 2, 10, 30])
    found, expected = (fr.Ridge().fit(table, "y") for table in (held(frame, name), frame))
    assert_array_equal(found.coef_names_, expected.coef_names_)
    assert_allclose(found.coef_, expected.coef_)


@pytest.mark.parametrize("far_down", ["007", str(10**19), "A7"])
def test_a_label_far_down_makes_its_whole_column_text(far_down):
    Path("t.csv").write_text("id,a,y\n" + "7,1,2\n8,2,2\n" * 100_000 + f"{far_down},1,3\n")
    source = fr.read("t.csv", "y", extras={"cluster": "id"})
    assert {label for b in source.blocks() for label in b.extras["cluster"]} == {"7", "8", far_down}


def test_classes_match_but_for_spaces(frame):
    X, y = frame[["a", "b"]], np.where(frame.y > 0, "UA ", "AA ")
    model = fr.LogisticRegression().fit(X, y)
    X.assign(y=y).to_csv("t.csv", index=False)
    assert model.score(fr.read("t.csv", "y")) == model.score(X, y) > 0.9
    with pytest.raises(ValueError, match="'UA' and 'UA ', which differ only"):
        model.fit(X, ["UA", *y[1:]])


def test_names_that_differ_in_case_stay_apart_across_files(frame):
    frame.to_csv("t0.csv", index=False), frame.assign(A=1).to_csv("t1.csv", index=False)
    with pytest.raises(ValueError, match="has no column 'A'"):
        slopes("t?.csv")
    with pytest.raises(ValueError, match="'a' is named twice"):
        fr.Ridge().fit(fr.read("t1.csv", "y")).predict(frame)


def test_ids_that_json_would_round_are_refused():
    Path("t.jsonl").write_text("".join(f'{{"id": {10**19 + i}, "y": {i}}}\n' for i in range(4)))
    with pytest.raises(ValueError, match="too long to read exactly"):
        slopes("t.jsonl", categorical="id")
