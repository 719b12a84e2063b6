"""`streamhik predict`."""

from contextlib import closing
from functools import partial
from typing import Any

import click

from streamhik.cli.common import COUNT, Result, job_options, warn_of_one_class
from streamhik.cli.reading_options import (
    columns_option,
    dialect_flags,
    dialect_options,
    label_option,
    labels_option,
    layer_option,
)
from streamhik.runtime.errors import StreamhikError

_REASON_COLUMNS = 3  # of scores, that take as much memory as a reason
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
    help="Say yes above this probability or, without --loss logistic, this score."
    "  [default: the model's]",
)
@click.option(
    "--top",
    type=COUNT,
    metavar="K",
    help="Write the K best classes or labels, best first. With --threshold, only those above it.",
)
@columns_option("--keep", help="Columns of DATA to copy into a table.")
@click.option(
    "--reasons", type=COUNT, metavar="K", help="Add to a table the K terms that moved a score most."
)
@click.option(
    "--memory", metavar="SIZE", help="Bound on peak memory, such as 2GB.  [default: what is free]"
)
@click.option("--row-names", is_flag=True, help="Start each line with the cell's name and a tab.")
@click.option("--overwrite", is_flag=True, help="Replace OUTPUT even if it is a file of yours.")
@columns_option("--ignore", help="Columns of the model to do without.")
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
    keep: tuple[str, ...],
    reasons: int | None,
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

    An OUTPUT named .csv, .tsv or .parquet is a table, and .h5ad a copy of the cells.
    If DATA has labels, the metrics are printed. When MODEL is a
    calibration, DATA is its views, in the order given to `calibrate`.
    """
    from streamhik.cli.predictions.asked import Asked
    from streamhik.cli.predictions.batches import batch_of_block, batches_of_scores
    from streamhik.cli.predictions.formats import format_for
    from streamhik.cli.predictions.summary import summary
    from streamhik.files.archive import kind_of
    from streamhik.files.outputs import check_output
    from streamhik.files.paths import is_stream
    from streamhik.models.metrics.tally import added
    from streamhik.models.scoring import open_for, plan_scoring, read_within, scoring_map
    from streamhik.runtime.budget import Budget
    from streamhik.runtime.executor import choose_executor
    from streamhik.runtime.threads import ONE_THREAD

    asked = Asked(scores, probabilities or bool(b), threshold, top, row_names, keep, reasons or 0)
    executor, budget = choose_executor(threads), Budget(memory) if memory else None
    dialect = dialect_flags(flags)
    weight = None
    if kind_of(path) == "calibration":
        from streamhik.calibration.learning import calibration_file
        from streamhik.calibration.learning.memory_plan import for_scoring
        from streamhik.calibration.views.sets import single_labels
        from streamhik.data.views import PathOptions

        if row_names or layer or ignore or keep or reasons:
            raise click.UsageError(
                "--row-names, --layer, --ignore, --keep and --reasons are not for a calibration"
            )
        calibration = calibration_file.load(path)
        if calibration.classifier is None:
            raise StreamhikError(
                f"{path} holds only maps; calibrate without --maps-only to predict"
            )
        form = format_for(output, asked, calibration.rule)
        views = calibration.layout.open(
            list(data), PathOptions(threads, label=label, dialect=dialect)
        )
        inputs = [path for view in views for path in view.paths]
        if budget:
            executor, views = for_scoring(budget, views, calibration.embedding, executor)
        labels = single_labels(views, labels_file)
        batches = batches_of_scores(form, calibration.scores(views, executor), labels)
    elif labels_file:
        raise click.UsageError("--labels is for the views of a calibration")
    else:
        model = read_within(path, budget)
        form = format_for(output, asked, model.rule, model, data)
        if live := is_stream(output) and is_stream(data[0]) and executor is executor.local:
            executor = ONE_THREAD  # others would wait for the next line before this one is out
        source = open_for(
            model,
            list(data),
            label=label,
            ignore=ignore,
            layer=layer,
            row_names=row_names,
            keep=keep,
            live=live,
            weighing="labelled",
            **dialect,
        )
        inputs = source.paths
        weight = model.columns.weight if model.columns and source.schema.weighted else None
        ranks = asked.all_scores or model.tree.is_flat
        executor, budget = plan_scoring(model, source, budget, executor, ranks)
        places = model.places(None if asked.all_scores else form.rule, asked.least(form.rule))
        places += _REASON_COLUMNS * asked.reasons
        task = partial(batch_of_block, form, asked)
        batches = scoring_map(task, model, source, executor, budget, places)

    check_output(output, [*data, *inputs, labels_file], overwrite)
    rows, total, answers = 0, None, set[bytes]()
    with form.writing(output) as write, closing(batches):
        for batch in batches:
            write(batch.content)
            rows, total = rows + batch.rows, added(total, batch.tally)
            answers |= batch.answers if len(answers) < 2 else set()
    rule = form.rule
    shows_doubt = rule.logistic and (asked.scores or asked.probabilities)
    if len(answers) == 1 and rows >= _ENOUGH_ROWS and not shows_doubt:
        warn_of_one_class("row", rule.logistic)
    return summary(rule, rows, total, weight)._replace(output=output)
