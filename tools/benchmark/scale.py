"""The large synthetic sets, from a store, within 1 GB."""

from functools import partial
from statistics import mean, median

import streamhik
from tools.benchmark.probe import Stages, probe
from tools.benchmark.session import (
    SMOKE_STRIDE,
    Session,
    accuracy_of,
    megabytes,
    percent,
    seconds,
    work_folder,
)
from tools.harness import Run, table, warm
from tools.synthetic import TALL, WEBSPAM, WEBSPAM_TENTH, Shape, synthetic

HEADER = ["Synthetic set", "Seconds", "Survey", "Encode", "Solve", "Passes", "Gap"]
HEADER += ["ns a non-zero a pass", "GB read from disk", "Peak MB", "Accuracy, %", "Runs"]

_DATA_LIMIT = 1 << 30
_LIBLINEAR_BYTES = 16  # for each non-zero


def webspam(session: Session) -> None:
    cases = {
        "a tenth of the rows, page cache warm": (WEBSPAM_TENTH, {}),
        'a tenth, made to stream by `memory="500MB"`': (WEBSPAM_TENTH, {"memory": "500MB"}),
        "all rows, page cache warm": (WEBSPAM, {}),
        "all rows, evicted before each stage and pass": (WEBSPAM, {"evict": True}),
    }
    session.publish("webspam", _measure(session, cases))


def tall(session: Session) -> None:
    session.publish("tall", _measure(session, {"tall": (TALL, {})}))


def _measure(session: Session, cases: dict[str, tuple[Shape, dict]]) -> str:
    rows = []
    for name, (shape, options) in cases.items():
        train, test = synthetic(shape.first(shape.rows // SMOKE_STRIDE) if session.smoke else shape)
        store = streamhik.open_store(train)
        with work_folder() as folder:
            if not rows:  # compile the kernels, if that is still to do
                probe(test, folder, max_passes=3, memory="400MB")
            if not options.get("evict"):
                warm(train)
            job = partial(
                probe, train, folder, data_limit=_DATA_LIMIT, **{"memory": "1GB"} | options
            )
            results = session.repeat({name: job})[name]
            accuracy = accuracy_of(folder / "model", test)
        runs, stages = [run for run, _ in results], [fits[0] for _, fits in results]
        rows.append([name, *_figures(runs, stages, store.nnz), percent(accuracy), len(runs)])
    return (
        f"The set has {store.shape[0]:,} rows, {stages[0].table_shape[0]:,} ids in use among "
        f"{store.shape[1]:,}, and {store.nnz:,} non-zeros. LIBLINEAR would need "
        f"{_LIBLINEAR_BYTES * store.nnz / 1e9:.1f} GB for them, and was not run.\n\n"
        + table(HEADER, rows)
    )


def _figures(runs: list[Run], fits: list[Stages], nnz: int) -> list:
    report = fits[0].report
    stages = [median(getattr(fit, stage) for fit in fits) for stage in Stages._fields[:3]]
    per_pass = median(mean(fit.passes) for fit in fits) / nnz
    times = [f"{value:.1f}" for value in (seconds(runs), *stages)]
    solved = [report["passes"], f"{report['gap']:.1e}", f"{per_pass * 1e9:.2f}"]
    return [*times, *solved, f"{fits[0].disk_bytes / 1e9:.1f}", megabytes(runs)]
