"""Omikuji and PECOS, on the tf-idf of the words that streamhik gets as counts."""

import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_files
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import MultiLabelBinarizer

from tools.corpora.cache import cached
from tools.corpora.svmtext import rows_of, write_text
from tools.harness import Run, run, warm
from tools.peers.environments import OMIKUJI, PECOS, python_with

# The arguments are the data, the model and the number of trees.
_TRAIN_OMIKUJI = """
import sys, omikuji
settings = omikuji.Model.default_hyper_param()
settings.n_trees = int(sys.argv[3])
omikuji.Model.train_on_data(sys.argv[1], settings).save(sys.argv[2])
"""


class Ranked(NamedTuple):
    """The five best labels of each test row, and how fast they came if that was measured."""

    top: list[list[str]]
    rows_a_second: float | None = None
    one_row_seconds: float | None = None


def prepared(train: Path, test: Path) -> Path:
    """A folder with these LIBSVM counts in the form that each program reads fastest."""

    def prepare(folder: Path) -> None:
        X, tags, held, _ = load_svmlight_files(
            [train, test], multilabel=True, zero_based=True, dtype=np.float32
        )
        labels = range(int(max(map(max, tags))) + 1)
        Y = MultiLabelBinarizer(classes=labels, sparse_output=True).fit_transform(tags)
        weighting = TfidfTransformer(sublinear_tf=True).fit(X)
        X = weighting.transform(X).sorted_indices()
        matrices = {
            "train": X,
            "labels": Y.tocsc().astype(np.float32),
            "test": weighting.transform(held).sorted_indices(),
            "test-counts": held,
        }
        folder.mkdir()
        for name, matrix in matrices.items():
            sp.save_npz(folder / name, matrix, compressed=False)
        header = f"{X.shape[0]} {X.shape[1]} {Y.shape[1]}\n"
        write_text(folder / "train.txt", rows_of(X[:, 1:], Y), header)  # no word has the id 0

    return cached(f"derived/{train.stem}.tagging", prepare)


def train_omikuji(data: Path, model: Path, trees: int) -> Run:
    python = _python("omikuji")
    warm(data / "train.txt")
    return run([python, "-c", _TRAIN_OMIKUJI, data / "train.txt", model, trees])


def train_pecos(data: Path, model: Path) -> Run:
    python, X, Y = _python("pecos"), data / "train.npz", data / "labels.npz"
    warm(X, Y)
    return run([python, "-m", "pecos.xmc.xlinear.train", "-x", X, "-y", Y, "-m", model])


def ranked(program: str, data: Path, model: Path) -> Ranked:
    """Ask streamhik, omikuji or pecos about the test rows, through its Python interface."""
    rows = data / ("test-counts.npz" if program == "streamhik" else "test.npz")
    answer = model.with_name("ranked.json")  # since Omikuji logs to standard output
    run([_python(program), "-m", "tools.peers.tagging_process", program, model, rows, answer])
    return Ranked(*json.loads(answer.read_text()))


def _python(program: str) -> Path:
    if program == "streamhik":
        return Path(sys.executable)
    return python_with(PECOS) if program == "pecos" else python_with(OMIKUJI, "scipy")
