"""LIBLINEAR's dual solver alone, on rows in memory. Runs in either LIBLINEAR's environment."""

import ctypes
import json
import sys
import time

import numpy as np
from liblinear import liblinear

from tools.corpora.matrices import load_rows

_BISECTIONS = 5


class Problem:
    """Two classes, squared hinge. A bias has to be among the columns."""

    def __init__(self, rows: str, flags: str, C: float) -> None:
        self.X, self.y = load_rows(rows)
        self.flags, self.C = flags, C
        self.problem = liblinear.problem(self.y, self.X)

    def solve(self, eps: float) -> dict:
        parameter = liblinear.parameter(f"-s 1 -c {self.C} -e {eps} {self.flags}")
        printed: list[bytes] = []
        listener = liblinear.PRINT_STRING_FUN(printed.append)
        liblinear.liblinear.set_print_string_function(listener)
        ctypes.CDLL(None).srand(1)  # the same orders of rows each time, so that the gap repeats
        start = time.perf_counter()
        result = liblinear.liblinear.train(self.problem, parameter)
        seconds = time.perf_counter() - start

        model = liblinear.toPyModel(result)
        w = np.ctypeslib.as_array(model.w, (self.X.shape[1],))
        margins = np.where(self.y == model.label[0], 1, -1) * (self.X @ w.astype(np.float32))
        primal = np.square(w).sum() / 2 + self.C * np.square(np.maximum(0, 1 - margins)).sum()
        dual = -float(b"".join(printed).partition(b"Objective value = ")[2].split()[0])
        return {"seconds": seconds, "primal": primal, "dual": dual, "gap": 1 - dual / primal}

    def loosest_eps(self, gap: float) -> float:
        """The largest stopping tolerance, to within a sixth, that ends at or under `gap`."""
        good, bad = 0.02, 2.0
        for _ in range(_BISECTIONS):
            middle = (good * bad) ** 0.5
            good, bad = (middle, bad) if self.solve(middle)["gap"] <= gap else (good, middle)
        return good


if __name__ == "__main__":
    rows, flags, C, method, arguments = json.loads(sys.argv[1])
    print(json.dumps(list(map(getattr(Problem(rows, flags, C), method), arguments))))
