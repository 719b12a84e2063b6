"""What a user says about how to read the data."""

from collections.abc import Iterable
from dataclasses import dataclass

from streamhik.data.names.columns import Columns
from streamhik.runtime.errors import StreamhikError

Column = str | int
ColumnList = Column | Iterable[Column] | None

DIALECT = ("delimiter", "decimal", "encoding", "header", "missing")  # how a CSV is written

_MEANT_FOR = {
    "label": "a table or AnnData",
    "layer": "AnnData",
    "ignore": "a table",
    "categorical": "a table",
    "row_names": "AnnData",
    "multilabel": "LIBSVM text",
    **dict.fromkeys(DIALECT, "CSV and TSV files"),
}


class NoSuchLabel(StreamhikError):
    """The data lacks the named column, which among several views another may have."""


@dataclass(frozen=True)
class Selection:
    multilabel: bool = False
    label: Column | None = None
    layer: str | None = None
    ignore: ColumnList = None
    categorical: ColumnList = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    missing: str | Iterable[str] | None = None
    row_names: bool = False
    like: Columns | None = None  # a model's, to which the rows are matched
    growing: bool = False  # whether features that the model lacks are added to its own
    live: bool = False  # whether a pipe's rows are given as they arrive
    scratch: str | None = None
    memory: int | str | None = None  # the budget, against which categories count

    def only(self, *allowed: str, name: str, kind: str) -> None:
        """Refuse what does not apply to this kind of data."""
        for field, meant_for in _MEANT_FOR.items():
            given = getattr(self, field)
            if field not in allowed and given is not getattr(Selection, field) and as_list(given):
                flag = "no-" * (given is False) + field.replace("_", "-")
                error = NoSuchLabel if field == "label" else StreamhikError
                raise error(f"--{flag} is for {meant_for}, but {name} is {kind}")


def as_list(columns: ColumnList) -> list[str]:
    several = isinstance(columns, Iterable) and not isinstance(columns, str)
    return [] if columns is None else list(map(str, columns if several else [columns]))  # type: ignore[arg-type]
