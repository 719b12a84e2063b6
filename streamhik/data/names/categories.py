"""One category in its several spellings: Red, RED and red, or 02134 and 2134."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cached_property
from unicodedata import normalize

_COMMON_ROWS = 5
_COMMON_SHARE = 0.02  # of the rows that have the value in any spelling


class CategoryIndex:
    """Finds a cell's id: of the value spelled like it, or else of the only one that is alike."""

    def __init__(self, ids: Mapping[str, int]) -> None:
        self._ids = ids

    def find(self, text: str) -> int:
        """A new value gives -1."""
        return self._ids[text] if text in self._ids else self._alike.get(loose(text), -1)

    @cached_property
    def _alike(self) -> dict[str, int]:
        ids: dict[str, int] = {}
        for text, number in self._ids.items():
            key = loose(text)
            ids[key] = -1 if key in ids else number
        return ids


def merged(counts: Counter[str]) -> Counter[str]:
    """Each value under its commonest spelling. Two common ones, such as Aa and AA, stay apart."""
    variants = defaultdict(list)
    for text in counts:
        if (key := _folded(text)) != text:
            variants[key].append(text)
    values = counts.copy()
    for key, texts in variants.items():
        texts += [key] * (key in counts)
        total = sum(counts[text] for text in texts)
        common = max(_COMMON_ROWS, _COMMON_SHARE * total)
        if sum(counts[text] >= common for text in texts) < 2:
            for text in texts:
                del values[text]
            values[max(sorted(texts), key=counts.__getitem__)] = total
    return values


def _folded(text: str) -> str:
    folded = normalize("NFKC", text).casefold()
    return text if folded == text else folded  # which saves a copy


def loose(text: str) -> str:
    """A spreadsheet drops a code's leading zeros."""
    return (text.lstrip("0") or "0") if text.isdecimal() else _folded(text)
