"""`streamhik calibrate`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from streamhik.cli.common import Result, checkpoint_folder, job_options, warn_if_short
from streamhik.cli.reading_options import (
    dialect_flags,
    dialect_options,
    label_option,
    labels_option,
)
from streamhik.cli.training_options import class_weights, given_flags, option_flag, weight_pieces
from streamhik.options import LOSSES, Options
from streamhik.runtime.errors import StreamhikError, warn

if TYPE_CHECKING:
    from streamhik.calibration.learning.multi_kernel import MultiKernel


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
@click.option(
    "--validate",
    metavar="VIEW",
    multiple=True,
    help="Choose and score by these rows, which are not trained on. Repeat it for each view.",
)
@click.option("--validate-labels", metavar="FILE", help="Their labels, if their views have none.")
@click.option("--report", metavar="FILE", help="Write an HTML page about the calibration.")
@click.option("--gram", metavar="ZARR", help="Write the combined training kernel, n x n float32.")
@click.option("--positive", is_flag=True, help="Write only that kernel's positive part.")
@click.option("--maps-only", is_flag=True, help="Train no classifier.")
@click.option(
    "--combine",
    type=click.Choice(["average", "mkl"]),
    default="average",
    help="Equal weights, or learned ones.",
)
@click.option("--p", "p", type=float, default=1.5, help="The norm over kernels in mkl, up to 2.")
@click.option(
    "--landmarks",
    type=int,
    help="Training rows that span the classifier.  [default: from the data]",
)
@click.option(
    "--exact/--sampled",
    default=None,
    help="Count every entry, or sampled pairs.  [default: the quicker]",
)
@click.option(
    "-c", "C", type=float, metavar="C", help="Cost of a margin error.  [default: from the kernel]"
)
@click.option(
    "--loss", type=click.Choice(LOSSES), default=Options.loss, help="logistic gives probabilities."
)
@option_flag("class_weight")
@click.option("--sample-weight", metavar="FILE", help="A factor on C for each row, one a line.")
@option_flag("tol")
@option_flag("max_passes")
@option_flag("memory")
@click.option(
    "--scratch", metavar="FOLDER", help="For converted text, and features that do not fit."
)
@label_option
@labels_option
@dialect_options
@click.option("--resume", is_flag=True, help="Go on from the checkpoint that a stopped run left.")
@click.option("--seed", type=int, default=Options.seed, help="Of the sampled pairs and landmarks.")
@click.option(
    "--overwrite/--no-overwrite",
    default=True,
    help="By default, earlier outputs are replaced. --overwrite lets --report replace your file.",
)
@job_options
def calibrate(
    views: tuple[str, ...],
    out: str,
    kernel: str,
    template: str,
    validate: tuple[str, ...],
    validate_labels: str | None,
    report: str | None,
    gram: str | None,
    positive: bool,
    maps_only: bool,
    label: str | None,
    labels_file: str | None,
    class_weight: str | None,
    sample_weight: str | None,
    resume: bool,
    overwrite: bool,
    threads: int | None,
    **flags: Any,
) -> Result:
    """Match the kernels of several views of the same rows, combine them, and train a classifier.

    Each VIEW is any DATA, a .npy file or a Zarr array; one .npz file may hold them all. The labels
    come from the views that have them, or from --labels.
    OUT gets the maps and the classifier, for `streamhik predict`.
    """
    from streamhik.calibration.gram import writing
    from streamhik.calibration.gram.kernels import Kernel
    from streamhik.calibration.learning import calibration_file, combination
    from streamhik.calibration.learning.memory_plan import within
    from streamhik.calibration.learning.multi_kernel import Settings
    from streamhik.calibration.learning.report import page
    from streamhik.calibration.matching.templates import checked_template
    from streamhik.calibration.views.sets import as_views, paired, single_labels, unpacked
    from streamhik.calibration.views.validation import ValidationViews
    from streamhik.data.labels import read_labels
    from streamhik.data.views import PathOptions
    from streamhik.files.archive import check_writable
    from streamhik.files.atomic import check_file
    from streamhik.files.outputs import check_output, output_file
    from streamhik.files.paths import absolute
    from streamhik.runtime.budget import Budget
    from streamhik.runtime.executor import choose_executor
    from streamhik.solvers import checkpoint

    settings = Settings(
        int(template) if template.isdecimal() else template,
        **{name: flags.pop(name) for name in ("combine", "p", "landmarks", "exact")},
    )
    dialect = dialect_flags(flags)
    options = Options(**flags)
    kernels = [Kernel.parse(spec) for spec in kernel.split(",")]
    outputs = [absolute(path) for path in (out, report, gram) if path is not None]
    if len(set(outputs)) < len(outputs) or "-" in (out, report, gram):
        raise StreamhikError("OUT, --report and --gram each need a path of their own")
    if validate_labels and not validate:
        raise click.UsageError("--validate-labels is for the rows of --validate")
    check_writable(out, calibration_file.KIND, overwrite=overwrite)
    if report is not None:
        asked = overwrite and "overwrite" in given_flags()  # the default is for our own outputs
        check_output(
            report, [*views, *validate, labels_file, validate_labels, sample_weight], asked
        )
        check_file(report, overwrite)
    if gram is not None:
        writing.check_writable(gram, overwrite)
    elif positive:
        warn("--positive has no effect without --gram")
    if sample_weight and maps_only and template != "cv":
        warn("--sample-weight has no effect when no classifier is trained")
    folder = checkpoint_folder(out, options.scratch)
    job = combination.Job(maps_only, report is not None, checkpoint=folder, resume=resume)
    combination.check(kernels, settings, options, job, given_flags())
    reading = PathOptions(threads, options.scratch, label=label, dialect=dialect)
    given = unpacked(list(views), reading)
    checked_template(settings.template, len(paired(kernels, list(given))[0]))
    weights = None if sample_weight is None else weight_pieces(sample_weight)
    y = None if labels_file is None else read_labels(labels_file)

    executor = choose_executor(threads)
    opened = as_views(given, reading)
    kernels, opened = paired(kernels, opened)
    unneeded = maps_only and template != "cv" and report is None
    labels = None if unneeded else single_labels(opened, y)
    if labels is None and template != "cv":  # then the views can still be matched to it
        job = replace(job, maps_only=True)
    elif labels is not None:
        options = replace(
            options, class_weight=class_weights(class_weight, labels.dtype.kind == "U")
        )
    validation = None
    if validate:
        validation = ValidationViews.open(list(validate), validate_labels, opened, reading)
    model = combination.fit(
        opened, kernels, labels, weights, settings, options, job, executor, validation
    )
    calibration_file.save(model, out, overwrite)
    if report is not None:
        with output_file(report, overwrite) as file:
            file.write(page(model).encode(errors="replace"))
    if gram is not None:
        if model.negative_share and not positive:
            warn(
                f"the kernel in {gram} is indefinite: {model.negative_share:.2%} of its spectrum is"
                " negative, on which SVM solvers may fail; --positive writes the positive part"
            )
        opened = within(opened, Budget(options.memory).limits.views, executor)
        writing.write_gram(
            model.gram(opened, opened, executor, positive), gram, overwrite, executor
        )
    checkpoint.discard(folder)
    if model.classifier:
        warn_if_short(model.classifier.certificate, options)
    return Result(calibration_file.fields(model), _text(out, model))


def _text(out: str, model: "MultiKernel") -> str:
    from streamhik.calibration.learning.report import landmark_cost, validation_score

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
        how = "Validation" if model.validated else "Cross-validated"
        lines.append(f"{how} accuracy by template: {', '.join(scores)}")
    if compared := model.comparison:
        lines += [f"Each view alone: {', '.join(map(str, compared.alone))}", *compared.verdicts()]
    if classifier is None:
        return "\n".join([*lines, "Only the maps are saved; no classifier was trained."])
    certificate = classifier.certificate
    weights = ", ".join(f"{weight:.3f}" for weight in model.weights)
    lines.append(
        f"{len(classifier.classes):,} classes, weights {weights}, C = {certificate.C:.4g},"
        f" gap {certificate.gap:.2e} after {certificate.passes} passes"
    )
    if model.validated:
        lines.append(validation_score(model))
    return "\n".join(lines + [landmark_cost(model)] * bool(model.left_out_share))
