"""Batch, stochastic and mini-batch gradient descent, and the paths they take.

Textbooks often descend the MSE. fastreg descends MSE / 2, so their step eta is 2 * eta here.
"""

import matplotlib.pyplot as plt
import numpy as np

import fastreg as fr
from fastreg import plot

draw = np.random.RandomState(42)
X = 2 * draw.rand(100, 1)
y = (4 + 3 * X + draw.randn(100, 1)).ravel()


def report(name, model):
    print(f"{name:34}", np.append(model.intercept_, model.coef_).round(4))


def batch(eta, steps, tol=None):
    """Every step sees all rows."""
    return fr.SGDRegressor(
        penalty=None,
        batch_size=None,
        learning_rate="constant",
        eta0=2 * eta,
        max_iter=steps,
        tol=tol,
        track_path=True,
    ).fit(X, y)


def stochastic(batch_size, schedule):
    """50 epochs, each over the reshuffled rows, with a step that shrinks."""
    return fr.SGDRegressor(
        penalty=None,
        batch_size=batch_size,
        learning_rate=lambda t: 2 * schedule(t),
        max_iter=50,
        tol=None,
        track_path=True,
        random_state=42,
    ).fit(X, y)


report("exact", fr.LinearRegression().fit(X, y))

# The first ten steps: too small, about right, and beyond this data's limit of 0.484.
figure, axes = plt.subplots(1, 3, figsize=(9, 3), sharey=True, layout="constrained")
for ax, eta in zip(axes, [0.02, 0.1, 0.5], strict=True):
    first = batch(eta, steps=10)
    path = first.solution_.history
    for intercept, slope in zip(path["intercept"][:10, 0], path["coef"][:10, 0, 0], strict=True):
        ax.axline((0.0, intercept), slope=slope, color="0.75", linewidth=0.8, zorder=0)
    plot.fitted_curve({"after 10 steps": first}, X, y, ax=ax).set(
        title=f"eta = {eta}", ylim=(0, 16)
    )
    try:
        report(f"batch, eta {eta}, 1,000 steps", batch(eta, steps=1000))
    except ValueError as error:
        print(f"batch, eta {eta}: {error}")
figure.savefig("step_sizes.png")

stopped = batch(0.1, steps=1000, tol=1e-8)
report(f"batch with a tolerance, {stopped.n_iter_} steps", stopped)

plain = fr.SGDRegressor(max_iter=1000, tol=1e-3, penalty=None, eta0=0.1, random_state=42)
report("stochastic, default schedule", plain.fit(X, y))

descents = {
    "stochastic": stochastic(1, lambda t: 5 / (t + 50)),
    "mini-batches of 20": stochastic(20, lambda t: 200 / (t + 1000)),
    "batch": batch(0.1, steps=1000),
}
for name, model in descents.items():
    report(name, model)

figure, ax = plt.subplots(figsize=(5.5, 3.5), layout="constrained")
plot.descent_paths(descents, ax=ax).set(xlim=(2.5, 4.8), ylim=(2.2, 3.9))
figure.savefig("descent_paths.png")
