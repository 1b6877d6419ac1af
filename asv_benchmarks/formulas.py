"""Each kind of term, from a pandas DataFrame."""

import fastreg as fr

from . import common
from .tables import table

TERMS = {
    "interaction": "c0*c1 + x0 + x1",
    "slopes": "c1 + c1:x0 + c0:x1",
    "splines": "bs(x0, df=10) + bs(x1, df=10) + c0",
    "smooths": "s(x0, k=20) + s(x1, k=20) + c0",
    "random": "x0 + c0 + re(c1)",
    "functions": "log(abs(x0)) + poly(x1, 3) + cut(x2, [-1, 0, 1])",
}


class Terms:
    param_names = ["terms", "model"]
    params = common.grid(list(TERMS), ["LinearRegression", "LogisticRegression"])
    rounds, repeat, number, warmup_time = 2, (3, 10, 2.0), 1, 0

    def setup(self, terms, model):
        self.X, y = table(1_000_000, (5, 50))
        self.y = common.classes(y) if model == "LogisticRegression" else y
        self.model = getattr(fr, model)(formula=TERMS[terms])
        self.model.fit(self.X, self.y)

    def time_fit(self, *params):
        self.model.fit(self.X, self.y)

    def time_predict(self, *params):
        self.model.predict(self.X)

    def track_working_memory(self, *params):
        return common.working_memory(self.time_fit)

    track_working_memory.unit = "bytes"
