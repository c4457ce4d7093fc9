"""A tokenizer.json's components: sequences of steps, which read and write themselves, and post-processors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar, cast

from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._vocabulary.fields import Fields, checked, field
from fastbpe._vocabulary.steps import Decoder, Normalizer, PreTokenizer, Step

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
    return PostProcessor((ids[0],), (ids[1],))


def _roberta(fields: Fields, where: str) -> PostProcessor:
    before, after, *_ = _bert(fields, where)
    return _trimming(fields, where)._replace(before=before, after=after, bos_id=before[0], eos_id=after[0])


def _template(fields: Fields, where: str) -> PostProcessor:
    specials = field(fields, "special_tokens", dict, where, {})
    sides: list[list[int]] = [[]]
    for part in field(fields, "single", list, where):
        if "Sequence" in checked(part, dict, f"a piece of {where}"):
            if field(part["Sequence"], "id", str, f"a Sequence of {where}") != "A":
                raise VocabularyError(f"{where} names a second text in its template for one")
            sides.append([])
            continue
        token = field(field(part, "SpecialToken", dict, f"a piece of {where}"), "id", str, where)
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
