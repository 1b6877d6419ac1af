"""Fit a line exactly: by the normal equation, the SVD and the pseudo-inverse."""

import numpy as np

import fastreg as fr
from fastreg import plot

draw = np.random.RandomState(42)
X = 2 * draw.rand(100, 1)
y = (4 + 3 * X + draw.randn(100, 1)).ravel()

# By hand, with a column of ones for the intercept.
A = np.column_stack([np.ones(len(X)), X])
print("normal equation  ", np.linalg.solve(A.T @ A, A.T @ y))
print("pseudo-inverse   ", np.linalg.pinv(A) @ y)

# The same two ways in fastreg. Both read the rows once, however many there are.
for solver in "cholesky", "svd":
    model = fr.LinearRegression(solver=solver).fit(X, y)
    print(f"solver={solver:10}", np.append(model.intercept_, model.coef_))

# The noise hides the true 4 and 3, but both lie within their intervals.
print()
print(model.summary())

plot.fitted_curve(model, X, y).figure.savefig("closed_forms.png")
