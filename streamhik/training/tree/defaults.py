"""When a fit makes a tree, and the options that it then starts from."""

from dataclasses import replace

import numpy as np

from streamhik.options import TREE_CLASSES, TREE_PRUNE, TREE_TOL, Options
from streamhik.runtime.errors import StreamhikError

FEWEST_CLASSES = 4


def wants_tree(options: Options, classes: int) -> bool:
    if options.tree == "auto":
        return classes >= TREE_CLASSES and not options.against_tree
    return options.tree == "yes"


def require_tree_classes(classes: np.ndarray) -> None:
    if len(classes) < FEWEST_CLASSES:
        raise StreamhikError(
            f"a tree needs {FEWEST_CLASSES} classes or labels, and there are {len(classes)}; give"
            " --tree no"
        )


def for_tree(options: Options) -> Options:
    """Pruning and the beam change scores by far more than the last digits of the gap do."""
    tol = options.tol if "tol" in options.given else TREE_TOL
    prune = TREE_PRUNE if options.prune is None else options.prune
    return replace(options, tree="yes", tol=tol, prune=prune)
