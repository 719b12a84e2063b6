"""The cases of the part `wide`. Run as a script, it times those that standard input names.

It uses only public names, and nothing of `tools`, so that it can run any checkout.
"""

import json
import os
import resource
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import streamhik

TABLES = ("numbers.csv", "categories.csv", "dates.csv", "text.csv", "all.parquet", "all.jsonl")
FILES = ("counts.svm", "cells.h5ad", *TABLES, "store")
KINDS = (*FILES, "frame", "sparse", "dense")
FEW = ("counts.svm", "categories.csv")
MATRICES = ("sparse", "dense")
_DATA_LIMIT = 6 << 30  # so that a case that needs too much fails, and spares the machine
_VIEW_ROWS = 1000  # at most, for work that grows with the pairs of rows


class Input:
    """Rows of one kind and size. What is made from them is made once, when a case needs it."""

    def __init__(self, folder: Path, kind: str) -> None:
        self.kind, self.folder, self.path = kind, folder, folder / kind
        self.out = Path(f"{folder.name}-{kind}").resolve()
        self.out.mkdir()
        labelled = kind in (*TABLES, "cells.h5ad")
        self.reading: dict[str, Any] = {"label": "y"} if labelled else {}
        if kind == "store":
            self.path = self.out / "rows.zarr"
            streamhik.convert(folder / "counts.svm", self.path)
        self.X, self.y = (self.path, None) if kind in FILES else self._in_memory()
        self.row = None if kind in FILES else self.X[:1]

    def _in_memory(self) -> tuple[Any, Any]:
        import pandas as pd
        from sklearn.datasets import load_svmlight_file

        if self.kind == "sparse":
            return load_svmlight_file(str(self.folder / "counts.svm"))
        frame = pd.read_parquet(self.folder / "all.parquet")
        y = frame.pop("y").to_numpy()
        return frame if self.kind == "frame" else frame.select_dtypes("number").to_numpy(), y

    def fit(self, estimator: str = "HIKClassifier", **parameters: Any) -> Any:
        return getattr(streamhik, estimator)(**parameters).fit(self.X, self.y, **self.reading)

    @cached_property
    def model(self) -> Any:
        return self.fit()

    @cached_property
    def logistic(self) -> Any:
        return self.fit(loss="logistic")

    @cached_property
    def regressor(self) -> Any:
        return self.fit("HIKRegressor")

    @cached_property
    def saved(self) -> Path:
        self.model.save(self.out / "saved.model")
        return self.out / "saved.model"

    @cached_property
    def views(self) -> tuple[list, Any]:
        X = abs(self.X[:_VIEW_ROWS])
        return [X[:, ::2], X[:, 1::2]], self.y[:_VIEW_ROWS]

    @cached_property
    def kernels(self) -> Any:
        return streamhik.MultiKernelClassifier().fit(*self.views)

    @cached_property
    def tags(self) -> Any:
        return streamhik.TagTransfer().fit(self.views[0], [[y] for y in self.views[1]])

    def words(self, command: str) -> list[str]:
        model = self.saved if "{model}" in command else None
        label = "--label=y" * bool(self.reading)
        words = command.split()
        filled = (w.format(data=self.path, model=model, out=self.out, label=label) for w in words)
        return [*filter(None, filled)]


def _match(i: Input) -> Any:
    first, second = (streamhik.gram(view) for view in i.views[0])
    return streamhik.HistogramMatcher().fit_transform(first, second).compute()


CALLS: dict[str, tuple[tuple[str, ...], Callable[[Input], object]]] = {
    "fit": (KINDS, Input.fit),
    "fit with C": (("numbers.csv", "frame", *MATRICES), partial(Input.fit, C=0.1)),
    "fit logistic": (MATRICES, partial(Input.fit, loss="logistic")),
    "fit regressor": (MATRICES, partial(Input.fit, estimator="HIKRegressor")),
    "fit crosses": (("dense",), partial(Input.fit, crosses="auto")),
    "fit tune": (("sparse",), partial(Input.fit, tune=True)),
    "partial_fit": (KINDS, lambda i: deepcopy(i.model).partial_fit(i.X, i.y, **i.reading)),
    "cross_validate": (MATRICES, lambda i: streamhik.cross_validate(i.X, i.y)),
    "predict": (KINDS, lambda i: i.model.predict(i.X)),
    "predict a row": (("frame", *MATRICES), lambda i: i.model.predict(i.row)),
    "predict regressor": (MATRICES, lambda i: i.regressor.predict(i.X)),
    "predict_proba": (MATRICES, lambda i: i.logistic.predict_proba(i.X)),
    "decision_function": (KINDS, lambda i: i.model.decision_function(i.X)),
    "score": (KINDS, lambda i: i.model.score(i.X, i.y)),
    "explain": (KINDS, lambda i: i.model.explain(i.X, 50)),
    "contributions": (("dense", *TABLES[:3]), lambda i: i.model.contributions(i.X)),
    "top_features": (KINDS, lambda i: i.model.top_features()),
    "curve": (MATRICES, lambda i: i.model.curve(1)),
    "plot_curves": (("frame",), lambda i: i.model.plot_curves()),
    "plot_gap": (("frame",), lambda i: i.model.plot_gap()),
    "save": (KINDS, lambda i: i.model.save(i.out / "model")),
    "load": (KINDS, lambda i: streamhik.load(i.saved)),
    "export SQL": (TABLES[:3], lambda i: i.model.export(i.out / "m.sql", overwrite=True)),
    "export ONNX": (MATRICES, lambda i: i.model.export(i.out / "m.onnx", overwrite=True)),
    "write_store": (
        ("frame", *MATRICES),
        lambda i: streamhik.write_store(i.out / "s.zarr", [(i.X, i.y)], overwrite=True),
    ),
    "verify": (("store",), lambda i: streamhik.open_store(i.path).verify()),
    "summarize": (MATRICES, lambda i: streamhik.summarize(streamhik.gram(i.views[0][0]))),
    "HistogramMatcher": (("dense",), _match),
    "MultiKernel fit": (("dense",), lambda i: streamhik.MultiKernelClassifier().fit(*i.views)),
    "MultiKernel predict": (MATRICES, lambda i: i.kernels.predict(i.views[0])),
    "TagTransfer predict": (("dense",), lambda i: i.tags.predict(i.views[0])),
}
COMMANDS = {
    "--help": (("counts.svm",), "--help"),
    "convert": (FILES, "convert {data} {out}/s.zarr {label} --overwrite"),
    "train": (FILES, "train {data} {out}/model {label}"),
    "predict": (FILES, "predict {data} {model} {out}/lines --overwrite"),
    "predict --reasons": (FEW, "predict {data} {model} {out}/p.csv --reasons=3 --overwrite"),
    "cv": (FEW, "cv {data} {label}"),
    "info MODEL": (FILES, "info {model}"),
    "info STORE": (("store",), "info {data}"),
    "explain": (FILES, "explain {model}"),
    "explain --row": (FEW, "explain {model} {data} --row=50"),
    "export MODEL": (("categories.csv",), "export {model} {out}/m.sql --overwrite"),
    "export STORE": (("store",), "export {data} {out}/rows.svm --overwrite"),
    "calibrate": (("store",), "calibrate {data} {out}/c --kernel=hik,linear --landmarks=50"),
}
# A new process costs most of a second, so it is timed on few kinds, and on the fewest rows.
_STARTED = {"counts.svm", "store", "categories.csv"}


def _in_process(command: str, i: Input) -> None:
    from streamhik.cli.main import streamhik as main

    main.main(i.words(command), standalone_mode=False)


def _in_new_process(command: str, i: Input) -> None:
    words = [sys.executable, "-m", "streamhik", *i.words(command)]
    subprocess.run(words, check=True, capture_output=True)


def cases(smallest: bool) -> Iterator[tuple[str, str, Callable[[Input], object]]]:
    """Each case's name, its kind of input, and its work."""
    for name, (kinds, call) in CALLS.items():
        yield from ((name, kind, call) for kind in kinds)
    for name, (kinds, command) in COMMANDS.items():
        for kind in kinds:
            yield f"streamhik {name}", kind, partial(_in_process, command)
            if smallest and kind in _STARTED and (kind != "store" or len(kinds) == 1):
                yield f"start streamhik {name}", kind, partial(_in_new_process, command)


def _clocks() -> tuple[float, float]:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime


def serve() -> None:
    """Answer each request with its wall and processor seconds, or with its error."""
    resource.setrlimit(resource.RLIMIT_DATA, (_DATA_LIMIT, _DATA_LIMIT))
    warnings.simplefilter("ignore")
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # so that what a command prints is no answer
    work, opened = {(name, kind): call for name, kind, call in cases(True)}, cache(Input)
    for name, kind, folder in map(json.loads, sys.stdin):
        answer: object
        try:
            rows = opened(Path(folder), kind)
            before = _clocks()
            work[name, kind](rows)
            answer = [end - start for start, end in zip(before, _clocks(), strict=True)]
        except Exception as error:
            answer = repr(error)
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve()
