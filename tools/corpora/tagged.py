"""Texts with many tags, as CSV tables and as LIBSVM counts of their words, built on first use."""

import csv
import lzma
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from tools.corpora import real
from tools.corpora.cache import PUBLIC_DATA, cached
from tools.corpora.svmtext import Rows, write_text

Tagged = Iterator[tuple[set[str], str]]

_WORD = re.compile(r"[a-z]{2,}")
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>",\n]+)[>"].*\n', re.MULTILINE)
_FUNCTION = re.compile(r"^(\w[^;{}#/]{0,500}\)\n\{\n)(.*?)^\}", re.MULTILINE | re.DOTALL)
_CALL = re.compile(r"\b(?!(?:if|for|while|switch|return|sizeof)\b)([A-Za-z_]\w*)(?=\s*\()")


def _debtags(split: str) -> Tagged:
    path = PUBLIC_DATA / f"multilabel/debtags-{split}.csv.xz"
    real.require(path, "set STREAMHIK_DATA to the folder of public data")
    with lzma.open(path, "rt", encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            yield set(row["tags"].split(",")), row["text"]


def _includes(split: str) -> Tagged:
    """A row is a C file of Linux without its #include lines, and its tags are those headers."""
    for source, _ in real.c_files(split):
        text = source.tobytes().decode(errors="replace")
        yield set(_INCLUDE.findall(text)), _INCLUDE.sub("", text)


def _calls(split: str) -> Tagged:
    """A row is a function of Linux without the names that it calls, which are its tags."""
    for source, _ in real.c_files(split):
        for head, body in _FUNCTION.findall(source.tobytes().decode(errors="replace")):
            yield set(_CALL.findall(body)), head + _CALL.sub("", body)


# With each, how many training rows a tag needs.
TAGGED = {"debtags": (_debtags, 1), "includes": (_includes, 2), "calls": (_calls, 4)}
# Training rows and labels.
TOPICS = {"tenth": (500_000, 50_000), "whole": (5_000_000, 500_000)}
_TOPIC_TEST_ROWS = 50_000


def tagged_table(name: str) -> tuple[Path, Path]:
    """The training and the test file, with the columns `tags` and `text`."""
    train, test = (
        cached(f"{name}.{split}.csv", partial(_write_table, name, split))
        for split in ("train", "test")
    )
    return train, test


def tagged_counts(name: str) -> tuple[Path, Path]:
    """The same rows as LIBSVM text. A word counts if two training rows have it."""
    train, test = (
        cached(f"{name}.{split}.svm", partial(_write_counts, name, table))
        for split, table in zip(("train", "test"), tagged_table(name), strict=True)
    )
    return train, test


def topics(rows: int, labels: int, split: str = "train") -> Path:
    """Synthetic LIBSVM text. A row has up to three labels of one topic, and some words of each."""
    blocks = _topic_rows(rows, labels, split)
    return cached(f"topics{rows}x{labels}.{split}.svm", partial(write_text, blocks=blocks))


def topic_files(rows: int, labels: int) -> tuple[Path, Path]:
    """The training file of so many rows, and its test file."""
    return topics(rows, labels), topics(min(rows, _TOPIC_TEST_ROWS), labels, "test")


@cache
def _known_tags(name: str) -> set[str]:
    rows, least = TAGGED[name]
    counts = Counter(tag for tags, _ in rows("train") for tag in tags)
    return {tag for tag, count in counts.items() if count >= least}


def _write_table(name: str, split: str, path: Path) -> None:
    known = _known_tags(name)
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["tags", "text"])
        for tags, text in TAGGED[name][0](split):
            if tags & known:
                writer.writerow([",".join(sorted(tags & known)), text])


def _words(table: Path) -> Iterator[tuple[list[str], Counter[str]]]:
    csv.field_size_limit(1 << 30)
    with open(table, encoding="utf-8", newline="") as file:
        next(file)
        for tags, text in csv.reader(file):
            yield tags.split(","), Counter(_WORD.findall(text.lower()))


@cache
def _numbers(name: str) -> tuple[dict[str, int], dict[str, int]]:
    """Number the tags from 0, and the words from 1."""
    tags, words = set[str](), Counter[str]()
    for own, counts in _words(tagged_table(name)[0]):
        tags.update(own)
        words.update(counts.keys())
    kept = sorted(word for word, rows in words.items() if rows > 1)
    return {x: n for n, x in enumerate(sorted(tags))}, {x: n for n, x in enumerate(kept, 1)}


def _write_counts(name: str, table: Path, path: Path) -> None:
    tags, words = _numbers(name)
    with open(path, "w") as file:
        for own, counts in _words(table):
            pairs = sorted((words[word], n) for word, n in counts.items() if word in words)
            labels = ",".join(str(tags[tag]) for tag in own)
            print(labels, *(f"{word}:{n}" for word, n in pairs), file=file)


def _topic_rows(rows: int, labels: int, split: str) -> Iterator[Rows]:
    rng, topic_size, step = np.random.default_rng(split == "train"), 50, 10_000
    for start in range(0, rows, step):
        count = min(step, rows - start)
        topic = rng.integers(max(labels // topic_size, 1), size=(count, 1))
        own = topic * topic_size + (topic_size * rng.random((count, 3)) ** 2).astype(int)
        # A topic has 40 words and a label 6, all scattered over one vocabulary.
        of_topic = _scattered(40 * topic + rng.integers(40, size=(count, 8)), 1, labels)
        of_labels = _scattered(6 * own.repeat(3, 1) + rng.integers(6, size=(count, 9)), 2, labels)
        common = (2 * labels * rng.random((count, 12)) ** 6).astype(int)
        X = _counted(1 + np.hstack([of_topic, of_labels, common]))
        yield X.indptr, X.indices, X.data, _counted(own)


def _counted(numbers: np.ndarray) -> sp.csr_matrix:
    """How often each row has each number."""
    indptr = np.arange(0, numbers.size + 1, numbers.shape[1])
    counts = sp.csr_matrix((np.ones(numbers.size), numbers.ravel(), indptr))
    counts.sum_duplicates()
    return counts


def _scattered(numbers: np.ndarray, salt: int, labels: int) -> np.ndarray:
    mixed = (3 * numbers + salt).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    return mixed.astype(np.int64) % (2 * labels)
