"""Sets that are larger than their memory budget: the seconds, and the bytes that they move."""

import sys
from collections.abc import Sequence
from functools import partial
from json import loads
from pathlib import Path
from statistics import median
from typing import NamedTuple

import streamhik
from tools.corpora.clicks import HELD_OUT, SIZES, click_table
from tools.corpora.real import repeated, windows
from tools.corpora.synthetic import (
    SHORT,
    SHORT_TENTH,
    TALL,
    WEBSPAM,
    WEBSPAM_TENTH,
    Shape,
    synthetic,
)
from tools.harness import ROOT, Run, table, warm
from tools.probe import Stages, probe
from tools.session import (
    LIMIT_400MB,
    Session,
    accuracy_of,
    command,
    megabytes,
    percent,
    seconds,
    work_folder,
)

HEADER = ["Data", "Page cache", "Seconds", "Encode", "Solve", "Passes", "Gap", "GB of input"]
HEADER += ["GB read", "GB written", "Peak MB", "Accuracy, %", "Runs"]

_OUTCOME = ["Seconds", "Passes", "Gap", "Peak MB"]
_CLICKS = {"train": SIZES["tenth"], "test": HELD_OUT // 10}
_LIBLINEAR_BYTES = 16  # for each non-zero


class Case(NamedTuple):
    title: str
    train: Path
    test: Path
    megabytes: int  # of the budget; `RLIMIT_DATA` is as many MiB
    cold: bool = False
    loss: str = "squared_hinge"


def webspam(session: Session) -> None:
    case = _synthetic(session, WEBSPAM)
    tenth = _synthetic(session, WEBSPAM_TENTH)._replace(title="a tenth of it")
    found = _measure(session, [case._replace(cold=True), case, tenth])
    session.publish("webspam", f"{_size_of(case.train)}\n\n{found}")


def tall(session: Session) -> None:
    case = _synthetic(session, TALL)
    session.publish("tall", f"{_size_of(case.train)}\n\n{_measure(session, [case])}")


def streamed(session: Session) -> None:
    trigram, lines = session.dataset("trigram"), session.dataset("lines")
    wide = Case("Trigram windows", windows(trigram.stride), trigram.text("test"), 400)
    clicks = [click_table(split, session.rows(rows)) for split, rows in _CLICKS.items()]
    cases = [wide._replace(cold=True), wide]
    cases += [
        Case(data.title, *map(data.text, ("train", "test")), 400) for data in (trigram, lines)
    ]
    cases.append(Case("Click log", *clicks, 600, loss="logistic"))
    session.publish("streamed", f"{_size_of(wide.train)}\n\n{_measure(session, cases)}")


def passes(session: Session) -> None:
    text = repeated("a9a", 2 if session.smoke else 60)
    cases = {"default": [], "`-c 1`": ["-c", "1"]}
    with work_folder() as folder:
        train = partial(_train, text, folder, "--memory", "320MB")
        train("--tol", "0.1")  # compiles; a smaller file would not be streamed
        results = session.repeat({name: partial(train, *flags) for name, flags in cases.items()})
    rows = [[name, *_outcome(runs), len(runs)] for name, runs in results.items()]
    session.publish("passes", table(["C", *_OUTCOME, "Runs"], rows))


def many_rows(session: Session) -> None:
    shapes = [SHORT_TENTH, SHORT]
    if session.smoke:
        shapes = [SHORT.first(session.rows(shape.rows)) for shape in shapes]
    stores = {f"{shape.rows:,}": synthetic(shape)[0] for shape in shapes}
    with work_folder() as folder:

        def train(store: Path) -> Run:
            return _train(store, folder, "--memory", "400MB", data_limit=LIMIT_400MB)

        train(synthetic(shapes[0])[1])  # compiles
        results = session.repeat({name: partial(train, store) for name, store in stores.items()})
    rows, costs = [], []
    for name, runs in results.items():
        nnz = streamhik.open_store(stores[name]).nnz
        costs.append(seconds(runs) / nnz * 1e9)
        cost = [f"{costs[-1]:.1f}", f"{costs[-1] / costs[0]:.2f}x"]
        rows.append([name, f"{nnz:,}", *_outcome(runs), *cost, len(runs)])
    header = ["Synthetic rows", "Non-zeros", *_OUTCOME, "ns a non-zero", "Over the tenth's", "Runs"]
    session.publish("rows", table(header, rows))


def _train(data: Path, folder: Path, *flags: str, data_limit: int = 0) -> Run:
    warm(data)
    words = ["train", data, folder / "model", *flags, "--scratch", folder]
    return command(*words, data_limit=data_limit)[0]


def _outcome(runs: Sequence[Run]) -> list:
    report = loads(runs[0].stdout)
    return [f"{seconds(runs):.1f}", report["passes"], f"{report['gap']:.1e}", megabytes(runs)]


def _synthetic(session: Session, shape: Shape) -> Case:
    stores = synthetic(shape.first(session.rows(shape.rows)) if session.smoke else shape)
    return Case(shape.name.capitalize(), *stores, 1000)


def _size_of(path: Path) -> str:
    store = streamhik.open_store(path)
    return (
        f"The first set has {store.shape[0]:,} rows and {store.nnz:,} non-zeros. LIBLINEAR would"
        f" need {_LIBLINEAR_BYTES * store.nnz / 1e9:.1f} GB for them, and was not run."
    )


def _measure(session: Session, cases: Sequence[Case]) -> str:
    """Our table. That of the checkout beside us is only printed."""
    rows: dict[Path, list] = {root: [] for root in (ROOT, session.beside) if root}
    with work_folder() as folder:

        def attempt(case: Case, root: Path) -> tuple[Run, Stages]:
            if not case.cold:
                warm(case.train)
            budget = {"memory": f"{case.megabytes}MB", "data_limit": case.megabytes << 20}
            how = {"evict": case.cold, "root": root, "loss": case.loss}
            run, (fit,) = probe(case.train, folder, **budget, **how)
            return run, fit

        for case in cases:
            for root in rows:  # compiles, if that is still to do
                memory = f"{case.megabytes - 85}MB"  # so that fewer rows are streamed too
                probe(case.test, folder, max_passes=1, memory=memory, root=root, loss=case.loss)
            jobs = {str(root): partial(attempt, case, root) for root in reversed(rows)}
            results = session.repeat(jobs)
            accuracy = percent(accuracy_of(folder / "model", case.test))
            for root, found in rows.items():
                runs, fits = zip(*results[str(root)], strict=True)
                found.append([*_figures(case, runs, fits), accuracy * (root == ROOT), len(runs)])
                print(*found[-1], sep=" | ", file=sys.stderr)
    if session.beside:
        print(f"Beside it:\n\n{table(HEADER, rows[session.beside])}\n")
    return table(HEADER, rows[ROOT])


def _figures(case: Case, runs: Sequence[Run], fits: Sequence[Stages]) -> list:
    certificate = fits[0].certificate
    stages = [median(fit.encode for fit in fits), median(fit.solve for fit in fits)]
    size = sum(path.stat().st_size for path in [case.train, *case.train.rglob("*")])
    return [
        case.title,
        "evicted" if case.cold else "warm",
        *(f"{value:.1f}" for value in (seconds(runs), *stages)),
        certificate["passes"],
        f"{certificate['gap']:.1e}",
        *(f"{value / 1e9:.2f}" for value in (size, runs[-1].read_bytes, runs[-1].written_bytes)),
        megabytes(runs),
    ]
