"""The tokeniser against a plain reference."""

import random
import unicodedata
from collections import Counter
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa
import pytest

from streamhik.data.names.categories import CategoryIndex
from streamhik.data.words import hashing
from streamhik.data.words.cut import Cut
from streamhik.data.words.hashing import hash_categories, hash_words, spell_words
from streamhik.data.words.ids import FIRST_HASHED

ALPHABETS = [
    "abAB",
    "abcdefghijklmnopqrstuvwxyzQ0123456789",
    "éÉeßñ\uff21ﬁ",
    "привЕТ",
    "مرحبا",
    "नमस्ते",
    "한국어",
    "我们喜欢猫𠀀",
    "ねこがスキ猫",
    "ภาษาไทย",
    "!?$£€😀a",
]
GAPS = [" ", " ", "", "_", "\0", ",\n\t", "\u00a0", "—", "。", "\u3000", "،"]


def random_cell(rng, words):
    lengths = rng.choices([1, 2, 3, 4, 7, 40, 41], [9, 9, 9, 9, 9, 1, 1], k=words)
    return "".join(
        "".join(rng.choices(rng.choice(ALPHABETS), k=length)) + rng.choice(GAPS)
        for length in lengths
    )


def reference(cell, grams):
    words = []
    folded = unicodedata.normalize("NFKD", cell or "").lower()
    for kind, run in groupby(folded, lambda c: max(hashing.KINDS[ord(c)], hashing.UNSPACED)):
        text = "".join(run)
        if kind < hashing.BLANK:
            words += text if kind == hashing.SIGN else [text]
    names = [word for word in words if len(word) <= 40]
    names += [f"{a} {b}" for a, b in pairwise(words) if max(len(a), len(b)) <= 40]
    for word in words:
        digits = sum(c in "0123456789" for c in word)
        if grams and digits and len(word) <= 40:
            names.append("#" * digits)
        unspaced = any(hashing.KINDS[ord(c)] == hashing.UNSPACED for c in word)
        if len(word) >= 3 and (grams or unspaced or len(word) > 40):
            names += [f"~{f' {word} '[i : i + 4]}~" for i in range(len(word) - 1)]
    names = [unicodedata.normalize("NFC", n.replace("~ ", "").replace(" ~", "")) for n in names]
    return Counter(name if len(name) <= 60 else name[:59] + "…" for name in names)


def spelled(array, cut):
    indptr, hashes, counts = hash_words(array, cut)
    assert ((hashes >= 1 << 24) & (hashes < FIRST_HASHED)).all()
    names = spell_words(array, cut, hashes)
    for start, stop in pairwise(indptr):
        assert len(set(hashes[start:stop])) == stop - start
        found = Counter()
        for place in range(start, stop):
            found[names[place]] += counts[place]
        yield found


@pytest.mark.parametrize("grams", [False, True])
@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_tokens_are_those_of_the_reference(kind, grams):
    rng = random.Random(f"{kind} {grams}")
    cells = [random_cell(rng, rng.randrange(12)) for _ in range(100)]
    cells += [None, "", " ", "PLAIN ascii", "!" * 99, "ab" * 3000, random_cell(rng, 2500)]
    rng.shuffle(cells)
    array = pa.array(["cut off", None, *cells, "cut off"], kind)[2:-1]
    assert list(spelled(array, Cut(grams))) == [reference(cell, grams) for cell in cells]


@pytest.mark.parametrize("n", [1, 3, 8, 32])
def test_runs_of_characters_are_those_of_the_reference(n):
    rng = random.Random(n)
    cells = [random_cell(rng, rng.randrange(12)) for _ in range(50)]
    cells += ["", " \n", " A\r\n b ", "".join(rng.choices("ACGT", k=12_000))]
    for cell, found in zip(cells, spelled(pa.array(cells), Cut(ngrams=n)), strict=True):
        text = "␣".join(unicodedata.normalize("NFKD", cell).lower().replace("\0", " ").split())
        runs = [text[i : i + n] for i in range(max(len(text) - n + 1, bool(text)))]
        assert found == Counter(unicodedata.normalize("NFC", run) for run in runs)


@pytest.mark.parametrize(
    ("cell", "names"),
    [
        ("ok :)", ["ok", ":)"]),
        ("C++, C#.", ["c", "++", ",", "c", "#", ".", "c c"]),
        ("a_b «c»", ["a", "b", "«", "c", "»", "a b", "b c"]),
        ("-" * 999, ["--"] * 499 + ["-"]),
    ],
)
def test_punctuation_gives_tokens(cell, names):
    assert list(spelled(pa.array([cell]), Cut(marks=True))) == [Counter(names)]


def test_a_cell_may_outgrow_the_table_and_the_room_for_tokens():
    cell = " ".join(f"{n:x}" for n in range(40_000))
    indptr, hashes, counts = hash_words(pa.array(["a", cell, "a"]), Cut())
    assert np.diff(indptr).tolist() == [1, 79_999, 1]
    assert len(set(hashes)) == 79_999
    assert (counts == 1).all()


@pytest.mark.parametrize(
    ("cell", "grams", "names"),
    [
        ("WIN £5!", False, "win,£,5,!,win £,£ 5,5 !"),
        ("spin_lock(&x);", False, "spin,lock,x,spin lock,lock x"),
        ("Cafe\u0301—«да»", False, "café,да,café да"),
        ("我爱。猫", False, "我,爱,猫,我 爱,爱 猫"),
        ("ภาษา", False, "ภาษา,ภาษ~,~ภาษา~,~าษา"),
        ("10p", True, "10p,##,10p~,~10p"),
        ("cards", True, "cards,car~,~card~,~ards~,~rds"),
    ],
)
def test_what_a_word_is(cell, grams, names):
    assert list(spelled(pa.array([cell]), Cut(grams))) == [Counter(names.split(","))]


@pytest.mark.parametrize("cells", [[], [None], ["", ""]])
def test_nothing_gives_no_tokens(cells):
    array = pa.array(cells, pa.string())
    assert hash_words(array, Cut(True)).indptr.tolist() == [0] * (len(cells) + 1)
    assert spell_words(array, Cut(True), np.array([1 << 30])) == [""]
    assert len(hash_categories(array)[0]) == len(cells)


def test_cells_share_a_spelling_s_hash_only_if_they_are_equal():
    cells = [f"{n:x}" for n in range(100_000)] + ["A", "01", "a\0", "é", ""]
    hashes = hash_categories(pa.array(cells))[1]
    assert len(set(hashes)) == len(cells)
    assert ((hashes >= 1 << 24) & (hashes < FIRST_HASHED)).all()
    sliced = pa.array(["x", "é", None], pa.large_string())[1:]
    assert hash_categories(sliced)[1].tolist() == hashes[-2:].tolist()


def test_hashes_are_those_that_saved_models_hold():
    cells = ["Red", " É", "007.0", "-0.0", "0", "Straße", "\u00b4x", "\uff10\uff17"]
    hashes = hash_categories(pa.array(cells))[0].tolist()
    assert hashes[:4] == [106430754734408, 64980110938932, 69962239654900, 129901733508139]
    assert hashes[4:] == [24569281750367, 77442876920265, 119518429963378, 69962239654900]
    cat, *others = hash_words(pa.array(["Cat 猫"]), Cut(True)).hashes.tolist()
    assert cat == 36584568392795
    assert others == [93542761726481, 132123338582520, 35337762720723, 136831462071221]


def test_a_slice_has_the_words_of_its_cells():
    cells = [f"Word{n} " * 300 for n in range(400)]
    for kind in (pa.string(), pa.large_string()):
        sliced = hash_words(pa.array(cells, kind)[350:360], Cut())
        assert sliced.hashes.tolist() == hash_words(pa.array(cells[350:360]), Cut()).hashes.tolist()


def test_a_hashed_category_matches_in_any_spelling():
    index = CategoryIndex({"Paris": 0, "Aa": 1, "AA": 2, "7": 3, "Élan": 4}, 1)
    cells = ["paris", " PARIS", "Aa", "AA", "007", "7.0", "éLAN", "NA", "", "na", "Na", "x", "X "]
    ids = index.find(pa.array(cells), ("", "NA")).tolist()
    assert ids[:9] == [0, 0, 1, 2, 3, 3, 4, -1, -1]
    assert ids[9] == ids[10] != ids[11] == ids[12] > 1 << 47
