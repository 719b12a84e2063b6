"""A node's rows. Each is one run of 32-bit words, so that it is dealt and sent in one piece.

record    how many words follow; a plain row; the bits of its weight; its labels
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamhik.features.cells import HEADER, Extent, Packing, Rows, copy_row, find_rows
from streamhik.files.scratch import ScratchArray
from streamhik.models.tree import ROOT, Tree
from streamhik.runtime.compiler import compiled, viewing
from streamhik.solvers.labels.classes import Labels
from streamhik.solvers.streaming.pages import copy_rows

_FIXED = 2 * HEADER + 1  # words of a record, beside its cells and labels


class Members(NamedTuple):
    """For each child of a node, the rows that have a label below it."""

    firsts: np.ndarray
    rows: np.ndarray

    def of(self, child: int) -> np.ndarray:
        return self.rows[self.firsts[child] : self.firsts[child + 1]]


class Records(NamedTuple):
    words: np.ndarray  # uint32
    starts: np.ndarray  # int64

    @classmethod
    def of(cls, plain: np.ndarray, weights: np.ndarray, labels: Labels) -> "Records":
        """Annotate plain rows, and leave out those of no weight."""
        indptr = np.arange(labels.rows + 1) if labels.indptr is None else labels.indptr
        words = np.empty(
            len(plain) + (_FIXED - HEADER) * labels.rows + len(labels.codes), np.uint32
        )
        bits = weights.astype(np.float32).view(np.uint32)
        return cls.within(words[: _annotate(plain, bits, indptr, labels.codes, words)])

    @classmethod
    def within(cls, words: np.ndarray, most: int | None = None) -> "Records":
        """Find the records that these words hold whole."""
        starts = np.empty(len(words) // _FIXED if most is None else most, np.int64)
        count, size = find_rows(words, len(words), starts)
        return cls(words[:size], starts[:count].copy() if count < len(starts) else starts)

    @classmethod
    def joined(cls, blocks: Iterable["Records"], size: int, rows: int) -> "Records":
        """Copy blocks together. They have at most so many words and rows."""
        words, used = np.empty(size, np.uint32), 0
        for block in blocks:
            words[used : used + len(block.words)] = block.words
            used += len(block.words)
        return cls.within(words[:used], rows)

    @property
    def rows(self) -> Rows:
        starts = self.starts + HEADER
        longest = int(self.words[starts].max(initial=0))
        return Rows(self.words, starts, np.arange(len(starts), dtype=np.uint32), Packing(), longest)

    @property
    def extent(self) -> Extent:
        cells = self.words[self.starts + HEADER]
        return Extent(len(cells), int(cells.sum(dtype=int)), int(cells.max(initial=0)))

    @property
    def weights(self) -> np.ndarray:
        return self.words[self.starts + 2 * HEADER + self.words[self.starts + HEADER]].view("f4")

    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the offsets of the rows' cells, and those."""
        return self._gathered(self.starts + 2 * HEADER, self.words[self.starts + HEADER])

    def labels(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the offsets of the rows' labels, and those."""
        firsts = self.starts + _FIXED + self.words[self.starts + HEADER]
        return self._gathered(firsts, self.starts + HEADER + self.words[self.starts] - firsts)

    def some(self, rows: np.ndarray) -> "Records":
        """Choose rows, without a copy of their words."""
        return Records(self.words, self.starts[rows])

    def copy(self) -> "Records":
        ends = np.cumsum(np.append(0, HEADER + self.words[self.starts].astype(np.int64)))
        words = np.empty(ends[-1], np.uint32)
        copy_rows(self.words, self.starts, words)
        return Records(words, ends[:-1])

    def members(self, tree: Tree, node: int) -> Members:
        count = len(tree.children(node))
        firsts, latest = np.zeros(count + 2, np.int64), np.empty(count, np.int64)
        given = self, tree.parents, tree.ranks, tree.labels, node, latest
        _find_members(*given, firsts[2:], np.empty(0, np.uint32))
        rows = np.empty(np.cumsum(firsts, out=firsts)[-1], np.uint32)
        if len(rows):
            _find_members(*given, firsts[1:], rows)
        return Members(firsts[:-1], rows)

    def _gathered(self, firsts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        indptr = np.cumsum(np.append(0, counts), dtype=np.int64)
        places = np.arange(indptr[-1]) + np.repeat(firsts - indptr[:-1], counts)
        return indptr, self.words[places].view(np.int32)


class NodeRows(Protocol):
    """The records of one node, which need not fit in memory. The sizes are upper bounds."""

    extent: Extent
    size: int  # in words

    def blocks(self, size: int) -> Iterator[Records]:
        """Yield all records, about so many words at a time."""


def loaded(rows: NodeRows) -> Records:
    """Give a copy of all records."""
    return Records.joined(rows.blocks(1 << 20), rows.size, rows.extent.rows)


class RootRows:
    """The encoded rows of a fit, which are annotated each time that they are read."""

    def __init__(self, read: Callable[[], Iterator[Records]], extent: Extent, labels: int) -> None:
        self._read, self.extent = read, extent
        self.size = extent.nnz + _FIXED * extent.rows + labels

    def blocks(self, size: int) -> Iterator[Records]:
        waiting, words, rows = [], 0, 0
        for block in self._read():
            waiting.append(block)
            words, rows = words + len(block.words), rows + len(block.starts)
            if words >= size:
                block = Records.joined(waiting, words, rows) if len(waiting) > 1 else block
                waiting, words, rows = [], 0, 0
                yield block
        if rows:
            yield Records.joined(waiting, words, rows)


class DealtRows:
    """The records that a node was dealt: in memory up to `limit` bytes, and then on scratch."""

    def __init__(self, limit: int, scratch: str | None) -> None:
        self._words = ScratchArray(np.uint32, limit=limit, folder=scratch)
        self.extent, self.size, self._longest = Extent(0, 0, 0), 0, 0

    def append(self, records: Records) -> None:
        if len(records.starts):
            self._words.append(records.copy().words)
            self.extent, self.size = self.extent.plus(records.extent), len(self._words)
            self._longest = max(self._longest, HEADER + int(records.words[records.starts].max()))

    def blocks(self, size: int) -> Iterator[Records]:
        start = 0
        while start < self.size:
            yield (block := Records.within(self._words[start : start + size + self._longest]))
            start += len(block.words)

    def __getstate__(self) -> dict[str, Any]:
        """A worker gets the words themselves."""
        return vars(self) | {"_words": self._words[:]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _words=np.require(state["_words"], requirements="W"))


@viewing
def labels_of(records: Records, i: int) -> np.ndarray:
    words, start = records.words, records.starts[i]
    return words[start + _FIXED + words[start + HEADER] : start + HEADER + words[start]]


@compiled
def _annotate(
    plain: np.ndarray, weights: np.ndarray, indptr: np.ndarray, codes: np.ndarray, out: np.ndarray
) -> int:
    read = used = np.int64(0)
    for i, weight in enumerate(weights):
        if weight:
            at = used + HEADER + copy_row(plain, read, out, used + HEADER)
            out[at] = weight
            for code in codes[indptr[i] : indptr[i + 1]]:
                at += 1
                out[at] = code
            out[used], used = at - used, at + 1
        read += HEADER + plain[read]
    return int(used)


@compiled
def _find_members(
    records: Records,
    parents: np.ndarray,
    ranks: np.ndarray,
    labels: int,
    node: int,
    latest: np.ndarray,
    ends: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Move each child's end past its rows. If there are `rows`, they are listed on the way."""
    for child in range(len(latest)):
        latest[child] = -1
    for i in range(len(records.starts)):
        own = labels_of(records, i)
        for label in own:
            problem = np.int64(label)
            while parents[problem] != node and parents[problem] != ROOT:
                problem = parents[problem] + labels - 1
            child = ranks[problem]
            if parents[problem] == node and latest[child] != i:
                if len(rows):
                    rows[ends[child]] = i
                ends[child], latest[child] = ends[child] + 1, i
