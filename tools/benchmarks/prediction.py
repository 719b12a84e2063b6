"""Prediction for the trigram corpus's test rows, whole process."""

from functools import partial
from pathlib import Path

from tools.corpora.interacting import synthetic_table
from tools.harness import STREAMHIK, Run, run, table, warm
from tools.peers import linear
from tools.session import LIMIT_400MB, Session, command, megabytes, seconds, work_folder

_REASONED_ROWS = 10_000_000


def main(session: Session) -> None:
    data = session.dataset("trigram")
    with work_folder() as folder:
        model, labels = folder / "model", folder / "labels"
        command("train", data.store("train"), model)
        predict = [STREAMHIK, "predict", "-q", "--overwrite"]
        commands = {
            "streamhik, from a store": [*predict, data.store("test"), model, labels],
            "streamhik, from text": [*predict, data.text("test"), model, labels],
        }
        for words in commands.values():
            run(words)  # compiles, if that is still to do
        if session.peers:
            for name, text in (("text", data.text), ("the compact file", data.compact_text)):
                weights = data.derived(
                    f"{text.__name__}.liblinear.model",
                    lambda path, text=text: run([linear.program("train"), text("train"), path]),
                )
                warm(text("test"), weights)
                words = [linear.program("predict"), text("test"), weights, folder / "peer-labels"]
                commands[f"`liblinear-predict`, from {name}"] = words
        results = session.repeat({name: partial(run, words) for name, words in commands.items()})

    from_store, from_text, *_ = map(seconds, results.values())
    header = ["Predictor", "Seconds", "Time over ours from a store", "Time over ours from text"]
    rows = []
    for name, runs in results.items():
        took = seconds(runs)
        ratios = [f"{took / from_store:.2f}x", f"{took / from_text:.2f}x"]
        rows.append([name, f"{took:.2f}", *ratios, megabytes(runs), len(runs)])
    session.publish("predict", table([*header, "Peak MB", "Runs"], rows))


def reasons(session: Session) -> None:
    """On the synthetic table of the crosses' benchmark."""
    data = synthetic_table("train", session.rows(_REASONED_ROWS))
    few = synthetic_table("test", session.rows(200_000))
    cases = {"`predict`": [], "`predict --reasons 3`": ["--reasons", 3]}
    with work_folder() as folder:

        def predict(rows: Path, flags: list) -> Run:
            words = ["predict", rows, folder / "model", folder / "out.csv", *flags, "--overwrite"]
            return command(*words, "--memory", "400MB", data_limit=LIMIT_400MB)[0]

        command("train", few, folder / "model")
        command("predict", few, folder / "model", folder / "out.csv", "--reasons", 1)  # compiles
        warm(data)
        results = session.repeat({name: partial(predict, data, f) for name, f in cases.items()})
    plain = seconds(results["`predict`"])
    rows = [
        [name, f"{seconds(runs):.1f}", f"{seconds(runs) / plain:.2f}x", megabytes(runs), len(runs)]
        for name, runs in results.items()
    ]
    header = ["Command", "Seconds", "Time over plain prediction", "Peak MB", "Runs"]
    session.publish("reasons", table(header, rows))
