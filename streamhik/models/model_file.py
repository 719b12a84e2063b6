"""The model's file. Whatever a kernel will index with is checked as it is read."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from streamhik.data.names.columns import Columns
from streamhik.features.pipeline import Pipeline
from streamhik.files.archive import Archive, open_archive, require, write_archive
from streamhik.files.paths import PathLike, absolute
from streamhik.models.bands import STORED, Band
from streamhik.models.model import Model
from streamhik.models.tables import Tables, TablesWriter
from streamhik.models.tree import ROOT, Tree
from streamhik.models.upgrade import upgraded_pipeline
from streamhik.options import Options
from streamhik.runtime.errors import StreamhikError
from streamhik.solvers.certificate import Certificate

KIND, VERSION = "model", 4
_AMPLE = 1 << 62


def write_model(model: Model, path: PathLike, overwrite: bool = True) -> None:
    header = {
        "multilabel": model.multilabel,
        "n_columns": model.n_columns,
        "pipeline": model.pipeline.header(),
        "options": model.options.stored(),
        "report": asdict(model.certificate),
        "method": model.method,
        "columns": model.columns and model.columns.stored(),
        "any_width": model.any_width,
        "indicator_width": model.indicator_width,
        "flag": model.flag,
        "floor": model.floor,
        "threshold": model.threshold,
        "has_matrix": model.matrix is not None,
        "rows": model.rows,
        "batches": model.batches,
        "bands": len(model.tables.sizes),
    }
    read = partial(_read, url="", room=0)  # which checks each band, and keeps none
    write_archive(path, KIND, VERSION, header, _arrays(model), overwrite=overwrite, read=read)


def read_model(path: PathLike, room: int = _AMPLE) -> Model:
    """Read a model. If its tables take more than `room` bytes, they stay on disk."""
    with _opened(path) as archive:
        return _read(archive, absolute(path), room)


@contextmanager
def _opened(path: PathLike) -> Iterator[Archive]:
    with open_archive(path, KIND, VERSION) as archive, archive.checking_contents():
        yield archive


def _arrays(model: Model) -> Iterator[tuple[str, np.ndarray]]:
    yield "classes", model.classes
    yield "level_shares", model.level_shares
    yield "intercepts", model.all_intercepts
    yield "parents", model.tree.parents
    if model.matrix is not None:
        yield "matrix", model.matrix
    yield from model.pipeline.arrays()
    for number, band in enumerate(model.tables.bands()):
        yield from ((f"bands/{number}/{name}", array) for name, array in band.stored().items())


def _read(archive: Archive, url: str, room: int) -> Model:
    header, member = archive.header, archive.numbers
    options, classes = Options.restore(header["options"]), archive.array("classes")
    require(
        classes.ndim == 1 and bool(len(classes)) != options.regression,
        "it has the wrong number of classes",
    )
    if archive.version < 3:
        pipeline = upgraded_pipeline(archive, options)
    else:
        pipeline = Pipeline.restore(archive, header["pipeline"])
    multilabel, levels = bool(header["multilabel"]), len(pipeline.levels.values)
    problems = 1 if len(classes) == 2 and not multilabel else max(len(classes), 1)
    tree = Tree.flat(problems)
    if archive.version > 3:
        tree = Tree(problems, member("parents", np.int32)).checked()
    intercepts = member("intercepts", np.float64, len(tree.parents))
    read_tables = _dense_tables if archive.version == 1 else partial(_banded_tables, url)
    columns = Columns.restore(header["columns"]) if header.get("columns") else None
    require(not columns or pipeline.largest_id(True) < columns.width, "a name is missing")
    if (width := header.get("indicator_width")) is not None:
        require(
            classes.dtype.kind == "i" and 0 <= min(classes) <= max(classes) < width,
            "a label is out of range",
        )
    threshold = float(header.get("threshold", 0))
    require(bool(np.isfinite(threshold)), "its threshold is not a number")
    return Model(
        classes=classes,
        multilabel=multilabel,
        n_columns=int(header["n_columns"]),
        pipeline=pipeline,
        tables=read_tables(archive, tree, pipeline.shape, room),
        intercepts=intercepts[:problems],
        node_intercepts=intercepts[problems:],
        level_shares=member("level_shares", np.float64, levels),
        options=options,
        certificate=Certificate.restore(header["report"]),
        method=header.get("method"),
        columns=columns,
        any_width=bool(header.get("any_width")),
        indicator_width=width,
        matrix=member("matrix", np.float64, levels, levels) if header.get("has_matrix") else None,
        flag=header.get("flag") and abs(float(header["flag"])),
        floor=None if header.get("floor") is None else float(header["floor"]),
        threshold=threshold,
        rows=int(header.get("rows", 0)),
        batches=max(int(header.get("batches", 1)), 1),
    )


def _dense_tables(archive: Archive, tree: Tree, shape: tuple[int, int], room: int) -> Tables:
    writer = TablesWriter(shape, room, None)
    for problem in range(tree.labels):
        writer.add(problem, archive.numbers(f"tables/{problem}", np.float32, *shape))
    tables = writer.close()
    if sum(tables.sizes) <= room:
        tables.hold()
    return tables


def _banded_tables(
    url: str, archive: Archive, tree: Tree, shape: tuple[int, int], room: int
) -> Tables:
    held, owners, sizes = [], [], list[int]()
    for number in range(archive.header["bands"]):
        held.append(_band(archive, shape, number))
        owners.append(held[-1].problems)
        sizes.append(held[-1].nbytes)
        parents = tree.parents.take(owners[-1], mode="clip")
        require((parents == held[-1].parents).all(), "a table is in the wrong node")
        if sum(sizes) > room:
            held.clear()
    problems = np.sort(np.concatenate(owners))
    require(np.array_equal(problems, np.arange(len(tree.parents))), "a class has no table")
    read = partial(_band_again, url, archive.header["report"], shape, owners)
    tables = Tables(read, owners, sizes, shape, tree, [url])
    if held:
        tables.hold(held)
    return tables


def _band(archive: Archive, shape: tuple[int, int], number: int) -> Band:
    def member(name: str) -> np.ndarray:
        return archive.array(f"bands/{number}/{name}")

    implied: dict[str, np.ndarray] = {}
    if archive.version < 4:  # whose bands are one section of the root, with every row
        count = len(member("problems"))
        implied = {
            "sections": np.array([[ROOT, count, shape[0]]], np.int64),
            "scales": np.ones(count, np.float32),
            "rows": np.empty(0, np.uint32),
        }
    return Band.restore(
        {name: member(name) for name in STORED if name not in implied} | implied, *shape
    )


def _band_again(
    url: str, report: Any, shape: tuple[int, int], owners: list[np.ndarray], number: int
) -> Band:
    with _opened(url) as archive:
        band = archive.header["report"] == report and _band(archive, shape, number)
    if not (band and np.array_equal(band.problems, owners[number])):
        raise StreamhikError(f"{url} was replaced while it was in use")
    return band
