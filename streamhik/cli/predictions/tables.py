"""Tables of predictions as CSV, as Parquet, and among the annotations of AnnData's cells."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from io import BytesIO
from itertools import chain, count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streamhik.cli.predictions.arrays import for_text, no_formula
from streamhik.cli.predictions.asked import Asked
from streamhik.cli.predictions.lines import Lines
from streamhik.cli.predictions.reason_text import ReasonText
from streamhik.data.tables.arrow.arrays import POOL, from_numpy
from streamhik.data.words.strings import strings, taken
from streamhik.files.archive import HDF5, kind_of
from streamhik.files.compression import compressing
from streamhik.files.outputs import output_file
from streamhik.files.paths import absolute, filesystem, reaching
from streamhik.files.temporary import TemporaryFolder
from streamhik.models.metrics.rule import Rule, class_names, classes_at
from streamhik.models.model import Model, Scored
from streamhik.runtime.errors import StreamhikError, missing_extra, warn

# This attribute marks our columns of `obs`. anndata drops it when it saves the cells again.
_OUR_COLUMN = "written-by-streamhik"


class _Table:
    """Makes the columns of predictions. Each subclass writes them in one format."""

    def __init__(
        self, rule: Rule, asked: Asked, model: Model | None, safe: Callable[[str], str] = str
    ) -> None:
        self.rule = rule
        self.asked = asked
        self._safe = safe
        self._lines = Lines(rule, None)
        self._reasons = None
        if model and asked.reasons:
            self._reasons = ReasonText(model, asked.reasons, self._safe)
        self._names = class_names(rule.classes) if asked.all_scores else []

    @cached_property
    def _classes(self) -> Any:
        classes = self.rule.classes
        if classes.dtype.kind not in "iuf":
            return strings([*map(self._safe, class_names(classes))])
        whole = (classes == np.rint(classes)).all() and (np.abs(classes) < 2**63).all()
        return from_numpy(classes.astype(np.int64 if whole else float))

    def content(self, scored: Scored) -> Any:
        """Returns the rows' names, kept columns and predictions as one of Arrow's batches."""
        block, columns, metadata = scored.block, {}, {}
        if block is not None and block.row_names is not None:
            columns["row_name"] = strings(block.row_names.tolist())
        if block is not None and block.kept is not None:
            columns |= zip(block.kept.schema.names, block.kept.columns, strict=True)
            metadata = {field.name: field.metadata for field in block.kept.schema}
        for name, column in self._own(scored):
            if name in columns:
                raise StreamhikError(f"--keep: the predictions have a column {name!r} of their own")
            columns[name] = column
        schema = pa.schema(
            pa.field(name, column.type, metadata=metadata.get(name))
            for name, column in columns.items()
        )
        return pa.RecordBatch.from_arrays([*columns.values()], schema=schema)

    def _own(self, scored: Scored) -> Iterator[tuple[str, Any]]:
        rule, scores = self.rule, scored.scores
        if rule.regression:
            yield "prediction", from_numpy(rule.decide(scores))
        elif rule.top or rule.multilabel:
            yield "prediction", strings([*map(self._safe, self._lines.answers(scored))])
        else:
            codes = classes_at(rule.decide(scores), scored.candidates)
            yield "prediction", taken(self._classes, codes)
        labels = range(1, rule.top + 1) if rule.top else self._names
        for kind, wanted in ("score", self.asked.scores), ("probability", self.asked.probabilities):
            if wanted:
                values = rule.shown(scores, kind == "probability")
                shared = values.shape[1] < len(labels)  # by two classes
                names = [kind] if shared else [f"{kind}_{label}" for label in labels]
                yield from zip(names, map(from_numpy, values.T), strict=True)
        if self._reasons:
            for place, (texts, values) in enumerate(self._reasons(scored), 1):
                yield f"reason_{place}", texts
                yield f"contribution_{place}", from_numpy(values)


class Delimited(_Table):
    def __init__(self, rule: Rule, asked: Asked, model: Model | None, delimiter: str) -> None:
        super().__init__(rule, asked, model, no_formula)
        self._delimiter = delimiter

    def content(self, scored: Scored) -> tuple[bytes, bytes]:
        """Returns the header and the rows as text, so that the writer has only to copy them."""
        batch = super().content(scored)
        columns = [*map(for_text, batch.schema, batch.columns)]
        batch = pa.RecordBatch.from_arrays(columns, batch.schema.names)
        return self._text(batch[:0], header=True), self._text(batch, header=False)

    @contextmanager
    def writing(self, output: str) -> Iterator[Callable[[tuple[bytes, bytes]], None]]:
        with output_file(output) as raw, compressing(raw, output) as file:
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


class Parquet(_Table):
    @contextmanager
    def writing(self, output: str) -> Iterator[Callable[[Any], None]]:
        from pyarrow.parquet import ParquetWriter

        with output_file(output) as file, ExitStack() as stack:
            writer = None

            def write(batch: Any) -> None:
                nonlocal writer
                if writer is None:
                    writer = stack.enter_context(
                        ParquetWriter(file, batch.schema, memory_pool=POOL)
                    )
                if not batch.schema.equals(writer.schema):
                    raise StreamhikError("--keep: a column's type differs between the inputs")
                writer.write_batch(batch)

            yield write


class AnnDataCopy(_Table):
    def __init__(self, rule: Rule, asked: Asked, model: Model | None, data: Sequence[str]) -> None:
        super().__init__(rule, asked, model)
        if len(data) != 1 or kind_of(data[0]) != HDF5:
            raise StreamhikError(
                "an .h5ad output is a copy of DATA, which must be one .h5ad file;"
                " otherwise name the output .csv, and give --row-names"
            )
        self._data = data[0]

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
            keys = (column.name.rpartition("/")[2] for column in added.values())
            order = dict.fromkeys([*obs.attrs["column-order"], *keys])
            obs.attrs["column-order"] = np.array([*order], h5py.string_dtype())
        with open(path, "rb") as copy, output_file(output) as file:
            shutil.copyfileobj(copy, file)


def _annotate(obs: Any, added: dict[str, Any], batch: Any) -> None:
    """Append the batch to the `added` columns of `obs`, which the first batch makes."""
    import h5py

    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns.pop("row_name", None)  # which the cells have
    keys = {} if added else _free_keys(obs, columns)
    for name, column in columns.items():
        is_text = pa.types.is_large_string(column.type)
        values = np.array(column.to_pylist(), h5py.string_dtype() if is_text else None)
        if name in keys:
            obs.pop(keys[name], None)
            added[name] = obs.create_dataset(keys[name], (0,), values.dtype, maxshape=(None,))
            added[name].attrs["encoding-type"] = "string-array" if is_text else "array"
            added[name].attrs["encoding-version"] = "0.2.0"
            added[name].attrs[_OUR_COLUMN] = True
        start = len(added[name])
        added[name].resize(start + len(column), 0)
        added[name][start:] = values


def _free_keys(obs: Any, names: Iterable[str]) -> dict[str, str]:
    """Chooses for each name a key that no column of the user's has. HDF5 allows no slash."""
    taken = {key for key in obs if _OUR_COLUMN not in obs[key].attrs}
    keys = {}
    for name in sorted(names, key=lambda name: "/" in name):  # the others keep their own
        stem = name.replace("/", "_")
        numbered = (f"{stem}-{number}" for number in count(1))
        keys[name] = next(key for key in chain([stem], numbered) if key not in taken)
        taken.add(keys[name])
        if keys[name] != stem:
            warn(f"obs has another column {stem!r}, so {name!r} is written as {keys[name]!r}")
    return keys
