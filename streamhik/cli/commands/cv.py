"""`streamhik cv`."""

from typing import Any

import click

from streamhik.cli.common import Result, job_options
from streamhik.cli.training_options import given_flags, open_dataset, training_options
from streamhik.options import CLASS_METRICS, REGRESSION_METRICS
from streamhik.runtime.errors import warn


def _numbers(text: str) -> list[float]:
    return [click.FLOAT(number) for number in text.split(",")]


@click.command()
@click.argument("data", nargs=-1, required=True)
@click.option(
    "-c",
    "Cs",
    type=_numbers,
    metavar="C,C,...",
    help="The values of C to try.  [default: a range around train's default]",
)
@click.option(
    "--folds",
    type=click.IntRange(min=2),
    default=5,
    metavar="K",
    help="Number of folds.",
)
@click.option(
    "--metric",
    type=click.Choice([*CLASS_METRICS, *REGRESSION_METRICS]),
    help="What to choose C by.  [default: accuracy, micro_f1 or r2]",
)
@training_options
@job_options
def cv(**flags: Any) -> Result:
    """Score each C by cross-validation on DATA, and name the best."""
    return validated(**flags)


def validated(
    data: tuple[str, ...], Cs: list[float] | None, folds: int, metric: str | None, **flags: Any
) -> Result:
    import numpy as np

    from streamhik.cli.predictions.summary import PERCENTAGES
    from streamhik.training.trials.validation import stopped_short, validate

    if flags["validate"] and "folds" in given_flags():
        raise click.UsageError("--validate is the one fold, so give cv no number of folds")
    rows = open_dataset(data, **flags)
    found = validate(rows, Cs, folds, metric)
    if short := stopped_short(found):
        warn(short)
    means, spreads = np.nanmean(found.scores, axis=1), np.nanstd(found.scores, axis=1)
    width, form = max(len(found.metric), 8), ".2%" if found.metric in PERCENTAGES else ".4g"
    table = [f"{'C':>12}  {found.metric:>{width}}  {'std':>9}"]
    for C, mean, spread in zip(found.Cs, means, spreads, strict=True):
        table.append(f"{C:>12g}  {mean:>{width}{form}}  {spread:>9{form}}")
    fields = {
        "best_C": found.best_C,
        "Cs": found.Cs,
        "metric": found.metric,
        "mean_scores": means,
        "scores": np.where(np.isnan(found.scores), np.array(None), found.scores),
        "converged": found.converged,
    }
    return Result(fields, "\n".join([*table, f"Best C = {found.best_C:g}"]), is_answer=True)
