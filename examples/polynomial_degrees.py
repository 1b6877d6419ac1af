"""Polynomial regression: underfitting, overfitting, and how learning curves tell them apart."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastreg as fr
from fastreg import plot

draw = np.random.RandomState(42)
X = 6 * draw.rand(100, 1) - 3
y = (0.5 * X**2 + X + 2 + draw.randn(100, 1)).ravel()


def polynomial(degree):
    features = fr.PolynomialFeatures(degree, include_bias=False)
    return make_pipeline(features, StandardScaler(), fr.LinearRegression())


# A lazy view is expanded as it is read, so this works on any number of rows.
squares = fr.PolynomialFeatures(2, include_bias=False, lazy=True).fit_transform(X)
parabola = fr.LinearRegression().fit(squares, y)
print("degree 2:", parabola.intercept_, parabola.coef_, "(true: 2, [1, 0.5])")

models = {f"degree {degree}": polynomial(degree).fit(X, y) for degree in (2, 1, 300)}
for name, model in models.items():
    print(f"{name}: training R^2 {model.score(X, y):.3f}")
figure, axes = plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained")
plot.fitted_curve(models, X, y, ax=axes[0])

# Degree 1 underfits: both errors level off, high. Degree 10 overfits: a gap that more rows close.
split = ShuffleSplit(n_splits=1, test_size=0.2, random_state=10)
for ax, degree in zip(axes[1:], (1, 10), strict=True):
    sizes, train, validation = fr.learning_curve(
        polynomial(degree),
        X,
        y,
        train_sizes=np.arange(1, 80),
        cv=split,
        scoring="neg_root_mean_squared_error",
    )
    print(f"degree {degree}, 79 rows: RMSE {-train[-1, 0]:.2f} and {-validation[-1, 0]:.2f}")
    plot.learning_curve(sizes, -train, -validation, ylabel="RMSE", ax=ax)
    ax.set(title=f"degree {degree}", ylim=(0, 3))
figure.savefig("polynomial_degrees.png")
