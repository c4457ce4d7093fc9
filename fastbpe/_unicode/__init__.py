"""Character classes at the Unicode version of tiktoken and tokenizers, whatever the running Python's is."""

from __future__ import annotations

from collections.abc import Iterable

from fastbpe._unicode.categories import RUNS
from fastbpe._unicode.tables import SCRIPTS

Range = tuple[int, int]  # first and last code point

WHITE_SPACE: tuple[Range, ...] = (
    (0x09, 0x0D), (0x20, 0x20), (0x85, 0x85), (0xA0, 0xA0), (0x1680, 0x1680), (0x2000, 0x200A),
    (0x2028, 0x2029), (0x202F, 0x202F), (0x205F, 0x205F), (0x3000, 0x3000),
)  # fmt: skip

# Word characters outside the categories below: the two joiners, and the circled and squared letters.
WORD_EXTRAS: tuple[Range, ...] = (
    (0x200C, 0x200D), (0x24B6, 0x24E9), (0x1F130, 0x1F149), (0x1F150, 0x1F169), (0x1F170, 0x1F189),
)  # fmt: skip
WORD_CATEGORIES = ("L", "M", "Nd", "Nl", "Pc")

# The Digits pre-tokenizer of tokenizers asks Rust's library, which knows these numbers of Unicode 17.
NEWER_NUMBERS: tuple[Range, ...] = ((0x11DE0, 0x11DE9), (0x16FF4, 0x16FF6))

# Its Punctuation knows Unicode 8: it has two characters that are punctuation no longer, and none in the
# ranges after them.
OLDER_PUNCTUATION: tuple[Range, ...] = ((0x166D, 0x166D), (0x111C9, 0x111C9))
NEWER_PUNCTUATION: tuple[Range, ...] = (
    (0x61D, 0x61D), (0x9FD, 0x9FD), (0xA76, 0xA76), (0xC77, 0xC77), (0xC84, 0xC84), (0x1B4E, 0x1B4F),
    (0x1B7D, 0x1B7F), (0x2E43, 0x2E5D), (0x10D6E, 0x10F89), (0x113D4, 0x1145D), (0x11660, 0x116B9),
    (0x1183B, 0x11FFF), (0x12FF1, 0x12FF2), (0x16D6D, 0x16FE2), (0x1E5FF, 0x1E95F),
)  # fmt: skip


def script(name: str) -> list[Range]:
    """The ranges of one of SCRIPTS."""
    spans = (span.split("-") for span in SCRIPTS[name].split())
    return [(int(first, 16), int(last, 16)) for first, last in spans]


def ranges(*categories: str) -> list[Range]:
    """The sorted, joined ranges of general categories ("L", "Lu"), "White_Space" or "Word"."""
    found = list(WHITE_SPACE) if "White_Space" in categories else []
    if "Word" in categories:
        found += WORD_EXTRAS
        categories += WORD_CATEGORIES
    start = 0
    for run in RUNS.split():
        end = start + int(run[2:])
        if run[0] in categories or run[:2] in categories:
            found.append((start, end - 1))
        start = end
    joined: list[Range] = []
    for first, last in sorted(found):
        if joined and first <= joined[-1][1] + 1:
            joined[-1] = (joined[-1][0], max(last, joined[-1][1]))
        else:
            joined.append((first, last))
    return joined


def any_of(spans: Iterable[Range]) -> str:
    """A set in the syntax of `re`. With no ranges, it matches nothing."""
    listed = "".join(f"\\U{first:08x}-\\U{last:08x}" for first, last in spans)
    return f"[{listed}]" if listed else r"[^\s\S]"
