"""Ridge shrinks coefficients, lasso sets some to zero, and elastic net does both."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.pipeline import make_pipeline

import fastreg as fr
from fastreg import plot

draw = np.random.RandomState(42)
X = 3 * draw.rand(20, 1)
y = (1 + 0.5 * X + draw.randn(20, 1) / 1.5).ravel()

print("Predictions at x = 1.5")
for model in [
    fr.Ridge(alpha=1, solver="cholesky", random_state=42),
    fr.SGDRegressor(penalty="l2", random_state=42),
    fr.Lasso(alpha=0.1),
    fr.ElasticNet(alpha=0.1, l1_ratio=0.5),
]:
    print(f"  {type(model).__name__:13}{model.fit(X, y).predict([[1.5]])[0]:.8f}")


def fit(penalised, degree, alpha):
    """A penalty treats all columns alike, so they are put on one scale first."""
    features = fr.PolynomialFeatures(degree, include_bias=False)
    return make_pipeline(features, penalised(alpha, standardize=degree > 1)).fit(X, y)


panels = [
    (fr.Ridge, 1, [0, 10, 100]),
    (fr.Ridge, 10, [0, 1e-5, 1]),
    (fr.Lasso, 1, [0.1, 1]),
    (fr.Lasso, 10, [1e-7, 1]),
]
figure, axes = plt.subplots(2, 2, figsize=(8, 6), sharex=True, sharey=True, layout="constrained")
for ax, (penalised, degree, alphas) in zip(axes.flat, panels, strict=True):
    models = {f"alpha = {alpha:g}": fit(penalised, degree, alpha) for alpha in alphas}
    title = f"{penalised.__name__}, degree {degree}"
    plot.fitted_curve(models, X, y, ax=ax).set_title(title)
    print(title, "keeps", [int(np.count_nonzero(m[-1].coef_)) for m in models.values()], "terms")
figure.savefig("penalties.png")

# On real data: features enter as alpha falls, and cross-validation says where to stop.
diabetes = load_diabetes()
X, y = diabetes.data, diabetes.target
alphas, coefs, _ = fr.lasso_path(X, y, fit_intercept=True)
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
plot.coefficient_path(alphas, coefs, names=diabetes.feature_names, ax=left)
plot.cv_error(fr.LassoCV(cv=5).fit(X, y), ax=right)
figure.savefig("lasso_path.png")
