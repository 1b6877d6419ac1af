"""Ridge through ten points with eleven powers: in closed form, and by descent on raw columns."""

import numpy as np
from sklearn.pipeline import make_pipeline

import fastreg as fr
from fastreg import plot

points = np.array(
    [
        (-2.95507616, 10.94533252),
        (-0.44226119, 2.96705822),
        (-2.13294087, 6.57336839),
        (1.84990823, 5.44244467),
        (0.35139795, 2.83533936),
        (-1.77443098, 5.6800407),
        (-1.8657203, 6.34470814),
        (1.61526823, 4.77833358),
        (-2.38043687, 8.51887713),
        (-1.40513866, 4.18262786),
    ]
)
X, y = points[:, :1], points[:, 1]

# (A'A + 10 I)^-1 A'y, where A has a bias column. That column is penalised like the others.
closed = make_pipeline(fr.PolynomialFeatures(11), fr.Ridge(10, fit_intercept=False)).fit(X, y)
print("closed form:", closed[-1].coef_.round(8))

# x^11 reaches 150,000, so a stable step is tiny, and the small columns hardly move.
features = fr.PolynomialFeatures(11, include_bias=False)
powers = features.fit_transform(X)
descent = fr.SGDRegressor(
    alpha=1e-4 / 6e-10,  # each step shrinks the coefficients by a share of 1e-4
    learning_rate="constant",
    eta0=6e-10,
    batch_size=None,
    max_iter=1_150_001,
    tol=None,
).fit(powers, y, coef_init=np.ones(11), intercept_init=1.0)
cost = np.mean((descent.predict(powers) - y) ** 2) / 2 + 1e-4 / 2 * np.sum(descent.coef_**2)
print(f"descent: cost {cost:.6f}; the intercept went from 1 to {descent.intercept_[0]:.4f}")

# On one scale, and with a free intercept, the same powers give a sensible curve at once.
scaled = make_pipeline(features, fr.Ridge(0.1, standardize=True)).fit(X, y)
print(f"standardised: intercept {scaled[-1].intercept_:.4f}")

models = {
    "closed form": closed,
    "descent, unscaled": make_pipeline(features, descent),
    "standardised": scaled,
}
ax = plot.fitted_curve(models, X, y)
ax.set_ylim(-1, 12)
ax.figure.savefig("ridge_degree_11.png")
