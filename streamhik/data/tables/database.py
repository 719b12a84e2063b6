"""DuckDB, which reads table files for us: one query at a time, streamed."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from streamhik.data.tables.cells import DAY_SECONDS, Column, Strings, arrow_numbers
from streamhik.runtime.errors import StreamhikError, missing_extra

READER_BYTES, COLUMN_BYTES = 90 << 20, 128 << 10
TIMES = ("DATE", "TIME", "INTERVAL")  # how the names of those types start

_SETTINGS: dict[str, Any] = {
    "threads": 1,  # ours turn its batches into blocks
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
}


@contextmanager
def connected(name: str, columns: int = 1 << 16, more_bytes: int = 0) -> Iterator[Any]:
    """A connection, whose errors name the file."""
    try:
        import duckdb
        import pyarrow  # noqa: F401
    except ImportError:
        raise missing_extra("tables", f"reading {name}") from None
    limit = {"memory_limit": f"{READER_BYTES // 2 + COLUMN_BYTES * columns + more_bytes}B"}
    try:
        with duckdb.connect(config={**_SETTINGS, **limit}) as connection:
            connection.execute("SET enable_progress_bar = false")
            connection.execute("SET TimeZone = 'UTC'")  # or $TZ would change the data
            yield connection
    except (duckdb.Error, OSError) as error:  # Arrow passes a later batch's error on as OSError
        raise Unreadable(name, str(error)) from None


class Unreadable(StreamhikError):
    def __init__(self, name: str, report: str) -> None:
        self.name, self.report = name, report
        self.cause = report.splitlines()[0].partition("Error: ")[2] or report.splitlines()[0]
        super().__init__(f"{name}: {self.cause}")

    def __reduce__(self) -> tuple[type["Unreadable"], tuple[str, str]]:
        return Unreadable, (self.name, self.report)


def literal(value: object) -> str:
    """As SQL. Parameters would make DuckDB hold the whole result."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(value)


def call(function: str, path: str, **options: object) -> str:
    """A table function of exactly this file, which DuckDB would take as a pattern."""
    given = (f"{name} = {literal(value)}" for name, value in options.items())
    return f"{function}({', '.join([literal(glob.escape(path)), *given])})"


def selected(column: str, kind: str, as_words: bool) -> str:
    if as_words:
        return f"coalesce({column}::VARCHAR, '')"
    number = f"epoch({column}) / {DAY_SECONDS}" if kind.startswith(TIMES) else f"{column}::DOUBLE"
    return f"coalesce({number}, 'NaN'::DOUBLE)"


def batches_of(connection: Any, query: str, rows: int) -> Iterator[list[Column]]:
    import pyarrow

    for batch in connection.sql(query).to_arrow_reader(rows):
        yield [
            arrow_numbers(column, np.float64, len(column))
            if pyarrow.types.is_floating(column.type)
            else Strings(column)
            for column in batch.columns
        ]
