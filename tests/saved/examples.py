"""A small model of each kind. `python examples.py v2` writes the files of a new format version.

The files of a released version are never written again.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline

import fastreg as fr

X = np.sin(np.arange(1, 41)[:, None] * [1.0, 2.3, 3.7]) * [1, 10, 0.1]
Y = X @ [1, 0.2, -3] + np.cos(np.arange(40) * 7.1)
LABELS = np.array(["low", "mid", "top"])[np.arange(40) % 3]
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])

MODELS = {
    "linear": lambda: fr.LinearRegression().fit(FRAME, Y),
    "ridge": lambda: fr.Ridge(standardize=True).fit(X, np.c_[Y, -Y]),
    "ridge_waiting": lambda: fr.Ridge().partial_fit(X, Y).partial_fit(sp.csr_array(X[:3]), Y[:3]),
    "ridge_cv": lambda: fr.RidgeCV().fit(X, Y),
    "lasso": lambda: fr.Lasso(0.1).fit(X, Y),
    "lasso_cv": lambda: fr.LassoCV(alphas=3).fit(X, Y),
    "elastic_net": lambda: fr.ElasticNet(0.1).fit(X, Y),
    "elastic_net_cv": lambda: fr.ElasticNetCV(alphas=3, l1_ratio=[0.5, 1]).fit(X, Y),
    "logistic": lambda: fr.LogisticRegression(C=np.inf).fit(X, np.arange(40) % 2),
    "logistic_cv": lambda: fr.LogisticRegressionCV(Cs=2, cv=2).fit(X, LABELS),
    "sgd_regressor": lambda: fr.SGDRegressor(random_state=0).partial_fit(X, Y),
    "sgd_classifier": lambda: fr.SGDClassifier(eta0=0.1, average=True, random_state=0).fit(
        X, LABELS
    ),
    "polynomial": lambda: make_pipeline(fr.PolynomialFeatures(lazy=True), fr.Ridge()).fit(FRAME, Y),
    "moments": lambda: fr.Moments.from_data(X, Y),
}


def results(model):
    """Predictions now, standard errors if it has any, and predictions after a further chunk."""
    if isinstance(model, fr.Moments):
        model = fr.Ridge().fit(model + model)
    given = FRAME if hasattr(model, "feature_names_in_") else X
    predict = model.decision_function if is_classifier(model) else model.predict
    found = [predict(given[:3])]
    if type(model) in (fr.LinearRegression, fr.LogisticRegression):
        found.append(model.summary().stderr)
    if hasattr(model, "partial_fit"):
        model.partial_fit(given, LABELS if is_classifier(model) else 2 * predict(given))
        found.append(predict(given[:3]))
    return np.concatenate(found, axis=None).tolist()


if __name__ == "__main__":
    (folder := Path(__file__).with_name(sys.argv[1])).mkdir()
    for name, make in MODELS.items():
        fr.save(make(), folder / f"{name}.npz")
    values = {name: results(make()) for name, make in MODELS.items()}
    (folder / "values.json").write_text(json.dumps(values, indent=1) + "\n")
