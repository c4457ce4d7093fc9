"""Finds what the assistant writes in a rendered conversation, by asking the template itself.

A turn starts where the prompt for it ends, and it ends with the stop marker that the template closes such a
turn with. Both are looked for between anchors, so it does not matter how other turns are rewritten.

    <|im_start|>user⏎Hi<|im_end|>⏎<|im_start|>assistant⏎Hello<|im_end|>⏎<|im_start|>user⏎Bye
                       ^ anchor                         ^ start        ^ end             ^ anchor
                       └───── the prompt's tail ────────┘
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from fastbpe._chat.anchors import AnchorFinder, Anchors, Render, marked, unmarked
from fastbpe._chat.messages import ASSISTANT, Message
from fastbpe._chat.probe import Probe, probe_template, shared_length
from fastbpe._util.lazy import cached_property

Span = tuple[int, int]


class _Tail(NamedTuple):
    """A prompt, from its last anchor on."""

    whole: str
    to_header: str  # without what it fills in after the header, such as "<think>", which a turn may lack


class Turns:
    """The turns of one template with one set of options. It remembers what it has asked the template."""

    def __init__(self, keywords: tuple[str, ...], markers: re.Pattern[str], render: Render) -> None:
        self.keywords, self.markers, self._render = keywords, markers, render
        self.tails: dict[tuple[str, str, int], _Tail] = {}
        self.call_stops: tuple[str, ...] = ()
        self.finder = AnchorFinder(keywords)

    @cached_property
    def probe(self) -> Probe:
        return probe_template(self._render, self.markers)

    def spans(
        self, messages: Sequence[Message], chosen: Sequence[int], text: str, anchors: Anchors, render: Render
    ) -> list[Span]:
        """The characters of `text` that the chosen messages, all the assistant's, stand for. In order."""
        search = _Search(self, messages, text, anchors, render)
        found: list[Span] = []
        for index in chosen:
            try:
                found += search.turn(index)
            except ValueError as error:
                raise ValueError(
                    f"cannot tell what the assistant writes in message {index}: {error}"
                ) from None
        spans, done = [], 0
        for start, end in sorted(found):
            if max(start, done) < end:
                spans.append((max(start, done), end))
                done = end
        return spans


class _Search:
    """Within one conversation. An `index` is a message's, and an `anchor` is a place in their order."""

    def __init__(
        self, turns: Turns, messages: Sequence[Message], text: str, anchors: Anchors, render: Render
    ) -> None:
        self.turns, self.messages, self.text, self.render = turns, messages, text, render
        self.probe, self.numbers, self.positions = turns.probe, anchors.numbers, anchors.positions
        self.blanks = anchors.blanks
        self.owners = [number >> 1 for number in anchors.numbers]
        self.last_anchor = dict(zip(self.owners, range(len(self.owners)), strict=True))
        # A keyword in a prompt, such as "/no_think", can change how later prompts end.
        self.usual = True
        if turns.keywords:
            heard = "".join([str(m.get("content")) for m in messages if m["role"] != ASSISTANT])
            self.usual = not any(word in heard for word in turns.keywords if len(word) > 2)

    def turn(self, index: int) -> list[Span]:
        anchor = self._anchor_before(index)
        start = self._first_start(index) if anchor < 0 else self._start(index, anchor)
        after = self._past(index, anchor + 1)
        if start > self._limit(after):
            raise ValueError("the prompt for it holds a later message")
        spans = [(start, self._end(index, start, after))]
        # A template may put the text that comes with tool calls after their results.
        if self.last_anchor.get(index, -1) >= after:
            first = self.owners.index(index, after)
            after = self._past(index, first)
            if self.last_anchor[index] >= after or not self.messages[index].get("tool_calls"):
                raise ValueError("the template mixes it with other messages")
            spans.append((self.positions[first], self._end_of_text(after, True)))
        return spans

    def _anchor_before(self, index: int) -> int:
        """The last anchor of the prompt for a turn, or -1."""
        earlier = index - 1
        while earlier >= 0 and earlier not in self.last_anchor:
            earlier -= 1
        anchor, owners = self.last_anchor.get(earlier, -1), self.owners
        if anchor > self.last_anchor.get(index, anchor):
            raise ValueError("the template puts it before an earlier message")
        while anchor + 1 < len(owners) and owners[anchor + 1] < index:
            anchor += 1
        return anchor

    def _past(self, index: int, anchor: int) -> int:
        """The first anchor from this one on that is not the message's own."""
        while anchor < len(self.owners) and self.owners[anchor] == index:
            anchor += 1
        return anchor

    def _limit(self, anchor: int) -> int:
        return self.positions[anchor] if anchor < len(self.positions) else len(self.text)

    def _after_cue(self, position: int) -> int:
        probe = self.probe
        return position + len(probe.cue if self.text.startswith(probe.cue, position) else probe.header)

    def _first_start(self, index: int) -> int:
        """The start of a turn with no text before it, for which most templates cannot write a prompt."""
        if self.owners[:1] != [index]:
            raise ValueError("neither it nor any message before it has text")
        found = self.text.rfind(self.probe.header, 0, self.positions[0])
        if found < 0:
            raise ValueError("it lacks the header that the generation prompt has")
        return self._after_cue(found)

    def _start(self, index: int, anchor: int) -> int:
        owner, position, text = self.owners[anchor], self.positions[anchor], self.text
        key = self.messages[owner]["role"], self.messages[index - 1]["role"], index - owner
        tail = self.turns.tails.get(key) if self.usual else None
        if tail is None or not text.startswith(tail.to_header, position):
            tail = self._ask_for_tail(index, anchor)
            if self.usual and index - owner < 4:
                self.turns.tails[key] = tail
        header = self.probe.header
        for known in tail:
            if text.startswith(known, position):
                start = position + len(known)
                # After a tool's result, the prompt may lack a header that the conversation has.
                return (
                    self._after_cue(start)
                    if header not in known and text.startswith(header, start)
                    else start
                )
        if key[0] == ASSISTANT and index - 1 in self.last_anchor:  # a turn that was last was closed otherwise
            found = text.find(header, position, self._limit(anchor + 1))
            return position if found < 0 else self._after_cue(found)
        raise ValueError(
            f"its prompt ends with {tail.whole[-80:]!r}, where the conversation has "
            f"{text[position : position + len(tail.whole)][-80:]!r}"
        )

    def _ask_for_tail(self, index: int, anchor: int) -> _Tail:
        probe, markers = self.probe, self.turns.markers
        prompt, bare = (self._tail(index, cue, self.numbers[anchor]) for cue in (True, False))
        if not probe.has_cue:
            prompt = prompt[: shared_length(prompt, self.text[self.positions[anchor] :], markers)] + probe.cue
            return _Tail(prompt, prompt)
        base = shared_length(prompt, bare, markers)
        if (found := prompt.find(probe.header, base)) >= 0:
            return _Tail(prompt, prompt[: found + len(probe.header)])
        return _Tail(prompt, prompt if self.messages[index - 1]["role"] == "user" else prompt[:base])

    def _tail(self, count: int, cue: bool, number: int) -> str:
        messages = marked(self.messages[:count], self.turns.keywords, self.blanks)
        text, anchors = unmarked(self.render(messages, cue))
        position = dict(zip(anchors.numbers, anchors.positions, strict=True)).get(number)
        if position is None:
            raise ValueError("its prompt lacks the message before it")
        return text[position:]

    def _end(self, index: int, start: int, after: int) -> int:
        """`after` is the first anchor of a later message."""
        calls = self.messages[index].get("tool_calls")
        if not calls and self.owners[after - 1] == index:
            # A template may join two of the assistant's messages into one turn.
            joined = after < len(self.owners) and self.messages[self.owners[after]]["role"] == ASSISTANT
            end = self._end_of_text(after, joined)
        else:
            end = self._last_stop(index, max(start, self.positions[after - 1]), after, bool(calls))
        # Some templates add an EOS to the conversation's last stop marker.
        if index + 1 == len(self.messages) and (rest := self.text[end:].strip()):
            is_eos = self.turns.markers.fullmatch(rest) and rest in self.probe.ending and self.probe.cue
            return len(self.text.rstrip()) if is_eos else end
        return end

    def _end_of_text(self, after: int, may_run_on: bool) -> int:
        """The end of the first stop marker between the anchor before `after` and that one."""
        low, high, probe = self.positions[after - 1], self._limit(after), self.probe
        ends = [found + len(stop) for stop in probe.stops if (found := self.text.find(stop, low, high)) >= 0]
        if probe.stop_opens_next and not ends:
            marker = self.turns.markers.search(self.text, low, high)
            return high if marker is None else low if may_run_on else marker.end()
        if not ends and probe.stops and not may_run_on:
            raise ValueError(f"it does not end with {' or '.join(probe.stops)}")
        return min(ends, default=low)

    def _last_stop(self, index: int, low: int, after: int, calls: bool) -> int:
        """The end of a turn that does not end with text. It may have a stop marker for each of its parts."""
        text, high, stops = self.text, self._limit(after), self.probe.stops
        if self.probe.stop_opens_next and index + 1 == len(self.messages) and high == len(text):
            return len(text.removesuffix(self.probe.cue))
        if calls:
            stops = self.turns.call_stops
            if not any(text.find(stop, low, high) >= 0 for stop in stops):
                stops = self._ask_for_call_stops(index, low, high)
        ends = [found + len(stop) for stop in stops if (found := text.rfind(stop, low, high)) >= 0]
        if not ends:
            if stops or calls:
                raise ValueError(f"it does not end with {' or '.join(stops) or 'a marker'}")
            return low
        is_bounded = index + 1 == len(self.messages) or self.owners[after : after + 1] == [index + 1]
        if not is_bounded and sum(text.count(stop, low, high) for stop in stops) > 1:
            raise ValueError("the next message has no text by which to find its end")
        return max(ends)

    def _ask_for_call_stops(self, index: int, low: int, high: int) -> tuple[str, ...]:
        """A turn with tool calls ends as any other does, or with a marker of its own."""
        text, probe = self.render(self.messages[: index + 1], False).rstrip(), self.probe
        stops: tuple[str, ...]
        if probe.stop_opens_next:
            written = self.text.rfind(text[-16:], max(low - 16, 0), high)
            found = self.turns.markers.search(self.text, written + 16, high) if written >= 0 else None
            stops = (found[0],) if found else ()
        elif text.endswith(probe.ending.strip()) or text.endswith(probe.stops):
            stops = probe.stops
        else:
            stops = tuple(self.turns.markers.findall(text[-64:])[-1:])
        # A template that leaves some calls unclosed must not decide how all others end.
        if probe.stop_opens_next or stops == probe.stops:
            self.turns.call_stops = stops
            return stops
        self.turns.call_stops = (*probe.stops, *stops)
        return self.turns.call_stops
