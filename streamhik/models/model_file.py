"""The model's file. Whatever a kernel will index with is checked as it is read."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from streamhik.data.names.columns import Columns
from streamhik.features.encoder import MAX_CELLS, Encoder
from streamhik.features.levels.ranks import Ranks
from streamhik.features.levels.shared import DROPPED, Levels
from streamhik.features.weighting import Weighting
from streamhik.files.archive import Archive, open_archive, require, write_archive
from streamhik.files.paths import PathLike, absolute
from streamhik.models.bands import STORED, Band
from streamhik.models.model import Model
from streamhik.models.tables import Tables, TablesWriter
from streamhik.options import MAX_LEVELS, Options
from streamhik.runtime.errors import StreamhikError
from streamhik.solvers.certificate import Certificate

KIND, VERSION = "model", 2
_AMPLE = 1 << 62


def write_model(model: Model, path: PathLike, overwrite: bool = True) -> None:
    header = {
        "multilabel": model.multilabel,
        "n_columns": model.n_columns,
        "level_unit": model.encoder.levels.unit,
        "options": model.options.stored(),
        "report": asdict(model.certificate),
        "method": model.method,
        "columns": model.columns and model.columns.stored(),
        "any_width": model.any_width,
        "indicator_width": model.indicator_width,
        "matched": bool(model.encoder.ranks),
        "unseen_divisor": model.encoder.scaling.unseen,
        "has_matrix": model.matrix is not None,
        "rows": model.rows,
        "batches": model.batches,
        "bands": len(model.tables.sizes),
    }
    write_archive(path, KIND, VERSION, header, _arrays(model), overwrite=overwrite)


def read_model(path: PathLike, room: int = _AMPLE) -> Model:
    """If its tables take more than `room` bytes, they stay on disk."""
    with _opened(path) as archive:
        return _read(archive, absolute(path), room)


@contextmanager
def _opened(path: PathLike) -> Iterator[Archive]:
    with open_archive(path, KIND, VERSION) as archive, archive.checking_contents():
        yield archive


def _arrays(model: Model) -> Iterator[tuple[str, np.ndarray]]:
    levels, scaling = model.encoder.levels, model.encoder.scaling
    yield "classes", model.classes
    yield "features", model.features
    yield "frequencies", model.frequencies
    yield "levels", levels.values
    yield "level_shares", model.level_shares
    yield "edges", levels.edges
    yield "level_of_interval", levels.of_interval
    yield "intercepts", model.intercepts
    if model.matrix is not None:
        yield "matrix", model.matrix
    if scaling.by_feature is not None:
        yield "peaks", scaling.divisors(model.features)
    if model.encoder.ranks:
        yield from ((f"ranks/{name}", a) for name, a in model.encoder.ranks._asdict().items())
    for number, band in enumerate(model.tables.bands()):
        yield from ((f"bands/{number}/{name}", array) for name, array in band.stored().items())


def _read(archive: Archive, url: str, room: int) -> Model:
    header, member = archive.header, archive.numbers
    options, classes = Options.restore(header["options"]), archive.array("classes")
    require(
        classes.ndim == 1 and bool(len(classes)) != options.regression,
        "it has the wrong number of classes",
    )
    encoder, multilabel = _encoder(archive, options), bool(header["multilabel"])
    shape = features, levels = len(encoder.features), len(encoder.levels.values)
    problems = 1 if len(classes) == 2 and not multilabel else max(len(classes), 1)
    read_tables = _dense_tables if archive.version == 1 else partial(_banded_tables, url)
    columns = Columns.restore(header["columns"]) if header.get("columns") else None
    require(not columns or encoder.features.max(initial=-1) < columns.width, "a name is missing")
    if (width := header.get("indicator_width")) is not None:
        require(
            classes.dtype.kind == "i" and 0 <= min(classes) <= max(classes) < width,
            "a label is out of range",
        )
    return Model(
        classes,
        multilabel,
        int(header["n_columns"]),
        encoder,
        read_tables(archive, problems, shape, room),
        member("intercepts", np.float64, problems),
        member("frequencies", np.float32, features),
        member("level_shares", np.float64, levels),
        options,
        Certificate.restore(header["report"]),
        header.get("method"),
        columns,
        bool(header.get("any_width")),
        width,
        member("matrix", np.float64, levels, levels) if header.get("has_matrix") else None,
        int(header.get("rows", 0)),
        max(int(header.get("batches", 1)), 1),
    )


def _encoder(archive: Archive, options: Options) -> Encoder:
    header, member = archive.header, archive.numbers
    features, values = member("features", np.int64), member("levels", np.float64)
    edges = member("edges", np.float32)
    of_interval = member("level_of_interval", np.int32, len(edges) + 1)
    cells = len(values) * max(len(features), 1)
    require(0 < cells <= MAX_CELLS and len(values) <= 2 * MAX_LEVELS, "the table is too large")
    require(
        ((of_interval >= DROPPED) & (of_interval < len(values))).all(), "a level is out of range"
    )
    require((np.diff(edges) >= 0).all(), "the edges do not rise")
    require((np.diff(np.sort(features), prepend=-1) != 0).all(), "a feature id is repeated")
    require(features.min(initial=0) >= 0, "a feature id is out of range")
    scaling, ranks = Weighting.of(None, options), None
    if options.scales_by_feature:
        divisors = member("peaks", np.float32, len(features))
        unseen = float(header.get("unseen_divisor", 1))
        require((divisors > 0).all() and unseen > 0, "a feature's scale is not positive")
        scaling = Weighting(options.scale_rows, features, divisors, options.tf, unseen)
    if header.get("matched"):
        offsets = member("ranks/offsets", np.int64, len(features) + 1)
        types = zip(Ranks._fields[1:], (np.float32, np.uint8, np.float32, np.float32), strict=True)
        ranks = Ranks(offsets, *(member(f"ranks/{n}", t, int(offsets[-1])) for n, t in types))
        require(offsets[0] == 0 and (offsets[1:] >= offsets[:-1]).all(), "the offsets do not rise")
        require(ranks.levels.max(initial=0) < len(values), "a level is out of range")
    return Encoder(
        features, Levels(values, edges, of_interval, header["level_unit"]), scaling, ranks
    )


def _dense_tables(archive: Archive, problems: int, shape: tuple[int, int], room: int) -> Tables:
    writer = TablesWriter(room, None)
    for problem in range(problems):
        writer.add(problem, archive.numbers(f"tables/{problem}", np.float32, *shape))
    tables = writer.close()
    if sum(tables.sizes) <= room:
        tables.hold()
    return tables


def _banded_tables(
    url: str, archive: Archive, problems: int, shape: tuple[int, int], room: int
) -> Tables:
    held, owners, sizes = [], [], list[int]()
    for number in range(archive.header["bands"]):
        held.append(_band(archive, shape, number))
        owners.append(held[-1].problems)
        sizes.append(held[-1].nbytes)
        if sum(sizes) > room:
            held.clear()
    require(sorted(np.concatenate(owners)) == list(range(problems)), "a class has no table")
    read = partial(_band_again, url, archive.header["report"], shape, owners)
    tables = Tables(read, owners, sizes, shape[1], [url])
    if held:
        tables.hold(held)
    return tables


def _band(archive: Archive, shape: tuple[int, int], number: int) -> Band:
    return Band.restore({name: archive.array(f"bands/{number}/{name}") for name in STORED}, *shape)


def _band_again(
    url: str, report: Any, shape: tuple[int, int], owners: list[np.ndarray], number: int
) -> Band:
    with _opened(url) as archive:
        band = archive.header["report"] == report and _band(archive, shape, number)
    if not (band and np.array_equal(band.problems, owners[number])):
        raise StreamhikError(f"{url} was replaced while it was in use")
    return band
