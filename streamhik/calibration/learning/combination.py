"""From several views to calibrated kernels, and to one classifier on their combination."""

import socket
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np

from streamhik.calibration.gram.kernels import Kernel
from streamhik.calibration.gram.matrices import Computed, PairSampler, Stored, combine
from streamhik.calibration.gram.recipes import training_recipe
from streamhik.calibration.learning import comparison
from streamhik.calibration.learning.classifier import Labelled, train
from streamhik.calibration.learning.comparison import Comparison, Validated, cross_validate
from streamhik.calibration.learning.embedding import Embedding, gather, rows_a_task
from streamhik.calibration.learning.landmarks import (
    Landmarks,
    Projection,
    left_out_share,
    negative_share,
    spread,
)
from streamhik.calibration.learning.memory_plan import (
    PROBES,
    USUAL_LANDMARKS,
    CalibrationMemoryPlan,
)
from streamhik.calibration.learning.multi_kernel import MultiKernel, Settings
from streamhik.calibration.matching import templates
from streamhik.calibration.matching.summary import Summary
from streamhik.calibration.matching.tallies import summarize_matrix
from streamhik.calibration.matching.templates import Calibration, average, checked_template
from streamhik.calibration.views import placement
from streamhik.calibration.views.layout import ViewSchema
from streamhik.calibration.views.validation import ValidationViews
from streamhik.data.views import View, require_visible
from streamhik.files.archive import Archive
from streamhik.options import Options, flag
from streamhik.runtime.budget import Budget
from streamhik.runtime.errors import StreamhikError, warn
from streamhik.runtime.executor import Executor
from streamhik.runtime.memory import return_freed_memory
from streamhik.runtime.threads import Threads, one_blas_thread
from streamhik.solvers.checkpoint import Checkpoint
from streamhik.solvers.labels.annotations import Weights, checked_weights, require_weight_a_row
from streamhik.solvers.labels.targets import Targets
from streamhik.training.linear import is_shared

_ADDITIVE = ("hik", "chi2")
_COVERED = 0.9  # of the variance: if the usual number of landmarks spans this, no more are taken
_SPECTRUM_ROWS = 1500
_PERMUTED_ROWS = 1 << 16
_PRODUCTS_A_TERM = 4  # BLAS makes so many in the time of one term of a kernel


@dataclass(frozen=True)
class Job:
    """How one run of a calibration is to go. Unlike `Settings`, none of this is saved."""

    maps_only: bool = False
    compare: bool = False  # even if the template is given
    reserved: int = 0  # bytes of the budget that the caller holds
    checkpoint: str | None = None  # a folder, which is left for the caller to discard
    resume: bool = False


def check(
    kernels: list[Kernel],
    settings: Settings,
    options: Options,
    job: Job,
    given: Collection[str] = (),
) -> None:
    """Refuse what is wrong whatever the rows, and warn of what has no effect."""
    Budget(options.memory)  # which reads the size
    for kernel in kernels:
        if kernel.is_distance:
            raise StreamhikError(
                f"{kernel} is a distance; expected a kernel, such as rbf, exp_l1 or exp_chi2"
            )
    if settings.combine == "mkl" and options.loss == "logistic" and not job.maps_only:
        raise StreamhikError("mkl has a loss of its own, so probabilities need the average")
    unused = {"p": "without mkl"} if settings.combine != "mkl" else {"loss": "with mkl"}
    if job.maps_only:
        names = ["combine", "p", "loss", "class_weight", "tol", "max_passes"]
        names += ["C"] * (settings.template != "cv" and not job.compare)
        unused = dict.fromkeys(names, "when no classifier is trained")
    for name, reason in unused.items():
        owner = settings if hasattr(settings, name) else options
        if name in given or getattr(owner, name) != getattr(type(owner), name):
            warn(f"{flag(name)} has no effect {reason}")


def fit(
    views: list[View],
    kernels: list[Kernel],
    labels: np.ndarray | None,
    weights: Weights,
    settings: Settings,
    options: Options,
    job: Job,
    executor: Executor,
    validation: ValidationViews | None = None,
) -> MultiKernel:
    """Calibrate the kernels, and unless the job is `maps_only` also fit a classifier."""
    template, rows = checked_template(settings.template, len(kernels)), views[0].shape[0]
    several = len(kernels) > 1
    comparing = several and (template == "cv" or (job.compare and labels is not None))
    labelled = Labelled(np.empty(0), np.zeros(rows, np.int32))
    if comparing or not job.maps_only:
        labelled = _encode(labels, weights, rows, options)
    elif validation:
        warn("--validate has no effect when no template is chosen and no classifier is trained")
        validation = None
    codes = validation.codes(labelled.classes) if validation else None
    p = settings.p if settings.combine == "mkl" and not job.maps_only else None
    budget = Budget(options.memory, job.reserved)
    memory = CalibrationMemoryPlan(
        budget, views, settings.landmarks, len(views) if p else 1, max(len(labelled.classes), 1)
    )
    executor = memory.workers(executor)
    every = [*views, *(validation.views if validation else ())]
    require_visible(every, executor)
    if not (several or job.maps_only) and kernels[0].name in _ADDITIVE and memory.landmarks < rows:
        warn(
            f"one {kernels[0].name} kernel needs no landmarks: `streamhik train` (HIKClassifier) is"
            " faster, and usually more accurate"
        )
    saved = _checkpoint(every, kernels, labelled, codes, settings, options, memory, job, executor)
    given = kernels, labelled, validation, settings, options, p, comparing, job.maps_only
    run = partial(_fit, *given)
    if is_shared(memory.feature_values):
        return run(memory, saved, executor)
    sent = partial(_on_worker, run, memory, saved, socket.gethostname())
    work = placement.terms(views, settings.exact, memory.landmarks)
    work += memory.feature_values * memory.landmarks / _PRODUCTS_A_TERM
    return placement.placed(partial(run, memory, saved), sent, every, work, executor)


def _on_worker(
    run: Callable[..., MultiKernel],
    memory: CalibrationMemoryPlan,
    saved: Checkpoint | None,
    client_host: str,
    threads: Threads,
) -> MultiKernel:
    """Run the whole job here. The checkpoint's folder is on the client's machine."""
    memory = memory.on_worker()
    saved = saved if socket.gethostname() == client_host else None
    return run(memory, saved, memory.workers(threads))


def _fit(
    kernels: list[Kernel],
    labelled: Labelled,
    validation: ValidationViews | None,
    settings: Settings,
    options: Options,
    p: float | None,
    comparing: bool,
    maps_only: bool,
    memory: CalibrationMemoryPlan,
    saved: Checkpoint | None,
    executor: Executor,
) -> MultiKernel:
    views = memory.views(executor)
    template, rows = checked_template(settings.template, len(kernels)), views[0].shape[0]
    if validation:
        limited = [replace(view, room=views[0].room) for view in validation.views]
        validation = validation._replace(views=limited)
    unready = [training_recipe(*each, executor) for each in zip(kernels, views, strict=True)]
    with one_blas_thread():  # which also gives the same bits on any number of cores
        matrices = [matrix.ready(executor) for matrix in unready]
        summaries = list(_summaries(matrices, settings, options, memory, saved, executor))
        drawn = _draw(rows, max(memory.landmarks + PROBES, comparison.ROWS), options.seed)
        taken = np.sort(drawn)
        pools, grams = zip(*(Landmarks.take(m, taken, executor) for m in matrices), strict=True)
        shuffled = taken.searchsorted(drawn)

        sample = drawn[: comparison.ROWS]
        samples, units = _among(grams, shuffled[: len(sample)]), _units(grams, views)
        codes = labelled.codes[sample]
        own = None if labelled.weights is None else labelled.weights[sample]
        if validation and comparing:
            marks = [pool.subset(shuffled[: len(sample)]) for pool in pools]
            held, blocks = _beside(validation, labelled, marks, matrices, options.seed, executor)
            samples = [np.vstack(each) for each in zip(samples, blocks, strict=True)]
            codes = np.append(codes, held)
            own = None if own is None else np.append(own, np.ones(len(held)))
        evaluate = partial(cross_validate, codes, own, options)
        rest = samples, units, evaluate, executor
        calibration, outcomes = templates.calibrate(matrices, summaries, template, *rest)
        compared = None
        if comparing:
            tried = dict.fromkeys(
                ["scaled", template if template not in ("scaled", "none") else "mean", template]
            )
            outcomes = outcomes or templates.evaluated(list(tried), summaries, *rest)
            compared = Comparison.of(
                outcomes, [*executor.map(evaluate, samples)], calibration.template
            )
        del samples, rest

        at, projections, left_out = _landmarks(
            grams, shuffled, calibration, settings, memory.landmarks, each=bool(p)
        )
        few = _among(grams, np.sort(shuffled[: min(len(at), _SPECTRUM_ROWS)]))
        embedding = Embedding([pool.subset(at) for pool in pools], projections)
        del grams, pools
        return_freed_memory()
        shares, classifier = np.full(len(kernels), 1 / len(kernels)), None
        if not maps_only:
            classifier, shares = train(
                calibration,
                embedding,
                views,
                labelled,
                validation,
                p,
                options,
                memory,
                executor,
                saved,
            )
        negative = negative_share(combine(few, calibration.maps, shares.tolist()))
    model = MultiKernel(
        settings,
        options,
        ViewSchema.of(views),
        calibration,
        shares,
        negative,
        embedding,
        classifier,
        left_out,
        compared,
    )
    return replace(model, validated=_scored(model, validation, executor)) if validation else model


def _beside(
    validation: ValidationViews,
    labelled: Labelled,
    marks: list[Landmarks],
    matrices: Sequence[Computed | Stored],
    seed: int,
    executor: Executor,
) -> tuple[np.ndarray, Iterator[np.ndarray]]:
    """Draw validation rows of known classes. Give their codes, and their kernels with `marks`."""
    codes = validation.codes(labelled.classes)
    known = np.flatnonzero(codes >= 0)
    taken = np.sort(known[_draw(len(known), comparison.ROWS, seed)])
    each = zip(marks, matrices, validation.views, strict=True)
    parts = [own.against(matrix.kernel, view, matrix.shape[0]) for own, matrix, view in each]
    blocks = (gather(partial(_all_columns, m), rows_a_task([m]), taken, executor) for m in parts)
    return codes[taken], blocks


def _all_columns(matrix: Computed | Stored, rows: slice, chosen: np.ndarray) -> np.ndarray:
    return matrix.block(rows, slice(0, matrix.shape[1]), chosen)


def _scored(model: MultiKernel, validation: ValidationViews, executor: Executor) -> Validated:
    if model.classifier is None:
        return Validated(len(validation.labels), None)
    parts, rule = model.embedding.beside(model.calibration, validation.views), model.rule
    scores = model.classifier.scores(parts, validation.views, executor)
    right = np.concatenate([*map(rule.decide, scores)]) == validation.codes(rule.classes)
    return Validated(len(right), float(right.mean()))


def _checkpoint(
    views: list[View],
    kernels: list[Kernel],
    labelled: Labelled,
    validation_codes: np.ndarray | None,
    settings: Settings,
    options: Options,
    memory: CalibrationMemoryPlan,
    job: Job,
    executor: Executor,
) -> Checkpoint | None:
    if job.checkpoint is None:
        return None
    data = [view.digest(executor) for view in dict.fromkeys(views)]
    data += [
        zlib.crc32(array.tobytes()) for array in (*labelled, validation_codes) if array is not None
    ]
    fingerprint = {
        "data": data,
        "kernel": list(map(str, kernels)),
        **asdict(settings),
        **options.fingerprint(),
    }
    fingerprint["memory"] = [memory.landmarks, memory.pairs]
    if options.loss == "logistic":  # tables that started from zero would be misread
        fingerprint["intercept"] = "from the log odds"
    return Checkpoint(job.checkpoint, fingerprint, job.resume)


def _summaries(
    matrices: Sequence[Computed | Stored],
    settings: Settings,
    options: Options,
    memory: CalibrationMemoryPlan,
    saved: Checkpoint | None,
    executor: Executor,
) -> Iterator[Summary]:
    sampler = PairSampler(matrices, options.seed)
    for number, matrix in enumerate(matrices):
        name = f"summary-{number}"
        summary = saved.kept(name, _restored) if saved else None
        if summary is None:
            how = settings.exact, None, sampler, executor, None, memory.pairs
            summary = summarize_matrix(matrix, *how)
            return_freed_memory()
            if saved:
                saved.keep(name, summary.fields(), summary.arrays())
        yield summary


def _restored(archive: Archive) -> Summary:
    return Summary.restore(archive.header, archive.array)


def _draw(rows: int, count: int, seed: int) -> np.ndarray:
    """Draw `count` distinct rows, in random order."""
    random = np.random.default_rng(seed)
    return (
        random.permutation(rows)[:count]
        if rows <= max(_PERMUTED_ROWS, count)
        else random.choice(rows, count, False)
    )


def _among(grams: Sequence[np.ndarray], at: np.ndarray) -> list[np.ndarray]:
    return [values[np.ix_(at, at)] for values in grams]


def _landmarks(
    grams: Sequence[np.ndarray],
    shuffled: np.ndarray,
    calibration: Calibration,
    settings: Settings,
    most: int,
    each: bool,
) -> tuple[np.ndarray, list[Projection], float]:
    """Choose the landmarks' places in `grams`, and project `each` kernel, or else their average.

    Also give the share of the training rows' variance that is left out.
    """
    rows, maps = calibration.rows, calibration.maps
    at, projections, left_out = np.sort(shuffled[:most]), [], 0.0
    counts = [most if settings.landmarks else min(USUAL_LANDMARKS, most), most]
    for count in dict.fromkeys(counts) if most < rows else ():
        at, probes = np.sort(shuffled[:count]), shuffled[count : count + PROBES]
        projections = [Projection.of(average(_among(grams, at), maps), extrapolates=True)]
        others = average([values[np.ix_(probes, at)] for values in grams], maps)
        own = average([values[probes, probes] for values in grams], maps)
        left_out = left_out_share(projections[0], others, own)
        if left_out <= 1 - _COVERED:
            break
    if each:
        kernels = (f(values[np.ix_(at, at)]) for f, values in zip(maps, grams, strict=True))
        projections = [Projection.of(K, extrapolates=most < rows) for K in kernels]
    elif not projections:
        projections = [Projection.of(average(_among(grams, at), maps), extrapolates=False)]
    return at, projections, left_out * (1 - len(at) / rows)  # a landmark itself loses nothing


def _encode(labels: np.ndarray | None, weights: Weights, rows: int, options: Options) -> Labelled:
    if labels is None:
        raise StreamhikError(
            "the views have no labels; expected them in order to train or to choose the template"
        )
    if len(labels) != rows:
        raise StreamhikError(f"got {len(labels):,} labels; expected {rows:,}, one for each row")
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise StreamhikError(f"every label is {classes[0]}; expected at least two classes")
    if classes.dtype.kind == "f" and (classes != classes.round()).any():
        raise StreamhikError("the labels are continuous; expected whole numbers or strings")
    Targets.of(classes, False, options, np.ones(len(classes) + 1))  # which checks the class weights
    kept = checked_weights(weights, np.inf, None)
    if kept is not None:
        require_weight_a_row(kept, rows)
    return Labelled(classes, codes.astype(np.int32), None if kept is None else kept[:])


def _units(grams: Sequence[np.ndarray], views: list[View]) -> list[float]:
    units = [spread(among) for among in grams]
    for unit, among, view in zip(units, grams, views, strict=True):
        if unit < 0 and not among.diagonal().any():
            raise StreamhikError(
                f"{view.name} has a zero diagonal; expected a kernel, or exp_precomputed as the "
                "kernel for a matrix of distances"
            )
    return units
