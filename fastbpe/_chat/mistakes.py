"""Mistakes in a Chat's arguments that its template would render without complaint."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping
from difflib import get_close_matches
from functools import lru_cache

from fastbpe._vocabulary.vocabulary import Vocabulary

_OF_CHAT = frozenset(("allowed_special", "template", "chat_template"))
_OF_TRANSFORMERS = frozenset(("tokenize", "continue_final_message", "max_length", "return_tensors"))
_OF_ENCODE = frozenset(("tools", "add_generation_prompt", "train_on"))
_MARKER = r"<[|｜][\w▁]+[|｜]>|<\w+_of_\w+>"  # not [INST], which Llama 2 spells out


def check_options(options: Mapping[str, object], names: frozenset[str], stacklevel: int = 3) -> None:
    """`names` are the template's variables. Others pass, since one program may serve many models."""
    for option in options:
        if option in _OF_CHAT:
            raise TypeError(f"{option} is not a template option: see the arguments of Chat")
        if option in _OF_TRANSFORMERS:
            raise TypeError(f"{option} is an argument of apply_chat_template that Chat does not have")
        if option not in names and (meant := _meant(option, names)):
            warnings.warn(
                f"the template does not read {option}: did you mean {meant}?", stacklevel=stacklevel
            )


@lru_cache(256)
def _meant(option: str, names: frozenset[str]) -> str | None:
    close = get_close_matches(option, names | _OF_ENCODE, n=1, cutoff=0.88)
    return close[0] if close and close[0] != option else None


def check_markers(template: str, vocabulary: Vocabulary) -> None:
    """For a template that is not the model's own. Some models spell out their markers, so it only warns."""
    markers = set(re.findall(_MARKER, template))
    if markers and markers.isdisjoint(token.text for token in vocabulary.added):
        warnings.warn(
            f"the template writes {', '.join(sorted(markers)[:4])}, for which {vocabulary.name} has no "
            "tokens, so they will be spelt out: add them as special tokens, unless the model has learnt that",
            stacklevel=3,
        )
