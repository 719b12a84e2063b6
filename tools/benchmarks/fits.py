"""Whole fits on one-thread Dask workers: their passes and traffic, and what a cluster gains."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import NamedTuple
from unittest.mock import patch

import psutil
from distributed import Client, LocalCluster

import streamhik
from streamhik.runtime import progress
from streamhik.training.placement import shards
from tools.corpora.dataset import Dataset
from tools.harness import table, warm
from tools.session import SMOKE_STRIDE, Session, idle_cluster, seconds

_MANY = 8
_REHEARSAL_NNZ = 1 << 16  # in a task, so that a small store has a part for every worker


class Fitted(NamedTuple):
    seconds: float
    solving: float  # the seconds after encoding
    moved: int  # over loopback, in those seconds
    method: str
    passes: int
    gap: float


def rounds(session: Session) -> None:
    """Passes and bytes to a gap of 1e-3."""
    lines, trigram = (session.dataset(name).store("train") for name in ("lines", "trigram"))
    on_lines, on_trigram = (dict(found) for found in _on_few_workers(session))
    with _ready(3 if session.smoke else _MANY) as cluster:
        many = str(len(cluster.workers))
        on_lines[many] = [_fit(lines, cluster)]
        on_lines[f"{many}, hinge"] = [_fit(lines, cluster, "hinge")]
        on_trigram[many] = [_fit(trigram, cluster)]
        on_trigram[f"{many}, forced"] = [_fit_forced(trigram, cluster)]

    rows = [["Lines", workers, *_figures(fits)] for workers, fits in on_lines.items()]
    rows += [["Trigram", workers, *_figures(fits)] for workers, fits in on_trigram.items()]
    header = ["Data", "Workers", "Method", "Passes", "Gap", "MB a pass", "Seconds a pass"]
    header += ["Other stages, s", "Seconds", "Runs"]
    session.publish("rounds", table(header, rows))


def gain(session: Session) -> None:
    """Every set without a cluster, and on two workers that are up."""
    sets = [session.dataset(name) for name in ("trigram", "fashion")]
    sets += [Dataset(name) for name in ("news20", "scene15", "a9a")]
    found = {}
    with _ready(2, "fashion") as two:
        for data in sets:
            fit = partial(_fit, data.store("train"))
            found[data.title] = session.repeat({"none": fit, "2": partial(fit, two)})
    found["Lines"] = _on_few_workers(session)[0]

    rows = []
    for title, fits in found.items():
        here, there = seconds(fits["none"]), seconds(fits["2"])
        runs = min(len(fits["none"]), len(fits["2"]))
        rows.append([title, f"{here:.2f}", f"{there:.2f}", f"{there / here:.2f}x", runs])
    header = ["Data", "No cluster, s", "Two workers, s", "Time over no cluster's", "Runs"]
    session.publish("gain", table(header, rows))


@cache  # `rounds` and `gain` share these fits
def _on_few_workers(session: Session) -> tuple[dict[str, list[Fitted]], dict[str, list[Fitted]]]:
    """Fits of the line corpus and of the trigram corpus, by the number of workers."""
    lines, trigram = (session.dataset(name).store("train") for name in ("lines", "trigram"))
    with _ready(2) as two:
        places = {"none": None, "2": two}
        on_lines = session.repeat({n: partial(_fit, lines, at) for n, at in places.items()})
        on_trigram = {n: [_fit(trigram, at)] for n, at in places.items()}
    return on_lines, on_trigram


@contextmanager
def _ready(workers: int, *more: str) -> Iterator[LocalCluster]:
    """A cluster that has loaded its kernels, as has this process. `more` corpora add theirs."""
    small = [Dataset(name, SMOKE_STRIDE).store("train") for name in ("lines", "trigram", *more)]
    _rehearse(small)
    with idle_cluster(workers) as cluster:
        with Client(cluster) as client:
            client.gather(
                [
                    client.submit(_rehearse, small, workers=[worker], pure=False)
                    for worker in client.nthreads()
                ]
            )
        with patch.object(shards, "TASK_NNZ", _REHEARSAL_NNZ):
            _fit_forced(small[0], cluster)
        yield cluster


def _rehearse(stores: Sequence[Path]) -> None:
    for store in stores:
        streamhik.HIKClassifier(tol=0.03).fit(store)


def _fit_forced(store: Path, cluster: LocalCluster) -> Fitted:
    """Share out rows that would otherwise be one task."""
    with patch.object(shards, "SHARED_NNZ", 1):
        return _fit(store, cluster)


def _fit(store: Path, cluster: LocalCluster | None = None, loss: str = "squared_hinge") -> Fitted:
    """On one thread or on a cluster. Any open client gets the job, so none stays open."""
    ends = {}

    @contextmanager
    def watched(name: str, total: int | None) -> Iterator[progress.Bar]:
        yield progress.Bar()
        ends[name] = time.perf_counter(), _loopback_bytes()

    warm(store)
    model = streamhik.HIKClassifier(loss=loss, n_jobs=1)
    with Client(cluster) if cluster else nullcontext(), progress.shown_by(watched):
        start = time.perf_counter()
        model.fit(store)
        end, sent = time.perf_counter(), _loopback_bytes()
    encoded, before = ends["encode"]
    solved = model._model.method, model.n_iter_, model.gap_
    return Fitted(end - start, end - encoded, sent - before, *solved)


def _figures(fits: Sequence[Fitted]) -> list:
    moved = median(fit.moved / fit.passes for fit in fits)
    a_pass = median(fit.solving / fit.passes for fit in fits)
    other = median(fit.seconds - fit.solving for fit in fits)
    times = [f"{a_pass:.2f}", f"{other:.1f}", f"{seconds(fits):.1f}"]
    first = fits[0]
    return [first.method, first.passes, f"{first.gap:.1e}", f"{moved / 1e6:.0f}", *times, len(fits)]


def _loopback_bytes() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent
