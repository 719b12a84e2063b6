"""Rows of every kind come out of packing as they went in."""

import numpy as np
import pytest

from streamhik.features.cells import Extent, Packing, Rows, find_rows
from streamhik.features.ids import FIRST_FLAG, MAX_CELLS, Ids
from streamhik.features.packing import SLACK, Packer, as_plain, count_cells, packing_for

FLAGS = 5000


def plain_words(rows):
    parts = [*(np.append(len(row), row) for row in rows), np.zeros(SLACK)]
    return np.concatenate(parts).astype(np.uint32)[:-SLACK]


def packed(rows, packing, ids):
    longest = max(map(len, rows))
    extent = Extent(len(rows), sum(map(len, rows)), longest)
    words, starts = Packer(ids, packing)(plain_words(rows), extent, FLAGS), np.empty(len(rows), int)
    assert find_rows(words, len(words), starts) == (len(rows), len(words))
    words = np.append(words, np.full(SLACK, 2**32 - 1, np.uint32))
    return Rows(words, starts, np.arange(len(rows), dtype=np.uint32), packing, longest)


def random_row(rng):
    """Curves of any size, in order or not, and then flags."""
    top = min(2 ** int(rng.integers(1, 33)), MAX_CELLS - FLAGS)
    curves = rng.integers(top, size=rng.choice([0, 1, 7, 8, 9, 127, 128, 1000, 20_000]))
    curves = np.sort(curves) if rng.random() < 0.5 else curves
    flags = rng.permutation(FLAGS)[: rng.choice([0, 0, 1, 8, 200, FLAGS])]
    return np.r_[curves, [top - 1] * bool(len(curves)), 2**32 + FIRST_FLAG - flags].astype(int)


@pytest.mark.parametrize("stripes", [1, 2, 8])
@pytest.mark.parametrize("width", [1, 8, 512])
def test_any_row_keeps_its_cells_with_its_curves_first(stripes, width):
    rng = np.random.default_rng([stripes, width])
    ids = Ids(rng.permutation(300), rng.permutation(40), np.empty(0), width)
    rows = [np.empty(0, int), *(random_row(rng) for _ in range(150)), np.empty(0, int)]
    found = packed(rows, packing_for(200 * stripes, width), ids)
    assert found.packing.stripes == stripes
    counts = np.empty(len(rows), int)
    count_cells(found.words, found.starts, stripes, counts)
    assert counts.tolist() == [*map(len, rows)]

    plain = as_plain(found, np.empty(len(plain_words(rows)) + SLACK, np.uint32))
    for row, start in zip(rows, plain.starts, strict=True):
        cells = plain.words[start + 1 :][: plain.words[start]]
        curves = np.count_nonzero(row < MAX_CELLS - FLAGS)
        for ours, given in zip(np.split(cells, [curves]), np.split(row, [curves]), strict=True):
            np.testing.assert_array_equal(np.sort(ours), np.sort(given))


def test_a_row_of_three_million_cells():
    row = np.arange(3_000_000) * 1400
    found = packed([row], Packing(1, 5), Ids(np.empty(0), np.empty(0), np.empty(0), 1))
    np.testing.assert_array_equal(
        as_plain(found, np.empty(len(row) + SLACK, "u4")).words[1:][: len(row)], row
    )


def test_long_rows_of_busy_features_take_little_over_a_byte_a_cell():
    rng, features = np.random.default_rng(0), 100_000
    chances = rng.permutation(np.minimum(500 / np.arange(1, features + 1), 1))
    tiers = np.log2(1 / chances).astype(int) // 2
    keys = np.argsort(tiers, kind="stable")
    firsts = 8 * np.argsort(keys)
    rows = [firsts[rng.random(features) < chances] for _ in range(20)]
    rows = [row + rng.integers(8, size=len(row)) for row in rows]
    found = packed(rows, packing_for(3000, 8), Ids(keys, np.empty(0), np.empty(0), 8))
    assert found.words.nbytes < 1.2 * sum(map(len, rows))
