"""What a killed run leaves, and what a second run leaves alone."""

import gzip
import os
import subprocess
import sys

from streamhik.data.sources import as_source
from streamhik.files.atomic import atomic_file
from streamhik.files.temporary import TemporaryFolder
from streamhik.solvers.checkpoint import discard


def test_the_copy_of_a_table_has_no_name_to_outlive_a_kill(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"a,y\n1,0\n2,1\n"))
    source = as_source(tmp_path / "a.csv.gz", label="y", scratch=str(tmp_path / "scratch"))
    assert source.schema.columns.names == ("a",)
    assert not os.listdir(tmp_path / "scratch")


def test_the_folder_of_a_killed_process_goes_and_a_used_one_stays(tmp_path):
    used = TemporaryFolder(str(tmp_path))
    program = (
        "import os, sys; from streamhik.files.temporary import TemporaryFolder;"
        "folder = TemporaryFolder(sys.argv[1]); os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=False)
    assert len(os.listdir(tmp_path)) == 2
    new = TemporaryFolder(str(tmp_path))
    assert set(map(str, tmp_path.iterdir())) == {used.path, new.path}


def test_discarding_a_checkpoint_spares_a_file_that_is_being_written(tmp_path):
    with atomic_file(tmp_path / "problem-0.checkpoint") as file:
        discard(str(tmp_path))
        file.write(b"whole")
    assert (tmp_path / "problem-0.checkpoint").read_bytes() == b"whole"
