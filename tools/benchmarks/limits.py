"""What this machine can do at best, and how much of it each stage reaches on the trigram corpus."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
from numba import njit
from numcodecs import blosc

from tools.corpora.matrices import load_rows
from tools.harness import table, warm
from tools.probe import probe
from tools.session import Session, work_folder

CORES = len(os.sched_getaffinity(0))

_CHECKSUM_BYTES = 4
_READ_BYTES = 1 << 20


def main(session: Session) -> None:
    data = session.dataset("trigram")
    text, store = data.text("train"), data.store("train")
    warm(text, store)
    with work_folder() as folder:
        # The first fit of each process loads the kernels.
        from_text, from_store = (
            probe(s, folder, fits=session.runs + 1)[1][1:] for s in (text, store)
        )

    features, levels = from_store[0].table_shape
    T = np.ones(features * levels, np.float32)
    cells = load_rows(data.compact("train"))[0].indices.astype(np.uint32) * np.uint32(levels)
    scattered = np.random.default_rng(0).integers(len(T), size=len(cells), dtype=np.uint32)
    chunks = [p for name in ("data", "indices") for p in (store / "X" / name / "c").iterdir()]
    offsets = range(0, text.stat().st_size, _READ_BYTES)

    def rates(work: Callable, items: Sequence) -> list[float]:
        return [len(cells) / _fastest(work, items, n, session.runs) for n in (1, CORES)]

    memory = rates(_add, np.array_split(cells, 16))
    gather = rates(lambda part: _gather(T, part), np.array_split(cells, 16))
    at_random = rates(lambda part: _gather(T, part), np.array_split(scattered, 16))
    decode = rates(_decode, chunks)
    with open(text, "rb") as file:
        read = rates(lambda offset: len(os.pread(file.fileno(), _READ_BYTES, offset)), offsets)
    limits = {
        f"read 4-byte cells from memory ({memory[0] * 4 / 1e9:.1f} GB/s on one core)": memory,
        f"gather from a table of T's size ({T.nbytes / 1e6:.1f} MB), by the corpus's ids": gather,
        "gather from it at random": at_random,
        "read and decompress the store's chunks": decode,
        "copy the text out of the page cache, unparsed": read,
    }
    stages = [
        ("encode, which parses the text", [f.encode for f in from_text], "copy the text", read),
        ("encode, from the store", [f.encode for f in from_store], "decompress", decode),
        ("first pass, which updates T most", [f.passes[0] for f in from_store], "gather", gather),
        ("mean pass", [f.solve / f.certificate["passes"] for f in from_store], "gather", gather),
        ("last pass, which only scores", [f.passes[-1] for f in from_store], "gather", gather),
    ]
    limit_rows = [[name, *(f"{rate / 1e6:,.0f}" for rate in both)] for name, both in limits.items()]
    stage_rows = []
    for name, times, limit, both in stages:
        rate = len(cells) / median(times)
        shares = [f"{rate / best:.0%}" for best in both]
        stage_rows.append([name, f"{median(times):.2f}", f"{rate / 1e6:,.0f}", limit, *shares])
    cores = ["one core", f"{CORES} cores"]
    header = ["Stage", "Seconds", "Million non-zeros a second", "Limit"]
    session.publish(
        "limits",
        table(["Limit, in million non-zeros a second", *(f"On {n}" for n in cores)], limit_rows)
        + "\n\n"
        + table([*header, *(f"Share of it on {n}" for n in cores)], stage_rows),
    )


def _fastest(work: Callable, items: Sequence, threads: int, runs: int) -> float:
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(runs + 1):
            start = time.perf_counter()
            list(pool.map(work, items))
            times.append(time.perf_counter() - start)
    return min(times)


def _decode(chunk: Path) -> None:
    blosc.decompress(memoryview(chunk.read_bytes())[:-_CHECKSUM_BYTES])


@njit(cache=True, nogil=True)
def _add(cells):
    total = np.uint32(0)
    for at in range(np.uint64(len(cells))):
        total = np.uint32(total + cells[at])
    return total


@njit(cache=True, nogil=True)
def _gather(T, cells):
    """Eight independent sums, so that only the loads set the pace."""
    a = b = c = d = e = f = g = h = np.float32(0)
    eights = cells[: len(cells) // 8 * 8].reshape(-1, 8)
    for at in range(np.uint64(len(eights))):
        a, b = a + T[eights[at, 0]], b + T[eights[at, 1]]
        c, d = c + T[eights[at, 2]], d + T[eights[at, 3]]
        e, f = e + T[eights[at, 4]], f + T[eights[at, 5]]
        g, h = g + T[eights[at, 6]], h + T[eights[at, 7]]
    return a + b + c + d + e + f + g + h
