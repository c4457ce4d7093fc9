"""The stored form of a vocabulary, and its fingerprint."""

import inspect
import json
import pickle
import zlib
from pathlib import Path

import pytest

import fastbpe
from fastbpe._encoding import encoding_internals, from_vocabulary
from fastbpe._vocabulary import stored
from fastbpe._vocabulary.model import AddedToken, Model
from fastbpe._vocabulary.schema import Schema
from fastbpe._vocabulary.settings import ModelSettings
from fastbpe._vocabulary.steps import Normalizer, Step, base
from fastbpe._vocabulary.vocabulary import Vocabulary
from tests.support import small_vocabularies
from tests.support.encodings import from_bytes, small

FROZEN = Path(__file__).parents[1] / "data" / "encoding-format-1.pickle"
# Written by release 0.1.0: encodings with every step, what each gave there, and some results of calls.
RELEASED = FROZEN.with_name("steps-format-1.pickle.zlib")
RELEASED_STEPS = "ByteFallback ByteLevel Digits Fuse Metaspace Normalize Prepend Replace Split Squeeze Strip"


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
    with pytest.raises(fastbpe.UnsupportedError, match="format 3"):
        small().__setstate__(small().__getstate__() | {"format": 3})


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


def test_every_released_step_keeps_its_meaning_and_its_fingerprint():
    released, names = pickle.loads(zlib.decompress(RELEASED.read_bytes())), set()
    for encoding, fingerprint, ids, decoded in released["encodings"]:
        for copy in encoding, pickle.loads(pickle.dumps(encoding)):
            assert encoding_internals(copy).fingerprint == fingerprint
            assert copy.encode(released["text"], allowed_special="all") == ids
            assert copy.decode(ids) == decoded
        state = encoding.__getstate__()
        names |= {step[0] for role in ("normalizer", "pre_tokenizer", "decoder") for step in state[role]}
    assert names == set(RELEASED_STEPS.split())


def test_released_pickles_that_name_private_modules():
    data = zlib.decompress(RELEASED.read_bytes())
    assert b"fastbpe._encoding.flat" in data and b"fastbpe._prompts.encoder" in data
    flat, cache_info, reuse_info = pickle.loads(data)["results"]
    assert [ids.tolist() for ids in flat] == [[97, 98], [99]]
    assert type(cache_info) is type(small().cache_info())
    assert type(reuse_info) is type(fastbpe.PromptEncoder(small()).cache_info())


def test_no_field_is_left_out_of_the_stored_form():
    for kind in Step.kinds():
        assert set(kind.schema.fields) == set(inspect.signature(kind).parameters), kind
    assert set(stored._ADDED_TOKEN.fields) == set(AddedToken._fields)
    of_model = [*stored._OF_MODEL.values(), *stored._ROWS_OF_MODEL.values(), *stored._MODEL_OPTIONS.fields]
    assert set(Model._fields) == {"tokens", "merges", "ranks", *of_model}
    of_vocabulary = [*stored._OF_VOCABULARY.values(), *stored._VOCABULARY_OPTIONS.fields]
    steps = ["normalizer", "pre_tokenizer", "decoder"]
    assert set(Vocabulary._fields) == {"model", "added", "gaps", "settings", *steps, *of_vocabulary}
    assert ModelSettings._fields == stored._SETTINGS


def test_a_new_option_of_the_model_changes_a_fingerprint_only_where_it_is_set(monkeypatch):
    class LaterModel(Model):
        suffix = None

        def __new__(cls, *fields, suffix=None, **named):
            model = super().__new__(cls, *fields, **named)
            model.suffix = suffix
            return model

    vocabulary = encoding_internals(small(b"ab")).vocabulary
    state, fingerprint = stored.store(vocabulary), stored.fingerprint(vocabulary)
    with monkeypatch.context() as patch:
        patch.setattr(stored, "Model", LaterModel)
        later = {**stored._MODEL_OPTIONS._later, "suffix": None}
        patch.setattr(stored, "_MODEL_OPTIONS", Schema("Model", later=later))
        unset = stored.restore(state)
        assert (stored.store(unset), stored.fingerprint(unset)) == (state, fingerprint)
        changed = vocabulary._replace(model=LaterModel(*vocabulary.model, suffix="</w>"))
        assert stored.fingerprint(changed) != fingerprint
        later_state = stored.store(changed)
        assert stored.restore(later_state).model.suffix == "</w>"
    with pytest.raises(fastbpe.UnsupportedError, match="an option of Model"):
        stored.restore(later_state)


def test_a_new_step_is_one_class(monkeypatch, tmp_path):
    document = small_vocabularies.tokenizer_json(normalizer={"type": "Unshout"})
    with monkeypatch.context() as patch:
        patch.setattr(base, "_KINDS", list(base._KINDS))

        class AnyName(Normalizer):
            schema = Schema("Unshout", later={"mark": "!"})
            json_types = ("Unshout",)

            def __init__(self, mark="!"):
                self.mark = mark

            def normalize(self, text):
                text.replace(self.mark, "", regex=False)

        assert (AnyName().store(), AnyName("?").store()) == (("Unshout",), ("Unshout", "?"))
        encoding = from_bytes(json.dumps(document).encode())
        encoding.save(tmp_path / "tokenizer.json")
        pickled = pickle.dumps(encoding)
        for copy in encoding, pickle.loads(pickled), fastbpe.load(tmp_path / "tokenizer.json"):
            assert copy.decode(copy.encode("a!b!")) == "ab"
    with pytest.raises(fastbpe.UnsupportedError, match="the step Unshout"):
        pickle.loads(pickled)
