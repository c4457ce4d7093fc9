"""Live tokenizers of other libraries, recognised by their attributes so that none has to be imported."""

from __future__ import annotations

from typing import Any

from fastbpe import _formats
from fastbpe._encoding import Encoding, encoding_internals
from fastbpe._formats.sidecars import templates_by_name
from fastbpe._loading import folders
from fastbpe._util.errors import UnsupportedError
from fastbpe._vocabulary.settings import ModelSettings
from fastbpe._vocabulary.vocabulary import Vocabulary

_OPTIONS = ("padding_side", "truncation_side", "model_max_length", "model_input_names")


def read(source: Any) -> Vocabulary:
    kind = type(source).__name__
    if isinstance(source, Encoding):
        return encoding_internals(source).vocabulary
    if hasattr(source, "_mergeable_ranks") and hasattr(source, "_pat_str"):  # tiktoken
        return from_ranks(
            source.name,
            pat_str=source._pat_str,
            mergeable_ranks=source._mergeable_ranks,
            special_tokens=source._special_tokens,
        )
    if hasattr(source, "backend_tokenizer"):  # transformers
        vocabulary = _from_tokenizers(source.backend_tokenizer, source.name_or_path or kind)
        ids = {f"{role}_id": getattr(source, f"{role}_token_id") for role in ("bos", "eos", "pad")}
        return vocabulary._replace(settings=_settings(source), **ids)
    if hasattr(source, "to_str") and hasattr(source, "token_to_id"):
        return _from_tokenizers(source, kind)
    if hasattr(source, "serialized_model_proto"):  # sentencepiece
        return _formats.read(source.serialized_model_proto(), kind)
    if hasattr(source, "convert_tokens_to_ids"):
        raise UnsupportedError(f"a {kind} is not backed by tokenizers: load the model's folder or Hub id")
    raise TypeError(
        "source must be a path, an encoding's name, a Hub model id, or a tiktoken, tokenizers, "
        f"transformers or sentencepiece object, not {kind}"
    )


def _settings(tokenizer: Any) -> ModelSettings:
    roles = {
        role: str(text) for role, text in tokenizer.special_tokens_map.items() if role.endswith("_token")
    }
    extra = tuple(text for text in tokenizer.all_special_tokens if text not in roles.values())
    options = {key: getattr(tokenizer, key) for key in _OPTIONS}
    return ModelSettings(roles, extra, templates_by_name(tokenizer.chat_template), options)


def from_ranks(*arguments: Any, **options: Any) -> Vocabulary:
    """The vocabulary that the arguments of tiktoken's Encoding describe."""
    return folders.completed(encoding_internals(Encoding(*arguments, **options)).vocabulary)


def _from_tokenizers(tokenizer: Any, name: str) -> Vocabulary:
    try:
        text = tokenizer.to_str()
    except Exception as error:  # tokenizers raises nothing narrower
        raise UnsupportedError(f"a component written in Python is not supported: {error}") from error
    return folders.completed(_formats.read(text.encode(), name))
