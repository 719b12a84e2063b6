"""Time a saved model's five best labels, for all rows at once and for one row at a time.

It runs in a peer's own environment, so it imports nothing else of ours.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import scipy.sparse as sp

_TOP, _BEAM = 5, 10
_SINGLE_ROWS = 500
_REPEATS, _ENOUGH_SECONDS = 5, 3.0

# The call for many rows, the call for one, and what turns the first's answer into lists of labels.
Calls = tuple[Callable, Callable, Callable]


def _streamhik(path: str) -> Calls:
    import streamhik

    predict = partial(streamhik.load(path).predict, top=_TOP)
    return predict, predict, lambda top: top.tolist()


def _pecos(path: str) -> Calls:
    from pecos.utils.smat_util import sorted_csr
    from pecos.xmc.xlinear.model import XLinearModel

    def listed(scores: sp.csr_matrix) -> list:
        best = sorted_csr(scores)
        return [best.indices[a:b] for a, b in pairwise(best.indptr)]

    model = XLinearModel.load(path, is_predict_only=True)
    predict = partial(model.predict, only_topk=_TOP, beam_size=_BEAM)
    return predict, partial(predict, threads=1), listed


def _omikuji(path: str) -> Calls:
    # It takes one row a call, so threads would wait for Python's lock. Forks share the model.
    one, cores = partial(_omikuji_rows, path), len(os.sched_getaffinity(0))
    _omikuji_model(path)
    pool = ProcessPoolExecutor(cores, get_context("fork"))

    def many(X: sp.csr_matrix) -> list:
        step = -(-X.shape[0] // (4 * cores))
        parts = pool.map(one, (X[start : start + step] for start in range(0, X.shape[0], step)))
        return [row for part in parts for row in part]

    return many, one, lambda found: [[label for label, _ in row] for row in found]


@cache
def _omikuji_model(path: str):
    import omikuji

    model = omikuji.Model.load(path)
    model.densify_weights(n_threads=1)  # as its own command does before it predicts
    return model


def _omikuji_rows(path: str, X: sp.csr_matrix) -> list:
    pairs = list(zip(X.indices.tolist(), X.data.tolist(), strict=True))
    predict = partial(_omikuji_model(path).predict, beam_size=_BEAM, top_k=_TOP)
    return [predict(pairs[a:b]) for a, b in pairwise(X.indptr.tolist())]


def _seconds(call: Callable, X: sp.csr_matrix) -> tuple[float, object]:
    start = time.perf_counter()
    answer = call(X)
    return time.perf_counter() - start, answer


def main(program: str, model: str, rows: str, output: str) -> None:
    load = {"streamhik": _streamhik, "pecos": _pecos, "omikuji": _omikuji}[program]
    (many, one, listed), X = load(model), sp.load_npz(rows)
    many(X[:_SINGLE_ROWS])  # loads whatever waits for a first use
    times: list[float] = []
    while len(times) < _REPEATS and sum(times) < _ENOUGH_SECONDS:
        took, answer = _seconds(many, X)
        times.append(took)
    singles = [X[row] for row in range(0, X.shape[0], -(-X.shape[0] // _SINGLE_ROWS))]
    single = median(_seconds(one, row)[0] for row in singles)
    top = [[str(int(label)) for label in row] for row in listed(answer)]
    Path(output).write_text(json.dumps([top, X.shape[0] / median(times), single]))


if __name__ == "__main__":
    main(*sys.argv[1:])
