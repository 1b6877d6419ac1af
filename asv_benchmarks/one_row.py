"""The prediction for one row, from a dict and from a DataFrame."""

import pandas as pd

import fastreg as fr

from . import common, tables


class OneRow:
    param_names = ["numbers"]
    params = common.grid(["slopes", "curves"])
    rounds, repeat = 1, 5

    def setup(self, numbers):
        table, y = tables.table(5000, [10] * 4)
        terms = [f"x{j}" if numbers == "slopes" else f"bs(x{j}, df=8)" for j in range(6)]
        terms += [f"c{j}" for j in range(4)]
        self.model = fr.Ridge(formula=" + ".join(terms)).fit(table, y)
        self.row = table[self.model.feature_names_in_].iloc[0].to_dict()
        self.frame = pd.DataFrame([self.row])

    def time_dict(self, numbers):
        self.model.predict(self.row)

    def time_frame(self, numbers):
        self.model.predict(self.frame)
