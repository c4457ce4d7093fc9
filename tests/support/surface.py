"""The public names, signatures and command-line flags, as plain data.

At a release, record them with: python -m tests.support.surface > tests/data/public-surface.json
"""

import argparse
import inspect
import json

import fastbpe
import fastbpe.torch
from fastbpe._cli import _parser

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
PROTOCOLS = ("__bool__", "__call__", "__getitem__", "__iter__", "__len__")


def signature(function):
    """Each parameter as "name KIND default". None if a compiled function does not tell."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [f"{p.name} {p.kind.name} {'' if p.default is p.empty else repr(p.default)}" for p in parameters]


def members(name, kind, instance=None):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("fastbpe")]
    names = {member for base in ours for member in vars(base)} | set(getattr(instance, "__dict__", ()))
    for member in sorted(names):
        if not member.startswith("_") or member in PROTOCOLS:
            value = getattr(kind, member, None)
            yield f"{name}.{member}", signature(value) if callable(value) else None


def python_names():
    ranks = {bytes([byte]): byte for byte in range(256)}
    enc = fastbpe.Encoding("bytes", pat_str=".", mergeable_ranks=ranks, special_tokens={})
    prompts = fastbpe.PromptEncoder(enc)
    # Instances show the attributes that a class does not, and the types that only come as results.
    instances = {
        "Encoding": enc,
        "Corpus": fastbpe.Corpus(__file__),
        "PromptEncoder": prompts,
        "encode_flat()": enc.encode_flat([]),
        "cache_info()": enc.cache_info(),
        "decode_stream()": enc.decode_stream(),
        "PromptEncoder.cache_info()": prompts.cache_info(),
    }
    values = {name: getattr(fastbpe, name) for name in fastbpe.__all__}
    values |= {f"torch.{name}": getattr(fastbpe.torch, name) for name in fastbpe.torch.__all__}
    found = {name: signature(value) for name, value in values.items()}
    kinds = {name: value for name, value in values.items() if isinstance(value, type)}
    for name, kind in (kinds | {name: type(value) for name, value in instances.items()}).items():
        found.update(members(name, kind, instances.get(name)))
    return found


def flags(parser, prefix="fastbpe"):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from flags(command, f"{prefix} {name}")
            continue
        for flag in action.option_strings or [action.dest]:
            about = {"nargs": action.nargs, "default": repr(action.default), "required": action.required}
            yield f"{prefix} {flag}", about | {"choices": action.choices and list(action.choices)}


def current():
    return {"python": python_names(), "commands": dict(flags(_parser()))}


def signature_breaks(old, new):
    """The ways in which a call that fitted the old parameters may not fit the new."""
    if old is None:
        return
    before, after = ([parameter.split(" ", 2) for parameter in each] for each in (old, new or []))
    now = {name: (place, kind, default) for place, (name, kind, default) in enumerate(after)}
    for place, (name, kind, default) in enumerate(before):
        if name not in now:
            yield f"{name} is gone"
            continue
        new_place, new_kind, new_default = now.pop(name)
        if new_kind not in (kind, "POSITIONAL_OR_KEYWORD") or (kind in POSITIONAL and place != new_place):
            yield f"{name} is passed in another way"
        if default and default != new_default:
            yield f"{name} has another default"
    for name, (_, kind, default) in now.items():
        if not default and not kind.startswith("VAR"):
            yield f"{name} is new and required"


def flag_breaks(old, new):
    became_optional = old["required"] and (old["nargs"], new["nargs"]) == (None, "?")
    keys = ("default",) if became_optional else ("nargs", "default")
    yield from (f"it has another {key}" for key in keys if old[key] != new[key])
    if new["required"] > old["required"]:
        yield "it is now required"
    if new["choices"] and not (old["choices"] and set(old["choices"]) <= set(new["choices"])):
        yield "it has fewer choices"


def breaks(old, new):
    found = [f"{name} is gone" for part in old for name in old[part] if name not in new[part]]
    for part, compare in (("python", signature_breaks), ("commands", flag_breaks)):
        for name in old[part].keys() & new[part].keys():
            found += [f"{name}: {problem}" for problem in compare(old[part][name], new[part][name])]
    added = new["commands"].keys() - old["commands"].keys()
    for flag in added:
        if new["commands"][flag]["required"] and f"{flag.rpartition(' ')[0]} --help" in old["commands"]:
            found.append(f"{flag} is new and required")
    return sorted(found)


if __name__ == "__main__":
    parts = (
        f'"{part}": {{\n' + ",\n".join(json.dumps({k: v})[1:-1] for k, v in sorted(entries.items())) + "\n}"
        for part, entries in current().items()
    )
    print("{" + ",\n".join(parts) + "}")
