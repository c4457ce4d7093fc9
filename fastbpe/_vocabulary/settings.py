"""What a model says about its tokenizer beyond the ids: the roles of its tokens, and its chat templates."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple


class ModelSettings(NamedTuple):
    # The text of each token that has a role, by transformers' name for it: "eos_token", "image_token".
    special_tokens: Mapping[str, str] = MappingProxyType({})
    extra_special_tokens: tuple[str, ...] = ()  # those without a role
    chat_templates: Mapping[str, str] = MappingProxyType({})  # by name; the usual one is "default"
    # The other keys of tokenizer_config.json, such as padding_side. A saved folder gets them back.
    options: Mapping[str, Any] = MappingProxyType({})
    # Where there is no chat template: the files that may hold one, and that could not be fetched.
    unread: tuple[str, ...] = ()
