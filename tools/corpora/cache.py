"""Where corpora and all that is made from them are kept."""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from tools.harness import ROOT

FOLDER = Path(os.environ.get("STREAMHIK_CORPORA") or Path.home() / ".cache/streamhik").resolve()
PUBLIC_DATA = Path(os.environ.get("STREAMHIK_DATA") or ROOT.parent / "shared/data").resolve()


def cached(name: str, build: Callable[[Path], object]) -> Path:
    """The file or folder `name` among the corpora. If it is missing, `build(path)` makes it."""
    path = FOLDER / name
    if not path.exists():
        print(f"preparing {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"partial-{os.getpid()}-{path.name}")
        try:
            build(partial)
            partial.rename(path)
        finally:
            shutil.rmtree(partial) if partial.is_dir() else partial.unlink(missing_ok=True)
    return path


def require_disk(needed: float) -> None:
    free = shutil.disk_usage(FOLDER).free
    if free < needed:
        raise SystemExit(
            f"{FOLDER} has {free / 1e9:.1f} GB free and {needed / 1e9:.1f} GB are needed; "
            "set STREAMHIK_CORPORA to a folder on a larger disk"
        )
