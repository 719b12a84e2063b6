"""SQL that reads a cell as `predict` does, or fails.

An engine may have guessed a column's type from its text, and so have lost what the text said. A
type is therefore accepted only where the model does not depend on that spelling. The two engines
share no regular expressions and no functions of dates, so text is checked with GLOB and trim.
"""

import re
from collections.abc import Iterator
from itertools import product

from streamhik.data.tables.cells import DATE, NO_NUMBER
from streamhik.models.export.formula import BLANKS, Formula
from streamhik.models.export.sql import double, failure, identifier, string, strings
from streamhik.runtime.errors import StreamhikError

_DIGITS = "0123456789"
_NUMBER_TYPES = ("integer", "real", "INTEGER", "BIGINT", "FLOAT", "DOUBLE")  # others go by text
_NANS = ("nan", "-nan")
_NUMBER_WORDS = {"true": "1", "false": "0", **dict.fromkeys(_NANS, "NULL")} | {
    sign + word: f"CAST('{sign}1e999' AS DOUBLE)"
    for sign, word in product(("", "+", "-"), ("inf", "infinity"))
}
_EXACT_DIGITS = 15  # a double holds every whole number of so many
_ISO_DAY = "[1-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]"
_ISO_TIME = "[ T][0-2][0-9]:[0-5][0-9]"


def number(column: str, formula: Formula) -> str:
    """Read the cell as a double, or as NULL if it is missing."""
    cell = _cell(column)
    raw = f"CAST({cell} AS TEXT)"
    text = pointed = _trimmed(cell)
    if formula.decimal == ",":
        swapped = f"replace(replace({raw}, '.', '!'), ',', '.')"
        pointed = _trimmed(f"CASE WHEN {_is_text(cell)} THEN {swapped} ELSE {raw} END")
    words = " ".join(f"WHEN '{word}' THEN {value}" for word, value in _NUMBER_WORDS.items())
    value = (
        f"CASE WHEN {_is_gap(cell, formula)} THEN NULL"
        f" WHEN typeof({cell}) IN {strings(_NUMBER_TYPES)} AND NOT {raw} IN {strings(_NANS)}"
        f" THEN CAST({cell} AS DOUBLE)"
        f" WHEN {_is_number(pointed)} THEN CAST({pointed} AS DOUBLE)"
        f" ELSE CASE lower({text}) {words} ELSE {failure(f'a cell of {column} is no number')} END"
        " END"
    )
    for token in formula.missing_numbers:
        value = f"nullif({value}, {double(token)})"
    return value


def category(column: str, formula: Formula) -> str:
    """Read the cell's text, which is empty if it is missing."""
    cell = _cell(column)
    raw = f"CAST({cell} AS TEXT)"
    accepted = _is_text(cell)
    if column in formula.takes_integers:
        digits = f"ltrim({raw}, '-')"
        rest = f"ltrim({digits}, '{_DIGITS}')"
        is_exact = f"length({digits}) <= {_EXACT_DIGITS + len('.0')}"
        accepted += f" OR {rest} = '' OR {rest} = '.0' AND {is_exact}"
    return (
        f"CASE WHEN {cell} IS NULL THEN '' WHEN {accepted} THEN {_trimmed(cell)}"
        f" WHEN {raw} IN {strings(_NANS)} THEN '' ELSE {_needs_text(column)} END"
    )


def date_text(column: str, formula: Formula) -> str:
    """Read the cell's text, or NULL if it is missing. Both engines give typed dates as ISO."""
    cell = _cell(column)
    text = _trimmed(cell)
    year_is_first = all(each.startswith("%Y") for each in formula.date_formats[column])
    if not year_is_first or any(map(DATE.fullmatch, formula.missing)):
        text = f"CASE WHEN {_is_text(cell)} THEN {text} ELSE {_needs_text(column)} END"
    return f"CASE WHEN {_is_gap(cell, formula)} THEN NULL ELSE {text} END"


def iso_text(text: str, column: str, formula: Formula) -> str:
    """Turn a date of digits in the model's order into an ISO date, and leave other text alone."""
    whens = []
    for layout in _layouts(column, formula.date_formats[column]):
        pattern = re.sub("[ymd]", "[0-9]", layout.replace("/", "[./-]"))
        year, month, day = (
            f"substr({text}, {layout.index(letter) + 1}, {layout.count(letter)})"
            for letter in "ymd"
        )
        if layout.count("y") == 2:
            year = f"CASE WHEN {year} < '69' THEN '20' ELSE '19' END || {year}"
        month, day = (f"substr('0' || {each}, -2)" for each in (month, day))
        rest = f"substr({text}, {len(layout) + 1})"
        clock = f"CASE WHEN {rest} GLOB ' [0-9]:*' THEN ' 0' || ltrim({rest}) ELSE {rest} END"
        whens.append(
            f"WHEN {text} GLOB '{pattern}' OR {text} GLOB '{pattern} *'"
            f" THEN {year} || '-' || {month} || '-' || {day} || {clock}"
        )
    return f"CASE WHEN {text} GLOB '{_ISO_DAY}' THEN {text} {' '.join(whens)} ELSE {text} END"


def days(text: str, column: str) -> str:
    """Turn an ISO date into days since 1970, in UTC."""

    def field(source: str, start: int, length: int = 2) -> str:
        return f"CAST('0' || substr({source}, {start}, {length}) AS DOUBLE)"

    year, month, day, hour = field(text, 1, 4), field(text, 6), field(text, 9), field(text, 12)
    rest = f"substr({text}, 17)"
    zone = f"ltrim({rest}, ':.{_DIGITS}')"
    seconds = f"substr({rest}, 1, length({rest}) - length({zone}))"  # with their colon
    offset = f"replace(ltrim({zone}), ':', '')"
    has_seconds = (
        f"{seconds} GLOB ':[0-5][0-9]' OR {seconds} GLOB ':[0-5][0-9].?*'"
        f" AND ltrim(substr({seconds}, 5), '{_DIGITS}') = ''"
    )
    has_offset = " OR ".join(
        f"ltrim({zone}) GLOB '[+-][0-2][0-9]{minutes}'"
        for minutes in ("", "[0-5][0-9]", ":[0-5][0-9]")
    )
    is_iso = (
        f"{text} GLOB '{_ISO_DAY}' OR {text} GLOB '{_ISO_DAY}{_ISO_TIME}*' AND ({rest} = ''"
        f" OR ({has_seconds}) AND ({zone} IN ('', 'Z', ' UTC', ' GMT') OR {has_offset}))"
    )
    is_leap = f"{year} % 4 = 0 AND ({year} % 100 > 0 OR {year} % 400 = 0)"
    last_day = (
        f"CASE WHEN {month} IN (4, 6, 9, 11) THEN 30 WHEN {month} <> 2 THEN 31"
        f" WHEN {is_leap} THEN 29 ELSE 28 END"
    )
    exists = f"{month} BETWEEN 1 AND 12 AND {day} BETWEEN 1 AND {last_day} AND {hour} < 24"

    years = f"({year} + floor(({month} - 3) / 12))"  # which start in March
    whole_days = (
        f"365 * {years} + floor({years} / 4) - floor({years} / 100) + floor({years} / 400)"
        f" + floor((({month} + 9) % 12 * 153 + 2) / 5e0) + {day} - 719469"
    )
    ahead = f"(3600 * {field(offset, 2)} + 60 * {field(offset, 4)})"
    clock = (
        f"3600 * {hour} + 60 * {field(text, 15)} + {field(seconds, 2, len('00.000000'))}"
        f" + CASE substr({offset}, 1, 1) WHEN '+' THEN -{ahead} WHEN '-' THEN {ahead} ELSE 0 END"
    )
    # DuckDB may evaluate both sides of an AND, so only a CASE keeps other text from the casts.
    return (
        f"CASE WHEN {text} IS NULL THEN NULL WHEN CASE WHEN {is_iso} THEN {exists} END"
        f" THEN (86400 * ({whole_days}) + {clock}) / 86400"
        f" ELSE {failure(f'a cell of {column} is no date that the query reads')} END"
    )


def _layouts(column: str, formats: tuple[str, ...]) -> Iterator[str]:
    """Yield the ways to write a day in digits, such as d/mm/yyyy. A slash is any separator."""
    form = formats[0].replace("%-", "%") if formats else ""
    if re.match(r"%Y\W*%d", form):
        raise StreamhikError(
            f"SQL would take the dates in {column!r}, of the form {formats[0]!r}, for ISO dates;"
            " export the model to .onnx"
        )
    if form == "%Y%m%d":
        yield "yyyymmdd"
    order = re.match(r"%([dm])\W*%([dm])", form)
    for first, second in product((2, 1), repeat=2):
        yield f"yyyy/{'m' * first}/{'d' * second}"
        if order:
            start = f"{order[1] * first}/{order[2] * second}"
            yield from (f"{start}/yyyy", f"{start}/yy")


def _is_number(text: str) -> str:
    """Test whether the text is a number, since SQLite would cast any text to one."""
    exponent = f"rtrim(ltrim({text}, '+-.{_DIGITS}'), '{_DIGITS}')"
    return (
        f"ltrim({text}, '+-.') GLOB '[0-9]*' AND {text} GLOB '*[0-9.]'"
        f" AND lower({exponent}) IN ('', 'e', 'e+', 'e-')"
        f" AND NOT {text} GLOB '*.*.*' AND NOT {text} GLOB '*[0-9.+-][+-]*'"
    )


def _is_gap(cell: str, formula: Formula) -> str:
    return f"{cell} IS NULL OR {_trimmed(cell)} IN {strings([*formula.missing, *NO_NUMBER])}"


def _is_text(cell: str) -> str:
    return f"(typeof({cell}) IN ('text', 'VARCHAR', 'UUID') OR typeof({cell}) GLOB 'ENUM(*)')"


def _needs_text(column: str) -> str:
    message = f"the column {column} must be text; read a CSV file with all_varchar = true"
    return f"CAST({failure(message)} AS TEXT)"


def _cell(column: str) -> str:
    """Name a column with its table, or SQLite would take an absent column's name for a string."""
    return f"{identifier('input')}.{identifier(column)}"


def _trimmed(value: str) -> str:
    return f"trim(CAST({value} AS TEXT), {string(BLANKS)})"
