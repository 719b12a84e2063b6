"""The model's file. Whatever a kernel will index with is checked as it is read."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np

from streamhik.data.names.columns import Columns
from streamhik.files.archive import Archive, open_archive, write_archive
from streamhik.files.paths import PathLike
from streamhik.runtime.errors import StreamhikError
from streamhik.svm.certificate import Certificate
from streamhik.svm.encoding.encoder import MAX_CELLS, Encoder
from streamhik.svm.encoding.levels import DROPPED, Levels
from streamhik.svm.encoding.scaling import Scaling
from streamhik.svm.model import Model
from streamhik.svm.options import Options

KIND, VERSION = "model", 2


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
    }
    # Releases that know only version 1 can still read the models that they could have trained.
    newer = model.options.regression or model.options.loss == "logistic" or model.columns
    write_archive(path, KIND, VERSION if newer else 1, header, _arrays(model), overwrite=overwrite)


def read_model(path: PathLike) -> Model:
    with open_archive(path, KIND, VERSION) as archive:
        try:
            return _read(archive)
        except (KeyError, TypeError, ValueError) as error:
            if str(path) in str(error):  # the archive's own refusal
                raise
            raise StreamhikError(f"{path} is a damaged model: {error}") from None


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
    if scaling.peaks is not None:
        yield "peaks", scaling.divisors(model.features)
    for problem, table in enumerate(model.tables):
        yield f"tables/{problem}", table


def _read(archive: Archive) -> Model:
    def member(name: str, dtype: type, *shape: int) -> np.ndarray:
        array = archive.array(name)
        _require(array.dtype == dtype, f"{name} is not {np.dtype(dtype)}")
        _require(array.shape == (shape or (array.size,)), f"{name} has the wrong shape")
        _require(np.isfinite(array).all(), f"{name} is not finite")
        return array

    header = archive.header
    options = Options.restore(header["options"])
    classes, features = archive.array("classes"), member("features", np.int64)
    values, edges = member("levels", np.float64), member("edges", np.float32)
    of_interval = member("level_of_interval", np.int32, len(edges) + 1)
    _require(
        classes.ndim == 1 and bool(len(classes)) != options.regression,
        "it has the wrong number of classes",
    )
    _require(
        0 < len(values) * max(len(features), 1) <= MAX_CELLS, "the table's size is out of range"
    )
    _require(
        ((of_interval >= DROPPED) & (of_interval < len(values))).all(), "a level is out of range"
    )
    _require((np.diff(edges) >= 0).all(), "the edges do not rise")
    _require((np.diff(np.sort(features), prepend=-1) != 0).all(), "a feature id is repeated")
    _require(features.min(initial=0) >= 0, "a feature id is out of range")
    scaling = Scaling(options.scale_rows)
    if options.scale_features:
        peaks = member("peaks", np.float32, len(features))
        _require((peaks > 0).all(), "a feature's scale is not positive")
        scaling = Scaling(options.scale_rows, features, peaks)
    multilabel = bool(header["multilabel"])
    problems = 1 if len(classes) == 2 and not multilabel else max(len(classes), 1)
    intercepts = member("intercepts", np.float64, problems)
    packed = np.empty((len(features), len(values), problems), np.float32)
    for problem in range(problems):
        packed[:, :, problem] = member(f"tables/{problem}", np.float32, *packed.shape[:2])
    columns = Columns.restore(header["columns"]) if header.get("columns") else None
    _require(not columns or features.max(initial=-1) < columns.width, "a feature has no name")
    history = [(number, gap) for number, gap in header["report"]["history"]]
    return Model(
        classes,
        multilabel,
        int(header["n_columns"]),
        Encoder(features, Levels(values, edges, of_interval, header["level_unit"]), scaling),
        packed.transpose(2, 0, 1),
        intercepts,
        member("frequencies", np.float32, len(features)),
        member("level_shares", np.float64, len(values)),
        options,
        Certificate(**{**header["report"], "history": history}),
        header.get("method"),
        columns,
        bool(header.get("any_width")),
    )


def _require(holds: bool | np.bool_, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
