"""What `predict` says of its predictions."""

import numpy as np

from streamhik.cli.common import Result
from streamhik.models.metrics.rule import Rule, class_names
from streamhik.models.metrics.tally import PLACES, Errors, Hits, Tally
from streamhik.runtime.errors import warn
from streamhik.runtime.printable import printable

_LISTED_CLASSES = 30
_TITLES = {
    "micro_f1": "Micro F1",
    "balanced_accuracy": "Balanced accuracy",
    "f1_macro": "Macro F1",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "log_loss": "Log loss",
    **{f"precision_at_{k}": f"Precision at {k}" for k in PLACES},
    **{f"ndcg_at_{k}": f"nDCG at {k}" for k in PLACES},
    "r2": "R^2",
    "rmse": "RMSE",
    "mae": "MAE",
}
PERCENTAGES = (
    "accuracy",
    "balanced_accuracy",
    "micro_f1",
    "f1_macro",
    *(f"precision_at_{k}" for k in PLACES),
)


def summary(rule: Rule, rows: int, total: Tally | None, weight: str | None = None) -> Result:
    """Report the predictions' metrics. `weight` names the column that weighted the rows."""
    if total and not total.weight:
        warn(f"every weight in column {weight!r} is zero, so there are no metrics")
        return Result({"rows": rows}, f"Predicted {rows:,} rows")
    if total is None or (isinstance(total, Hits) and not total.by_class[0].any()):
        fields: dict[str, object] = {"rows": rows, "r2" if rule.regression else "accuracy": None}
        if total is None or not total.unknown:
            return Result(fields, f"Predicted {rows:,} unlabelled rows")
        warn(rule.unmatched(min(total.unknown_names)))
        return Result(fields | {"unknown_labels": total.unknown}, f"Predicted {rows:,} rows")
    metrics = total.metrics()
    lines = [
        f"{_TITLES[name]} = " + (f"{100 * value:g}%" if name in PERCENTAGES else f"{value:g}")
        for name, value in metrics.items()
        if name != "accuracy"
    ]
    if total.rows < rows:
        lines.append(f"Rows without a label, left out of these: {rows - total.rows:,}")
    counts: dict[str, object] = {"rows": rows}
    if weight is not None:
        lines.append(f"Each row counts by its weight in column {printable(weight)}")
        counts["weight"] = weight
    if isinstance(total, Errors):
        return Result({**counts, **metrics}, "\n".join(lines))
    right = f" ({total.right}/{total.rows})" * (weight is None)
    lines.insert(0, f"Accuracy = {100 * metrics['accuracy']:g}%{right}")
    if total.unknown:
        lines.append(f"Labels that the model never saw, counted as wrong: {total.unknown:,}")
    names = class_names(rule.classes)
    by_class = {
        "classes": names,
        "precision": total.precision,
        "recall": total.recall,
        "support": total.by_class[0],
    }
    fields = {**counts, **metrics, "unknown_labels": total.unknown, **by_class}
    return Result(fields, "\n".join([*lines, *_by_class(names, total, weight is not None)]))


def _by_class(names: list[str], hits: Hits, weighted: bool) -> list[str]:
    support, precision, recall = hits.by_class[0], hits.precision, hits.recall
    listed = np.sort(np.argsort(-support, kind="stable")[:_LISTED_CLASSES])
    shown = {n: printable(names[n]) for n in listed}
    width = max(map(len, ["class", *shown.values()]))
    title, form = ("weight", ">9.4g") if weighted else ("rows", ">9,")
    lines = [f"{'class':<{width}}  precision   recall  {title:>9}"]
    for n, name in shown.items():
        lines.append(
            f"{name:<{width}}  {precision[n]:>9.2%}  {recall[n]:>7.2%}  {support[n]:{form}}"
        )
    more = len(names) - len(listed)
    return lines + [f"and {more:,} rarer classes, which --json lists"] * (more > 0)
