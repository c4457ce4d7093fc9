"""Reads a tokenizer.json's steps: normalizer, pre-tokenizer, post-processor and decoder."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, TypeVar, cast, get_args

from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._vocabulary import steps
from fastbpe._vocabulary.fields import checked, field

T = TypeVar("T")
Fields = dict[str, Any]


class PostProcessor(NamedTuple):
    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()
    trim_offsets: bool = False
    trim_keeps_prefix: bool = False
    bos_id: int | None = None
    eos_id: int | None = None


def _flattened(
    component: object, role: str, list_key: str, readers: Mapping[str, Callable[[Fields, str], T]]
) -> Iterator[T]:
    if component is None:
        return
    kind = field(component, "type", str, f"the {role}")
    if kind == "Sequence":
        for member in field(component, list_key, list, f"the {role} Sequence"):
            yield from _flattened(member, role, list_key, readers)
    elif kind in readers:
        yield readers[kind](cast(Fields, component), f"the {kind} {role}")
    else:
        raise UnsupportedError(f"the {role} {kind!r} is not supported; {', '.join(readers)} and Sequence are")


def _pattern(fields: Fields, where: str) -> tuple[str, bool]:
    """A pattern, and whether it is a regex."""
    pattern = field(fields, "pattern", dict, where)
    regex = "Regex" in pattern
    return field(pattern, "Regex" if regex else "String", str, f"the pattern of {where}"), regex


def _character(fields: Fields, key: str, where: str) -> str:
    text = field(fields, key, str, where)
    if len(text) != 1:
        raise VocabularyError(f"{key!r} of {where} must be one character, not {text!r}")
    return text


def _count(fields: Fields, key: str, where: str) -> int:
    count = field(fields, key, int, where)
    if not 0 <= count < 2**31:
        raise VocabularyError(f"{key!r} of {where} is out of range: {count}")
    return count


def _replace(fields: Fields, where: str) -> steps.Replace:
    pattern, regex = _pattern(fields, where)
    return steps.Replace(pattern, field(fields, "content", str, where), regex)


def _split(fields: Fields, where: str) -> steps.Split:
    pattern, regex = _pattern(fields, where)
    behavior = field(fields, "behavior", str, where)
    if behavior not in get_args(steps.Behavior):
        raise UnsupportedError(f"the behavior {behavior!r} of {where} is not supported")
    invert = field(fields, "invert", bool, where, False)
    return steps.Split(pattern, cast(steps.Behavior, behavior), invert, regex)


def _byte_level(fields: Fields, where: str) -> steps.ByteLevel:
    prefix = field(fields, "add_prefix_space", bool, where)
    return steps.ByteLevel(prefix, field(fields, "use_regex", bool, where, True))


def _metaspace(fields: Fields, where: str) -> steps.Metaspace:
    prefix = field(fields, "add_prefix_space", bool, where, True)  # the older spelling
    scheme = field(fields, "prepend_scheme", str, where, "always" if prefix else "never")
    if scheme not in ("always", "first", "never"):
        raise UnsupportedError(f"the prepend_scheme {scheme!r} of {where} is not supported")
    if not prefix and scheme != "never":
        raise VocabularyError(f"{where} has add_prefix_space off, but prepend_scheme {scheme!r}")
    return steps.Metaspace(
        _character(fields, "replacement", where),
        cast(Literal["always", "first", "never"], scheme),
        field(fields, "split", bool, where, True),
    )


def _strip(fields: Fields, where: str) -> steps.Strip:
    content = _character(fields, "content", where)
    return steps.Strip(content, _count(fields, "start", where), _count(fields, "stop", where))


def normalizer(component: object) -> tuple[steps.Normalizer, ...]:
    readers: dict[str, Callable[[Fields, str], steps.Normalizer]] = {
        "NFC": lambda fields, where: steps.Normalize("NFC"),
        "NFKC": lambda fields, where: steps.Normalize("NFKC"),
        "Prepend": lambda fields, where: steps.Prepend(field(fields, "prepend", str, where)),
        "Replace": _replace,
    }
    return tuple(_flattened(component, "normalizer", "normalizers", readers))


def pre_tokenizer(component: object) -> tuple[steps.PreTokenizer, ...]:
    readers: dict[str, Callable[[Fields, str], steps.PreTokenizer]] = {
        "ByteLevel": _byte_level,
        "Split": _split,
        "Digits": lambda fields, where: steps.Digits(field(fields, "individual_digits", bool, where)),
        "Metaspace": _metaspace,
    }
    return tuple(_flattened(component, "pre-tokenizer", "pretokenizers", readers))


def decoder(component: object) -> tuple[steps.Decoder, ...]:
    readers: dict[str, Callable[[Fields, str], steps.Decoder]] = {
        "ByteLevel": lambda fields, where: steps.ByteLevel(),  # its options do nothing in a decoder
        "Metaspace": _metaspace,
        "Replace": _replace,
        "ByteFallback": lambda fields, where: steps.ByteFallback(),
        "Fuse": lambda fields, where: steps.Fuse(),
        "Strip": _strip,
    }
    return tuple(_flattened(component, "decoder", "decoders", readers))


def _trimming(fields: Fields, where: str) -> PostProcessor:
    trim = field(fields, "trim_offsets", bool, where, True)
    keep = field(fields, "add_prefix_space", bool, where, True)
    return PostProcessor(trim_offsets=trim, trim_keeps_prefix=trim and keep)


def _bert(fields: Fields, where: str) -> PostProcessor:
    ids = []
    for key in ("cls", "sep"):
        pair = field(fields, key, list, where)
        ids.append(checked(pair[1] if len(pair) == 2 else None, int, f"the id in {key!r} of {where}"))
    return PostProcessor((ids[0],), (ids[1],))


def _roberta(fields: Fields, where: str) -> PostProcessor:
    before, after, *_ = _bert(fields, where)
    return _trimming(fields, where)._replace(before=before, after=after, bos_id=before[0], eos_id=after[0])


def _template(fields: Fields, where: str) -> PostProcessor:
    specials = field(fields, "special_tokens", dict, where, {})
    sides: list[list[int]] = [[]]
    for piece in field(fields, "single", list, where):
        if "Sequence" in checked(piece, dict, f"a piece of {where}"):
            if field(piece["Sequence"], "id", str, f"a Sequence of {where}") != "A":
                raise VocabularyError(f"{where} names a second text in its template for one")
            sides.append([])
            continue
        token = field(field(piece, "SpecialToken", dict, f"a piece of {where}"), "id", str, where)
        entry = field(specials, token, dict, f"'special_tokens' of {where}")
        sides[-1] += [checked(i, int, f"an id of {token!r}") for i in field(entry, "ids", list, repr(token))]
    if len(sides) != 2:
        raise UnsupportedError(f"{where} holds the text {len(sides) - 1} times; only once is supported")
    return PostProcessor(tuple(sides[0]), tuple(sides[1]))


def post_processor(component: object) -> PostProcessor:
    readers = {
        "ByteLevel": _trimming,
        "TemplateProcessing": _template,
        "RobertaProcessing": _roberta,
        "BertProcessing": _bert,
    }
    found = list(_flattened(component, "post-processor", "processors", readers))
    templates = [step for step in found if step.before or step.after] or [PostProcessor()]
    trims = [step for step in found if step.trim_offsets] or [PostProcessor()]
    if len(templates) > 1 or len(trims) > 1:
        raise UnsupportedError("a Sequence of post-processors that adds tokens or trims offsets twice")
    return templates[0]._replace(
        trim_offsets=trims[0].trim_offsets, trim_keeps_prefix=trims[0].trim_keeps_prefix
    )
