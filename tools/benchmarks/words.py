"""Raw text and a click log, from CSV to a saved model."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tools.corpora.clicks import HELD_OUT, SIZES, click_examples, click_table
from tools.corpora.texts import text_table
from tools.harness import Run, run, table, warm
from tools.peers import fasttext, vowpal
from tools.session import Session, accuracy_of, command, megabytes, percent, seconds, work_folder

_USUAL_TEXTS = ("banking77", "sms", "files")
_ALL_TEXTS = (*_USUAL_TEXTS, "lines")
SETS = (*_ALL_TEXTS, *SIZES)

_FASTTEXT_TUNED = "-epoch 25 -lr 1 -wordNgrams 2"
_FASTTEXT_ON_LINES = "-wordNgrams 2"  # where it diverges with the others
_TFIDF = [sys.executable, "-m", "tools.peers.tfidf_process"]
_BUDGET = ("--memory", "600MB")
_DATA_LIMIT = 600 << 20
_LARGE = 100_000_000  # bytes of text, from which the budget makes a difference
_SMOKE_STRIDE = 1000

# What is timed, and then the score of what it left.
Entrants = dict[str, tuple[Callable[[], Run], Callable[[], str]]]


def text(session: Session) -> None:
    names = ["babble"] if session.smoke else session.chosen(_ALL_TEXTS) or _USUAL_TEXTS
    for name in names:
        train, test = text_table(name)
        with work_folder() as folder:
            _train(test, folder / "model")  # compiles
            warm(train)
            tuned = _FASTTEXT_ON_LINES if name == "lines" else _FASTTEXT_TUNED
            rows = _race(session, _text_entrants(session, train, test, folder, tuned))
        session.publish(f"text-{name}", table(_header("Accuracy, %"), rows))


def _text_entrants(session: Session, train: Path, test: Path, folder: Path, tuned: str) -> Entrants:
    entrants: Entrants = {}
    for flags in [(), _BUDGET] if train.stat().st_size > _LARGE else [()]:
        ours = folder / f"model{len(flags)}"
        entrants[f"streamhik `{' '.join(flags)}`" if flags else "streamhik"] = (
            partial(_train, train, ours, *flags, data_limit=_DATA_LIMIT * bool(flags)),
            lambda ours=ours: percent(accuracy_of(ours, test)),
        )
    if not session.peers:
        return entrants
    for number, (name, flags) in enumerate({"fastText": "", f"fastText `{tuned}`": tuned}.items()):
        model = folder / f"fasttext{number}"
        entrants[name] = (
            partial(fasttext.train, train, flags, model, session.cap),
            lambda model=model: percent(fasttext.accuracy(model, test)),
        )
    pipeline = folder / "pipeline"
    entrants["tf-idf and `LinearSVC`"] = (
        partial(run, [*_TFIDF, "train", train, pipeline], cap=session.cap),
        lambda: percent(float(run([*_TFIDF, "test", test, pipeline]).stdout)),
    )
    return entrants


def clicks(session: Session) -> None:
    stride = _SMOKE_STRIDE if session.smoke else 1
    rows = []
    for size in session.chosen(SIZES) or SIZES:
        count = SIZES[size] // stride
        with work_folder() as folder:
            entrants = _click_entrants(session, count, HELD_OUT // stride, folder)
            rows += [[f"{count:,}", *row] for row in _race(session, entrants)]
    session.publish("clicks", table(["Training rows", *_header("Log loss")], rows))


def _click_entrants(session: Session, count: int, held_out: int, folder: Path) -> Entrants:
    train = click_table("train", count)
    test = click_table("test", held_out)
    ours = folder / "model"
    report = {}

    def fit(data: Path) -> Run:
        warm(data)
        return _train(data, ours, "--loss", "logistic", *_BUDGET, data_limit=_DATA_LIMIT)

    def predict() -> Run:
        words = ["predict", test, ours, folder / "labels", "--overwrite", *_BUDGET]
        result, summary = command(*words, data_limit=_DATA_LIMIT)
        report.update(summary)
        return result

    fit(click_table("train", min(count, 20_000)))  # compiles
    predict()
    entrants: Entrants = {
        "streamhik": (partial(fit, train), lambda: f"{report['log_loss']:.4f}"),
        f"streamhik `predict`, {held_out:,} rows": (predict, lambda: ""),
    }
    if not session.peers:
        return entrants
    examples = click_examples("train", count)
    held = click_examples("test", held_out)
    for passes, name in {1: "one pass", 4: "four passes"}.items():
        model = folder / f"vowpal{passes}"
        entrants[f"Vowpal Wabbit, {name}"] = (
            partial(vowpal.learn_logistic, examples, passes, model, session.cap),
            lambda model=model: f"{vowpal.log_loss(model, held):.4f}",
        )
    return entrants


def _train(data: Path, model: Path, *flags: str, data_limit: int = 0) -> Run:
    words = ["train", data, model, "--label", "label", "--overwrite", *flags]
    return command(*words, data_limit=data_limit)[0]


def _header(score: str) -> list[str]:
    return ["Program", "Seconds", "Time over streamhik's", "Peak MB", score, "Runs"]


def _race(session: Session, entrants: Entrants) -> list[list[object]]:
    results = session.repeat({name: job for name, (job, _) in entrants.items()})
    ours = seconds(results["streamhik"])
    rows = []
    for name, runs in results.items():
        # A run that was stopped may have spoilt the model of an earlier one.
        stopped = any(each.stopped for each in runs)
        took = session.cap if stopped else seconds(runs)
        costs = [
            f"{took:g} s" if stopped else f"{took:.2f}",
            f"{took / ours:.2f}x",
            megabytes(runs),
        ]
        if stopped:
            rows.append([name, *(f"over {cost}" for cost in costs), "", len(runs)])
        else:
            rows.append([name, *costs, entrants[name][1](), len(runs)])
    return rows
