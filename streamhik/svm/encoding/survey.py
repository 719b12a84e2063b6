"""The first pass: which features, values and labels the data has. Surveys of parts merge."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from streamhik.data.blocks import TASK_NNZ, Block, Source, map_blocks
from streamhik.runtime import progress, workers
from streamhik.runtime.compiler import compiled, mix, u64
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import choose_threads
from streamhik.svm.encoding.classes import LabelCollector, Labels
from streamhik.svm.encoding.dictionary import Dictionary
from streamhik.svm.encoding.histogram import Histogram
from streamhik.svm.encoding.scaling import Scaling, magnitude_bits
from streamhik.svm.streaming.rows import Extent

_WORD = 2**64


@dataclass
class Survey:
    labels: LabelCollector
    counts: Dictionary = field(default_factory=Dictionary)
    values: Histogram = field(default_factory=Histogram)
    extent: Extent = field(default_factory=lambda: Extent(0, 0, 0))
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


def survey(
    source: Source,
    scaling: Scaling,
    nnz: int,
    watch: Callable[[Survey], None] = lambda found: None,
) -> tuple[Survey, list[Extent]]:
    """Survey the source, calling `watch` as it grows. Also gives the extent of each task's part."""
    found = Survey(LabelCollector(source.name))
    if not workers.cluster():
        look = partial(_look_at, scaling, source.name)
        for block, summary in map_blocks(look, source, choose_threads(), "survey", nnz):
            found.counts.add(block.indices)
            found.values.add(block.data)
            found.append(*summary)
            watch(found)
        return found, [found.extent]
    extents = []
    for part, counts, labels in _over_parts(partial(_survey_part, scaling, nnz), source, "survey"):
        found.counts.add(*counts)
        found.values.merge(part.values)
        found.append(part.extent, part.digest, labels)
        extents.append(part.extent)
        watch(found)
    return found, extents


def feature_peaks(source: Source, nnz: int) -> tuple[np.ndarray, np.ndarray]:
    """The ids that occur, and the bits of each one's largest magnitude."""
    if workers.cluster():
        pairs = _over_parts(partial(feature_peaks, nnz=nnz), source, "scale")
    else:
        pairs = map_blocks(
            lambda b: (b.indices, magnitude_bits(b.data)), source, choose_threads(), "scale", nnz
        )
    peaks = Dictionary()
    for ids, bits in pairs:
        peaks.add(ids, bits, peak=True)
    return peaks.items()


def _over_parts(function: Callable, source: Source, stage: str) -> Iterator:
    """Unlike `map_blocks`, a task reduces its whole part, so no rows reach the client."""
    workers.require_visible(source.paths)
    parts = source.split(TASK_NNZ)
    with progress.stage(stage, len(parts)) as bar:
        for result in workers.map_tasks(function, parts):
            bar.advance(1)
            yield result


def _survey_part(
    scaling: Scaling, nnz: int, part: Source
) -> tuple[Survey, tuple[np.ndarray, np.ndarray], Labels]:
    found, _ = survey(part, scaling, nnz)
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
