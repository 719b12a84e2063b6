"""A folder with the state of each problem, from which a killed run goes on."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from streamhik.files.archive import open_archive, write_archive
from streamhik.runtime.errors import StreamhikError
from streamhik.svm.solvers.problem import Problem

KIND, VERSION = "checkpoint", 1
_OURS = re.compile(r"\.?problem-\d+\.checkpoint.*")  # with what a killed write left behind
_NUMBERS = ("loss", "alpha_sum", "primal", "dual", "converged")
# Solving must have lasted this long for each byte of a checkpoint, some ten times its writing.
_SECONDS_A_BYTE = 1 / 20e6


class Checkpoint:
    def __init__(self, folder: str, fingerprint: dict[str, Any], resume: bool) -> None:
        self._folder, self._fingerprint = Path(folder), fingerprint
        self._written = time.monotonic()
        self._final: set[int] = set()
        if self._folder.exists() and not self._folder.is_dir():
            raise StreamhikError(f"{folder} is in the way of the checkpoint folder; move it")
        if not resume:
            discard(folder)
        self._saved = {key: self._header(key) for key in self._keys()}

    def finished(self, key: int) -> Problem | None:
        """The problem, without its rows' state, if an earlier run solved it."""
        if not self._saved.get(key, {}).get("converged"):
            return None
        with open_archive(self._path(key), KIND, VERSION) as archive:
            numbers = {name: archive.header[name] for name in _NUMBERS}
            return Problem(key, np.empty(0), archive.array("tables"), **numbers)

    def restore(self, problem: Problem) -> None:
        if problem.key not in self._saved:
            return
        with open_archive(self._path(problem.key), KIND, VERSION) as archive:
            for name, piece in _pieces(
                problem, archive.header["has_state"] and bool(problem.state.size)
            ):
                stored = archive.array(name)
                if stored.shape != piece.shape or not np.isfinite(stored).all():
                    raise StreamhikError(f"{self._path(problem.key)} is a damaged checkpoint")
                piece[:] = stored
            # A table without its alphas suits the primal solver alone; the dual ones rebuild it.
            problem.primal, problem.dual = archive.header["primal"], archive.header["dual"]
            if problem.state.size and not archive.header["has_state"]:
                problem.tables[:] = problem.primal = problem.dual = 0

    def save(self, problems: Sequence[Problem]) -> None:
        """Write the problems that have changed, if enough work is at stake."""
        changed = [problem for problem in problems if problem.key not in self._final]
        size = sum(p.tables.nbytes + p.state.nbytes * (not p.converged) for p in changed)
        if time.monotonic() - self._written < size * _SECONDS_A_BYTE:
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        for problem in changed:
            has_state = bool(problem.state.size) and not problem.converged
            header = {name: getattr(problem, name) for name in _NUMBERS}
            header |= {"has_state": has_state, "fingerprint": self._fingerprint}
            arrays = _pieces(problem, has_state)
            write_archive(self._path(problem.key), KIND, VERSION, header, arrays, overwrite=True)
            if problem.converged:
                self._final.add(problem.key)
        self._written = time.monotonic()

    def _keys(self) -> list[int]:
        stems = (
            path.stem.removeprefix("problem-") for path in self._folder.glob("problem-*.checkpoint")
        )
        return [int(stem) for stem in stems if stem.isdigit()]

    def _path(self, key: int) -> Path:
        return self._folder / f"problem-{key}.checkpoint"

    def _header(self, key: int) -> dict[str, Any]:
        with open_archive(self._path(key), KIND, VERSION) as archive:
            stored = archive.header["fingerprint"]
        for name, value in self._fingerprint.items():
            if stored.get(name) != value:
                other = "other data" if name == "data" else f"other options ({name} differs)"
                raise StreamhikError(
                    f"the checkpoint in {self._folder} was made from {other};"
                    " train without --resume to start again"
                )
        return archive.header


def discard(folder: str) -> None:
    """Remove a checkpoint, and nothing else that the folder may hold."""
    with suppress(FileNotFoundError, NotADirectoryError):
        for path in Path(folder).iterdir():
            if _OURS.fullmatch(path.name):
                path.unlink()
    with suppress(OSError):
        Path(folder).rmdir()


def _pieces(problem: Problem, with_state: bool) -> list[tuple[str, np.ndarray]]:
    """The state goes in slices, so that reading it back takes no second copy."""
    flat, step = problem.state.reshape(-1), 1 << 21
    starts = range(0, flat.size * with_state, step)
    return [
        ("tables", problem.tables),
        *((f"state/{i // step}", flat[i : i + step]) for i in starts),
    ]
