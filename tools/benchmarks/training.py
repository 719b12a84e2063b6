"""Text to model, whole process: streamhik beside LIBLINEAR, Vowpal Wabbit and SGDClassifier."""

import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from json import loads
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tools import plots
from tools.corpora.dataset import Dataset
from tools.corpora.real import repeated
from tools.harness import Run, table, warm
from tools.peers import linear, sgd, vowpal
from tools.peers.trained import Trained
from tools.session import (
    LIMIT_400MB,
    SMOKE_STRIDE,
    Session,
    accuracy_of,
    command,
    megabytes,
    percent,
    seconds,
    work_folder,
)

HEADER = ["Trainer", "Seconds", "Time over streamhik's", "Peak MB", "Accuracy, %"]
HEADER += ["Passes", "Gap", "Runs"]

_LOOSE_TOLERANCES = (0.3, 0.03)  # the earlier points of streamhik's curve


class Contender(NamedTuple):
    name: str
    train: Callable[[Path], Trained]  # into a new folder
    series: str | None = None  # its line in the plot
    once: bool = False
    in_table: bool = True


class Outcome(NamedTuple):
    contender: Contender
    runs: list[Run]
    curve: list[tuple[float, float]]  # seconds and test accuracy of each model


def trigram(session: Session) -> None:
    data = session.dataset("trigram")
    contenders = _ours_in_full(data)
    cold = partial(_train, data, ["--memory", "400MB"], compiling=True)
    name = "streamhik `--memory 400MB`, first run after installing"
    contenders += [Contender(name, cold, once=True), _ours(data, "--tf", "raw")]
    if session.peers:
        tuned = linear.tuned_flags(data)
        contenders.append(_liblinear(data, "-s 1 -c 1"))
        contenders.append(_liblinear(data, f"-s 1 {tuned}", compact=True))
        contenders += _online_learners(data)
    _compare(session, data, contenders)


def lines(session: Session) -> None:
    data, budget = session.dataset("lines"), ["--memory", "400MB"]
    variants = [], ["--tol", "0.03"], ["--loss", "hinge"]
    contenders = [_ours(data, *budget, *flags, data_limit=LIMIT_400MB) for flags in variants]
    contenders.append(_ours(data))
    for passes in (1, 4) if session.peers else ():
        name = f"Vowpal Wabbit `-b 24 --passes {passes}`, logistic loss, shuffled copy"
        contenders.append(Contender(name, partial(vowpal.train_untuned, data, passes)))
    contenders.append(Contender("`streamhik export` of its store", partial(_export, data)))

    small = Dataset("lines", SMOKE_STRIDE)
    rehearsals = [_ours(small).train, _ours(small, "--loss", "hinge").train]
    rehearsals += [partial(_export, small), _stream_tall_rows]
    session.publish("lines", table(HEADER, _rows(_measure(session, contenders, rehearsals))))


def many_classes(corpus: str, session: Session) -> None:
    data = session.dataset(corpus)
    contenders = _ours_in_full(data)
    if session.peers:
        contenders += [_liblinear(data, f"-s {n} {linear.tuned_flags(data)}") for n in (1, 2)]
        contenders += _online_learners(data)
    _compare(session, data, contenders)


def small_sets(session: Session) -> None:
    rows = []
    for data in (Dataset("scene15"), Dataset("a9a")):
        contenders = [_ours(data)]
        if session.peers:
            contenders.append(_liblinear(data, f"-s 1 {linear.tuned_flags(data)}"))
        rows += [[data.title, *row] for row in _rows(_measure(session, contenders))]
    bibtex = _ours(Dataset("bibtex"), "--multilabel", "--memory", "400MB")
    rows += [["Bibtex (micro F1)", *row] for row in _rows(_measure(session, [bibtex]))]
    session.publish("small", table(["Data", *HEADER], rows))


def _compare(session: Session, data: Dataset, contenders: list[Contender]) -> None:
    outcomes = _measure(session, contenders)
    curves: dict[str, list] = {}
    for contender, _, curve in outcomes:
        if contender.series:
            curves.setdefault(contender.series, []).extend(curve)
    plots.accuracy_against_time(data.title, curves, session.image(f"{data.corpus}-accuracy-time"))
    session.publish(data.corpus, table(HEADER, _rows(outcomes)))


def _measure(
    session: Session,
    contenders: list[Contender],
    rehearsals: Sequence[Callable[[Path], object]] = (),
) -> list[Outcome]:
    """streamhik compiles its kernels in the `rehearsals`, or else in a run of the first row."""
    with work_folder() as folder:

        def attempt(contender: Contender) -> Trained:
            return contender.train(Path(tempfile.mkdtemp(dir=folder)))

        for rehearse in rehearsals or [contenders[0].train]:
            rehearse(Path(tempfile.mkdtemp(dir=folder)))
        results = session.repeat({c.name: partial(attempt, c) for c in contenders if not c.once})
        results |= {c.name: [attempt(c)] for c in contenders if c.once}
        return [_outcome(contender, results[contender.name]) for contender in contenders]


def _outcome(contender: Contender, results: list[Trained]) -> Outcome:
    first = results[0]  # every contender is seeded, so its runs differ only in time
    curve = [
        (median(result.models[n][0] for result in results), first.accuracy(model))
        for n, (_, model) in enumerate(first.models)
    ]
    return Outcome(contender, [result.run for result in results], curve)


def _rows(outcomes: list[Outcome]) -> list[list]:
    rows = []
    for contender, runs, curve in outcomes:
        if contender.in_table:
            report = loads(runs[0].stdout) if runs[0].stdout else {}  # the peers run quietly
            ratio = seconds(runs) / seconds(outcomes[0].runs)
            row = [contender.name, f"{seconds(runs):.2f}", f"{ratio:.2f}x", megabytes(runs)]
            solved = [report["passes"], f"{report['gap']:.1e}"] if "gap" in report else ["", ""]
            rows.append([*row, percent(curve[-1][1]) if curve else "", *solved, len(runs)])
    return rows


def _ours_in_full(data: Dataset) -> list[Contender]:
    early = [_ours(data, "--tol", str(tol)) for tol in _LOOSE_TOLERANCES]
    return [
        _ours(data)._replace(series="streamhik"),
        _ours(data, "--memory", "400MB"),
        *(point._replace(series="streamhik", in_table=False) for point in early),
    ]


def _ours(data: Dataset, *flags: str, data_limit: int = 0) -> Contender:
    name = f"streamhik `{' '.join(flags)}`" if flags else "streamhik"
    return Contender(name, partial(_train, data, list(flags), data_limit=data_limit))


def _train(
    data: Dataset, flags: list[str], folder: Path, compiling: bool = False, data_limit: int = 0
) -> Trained:
    env = {"NUMBA_CACHE_DIR": str(folder / "numba")} if compiling else None
    model = folder / "model"
    warm(data.text("train"))
    words = ["train", data.text("train"), model, *flags, "--scratch", folder]
    result, _ = command(*words, env=env, data_limit=data_limit)
    key = "micro_f1" if "--multilabel" in flags else "accuracy"
    score = partial(accuracy_of, test=data.text("test"), key=key)
    return Trained(result, [(result.seconds, model)], score)


def _stream_tall_rows(folder: Path) -> None:
    """A few seconds' work that does not fit its budget, and so needs the kernels of streaming."""
    flags = ["--memory", "320MB", "--tol", "0.1", "--scratch", folder]
    command("train", repeated("a9a", 60), folder / "model", *flags)


def _export(data: Dataset, folder: Path) -> Trained:
    """A row with a time and no model."""
    store, text = data.store("train"), folder / "exported.svm"
    warm(store)
    result, _ = command("export", store, text)
    text.unlink()  # gigabytes a run
    return Trained(result, [], lambda _: float("nan"))


def _liblinear(data: Dataset, flags: str, compact: bool = False) -> Contender:
    text = data.compact_text if compact else data.text
    name = f"LIBLINEAR `{flags}`" + (", compact file" if compact else "")
    train = partial(linear.train, flags, text("train"), text("test"))
    return Contender(name, train, series=name.replace("`", ""))


def _online_learners(data: Dataset) -> list[Contender]:
    vw, sk = vowpal.settings(data), sgd.settings(data)
    vw_name = f"Vowpal Wabbit `-l {vw['rate']:g} --passes {vw['passes']}`, {vw['loss']} loss"
    sk_name = f"SGDClassifier `alpha={sk['alpha']:.1e}`, passes: {sk['passes']}"
    sk_name += ", averaged" * sk["average"] + ", unit rows" * sk["unit_rows"]
    return [
        Contender(f"{vw_name}, compact file", partial(vowpal.train, data), "Vowpal Wabbit"),
        Contender(f"{sk_name}, compact file", partial(sgd.train, data), "SGDClassifier"),
    ]
