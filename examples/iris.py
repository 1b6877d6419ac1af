"""Logistic and softmax regression on the iris flowers."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_iris

import fastreg as fr
from fastreg import plot

iris = load_iris()
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.5), layout="constrained")

# Two classes from one feature: is it a virginica, given the petal's width?
width, virginica = iris.data[:, 3:], iris.target == 2
model = fr.LogisticRegression(solver="lbfgs").fit(width, virginica)
widths = np.linspace(0, 3, 1000)[:, None]
boundary = widths[model.predict_proba(widths)[:, 1] >= 0.5][0, 0]
print(f"coef {model.coef_[0, 0]:.6f}, intercept {model.intercept_[0]:.6f}")
print(f"virginica is the likelier from a width of {boundary:.8f} cm\n")
plot.class_probabilities(model, width, virginica, class_names=["other", "virginica"], ax=left)
left.set_xlabel("petal width (cm)")

# Without the default penalty, the coefficients have standard errors.
print(fr.LogisticRegression(C=np.inf).fit(width, virginica).summary(names=["petal width"]))

# Three classes from two features: softmax.
petals, species = iris.data[:, 2:], iris.target_names[iris.target]
model = fr.LogisticRegression(multi_class="multinomial", solver="lbfgs", C=10).fit(petals, species)
print("\nA petal of 5 by 2 cm:")
for name, probability in zip(model.classes_, model.predict_proba([[5, 2]])[0], strict=True):
    print(f"  {name:11}{probability:.6g}")
plot.decision_regions(model, petals, species, contour_class="versicolor", ax=right)
right.set(xlabel="petal length (cm)", ylabel="petal width (cm)")
figure.savefig("iris.png")
