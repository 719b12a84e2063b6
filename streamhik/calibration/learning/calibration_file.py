"""Calibrations on disk: the maps, and the classifier if one was trained."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import scipy.sparse as sp

from streamhik.calibration.gram.kernels import Kernel
from streamhik.calibration.learning.classifier import Classifier
from streamhik.calibration.learning.combination import MultiKernel, Settings
from streamhik.calibration.learning.landmarks import Landmarks
from streamhik.calibration.learning.view_sets import as_in_training, single_labels
from streamhik.calibration.matching.maps import Map, Matching, Scaling
from streamhik.calibration.matching.summary import Summary
from streamhik.calibration.matching.templates import Calibration
from streamhik.data.matrix import is_sparse
from streamhik.data.views import PathOptions
from streamhik.files.archive import Archive, open_archive, write_archive
from streamhik.files.paths import PathLike
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor
from streamhik.svm.certificate import Certificate
from streamhik.svm.options import Options

KIND, _VERSION = "calibration", 1
_OPTIONS = ("C", "tol", "max_passes", "seed")
_CSR = ("data", "indices", "indptr")


def save(model: MultiKernel, path: PathLike, overwrite: bool = True) -> None:
    calibration, classifier = model.calibration, model.classifier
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
        if classifier:
            views[-1] |= _landmark_fields(classifier.landmarks[number], arrays, prefix)
    if classifier:
        arrays["classes"], arrays["landmarks"] = classifier.classes, classifier.landmarks[0].chosen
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
        "options": {name: getattr(model.options, name) for name in _OPTIONS},
        "report": asdict(classifier.certificate) if classifier else None,
    }
    write_archive(path, KIND, _VERSION, header, arrays.items(), overwrite=overwrite)


def load(path: PathLike) -> MultiKernel:
    with open_archive(path, KIND, _VERSION) as archive:
        header = archive.header
        views = {f"view{number}/": view for number, view in enumerate(header["views"])}
        calibration = Calibration(
            [view["name"] for view in views.values()],
            [Kernel.parse(view["kernel"]) for view in views.values()],
            header["rows"],
            [Summary.restore(view, archive.array, prefix) for prefix, view in views.items()],
            header["template"],
            dict(header["scores"]),
            [_map(view, archive, prefix) for prefix, view in views.items()],
        )
        classifier = None
        if certificate := header["report"]:
            classifier = Classifier(
                archive.array("classes"),
                [_landmarks(view, archive, prefix) for prefix, view in views.items()],
                archive.array("coefficients"),
                archive.array("intercepts"),
                Certificate(**certificate | {"history": list(map(tuple, certificate["history"]))}),
            )
    settings, options = Settings(**header["settings"]), Options(**header["options"])
    weights, share = np.array(header["weights"]), header["negative_share"]
    return MultiKernel(settings, options, calibration, weights, share, classifier)


def fields(model: MultiKernel) -> dict[str, Any]:
    """What `calibrate` and `info` print."""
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
    }
    if classifier is None:
        return described | {"classes": None}
    keys = ("C", "passes", "primal", "dual", "gap", "converged")
    trained = {
        "classes": classifier.classes.tolist(),
        "landmarks": classifier.coefficients.shape[1],
    }
    return described | trained | {key: getattr(classifier.certificate, key) for key in keys}


def score_views(
    path: PathLike, views: list[str], label: str | None, executor: Executor
) -> tuple[np.ndarray, Iterator[tuple[np.ndarray, np.ndarray | None]]]:
    """The classes, and each block's decision values with its true labels if the views have any."""
    model = load(path)
    if model.classifier is None:
        raise StreamhikError(f"{path} holds only maps; calibrate without --maps-only to predict")
    options = PathOptions(executor.local.count, label=label)
    opened = as_in_training(views, model.calibration.names, options)
    blocks, labels = model.scores(opened, executor), single_labels(opened)

    def labelled() -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        start = 0
        for scores in blocks:
            yield scores, None if labels is None else labels[start : start + len(scores)]
            start += len(scores)

    return model.classifier.classes, labelled()


def _map_fields(mapping: Map, arrays: dict[str, np.ndarray], prefix: str) -> dict[str, Any]:
    if isinstance(mapping, Scaling):
        return {"factor": mapping.factor}
    arrays[f"{prefix}map_knots"], arrays[f"{prefix}map_outputs"] = mapping.knots, mapping.outputs
    return {}


def _map(view: dict[str, Any], archive: Archive, prefix: str) -> Map:
    if "factor" in view:
        return Scaling(view["factor"])
    return Matching(archive.array(f"{prefix}map_knots"), archive.array(f"{prefix}map_outputs"))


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


def _landmarks(view: dict[str, Any], archive: Archive, prefix: str) -> Landmarks:
    chosen, form = archive.array("landmarks"), view["landmarks"]
    if form == "csr":
        parts = tuple(archive.array(prefix + part) for part in _CSR)
        return Landmarks(chosen, sp.csr_array(parts, shape=(len(chosen), view["width"])))
    rows = archive.array(f"{prefix}rows") if form == "dense" else None
    return Landmarks(chosen, rows, archive.array(f"{prefix}serials") if form == "serials" else None)
