"""Vowpal Wabbit, on shuffled rows and with so many bits that no two features collide."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tools.corpora.dataset import Dataset
from tools.harness import Run, run, warm
from tools.peers.environments import VOWPAL_WABBIT, python_with
from tools.peers.trained import Trained, snapshots
from tools.peers.tuning import MOST_PASSES, climb_with_passes, powers

_NOISE_BYTES = 1 << 27  # shuf draws about three bytes a row


def train(data: Dataset, folder: Path) -> Trained:
    test = _examples(data, "test")
    result, models = _learn(data, _examples(data, "train"), folder, **settings(data))
    return Trained(result, snapshots(result, models), lambda model: _accuracy(model, test))


def train_untuned(data: Dataset, passes: int, folder: Path) -> Trained:
    """Two classes with their original ids, for a corpus too large to renumber and to tune on."""
    examples, test = plain_examples(data, "train"), plain_examples(data, "test")
    result = learn_logistic(examples, passes, folder / "model")

    def accuracy(model: Path) -> float:
        return float(np.mean((margins(model, test) > 0) == (labels(test) > 0)))

    return Trained(result, [(result.seconds, folder / "model")], accuracy)


def learn_logistic(examples: Path, passes: int, model: Path, cap: float = 0) -> Run:
    cache = model.with_name("train.cache")
    flags = ["-b", 24, "--loss_function", "logistic", "--holdout_off"]
    if passes > 1:
        flags += ["--passes", passes, "--cache_file", cache]
    warm(examples)
    result = _vw("-d", examples, *flags, "--predict_only_model", "-f", model, cap=cap)
    cache.unlink(missing_ok=True)  # gigabytes a run
    return result


def log_loss(model: Path, test: Path) -> float:
    """Of a model that `learn_logistic` made."""
    return float(np.logaddexp(0, -labels(test) * margins(model, test)).mean())


def margins(model: Path, examples: Path) -> np.ndarray:
    """What the model predicts for each row: the log odds, if `learn_logistic` made it."""
    output = model.with_name("margins")
    _vw("-t", "-i", model, "-d", examples, "-p", output)
    return np.loadtxt(output)


def labels(examples: Path) -> np.ndarray:
    with open(examples, "rb") as lines:
        return np.array([float(line[: line.index(b" ")]) for line in lines])


def settings(data: Dataset) -> dict:
    return data.remembered("vowpal", lambda: _tune(data))


def _tune(data: Dataset) -> dict:
    with tempfile.TemporaryDirectory(dir=data.compact("train").parent) as name:
        folder = Path(name)
        with (
            open(_examples(data, "train"), "rb") as lines,
            open(folder / "fit.vw", "wb") as fit,
            open(folder / "held.vw", "wb") as held,
        ):
            for line, is_held in zip(lines, data.folds()[0], strict=True):
                (held if is_held else fit).write(line)

        def scores(rate: float, loss: str) -> list[float]:
            _, models = _learn(data, folder / "fit.vw", folder, rate, loss, MOST_PASSES)
            return [_accuracy(model, folder / "held.vw") for model in models]

        grid = {"rate": powers(4, -5, 4), "loss": ["hinge", "logistic"]}
        return climb_with_passes(scores, grid, rate=1.0, loss="logistic")


def _learn(
    data: Dataset, examples: Path, folder: Path, rate: float, loss: str, passes: int
) -> tuple[Run, list[Path]]:
    rows = np.load(data.compact("train"))
    classes, features = len(np.unique(rows["y"])), int(rows["shape"][1])
    bits = (features + 1).bit_length() + (0 if classes == 2 else (classes - 1).bit_length())
    flags = ["--binary"] if classes == 2 else ["--oaa", classes]
    flags += ["-b", max(18, bits + 1), "-l", rate, "--loss_function", loss, "--holdout_off"]
    if passes > 1:
        flags += ["--passes", passes, "--cache_file", folder / "train.cache"]
    flags += ["--save_per_pass", "--predict_only_model", "-f", folder / "model"]
    warm(examples)
    result = _vw("-d", examples, *flags)
    return result, [*(folder / f"model.{n}" for n in range(1, passes)), folder / "model"]


def _accuracy(model: Path, examples: Path) -> float:
    cache, output = model.with_name("test.cache"), model.with_name("labels")
    _vw("-t", "-i", model, "-d", examples, "--cache_file", cache, "-p", output)
    return float(np.mean(np.loadtxt(output) == labels(examples)))


def _vw(*arguments: object, cap: float = 0) -> Run:
    return run([python_with(VOWPAL_WABBIT), "-m", "vowpalwabbit", "--quiet", *arguments], cap=cap)


def _examples(data: Dataset, split: str) -> Path:
    """The compact text in Vowpal Wabbit's format, whose labels are -1 and 1, or count from 1."""

    def rewrite(path: Path) -> None:
        classes = np.unique(np.load(data.compact("train"))["y"])
        codes = (-1, 1) if len(classes) == 2 else range(1, len(classes) + 1)
        code_of = dict(zip(classes, codes, strict=True))
        with open(data.compact_text(split), "rb") as lines, open(path, "wb") as file:
            for line in lines:
                label, _, features = line.rstrip().partition(b" ")
                file.write(b"%d | %s\n" % (code_of[float(label)], features))

    return data.derived(f"{split}.vw", rewrite)


def plain_examples(data: Dataset, split: str) -> Path:
    """Text labelled -1 and 1, in Vowpal Wabbit's format. Only the training rows are shuffled."""

    def rewrite(path: Path) -> None:
        with tempfile.NamedTemporaryFile(dir=path.parent) as noise, open(path, "wb") as file:
            noise.write(np.random.default_rng(0).bytes(_NOISE_BYTES))
            noise.flush()
            order = 'shuf --random-source="$1" "$0"' if split == "train" else 'cat "$0"'
            script = f"set -o pipefail; {order} | LC_ALL=C sed 's/ / | /'"
            words = ["bash", "-c", script, data.text(split), noise.name]
            subprocess.run(words, stdout=file, check=True)

    return data.derived(f"{split}.plain.vw", rewrite)
