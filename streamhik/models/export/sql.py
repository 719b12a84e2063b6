"""Names, strings and numbers, written so that DuckDB and SQLite read them alike."""

import json
from collections.abc import Iterable
from functools import lru_cache

from sqlglot import exp

from streamhik.runtime.errors import StreamhikError


@lru_cache
def identifier(name: str) -> str:
    return exp.to_identifier(_checked(name), quoted=True).sql("sqlite")


@lru_cache
def string(text: str) -> str:
    """A carriage return is escaped, since reading the query as a text file would change it."""
    if "\r" in _checked(text):
        return f"({string(json.dumps(text, ensure_ascii=False))} ->> '$')"
    return exp.Literal.string(text).sql("sqlite")


def strings(texts: Iterable[str]) -> str:
    """The list that follows IN."""
    return f"({', '.join(map(string, dict.fromkeys(texts)))})"


def double(number: float) -> str:
    """With an exponent, which DuckDB needs to read a double; and a digit to spare, for SQLite."""
    return f"{number:.17e}"


def failure(message: str) -> str:
    """An error that quotes the message: a bad JSON path in SQLite, and a bad number in DuckDB."""
    path = f"coalesce(CAST(json_extract('0', {string(message)}) AS TEXT), '')"
    return f"CAST({string(message)} || {path} AS DOUBLE)"


def _checked(text: str) -> str:
    if "\0" in text:
        raise StreamhikError(f"SQL cannot hold the null character in {text[:40]!r}")
    return text
