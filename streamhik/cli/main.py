"""The `streamhik` command: finds the subcommand, and turns every failure into one line."""

import atexit
import gc
import os
import signal
import sys
import warnings
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

import click

from streamhik import __version__
from streamhik.cli import signals
from streamhik.runtime.errors import StreamhikError, naming_flags
from streamhik.runtime.memory import share_freed_memory
from streamhik.runtime.printable import printable

# Each is the function of that name in the module of that name, imported only when it is run.
COMMANDS = {
    "convert": "Convert LIBSVM text, a table or AnnData to a store.",
    "export": "Write a model as SQL or ONNX, or a store as LIBSVM text.",
    "info": "Describe a store, a model or a calibration.",
    "train": "Train a model.",
    "predict": "Predict a label for each row.",
    "cv": "Choose C by cross-validation.",
    "explain": "Show which features matter to a model, or to one prediction.",
    "calibrate": "Match and combine the kernels of several views.",
    "demo": "Convert, train and predict on real data, with no download.",
}
_USES_BLAS = {"calibrate"}
_HELP = {"help_option_names": ["-h", "--help"], "max_content_width": 100, "show_default": True}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        if name not in _USES_BLAS:  # its idle threads cost start-up time and a buffer each
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        # Parquet's pages always go to Arrow's default pool, which would reserve up to a gigabyte.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        return getattr(import_module(f"streamhik.cli.commands.{name}"), name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=_Commands, context_settings=_HELP)
@click.version_option(__version__, message="streamhik %(version)s")
def streamhik() -> None:
    """Histogram-intersection-kernel SVMs for sparse data larger than memory."""
    click.get_current_context().with_resource(naming_flags())
    share_freed_memory()


class _BestEffortStream:
    """Wraps stderr so that a full or closed one loses only messages, and never the work."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with suppress(OSError):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def main() -> None:
    sys.stderr = _BestEffortStream(sys.stderr or open(os.devnull, "w"))  # noqa: SIM115
    warnings.showwarning = _show_warning
    # Searching numba's many objects for cycles, at import and at exit, is a third of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        with signals.stopping_cleanly():
            sys.exit(streamhik.main(prog_name="streamhik", standalone_mode=False))
    except signals.Stopped as stop:
        reason = "interrupted" if stop.signum == signal.SIGINT else "terminated"
        _fail(reason, 128 + stop.signum)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        _fail(_usage_message(error), error.exit_code)
    except (StreamhikError, click.ClickException) as error:
        _fail(str(error))
    except OSError as error:
        cause = error.strerror or str(error)
        _fail(f"{error.filename}: {cause}" if error.filename else cause)
    except MemoryError:
        _fail("out of memory; set --memory to what this process may really use")


def _usage_message(error: click.UsageError) -> str:
    ctx, message = error.ctx, error.format_message()
    if ctx and isinstance(error, click.MissingParameter):  # click cannot tell which one it is
        message = f"too few arguments for {' '.join(ctx.command.collect_usage_pieces(ctx)[1:])}"
    return f"{message} (see `{ctx.command_path if ctx else 'streamhik'} --help`)"


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"streamhik: warning: {printable(str(message))}", file=sys.stderr)


def _fail(message: str, status: int = 1) -> NoReturn:
    print("streamhik: error:", *map(printable, message.split("\n")), file=sys.stderr)
    sys.exit(status)
