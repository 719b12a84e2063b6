"""An `AnnData` that the user has opened, in memory, lazily, or backed by its file."""

from typing import Any

import numpy as np

from streamhik.data.anndata.frames import Annotation, as_text
from streamhik.data.anndata.stores import AnnDataStore, chosen_label, chosen_layer, columns_of
from streamhik.data.blocks import Source
from streamhik.data.labels import as_labels, named, plain_labels
from streamhik.data.matrix import is_frame, matrix_source
from streamhik.data.names.selection import Selection
from streamhik.runtime.errors import StreamhikError

_NAME = "the AnnData"


def anndata_source(adata: Any, y: object, selection: Selection) -> Source:
    """Open an AnnData. Names and labels come from the object, as its file's may be outdated."""
    selection.asked.only("label", "layer", name=_NAME, kind="not that")
    if y is not None and selection.asked.label is not None:
        raise StreamhikError("give y or label, not both")
    label = None if y is not None else chosen_label(list(adata.obs.columns), selection, _NAME)
    layers = [*filter(None, adata.layers), *["raw"] * (adata.raw is not None)]
    layer = chosen_layer(layers, selection, _NAME)
    owner = adata.raw if layer == "raw" and layer not in adata.layers else adata
    matrix = adata.layers[layer] if layer and owner is adata else owner.X
    if matrix is None:
        raise StreamhikError(f"{_NAME} has no X; name a layer")
    genes = getattr(owner.var, "true_index", owner.var_names)  # `read_lazy` may leave it unread
    columns = columns_of(list(map(str, genes)), label, layer)

    labels, unlabelled = as_labels(y, adata.n_obs, selection.asked.multilabel), None
    if label is not None:
        codes, distinct = _in_memory(adata.obs[[label]])[label].factorize()
        values, unlabelled = named(codes, _plain(np.asarray(distinct)))
        labels = values, None
    node = getattr(matrix, "group", matrix)  # of a backed sparse matrix
    if not hasattr(node, "attrs"):
        return matrix_source(matrix, labels, columns, unlabelled, selection.predicting)
    if labels[1] is not None:
        raise StreamhikError("a backed AnnData takes one label a row; use to_memory() for several")
    column = None if labels[0] is None else Annotation(labels[0], mask=unlabelled)
    return AnnDataStore(_NAME, node, columns, column, None, selection.predicting)


def _in_memory(frame: Any) -> Any:
    return frame if is_frame(frame) else frame.to_memory()


def _plain(distinct: np.ndarray) -> np.ndarray:
    return plain_labels(distinct) if len(distinct) else as_text(distinct)
