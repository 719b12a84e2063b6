"""LIBSVM text as other tools write it and pack it."""

import gzip
import io
import json
import tarfile
import zipfile

import numpy as np
import pytest

from streamhik import HIKClassifier, StreamhikError, convert, write_store
from tests.commands import histograms, invoke
from tests.data.helpers import read, sample_text, saved

CAUSES = {
    "gives both counts": "promises 5 rows, but it has 2",
    "names the label": "label '1O'",
    "says that the label is missing": "label is missing",
    "says that the rows have no labels, and names --sample-weight for label:weight": (
        "no labels.*label:weight.*`sample_weight`"
    ),
    "names libffm": "libffm",
    "names Vowpal Wabbit": "Vowpal Wabbit",
    "names ARFF": "ARFF",
}
TEXT = sample_text()


@pytest.mark.parametrize("number", range(10))
def test_reported_input(shared_data, tmp_path, number):
    cases = json.loads((shared_data / "inputs/cases.json").read_text())
    assert len(cases) == 10
    case, multilabel = cases[number], cases[number].get("multilabel", False)
    path = saved(tmp_path / "case.svm", case["text"].encode())
    if "cause" in case:
        line = f"line {case['error_line']}: .*" if "error_line" in case else ""
        with pytest.raises(StreamhikError, match=line + CAUSES[case["cause"]]):
            HIKClassifier().fit(path, multilabel=multilabel)
    else:
        rows = [{int(i): v for i, v in row.items()} for row in case["rows"]]
        store = convert(path, tmp_path / "store", multilabel=multilabel)
        assert read(store) == read(path, multilabel=multilabel) == (rows, case["labels"] or [])


def test_a_folder_as_spark_writes_it(tmp_path):
    lines, folder = TEXT.splitlines(keepends=True), tmp_path / "out"
    folder.mkdir()
    saved(folder / "part-00000", b"")
    saved(folder / "part-00001", b"".join(lines[:50]))
    saved(folder / "part-00002.gz", gzip.compress(b"".join(lines[50:])))
    saved(folder / ".part-00001.crc", b"crc\0")
    (folder / "_temporary").mkdir()
    with pytest.raises(StreamhikError, match="has not finished"):
        read(folder)
    saved(folder / "_SUCCESS", b"")
    assert read(folder) == read(saved(tmp_path / "whole", TEXT))


def bundle(path, files):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
            for name, content in files.items():
                file.writestr(name, content)
    else:
        with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as file:
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                file.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tgz"])
def test_a_bundle_of_one_file(tmp_path, name):
    path = bundle(tmp_path / name, {"__MACOSX/._a.svm": b"\0", "data/a.svm": TEXT})
    assert read(path) == read(saved(tmp_path / "plain", TEXT))
    saved(path, path.read_bytes()[:2000])
    with pytest.raises(StreamhikError, match=r"cut off|cannot be unpacked"):
        read(path)
    with pytest.raises(StreamhikError, match="several files, such as 'a' and 'b'"):
        read(bundle(path, {"a": TEXT, "b": TEXT}))


def test_several_stores_are_one_input(tmp_path):
    X, y = histograms()
    parts = [(X[:100, :30], y[:100]), (X[100:], y[100:])]
    stores = [write_store(tmp_path / str(n), [part]) for n, part in enumerate(parts)]
    whole = write_store(tmp_path / "whole", parts)
    assert read(stores) == read([tmp_path / "0", tmp_path / "1"]) == read(whole)
    write_store(tmp_path / "words", [(X, y.astype(str))])
    with pytest.raises(StreamhikError, match="differ in their labels"):
        read([tmp_path / "0", tmp_path / "words"])


def test_a_model_of_a_store_takes_slices_of_any_width(tmp_path):
    X, y = histograms()
    train, test = write_store(tmp_path / "a", [(X, y)]), write_store(tmp_path / "b", [X[:, :30]])
    model = HIKClassifier().fit(train)
    for store in (train, test):
        np.testing.assert_array_equal(model.predict(store[:50]), model.predict(store)[:50])


def test_a_multi_label_model_predicts_a_store_without_labels(tmp_path):
    X, y = histograms(classes=3)
    model = HIKClassifier().fit(X, [[label, 3 + label % 2] for label in y.tolist()])
    model.save(tmp_path / "model")
    store = write_store(tmp_path / "bare", [X])
    np.testing.assert_array_equal(model.predict(store), model.predict(X))
    found = invoke("predict", store.name, tmp_path / "model", tmp_path / "out", "--json")
    assert found == {"rows": 300, "accuracy": None}
