"""The studies of the ICD paper: accuracy and time against C, levels and kernels."""

import re
import sys
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import streamhik
from tools import harness, plots
from tools.corpora.cache import FOLDER
from tools.corpora.dataset import Dataset
from tools.corpora.matrices import Labelled, load_rows
from tools.peers.in_memory import LEARNERS

KERNELS = {"hik": "HIK", "ehik": "eHIK", "chi2": "chi-squared"}
QUANTIZERS = {"adaptive": "-", "uniform": "--"}
SWEEPS = {
    "cost": ("C", [10.0**exponent for exponent in range(-6, 4)], ["hik"]),
    "levels": ("levels", [1, 2, 3, 4, 8, 16, 32], list(KERNELS)),
}
STRIDES = {"scene15": 1, "news20": 1, "fashion": 6}  # so that LIBSVM fits
MAX_PASSES = 20  # in the sweeps only


class Study(NamedTuple):
    data: Dataset
    train: Labelled
    test: Labelled


class Point(NamedTuple):
    accuracy: float
    seconds: float
    converged: bool


Sweep = dict[tuple[str, str, str], list[Point]]  # by the data's title, the kernel and the quantizer


def main(part: str, smoke: bool) -> str:
    """The table of one of `SWEEPS`, whose plot is written too, or of "peers"."""
    thinning = 20 if smoke else 1
    studies = [_load(Dataset(name, stride * thinning)) for name, stride in STRIDES.items()]
    _point(studies[0])  # so that no timed fit compiles the kernels
    if part == "peers":
        markdown = _compare(studies)
    else:
        option, values, kernels = SWEEPS[part]
        sweep = _sweep(studies, option, values, kernels)
        images = FOLDER if smoke else harness.ROOT / "docs/img"
        _plot(sweep, option, values, images / f"study-{part}.png")
        markdown = _accuracies(sweep, option, values)
    return f"{markdown}\n\nMeasured on {harness.machine()}."


def _load(data: Dataset) -> Study:
    """The training rows in the order that `data.folds` refers to, and all the test rows."""
    (X, y), (test, labels) = (
        load_rows(data.raw("train")),
        load_rows(Dataset(data.corpus).raw("test")),
    )
    test.resize(test.shape[0], X.shape[1])
    order = data.shuffled_order("train")
    return Study(data, (X[order], y[order]), (test, labels))


def _sweep(studies: list[Study], option: str, values: list, kernels: list[str]) -> Sweep:
    sweep: Sweep = {}
    for study in studies:
        for kernel in kernels:
            for quantizer in QUANTIZERS:
                options = {"kernel": kernel, "quantizer": quantizer}
                points = [_point(study, **options, **{option: value}) for value in values]
                sweep[study.data.title, kernel, quantizer] = points
                took = sum(point.seconds for point in points)
                print(f"  {study.data.title}, {kernel}, {quantizer}: {took:.0f} s", file=sys.stderr)
    return sweep


def _point(study: Study, **options) -> Point:
    model = streamhik.HIKClassifier(max_passes=MAX_PASSES, tf="raw", **options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        start = time.perf_counter()
        model.fit(*study.train)
        seconds = time.perf_counter() - start
    converged = not any(warning.category is ConvergenceWarning for warning in caught)
    return Point(100 * model.score(*study.test), seconds, converged)


def _plot(sweep: Sweep, option: str, values: list, path: Path) -> None:
    titles = list(dict.fromkeys(title for title, _, _ in sweep))
    figure, axes = plots.grid(2, len(titles), (11, 6.2), sharex=True)
    colours = dict(zip(KERNELS, plots.COLOURS, strict=False))
    for (title, kernel, quantizer), points in sweep.items():
        colour, column = colours[kernel], axes[:, titles.index(title)]
        accuracies, seconds, converged = zip(*points, strict=True)
        fills = [colour if done else "white" for done in converged]
        for plot, heights in zip(column, (accuracies, seconds), strict=True):
            label = f"{KERNELS[kernel]}, {quantizer}"
            plot.plot(values, heights, QUANTIZERS[quantizer], color=colour, label=label)
            plot.scatter(values, heights, s=18, c=fills, edgecolors=colour, zorder=3)
        column[0].set(title=title, xscale="log")
        column[1].set(xlabel=option, yscale="log")
        plots.plain_log_ticks(column[1].yaxis)
    if option == "levels":
        axes[1, 0].set_xticks(values, labels=values)
        axes[1, 0].set_xticks([], minor=True)
    axes[0, 0].set_ylabel("test accuracy, %")
    axes[1, 0].set_ylabel("seconds to fit")
    handles = axes[0, 0].get_legend_handles_labels()
    note = f"a hollow point stopped at {MAX_PASSES} passes, short of a gap of 1e-3"
    figure.legend(*handles, loc="outside lower center", ncols=6, frameon=False, title=note)
    plots.save(figure, path)


def _accuracies(sweep: Sweep, option: str, values: list) -> str:
    rows = [
        [title, KERNELS[kernel], quantizer]
        + [f"{point.accuracy:.1f}{'' if point.converged else '†'}" for point in points]
        for (title, kernel, quantizer), points in sweep.items()
    ]
    header = ["Data", "Kernel", "Quantizer", f"{option} = {values[0]:g}"]
    table = harness.table([*header, *(f"{value:g}" for value in values[1:])], rows)
    return f"Test accuracy, %. † stopped at {MAX_PASSES} passes, short of the gap.\n\n{table}"


def _compare(studies: list[Study]) -> str:
    rows = [[name, *(cell for s in studies for cell in _contest(s, name))] for name in LEARNERS]
    header = [f"{study.data.title}, {unit}" for study in studies for unit in ("%", "s")]
    return harness.table(["Learner", *header], rows)


def settings(study: Study, name: str) -> dict:
    key = "study." + re.sub(r"\W+", "-", name)
    return study.data.remembered(key, lambda: LEARNERS[name].tune(*study.train, study.data.folds()))


def _contest(study: Study, name: str) -> tuple[str, str]:
    chosen = settings(study, name)
    start = time.perf_counter()
    predict = LEARNERS[name].fit(*study.train, **chosen)
    seconds = time.perf_counter() - start
    X, y = study.test
    return f"{100 * np.mean(predict(X) == y):.1f}", f"{seconds:.2f}"
