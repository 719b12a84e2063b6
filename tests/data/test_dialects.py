import csv
import io
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from streamhik import StreamhikError, convert
from streamhik.data.names.selection import Selection
from streamhik.data.sources import as_source
from streamhik.data.tables.delimited import text
from streamhik.data.tables.delimited.table import DelimitedTable
from streamhik.files.inputs import PlainCopy, locate
from tests.commands import invoke
from tests.data.helpers import read, saved

ROWS = [{0: 1.5, 1: 2}, {0: 0.25, 1: 4}], ["a", "b"]


@pytest.fixture
def file(tmp_path):
    return lambda content, name="a.csv", encoding="utf-8": saved(
        tmp_path / name, content.encode(encoding)
    )


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("x,z,y\r\n1.5,2,a\n0.25,4,b\r", {}),
        ("x,z,y\n1.5,2,a\n \t \n  \n0.25,4,b\n ", {}),
        ('"x\nin cm",z,y\r\n1.5,2,a\r\n0.25,4,b\r\n', {}),
        ("x;z;y\n1,5;2;a\n0,25;4;b\n", {}),
        ("1,5;2;a\n0,25;4;b\n", {"label": -1}),
        ("Sales, by shop\n# in cm\n\nx,z,y\n1.5,2,a\n0.25,4,b\n", {}),
        ("sep=;\nx;z;y\n1.5;2;a\n0.25;4;b\n", {}),
        ("X,Z,Y,ID\n1.5,2,a,7\n0.25,4,b,8\n", {"ignore": "id"}),
        ("2023,2024,y\n1.5,2,a\n0.25,4,b\n", {}),
        ("1,2,3\n1.5,2,a\n0.25,4,b\n", {"header": True, "label": 3}),
        ('x,z,y\n"1,5",2,a\n"0,25",4,b\n', {"decimal": ","}),
        ("x z y\n1.5 2 a\n0.25 4 b\n", {"delimiter": " "}),
        ("€,z,y\n1.5,2,a\n0.25,4,b\n", {"encoding": "cp1252"}),
        ("x\tz\ty\r\n1.5\t2\ta\r\n0.25\t4\tb\r\n", {"encoding": "utf-16", "delimiter": "tab"}),
        ("x,z,w,y\n1.5,2,-999,a\n0.25,4,-,b\n", {"missing": "-999,-"}),
        ("x,z,w,v,y\n1.5,2,\\N,None,a\n0.25,4,<NA>,#DIV/0!,b\n", {}),
    ],
)
def test_ordinary_forms(file, content, flags):
    path = file(content, encoding=flags.get("encoding", "utf-8"))
    assert read(path, **{"label": "y", **flags}) == ROWS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b,y\n" + "1,2,0\n" * 40 + "1,2,3,0\n" * 90, "line 42: .*more cells.*`delimiter"),
        ("1,2,0\n" * 40 + "1,2,0,x\n", "line 41: .*more cells"),
        ("a,y\nu,v\nb,a,y\n" + "1,u,v\n" * 9, "line 3: .*more cells"),
        ("u\n1,2,0\n3,4,1\n", "line 2: .*more cells"),
        ('a,y\n1,"u\nv"\n\n' + "1,u\n" * 21_000 + "1\n", "line 21005: .*fewer cells"),
        ("a,y\n" + "1,u\n" * 21_000 + '1,"u\n2,v\n', "line 21002: a quoted cell"),
        ("a,y\n" + "1,u\n" * 140_000 + "1,\xe9\n", "line 140002: .*`encoding"),
        ("3O,2,0\n1,2,1\n", "line 1: .*header=True.*header=False"),
        ("a;y\n1,234;u\n2,345;v\n", "line 2: '1,234'.*`decimal"),
        ("a;y\n1,5;u\n2,5;v\n1.234;u\n", "line 4: '1.234'.*`decimal"),
        ("a,y\n1,u\n2,v\n-,u\n", "line 4: '-'.*`missing"),
        ("1," * 40_000 + "1\n", "line 1: it has 40,001 columns, and the limit is 40,000"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_the_line_and_the_flag(file, content, cause):
    with pytest.raises(StreamhikError, match=cause):
        read(file(content, encoding="latin-1"), label=-1)


def table_of(path):
    return DelimitedTable(PlainCopy(locate(str(path))[0], None), Selection())


def numbers_in(tables):
    """Of the first column."""
    return [n for t in tables for piece in t.pieces({0: False}, 9999) for n in piece.read()[0]]


@pytest.mark.parametrize(
    ("size", "line"), [(3, "u" * 999 + "\n"), (31, "u" * 1000)], ids=["lines", "line"]
)
def test_long_rows_are_read_and_later_lines_keep_their_numbers(file, monkeypatch, size, line):
    monkeypatch.setattr("streamhik.data.tables.delimited.table._HEAD_ROWS", 2)
    content = f'a,y\n1,u\n2,"{line * 1000 * size}"\n' + "3,v\n" * 70_000
    assert numbers_in([table_of(file(content))]) == [1, 2] + [3] * 70_000
    if size == 3:
        with pytest.raises(StreamhikError, match=r"line 73004: .*fewer cells"):
            numbers_in([table_of(file(content + "4\n"))])


@pytest.mark.parametrize("cell", ["u" * 1000, "u" * 999 + "\n"], ids=["one line", "open quote"])
def test_a_row_past_the_limit_is_refused(file, cell):
    path = file("a,y\n" + "1,u\n" * 140_000 + '2,"' + cell * 33_000)
    with pytest.raises(StreamhikError, match=r"line 140002: .*limit of 32,000,000 bytes"):
        numbers_in([table_of(path)])


@pytest.mark.parametrize("seed", range(4))
def test_parts_of_a_file_have_each_row_once_and_know_their_lines(file, monkeypatch, seed):
    rng = random.Random(seed)
    cells = ["é", '5"', '"a\n7,b\n8,c"', '"""\r\n9,"""', ' "a\n7,b"', '""', '"a,"']
    ends = ["\n", "\r\n", "\r", "\n\n", "\n \n"]
    rows = [f"{n},{rng.choice(cells)}{rng.choice(ends)}" for n in range(60)]
    content = "\ufeff" * (seed % 2) + "a,y\n" + "".join(rows)
    monkeypatch.setattr(text, "_BLOCK", 30)
    monkeypatch.setattr("streamhik.data.tables.delimited.table._HEAD_ROWS", 9)
    parts = table_of(file(content)).split(9)
    assert len(parts) > 3
    assert numbers_in(parts) == [*range(60)]
    with pytest.raises(StreamhikError, match=f"line {len(content.splitlines()) + 1}: .*more cells"):
        numbers_in(table_of(file(content + "1,2,3")).split(9)[-1:])


def test_a_first_row_with_one_cell_filled_is_no_title(file):
    expected = [{0: 1, 2: np.nan, 3: np.nan}, {0: 1, 2: 2, 3: 3}, {1: 1, 2: 4, 3: 5}]
    np.testing.assert_equal(read(file("u,,\nu,2,3\nv,4,5\n"))[0], expected)


def test_quotes_in_tsv_are_text_unless_the_row_is_quoted_properly(file):
    written = ['"big', "plain", '5"', '"Hi" she said', '"a\tb ""c""\nd"', '"open']
    path = file("y\ttext\n" + "".join(f"1\t{cell}\n" for cell in written), "a.tsv")
    assert read(path, label="text")[1] == [*written[:4], 'a\tb "c"\nd', '"open']


def test_a_class_called_na_and_a_category_called_none(file):
    path = file("a,y\nNone,EU\nsome,NA\nall,AS\n")
    with pytest.warns(UserWarning, match="'NA'.*`missing"):
        assert read(path, label="y")[1] == ["EU", "", "AS"]
    assert read(path, label="y", missing="") == ([{0: 1}, {2: 1}, {1: 1}], ["EU", "NA", "AS"])


def test_a_category_called_na_is_found_in_a_frame(file):
    like = as_source(file("a,y\nNA,1\nEU,0\n"), label="y", missing="").schema.columns
    assert read(pd.DataFrame({"a": ["NA", "EU"]}), like=like)[0] == [{1: 1}, {0: 1}]


def test_a_model_remembers_the_flags_and_predict_takes_them(file, tmp_path):
    rows = "é:y\n" + "1,125:NA\n3,125:EU\n" * 5
    flags = ["--delimiter", ":", "--decimal", ",", "--encoding", "cp1252", "--missing", ""]
    train = file(rows, encoding="cp1252")
    invoke("train", train, model := tmp_path / "model", "--label", "Y", *flags)
    assert invoke("predict", train, model, "-").split()[:2] == ["NA", "EU"]
    other = file("é,y\n3.125,EU\n", "b.csv")
    flags = ["--delimiter", ",", "--decimal", ".", "--encoding", "utf-8"]
    assert invoke("predict", other, model, "-", *flags).split()[0] == "EU"
    assert "é" in invoke("explain", model, other, *flags)


def test_a_header_of_numbers_that_the_model_knows(file):
    like = as_source(file("400,500,y\n1,2,a\n"), label="y").schema.columns
    assert read(file("500,400\n3,4\n", "b.csv"), like=like)[0] == [{0: 4, 1: 3}]


@pytest.mark.parametrize(
    "flags", [{"header": False}, {"missing": ""}, {"delimiter": ";"}, {"encoding": "cp1252"}]
)
def test_other_data_refuses_the_flags(file, tmp_path, flags):
    with pytest.raises(StreamhikError, match=f"{next(iter(flags))}.* is for CSV"):
        convert(file("1 1:2\n", "a.svm"), tmp_path / "store", **flags)


def test_late_times_keep_their_hour_and_offset_in_any_zone(file, monkeypatch):
    late = "1970-01-02 12:00:00\n1970-01-02T12:00:00+06:00\n"
    path = file(("day\n" + "1970-01-02\n" * 21_000 + late).replace("\n", ",1\n"))
    monkeypatch.setenv("TZ", "Asia/Tokyo")  # which is read once in a process
    script = f"""from streamhik.data.sources import as_source
*_, last = as_source({str(path)!r}, header=True, ignore=[2]).readers(1 << 20)
block = last.read()
print(*block.data[block.indices == 0][-3:])"""
    assert (
        subprocess.check_output([sys.executable, "-c", script]).split() == b"1.0 1.5 1.25".split()
    )


@pytest.mark.parametrize("seed", range(24))
def test_every_row_is_read_or_the_file_is_refused_at_the_uneven_one(file, monkeypatch, seed):
    rng = random.Random(seed)
    delimiter = ",;\t|"[seed % 4]
    raw = seed % 8 == 2  # TSV that knows no quoting
    mark = rng.choice(".," if delimiter in ";\t" else ".")
    words = ["u", "v w", '"big', '5"', "a,b", "c;d"] + ["e\nf", "g\th"] * (not raw)
    numbers = [[rng.randrange(1, 99) + 0.5 for _ in range(1 + seed % 3)] for _ in range(30)]
    labels = [rng.choice(words) for _ in numbers]
    rows = [
        [*(str(number).replace(".", mark) for number in each), label]
        for each, label in zip(numbers, labels, strict=True)
    ]
    uneven = rng.randrange(2, len(rows)) if rng.random() < 0.4 else None
    if uneven:
        wider = rng.random() < 0.5
        for row in rows[uneven : rng.choice([uneven + 1, None]) if wider else uneven + 1]:
            row[:] = ["7", *row] if wider else row[:-1]
        monkeypatch.setattr("streamhik.data.tables.delimited.table._HEAD_ROWS", uneven + seed % 5)
    monkeypatch.setattr(text, "_BLOCK", 200)
    content = rng.choice(["", "\ufeff"])
    if rng.random() < 0.7:
        content += rng.choice(["", "A title\n"]) + delimiter.join("wxyz"[: len(rows[0])]) + "\n"
    lines = []
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    for row in rows:
        lines.append(len(content.splitlines()) + 1)
        csv.writer(written := io.StringIO(), delimiter=delimiter, quoting=quoting).writerow(row)
        content += "\t".join(row) if raw else written.getvalue().removesuffix("\r\n")
        content += rng.choice(["\n", "\r\n", "\r", "\n\n", "\n  \n"])
    if uneven:
        with pytest.raises(StreamhikError, match=f"line {lines[uneven]}: "):
            read(file(content), label=-1)
    else:
        assert read(file(content), label=-1) == ([dict(enumerate(n)) for n in numbers], labels)
