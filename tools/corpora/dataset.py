"""A corpus in each form that a benchmark needs. Every form is made once, outside any timing."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_svmlight_file

import streamhik
from tools.corpora.cache import cached
from tools.corpora.matrices import load_rows, save_rows
from tools.corpora.real import corpus
from tools.corpora.svmtext import rows_of, write_text

TITLES = {"trigram": "Trigram", "lines": "Lines", "fashion": "Fashion-MNIST", "bibtex": "Bibtex"}


@dataclass(frozen=True)
class Dataset:
    """Every `stride`-th row of a corpus. A `split` is "train" or "test"."""

    corpus: str
    stride: int = 1

    @property
    def name(self) -> str:
        return self.corpus if self.stride == 1 else f"{self.corpus}-every{self.stride}"

    @property
    def title(self) -> str:
        return TITLES.get(self.corpus, self.corpus)

    def derived(self, name: str, build: Callable[[Path], object]) -> Path:
        return cached(f"derived/{self.name}.{name}", build)

    def remembered(self, name: str, compute: Callable[[], Any]) -> Any:
        path = self.derived(f"{name}.json", lambda path: path.write_text(json.dumps(compute())))
        return json.loads(path.read_text())

    def text(self, split: str) -> Path:
        whole = corpus(self.corpus)[split == "test"]

        def thin(path: Path) -> None:
            with open(whole, "rb") as lines, open(path, "wb") as file:
                file.writelines(islice(lines, 0, None, self.stride))

        return whole if self.stride == 1 else self.derived(f"{split}.svm", thin)

    def store(self, split: str) -> Path:
        return self.derived(f"{split}.zarr", lambda path: streamhik.convert(self.text(split), path))

    def raw(self, split: str) -> Path:
        """The rows as scikit-learn reads them, for `load_rows`. Id 1 is column 0."""

        def parse(path: Path) -> None:
            X, y = load_svmlight_file(self.text(split), dtype=np.float32, zero_based=False)
            save_rows(path, X, y)

        return self.derived(f"{split}.npz", parse)

    def compact(self, split: str) -> Path:
        """The best case for a peer: rows shuffled, and the ids in use numbered by frequency."""

        def renumber(path: Path) -> None:
            X, y = load_rows(self.raw(split))
            X.resize(X.shape[0], max(X.shape[1], self._columns_in_use.max() + 1))
            order = self.shuffled_order(split)
            save_rows(path, X[order][:, self._columns_in_use].tocsc().tocsr(), y[order])

        return self.derived(f"{split}.compact.npz", renumber)

    def compact_text(self, split: str) -> Path:
        def write(path: Path) -> None:
            write_text(path, rows_of(*load_rows(self.compact(split))))

        return self.derived(f"{split}.compact.svm", write)

    def shuffled_order(self, split: str) -> np.ndarray:
        return np.random.default_rng(0).permutation(len(np.load(self.raw(split))["y"]))

    def folds(self) -> list[np.ndarray]:
        """Masks of the shuffled training rows that are held out to score a peer's settings.

        A small set gets five folds. A large one gets one, made of runs of neighbours in the file,
        because neighbouring trigram rows are pieces of one source file.
        """
        places = self.shuffled_order("train")
        return (
            [places % 5 == n for n in range(5)] if len(places) < 5000 else [places // 16 % 5 == 0]
        )

    @cached_property
    def _columns_in_use(self) -> np.ndarray:
        counts = np.bincount(load_rows(self.raw("train"))[0].indices)
        return np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
