"""`streamhik predict`."""

from contextlib import closing

import click

from streamhik.cli.common import Result, check_output, job_options
from streamhik.cli.training_options import label_option


@click.command()
@click.argument("data", nargs=-1, required=True)
@click.argument("path", metavar="MODEL")
@click.argument("output")
@click.option("--scores", is_flag=True, help="Write the decision values after each label.")
@label_option
@job_options
def predict(
    data: tuple[str, ...],
    path: str,
    output: str,
    scores: bool,
    label: str | None,
    threads: int | None,
) -> Result:
    """Write a predicted label for each row of DATA to OUTPUT ('-': standard output).

    DATA is a store or LIBSVM text. If it has labels, the accuracy is printed. When MODEL is a
    calibration, DATA is its views, in the order given to `calibrate`.
    """
    from streamhik.cli.prediction_text import PredictionText, summary
    from streamhik.data.sources import as_source
    from streamhik.estimators.scoring import Tally, scoring_map
    from streamhik.files.archive import kind_of
    from streamhik.files.atomic import atomic_file
    from streamhik.runtime.executor import choose_executor
    from streamhik.svm.model_file import read_model

    executor = choose_executor(threads)
    if kind_of(path) == "calibration":
        from streamhik.calibration.learning.calibration_file import score_views
        from streamhik.calibration.learning.classifier import decide

        check_output(output, list(data))
        classes, scored = score_views(path, list(data), label, executor)
        multilabel = False
        text = PredictionText(classes, multilabel, scores)
        batches = (text.batch(decide(values), values, labels, None) for values, labels in scored)
    else:
        model = read_model(path)
        multilabel = model.multilabel
        source = as_source(list(data), multilabel=multilabel, label=label)
        check_output(output, source.paths or list(data))
        text = PredictionText(model.classes, multilabel, scores)
        batches = scoring_map(text.of_block, model, source, executor)

    rows, total = 0, Tally()
    with atomic_file(output) as file, closing(batches):
        file.write(text.header())
        for lines, count, counted in batches:
            file.write(lines)
            rows += count
            total += counted
    return summary(rows, total, multilabel)._replace(output=output)
