"""Users' text, made safe for a terminal, a picture or one line of a file."""

import re

# Control codes, line separators, marks that reorder a line, and what XML forbids.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Escape the characters that a terminal would act on, as JSON does."""
    return UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
