import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from streamhik import StreamhikError
from streamhik.cli.main import COMMANDS
from tests.commands import error_of, running

HEAVY = {"sklearn", "dask", "distributed", "zarr", "matplotlib", "pandas", "rich"}


def imported_by(*command_lines):
    script = f"""
import sys
from streamhik.cli.main import streamhik
for line in {command_lines!r}:
    streamhik.main(line.split(), standalone_mode=False)
print(*sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


def test_help_imports_nothing_heavy():
    modules = imported_by("--help", *(f"{name} --help" for name in COMMANDS))
    assert "streamhik.cli.commands.train" in modules
    assert not modules & {"numba", "scipy", *HEAVY}


def test_text_to_predictions_imports_nothing_heavy(run, text):
    modules = imported_by("train train.svm m", "predict train.svm m out")
    assert "numba" in modules
    assert not modules & HEAVY


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows"),
        ("1 1:1\n1 2:1\n", "one class"),
        ("".join(f"{i / 7:.4f} 1:{i + 1}\n" for i in range(300)), "regression"),
        ("1 1:1\n-1 2:1\n1 3:x\n", "line 3"),
        (None, "no such file"),
    ],
    ids=["empty", "single class", "regression", "malformed", "missing"],
)
def test_bad_data_is_named_and_leaves_nothing(run, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "data.svm").write_text(content)
    with pytest.raises(StreamhikError, match=cause) as refusal:
        run("train", "data.svm", "out.model")
    (line,) = str(refusal.value).splitlines()
    assert "data.svm" in line
    assert set(os.listdir(tmp_path)) <= {"data.svm"}


def test_model_given_as_data(cli, model):
    assert "is a model" in error_of(cli("train", model, "other.model"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("trian", "No such command"),
        ("train a b --kernel rbf", "'rbf' is not one of"),
        ("predict a b", "too few arguments for DATA... MODEL OUTPUT"),
        ("cv a -c 1,x", "'x'"),
        ("train a b --workers 2 --scheduler ADDRESS", "not both"),
    ],
)
def test_bad_arguments_get_one_line(cli, arguments, cause):
    assert cause in error_of(cli(*arguments.split()))


def test_progress_is_plain_lines_in_a_log_and_absent_when_quiet(cli, run, text):
    done = cli("train", text, "m")
    assert "rows/s" in done.stderr
    assert "gap" in done.stderr
    assert "\x1b" not in done.stderr
    quiet = cli("train", "-q", text, "m")
    assert (quiet.returncode, quiet.stdout, quiet.stderr) == (0, "", "")


def test_progress_is_bars_on_a_terminal(run, text):
    ours, theirs = pty.openpty()
    shown = b""
    with running("train", text, "m", stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        with suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(ours, 4096):
                shown += chunk
        os.close(ours)
        assert process.wait() == 0
    assert "━" in shown.decode()
    assert b"gap" in shown
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")  # the cursor is back
