"""A CSV file is read in pieces, from any place, and far below the rows that show its form."""

import csv
import io
import os
import pickle
import random
import signal
import sys

import numpy as np
import pytest

from streamhik import StreamhikError
from streamhik.data.sources import as_source
from tests.data.helpers import read, saved
from tests.data.test_dialects import table_of
from tests.training.test_promises import peak_of

HEAD = 20_000  # rows that show a file's form


@pytest.mark.parametrize("delimiter", ",\t")
def test_a_piece_starts_at_the_first_row_after_any_byte(tmp_path, delimiter):
    rng = random.Random(0)
    lookalike = f"\n7{delimiter}x\n" if delimiter == "," else "\n7\n"
    starts, text = [], io.StringIO()
    for n in range(1500):
        starts.append(text.tell())
        cell = rng.choice(["u", '5"', "a" * 900 + lookalike * 3, f'"{lookalike}"'])
        csv.writer(text, delimiter=delimiter).writerow([n, cell])
    table = table_of(saved(tmp_path / "a.csv", f"n{delimiter}y\n{text.getvalue()}".encode()))
    assert table.size == text.tell() == sum(piece.size for piece in table.pieces({0: False}, 99))
    for start in rng.sample(range(starts[-1]), 50):
        piece = next(table.pieces({0: False}, 5, start))
        assert piece.read()[0][0] == np.searchsorted(starts, start)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("NA,1", np.nan),
        ("  None ,1", np.nan),
        (' "2.5" ,1', 2.5),
        ("+.5e1,1,,", 5),
        (" \n2.5,1", 2.5),
    ],
)
def test_late_rows_may_have_forms_that_the_first_lacked(tmp_path, row, expected):
    path = saved(tmp_path / "a.csv", ("x,y\n" + "1.5,0\n" * HEAD + row).encode())
    rows, labels = read(path, label="y")
    np.testing.assert_equal((rows[HEAD:], labels[HEAD:]), ([{0: expected}], [1]))


@pytest.mark.parametrize(
    ("first", "late", "cause"),
    [
        ("1,u\n", '2,"open\n3,"v"\n', "a quoted cell"),
        ("1;u\n", "1.200;v\n", "'1.200' in column 'x' may be 1200"),
        ("1,5;u\n", "1.200;v\n", "'1.200'"),
    ],
)
def test_late_rows_that_arrow_alone_would_misread_are_refused(tmp_path, first, late, cause):
    path = saved(tmp_path / "a.csv", (f"x{first[-3]}y\n" + first * HEAD + late).encode())
    with pytest.raises(StreamhikError, match=f"line {HEAD + 2}: {cause}"):
        read(path, label="y")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "shift_jis"])
def test_a_worker_reads_a_file_in_another_encoding(tmp_path, encoding):
    path = saved(tmp_path / "a.csv", "x§y\r\n1§a\r\n3§°\r\n".encode(encoding))
    (part,) = as_source(path, label="y", encoding=encoding, delimiter="§").split(1)
    blocks = [reader.read() for reader in pickle.loads(pickle.dumps(part)).readers(99)]
    assert [label for block in blocks for label in block.labels] == ["a", "°"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_read_ends_while_a_child_that_was_forked_during_it_lives(tmp_path):
    rows = 300_000
    path = saved(tmp_path / "a.csv", b"x,z,y\n" + b"1.5000000,2.5000000,1\n" * rows)
    readers = as_source(path, label="y").readers(1 << 16)
    count = next(readers).read().rows
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)  # so that a reader that waits for the child does not wait for ever
        signal.pause()
        os._exit(0)
    count += sum(reader.read().rows for reader in readers)
    os.kill(child, signal.SIGKILL)
    assert count == rows
    assert os.WTERMSIG(os.waitpid(child, 0)[1]) == signal.SIGKILL


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in KiB only on Linux")
def test_6000_columns_train_and_give_reasons_in_600_megabytes(tmp_path):
    """The columns decide the memory, so few rows will do."""
    X = np.random.default_rng(0).integers(100, size=(40, 6000)) / 4
    header = ",".join([*(f"g{n}" for n in range(6000)), "label"])
    data, model, out = (tmp_path / name for name in ("a.csv", "model", "out.csv"))
    np.savetxt(data, np.c_[X, X[:, 0] > 12], "%g", ",", header=header, comments="")
    for command in ["train", data, model], ["predict", data, model, out, "--reasons", 3]:
        status, peak, said = peak_of(*command, "--memory", "600MB")
        assert not status and peak <= 600e6, said
    assert len(out.read_text().splitlines()) == 41


def test_a_file_that_is_cut_short_during_a_read_is_refused(tmp_path):
    path = saved(tmp_path / "a.csv", b"x,y\n" + b"1.5,0\n" * 2000)
    readers = as_source(path, label="y").readers(100)
    next(readers).read()
    saved(path, b"x,y\n")
    with pytest.raises(StreamhikError, match="changed while it was being read"):
        next(readers).read()
