"""`fr.read`: a file gives its own values, or a message that names the cause and the remedy."""

import gzip
import os
import pickle
import re
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastreg as fr

FAR = 130_000  # rows: more than the first piece of a CSV file


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(n=40):
    rng = np.random.default_rng(0)
    columns = {"area": rng.uniform(500, 4000, n).round(2), "rooms": rng.integers(1, 9, n)}
    return pd.DataFrame(columns | {"price": rng.uniform(1e3, 1e5, n).round(1)})


def written(content, name="t.csv"):
    with open(name, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return name


def saved(frame, kind, stem="t"):
    getattr(frame, f"to_{kind}")(name := f"{stem}.{kind}", index=False)
    return name


def rows_of(source):
    """[X y], as an estimator sees them."""
    return np.vstack(list(source.map(lambda block: np.hstack([block.X, block.y]))))


def assert_reads(expected, *arguments, **options):
    np.testing.assert_array_equal(rows_of(fr.read(*arguments, **options)), expected)


def assert_refused(message, *arguments, **options):
    with pytest.raises(ValueError, match=message):
        fr.Ridge().fit(fr.read(*arguments, **options))


tables = pytest.mark.parametrize("kind", ["csv", "parquet"])
CLEAN = table().to_csv(index=False, lineterminator="\n")
HEADER, *LINES = CLEAN.splitlines(keepends=True)
BODY = "".join(LINES)


def with_line(line, at):
    return "".join([HEADER, *LINES[:at], line, *LINES[at:]])


SAME = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "byte_order_mark": "\ufeff" + CLEAN,
    "no_last_newline": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "title": "Sales in 2024\n\n" + CLEAN,
    "empty_lines": with_line("\n", 5) + "\n\n",
    "empty_rows": with_line(",,\n", 5) + ",,\n",
    "spaces": CLEAN.replace(",", ", "),
    "spaces_in_header": " area , rooms , price \n" + BODY,
    "mixed_line_ends": CLEAN.replace("\n", "\r\n", 9).replace("\n", "\r", 3),
    "lines_of_spaces": CLEAN.replace("\n", "\n  \n", 2) + "\t\n",
    "short_empty_rows": with_line(',\n , ,\n"","",""\n', 5),
    "trailing_delimiter": CLEAN.replace("\n", ",\n"),
    "trailing_delimiter_in_rows": HEADER + BODY.replace("\n", ",\n"),
    "trailing_delimiter_in_header": HEADER.replace("\n", ",\n") + BODY,
    "row_labels": table().to_csv(),
    "row_labels_saved_twice": table().reset_index(names="Unnamed: 0").to_csv(),
    "dated_title": "Sales\nPrinted on May 5, 2024\n" + CLEAN,
    "upper_case": HEADER.upper() + BODY,
}


@pytest.mark.parametrize("form", SAME)
def test_a_messy_file_gives_the_clean_values(form):
    assert_reads(table(), written(SAME[form]), "price")
    assert_reads(table(), "t.csv", "price", ["area", "rooms"])
    assert_reads(table(), "t.csv", -1)
    assert_reads(table()[["rooms", "price"]], "t.csv", "price", ["rooms"])


@pytest.mark.parametrize("line", ["   ", ",,", " , , ", "\r"])
def test_an_empty_row_far_down_is_passed_over(line):
    written(HEADER + BODY * 5000 + line + "\n" + BODY)
    assert_reads(np.tile(table()[["rooms", "price"]], (5001, 1)), "t.csv", "price", ["rooms"])


def test_columns_that_are_left_out_anyway_may_be_dropped():
    written(table().to_csv().replace("\n", ",\n"))
    assert_reads(table(), "t.csv", "price", drop=["column0", "column4"])


EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
NEEDS_AN_OPTION = {
    "decimal_commas": (EUROPEAN, "'area'.* line 2 .*decimal=','", {"decimal": ","}),
    "all_at_once": (
        ("\ufeffSales\n\n" + EUROPEAN.upper() + ";;\n").replace("\n", "\r\n"),
        "decimal=','",
        {"decimal": ","},
    ),
    "padded_title": ("Sales,,\n,,\n" + CLEAN, "no column 'price'.*`skip`", {"skip": 2}),
    "utf_16": (CLEAN.encode("utf-16"), "`encoding`", {"encoding": "utf-16"}),
    "utf_16_unmarked": (CLEAN.encode("utf-16-le"), "`encoding`", {"encoding": "utf-16"}),
    "utf_16_be": (("\ufeff" + CLEAN).encode("utf-16-be"), "`encoding`", {"encoding": "utf-16"}),
    "latin_1": (("ä" + CLEAN).encode("latin-1"), "`encoding`", {"encoding": "latin-1"}),
    "odd_delimiter": (CLEAN.replace(",", "~"), "`delimiter`", {"delimiter": "~"}),
    "long_delimiter": (CLEAN.replace(",", "::"), "`delimiter`", {"delimiter": "::"}),
    "unnamed": (CLEAN.replace("rooms", ""), "no name for 'column1'", {"features": [0, 1]}),
}


@pytest.mark.parametrize("form", NEEDS_AN_OPTION)
def test_the_option_that_a_message_names_gives_the_clean_values(form):
    content, message, options = NEEDS_AN_OPTION[form]
    assert_refused(message, written(content), "price")
    assert_reads(table(), "t.csv", "price", **options)


@pytest.mark.parametrize("content", ["a;y\n12.345;1\n13.000;2\n", "a;y\n1,5;12.345\n2,5;13.000\n"])
def test_a_thousands_point_is_not_taken_for_a_decimal_mark(content):
    assert_refused("'12.345'.* line 2 .*thousands", written(content), "y", decimal=",")


BAD_LINES = {
    "1,many,3": "'rooms' holds the text 'many'.* line {line} ",
    "1,2,many": "'price' holds the text 'many'.* line {line} ",
    "#1,2,3": "'area' holds the text '#1'.* line {line} ",
    "1,,3": "missing .*'rooms', data row {row} .*missing='drop'",
    "1,2,NA": "missing .*'price', data row {row} .*missing='drop'",
    "nan,2,3": "missing .*'area', data row {row} ",
    "1e999,2,3": "infinity in column 'area', data row {row} ",
    '1,2,"3': "quote on line {line} ",
    "1,2,3,": "4 cells on line {line} .*not 3",
    "1,2": "2 cells on line {line} .*not 3",
    "1,2,3,4": "4 cells on line {line} .*not 3",
}


@pytest.mark.parametrize("line", BAD_LINES)
@pytest.mark.parametrize("above", [len(LINES), FAR])
def test_a_bad_line_is_located(line, above):
    written(HEADER + BODY * (above // len(LINES)) + line + "\n" + BODY)
    message = BAD_LINES[line].format(line=above + 2, row=above + 1)
    assert_refused(message, "t.csv", "price")


def test_a_fraction_far_below_whole_numbers_is_not_rounded():
    rows = rows_of(fr.read(written("a,y\n" + "1,2\n" * FAR + "1.5,2.5\n"), "y"))
    assert rows[-1].tolist() == [1.5, 2.5]


def test_a_file_without_a_header_keeps_its_first_row():
    assert_reads(table(), written(BODY), -1)


def test_a_header_of_numbers_is_found_by_name():
    assert_reads(table(), written("400,410,420\n" + BODY), "420")


@pytest.mark.parametrize("names", ["0,1,2", "2019,2020,2021", "400.5,410.1,420.2", "7,0,3"])
def test_a_header_of_numbers_is_never_a_row(names):
    assert_refused("may be names or data.*header=True", written(f"{names}\n{BODY}"), 2)
    assert_reads(table(), "t.csv", 2, header=True)
    assert len(rows_of(fr.read("t.csv", 2, header=False))) == 41


@pytest.mark.parametrize("above", [1, 3, 30])
def test_rows_of_data_are_never_a_title(above):
    wider = table(100).assign(more=1).to_csv(index=False)
    written(HEADER + "".join(LINES[:above]) + wider)
    assert_refused(f"4 cells on line {above + 2} ", "t.csv", "price", ["area", "rooms"])


@pytest.mark.parametrize("header", [True, False])
def test_decimal_commas_in_every_cell_are_no_delimiters(header):
    frame = table() + 1 / 64
    frame.to_csv("t.csv", sep=";", decimal=",", index=False, header=header)
    assert_reads(frame, "t.csv", -1, decimal=",")


@pytest.mark.parametrize("spell", [str, str.upper, str.lower, " {}".format])
def test_true_and_false_are_one_and_zero(spell):
    frame = table().assign(rooms=lambda t: t.rooms > 4, price=lambda t: t.price > 5e4)
    written(re.sub("True|False", lambda word: spell(word[0]), frame.to_csv(index=False)))
    assert_reads(frame.astype(float), "t.csv", "price")


def test_quoted_cells_may_span_lines_and_pieces():
    frame = table(FAR // 4).assign(note='a "b",\n' * 12)
    assert_reads(frame.iloc[:, :3], saved(frame, "csv"), "price", drop=["note"])
    assert_refused("quote on line 3 ", written('a,y,note\n1,2,x\n3,4,"x\n5,6,x\n'), "y", ["a"])


@tables
def test_an_exact_name_comes_before_a_loose_one(kind):
    frame = table().set_axis(["t", "p", "T"], axis=1)
    assert_reads(frame, saved(frame, kind), "T")
    assert_reads(frame[["p", "T", "t"]], f"t.{kind}", "t")


@pytest.mark.parametrize("cell", [' "{}"', '"{}" ', " {} "])
@pytest.mark.parametrize("labels", [["no", "yes"], ["007", "7"]])
def test_labels_are_read_as_written(cell, labels):
    rows = "".join(f"{a},{cell.format(labels[a % 2])}\n" for a in range(9))
    model = fr.LogisticRegression().fit(fr.read(written("a,y\n" + rows), "y"))
    assert model.classes_.tolist() == labels


def test_a_name_that_stands_twice_is_no_target():
    assert_refused("several columns called 'y'", written("a,y,y\n" + BODY), "y")
    assert list(fr.read(written("a,a,y\n" + BODY), "y").feature_names) == ["a", "a_1"]


@pytest.mark.parametrize("name", [None, "id", "__null_dask_index__"])
def test_stored_row_labels_are_features_only_on_request(name):
    table().set_axis(pd.Index(np.arange(40) ** 2, name=name)).to_parquet("p")
    assert_reads(table(), "p", "price")
    assert_reads(np.c_[np.arange(40) ** 2, table().price], "p", "price", [-1])


def test_a_damaged_archive_is_refused():
    text = (HEADER + BODY * 500).encode()
    packed = pa.compress(text, "zstd", asbytes=True)
    assert_refused("cannot be read", written(packed[:-5], "t.csv.zst"), "price")
    altered = gzip.compress(text, 0).replace(b"\n1", b"\n2", 1)
    assert_refused("cannot be read", written(altered, "t.csv.gz"), "price")


def test_compressed_files_are_read():
    assert_reads(table(), written(gzip.compress(CLEAN.encode()), "t.csv.gz"), "price")
    assert_reads(table(), written(pa.compress(CLEAN.encode(), "zstd"), "t.csv.zst"), "price")


@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet", "t.npy"])
def test_a_file_that_is_cut_short_is_refused(name, tmp_path):
    frame = table(30_000)
    frame.to_csv("t.csv.gz", index=False), saved(frame, "parquet"), np.save("t.npy", frame)
    whole = (tmp_path / name).read_bytes()
    assert_refused(f"{name} cannot be", written(whole[: len(whole) * 9 // 10], name), -1)


@tables
@pytest.mark.skipif(sys.platform == "win32", reason="Windows forbids these names")
@pytest.mark.parametrize("stem", ['it\'s "q"', "t[1]", "t*", "t?", "ü ñ", "k=1/t", "[x]/t"])
def test_a_path_is_taken_literally(kind, stem, tmp_path):
    (tmp_path / stem).parent.mkdir(exist_ok=True)
    saved(table(7), kind, "t1")  # what some of the names would match as patterns
    assert_reads(table(), saved(table(), kind, stem), "price")


@tables
@pytest.mark.parametrize("name", ['a "b"', "it's", "*", "a, b; c", "select", "c0", "#1", "größe"])
def test_a_column_name_is_taken_literally(kind, name):
    frame = table().rename(columns={"rooms": name})
    assert list(fr.read(saved(frame, kind), "price").feature_names) == ["area", name]
    assert_reads(frame[["area", "price", name]], f"t.{kind}", name)
    assert_reads(frame[[name, "price"]], f"t.{kind}", "price", [name])


@tables
def test_columns_are_chosen_by_name_or_number(kind):
    frame = table().assign(note="text", w=np.arange(40))
    name = saved(frame, kind)
    assert_reads(frame[["rooms", "area", "price"]], name, 2, ["rooms", 0])
    assert_reads(frame[["w", "price", "area"]], name, ["price", "area"], drop=["note", "rooms"])
    found = fr.Ridge().fit(fr.read(name, "price", weight="w", drop=["note"]))
    expected = fr.Ridge().fit(frame[["area", "rooms"]], frame.price, frame.w)
    np.testing.assert_allclose(found.coef_, expected.coef_, rtol=1e-12)
    predicted = found.predict(fr.read(name, features=["area", "rooms"]))
    np.testing.assert_allclose(predicted, expected.predict(frame[["area", "rooms"]]), rtol=1e-12)


@tables
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "prise"}, "no column 'prise'.*Did you mean 'price'"),
        ({"target": 4}, "no column 4"),
        ({"target": "price"}, r"'note'.*text.*drop=\['note'\]"),
        ({"target": "note"}, "'note'.*text.*classifier"),
        ({"target": "price", "weight": "note"}, "'note'.*text"),
        ({"target": "price", "features": ["area", "price"]}, "'price' is named twice"),
        ({"target": "price", "features": []}, "no feature left"),
        ({"features": ["area"]}, "requires y"),
    ],
)
def test_a_wrong_choice_of_columns_is_named(kind, options, message):
    assert_refused(message, saved(table().assign(note="text"), kind), **options)


@tables
@pytest.mark.parametrize("labels", [["cheap", "très cher"], [3, 7]])
def test_labels_keep_their_type_when_rows_are_dropped(kind, labels):
    frame = table()
    frame["price"] = pd.array(np.array(labels)[(frame.area > 2000) * 1])
    frame.loc[3, "price"] = None
    with pytest.warns(UserWarning, match="Skipped 1 incomplete rows of 40"):
        model = fr.LogisticRegression().fit(fr.read(saved(frame, kind), "price", missing="drop"))
    assert repr(model.classes_.tolist()) == repr(labels)
    frame = frame.dropna()
    expected = fr.LogisticRegression().fit(frame[["area", "rooms"]], frame.price.tolist())
    np.testing.assert_allclose(model.coef_, expected.coef_, rtol=1e-6)


@pytest.mark.parametrize("kind", ["csv", "parquet", "npy"])
def test_incomplete_rows_are_dropped_and_counted(kind, small_blocks):
    frame = table(1000).astype(float).assign(unread=np.nan)
    frame.loc[100:499, "area"] = frame.loc[[0, 450, 999], "price"] = np.nan  # whole blocks too
    name = "t.npy" if kind == "npy" else saved(frame, kind)
    np.save("t.npy", frame)
    source = fr.read(name, 2, [0, 1], missing="drop")
    with pytest.warns(UserWarning, match="Skipped 402 incomplete rows of 1000"):
        np.testing.assert_array_equal(rows_of(source), frame.iloc[:, :3].dropna())
    assert source.n_dropped == 402
    assert len(rows_of(source)) == 598  # and no second warning
    assert_refused("Every row .* has a blank", name, 2, missing="drop")


@tables
def test_rows_keep_their_order_on_any_number_of_threads(kind):
    order = np.arange(400_000)
    frame = pd.DataFrame({"a": order, "b": order / 7, "pad": "x" * 40, "y": np.sin(order)})
    pq.write_table(pa.table(frame), "t.parquet", row_group_size=10_000)
    source = fr.read(saved(frame, "csv") if kind == "csv" else "t.parquet", "y", ["a", "b"])
    np.testing.assert_array_equal(rows_of(source.configured(4)), frame[["a", "b", "y"]])
    one, four = (fr.Ridge(n_jobs=n).fit(source).coef_ for n in (1, 4))
    np.testing.assert_array_equal(one, four)


@tables
def test_a_glob_is_read_in_order_with_columns_matched_by_name(kind):
    frame = table()
    saved(frame[25:][["price", "rooms", "area"]], kind, "part2")
    saved(frame[:25], kind, "part1"), saved(frame[:0], kind, "part3")
    assert_reads(frame, f"part*.{kind}", "price")
    saved(frame.drop(columns="rooms"), kind, "part4")
    assert_refused(f"part4.{kind} has no column 'rooms'", f"part*.{kind}", "price")


def test_parquet_types():
    frame = table().astype({"area": np.float32, "rooms": np.uint8}).assign(sold=True)
    frame.set_axis(frame.index[::-1].tolist()).sample(frac=1, random_state=0).to_parquet("p")
    assert list(fr.read("p", "price").feature_names) == ["area", "rooms", "sold"]
    saved(frame.assign(day=pd.Timestamp("2024-01-01")), "parquet")
    assert_reads(frame.astype(float), "t.parquet", "sold", drop=["day"])
    assert next(fr.read("t.parquet", features=["area"]).blocks()).X.dtype == np.float32
    assert_refused(r"'day' .*datetime.*drop=\['day'\]", "t.parquet", "price")


@pytest.mark.parametrize("target", [0, 2, -1, [3, 1]])
def test_npy_columns_are_chosen_by_number(target, rng):
    np.save("t.npy", values := rng.normal(size=(50, 5)))
    expected = np.column_stack([np.delete(values, target, axis=1), values[:, target]])
    assert_reads(expected, "t.npy", target)


def test_npy_targets_and_weights_may_be_files(rng, tmp_path):
    X, y, weight = rng.normal(size=(50, 3)), rng.normal(size=50), rng.random(50)
    for name, values in {"X": X, "y": y, "w": weight}.items():
        np.save(name, values), np.save(f"{name}1", values[:20]), np.save(f"{name}2", values[20:])
    whole = fr.read(tmp_path / "X.npy", tmp_path / "y.npy", weight="w.npy")
    assert whole.seekable and not whole.matrix.values.flags.owndata
    for source in whole, fr.read("X?.npy", "y?.npy", weight="w?.npy"):
        expected = fr.Ridge().fit(X, y, weight).coef_
        np.testing.assert_allclose(fr.Ridge().fit(source).coef_, expected, rtol=1e-12)
    assert_refused("50 rows and y has shape", "X.npy", "y1.npy")
    assert_refused("matches 1 files, but X is in 2", "X?.npy", "y.npy")
    with pytest.raises(FileNotFoundError, match="have no names"):
        fr.read("X.npy", "price")


def test_an_npy_file_is_never_unpickled():
    np.save("t.npy", np.array([[1, "a"]], dtype=object))
    assert_refused("cannot be mapped", "t.npy", 0)


@pytest.mark.parametrize(
    ("path", "options", "error", "message"),
    [
        ("absent.csv", {}, FileNotFoundError, "No local file matches absent.csv"),
        ("bare", {}, IsADirectoryError, "is a folder that holds no Parquet"),
        (3, {}, TypeError, "path or a glob"),
        ("t.*", {}, ValueError, "matches CSV and Parquet"),
        ("book.npz", {}, ValueError, "archive of NumPy arrays"),
        ("empty", {}, ValueError, "is empty"),
        ("header", {}, ValueError, "no rows"),
        ("t.csv", {"missing": "zero"}, ValueError, "missing must be"),
        ("t.csv", {"skip": -1}, ValueError, "skip must be"),
        ("t.csv", {"decimal": ";"}, ValueError, "decimal must be"),
        ("t.csv", {"delimiter": 9}, ValueError, "delimiter must be"),
        ("t.csv", {"header": 0}, ValueError, "header must be"),
        ("t.csv", {"encoding": "utf-9"}, ValueError, "encoding must"),
        ("t.csv", {"weight": ["area", "rooms"]}, ValueError, "weight must be one"),
        ("t.parquet", {"skip": 1}, ValueError, "only for CSV"),
    ],
)
def test_a_wrong_argument_is_named(path, options, error, message):
    written(CLEAN), written("", "empty"), written(HEADER, "header"), saved(table(), "parquet")
    np.savez("book.npz", a=[1]), os.mkdir("bare")
    with pytest.raises(error, match=message):
        fr.Ridge().fit(fr.read(path, "price", **options))


def test_a_file_that_changes_between_passes_is_refused():
    model = fr.Ridge().fit(source := fr.read(written(CLEAN), "price"))
    written(CLEAN + BODY)
    with pytest.raises(ValueError, match="has changed"):
        model.score(source)


@pytest.mark.parametrize("missing", ["raise", "drop"])
@pytest.mark.parametrize("kind", ["csv", "parquet", "npy"])
@pytest.mark.parametrize("change", [lambda t: t.iloc[:, ::-1], lambda t: t[:9]])
def test_a_file_that_changes_after_read_is_refused(kind, change, missing):
    def save(frame):
        return np.save("t.npy", frame) if kind == "npy" else saved(frame, kind)

    save(table(5000))
    os.utime(f"t.{kind}", (0, 0))
    source = fr.read(f"t.{kind}", -1, missing=missing)
    save(change(table(5000)))
    for use in fr.Ridge().fit, fr.SGDRegressor().fit, fr.Moments.from_data, rows_of:
        with pytest.raises(ValueError, match="has changed"):
            use(source)


@tables
def test_a_source_can_be_sent_to_another_process(kind):
    source = pickle.loads(pickle.dumps(fr.read(saved(table(), kind), "price")))
    np.testing.assert_array_equal(rows_of(source), table())


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match="pip install pyarrow"):
        fr.read(written(CLEAN), "price")


@pytest.mark.parametrize("kind", ["csv", "parquet", "npy"])
def test_progress_shows_the_rate_and_the_time_left(kind, capsys, compiled):
    np.save("t.npy", table())
    source = fr.read("t.npy" if kind == "npy" else saved(table(), kind), -1)
    fr.Ridge().fit(source)
    assert capsys.readouterr().err == ""
    fr.Ridge(verbose=True).fit(source)
    assert re.search(r"/40\.0 \[.*<.* rows/s", capsys.readouterr().err)


def test_the_rows_of_a_csv_file_are_estimated_during_its_first_pass():
    source = fr.read(written("a,b,y\n" + "1.25,2.5,3.75\n" * 2_000_000), "y").configured(1)
    estimates = [source.expected_rows for _ in source.loaders(100_000)]
    assert 0.5 < estimates[len(estimates) // 2] / 2_000_000 < 2
    assert source.expected_rows == 2_000_000


def test_real_files(reference_data):
    for name, target in ("randhie.csv", "mdvis"), ("khan_srbct.csv", -1):
        frame = pd.read_csv(reference_data / name)
        source = fr.read(reference_data / name, target, drop=frame.select_dtypes(exclude="number"))
        np.testing.assert_array_equal(rows_of(source)[:, :-1], frame[source.feature_names])

    housing = reference_data / "housing.csv", "median_house_value"
    assert_refused(r"'NEAR BAY'.*drop=\['ocean_proximity'\]", *housing)
    advice = {"drop": ["ocean_proximity"]}
    assert_refused("'total_bedrooms', data row 291 .*missing='drop'", *housing, **advice)
    with pytest.warns(UserWarning, match="Skipped 207 incomplete rows of 20640"):
        assert_reads(
            pd.read_csv(housing[0]).dropna().iloc[:, :-1], *housing, **advice, missing="drop"
        )
