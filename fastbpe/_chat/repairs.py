"""Data in a form that a template does not expect, which it may garble or drop without an error."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from fastbpe._chat.messages import Message
from fastbpe._chat.probe import Probe


def find_fault(messages: Sequence[Message], chosen: Sequence[int], said: str, probe: Probe) -> str | None:
    """`said` is the text that would be trained on for the chosen messages."""
    for index, message in enumerate(messages):
        if isinstance(message.get("content"), (list, tuple)) and not probe.takes_parts:
            return f"message {index}: the template takes content as text, not as a list"
        if isinstance(message.get("content"), str) and message["content"] and probe.in_parts:
            return f"message {index}: the template takes content as a list, not as text"
    for index in chosen:
        for call in map(_function, messages[index].get("tool_calls", ())):
            name, arguments = call.get("name"), call.get("arguments")
            if isinstance(name, str) and name not in said:
                return f"message {index}: the template leaves out its call of {name!r}"
            if isinstance(arguments, str) and json.dumps(arguments, ensure_ascii=False) in said:
                return f"message {index}: the template quotes its call's arguments, which are not a dict"
    return None


def repairs(messages: list[Message], probe: Probe) -> Iterator[list[Message]]:
    """The same conversation in other forms, the least changed first."""
    fitted = [_with_content(message, probe) for message in messages]
    filled = [{"content": "", **message} for message in fitted]
    tried = [messages]
    for form in (fitted, filled):
        for kind in (None, dict, str):
            repaired = [_with_arguments(message, kind) for message in form]
            if repaired not in tried:
                tried.append(repaired)
                yield repaired


def _function(call: Any) -> dict[str, Any]:
    found = call.get("function", call) if isinstance(call, dict) else None
    return found if isinstance(found, dict) else {}


def _with_content(message: Message, probe: Probe) -> Message:
    content = message.get("content")
    if isinstance(content, str) and probe.in_parts:
        return message | {"content": [{"type": "text", "text": content}]}
    if isinstance(content, (list, tuple)) and not probe.takes_parts:
        texts: list[Any] = [part.get("text") if isinstance(part, dict) else part for part in content]
        if all(isinstance(text, str) for text in texts):
            return message | {"content": "".join(texts)}
    return message


def _with_arguments(message: Message, kind: type | None) -> Message:
    if kind is None or not message.get("tool_calls"):
        return message
    calls = []
    for call in message["tool_calls"]:
        function = _function(call)
        arguments = function.get("arguments")
        if kind is str and isinstance(arguments, dict):
            arguments = json.dumps(arguments, ensure_ascii=False)
        elif kind is dict and isinstance(arguments, str):
            with suppress(ValueError, RecursionError):
                arguments = json.loads(arguments or "{}")
        if arguments is not None:
            function = function | {"arguments": arguments}
            call = call | {"function": function} if "function" in call else function
        calls.append(call)
    return message | {"tool_calls": calls}
