"""`streamhik predict`."""

from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from streamhik.cli.common import COUNT, Result, job_options, warn_of_one_class
from streamhik.cli.reading_options import (
    dialect_flags,
    dialect_options,
    label_option,
    labels_option,
    layer_option,
)
from streamhik.runtime.errors import StreamhikError

if TYPE_CHECKING:
    from streamhik.cli.prediction_text import PredictionText
    from streamhik.models.metrics.rule import Rule

_ENOUGH_ROWS = 20  # for it to be odd that all get one class


@click.command()
@click.argument("data", nargs=-1, required=True)
@click.argument("path", metavar="MODEL")
@click.argument("output")
@click.option("--scores", is_flag=True, help="Write the decision values after each label.")
@click.option(
    "--probabilities", is_flag=True, help="Write each class's probability after each label."
)
@click.option(
    "-b", type=click.IntRange(0, 1), default=0, metavar="0|1", help="1 is --probabilities."
)
@click.option(
    "--threshold",
    type=float,
    metavar="T",
    help="Say yes above this probability or, without --loss logistic, this score.",
)
@click.option(
    "--top", type=COUNT, metavar="K", help="Write the K best classes or labels, best first."
)
@click.option(
    "--memory", metavar="SIZE", help="Bound on peak memory, such as 2GB.  [default: what is free]"
)
@click.option("--row-names", is_flag=True, help="Start each line with the cell's name and a tab.")
@click.option("--overwrite", is_flag=True, help="Replace OUTPUT even if it holds no predictions.")
@click.option(
    "--ignore", metavar="COL,...", multiple=True, help="Columns of the model to do without."
)
@label_option
@labels_option
@dialect_options
@layer_option
@job_options
def predict(
    data: tuple[str, ...],
    path: str,
    output: str,
    scores: bool,
    probabilities: bool,
    b: int,
    threshold: float | None,
    top: int | None,
    memory: str | None,
    row_names: bool,
    overwrite: bool,
    ignore: tuple[str, ...],
    label: str | None,
    labels_file: str | None,
    layer: str | None,
    threads: int | None,
    **flags: Any,
) -> Result:
    """Write a predicted label for each row of DATA to OUTPUT ('-': standard output).

    If DATA has labels, the metrics are printed. When MODEL is a
    calibration, DATA is its views, in the order given to `calibrate`.
    """
    from streamhik.cli.old_predictions import are_predictions
    from streamhik.cli.prediction_text import summary
    from streamhik.files.archive import kind_of
    from streamhik.files.atomic import atomic_file
    from streamhik.files.outputs import check_output, holds_other
    from streamhik.files.paths import is_stream
    from streamhik.models.metrics.tally import added
    from streamhik.models.scoring import open_for, plan_scoring, read_within, scoring_map
    from streamhik.runtime.budget import Budget
    from streamhik.runtime.executor import choose_executor
    from streamhik.runtime.threads import ONE_THREAD

    if scores and (probabilities or b):
        raise click.UsageError("give --scores or --probabilities, not both")
    if top and threshold is not None:
        raise click.UsageError("give --top or --threshold, not both")
    columns = "scores" if scores else "probabilities" if probabilities or b else None
    executor, budget = choose_executor(threads), Budget(memory) if memory else None
    dialect = dialect_flags(flags)
    if kind_of(path) == "calibration":
        from streamhik.calibration.learning import calibration_file
        from streamhik.calibration.learning.memory_plan import for_scoring
        from streamhik.calibration.views.sets import single_labels
        from streamhik.data.views import PathOptions

        if row_names or layer or ignore:
            raise click.UsageError(
                "--row-names, --layer and --ignore need a model, not a calibration"
            )
        calibration = calibration_file.load(path)
        if calibration.classifier is None:
            raise StreamhikError(
                f"{path} holds only maps; calibrate without --maps-only to predict"
            )
        text = _text(calibration.rule, columns, threshold, top)
        views = calibration.layout.open(
            list(data), PathOptions(threads, label=label, dialect=dialect)
        )
        inputs = [path for view in views for path in view.paths]
        if budget:
            executor, views = for_scoring(budget, views, calibration.embedding, executor)
        labels = single_labels(views, labels_file)
        batches = text.of_scores(calibration.scores(views, executor), labels)
    elif labels_file:
        raise click.UsageError("--labels is for the views of a calibration")
    else:
        model = read_within(path, budget)
        text = _text(model.rule, columns, threshold, top)
        if live := is_stream(output) and is_stream(data[0]) and executor is executor.local:
            executor = ONE_THREAD  # others would wait for the next line before this one is out
        source = open_for(
            model,
            list(data),
            label=label,
            ignore=ignore,
            layer=layer,
            row_names=row_names,
            live=live,
            **dialect,
        )
        inputs = source.paths
        executor, budget = plan_scoring(model, source, budget, executor)
        batches = scoring_map(text.of_block, model, source, executor, budget)

    check_output(output, [*data, *inputs, labels_file])
    if not overwrite and holds_other(output, partial(are_predictions, text.rule, row_names)):
        raise StreamhikError(
            f"{output} exists and does not hold this model's predictions, so it is kept;"
            " choose another name, or use --overwrite to replace it"
        )
    rows, total, answers = 0, None, set[str]()
    with atomic_file(output) as file, closing(batches):
        file.write(text.header())
        for batch in batches:
            file.write(batch.lines)
            if is_stream(output):
                file.flush()
            rows, total = rows + batch.rows, added(total, batch.tally)
            answers |= batch.answers if len(answers) < 2 else set()
    if len(answers) == 1 and rows >= _ENOUGH_ROWS and not (text.rule.logistic and columns):
        warn_of_one_class("row", text.rule.logistic)
    return summary(text.rule, rows, total)._replace(output=output)


def _text(
    rule: "Rule", columns: str | None, threshold: float | None, top: int | None
) -> "PredictionText":
    from streamhik.cli.prediction_text import PredictionText
    from streamhik.models.metrics.rule import NEEDS_LOGISTIC

    if columns and rule.regression:
        raise StreamhikError(f"--{columns} needs a model of classes, and this is a regression")
    if columns == "probabilities" and not rule.logistic:
        raise StreamhikError(f"probabilities need {NEEDS_LOGISTIC}")
    rule = rule.with_top(top) if top else rule
    return PredictionText(rule if threshold is None else rule.with_threshold(threshold), columns)
