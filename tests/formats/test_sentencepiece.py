import io
import random
from pathlib import Path

import mistral_common
import pytest
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from sentencepiece.sentencepiece_model_pb2 import ModelProto

import fastbpe
from fastbpe import UnsupportedError, VocabularyError, _formats
from tests.support import generated_models, samples, small_vocabularies


def assert_agrees(encoding, processor, texts):
    for text in texts:
        ids = processor.encode(text)
        assert encoding.encode_ordinary(text) == ids, text
        assert encoding.decode(ids) == processor.decode(ids), text
    assert (encoding.bos_id, encoding.eos_id) == (processor.bos_id(), processor.eos_id())
    assert encoding.n_vocab == processor.vocab_size()


def trained(**options):
    model = io.BytesIO()
    lines = iter("".join(samples.english()[:10]).splitlines())
    options = {"model_type": "bpe", "normalization_rule_name": "identity", "vocab_size": 500, **options}
    SentencePieceTrainer.train(
        sentence_iterator=lines, model_writer=model, minloglevel=2, num_threads=1, **options
    )
    return model.getvalue()


@pytest.mark.parametrize("seed", range(3))
def test_generated_models(load, seed):
    rng = random.Random(seed)
    for _ in range(50):
        data = generated_models.sentencepiece(rng).SerializeToString()
        assert_agrees(load(data), SentencePieceProcessor(model_proto=data), generated_models.texts(rng))


GEMMA = {
    "byte_fallback": True,
    "split_digits": True,
    "add_dummy_prefix": False,
    "remove_extra_whitespaces": False,
    "user_defined_symbols": ["<start_of_turn>", "\n", "\n\n", "▁▁", "▁▁▁", "\t"],
    "bos_piece": "<bos>",
    "eos_piece": "<eos>",
}


@pytest.mark.parametrize("options", [{}, GEMMA, {"split_by_whitespace": False, "unk_surface": "?"}])
def test_trained_models(options):
    processor = SentencePieceProcessor(model_proto=trained(**options))
    assert_agrees(fastbpe.load(processor), processor, [*small_vocabularies.texts()[::3], "<start_of_turn>a"])


def test_a_real_model_with_user_defined_pieces():
    path = Path(mistral_common.__file__).parent / "data" / "mistral_instruct_tokenizer_241114.model.v7"
    encoding, texts = (
        fastbpe.load(path),
        ["[REF]1[/REF] a [REFERENCE_DOC_12] [INST]", *small_vocabularies.texts()[::5]],
    )
    assert_agrees(encoding, SentencePieceProcessor(model_file=str(path)), texts)
    assert encoding.encode("[INST]", allowed_special="all") == [3]


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"model_type": "unigram", "vocab_size": 300}, "Unigram"),
        ({"treat_whitespace_as_suffix": True}, "treat_whitespace_as_suffix"),
    ],
)
def test_other_kinds_are_refused_by_name(load, options, name):
    with pytest.raises(UnsupportedError, match=name):
        load(trained(**options))


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("qa", "NORMAL", "'qa' is made from a character that is not a piece"),
        ("a\t", "UNUSED", "unused piece"),
        ("a", "NORMAL", "'a' is listed twice"),
        ("<unk2>", "UNKNOWN", "one unknown piece, not 2"),
        ("<0xZZ>", "BYTE", "does not fit piece '<0xZZ>'"),
        ("", "NORMAL", "is damaged"),
    ],
)
def test_pieces_that_cannot_be_run(load, text, kind, message):
    model = generated_models.sentencepiece(random.Random(0))
    model.pieces.add(piece=text, type=kind, score=0)
    with pytest.raises(VocabularyError, match=message):
        load(model.SerializeToString())


def test_every_cut_is_refused_and_no_damage_escapes_unnamed():
    rng = random.Random(0)
    data = generated_models.sentencepiece(rng).SerializeToString()
    for end in [*range(40, len(data), 7), *range(len(data) - 20, len(data))]:
        with pytest.raises(VocabularyError, match="cut short"):
            _formats.read(data[:end], "")
    refused = 0
    for at in rng.choices(range(len(data)), k=300):
        try:
            _formats.read(data[:at] + rng.randbytes(1) + data[at + 1 :], "")
        except VocabularyError:
            refused += 1
    assert refused > 50


def test_a_nul_piece_is_spelled_as_a_byte(load):
    proto = ModelProto.FromString(trained(byte_fallback=True))
    proto.pieces.add(piece="\0", score=-1)
    processor = SentencePieceProcessor(model_proto=proto.SerializeToString())
    assert_agrees(load(proto.SerializeToString()), processor, ["\0", "a\0\0b"])
    assert load(proto.SerializeToString()).decode([500]) == processor.decode([500]) == "\0"
