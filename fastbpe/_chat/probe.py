"""How a template opens and closes the assistant's turn, as a question and its answer show."""

from __future__ import annotations

import re
from contextlib import suppress
from os.path import commonprefix
from typing import Any, NamedTuple

from fastbpe._chat.anchors import Render, marked, unmarked
from fastbpe._chat.messages import ASSISTANT, Message


class Probe(NamedTuple):
    """The examples are Qwen3.5's. A *marker* is a piece of the template's syntax, such as <|im_end|>."""

    in_parts: bool  # it takes content only as a list of parts
    takes_parts: bool  # it writes the text of such a list
    cue: str  # the generation prompt: "<|im_start|>assistant\n<think>\n"
    header: str  # as much of the cue as every turn has: "<|im_start|>assistant\n"
    has_cue: bool  # if not, the header stands in for it
    ending: str  # what follows an answer that ends the conversation: "<|im_end|>\n"
    closing: str  # what follows one that does not, up to the end of its stop marker: "<|im_end|>"
    stops: tuple[str, ...]  # the stop markers of both
    stop_opens_next: bool  # a turn has no end of its own, and the model stops at the next role's marker


def stand_in(role: str, in_parts: bool) -> Message:
    content: Any = [{"type": "text", "text": "x"}] if in_parts else "x"
    return {"role": role, "content": content}


def shared_length(first: str, second: str, markers: re.Pattern[str]) -> int:
    """The length of the texts' common start, without any marker that they share only a part of."""
    length = len(commonprefix([first, second]))  # noqa: RUF071
    return next((m.start() for m in markers.finditer(first) if m.start() < length < m.end()), length)


def probe_template(render: Render, markers: re.Pattern[str]) -> Probe:
    problem = "it does not write the messages' text"
    for in_parts in (False, True):
        try:
            if probe := _ask(render, markers, in_parts):
                return probe
        except ValueError as error:
            problem = str(error)
    raise ValueError(f"the template's turns cannot be told apart: {problem}")


def _ask(render: Render, markers: re.Pattern[str], in_parts: bool) -> Probe | None:
    messages = marked([stand_in(role, in_parts) for role in ("user", ASSISTANT, "user")], ())

    def gaps(count: int, cue: bool, **more: str) -> list[str] | None:
        """The text around the first messages' own, if each is there once and in order."""
        text, (numbers, positions, _) = unmarked(
            render([*messages[: count - 1], messages[count - 1] | more], cue)
        )
        bounds = [0, *positions, len(text)]
        found = [text[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=False)]
        return found if numbers == list(range(2 * count)) else None

    whole, ended, prompt, bare = gaps(3, False), gaps(2, False), gaps(1, True), gaps(1, False)
    if not (whole and ended and prompt and bare):
        return None
    answers = [whole[1]]
    with suppress(ValueError):
        answers += (gaps(2, False, reasoning_content="x", thinking="x") or [])[1:2]
    # A template that always ends with a generation prompt starts it as it does the first header.
    openers = markers.findall(whole[0]) if prompt == bare else []
    return Probe(
        in_parts,
        in_parts or _takes_parts(render),
        *_opening(prompt[1], bare[1], answers, markers),
        ended[2],
        *_closing(whole[2], ended[2], openers, markers),
    )


def _takes_parts(render: Render) -> bool:
    try:
        as_text, in_parts = ([stand_in(role, form) for role in ("user", ASSISTANT)] for form in (False, True))
        return render(as_text, False).split() == render(in_parts, False).split()
    except ValueError:
        return False


def _opening(prompt: str, bare: str, answers: list[str], markers: re.Pattern[str]) -> tuple[str, str, bool]:
    """From what follows a question: with the generation prompt, without it, and before answers."""
    answered = answers[0]
    base = shared_length(prompt, bare, markers)
    if not prompt[base:].strip():
        header = answered[shared_length(answered, prompt, markers) :]
        return (header, header, False) if header.strip() else ("", "", True)
    length = min(shared_length(prompt, answer, markers) for answer in answers)
    cue, header, rest = prompt[base:], prompt[base:length], prompt[length:]
    if not header.strip() or (rest and not rest[0].isspace() and not markers.match(rest)):
        raise ValueError(f"its generation prompt is {cue!r}, but an answer follows {answered!r}")
    # An empty <think></think> is not the start of the block that the prompt leaves open.
    if rest and (tag := re.match(r"</(\w+>)", answered[length:])):
        header = header.removesuffix(f"<{tag[1]}") or header
    return cue, header, True


def _closing(
    middle: str, last: str, openers: list[str], markers: re.Pattern[str]
) -> tuple[str, tuple[str, ...], bool]:
    """From what follows an answer: before the next question, and at the conversation's end."""
    found = list(markers.finditer(middle, 0, shared_length(middle, last, markers)))
    found = found[: next((i for i, marker in enumerate(found) if i and marker[0] in openers), len(found))]
    if found:
        return middle[: found[-1].end()], (found[-1][0],), False
    following, final = markers.search(middle), markers.search(last)
    if following is None or middle[: following.start()].strip():
        return "", (final[0],) if final else (), False
    return middle[: following.end()], (following[0], final[0]) if final else (following[0],), final is None
