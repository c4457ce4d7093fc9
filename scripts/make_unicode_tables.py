"""Writes fastbpe/_unicode/tables.py by asking tokenizers, the oracle, about every character."""

import re
import textwrap
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

import unicodedata2
from tokenizers import Regex, normalizers

TARGET = Path(__file__).resolve().parent.parent / "fastbpe/_unicode/tables.py"
# The bits of fastbpe/_encoding/normal_check.pyx.
BASE, JOINS, COMPOSES, CHANGES, CHANGES_IN_NFKC = 0x100, 0x200, 0x400, 0x800, 0x1000
SCRIPTS = [
    *["Arabic", "Bengali", "Cyrillic", "Devanagari", "Greek", "Han", "Hangul", "Hebrew", "Hiragana"],
    *["Katakana", "Khmer", "Lao", "Latin", "Myanmar", "Tamil", "Thai", "Tibetan"],
]
CHARACTERS = [chr(code) for code in range(11, 0x110000) if not 0xD800 <= code < 0xE000]


def each(form: str, texts: Iterable[str]) -> list[str]:
    normalized: str = getattr(normalizers, form)().normalize_str("\n".join(texts))
    return normalized.split("\n")


def normalization() -> list[int]:
    """The entry of each code point."""
    nfd, nfkd, nfc, nfkc = (
        {old: new for old, new in zip(CHARACTERS, each(form, CHARACTERS), strict=True) if old != new}
        for form in ("NFD", "NFKD", "NFC", "NFKC")
    )
    entries = [0] * 0x110000
    marks = [char for char in CHARACTERS if unicodedata2.combining(char)]
    # Marks of the highest and the lowest class change places across a mark that the oracle knows.
    for mark, probe in zip(marks, each("NFD", (f"\u0345{mark}\u0334" for mark in marks)), strict=True):
        if probe[0] != "\u0345":
            entries[ord(mark)] = JOINS | unicodedata2.combining(mark)
    for char, parts in nfd.items():
        entries[ord(char)] |= BASE
        if char not in nfc:
            entries[ord(parts[0])] |= BASE
            for part in parts[1:]:
                entries[ord(part)] |= JOINS | COMPOSES
    for char, parts in nfkd.items():
        entries[ord(char)] |= entries[ord(parts[0])] & JOINS
        entries[ord(char)] |= CHANGES if char in nfc else CHANGES_IN_NFKC if char in nfkc else 0
    entries[0xD800:0xE000] = [CHANGES] * 0x800  # a pair may stand for any character
    return entries


def script(name: str) -> str:
    kept = normalizers.Replace(Regex(rf"\P{{{name}}}+"), "").normalize_str("".join(CHARACTERS))
    runs = ([code for _, code in run] for _, run in groupby(enumerate(map(ord, kept)), lambda p: p[1] - p[0]))
    return " ".join(f"{run[0]:x}-{run[-1]:x}" for run in runs)


def quoted(words: str, indent: str) -> str:
    lines = textwrap.wrap(words, 108 - len(indent), break_on_hyphens=False)
    return '"""\n' + "".join(f"{indent}{line}\n" for line in lines) + f'{indent}"""'


def source() -> str:
    runs = " ".join(f"{len(list(run)):x}:{entry:x}" for entry, run in groupby(normalization()))
    scripts = "".join(f'    "{name}": {quoted(script(name), " " * 8)},\n' for name in SCRIPTS)
    return (
        '"""Written by scripts/make_unicode_tables.py. Numbers are hexadecimal."""\n\n'
        "# Unicode 9, as runs of code points: a count, and their entry in _encoding/normal_check.pyx.\n"
        f"NORMALIZATION = {quoted(re.sub(r' [0-9a-f]+:0$', '', runs), '')}\n\n"
        f"# Unicode 16, as ranges.\nSCRIPTS = {{\n{scripts}}}\n"
    )


if __name__ == "__main__":
    TARGET.write_text(source())
