"""Sets that are larger than their memory budget: synthetic stores, and a9a many times over."""

from collections.abc import Sequence
from functools import partial
from json import loads
from pathlib import Path
from statistics import mean, median

import streamhik
from tools.corpora.real import repeated
from tools.corpora.synthetic import (
    SHORT,
    SHORT_TENTH,
    TALL,
    WEBSPAM,
    WEBSPAM_TENTH,
    Shape,
    synthetic,
)
from tools.harness import Run, table, warm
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

HEADER = ["Synthetic set", "Seconds", "Sample", "Encode", "Solve", "Passes", "Gap"]
HEADER += ["ns a non-zero a pass", "GB read from disk", "Peak MB", "Accuracy, %", "Runs"]

_OUTCOME = ["Seconds", "Passes", "Gap", "Peak MB"]
_DATA_LIMIT = 1 << 30
_LIBLINEAR_BYTES = 16  # for each non-zero


def webspam(session: Session) -> None:
    cases = {
        "a tenth of the rows, page cache warm": (WEBSPAM_TENTH, {}),
        "all rows, page cache warm": (WEBSPAM, {}),
        "all rows, evicted before each stage and pass": (WEBSPAM, {"evict": True}),
    }
    session.publish("webspam", _measure(session, cases))


def tall(session: Session) -> None:
    session.publish("tall", _measure(session, {"tall": (TALL, {})}))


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


def _measure(session: Session, cases: dict[str, tuple[Shape, dict]]) -> str:
    stores = {
        name: synthetic(shape.first(session.rows(shape.rows)) if session.smoke else shape)
        for name, (shape, _) in cases.items()
    }
    rows = []
    with work_folder() as folder:

        def attempt(name: str) -> tuple[Run, Stages, float]:
            (train, test), options = stores[name], cases[name][1]
            if not options.get("evict"):
                warm(train)
            run, (fit,) = probe(train, folder, memory="1GB", data_limit=_DATA_LIMIT, **options)
            return run, fit, accuracy_of(folder / "model", test)

        _, small = next(iter(stores.values()))
        probe(small, folder, max_passes=3, memory="400MB")  # compiles, if that is still to do
        results = session.repeat({name: partial(attempt, name) for name in cases})
    for name, found in results.items():
        runs, stages, accuracies = zip(*found, strict=True)
        store = streamhik.open_store(stores[name][0])
        rows.append([name, *_figures(runs, stages, store.nnz), percent(accuracies[0]), len(runs)])
    return (
        f"The set has {store.shape[0]:,} rows, {stages[0].table_shape[0]:,} ids in use among "
        f"{store.shape[1]:,}, and {store.nnz:,} non-zeros. LIBLINEAR would need "
        f"{_LIBLINEAR_BYTES * store.nnz / 1e9:.1f} GB for them, and was not run.\n\n"
        + table(HEADER, rows)
    )


def _figures(runs: Sequence[Run], fits: Sequence[Stages], nnz: int) -> list:
    certificate = fits[0].certificate
    stages = [median(getattr(fit, stage) for fit in fits) for stage in Stages._fields[:3]]
    per_pass = median(mean(fit.passes) for fit in fits) / nnz
    times = [f"{value:.1f}" for value in (seconds(runs), *stages)]
    solved = [certificate["passes"], f"{certificate['gap']:.1e}", f"{per_pass * 1e9:.2f}"]
    return [*times, *solved, f"{fits[0].disk_bytes / 1e9:.1f}", megabytes(runs)]
