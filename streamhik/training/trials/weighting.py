"""The weighting that sparse counts get where the user gives neither one nor a C."""

from dataclasses import replace
from typing import Any

import numpy as np

from streamhik.data.blocks import Block
from streamhik.features.dictionary import Dictionary
from streamhik.features.steps import FitContext
from streamhik.features.usage import Usage
from streamhik.options import Options
from streamhik.runtime.errors import warn

SPARSE = 0.25  # the share of features in a row, under which their frequencies differ enough
VOCABULARY = 2000  # features. Fewer may be a table's columns, and then SQL can hold their model.
_IDF, _TREE_IDF = 2.0, 1.5
_WEIGHTINGS = {"tf", "idf", "scale_rows", "scale_features", "match_features"}
_JUDGED_NNZ = 1 << 18
_REPEATED = 100  # features, which are too many to be some numbers beside the flags of categories
_ROUNDING, _WHOLE = 0.02, 0.9  # of a count; and the share of the larger ones that must be whole


def is_sparse(rows: Block, context: FitContext, fewest_features: int = 0) -> bool:
    """Tell whether these are features of no table, of which a row has few, and none is negative."""
    if context.is_table or not rows.rows or not (rows.data > 0).all():
        return False
    features = _distinct(rows.indices)
    return features >= fewest_features and len(rows.data) < SPARSE * rows.rows * features


def are_counts(rows: Block, context: FitContext) -> bool:
    """Tell whether these are sparse counts of a large vocabulary, as they are or scaled by row.

    Binary features have no count above 1, and the values of tf-idf are no whole multiples of their
    row's least. One value that outweighs the rest of its row is a measurement, such as a year.
    """
    if not is_sparse(rows, context, VOCABULARY):
        return False
    every = -(-len(rows.data) // _JUDGED_NNZ)
    filled = np.flatnonzero(np.diff(rows.indptr))
    rows = rows.where(np.isin(np.arange(rows.rows), filled[::every]))
    starts = rows.indptr[:-1]
    least = np.minimum.reduceat(rows.data, starts).astype(float)
    counts = rows.data / np.where(least % 1 == 0, 1, least).repeat(np.diff(rows.indptr))
    larger = counts > 1 + _ROUNDING
    whole = larger & (np.abs(counts - counts.round()) < _ROUNDING)
    return bool(
        whole.sum() >= _WHOLE * larger.sum()
        and _distinct(rows.indices[whole]) >= _REPEATED
        and np.maximum.reduceat(counts, starts).sum() < counts.sum() / 2
    )


def weighting_is_open(context: FitContext) -> bool:
    """A C, a gamma or a kernel of the user's own is meant for the values as they are.

    A regression's target may grow with a row's length, which scaling would take away.
    """
    options = context.options
    settled = options.given & _WEIGHTINGS or options.regression or context.is_table
    return options.C is None and options.may_match and not settled


def default_weighting(options: Options) -> dict[str, Any]:
    return {"tf": "log", "idf": _TREE_IDF if options.tree == "yes" else _IDF, "scale_rows": "l1"}


def weighed(context: FitContext, rows: Block) -> FitContext:
    """Damp the counts, weigh them by their idf in these rows, and scale each row to a sum of 1."""
    options, usage = replace(context.options, **default_weighting(context.options)), Usage()
    usage.add(rows, options)
    return context._replace(options=options, usage=usage)


def warn_if_unweighed(context: FitContext, rows: Block) -> None:
    """Say so if a range around the default C misses the default model."""
    suits = is_sparse if context.options.tree == "yes" else are_counts
    if weighting_is_open(context) and suits(rows, context):
        idf = default_weighting(context.options)["idf"]
        warn(
            "these scores are for the values as they are, as in a fit that is given C. A fit"
            f" without C weighs them: to score that, set --tf to log, --idf to {idf:g} and"
            " --scale-rows to l1"
        )


def _distinct(ids: np.ndarray) -> int:
    features = Dictionary()
    features.add(ids)
    return features.size
