"""`streamhik train`."""

import os
from dataclasses import replace
from math import isnan
from typing import TYPE_CHECKING, Any

import click

from streamhik.cli.column_kinds import column_kinds, kinds_table
from streamhik.cli.commands.cv import validated
from streamhik.cli.common import (
    Result,
    checkpoint_folder,
    job_options,
    warn_if_short,
    warn_of_one_class,
)
from streamhik.cli.training_options import as_flags, open_dataset, option_flag, training_options
from streamhik.runtime.errors import warn
from streamhik.runtime.printable import printable

if TYPE_CHECKING:
    from streamhik.training.trials.tuning import Tuned

_EXPECTED = ("precision", "recall", "reached")


@click.command()
@click.argument("data", nargs=-1, metavar="DATA...")
@click.argument("path", metavar="[MODEL]")
@option_flag("C")
@training_options
@click.option(
    "-v",
    "folds",
    type=click.IntRange(min=2),
    metavar="FOLDS",
    help="Cross-validate this C, and save no model.",
)
@click.option(
    "--tune",
    is_flag=True,
    help="Choose by cross-validation the kernel, weighting, matching, levels and C, unless given.",
)
@click.option(
    "--from", "earlier", metavar="MODEL", help="Go on from this model, without its training rows."
)
@click.option("--resume", is_flag=True, help="Go on from the checkpoint that a stopped run left.")
@click.option(
    "--overwrite/--no-overwrite",
    default=True,
    help="Replace MODEL if it is a streamhik model. No other file is ever replaced.",
)
@job_options
def train(
    data: tuple[str, ...],
    path: str,
    folds: int | None,
    tune: bool,
    earlier: str | None,
    resume: bool,
    overwrite: bool,
    **flags: Any,
) -> Result:
    """Train an SVM on DATA (LIBSVM text, a table, a store or AnnData), and save it as MODEL.

    With one argument, MODEL is its file name with .model added, in the current folder.
    """
    from streamhik.files.archive import check_writable
    from streamhik.models.model_file import read_model, write_model
    from streamhik.runtime.budget import Budget
    from streamhik.solvers import checkpoint
    from streamhik.training import train as training

    if sum(map(bool, (folds, tune, earlier))) > 1:
        raise click.UsageError("give only one of -v, --tune and --from")
    if folds:
        if data or resume:
            warn(
                f"-v neither reads nor writes a model, so {path if data else '--resume'} is unused"
            )
        C = flags.pop("C")
        return validated(data or (path,), [] if C is None else [C], folds, None, **flags)
    if not data:
        data, path = (path,), _default_name(path)
    if path == "-":
        raise click.UsageError("MODEL must be a path or a URL")
    check_writable(path, "model", overwrite=overwrite)
    old = read_model(earlier, Budget(flags["memory"]).limits.earlier_model) if earlier else None
    rows = open_dataset(data, earlier=old, **flags)
    options = rows.options
    folder = checkpoint_folder(path, options.scratch)
    model, held_out, tuned, decision = training.train(rows, tune, checkpoint=folder, resume=resume)
    options = replace(options, **tuned.choice) if tuned else options
    write_model(model, path, overwrite)
    checkpoint.discard(folder)

    certificate = model.certificate
    warn_if_short(certificate, replace(options, tol=model.options.tol))
    if model.one_class:
        warn_of_one_class("training row")
    learned = "regression" if options.regression else f"{len(model.classes):,} classes"
    matched = " matched by rank" * bool(model.pipeline.own)
    gap = f"gap {certificate.gap:.2e} after {certificate.passes} passes"
    if not model.tree.is_flat:
        learned += f" in a tree of {model.tree.nodes:,} nodes"
        gap += " (of the nodes' own problems, before pruning)"
    text = (
        f"{path}: {learned}, {len(model.terms().features):,} features{matched},"
        f" C = {certificate.C:.4g}, {gap}"
    )
    kinds = column_kinds(model)
    fields = {**model.describe(), "columns": kinds}
    fields["chosen"] = as_flags(model.options.unasked(options))
    if fields["chosen"]:
        text = f"Chosen for these rows: {fields['chosen']}\n{text}"
    if decision:
        fields["expected"] = {name: getattr(decision, name) for name in _EXPECTED}
        text = (
            f"Threshold = {fields['threshold']:.4g}: on rows like the held-out ones, expect a"
            f" precision of {decision.precision:.1%} and a recall of {decision.recall:.1%}"
            f"{'' if decision.reached else '; held-out rows could not reach the goal'}\n{text}"
        )
    if options.crosses and not earlier:
        text = f"{_crosses_line(fields['crosses'], fields['crosses_gain'], held_out)}\n{text}"
    if slots := fields["shared_slots"]:
        text = f"Rare words and categories share {slots:,} slots.\n{text}"
    if tuned:
        fields["tuned"] = chosen = as_flags(tuned.choice)
        fields["metric"] = tuned.metric
        fields["candidates"] = [
            {
                "flags": as_flags(choice),
                "scores": [None if isnan(x) else x for x in scores.tolist()],
            }
            for choice, scores, *_ in tuned.candidates
        ]
        text = f"Tuned: {chosen or 'the defaults are as good as any that were tried'}\n{text}"
        text = f"{_candidates_table(tuned)}\n{text}"
    return Result(fields, f"{kinds_table(kinds)}\n{text}" if kinds else text)


def _candidates_table(tuned: "Tuned") -> str:
    """Lay out the tuning's candidates. Those that fell behind on the first fold have no mean."""
    import numpy as np

    from streamhik.cli.predictions.summary import PERCENTAGES

    form = ".2%" if tuned.metric in PERCENTAGES else ".4g"
    folds = len(tuned.candidates[0].scores)
    rows = [[tuned.metric, f"mean of {folds} folds", "flags"]]
    if folds > 1:
        rows[0][0] += ", one fold"
    for choice, scores, *_ in tuned.candidates:
        mean = f"{np.nanmean(scores):{form}}" if len(scores) == folds else "dropped"
        rows.append([f"{scores[0]:{form}}", mean, as_flags(choice) or "(the defaults)"])
    widths = [len(title) for title in rows[0]]
    return "\n".join(
        f"{first:>{widths[0]}}  " + f"{mean:>{widths[1]}}  " * (folds > 1) + flags
        for first, mean, flags in rows
    )


def _crosses_line(names: list[str], gain: float | None, held_out: bool) -> str:
    if not names and not held_out:
        return "The model has no crosses, since none could be tried on held-out rows."
    if not names:
        return "No cross did better on held-out rows."
    some = printable(", ".join(names[:3])) + f" and {len(names) - 3} more" * (len(names) > 3)
    return f"Crosses: {some}" + (f"; they take {gain:.0%} off the held-out loss" if gain else "")


def _default_name(data: str) -> str:
    from streamhik.files.paths import is_stream

    if is_stream(data) or "*" in data or not (name := os.path.basename(data.rstrip("/"))):
        raise click.UsageError(f"give MODEL after {data}, which has no file name to make one from")
    return f"{name}.model"
