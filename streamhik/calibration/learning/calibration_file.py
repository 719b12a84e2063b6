"""Calibrations on disk: the maps, and the classifier if one was trained."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np
import scipy.sparse as sp

from streamhik.calibration.gram.kernels import Kernel
from streamhik.calibration.learning.classifier import Classifier
from streamhik.calibration.learning.comparison import Comparison, Validated
from streamhik.calibration.learning.embedding import Embedding
from streamhik.calibration.learning.landmarks import Landmarks, Projection
from streamhik.calibration.learning.multi_kernel import MultiKernel, Settings
from streamhik.calibration.matching.maps import Map, Matching, Scaling
from streamhik.calibration.matching.summary import Summary
from streamhik.calibration.matching.templates import Calibration
from streamhik.calibration.views.layout import ViewSchema
from streamhik.data.indexed import ids_are_valid, ids_rise, offsets_are_valid
from streamhik.data.matrix import is_sparse
from streamhik.files.archive import Archive, open_archive, require, write_archive
from streamhik.files.paths import PathLike
from streamhik.options import Options
from streamhik.runtime.errors import StreamhikError
from streamhik.solvers.certificate import Certificate

KIND, _VERSION = "calibration", 3
_OPTIONS = ("C", "tol", "max_passes", "seed", "loss", "class_weight")
_CSR = ("data", "indices", "indptr")


def save(model: MultiKernel, path: PathLike, overwrite: bool = True) -> None:
    calibration, embedding, classifier = model.calibration, model.embedding, model.classifier
    if any(kernel.function for kernel in calibration.kernels):
        raise StreamhikError(
            "a calibration with a Python function as a kernel cannot be saved, since loading runs "
            "no code; use a named kernel or precomputed matrices, or pickle the estimator"
        )
    arrays: dict[str, np.ndarray] = {}
    views = []
    for number, mapping in enumerate(calibration.maps):
        prefix, summary = f"view{number}/", calibration.summaries[number]
        view = {"name": calibration.names[number], "kernel": str(calibration.kernels[number])}
        views.append(view | summary.fields() | _map_fields(mapping, arrays, prefix))
        arrays.update(summary.arrays(prefix))
        if embedding.landmarks:
            arrays["landmarks"] = embedding.landmarks[number].chosen
            views[-1] |= _landmark_fields(embedding.landmarks[number], arrays, prefix)
    for number, projection in enumerate(embedding.projections):
        arrays[f"projection{number}/centre"] = projection.centre
        arrays[f"projection{number}/basis"] = projection.basis
    if classifier:
        arrays["classes"] = classifier.classes
        arrays["coefficients"] = classifier.coefficients
        arrays["intercepts"] = classifier.intercepts
    header = {
        "rows": calibration.rows,
        "views": views,
        "template": calibration.template,
        "scores": list(calibration.scores.items()),
        "weights": model.weights,
        "negative_share": model.negative_share,
        "settings": asdict(model.settings),
        "options": {name: model.options.stored()[name] for name in _OPTIONS},
        "layout": model.layout.stored(),
        "spreads": [projection.spread for projection in embedding.projections],
        "left_out_share": model.left_out_share,
        "comparison": model.comparison and model.comparison._asdict(),
        "validated": model.validated,
        "report": asdict(classifier.certificate) if classifier else None,
    }
    write_archive(path, KIND, _VERSION, header, arrays.items(), overwrite=overwrite)


def load(path: PathLike) -> MultiKernel:
    with open_archive(path, KIND, _VERSION) as archive, archive.checking_contents():
        header = archive.header
        views = {f"view{number}/": view for number, view in enumerate(header["views"])}
        calibration = Calibration(
            [str(view["name"]) for view in views.values()],
            [Kernel.parse(view["kernel"]) for view in views.values()],
            int(header["rows"]),
            [Summary.restore(view, archive.array, prefix) for prefix, view in views.items()],
            header["template"],
            dict(header["scores"]),
            [_map(view, archive, prefix) for prefix, view in views.items()],
        )
        embedding = _embedding(archive, views, calibration.rows)
        widths = [
            each.rows.shape[1] if each.rows is not None else None for each in embedding.landmarks
        ]
        bare = {
            "widths": widths or [None] * len(views),
            "columns": [None] * len(views),
            "picks": None,
        }
        weights = np.array(header["weights"], float)
        require(weights.shape == (len(views),) and (weights >= 0).all(), "a weight is out of range")
        return MultiKernel(
            Settings(**header["settings"]),
            Options.restore({"class_weight": None, **header["options"]}),
            ViewSchema.restore(calibration.names, header.get("layout", bare)),
            calibration,
            weights,
            float(header["negative_share"]),
            embedding,
            _classifier(archive, embedding) if header["report"] else None,
            header.get("left_out_share"),
            Comparison.restore(header["comparison"]) if header.get("comparison") else None,
            _validated(*header["validated"]) if header.get("validated") else None,
        )


def fields(model: MultiKernel) -> dict[str, Any]:
    """Describe a calibration, as `calibrate` and `info` print it."""
    calibration, classifier = model.calibration, model.classifier
    described = {
        "rows": calibration.rows,
        "views": calibration.names,
        "kernels": list(map(str, calibration.kernels)),
        "template": calibration.template,
        "template_scores": {str(key): score for key, score in calibration.scores.items()} or None,
        "exact": all(summary.exact for summary in calibration.summaries),
        "rank_error": calibration.rank_error,
        "negative_share": model.negative_share,
        "combine": model.settings.combine,
        "weights": model.weights.tolist(),
        "left_out_share": model.left_out_share,
        "comparison": model.comparison and json.loads(json.dumps(model.comparison._asdict())),
    }
    if validated := model.validated:
        described |= {"validation_rows": validated.rows, "validation_accuracy": validated.accuracy}
    if classifier is None:
        return described | {"classes": None}
    keys = ("C", "passes", "primal", "dual", "gap", "converged")
    trained = {
        "classes": classifier.classes.tolist(),
        "landmarks": classifier.coefficients.shape[1],
    }
    return described | trained | {key: getattr(classifier.certificate, key) for key in keys}


def _validated(rows: int, accuracy: float | None) -> Validated:
    return Validated(int(rows), None if accuracy is None else float(accuracy))


def _map_fields(mapping: Map, arrays: dict[str, np.ndarray], prefix: str) -> dict[str, Any]:
    if isinstance(mapping, Scaling):
        return {"factor": mapping.factor}
    arrays[f"{prefix}map_knots"], arrays[f"{prefix}map_outputs"] = mapping.knots, mapping.outputs
    return {}


def _map(view: dict[str, Any], archive: Archive, prefix: str) -> Map:
    if "factor" in view:
        require(np.isfinite(view["factor"]), "a factor is not finite")
        return Scaling(view["factor"])
    knots = archive.numbers(f"{prefix}map_knots", np.float32)
    require(len(knots) and (knots[1:] > knots[:-1]).all(), "the knots do not rise")
    return Matching(knots, archive.numbers(f"{prefix}map_outputs", np.float32, len(knots), 3))


def _landmark_fields(
    marks: Landmarks, arrays: dict[str, np.ndarray], prefix: str
) -> dict[str, Any]:
    if marks.serials is not None:
        arrays[f"{prefix}serials"] = marks.serials
        return {"landmarks": "serials"}
    if marks.rows is None:
        return {"landmarks": "columns"}
    if not is_sparse(marks.rows):
        arrays[f"{prefix}rows"] = marks.rows
        return {"landmarks": "dense"}
    arrays.update((prefix + part, getattr(marks.rows, part)) for part in _CSR)
    return {"landmarks": "csr", "width": marks.rows.shape[1]}


def _embedding(archive: Archive, views: dict[str, Any], rows: int) -> Embedding:
    if not all("landmarks" in view for view in views.values()):
        return Embedding([], [])
    chosen, projections = archive.numbers("landmarks", np.int64), []
    require(len(chosen) and ids_are_valid(chosen, rows), "a landmark is out of range")
    for number, spread in enumerate(archive.header.get("spreads", [])):
        centre = archive.numbers(f"projection{number}/centre", np.float64, len(chosen))
        basis = _finite(archive, f"projection{number}/basis", 2)
        require(len(basis) == len(chosen), "a projection has the wrong shape")
        projections.append(Projection(centre, basis.astype(np.float32), float(spread)))
    require(len(projections) in (0, 1, len(views)), "a projection is missing")
    marks = [_landmarks(view, archive, prefix, chosen, rows) for prefix, view in views.items()]
    return Embedding(marks, projections)


def _landmarks(
    view: dict[str, Any], archive: Archive, prefix: str, chosen: np.ndarray, rows: int
) -> Landmarks:
    form = view["landmarks"]
    require(
        (form in ("serials", "columns")) == Kernel.parse(view["kernel"]).is_precomputed,
        "a view has other landmarks than its kernel needs",
    )
    if form == "csr":
        data, ids, indptr = (_finite(archive, prefix + part, 1) for part in _CSR)
        whole = ids.dtype.kind == indptr.dtype.kind == "i" and data.dtype.kind == "f"
        require(whole and len(indptr) == len(chosen) + 1, "the landmarks have the wrong shape")
        ends = indptr[0] == 0 and indptr[-1] == len(ids) == len(data)
        require(ends and offsets_are_valid(indptr, len(ids)), "an offset is out of range")
        require(
            ids_are_valid(ids, view["width"]) and ids_rise(indptr, ids), "an id is out of range"
        )
        return Landmarks(chosen, sp.csr_array((data, ids, indptr), (len(chosen), view["width"])))
    if form == "dense":
        values = _finite(archive, f"{prefix}rows", 2)
        require(len(values) == len(chosen), "the landmarks have the wrong shape")
        return Landmarks(chosen, values)
    serials = (
        archive.numbers(f"{prefix}serials", np.int64, len(chosen)) if form == "serials" else None
    )
    require(serials is None or ids_are_valid(serials - 1, rows), "a serial is out of range")
    return Landmarks(chosen, None, serials)


def _classifier(archive: Archive, embedding: Embedding) -> Classifier:
    classes = archive.array("classes")
    require(classes.ndim == 1 and len(classes) > 1, "it has too few classes")
    problems = 1 if len(classes) == 2 else len(classes)
    shape = len(embedding.landmarks), len(embedding.landmarks[0].chosen), problems
    return Classifier(
        classes,
        archive.numbers("coefficients", np.float64, *shape),
        archive.numbers("intercepts", np.float64, problems),
        Certificate.restore(archive.header["report"]),
    )


def _finite(archive: Archive, name: str, axes: int) -> np.ndarray:
    array = archive.array(name)
    require(array.dtype.kind in "if" and array.ndim == axes, f"{name} has the wrong shape")
    require(np.isfinite(array).all(), f"{name} is not finite")
    return array
