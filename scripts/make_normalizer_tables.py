"""Writes fastbpe/_unicode/normalizer_tables.py by asking tokenizers, the oracle, about every character.

Its normalizers come from several libraries, each at a Unicode version of its own.
"""

from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from make_unicode_tables import quoted
from tokenizers import normalizers

TARGET = Path(__file__).resolve().parent.parent / "fastbpe/_unicode/normalizer_tables.py"
CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]


def changes(normalizer: normalizers.Normalizer) -> dict[str, str]:
    return {old: new for old in CHARACTERS if (new := normalizer.normalize_str(old)) != old}


def bert(option: str) -> dict[str, str]:
    off = dict.fromkeys(("clean_text", "handle_chinese_chars", "strip_accents", "lowercase"), False)
    return changes(normalizers.BertNormalizer(**off | {option: True}))


def ranges(characters: Iterable[str]) -> str:
    codes = sorted(map(ord, characters))
    runs = ([code for _, code in run] for _, run in groupby(enumerate(codes), lambda pair: pair[1] - pair[0]))
    return " ".join(f"{run[0]:x}-{run[-1]:x}" for run in runs)


def source() -> str:
    decomposed, cleaned = changes(normalizers.NFD()), bert("clean_text")
    nmt = changes(normalizers.Nmt())
    sets = {
        "marks": changes(normalizers.StripAccents()),
        "bert_marks": (char for char in bert("strip_accents") if char not in decomposed),
        "bert_controls": (char for char, new in cleaned.items() if not new),
        "bert_spaces": (char for char, new in cleaned.items() if new),
        "bert_chinese": bert("handle_chinese_chars"),
        "nmt_controls": (char for char, new in nmt.items() if not new),
        "nmt_spaces": (char for char, new in nmt.items() if new),
    }
    listed = "".join(f'    "{name}": {quoted(ranges(found), " " * 8)},\n' for name, found in sets.items())
    shifts: dict[int, list[str]] = {}
    for old, new in changes(normalizers.Lowercase()).items():
        if len(new) == 1:
            shifts.setdefault(ord(new) - ord(old), []).append(old)
    lowercase = " ".join(f"{shift:+x} {ranges(found)}" for shift, found in shifts.items())
    return (
        '"""Written by scripts/make_normalizer_tables.py. Numbers are hexadecimal."""\n\n'
        f"# The characters that normalizers treat apart, as ranges.\nSETS = {{\n{listed}}}\n\n"
        "# A signed distance to the lower case, then the ranges that have it. U+0130 is left out.\n"
        f"LOWERCASE = {quoted(lowercase, '')}\n"
    )


if __name__ == "__main__":
    TARGET.write_text(source())
