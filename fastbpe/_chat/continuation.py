"""The ids that lead from a sampled reply, through new messages, to the next prompt.

The reply is never rendered. A stand-in takes its place in a short conversation, and what the template writes
after the stand-in is what must follow the reply.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastbpe._chat.messages import ASSISTANT, Conversation, Message
from fastbpe._chat.probe import stand_in
from fastbpe._chat.renderer import Renderer
from fastbpe._encoding import encoding_internals
from fastbpe._util.text import repaired

if TYPE_CHECKING:
    from numpy.typing import NDArray

Exchanges = Sequence[list[Message]]  # the messages that came after each reply
_NO_NAME = "fastbpe_unnamed_tool"
_RESULTS = ("tool", "function", "ipython")


class _Sequel(NamedTuple):
    closing: str  # what ends the reply's turn
    text: str  # the rest, with escapes
    escaped: bool


class Continuation:
    def __init__(self, renderer: Renderer, opening: list[Message], options: dict[str, Any]) -> None:
        self._renderer, self._opening, self._options = renderer, opening, options
        self._turns = renderer.turns(options)
        self._probe = self._turns.probe
        roles = [message["role"] for message in opening]
        self._context = opening[: roles.index("user") + 1] if "user" in roles else opening
        self._is_uniform: dict[tuple[str, ...], bool] = {}

    def ids(
        self, reply_end: list[int], messages: list[Message], history: Callable[[], Exchanges]
    ) -> NDArray[np.uint32]:
        """`reply_end` is the reply's last ids."""
        sequel = self._sequel(messages, history)
        # The encoder sees what stands before the new text, since the start of a text may get a prefix.
        lead = "x" + sequel.closing
        text, known = lead + sequel.text, 1 + self._written(reply_end, sequel)
        if sequel.escaped:
            text, ((_, known),) = self._renderer.specials.aliased(text, [(0, known)])
        text, selection = repaired(text), self._renderer.selection(sequel.escaped)
        internals = encoding_internals(self._renderer.encoding)
        ids, tokens = internals.locator.one(text, selection, trimmed=False)
        first = int(tokens[:, 0].searchsorted(known))
        if first and text[known : tokens[first - 1, 1]].strip():
            return internals.router.encode_array(text[known:], selection)
        return ids[first:]

    def is_padded(self, reply_end: list[int], pad: str | None) -> bool:
        """Whether padding follows the reply's stop token, as in a batch from `generate`."""
        return (
            pad is not None
            and self._ends_with(reply_end, pad)
            and any(self._ends_with(reply_end[:-1], stop) for stop in (pad, *self._probe.stops))
        )

    def has_ended(self, reply_end: list[int]) -> bool:
        """Whether it has the stop marker of a last turn. gpt-oss's other one also ends reasoning."""
        return any(self._ends_with(reply_end, stop) for stop in self._probe.stops[-1:])

    def _written(self, reply_end: list[int], sequel: _Sequel) -> int:
        """How much of the closing the model has written itself."""
        markers, probe = self._turns.markers, self._probe
        for marker in reversed(list(markers.finditer(sequel.closing))):
            if self._ends_with(reply_end, marker[0]):
                return marker.end()
        # Another stop marker will do, unless this one is also the start of the next message.
        opens_next = probe.stop_opens_next or not markers.match(sequel.text.lstrip())
        has_stop = any(self._ends_with(reply_end, stop) for stop in probe.stops)
        return len(sequel.closing) if has_stop and not opens_next else 0

    def _ends_with(self, ids: list[int], marker: str) -> bool:
        encoding = self._renderer.encoding
        if (token := self._renderer.added_ids.get(marker)) is not None:
            return ids[-1:] == [token]
        return encoding.decode(ids, unknown="skip").endswith(marker)

    def _sequel(self, messages: list[Message], history: Callable[[], Exchanges]) -> _Sequel:
        roles = tuple(message["role"] for message in messages)
        if self._is_uniform.get(roles, True):
            sequel = self._after(self._context, [messages])
            if roles not in self._is_uniform:
                try:
                    self._is_uniform[roles] = sequel == self._after(self._context, [messages, messages])
                except ValueError:
                    self._is_uniform[roles] = False
            if self._is_uniform[roles]:
                return sequel
        # The template numbers its turns, or treats the first of a kind specially.
        return self._after(self._opening, [*history(), messages])

    def _after(self, opening: list[Message], exchanges: Exchanges) -> _Sequel:
        """Templates take a call's arguments as a dict, or as JSON text."""
        try:
            return self._rendered(opening, exchanges, {})
        except ValueError as error:
            try:
                return self._rendered(opening, exchanges, "{}")
            except ValueError:
                raise ValueError(f"the conversation cannot be continued: {error}") from None

    def _rendered(self, opening: list[Message], exchanges: Exchanges, arguments: object) -> _Sequel:
        messages = list(opening)
        for exchange in exchanges:
            reply = len(messages)
            messages += [self._stand_in(exchange, arguments), *exchange]
        escaped = self._renderer.specials.escaped(Conversation(messages, self._options))
        messages, options = escaped[:2] if escaped else (messages, self._options)
        render = self._renderer.bound(options)
        text = render(messages, True)
        anchors = self._turns.finder.find(messages, text, True, render)
        start, end = self._turns.spans(messages, [reply], text, anchors, render)[-1]
        later = {
            n >> 1 for n, position in zip(anchors.numbers, anchors.positions, strict=True) if position >= end
        }
        if repeated := [index for index in later if index < reply]:
            raise ValueError(f"the template moves the {messages[min(repeated)]['role']} message to the end")
        for index, message in enumerate(messages[reply + 1 :], reply + 1):
            if index not in later and isinstance(message.get("content"), str) and message["content"].strip():
                raise ValueError(f"the template does not put a {message['role']} message after a reply")
        if _NO_NAME in text[end:]:
            raise ValueError("the template writes the tool's name with its result: give the message a 'name'")
        closing = self._probe.closing
        if not text.endswith(closing, start, end):
            closing = "".join(self._turns.markers.findall(text, start, end)[-1:])
        return _Sequel(closing, text[end:], escaped is not None)

    def _stand_in(self, exchange: list[Message], arguments: object) -> Message:
        calls = [
            {
                "type": "function",
                "function": {"name": message.get("name", _NO_NAME), "arguments": arguments},
                **({"id": message["tool_call_id"]} if "tool_call_id" in message else {}),
            }
            for message in exchange
            if message["role"] in _RESULTS
        ]
        reply = stand_in(ASSISTANT, self._probe.in_parts)
        if exchange[0]["role"] in _RESULTS:
            reply.update(content=reply["content"] if self._probe.in_parts else "", tool_calls=calls)
        return reply
