"""A vocabulary's own libraries, loaded from its files, for users who want to compare their ids with ours."""

from __future__ import annotations

import base64
import os
import unicodedata
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from fastbpe._encoding import Encoding, encoding_internals
from fastbpe._formats.files import as_utf8, read_file
from fastbpe._formats.sidecars import CONFIG, Folder
from fastbpe._loading import folders, registry
from fastbpe._loading.hub import Repository
from fastbpe._util.lazy import require

Encode = Callable[[str], list[int]]


class Oracle(NamedTuple):
    library: str
    encode: Encode


class Request(NamedTuple):
    """As the arguments of `load` and `encode`."""

    source: str
    revision: str | None
    subfolder: str | None
    allow_special: bool
    add_special_tokens: bool


def oracles(encoding: Encoding, request: Request) -> Iterator[Oracle]:
    """The library of the vocabulary's format, and transformers for a model that it would load."""
    source, inside, path = os.path.expanduser(request.source), request.subfolder or "", ""
    folder = None
    if os.path.isfile(source):
        path = source
    elif os.path.isdir(source):
        folder = Folder(os.path.join(source, inside))
        path = folders.vocabulary_file(folder)
    elif source not in registry.list_encoding_names() or request.revision:
        folder = Repository(source, request.revision, inside)
        path = next(filter(None, map(folder.find, folders.USUAL_FILES)))
    vocabulary = encoding_internals(encoding).vocabulary
    head = b""
    if path:
        with open(path, "rb") as file:
            head = file.read(4)
    is_pair = os.path.basename(path).endswith(("vocab.json", "encoder.json", "merges.txt", "vocab.bpe"))
    makers: dict[str, Callable[[Any, Request], Encode]] = {}
    if head == b"GGUF":
        makers["llama_cpp"] = partial(_llama_cpp, path)
    elif vocabulary.family == "sentencepiece":
        makers["sentencepiece"] = partial(_sentencepiece, path)
    elif vocabulary.family == "tokenizers" and not is_pair:
        makers["tokenizers"] = partial(_tokenizers, path)
    elif vocabulary.family == "tiktoken" and path.endswith(".json"):
        tekken = (folder and folder.find("tekken.json")) or path
        makers["mistral_common.tokens.tokenizers.tekken"] = partial(_tekken, tekken)
    elif vocabulary.family == "tiktoken":
        makers["tiktoken"] = partial(_tiktoken, path, encoding)
    if folder is None and is_pair:
        makers["transformers"] = partial(_transformers, os.path.dirname(os.path.abspath(path)))
    elif folder is not None and (is_pair or ("tokenizers" in makers and folder.find(CONFIG))):
        makers["transformers"] = partial(_transformers, source)
    missing: list[ImportError] = []
    for module, make in makers.items():
        try:
            library = require(module, None, "--check")
        except ImportError as error:
            missing.append(ImportError(str(error).replace("install llama_cpp", "install llama-cpp-python")))
        else:
            yield Oracle(module.partition(".")[0], make(library, request))
    if len(missing) == len(makers):
        raise missing[0]


def _tokenizers(path: str, library: Any, request: Request) -> Encode:
    tokenizer = library.Tokenizer.from_str(as_utf8(read_file(path)).decode())
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = not request.allow_special
    return lambda text: list(tokenizer.encode(text, add_special_tokens=request.add_special_tokens).ids)


def _transformers(source: str, library: Any, request: Request) -> Encode:
    tokenizer = library.AutoTokenizer.from_pretrained(
        source,
        revision=request.revision,
        subfolder=request.subfolder or "",
        split_special_tokens=not request.allow_special,
        trust_remote_code=False,
    )
    return partial(tokenizer.encode, add_special_tokens=request.add_special_tokens, verbose=False)


def _sentencepiece(path: str, library: Any, request: Request) -> Encode:
    _refuse_special("sentencepiece", request)
    return partial(library.SentencePieceProcessor(model_file=path).encode, add_bos=request.add_special_tokens)


def _tekken(path: str, library: Any, request: Request) -> Encode:
    _refuse_special("mistral_common", request)
    return partial(library.Tekkenizer.from_file(path).encode, bos=request.add_special_tokens, eos=False)


def _refuse_special(library: str, request: Request) -> None:
    if request.allow_special:
        raise ValueError(f"{library} never finds special tokens in a text: leave out --allow-special")


def _tiktoken(path: str, encoding: Encoding, library: Any, request: Request) -> Encode:
    """A rank file holds no pattern, special tokens, normal form or template, so tiktoken is given ours."""
    if path.endswith(".fastbpe"):
        raise ValueError(f"no other library reads {path}")
    vocabulary = encoding_internals(encoding).vocabulary
    ranks = encoding._mergeable_ranks
    if path:
        words = as_utf8(read_file(path)).split()
        ranks = dict(zip(map(base64.b64decode, words[::2]), map(int, words[1::2]), strict=True))
    added = {token.text: token.id for token in vocabulary.added}
    allowed = {token.text for token in vocabulary.added if request.allow_special or not token.special}
    theirs = library.Encoding("", pat_str=encoding._pat_str, mergeable_ranks=ranks, special_tokens=added)
    before, after = encoding_internals(encoding).template(request.add_special_tokens)

    def encode(text: str) -> list[int]:
        text = unicodedata.normalize("NFC", text) if vocabulary.normalizer else text
        return [*before, *theirs.encode(text, allowed_special=allowed, disallowed_special=()), *after]

    return encode


def _llama_cpp(path: str, library: Any, request: Request) -> Encode:
    model = library.Llama(path, vocab_only=True, verbose=False)
    return lambda text: list(model.tokenize(text.encode(), request.add_special_tokens, request.allow_special))
