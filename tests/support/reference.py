"""The whole algorithm, slowly: split with a regex, then merge the best pair until none is left."""

import functools
import re

from fastbpe import _unicode
from fastbpe._vocabulary import patterns

# Each scanner as regexes that are applied in turn. What lies between matches is a piece too.
STEPS = {
    "gpt2": [patterns.GPT2],
    "gpt2_digits": ["[\\p{N}\U00011de0-\U00011de9\U00016ff4-\U00016ff6]", patterns.GPT2],
    "cl100k": [patterns.LLAMA3.replace(r"|\s*[\r\n]+", r"|\s+\Z|\s*[\r\n]+")],
    "llama3": [patterns.LLAMA3],
    "qwen2": [patterns.QWEN2],
    "qwen35": [patterns.QWEN35],
    "o200k": [patterns.O200K],
    "tekken": [patterns.TEKKEN],
    "kimi": [patterns.KIMI],
    "deepseek": list(patterns.DEEPSEEK),
    "superbpe": [patterns.SUPERBPE],
    "metaspace": [" [^ ]*"],
    "none": [],
}


@functools.cache
def _compile(pattern):
    """Spells out the classes, so that the running Python's Unicode version plays no part."""
    out, inside = "", False
    pattern = re.sub(r"(\[[^[]*)&&\[\^(.*?)\]\]", r"(?:(?![\2])\1])", pattern)  # `re` has no intersection
    for part in re.findall(r"\\p\{\w+\}|\\.|.", pattern, re.DOTALL):
        if part.startswith((r"\p", r"\s", r"\S")):
            name = part[3:-1] or "White_Space"
            ranges = _unicode.script(name) if name == "Han" else _unicode.ranges(name)
            members = "".join(f"\\U{first:08x}-\\U{last:08x}" for first, last in ranges)
            part = members if inside else f"[{'^' * (part[1] == 'S')}{members}]"
        elif part in "[]":
            inside = part == "["
        out += part
    return re.compile(f"({out})")


def split(text, scanner):
    pieces = [text]
    for pattern in STEPS[scanner]:
        pieces = [part for piece in pieces for part in _compile(pattern).split(piece)]
    return [piece for piece in pieces if piece]


def merge(parts, rank_of):
    """`rank_of(left, right)` is None for a pair that does not merge."""
    parts = list(parts)
    while True:
        pairs = [(rank_of(parts[i], parts[i + 1]), i) for i in range(len(parts) - 1)]
        pairs = [pair for pair in pairs if pair[0] is not None]
        if not pairs:
            return parts
        _, i = min(pairs)
        parts[i : i + 2] = [parts[i] + parts[i + 1]]


def encode_word(word, ranks):
    if word in ranks:
        return [ranks[word]]
    return [ranks[part] for part in merge((bytes([b]) for b in word), lambda a, b: ranks.get(a + b))]


def encode(text, scanner, ranks):
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return [token for word in split(text, scanner) for token in encode_word(word.encode(), ranks)]
