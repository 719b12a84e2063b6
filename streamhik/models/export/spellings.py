"""The texts that stand for a column's categories."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from unicodedata import normalize

from streamhik.data.names.categories import loose
from streamhik.data.names.columns import Columns
from streamhik.data.words.ids import FIRST_HASHED
from streamhik.models.export.formula import Categories

_CASES = (str, str.lower, str.upper, str.title, str.capitalize)
# Whatever an engine may take for a number, such as +44, 1.10, 1e3, 1_000 or 0x1f.
_NUMERAL = re.compile(r"[-+]?(\.?\d[\d_.]*(e[-+]?\d+)?|0[xb][\da-f_]+)", re.IGNORECASE)
_INTEGER = re.compile(r"(\d+|-[1-9]\d*)(\.0)?")


def spellings(columns: Columns, missing: Sequence[str]) -> dict[str, Categories]:
    """For each column of categories. The codes are the features' ids, or -1 for a gap."""
    listed: dict[str, dict[str, int]] = {name: {} for name in columns.values}
    for feature, (name, value) in enumerate(columns.keys):
        if value and name in listed:
            listed[name][value] = feature
    return {
        name: _of_column(name, ids, _named(columns, name), missing) for name, ids in listed.items()
    }


def with_codes(spelled: Categories, features: Sequence[int]) -> Categories:
    """The k-th of these features gets code k + 1."""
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
    from streamhik.data.words.unlisted import strings

    texts = [text for _, text, _ in columns.hashed[name].commonest()]
    ids = columns.hashed_categories[name].find(strings(texts)).tolist() if texts else []
    pairs = zip(texts, ids, strict=True)
    return {re.sub(r"^(-?\d+)\.0$", r"\1", text): n for text, n in pairs if n >= FIRST_HASHED}


def _of_column(
    name: str, listed: Mapping[str, int], named: Mapping[str, int], missing: Sequence[str]
) -> Categories:
    alike = Counter(map(loose, listed))
    alone = {text: n for text, n in listed.items() if alike[loose(text)] == 1} | dict(named)
    # Engines differ on the case of letters beyond ASCII, so those are spelled out too.
    spelled_out = {
        text: n for text, n in {**listed, **named}.items() if not (text in alone and text.isascii())
    }
    exact = {form: n for text, n in spelled_out.items() for form in _forms(text)}
    keys = set(map(loose, alone))
    exact |= {text: -1 for text in missing if loose(text) in keys and text not in listed}
    cased = {form: n for text, n in alone.items() for each in _cases(text) for form in _forms(each)}
    return Categories(name, exact, cased)


def _cases(text: str) -> list[str]:
    key = loose(text)
    if text.isascii():
        return [key]
    return [key, *(case(text) for case in _CASES if loose(case(text)) == key)]


def _forms(text: str) -> list[str]:
    if re.fullmatch(r"-?\d+", text):
        return [text, text + ".0"]  # as pandas writes it in a column with gaps
    return [normalize("NFC", text), normalize("NFD", text)]
