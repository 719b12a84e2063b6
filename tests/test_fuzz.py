"""Whatever a file holds, reading it gives sound results or one clear error."""

import gzip
import json
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest

import streamhik
from streamhik import StreamhikError
from streamhik.files.archive import write_archive
from tests.calibration.reference import labelled_views
from tests.commands import histograms, invoke
from tests.data.helpers import read, sample_text

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("one_thread")]

FIXTURES = Path(__file__).parent / "fixtures"
VIEWS = labelled_views(5)[0]
ARRAY_FAULTS = [
    lambda a: a[1:],
    lambda a: a[:0],
    lambda a: a[::-1],
    lambda a: a[None],
    lambda a: a.astype(np.int8),
    lambda a: a.astype(str),
    lambda a: -1 - a,
    lambda a: np.full_like(a, 100 if a.itemsize == 1 else 30_000),
    lambda a: (a * np.nan).astype(a.dtype),
]
VALUE_FAULTS = [None, -1, 10**12, "x", [], {}, float("nan")]


def damaged(source, target, trials):
    """Copies of an archive with one array or value wrong, and sound checksums."""
    rng = np.random.default_rng(0)
    with np.load(source) as file:
        members = dict(file)
    text = members.pop("header.json")
    for _ in range(trials):
        envelope, arrays = json.loads(text), dict(members)
        if rng.random() < 0.6:
            name = rng.choice(list(arrays))
            with suppress(TypeError, ValueError, OverflowError):
                arrays[name] = ARRAY_FAULTS[rng.integers(len(ARRAY_FAULTS))](arrays[name])
        else:
            inner = envelope["header"]
            while isinstance(inner, dict | list) and inner:
                holder = inner
                name = list(holder if isinstance(holder, dict) else range(len(holder)))
                inner = holder[name := name[rng.integers(len(name))]]
            holder[name] = VALUE_FAULTS[rng.integers(len(VALUE_FAULTS))]
        kind, version, header = (envelope[key] for key in ("kind", "version", "header"))
        write_archive(target, kind, version, header, arrays.items(), overwrite=True)
        yield name


def predictions(name, loaded):
    if name.endswith("summary"):
        return loaded.quantile(loaded.cdf([0.1, 0.5]))
    if name.endswith("cal"):
        return loaded.decision_function(VIEWS if "v1" in name else np.hstack(VIEWS[:2]))
    rows = np.loadtxt(FIXTURES / name.replace(".model", ".scores"))
    return loaded.predict(rows[:, :-1]) if "2" in name else loaded.decision_function(rows[:, :-3])


@pytest.mark.parametrize(
    "name",
    [
        "model-1.model",
        "model-2.model",
        "calibration-v1.cal",
        "calibration-v2.cal",
        "summary-v1.summary",
    ],
)
def test_wrong_contents_under_sound_checksums(tmp_path, name):
    refused = 0
    for part in damaged(FIXTURES / name, tmp_path / "file", 120):
        try:
            invoke("info", tmp_path / "file", "--verify")
            assert np.isfinite(predictions(name, streamhik.load(tmp_path / "file"))).all(), part
        except StreamhikError:
            refused += 1
    assert 35 < refused < 120


@pytest.mark.parametrize("version", [1, 2])
def test_wrong_contents_of_a_checkpoint(tmp_path, version):
    folder, refused = FIXTURES / f"checkpoint-{version}/dual.checkpoint", 0
    data, name = FIXTURES / "checkpoint-1/classes.svm", "problem-1.checkpoint"
    for part in damaged(folder / name, tmp_path / name, 25):
        shutil.copytree(folder, tmp_path / "m.checkpoint", dirs_exist_ok=True)
        shutil.copy(tmp_path / name, tmp_path / "m.checkpoint")
        try:
            found = invoke(
                "train", data, tmp_path / "m", "-c", 0.5, "-e", 1e-4, "--resume", "--json"
            )
            assert found["primal"] == pytest.approx(53.1176, rel=1e-3), part
        except StreamhikError:
            refused += 1
    assert 0 < refused < 25  # only the header and the alphas of these versions are read


def test_landmark_ids_out_of_range_are_refused(tmp_path):
    X, y = histograms(30)
    streamhik.MultiKernelClassifier().fit(X, y).save(tmp_path / "sparse")
    refused = set()
    for part in damaged(tmp_path / "sparse", tmp_path / "file", 200):
        try:
            assert np.isfinite(streamhik.load(tmp_path / "file").decision_function(X)).all()
        except StreamhikError:
            refused.add(part)
    assert {"view0/indices", "view0/indptr", "view0/data"} <= refused


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.h5ad", "a.zip", "a.svm.gz"])
def test_flipped_bytes_in_data(tmp_path, name):
    path, rng, (X, y) = tmp_path / name, np.random.default_rng(0), histograms(20, features=4)
    frame = pd.DataFrame(X.toarray(), columns=[*"abcd"]).assign(word=[*"uv"] * 10, label=y)
    if name == "a.zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
            file.writestr("a.svm", sample_text(9))
    else:
        {
            "a.csv": lambda: frame.to_csv(path, index=False),
            "a.parquet": lambda: frame.to_parquet(path),
            "a.h5ad": lambda: anndata.AnnData(X, {"label": y}).write_h5ad(path),
            "a.svm.gz": lambda: path.write_bytes(gzip.compress(sample_text(9), mtime=0)),
        }[name]()
    good, refused = np.fromfile(path, np.uint8), 0
    for trial in range(20 if "csv" in name or "parquet" in name else 80):
        bad = good.copy()
        bad[rng.choice(np.flatnonzero(good), 2)] = rng.integers(256, size=2)
        bad.tofile(copy := tmp_path / f"{trial}{name}")
        try:
            read(copy)  # which checks a block's promises
        except StreamhikError:
            refused += 1
    assert refused > 3
