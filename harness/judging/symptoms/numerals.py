"""Reads a numeral in every system that it could belong to: `i` is both a letter and a Roman one."""

import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache

from specparity.judging.symptoms.number_words import value_of_words

Value = int | Decimal
Readings = Mapping[str, Value]

HAN = "[〇零一二三四五六七八九十百千两壹贰叁肆伍陆柒捌玖拾]{1,8}"
#: Circled, bracketed and dotted numbers, and Roman numerals that are one character.
ENCLOSED = "[①-⒛⓫-⓾❶-➓㈠-㈩㉑-㉟㊀-㊉㊱-㊿Ⅰ-Ⅻⅰ-ⅻ]"
ROMAN = "[IVXLC]{1,9}|[ivxlc]{1,9}"

_VALID_ROMAN = re.compile("C{0,3}(XC|XL|L?X{0,3})(IX|IV|V?I{0,3})")
_ROMAN_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100}
_HAN_NUMBER = re.compile(HAN)
# In the order that lists use, which is not always the alphabet's.
_ALPHABETS = (
    "abcdefghijklmnopqrstuvwxyz",
    "ａｂｃｄｅｆｇｈｉｊｋｌｍｎｏｐｑｒｓｔｕｖｗｘｙｚ",
    "ⓐⓑⓒⓓⓔⓕⓖⓗⓘⓙⓚⓛⓜⓝⓞⓟⓠⓡⓢⓣⓤⓥⓦⓧⓨⓩ",
    "αβγδεζηθικλμνξοπρστυφχψω",
    "абвгдежзиклмнопрстуфхцчшщэюя",
    "абвгдеёжзийклмнопрстуфхцчшщ",
    "אבגדהוזחטיכלמנסעפצקרשת",
    "أبجدهوزحطيكلمنسعفصقرشت",
    "أبتثجحخدذرزسشصضطظعغفقكلمنهوي",
    "कखगघङचछजझञटठडढणतथदधन",
    "กขคงจฉชซฌญฎฏฐฑฒณดตถทธน",
    "가나다라마바사아자차카타파하",
    "ㄱㄴㄷㄹㅁㅂㅅㅇㅈㅊㅋㅌㅍㅎ",
    "アイウエオカキクケコサシスセソタチツテト",
    "あいうえおかきくけこさしすせそたちつてと",
    "イロハニホヘトチリヌルヲ",
    "いろはにほへとちりぬるを",
    "甲乙丙丁戊己庚辛壬癸",
)


@lru_cache(maxsize=4096)
def read_numeral(numeral: str) -> Readings:
    """Its value in each system, the likeliest first. Empty if it is no numeral."""
    if numeral.isdecimal():
        return {"digits": int(numeral)}
    if numeral[-1].isdecimal():
        return {"digits": Decimal(numeral.replace(",", "").replace("−", "-"))}
    if _HAN_NUMBER.fullmatch(numeral):
        return {"han": _value_of_han(numeral)}
    if len(numeral) == 1 and numeral.isnumeric():
        return {"enclosed": int(unicodedata.numeric(numeral))}
    if (value := value_of_words(numeral)) is not None:
        return {"words": value}
    readings: dict[str, Value] = {}
    if _VALID_ROMAN.fullmatch(numeral.upper()):
        readings["roman"] = _value_of_roman(numeral.upper())
    if len(numeral) == 1:
        letter = numeral.lower()
        readings.update({letters: letters.index(letter) + 1 for letters in _ALPHABETS if letter in letters})
    return readings


def _value_of_roman(numeral: str) -> int:
    values = [_ROMAN_VALUES[letter] for letter in numeral]
    return sum(
        -value if value < after else value for value, after in zip(values, [*values[1:], 0], strict=True)
    )


def _value_of_han(numeral: str) -> int:
    total = digits = 0
    for character in numeral:
        value = 2 if character == "两" else int(unicodedata.numeric(character))
        if value < 10:
            digits = 10 * digits + value
        else:
            total, digits = total + (digits or 1) * value, 0
    return total + digits


def could_grow_into(readings: Readings, expected: Value) -> bool:
    """Whether a numeral may be the beginning of the expected one."""
    for system, value in readings.items():
        if system == "digits" and str(expected).startswith(str(value)):
            return True
        if system == "roman" and value < expected:
            return True
        # "Twenty" begins "twenty-one", and "six" both "sixty" and "sixteen".
        spoken = str(expected).startswith(str(value).rstrip("0")) or expected == value + 10
        if system in ("han", "words") and value < expected and spoken:
            return True
    return False
