"""The large synthetic sets, from a store, within 1 GB."""

from collections.abc import Sequence
from functools import partial
from statistics import mean, median

import streamhik
from tools.corpora.synthetic import TALL, WEBSPAM, WEBSPAM_TENTH, Shape, synthetic
from tools.harness import Run, table, warm
from tools.probe import Stages, probe
from tools.session import (
    Session,
    accuracy_of,
    megabytes,
    percent,
    seconds,
    work_folder,
)

HEADER = ["Synthetic set", "Seconds", "Survey", "Encode", "Solve", "Passes", "Gap"]
HEADER += ["ns a non-zero a pass", "GB read from disk", "Peak MB", "Accuracy, %", "Runs"]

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
