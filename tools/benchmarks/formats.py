"""Tables and AnnData: how conversion grows with the rows, beside DuckDB's plain read."""

import shutil
import sys
from functools import partial
from pathlib import Path

from tools.corpora.cache import PUBLIC_DATA
from tools.harness import Run, run, table, warm
from tools.session import Session, command, megabytes, seconds, work_folder

COPIES = 10
_CELLS = 20_000
# Every cell, in Arrow batches, on all cores.
_PLAIN_READ = """
import sys, duckdb
print(sum(len(batch) for batch in duckdb.read_csv(sys.argv[1]).to_arrow_reader(1 << 16)))
"""


def main(session: Session) -> None:
    with work_folder() as folder:
        jobs = {}
        for copies in (1, COPIES):
            for kind, (path, label) in _files(folder, copies, session).items():
                warm(path)
                jobs[kind, copies] = partial(_convert, path, label, folder / "store")
            plain = [sys.executable, "-c", _PLAIN_READ, folder / f"{copies}.csv"]
            jobs["CSV, DuckDB's plain read", copies] = partial(run, plain)
        results = session.repeat(jobs)
    rows = []
    for kind in dict.fromkeys(kind for kind, _ in results):
        one, many = results[kind, 1], results[kind, COPIES]
        peaks = [max(each.peak_bytes for each in runs) for runs in (one, many)]
        times = [f"{seconds(one):.2f}", f"{seconds(many):.2f}"]
        growth = f"{seconds(many) / seconds(one):.1f}x", f"{peaks[1] / peaks[0] - 1:+.0%}"
        rows.append([kind, *times, growth[0], megabytes(one), megabytes(many), growth[1]])
    more = f"{COPIES}x the rows"
    header = ["Input", "Seconds", more, "Ratio", "Peak MB", more, "Change"]
    session.publish("formats", table(header, rows))


def _convert(path: Path, label: str, store: Path) -> Run:
    shutil.rmtree(store, ignore_errors=True)
    return command("convert", path, store, "--label", label)[0]


def _files(folder: Path, copies: int, session: Session) -> dict[str, tuple[Path, str]]:
    """KDD Cup 99 and the cells of pbmc68k, repeated."""
    import anndata
    import duckdb
    import numpy as np

    csv, parquet, h5ad = (folder / f"{copies}.{kind}" for kind in ("csv", "parquet", "h5ad"))
    rows = duckdb.read_csv([str(PUBLIC_DATA / "tables/kdd99.csv.gz")] * copies)
    rows = rows.limit(session.rows(494_021) * copies)
    rows.write_csv(str(csv))
    rows.write_parquet(str(parquet))
    cells = anndata.read_h5ad(PUBLIC_DATA / "cells/pbmc68k.h5ad")
    chosen = np.arange(session.rows(_CELLS) * copies) % cells.n_obs
    labels = {"label": cells.obs["bulk_labels"].array[chosen]}
    anndata.AnnData(cells.raw.X[chosen], labels, cells.raw.var).write_h5ad(h5ad)
    return {"CSV": (csv, "-1"), "Parquet": (parquet, "-1"), "`.h5ad`": (h5ad, "label")}
