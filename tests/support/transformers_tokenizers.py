"""transformers tokenizers for the test vocabularies, in pairs of which one is patched."""

import functools
import json
import shutil
import tempfile
from pathlib import Path

from tokenizers import Tokenizer
from transformers import AutoTokenizer, LlamaTokenizer, TokenizersBackend

import fastbpe
from tests.support import encodings, vocabularies
from tests.support.small_vocabularies import tokenizer_json

CHAT = (
    "{% for m in messages %}<|user|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|user|>assistant\n{% endif %}"
)


def real(name, ranks=None):
    """A new one. A rank file is converted first, which is slow, so only its first `ranks` tokens are kept."""
    if name in vocabularies.ON_THE_HUB:
        return AutoTokenizer.from_pretrained(vocabularies.ON_THE_HUB[name])
    if name == "deepseek":
        return TokenizersBackend(tokenizer_file=str(vocabularies.path(name)))
    if name != "mistral_sp":
        return from_backend(Tokenizer.from_str(_converted(name, ranks)))
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(vocabularies.path(name), Path(folder, "tokenizer.model"))
        return LlamaTokenizer.from_pretrained(folder, add_bos_token=True)


@functools.lru_cache(1)
def _converted(name, ranks):
    whole = encodings.real(name)
    tokens = sorted(whole._mergeable_ranks, key=whole._mergeable_ranks.get)[:ranks]
    specials = {text: i for i, text in enumerate(whole._special_tokens, len(tokens))}
    ids = {token: i for i, token in enumerate(tokens)}
    encoding = fastbpe.Encoding(name, pat_str=whole._pat_str, mergeable_ranks=ids, special_tokens=specials)
    with tempfile.TemporaryDirectory() as folder:
        encoding.save(Path(folder, "tokenizer.json"))
        return Path(folder, "tokenizer.json").read_text("utf-8")


def from_backend(backend, cls=TokenizersBackend, **options):
    return cls(tokenizer_object=backend, **options)


def small(cls=TokenizersBackend, **parts):
    backend = Tokenizer.from_str(json.dumps(tokenizer_json(**parts)))
    return from_backend(backend, cls, eos_token="<|end|>", pad_token="<|end|>", chat_template=CHAT)


def both(make, *arguments, **options):
    """A patched tokenizer, and its unpatched twin."""
    return fastbpe.patch_tokenizer(make(*arguments, **options)), make(*arguments, **options)


def plain(value):
    """A result as data that compares by type, order and value."""
    if hasattr(value, "items"):
        return type(value), [(key, plain(item)) for key, item in value.items()]
    if hasattr(value, "dtype"):
        items = [plain(item) for item in value] if value.dtype == object else value.tolist()
        return type(value), value.dtype, tuple(value.shape), items
    return value


def outcome(call, *arguments, **options):
    """What a call returns, or the type of what it raises."""
    try:
        return plain(call(*arguments, **options))
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        return type(error).__name__
