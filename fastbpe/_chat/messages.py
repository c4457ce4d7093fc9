"""Checks messages and records, and copies them into the plain data that a template may see."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

Message = dict[str, Any]
ASSISTANT = "assistant"
RECORD_FIELDS = ("messages", "conversations", "prompt", "completion")
OPTION_FIELDS = ("system", "tools", "chat_template_kwargs")
_REASONING = ("reasoning_content", "thinking", "reasoning")
_SHAREGPT_ROLES = {
    "human": "user",
    "user": "user",
    "gpt": ASSISTANT,
    "assistant": ASSISTANT,
    "system": "system",
    "observation": "tool",
    "tool": "tool",
}
# Any other role is most often a misnamed assistant, whose turns would silently go untrained.
_ROLES = frozenset((ASSISTANT, "user", "system", "developer", "tool", "function", "ipython"))


class Conversation(NamedTuple):
    messages: list[Message]
    options: dict[str, Any]  # the template's other variables, such as `tools`
    first_trained: int = 0  # messages before this one belong to the prompt


def plain(value: Any) -> Any:
    """A copy made of JSON's types. The sandbox cannot know which methods of other objects are safe."""
    kind = type(value)
    if kind is str or value is None or kind in (int, float, bool):
        return value
    if kind is dict or isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return (tuple if isinstance(value, tuple) else list)(map(plain, value))
    if isinstance(value, (np.ndarray, np.generic)):
        return plain(value.tolist())
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, (int, float)):
        return int(value) if isinstance(value, int) else float(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):  # pydantic, as in OpenAI's client
        return plain(value.model_dump())
    raise ValueError(f"a template takes only what JSON can hold, not {kind.__name__}")


def checked_messages(messages: Any) -> list[Message]:
    if not isinstance(messages, (list, tuple, np.ndarray)):
        raise ValueError(f"expected a list of messages, not {type(messages).__name__}")
    if not len(messages):
        raise ValueError("the conversation has no messages")
    checked: list[Message] = []
    for message in messages:
        if not (
            type(message) is dict
            and len(message) == 2
            and type(message.get("content")) is type(message.get("role")) is str
            and message["role"] in _ROLES
        ):
            try:
                message = _message(plain(message))
            except ValueError as error:
                raise ValueError(f"message {len(checked)}: {error}") from None
            except RecursionError:
                raise ValueError(f"message {len(checked)} is nested too deeply") from None
        checked.append(message)
    return checked


def _message(given: Any) -> Message:
    if not isinstance(given, dict):
        raise ValueError(f"expected a dict with a role and content, not {type(given).__name__}")
    # As in transformers, a null is an absent key, and reasoning has two names.
    message = {key: value for key, value in given.items() if value is not None}
    if "role" not in message and "from" in message:
        message = _from_sharegpt(message)
    role = message.get("role")
    if not isinstance(role, str) or role not in _ROLES:
        raise ValueError(f"its role must be one of {', '.join(sorted(_ROLES))}, not {role!r}")
    reasoning = next((message[key] for key in _REASONING if key in message), None)
    if reasoning is not None:
        message = {"thinking": reasoning, **message, "reasoning_content": reasoning}
    if not isinstance(message.get("tool_calls", []), (list, tuple)):
        raise ValueError(f"its tool_calls must be a list, not {type(message['tool_calls']).__name__}")
    if message.get("weight", 1) not in (0, 1):
        raise ValueError(f"its weight must be 0 or 1, not {message['weight']!r}")
    if "content" not in message:
        if role in ("user", "system", ASSISTANT) and not (message.keys() & {"tool_calls", *_REASONING}):
            raise ValueError("it has no content")
    elif role in ("user", "system", ASSISTANT) and not isinstance(message["content"], (str, list, tuple)):
        raise ValueError(f"its content must be text or a list, not {type(message['content']).__name__}")
    return message


def _from_sharegpt(turn: Message) -> Message:
    speaker, value = turn["from"], turn.get("value")
    if not isinstance(value, str):
        raise ValueError(f"its value must be text, not {type(value).__name__}")
    rest = {key: item for key, item in turn.items() if key not in ("from", "value")}
    if speaker == "function_call":
        found = _parsed(value, "a function_call")
        calls = found if isinstance(found, list) else [found]
        if not all(isinstance(call, dict) and "name" in call for call in calls):
            raise ValueError("a function_call must have a name and arguments")
        tool_calls = [{"type": "function", "function": call} for call in calls]
        return {"role": ASSISTANT, "content": "", "tool_calls": tool_calls, **rest}
    if not isinstance(speaker, str) or speaker not in _SHAREGPT_ROLES:
        raise ValueError(f"'from' must be one of {', '.join(_SHAREGPT_ROLES)}, not {speaker!r}")
    return {"role": _SHAREGPT_ROLES[speaker], "content": value, **rest}


def _parsed(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{what} is not JSON: {error}") from None


def checked_tools(tools: Any) -> list[dict[str, Any]] | None:
    if tools is None:
        return None
    if not isinstance(tools, (list, tuple, np.ndarray)) or not all(isinstance(t, Mapping) for t in tools):
        raise ValueError(
            "tools must be a list of JSON schemas: transformers.utils.get_json_schema makes one of a function"
        )
    return list(map(plain, tools))


def conversation_of(record: Any, field: str | None = None) -> Conversation:
    """Reads a list of messages, or a record in OpenAI's, ShareGPT's or the prompt and completion form."""
    if type(record) is not dict and not isinstance(record, Mapping):
        return Conversation(checked_messages(record), {})
    first_trained = 0
    messages: Any
    if field is not None:
        messages = record
        for key in [field] if field in record else field.split("."):
            if not isinstance(messages, Mapping) or (messages := messages.get(key)) is None:
                raise ValueError(f"it has no field {field!r}, only {list(record)[:10]}")
    elif (messages := record.get("messages")) is None and (messages := record.get("conversations")) is None:
        if record.get("prompt") is None or record.get("completion") is None:
            raise ValueError(
                f"expected 'messages', 'conversations', or 'prompt' and 'completion', not {list(record)[:10]}"
            )
        prompt = _as_turns(record["prompt"], "user")
        messages, first_trained = [*prompt, *_as_turns(record["completion"], ASSISTANT)], len(prompt)
    messages = checked_messages(_parsed(messages, "its text") if isinstance(messages, str) else messages)
    if isinstance(system := record.get("system"), str) and system and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": system})
        first_trained += bool(first_trained)
    return Conversation(messages, _options_of(record), first_trained)


def _as_turns(value: Any, role: str) -> list[Any]:
    if isinstance(value, (list, tuple, np.ndarray)):
        return list(value)
    return [{"role": role, "content": value}]


def _options_of(record: Mapping[str, Any]) -> dict[str, Any]:
    options, tools = record.get("chat_template_kwargs"), record.get("tools")
    if options is None and tools is None:
        return {}
    if isinstance(options, str):
        options = _parsed(options or "{}", "chat_template_kwargs")
    if not isinstance(options, Mapping | None):
        raise ValueError(f"chat_template_kwargs must be a dict, not {type(options).__name__}")
    options = {key: plain(value) for key, value in (options or {}).items() if value is not None}
    if isinstance(tools, str):
        tools = _parsed(tools or "null", "tools")
    # Datasets say "no tools" with an empty list, for which some templates still explain how to call one.
    return {**options, "tools": checked} if (checked := checked_tools(tools)) else options
