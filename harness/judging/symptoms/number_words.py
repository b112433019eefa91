"""Numbers written as words. English is read up to the thousands, a few other languages up to twenty."""

import re

# Each counts from zero; "-" fills a place that has no single word.
_COUNTS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen",
    "- first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth "
    "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth",
    "cero uno dos tres cuatro cinco seis siete ocho nueve diez once doce trece catorce quince dieciséis "
    "diecisiete dieciocho diecinueve veinte",
    "zéro un deux trois quatre cinq six sept huit neuf dix onze douze treize quatorze quinze seize dix-sept "
    "dix-huit dix-neuf vingt",
    "- eins zwei drei vier fünf sechs sieben acht neun zehn elf zwölf dreizehn vierzehn fünfzehn sechzehn "
    "siebzehn achtzehn neunzehn zwanzig",
    "- uno due tre quattro cinque sei sette otto nove dieci undici dodici",
    "- um dois três quatro cinco seis sete oito nove dez onze doze",
    "ноль один два три четыре пять шесть семь восемь девять десять одиннадцать двенадцать",
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SCALES = {"hundred": 100, "thousand": 1000}

_VALUES = {word: value for count in _COUNTS for value, word in enumerate(count.split()) if word != "-"}
_VALUES.update({word: 10 * value for value, word in enumerate(_TENS.split(), 2)})

_ONES = "|".join(_COUNTS[0].split()[1:10] + _COUNTS[1].split()[1:10])
_WORD = "|".join(sorted(_VALUES, key=len, reverse=True))
_BELOW_100 = rf"(?:(?:{_TENS.replace(' ', '|')})[- ](?:{_ONES})|{_WORD})\b"
PATTERN = rf"\b(?i:{_BELOW_100}(?: (?:hundred|thousand)\b(?:(?: and)? {_BELOW_100})?){{0,2}})"


def value_of_words(phrase: str) -> int | None:
    phrase = phrase.lower()
    if phrase in _VALUES:
        return _VALUES[phrase]
    total = group = 0
    for word in re.split(r"[- ](?:and )?", phrase):
        if word in _SCALES:
            total, group = total + group * _SCALES[word], 0
        elif word in _VALUES:
            group += _VALUES[word]
        else:
            return None
    return total + group
