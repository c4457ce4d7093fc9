"""Finds a vocabulary among files, here or on the Hub, and completes it from the files beside it."""

from __future__ import annotations

import os
import warnings

from fastbpe import _formats
from fastbpe._formats import sidecars
from fastbpe._formats.files import read_file
from fastbpe._formats.sidecars import Folder
from fastbpe._loading import config, known, released
from fastbpe._loading.hub import Repository
from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._vocabulary.vocabulary import Vocabulary

# A vocabulary, and then the same as the first release read it.
Readings = tuple[Vocabulary, Vocabulary]

# In order of preference.
USUAL_FILES = (
    "tokenizer.json",
    "tekken.json",
    "tokenizer.model",
    "vocab.json",
    "encoder.json",
    "tiktoken.model",
    "qwen.tiktoken",
    "spiece.model",
)
_PAIRS = (("vocab.json", "merges.txt"), ("encoder.json", "vocab.bpe"))
_TEMPLATE_FILES = (sidecars.TEMPLATE, sidecars.PROCESSOR_TEMPLATE, sidecars.MORE_TEMPLATES)
_MAY_NAME_EOS = ("special_tokens_map.json", "config.json")
_OFFLINE = "To work offline, copy its vocabulary and tokenizer_config.json to a folder, and load the folder"


def _no_vocabulary(folder: Folder, place: str) -> Exception:
    if folder.find("vocab.txt"):
        return UnsupportedError(
            f"{place} holds a WordPiece vocabulary (vocab.txt), and fastbpe runs only BPE"
        )
    advice = " (it has a folder 'tokenizer': give subfolder=)" if folder.find("model_index.json") else ""
    return FileNotFoundError(f"{place} holds no vocabulary{advice}: looked for {', '.join(USUAL_FILES)}")


def from_file(path: str, pattern: str | None) -> Readings:
    parent, file = os.path.split(path)
    if file in USUAL_FILES or file in dict(_PAIRS).values():
        return _read(path, os.path.basename(os.path.abspath(parent)), Folder(parent), pattern)
    # Settings in the same folder describe the file that has the usual name, not this one.
    return _read(path, os.path.splitext(file)[0], Folder(parent), pattern, with_sidecars=False)


def vocabulary_file(folder: Folder) -> str:
    if path := next(filter(None, map(folder.find, USUAL_FILES)), None):
        return path
    others = [file for file in folder.names() if file.endswith((".tiktoken", ".gguf")) or ".model.v" in file]
    if len(others) > 1:
        raise ValueError(f"{folder.path} holds several vocabularies; name one of {', '.join(others)}")
    if not others:
        raise _no_vocabulary(folder, folder.path)
    return os.path.join(folder.path, others[0])


def from_folder(place: str, pattern: str | None) -> Readings:
    path = vocabulary_file(folder := Folder(place))
    if path.endswith(".gguf"):  # it holds its own settings
        return from_file(path, pattern)
    return _read_model(path, os.path.basename(os.path.abspath(place)), folder, pattern)


def from_hub(model: str, revision: str | None, subfolder: str, pattern: str | None) -> Readings:
    hub = Repository(model, revision, subfolder)
    path = next(filter(None, map(hub.find, USUAL_FILES)), None)
    if path is None and hub.unknown:
        raise hub.not_found(
            f"and the Hub is out of reach or refuses it, with no {hub.unknown[0]} of it in the cache. "
            + _OFFLINE
        ) from hub.cause
    if path is None and (subfolder or revision):
        place = f"{model}/{subfolder}".rstrip("/") + (f" at revision {revision!r}" if revision else "")
        raise _no_vocabulary(hub, f"on the Hub, {place}")
    if path is None:
        raise _no_vocabulary(
            hub, f"{model!r} is not a file, a folder or the name of an encoding, and on the Hub it"
        )
    try:
        vocabulary, former = _read_model(path, model, hub, pattern)
    finally:  # a file that did not come is the likelier cause of any other error
        _require_answers(hub)
    if "tokenizer.json" in hub.unknown:
        file = os.path.basename(path)
        message = (
            f"the Hub is out of reach: using the cached {file} of {model!r}, not any tokenizer.json it has"
        )
        warnings.warn(message, stacklevel=5)
    elif vocabulary.eos_id is None and (lacking := [file for file in _MAY_NAME_EOS if file in hub.unknown]):
        message = f"the Hub is out of reach: {model!r} has no eos_id, which its {lacking[0]} may give"
        warnings.warn(message, stacklevel=5)
    if vocabulary.settings.chat_templates:  # as transformers, take what the cache has
        return vocabulary, former
    unread = tuple(file for file in hub.unknown if file.startswith(_TEMPLATE_FILES))
    return vocabulary._replace(settings=vocabulary.settings._replace(unread=unread)), former


def _require_answers(hub: Repository) -> None:
    """A file that did not come is not an absent one. Offline, those that few models have may be missing."""
    if hub.unknown and hub.refusal is not None:
        raise hub.failure(hub.unknown[0], hub.refusal) from hub.cause
    for file in (*dict(_PAIRS).values(), sidecars.CONFIG):
        if file in hub.unknown:
            raise hub.failure(file, f"it is out of reach, and the cache lacks it. {_OFFLINE}") from hub.cause


def _read_model(path: str, name: str, folder: Folder, pattern: str | None) -> Readings:
    """Some of Mistral's models have a tokenizer.json that was converted with the wrong pattern."""
    vocabulary, former = _read(path, name, folder, pattern)
    if os.path.basename(path) == "tokenizer.json" and (original := folder.find("tekken.json")):
        tekken, _ = _read(original, name, folder, pattern)
        if _splitting(tekken) != _splitting(vocabulary):
            message = f"{name}: its tokenizer.json splits text unlike its tekken.json, which is used instead"
            warnings.warn(message, stacklevel=6)
            return tekken, former
    return vocabulary, former


def _splitting(vocabulary: Vocabulary) -> list[str]:
    return [split.scanner or split.pattern for split in vocabulary.patterns]


def _partner(folder: Folder, file: str, role: str) -> bytes | None:
    for vocab, merges in _PAIRS:
        own, other = (vocab, merges) if role == "merges" else (merges, vocab)
        # tokenizers saves a pair as NAME-vocab.json and NAME-merges.txt.
        if path := folder.find(file.removesuffix(own) + other if file.endswith(own) else other):
            return read_file(path) if role == "merges" or file.endswith(own) else None
    return None


def _read(path: str, name: str, folder: Folder, pattern: str | None, with_sidecars: bool = True) -> Readings:
    paired = []

    def partner(role: str) -> bytes | None:
        paired.append(role)
        return _partner(folder, os.path.basename(path), role)

    try:
        vocabulary = completed(_formats.read_path(path, name, partner))
        if not with_sidecars and not paired:
            return vocabulary, released.file_alone(vocabulary)
        found = sidecars.read(folder) if with_sidecars else sidecars.NO_SIDECARS
        return (
            config.apply(vocabulary, found, bare=bool(paired), pattern=pattern),
            released.reading(vocabulary, found, bare=bool(paired), pattern=pattern),
        )
    except VocabularyError as error:
        raise type(error)(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None


def completed(vocabulary: Vocabulary) -> Vocabulary:
    """Adds what is known of a well-known vocabulary and missing from its file."""
    name = known.recognise(vocabulary.model.tokens)
    if name is None or vocabulary.settings.special_tokens:
        return vocabulary
    if vocabulary.family == "tiktoken" and not vocabulary.pre_tokenizer:
        return known.vocabulary(name, vocabulary.model.tokens)
    return known.with_ends(vocabulary, "gpt2" if name == "r50k_base" else name)
