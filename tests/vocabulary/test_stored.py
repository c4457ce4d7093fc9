"""The stored form of a vocabulary, and its fingerprint."""

import pickle
from pathlib import Path

import pytest

import fastbpe
from fastbpe._encoding import encoding_internals, from_vocabulary
from tests.support.encodings import small

FROZEN = Path(__file__).parents[1] / "data" / "encoding-format-1.pickle"


def test_a_frozen_pickle_and_its_fingerprint():
    encoding = pickle.loads(FROZEN.read_bytes())
    ids = encoding.encode("ａb abb7 <s>", allowed_special="all", add_special_tokens=True)
    assert (ids, encoding.decode(ids[1:])) == ([6, 5, 1, 2, 3, 3, 0, 6], "ab abb?<s>")
    assert (
        encoding_internals(encoding).fingerprint
        == "efca2ac5b789f7d948001823f007a9380dfb99f5bde1594fd150130f55867897"
    )
    assert b"_encoding" not in pickle.dumps(encoding)  # our modules may move


def test_a_pickle_of_a_later_format_is_refused():
    with pytest.raises(fastbpe.UnsupportedError, match="format 2"):
        small().__setstate__(small().__getstate__() | {"format": 2})


def test_the_fingerprint_follows_the_ids_and_not_the_name():
    base = small(b"ab", specials={"<a>": 300, "<b>": 301})
    renamed = from_vocabulary(encoding_internals(base).vocabulary._replace(name="other"))
    assert (
        encoding_internals(base).fingerprint
        == encoding_internals(renamed).fingerprint
        == encoding_internals(small(b"ab", specials={"<b>": 301, "<a>": 300})).fingerprint
    )
    others = [
        small(b"ab"),
        small(b"ba"),
        small(b"ab", pattern="."),
        small(b"ab", specials={"<a>": 301, "<b>": 300}),
    ]
    assert len({encoding_internals(encoding).fingerprint for encoding in [base, *others]}) == 5
