"""Debian's fastText, on shuffled rows that are already lower-cased and cut into words."""

import os
import random
import string
from pathlib import Path

from tools.corpora.cache import cached
from tools.corpora.texts import read_rows
from tools.harness import Run, run, warm

_SIGNS = [sign.encode() for sign in "!?$%£€"]
_BLANKS = (string.punctuation + string.whitespace).encode().translate(None, b"!?$%")
_TO_SPACES = bytes.maketrans(_BLANKS, b" " * len(_BLANKS))


def train(table: Path, flags: str, model: Path, cap: float) -> Run:
    examples = _examples(table)
    warm(examples)
    words = ["-input", examples, "-output", model, "-thread", len(os.sched_getaffinity(0))]
    return run(["fasttext", "supervised", *words, "-verbose", 0, *flags.split()], cap=cap)


def accuracy(model: Path, table: Path) -> float:
    """From its predictions, since `fasttext test` rounds to three digits."""
    examples = _examples(table)
    said = run(["fasttext", "predict", f"{model}.bin", examples]).stdout.splitlines()
    with open(examples, "rb") as lines:
        truth = [line.split(maxsplit=1)[0].decode() for line in lines]
    return sum(a == b for a, b in zip(said, truth, strict=True)) / len(truth)


def _examples(table: Path) -> Path:
    def rewrite(path: Path) -> None:
        lines = [_example(label, text) for label, text in read_rows(table)]
        random.Random(0).shuffle(lines)
        with open(path, "wb") as file:
            file.writelines(lines)

    return cached(f"derived/{table.stem}.fasttext", rewrite)


def _example(label: str, text: str) -> bytes:
    words = text.lower().encode().translate(_TO_SPACES)
    for sign in _SIGNS:
        words = words.replace(sign, b" %s " % sign)
    return b"__label__%s %s\n" % (label.encode(), b" ".join(words.split()))
