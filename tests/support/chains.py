"""Chains of pre-tokenizers that have no scanner: those of real models, and random ones."""

from fastbpe._vocabulary import patterns
from fastbpe._vocabulary.steps import ByteLevel, Digits, Punctuation, Split

BEHAVIORS = ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
SPELL = ByteLevel(use_regex=False)
_BY_HALVES = "|".join(rf"\s{{{2**n}}}(?!\S)" for n in range(9, 1, -1)) + r"|\s{1,2}(?!\S)|\s{1}"
_CLIP = r"'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"

FAMILIES = {
    "bloom": (Split(r" ?[^(\s|[.,!?…。，、।۔،])]+"), SPELL),
    "chameleon": (
        *map(Split, ["<sentinel:[0-9]+>", "(IMGIMG)((A|B|C|D|E|F|G|H|I){1,4})Z", r"([\t\n]|    |  )"]),
        *(Digits(individual=True), Punctuation(), ByteLevel()),
    ),
    "clip": (Split(_CLIP, "Removed", invert=True), ByteLevel()),
    "cohere2": (Split(r"\d{1,3}(?=(?:\d{3})*\b)"), Split(patterns.O200K), SPELL),
    "deepseek_coder": (
        *map(Split, [r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", r"[\u0800-\u9fa5\uac00-\ud7ff]+"]),
        *(Digits(individual=True), SPELL),
    ),
    "exaone": (Split(patterns.QWEN2.replace(r"?\p{L}+", r"?(?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+")), SPELL),
    "falcon": (Punctuation("Contiguous"), ByteLevel(), Digits(), Split("[0-9][0-9][0-9]")),
    "jais2": (Split(patterns.LLAMA3.replace(r"\s+(?!\S)|\s+", _BY_HALVES)), SPELL),
    "laguna": (Split(r"(?:\r?\n)+(?!\r?\n)", "MergedWithNext"), Split(patterns.QWEN2), SPELL),
}

CHARACTERS = "aaabbc   \n\n11é中😀.'"
_SETS = [*"aabbc 1é中", r"\n", r"\s", r"\S", r"\d", r"\w", r"\p{L}", "[ab]", "[^a]", "[^ ä¸]", "."]
_REPEATS = ["?", "*", "+", "+", "{2}", "{1,3}", "{2,}", "??", "*?", "+?", "?+", "*+", "++"]


def regex(rng, depth=2):
    """A pattern that is valid in both dialects, and repeats nothing that may be empty."""
    return "|".join(_sequence(rng, depth) for _ in range(rng.randint(1, 3)))


def _sequence(rng, depth, solid=False):
    """With `solid`, it is sure to take a character."""
    items = [_item(rng, depth) for _ in range(rng.randint(not solid, 2))]
    if solid or rng.random() < 0.6:
        items.insert(rng.randint(0, len(items)), rng.choice(_SETS))
    return "".join(items)


def _item(rng, depth):
    kind = rng.randrange(10 if depth else 6)
    if kind < 5:
        return rng.choice(_SETS) + rng.choice(_REPEATS) * (kind > 1)
    if kind == 5:
        return rng.choice([r"\b", r"\B", "^", "$", r"\A", r"\z", "(?<=a)", r"(?<!\s)"])
    if kind == 6:
        return f"(?{rng.choice('=!>')}{regex(rng, depth - 1)})"
    options = "|".join(_sequence(rng, depth - 1, solid=True) for _ in range(rng.randint(1, 2)))
    return f"(?:{options}){rng.choice(['', *_REPEATS])}"


def split(rng, depth=2):
    return Split(regex(rng, depth), rng.choice(BEHAVIORS), rng.random() < 0.3)


def chain(rng):
    """One to four splits, before and after a ByteLevel."""
    count = rng.choice([1, 1, 1, 2, 2, 3, 4])
    steps = [split(rng, 2 if count < 3 else 1) for _ in range(count)]
    at = count if rng.random() < 0.7 else rng.randint(0, count)
    steps.insert(at, ByteLevel(at > 0 and rng.random() < 0.2, rng.random() < 0.15))
    return tuple(steps)


def text(rng, most=20):
    return "".join(rng.choices(CHARACTERS, k=rng.randint(0, most)))
