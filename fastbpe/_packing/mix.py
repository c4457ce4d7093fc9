"""The Mix class. It only describes a blend: Packer streams one, and Rows indexes one."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple

from fastbpe._corpus.corpus import Corpus
from fastbpe._util.checks import check_integer
from fastbpe._util.pickles import added_attributes, check_format

Weights = Mapping[str, float]
_FORMAT = 1


class Phase(NamedTuple):
    """The weights that apply from the mix's token number `start` until the next phase."""

    start: int
    weights: dict[str, float]  # one for every source, not normalized; some may be 0

    def shares(self) -> dict[str, Fraction]:
        """The weights as exact fractions that add up to 1. A weight of 0.1 counts as one tenth."""
        exact = {name: Fraction(repr(weight)) for name, weight in self.weights.items()}
        total = sum(exact.values())
        return {name: weight / total for name, weight in exact.items()}


@dataclass(frozen=True)
class MixInternals:
    """A mix's checked arguments. Every dict is sorted by name, so the order in a call does not matter."""

    sources: dict[str, Any]  # a path has become a Corpus
    phases: list[Phase]  # the first starts at 0, and each later one after the one before
    max_epochs: dict[str, float]  # only for the sources that have a limit


class Mix:
    """Named sources, blended in proportion to their tokens. A `Packer` or `Rows` reads it.

    Args:
        sources: Each source by name: a `Corpus`, a path, or anything else that a Packer reads.
        weights: Each source's share of the tokens, by name. They need not add up to 1. Or a schedule: a
            list of `(tokens, weights)`, each of which applies from that many tokens on. A source that
            one entry of a schedule leaves out has a weight of 0 there.
        max_epochs: How many times a source may be read: one number for all, or numbers by name.

    Example:
        >>> sources = {"web": fastbpe.Corpus("data", field="content"), "code": ["x = 1", "print(x)"]}
        >>> fastbpe.Mix(sources, weights={"web": 7, "code": 3}, max_epochs=4)
        <Mix of 'code' 30.0%, 'web' 70.0%>
        >>> staged = fastbpe.Mix(sources, weights=[(0, {"web": 1}), (10**9, {"web": 1, "code": 1})])
    """

    __module__ = "fastbpe"  # the name that pickles store

    _internals: MixInternals

    def __init__(
        self,
        sources: Mapping[str, Any],
        *,
        weights: Weights | Sequence[tuple[int, Weights]],
        max_epochs: float | Mapping[str, float] | None = None,
    ) -> None:
        names = _check_names(sources)
        phases, limits = _check_schedule(weights, names), _check_max_epochs(max_epochs, names)
        self._internals = MixInternals(
            {name: _check_source(name, sources[name]) for name in names}, phases, limits
        )

    def __repr__(self) -> str:
        phases = self._internals.phases
        shares = ", ".join(f"{name!r} {float(share):.1%}" for name, share in phases[0].shares().items())
        return f"<Mix of {shares}{f' in the first of {len(phases)} phases' if phases[1:] else ''}>"

    def __getstate__(self) -> dict[str, Any]:
        return {
            "format": _FORMAT,
            "sources": self._internals.sources,
            "weights": [tuple(phase) for phase in self._internals.phases],
            "max_epochs": self._internals.max_epochs,
            "attributes": added_attributes(self, Mix),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format("Mix", state.get("format"), _FORMAT)
        vars(self).update(state["attributes"])
        Mix.__init__(self, state["sources"], weights=state["weights"], max_epochs=state["max_epochs"])


def mix_internals(mix: Mix) -> MixInternals:
    """What Packer and Rows may know of a Mix."""
    return mix._internals


def _check_names(sources: object) -> list[str]:
    if not isinstance(sources, Mapping):
        raise TypeError(f"sources must be a dict of names and sources, not {type(sources).__name__}")
    if not sources:
        raise ValueError("a Mix needs at least one source")
    for name in sources:
        if not isinstance(name, str):
            raise TypeError(f"a source's name must be a str, not {name!r}")
    return sorted(sources)


def _check_source(name: str, source: object) -> Any:
    if isinstance(source, (str, os.PathLike)):
        return Corpus(source)
    if isinstance(source, Mix):
        raise TypeError(f"source {name!r} is itself a Mix: list its sources here, and multiply the weights")
    if not isinstance(source, Iterable) and not hasattr(source, "__getitem__"):
        raise TypeError(
            f"source {name!r} must be a Corpus, a path or an iterable of documents, "
            f"not {type(source).__name__}"
        )
    return source


def _check_schedule(weights: object, names: list[str]) -> list[Phase]:
    schedule: Any = [(0, weights)] if isinstance(weights, Mapping) else weights
    if not isinstance(schedule, (list, tuple)) or not all(map(_is_phase, schedule)):
        raise TypeError(
            f"weights must be a dict by source name, or a list of (tokens, such a dict), not {weights!r}"
        )
    phases = [_check_phase(start, given, names, len(schedule) > 1) for start, given in schedule]
    starts = [phase.start for phase in phases]
    if starts[:1] != [0] or any(first >= second for first, second in pairwise(starts)):
        raise ValueError(f"a schedule of weights must start at 0 tokens and then rise, not {starts}")
    for name in names:
        if not any(name in given for _, given in schedule):
            raise ValueError(f"the weights leave out source {name!r}: give it one, or 0 to turn it off")
    return phases


def _is_phase(entry: object) -> bool:
    return isinstance(entry, (list, tuple)) and len(entry) == 2 and isinstance(entry[1], Mapping)


def _check_phase(start: object, given: Weights, names: list[str], scheduled: bool) -> Phase:
    if isinstance(start, float) and start.is_integer():  # people write 1e9
        start = int(start)
    start = check_integer("a count of tokens in a schedule of weights", start, 0)
    where = f" from {start:,} tokens on" if scheduled else ""
    _check_known(f"the weights{where}", given, names)
    weights = {name: _check_number(f"the weight of {name!r}{where}", given.get(name, 0)) for name in names}
    if not any(weights.values()):
        raise ValueError(f"the weights{where} are all zero")
    return Phase(start, weights)


def _check_max_epochs(max_epochs: object, names: list[str]) -> dict[str, float]:
    if max_epochs is None:
        return {}
    given = max_epochs if isinstance(max_epochs, Mapping) else dict.fromkeys(names, max_epochs)
    _check_known("max_epochs", given, names)
    limited = [name for name in names if given.get(name) not in (None, math.inf)]
    limits = {name: _check_number(f"max_epochs of {name!r}", given[name]) for name in limited}
    if not all(limits.values()):
        raise ValueError("max_epochs must be above 0: to turn a source off, give it a weight of 0")
    return limits


def _check_known(what: str, given: Iterable[object], names: list[str]) -> None:
    for name in given:
        if name not in names:
            raise ValueError(f"{name!r} is in {what}, but the sources are {', '.join(map(repr, names))}")


def _check_number(what: str, value: object) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"{what} must be a number, not {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{what} must be finite and not negative, not {value!r}")
    return float(value)
