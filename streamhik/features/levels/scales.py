"""Whether one set of levels can serve all features."""

import numpy as np

from streamhik.data.blocks import Block
from streamhik.features.ids import DROPPED
from streamhik.features.levels.ranks import Distinct
from streamhik.features.levels.shared import SharedLevels
from streamhik.runtime.compiler import compiled, u64

_BUCKET_BITS = 13  # features share buckets, where the frequent ones prevail
_OCTAVE_BITS = 4  # of a float's fraction that count towards its logarithm
_RARE, _FEWEST = 0.01, 8  # a share of the rows, and values: fewer do not show a feature's scale
_EXPLAINED, _OCTAVES = 2 / 3, 0.5  # of the variance; and the standard deviation between features
_DENSE, _MOST_DENSE = 0.5, 256  # a share of the rows; and how many such features are looked at
_OUTER = 0.01  # of a feature's rows
_STARVED = 0.25  # a share of those features
_NARROW = 50  # features, which are then most likely a table's columns
_DOMINANCE = 8  # of the features' mean scale over their geometric mean


def shared_levels_fail(sample: Block, shared: SharedLevels) -> bool:
    """Tell whether features differ in scale, or are dense and more detailed than the levels."""
    if sample.data.itemsize > 4 or scales_differ(sample):  # the edges of shared levels are float32
        return True
    ids, counts = np.unique(sample.indices, return_counts=True)
    dense = ids[counts >= _DENSE * sample.rows][:_MOST_DENSE]
    if not len(dense):
        return False
    found = Distinct.of(sample, dense)
    distinct = np.bincount(found.owners, minlength=len(dense))
    # Without the outermost values, which may lie anywhere.
    rank = (np.cumsum(found.counts) - found.counts / 2) % sample.rows / sample.rows
    inner = found.where((rank > _OUTER) & (rank < 1 - _OUTER))
    pairs = np.unique(inner.owners << 16 | shared.assign(inner.values) - DROPPED)
    levels = np.bincount(pairs >> 16, minlength=len(dense))
    starved = levels < np.minimum(np.bincount(inner.owners, minlength=len(dense)), 3)
    detailed = distinct > 2 * len(shared.values)
    narrow = len(ids) <= _NARROW
    return bool(starved.mean() > _STARVED or (narrow and (starved | detailed).any()))


def scales_differ(sample: Block) -> bool:
    """Tell whether features differ in scale, by the variance of their values' logarithms."""
    sums = np.zeros((1 << _BUCKET_BITS, 3), np.int64)
    _add(sample.indices, sample.data.astype(np.float32, copy=False).view(np.uint32), sums)
    counts, logs, squares = sums[sums[:, 0] >= max(_RARE * sample.rows, _FEWEST)].T.astype(float)
    if len(counts) < 2:
        return False
    means, unit = logs / counts, 2**_OCTAVE_BITS
    within = np.average(squares / counts - means**2, weights=counts) / unit**2
    octaves = (means - np.average(means, weights=counts)) / unit
    between = np.average(octaves**2, weights=counts)
    apart = between > max(_EXPLAINED * (between + within), _OCTAVES**2)
    return bool(apart or np.average(2**octaves, weights=counts) > _DOMINANCE)


@compiled
def _add(ids: np.ndarray, bits: np.ndarray, sums: np.ndarray) -> None:
    for j in range(len(ids)):
        key = u64(ids[j])
        bucket = (key ^ key >> u64(_BUCKET_BITS)) & u64((1 << _BUCKET_BITS) - 1)
        log = np.int64(bits[j] & 0x7FFFFFFF) >> 23 - _OCTAVE_BITS
        sums[bucket, 0] += 1
        sums[bucket, 1] += log
        sums[bucket, 2] += log * log
