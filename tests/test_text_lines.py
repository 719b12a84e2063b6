"""fastText's files, and plain lines for a model of one text column."""

import gzip
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from streamhik.data.sources import as_source
from streamhik.runtime.errors import StreamhikError
from tests.commands import invoke, running

TOPICS = {"refund": "money", "delivery": "courier", "NA": "thanks"}
FILLERS = ["please", "help", "the", "my", "order", "today", "where", "is"]


def messages():
    rng = np.random.default_rng(0)
    return [
        (topic, " ".join([*rng.choice(FILLERS, 5), word]))
        for _ in range(30)
        for topic, word in TOPICS.items()
    ]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lines")
    pd.DataFrame(messages(), columns=["topic", "body"]).to_csv(folder / "a.csv", index=False)
    flags = "--label", "topic", "--text", "body", "--missing", "", "-c", 1
    invoke("train", folder / "a.csv", folder / "m", *flags)
    return folder / "m"


@pytest.fixture
def predict(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def predict(text, *flags, output="out"):
        Path("new.txt").write_bytes(text.encode(errors="surrogateescape"))
        summary = invoke("predict", "new.txt", model, output, "--json", *flags)
        return Path(output).read_text().splitlines(), summary

    return predict


@pytest.mark.parametrize(
    "form", ["__label__{0} {1}\n", "{1}\t__label__{0}\r\n", "__label__{0}  {1}\n\n"]
)
def test_fasttext_gives_the_rows_of_csv(tmp_path, form):
    text = "\ufeff" + "".join(form.format(*row) for row in messages())
    (tmp_path / "a.gz").write_bytes(gzip.compress(text.encode()))
    pd.DataFrame(messages(), columns=["label", "text"]).to_csv(tmp_path / "a.csv", index=False)
    sources = as_source(tmp_path / "a.gz"), as_source(tmp_path / "a.csv", text="text", missing="")
    found, expected = (next(source.readers(1 << 20)).read() for source in sources)
    np.testing.assert_equal(found[:4], expected[:4])


def test_several_labels_need_no_flag(tmp_path):
    lines = [f"__label__{topic} {text}" for topic, text in messages()]
    lines[-1] += " __label__a,b x__label__c"
    (tmp_path / "a.txt").write_text("\n".join(lines))
    block = next(as_source(tmp_path / "a.txt").readers(1 << 20)).read()
    assert np.diff(block.label_indptr).tolist() == [1] * 89 + [2]
    assert {*block.labels[-2:]} == {"NA", "a,b"}


def test_libsvm_text_may_have_such_labels(tmp_path):
    (tmp_path / "a.txt").write_text("__label__a 1:2 3:4\n__label__b 2:1\n")
    assert as_source(tmp_path / "a.txt").schema.columns is None


def test_a_model_of_csv_is_judged_on_fasttext(predict):
    _, summary = predict("__label__refund my money\n__label__NA the courier\n")
    assert summary["accuracy"] == 0.5


@pytest.mark.parametrize(
    "first",
    [
        "money",
        "money, please",
        '"my money',
        "money by 10:30 please",
        "# money",
        "1 money",
        "{money}",
    ],
)
def test_each_plain_line_gets_a_prediction(predict, first):
    answers, _ = predict(f"{first}\r\n\nhello, the courier\nthanks")
    assert len(answers) == 4
    assert [answers[0], *answers[2:]] == [*TOPICS]


def test_a_plain_line_can_be_kept(predict):
    lines, _ = predict("my money, please\n", "--keep", "body", output="out.csv")
    assert lines == ['"body","prediction"', '"my money, please","refund"']


@pytest.mark.parametrize(
    "text",
    [
        "body\nmy money\n",
        "Our tickets\nid,body\n1,my money\n",
        'id;"body"\n1;my money\n',
        "Our tickets\ntopic\tbody\nrefund\tmy money\n",
        '{"body": "my money", "note": "courier courier"}\n',
    ],
)
def test_a_table_is_no_plain_text(predict, text):
    assert predict(text)[0] == ["refund"]


@pytest.mark.parametrize("text", ["id,message\n1,my money\n", "Body\nmy money\n"])
def test_a_table_without_the_column_is_refused(predict, text):
    with pytest.raises(StreamhikError, match="lacks 1 of the model's 1 features"):
        predict(text)


def test_libsvm_text_is_no_plain_text(predict):
    with pytest.warns(UserWarning, match="has no feature names"):
        predict("1 1:2 3:0.5\n2\n1 2:1\n")


def test_another_encoding(predict):
    with pytest.raises(StreamhikError, match=r"new\.txt, line 2: this is not UTF-8"):
        predict("thanks\ncaf\udce9 money\n")
    assert predict("thanks\ncaf\udce9 money\n", "--encoding", "cp1252")[0] == ["NA", "refund"]


def test_lines_are_answered_as_they_arrive(model):
    with running("predict", "-", model, "-", stdin=subprocess.PIPE) as process:
        for topic, word in TOPICS.items():
            print("the", word, file=process.stdin, flush=True)
            assert process.stdout.readline() == f"{topic}\n"
        assert process.communicate("my money")[0] == "refund\n"
        assert process.returncode == 0


def test_a_table_without_a_header_may_have_such_labels(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("".join(f"__label__{topic}\t{text}\n" for topic, text in messages()))
    invoke("train", path, tmp_path / "m", "--label", 1, "--text", 2, "-c", 1)
    assert invoke("predict", path, tmp_path / "m", tmp_path / "out", "--json")["accuracy"] == 1
