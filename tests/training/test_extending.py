"""Training from a loaded vocabulary."""

import pytest
import tiktoken
import tokenizers

import fastbpe
from fastbpe._encoding import encoding_internals
from tests.support import encodings, samples, training_reference


def greek():
    return samples.translations("el")


def test_extending_equals_going_on(tmp_path):
    first = fastbpe.Trainer(samples.english()[:20])
    first.train(600).save(tmp_path / "a.tiktoken")
    going_on = fastbpe.Trainer(greek())
    going_on.apply_merges(first.merges)
    extended = fastbpe.train(greek(), 900, base=fastbpe.load(tmp_path / "a.tiktoken", pattern="o200k"))
    assert encoding_internals(extended).fingerprint == encoding_internals(going_on.train(900)).fingerprint


@pytest.mark.parametrize(
    ("name", "method"), [("gpt2", "bpe"), ("gpt2", "superbpe"), ("pythia", "bpe"), ("mistral_sp", "bpe")]
)
def test_old_ids_stay_and_tokenizers_agrees(name, method, tmp_path):
    base, texts = encodings.real(name), greek() + samples.translations("ta")
    seen, unseen = texts[::2], [*texts[1::8], samples.english()[0], "e\u0301     x"]
    extended = fastbpe.train(seen, base.n_vocab + 500, base=base, method=method, special_tokens=["<|new|>"])
    assert (extended.n_vocab, extended.path, extended.eos_id) == (base.n_vocab + 500, "fast", base.eos_id)
    old = range(base.n_vocab)
    assert extended.decode_tokens_bytes(old) == base.decode_tokens_bytes(old)
    assert extended.encode("<|new|>", allowed_special="all")[-1] == base.n_vocab + 499
    assert len(extended.encode_flat(unseen).ids) < 0.8 * len(base.encode_flat(unseen).ids)
    assert extended.encode("Plain old words.") == base.encode("Plain old words.")
    extended.save(tmp_path / "a.json")
    oracle, loaded = (
        tokenizers.Tokenizer.from_file(str(tmp_path / "a.json")),
        fastbpe.load(tmp_path / "a.json"),
    )
    for text in unseen:
        ids = extended.encode(text)
        assert ids == oracle.encode(text, add_special_tokens=False).ids == loaded.encode(text)
        assert extended.decode(ids) == base.decode(base.encode(text))


def test_the_bases_steps_come_before_counting():
    base = encodings.real("pythia")  # it normalizes to NFC, and its runs of spaces are added tokens
    extended = fastbpe.train(["q\u0301e\u0301        \t" * 9], base.n_vocab + 1, base=base)
    composed = fastbpe.train(["q\u0301é<|endoftext|>\t" * 9], base.n_vocab + 1, base=base)
    assert encoding_internals(extended).fingerprint == encoding_internals(composed).fingerprint


def test_a_rank_file_stays_one(tmp_path):
    """A new "ab" would let tiktoken merge its way to "abc", which training did not."""
    base = encodings.small(b"abc", specials={"<s>": 300})
    extended = fastbpe.train(["abx aby abz abx abcd"], 303, base=base)
    assert extended.decode_tokens_bytes([256, 300, 301, 302]) == [b"abc", b"<s>", b" a", b" ab"]
    extended.save(tmp_path / "a.tiktoken")
    ranks = fastbpe.load_tiktoken_bpe(str(tmp_path / "a.tiktoken"))
    oracle = tiktoken.Encoding("a", pat_str=base._pat_str, mergeable_ranks=ranks, special_tokens={})
    assert extended.encode("abc abcd\nabcd") == oracle.encode("abc abcd\nabcd")


def test_merges_on_top_of_a_base():
    base = encodings.small(b"ab")
    trainer = fastbpe.Trainer(["abc abcd"], base=base)
    trainer.apply_merges([(b"a", b"b"), (b"b", b"c"), (b"a", b"bc"), (b"ab", b"c")])
    extended = trainer.train(259)
    assert extended.decode_tokens_bytes(extended.encode("abc bc")) == [b"abc", b" ", b"bc"]


def test_bases_that_are_refused():
    base = encodings.small(b"ab")
    lacking = fastbpe.Encoding(
        "a", pat_str=".", mergeable_ranks={training_reference.BYTES[0]: 0}, special_tokens={}
    )
    for options, error, message in [
        ({"base": "gpt2"}, TypeError, "base must be an Encoding"),
        ({"base": base, "pattern": "gpt2"}, ValueError, "not both"),
        ({"base": base, "method": "bne"}, ValueError, "not with bne"),
        ({"base": lacking}, fastbpe.UnsupportedError, "no token for some bytes"),
        ({"base": fastbpe.train(["abc"], 257, method="bne")}, fastbpe.UnsupportedError, "cannot be a base"),
    ]:
        with pytest.raises(error, match=message):
            fastbpe.train(["abc"], 300, **options)
    with pytest.raises(ValueError, match="at least 257, for the 257 ids"):
        fastbpe.train(["abc"], 256, base=base)
