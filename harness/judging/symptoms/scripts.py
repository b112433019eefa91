"""Script switches: words in a writing system that the plain output does not use."""

from functools import cache

import regex

from specparity.judging.symptoms.pair import Pair

_SCRIPTS = (
    "Latin Han Hiragana Katakana Hangul Cyrillic Greek Arabic Hebrew Devanagari Thai Bengali Tamil Telugu "
    "Kannada Malayalam Gujarati Gurmukhi Oriya Sinhala Lao Khmer Myanmar Tibetan Georgian Armenian Ethiopic "
    "Mongolian Bopomofo Syriac Thaana Cherokee Canadian_Aboriginal Tifinagh Nko Yi Coptic Runic Javanese"
)
# Japanese rarely goes this many characters without kana, so such a text is Chinese.
_LONGEST_ALL_HAN_JAPANESE = 10
# One or two Greek letters are a symbol or a unit (π, μm, ΔΩ).
_GREEK_WORD = r"\p{Greek}{3}"
# Every language borrows names, acronyms, units, code and addresses in Latin letters.
_BORROWED_LATIN = (
    r"(?s)```.*?(?:```|$)|`[^`\n]{1,200}`|</?[a-z][^<>\n]{0,200}>|\\[a-z]+"
    r"|[a-z]{1,40}+(?:[.:/_@(=]+[!-~]+)|\d ?[a-z]{1,4}\b"
)
_LATIN_WORD = r"(?<!\p{Latin})[\p{Latin}&&\p{Ll}]{3,}(?!\p{Latin})"
# Where plain borrows some Latin too, it takes a phrase to make a switch.
_SHORTEST_LATIN_PHRASE = 3


def switches_script(pair: Pair) -> bool:
    plain, speculative = pair.plain.text, pair.speculative.text
    if not pair.has_text or not plain.strip() or (plain.isascii() and speculative.isascii()):
        return False
    used, shown = _scripts_of(plain), _scripts_of(speculative)
    if "Kana" in used:
        used.add("Han")
    elif "Han" in used and len(regex.findall(r"\p{Han}", plain)) <= _LONGEST_ALL_HAN_JAPANESE:
        used.add("Kana")
    if shown - used - {"Latin"}:
        return True
    if "Latin" not in shown or not used - {"Latin"} or _latin_words(plain):
        return False
    return _latin_words(speculative) >= (_SHORTEST_LATIN_PHRASE if "Latin" in used else 1)


@cache
def _script_pattern() -> "regex.Pattern[str]":
    return regex.compile("|".join(rf"(?P<{name}>\p{{Script={name}}})" for name in _SCRIPTS.split()))


def _scripts_of(text: str) -> set[str]:
    matches = (_script_pattern().match(letter) for letter in set(text) if letter.isalpha())
    names = {match.lastgroup or "" for match in matches if match}
    if "Greek" in names and not regex.search(_GREEK_WORD, text):
        names.remove("Greek")
    return {"Kana" if name in ("Hiragana", "Katakana") else name for name in names}


def _latin_words(text: str) -> int:
    return len(regex.findall(_LATIN_WORD, regex.sub(_BORROWED_LATIN, " ", text), flags=regex.V1))
