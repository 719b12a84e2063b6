"""Tables whose columns interact, as a training and a test CSV with the column `label`."""

import lzma
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv
from sklearn.datasets import load_svmlight_file
from sklearn.model_selection import train_test_split

from tools.corpora.cache import PUBLIC_DATA, cached

_BLOCK_ROWS = 10_000


class Task(NamedTuple):
    label: str
    metric: str  # as `predict --json` names it
    codes: bool = False  # whether its numbers are categories, which the peers are told


REAL = {
    "covertype": Task("Target", "accuracy"),
    "ijcnn1": Task("label", "accuracy"),
    "electricity": Task("class", "roc_auc"),
    "access": Task("ACTION", "roc_auc", codes=True),
    "california": Task("median_house_value", "r2"),
    "diamonds": Task("price", "r2"),
    "diamonds-cut": Task("cut", "accuracy"),
}


def real_table(name: str, split: str) -> Path:
    """A random quarter is test data, but ijcnn1 has its own."""

    def write(path: Path) -> None:
        if name == "ijcnn1":
            with lzma.open(PUBLIC_DATA / f"uci/ijcnn1-{split}.svm.xz") as file:
                X, y = load_svmlight_file(file, n_features=22)
            frame = pd.DataFrame(X.toarray()).add_prefix("x").assign(label=y.astype(int))
        else:
            whole = pd.read_csv(PUBLIC_DATA / f"tables/{name.partition('-')[0]}.csv.xz")
            frame = train_test_split(whole, random_state=0)[split == "test"]
        frame.rename(columns={REAL[name].label: "label"}).to_csv(path, index=False)

    return cached(f"{name}.{split}.csv", write)


def synthetic_table(split: str, rows: int) -> Path:
    """Ten numbers and two categories. The log odds have three pairs and a triple."""

    def write(path: Path) -> None:
        options = csv.WriteOptions()
        with open(path, "wb") as file:
            for start in range(0, rows, _BLOCK_ROWS):
                block = _block(np.random.default_rng([split == "test", start]))
                csv.write_csv(block[: rows - start], file, options)
                options.include_header = False

    return cached(f"interactions{rows}.{split}.csv", write)


def _block(rng: np.random.Generator) -> pa.Table:
    x = rng.normal(size=(10, _BLOCK_ROWS)).round(3)
    shop, kind = rng.integers(20, size=(2, _BLOCK_ROWS))
    odds = x[0] * x[1] + np.sin(2 * x[2]) * np.sign(x[3]) + np.cos(shop) * x[4]
    odds += (x[5] > 0) * np.tanh(x[6]) * (kind % 2 * 2 - 1) + x[7] ** 2 / 2 - x[8] / 2
    columns = {f"x{n}": values for n, values in enumerate(x)}
    columns |= {
        "shop": np.char.add("s", shop.astype(str)),
        "kind": np.char.add("k", kind.astype(str)),
    }
    return pa.table({"label": (rng.logistic(size=_BLOCK_ROWS) < odds).astype(np.int8), **columns})
