"""Whatever a user gives as data, to a source of blocks."""

import glob
import os
import re
import sys

from streamhik.data.blocks import Source
from streamhik.data.labels import as_labels
from streamhik.data.matrix import DaskSource, MatrixSource, as_matrix, is_dask
from streamhik.data.stored import Store
from streamhik.files.archive import kind_of
from streamhik.files.paths import absolute, filesystem, is_stream, is_url, reaching
from streamhik.runtime.errors import StreamhikError


def is_stored(X: object) -> bool:
    """Whether X is a path, a list of paths or a source, rather than a matrix."""
    first = X[0] if isinstance(X, list | tuple) and X else X
    return isinstance(first, str | os.PathLike) or isinstance(X, Source)


def as_source(
    data: object, y: object = None, *, multilabel: bool = False, label: str | None = None
) -> Source:
    """Open paths, URLs or globs of text, a store, or a matrix with its labels `y`.

    `label` names the column of a store's `obs` that holds the labels.
    """
    if names := _names(data):
        data = _open(names, multilabel, label)
    elif label is not None and isinstance(data, Source) and data.paths:
        data = _open(data.paths, multilabel, label)
    elif label is not None:
        raise StreamhikError("label names a column of a store's obs; give a matrix its labels as y")

    if not isinstance(data, Source):
        matrix = as_matrix(data)
        labels = as_labels(y, matrix.shape[0], multilabel)
        return (DaskSource if is_dask(matrix) else MatrixSource)(matrix, labels)
    if y is not None:
        raise StreamhikError(f"{data.name} is read with its own labels; leave y out")
    if multilabel and isinstance(data, Store) and not data.schema.multilabel:
        raise StreamhikError(f"{data.name} is not multi-label; convert it with --multilabel")
    return data


def _names(data: object) -> list[str]:
    items = data if isinstance(data, list | tuple) else [data]
    if not items:
        raise StreamhikError("no data was given")
    names = [os.fspath(item) for item in items if isinstance(item, str | os.PathLike)]
    return names if len(names) == len(items) else []


def _open(patterns: list[str], multilabel: bool, label: str | None) -> Source:
    names = [name for pattern in patterns for name in _expand(pattern)]
    for name in names:
        kind = kind_of(name)
        if kind == "store" and len(names) == 1:
            from streamhik.data.store.reader import open_store

            return open_store(name, label=label)
        if kind == "store":
            raise StreamhikError(f"{name} is a store, which cannot be read along with other inputs")
        if kind is not None:
            raise StreamhikError(
                f"{name} is a {kind}, not data; give LIBSVM text or a store, "
                "and check the order of the arguments"
            )
    if label is not None:
        raise StreamhikError(f"--label names a column of a store's obs, but {names[0]} is text")
    from streamhik.data.libsvm.text import TextFile, TextSource

    return TextSource([TextFile(*_locate(name)) for name in names], multilabel)


def _expand(pattern: str) -> list[str]:
    """A glob's matches, with part-2 before part-10. A name that exists is never a glob."""
    if pattern.startswith(("http://", "https://")) or not re.search(r"[*?\[]", pattern):
        return [pattern]
    fs, path = filesystem(absolute(pattern))
    with reaching(pattern):
        if fs.exists(path):
            return [pattern]
        if is_url(pattern):
            matches = [fs.unstrip_protocol(match) for match in fs.glob(path)]
        else:
            matches = glob.glob(os.path.expanduser(pattern), recursive=True)
    if not matches:
        raise StreamhikError(f"{pattern}: no such file, and none matches it as a pattern")
    return sorted(matches, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))


def _locate(name: str) -> tuple[str, str, int | None]:
    """What to call a text file, where it is, and its size if it has one."""
    if name == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise StreamhikError("'-' reads standard input, but nothing is piped into it")
        return "standard input", name, None
    url = absolute(name)
    if is_stream(url):
        return name, url, None
    fs, path = filesystem(url)
    try:
        with reaching(url):
            info = fs.info(path if is_url(url) else os.path.realpath(path))
    except (FileNotFoundError, NotADirectoryError) as error:
        if error.__cause__ and url.startswith("http"):
            raise StreamhikError(f"cannot reach {name}: {error.__cause__}") from None
        raise StreamhikError(f"{name}: no such file or store") from None
    if info["type"] == "directory":
        raise StreamhikError(
            f"{name} is a folder, but not a finished store (it has no zarr.json); "
            f"for text files in it, give '{name.rstrip('/')}/*'"
        )
    return name, url, info["size"]
