"""Finds where each message's text lies in a rendered conversation.

The conversation is rendered again with a *mark* at both ends of each text. If that differs from the true
rendering by the marks alone, the template has treated both alike, and the marks' places are the *anchors*.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from fastbpe._chat.messages import ASSISTANT, Message

# Letters and digits come through JSON and repr unchanged. They are random, so that no text holds them.
_MARK = "q" + os.urandom(6).hex() + "m"
_MARKS = re.compile(_MARK + r"(\d+)k")
_KEPT_GAPS = 256
_LONGEST_KEPT = 128  # messages

Render = Callable[[Sequence[Message], bool], str]  # with or without the generation prompt


class Anchors(NamedTuple):
    """In the text's order. Anchor 2n opens a text of message n, and anchor 2n + 1 closes one."""

    numbers: Sequence[int]
    positions: Sequence[int]
    blanks: bool = True  # whether empty texts were marked too


def mark(number: int) -> str:
    return f"{_MARK}{number}k"


def unmarked(text: str) -> tuple[str, Anchors]:
    parts = _MARKS.split(text)
    between = parts[::2]
    return "".join(between), Anchors(list(map(int, parts[1::2])), list(accumulate(map(len, between[:-1]))))


def marked(messages: Sequence[Message], keywords: tuple[str, ...], blanks: bool = True) -> list[Message]:
    """Copies with marks. `blanks` marks empty texts too, except the assistant's."""
    copies = []
    for index, message in enumerate(messages):
        if "content" in message:
            blank = blanks and message["role"] != ASSISTANT
            message = {**message, "content": _content(message["content"], 2 * index, keywords, blank)}
        copies.append(message)
    return copies


def _content(content: Any, number: int, keywords: tuple[str, ...], blank: bool) -> Any:
    if isinstance(content, dict):
        if "type" not in content:  # a tool's result, whose values need not be text
            return {f"{key}{mark(number + 1)}": value for key, value in content.items()}
        texts = {k: v for k, v in content.items() if k in ("text", "output") and isinstance(v, str)}
        return content | {key: _content(text, number, keywords, blank) for key, text in texts.items()}
    if isinstance(content, (list, tuple)):
        return [_content(p, number, keywords, blank) if isinstance(p, (dict, str)) else p for p in content]
    text = str(content)
    # The marks go inside whatever the template may trim or look for at the ends.
    core = text.lstrip()
    while keywords and core.startswith(keywords):
        core = core.removeprefix(next(filter(core.startswith, keywords))).lstrip()
    start, core = len(text) - len(core), core.rstrip()
    while keywords and core.endswith(keywords):
        core = core.removesuffix(next(filter(core.endswith, keywords))).rstrip()
    if not core and not blank:
        return content
    return f"{text[:start]}{mark(number)}{core}{mark(number + 1)}{text[start + len(core) :]}"


class AnchorFinder:
    """For one template and set of options. It spares the second rendering where it has seen the same gaps."""

    def __init__(self, keywords: tuple[str, ...]) -> None:
        self._keywords = keywords
        self._gaps: dict[tuple[object, ...], list[str]] = {}  # by roles: the template's text around theirs

    def find(self, messages: Sequence[Message], text: str, cue: bool, render: Render) -> Anchors:
        """The anchors in `text`, which `render` made of these messages."""
        contents = [m.get("content") for m in messages if len(m) == 2]
        key = None
        if len(contents) == len(messages) <= _LONGEST_KEPT and self._are_plain(contents):
            key = cue, *[message["role"] for message in messages]
            if gaps := self._gaps.get(key):
                pieces: list[Any] = [None] * (2 * len(gaps) - 1)
                pieces[::2], pieces[1::2] = gaps, contents
                if "".join(pieces) == text:
                    return Anchors(range(len(pieces) - 1), list(accumulate(map(len, pieces[:-1]))))
        anchors = self._by_marks(messages, text, cue, render)
        if key and anchors.numbers == list(range(2 * len(messages))):
            if len(self._gaps) >= _KEPT_GAPS:
                self._gaps.clear()
            bounds = [0, *anchors.positions, len(text)]
            self._gaps[key] = [text[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=True)]
        return anchors

    def _are_plain(self, contents: list[Any]) -> bool:
        """Whether all are texts whose marks would go at their very ends."""
        words = self._keywords
        for text in contents:
            if type(text) is not str or not text or text[0].isspace() or text[-1].isspace():
                return False
            if words and (text.startswith(words) or text.endswith(words)):
                return False
        return True

    def _by_marks(self, messages: Sequence[Message], text: str, cue: bool, render: Render) -> Anchors:
        for blanks in (True, False):
            try:
                again, anchors = unmarked(render(marked(messages, self._keywords, blanks), cue))
            except ValueError:
                continue
            if again == text:
                return anchors._replace(blanks=blanks)
        raise ValueError("the template rewrites the messages' text in a way that cannot be followed")
