"""Decides how much of a vocabulary's steps the engine can do by itself."""

from __future__ import annotations

from typing import NamedTuple

from fastbpe._util.errors import UnsupportedError
from fastbpe._vocabulary.model import Prefix
from fastbpe._vocabulary.patterns import scanner_for_steps
from fastbpe._vocabulary.steps import (
    ByteLevel,
    Digits,
    Metaspace,
    Normalize,
    Normalizer,
    Prepend,
    PreTokenizer,
    Replace,
    Split,
)
from fastbpe._vocabulary.vocabulary import Vocabulary


class EnginePlan(NamedTuple):
    # The scanner that splits as the pre-tokenizers do. None: they run in Python, which is the general path.
    scanner: str | None
    # The engine's rule for a leading space.
    prefix: Prefix = "never"
    # What must be done to a text before the engine sees it.
    rewrite: tuple[Normalizer, ...] = ()
    # The rewritten text has a space wherever the normalizers would leave the space mark.
    unmarked: bool = False


def make_plan(vocabulary: Vocabulary) -> EnginePlan:
    _check_order(vocabulary)
    mark = vocabulary.model.space_mark
    steps = vocabulary.normalizer
    late = [token for token in vocabulary.added if token.normalized]
    body, prepends, marks = _take_space_steps(steps, mark)
    scanner, prefix = _scan(vocabulary, marks)
    if scanner is None and vocabulary.model.joins is not None:
        raise UnsupportedError("a vocabulary that merges whole words needs a known pattern")
    if scanner is None or lacks_bytes(vocabulary):
        return EnginePlan(None)
    if prefix == "first" and body and (late or not all(isinstance(step, Normalize) for step in body)):
        return EnginePlan(None)  # what counts as first then depends on how the normalizers move offsets
    if not late:
        return EnginePlan(scanner, "always" if prepends else prefix, body)
    # Normalized tokens are found after the prefix is added, and they see the marks.
    if mark is None or not marks or any(token.lstrip or token.rstrip for token in late):
        return EnginePlan(scanner, prefix, steps)
    spaces: tuple[Normalizer, ...] = (Replace(mark, " "), Prepend(" ")) if prepends else (Replace(mark, " "),)
    return EnginePlan(scanner, prefix, body + spaces, unmarked=True)


def lacks_bytes(vocabulary: Vocabulary) -> bool:
    """Whether some text has no ids: tiktoken fails on a byte with no token, where tokenizers drops it."""
    if vocabulary.family != "tiktoken":
        return False
    offsets = vocabulary.model.tokens.offsets
    return int((offsets[1:] - offsets[:-1] == 1).sum()) < 256


def _check_order(vocabulary: Vocabulary) -> None:
    after_bytes = False
    for step in vocabulary.pre_tokenizer:
        if after_bytes and isinstance(step, (ByteLevel, Metaspace)):
            raise UnsupportedError(f"a {type(step).__name__} pre-tokenizer after ByteLevel is not supported")
        after_bytes |= isinstance(step, ByteLevel)


def _take_space_steps(
    steps: tuple[Normalizer, ...], mark: str | None
) -> tuple[tuple[Normalizer, ...], bool, bool]:
    """The steps without the last ones that prepend a space and mark spaces, and whether each was there."""
    prepends = marks = False
    while steps:
        last = steps[-1]
        if isinstance(last, Replace) and not marks and last == (" ", mark, False):
            marks = True
        elif (
            isinstance(last, Prepend) and not prepends and (last.text == mark or (marks and last.text == " "))
        ):
            prepends = True
        else:
            break
        steps = steps[:-1]
    return steps, prepends, marks


def _scan(vocabulary: Vocabulary, marks: bool) -> tuple[str | None, Prefix]:
    """The scanner and prefix that equal the pre-tokenizers."""
    steps = vocabulary.pre_tokenizer
    if marks:  # no space is left to split at
        steps = tuple(s for s in steps if not (isinstance(s, Split) and s.pattern == " " and not s.invert))
    if not steps:
        return "none", "never"
    *splits, last = steps
    if isinstance(last, Metaspace):
        if splits or last.mark != vocabulary.model.space_mark:
            return None, "never"
        prefixes: dict[str, Prefix] = {"always": "missing", "first": "first", "never": "never"}
        return "metaspace" if last.split else "none", prefixes[last.prepend_scheme]
    if vocabulary.model.space_mark is not None:
        return None, "never"  # a regex tells the mark from a space, and a scanner could not
    if not isinstance(last, ByteLevel):
        return _scan_splits(steps), "never"
    if not splits:
        return "gpt2" if last.use_regex else "none", "missing" if last.add_prefix_space else "never"
    if last.add_prefix_space:
        return None, "never"
    if not last.use_regex:
        return _scan_splits(tuple(splits)), "never"
    digits = len(splits) == 1 and isinstance(splits[0], Digits) and splits[0].individual
    return "gpt2_digits" if digits else None, "never"


def _scan_splits(steps: tuple[PreTokenizer, ...]) -> str | None:
    splits = [step for step in steps if isinstance(step, Split) and step.regex]
    if len(splits) < len(steps):
        return None
    if len(splits) == 1:
        return splits[0].scanner
    if all(step.behavior == "Isolated" and step.dialect == "tokenizers" for step in splits):
        return scanner_for_steps([step.pattern for step in splits])
    return None
