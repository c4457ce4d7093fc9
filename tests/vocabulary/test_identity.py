"""Which vocabularies may take over the ids and the checkpoints of another."""

import pickle

import pytest

import fastbpe
from fastbpe._encoding import encoding_internals
from tests.support import small_vocabularies, vocabularies
from tests.support.hub_fixtures import pair, write

JSON = {"tokenizer.json": small_vocabularies.tokenizer_json()}
TEKKEN = {"tekken.json": small_vocabularies.tekken_json()}
TWICE = [small_vocabularies.added("<|end|>", 260, special=special) for special in (True, False)]
# Folders that the first release read differently, and the fingerprints that it gave them.
RELEASED = [
    (
        JSON | {"tokenizer_config.json": {"pad_token": "<pad>"}},
        "7a862a2420795a81b517e24a1049c2b8e4c3913c137bbad09aebea86cdbd8f85",
    ),
    (
        JSON | {"added_tokens.json": {"<x>": 261}},
        "7a862a2420795a81b517e24a1049c2b8e4c3913c137bbad09aebea86cdbd8f85",
    ),
    (
        {"tokenizer.json": small_vocabularies.tokenizer_json(added_tokens=TWICE)},
        "45c30b2143d463578c336089db63b63ffab235d15d0b5de143e2f5b6abc4bc51",
    ),
    (JSON | TEKKEN, "7a862a2420795a81b517e24a1049c2b8e4c3913c137bbad09aebea86cdbd8f85"),
    (
        pair() | {"tokenizer_config.json": {"tokenizer_class": "Qwen2Tokenizer"}},
        "d5bfa1be08184e19eea082cb7d14d1edecfc3f18f2154ac1f3c6399b69764b59",
    ),
    (
        pair()
        | {
            "config.json": {"model_type": "opt"},
            "added_tokens.json": {"<s>": 260, "</s>": 261, "<mask>": 262},
        }
        | {"tokenizer_config.json": {"add_bos_token": True, "bos_token": "</s>"}},
        "989eea0240a1f5695a900f629329bd76c29e80fc4ae01397df1fd2317d673cb7",
    ),
]


@pytest.mark.filterwarnings("ignore:.*tekken")
@pytest.mark.parametrize(("files", "released"), RELEASED)
def test_a_corrected_load_answers_to_its_released_fingerprint(files, released, tmp_path):
    encoding = pickle.loads(pickle.dumps(fastbpe.load(write(tmp_path, files))))
    internals = encoding_internals(encoding)
    assert internals.fingerprint != released
    assert internals.has_fingerprint(released) and internals.reads({"fingerprint": released})
    changed = fastbpe.load(encoding, special_tokens={"<new>": 400})
    assert not encoding_internals(changed).has_fingerprint(released)


@pytest.mark.parametrize("name", ["cl100k_base", "mistral_sp"])
def test_stored_ids_fit_other_formats_and_more_special_tokens(name, tmp_path):
    original = fastbpe.load(vocabularies.path(name))
    record = encoding_internals(original).record([original.eos_id])
    original.save(tmp_path / "saved.json")
    more = fastbpe.load(original, special_tokens={**original._special_tokens, "<new>": 100264})
    assert encoding_internals(fastbpe.load(tmp_path / "saved.json")).reads(record)
    assert encoding_internals(more).reads(record)
    assert encoding_internals(more).reads({"fingerprint": record["fingerprint"]})
    assert not encoding_internals(more).has_fingerprint(record["fingerprint"])


def test_only_the_special_tokens_that_were_stored_must_agree():
    def made(ranks=small_vocabularies.RANKS, **specials):
        encoding = fastbpe.Encoding("", pat_str=".", mergeable_ranks=ranks, special_tokens=specials)
        return encoding_internals(encoding)

    record = made(end=260, spare=261).record([260])
    assert made(end=260, user=261).reads(record) and made(end=260).reads(record)
    assert not made(user=260, end=261).reads(record) and not made().reads(record)
    assert not made(small_vocabularies.RANKS | {b"he": 257, b"ll": 256}, end=260).reads(record)
    assert not made(end=260).reads(record | {"meaning": "0-999999999:0"})
