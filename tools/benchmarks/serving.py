"""A model in service: one row at a time, and batch after batch."""

import timeit
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import streamhik
from tools.corpora.tables import SETS
from tools.harness import table
from tools.peers import vowpal
from tools.session import Session, accuracy_of, command, megabytes, percent, work_folder

_CALLS = 2000
_BATCHES = 20


def rows(session: Session) -> None:
    X, y, (held,), _ = SETS["news20"]()
    train, labels, test = X[~held], y[~held], X[held]
    linear = LinearSVC(C=2**-7).fit(train, labels)
    weighed = make_pipeline(TfidfTransformer(sublinear_tf=True), LinearSVC()).fit(train, labels)
    for peer in (linear, weighed[-1]):
        peer.coef_ = np.asfortranarray(peer.coef_)
    with work_folder() as folder:
        path, short = folder / "model", folder / "short.svm"
        streamhik.HIKClassifier().fit(train, labels).save(path)
        model, size = streamhik.load(path), path.stat().st_size
        ids = np.random.default_rng(0).integers(1, X.shape[1], session.rows(2_000_000))
        short.write_text("".join(f"{i % 20} {i}:1\n" for i in ids.tolist()))
        bounded, _ = command(
            "predict", short, path, folder / "out", "--scores", "--memory", "350MB"
        )
    models = {
        "streamhik": model,
        "tf-idf and `LinearSVC`": weighed,
        'streamhik `tf="raw"`': streamhik.HIKClassifier(tf="raw").fit(train, labels),
        "`LinearSVC`": linear,
    }
    columns = {"Model": [*models]}
    columns["Accuracy, %"] = [percent(each.score(test, y[held])) for each in models.values()]
    for title, rows, count in (("One row, µs", test[5], _CALLS), ("All test rows, ms", test, 5)):
        jobs = {name: partial(_timed, each.predict, rows, count) for name, each in models.items()}
        times = [median(each) for each in session.repeat(jobs).values()]
        unit = 1e6 if rows.shape[0] == 1 else 1e3
        columns[title] = [f"{each * unit:.0f} ({each / times[0]:.2f}x)" for each in times]
    more = (
        f"The default model's file takes {size / 1e6:.1f} MB. {len(ids):,} rows of one feature"
        f" each, with `--scores --memory 350MB`, take {bounded.seconds:.0f} s and"
        f" {megabytes([bounded])} MB."
    )
    session.publish(
        "serving", f"{table([*columns], [*zip(*columns.values(), strict=True)])}\n\n{more}"
    )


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


def _cut(examples: Path, folder: Path) -> Iterator[Path]:
    """The rows that Vowpal Wabbit reads, in its order, as one LIBSVM file after another."""
    with open(examples, "rb") as lines:
        size = -(-sum(1 for _ in lines) // _BATCHES)
        lines.seek(0)
        for _ in range(_BATCHES):
            (folder / "batch.svm").write_bytes(b"".join(islice(lines, size)).replace(b" |", b""))
            yield folder / "batch.svm"
