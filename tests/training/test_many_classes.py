"""Gathering the classes of many blocks, and the limits on their number."""

from functools import reduce
from operator import add

import numpy as np
import pytest

from streamhik.options import Options
from streamhik.runtime.errors import StreamhikError
from streamhik.solvers.labels.classes import SeenClasses
from streamhik.solvers.labels.targets import Targets

MANY = np.arange(150_000.0)


def gathered(blocks):
    return reduce(add, (SeenClasses("X", np.unique(block)) for block in blocks)).all


@pytest.mark.parametrize("kind", [int, str])
def test_classes_of_blocks_are_those_of_all_rows(kind):
    rng = np.random.default_rng(0)
    blocks = [np.array([*map(kind, rng.integers(n * n, size=20))]) for n in range(1, 200)]
    assert gathered(blocks).tolist() == sorted(set(np.concatenate(blocks).tolist()))


def test_many_whole_numbers_are_gathered_and_many_fractions_refused():
    assert np.array_equal(gathered(np.split(MANY, 15)), MANY)
    with pytest.raises(StreamhikError, match="numeric target"):
        gathered(np.split(MANY / 2, 15))


def test_many_classes_need_a_tree():
    def targets(multilabel, **options):
        return Targets.of(MANY, multilabel, Options(**options), np.ones(len(MANY) + 1))

    assert targets(True).problems == targets(False, tree="yes").problems == len(MANY)
    with pytest.raises(StreamhikError, match=r"numeric target.*give `?tree"):
        targets(False)
    with pytest.raises(StreamhikError, match=r"give `?tree"):
        targets(True, tree="no")
    with pytest.raises(StreamhikError, match=r"and no .*primal"):
        targets(True, solver="primal")
