"""Counting a column's categories by their hashes."""

from collections import Counter

import numpy as np

from streamhik.data.tables.cells import Strings
from streamhik.data.tables.survey.listing import Listing
from streamhik.data.words.strings import strings


def test_counts_by_hashes_are_those_of_the_strings():
    values = ["a", " a", "A", "07", "7", "7.0", "", "NA", "\u00e9", "e\u0301", "\u00a0a"]
    values += [f"v{n}" for n in range(300)]
    listing, expected = Listing(["c"]), Counter()
    for piece in np.random.default_rng(0).choice(values, (30, 100)).tolist():
        cells = Strings(strings(piece))
        assert not listing.add("c", cells)
        expected.update(cells.counts())
    found = listing.counts()["c"]
    assert [*found.texts.items()] == [*expected.items()]
    assert found.rows == 3000
