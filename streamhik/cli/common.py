"""What all commands share: how they report, and where they run."""

import json
import logging
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, NamedTuple

import click

from streamhik.cli.display import stderr_display
from streamhik.options import Options
from streamhik.runtime import progress
from streamhik.runtime.errors import StreamhikError, warn
from streamhik.runtime.printable import printable
from streamhik.solvers.certificate import Certificate

COUNT = click.IntRange(min=1)


class Result(NamedTuple):
    """What a command has to say: `fields` with `--json`, and otherwise `text`."""

    fields: dict[str, Any]
    text: str
    output: str | None = None  # where the command's data went
    is_answer: bool = False  # nothing else comes of the command, so `-q` does not hide it


def output_options(command: Callable[..., Result]) -> Callable[..., None]:
    """Add `-q` and `--json`, show progress while `command` runs, and print its result."""

    @click.option("-q", "--quiet", is_flag=True, help="Print only answers, warnings and errors.")
    @click.option("--json", "as_json", is_flag=True, help="Print the summary as one JSON object.")
    @wraps(command)
    def reporting(quiet: bool, as_json: bool, **arguments: Any) -> None:
        with progress.shown_by(None if quiet else stderr_display()):
            result = command(**arguments)
        err = result.output in ("-", "/dev/stdout")  # the data has taken stdout
        if as_json:
            fields = json.dumps(result.fields, default=lambda array: array.tolist())
            click.echo(fields, err=err)
        elif result.is_answer or not quiet:
            click.echo("\n".join(map(printable, result.text.split("\n"))), err=err)

    return reporting


threads_option = click.option(
    "--threads",
    type=COUNT,
    metavar="N",
    help="Threads that work in this process.  [default: $OMP_NUM_THREADS, or every core]",
)


def job_options(command: Callable[..., Result]) -> Callable[..., None]:
    """Add the flags of a job that can run on a cluster, and keep that open while it runs."""

    @threads_option
    @output_options
    @click.option(
        "--workers",
        type=COUNT,
        metavar="N",
        help="Start a Dask cluster of N one-thread processes on this machine.",
    )
    @click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    @wraps(command)
    def clustered(workers: int | None, scheduler: str | None, **arguments: Any) -> Result:
        if workers is None and scheduler is None:
            return command(**arguments)
        if workers is not None and scheduler is not None:
            raise click.UsageError("give --workers or --scheduler, not both")
        with _client(workers, scheduler):
            return command(**arguments)

    return clustered


def checkpoint_folder(model: str, scratch: str | None) -> str:
    """Name a local folder that a later run for the same model will find again."""
    import hashlib
    import tempfile

    from streamhik.files.paths import absolute, is_stream, is_url

    if not is_stream(model) and not is_url(absolute(model)):
        return f"{absolute(model)}.checkpoint"
    name = hashlib.sha256(model.encode()).hexdigest()[:16]
    return os.path.join(scratch or tempfile.gettempdir(), f"streamhik-{name}.checkpoint")


def warn_if_short(certificate: Certificate, options: Options) -> None:
    if not certificate.converged:
        warn(certificate.shortfall(options.tol, options.max_passes))


def aligned(rows: list[tuple[str, Any]]) -> str:
    """Lay names and values out in two columns."""
    width = max(len(name) for name, _ in rows)
    return "\n".join(f"{name:<{width}}  {value}" for name, value in rows)


@contextmanager
def _client(workers: int | None, scheduler: str | None) -> Iterator[None]:
    from distributed import Client, KilledWorker
    from distributed.client import FutureCancelledError

    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # we report failures, once
    if workers is not None:
        client = Client(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health page has a port
            silence_logs=logging.CRITICAL,
        )
        client.run(_leave_ctrl_c_to_the_client)
    else:
        try:
            client = Client(scheduler, timeout=10)
        except (OSError, ValueError) as error:
            raise StreamhikError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        try:
            yield
        except KilledWorker:
            raise StreamhikError("one task killed several workers; give them more memory") from None
        except FutureCancelledError as error:
            raise StreamhikError(f"the cluster dropped the work: {error.reason}") from None


def _leave_ctrl_c_to_the_client() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def warn_of_one_class(rows: str, logistic: bool = False) -> None:
    """Warn that all rows get one class. Class weights would bend a logistic model's odds."""
    first = "ask for --probabilities" if logistic else "train with --class-weight balanced"
    warn(f"every {rows} gets the same class; {first}, or predict with another --threshold")
