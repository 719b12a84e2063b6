"""An output's name chooses its format."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import click

from streamhik.cli.predictions.asked import Asked
from streamhik.cli.predictions.lines import Lines
from streamhik.files.compression import compression_of
from streamhik.models.metrics.rule import Rule
from streamhik.models.model import Model, Scored
from streamhik.runtime.errors import StreamhikError

_DELIMITERS = {"csv": ",", "tsv": "\t", "tab": "\t"}
_BINARY = ("parquet", "pq", "h5ad")
_OTHERS = (
    "7z arrow avro db duckdb feather h5 hdf5 html ipc json jsonl loom mat mtx ndjson npy npz ods"
    " onnx orc pdf pickle pkl png rds sql sqlite svg tar tgz xls xlsx xml yaml zarr zip"
)


class Format(Protocol):
    rule: Rule

    def content(self, scored: Scored) -> Any:
        """Turns scored rows into what the writer takes. Any thread or worker may call this."""

    def writing(self, output: str) -> AbstractContextManager[Callable[[Any], None]]:
        """Gives a writer, which takes the contents in order. A failure leaves no output."""


def format_for(
    output: str, asked: Asked, rule: Rule, model: Model | None = None, data: Sequence[str] = ()
) -> Format:
    rule = asked.applied(rule)
    packed = compression_of(output) and not output.lower().endswith(".tgz")
    name = os.path.splitext(output)[0] if packed else output.rstrip("/")
    suffix = os.path.splitext(name)[1][1:].lower()
    if suffix in _OTHERS.split() or (packed and suffix in _BINARY):
        raise StreamhikError(
            f"{output}: predictions cannot be written in that format;"
            " name the output .csv, .tsv, .parquet or .h5ad, or .txt for plain lines"
        )
    if suffix not in (*_DELIMITERS, *_BINARY):
        if asked.keep or asked.reasons:
            flag = "--keep" if asked.keep else "--reasons"
            raise StreamhikError(f"{flag} needs an OUTPUT named .csv, .tsv or .parquet")
        if asked.scores and asked.probabilities:
            raise click.UsageError("give --scores or --probabilities, not both, or write a table")
        columns = "scores" if asked.scores else "probabilities" if asked.probabilities else None
        return Lines(rule, columns)
    from streamhik.cli.predictions import tables

    if suffix in _DELIMITERS:
        return tables.Delimited(rule, asked, model, _DELIMITERS[suffix])
    if suffix == "h5ad":
        return tables.AnnDataCopy(rule, asked, model, data)
    return tables.Parquet(rule, asked, model)
