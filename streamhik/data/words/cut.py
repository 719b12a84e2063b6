"""How a column of text is cut into tokens. Models and stores keep it."""

from typing import NamedTuple

LONGEST_NGRAM = 32


class Cut(NamedTuple):
    """Words and pairs of neighbours, or else runs of characters."""

    grams: bool = False  # whether words also give their 4-grams and shapes
    marks: bool = False  # whether punctuation gives tokens, which in early models it does not
    ngrams: int = 0  # the characters in a run, if runs take the place of all those

    @property
    def tokens_a_byte(self) -> float:
        """About how many a text gives, at most."""
        return 1.0 if self.ngrams else 1.25 if self.grams else 0.25

    def __str__(self) -> str:
        if self.ngrams:
            return f"runs of {self.ngrams} characters"
        return "words and punctuation" if self.marks else "words alone"
