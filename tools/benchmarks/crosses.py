"""`--crosses auto` beside boosted trees, from CSV to a model."""

import json
import sys
from functools import partial
from pathlib import Path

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

Result = tuple[Run, float]  # with its score


def real(session: Session) -> None:
    names = [*_FLAGS, *(_PEERS if session.peers else ())]
    rows = []
    for name, task in REAL.items():
        files = real_table(name, "train"), real_table(name, "test")
        _ours(_FLAGS[_CROSSED], files[1], files[1], task)  # compiles what its loss needs
        jobs = {each: partial(_ours, flags, *files, task) for each, flags in _FLAGS.items()}
        jobs |= {each: partial(_peer, each, *files, task, session.cap) for each in names[2:-1]}
        results = session.repeat(jobs)
        cells = [_cell(session.cap, each) for each in results.values()]
        if session.peers:
            cap = session.cap or round(_PATIENCE * seconds(done for done, _ in results[_CROSSED]))
            cells.append(_cell(cap, [_peer("EBM", *files, task, cap)]))
        rows.append([f"{name}, {_METRICS[task.metric]}", *cells])
        print(*rows[-1], sep=" | ", file=sys.stderr)
    session.publish("crosses", table(["Data", *names], rows))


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


def _peer(name: str, train: Path, test: Path, task: Task, cap: float) -> Result:
    script = [python_with(_PEERS[name], "pandas"), "-P", trees_process.__file__]
    done = run([*script, name, train, test, task.metric, task.codes], cap=cap)
    if done.stopped:
        return done, float("nan")
    score, scoring = json.loads(done.stdout)
    return done._replace(seconds=done.seconds - scoring), score


def _cell(cap: float, results: list[Result]) -> str:
    if any(done.stopped for done, _ in results):
        return f"over {cap:g} s"
    return f"{results[0][1]:.3f} ({seconds(done for done, _ in results):.1f} s)"
