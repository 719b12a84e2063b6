"""One-thread Dask workers: two against one."""

import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import streamhik
from tools.corpora.dataset import Dataset
from tools.harness import table, warm
from tools.session import SMOKE_STRIDE, Session, local_cluster, work_folder

_FOLDS = 4
# Each job runs short and long, because a cluster's fixed costs weigh more on a short one.
_TRIGRAM_COPIES = (1, 4)
_FASHION_STRIDES = (6, 3)


def speedup(session: Session) -> None:
    """Two workers against one, with the cluster already started."""
    times: dict[tuple[str, int], list[float]] = defaultdict(list)
    with work_folder() as folder:
        jobs = _jobs(SMOKE_STRIDE if session.smoke else 1, folder)
        rehearsals = _jobs(SMOKE_STRIDE, folder)
        for workers in (1, 2) * session.runs:  # in turn, so that a slow spell falls on both
            with local_cluster(workers) as client:
                for rehearsal, *_ in rehearsals.values():  # loads modules and kernels
                    client.gather(
                        [
                            client.submit(rehearsal, workers=[worker], pure=False)
                            for worker in client.nthreads()
                        ]
                    )
                for name, (job, *inputs) in jobs.items():
                    warm(*inputs)
                    times[name, workers].append(_timed(job))
                    print(f"  {name}, {workers}: {times[name, workers][-1]:.1f} s", file=sys.stderr)

    rows = []
    for name in jobs:
        one, two = (median(times[name, workers]) for workers in (1, 2))
        rows.append([name, f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}x"])
    header = ["Job", "One worker, s", "Two workers, s", "Speed-up"]
    note = (
        f"\n\nMedians of up to {session.runs} runs. The client and the scheduler share these cores."
    )
    session.publish("speedup", table(header, rows) + note)


def _jobs(stride: int, folder: Path) -> dict[str, tuple]:
    """Each job, followed by the files that it reads."""
    trigram = Dataset("trigram", stride)
    text = trigram.text("train")
    model = streamhik.HIKClassifier().fit(trigram.store("test"))
    jobs: dict[str, tuple] = {"convert the trigram corpus": (partial(_convert, text, folder), text)}
    for copies in _TRIGRAM_COPIES:
        texts = [text] * copies
        if copies == 1:
            name, store = "predict it", trigram.store("train")
        else:
            name = f"predict {copies} copies of it"
            store = trigram.derived(f"train-x{copies}.zarr", partial(streamhik.convert, texts))
        jobs[f"{name}, as text"] = (partial(model.predict, texts), text)
        jobs[f"{name}, from a store"] = (partial(model.predict, store), store)
    for fashion_stride in _FASHION_STRIDES:
        images = Dataset("fashion", max(stride, fashion_stride)).store("train")
        rows = f"{streamhik.open_store(images).shape[0]:,} rows of Fashion-MNIST"
        jobs[f"exact summary of the HIK on {rows}"] = (partial(_summarize, images), images)
        jobs[f"{_FOLDS}-fold cross-validation on {rows}"] = (
            partial(_cross_validate, images),
            images,
        )
    return jobs


def _convert(text: Path, folder: Path) -> None:
    streamhik.convert(text, tempfile.mkdtemp(dir=folder) + "/store.zarr")


def _summarize(store) -> None:
    streamhik.summarize(streamhik.gram(streamhik.open_store(store), kernel="hik"), exact=True)


def _cross_validate(store) -> None:
    streamhik.cross_validate(store, Cs=[0.003, 0.01], folds=_FOLDS)


def _timed(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start
