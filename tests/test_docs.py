"""The docs' examples run, and the reference says what the docstrings say."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.feature_extraction.text import HashingVectorizer

import streamhik
from tests.commands import histograms, invoke, write_text
from tools import reference

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PUBLIC = dict(reference.public_names())

# A block is not run if it names another host, installs something, or runs the benchmarks.
NOT_RUN = re.compile(
    r"://|--scheduler|Client\(|^dask |\b(pip|apt) install|bootstrap\.py|-m tools", re.MULTILINE
)
# Commands that need neither a shell nor workers are run in this process, which saves their imports.
PLAIN = re.compile(r"(streamhik (?!.*--workers)[\w ./=,:+-]+(#.*)?\n+)+")


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def examples(page):
    return [(language, code) for language, code in blocks(page) if not NOT_RUN.search(code)]


def seed_files():
    """Write the files that the examples name, and return the variables that they take as given."""
    (X, y), (X_test, y_test) = histograms(90, classes=3), histograms(30, classes=3, seed=1)
    views, test_views = ([rows[:, :20], rows[:, 20:]] for rows in (X, X_test))
    write_text("train.svm", X, y)
    write_text("test.svm", X_test, y_test)
    write_text("texture.svm", views[1], y)
    write_text("texture-test.svm", test_views[1], y_test)
    store = streamhik.write_store("colour.zarr", [(views[0], y)])
    test_store = streamhik.write_store("colour-test.zarr", [(test_views[0], y_test)])
    streamhik.convert("train.svm", "train.zarr")
    os.mkdir("parts")
    for name in ("train.svm.bz2", "parts/0.svm.gz"):
        streamhik.export("train.zarr", name)
    write_anndata("cells.zarr", X, y)
    sales = [f"{n},{n % 7},{10_000 + n % 3},{'yes' if n % 7 > 3 else 'no'}" for n in range(90)]
    for name, rows in (("sales.csv", sales[:60]), ("today.csv", sales[60:])):
        Path(name).write_text("\n".join(["id,visits,zip,bought", *rows]))
    return {
        "streamhik": streamhik,
        "X": X,
        "y": y,
        "store": store,
        "test_store": test_store,
        "views": views,
        "test_views": test_views,
        **dict(zip(["colour", "texture"], views, strict=True)),
        **dict(zip(["colour_test", "texture_test"], test_views, strict=True)),
        "tags": [[label, 3 + label % 2] for label in y.tolist()],
        "test_tags": [[label, 3 + label % 2] for label in y_test.tolist()],
        "vectorizer": HashingVectorizer(),
        "batches": [(["red fish", "blue whale"], ["small", "large"])],
    }


def write_anndata(path, X, y):
    import anndata

    anndata.AnnData(X, obs={"cell_type": np.array(["B", "T", "NK"])[y]}).write_zarr(path)


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.skipif(not shutil.which("bash"), reason="the examples need a shell")
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {} if page.name == "tutorial.md" else seed_files()  # it has to stand alone
    if re.search(r"^streamhik convert \S+ train\.zarr", page.read_text(), re.MULTILINE):
        shutil.rmtree("train.zarr")  # the page makes its own
    for language, code in examples(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif PLAIN.fullmatch(code):
            for line in filter(None, code.splitlines()):
                invoke(*shlex.split(line, comments=True)[1:])
        else:
            shell = ["bash", "-euo", "pipefail", "-c", code]
            done = subprocess.run(shell, capture_output=True, text=True, timeout=300)
            assert done.returncode == 0, f"{code}\n{done.stderr}"


def test_no_step_of_the_tutorial_is_left_out():
    assert examples(ROOT / "docs/tutorial.md") == blocks(ROOT / "docs/tutorial.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_page_and_a_heading(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.page(), "run `python -m tools reference`"


def test_every_public_name_documents_each_of_its_parameters():
    faults = {}
    for name, value in PUBLIC.items():
        passed = reference.parameters(value)
        if not value.__doc__:
            faults[name] = "no docstring"
        elif passed is not None:
            # A documented parameter that does not exist is a fault too.
            wrong = {each.name for each in passed} ^ reference.documented_parameters(value)
            if wrong:
                faults[name] = sorted(wrong)
    assert not faults
