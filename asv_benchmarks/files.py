"""Fits from CSV and Parquet, beside the time that DuckDB takes to hand the columns over."""

import tempfile
from pathlib import Path

import duckdb
import pandas as pd

import fastreg as fr

from . import common


class Files:
    param_names = ["kind"]
    params = common.grid(["csv", "parquet"])
    rounds, repeat, number, warmup_time = 1, 3, 1, 0

    def setup(self, kind):
        X, y = common.dense(500_000, 20)
        self.folder = tempfile.TemporaryDirectory()
        self.path = str(Path(self.folder.name, f"table.{kind}"))
        table = duckdb.from_df(pd.DataFrame(X).add_prefix("x").assign(y=y))
        getattr(table, f"write_{kind}")(self.path)
        self.time_fit(kind)

    def teardown(self, kind):
        self.folder.cleanup()

    def time_fit(self, kind):
        fr.Ridge().fit(fr.read(self.path, "y"))

    def time_duckdb_alone(self, kind):
        for _ in getattr(duckdb, f"read_{kind}")(self.path).to_arrow_reader(50_000):
            pass

    def peakmem_fit(self, kind):
        self.time_fit(kind)
