"""A model as SQL or ONNX, which run without Python."""

from collections.abc import Iterable
from importlib import import_module
from importlib.util import find_spec
from pathlib import PurePath

from streamhik.files.atomic import atomic_file
from streamhik.files.outputs import check_output
from streamhik.models.export.describing import formula_of
from streamhik.models.model import Model
from streamhik.runtime.errors import StreamhikError, missing_extra

# For each suffix: the module that writes it, the library that this needs, and its extra.
FORMATS = {".sql": ("query", "sqlglot", "tables"), ".onnx": ("graph", "onnx", "onnx")}


def export_model(model: Model, path: str, overwrite: bool, inputs: Iterable[str] = ()) -> None:
    suffix = PurePath(path).suffix.lower()
    if suffix not in FORMATS:
        raise StreamhikError(f"{path}: a model is exported to a name that ends in .sql or .onnx")
    if not model.tree.is_flat:
        raise StreamhikError("a tree of labels cannot be exported; train with --tree no")
    writer, library, extra = FORMATS[suffix]
    if not find_spec(library):
        raise missing_extra(extra, f"export to {suffix}")
    check_output(path, inputs)
    with atomic_file(path, overwrite=overwrite) as file:
        file.write(import_module(f"{__name__}.{writer}").written(formula_of(model)))
