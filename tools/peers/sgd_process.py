"""The process that is timed for SGDClassifier. It imports only what a user's script would."""

import io
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import SGDClassifier
from sklearn.preprocessing import normalize

from tools.corpora.matrices import Labelled, load_rows, save_rows

_BLOCK_BYTES = 32 << 20


def learn(
    passes: Iterable[Iterable[Labelled]], classes, alpha: float, average: bool, unit_rows: bool
) -> Iterator[dict]:
    """Yield the model after each pass."""
    model = SGDClassifier(alpha=alpha, average=average, random_state=0, n_jobs=-1)
    for blocks in passes:
        for X, y in blocks:
            X = X.astype(np.float64)  # in float32, the running average loses its digits
            model.partial_fit(normalize(X, copy=False) if unit_rows else X, y, classes)
        yield dict(w=model.coef_, b=model.intercept_, classes=classes, unit_rows=unit_rows)


def _train_from_text(text: str, folder: str, features: int, classes: list, settings: dict) -> None:
    """Parse the text once, and take later passes from binary copies of its blocks."""
    copies: list[Path] = []

    def parsed() -> Iterator[Labelled]:
        with open(text, "rb") as file:
            while chunk := file.read(_BLOCK_BYTES) + file.readline():
                X, y = load_svmlight_file(io.BytesIO(chunk), n_features=features, zero_based=False)
                copies.append(Path(folder, f"block{len(copies)}.npz"))
                save_rows(copies[-1], X.astype(np.float32), y)
                yield load_rows(copies[-1])

    passes = (map(load_rows, copies) if n else parsed() for n in range(settings.pop("passes")))
    for n, model in enumerate(learn(passes, classes, **settings)):
        np.savez(Path(folder, f"model{n}.npz"), **model)


if __name__ == "__main__":
    _train_from_text(*json.loads(sys.argv[1]))
