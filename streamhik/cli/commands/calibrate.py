"""`streamhik calibrate`."""

from typing import TYPE_CHECKING, Any

import click

from streamhik.cli.common import Result, check_output, job_options, warn_if_short
from streamhik.cli.reading_options import label_option
from streamhik.runtime.errors import StreamhikError
from streamhik.svm.options import Options

if TYPE_CHECKING:
    from streamhik.calibration.learning.combination import MultiKernel


@click.command()
@click.argument("views", metavar="VIEW...", nargs=-1, required=True)
@click.argument("out")
@click.option(
    "--kernel",
    default="hik",
    metavar="K,...",
    help="One for each view, or one for all: hik, chi2, linear, poly, rbf, exp_l1, exp_l2, "
    "exp_chi2, precomputed or exp_precomputed. Parameters follow colons: rbf:gamma=0.1.",
)
@click.option(
    "--template",
    default="cv",
    metavar="cv|N",
    help="Choose by cross-validation, match to view N (from 0), or use mean, scaled or none.",
)
@click.option("--report", metavar="FILE", help="Write an HTML page about the calibration.")
@click.option("--gram", metavar="ZARR", help="Write the combined training kernel, n x n float32.")
@click.option("--maps-only", is_flag=True, help="Train no classifier.")
@click.option(
    "--combine",
    type=click.Choice(["average", "mkl"]),
    default="average",
    help="Equal weights, or learned ones.",
)
@click.option("--p", "p", type=float, default=1.5, help="The norm over kernels in mkl, up to 2.")
@click.option("--landmarks", type=int, default=1000, help="Training rows that span the classifier.")
@click.option(
    "--exact/--sampled",
    default=None,
    help="Count every entry, or sampled pairs.  [default: exact up to 65,536 rows]",
)
@click.option(
    "-c", "C", type=float, metavar="C", help="Cost of a margin error.  [default: from the kernel]"
)
@click.option("--tol", type=float, default=Options.tol, help="Stop at this relative duality gap.")
@click.option(
    "--max-passes", type=int, default=Options.max_passes, help="Stop after this many passes."
)
@click.option("--memory", metavar="SIZE", help="Bound on memory while training, such as 2GB.")
@click.option(
    "--scratch", metavar="FOLDER", help="For converted text, and features that do not fit."
)
@label_option
@click.option("--seed", type=int, default=Options.seed, help="Of the sampled pairs and landmarks.")
@click.option(
    "--overwrite/--no-overwrite",
    default=True,
    help="Replace OUT and ZARR if streamhik wrote them. Nothing else is replaced.",
)
@job_options
def calibrate(
    views: tuple[str, ...],
    out: str,
    kernel: str,
    template: str,
    report: str | None,
    gram: str | None,
    maps_only: bool,
    label: str | None,
    overwrite: bool,
    threads: int | None,
    **flags: Any,
) -> Result:
    """Match the kernels of several views of the same rows, combine them, and train a classifier.

    Each VIEW is a store, LIBSVM text, a .npy file or a Zarr array. The labels come from the stores
    and text among them. OUT gets the maps and the classifier, for `streamhik predict`.
    """
    from streamhik.calibration.gram import writing
    from streamhik.calibration.gram.kernels import Kernel
    from streamhik.calibration.learning import calibration_file, combination
    from streamhik.calibration.learning.report import page
    from streamhik.calibration.learning.view_sets import as_views, paired, single_labels
    from streamhik.data.views import PathOptions
    from streamhik.files.archive import check_writable
    from streamhik.files.atomic import atomic_file, check_folder
    from streamhik.files.paths import absolute
    from streamhik.runtime.executor import choose_executor

    settings = combination.Settings(
        int(template) if template.isdecimal() else template,
        **{name: flags.pop(name) for name in ("combine", "p", "landmarks", "exact")},
    )
    options = Options(**flags)
    kernels = [Kernel.parse(spec) for spec in kernel.split(",")]
    outputs = [absolute(path) for path in (out, report, gram) if path is not None]
    if len(set(outputs)) < len(outputs) or "-" in (out, report, gram):
        raise StreamhikError("OUT, --report and --gram each need a path of their own")
    check_writable(out, calibration_file.KIND, overwrite=overwrite)
    if report is not None:
        check_output(report, list(views))
        check_folder(absolute(report))
    if gram is not None:
        writing.check_writable(gram, overwrite)

    executor = choose_executor(threads)
    opened = as_views(list(views), PathOptions(threads, options.scratch, label=label))
    kernels, opened = paired(kernels, opened)
    labels = None if maps_only and template != "cv" else single_labels(opened)
    # Views that hold no labels can still be matched to a given template.
    maps_only = maps_only or (labels is None and template != "cv")
    model = combination.fit(opened, kernels, labels, settings, options, executor, maps_only)
    calibration_file.save(model, out, overwrite)
    if report is not None:
        with atomic_file(report) as file:
            file.write(page(model).encode(errors="replace"))
    if gram is not None:
        writing.write_gram(model.gram(opened, opened, executor), gram, overwrite, executor)
    if model.classifier:
        warn_if_short(model.classifier.certificate, options.tol)
    return Result(calibration_file.fields(model), _text(out, model))


def _text(out: str, model: "MultiKernel") -> str:
    calibration, classifier = model.calibration, model.classifier
    template = calibration.template
    if isinstance(template, int):
        template = (
            f"{template} ({calibration.kernels[template].name} on {calibration.names[template]})"
        )
    lines = [
        f"{out}: {calibration.rows:,} rows, template {template},"
        f" rank error {calibration.rank_error:.1e}, negative share {model.negative_share:.1%}"
    ]
    if calibration.scores:
        scores = (f"{name}: {score:.1%}" for name, score in calibration.scores.items())
        lines.append(f"Cross-validated accuracy by template: {', '.join(scores)}")
    if classifier is None:
        return "\n".join([*lines, "Only the maps are saved; no classifier was trained."])
    certificate = classifier.certificate
    weights = ", ".join(f"{weight:.3f}" for weight in model.weights)
    lines.append(
        f"{len(classifier.classes):,} classes, weights {weights}, C = {certificate.C:.4g},"
        f" gap {certificate.gap:.2e} after {certificate.passes} passes"
    )
    return "\n".join(lines)
