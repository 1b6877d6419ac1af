"""`save` and `load`."""

import inspect
import json
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from saved import examples
from sklearn.base import clone
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from subjects import each

import fastreg as fr
from fastreg.store.records import FITTED, RECORDS

SAVED = Path(examples.__file__).parent


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


@pytest.fixture
def ridge(rng):
    return fr.Ridge().fit(rng.normal(size=(30, 3)), rng.normal(size=30))


def reloaded(model, path):
    fr.save(model, path)
    return fr.load(path)


@each()
def test_a_loaded_model_is_the_same(subject, rng, path):
    X, y = subject.data(rng)
    frame = pd.DataFrame(X, columns=["a", "=b", "c,d", "é", ""])
    y = np.array(["no", "ja"], object)[y] if subject.classifies else y
    model = subject().fit(frame, y)
    loaded = reloaded(model, path)
    assert repr(loaded) == repr(model) and vars(loaded).keys() == vars(model).keys()
    assert [name for name in vars(model) if name.startswith("_")] == ["_fitted_"]
    assert repr(loaded.solution_) == repr(model.solution_)
    assert_array_equal(loaded.predict(frame), model.predict(frame), strict=True)
    assert repr(reloaded(subject(), path)) == repr(model)


@each(lambda subject: hasattr(subject(), "partial_fit"))
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_partial_fit_continues_bit_for_bit(subject, store, rng, path):
    X, y = subject.data(rng, n=700)
    straight, resumed = subject(), subject()
    for rows in np.split(np.arange(700), [1, 20, 400, 410]):
        subject.feed(straight, store(X[rows]), y[rows])
        resumed = reloaded(subject.feed(resumed, store(X[rows]), y[rows]), path)
    assert_array_equal(resumed.coef_, straight.coef_)
    assert_array_equal(resumed.intercept_, straight.intercept_)


def test_a_model_that_met_a_new_level_is_saved_before_it_is_solved(rng, path):
    X, y = pd.DataFrame({"shop": list("ab" * 10 + "c" * 5)}), rng.normal(size=25)
    model = fr.LinearRegression(categorical="auto").fit(X[:20], y[:20]).partial_fit(X[20:], y[20:])
    means = pd.Series(y).groupby(X.shop).transform("mean")
    assert_allclose(reloaded(model, path).predict(X), means)


def test_splitters_and_generators_among_the_parameters(path):
    cv = KFold(3, shuffle=True, random_state=np.random.RandomState(3))
    loaded = reloaded(fr.LassoCV(cv=cv, random_state=np.random.default_rng(1)), path)
    assert_array_equal(*(next(folds.split(range(30)))[1] for folds in (cv, loaded.cv)))
    assert loaded.random_state.random() == np.random.default_rng(1).random()


@pytest.mark.parametrize("record", [FITTED, *RECORDS.values()], ids=["Fitted", *RECORDS])
def test_every_field_of_a_record_is_stored(record):
    assert {*record.attributes.values()} == {*inspect.signature(record.type).parameters}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.filterwarnings("ignore:SGDClassifier stalled")
@pytest.mark.parametrize("file", sorted(SAVED.glob("pickles-0.1/*.pkl")), ids=lambda f: f.stem)
def test_pickles_of_the_first_release_load_and_carry_on(file):
    loaded = pickle.loads(file.read_bytes())
    if not isinstance(loaded, fr.Moments):
        assert repr(clone(loaded)) == repr(examples.MODELS[file.stem]())
    expected = json.loads((SAVED / "v1" / "values.json").read_text())[file.stem]
    assert_allclose(examples.results(loaded), expected, rtol=1e-7, atol=1e-10)


def test_a_pickle_finds_its_moved_module_in_a_new_process():
    code = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).n_rows)"
    file = SAVED / "pickles-0.1" / "moments.pkl"
    assert subprocess.check_output([sys.executable, "-c", code, file], text=True).strip() == "40"


@pytest.mark.parametrize("name", sorted(file.stem for file in SAVED.glob("v1/*.npz")))
def test_files_of_version_1_load_and_carry_on(name):
    loaded = fr.load(SAVED / "v1" / f"{name}.npz")
    expected = json.loads((SAVED / "v1" / "values.json").read_text())
    assert_allclose(examples.results(loaded), expected[name], rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (fr.SGDRegressor(learning_rate=lambda t: 0.1), "learning_rate is a function"),
        (make_pipeline(StandardScaler(), fr.Ridge()), "StandardScaler"),
        (type("Mine", (fr.Ridge,), {})(), "Mine"),
    ],
)
def test_what_cannot_be_stored_is_refused_before_writing(model, message, ridge, path):
    fr.save(ridge, path)
    before = path.read_bytes()
    with pytest.raises(TypeError, match=message):
        fr.save(model, path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_kill_during_save_leaves_the_earlier_file_whole(ridge, path):
    fr.save(ridge, path)
    code = """if True:
        import os, signal, sys, numpy, fastreg
        def die_midway(file, **entries):
            file.write(b"PK half a file")
            file.flush()
            os.kill(os.getpid(), signal.SIGKILL)
        numpy.savez = die_midway
        fastreg.save(fastreg.Ridge(5), sys.argv[1])
    """
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == -signal.SIGKILL
    assert_array_equal(fr.load(path).coef_, ridge.coef_)


def test_a_cut_or_damaged_file_is_refused(ridge, path):
    fr.save(ridge, path)
    whole = path.read_bytes()
    at = whole.index(ridge.coef_.tobytes())
    for content in b"", whole[:3], whole[:500], whole[:-30], whole[:at] + b"?" + whole[at + 1 :]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="cut short or damaged"):
            fr.load(path)


def test_a_foreign_file_is_refused(ridge, path):
    for write in lambda: np.savez(path, X=[1]), lambda: path.write_bytes(pickle.dumps(ridge)):
        write()
        with pytest.raises(ValueError, match="not a saved fastreg model"):
            fr.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fastreg_format": 2}, "format 2.*Upgrade"),
        ({"model.coef_": np.ones(2)}, "damaged.*coef_"),
        ({"model.coef_": np.array([print], object)}, "damaged"),
        ({"contents": b'{"kind": "Forest", "fields": {}}'}, "'Forest'.*Upgrade"),
    ],
)
def test_a_newer_or_inconsistent_file_is_refused(change, message, ridge, path):
    fr.save(ridge, path)
    with np.load(path) as entries:
        changed = dict(entries) | change
    np.savez(path, **changed)
    with pytest.raises(ValueError, match=message):
        fr.load(path)


@pytest.mark.parametrize(
    ("file", "entry"),
    [
        ("absorbed", "effects.values"),
        ("absorbed", "demeaning.effects"),
        ("absorbed", "solution_.coef"),
        ("by_group", "group_moments.packed"),
        ("categories_sgd", "progress.table"),
        ("categories_sgd", "progress.stats.mean"),
        ("gamma", "information.twofold_mean"),
    ],
)
def test_a_field_of_another_shape_is_refused(file, entry, path):
    with np.load(SAVED / "files-0.2" / f"{file}.npz") as entries:
        name = f"model.{entry}"
        np.savez(path, **dict(entries) | {name: entries[name][..., :-1]})
    with pytest.raises(ValueError, match="damaged"):
        fr.load(path)


@pytest.mark.parametrize(("name", "default"), [("standardize", False), ("missing", None)])
def test_a_parameter_that_a_pickle_lacks_takes_its_default(ridge, name, default):
    delattr(ridge, name)
    assert pickle.loads(pickle.dumps(ridge)).get_params()[name] is default
