"""Where a store keeps what: AnnData's layout in Zarr v3, and our manifest in the root."""

import json
import os
import re
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numcodecs import VLenUTF8

from streamhik.data.store.chunks import LEVEL, ArrayInfo, Folder, checksum_of, sealed, shuffled
from streamhik.files.archive import newer_format
from streamhik.files.paths import PathLike, absolute, is_stream, is_url
from streamhik.runtime.errors import StreamhikError

VERSION = 1
ROOT = "zarr.json"
DATA, IDS, INDPTR, ROW_NAMES = "X/data", "X/indices", "X/indptr", "obs/_index"
LABEL, LABELS, LABEL_INDPTR = "obs/label", "uns/labels", "uns/label_indptr"
ENTRY_CHUNK, ROW_CHUNK = 1 << 18, 1 << 16
MAX_NAMES = 1_000_000

_OUR_FILES = re.compile(
    r"((X|X/(data|indices|indptr)|obs|obs/_index|uns|uns/label_indptr"
    r"|(obs/label|uns/labels)(/codes|/categories)?)/)?(zarr\.json|c/\d+|(c/)?\.DS_Store)"
)


def is_our_file(key: str) -> bool:
    return bool(_OUR_FILES.fullmatch(key))


@dataclass
class Manifest:
    """All that reading needs. String labels are codes, into `names` names."""

    columns: int
    arrays: dict[str, ArrayInfo]
    names: int = 0
    names_checksum: int = 0

    @property
    def rows(self) -> int:
        return self.arrays[INDPTR].length - 1

    @property
    def label_node(self) -> str:
        return LABELS if LABEL_INDPTR in self.arrays else LABEL

    @property
    def label_key(self) -> str:
        return self.label_node + "/codes" * bool(self.names)

    @property
    def checksum(self) -> int:
        return _checksum(asdict(self))

    def read_names(self, folder: Folder) -> np.ndarray:
        payload = folder.unseal(f"{self.label_node}/categories/c/0", self.names_checksum)
        return VLenUTF8().decode(payload).astype(str)

    def write_names(self, folder: Folder, names: list[str]) -> None:
        encoded = sealed(bytes(VLenUTF8().encode(np.array(names, object))))
        self.names, self.names_checksum = len(names), checksum_of(encoded)
        folder.write(f"{self.label_node}/categories/c/0", encoded)


def unfinished_root() -> bytes:
    return _json(_group("", "", streamhik={"version": VERSION, "complete": False}))


def our_mark(folder: Folder) -> dict[str, Any] | None:
    """Our attribute of the root, or None if the store is someone else's."""
    try:
        mark = json.loads(folder.read(ROOT))["attributes"].get("streamhik")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise folder.damaged(f"{ROOT} is cut short or corrupt") from None
    return mark if isinstance(mark, dict) else None


def check_outside_stores(path: PathLike) -> None:
    """Refuse a local destination within a store of ours, where it could replace a chunk."""
    name = os.fspath(path)
    if is_stream(name) or is_url(url := absolute(name)):
        return
    for parent in Path(url).resolve().parents:
        if (parent / ROOT).is_file() and our_mark(Folder(str(parent))) is not None:
            raise StreamhikError(f"{name} is inside the store {parent}; choose another path")


def read_manifest(folder: Folder) -> Manifest | None:
    mark = our_mark(folder)
    if mark is None:
        return None
    if isinstance(mark.get("version"), int) and mark["version"] > VERSION:
        raise newer_format(folder.name, "store", mark["version"], VERSION)
    if mark.get("complete") is False:
        copy = f", or copy the finished one from {mark['draft']}" if "draft" in mark else ""
        raise StreamhikError(f"{folder.name} is an unfinished store; convert it again{copy}")
    try:
        fields = mark["manifest"]
        if (mark["version"], mark["complete"], mark["crc32"]) == (VERSION, True, _checksum(fields)):
            arrays = {key: ArrayInfo(**info) for key, info in fields["arrays"].items()}
            return Manifest(**fields | {"arrays": arrays})
    except (KeyError, TypeError):
        pass
    raise folder.damaged(f"{ROOT} fails its checksum")


def documents(manifest: Manifest) -> dict[str, dict[str, Any]]:
    """Each zarr.json, for other tools to read. The root, which marks completion, is last."""
    columns = ["label"] if manifest.label_key in manifest.arrays else []
    nodes = {
        "X": _group("csr_matrix", "0.1.0", shape=[manifest.rows, manifest.columns]),
        "obs": _group("dataframe", "0.2.0", _index="_index"),
        "uns": _group("dict", "0.1.0"),
    }
    nodes["obs"]["attributes"]["column-order"] = columns if manifest.label_node == LABEL else []
    nodes |= {key: _numbers(info) for key, info in manifest.arrays.items()}
    if manifest.names:
        nodes[manifest.label_node] = _group("categorical", "0.2.0", ordered=False)
        codecs = [{"name": "vlen-utf8", "configuration": {}}]
        names = _array("string-array", "string", "", manifest.names, manifest.names, codecs)
        nodes[f"{manifest.label_node}/categories"] = names
    mark = {
        "version": VERSION,
        "complete": True,
        "crc32": manifest.checksum,
        "manifest": asdict(manifest),
    }
    root = _group("anndata", "0.1.0", streamhik=mark)
    return {f"{key}/{ROOT}": node for key, node in nodes.items()} | {ROOT: root}


def write_documents(folder: Folder, manifest: Manifest) -> None:
    for key, document in documents(manifest).items():
        folder.write(key, _json(document))


def _group(encoding: str, version: str, **attributes: Any) -> dict[str, Any]:
    attributes = {"encoding-type": encoding, "encoding-version": version} | attributes
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


def _numbers(info: ArrayInfo) -> dict[str, Any]:
    dtype = np.dtype(info.dtype)
    blosc = {
        "cname": "lz4",
        "clevel": LEVEL,
        "shuffle": "shuffle" if shuffled(dtype) else "noshuffle",
        "typesize": dtype.itemsize,
        "blocksize": 0,
    }
    codecs = [
        {"name": "bytes", "configuration": {"endian": "big" if ">" in info.dtype else "little"}},
        {"name": "blosc", "configuration": blosc},
    ]
    return _array("array", dtype.name, dtype.type(0).item(), info.length, info.chunk, codecs)


def _array(
    encoding: str, dtype: str, fill: Any, length: int, chunk: int, codecs: list[Any]
) -> dict[str, Any]:
    return _group(encoding, "0.2.0") | {
        "node_type": "array",
        "shape": [length],
        "data_type": dtype,
        "fill_value": fill,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [chunk]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "codecs": [*codecs, {"name": "crc32c"}],
    }


def _json(document: Any) -> bytes:
    return json.dumps(document, sort_keys=True).encode()


def _checksum(fields: Any) -> int:
    return zlib.crc32(_json(fields))
