"""Fit files that are larger than the process's memory, and print a Markdown table. Linux only.

`python -m asv_benchmarks.large FOLDER [fits]` writes 10 GB to the folder, once. Each fit has a
process of its own, whose private memory RLIMIT_DATA caps. The second of two fits is timed.
"""

import argparse
import re
import resource
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np

import fastreg as fr

from . import common, tables

MAP_ROWS, TABLE_ROWS, CHUNK = map(common.rows, (12_000_000, 50_000_000, 500_000))
LIMIT = 2**30

# The model, its data and its target.
FITS = {
    "Ridge": (fr.Ridge(), "X.npy", "y"),
    "LassoCV": (fr.LassoCV(cv=5), "X.npy", "y"),
    "Logistic": (fr.LogisticRegression(), "X.npy", "event"),
    "Poisson": (fr.PoissonRegressor(alpha=0), "X.npy", "count"),
    "Gamma": (fr.GammaRegressor(alpha=0), "X.npy", "cost"),
    "Tweedie": (fr.TweedieRegressor(power=1.5, alpha=0), "X.npy", "count"),
    "Huber": (fr.HuberRegressor(), "X.npy", "y"),
    "Quantile": (fr.QuantileRegressor(quantile=0.9, alpha=0), "X.npy", "y"),
    "SGD": (fr.SGDRegressor(random_state=0), "X.npy", "y"),
    "Table-ridge": (fr.Ridge(), "table.parquet", "y"),
    "Table-Poisson": (fr.PoissonRegressor(alpha=1e-6), "table.parquet", "count"),
    "Smooth": (fr.PoissonRegressor(alpha=0, formula=tables.CURVES), "curves.parquet", "count"),
    "Absorb": (fr.LinearRegression(absorb=["worker", "firm"]), "panel.parquet", "y"),
}


def targets(rng, margin):
    mean = np.exp(margin / 4)
    return {
        "y": margin + rng.standard_t(4, len(mean)),
        "event": rng.random(len(mean)) < mean / (1 + mean),
        "count": rng.poisson(mean).astype(float),
        "cost": rng.gamma(2, mean / 2),
    }


def write_map(path):
    rng, coef = np.random.default_rng(0), np.linspace(-0.5, 0.5, 48)
    X = np.lib.format.open_memmap(path, "w+", np.float32, (MAP_ROWS, len(coef)))
    margins = []
    for chunk in np.split(X, MAP_ROWS // CHUNK):
        chunk[:] = rng.standard_normal(chunk.shape, np.float32)
        margins.append(chunk @ coef)
    for name, values in targets(rng, np.concatenate(margins)).items():
        np.save(path.with_name(name), values)


def table_chunks(rng):
    """Ten numbers and twelve categories."""
    frame, y = tables.table(CHUNK, tables.LEVELS["many columns"])
    frame = frame.astype(dict.fromkeys(frame.columns[:10], np.float32))
    while True:
        drawn = targets(rng, y - y.mean())
        yield frame.assign(y=drawn["y"], count=drawn["count"])


def curve_chunks(rng):
    frame, margin = tables.curves(CHUNK)
    while True:
        yield frame.assign(count=rng.poisson(np.exp(margin)).astype(float))


def panel_chunks(rng):
    """A million workers, who spend a tenth of their rows in any of 50,000 firms."""
    import pandas as pd

    workers, firms = TABLE_ROWS // 50, max(TABLE_ROWS // 1000, 2)
    talent, premium = rng.standard_normal(workers), rng.standard_normal(firms)
    while True:
        worker = rng.integers(workers, size=CHUNK)
        firm = np.where(rng.random(CHUNK) < 0.1, rng.integers(firms, size=CHUNK), worker % firms)
        effects = talent[worker] + premium[firm]
        X = rng.standard_normal((CHUNK, 5)) + effects[:, None] / 2
        y = X.mean(axis=1) + effects + rng.standard_normal(CHUNK)
        yield (
            pd.DataFrame(X, dtype=np.float32).add_prefix("x").assign(worker=worker, firm=firm, y=y)
        )


def write_parquet(path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    makers = {"table": table_chunks, "curves": curve_chunks, "panel": panel_chunks}
    chunks = makers[path.stem](np.random.default_rng(0))
    with pq.ParquetWriter(path, pa.table(next(chunks)).schema) as writer:
        for _ in range(TABLE_ROWS // CHUNK):
            writer.write_table(pa.table(next(chunks)))


def opened(path, target):
    if path.suffix == ".npy":
        return np.load(path, mmap_mode="r"), np.load(path.with_stem(target), mmap_mode="r")
    import pyarrow.parquet as pq

    features = [name for name in pq.read_schema(path).names if name not in ("y", "count")]
    return (fr.read(path, target, features),)


def seconds_to_read(path):
    """With Arrow alone, a row group at a time."""
    import pyarrow.parquet as pq

    file, start = pq.ParquetFile(path), time.perf_counter()
    for group in range(file.num_row_groups):
        file.read_row_group(group)
    return time.perf_counter() - start


def watch(private_bytes):
    while True:
        kilobytes = re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1]
        private_bytes.append(1024 * int(kilobytes))
        time.sleep(0.02)


def measure(name, folder):
    model, file, target = FITS[name]
    path, private_bytes = folder / file, []
    if path.suffix == ".npy":  # Arrow's allocator reserves far more than it touches
        resource.setrlimit(resource.RLIMIT_DATA, (LIMIT, LIMIT))
    threading.Thread(target=watch, args=[private_bytes], daemon=True).start()
    for _ in range(2):
        private_bytes.clear()
        start = time.perf_counter()
        solution = model.fit(*opened(path, target)).solution_
        seconds = time.perf_counter() - start
    memory = f"{max(private_bytes, default=0) / 2**20:.0f}"
    read = "" if path.suffix == ".npy" else f"{seconds_to_read(path):.1f}"
    print("|", " | ".join([name, str(solution.n_passes), f"{seconds:.1f}", memory, read]), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("fits", nargs="*", help=f"default: {', '.join(FITS)}")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        return measure(arguments.measure, arguments.folder)
    print("| Fit | Passes | Time, s | Private memory, MiB | Arrow's read alone, s |")
    print("|---|---|---|---|---|", flush=True)
    for name in arguments.fits or FITS:
        path = arguments.folder / FITS[name][1]
        if not path.exists():
            draft = path.with_suffix(".draft")
            (write_map if path.suffix == ".npy" else write_parquet)(draft)
            draft.rename(path)
        command = [sys.executable, "-m", __spec__.name, arguments.folder, "--measure", name]
        subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
