"""The four methods, slowly: count everything afresh, take the best, and rewrite every document."""

from collections import Counter
from itertools import pairwise

from fastbpe._vocabulary.alphabet import ALPHABET
from tests.support import reference

BYTES = [bytes([byte]) for byte in sorted(range(256), key=ALPHABET.__getitem__)]


def replaced(items, run, result):
    """From left to right, without overlaps."""
    out, i = [], 0
    while i < len(items):
        found = tuple(items[i : i + len(run)]) == run
        out.append(result if found else items[i])
        i += len(run) if found else 1
    return out


def apply(document, merge):
    """A document is a list of words, and a word is a list of tokens."""
    token = b"".join(merge)
    if b"" in merge:
        return replaced(document, ([merge[0]], [merge[2]]), [token])
    return [replaced(word, merge, token) for word in document]


def replay(text, scanner, merges):
    document = [[bytes([byte]) for byte in word.encode()] for word in reference.split(text, scanner)]
    for merge in merges:
        document = apply(document, merge)
    return document


def tokens_of(merges):
    return list(dict.fromkeys([*BYTES, *map(b"".join, merges)]))


def encode(text, scanner, merges):
    ids = {token: i for i, token in enumerate(tokens_of(merges))}
    return [ids[token] for word in replay(text, scanner, merges) for token in word]


def candidates(documents, max_parts, boundless):
    counts = Counter()
    for document in documents:
        for word in document:
            for n in range(2, max_parts + 1):
                counts.update(tuple(word[i : i + n]) for i in range(len(word) - n + 1))
        if boundless:
            counts.update((a[0], b"", b[0]) for a, b in pairwise(document) if len(a) == len(b) == 1)
    return counts


def learn(
    texts, size, scanner, merges=(), *, max_parts=2, boundless=False, min_frequency=1, max_token_bytes=1e9
):
    merges = list(merges)
    documents = [replay(text, scanner, merges) for text in texts]
    while len(ids := {token: i for i, token in enumerate(tokens_of(merges))}) < size:
        ranked = []
        for merge, count in candidates(documents, max_parts, boundless).items():
            token, parts = b"".join(merge), [ids[part] for part in merge if part]
            fits = len(token) <= max_token_bytes and (scanner != "superbpe" or len(token.split()) <= 4)
            if fits and count >= min_frequency and token not in ids:
                ranked.append((-(len(parts) - 1) * count, parts, b"" in merge, merge))
        if not ranked:
            break
        merges.append(min(ranked)[-1])
        documents = [apply(document, merges[-1]) for document in documents]
    return merges


def train(texts, size, method, pattern, merges=(), transition_size=None, **limits):
    """The merges, and the scanner that goes with them."""
    if method == "superbpe":
        merges, pattern = learn(texts, transition_size, pattern, merges, **limits), "superbpe"
    return learn(texts, size, pattern, merges, boundless=method == "boundless", **limits), pattern
