"""Peers that get a virtual environment each. The two LIBLINEAR packages share a module's name."""

import subprocess
import sys
from pathlib import Path

from tools.corpora.cache import cached

MULTICORE = "liblinear-multicore==2.50.0"
OFFICIAL = "liblinear-official==2.50.0"
EBM = "interpret-core==0.7.8"
LIGHTGBM = "lightgbm[scikit-learn]==4.7.0"
VOWPAL_WABBIT = "vowpalwabbit==9.11.9"
OMIKUJI = "omikuji==0.5.2"
PECOS = "libpecos==1.2.8"

# PECOS asks for torch and transformers, but its linear models need only these.
_IN_PLACE_OF_DEPENDENCIES = {PECOS: ["numpy<2", "scipy<1.14", "scikit-learn"]}


def python_with(requirement: str, *more: str) -> Path:
    """The interpreter of an environment that holds `requirement`."""

    def install(folder: Path) -> None:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        pip = [folder / "bin/python", "-m", "pip", "--disable-pip-version-check", "install", "-q"]
        needed = _IN_PLACE_OF_DEPENDENCIES.get(requirement)
        subprocess.run([*pip, *(needed or [requirement]), *more], check=True)
        if needed:
            subprocess.run([*pip, "--no-deps", requirement], check=True)

    name = "-".join([requirement.replace("==", "-"), *more])
    return cached(f"peers/{name}", install) / "bin/python"
