"""Time `streamhik convert` beside other LIBSVM readers."""

import json
import os
import shutil
import sys
from functools import partial
from pathlib import Path

from tools.corpora.cache import require_disk
from tools.harness import Run, run, table, warm
from tools.peers.environments import python_with
from tools.session import Session, command, megabytes, seconds, work_folder

XGBOOST = "xgboost-cpu==3.2.0"
COPIES = 10

# Each prints the rows and non-zeros that it read.
_SCIKIT_LEARN = """
import sys
from sklearn.datasets import load_svmlight_file
X, _ = load_svmlight_file(sys.argv[1], dtype="float32", zero_based=True)
print([X.shape[0], X.nnz])
"""
_XGBOOST = """
import sys, xgboost
X = xgboost.DMatrix(sys.argv[1] + "?format=libsvm", nthread=int(sys.argv[2]), silent=True)
print([X.num_row(), X.num_nonmissing()])
"""

Counts = list[int]


def _ours(inputs: list[Path], store: Path) -> tuple[Run, Counts]:
    shutil.rmtree(store, ignore_errors=True)
    result, report = command("convert", *inputs, store)
    return result, [report["rows"], report["nnz"]]


def _peer(*words: object) -> tuple[Run, Counts]:
    result = run(words)
    return result, json.loads(result.stdout.splitlines()[-1])


def main(session: Session) -> None:
    text = session.dataset("trigram").text("train")
    size = text.stat().st_size
    require_disk(COPIES * size / 3)
    ours, larger = "`streamhik convert`", f"`streamhik convert`, the file {COPIES} times"
    with work_folder() as folder:
        store, tiny = folder / "store", folder / "tiny.svm"
        tiny.write_text("1 2:1 1:1\n")
        _ours([tiny], store)  # compiles, if that is still to do
        repeated = {ours: partial(_ours, [text], store)}
        once = {}
        if session.peers:
            cores = len(os.sched_getaffinity(0))
            xgboost = partial(_peer, python_with(XGBOOST), "-c", _XGBOOST)
            xgboost(tiny, cores)  # brings its libraries into the page cache
            repeated["`xgboost.DMatrix`"] = partial(xgboost, text, cores)
            once["`load_svmlight_file`"] = partial(_peer, sys.executable, "-c", _SCIKIT_LEARN, text)
        once[larger] = partial(_ours, [text] * COPIES, store)
        warm(text)
        results = session.repeat(repeated)
        stored = sum(path.stat().st_size for path in store.rglob("*") if path.is_file())
        results |= {name: [job()] for name, job in once.items()}

    rows, nnz = results[ours][0][1]
    runs = {name: [result for result, _ in found] for name, found in results.items()}
    lines = []
    for name, found in results.items():
        copies = COPIES if name == larger else 1
        if any(counts != [copies * rows, copies * nnz] for _, counts in found):
            raise SystemExit(f"{name} did not read {copies * rows} rows, {copies * nnz} non-zeros")
        took = seconds(runs[name])
        speed, ratio = copies * size / 1e6 / took, took / seconds(runs[ours])
        cells = [f"{took:.2f}", f"{speed:,.0f}", f"{ratio:.2f}x", megabytes(runs[name])]
        lines.append([name, *cells, len(found)])
    header = ["Reader", "Seconds", "MB of text a second", "Time over ours", "Peak MB", "Runs"]
    growth = runs[larger][0].peak_bytes / max(result.peak_bytes for result in runs[ours]) - 1
    markdown = (
        f"{table(header, lines)}\n\n"
        f"The file has {rows:,} rows and {nnz:,} non-zeros in {size / 1e6:,.0f} MB, and its store "
        f"takes {stored / 1e6:,.0f} MB. With {COPIES} times the rows, the peak changes by "
        f"{growth:+.1%}."
    )
    session.publish("convert", markdown)
