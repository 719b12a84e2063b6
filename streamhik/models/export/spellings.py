"""The texts that stand for a column's categories."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from unicodedata import normalize

from streamhik.data.names.categories import hashes_of
from streamhik.data.names.columns import Columns
from streamhik.data.words.ids import is_hashed
from streamhik.data.words.strings import strings
from streamhik.models.export.formula import Categories

_CASES = (str, str.lower, str.upper, str.title, str.capitalize)
# Whatever an engine may take for a number, such as +44, 1.10, 1e3, 1_000 or 0x1f.
_NUMERAL = re.compile(r"[-+]?(\.?\d[\d_.]*(e[-+]?\d+)?|0[xb][\da-f_]+)", re.IGNORECASE)
_INTEGER = re.compile(r"(\d+|-[1-9]\d*)(\.0)?")


def spellings(columns: Columns, missing: Sequence[str]) -> dict[str, Categories]:
    """List the spellings of each column's categories, with their ids, or -1 for a gap."""
    return {
        name: _of_column(name, ids, _named(columns, name), missing)
        for name, ids in columns.listed.items()
    }


def with_codes(spelled: Categories, features: Sequence[int]) -> Categories:
    """Replace ids with codes: the k-th of these features gets code k + 1."""
    codes = {feature: code for code, feature in enumerate(features, 1)}
    return Categories(
        spelled.column,
        {text: codes.get(feature, 0) for text, feature in spelled.exact.items()},
        {text: codes[feature] for text, feature in spelled.loose.items() if feature in codes},
    )


def takes_integers(spelled: Categories) -> bool:
    """Whether a whole number tells its category. 7 does not, if there is +7, or 07 beside 007."""
    if any(map(_NUMERAL.fullmatch, spelled.exact)):
        return False
    return all(map(_INTEGER.fullmatch, filter(_NUMERAL.fullmatch, spelled.loose)))


def _named(columns: Columns, name: str) -> dict[str, int]:
    """The hashed values whose whole names the model has."""
    if name not in columns.hashed:
        return {}
    texts = [text for _, text, _ in columns.hashed[name].commonest()]
    ids = columns.categories[name].find(strings(texts)).tolist()
    pairs = zip(texts, ids, strict=True)
    return {re.sub(r"^(-?\d+)\.0$", r"\1", text): n for text, n in pairs if is_hashed(n)}


def _of_column(
    name: str, listed: Mapping[str, int], named: Mapping[str, int], missing: Sequence[str]
) -> Categories:
    cases = {text: _cases(text) for text in (*listed, *named)}
    texts = [*cases, *missing, *(case for each in cases.values() for case in each)]
    category = dict(zip(texts, hashes_of(strings(texts))[0].tolist(), strict=True))
    alike = Counter(category[text] for text in listed)
    alone = {text: n for text, n in listed.items() if alike[category[text]] == 1} | dict(named)
    # Engines differ on the case of letters beyond ASCII, so those are spelled out too.
    spelled_out = {
        text: n for text, n in {**listed, **named}.items() if not (text in alone and text.isascii())
    }
    exact = {form: n for text, n in spelled_out.items() for form in _forms(text)}
    known = {category[text] for text in alone}
    exact |= {text: -1 for text in missing if category[text] in known and text not in listed}
    cased = {
        form: n
        for text, n in alone.items()
        for case in cases[text]
        if category[case] == category[text]
        for form in _forms(case)
    }
    return Categories(name, exact, cased)


def _cases(text: str) -> list[str]:
    """What an engine may make of a cell that is like this text. Not all need be its category."""
    if text.isascii():
        return [(text.lstrip("0") or "0") if text.isdecimal() else text.lower()]
    return [normalize("NFKC", text).casefold(), *(case(text) for case in _CASES)]


def _forms(text: str) -> list[str]:
    if re.fullmatch(r"-?\d+", text):
        return [text, text + ".0"]  # as pandas writes it in a column with gaps
    return [normalize("NFC", text), normalize("NFD", text)]
