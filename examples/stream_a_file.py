"""Learn from a CSV file that is read only once, a chunk at a time, with a checkpoint after each."""

import tempfile
from itertools import islice
from pathlib import Path

import numpy as np

import fastreg as fr

rng = np.random.default_rng(0)


def draw(n_rows):
    """Columns in very different units, and a noisy label."""
    X = rng.normal([40, 50_000, 0.2], [12, 20_000, 0.05], (n_rows, 3))
    return X, X @ [0.1, -1e-4, 20] + rng.logistic(size=n_rows) > 3


def read_chunks(path, n_rows=10_000):
    with open(path) as file:
        while lines := list(islice(file, n_rows)):
            table = np.loadtxt(lines, delimiter=",", ndmin=2)
            yield table[:, :-1], table[:, -1].astype(bool)


with tempfile.TemporaryDirectory() as folder:
    path, checkpoint = Path(folder, "rows.csv"), Path(folder, "model.npz")
    np.savetxt(path, np.column_stack(draw(100_000)), fmt="%.6g", delimiter=",")

    model = fr.SGDClassifier(loss="log_loss", alpha=1e-7, random_state=0)
    for X, y in read_chunks(path):
        if hasattr(model, "coef_"):  # rows that it has not seen yet are a fair test
            print(f"after {model.t_ - 1:6.0f} rows: accuracy {model.score(X, y):.3f}")
        model.partial_fit(X, y, classes=[False, True])
        fr.save(model, checkpoint)  # after a crash, fr.load carries on from here

    print("true   ", np.array([0.1, -1e-4, 20]))
    print("learned", fr.load(checkpoint).coef_[0])
