"""Raw text as CSV tables with the columns `label` and `text`, each built on first use."""

import csv
import lzma
import random
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from tools.corpora import real
from tools.corpora.cache import PUBLIC_DATA, cached

Labelled = Iterable[tuple[object, str]]


def text_table(name: str) -> tuple[Path, Path]:
    """The training and the test file of one of `TEXTS`."""

    def part(split: str) -> Path:
        return cached(f"{name}.{split}.csv", partial(_write, TEXTS[name](split)))

    return part("train"), part("test")


def read_rows(path: Path) -> Iterator[list[str]]:
    """The label and the text of each row."""
    csv.field_size_limit(1 << 30)
    with open(path, encoding="utf-8", newline="") as file:
        next(file)
        yield from csv.reader(file)


def _write(rows: Labelled, path: Path) -> None:
    with open(path, "w", encoding="utf-8", newline="") as file:
        file.write("label,text\n")
        for label, text in rows:
            quoted = text.replace('"', '""')
            file.write(f'{label},"{quoted}"\n')


def _public(name: str) -> Path:
    path = PUBLIC_DATA / "text" / name
    real.require(path, "set STREAMHIK_DATA to the folder of public data")
    return path


def _banking77(split: str) -> Labelled:
    with lzma.open(_public(f"banking77-{split}.csv.xz"), "rt", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            yield row["category"], row["text"]


def _sms(split: str) -> Labelled:
    with open(_public("sms.tsv"), encoding="utf-8") as file:
        for number, line in enumerate(file, 1):
            if (number % 5 == 0) == (split == "test"):
                label, _, text = line.rstrip("\n").partition("\t")
                yield label, text


def _files(split: str) -> Labelled:
    for source, label in real.c_files(split):
        yield label, source.tobytes().decode(errors="replace")


def _lines(split: str) -> Labelled:
    for source, label in real.c_files(split):
        for line in real.long_lines(source):
            yield label, line.decode(errors="replace")


def _babble(split: str) -> Labelled:
    """For a run that needs no data: each class favours a third of the words."""
    rng = random.Random(split)
    words = [a + b + c for a in "bdklmst" for b in "aeiou" for c in ("n", "rk", "lly")]
    for number in range(600):
        label = number % 3
        yield label, " ".join(rng.choices(words + 3 * words[label::3], k=12))


TEXTS = {"banking77": _banking77, "sms": _sms, "files": _files, "lines": _lines, "babble": _babble}
