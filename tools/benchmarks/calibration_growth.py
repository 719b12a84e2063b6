"""How calibration grows with the rows and with the workers, on synthetic sparse views."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import streamhik
from tools.corpora.cache import cached
from tools.harness import run, table
from tools.session import Session, command, idle_cluster, megabytes, work_folder

_ROWS, _COLUMNS, _ROW_VALUES = 200_000, 10_000, 100
_SUMMARIZE = """
import sys, time, streamhik
K = streamhik.gram(sys.argv[1])
streamhik.summarize(streamhik.gram(streamhik.open_store(sys.argv[1])[:9]), pairs=9)
start = time.perf_counter()
streamhik.summarize(K, pairs=100_000)
print(time.perf_counter() - start)
"""
# The command, and then what its own connections carried.
_CLIENT = """
import sys
from distributed.comm import tcp
from streamhik.cli.main import streamhik
moved, read, write = [0], tcp.read_bytes_rw, tcp.TCP.write
async def reading(stream, count):
    moved[0] += count
    return await read(stream, count)
async def writing(*arguments, **named):
    count = await write(*arguments, **named)
    moved[0] += count
    return count
tcp.read_bytes_rw, tcp.TCP.write = reading, writing
streamhik.main(sys.argv[1:], standalone_mode=False)
print(moved[0])
"""


def rows(session: Session) -> None:
    few, many = session.rows(_ROWS), session.rows(10 * _ROWS)
    lines = []
    with work_folder() as folder:

        def calibrated(views: list[Path], memory: str) -> tuple[float, str]:
            flags = ["--kernel", "hik,linear", "--memory", memory, "--scratch", folder]
            done, _ = command("calibrate", *views, folder / "out", *flags)
            return done.seconds, megabytes([done])

        def summarised(count: int) -> tuple[float, str]:
            done = run([sys.executable, "-c", _SUMMARIZE, _view(0, count)])
            return float(done.stdout), megabytes([done])

        calibrated([_view(0, 300)], "1GB")  # compiles, if that is still to do
        jobs = {
            "`summarize(gram(store), pairs=100_000)`": summarised,
            "`calibrate --memory 1GB`, two views": lambda n: calibrated(
                [_view(0, n), _view(1, n)], "1GB"
            ),
        }
        for title, job in jobs.items():
            (short, low), (long, high) = job(few), job(many)
            lines.append([title, f"{short:.1f}", f"{long:.1f}", f"{long / short:.1f}x", low, high])
        took, peak = calibrated([_view(0, few)], "450MB")
        lines.append(["`calibrate --memory 450MB`, one view", f"{took:.1f}", "", "", peak, ""])
    header = ["Job", f"{few:,} rows, s", f"{many:,} rows, s", "Ratio", "Peak MB", "With more rows"]
    session.publish("growth", table(header, lines))


def workers(session: Session) -> None:
    lines, seconds = [], {}
    for count, size in ((2, _ROWS // 2), (1, 2 * _ROWS), (2, 2 * _ROWS)):
        with work_folder() as folder, idle_cluster(count) as cluster:
            words = [folder / "out", "--kernel", "hik,linear", "--landmarks", 1000, "-q"]
            words += ["--scheduler", cluster.scheduler_address]
            client = [sys.executable, "-c", _CLIENT, "calibrate"]
            run([*client, _view(0, 3000), *words])  # the workers load their kernels
            done = run([*client, _view(0, session.rows(size)), *words])
        seconds[count], moved = done.seconds, f"{int(done.stdout) / 1e6:.0f}"
        lines.append(
            [f"{session.rows(size):,}", count, f"{done.seconds:.1f}", megabytes([done]), moved]
        )
    header = ["Rows", "Workers", "Seconds", "Client's peak MB", "Client's traffic, MB"]
    speedup = f"Two workers are {seconds[1] / seconds[2]:.2f}x as fast as one."
    session.publish("shared", f"{table(header, lines)}\n\n{speedup}")


def _view(seed: int, rows: int) -> Path:
    write = partial(streamhik.write_store, blocks=_blocks(seed, rows))
    return cached(f"sparse-view-{seed}-{rows}.zarr", write)


def _blocks(seed: int, rows: int) -> Iterator[tuple[sp.csr_array, np.ndarray]]:
    """Each hundredth of the columns gives a row one value, whose size depends on its class."""
    stride = _COLUMNS // _ROW_VALUES
    sizes = np.random.default_rng(seed).lognormal(0, 0.5, (2, _COLUMNS)).astype(np.float32)
    for start in range(0, rows, 50_000):
        labels = np.random.default_rng(start).integers(2, size=min(50_000, rows - start))
        rng, shape = np.random.default_rng([start, seed, 1]), (len(labels), _ROW_VALUES)
        ids = np.arange(0, _COLUMNS, stride) + (stride * rng.random(shape) ** 2).astype(int)
        values = sizes[labels[:, None], ids] * rng.random(shape, np.float32)
        parts = values.ravel(), ids.ravel(), np.arange(len(labels) + 1) * _ROW_VALUES
        yield sp.csr_array(parts, (len(labels), _COLUMNS)), labels
