"""How data is read: what the user asked for, and what the caller needs of the rows."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from streamhik.data.names.columns import Columns
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.threads import ONE_THREAD, Threads

ColumnName = str | int
ColumnList = ColumnName | Iterable[ColumnName] | None

# How a table is written, which a model remembers:
DIALECT = ("delimiter", "decimal", "encoding", "header", "missing", "separator")
ROLES = ("weight", "time", "group")  # that a column may have, beside being the label
KINDS = ("categorical", "numeric", "text", "list")  # that the user may give a column
TABLE_FLAGS = ("label", "ignore", *KINDS, "separator", "ngrams", "date_format", *ROLES)

ONE_WAY = "give only one of --validate, --time and --group, which each say what is held out"

_MEANT_FOR = {
    "label": "a table or AnnData",
    "layer": "AnnData",
    "ignore": "a table",
    **dict.fromkeys((*KINDS, "ngrams"), "a table"),
    "date_format": "a table",
    "keep": "a table",
    **dict.fromkeys(ROLES, "a column of a table"),
    "row_names": "AnnData",
    **dict.fromkeys(DIALECT, "CSV and TSV files"),
    "separator": "a table",
    "missing": "CSV, TSV, Parquet and frames",
}


class NoSuchLabel(StreamhikError):
    """The data lacks the named column, which among several views another may have."""


@dataclass(frozen=True)
class ReadOptions:
    """What the user asked for, by the flags of a command or the keywords of `fit`."""

    multilabel: bool = False
    label: ColumnList = None
    layer: str | None = None
    ignore: ColumnList = None
    categorical: ColumnList = None
    numeric: ColumnList = None
    text: ColumnList = None
    list: ColumnList = None
    separator: str | None = None
    ngrams: int | None = None
    date_format: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    missing: str | Iterable[str] | None = None
    weight: ColumnName | None = None
    time: ColumnName | None = None
    group: ColumnName | None = None
    # What `predict` copies to its output:
    row_names: bool = False
    keep: ColumnList = None

    def __post_init__(self) -> None:
        for role in ROLES:
            if not isinstance(given := getattr(self, role), ColumnName | None):
                raise StreamhikError(f"--{role} names one column, and is no {type(given).__name__}")
        if self.separator is not None and not re.fullmatch(r"[^\r\n]", str(self.separator)):
            raise StreamhikError(f"--separator is one character, not {self.separator!r}")
        if self.time is not None and self.group is not None:
            raise StreamhikError(ONE_WAY)

    @property
    def dialect(self) -> dict[str, Any]:
        """What the user says of a CSV's form, after checking it."""
        given = {name: value for name in DIALECT if (value := getattr(self, name)) is not None}
        if self.delimiter in ("\\t", "tab"):
            given["delimiter"] = "\t"
        if not re.fullmatch(r'[^"\r\n]', str(given.get("delimiter", ","))):
            raise StreamhikError(f"--delimiter is one character or 'tab', not {self.delimiter!r}")
        if self.decimal not in (None, ".", ","):
            raise StreamhikError(f"--decimal is '.' or ',', not {self.decimal!r}")
        if self.header not in (None, True, False):
            raise StreamhikError(f"header is True or False, not {self.header!r}")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise StreamhikError(f"--encoding: {self.encoding!r} is no known encoding") from None
        if self.missing is not None:
            tokens = ",".join(as_list(self.missing)).split(",")
            given["missing"] = [token.strip() for token in tokens]
        return given

    def only(self, *allowed: str, name: str, kind: str) -> None:
        """Refuse what does not apply to this kind of data."""
        for field, meant_for in _MEANT_FOR.items():
            given = getattr(self, field)
            if field not in allowed and given is not getattr(ReadOptions, field) and as_list(given):
                flag = "no-" * (given is False) + field.replace("_", "-")
                error = NoSuchLabel if field == "label" else StreamhikError
                raise error(f"--{flag} is for {meant_for}, but {name} is {kind}")


_ASKED = [field.name for field in fields(ReadOptions)]
READING = [name for name in _ASKED if name not in ("row_names", "keep")]  # the keywords of `fit`


@dataclass(frozen=True)
class Selection:
    """What the caller needs of the rows, which no user sets, beside what the user `asked` for."""

    asked: ReadOptions = ReadOptions()
    # The model whose ids and labels the rows get:
    like: Columns | None = None  # its columns
    classes: Any = None  # the array of its classes, unless it is for regression
    knows: Callable[[Any], Any] | None = None  # tells which of some hashed ids it has
    growing: bool = False  # whether features that it lacks are added to its own
    # To judge it, its column of weights is read: if the rows have labels, or in any case.
    weighing: Literal["labelled", "all"] | None = None
    # What the rows are read for:
    training: bool = False  # then only a sample's categories are listed, to save a read
    predicting: bool = False  # then infinity takes the outermost level
    partial: bool = False  # whether other rows follow, so that these cannot show a column useless
    live: bool = False  # whether a pipe's rows are given as they arrive
    scratch: str | None = None
    threads: Threads = ONE_THREAD  # that read a table's columns, where all rows must be surveyed
    last_cells: dict[str, Any] | None = None  # gets the hashed columns of each block that is read

    @classmethod
    def of(cls, **given: Any) -> "Selection":
        """Sort keywords into the user's options and the fields of this class."""
        asked = {name: given.pop(name) for name in _ASKED if name in given}
        return cls(ReadOptions(**asked), **given)

    def asking(self, **changes: Any) -> "Selection":
        """Return a copy in which some of the user's options are changed."""
        return replace(self, asked=replace(self.asked, **changes))

    def needs_weights(self, labelled: bool) -> bool:
        """Whether the model has a column of weights that these rows should have too."""
        wanted = self.weighing == "all" or (labelled and (self.growing or self.weighing))
        return bool(wanted and self.like and self.like.weight is not None)

    @property
    def keeps_columns(self) -> bool:
        """Whether the rows get a model's columns and no others."""
        return self.like is not None and not self.growing

    @property
    def ignored(self) -> set[str]:
        """What --ignore names, before any table is seen."""
        return {*split_names(self.asked.ignore, self.like.names if self.like else ())}

    @property
    def excused(self) -> set[str]:
        """The model's columns that the user does without."""
        return self.ignored.intersection(self.like.names if self.like else ())

    @property
    def dialect(self) -> dict[str, Any]:
        """What the user says of a CSV's form, now or when the model was trained."""
        return (self.like.dialect if self.like else {}) | self.asked.dialect


def position(headers: Sequence[str], column: str) -> int | None:
    """Find a column by name, by number from 1 or from the end, or by name in another case."""
    if column in headers:
        return headers.index(column)
    if re.fullmatch(r"-?\d{1,9}", column) and 0 < abs(number := int(column)) <= len(headers):
        return number - 1 if number > 0 else len(headers) + number
    alike = [at for at, name in enumerate(headers) if name.casefold() == column.casefold()]
    return alike[0] if len(alike) == 1 else None


def split_names(given: ColumnList, names: Collection[str]) -> Iterator[str]:
    """Yield the columns that a flag gives. Commas part them, except within one of the `names`."""
    for text in as_list(given):
        yield from [text] if text in names else map(str.strip, text.split(","))


def as_list(columns: ColumnList) -> list[str]:
    several = isinstance(columns, Iterable) and not isinstance(columns, str)
    return [] if columns is None else list(map(str, columns if several else [columns]))  # type: ignore[arg-type]
