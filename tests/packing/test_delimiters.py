"""One function replaces the stored delimiters of documents, for the Packer and for tokenize."""

import random
from itertools import pairwise

import numpy as np

from fastbpe._documents.block import offsets_of
from fastbpe._shards.delimiters import delimit


def stripped(document, stored):
    for before, after in stored:
        rest = list(document)
        for end, tokens in ((0, before), (-1, after[::-1])):
            for token in dict.fromkeys(tokens):
                if rest and rest[end] == token:
                    del rest[end]
        if rest != document:
            return rest
    return document


def test_against_one_document_at_a_time():
    rng = random.Random(0)

    def some(most):
        return rng.choices(range(3), k=rng.randint(0, most))

    for _ in range(500):
        documents = [some(4) for _ in range(rng.randint(1, 5))]
        (before, after), *stored = [(some(2), some(2)) for _ in range(rng.randint(1, 4))]
        ids = np.array([token for document in documents for token in document], np.uint16)
        ids, offsets = delimit(ids, offsets_of(np.array(list(map(len, documents)))), (before, after), stored)
        found = [ids[start:stop].tolist() for start, stop in pairwise(offsets)]
        assert found == [before + stripped(document, stored) + after for document in documents]
