"""A message names the flag on the command line, and the keyword in Python."""

import ast
from pathlib import Path

import pytest
from distributed import Client
from sklearn.exceptions import ConvergenceWarning

import streamhik
from streamhik import HIKClassifier, StreamhikError
from streamhik.runtime.errors import located, naming_flags
from tests.commands import histograms, invoke, write_text


@pytest.mark.parametrize(
    ("written", "worded"),
    [
        ("raise --max-passes, or lower -c", "raise `max_passes`, or lower `C`"),
        ("give --delimiter ';' (or --no-header).", "give `delimiter=';'` (or `header=False`)."),
        ("--labels, not --label", "`y`, not `label`"),
        ("the model's 'a --b' isn't in --ignore", "the model's 'a --b' isn't in `ignore`"),
        ("old --new.csv, a--b, -cells and `zstd --long`", None),
    ],
)
def test_flags_become_keywords_and_other_text_stays(written, worded):
    assert str(StreamhikError(written)) == (worded or written)


def test_errors_and_warnings(tmp_path):
    data = write_text(tmp_path / "a.svm", *histograms(noise=0.5))
    with pytest.raises(StreamhikError, match=r"^--max-passes must be"):
        invoke("train", data, tmp_path / "model", "--max-passes", 0)
    with pytest.raises(StreamhikError, match=r"^`max_passes` must be"):
        HIKClassifier(max_passes=0).fit(data)
    with pytest.warns(UserWarning, match="raise --max-passes or --tol, or lower -c"):
        invoke("train", data, tmp_path / "model", "--max-passes", 1)
    with pytest.warns(ConvergenceWarning, match="raise `max_passes` or `tol`") as caught:
        HIKClassifier(max_passes=1).fit(data)
    assert caught[0].filename == __file__


def test_an_error_from_a_worker(dask_cluster):
    def fail():
        raise located(StreamhikError("give --scratch"), "worker")

    with Client(dask_cluster.address) as client:
        with pytest.raises(StreamhikError, match=r"^worker: give `scratch`$"):
            client.submit(fail, pure=False).result()
        with naming_flags(), pytest.raises(StreamhikError, match=r"^worker: give --scratch$"):
            client.submit(fail, pure=False).result()


def test_no_warning_that_names_a_flag_escapes_rewording():
    package = Path(streamhik.__file__).parent
    calls = [
        ast.unparse(node)
        for path in package.rglob("*.py")
        if not path.is_relative_to(package / "cli") and "warnings.warn(" in path.read_text()
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call)
    ]
    assert [call for call in calls if call.startswith("warnings.warn(") and "--" in call] == []
