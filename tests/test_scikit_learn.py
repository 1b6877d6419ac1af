"""The estimators keep to scikit-learn's protocol."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from subjects import each

import fastreg as fr

ORDER_DEPENDENT = {
    f"check_sample_weight_equivalence_on_{storage}_data": "a repeated row is a further step"
    for storage in ("dense", "sparse")
}


@each()
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("at_defaults", [True, False])
def test_check_estimator(subject, at_defaults):
    if not (at_defaults or subject.params):
        pytest.skip("the subject sets no parameters")
    exempt = {} if subject.exact else ORDER_DEPENDENT
    model = getattr(fr, subject.name)() if at_defaults else subject()
    if at_defaults and subject.takes("min_alpha"):  # 500 Newton fits for each check take a minute
        model.set_params(n_alphas=3)
    elif at_defaults and subject.takes("eps") and not subject.takes("positive"):  # block descents
        model.set_params(alphas=5)
    results = check_estimator(model, expected_failed_checks=exempt, on_fail=None)
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


@each()
def test_grid_search_over_a_pipeline(subject, rng):
    X, y = subject.data(rng)
    pipeline = make_pipeline(StandardScaler(), subject())
    step = subject.name.lower()
    grid, scoring = (
        {f"{step}__fit_intercept": [True, False]},
        "accuracy" if subject.classifies else "r2",
    )
    search = GridSearchCV(pipeline, grid, scoring=scoring, cv=3).fit(X, y)
    subject.assert_same(search.best_estimator_[-1], clone(search.best_estimator_).fit(X, y)[-1])
    assert search.best_score_ > 0.3


@each()
def test_pickle_keeps_the_fit_and_the_feature_names(subject, rng):
    X, y = subject.data(rng)
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = subject().fit(frame, y)
    restored = pickle.loads(pickle.dumps(model))
    assert list(restored.feature_names_in_) == list("abcde")
    np.testing.assert_array_equal(restored.predict(frame), model.predict(frame))
    assert not hasattr(model.fit(X, y), "feature_names_in_")
