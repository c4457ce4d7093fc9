"""Writes fastbpe/_unicode/graphemes.py from the properties that the regex package knows."""

import itertools
import textwrap
from pathlib import Path

import regex

TARGET = Path(__file__).resolve().parent.parent / "fastbpe/_unicode/graphemes.py"
# In the order of Kind in fastbpe/_encoding/boundaries.pyx, after OTHER. The last that matches counts.
KINDS = [
    r"[\p{GCB=Control}\r\n]",
    r"\p{GCB=Prepend}",
    r"\p{GCB=Regional_Indicator}",
    r"\p{Extended_Pictographic}",
    r"\p{InCB=Consonant}",
    *(rf"\p{{GCB={jamo}}}" for jamo in ("L", "V", "T", "LVT")),
    r"\p{InCB=Linker}",
    r"\p{GCB=SpacingMark}",
    r"\p{GCB=Extend}",
    r"(?=\p{GCB=Extend})\p{InCB=Extend}",
    r"(?=\p{GCB=Extend})\p{InCB=Linker}",
    r"\p{GCB=ZWJ}",
]
TEMPLATE = '''"""Grapheme properties, as in regex {version}. Written by scripts/make_grapheme_table.py."""

# From U+0000 upward, in hexadecimal: one digit for a Kind of _encoding/boundaries.pyx, then a count.
RUNS = """
{runs}
"""
'''


def source() -> str:
    characters, kinds = "".join(map(chr, range(0x110000))), bytearray(0x110000)
    for kind, pattern in enumerate(KINDS, 1):
        for match in regex.finditer(pattern, characters):
            kinds[match.start()] = kind
    kinds[0xAC00:0xD7A4] = [KINDS.index(r"\p{GCB=LVT}") + 1] * 11172  # every 28th is LV, which is computed
    runs = " ".join(f"{kind:x}{len(list(run)):x}" for kind, run in itertools.groupby(kinds))
    return TEMPLATE.format(version=regex.__version__, runs=textwrap.fill(runs, 110))


if __name__ == "__main__":
    TARGET.write_text(source())
