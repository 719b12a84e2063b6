"""A folder with the state of each problem, from which a killed run goes on."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from streamhik.data.blocks import slices
from streamhik.files.archive import Archive, open_archive, require, write_archive
from streamhik.files.atomic import is_being_written
from streamhik.runtime.errors import StreamhikError
from streamhik.solvers.certificate import Certificate
from streamhik.solvers.problem import Problem, ProblemSpec
from streamhik.solvers.row_set import RowSet

R = TypeVar("R")

KIND, VERSION = "checkpoint", 3
# With what a killed write left behind.
_OURS = re.compile(r"\.?(problem|summary|weights|tree|nodes)-\d+\.checkpoint.*")
_NUMBERS = ("loss", "alpha_sum", "primal", "dual")
# A pass is saved once a second of work is at stake, or far more than the writing takes.
_SECONDS, _SECONDS_A_BYTE, _WORK_A_SECOND = 1.0, 1 / 20e6, 30
_FILE_SECONDS = 0.005  # that writing the smallest file may take
_LARGE = 20e6  # bytes, from which the time that writing took counts
# Formats 1 and 2 record these even where they came from the data.
_FROM_THE_DATA = ("C", "bias", "levels", "gamma", "match_features")


class Checkpoint:
    def __init__(
        self,
        folder: str,
        fingerprint: dict[str, Any],
        resume: bool,
        layout: int = 0,
        is_table: bool = False,
    ) -> None:
        """`layout` is a digest of what a table's entries stand for, or 0 if they are columns.

        Of a checkpoint with another layout, only the alphas are of use.
        """
        self._folder, self._fingerprint, self._layout = Path(folder), fingerprint, layout
        self._is_table = is_table
        self._written = self._solved = time.monotonic()
        self._pause = 0.0
        self._final: set[int] = set()
        if self._folder.exists() and not self._folder.is_dir():
            raise StreamhikError(f"{folder} is in the way of the checkpoint folder; move it")
        if not resume:
            discard(folder)
        self._saved = {key: self._header(self._path(key)) for key in self._keys()}

    def is_finished(self, spec: ProblemSpec) -> bool:
        """Tell whether an earlier run solved the problem."""
        header = self._saved.get(spec.key, {})
        return bool(header.get("converged") and header.get("layout") == self._layout)

    def finished(
        self, spec: ProblemSpec, shape: tuple[int, int], C: float
    ) -> tuple[list[Problem], Certificate]:
        """Load a problem that is finished, as a group of one with its certificate."""
        with _opened(self._path(spec.key)) as archive:
            numbers: dict[str, Any] = {name: float(archive.header[name]) for name in _NUMBERS}
            require(np.isfinite([*numbers.values()]).all(), "an objective is not finite")
            method = str(archive.header.get("method", ""))
            done = Problem(spec, _tables(archive, shape), converged=True, method=method, **numbers)
        return [done], Certificate(C, 0, done.primal, done.dual, converged=True)

    def restore(self, problem: Problem, rows: RowSet) -> None:
        """Take up the problem where an earlier run left it. Its objectives are found anew."""
        if (header := self._saved.pop(problem.key, None)) is None:
            return
        shape = problem.tables.shape
        with open_archive(self._path(problem.key), KIND, VERSION) as archive:
            with archive.checking_contents():
                if header["layout"] == self._layout:
                    problem.tables[:], problem.begun = _tables(archive, shape), True
                    if archive.header.get("has_momentum"):
                        problem.momentum = archive.numbers("momentum", np.float32, 2, *shape)
                if not archive.header["has_state"]:
                    return
            problem.begun = True
            pieces = _alphas_of_version_1 if archive.version == 1 else _alphas
            rows.set_alphas(problem.key, Recut(pieces(archive, rows.extent.rows, shape[0])))

    def save(self, problems: Sequence[Problem], rows: RowSet | None = None) -> None:
        """Write what has changed, if enough work is at stake. Without `rows`, what is solved."""
        changed = [p for p in problems if p.key not in self._final and (rows or p.converged)]
        size = sum(
            p.tables.nbytes + 4 * len(p.tables) * (rows.extent.rows if rows else 0) for p in changed
        )
        start = time.monotonic()
        pause = max(min(size * _SECONDS_A_BYTE, _SECONDS), self._pause * (size > _LARGE))
        since = start - self._written
        if not rows:  # these get no other chance, so only the very quickest are left out
            since, self._solved, pause = start - self._solved, start, _FILE_SECONDS * len(changed)
        if not changed or since < pause:
            return
        for problem in changed:
            flat = problem.tables.reshape(-1)  # mostly zeros and flat runs, so keep the changes
            changes = np.append(True, flat[1:] != flat[:-1])
            arrays: Iterable[tuple[str, np.ndarray]] = [
                ("changes", np.packbits(changes)),
                ("entries", flat[changes]),
            ]
            if problem.momentum is not None:
                arrays = [*arrays, ("momentum", problem.momentum)]
            if rows and not problem.converged:
                pieces = enumerate(rows.alphas(problem.key))
                arrays = chain(arrays, ((f"alphas/{n}", piece) for n, piece in pieces))
            header = {name: getattr(problem, name) for name in (*_NUMBERS, "converged", "method")}
            header |= {"has_state": not problem.converged, "fingerprint": self._fingerprint}
            header["layout"] = self._layout
            header["has_momentum"] = problem.momentum is not None
            path = self._path(problem.key)  # one of thousands, which `discard` tidies at once
            self._folder.mkdir(parents=True, exist_ok=True)  # another run may have removed it
            write_archive(path, KIND, VERSION, header, arrays, overwrite=True, tidy=False)
            if problem.converged:
                self._final.add(problem.key)
        self._written = time.monotonic()
        self._pause = _WORK_A_SECOND * (self._written - start)

    def keep(
        self, name: str, header: dict[str, Any], arrays: Iterable[tuple[str, np.ndarray]]
    ) -> None:
        """Save the result of a stage before the solver's, or of some nodes of a tree."""
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / f"{name}.checkpoint"
        header = header | {"fingerprint": self._fingerprint, "layout": self._layout}
        write_archive(path, KIND, VERSION, header, arrays, overwrite=True, tidy=False)

    def kept(self, name: str, restore: Callable[[Archive], R]) -> R | None:
        if not (path := self._folder / f"{name}.checkpoint").exists():
            return None
        if self._header(path).get("layout", 0) != self._layout:
            return None
        with _opened(path) as archive:
            return restore(archive)

    def all_kept(self, kind: str, restore: Callable[[Archive], R]) -> Iterator[R]:
        for path in sorted(self._folder.glob(f"{kind}-*.checkpoint")):
            if (found := self.kept(path.stem, restore)) is not None:
                yield found

    def _keys(self) -> list[int]:
        stems = (
            path.stem.removeprefix("problem-") for path in self._folder.glob("problem-*.checkpoint")
        )
        return [int(stem) for stem in stems if stem.isdigit()]

    def _path(self, key: int) -> Path:
        return self._folder / f"problem-{key}.checkpoint"

    def _header(self, path: Path) -> dict[str, Any]:
        """Load a header in today's format, and refuse one of other data or options."""
        with _opened(path) as archive:
            header = archive.header if archive.version >= 3 else self._converted(archive.header)
            stored = dict(header["fingerprint"])
        for name in self._fingerprint | stored:  # either may leave out what is at its default
            if stored.get(name) != self._fingerprint.get(name):
                other = "other data" if name == "data" else f"other options ({name} differs)"
                raise StreamhikError(
                    f"the checkpoint in {self._folder} was made from {other};"
                    " run without --resume to start again"
                )
        return header

    def _converted(self, header: dict[str, Any]) -> dict[str, Any]:
        """Formats 1 and 2 do not record their layout, so a fit takes only their alphas."""
        stored = dict(header["fingerprint"])
        stored |= {name: None for name in _FROM_THE_DATA if self._fingerprint.get(name) is None}
        if self._is_table:  # whose gaps and dates they read otherwise; alphas are only a start
            stored["data"] = self._fingerprint["data"]
        return header | {"fingerprint": stored, "layout": 0}


def discard(folder: str) -> None:
    """Remove a checkpoint, and nothing else that the folder may hold."""
    with suppress(FileNotFoundError, NotADirectoryError):
        for path in Path(folder).iterdir():
            if _OURS.fullmatch(path.name) and not is_being_written(path.name):
                path.unlink(missing_ok=True)
    with suppress(OSError):
        Path(folder).rmdir()


class Recut:
    """Gives consecutive slices of rows that come in other pieces."""

    def __init__(self, pieces: Iterator[np.ndarray]) -> None:
        self._pieces, self._rest = pieces, np.empty(0)

    def __call__(self, rows: slice) -> np.ndarray:
        while len(self._rest) < rows.stop - rows.start:
            piece = next(self._pieces)
            self._rest = np.concatenate([self._rest, piece]) if len(self._rest) else piece
        wanted, self._rest = np.split(self._rest, [rows.stop - rows.start])
        return wanted


@contextmanager
def _opened(path: Path) -> Iterator[Archive]:
    with open_archive(path, KIND, VERSION) as archive, archive.checking_contents():
        yield archive


def _tables(archive: Archive, shape: tuple[int, ...]) -> np.ndarray:
    if archive.version == 1:
        return archive.numbers("tables", np.float32, *shape)
    changes = archive.numbers("changes", np.uint8, -(-shape[0] * shape[1] // 8))
    runs = np.diff(np.flatnonzero(np.unpackbits(changes)), append=shape[0] * shape[1])
    return archive.numbers("entries", np.float32).repeat(runs).reshape(shape)


def _alphas(archive: Archive, rows: int, tables: int) -> Iterator[np.ndarray]:
    for number in count():
        with archive.checking_contents():
            piece = archive.array(f"alphas/{number}")
            fits = piece.dtype == np.float32 and piece.shape[1:] == (tables,)
            require(fits and np.isfinite(piece).all(), "its alphas have the wrong form")
        yield piece


def _alphas_of_version_1(archive: Archive, rows: int, tables: int) -> Iterator[np.ndarray]:
    """It has four numbers for each table and row, of which alpha is the first, in slices."""
    step = 1 << 19

    def between(start: int, stop: int) -> np.ndarray:
        names = (f"state/{n}" for n in range(start // step, -(-stop // step)))
        alphas = np.concatenate([archive.array(name)[::4] for name in names], dtype=np.float32)
        return np.nan_to_num(alphas[start % step :][: stop - start]).reshape(stop - start)

    for part in slices(rows, step):
        with archive.checking_contents():
            columns = [between(n * rows + part.start, n * rows + part.stop) for n in range(tables)]
        yield np.stack(columns, axis=1)
