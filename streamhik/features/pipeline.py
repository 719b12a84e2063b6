"""From a block to its cells. Training, bulk prediction and single rows all go this way."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np

from streamhik.data.blocks import Block
from streamhik.data.words.ids import is_numbered
from streamhik.features.dictionary import Dictionary, WithLookup
from streamhik.features.ids import MAX_CELLS, Cells, Ids, Levelled, maker_and_payload
from streamhik.features.levels.own import OwnLevels
from streamhik.features.levels.shared import SharedLevels, padded_width
from streamhik.features.steps import FitContext, Step, kinds
from streamhik.files.archive import Archive, require
from streamhik.options import MAX_LEVELS

P = TypeVar("P")
S = TypeVar("S", bound=Step)
Levels = SharedLevels | OwnLevels
_FOR_TRAINING = ("low", "high", "discrete", "coverage", "heirs")  # fields that no model stores


@dataclass(frozen=True, eq=False)
class Pipeline:
    steps: tuple[Step, ...]
    levels: Levels
    ids: Ids

    def __call__(self, block: Block) -> Cells:
        return self.ids(self.levelled(block))

    def levelled(self, block: Block) -> Levelled:
        return self.levels(self.values(block))

    def values(self, block: Block) -> Block:
        for step in self.steps:
            block = step(block)
        return block

    def block_nnz(self, nnz: int) -> int:
        """The size of the blocks that grow to about `nnz` on their way."""
        if not (added := sum(step.added for step in self.steps)):
            return nnz
        own = max(float(self.ids.frequencies.sum()) - added, 1)
        return max(int(nnz * own / (own + added)), 1)

    def undone(self, feature: int, values: np.ndarray) -> np.ndarray:
        """Take a feature's values back to the user's units, as far as the steps allow."""
        for step in reversed(self.steps):
            values = step.undone(feature, values)
        return values

    def terms_of(self, keys: np.ndarray) -> np.ndarray:
        """The id of the term that each of the steps' or the source's features belongs to."""
        terms = keys.astype(np.int64)
        makers, payloads = maker_and_payload(terms)
        for step in self.steps:
            own = (terms < 0) & (makers == step.number)
            if (owners := step.owners(payloads[own])) is not None:
                terms[own] = owners
        return terms

    def step(self, kind: type[S]) -> S | None:
        return next((step for step in self.steps if isinstance(step, kind)), None)

    @property
    def own(self) -> OwnLevels | None:
        return self.levels if isinstance(self.levels, OwnLevels) else None

    def largest_id(self, named: bool) -> int:
        """Return the largest id that training saw in the source, or -1. Hashes do not count."""
        keys = np.append(self.ids.keys, self.own.features) if self.own else self.ids.keys
        return int((keys[is_numbered(keys)] if named else keys).max(initial=-1))

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of a model's table. Without flags, which fill whole rows, it has no padding."""
        columns = self.ids.width if len(self.ids.flags) else len(self.levels.values)
        return self.ids.entries // self.ids.width, columns

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for _, array in self.arrays())

    @property
    def lookup_bytes(self) -> int:
        """The size of the dictionaries that `prepare` builds."""
        listed = [getattr(part, "features", None) for part in self._parts().values()]
        sizes = [len(self.ids), *(len(each) for each in listed if each is not None)]
        return sum(map(Dictionary.bytes_for, sizes))

    def prepare(self) -> None:
        """Build the dictionaries, or each thread would build its own."""
        for part in self._parts().values():
            part.lookup  # noqa: B018

    def release(self) -> None:
        for part in self._parts().values():
            part.release()

    def header(self) -> dict[str, Any]:
        """Give what a model stores beside the `arrays`."""
        parts = self._parts().items()
        return {
            "steps": [step.number for step in self.steps],
            "own_levels": bool(self.own),
            "plain": {name: _fields(part, arrays=False) for name, part in parts},
        }

    def arrays(self) -> Iterator[tuple[str, np.ndarray]]:
        for name, part in self._parts().items():
            for field, array in _fields(part, arrays=True).items():
                yield f"{name}/{field}", array

    @classmethod
    def restore(cls, archive: Archive, header: dict[str, Any]) -> "Pipeline":
        def part(kind: type[P], name: str) -> P:
            plain = header["plain"][name]
            others = (field for field in _stored(kind) if field not in plain)
            return kind(**plain, **{field: archive.array(f"{name}/{field}") for field in others})

        known = kinds()
        require(set(header["steps"]) <= set(known), "it has a step that this version lacks")
        steps = tuple(part(known[number], f"step{number}") for number in header["steps"])
        levels = part(OwnLevels, "levels") if header["own_levels"] else part(SharedLevels, "levels")
        return cls(steps, levels, part(Ids, "ids")).checked()

    def checked(self) -> "Pipeline":
        """Raises ValueError unless the kernels can index with it."""
        ids, count = self.ids, len(self.levels.values)
        require(0 < count <= 2 * MAX_LEVELS and ids.entries <= MAX_CELLS, "the table is too large")
        require(ids.width == padded_width(count), "the table has the wrong shape")
        require(ids.curves.dtype == ids.flags.dtype == np.int64, "the ids have the wrong type")
        require(np.diff(np.sort(np.append(ids.keys, -1))).all(), "a feature id is repeated")
        require(ids.frequencies.shape == (len(ids),), "the frequencies have the wrong shape")
        self.levels.check(count)
        for step in self.steps:
            step.check()
        return self

    def _parts(self) -> dict[str, WithLookup]:
        steps = {f"step{step.number}": step for step in self.steps}
        return {**steps, "levels": self.levels, "ids": self.ids}


def fit_steps(
    sample: Block, context: FitContext, earlier: Pipeline | None
) -> tuple[tuple[Step, ...], Block]:
    """The steps that this data needs, with an earlier model's; and the sample after them."""
    step: Step | None
    old = {step.number: step for step in earlier.steps} if earlier else {}
    steps: list[Step] = []
    for number, kind in kinds().items():
        context = context._replace(steps=tuple(steps))
        if number in old:
            step = old[number].updated(sample, context)
        else:
            step = kind.fit(sample, context) if earlier is None or kind.joins_updates else None
        if step:
            steps.append(step)
            sample = step(sample)
    return tuple(steps), sample


def _stored(kind: Any) -> list[str]:
    return [each.name for each in fields(kind) if each.name not in _FOR_TRAINING]


def _fields(part: object, arrays: bool) -> dict[str, Any]:
    found = {name: getattr(part, name) for name in _stored(part)}
    return {name: value for name, value in found.items() if isinstance(value, np.ndarray) == arrays}
