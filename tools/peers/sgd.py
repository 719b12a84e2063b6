"""scikit-learn's out-of-core recipe: `SGDClassifier.partial_fit` on blocks of shuffled text."""

import json
import sys
from pathlib import Path

import numpy as np
from sklearn.preprocessing import normalize

from tools.corpora.dataset import Dataset
from tools.corpora.matrices import load_rows
from tools.harness import run, warm
from tools.peers.sgd_process import learn
from tools.peers.trained import Trained, snapshots
from tools.peers.tuning import MOST_PASSES, climb_with_passes, powers


def train(data: Dataset, folder: Path) -> Trained:
    rows, chosen = np.load(data.compact("train")), settings(data)
    job = [str(data.compact_text("train")), str(folder), int(rows["shape"][1])]
    job += [np.unique(rows["y"]).tolist(), chosen]
    warm(data.compact_text("train"))
    result = run([sys.executable, "-m", "tools.peers.sgd_process", json.dumps(job)])
    test = load_rows(data.compact("test"))
    models = [folder / f"model{n}.npz" for n in range(chosen["passes"])]
    return Trained(result, snapshots(result, models), lambda path: _accuracy(np.load(path), *test))


def settings(data: Dataset) -> dict:
    return data.remembered("sgd", lambda: _tune(data))


def _tune(data: Dataset) -> dict:
    X, y = load_rows(data.compact("train"))
    held = data.folds()[0]
    blocks = [(X[rows], y[rows]) for rows in np.array_split(np.flatnonzero(~held), 8)]
    validation = X[held], y[held]

    def scores(**settings) -> list[float]:
        models = learn([blocks] * MOST_PASSES, np.unique(y), **settings)
        return [_accuracy(model, *validation) for model in models]

    grid = {"alpha": powers(4, -13, 2), "average": [False, True], "unit_rows": [False, True]}
    return climb_with_passes(scores, grid, alpha=4.0**-8, average=True, unit_rows=True)


def _accuracy(model, X, y: np.ndarray) -> float:
    scores = (normalize(X) if model["unit_rows"] else X) @ model["w"].T + model["b"]
    codes = scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(int)
    return float(np.mean(model["classes"][codes] == y))
