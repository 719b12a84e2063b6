"""In an update, cuts the intervals that cannot tell the new rows' values apart.

The old interval is the base of its new pieces. It keeps its mean, or its end of the old range.
"""

from typing import NamedTuple

import numpy as np

from streamhik.features.levels.ranks import Distinct, Intervals, rank_intervals, runs
from streamhik.features.levels.shared import NOTABLE

_CROWDED = 4  # intervals that the new rows alone would get, within an old one


class OldIntervals(NamedTuple):
    owners: np.ndarray
    edges: np.ndarray
    means: np.ndarray
    tops: np.ndarray  # for each feature, the end of its range

    def holding(self, owners: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The interval of each of these features' values."""
        after = _pairs(self.owners, self.edges).searchsorted(_pairs(owners, values), "right")
        return np.maximum(after - 1, self.owners.searchsorted(owners))


class Split(NamedTuple):
    pieces: Intervals  # each owner is one cut of an old interval
    parents: np.ndarray  # for each piece, that interval
    edges: np.ndarray  # where the old intervals now start


def split(old: OldIntervals, found: Distinct, fresh: Intervals, levels: int) -> Split:
    """Cut old intervals for the `found` values, which alone would get the `fresh` intervals."""
    parents = old.holding(found.owners, found.values)
    below = found.values < old.edges[parents]
    above = found.values > old.tops[found.owners]
    bases = np.select(
        [below, above], [old.edges[parents], old.tops[found.owners]], old.means[parents]
    )
    starts, cut = runs(3 * parents + above - below)
    inside = ~(below | above)[starts]
    rows = np.bincount(cut, found.counts)

    crowd = np.bincount(old.holding(fresh.owners, fresh.means), minlength=len(old.edges))
    crowded = (crowd[parents[starts]] >= _CROWDED) & (rows >= _CROWDED * NOTABLE)
    is_discrete = np.bincount(found.owners)[found.owners] <= 2 * levels
    is_new = is_discrete & (found.values != bases) & (found.counts >= NOTABLE)
    wanted = np.where(inside, crowded | (np.bincount(cut, is_new) > 0), rows >= NOTABLE)

    others = Distinct(cut, *found[1:]).where(wanted[cut] & (found.values != bases))
    cuts = np.unique(others.owners)
    # A base outweighs the other values, so that none of them joins it.
    own = Distinct(cuts, bases[starts[cuts]], np.full(len(cuts), found.counts.sum()))
    joined = Distinct(*map(np.append, own, others))
    order = np.lexsort((joined.values, joined.owners))
    made = rank_intervals(joined.where(order), np.flatnonzero(order < len(cuts)), levels)

    # The pieces of an interval start where it did, and leave the middle to it.
    parents, inside, is_base = parents[starts[made.owners]], inside[made.owners], made.steps == 0
    firsts = runs(made.owners)[0]
    firsts = firsts[inside[firsts]]
    made.edges[firsts] = old.edges[parents[firsts]]
    edges = old.edges.copy()
    edges[parents[is_base & inside]] = made.edges[is_base & inside]
    made = made._replace(owners=runs(made.owners)[1])
    return Split(made.where(~is_base), parents[~is_base], edges)


def _pairs(owners: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Join two arrays as complex numbers, which NumPy orders by their real part first."""
    return np.column_stack([owners, values]).astype(float).view(complex).ravel()
