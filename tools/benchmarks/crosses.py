"""`--crosses auto` beside boosted trees, from CSV to a model and on a frame."""

import json
import sys
from functools import partial
from pathlib import Path

import pandas as pd

import streamhik
from tools.corpora.interacting import REAL, Task, real_table, synthetic_table
from tools.harness import Run, run, table, warm
from tools.peers import trees_process
from tools.peers.environments import EBM, LIGHTGBM, python_with
from tools.session import Session, accuracy_of, command, megabytes, seconds, work_folder

_CROSSED = "`--crosses auto`"
_FLAGS = {"No crosses": [], _CROSSED: ["--crosses", "auto"]}
_PEERS = {"LightGBM": LIGHTGBM, "LightGBM, 600 trees": LIGHTGBM, "EBM": EBM}
_METRICS = {"accuracy": "accuracy", "roc_auc": "AUC", "r2": "R²"}
_LARGE_ROWS, _TEST_ROWS = 20_000_000, 200_000
_PATIENCE = 12  # times our own seconds, after which EBM is stopped
_FITS, _COMPILING_ROWS = 5, 10_000
WITHOUT_EBM = ["lightgbm"]  # as a choice of --only

Result = tuple[Run, float]  # with its score


def real(session: Session) -> None:
    peers = [name for name in _PEERS if session.peers and name != "EBM"]
    with_ebm = session.peers and not session.chosen(WITHOUT_EBM)
    rows, of_frames = [], []
    for name, task in REAL.items():
        files = real_table(name, "train"), real_table(name, "test")
        of_frames.append([name, *_on_frame(session, files[0], task)])  # which also compiles
        if not rows:
            _ours([], files[1], files[1], task)  # compiles the reader
        jobs = {each: partial(_ours, flags, *files, task) for each, flags in _FLAGS.items()}
        jobs |= {each: partial(_peer, each, *files, task, session.cap) for each in peers}
        results = session.repeat(jobs)
        cells = [_cell(session.cap, each) for each in results.values()]
        if with_ebm:
            cap = session.cap or round(_PATIENCE * seconds(done for done, _ in results[_CROSSED]))
            cells.append(_cell(cap, [_peer("EBM", *files, task, cap)]))
        rows.append([f"{name}, {_METRICS[task.metric]}", *cells])
        print(*rows[-1], *of_frames[-1][1:], sep=" | ", file=sys.stderr)
    session.publish("crosses", table(["Data", *_FLAGS, *peers, *["EBM"] * with_ebm], rows))
    session.publish("frames", table(["Data", *_FLAGS, *peers[:1]], of_frames))


def _on_frame(session: Session, train: Path, task: Task) -> list[str]:
    """Time `fit` alone, and give each time beside LightGBM's."""
    X = pd.read_csv(train)
    y = X.pop("label")
    kind = streamhik.HIKRegressor if task.metric == "r2" else streamhik.HIKClassifier
    kind(crosses="auto").fit(X[:_COMPILING_ROWS], y[:_COMPILING_ROWS])
    times = [
        trees_process.fit_seconds(kind(), X, y, _FITS),
        trees_process.fit_seconds(kind(crosses="auto"), X, y, session.runs),
    ]
    if not session.peers:
        return [f"{each:.3f} s" for each in times]
    peer = float(run([*_script("LightGBM", train, train, task), _FITS]).stdout)
    return [*(f"{each:.3f} s ({each / peer:.2f}x)" for each in times), f"{peer:.3f} s"]


def large(session: Session) -> None:
    task = Task("label", "roc_auc")
    test = synthetic_table("test", session.rows(_TEST_ROWS))
    train = synthetic_table("train", session.rows(_LARGE_ROWS))
    flags = [*_FLAGS[_CROSSED], "--memory", "600MB"]
    _ours(flags, test, test, task)  # compiles
    warm(train)
    jobs = {f"streamhik `{' '.join(flags)}`": partial(_ours, flags, train, test, task, 600 << 20)}
    if session.peers:
        jobs["LightGBM"] = partial(_peer, "LightGBM", train, test, task, session.cap)
    rows = []
    for name, results in session.repeat(jobs).items():
        runs = [done for done, _ in results]
        rows.append([name, f"{seconds(runs):.0f}", megabytes(runs), f"{results[0][1]:.4f}"])
    session.publish("interactions", table(["Program", "Seconds", "Peak MB", "AUC"], rows))


def _ours(flags: list[str], train: Path, test: Path, task: Task, limit: int = 0) -> Result:
    flags = [*flags, *["--regression"] * (task.metric == "r2")]
    with work_folder() as folder:
        done, _ = command("train", train, folder / "model", *flags, data_limit=limit)
        return done, accuracy_of(folder / "model", test, task.metric)


def _script(name: str, train: Path, test: Path, task: Task) -> list[object]:
    python = python_with(_PEERS[name], "pandas")
    return [python, "-P", trees_process.__file__, name, train, test, task.metric, task.codes]


def _peer(name: str, train: Path, test: Path, task: Task, cap: float) -> Result:
    done = run(_script(name, train, test, task), cap=cap)
    if done.stopped:
        return done, float("nan")
    score, scoring = json.loads(done.stdout)
    return done._replace(seconds=done.seconds - scoring), score


def _cell(cap: float, results: list[Result]) -> str:
    if any(done.stopped for done, _ in results):
        return f"over {cap:g} s"
    return f"{results[0][1]:.3f} ({seconds(done for done, _ in results):.1f} s)"
