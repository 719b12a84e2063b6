"""Whether features differ so much in scale that one set of levels cannot serve them all."""

import numpy as np

from streamhik.data.blocks import Block
from streamhik.runtime.compiler import compiled, u64

_BUCKET_BITS = 13  # features share buckets, where the frequent ones prevail
_OCTAVE_BITS = 4  # of a float's fraction that count towards its logarithm
_RARE, _FEWEST = 0.01, 8  # a share of the rows, and values: fewer do not show a feature's scale
_EXPLAINED, _OCTAVES = 2 / 3, 0.5  # of the variance; and the standard deviation between features
_DOMINANCE = 8  # of the features' mean scale over their geometric mean


def scales_differ(sample: Block) -> bool:
    """By an analysis of variance of the values' logarithms."""
    sums = np.zeros((1 << _BUCKET_BITS, 3), np.int64)
    _add(sample.indices, sample.data.view(np.uint32), sums)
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
