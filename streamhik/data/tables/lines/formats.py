"""Tells files with a row on each line from CSV and from LIBSVM text, by their first lines."""

import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from typing import Literal

from streamhik.data.libsvm.dialect import is_all_pairs
from streamhik.data.names.selection import TABLE_FLAGS, Selection, as_list
from streamhik.data.tables.cells import Table
from streamhik.data.tables.lines.texts import (
    ArrivingLines,
    FastText,
    PlainLines,
    has_several_labels,
    only_text,
)
from streamhik.data.tables.parquet.table import START
from streamhik.files.inputs import InputFile, PlainCopy
from streamhik.files.paths import is_stream

LineFormat = Literal["JSON Lines", "fastText", "plain lines"]

TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_OBJECT = re.compile(rb'\s*\{\s*"([^"\\\n]|\\.)*"\s*:')
_LABELLED = re.compile(rb"\s*+(.*[ \t])?__label__\S")
_NAME = re.compile(r"[^\W\d][\w.]*|")
_TITLE_LINES = 30


def line_format(file: InputFile, selection: Selection) -> LineFormat | None:
    head = file.head.removeprefix(BOM_UTF8)
    if not head.strip() or head.startswith(START) or file.suffix in TABLE_SUFFIXES:
        return None
    if file.suffix in _JSON_SUFFIXES or _OBJECT.match(head):
        return "JSON Lines"
    is_said_csv = selection.asked.delimiter is not None or selection.asked.header is not None
    if is_said_csv or b"\0" in head or (selection.like and selection.like.headerless):
        return None
    form: LineFormat
    if _LABELLED.match(head) and selection.asked.label in (None, "label"):
        form = "fastText"
    elif (
        selection.asked.label is None and only_text(selection) and not _has_header(head, selection)
    ):
        form = "plain lines"
    else:
        return None
    return None if is_all_pairs(head) else form


def line_tables(form: LineFormat, copies: Sequence[PlainCopy], selection: Selection) -> list[Table]:
    """Opens files of one format."""
    own = "missing" if form == "JSON Lines" else "encoding"
    kind = "a file of fastText's" if form == "fastText" else form
    selection.asked.only(*TABLE_FLAGS, own, "keep", name=copies[0].file.name, kind=kind)
    if form == "JSON Lines":
        from streamhik.data.tables.lines.json_lines import JsonLines

        return JsonLines.opened(copies, selection)
    if form == "fastText":
        several = selection.asked.multilabel or any(map(has_several_labels, copies))
        return [FastText(copy, selection, several) for copy in copies]
    return [
        ArrivingLines(copy.file, selection)
        if selection.live and is_stream(copy.file.url)
        else PlainLines(copy, selection)
        for copy in copies
    ]


def _has_header(head: bytes, selection: Selection) -> bool:
    """Whether the first line names columns, or a line below some titles names the model's."""
    like = selection.like
    assert like
    known = {name.casefold() for name in (*like.names, *like.ignored, *as_list(like.label))}
    texts = {name.casefold() for name in like.texts}
    delimiters = re.escape(",;\t|" + like.dialect.get("delimiter", ""))
    text = head.decode(selection.dialect.get("encoding", "utf-8"), "replace")
    for number, line in enumerate(text.strip().casefold().splitlines()[:_TITLE_LINES]):
        written = re.split(f"[{delimiters}]", line)
        cells = {cell.strip(' "') for cell in written}
        # A sentence has a blank after its comma.
        are_names = len(cells - {""}) > 1 and all(_NAME.fullmatch(c.strip('"')) for c in written)
        # Any one of these signs may be chance.
        if sum([number == 0, are_names, bool(cells & texts), bool(cells & known - texts)]) > 1:
            return True
    return False
