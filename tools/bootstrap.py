"""Set up a virtual environment in the checkout, then run the demo or the tests in it.

    python3 tools/bootstrap.py demo
    python3 tools/bootstrap.py test [ARGUMENTS FOR PYTEST]

It needs only Python and a package index. It sets up the folder .venv.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OLDEST_PYTHON = (3, 11)
# LIBLINEAR comes as C++ source. Without a compiler, the tests that compare with it are skipped.
TEST_EXTRAS = "test,liblinear" if shutil.which("c++") else "test"
# Three at a time keep two cores busy, since tests of clusters mostly wait. Files start in the
# order that tests/conftest.py gives them.
SIDE_BY_SIDE = ["-n", "3", "--dist", "loadfile", "--no-loadscope-reorder"]
# What to install, and what to run.
JOBS = {
    "demo": (".", ["-m", "streamhik", "demo"]),
    "test": (f".[{TEST_EXTRAS}]", ["-m", "pytest", *SIDE_BY_SIDE]),
}


def set_up(folder: Path, requirement: str) -> Path:
    """Install `requirement` unless that was done for this pyproject.toml. Returns the Python."""
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    wanted = (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT) + requirement.encode()
    installed = folder / f"installed-{hashlib.sha256(wanted).hexdigest()[:16]}"
    if not installed.exists():
        print(f"Installing streamhik and its dependencies in {folder}", flush=True)
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")
        flags = ["--quiet", "--disable-pip-version-check", "--no-compile"]
        install = [python, "-m", "pip", "install", *flags, "--editable", requirement]
        if subprocess.call(install, cwd=ROOT):
            sys.exit("The installation failed; pip's message is above.")
        installed.touch()
    return python


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in JOBS:
        sys.exit(__doc__)
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(f"streamhik needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    requirement, arguments = JOBS[sys.argv[1]]
    python = set_up(ROOT / ".venv", requirement)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # only what is imported gets compiled, once
    sys.exit(subprocess.call([python, *arguments, *sys.argv[2:]], cwd=ROOT))


if __name__ == "__main__":
    main()
