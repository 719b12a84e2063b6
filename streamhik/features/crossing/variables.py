"""Columns as small codes: a number's bin of equal rank, or the place of a category."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from streamhik.data.blocks import Block
from streamhik.features.dictionary import ABSENT, Dictionary, WithLookup
from streamhik.features.levels.ranks import Distinct, runs
from streamhik.runtime.compiler import compiled, u64

BINS = 32
MOST_CATEGORIES = (1 << 15) - 1


@dataclass(frozen=True, eq=False)
class Variables(WithLookup):
    """The numbers come first. Of a category, code 0 is any value that is not a member."""

    numbers: np.ndarray  # int64: their features
    edges: np.ndarray  # (numbers, BINS - 1), padded with infinity
    ranks: np.ndarray  # (numbers, BINS): the share of the rows below each bin's middle
    members: np.ndarray  # int64: the features of the categories, one variable after another
    offsets: np.ndarray  # int64: where each one's members start
    labels: np.ndarray  # and what its column is called

    @classmethod
    def of(cls, sample: Block, numbers: np.ndarray, categories: dict[str, np.ndarray]) -> Self:
        edges = np.full((len(numbers), BINS - 1), np.inf)
        ranks = np.ones((len(numbers), BINS))
        found = Distinct.of(sample, numbers)
        for number in range(len(numbers)):
            _, values, counts = found.where(found.owners == number)
            middles = (np.cumsum(counts) - counts / 2) / counts.sum()
            few = len(values) <= BINS
            starts, bins = runs(np.arange(len(values)) if few else (middles * BINS).astype(int))
            edges[number, : len(starts) - 1] = (values[starts - 1] / 2 + values[starts] / 2)[1:]
            ranks[number, : len(starts)] = np.bincount(bins, counts * middles) / np.bincount(
                bins, counts
            )
        return cls(numbers, edges, ranks, *_flattened(categories))

    @cached_property
    def sizes(self) -> np.ndarray:
        """How many codes each variable has."""
        return np.append(np.isfinite(self.edges).sum(axis=1), np.diff(self.offsets)) + 1

    def members_of(self, variable: int) -> np.ndarray:
        at = variable - len(self.numbers)
        return self.members[self.offsets[at] : self.offsets[at + 1]]

    def label(self, variable: int) -> str:
        return str(self.labels[variable - len(self.numbers)])

    def only(self, kept: np.ndarray) -> Self:
        """Keep only these variables, whose numbers must rise."""
        numbers = kept[kept < len(self.numbers)]
        categories = {self.label(v): self.members_of(v) for v in kept[len(numbers) :]}
        own = self.numbers[numbers], self.edges[numbers], self.ranks[numbers]
        return type(self)(*own, *_flattened(categories))

    def with_members(self, categories: dict[str, np.ndarray]) -> Self:
        """Append these columns' new features. The old ones keep their codes."""
        longer = {}
        for variable in range(len(self.numbers), len(self.sizes)):
            label, old = self.label(variable), self.members_of(variable)
            found = categories.get(label, old)
            longer[label] = np.append(old, found[~np.isin(found, old)])[:MOST_CATEGORIES]
        return type(self)(self.numbers, self.edges, self.ranks, *_flattened(longer))

    def codes(self, block: Block) -> np.ndarray:
        """Give each row's code in each variable, as uint16."""
        dictionary, edges, absent = self.lookup
        codes = np.tile(absent, (block.rows, 1))
        _set_codes(block.indptr, dictionary.get(block.indices), block.data, edges, codes)
        return codes

    def check(self) -> None:
        count = len(self.numbers)
        if (self.edges.shape, self.ranks.shape) != ((count, BINS - 1), (count, BINS)):
            raise ValueError("a cross's bins have the wrong shape")
        sizes = np.diff(self.offsets)
        whole = (self.offsets[0], self.offsets[-1]) == (0, len(self.members))
        if not (whole and ((sizes >= 0) & (sizes <= MOST_CATEGORIES)).all()):
            raise ValueError("a cross's categories are out of range")
        if len(np.setdiff1d(np.append(self.numbers, self.members), [ABSENT])) < count + sizes.sum():
            raise ValueError("a feature id is repeated")

    @cached_property
    def lookup(self) -> tuple[Dictionary, np.ndarray, np.ndarray]:
        """Map each feature to its variable and code. Also give the edges, and the codes of 0."""
        count, sizes = len(self.numbers), np.diff(self.offsets)
        owners = np.repeat(np.arange(len(sizes)), sizes)
        of_members = (count + owners) << 16 | np.arange(len(owners)) - self.offsets[owners] + 1
        found = np.append(np.arange(count) << 16, of_members)
        absent = np.append((self.edges <= 0).sum(axis=1), np.zeros(len(sizes)))
        dictionary = Dictionary.of(np.append(self.numbers, self.members), found)
        return dictionary, self.edges.astype(float), absent.astype(np.uint16)


def _flattened(categories: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    members = np.concatenate([np.empty(0, np.int64), *categories.values()])
    return members, np.cumsum([0, *map(len, categories.values())]), np.array([*categories], str)


@compiled
def _set_codes(
    indptr: np.ndarray, found: np.ndarray, values: np.ndarray, edges: np.ndarray, codes: np.ndarray
) -> None:
    for i in range(len(indptr) - 1):
        for j in range(u64(indptr[i]), u64(indptr[i + 1])):
            if found[j] == ABSENT:
                continue
            variable = u64(found[j] >> 16)
            code = found[j] & 0xFFFF
            if variable < len(edges):
                for k in range(BINS - 1):
                    code += edges[variable, k] <= values[j]
            codes[i, variable] = code
