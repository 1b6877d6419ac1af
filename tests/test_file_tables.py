"""Files with categories, blanks and partitions fit as their DataFrames do, one-hot and filled."""

import errno
import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import fastreg as fr
from fastreg.data.files.csv import CsvFile
from fastreg.data.files.typed import ParquetFile
from fastreg.data.inputs.table_source import TableSource

tables = pytest.mark.parametrize("kind", ["csv", "parquet"])
LABELS = ["007", "7", "NA", "Zürich", "=1+1", 'a, "b"']


@pytest.fixture(autouse=True)
def frame(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    n = 600
    frame = pd.DataFrame({"a": rng.normal(size=n), "shop": rng.choice(["x", "y", "z"], n)})
    frame["b"], frame["size"] = rng.normal(5, size=n), rng.choice([2, 10, 1], n)
    frame["y"] = frame.a - frame.b + (frame.shop == "y") + frame["size"] % 3 + rng.normal(size=n)
    return frame


def saved(frame, kind, stem="t"):
    getattr(frame, f"to_{kind}")(name := f"{stem}.{kind}", index=False)
    return name


def one_hot(frame, *categories):
    parts = (
        pd.get_dummies(frame[name], dummy_na=frame[name].isna().any())
        if name in categories
        else frame[[name]]
        for name in frame.columns.drop("y")
    )
    return np.hstack([part.to_numpy(float) for part in parts])


def assert_fits_as(model, X, y, weight=None):
    assert_allclose(model.coef_, fr.Ridge().fit(X, y, weight).coef_, rtol=1e-7, atol=1e-10)


@tables
@pytest.mark.parametrize(
    ("to_read", "to_model"),
    [(["SHOP", 3], None), (None, ["shop", 3]), ("auto", ["size"]), ("size", "auto")],
)
def test_categories_fit_as_one_hot_columns(kind, to_read, to_model, frame, small_blocks):
    source = fr.read(saved(frame, kind), "y", categorical=to_read)
    model = fr.Ridge(categorical=to_model).fit(source)
    assert_fits_as(model, X := one_hot(frame, "shop", "size"), frame.y)
    assert model.coef_names_.tolist()[3:] == ["shop[z]", "b", "size[1]", "size[2]", "size[10]"]
    expected = X @ model.coef_ + model.intercept_
    assert_allclose(model.predict(frame.drop(columns="y")), expected)
    assert_allclose(model.predict(fr.read(saved(frame[-1:], kind, "one"), "y")), expected[-1:])


@tables
@pytest.mark.parametrize("name", ["LinearRegression", "LassoCV", "LogisticRegressionCV"])
def test_other_models_take_them(kind, name, frame, small_blocks):
    frame["y"] = np.where(frame.y > -3, "up", "down") if "Logistic" in name else frame.y
    model = getattr(fr, name)(categorical="auto", **({"Cs": [1], "cv": 2} if "Log" in name else {}))
    expected = model.fit(frame.drop(columns="y"), frame.y).coef_
    assert_allclose(model.fit(fr.read(saved(frame, kind), "y")).coef_, expected, atol=5e-3)


@tables
def test_labels_are_kept_as_typed(kind, frame, rng):
    frame["shop"] = rng.choice(LABELS, len(frame))
    model = fr.Ridge().fit(fr.read(saved(frame, kind), "y", categorical=["shop"]))
    assert model.categories_["shop"].tolist() == sorted(LABELS)
    assert_fits_as(model, X := one_hot(frame, "shop"), frame.y)
    for label in LABELS:
        rows = frame.shop == label
        found = model.predict(fr.read(saved(frame[rows], kind, "new"), "y"))
        assert_allclose(found, X[rows] @ model.coef_ + model.intercept_)


def test_true_and_false_are_the_levels_of_a_frame_too(frame):
    frame = frame[["y"]].assign(flag=frame.a > 0)
    model = fr.Ridge().fit(source := fr.read(saved(frame, "csv"), "y", categorical="flag"))
    assert_fits_as(model, one_hot(frame, "flag"), frame.y)
    assert_allclose(model.predict(frame[["flag"]]), model.predict(source))


def test_levels_that_are_numbers_match_the_numbers_of_a_csv_file(frame):
    frame = frame[["size", "y"]]
    model = fr.Ridge(categorical=["size"]).fit(frame[["size"]], frame.y)
    Path("t.csv").write_text("size\n10.0\n2\n")
    assert_allclose(model.predict(fr.read("t.csv")), model.coef_[[2, 1]] + model.intercept_)
    Path("t.csv").write_text("size\n10\n002\n")
    with pytest.raises(ValueError, match="unknown level '002' at row 1"):
        model.predict(fr.read("t.csv"))
    found = model.set_params(handle_unknown="ignore").predict(fr.read("t.csv"))
    assert found[1] == model.intercept_


@tables
@pytest.mark.parametrize(
    ("column", "message"),
    [
        (lambda t: t.b.astype(str).mask(t.index == 77, "1O.5"), "'1O.5' at row 77"),
        (lambda t: t.b.astype(str).str.replace(".", ","), r"mostly numbers, but holds '\d,\d+'"),
        (lambda t: "1\u202f" + (t["size"] + 100).astype(str), "mostly numbers"),
        (lambda t: "id" + t.index.astype(str), "an id: it has 600 levels"),
        (lambda t: pd.date_range("2020", periods=600, freq="h"), "times: 600 levels"),
    ],
)
def test_auto_hides_no_mistake(kind, column, message, frame):
    with pytest.raises(ValueError, match=f"'b'.*{message}"):
        fr.Ridge().fit(fr.read(saved(frame.assign(b=column), kind), "y", categorical="auto"))


def test_auto_hides_no_typo_far_down_and_takes_na_for_a_blank():
    Path("t.csv").write_text("a,shop,y\n" + "1,x,2\n3,z,5\n" * 30_000 + "1O,x,2\n")
    with pytest.raises(ValueError, match=r"'1O'.* line 60002"):
        fr.Ridge().fit(fr.read("t.csv", "y", categorical="auto"))
    Path("t.csv").write_text("a;y\n1,5;2\n2,5;3\n")
    with pytest.raises(ValueError, match="decimal=','"):
        fr.Ridge().fit(fr.read("t.csv", "y", categorical="auto"))
    Path("t.csv").write_text("a,shop,y\n1,x,2\n3,NA,5\n")
    with pytest.raises(ValueError, match=r"'shop', data row 2 .*categorical=\['shop'\]"):
        fr.Ridge().fit(fr.read("t.csv", "y", categorical="auto"))


@tables
def test_a_category_is_never_read_as_numbers(kind, frame):
    with pytest.raises(ValueError, match=r"categorical=\['shop'\]"):
        fr.Ridge().fit(fr.read(name := saved(frame, kind), "y"))
    with pytest.raises(ValueError, match=r"'y' .* is no feature"):
        fr.read(name, "y", categorical=["y"])
    source = fr.read(name, "y", drop=["shop"], categorical=["size"])
    on_numbers = fr.Ridge().fit(fr.read(name, "y", drop=["shop"]))
    for use in on_numbers.predict, make_pipeline(fr.PolynomialFeatures(), fr.Ridge()).fit:
        with pytest.raises(ValueError, match=r"'size' .* is a category"):
            use(source)


@tables
def test_a_level_may_first_come_in_a_later_file(kind, frame):
    frame = frame.sort_values("shop", ascending=False)
    names = [saved(frame[i : i + 150], kind, f"part{i:03}") for i in range(0, 600, 150)]
    whole, stepwise = fr.Ridge(categorical="auto"), fr.Ridge(categorical="auto")
    for name in names:
        stepwise.partial_fit(fr.read(name, "y"))
    for model in whole.fit(fr.read("part*", "y")), stepwise:
        assert_fits_as(model, one_hot(frame, "shop"), frame.y)


def test_a_parquet_dictionary_of_text_is_a_category(frame):
    frame["shop"] = pd.Categorical(frame.shop, ["z", "x", "y"], ordered=True)
    model = fr.Ridge().fit(fr.read(saved(frame, "parquet"), "y"))
    assert model.categories_["shop"].tolist() == ["z", "x", "y"]
    assert_fits_as(model, one_hot(frame, "shop"), frame.y)


def test_nearly_dependent_columns_beside_categories_take_a_second_pass(frame, rng, monkeypatch):
    monkeypatch.setattr("fastreg.solvers.choose.FREE_EXACT_SUMS", 0)
    for noise, passes in (1.0, 1), (1e-7, 2):
        frame["b"] = frame.a + noise * rng.normal(size=600)
        model = fr.LinearRegression().fit(fr.read(saved(frame, "parquet"), "y", categorical="auto"))
        X = one_hot(frame, "shop")
        expected = X @ np.linalg.lstsq(X, frame.y, rcond=None)[0]
        assert_allclose(X @ model.coef_ + model.intercept_, expected, atol=1e-6)
        assert model.solution_.n_passes == passes


def test_npy_columns_may_be_categories(frame):
    np.save("t.npy", (frame := frame[["a", "y", "size"]]).to_numpy())
    named, plain = fr.read("t.npy", 1, categorical=[2]), fr.read("t.npy", 1)
    for model in fr.Ridge().fit(named), fr.Ridge(categorical=[1]).fit(plain):
        assert_fits_as(model, one_hot(frame, "size"), frame.y)


def test_the_keys_of_a_folder_are_columns(frame):
    frame["shop"] = frame.shop.map({"x": "a/b=c", "y": "São Paulo", "z": None})
    frame.to_parquet("sales", partition_cols=["shop", "size"], index=False)
    Path("sales/_SUCCESS").touch(), Path("sales/README").write_text("Sales")
    frame = frame[["a", "b", "shop", "size", "y"]]
    model = fr.Ridge().fit(fr.read("sales/", "y", missing="impute"))
    assert model.categories_["shop"].tolist() == ["São Paulo", "a/b=c", None]
    assert_fits_as(model, one_hot(frame, "shop"), frame.y)
    model = fr.Ridge().fit(fr.read("sales", "y", ["size"], categorical=["size"]))
    assert_fits_as(model, one_hot(frame[["size", "y"]], "size"), frame.y)
    assert len(model.predict(fr.read("sales", features=["size"]))) == 600


@pytest.fixture
def gappy(frame):
    frame.loc[::7, "b"] = frame.loc[3::50, "shop"] = None
    return frame


@tables
def test_blanks_take_the_training_mean_or_a_level(kind, gappy, rng, small_blocks):
    weight = rng.integers(3, size=600)
    name = saved(gappy.assign(w=weight), kind)
    fr.save(
        fr.Ridge().fit(fr.read(name, "y", None, "w", categorical="auto", missing="impute")), "m"
    )
    model, filled = fr.load("m"), gappy.fillna({"b": gappy.b.repeat(weight).mean()})
    assert_fits_as(model, X := one_hot(filled, "shop"), gappy.y, weight)
    new, expected = gappy[:8], X[:8] @ model.coef_ + model.intercept_
    name = saved(new, kind, "new")
    for rows in fr.read(name, "y"), fr.read(name, "y", missing="impute"), new.drop(columns="y"):
        assert_allclose(model.predict(rows), expected)
    with pytest.raises(ValueError, match="missing"):
        model.predict(fr.read(name, "y", missing="raise"))


def test_the_means_serve_arrays_pipelines_folds_and_later_chunks(gappy):
    gappy = gappy[["a", "b", "y"]]
    np.save("t.npy", gappy), np.save("more.npy", more := gappy[:50] + 3)
    source, filled = fr.read("t.npy", 2, missing="impute"), gappy.fillna(gappy.mean()).to_numpy()
    X, y = filled[:, :2], filled[:, 2]
    for make in (
        lambda: make_pipeline(fr.PolynomialFeatures(), fr.Ridge()),
        lambda: fr.RidgeCV(cv=3, scoring="neg_mean_absolute_error"),
        fr.Ridge,
    ):
        model, expected = make().fit(source), make().fit(X, y).predict(X)
        assert_allclose(model.predict(source), expected)
        assert_allclose(model.predict(gappy.to_numpy()[:1, :2]), expected[:1])
    assert_allclose(model.predict(sp.csr_array(gappy.to_numpy()[:, :2])), expected)
    both = np.vstack([filled, more.fillna(gappy.mean())])
    model.partial_fit(fr.read("more.npy", 2, missing="impute"))
    assert_fits_as(model, both[:, :2], both[:, 2])


def test_an_imputed_constant_stays_constant(frame):
    frame = frame[["a", "y"]].assign(c=np.where(frame.index % 3, 0.1, np.nan))
    model = fr.LinearRegression().fit(fr.read(saved(frame, "csv"), "y", missing="impute"))
    assert model.coef_[1] == 0


@tables
def test_what_cannot_be_imputed_is_refused(kind, gappy):
    def read(frame):
        return fr.read(saved(frame, kind), "y", categorical=["shop"], missing="impute")

    for change, message in (
        ({"a": np.nan}, "'a' is blank in every row"),
        ({"a": np.inf}, "infinity in column 'a'"),
    ):
        with pytest.raises(ValueError, match=message):
            fr.Ridge().fit(read(gappy.assign(**change)))
    complete = gappy.dropna()
    model = fr.Ridge(categorical="auto").fit(complete.drop(columns="y"), complete.y)
    with pytest.raises(ValueError, match=r"'b', data row 1 .*fit with `missing='impute'"):
        model.predict(read(gappy))
    model = fr.Ridge().fit(read(complete))
    with pytest.raises(ValueError, match=r"'shop' .* blank at row 3"):
        model.predict(read(gappy))
    assert np.isfinite(model.set_params(handle_unknown="ignore").predict(read(gappy))).all()


@tables
def test_a_skipped_row_leaves_no_level(kind, gappy, small_blocks):
    gappy.loc[0, "shop"] = "only here"
    with pytest.warns(UserWarning, match=f"Skipped {600 - len(kept := gappy.dropna())} "):
        model = fr.Ridge().fit(fr.read(saved(gappy, kind), "y", categorical="auto", missing="drop"))
    assert_fits_as(model, one_hot(kept, "shop"), kept.y)


def test_a_row_of_totals_is_not_fitted_in_silence():
    Path("t.csv").write_text("id,a,y\nx,1,2\nz,3,5\nTotal,,7\n,,\n")
    with pytest.raises(ValueError, match="looks like totals"):
        fr.Ridge().fit(fr.read("t.csv", "y", ["a"], missing="impute"))
    Path("t.csv").write_text("brand,a,y\nTotal,1,2\nShell,3,5\nTotal,2,7\n")
    assert fr.Ridge().fit(fr.read("t.csv", "y", ["a"])).coef_ > 0


class Disk(io.FileIO):
    room = np.inf

    def __init__(self):
        super().__init__(f"spool{id(self)}", "w+")

    def write(self, data):
        if self.tell() + len(data) > self.room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().write(data)


@pytest.fixture
def watched(monkeypatch):
    """The CSV files that are parsed, and the temporary files that are made."""
    parsed, made, tables = [], [], CsvFile.read

    def parse(self, *arguments, **options):
        parsed.append(self.path.name)
        return tables(self, *arguments, **options)

    monkeypatch.setattr(CsvFile, "read", parse)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: made.append(Disk()) or made[-1])
    return parsed, made


@pytest.mark.parametrize(
    "options", [{"drop": "shop"}, {"categorical": "auto", "missing": "impute"}]
)
@pytest.mark.parametrize(
    "model",
    [fr.LogisticRegressionCV(Cs=2, cv=2), fr.SGDRegressor(random_state=0)],
    ids=repr,
)
def test_many_passes_parse_once_and_leave_nothing(model, options, frame, watched, monkeypatch):
    frame["y"] = (frame.y > -3) * 1
    saved(frame[:300], "csv", "t1"), saved(frame[300:], "csv", "t2")
    source, (parsed, made) = fr.read("t?.csv", "y", **options), watched
    expected = model.fit(source).coef_
    assert parsed == ["t1.csv", "t2.csv"] and [file.closed for file in made] == [True]
    for room in 0, 20_000:  # for no file, and for one
        monkeypatch.setattr(Disk, "room", room)
        parsed.clear()
        np.testing.assert_array_equal(model.fit(source).coef_, expected)
        assert parsed.count("t2.csv") > 1 and (parsed.count("t1.csv") == 1) == (room > 0)


def test_one_pass_writes_nothing_and_an_error_leaves_nothing(frame, watched):
    fr.Ridge().fit(fr.read(saved(frame, "csv"), "y", drop="shop"))
    assert watched == (["t.csv"], [])
    with pytest.raises(ValueError, match="only one class") as caught:
        fr.LogisticRegression().fit(fr.read(saved(frame.assign(y=1), "csv"), "y", drop="shop"))
    del caught
    assert [file.closed for file in watched[1]] == [True]


@pytest.mark.parametrize("options", [{"drop": "shop"}, {"categorical": "auto", "missing": "drop"}])
@pytest.mark.parametrize("by_rows", [0, 2**17])
def test_later_passes_replay_the_blocks(
    options, by_rows, frame, watched, monkeypatch, small_blocks
):
    monkeypatch.setattr("fastreg.data.inputs.table_source._LEAST_REPLAYED", 0)
    monkeypatch.setattr("fastreg.solvers.choose.SMALL_GLM", 0)
    monkeypatch.setattr("fastreg.data.tables.matrices.LARGEST_BY_NUMPY", by_rows)
    frame["y"], frame["w"], frame["o"] = (frame.y > -3) * 1, frame.index % 3, frame.index / 999
    source = fr.read(saved(frame, "parquet"), "y", weight="w", offset="o", **options)
    (_, made), read, widths = watched, ParquetFile.read, []
    monkeypatch.setattr(ParquetFile, "read", lambda *a: widths.append(len(a[1])) or read(*a))

    model = fr.PoissonRegressor(alpha=0.01)
    expected, n_decoded = model.fit(source).coef_, widths.count(max(widths))
    assert n_decoded <= 4 < model.solution_.n_passes and [file.closed for file in made] == [True]
    held = frame.drop(columns=options.get("drop", []))
    oracle = fr.PoissonRegressor(alpha=0.01, categorical="auto", tol=1e-12)
    np.testing.assert_allclose(expected, oracle.fit(held, "y", "w", offset="o").coef_, atol=1e-3)

    monkeypatch.setattr(Disk, "room", 9000)
    np.testing.assert_array_equal(model.fit(source).coef_, expected)
    assert len(made) == 2
    monkeypatch.setattr("fastreg.data.scratch.memory_limit", lambda: 10_000)
    np.testing.assert_allclose(model.fit(source).coef_, expected, atol=1e-9)
    assert len(made) == 2


@pytest.mark.parametrize("n_rows", [600, 512])
def test_a_polars_scan_is_read_in_slices(n_rows, frame, monkeypatch, small_blocks):
    pl, frame = pytest.importorskip("polars"), frame[:n_rows]
    monkeypatch.setattr("fastreg.data.tables.queries._SLICE", 1024)
    monkeypatch.setattr(pl.LazyFrame, "collect_batches", None)
    query = pl.scan_parquet(saved(frame, "parquet")).select("a", "b", "shop", "y")
    found = fr.Ridge(categorical="auto").fit(query, "y")
    expected = fr.Ridge(categorical="auto").fit(frame[["a", "b", "shop"]], frame.y)
    np.testing.assert_allclose(found.coef_, expected.coef_)
    np.testing.assert_allclose(found.predict(query), expected.predict(frame[["a", "b", "shop"]]))


def test_kept_batches_whose_labels_differ_can_be_joined(rng, monkeypatch):
    """Each piece of the file has under 128 labels, and a block of Moments has more."""
    monkeypatch.setattr("fastreg.data.source.BLOCK_SIZE", 2**6)
    monkeypatch.setattr(CsvFile, "_all_pieces", lambda self, size: self._pieces(500))
    days = [f"day {row // 3:03}" for row in range(900)]
    frame = pd.DataFrame({"a": rng.normal(size=900), "day": days, "y": rng.normal(size=900)})
    found = fr.Ridge().fit(fr.read(saved(frame, "csv"), "y", categorical=["day"])).coef_
    expected = fr.Ridge(categorical=["day"]).fit(frame, "y").coef_
    np.testing.assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("model", [fr.Ridge(), fr.GammaRegressor(alpha=0)], ids=str)
@pytest.mark.parametrize("last", ["x", "new", None])
def test_levels_from_the_first_batch_alone_give_the_same_model(frame, monkeypatch, model, last):
    monkeypatch.setattr(TableSource, "block_rows", 100)
    frame.loc[599, "shop"], frame["y"], glances = last, np.exp(frame.y / 4), []
    glance = TableSource._glance
    monkeypatch.setattr(
        TableSource, "_glance", lambda *a: glances.append(glance(*a)) or glances[-1]
    )
    rows = fr.read(saved(frame, "parquet"), "y", categorical="auto")
    if last is None:
        with pytest.raises(ValueError, match="data row 600"):
            clone(model).fit(rows)
    else:
        expected = clone(model).set_params(categorical="auto").fit(frame, "y")
        assert_allclose(clone(model).fit(rows).coef_, expected.coef_, atol=1e-6)
    assert [own is not None for own in glances] == [True] + [False] * (last == "new")
