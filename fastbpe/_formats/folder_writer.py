"""Writes the files from which AutoTokenizer loads a vocabulary's ids, special tokens and chat templates."""

from __future__ import annotations

import contextlib
import json
import re
import warnings

from fastbpe._formats import sidecars, tokenizer_json_writer
from fastbpe._formats.sidecars import CONFIG, MORE_TEMPLATES, TEMPLATE, Folder
from fastbpe._formats.tokenizer_classes import CLASSES, class_name
from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._vocabulary.fields import Fields, field
from fastbpe._vocabulary.steps import ByteLevel, PreTokenizer
from fastbpe._vocabulary.vocabulary import Vocabulary

# The class that runs a tokenizer.json as it is, by the name that transformers 4 and 5 both know.
_CLASS = "PreTrainedTokenizerFast"


def files(vocabulary: Vocabulary, folder: Folder) -> dict[str, bytes]:
    """The content of each file, by name. The folder's own settings stay, unless these overrule them."""
    settings, present = vocabulary.settings, sidecars.read(folder)
    if settings.unread:
        message = f"no chat template is saved: any {settings.unread[0]} of {vocabulary.name} was out of reach"
        warnings.warn(message, stacklevel=4)
    _require_free_hand(vocabulary, folder)
    if present.kind and (present.kind not in CLASSES or CLASSES[present.kind].own_methods):
        message = (
            f"the folder's {present.kind}Tokenizer becomes the generic class, which lacks its own methods"
        )
        warnings.warn(message, stacklevel=4)
    written = {"tokenizer.json": tokenizer_json_writer.write(vocabulary)}

    ids = {token.text: token.id for token in vocabulary.added}
    roles = {role: token.text for role, token in present.named.items() if token and token.text in ids}
    roles |= {role: text for role, text in settings.special_tokens.items() if text in ids}
    texts = {i: text for text, i in ids.items()}
    for role, i in (("bos", vocabulary.bos_id), ("eos", vocabulary.eos_id), ("pad", vocabulary.pad_id)):
        if i in texts:
            roles[f"{role}_token"] = texts[i]
        elif i is not None:
            raise UnsupportedError(f"transformers would make a special token of {role}_id, {i}")
    extra = dict.fromkeys([*(token.text for token in present.extra), *settings.extra_special_tokens])
    config: Fields = {
        **present.options,
        **settings.options,
        **roles,
        "additional_special_tokens": [text for text in extra if text in ids],
        # With this key, transformers ignores any special_tokens_map.json and added_tokens.json.
        "added_tokens_decoder": {t.id: tokenizer_json_writer.flags(t) for t in vocabulary.added},
        "add_prefix_space": any(
            isinstance(s, ByteLevel) and s.add_prefix_space for s in vocabulary.pre_tokenizer
        ),
        "tokenizer_class": _CLASS,
    }
    templates = settings.chat_templates or present.chat_templates
    if "default" in templates:
        for name, text in templates.items():
            if not re.fullmatch(r"[\w .-]+", name):
                raise ValueError(f"the chat template {name!r} has a name that no file can have")
            written[TEMPLATE if name == "default" else f"{MORE_TEMPLATES}/{name}.jinja"] = text.encode()
    elif templates:
        config["chat_template"] = [{"name": name, "template": text} for name, text in templates.items()]
    return written | {CONFIG: json.dumps(config, ensure_ascii=False, indent=2).encode() + b"\n"}


def _require_free_hand(vocabulary: Vocabulary, folder: Folder) -> None:
    """Some files make transformers overrule a tokenizer.json, whatever the config says."""
    advice = "save to a folder of its own"
    if folder.find("tekken.json"):
        raise UnsupportedError(f"the folder's tekken.json would be read in its place: {advice}")
    model_type = field(folder.json("config.json"), "model_type", str, "config.json", "")
    if _overrules(class_name(_CLASS, model_type), vocabulary):
        raise UnsupportedError(
            f"transformers splits text in its own way for the model_type {model_type!r} of the folder's "
            f"config.json: {advice}"
        )


def warn_if_overruled(vocabulary: Vocabulary, folder: Folder) -> None:
    """For a tokenizer.json that was saved alone, into a model's folder."""
    with contextlib.suppress(VocabularyError):
        if _overrules(name := sidecars.read(folder).kind, vocabulary):
            message = (
                f"AutoTokenizer would split text as the folder's {name}Tokenizer does, and give other ids: "
                "give save the folder, not a file in it"
            )
            warnings.warn(message, stacklevel=4)


def _overrules(name: str, vocabulary: Vocabulary) -> bool:
    """Whether that class is known to put other steps in place of the vocabulary's."""
    kind = CLASSES.get(name)
    if kind is None or kind.pre_tokenizer is None:
        return False
    same_splits = _splits(kind.pre_tokenizer) == _splits(vocabulary.pre_tokenizer)
    return not same_splits or kind.normalizer != vocabulary.normalizer


def _splits(steps: tuple[PreTokenizer, ...]) -> list[object]:
    return [split.scanner or split for step in steps if (split := step.as_split)]
