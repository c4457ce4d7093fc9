"""GPT-2's pair of files: vocab.json (or encoder.json) and merges.txt (or vocab.bpe)."""

from __future__ import annotations

import json

from fastbpe._formats.json_parser import parse_merges, parse_vocab
from fastbpe._formats.tokenizer_json import build_model
from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._vocabulary.model import AddedToken
from fastbpe._vocabulary.steps import ByteLevelDecoder
from fastbpe._vocabulary.vocabulary import Vocabulary

# The files mark no token as special. These are the ones that RoBERTa's and GPT-2's tokenizers assume.
_CUSTOMARY = (("<s>", "<pad>", "</s>", "<unk>", "<mask>"), ("<|endoftext|>",))


def read(vocab: bytes, merges_text: bytes, name: str) -> Vocabulary:
    try:
        lines = [line.decode().strip(" \t") for line in merges_text.splitlines()]
    except UnicodeDecodeError as error:
        raise VocabularyError(f"the merges are not UTF-8: {error.object[:60]!r}") from None
    lines = [line for line in lines if line and not line.startswith("#version")]
    if not lines:
        raise VocabularyError("the file of merges is empty")
    suffixed = 20 * sum(line.endswith("</w>") for line in lines) > len(lines)
    table = parse_vocab(vocab, 0)
    merges = parse_merges(json.dumps(lines).encode(), 0, table)
    made = set(merges[:, 2].tolist())
    added: tuple[AddedToken, ...] = ()
    for texts in _CUSTOMARY:
        ids = {text: i for text in texts if (i := table.get(text.encode())) is not None and i not in made}
        if not added and len(ids) == len(texts):
            added = tuple(AddedToken(text, i, lstrip=text == "<mask>") for text, i in ids.items())
    model, gaps = build_model(
        table, merges, {"end_of_word_suffix": "</w>" * suffixed}, added, byte_level=True
    )
    if model.merges is not merges or table.get("Ġ".encode()) is None:
        raise UnsupportedError("the vocab is not in GPT-2's byte alphabet: use the model's tokenizer.json")
    _require_every_merge(model.tokens.to_ids(), made)
    return Vocabulary(name, model, "tokenizers", added, decoder=(ByteLevelDecoder(),), gaps=gaps)


def _require_every_merge(ids: dict[bytes, int], made: set[int]) -> None:
    """A list of merges that is cut at a line's end still parses, but leaves tokens that nothing makes."""
    unmade = [token for token, i in ids.items() if i not in made and len(token) > 1]
    orphans = [
        t for t in unmade if len(t) < 256 and any(t[:n] in ids and t[n:] in ids for n in range(1, len(t)))
    ]
    # A few are normal: words that were added to the vocab by hand.
    if 100 * len(orphans) > len(ids):
        example = orphans[0].decode(errors="replace")
        raise VocabularyError(
            f"no merge makes {len(orphans)} tokens such as {example!r}: are the merges cut short?"
        )
