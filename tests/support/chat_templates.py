"""The chat templates that TRL ships, a tokenizer that has their markers, and conversations for them."""

import functools
import json
import re

import fastbpe
from tests.support import vocabularies
from tests.support.wheels import wheel

SMOLLM2 = vocabularies.ON_THE_HUB["smollm2"]
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": "TOOLDOC",
            "parameters": {
                "type": "object",
                "properties": {"city": {"type": "string", "description": "TOOLDOC"}},
                "required": ["city"],
            },
        },
    }
]


@functools.cache
def _templates():
    with wheel("trl==1.20.0") as archive:
        files = [re.fullmatch(r"trl/chat_templates/(\w+)\.jinja", name) for name in archive.namelist()]
        return {file[1]: archive.read(file[0]).decode() for file in files if file}


def stock_names():
    return sorted(name for name in _templates() if not name.endswith("_training"))


def template(name):
    return _templates()[name]


def marked_template(name):
    """TRL's version with `{% generation %}` marks, or else the template itself if it has them."""
    found = _templates().get(f"{name}_training", template(name))
    return found if "endgeneration" in found else None


@functools.cache
def tokenizer():
    """SmolLM2's, with every template's markers. Those with a bar in them are special, as is usual."""
    from tokenizers import AddedToken
    from transformers import AutoTokenizer

    pattern = r"<[|｜][\w▁]+[|｜]?>|<\w+\|>|\[/?[A-Z_]{4,}\]|</?(?:think|tool_call|\w+_of_\w+|s)>"
    markers = sorted(set(re.findall(pattern, "\n".join(_templates().values()))))
    made = AutoTokenizer.from_pretrained(SMOLLM2)
    plain = ("<think>", "</think>", "<tool_call>", "</tool_call>")
    made.add_tokens([AddedToken(text, special=text not in plain, normalized=False) for text in markers])
    made.add_special_tokens({"bos_token": "<|bos|>", "eos_token": "<|eos|>"})
    return made


@functools.cache
def encoding():
    return fastbpe.load(tokenizer())


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **more):
    return {"role": "assistant", "content": text, **more}


def _calls(cities, as_text):
    arguments = [{"city": city, "days": 3} for city in cities]
    return [
        {
            "id": f"call0000{city[-1]}",
            "type": "function",
            "function": {"name": "weather", "arguments": json.dumps(given) if as_text else given},
        }
        for city, given in zip(cities, arguments, strict=True)
    ]


def result(text, number=1):
    return {"role": "tool", "name": "weather", "tool_call_id": f"call0000{number}", "content": text}


def conversations(template_name):
    """By kind: messages and options. The assistant's words hold SAID, and all others' HEARD."""
    system = {"role": "system", "content": "HEARD0 be brief."}
    first, second = user("HEARD1 café?"), user('HEARD2 and "then"\n\nwhat?')
    turns = [first, assistant("SAID1 naïve 中文."), second, assistant("SAID2\nthe end")]
    thought = [
        first,
        assistant("SAID1", reasoning_content="SAID3 hmm"),
        second,
        assistant("SAID2", reasoning_content="SAID4 so"),
    ]
    found = {
        "one turn": (turns[:2], {}),
        "system": ([system, *turns], {}),
        "padded": ([m | {"content": f" \n{m['content']} \n"} for m in turns], {}),
        "same words": ([user("HEARD"), assistant("SAID"), user("HEARD"), assistant("SAID")], {}),
        "ends with a question": (turns[:3], {"add_generation_prompt": True}),
        "greeting": (turns[1:], {}),
        "two answers": ([*turns[:2], turns[3], second, assistant("SAID5")], {}),
        "reasoning": (thought, {}),
        "thinking on": (thought, {"enable_thinking": True, "thinking": True}),
        "thinking off": (turns, {"enable_thinking": False}),
        "inline reasoning": (
            [
                m if m in (first, second) else assistant(f"<think>\nSAID6\n</think>\n\n{m['content']}")
                for m in turns
            ],
            {},
        ),
    }
    for as_text, form in ((False, ""), (True, " as text")):
        one, two = _calls(["SAID1"], as_text), _calls(["SAID1", "SAID2"], as_text)
        rounds = {
            "call": [first, assistant("", tool_calls=one)],
            "result": [system, first, assistant("", tool_calls=one), result("HEARD3"), *turns[1:]],
            "no content": [first, assistant(None, tool_calls=one), result("HEARD3"), turns[3]],
            "empty result": [first, assistant("", tool_calls=one), result(""), turns[3]],
            "text and call": [first, assistant("SAID7", tool_calls=one), result("HEARD3"), *turns[1:]],
            "two calls": [
                first,
                assistant("", tool_calls=two),
                result("HEARD3"),
                result("HEARD4", 2),
                turns[3],
            ],
            "two rounds": [
                first,
                assistant("", tool_calls=one, reasoning_content="SAID8"),
                result('{"HEARD3": 1}'),
                assistant("", tool_calls=two[1:], reasoning_content="SAID9"),
                result("HEARD4", 2),
                thought[3],
            ],
        }
        found |= {name + form: (messages, {"tools": TOOLS}) for name, messages in rounds.items()}
    if template_name.startswith(("idefics", "smolvlm", "llava")):
        return {kind: (_in_parts(messages), options) for kind, (messages, options) in found.items()}
    return found


def _in_parts(messages):
    """With content as a list of parts, which some templates need."""
    return [
        m | {"content": [{"type": "text", "text": m["content"]}]} if m["content"] is not None else m
        for m in messages
    ]
