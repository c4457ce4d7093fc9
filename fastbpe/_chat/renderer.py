"""A conversation to its text and the spans that are trained on, and those to ids and a mask."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain, groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastbpe._chat.anchors import Render
from fastbpe._chat.messages import ASSISTANT, Conversation, Message
from fastbpe._chat.repairs import find_fault, repairs
from fastbpe._chat.specials import SpecialText
from fastbpe._chat.template import Template, compiled_template
from fastbpe._chat.turns import Span, Turns
from fastbpe._core.texts import Texts
from fastbpe._documents.block import offsets_of
from fastbpe._encoding import Encoding, encoding_internals
from fastbpe._encoding.internals import Specials
from fastbpe._encoding.selection import Selection
from fastbpe._util.text import repaired

if TYPE_CHECKING:
    from numpy.typing import NDArray

_KEPT_OPTIONS = 256
_MARKER = r"<[^<>\s]{1,48}>|\[/?[A-Z_]{1,48}\]"  # a marker need not be a token: Llama 2's [INST] is not
_OWN_NAMES = ("messages", "add_generation_prompt", "strftime_now")


class Rendered(NamedTuple):
    text: str
    spans: list[Span]
    has_aliases: bool
    fault: str | None = None  # how the template has garbled the data


class Renderer:
    """`state` is its arguments, which pickles store."""

    def __init__(
        self, encoding: Encoding, templates: Mapping[str, str], variables: dict[str, Any], allowed: Specials
    ) -> None:
        self.state: dict[str, Any] = {
            "encoding": encoding,
            "templates": templates,
            "variables": variables,
            "allowed": allowed,
        }
        self.encoding, self.specials = encoding, SpecialText(encoding, allowed)
        self._templates = {name: compiled_template(source) for name, source in templates.items()}
        self.names = frozenset().union(*(template.names for template in self._templates.values()))
        self._variables = {"tools": None, "documents": None, **variables}
        internals = encoding_internals(encoding)
        self.added_ids = {token.text: token.id for token in internals.vocabulary.added}
        self._locator = internals.locator
        self._swallowing = [token.id for token in internals.vocabulary.added if token.rstrip]
        written = " ".join([*templates.values(), *(v for v in variables.values() if isinstance(v, str))])
        odd = {
            token.text
            for token in internals.vocabulary.added
            if (token.special or _is_tag(token.text))
            and not re.fullmatch(_MARKER, token.text)
            and token.text in written
        }
        self._markers = re.compile("|".join([*map(re.escape, sorted(odd, key=len, reverse=True)), _MARKER]))
        self._turns: dict[object, Turns] = {}

    def template(self, options: Mapping[str, Any]) -> Template:
        has_tools = options.get("tools", self._variables["tools"]) is not None
        return (has_tools and self._templates.get("tool_use")) or self._templates["default"]

    def bound(self, options: Mapping[str, Any]) -> Render:
        """Renders with these options, and with one clock time, since its results are compared."""
        if options and (taken := options.keys() & _OWN_NAMES):
            raise ValueError(f"{min(taken)} cannot be a template option")
        template = self.template(options)
        variables = {**self._variables, **options, "strftime_now": datetime.now().strftime}

        def render(messages: Sequence[Message], cue: bool) -> str:
            return template.render(variables, messages=messages, add_generation_prompt=cue)

        return render

    def turns(self, options: Mapping[str, Any]) -> Turns:
        # What tools and documents say does not move the turns, and may differ in every record.
        key = options and repr(
            [(k, bool(v) if k in ("tools", "documents") else v) for k, v in options.items()]
        )
        turns = self._turns.get(key or None)
        if turns is None:
            if len(self._turns) >= _KEPT_OPTIONS:
                self._turns.clear()
            turns = Turns(self.template(options).keywords, self._markers, self.bound(options))
            self._turns[key or None] = turns
        return turns

    def render(self, conversation: Conversation, train_on: str, cue: bool = False) -> Rendered:
        escaped = self.specials.escaped(conversation)
        messages, options, first = escaped or conversation
        render = self.bound(options)
        text, spans, fault = render(messages, cue), [], None
        chosen = [i for i in range(first, len(messages)) if messages[i]["role"] == ASSISTANT]
        chosen = chosen if train_on == "all" else chosen[-1:] if train_on == "last" else []
        if chosen := [index for index in chosen if messages[index].get("weight", 1)]:
            turns = self.turns(options)
            spans = turns.spans(
                messages, chosen, text, turns.finder.find(messages, text, cue, render), render
            )
            if not all(len(m) == 2 and type(m.get("content")) is str for m in messages):
                said = "".join([text[start:end] for start, end in spans])
                fault = find_fault(messages, chosen, said, turns.probe)
        if escaped:
            text, spans = self.specials.aliased(text, spans)
        if len(whole := repaired(text)) != len(text):  # two surrogates became one character
            spans = [(len(repaired(text[:start])), len(repaired(text[:end]))) for start, end in spans]
        return Rendered(whole, spans, escaped is not None, fault)

    def render_for_training(self, conversation: Conversation, train_on: str, cue: bool = False) -> Rendered:
        """Puts the data into a form that the template takes, if need be. A fault that remains is an error."""
        try:
            rendered = self.render(conversation, train_on, cue)
            if (problem := rendered.fault) is None:
                return rendered
        except ValueError as error:
            problem = str(error)
        messages, probe = conversation.messages, self.turns(conversation.options).probe
        for messages in repairs(conversation.messages, probe):
            with suppress(ValueError):
                rendered = self.render(conversation._replace(messages=messages), train_on, cue)
                if rendered.fault is None:
                    return rendered
                problem = rendered.fault
        # Parts that are not text stay a list, of which the template's own error says little.
        raise ValueError(find_fault(messages, (), "", probe) or problem)

    def encode(self, rendered: Rendered) -> tuple[NDArray[np.uint32], NDArray[np.bool_]]:
        ids, tokens = self._locator.one(rendered.text, self.selection(rendered.has_aliases), trimmed=False)
        return ids, self._mask(ids, tokens, np.array(rendered.spans, np.int64))

    def encode_many(
        self, batch: Sequence[Rendered], threads: int
    ) -> tuple[NDArray[np.uint32], NDArray[np.int64], NDArray[np.bool_]]:
        """The ids of all, the offsets of each one's, and the mask."""
        parts = [(np.zeros(0, np.uint32), np.zeros(0, np.int64), np.zeros(0, np.bool_))]
        for has_aliases, group in groupby(batch, lambda rendered: rendered.has_aliases):
            texts, spans, *_ = zip(*group, strict=True)
            selection = self.selection(has_aliases)
            ids, offsets, tokens = self._locator.many(Texts(texts), selection, threads, trimmed=False)
            bases, lengths = np.cumsum([0, *map(len, texts[:-1])]), np.diff(offsets)
            bounds = np.fromiter(chain.from_iterable(chain.from_iterable(spans)), np.int64).reshape(-1, 2)
            bounds += bases.repeat(list(map(len, spans)))[:, None]
            shifts = bases.repeat(lengths)
            parts.append((ids, lengths, self._mask(ids, tokens, bounds, shifts)))
        ids, lengths, mask = map(np.concatenate, zip(*parts, strict=True))
        return ids, offsets_of(lengths), mask

    def selection(self, has_aliases: bool) -> Selection:
        return self.specials.aliases if has_aliases else self.specials.everything

    def _mask(
        self, ids: NDArray[np.uint32], tokens: NDArray[np.int64], spans: NDArray[np.int64], shifts: Any = 0
    ) -> NDArray[np.bool_]:
        """True for each token that has a character of a span. `shifts` is where each token's text starts."""
        if not len(spans) or not len(ids):
            return np.zeros(len(ids), np.bool_)
        starts, ends = tokens[:, 0] + shifts, tokens[:, 1] + shifts
        firsts, lasts = ends.searchsorted(spans[:, 0], "right"), starts.searchsorted(spans[:, 1])
        if self._swallowing:  # a header does not join the turn by swallowing its first white space
            at = np.minimum(firsts, len(ids) - 1)
            firsts += np.isin(ids[at], self._swallowing) & (starts[at] < spans[:, 0])
        cuts = np.empty(2 * len(spans) + 2, np.int64)
        cuts[0], cuts[1:-1:2], cuts[2:-1:2], cuts[-1] = 0, firsts, lasts, len(ids)
        np.maximum.accumulate(np.minimum(cuts, len(ids)), out=cuts)
        flags = np.zeros(len(cuts) - 1, np.bool_)
        flags[1::2] = True
        return flags.repeat(cuts[1:] - cuts[:-1])


def _is_tag(text: str) -> bool:
    """Whether an added token that is not special is a marker, and not a word or a run of white space."""
    return len(text) > 2 and not any(end.isalnum() or end.isspace() for end in (text[0], text[-1]))
