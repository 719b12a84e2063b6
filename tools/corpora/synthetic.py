"""Seeded synthetic sets, written straight to stores.

A row counts the words of a made-up page, and is scaled to unit length. Words follow a Zipf law.
A topic is a list of words drawn from that law, and belongs to one class. Some of a page's words
come from two topics: one of its class, which usually leads, and one of either class. So about
0.8% of pages look like the other class, and 1% of labels are flipped besides.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros

import streamhik
from tools.corpora.cache import cached, require_disk

POSITIVE_SHARE = 0.6
FLIPPED_SHARE = 0.01

_ZIPF_EXPONENT = 1.5
_LENGTH_SPREAD = 0.6  # of the logarithm of a page's length
_BLOCK_WORDS = 7_000_000
_DISK_BYTES_PER_WORD = 4


@dataclass(frozen=True)
class Shape:
    name: str
    rows: int
    test_rows: int
    columns: int
    vocabulary: int  # ids in use, scattered over the columns
    zipf_offset: int  # a word's frequency is (rank + offset) ** -exponent
    words: int  # on the mean page, repeats included
    topics: int
    topic_words: int
    topical_share: float

    def first(self, rows: int) -> "Shape":
        test_rows = min(rows, self.test_rows)
        return replace(self, name=f"{self.name}-{rows}", rows=rows, test_rows=test_rows)


WEBSPAM = Shape("webspam-shaped", 350_000, 20_000, 16_609_143, 680_000, 400, 8800, 200, 1024, 0.4)
WEBSPAM_TENTH = WEBSPAM.first(35_000)
TALL = Shape("tall", 20_000_000, 200_000, 100_000, 100_000, 100, 52, 40, 64, 0.8)
SHORT = replace(TALL, name="short", rows=100_000_000, words=11)
SHORT_TENTH = SHORT.first(10_000_000)
SHAPES = {shape.name: shape for shape in (WEBSPAM_TENTH, WEBSPAM, TALL, SHORT_TENTH, SHORT)}


def synthetic(shape: Shape) -> tuple[Path, Path]:
    """The training and the test store."""

    def store(split: str, rows: int) -> Path:
        def write(path: Path) -> None:
            require_disk(_DISK_BYTES_PER_WORD * rows * shape.words)
            streamhik.write_store(path, blocks(shape, rows, seed=int(split == "test")))

        return cached(f"{shape.name}.{split}.zarr", write)

    return store("train", shape.rows), store("test", shape.test_rows)


def blocks(shape: Shape, rows: int, seed: int) -> Iterator[tuple[sp.csr_matrix, np.ndarray]]:
    """Fewer `rows` give the first rows of more. Every `seed` shares the words and the topics."""
    world = np.random.default_rng(2012)
    ids = np.sort(world.choice(shape.columns, shape.vocabulary, replace=False)).astype(np.int32)
    frequency = (world.permutation(shape.vocabulary) + shape.zipf_offset) ** -_ZIPF_EXPONENT
    frequency /= frequency.sum()
    topics = world.choice(shape.vocabulary, (shape.topics, shape.topic_words), p=frequency)
    topics = topics.astype(np.uint32)  # the even ones are the negative class's
    aliases = _alias_table(frequency)

    rng, size = np.random.default_rng(seed), _BLOCK_WORDS // shape.words
    for start in range(0, rows, size):
        positive = rng.random(size) < POSITIVE_SHARE
        own = 2 * rng.integers(shape.topics // 2, size=size) + positive
        other = rng.integers(shape.topics, size=size)
        lengths = rng.lognormal(np.log(shape.words) - _LENGTH_SPREAD**2 / 2, _LENGTH_SPREAD, size)
        lengths = np.ceil(lengths).astype(np.int64)
        topical = rng.binomial(lengths, shape.topical_share)
        from_own = rng.binomial(topical, rng.random(size) ** (1 / 6))
        labels = np.where(positive != (rng.random(size) < FLIPPED_SHARE), 1, -1)

        words = _draw(lengths, topical, from_own, own, other, topics, aliases, rng.integers(2**62))
        X = sp.csr_matrix(_count(words, lengths, ids), shape=(size, shape.columns))
        yield (X, labels) if start + size <= rows else (X[: rows - start], labels[: rows - start])


@njit(cache=True)
def _alias_table(frequency):
    """Walker's table: slot i gives word i if 32 random bits are below [i, 0], else word [i, 1]."""
    mass = frequency * len(frequency)
    table = np.empty((len(mass), 2), np.uint32)
    table[:, 0], table[:, 1] = 2**32 - 1, np.arange(len(mass))
    light, heavy = list(np.flatnonzero(mass < 1)), list(np.flatnonzero(mass >= 1))
    while light and heavy:
        slot, donor = light.pop(), heavy[-1]
        table[slot, 0], table[slot, 1] = int(mass[slot] * 2**32), donor
        mass[donor] -= 1 - mass[slot]
        if mass[donor] < 1:
            light.append(heavy.pop())
    return table


@njit(cache=True)
def _draw(lengths, topical, from_own, own, other, topics, aliases, seed):
    words, at = np.empty(lengths.sum(), np.uint32), 0
    half = np.uint64(32)
    for row in range(len(lengths)):
        for n in range(lengths[row]):
            bits = _splitmix(np.uint64(seed + at))
            if n < topical[row]:
                topic = own[row] if n < from_own[row] else other[row]
                words[at] = topics[topic, (bits >> half) * np.uint64(topics.shape[1]) >> half]
            else:
                slot = (bits >> half) * np.uint64(len(aliases)) >> half
                pair = np.uint32(slot), aliases[slot, 1]
                words[at] = pair[int(np.uint32(bits) >= aliases[slot, 0])]
            at += 1
    return words


@njit(cache=True)
def _splitmix(counter):
    bits = counter * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


@njit(cache=True)
def _count(words, lengths, ids):
    """CSR arrays of unit rows. Two levels of bitmap give a row's words in order without a sort."""
    counts = np.zeros(len(ids), np.uint16)
    fine, coarse = np.zeros(len(ids) // 64 + 1, np.int64), np.zeros(len(ids) // 4096 + 1, np.int64)
    data, indices = np.empty(len(words), np.float32), np.empty(len(words), np.int32)
    indptr = np.zeros(len(lengths) + 1, np.int32)
    read = filled = 0
    for row in range(len(lengths)):
        for word in words[read : read + lengths[row]]:
            counts[word] += 1
            fine[word >> 6] |= 1 << (word & 63)
            coarse[word >> 12] |= 1 << (word >> 6 & 63)
        read += lengths[row]
        squares = 0
        for top in range(len(coarse)):
            while coarse[top]:
                group = top * 64 + trailing_zeros(coarse[top])
                coarse[top] &= coarse[top] - 1
                while fine[group]:
                    word = group * 64 + trailing_zeros(fine[group])
                    fine[group] &= fine[group] - 1
                    data[filled], indices[filled] = counts[word], ids[word]
                    squares += np.int64(counts[word]) ** 2
                    counts[word] = 0
                    filled += 1
        data[indptr[row] : filled] /= np.float32(np.sqrt(squares))
        indptr[row + 1] = filled
    return data[:filled], indices[:filled], indptr
