"""The summaries of all targets at once, and of several models side by side."""

import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import fastreg as fr
from fastreg.inference.bread import Bread

FIGURES = "coef stderr pvalue interval r_squared adjusted_r_squared f_statistic f_pvalue aic bic"


@pytest.fixture
def table(rng):
    table = pd.DataFrame(rng.normal(size=(120, 5)), columns=[*"abxyz"])
    table["y"] += table.a
    return table.assign(g=pd.Categorical(rng.choice([*"uvw"], 120)))


@pytest.mark.parametrize("cov", ["classical", "HC1"])
@pytest.mark.parametrize("options", [{}, {"absorb": "g"}, {"fit_intercept": False}])
def test_all_targets_equal_each(table, cov, options):
    model = fr.LinearRegression(**options).fit(table, [*"xyz"])
    errors = {} if cov == "classical" else {"cov": cov, "X": table}
    every = model.summary(0.9, target="all", **errors)
    for t, name in enumerate("xyz"):
        one = model.summary(0.9, target=name, **errors)
        for figure in FIGURES.split():
            if (expected := getattr(one, figure)) is not None:
                assert_allclose(getattr(every, figure)[t], expected, 1e-12)
        pd.testing.assert_frame_equal(every.to_frame().loc[name], one.to_frame())
    peer = smf.ols("z ~ a + b + g", table).fit(cov_type=errors.get("cov", "nonrobust"))
    assert_allclose(every.to_frame().stderr["z", "a"], peer.bse["a"])
    assert "3 targets" in str(every) and "3 targets" in every._repr_html_()
    with pytest.raises(ValueError, match="one target"):
        every.wald("a")


def test_all_targets_take_one_factorisation(rng, monkeypatch):
    X, Y = np.column_stack([rng.normal(size=30), np.ones(30)]), rng.normal(size=(30, 3000))
    Y[:, 1], made, build = 2.0, [], Bread.__init__
    monkeypatch.setattr(Bread, "__init__", lambda *args: made.append(build(*args)))
    every = fr.LinearRegression().fit(X, Y).summary(target="all")
    assert len(made) == 1 and every.interval.shape == (3000, 3, 2)
    assert np.isinf(every.stderr[:, 2]).all() and not every.stderr[1, :2].any()
    assert_allclose(np.mean(every.pvalue[:, 1] > 0.05), 0.95, atol=0.012)


def test_a_comparison_shows_each_models_numbers(table):
    short = fr.LinearRegression().fit(table[["a"]], table.y)
    long = fr.LinearRegression(absorb="g").fit(table[[*"abg"]], table.y)
    robust = long.summary(cov="HAC", lags=2, X=table, y="y")
    logit = fr.LogisticRegression(C=np.inf).fit(table[["b"]], table.y > 0)
    found = fr.compare([short, robust, logit])
    frame, peer = found.to_frame(), smf.ols("y ~ a", table).fit()
    assert_allclose(frame["(1)"]["a"], [peer.params["a"], peer.bse["a"], peer.pvalues["a"]])
    assert frame["(1)"]["b"].isna().all() and frame["(2)"]["", "n_observations"] == 120
    lines = [line.split() for line in str(found).splitlines()]
    assert lines[4] == ["a", f"{peer.params['a']:#.4g}***", f"{robust.coef[0]:#.4g}***"]
    assert lines[5] == [f"({peer.bse['a']:#.4g})", f"({robust.stderr[0]:#.4g})"]
    assert ["Absorbed:", "g", "no", "yes", "no"] in lines and "Newey-West (2)" in str(found)
    chosen = fr.compare({"Short": short, "Long": long}, names=["b", "a"], stars=False)
    assert "*" not in str(chosen) and [*chosen.to_frame().index[0]] == ["b", "coef"]


def test_names_stay_text(table):
    names = ["<script>&amp;", "[a_1] 5% $x^2$ \\input{b} #~", "*two\nlines"]
    summary = fr.LinearRegression().fit(table[[*"abx"]] * 1e6, table.y).summary(names=names)
    found, tags, cells = fr.compare({"<i>&\n": summary}), set(), []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), cells.append
    parser.feed(found.to_html())
    assert not {"script", "i"} & tags and {*names[:2]} <= {*cells}
    assert "'*two\\nlines'" in str(found) and {*names} <= {*found.to_frame().index.levels[0]}
    latex = found.to_latex()
    assert r"{[}a\_1] 5\% \$x\textasciicircum{}2\$ \textbackslash{}input\{b\} \#" in latex
    assert r"{\times}10^{-7}" in latex
    rows = [line for line in latex.splitlines() if line.endswith(r"\\") and "multic" not in line]
    assert {len(re.findall(r"(?<!\\)&", row)) for row in rows} == {1}


def test_bad_comparisons(table):
    model = fr.LinearRegression().fit(table[[*"ab"]], table[[*"xy"]])
    one = model.summary(target=0)
    for given in [], one, [table], [model.summary(target="all")]:
        with pytest.raises(TypeError, match="compare takes"):
            fr.compare(given)
    with pytest.raises(ValueError, match="names must list some of 'intercept', 'a', 'b'"):
        fr.compare([one], names=["c"])
    with pytest.raises(ValueError, match="have one name"):
        fr.compare([model.summary(target=0, names=["a", "a"])])
