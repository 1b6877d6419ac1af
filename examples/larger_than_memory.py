"""Fit a real dataset, then a memory-mapped file of about 1 GB, in constant memory."""

import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from sklearn.datasets import load_diabetes

import fastreg as fr

ROWS, FEATURES, CHUNK = 5_000_000, 48, 50_000


def write_files(folder, coef):
    rng = np.random.default_rng(0)
    X = np.lib.format.open_memmap(folder / "X.npy", "w+", np.float32, (ROWS, FEATURES))
    y = np.lib.format.open_memmap(folder / "y.npy", "w+", np.float32, (ROWS,))
    for start in range(0, ROWS, CHUNK):
        rows = slice(start, start + CHUNK)
        X[rows] = rng.standard_normal((CHUNK, FEATURES), np.float32)
        y[rows] = X[rows] @ coef + 3 + rng.standard_normal(CHUNK)
    X.flush()


def fit_files(folder, coef):
    X, y = (np.load(folder / name, mmap_mode="r") for name in ("X.npy", "y.npy"))
    fr.LinearRegression().fit(X[:CHUNK], y[:CHUNK])  # compile before timing

    start = time.perf_counter()
    model = fr.LinearRegression().fit(X, y)
    seconds = time.perf_counter() - start

    tracemalloc.start()  # it slows a fit, so memory gets a run of its own
    fr.LinearRegression().fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    gigabytes, error = X.nbytes / 1e9, np.abs(model.coef_ - coef).max()
    print(f"\nMemory map: {ROWS:,} x {FEATURES} float32, {gigabytes:.2f} GB")
    print(f"  fit          intercept {model.intercept_:.4f} (true 3), R2 {model.score(X, y):.4f}")
    print(f"               every coefficient within {error:.4f} of the truth")
    print(f"  time         {seconds:.3f} s, {model.solution_.n_passes} pass")
    print(f"  throughput   {gigabytes / seconds:.1f} GB/s, {ROWS / seconds / 1e6:.0f} M rows/s")
    print(f"  peak memory  {peak / 1e6:.1f} MB allocated by the fit")


print("The first run compiles the kernels, which takes some seconds.")
diabetes = load_diabetes(scaled=False)
model = fr.LinearRegression().fit(diabetes.data, diabetes.target)
print(f"\nDiabetes: 442 x 10, R2 {model.score(diabetes.data, diabetes.target):.4f}")
print(f"  {'intercept':10} {model.intercept_:10.4f}")
for name, value in zip(diabetes.feature_names, model.coef_, strict=True):
    print(f"  {name:10} {value:10.4f}")

with tempfile.TemporaryDirectory() as folder:
    true_coef = np.linspace(-1, 1, FEATURES)
    write_files(Path(folder), true_coef)
    fit_files(Path(folder), true_coef)
