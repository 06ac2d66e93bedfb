"""Splits text into the tokens that answers are compared by, in any script."""

import re
import unicodedata
from functools import lru_cache

ARTICLES = frozenset({"a", "an", "the"})

# Kept whole, so that 3.14 is not 314, -5 is not 5 and C++ is not C#.
_WHOLE = re.compile(r"((?:(?<![0-9a-z-])-)?\d+(?:[.,]\d+)*|(?<![^\W\d_])[a-z](?:\+\+|#))")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_DOTTED = re.compile(r"(?<![\w.])(?:[a-z]\.)+[a-z]\b")
# Scripts that put no space between words, or, like Korean, none before a particle.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR")
# Case folding leaves Turkish dotted and dotless i apart from their capitals.
_SAME = {"\u0307": "", "ı": "i", "\u2212": "-"}


class _Spacing(dict[int, str]):
    """A `str.translate` table that puts spaces between tokens, filled as characters are met."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if category == "Cf":  # soft hyphens and other invisible marks
            spaced = ""
        elif category[0] not in "LMN":
            spaced = " "
        else:
            spaced = f" {character} " if unicodedata.name(character, "").startswith(_UNSPACED) else character
        self[code] = spaced
        return spaced


_SPACING = _Spacing()


def tokens(text: str) -> list[str]:
    """Words and numbers, without case or punctuation. A text of symbols alone gives those symbols."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    for variant, plain in _SAME.items():
        folded = folded.replace(variant, plain)
    folded = _DOTTED.sub(lambda found: found[0].replace(".", ""), folded)
    found: list[str] = []
    for position, part in enumerate(_WHOLE.split(folded)):
        if position % 2:
            found.append(part.replace(",", "") if _THOUSANDS.fullmatch(part) else part)
        else:
            found += part.translate(_SPACING).split()
    return found or folded.split()


def without_articles(words: list[str]) -> list[str]:
    """The last word always stays: it is no article in "vitamin A", or in the answer "A"."""
    return [word for word in words[:-1] if word not in ARTICLES] + words[-1:]


def phrase(words: list[str]) -> str:
    """A form in which `in` finds whole tokens only."""
    return f" {' '.join(words)} "


@lru_cache(maxsize=1024)
def passage_phrase(text: str) -> str:
    """Cached, since each ranking metric and each trial meets the same passages."""
    return phrase(tokens(text))
