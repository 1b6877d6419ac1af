"""Stop a descent when the validation error is lowest: by hand, and then built in."""

from copy import deepcopy

import matplotlib.pyplot as plt
import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastreg as fr
from fastreg import plot

draw = np.random.RandomState(42)
X = 6 * draw.rand(100, 1) - 3
y = (0.5 * X**2 + X + 2 + draw.randn(100, 1)).ravel()

# 90 powers of 25 rows: a model that will overfit if it trains for long enough.
order = np.random.RandomState(10).permutation(50)
held_out, train = order[:25], order[25:]
features = make_pipeline(fr.PolynomialFeatures(90, include_bias=False), StandardScaler())
X_train, y_train = features.fit_transform(X[train]), y[train]
X_val, y_val = features.transform(X[held_out]), y[held_out]
settings = {"penalty": None, "learning_rate": "constant", "eta0": 0.0005, "random_state": 42}


def validation_error(model):
    return np.mean((model.predict(X_val) - y_val) ** 2)


# By hand: one more epoch at each call to fit, and a copy of the best model so far.
model = fr.SGDRegressor(max_iter=1, tol=-np.inf, warm_start=True, **settings)
lowest = np.inf
for epoch in range(1, 1001):
    error = validation_error(model.fit(X_train, y_train))
    if error < lowest:
        lowest, best_epoch, best = error, epoch, deepcopy(model)
print(f"by hand:  MSE {validation_error(best):.3f} at epoch {best_epoch}, {error:.3f} at the end")

# Built in. With tol=None it runs every epoch, so that the plot shows the rise too.
model = fr.SGDRegressor(max_iter=1000, tol=None, early_stopping=True, **settings)
model.fit(X_train, y_train, X_val=X_val, y_val=y_val)
print(f"built in: MSE {validation_error(model):.3f} at epoch {model.best_epoch_}")

figure, ax = plt.subplots(figsize=(5.5, 3.2), layout="constrained")
plot.loss_curves(model, ax=ax).set_ylim(0, 5)
figure.savefig("early_stopping.png")
