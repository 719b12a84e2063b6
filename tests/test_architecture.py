"""The shape of the package, read from its import statements wherever they stand."""

import ast
from collections import Counter, defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "streamhik"
# Within each of these folders, a subfolder may import only those before it.
ORDERS = {
    "streamhik": [
        "runtime",
        "files",
        "data",
        "features",
        "solvers",
        "models",
        "training",
        "calibration",
        "estimators",
        "cli",
    ],
    "streamhik.calibration": ["views", "gram", "matching", "learning"],
}
MAX_MODULES = 12


def imports(package):
    """Each (importer, imported) among the modules. A folder's name stands for its __init__."""
    paths = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): path
        for path in package.rglob("*.py")
    }
    modules = {name.removesuffix(".__init__") for name in paths}
    edges = set()
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            for target in _targets(node, name):
                module = target if target in modules else target.rpartition(".")[0]
                if module in modules:
                    edges.add((name.removesuffix(".__init__"), module))
    return edges


def _targets(node, importer):
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        start = importer.split(".")[: -node.level] if node.level else []
        return [".".join(filter(None, [*start, node.module, alias.name])) for alias in node.names]
    return []


def crossings(package):
    """Each import between sibling folders: their parent, the two, and the import itself."""
    for importer, imported in sorted(imports(package)):
        ours, theirs = importer.split("."), imported.split(".")
        for depth, pair in enumerate(zip(ours, theirs, strict=False)):
            if pair[0] != pair[1]:
                parent = package.parent.joinpath(*ours[:depth])
                if all((parent / name).is_dir() for name in pair):
                    yield ".".join(ours[:depth]), *pair, f"{importer} imports {imported}"
                break


def cycle_in(edges):
    graph = defaultdict(set)
    for start, end in edges:
        graph[end].add(start)
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return [" imports ".join(error.args[1])]
    return []


def upward_imports(package):
    return [
        statement
        for parent, ours, theirs, statement in crossings(package)
        if {ours, theirs} <= set(order := ORDERS.get(parent, []))
        and order.index(theirs) > order.index(ours)
    ]


def folders_without_a_place(package):
    return [
        f"{parent}.{path.parent.name}"
        for parent, order in ORDERS.items()
        for path in package.parent.joinpath(*parent.split(".")).glob("*/*.py")
        if path.parent.name not in order
    ]


def module_cycles(package):
    return cycle_in(imports(package))


def folder_cycles(package):
    return cycle_in((f"{parent}.{a}", f"{parent}.{b}") for parent, a, b, _ in crossings(package))


def crowded_folders(package):
    counts = Counter(path.parent for path in package.rglob("*.py") if path.stem != "__init__")
    return [f"{folder.name} has {n} modules" for folder, n in counts.items() if n > MAX_MODULES]


RULES = [upward_imports, folders_without_a_place, module_cycles, folder_cycles, crowded_folders]


@pytest.mark.parametrize("rule", RULES)
def test_the_package_keeps_the_rule(rule):
    assert rule(PACKAGE) == []


@pytest.mark.parametrize(
    ("broken", "files"),
    [
        (None, {"models/a": "from streamhik.data.b import f", "data/b": "import os"}),
        (None, {f"data/m{n}": "" for n in range(MAX_MODULES)} | {"data/__init__": ""}),
        (upward_imports, {"data/a": "def f():\n import streamhik.models.b", "models/b": ""}),
        (upward_imports, {"data/a": "if TYPE_CHECKING:\n from ..cli import b", "cli/b": ""}),
        (
            upward_imports,
            {"calibration/gram/a": "from ..learning.b import f", "calibration/learning/b": ""},
        ),
        (folders_without_a_place, {"utilities/a": ""}),
        (
            module_cycles,
            {"models/a": "from streamhik.models import b", "models/b": "from .a import f"},
        ),
        (module_cycles, {"models/__init__": "from .a import f", "models/a": "from . import g"}),
        (
            folder_cycles,
            {
                "data/x/a": "import streamhik.data.y.a",
                "data/y/a": "",
                "data/y/b": "import streamhik.data.x.a",
            },
        ),
        (crowded_folders, {f"data/m{n}": "" for n in range(MAX_MODULES + 1)}),
    ],
)
def test_each_rule_catches_its_fault_and_no_other(tmp_path, broken, files):
    package = tmp_path / "streamhik"
    for name, text in files.items():
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        (package / f"{name}.py").write_text(text)
    assert [rule for rule in RULES if rule(package)] == ([broken] if broken else [])
