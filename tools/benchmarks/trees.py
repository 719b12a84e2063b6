"""Trees of labels: beside Omikuji and PECOS, and on half a million synthetic labels."""

import csv
import os
import shutil
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from distributed import Client

import streamhik
from streamhik.runtime import progress
from tools.corpora.tagged import TAGGED, TOPICS, tagged_counts, tagged_table, topic_files
from tools.harness import Run, table, warm
from tools.peers import tagging
from tools.peers.tagging import Ranked
from tools.session import Session, command, local_cluster, megabytes, percent, seconds, work_folder

# The name that `--only` takes, and the title of the row.
PROGRAMS = {
    "streamhik": "streamhik",
    "bounded": "streamhik `--memory 600MB`",
    "raw": "streamhik `--memory 600MB`, from raw text",
    "omikuji1": "Omikuji, one tree",
    "omikuji3": "Omikuji, three trees",
    "pecos": "PECOS XR-Linear",
}
_OURS = ("streamhik", "bounded", "raw")
_TAGS_MEMORY, _TAGS_LIMIT = ("--memory", "600MB"), 600 << 20
_TOPICS_MEMORY, _TOPICS_LIMIT = ("--memory", "2GB"), 2000 << 20
_SMOKE_TOPICS = (1000, 300), (2000, 600)  # rows and labels, which are just enough for a tree


class Tagger(NamedTuple):
    """What one program's training and prediction gave."""

    run: Run
    model_bytes: int
    ranked: Ranked
    note: str = ""


def ranking_scores(top: Sequence[Sequence[str]], truth: Sequence[set[str]]) -> list[float]:
    """P@1, P@3, P@5 and nDCG@5 of each row's best labels. Every row has a true label."""
    hits = np.zeros((len(truth), 5))
    for row, (best, own) in enumerate(zip(top, truth, strict=True)):
        hits[row, : len(best)] = [label in own for label in best]
    gains = 1 / np.log2(np.arange(2, 7))
    ideal = np.cumsum(gains)[[min(len(own), 5) - 1 for own in truth]]
    return [*(hits[:, :k].mean() for k in (1, 3, 5)), np.mean(hits @ gains / ideal)]


def tags(session: Session) -> None:
    programs = [n for n in session.chosen(PROGRAMS) or PROGRAMS if session.peers or n in _OURS]
    header = ["Program", "Seconds", "Time over streamhik's", "Peak MB", "Model, MB"]
    header += ["P@1", "P@3", "P@5", "nDCG@5", "Rows a second", "One row, µs", "Runs"]
    for name in session.chosen(TAGGED) or (["debtags"] if session.smoke else TAGGED):
        with work_folder() as folder:
            jobs = _tagging_jobs(name, folder / "model")
            if not session.smoke:
                _compile(programs, folder / "model")
            results = session.repeat({program: jobs[program] for program in programs})
        rows = [_tagging_row(name, program, results) for program in programs]
        notes = " ".join(found[-1].note for found in results.values() if found[-1].note)
        markdown = f"{table(header, rows)}\n\n{notes}".strip()
        if len(programs) == len(PROGRAMS):
            session.publish(f"tags-{name}", markdown)
        else:  # a part of the table must not replace the whole
            print(f"{name}\n\n{markdown}\n", flush=True)


def _tagging_jobs(name: str, model: Path) -> dict[str, Callable[[], Tagger]]:
    counts = tagged_counts(name)
    data = tagging.prepared(*counts)

    def in_python(program: str, train: Callable[[], Run]) -> Tagger:
        run = train()
        ranked = tagging.ranked(program, data, model)
        return Tagger(run, _remove(model), ranked)

    return {
        "streamhik": partial(in_python, "streamhik", partial(_train, counts[0], model)),
        "bounded": partial(_bounded, *counts, model),
        "raw": partial(_bounded, *tagged_table(name), model, "--label", "tags"),
        "omikuji1": partial(in_python, "omikuji", partial(tagging.train_omikuji, data, model, 1)),
        "omikuji3": partial(in_python, "omikuji", partial(tagging.train_omikuji, data, model, 3)),
        "pecos": partial(in_python, "pecos", partial(tagging.train_pecos, data, model)),
    }


def _compile(programs: Sequence[str], model: Path) -> None:
    """Run our rows on the smallest set, so that no timed run compiles."""
    jobs = _tagging_jobs("debtags", model)
    for program in set(programs) & set(_OURS):
        jobs[program]()


def _bounded(train: Path, test: Path, model: Path, *flags: str) -> Tagger:
    """Train and predict from the command line, within the budget."""
    run = _train(train, model, *flags, *_TAGS_MEMORY, data_limit=_TAGS_LIMIT)
    output = model.with_name("top.csv")
    predict = partial(_predict, test, model, output, *_TAGS_MEMORY, data_limit=_TAGS_LIMIT)
    plain, report = predict()
    best, _ = predict("--top", 5)
    with open(output, encoding="utf-8", newline="") as file:
        top = [row["prediction"].split(",") for row in csv.DictReader(file)]
    note = (
        f"From {'raw text' if flags else 'counts'}, `predict` takes {megabytes([plain, best])} MB"
        f" in that budget, and its micro F1 is {percent(report['micro_f1'])}%."
    )
    return Tagger(run, _remove(model), Ranked(top), note)


def _tagging_row(name: str, program: str, results: dict[str, list[Tagger]]) -> list[object]:
    found = results[program]
    runs, last = [each.run for each in found], found[-1]
    ours = [each.run for each in results.get("streamhik", [])]
    ratio = f"{seconds(runs) / seconds(ours):.2f}x" if ours else ""
    truth = _truth((tagged_table if program == "raw" else tagged_counts)(name)[1])
    # Omikuji takes no seed, so its runs differ.
    scores = np.median([ranking_scores(each.ranked.top, truth) for each in found], axis=0)
    speeds = ["", ""]
    if last.ranked.rows_a_second:
        speeds = [
            f"{median(each.ranked.rows_a_second for each in found):,.0f}",
            f"{median(each.ranked.one_row_seconds for each in found) * 1e6:,.0f}",
        ]
    costs = [f"{seconds(runs):.2f}", ratio, megabytes(runs), f"{last.model_bytes / 1e6:,.1f}"]
    return [PROGRAMS[program], *costs, *map(percent, scores), *speeds, len(runs)]


def _truth(test: Path) -> list[set[str]]:
    csv.field_size_limit(1 << 30)
    with open(test, encoding="utf-8", newline="") as file:
        if test.suffix == ".csv":
            return [set(row["tags"].split(",")) for row in csv.DictReader(file)]
        return [set(line.split(maxsplit=1)[0].split(",")) for line in file]


def topics(session: Session) -> None:
    tenth, whole = _SMOKE_TOPICS if session.smoke else TOPICS.values()
    with work_folder() as folder:
        model = folder / "model"
        if not session.smoke:
            _on_threads(topic_files(*tenth)[1], topic_files(*tenth)[1], model)  # compiles
        jobs = {
            f"{labels:,} labels": partial(_on_threads, *topic_files(rows, labels), model)
            for rows, labels in (tenth, whole)
        }
        small, large = session.repeat(jobs).values()
        two, killed = _on_workers(*topic_files(*tenth), model, rehearse=not session.smoke)

    unit, lines = seconds(each.run for each in small), []
    for sizes, where, found in [
        (tenth, "Threads", small),
        (whole, "Threads", large),
        (tenth, "Two workers", [two]),
        (tenth, "Two workers, one killed", [killed]),
    ]:
        runs, last = [each.run for each in found], found[-1]
        peak = megabytes(runs) if last.run.peak_bytes else ""
        times = [f"{seconds(runs):.1f}", f"{seconds(runs) / unit:.2f}x"]
        result = [f"{last.model_bytes / 1e6:,.1f}", percent(last.precision), len(runs)]
        lines.append([*(f"{count:,}" for count in sizes), where, *times, peak, *result])
    header = ["Synthetic rows", "Labels", "Solved by", "Seconds", "Over the first row's"]
    session.publish("topics", table([*header, "Peak MB", "Model, MB", "P@1", "Runs"], lines))


class _TopicsFit(NamedTuple):
    run: Run
    precision: float
    model_bytes: int


def _on_threads(train: Path, test: Path, model: Path) -> _TopicsFit:
    return _scored(_train(train, model, *_TOPICS_MEMORY, data_limit=_TOPICS_LIMIT), test, model)


def _on_workers(train: Path, test: Path, model: Path, rehearse: bool) -> list[_TopicsFit]:
    """Fit on two workers that are up, and again while one of them is killed."""

    def fit(data: Path) -> Run:
        start = time.perf_counter()
        streamhik.HIKClassifier(memory=_TOPICS_MEMORY[1]).fit(data, multilabel=True).save(model)
        return Run(time.perf_counter() - start, peak_bytes=0, stdout="")

    with local_cluster(2) as client:
        if rehearse:  # loads modules and kernels
            fit(test)
            _remove(model)
        whole = _scored(fit(train), test, model)
        with _losing_a_worker(client):
            run = fit(train)
        return [whole, _scored(run, test, model)]


@contextmanager
def _losing_a_worker(client: Client) -> Iterator[None]:
    """Kill one of the client's workers when a third of the tree's problems are solved."""
    doomed = [min(client.run(os.getpid).values())]

    class Fuse(progress.Bar):
        def __init__(self, left: float) -> None:
            self.left = left

        def advance(self, size: int, rows: int = 0) -> None:
            self.left -= size
            if self.left <= 0 and doomed:
                os.kill(doomed.pop(), signal.SIGKILL)

    @contextmanager
    def watched(name: str, total: int | None) -> Iterator[progress.Bar]:
        yield Fuse(total / 3) if name == "solve nodes" else progress.Bar()

    with progress.shown_by(watched):
        yield
    if doomed:
        raise RuntimeError("the fit ended before a worker was killed")


def _scored(run: Run, test: Path, model: Path) -> _TopicsFit:
    words = [test, model, model.with_name("top"), "--top", 5, *_TOPICS_MEMORY]
    _, report = _predict(*words, data_limit=_TOPICS_LIMIT)
    return _TopicsFit(run, report["precision_at_1"], _remove(model))


def _train(data: Path, model: Path, *flags: str, data_limit: int = 0) -> Run:
    warm(data)
    return command("train", data, model, "--multilabel", *flags, data_limit=data_limit)[0]


def _predict(*words: object, data_limit: int) -> tuple[Run, dict]:
    return command("predict", *words, "--overwrite", data_limit=data_limit)


def _remove(model: Path) -> int:
    """Delete a model's file or folder, and give the bytes that it took."""
    size = sum(path.stat().st_size for path in [model, *model.rglob("*")] if path.is_file())
    shutil.rmtree(model) if model.is_dir() else model.unlink()
    return size
