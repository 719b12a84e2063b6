"""A seeded click log with the shape of Criteo's. A short log is the start of a long one."""

from collections.abc import Callable, Iterator
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import pyarrow as pa
from pyarrow import csv

from tools.corpora.cache import cached, require_disk

SIZES = {"tenth": 2_000_000, "full": 20_000_000}
HELD_OUT = 1_000_000
NUMBERS = 13
# The values that each category may take, as in Criteo's log of 45 million rows, rounded.
VOCABULARIES = [1500, 580, 10_000_000, 2_200_000, 300, 24, 12_500, 630, 3, 93_000, 5700, 8_400_000]
VOCABULARIES += [3200, 27, 15_000, 5_500_000, 10, 5700, 2200, 4, 7_000_000, 18, 15, 290_000, 100]
VOCABULARIES += [140_000]

_BLOCK_ROWS = 10_000
_LARGEST_COUNT = 65_535
_ROW_BYTES = 450  # at most, in either format
_SPLITS = ("train", "test")


def click_table(split: str, rows: int) -> Path:
    """CSV, with the columns label, I1 to I13, and C1 to C26."""
    return _written(f"clicks{rows}.{split}.csv", split, rows, lambda block: block)


def click_examples(split: str, rows: int) -> Path:
    """The same rows for Vowpal Wabbit, with the log of each count and a namespace a category."""
    logs = [f"{value:.3g}" for value in np.log1p(np.arange(_LARGEST_COUNT + 1))]
    spellings = [pa.array([f"i{n}:{log}" for log in logs]) for n in range(NUMBERS)]

    def rewrite(block: pa.Table) -> pa.Table:
        label, *features = block.columns
        columns = [pa.array(["-1 |N", "1 |N"]).take(label)]
        columns += map(pa.Array.take, spellings, features[:NUMBERS])
        for letter, values in zip(ascii_lowercase, features[NUMBERS:], strict=True):
            columns += [pa.repeat(f"|{letter}", len(block)), values]
        return pa.table(columns, names=[""] * len(columns))

    name = f"clicks{rows}.{split}.vw"
    return _written(name, split, rows, rewrite, delimiter="\t", include_header=False)


def _written(
    name: str, split: str, rows: int, rewrite: Callable[[pa.Table], pa.Table], **dialect
) -> Path:
    def write(path: Path) -> None:
        require_disk(rows * _ROW_BYTES)
        options = csv.WriteOptions(quoting_style="none", **dialect)
        with open(path, "wb") as file:
            for block in blocks(split, rows):
                csv.write_csv(rewrite(block), file, options)
                options.include_header = False

    return cached(name, write)


def blocks(split: str, rows: int) -> Iterator[pa.Table]:
    for start in range(0, rows, _BLOCK_ROWS):
        yield _block(np.random.default_rng([_SPLITS.index(split), start]))[: rows - start]


def _block(rng: np.random.Generator) -> pa.Table:
    """A click's log odds are a sum over its values, and are linear in the log of each count."""
    world = np.random.default_rng(1 << 40)  # the same for every block
    odds = np.full(_BLOCK_ROWS, -1.4)
    columns = {}
    for n in range(1, NUMBERS + 1):
        typical = world.uniform(0, 5)
        counts = np.minimum(rng.lognormal(typical, 1.3, _BLOCK_ROWS), _LARGEST_COUNT).astype(int)
        gaps = rng.random(_BLOCK_ROWS) < world.uniform(0, 0.5)
        odds += world.normal(0, 0.1) * (np.log1p(counts) * ~gaps - 0.75 * typical)
        columns[f"I{n}"] = pa.array(counts, mask=gaps)
    for n, vocabulary in enumerate(VOCABULARIES, 1):
        ranks = ((vocabulary + 1) ** rng.random(_BLOCK_ROWS)).astype(np.uint32)  # Zipf's law
        codes = _scrambled(ranks + np.uint32(n << 24))
        odds += world.uniform(0.1, 0.6) * (_scrambled(codes) / 2**31 - 1)
        digits = pa.py_buffer(codes.astype(">u4").tobytes().hex().encode())
        cells = pa.Array.from_buffers(pa.binary(8), _BLOCK_ROWS, [None, digits])
        columns[f"C{n}"] = cells.cast(pa.string())
    clicked = rng.logistic(size=_BLOCK_ROWS) < odds
    return pa.table({"label": clicked.astype(np.int8), **columns})


def _scrambled(codes: np.ndarray) -> np.ndarray:
    """MurmurHash3's finaliser, which never gives two codes the same result."""
    codes = (codes ^ codes >> 16) * np.uint32(0x85EBCA6B)
    codes = (codes ^ codes >> 13) * np.uint32(0xC2B2AE35)
    return codes ^ codes >> 16
