"""`streamhik cv`."""

import warnings
from typing import Any

import click

from streamhik.cli.common import Result, job_options
from streamhik.cli.training_options import open_flags, training_options


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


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
    help="Number of stratified folds.",
)
@training_options
@job_options
def cv(
    data: tuple[str, ...], Cs: list[float] | None, folds: int, threads: int | None, **flags: Any
) -> Result:
    """Score each C by cross-validation on DATA, a store or LIBSVM text, and name the best."""
    from streamhik.estimators.scoring import stopped_short
    from streamhik.runtime.executor import choose_executor
    from streamhik.svm.folds import CrossValidation
    from streamhik.svm.training import train

    source, options, sample_weight = open_flags(data, **flags)
    found = train(
        source, options, choose_executor(threads), CrossValidation(Cs, folds), sample_weight
    )

    if short := stopped_short(found.Cs, found.converged, options.tol):
        warnings.warn(f"{short}; raise --max-passes or --tol", stacklevel=1)
    means, spreads = found.scores.mean(axis=1), found.scores.std(axis=1)
    table = [f"{'C':>12}  {found.metric:>8}  {'std':>6}"]
    for C, mean, spread in zip(found.Cs, means, spreads, strict=True):
        table.append(f"{C:>12g}  {mean:>8.2%}  {spread:>6.2%}")
    fields = {
        "best_C": found.best_C,
        "Cs": found.Cs,
        "metric": found.metric,
        "mean_scores": means,
        "scores": found.scores,
        "converged": found.converged,
    }
    return Result(fields, "\n".join([*table, f"Best C = {found.best_C:g}"]), is_answer=True)
