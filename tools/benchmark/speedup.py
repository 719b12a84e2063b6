"""Two one-thread Dask workers against one, with the cluster already started."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import streamhik
from streamhik.data.workers import locally
from tools.benchmark.session import SMOKE_STRIDE, Session, local_cluster, work_folder
from tools.dataset import Dataset
from tools.harness import table, warm

_FOLDS = 4


def main(session: Session) -> None:
    stride = SMOKE_STRIDE if session.smoke else 1
    results = []
    with work_folder() as folder:
        jobs = _jobs(stride, folder)
        rehearsals = _jobs(SMOKE_STRIDE, folder)
        for workers in (1, 2):
            with local_cluster(workers) as client:
                for rehearsal in rehearsals.values():  # every worker loads its modules and kernels
                    client.gather(
                        [
                            client.submit(_alone, rehearsal, workers=[worker], pure=False)
                            for worker in client.nthreads()
                        ]
                    )
                results.append(session.repeat({name: partial(_timed, jobs[name]) for name in jobs}))

    rows = []
    for name in jobs:
        one, two = (median(result[name]) for result in results)
        runs = min(len(result[name]) for result in results)
        rows.append([name, f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}x", runs])
    header = ["Job", "One worker, s", "Two workers, s", "Speed-up", "Runs"]
    note = "\n\nThe client and the scheduler share the same cores as the workers."
    session.publish("speedup", table(header, rows) + note, page="cluster.md")


def _jobs(stride: int, folder: Path) -> dict[str, Callable[[], object]]:
    trigram, fashion = Dataset("trigram", stride), Dataset("fashion", max(stride, 6))
    text = trigram.text("train")
    trigrams = streamhik.open_store(trigram.store("train"))
    images = streamhik.open_store(fashion.store("train"))
    model = streamhik.HIKClassifier().fit(streamhik.open_store(trigram.store("test")))
    warm(text, trigram.store("train"))
    rows = f"{images.shape[0]:,} rows of Fashion-MNIST"
    return {
        "convert the trigram corpus": partial(_convert, text, folder),
        "predict the trigram corpus's training rows, from text": partial(model.predict, text),
        "predict them from a store": partial(model.predict, trigrams),
        f"exact summary of the HIK on {rows}": partial(_summarize, images),
        f"{_FOLDS}-fold cross-validation on those rows": partial(_cross_validate, images),
    }


def _convert(text: Path, folder: Path) -> None:
    streamhik.convert(text, tempfile.mkdtemp(dir=folder) + "/store.zarr")


def _summarize(store) -> None:
    streamhik.summarize(streamhik.gram(store, kernel="hik"), exact=True)


def _cross_validate(store) -> None:
    streamhik.cross_validate(store, Cs=[0.003, 0.01], folds=_FOLDS)


def _alone(job: Callable[[], object]) -> None:
    with locally(1):
        job()


def _timed(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start
