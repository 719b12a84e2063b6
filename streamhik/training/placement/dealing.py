"""Deals all rows evenly among the shards, once.

A shard reads consecutive rows, which are alike. Shards that disagree converge very slowly: even
stripes of 400 lines of source code more than doubled the passes.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from streamhik.features.cells import Extent, find_rows
from streamhik.features.packing import SLACK
from streamhik.files.scratch import Array, ScratchSpace
from streamhik.solvers.labels.annotations import Annotations
from streamhik.solvers.streaming.pages import copy_rows

Parcel = list[np.ndarray]  # the words of some rows, and then their annotations


def owners(rows: slice, shards: int) -> np.ndarray:
    """Each `shards` rows in a row go to different shards, from a first that looks random.

    So row r is row `r // shards` of its owner.
    """
    numbers = np.arange(rows.start, rows.stop, dtype=np.uint64)
    return (numbers + (numbers // shards * 0x9E3779B97F4A7C15 >> 40)) % shards


def deal(
    encoded: Iterator[tuple[np.ndarray, int]],
    pack: Callable[[np.ndarray, int], np.ndarray],
    annotations: Annotations,
    first: int,
    shards: int,
    size: int,
) -> Iterator[list[Parcel]]:
    """Make a parcel for each shard from every `size` plain words. Our rows count from `first`."""
    start = 0
    while True:
        batches, count, held = [], 0, 0
        for batch, rows in encoded:
            batches.append(batch)
            count, held = count + rows, held + len(batch)
            if held >= size:
                break
        words, starts = (
            np.concatenate([*batches, np.zeros(SLACK, np.uint32)]),
            np.empty(count, np.int64),
        )
        del batches
        words = pack(words[:-SLACK], count)
        find_rows(words, len(words), starts)
        sizes, parcels = np.diff(starts, append=len(words)), []
        owner = owners(slice(first + start, first + start + count), shards)
        for shard in range(shards):
            chosen = owner == shard
            out = np.empty(sizes[chosen].sum(), np.uint32)
            copy_rows(words, starts[chosen], out)
            parcels.append([out, *annotations.pick(slice(start, start + count), chosen)])
        del words
        start += count
        yield parcels


class Dealt:
    """The parcels that a shard gets, put back into the order of the input."""

    def __init__(self, shards: int, scratch_space: ScratchSpace) -> None:
        self._scratch_space = scratch_space
        self._words: list[list[Array]] = [[] for _ in range(shards)]
        self._notes: list[list[list[Array]]] = [[] for _ in range(shards)]
        self._rows = self._labels = 0

    def add(self, parcels: Sequence[Parcel]) -> None:
        """Take one parcel from each shard."""
        for words, notes, (cells, codes, *rest) in zip(
            self._words, self._notes, parcels, strict=True
        ):
            words.append(self._scratch_space.keep(cells))
            notes.append(list(map(self._scratch_space.keep, [codes, *rest])))
            self._rows += len(rest[0]) - 1 if len(rest) == 3 else len(codes)  # 3: with offsets
            self._labels += len(codes)

    def extent(self, whole: Extent) -> Extent:
        """About what these rows hold, out of the `whole`."""
        return Extent(self._rows, whole.nnz * self._rows // whole.rows, whole.longest)

    def words(self) -> Iterator[np.ndarray]:
        """Give the rows' words, and let go of them."""
        for parcels in self._words:
            while parcels:
                yield np.require(parcels.pop(0)[:], requirements="W")

    def annotations(self, like: Annotations) -> Annotations:
        own = Annotations(like.classes, self._rows, *like.place, like.regression)
        picked = ([array[:] for array in notes] for parcels in self._notes for notes in parcels)
        own.gather(picked, self._labels, like)
        self._notes = []
        return own
