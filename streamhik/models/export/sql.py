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
    """Quote a text. Carriage returns are escaped, since reading the query may change them."""
    if "\r" in _checked(text):
        return f"({string(json.dumps(text, ensure_ascii=False))} ->> '$')"
    return exp.Literal.string(text).sql("sqlite")


def strings(texts: Iterable[str]) -> str:
    """Quote the texts as the list that follows IN."""
    return f"({', '.join(map(string, dict.fromkeys(texts)))})"


def double(number: float) -> str:
    """Write a double with an exponent, which DuckDB needs, and a digit to spare, for SQLite."""
    return f"{number:.17e}"


def failure(message: str) -> str:
    """Return SQL that fails with this message, as a bad JSON path (SQLite) or number (DuckDB)."""
    path = f"coalesce(CAST(json_extract('0', {string(message)}) AS TEXT), '')"
    return f"CAST({string(message)} || {path} AS DOUBLE)"


def _checked(text: str) -> str:
    if "\0" in text:
        raise StreamhikError(f"SQL cannot hold the null character in {text[:40]!r}")
    return text
