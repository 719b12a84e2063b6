"""Tables of predictions as CSV, as Parquet, and among the annotations of AnnData's cells."""

import csv
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from io import BytesIO, StringIO
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streamhik.cli.predictions.arrays import POOL
from streamhik.cli.predictions.columns import TableColumns
from streamhik.cli.predictions.lines import Lines
from streamhik.data.blocks import Block
from streamhik.files.archive import HDF5, kind_of
from streamhik.files.atomic import atomic_file
from streamhik.files.compression import compressing
from streamhik.files.outputs import holds_other
from streamhik.files.paths import absolute, filesystem, reaching
from streamhik.files.temporary import TemporaryFolder
from streamhik.runtime.errors import StreamhikError, missing_extra

_OWN_COLUMN = re.compile(r"score|(score|probability|reason|contribution)_.*", re.DOTALL)
_MARK = "predictions of streamhik"


class _Table:
    def __init__(self, columns: TableColumns) -> None:
        self._columns = columns
        self.rule = columns.rule

    def content(self, scores: np.ndarray, block: Block | None) -> Any:
        return self._columns(scores, block)


class Delimited(_Table):
    def __init__(self, columns: TableColumns, delimiter: str) -> None:
        super().__init__(columns)
        self._delimiter = delimiter

    def content(self, scores: np.ndarray, block: Block | None) -> tuple[bytes, bytes]:
        """The header and the rows."""
        batch = self._columns(scores, block)
        return self._text(batch[:0], header=True), self._text(batch, header=False)

    def may_replace(self, output: str) -> bool:
        earlier = Lines(self.rule, None, self._columns.asked.row_names)
        return not holds_other(output, self._is_ours) or earlier.may_replace(output)

    @contextmanager
    def writing(self, output: str) -> Iterator[Callable[[tuple[bytes, bytes]], None]]:
        with atomic_file(output) as raw, compressing(raw, output) as file:
            begun = False

            def write(content: tuple[bytes, bytes]) -> None:
                nonlocal begun
                file.writelines(content[begun:])
                begun = True

            yield write

    def _text(self, batch: Any, header: bool) -> bytes:
        options = pyarrow.csv.WriteOptions(include_header=header, delimiter=self._delimiter)
        try:
            pyarrow.csv.write_csv(batch, text := BytesIO(), options, POOL)
        except pa.ArrowException as error:
            raise StreamhikError(f"--keep: a column cannot be written as text: {error}") from None
        return text.getvalue()

    def _is_ours(self, head: bytes) -> bool:
        """Other columns than we would write may be the user's own work."""
        line = head.decode(errors="replace").partition("\n")[0][:100_000]
        names = next(csv.reader(StringIO(line.replace("\r", "")), delimiter=self._delimiter), [])
        if "prediction" not in names or not line.startswith('"'):
            return False
        at = names.index("prediction")
        kept = ",".join(self._columns.asked.keep).casefold().split(",")
        known = {"row_name", *map(str.strip, kept)}
        others = [name for name in names[:at] if name.casefold() not in known]
        return not others and all(map(_OWN_COLUMN.fullmatch, names[at + 1 :]))


class Parquet(_Table):
    def may_replace(self, output: str) -> bool:
        return not holds_other(output, lambda end: _MARK.encode() in end, by_end=True)

    @contextmanager
    def writing(self, output: str) -> Iterator[Callable[[Any], None]]:
        from pyarrow.parquet import ParquetWriter

        with atomic_file(output) as file, ExitStack() as stack:
            writer = None

            def write(batch: Any) -> None:
                nonlocal writer
                if writer is None:
                    writer = stack.enter_context(
                        ParquetWriter(file, batch.schema, memory_pool=POOL)
                    )
                    # Beside the schema, so that a table made from this one does not inherit it.
                    writer.add_key_value_metadata({"content": _MARK})
                if not batch.schema.equals(writer.schema):
                    raise StreamhikError("--keep: a column's type differs between the inputs")
                writer.write_batch(batch)

            yield write


class Cells(_Table):
    def __init__(self, columns: TableColumns, data: Sequence[str]) -> None:
        super().__init__(columns)
        if len(data) != 1 or kind_of(data[0]) != HDF5:
            raise StreamhikError(
                "an .h5ad output is a copy of DATA, which must be one .h5ad file;"
                " otherwise name the output .csv, and give --row-names"
            )
        self._data = data[0]

    def may_replace(self, output: str) -> bool:
        return not holds_other(output, lambda head: False)

    @contextmanager
    def writing(self, output: str) -> Iterator[Callable[[Any], None]]:
        try:
            import h5py
        except ImportError:
            raise missing_extra("h5ad", f"writing {output}") from None
        folder = TemporaryFolder(None)
        path = os.path.join(folder.path, "cells.h5ad")
        fs, inner = filesystem(url := absolute(self._data))
        with reaching(url):
            fs.get_file(inner, path)
        with h5py.File(path, "r+") as cells:
            obs = cells["obs"]
            if "column-order" not in obs.attrs:
                raise StreamhikError(
                    f"{self._data} is of an old format; save it again with anndata"
                )
            added: dict[str, Any] = {}
            yield lambda batch: _annotate(obs, added, batch)
            order = dict.fromkeys([*obs.attrs["column-order"], *added])
            obs.attrs["column-order"] = np.array([*order], h5py.string_dtype())
        with open(path, "rb") as copy, atomic_file(output) as file:
            shutil.copyfileobj(copy, file)


def _annotate(obs: Any, added: dict[str, Any], batch: Any) -> None:
    """Append the batch to the `added` columns, which replace any of their names."""
    import h5py

    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if name == "row_name":  # which the cells have
            continue
        is_text = pa.types.is_large_string(column.type)
        values = np.array(column.to_pylist(), h5py.string_dtype() if is_text else None)
        if (name := name.replace("/", "_")) not in added:
            obs.pop(name, None)
            added[name] = obs.create_dataset(name, (0,), values.dtype, maxshape=(None,))
            added[name].attrs["encoding-type"] = "string-array" if is_text else "array"
            added[name].attrs["encoding-version"] = "0.2.0"
        added[name].resize(len(added[name]) + len(values), 0)
        added[name][-len(values) :] = values
