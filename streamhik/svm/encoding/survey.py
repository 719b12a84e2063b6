"""The first pass: which features, values and labels the data has. Surveys of parts merge."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from streamhik.data.blocks import TASK_NNZ, Block, Source, map_blocks
from streamhik.runtime import progress
from streamhik.runtime.budget import Budget
from streamhik.runtime.cluster import Cluster
from streamhik.runtime.compiler import compiled, mix, u64
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor
from streamhik.runtime.threads import ONE_THREAD
from streamhik.svm.encoding.classes import LabelCollector, Labels
from streamhik.svm.encoding.dictionary import Dictionary
from streamhik.svm.encoding.histogram import Histogram
from streamhik.svm.encoding.scaling import Scaling, magnitude_bits
from streamhik.svm.options import Options
from streamhik.svm.streaming.allotment import problem_bytes, require_room
from streamhik.svm.streaming.rows import MAX_ROWS, Extent

_WORD = 2**64


class Limit(NamedTuple):
    """Refuses data that cannot be trained on as soon as the survey has seen enough of it."""

    budget: Budget
    options: Options

    def check(self, name: str, features: int, extent: Extent) -> None:
        each = problem_bytes(self.options.solver, 1, extent.rows, features)
        fixed = dictionary_bytes(features, self.options) + 5 * extent.rows
        require_room(self.budget, fixed, each, extent.longest, "for the start of this data")
        if extent.rows > MAX_ROWS:
            raise StreamhikError(f"{name}: more than {MAX_ROWS:,} rows, the limit")


def dictionary_bytes(features: int, options: Options) -> int:
    dictionaries = 2 if options.scale_features else 1
    return dictionaries * (Dictionary.bytes_for(features) + 12 * features)


@dataclass
class Survey:
    labels: LabelCollector
    counts: Dictionary = field(default_factory=Dictionary)
    values: Histogram = field(default_factory=Histogram)
    extent: Extent = field(default_factory=lambda: Extent(0, 0, 0))
    parts: list[Extent] = field(default_factory=list)  # of a cluster's tasks
    # The sums of each row's hash, and of that times its number: a fingerprint of the data.
    digest: tuple[int, int] = (0, 0)

    def append(self, extent: Extent, digest: tuple[int, int], labels: Labels) -> None:
        plain, weighted = digest
        self.digest = (
            (self.digest[0] + plain) % _WORD,
            (self.digest[1] + weighted + self.extent.rows * plain) % _WORD,
        )
        self.extent = self.extent.plus(extent)
        if extent.rows:
            self.labels.add(labels)


def survey(source: Source, scaling: Scaling, executor: Executor, nnz: int, limit: Limit) -> Survey:
    found = Survey(LabelCollector(source.name))
    if isinstance(executor, Cluster):
        task = partial(_survey_part, scaling, nnz, limit)
        for part, counts, labels in _over_parts(task, source, executor, "survey"):
            found.counts.add(*counts)
            found.values.merge(part.values)
            found.append(part.extent, part.digest, labels)
            found.parts.append(part.extent)
            limit.check(source.name, found.counts.size, found.extent)
        return found
    look = partial(_look_at, scaling, source.name)
    for block, summary in map_blocks(look, source, executor, "survey", nnz):
        found.counts.add(block.indices)
        found.values.add(block.data)
        found.append(*summary)
        limit.check(source.name, found.counts.size, found.extent)
    return found


def fit_scaling(source: Source, options: Options, executor: Executor, nnz: int) -> Scaling:
    if not options.scale_features:
        return Scaling(options.scale_rows)
    ids, bits = _feature_peaks(executor, nnz, source)
    return Scaling(options.scale_rows, ids, bits.astype(np.int32).view(np.float32))


def _feature_peaks(executor: Executor, nnz: int, source: Source) -> tuple[np.ndarray, np.ndarray]:
    """The ids that occur, and the bits of each one's largest magnitude."""
    if isinstance(executor, Cluster):
        pairs = _over_parts(partial(_feature_peaks, ONE_THREAD, nnz), source, executor, "scale")
    else:
        pairs = map_blocks(
            lambda b: (b.indices, magnitude_bits(b.data)), source, executor, "scale", nnz
        )
    peaks = Dictionary()
    for ids, bits in pairs:
        peaks.add(ids, bits, peak=True)
    return peaks.items()


def _over_parts(function: Callable, source: Source, cluster: Cluster, stage: str) -> Iterator:
    """Unlike `map_blocks`, a task reduces its whole part, so no rows reach the client."""
    cluster.require_visible(source.paths)
    parts = source.split(TASK_NNZ)
    with progress.stage(stage, len(parts)) as bar:
        for result in cluster.map(function, parts):
            bar.advance(1)
            yield result


def _survey_part(
    scaling: Scaling, nnz: int, limit: Limit, part: Source
) -> tuple[Survey, tuple[np.ndarray, np.ndarray], Labels]:
    found = survey(part, scaling, ONE_THREAD, nnz, limit)
    counts, found.counts = found.counts.items(), Dictionary()
    return found, counts, found.labels.finish()


def _look_at(
    scaling: Scaling, name: str, block: Block
) -> tuple[Block, tuple[Extent, tuple[int, int], Labels]]:
    if block.labels is None:
        raise StreamhikError(f"{name}: the rows have no labels to train on")
    extent = Extent(block.rows, len(block.data), int(np.diff(block.indptr).max(initial=0)))
    digest = _digest(block.indptr, block.indices, block.data.view(np.uint32))
    return scaling(block), (extent, digest, Labels.of(block.labels, block.label_indptr))


@compiled
def _digest(indptr: np.ndarray, indices: np.ndarray, bits: np.ndarray) -> tuple[int, int]:
    plain, weighted = u64(0), u64(0)
    for i in range(len(indptr) - 1):
        row = u64(0)
        for j in range(u64(indptr[i]), u64(indptr[i + 1])):
            key = u64(np.uint32(u64(indices[j]) * u64(0x9E3779B1))) | u64(1 << 31)
            row += (key * u64(bits[j])) ^ u64(indices[j])
        plain += mix(row)
        weighted += mix(row) * u64(i)
    return plain, weighted
