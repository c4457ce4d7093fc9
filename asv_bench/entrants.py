"""How each library is called in the side-by-side benchmark: its fastest route from a list of str to ids."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple


class Files(NamedTuple):
    """One vocabulary, in the forms that the libraries read."""

    name: str
    original: Path
    json: Path | None
    ranks: Path | None
    pattern: str | None


class Entrant(NamedTuple):
    batch: Callable[[list[str]], Any]
    rows: Callable[[Any], Iterable[Any]]  # the batch's ids, in order; not timed
    single: Callable[[str], list[int]]


def fastbpe(files: Files, cores: int) -> Entrant:
    from fastbpe import load

    enc = load(files.original)
    return Entrant(
        lambda texts: enc.encode_flat(texts, num_threads=cores), lambda flat: [flat.ids], enc.encode_ordinary
    )


def gigatoken(files: Files, cores: int) -> Entrant:
    from gigatoken import Tokenizer

    if files.name in ("cl100k_base", "o200k_base"):
        enc = Tokenizer.from_tiktoken(files.original, files.name.removesuffix("_base"))
    else:
        enc = Tokenizer(str(files.json))

    def rows(ragged: Any) -> Iterable[Any]:
        import awkward

        return [awkward.ravel(ragged).to_numpy()]

    return Entrant(
        lambda texts: enc.encode_batch(texts, parallel=cores > 1),
        rows,
        lambda text: enc.encode(text).tolist(),
    )


def tokenizers(files: Files, cores: int) -> Entrant:
    from tokenizers import Tokenizer, set_max_threads

    set_max_threads(cores)
    enc = Tokenizer.from_file(files.json).compile()
    return Entrant(
        lambda texts: enc.encode_batch(texts, add_special_tokens=False, encode_special_tokens=True),
        lambda encodings: (encoding.ids for encoding in encodings),
        lambda text: enc.encode(text, add_special_tokens=False, encode_special_tokens=True).ids,
    )


def fastokens(files: Files, cores: int) -> Entrant:
    from fastokens import Tokenizer

    if files.original == files.json:
        enc = Tokenizer.from_file(str(files.json))
    elif files.name in ("cl100k_base", "o200k_base"):
        enc = Tokenizer.from_tiktoken(str(files.ranks), encoding=files.name, special_tokens={})
    else:
        enc = Tokenizer.from_tiktoken(str(files.ranks), pattern=files.pattern, special_tokens={})
    return Entrant(
        lambda texts: enc.encode_batch_flat(texts, split_special_tokens=True),
        lambda flat: [memoryview(flat[0]).cast("B").cast("I")],
        lambda text: enc.encode(text).ids,
    )


def snaptokens(files: Files, cores: int) -> Entrant:
    from snaptokens import Tokenizer

    enc = Tokenizer.from_file(str(files.json))
    return Entrant(
        enc.encode_batch_flat,
        lambda flat: [memoryview(flat[0]).cast("B").cast("I")],
        lambda text: enc.encode(text).ids,
    )


def tokie(files: Files, cores: int) -> Entrant:
    from tokie import Tokenizer

    enc = Tokenizer.from_json(str(files.json))
    return Entrant(
        lambda texts: enc.encode_batch_flat(texts, add_special_tokens=False),
        lambda flat: flat[:1],
        lambda text: enc.encode(text, add_special_tokens=False).ids,
    )


def tiktoken(files: Files, cores: int) -> Entrant:
    from base64 import b64decode

    from tiktoken import Encoding

    assert files.ranks and files.pattern
    lines = (line.split() for line in files.ranks.read_bytes().splitlines())
    ranks = {b64decode(token): int(rank) for token, rank in lines}
    enc = Encoding(files.name, pat_str=files.pattern, mergeable_ranks=ranks, special_tokens={})

    def batch(texts: list[str]) -> Any:
        if cores == 1:
            return [enc.encode_to_numpy(text, disallowed_special=()) for text in texts]
        return enc.encode_ordinary_batch(texts, num_threads=cores)

    return Entrant(batch, iter, enc.encode_ordinary)


def sentencepiece(files: Files, cores: int) -> Entrant:
    from sentencepiece import SentencePieceProcessor

    enc = SentencePieceProcessor(model_file=str(files.original))
    return Entrant(lambda texts: enc.encode(texts, num_threads=cores), iter, enc.encode)


def able(files: Files) -> list[Callable[[Files, int], Entrant]]:
    """The libraries that read this vocabulary. The first is its own, and judges the others' ids."""
    if files.original.suffix == ".model":
        return [sentencepiece, fastbpe]
    return [
        *([tiktoken] if files.ranks else []),
        tokenizers,
        fastbpe,
        gigatoken,
        fastokens,
        snaptokens,
        tokie,
    ]
