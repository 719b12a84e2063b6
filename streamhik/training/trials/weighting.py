"""The weighting that sparse counts get where the user gives neither one nor a C."""

from dataclasses import replace

from streamhik.data.blocks import Block
from streamhik.features.dictionary import Dictionary
from streamhik.features.steps import FitContext
from streamhik.features.usage import Usage

SPARSE = 0.25  # the share of features in a row, under which their frequencies differ enough
_WEIGHTINGS = {"tf", "idf", "scale_rows", "scale_features", "match_features"}


def is_sparse(rows: Block, context: FitContext) -> bool:
    """Tell whether these are unnamed features of which a row has few, and none is negative."""
    if context.is_table or not rows.rows or not (rows.data > 0).all():
        return False
    features = Dictionary()
    features.add(rows.indices)
    return len(rows.data) < SPARSE * rows.rows * features.size


def weighting_is_open(context: FitContext) -> bool:
    """A C, a gamma or a kernel of the user's own is meant for the values as they are."""
    options = context.options
    return options.C is None and options.may_match and not options.given & _WEIGHTINGS


def weighed(context: FitContext, rows: Block, idf: float) -> FitContext:
    """Damp the counts, weigh them by their idf in these rows, and scale each row to a sum of 1."""
    options, usage = replace(context.options, tf="log", idf=idf, scale_rows="l1"), Usage()
    usage.add(rows, options)
    return context._replace(options=options, usage=usage)
