"""Reads the files beside a model's vocabulary, and combines them as transformers does."""

from __future__ import annotations

import os
from typing import NamedTuple

from fastbpe._formats.document import loads
from fastbpe._formats.files import as_utf8, read_file
from fastbpe._formats.tokenizer_classes import class_name
from fastbpe._formats.tokenizer_json import added_token
from fastbpe._util.errors import VocabularyError
from fastbpe._vocabulary.fields import Fields, checked, field
from fastbpe._vocabulary.model import MAX_ID, AddedToken

CONFIG = "tokenizer_config.json"
TEMPLATE = "chat_template.jinja"
MORE_TEMPLATES = "additional_chat_templates"
PROCESSOR_TEMPLATE = "chat_template.json"
ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")

_EXTRA, _ADDITIONAL = "extra_special_tokens", "additional_special_tokens"  # the newer name, and the older
# Keys that describe the vocabulary's files or their class, and so do not outlive them.
_NOT_OPTIONS = (
    *("added_tokens_decoder", "model_specific_special_tokens", "chat_template", _EXTRA, _ADDITIONAL),
    *("tokenizer_class", "auto_map", "backend", "fast_tokenizer_files", "init_inputs", "name_or_path"),
    *("add_prefix_space", "legacy", "from_slow", "is_local", "local_files_only"),
)


class Folder:
    """A model's files."""

    def __init__(self, path: str) -> None:
        self.path = path

    def find(self, file: str) -> str | None:
        """The path of a file, if the folder has it."""
        path = os.path.join(self.path, file)
        return path if os.path.isfile(path) else None

    def names(self, subfolder: str = "") -> list[str]:
        """What the folder holds, or a folder inside it."""
        path = os.path.join(self.path, subfolder) or os.curdir
        return sorted(os.listdir(path)) if os.path.isdir(path) else []

    def text(self, file: str) -> str | None:
        if (path := self.find(file)) is None:
            return None
        try:
            return as_utf8(read_file(path)).decode()
        except (VocabularyError, UnicodeDecodeError) as error:
            raise VocabularyError(f"{file} beside it: {error}") from None

    def json(self, file: str) -> Fields:
        """The object in a file. It is empty if there is no such file."""
        text = self.text(file)
        try:
            return {} if text is None else loads(text.encode())
        except VocabularyError as error:
            raise VocabularyError(f"{file} beside it: {error}") from None


class Sidecars(NamedTuple):
    """Tokens in `named` and `extra` have no ids yet."""

    config: Fields  # tokenizer_config.json, with special_tokens_map.json where that counts
    kind: str  # as class_name gives it
    listed: list[AddedToken]  # the added tokens, by id
    named: dict[str, AddedToken | None]  # by role. None: the model has no such token
    extra: list[AddedToken]
    chat_templates: dict[str, str]

    @property
    def options(self) -> Fields:
        return {
            key: value
            for key, value in self.config.items()
            if key not in _NOT_OPTIONS and not key.endswith(("_token", "_file"))
        }


NO_SIDECARS = Sidecars({}, "", [], {}, [], {})


def read(folder: Folder) -> Sidecars:
    config = folder.json(CONFIG)
    named, extra, fallback = _named(config), _listing(config, _EXTRA), _listing(config, _ADDITIONAL)
    if not config.get(_EXTRA):
        extra, fallback = fallback, []
    if "added_tokens_decoder" in config:
        entries = field(config, "added_tokens_decoder", dict, CONFIG, {}).items()
        listed = [added_token(entry, _id(key), f"added token {key} of {CONFIG}") for key, entry in entries]
    else:  # written before transformers kept everything in one file, or after it stopped
        older = folder.json("special_tokens_map.json")
        own = {role: token for role, token in named.items() if role not in ROLES}
        named |= _named(older) | {role: token for role, token in own.items() if not _is_object(config, role)}
        extra += _listing(older, _EXTRA)
        has_list = isinstance(config.get(_EXTRA), list) or (_ADDITIONAL in config and not config.get(_EXTRA))
        if _ADDITIONAL in older and not has_list:
            fallback = _listing(older, _ADDITIONAL)
        config = config | older
        special = {token.text for token in [*map(named.get, ROLES), *extra] if token}
        listed = [
            added_token({"content": text, "special": text in special}, _id(str(i)), "added_tokens.json")
            for text, i in folder.json("added_tokens.json").items()
        ]
    listed = sorted((token for token in listed if token.text), key=lambda token: token.id)
    extra = extra or fallback
    return Sidecars(config, _kind(folder, config), listed, named, extra, _chat_templates(folder, config))


def _kind(folder: Folder, config: Fields) -> str:
    model = folder.json("config.json")
    declared = field(config, "tokenizer_class", str, CONFIG, "")
    declared = declared or field(model, "tokenizer_class", str, "config.json", "")
    has_own_code = declared and "auto_map" in config
    return class_name(declared, "" if has_own_code else field(model, "model_type", str, "config.json", ""))


def _id(key: str) -> int:
    if not key.isdecimal() or len(key) > 10 or int(key) > MAX_ID:
        raise VocabularyError(f"an added token's id must be from 0 to {MAX_ID}, not {key!r}")
    return int(key)


def special_token(entry: object, role: str) -> AddedToken:
    """A special token's text, or an object with its text and flags."""
    where = f"{role} in {CONFIG}"
    flags = entry if isinstance(entry, dict) else {"content": checked(entry, str, where)}
    return added_token(flags | {"special": True}, -1, where)


def _named(config: Fields) -> dict[str, AddedToken | None]:
    entries = {
        key: value
        for key, value in config.items()
        if key in ROLES or (key.endswith("_token") and isinstance(value, str | dict))
    }
    if isinstance(more := config.get(_EXTRA), dict):
        entries |= more
    return {role: special_token(entry, role) if entry else None for role, entry in entries.items()}


def _is_object(config: Fields, key: str) -> bool:
    return isinstance(config.get(key), dict)


def _listing(config: Fields, key: str) -> list[AddedToken]:
    entries = [] if _is_object(config, key) else field(config, key, list, CONFIG, [])
    return [special_token(entry, f"a token of {key}") for entry in entries if entry]


def _chat_templates(folder: Folder, config: Fields) -> dict[str, str]:
    if (default := folder.text(TEMPLATE)) is not None:
        files = [name for name in folder.names(MORE_TEMPLATES) if name.endswith(".jinja")]
        texts = {"default": default} | {name[:-6]: folder.text(f"{MORE_TEMPLATES}/{name}") for name in files}
        return {name: text.replace("\r\n", "\n") for name, text in texts.items() if text is not None}
    if config.get("chat_template") is None and "processor_class" in config:
        config = folder.json(PROCESSOR_TEMPLATE)
    return templates_by_name(config.get("chat_template"))


def templates_by_name(value: object) -> dict[str, str]:
    """A chat_template as transformers holds it: none, one text, or several with their names."""
    what = "a chat_template"
    if isinstance(value, list):
        return {field(entry, "name", str, what): field(entry, "template", str, what) for entry in value}
    named = value if isinstance(value, dict) else {} if value is None else {"default": value}
    return {name: checked(text, str, what) for name, text in named.items()}
