"""Models of format versions 1 and 2, in which every feature is a curve."""

import numpy as np

from streamhik.features.ids import DROPPED, Ids
from streamhik.features.levels.own import OwnLevels
from streamhik.features.levels.shared import SharedLevels, padded_width
from streamhik.features.pipeline import Levels, Pipeline
from streamhik.features.steps import Step
from streamhik.features.steps.missing import Missing
from streamhik.features.steps.weighting import Weighting
from streamhik.files.archive import Archive, require
from streamhik.options import Options


def upgraded_pipeline(archive: Archive, options: Options) -> Pipeline:
    header, member = archive.header, archive.numbers
    features = member("features", np.int64)
    require(features.min(initial=0) >= 0, "a feature id is out of range")
    values = member("levels", np.float64)
    frequencies = member("frequencies", np.float32, len(features))
    ids = Ids(features, features[:0], frequencies, padded_width(len(values)))

    steps: tuple[Step, ...] = ()
    if options.scales_by_feature:
        divisors = member("peaks", np.float32, len(features))
        unseen = float(header.get("unseen_divisor", 1))
        steps = (Weighting(options.scale_rows, features, divisors, options.tf, unseen),)
    elif options.scale_rows or options.tf:
        steps = (Weighting(options.scale_rows, tf=options.tf),)

    steps += (Missing(features[:0], np.empty(0)),)  # a gap was a zero

    levels: Levels
    if header.get("matched"):
        levels = _own_levels(archive, values, ids)
    else:
        edges, of_interval = member("edges", np.float32), member("level_of_interval", np.int32)
        levels = SharedLevels(values, edges, of_interval, header["level_unit"])
    return Pipeline(steps, levels, ids).checked()


def _own_levels(archive: Archive, values: np.ndarray, ids: Ids) -> OwnLevels:
    """Convert the old ranks. Each feature gains an interval for zero and for any unseen sign."""
    offsets = archive.numbers("ranks/offsets", np.int64, len(ids) + 1)
    require(offsets[0] == 0 and (np.diff(offsets) >= 0).all(), "the offsets do not rise")
    count = int(offsets[-1])
    edges, means, shares = (
        archive.numbers(f"ranks/{name}", np.float32, count).astype(float)
        for name in ("edges", "values", "shares")
    )
    levels = archive.numbers("ranks/levels", np.uint8, count).astype(np.int32)
    owners = np.repeat(np.arange(len(ids)), np.diff(offsets))
    zeros = offsets[:-1] + np.bincount(owners, means < 0, len(ids)).astype(int)
    edges = np.insert(edges, zeros, 0)
    edges[offsets[:-1] + np.arange(len(ids))] = -np.inf
    return OwnLevels(
        values,
        np.flatnonzero(values > 0) if values[-1] > 0 else np.arange(len(values))[::-1],
        ids.curves,
        np.full(len(ids), np.inf),  # its range is not known, so it never grows
        offsets + np.arange(len(offsets)),
        edges,
        np.insert(ids.curves[owners], zeros, ids.curves),
        np.insert(levels, zeros, DROPPED),
        np.insert(means, zeros, 0),
        np.insert(shares * ids.frequencies[owners], zeros, 1 - ids.frequencies),
    )
