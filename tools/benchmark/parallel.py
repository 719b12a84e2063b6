"""One binary problem on many workers: rounds and bytes to a gap of 1e-3."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from streamhik.data.sources import as_source
from streamhik.runtime import progress
from streamhik.svm.job import prepare
from streamhik.svm.options import Options
from streamhik.svm.training import train
from tools.benchmark import rivals
from tools.benchmark.session import SMOKE_STRIDE, Session, local_cluster
from tools.harness import table, warm
from tools.synthetic import TALL, synthetic

WORKERS = (1, 2, 4, 8)
SIMULATED_WORKERS = (2, 8, 100)
METHODS = {
    "Newton-CG from averaged local solutions": rivals.newton_from_average,
    "CoCoA+": rivals.cocoa,
    "One working set, a shard's size": rivals.working_set,
}

_TALL_ROWS = 2_000_000  # enough parts for eight workers


def real(session: Session) -> None:
    rows = []
    for title, store in _stores(session).items():
        warm(store)
        _fit(store)  # loads the kernels
        rows.append([title, "none", *_fit(store)])
        for count in WORKERS:
            with local_cluster(count):
                rows.append([title, count, *_fit(store)])
    header = ["Data", "Workers", "Rounds", "Gap", "GB moved", "MB a round", "Seconds a round"]
    session.publish("rounds", table([*header, "Seconds"], rows), page="cluster.md")


def simulated(session: Session) -> None:
    rows = []
    for title, store in _stores(session).items():
        job = prepare(as_source(store), Options(max_passes=rivals.MOST_ROUNDS), None, 0)
        with job.engine(1) as engine:
            found = {"Newton-CG": [rivals.newton(job, engine)] * len(SIMULATED_WORKERS)}
            for name, method in METHODS.items():
                found[name] = [method(job, engine, count) for count in SIMULATED_WORKERS]
        for name, outcomes in found.items():
            rows.append([title, name, *(_describe(o, job.options.tol) for o in outcomes)])
    header = ["Data", "Rounds of", *(f"{count} workers" for count in SIMULATED_WORKERS)]
    session.publish("rivals", table(header, rows), page="cluster.md")


def _describe(outcome: rivals.Outcome, tol: float) -> str:
    short = f", gap still {outcome.gap:.0e}" * (outcome.gap > tol)
    sent = f", and {outcome.row_bytes / 1e9:.1f} GB of rows" * bool(outcome.row_bytes)
    return f"{outcome.rounds}{short}{sent}"


def _stores(session: Session) -> dict[str, Path]:
    rows = _TALL_ROWS // (SMOKE_STRIDE if session.smoke else 1)
    return {
        "Trigram": session.dataset("trigram").store("train"),
        "Tall (synthetic)": synthetic(TALL.first(rows))[0],
    }


def _fit(store: Path) -> list:
    """A row of the table. The first round also encodes, so the rates leave it out."""
    marks = []

    @contextmanager
    def watched(name: str, total: int | None) -> Iterator[progress.Bar]:
        yield progress.Bar()
        if name.startswith("pass "):
            marks.append((time.perf_counter(), _loopback_bytes()))

    start, before = time.perf_counter(), _loopback_bytes()
    with progress.shown_by(watched):
        report = train(as_source(store), Options()).certificate
    took, moved = time.perf_counter() - start, _loopback_bytes() - before
    (began, first), (ended, last), later = marks[0], marks[-1], len(marks) - 1
    rates = [f"{(last - first) / later / 1e6:.0f}", f"{(ended - began) / later:.2f}"]
    return [report.passes, f"{report.gap:.1e}", f"{moved / 1e9:.1f}", *rates, f"{took:.0f}"]


def _loopback_bytes() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent
