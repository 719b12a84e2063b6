"""Where a store keeps what: AnnData's layout in Zarr v3, and our manifest in the root."""

import json
import re
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numcodecs import VLenUTF8

from streamhik.data.names.columns import Columns
from streamhik.data.store.chunks import LEVEL, ArrayInfo, checksum_of, sealed, shuffled, unseal
from streamhik.files.archive import newer_format
from streamhik.files.folders import ROOT, Folder, FolderKind
from streamhik.runtime.errors import StreamhikError

VERSION = 5
DATA, IDS, INDPTR, ROW_NAMES = "X/data", "X/indices", "X/indptr", "obs/_index"
LABEL, LABELS, LABEL_INDPTR = "obs/label", "uns/labels", "uns/label_indptr"
FEATURE_NAMES = "var/_index"
ENTRY_CHUNK, ROW_CHUNK = 1 << 18, 1 << 16
MAX_NAMES = 1_000_000

# What version 4 can say of the columns. Anything more is stored only where it is used.
_FEATURES_OF_4 = {
    *("names", "origin", "values", "label", "layer", "weight", "headerless", "ignored", "dialect"),
    *("added", "dates", "unused", "numeric", "texts", "grams", "lengths", "hashed", "novelty"),
    *("untyped", "date_formats"),
}
_OUR_FILES = re.compile(
    r"((X|X/(data|indices|indptr)|obs|obs/_index|var|var/_index|uns|uns/label_indptr"
    r"|(obs/label|uns/labels)(/codes|/categories)?)/)?(zarr\.json|c/\d+|(c/)?\.DS_Store)"
)


def _is_marked(attributes: dict[str, Any]) -> bool:
    return isinstance(mark := attributes.get("streamhik"), dict) and "kind" not in mark


STORE = FolderKind("store", _is_marked, _OUR_FILES)


@dataclass
class Manifest:
    """All that reading needs. String labels are codes, into `names` names."""

    columns: int
    arrays: dict[str, ArrayInfo]
    names: int = 0
    names_checksum: int = 0
    # Version 2 has one of these, or both.
    features: dict[str, Any] | None = None  # the stored `Columns`
    unlabelled: int = 0  # rows whose label is NaN, or the code -1
    # Version 3 has these, or float64 values, or both.
    gaps: int = 0  # values that are NaN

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
        return _checksum(self.stored())

    @property
    def is_hashed(self) -> bool:
        """Whether some ids are hashes, which makes the store too wide to name each feature."""
        return "hashed" in (self.features or {})

    @property
    def version(self) -> int:
        """The oldest format that holds the store, so that earlier releases open it."""
        if not _FEATURES_OF_4.issuperset(self.features or ()):
            return 5
        if self.is_hashed:
            return 4
        if self.gaps or self.arrays[DATA].dtype.endswith("f8"):
            return 3
        return 2 if self.features or self.unlabelled else 1

    def stored(self) -> dict[str, Any]:
        fields = asdict(replace(self, features=None)) | {"features": self.features}
        if self.version < 3:
            del fields["gaps"]
        if self.version < 2:
            del fields["features"], fields["unlabelled"]
        return fields

    def read_names(self, folder: Folder) -> np.ndarray:
        payload = unseal(folder, f"{self.label_node}/categories/c/0", self.names_checksum)
        return VLenUTF8().decode(payload).astype(str)

    def write_names(self, folder: Folder, names: list[str]) -> None:
        encoded = _encoded(names)
        self.names, self.names_checksum = len(names), checksum_of(encoded)
        folder.write(f"{self.label_node}/categories/c/0", encoded)


def read_manifest(folder: Folder) -> Manifest | None:
    mark = folder.mark()
    if not mark:
        return None
    if isinstance(mark.get("version"), int) and mark["version"] > VERSION:
        raise newer_format(folder.name, "store", mark["version"], VERSION)
    if mark.get("complete") is False:
        copy = f", or copy the finished one from {mark['draft']}" if "draft" in mark else ""
        kind = mark.get("kind", "store")
        raise StreamhikError(f"{folder.name} is an unfinished {kind}; write it again{copy}")
    try:
        fields = mark["manifest"]
        if (mark["complete"], mark["crc32"]) == (True, _checksum(fields)):
            arrays = {key: ArrayInfo(**info) for key, info in fields["arrays"].items()}
            manifest = Manifest(**fields | {"arrays": arrays})
            if manifest.version == mark["version"]:
                return manifest
    except (KeyError, TypeError):
        pass
    raise folder.damaged(f"{ROOT} fails its checksum")


def documents(manifest: Manifest) -> dict[str, dict[str, Any]]:
    """Make each zarr.json, for other tools to read. The root marks completion, so it is last."""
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
        nodes[f"{manifest.label_node}/categories"] = _strings(manifest.names)
    if manifest.features and not manifest.is_hashed:
        nodes["var"] = _group("dataframe", "0.2.0", _index="_index", **{"column-order": []})
        nodes[FEATURE_NAMES] = _strings(manifest.columns)
    mark = {
        "version": manifest.version,
        "complete": True,
        "crc32": manifest.checksum,
        "manifest": manifest.stored(),
    }
    root = _group("anndata", "0.1.0", streamhik=mark)
    return {f"{key}/{ROOT}": node for key, node in nodes.items()} | {ROOT: root}


def feature_names_chunk(columns: Columns) -> tuple[str, bytes]:
    """Encode the features' names for other tools. We read those in the manifest."""
    return f"{FEATURE_NAMES}/c/0", _encoded(columns.features)


def write_documents(folder: Folder, manifest: Manifest) -> None:
    if manifest.features and not manifest.is_hashed:
        folder.write(*feature_names_chunk(Columns.restore(manifest.features)))
    for key, document in documents(manifest).items():
        folder.write(key, _json(document))


def _group(encoding: str, version: str, **attributes: object) -> dict[str, Any]:
    attributes = {"encoding-type": encoding, "encoding-version": version} | attributes
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


def _encoded(texts: list[str]) -> bytes:
    return sealed(bytes(VLenUTF8().encode(np.array(texts, object))))


def _strings(count: int) -> dict[str, Any]:
    codecs = [{"name": "vlen-utf8", "configuration": {}}]
    return _array("string-array", "string", "", count, count, codecs)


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
    encoding: str, dtype: str, fill: object, length: int, chunk: int, codecs: Sequence[object]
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


def _json(document: object) -> bytes:
    return json.dumps(document, sort_keys=True).encode()


def _checksum(fields: object) -> int:
    return zlib.crc32(_json(fields))
