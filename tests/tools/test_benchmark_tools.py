"""The instruments behind the published figures."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_file

from tools import harness
from tools.corpora.svmtext import rows_of, write_text
from tools.peers.tuning import climb, climb_with_passes, powers

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the harness runs on Linux only")


def allocating(megabytes):
    return [sys.executable, "-S", "-c", f"print(len(b'x' * {megabytes} * 10**6))"]


@on_linux
def test_the_peak_is_the_commands_and_not_the_callers():
    result = harness.run(allocating(30))
    assert result.stdout == "30000000\n"
    assert 30e6 < result.peak_bytes < 60e6


@on_linux
def test_a_command_past_its_data_limit_fails():
    with pytest.raises(harness.CommandFailed, match="MemoryError"):
        harness.run(allocating(100), data_limit=50_000_000)


@on_linux
def test_a_command_past_its_cap_is_stopped():
    assert harness.run(["sleep", 60], cap=0.05).stopped
    assert not harness.run(["true"], cap=60).stopped


def test_publish_replaces_only_its_own_section(tmp_path, monkeypatch):
    monkeypatch.setattr(harness, "ROOT", tmp_path)
    page = tmp_path / "docs/page.md"
    page.parent.mkdir()
    page.write_text("<!-- a -->\nold\n<!-- /a -->\n<!-- b -->\nkept\n<!-- /b -->\n")
    harness.publish("page.md", "a", harness.table(["x|y"], [[1]]))
    assert page.read_text() == (
        "<!-- a -->\n| x\\|y |\n| --- |\n| 1 |\n<!-- /a -->\n<!-- b -->\nkept\n<!-- /b -->\n"
    )
    with pytest.raises(LookupError):
        harness.publish("page.md", "c", "lost")


def test_written_text_is_what_printf_gives(tmp_path):
    rng = np.random.default_rng(0)
    X = sp.random(50, 300, 0.05, "csr", random_state=0)
    X.data = 10 ** rng.uniform(-6, 5, X.nnz)
    y = rng.integers(-12, 12, 50)
    write_text(tmp_path / "rows.svm", rows_of(X, y, rows=7))
    read, labels = load_svmlight_file(tmp_path / "rows.svm", zero_based=False)
    assert labels.tolist() == y.tolist()
    assert read.indices.tolist() == X.indices.tolist()
    assert read.data.tolist() == [float(f"{value:.6g}") for value in X.data]


def test_written_text_may_have_several_labels_a_row(tmp_path):
    X, Y = sp.csr_matrix([[2, 0], [0, 0], [0.5, 1]]), sp.csr_matrix([[1, 0, 1], [0, 1, 0], [1] * 3])
    write_text(tmp_path / "rows.svm", rows_of(X, Y, rows=2), "3 3 3\n")
    assert (tmp_path / "rows.svm").read_text() == "3 3 3\n0,2 1:2\n1\n0,1,2 1:0.5 2:1\n"


def test_rankings_score_as_in_scikit_learn():
    from sklearn.metrics import ndcg_score

    from tools.benchmarks.trees import ranking_scores

    rng = np.random.default_rng(0)
    scores, truth = rng.random((40, 12)), rng.random((40, 12)) < 0.3
    truth[:, 0] = True
    top = np.argsort(-scores)[:, :5]
    found = ranking_scores(top.tolist(), [set(np.flatnonzero(row)) for row in truth])
    precisions = [np.take_along_axis(truth, top[:, :k], 1).mean() for k in (1, 3, 5)]
    assert found == pytest.approx([*precisions, ndcg_score(truth, scores, k=5)])
    assert ranking_scores([["a"]], [{"a"}]) == pytest.approx([1, 1 / 3, 1 / 5, 1])


def test_the_peers_get_the_same_words_in_their_own_forms(monkeypatch, tmp_path):
    from tools.corpora import cache
    from tools.peers import tagging

    monkeypatch.setattr(cache, "FOLDER", tmp_path)
    (tmp_path / "train.svm").write_text("0,2 1:3 2:1\n1 1:1 3:2\n")
    (tmp_path / "test.svm").write_text("1 2:4\n")
    folder = tagging.prepared(tmp_path / "train.svm", tmp_path / "test.svm")
    X, Y, test, counts = (
        sp.load_npz(folder / f"{name}.npz").toarray()
        for name in ("train", "labels", "test", "test-counts")
    )
    first = np.array([0, 1 + np.log(3), 1 + np.log(3 / 2), 0])
    np.testing.assert_allclose(X[0], first / np.linalg.norm(first), rtol=1e-6)
    assert Y.tolist() == [[1, 0, 1], [0, 1, 0]]
    assert (test.tolist(), counts.tolist()) == ([[0, 0, 1, 0]], [[0, 0, 4, 0]])
    with open(folder / "train.txt", "rb") as file:
        assert file.readline() == b"2 4 3\n"
        written, tags = load_svmlight_file(file, multilabel=True, zero_based=True)
    np.testing.assert_allclose(written.toarray(), X, rtol=1e-5)
    assert tags == [(0, 2), (1,)]


def test_the_search_finds_the_best_settings_and_the_fewest_good_passes():
    grid = {"a": powers(2, -5, 5), "b": [1, 2, 3]}
    assert climb(lambda a, b: -abs(a - 4 * b) + b, grid, a=0.25, b=2) == {"a": 8, "b": 2}
    found = climb_with_passes(lambda b: [0.5, b - 0.0005, b], {"b": grid["b"]}, b=1)
    assert found == {"b": 3, "passes": 2}


def test_a_row_of_the_line_corpus_counts_the_trigrams_of_a_long_enough_line(monkeypatch, tmp_path):
    from tools.corpora import real

    sources = {b"\t " + b"a" * 15 + b" \n\n  " + b"ab" * 8 + b"\t\n" + b"c" * 17: 1, b"short\n": -1}
    files = [(np.frombuffer(source, np.uint8), label) for source, label in sources.items()]
    monkeypatch.setattr(real, "c_files", lambda split: files)
    write_text(tmp_path / "rows.svm", real._line_rows("train"))
    aba, bab, ccc = (int.from_bytes(trigram, "big") + 1 for trigram in (b"aba", b"bab", b"ccc"))
    assert (tmp_path / "rows.svm").read_text() == f"1 {aba}:7 {bab}:7\n1 {ccc}:15\n"


def test_synthetic_rows_are_seeded_unit_rows_and_a_short_set_starts_a_long_one(monkeypatch):
    from tools.corpora import synthetic

    monkeypatch.setattr(synthetic, "_BLOCK_WORDS", 50_000)
    shape = replace(synthetic.TALL, vocabulary=5000)

    def rows(count, seed):
        return sp.vstack([X for X, _ in synthetic.blocks(shape, count, seed)], "csr")

    X = rows(2500, seed=0)
    assert X.shape == (2500, shape.columns) and X.has_canonical_format
    np.testing.assert_allclose(X.multiply(X).sum(axis=1), 1, rtol=1e-5)
    assert (rows(1000, seed=0) != X[:1000]).nnz == 0
    assert (rows(1000, seed=1) != X[:1000]).nnz > 0


def test_a_table_of_c_files_gives_back_their_text(monkeypatch, tmp_path):
    from tools.corpora import cache, real, texts

    source = 'puts("a, b");\r\n\t/* é */\n'
    monkeypatch.setattr(cache, "FOLDER", tmp_path)
    monkeypatch.setattr(real, "c_files", lambda _: [(np.frombuffer(source.encode(), np.uint8), -1)])
    assert list(texts.read_rows(texts.text_table("files")[0])) == [["-1", source]]


def test_vowpal_wabbit_gets_the_rows_of_the_click_log(monkeypatch, tmp_path):
    from tools.corpora import cache, clicks

    monkeypatch.setattr(cache, "FOLDER", tmp_path)
    monkeypatch.setattr(clicks, "_LARGEST_COUNT", 99)
    monkeypatch.setattr(clicks, "_BLOCK_ROWS", 20)
    _, *rows = clicks.click_table("train", 70).read_text().splitlines()
    examples = clicks.click_examples("train", 50).read_text().splitlines()
    assert len(set(rows)) == 70
    for row, example in zip(rows[:50], examples, strict=True):
        label, *cells = row.split(",")
        sign, numbers, *categories = (part.split() for part in example.split("|"))
        logs = [f"i{n}:{np.log1p(int(cell)):.3g}" for n, cell in enumerate(cells[:13]) if cell]
        assert sign == ["1" if label == "1" else "-1"]
        assert numbers[1:] == logs
        assert [value for _, value in categories] == cells[13:]


def test_the_critical_path_waits_for_the_longest_chain():
    from tools.critical_path import Event, replay

    events = [Event(1.0, "start", n) for n in range(4)] + [Event(1.0, "wait", n) for n in range(4)]
    events.append(Event(1.5, "stage", "end"))
    costs = {0: 2.0, 1: 2.0, 2: 2.0, 3: 3.0}
    assert [replay(events, costs, cores)["plan"] for cores in (1, 2, 8)] == [10.5, 6.5, 4.5]
