"""Decides how much of a vocabulary's steps the engine can do by itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from fastbpe._core.automaton import Splits
from fastbpe._util.errors import UnsupportedError
from fastbpe._util.lazy import deferred
from fastbpe._vocabulary.model import Prefix
from fastbpe._vocabulary.steps import Normalizer, Prepend, PreTokenizer, Replace, Split
from fastbpe._vocabulary.vocabulary import Vocabulary

if TYPE_CHECKING:
    from fastbpe._regex import automaton
else:
    automaton = deferred("fastbpe._regex.automaton")


class EnginePlan(NamedTuple):
    # What splits as the pre-tokenizers do: a scanner's name, or an automaton. None: they run in Python.
    scanner: str | Splits | None
    # The engine's rule for a leading space.
    prefix: Prefix = "never"
    # The normalizers to run in Python before the engine sees a text.
    rewrite: tuple[Normalizer, ...] = ()
    # The rewritten text has a space wherever the normalizers would leave the space mark.
    unmarked: bool = False
    # The model marks a word's symbols by their place in it.
    affixed: bool = False

    @property
    def keeps_text(self) -> bool:
        """Whether the engine splits, and neither drops bytes nor adds any inside a section."""
        if self.affixed:
            return False
        return self.scanner.keeps_text if isinstance(self.scanner, Splits) else self.scanner is not None


def make_plan(vocabulary: Vocabulary) -> EnginePlan:
    _check_order(vocabulary)
    return _plan_steps(vocabulary)._replace(affixed=vocabulary.model.has_affixes)


def _plan_steps(vocabulary: Vocabulary) -> EnginePlan:
    mark = vocabulary.model.space_mark
    steps = vocabulary.normalizer
    normalized_tokens = [token for token in vocabulary.added if token.normalized]
    others, prepends, marks = _take_space_steps(steps, mark)
    scanner, prefix = _scan(vocabulary, marks)
    if scanner is None and vocabulary.model.joins is not None:
        raise UnsupportedError("a vocabulary that merges whole words needs a known pattern")
    if lacks_bytes(vocabulary):
        return EnginePlan(None)
    if scanner is None:
        scanner, prefix = _compile(vocabulary)
        if scanner is not None and scanner.staged and not marks:  # the engine's prefix is a space, not a mark
            others, prepends = steps, False
    if scanner is None:
        return EnginePlan(None)
    if prefix == "first" and others and (normalized_tokens or not all(step.normal_form for step in others)):
        return EnginePlan(None)  # what counts as first then depends on how the normalizers move offsets
    if not normalized_tokens:
        return EnginePlan(scanner, "always" if prepends else prefix, others)
    # Normalized tokens are found after the prefix is added, and they see the marks.
    if mark is None or not marks or any(token.lstrip or token.rstrip for token in normalized_tokens):
        return EnginePlan(scanner, prefix, steps)
    spaces: tuple[Normalizer, ...] = (Replace(mark, " "), Prepend(" ")) if prepends else (Replace(mark, " "),)
    return EnginePlan(scanner, prefix, others + spaces, unmarked=True)


def lacks_bytes(vocabulary: Vocabulary) -> bool:
    """Whether some text has no ids: tiktoken fails on a byte with no token, where tokenizers drops it."""
    if vocabulary.family != "tiktoken":
        return False
    offsets = vocabulary.model.tokens.offsets
    return int((offsets[1:] - offsets[:-1] == 1).sum()) < 256


def _check_order(vocabulary: Vocabulary) -> None:
    after_bytes = False
    for step in vocabulary.pre_tokenizer:
        if after_bytes and step.rewrites_text:
            raise UnsupportedError(f"a {step.schema.name} pre-tokenizer after ByteLevel is not supported")
        after_bytes |= step.spells_bytes


def _take_space_steps(
    steps: tuple[Normalizer, ...], mark: str | None
) -> tuple[tuple[Normalizer, ...], bool, bool]:
    """Takes off the last steps if they prepend a space or mark spaces, since the engine can do both.

    Returns the other steps, whether one prepended, and whether one marked.
    """
    prepends = marks = False
    while steps and mark is not None:
        last = steps[-1]
        if not marks and last == Replace(" ", mark):
            marks = True
        elif not prepends and (last == Prepend(mark) or (marks and last == Prepend(" "))):
            prepends = True
        else:
            break
        steps = steps[:-1]
    return steps, prepends, marks


def _scan(vocabulary: Vocabulary, marks: bool) -> tuple[str | Splits | None, Prefix]:
    """The scanner and prefix that equal the pre-tokenizers."""
    steps = list(vocabulary.pre_tokenizer)
    if marks:  # no space is left to split at
        idle = [split for split in vocabulary.splits if split.pattern == " " and not split.invert]
        steps = [step for step in steps if step not in idle]
    if not steps:
        return "none", "never"
    return steps[-1].scanner_after(steps[:-1], vocabulary.model.space_mark), steps[-1].prefix


def _compile(vocabulary: Vocabulary) -> tuple[Splits | None, Prefix]:
    """The automaton and prefix that equal the pre-tokenizers. Of those, one may rewrite the text."""
    steps, mark = vocabulary.pre_tokenizer, vocabulary.model.space_mark
    rewriting = [i for i, step in enumerate(steps) if step.rewrites_text]
    if not rewriting:
        return automaton.compile_splits(_splits(steps), space=mark or " "), "never"
    at = rewriting[0]
    step, before, own, after = steps[at], _splits(steps[:at]), _splits([steps[at]]), _splits(steps[at + 1 :])
    if len(rewriting) > 1 or not (step.spells_bytes or (mark and step.space_mark_after(None) == mark)):
        return None, "never"
    if step.spells_bytes and step.prefix == "never":
        return automaton.compile_splits(before + own, after), "never"
    later = automaton.compile_splits(*((own, after) if step.spells_bytes else (own + after, ())), mark or " ")
    if later is None or not before:
        return later, step.prefix
    if step.prefix == "first" and vocabulary.normalizer:
        return None, "never"  # several words may then come from the first character
    marked = None
    for normalizer in vocabulary.normalizer:
        marked = normalizer.space_mark_after(marked)
    first = automaton.compile_splits(before, (), (marked and mark) or " ", later, step.prefix)
    return first, "first" if step.prefix == "first" else "never"


def _splits(steps: Sequence[PreTokenizer]) -> tuple[Split, ...]:
    return tuple(split for step in steps if (split := step.as_split))
