"""LIBLINEAR, from the command line and in this process, and the choice of its C and bias."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tools.corpora.dataset import Dataset
from tools.corpora.matrices import load_rows
from tools.harness import run, warm
from tools.peers.trained import Trained
from tools.peers.tuning import climb, powers


def program(name: str) -> str:
    if not shutil.which(f"liblinear-{name}"):
        raise SystemExit(f"liblinear-{name} is missing; install Debian's liblinear-tools")
    return f"liblinear-{name}"


def train(flags: str, train_text: Path, test_text: Path, folder: Path) -> Trained:
    def accuracy(model: Path) -> float:
        printed = run([program("predict"), test_text, model, folder / "labels"]).stdout
        right, rows = re.search(r"\((\d+)/(\d+)\)", printed).groups()
        return int(right) / int(rows)

    warm(train_text)
    result = run([program("train"), "-q", *flags.split(), train_text, folder / "model"])
    return Trained(result, [(result.seconds, folder / "model")], accuracy)


def tuned_flags(data: Dataset) -> str:
    best = data.remembered(
        "liblinear", lambda: tune(*load_rows(data.compact("train")), data.folds())
    )
    return f"-c {best['C']:g}" + (" -B 1" if best["bias"] > 0 else "")


def tune(X, y: np.ndarray, folds: list[np.ndarray]) -> dict:
    from liblinear import liblinearutil  # needs a compiler, and runs without peers do not need it

    splits = [(liblinearutil.problem(y[~held], X[~held]), X[held], y[held]) for held in folds]

    def score(C: float, bias: int) -> float:
        return np.mean([np.mean(fit(part, C, bias)(X) == y) for part, X, y in splits])

    start = 2.0 ** round(np.log2(4 * len(y) / np.square(X.data).sum()))
    return climb(score, {"C": powers(2, -30, 10), "bias": [-1, 1]}, C=start, bias=1)


def fit(problem, C: float, bias: int) -> Callable[..., np.ndarray]:
    """Train in this process, by the solver that suits the shape. Returns the predictor."""
    from liblinear import liblinearutil

    solver = 1 if problem.n > 5 * problem.l else 2
    model = liblinearutil.train(problem, f"-q -s {solver} -c {C} -B {bias}")

    def predict(X) -> np.ndarray:
        labels = np.array(model.get_labels())
        weights, offsets = zip(*map(model.get_decfun, range(len(labels))), strict=True)
        return labels[(X @ np.array(weights).T + offsets).argmax(axis=1)]

    return predict
