"""A model in service: one row at a time, many labels, and batch after batch."""

import timeit
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np
from sklearn.svm import LinearSVC

import streamhik
from tools.corpora.tables import SETS
from tools.harness import table
from tools.peers import vowpal
from tools.session import Session, accuracy_of, command, megabytes, percent, work_folder

_CALLS = 2000
_LABELS, _FEATURES, _TAGGED_ROWS = 5000, 100_000, 20_000
_BATCHES = 20


def rows(session: Session) -> None:
    X, y, (held,), _ = SETS["news20"]()
    train, labels, test = X[~held], y[~held], X[held]
    linear = LinearSVC(C=2**-7).fit(train, labels)
    linear.coef_ = np.asfortranarray(linear.coef_)
    with work_folder() as folder:
        path, short = folder / "model", folder / "short.svm"
        streamhik.HIKClassifier().fit(train, labels).save(path)
        model, size = streamhik.load(path), path.stat().st_size
        ids = np.random.default_rng(0).integers(1, X.shape[1], session.rows(2_000_000))
        short.write_text("".join(f"{i % 20} {i}:1\n" for i in ids.tolist()))
        bounded, _ = command(
            "predict", short, path, folder / "out", "--scores", "--memory", "320MB"
        )
    calls = {"streamhik": model.predict, "`LinearSVC`": linear.predict}
    lines = []
    for title, rows, count in (("One row, µs", test[5], _CALLS), ("All test rows, ms", test, 5)):
        jobs = {name: partial(_timed, call, rows, count) for name, call in calls.items()}
        ours, theirs = (median(each) for each in session.repeat(jobs).values())
        unit = 1e6 if rows.shape[0] == 1 else 1e3
        lines.append([title, f"{ours * unit:.0f}", f"{theirs * unit:.0f}", f"{theirs / ours:.2f}x"])
    more = (
        f"The model's file takes {size / 1e6:.1f} MB. {len(ids):,} rows of one feature each, with"
        f" `--scores --memory 320MB`, take {bounded.seconds:.0f} s and {megabytes([bounded])} MB."
    )
    session.publish("serving", f"{table(['Call', *calls, 'Its time over ours'], lines)}\n\n{more}")


def labels(session: Session) -> None:
    lines = []
    with work_folder() as folder:
        count, made = session.rows(_LABELS), (folder / "train.svm", folder / "test.svm")
        for seed, (path, rows) in enumerate(zip(made, (1, 1 / 4), strict=True)):
            path.write_text("".join(_tagged(session.rows(int(rows * _TAGGED_ROWS)), count, seed)))
        sets = {f"Synthetic, {count:,} labels": made}
        if session.publishing:
            sets["Bibtex"] = tuple(map(session.dataset("bibtex").text, ("train", "test")))
        for title, (train, test) in sets.items():
            model, memory = folder / "model", ["--memory", "1GB"]
            fit, _ = command("train", train, model, "--multilabel", *memory)
            used, found = command(
                "predict", test, model, folder / "out", "--overwrite", "--top", 5, *memory
            )
            cells = [
                cell for run in (fit, used) for cell in (f"{run.seconds:.1f}", megabytes([run]))
            ]
            precision = [percent(found[f"precision_at_{k}"]) for k in (1, 5)]
            lines.append([title, *cells, f"{model.stat().st_size / 1e6:,.1f}", *precision])
    header = [
        "Data",
        "Train, s",
        "Peak MB",
        "Predict, s",
        "Peak MB",
        "Model, MB",
        "P@1, %",
        "P@5, %",
    ]
    session.publish("labels", table(header, lines))


def batches(session: Session) -> None:
    X, y, (held,), _ = SETS["news20"]()
    order, lines = np.random.default_rng(0).permutation(np.flatnonzero(~held)), []
    for count in (1, 4, _BATCHES):
        model, start = streamhik.HIKClassifier(), timeit.default_timer()
        for part in np.array_split(order, count):
            model.partial_fit(X[part], y[part], classes=np.unique(y))
        took, score = timeit.default_timer() - start, model.score(X[held], y[held])
        lines.append(["news20", "`partial_fit`", count, f"{took:.1f}", percent(score)])

    data = session.dataset("lines")
    with work_folder() as folder:
        model, took = folder / "hik.model", 0.0
        for number, part in enumerate(_cut(vowpal.plain_examples(data, "train"), folder)):
            took += command("train", part, model, *["--from", model] * bool(number))[0].seconds
        score = accuracy_of(model, data.text("test"))
        lines.append([data.title, "`train --from`", _BATCHES, f"{took:.1f}", percent(score)])
        if session.peers:
            peer = vowpal.train_untuned(data, 1, folder)
            figures = f"{peer.run.seconds:.1f}", percent(peer.accuracy(folder / "model"))
            lines.append([data.title, "Vowpal Wabbit, one pass", "", *figures])
    session.publish(
        "batches", table(["Data", "Trainer", "Batches", "Seconds", "Accuracy, %"], lines)
    )


def _timed(call, rows, count: int) -> float:
    call(rows)
    return timeit.timeit(partial(call, rows), number=count) / count


def _tagged(rows: int, labels: int, seed: int) -> Iterator[str]:
    """A row has up to three labels, some of the 30 words of each, and 15 random words."""
    words = np.random.default_rng(2012).integers(1, _FEATURES, (labels, 30))
    rng, chances = np.random.default_rng(seed), 1 / (np.arange(labels) + 50)
    for row, drawn in enumerate(rng.choice(labels, (rows, 2), p=chances / chances.sum())):
        own = np.unique([*drawn, row % labels])
        said = np.append(
            words[own][rng.random((len(own), 30)) < 0.3], rng.integers(1, _FEATURES, 15)
        )
        pairs = map("{}:{}".format, *np.unique(said, return_counts=True))
        yield f"{','.join(map(str, own))} {' '.join(pairs)}\n"


def _cut(examples: Path, folder: Path) -> Iterator[Path]:
    """The rows that Vowpal Wabbit reads, in its order, as one LIBSVM file after another."""
    with open(examples, "rb") as lines:
        size = -(-sum(1 for _ in lines) // _BATCHES)
        lines.seek(0)
        for _ in range(_BATCHES):
            (folder / "batch.svm").write_bytes(b"".join(islice(lines, size)).replace(b" |", b""))
            yield folder / "batch.svm"
