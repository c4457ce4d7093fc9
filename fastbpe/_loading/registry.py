"""tiktoken's encodings and plugins, by name."""

from __future__ import annotations

import functools
import os
from _thread import RLock
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastbpe._encoding import Encoding, from_vocabulary
from fastbpe._formats import read
from fastbpe._formats.files import as_utf8, read_file
from fastbpe._formats.json_parser import parse_vocab
from fastbpe._formats.rank_parser import parse_ranks
from fastbpe._loading import download, hub, known, objects
from fastbpe._loading.models import encoding_name_for_model
from fastbpe._util.errors import VocabularyError
from fastbpe._util.lazy import deferred
from fastbpe._vocabulary.model import TokenBytes
from fastbpe._vocabulary.vocabulary import Vocabulary

if TYPE_CHECKING:
    import pkgutil
else:
    pkgutil = deferred("pkgutil")

HOST = "https://openaipublic.blob.core.windows.net"
GPT2_ON_THE_HUB = "openai-community/gpt2"
_GPT2_ENCODER = (
    "gpt-2/encodings/main/encoder.json",
    "196139668be63f3b5d6574427317ae82f612a97c5d1cdaf36ed2256dbf636783",
)
_R50K = ("encodings/r50k_base.tiktoken", "306cd27f03c1a714eca7108e03d66b7dc042abe8c258b44c199a7ed9838dd930")
_P50K = ("encodings/p50k_base.tiktoken", "94b5ca7dff4d00767bc256fdd1b27e5b17361d7b8a5f968547f9f23eb70d2069")
_CL100K = (
    "encodings/cl100k_base.tiktoken",
    "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
)
_O200K = ("encodings/o200k_base.tiktoken", "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d")
# Each encoding's file on HOST, and its SHA-256.
FILES = {
    "gpt2": _GPT2_ENCODER,
    "r50k_base": _R50K,
    "p50k_base": _P50K,
    "p50k_edit": _P50K,
    "cl100k_base": _CL100K,
    "o200k_base": _O200K,
    "o200k_harmony": _O200K,
}

_encodings: dict[str, Encoding] = {}
# One lock for each process id, since a forked child may inherit a lock that another thread held.
# It is reentrant because a plugin may call get_encoding.
_locks: dict[int, RLock] = {}


@functools.cache
def _plugins() -> dict[str, Callable[[], dict[str, Any]]]:
    """The constructors of the modules in the namespace package tiktoken_ext, except tiktoken's own."""
    try:
        package = import_module("tiktoken_ext")
    except ModuleNotFoundError:
        return {}
    constructors = {}
    for module in pkgutil.iter_modules(package.__path__, "tiktoken_ext."):
        if module.name == "tiktoken_ext.openai_public":
            continue
        offered = getattr(import_module(module.name), "ENCODING_CONSTRUCTORS", None)
        if offered is None:
            raise ValueError(f"tiktoken plugin {module.name} does not define ENCODING_CONSTRUCTORS")
        for name, constructor in offered.items():
            if name in FILES or name in constructors:
                raise ValueError(f"Duplicate encoding name {name} in tiktoken plugin {module.name}")
            constructors[name] = constructor
    return constructors


def _gpt2_tokens(url: str, sha256: str) -> TokenBytes:
    if (data := download.cached(url, sha256)) is not None:
        return parse_vocab(data, 0).lay_out(byte_level=True, omit=[50256])[0]
    repository, path = hub.Repository(GPT2_ON_THE_HUB), None
    try:
        path = repository.find("tokenizer.json")
    except OSError as error:
        repository.cause = error
    if path is None:
        advice = f"save {url} as {download.cache_path(url) or 'a file in TIKTOKEN_CACHE_DIR'}"
        message = f"cannot get gpt2 from the Hub's {GPT2_ON_THE_HUB}. To work offline, {advice}"
        raise OSError(message) from repository.cause
    tokens = read(read_file(path), "gpt2").model.tokens
    if known.recognise(tokens) != "r50k_base":
        raise VocabularyError(f"Hash mismatch: the tokenizer.json of {GPT2_ON_THE_HUB} is not GPT-2's")
    return tokens


def vocabulary(name: str) -> Vocabulary:
    """The vocabulary of a name in list_encoding_names()."""
    if name not in FILES:
        return objects.from_ranks(**_plugins()[name]())
    file, sha256 = FILES[name]
    if name == "gpt2":
        return known.vocabulary(name, _gpt2_tokens(f"{HOST}/{file}", sha256))
    table = download.fetch(f"{HOST}/{file}", sha256, parse_ranks)
    return known.vocabulary(name, table.lay_out()[0])


def list_encoding_names() -> list[str]:
    """The names that get_encoding takes: tiktoken's, and those of tiktoken_ext plugins."""
    return [*FILES, *_plugins()]


def get_encoding(encoding_name: str) -> Encoding:
    """One of tiktoken's encodings. Every call with a name gives the same object.

    The file is downloaded once, into the cache folder that tiktoken uses (TIKTOKEN_CACHE_DIR).

    Args:
        encoding_name: One of `list_encoding_names()`. For a file or a Hub model, use `load`.

    Example:
        >>> fastbpe.get_encoding("gpt2").encode("hello world")
        [31373, 995]
    """
    if not isinstance(encoding_name, str):
        raise ValueError(f"Expected a string in get_encoding, got {type(encoding_name)}")
    if encoding_name not in _encodings:
        with _locks.setdefault(os.getpid(), RLock()):
            if encoding_name not in (names := list_encoding_names()):
                raise ValueError(
                    f"Unknown encoding {encoding_name}. The names are {', '.join(names)}; "
                    "fastbpe.load takes files and Hub models"
                )
            if encoding_name not in _encodings:
                _encodings[encoding_name] = from_vocabulary(vocabulary(encoding_name))
    return _encodings[encoding_name]


def encoding_for_model(model_name: str) -> Encoding:
    """The encoding that an OpenAI model uses.

    Args:
        model_name: The model's name in OpenAI's API. An unknown one is a KeyError.

    Example:
        >>> fastbpe.encoding_for_model("gpt-4o").name
        'o200k_base'
    """
    return get_encoding(encoding_name_for_model(model_name))


def load_tiktoken_bpe(
    tiktoken_bpe_file: str | os.PathLike[str], expected_hash: str | None = None
) -> dict[bytes, int]:
    """Reads a rank file into the `mergeable_ranks` that `Encoding` takes: each token's bytes and id.

    Args:
        tiktoken_bpe_file: A path, or a URL, which is downloaded once into tiktoken's cache folder.
        expected_hash: The file's SHA-256 in hex. A file with another is a VocabularyError.

    Example:
        >>> fastbpe.load_tiktoken_bpe("cl100k_base.tiktoken")[b"hello"]
        15339
    """
    origin = os.fsdecode(tiktoken_bpe_file)
    if "://" in origin:
        return download.fetch(origin, expected_hash, functools.partial(_ranks, origin))
    data = read_file(origin)
    download.check_hash(data, expected_hash, origin)
    return _ranks(origin, data)


def _ranks(origin: str, data: bytes) -> dict[bytes, int]:
    try:
        table = parse_ranks(as_utf8(data))
        if not len(table):
            raise VocabularyError("the file is empty")
        ranks = table.lay_out()[0].to_ids()
    except VocabularyError as error:
        raise type(error)(f"{origin}: {error}") from None
    if (empty := table.get(b"")) is not None:  # Whisper's file has an empty token with an id
        ranks[b""] = empty
    return ranks
