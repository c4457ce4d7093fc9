"""A tokenizer.json's components: sequences of steps, which read and write themselves, and post-processors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar, cast

from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._vocabulary.fields import Fields, checked, field
from fastbpe._vocabulary.steps import Decoder, Normalizer, PreTokenizer, Step
from fastbpe._vocabulary.vocabulary import PairTemplate

T = TypeVar("T")
S = TypeVar("S", bound=Step)

# Each role's name in errors, and the key of the members in its Sequence.
_ROLES: dict[type[Step], tuple[str, str]] = {
    Normalizer: ("normalizer", "normalizers"),
    PreTokenizer: ("pre-tokenizer", "pretokenizers"),
    Decoder: ("decoder", "decoders"),
}


class PostProcessor(NamedTuple):
    """The fields of a Vocabulary that a post-processor sets."""

    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()
    trim_offsets: bool = False
    trim_keeps_prefix: bool = False
    bos_id: int | None = None
    eos_id: int | None = None
    pair: PairTemplate = ()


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


def read_steps(component: object, role: type[S]) -> tuple[S, ...]:
    """The steps of the file's "normalizer", "pre_tokenizer" or "decoder"."""
    readers = {name: kind.from_json for kind in role.kinds() for name in kind.json_types}
    return tuple(_flattened(component, *_ROLES[role], readers))


def write_steps(steps: Iterable[S], role: type[S]) -> Fields | None:
    return sequence(_ROLES[role][1], [step.to_json() for step in steps])


def sequence(list_key: str, members: list[Fields]) -> Fields | None:
    """The component that stands for any number of members."""
    if len(members) > 1:
        return {"type": "Sequence", list_key: members}
    return members[0] if members else None


def _trimming(fields: Fields, where: str) -> PostProcessor:
    trim = field(fields, "trim_offsets", bool, where, True)
    keep = field(fields, "add_prefix_space", bool, where, True)
    return PostProcessor(trim_offsets=trim, trim_keeps_prefix=trim and keep)


def _bert(fields: Fields, where: str) -> PostProcessor:
    ids = []
    for key in ("cls", "sep"):
        pair = field(fields, key, list, where)
        ids.append(checked(pair[1] if len(pair) == 2 else None, int, f"the id in {key!r} of {where}"))
    first, last = ids
    return PostProcessor((first,), (last,), pair=((first, 0), ("A", 0), (last, 0), ("B", 1), (last, 1)))


def _roberta(fields: Fields, where: str) -> PostProcessor:
    (first,), (last,), *_ = _bert(fields, where)
    return _trimming(fields, where)._replace(
        before=(first,), after=(last,), bos_id=first, eos_id=last, pair=roberta_pair(first, last)
    )


def roberta_pair(first: int, last: int) -> PairTemplate:
    parts: tuple[int | str, ...] = first, "A", last, last, "B", last
    return tuple((part, 0) for part in parts)


def _parts(fields: Fields, key: str, where: str) -> Iterator[tuple[int | str, int]]:
    specials = field(fields, "special_tokens", dict, where, {})
    for piece in field(fields, key, list, where, []):
        kind = "Sequence" if "Sequence" in checked(piece, dict, f"a piece of {where}") else "SpecialToken"
        name = field(field(piece, kind, dict, f"a piece of {where}"), "id", str, f"a {kind} of {where}")
        type_id = field(piece[kind], "type_id", int, f"a {kind} of {where}", 0)
        if kind == "Sequence":
            yield name, type_id
        elif key == "single" or name in specials:
            entry = field(specials, name, dict, f"'special_tokens' of {where}")
            for i in field(entry, "ids", list, repr(name)):
                yield checked(i, int, f"an id of {name!r}"), type_id


def _template(fields: Fields, where: str) -> PostProcessor:
    field(fields, "single", list, where)
    sides: list[list[int]] = [[]]
    for part, _ in _parts(fields, "single", where):
        if isinstance(part, int):
            sides[-1].append(part)
        elif part == "A":
            sides.append([])
        else:
            raise VocabularyError(f"{where} names a second text in its template for one")
    if len(sides) != 2:
        raise UnsupportedError(f"{where} holds the text {len(sides) - 1} times; only once is supported")
    return PostProcessor(tuple(sides[0]), tuple(sides[1]), pair=tuple(_parts(fields, "pair", where)))


def post_processor(component: object) -> PostProcessor:
    readers = {
        "ByteLevel": _trimming,
        "TemplateProcessing": _template,
        "RobertaProcessing": _roberta,
        "BertProcessing": _bert,
    }
    found = list(_flattened(component, "post-processor", "processors", readers))
    templates = [step for step in found if step.before or step.after]
    templates = templates or [step for step in found if step.pair][:1] or [PostProcessor()]
    trims = [step for step in found if step.trim_offsets] or [PostProcessor()]
    if len(templates) > 1 or len(trims) > 1:
        raise UnsupportedError("a Sequence of post-processors that adds tokens or trims offsets twice")
    return templates[0]._replace(
        trim_offsets=trims[0].trim_offsets, trim_keeps_prefix=trims[0].trim_keeps_prefix
    )
