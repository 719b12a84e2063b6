"""Prediction for the trigram corpus's test rows, whole process."""

from functools import partial

from tools.harness import STREAMHIK, run, table, warm
from tools.peers import linear
from tools.session import Session, command, megabytes, seconds, work_folder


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
