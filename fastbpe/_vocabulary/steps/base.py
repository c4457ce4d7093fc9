"""What every step has: a form in tokenizer.json, and a stored form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, TypeVar

from fastbpe._vocabulary.fields import Fields, field
from fastbpe._vocabulary.schema import Schema, from_later_release

S = TypeVar("S", bound="Step")

# Whose regex syntax a pattern is in: that of fancy-regex, or that of Oniguruma.
Dialect = Literal["tiktoken", "tokenizers"]

_KINDS: list[type[Step]] = []  # every class that has a schema of its own


class Step:
    """A step is never changed once it is made. Two are equal if they are of one class and store the same.

    These are not dataclasses, since making a dozen of those would add a tenth to the time to first ids.
    """

    schema: ClassVar[Schema]  # its fields are both attributes and keyword arguments
    json_types: ClassVar[tuple[str, ...]] = ()  # the values of "type" in a tokenizer.json that it reads

    def __init_subclass__(cls) -> None:
        if "schema" in vars(cls):
            _KINDS.append(cls)

    @classmethod
    def kinds(cls: type[S]) -> list[type[S]]:
        """The steps of one role: `Normalizer.kinds()`, say."""
        return [kind for kind in _KINDS if issubclass(kind, cls)]

    @classmethod
    def from_json(cls: type[S], fields: Fields, where: str) -> S:
        """Reads its object in a tokenizer.json. `where` names that object in errors."""
        return cls()

    def to_json(self) -> Fields:
        """Its object in a tokenizer.json. UnsupportedError if the format has none."""
        return {"type": self.json_types[0]}

    def store(self) -> tuple[Any, ...]:
        return self.schema.name, *self.schema.store(self)

    @classmethod
    def restore(cls: type[S], stored: Sequence[Any]) -> S:
        """The step of this role that `store` gave a row for."""
        name, *row = stored
        for kind in cls.kinds():
            if kind.schema.name == name:
                return kind(**kind.schema.arguments(row))
        raise from_later_release(f"the step {name}")

    @property
    def regexes(self) -> list[tuple[str, Dialect]]:
        """The regexes that it runs, so that one which cannot be translated is refused at loading."""
        return []

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Step) and type(other) is type(self) and other.store() == self.store()

    def __hash__(self) -> int:
        return hash(self.store())

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={getattr(self, name)!r}" for name in self.schema.fields)
        return f"{type(self).__name__}({options})"


def read_pattern(fields: Fields, where: str) -> tuple[str, bool]:
    """A step's "pattern", and whether it is a regex."""
    pattern = field(fields, "pattern", dict, where)
    regex = "Regex" in pattern
    return field(pattern, "Regex" if regex else "String", str, f"the pattern of {where}"), regex


def write_pattern(pattern: str, regex: bool) -> Fields:
    return {"Regex" if regex else "String": pattern}
